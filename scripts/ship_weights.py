"""Copy a run's weights into the package, at half precision and without local paths.

Usage: python scripts/ship_weights.py RUN [TASK]

TASK is the run's own by default. A `joint-transformer` run can be shipped as `pose` and as `hbseg`.
"""

import sys

from lidarsynth.models.weights import SHIPPED_DIRECTORY, find_model, read_tensors, write_tensors


def main(run: str, task: str | None = None) -> None:
    """Write the shipped weights of `task`."""
    weights, metadata = read_tensors(find_model(run))
    for name in ("data", "fresh", "init"):
        del metadata["training"]["settings"][name]
    task = task or metadata["architecture"]["task"]
    metadata["architecture"]["task"] = task
    # Wavenumbers keep full precision, because rounding them would shift every feature's phase.
    rounded_weights = {
        key: tensor if key.endswith(".wavenumbers") else tensor.half()
        for key, tensor in weights.items()
    }
    SHIPPED_DIRECTORY.mkdir(exist_ok=True)
    write_tensors(SHIPPED_DIRECTORY / f"{task}.safetensors", rounded_weights, metadata)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Write the tiny runs that every later release must load, and their expected outputs.

Usage: python scripts/make_run_fixtures.py tests/data/run-format-N [RUN_NAME...]

Run it once for each new run format or network, and never again for a released run. Without
names, it writes all of `RUNS`.
"""

import json
import shutil
import sys
from pathlib import Path

import lidarsynth

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.training import FIXTURE_DATA, TINY, compute_output_quantiles, train_tiny_model

SMALL_SIZE = {
    "tokens": 8,
    "neighbours": 4,
    "point_width": 4,
    "width": 8,
    "head_width": 8,
    "voxel": 0.1,
}
RUNS = {
    "hbseg": {"task": "hbseg"},
    "hmflow": {"task": "hmflow"},
    "stencoder": {"task": "stencoder"},
    "action": {"task": "action"},
    "pose": {"task": "pose"},
    "joints": {"task": "pose", "encoder": "joint-transformer"},
    "context-flow": {"task": "hmflow", "size": TINY["size"] | {"context_width": 8}},
    "pointnext": {"task": "hbseg", "encoder": "pointnext-s"},
    "flot": {"task": "hmflow", "encoder": "flot"},
    "meteornet": {"task": "order", "encoder": "meteornet", "frames": 2, "size": SMALL_SIZE},
    "minknet": {"task": "action", "encoder": "minknet", "size": SMALL_SIZE, "outline": False},
}


def main(output_directory: Path, names: list[str]) -> None:
    """Train the runs called `names`, and write them and expected.json to `output_directory`."""
    expected_path = output_directory / "expected.json"
    expected = json.loads(expected_path.read_text()) if expected_path.exists() else {}
    for name in names:
        run = train_tiny_model(
            out=output_directory / name, fresh=True, validation_examples=2, **RUNS[name]
        )
        shutil.rmtree(run.path / "tensorboard")
        for path in run.path.iterdir():
            if path.suffix == ".png" or (path.stem == "checkpoint" and name != "hbseg"):
                path.unlink()
        expected[name] = compute_output_quantiles(run.path, lidarsynth.Dataset(FIXTURE_DATA))
    expected_path.write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(RUNS))

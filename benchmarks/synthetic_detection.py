"""Score a detector on default scenes of 5 to 30 test subjects, in environments of unseen seeds.

Usage: python benchmarks/synthetic_detection.py CMU [RUN]

CMU is the directory of CMU's BVH files. RUN is the shipped detector by default.
"""

import sys
from itertools import islice

from lidarsynth.models.evaluation import evaluate_network
from lidarsynth.workflows.detect import PersonDetector
from lidarsynth.workflows.online import create_online_scanner

SWEEP_COUNT = 24
DEFAULT_SCENES = {"people": (5, 30), "clip_frames": 1}


def list_cases(cmu_directory: str) -> dict[str, dict[str, object]]:
    """Return the settings by which each row differs from `DEFAULT_SCENES`."""
    return {
        "`os1-128`": {},
        "`hdl-64e`, CMU's motions": {"sensor": "hdl-64e", "bvh": cmu_directory},
        "`vlp-16`, 2 to 12 m": {"sensor": "vlp-16", "distance": (2, 12)},
        "`mid-100`": {"sensor": "mid-100"},
        "`os1-64`, 40 people in groups within 8 m": {
            "sensor": "os1-64",
            "people": (40, 40),
            "distance": (1.5, 8),
            "crowd": {"groups": 0.9},
        },
        "`os0-64`, 3 m high, tilted 25°": {
            "sensor": "os0-64",
            "distance": (3, 15),
            "mount": {"height": 3, "pitch_deg": 25},
        },
    }


def main(cmu_directory: str, run: str = "detector") -> None:
    """Print a Markdown table with one row for each case."""
    model = PersonDetector(run, device="cpu").model
    columns = model.task.metric_columns
    print(f"| scenes | targets | {' | '.join(column.heading for column in columns.values())} |")
    print(f"|---|{'--:|' * (len(columns) + 1)}")
    for index, (name, overrides) in enumerate(list_cases(cmu_directory).items()):
        scanner = create_online_scanner(
            DEFAULT_SCENES | overrides, 1, needs_flow=False, whole_sweeps=True
        )
        sweeps = islice(scanner.iterate_sequences("test", index), SWEEP_COUNT)
        scores = evaluate_network(model.task, model.network, sweeps)
        cells = " | ".join(column.format_value(scores[key]) for key, column in columns.items())
        print(f"| {name} | {scores['targets']} | {cells} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])

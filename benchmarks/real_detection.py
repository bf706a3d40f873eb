"""Score a detector on real labelled sweeps, by average precision at 0.5 m.

Usage: python benchmarks/real_detection.py SAMPLES [RUN]

SAMPLES has the files `real/*_sweeps.npz`; models/detector.md describes them. RUN is a run of
`train detector`, and the shipped weights by default.
"""

import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidarsynth.models.detection.records import DEFAULT_MIN_SCORE
from lidarsynth.models.detection.scoring import (
    MIN_TARGET_POINTS,
    compute_average_precision,
    match_detections,
)
from lidarsynth.workflows.detect import PersonDetector

PERSON_CLASSES = ("pedestrian", "cyclist", "sitting")
"""Only pedestrians are targets. A detection of one of the others is ignored."""


@dataclass(frozen=True)
class SweepResult:
    """The scored detections of one sweep."""

    scores: np.ndarray
    is_true_positive: np.ndarray
    is_false_positive: np.ndarray
    target_count: int
    cpu_seconds: float


def score_file(detector: PersonDetector, path: Path) -> list[SweepResult]:
    """Detect people in each sweep of a file, and match them to its boxes."""
    data = dict(np.load(path))
    results = []
    for index, xyz in enumerate(np.split(data["points"], data["offsets"][1:-1])):
        is_person = (data["box_frame"] == index) & np.isin(data["box_class"], PERSON_CLASSES)
        is_target = (data["box_class"] == "pedestrian") & (data["box_points"] >= MIN_TARGET_POINTS)
        detections = detector.detect_people(xyz, min_score=0)
        matches = match_detections(detections.boxes, data["boxes"][is_person], is_target[is_person])
        start_time = time.process_time()
        detector.detect_people(xyz)
        result = SweepResult(
            scores=detections.scores,
            is_true_positive=matches.is_true_positive,
            is_false_positive=matches.is_false_positive,
            target_count=int(is_target[is_person].sum()),
            cpu_seconds=time.process_time() - start_time,
        )
        results.append(result)
    return results


def format_row(name: str, results: list[SweepResult]) -> str:
    """Pool some sweeps into one row of the table."""
    scores = np.concatenate([result.scores for result in results])
    order = np.argsort(-scores, kind="stable")
    is_true = np.concatenate([result.is_true_positive for result in results])[order]
    is_false = np.concatenate([result.is_false_positive for result in results])[order]
    is_confident = scores[order] >= DEFAULT_MIN_SCORE
    target_count = sum(result.target_count for result in results)
    average_precision = compute_average_precision(is_true, is_false, target_count)
    cells = [
        name,
        len(results),
        target_count,
        f"{average_precision:.3f}" if target_count else "",
        is_true[is_confident].sum(),
        is_false[is_confident].sum(),
        f"{1000 * np.median([result.cpu_seconds for result in results]):.0f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main(samples: str, run: str = "detector") -> None:
    """Print a Markdown table with a row for each file, and one for all sweeps pooled."""
    paths = sorted(Path(samples, "real").glob("*_sweeps.npz"))
    if not paths:
        sys.exit(f"{samples} has no real/*_sweeps.npz. Give the directory of the real samples.")
    detector = PersonDetector(run, device="cpu")
    results = {path.stem: score_file(detector, path) for path in paths}
    results["pooled"] = [result for file_results in results.values() for result in file_results]
    print("| data | sweeps | targets | AP | found at 0.5 | false at 0.5 | CPU ms a sweep |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, file_results in results.items():
        print(format_row(name, file_results))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])

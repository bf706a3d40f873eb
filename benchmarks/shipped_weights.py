"""The tables of the shipped weights' model cards: synthetic scans of CMU's test subjects.

Usage: python benchmarks/shipped_weights.py CMU [hbseg] [pose] [hmflow]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import lidarsynth
from lidarsynth.shards.records import Points

RIGS = Path(__file__).parents[1] / "models/rigs"
TEST_SUBJECTS = ("16", "26", "86")
SCANS = {
    "os1-128, 5-20 m": {"views": 8},
    "os1-128, 20-30 m": {"distance": (20, 30)},
    "os1-128 at 20 Hz": {"rate": 20, "columns": 1024, "distance": (5, 14), "views": 1},
    "os1-128 at 30 Hz": {"rate": 30, "views": 1},
    "os1-64": {"sensor": "os1-64"},
    "hdl-64e": {"sensor": "hdl-64e"},
    "vlp-16, 3-12 m": {"sensor": "vlp-16", "distance": (3, 12)},
    "mid-40": {"sensor": "mid-40"},
    "os1-mid-100": {"sensor": "os1-mid-100"},
    "Livox ring, 5-13 m": {"sensor": RIGS / "livox-ring.yaml", "distance": (5, 13)},
    "kinect-v2": {"sensor": "kinect-v2", "frames": 480, "clip_frames": 8, "views": 1},
    "os1-128, 5-15 m": {"distance": (5, 15), "views": 4},
    "lying, built-in motions": {"bvh": [], "actions": ["lie"], "distance": (5, 15), "views": 4},
}
SINGLE_FRAME_SCANS = ("os1-128, 5-20 m", "os1-128, 5-15 m", "lying, built-in motions")
COLUMNS = {
    "hbseg": {"miou": 1, "accuracy": 1},
    "pose": {"limb_error_mm": 1, "mpjpe_mm": 1},
    "hmflow": dict.fromkeys(("epe", "epe_zero", "epe_centroid", "epe_nearest"), 100)
    | dict.fromkeys(("acc_strict", "acc_relaxed", "outliers"), 1),
}


def format_row(name, scores, model):
    cells = [f"{scores[key] * unit:.3g}" for key, unit in COLUMNS[model].items()]
    counts = [f"{scores[key]:,}" if key in scores else "" for key in ("scored", "left_out")]
    return f"| {' | '.join([name, *cells, *counts])} |"


def compute_flow_error_by_part(directory):
    """Centimetres, over all points that have a true and a predicted flow."""
    with tempfile.TemporaryDirectory() as output_directory:
        datasets = (
            lidarsynth.Dataset(directory),
            lidarsynth.predict(directory, output_directory, model="hmflow"),
        )
        expected, predicted = (
            Points.concatenate([s.points for s in d.sequences]) for d in datasets
        )
    errors = 100 * np.linalg.norm(expected.flow - predicted.flow, axis=1)
    valid = expected.flow_valid & predicted.flow_valid
    names = enumerate(lidarsynth.PART_NAMES)
    return {name: f"{errors[valid & (expected.part == i)].mean():.2f}" for i, name in names}


def main(cmu, *models):
    files = sorted(f for subject in TEST_SUBJECTS for f in Path(cmu).rglob(f"{subject}_*.bvh"))
    lines = {model: [] for model in models or COLUMNS}
    for case_index, (name, settings) in enumerate(SCANS.items()):
        with tempfile.TemporaryDirectory() as output_directory:
            lidarsynth.build_flow(
                output_directory, **{"bvh": files, "views": 2, "seed": 100 + case_index} | settings
            )
            for model, model_lines in lines.items():
                scores = lidarsynth.evaluate(model, output_directory, split="test")
                model_lines.append(format_row(name, scores, model))
                if model != "hmflow" and name in SINGLE_FRAME_SCANS:
                    frame_scores = lidarsynth.evaluate(
                        model, output_directory, split="test", single_frames=True
                    )
                    model_lines.append(format_row("· single frames", frame_scores, model))
                if not case_index:
                    model_lines += [
                        format_row(f"· {band}", s, model)
                        for band, s in scores["by_distance"].items()
                    ]
                if model == "hmflow" and not case_index:
                    print(name, compute_flow_error_by_part(output_directory))
                if "iou" in scores and (not case_index or "Livox" in name or "kinect" in name):
                    print(name, {part: round(iou, 2) for part, iou in scores["iou"].items()})
    for model, model_lines in lines.items():
        print(model, *COLUMNS[model], "scored", "left_out")
        print("\n".join(model_lines))


if __name__ == "__main__":
    main(*sys.argv[1:])

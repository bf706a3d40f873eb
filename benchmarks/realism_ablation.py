"""Measure what each realism setting is worth on real scans, at equal training.

Usage: python benchmarks/realism_ablation.py CMU SAMPLES RUNS [STEPS]

A small pose network learns from clean scans for 2 * STEPS. Each row then continues from it for
STEPS, with one group of settings at its defaults. The same command again resumes.
"""

import sys
from pathlib import Path

from real_scores import FRAME_FILTERS

import lidarsynth
from lidarsynth.config.scan import CLEAN

DEPTH_CAMERA = Path(__file__).parents[1] / "models/rigs/small-depth-camera.yaml"
SENSOR_MIX = [
    {"share": 4, "sensor": ["os1-128", "os1-64"], "columns": 1024, "distance": [4, 12]},
    {"share": 1, "sensor": str(DEPTH_CAMERA), "distance": [2.2, 4.5]},
]
TRAINING = {
    "encoder": "joint-transformer",
    "points": 128,
    "size": {"tokens": 32, "width": 48, "depth": 3, "heads": 2, "point_width": 16},
    "learning_rate": 0.006,
    "arm_scale": (1, 1),
    "echo": 4,
    "holdout": False,
    "validation_examples": 50,
}
AUGMENTATIONS = ("tilt", "cut", "thin", "elastic", "blur", "outliers")
ROWS = {
    "clean": (),
    "clean, another seed": (),
    "noise": ("noise",),
    "beam": ("beam",),
    "clothing": ("clothing",),
    "props": ("props",),
    "occlusion and surroundings": ("occlusion", "occluders", "surroundings"),
    "cut and thin": ("cut", "thin"),
    "tilt and elastic": ("tilt", "elastic"),
    "blur": ("blur",),
    "outliers": ("outliers",),
    "all": (*CLEAN, *AUGMENTATIONS),
}
"""The groups of scan settings, and the training settings, that each row enables."""


def train_row(cmu, output_directory, enabled_names, **settings):
    scans = {name: value for name, value in CLEAN.items() if name not in enabled_names}
    scans |= {"bvh": str(Path(cmu).absolute()), "views": 2, "clip_frames": 8, "mix": SENSOR_MIX}
    settings |= {name: 0 for name in AUGMENTATIONS if name not in enabled_names}
    return lidarsynth.train("pose", output_directory, fresh=scans, **TRAINING, **settings).path


def score_run(run, samples_directory):
    return [
        lidarsynth.evaluate(
            run, Path(samples_directory, f"real/{name}.npz"), where=where, single_frames=True
        )["limb_error_mm"]
        for name, where in FRAME_FILTERS.items()
    ]


def main(cmu, samples_directory, runs_directory, step_count=1000):
    step_count = int(step_count)
    start = train_row(cmu, Path(runs_directory, "start"), (), steps=2 * step_count)
    print("| settings |", " | ".join(FRAME_FILTERS), "|")
    for index, (name, enabled_names) in enumerate(ROWS.items()):
        run = train_row(
            cmu,
            Path(runs_directory, f"row-{index}"),
            enabled_names,
            init=str(start),
            steps=step_count,
            seed=2 if "seed" in name else 1,
        )
        errors = " | ".join(f"{error:.1f}" for error in score_run(run, samples_directory))
        print(f"| {name} | {errors} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

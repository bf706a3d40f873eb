"""Tiny runs, tasks and datasets for the tests of training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import lidarsynth
from lidarsynth.models.hardware import Hardware
from lidarsynth.models.retrieval import extract_features
from lidarsynth.models.tasks import get_task_class
from lidarsynth.models.tasks.base import Labels
from lidarsynth.models.weights import load_model, read_tensors
from lidarsynth.shards.records import Frames, Info, Points, Sequence
from lidarsynth.shards.writer import write_shard
from lidarsynth.workflows.train_config import resolve_train_settings
from support.paths import TEST_DATA

FIXTURE_DATA = TEST_DATA / "format-1"
LABELS = Labels(part_names=lidarsynth.PART_NAMES, actions=("a", "b"), mean_pose=[0.0] * 72)
TINY = {
    "points": 32,
    "size": {"tokens": 8, "width": 16, "depth": 1, "heads": 2, "point_width": 8},
    "batch": 4,
    "validation_examples": 16,
    "device": "cpu",
    "workers": 0,
    "precision": "fp32",
}
TINY_CLIPS = TINY | {
    "frames": 5,
    "size": TINY["size"] | {"patch_points": 4, "global_points": 8, "head_width": 16},
    "gap": 0,
}
_SPLIT_CYCLE = ("train", "train", "val", "test")


def train_tiny_model(task, out, data=None, **overrides):
    """Train the smallest network of a task, for three steps unless a budget is given."""
    settings = dict(TINY_CLIPS if get_task_class(task).reads_clips else TINY)
    if not overrides.keys() & {"minutes", "epochs"}:
        settings["steps"] = 3
    if data:
        settings["data"] = data
    return lidarsynth.train(task, out, **settings | overrides)


def create_task(name, preset=None, **overrides):
    """Return a task with `LABELS`, and its resolved settings."""
    task_class = get_task_class(name)
    settings = resolve_train_settings(task_class, preset, None, overrides=overrides)
    return get_task_class(name, settings.encoder)(settings.architecture, LABELS), settings


def read_run_file(run, stem):
    """Return the tensors and the metadata of a run's `model` or `checkpoint` file."""
    return read_tensors(Path(run, f"{stem}.safetensors"))


def format_flags(settings):
    """Convert keyword settings to flags of `lidarsynth train`."""
    return [
        f"--{name}={value}" if name in Hardware.model_fields else f"--set={name}={value}"
        for name, value in settings.items()
    ]


def make_sequence(clouds, source="a", **info):
    """Create a sequence with random parts and a flow of 10 cm along x."""
    xyz = np.concatenate(clouds, dtype=np.float32)
    points = Points(
        xyz,
        part=np.random.default_rng(0).integers(10, size=len(xyz)).astype(np.uint8),
        flow=np.full_like(xyz, (0.1, 0, 0)),
        flow_valid=np.ones(len(xyz), bool),
    )
    offset = np.cumsum([0, *map(len, clouds)])
    return Sequence(points=points, offset=offset, frames=Frames(), info=Info(source, **info))


def make_unlabelled_sequence(clouds, index=0, action="a", **point_fields):
    """Create a sequence without parts or flow. `index` sets its source and its split."""
    sequence = make_sequence(clouds, f"s{index}", action=action, split=_SPLIT_CYCLE[index % 4])
    return replace(sequence, points=Points(sequence.points.xyz, **point_fields))


def write_dataset(directory, sequences, part_names=lidarsynth.PART_NAMES):
    """Write the sequences as one shard in a new directory, and return the directory."""
    directory.mkdir()
    write_shard(directory / "shard-00000.h5", sequences, part_names, settings={})
    return directory


def make_gaussian_cloud(count, seed=0):
    """Return (count, 3) points with a person's extent, 8 m from the origin."""
    return np.random.default_rng(seed).normal((8, 0, 0), (0.1, 0.15, 0.4), (count, 3))


def compute_output_quantiles(run, dataset):
    """Summarise a run's raw outputs on the dataset's first sequence as five quantiles."""
    model = load_model(run / "model.safetensors")
    task = model.task
    sequences = dataset.sequences[:1]
    if task.encoder.name == "joint-transformer":
        (prediction,) = task.predict_parts_and_poses(model.network, sequences)
        values = np.r_[prediction.frames.joints.ravel(), prediction.points.part_confidence]
        return np.nanquantile(values, np.linspace(0.1, 0.9, 5)).tolist()
    if task.architecture.size.context_width:
        (prediction,) = task.predict_sequences(model.network, sequences)
        return np.quantile(prediction.points.flow, np.linspace(0.1, 0.9, 5)).tolist()
    outputs = []
    module = model.network if task.target_fields else model.network.encoder
    module.register_forward_hook(lambda _module, _inputs, output: outputs.append(output))
    if task.target_fields:
        task.predict_sequences(model.network, sequences)
    else:
        extract_features(task, [model.network], sequences)
    values = outputs[0] if isinstance(outputs[0], torch.Tensor) else outputs[0][-1]
    return values.flatten().quantile(torch.linspace(0.1, 0.9, 5)).tolist()

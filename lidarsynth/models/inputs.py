"""Opening datasets for a task, and checking that they have the fields and lengths it needs."""

import logging
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from lidarsynth.errors import LidarsynthError
from lidarsynth.models.cache import get_preprocessed_dataset
from lidarsynth.models.prediction import check_parts
from lidarsynth.models.settings import Architecture
from lidarsynth.models.tasks.base import Task
from lidarsynth.models.tasks.point_queries import get_device
from lidarsynth.models.weights import Model
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.selection import SequenceEntry

log = logging.getLogger(__name__)


def open_task_dataset(
    path: Path, task_class: type[Task], required_fields: Iterable[str]
) -> Dataset:
    """Open a dataset and check its fields.

    Args:
        path: The dataset's directory.
        task_class: The task that will read it.
        required_fields: The fields that it must store.

    Returns:
        The dataset.

    Raises:
        LidarsynthError: It does not exist, or lacks a field.
    """
    if not path.exists():
        raise LidarsynthError(
            f"{path} does not exist. Run `lidarsynth {task_class.source_command}` first, or give "
            "--data."
        )
    dataset = Dataset(path)
    if not task_class.reads_scenes:
        dataset.require_single_person(task_class.name)
    check_fields(path, dataset.fields, task_class, required_fields=required_fields)
    return dataset


def check_fields(
    path: object, fields: Iterable[str], task_class: type[Task], required_fields: Iterable[str]
) -> None:
    """Check that some data has the fields that a task needs.

    Args:
        path: The data's path, for the message.
        fields: The fields that it stores.
        task_class: The task that will read it.
        required_fields: The fields that it must store.

    Raises:
        LidarsynthError: A field is missing. The message names the command that writes it.
    """
    missing_fields = set(required_fields) - set(fields)
    if not missing_fields:
        return
    field = min(missing_fields)
    command = task_class.source_command
    if field.startswith("frames/imu"):
        command += " --imu"
    elif field.startswith("points/rgb"):
        command = "register"
    origin = " from the built-in motions" if field == "sequences/action" else ""
    raise LidarsynthError(
        f"{path} has no {field}, which {task_class.name} needs. `lidarsynth {command}` makes a "
        f"dataset that has it{origin}."
    )


def filter_by_length(
    entries: list[SequenceEntry],
    task_class: type[Task],
    architecture: Architecture,
    *,
    path: str | Path,
) -> list[SequenceEntry]:
    """Drop the sequences that are too short for one example, with a warning that counts them.

    Args:
        entries: The selected sequences.
        task_class: The task that will read them.
        architecture: Determines the length of an example.
        path: The data's path, for the message.

    Returns:
        At least one entry.

    Raises:
        LidarsynthError: Every sequence is too short.
    """
    min_frame_count = task_class.get_min_frame_count(architecture)
    long_entries = [entry for entry in entries if entry.frame_count >= min_frame_count]
    if not long_entries:
        raise LidarsynthError(
            f"No chosen sequence of {path} has the {min_frame_count} frames that "
            f"{task_class.name} needs. {task_class.short_sequence_hint}"
        )
    if len(long_entries) < len(entries):
        log.warning(
            "%s of %s sequences have under %s frames, and are left out.",
            len(entries) - len(long_entries),
            len(entries),
            min_frame_count,
        )
    return long_entries


def choose_true_fields(paths: Iterable[str | Path], task: Task) -> tuple[str, ...]:
    """Choose the fields to score a task against.

    Args:
        paths: The datasets' directories.
        task: The task to score.

    Returns:
        The task's target fields. If the data lacks parts or rotations but has joints,
        those alone.

    Raises:
        LidarsynthError: A dataset does not exist.
    """
    if task.name not in ("hbseg", "pose"):
        return task.target_fields
    datasets = [open_task_dataset(Path(path), type(task), ()) for path in paths]
    if all(set(task.target_fields) <= set(dataset.fields) for dataset in datasets):
        return task.target_fields
    has_located_joints = all(
        "frames/joints" in dataset.fields and not has_root_relative_joints(dataset)
        for dataset in datasets
    )
    return ("frames/joints",) if task.name == "pose" or has_located_joints else task.target_fields


def has_root_relative_joints(dataset: Dataset) -> bool:
    """Return whether the dataset's joints are relative to the pelvis, not among its points."""
    return "root_relative" in dataset.marks.get("frames/joints", {})


def open_evaluation_datasets(
    data: str | Path | Iterable[str | Path],
    model: Model,
    *,
    true_fields: tuple[str, ...],
    progress: bool,
) -> tuple[list[Dataset], str | Path]:
    """Open datasets in the form that a model reads, to score it.

    Args:
        data: One dataset's directory, or several.
        model: The model to score.
        true_fields: The fields to score against, which must not be predictions.
        progress: Show a progress bar on stderr during preprocessing.

    Returns:
        The datasets, and the first path as the user gave it, for messages.

    Raises:
        LidarsynthError: A field is missing or predicted, or the parts differ from the model's.
    """
    paths = [data] if isinstance(data, str | PathLike) else list(data)
    datasets = [
        _open_evaluation_dataset(Path(path), model, true_fields=true_fields, progress=progress)
        for path in paths
    ]
    return datasets, paths[0]


def _open_evaluation_dataset(
    path: Path, model: Model, *, true_fields: tuple[str, ...], progress: bool
) -> Dataset:
    task = model.task
    required_fields = [*true_fields, *task.get_input_fields(task.architecture)]
    dataset = open_task_dataset(path, type(task), required_fields)
    for field in true_fields:
        predictor_name = dataset.marks.get(field, {}).get("predicted_by")
        if predictor_name:
            raise LidarsynthError(
                f"{path}: {field} was predicted by {predictor_name}, so it cannot score a model. "
                f"Give a dataset with true labels, such as `lidarsynth {task.source_command}` "
                "writes."
            )
    if task.reads_clips:
        dataset = get_preprocessed_dataset(
            dataset, task.architecture, device=get_device(model.network), progress=progress
        )
    if task.encoder.reads_parts or "points/part" in true_fields:
        check_parts(model, dataset.part_names, path)
    return dataset

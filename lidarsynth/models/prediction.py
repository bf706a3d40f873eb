"""Labelling sequences with trained models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch

from lidarsynth.errors import LidarsynthError
from lidarsynth.io.checks import compute_file_checksum
from lidarsynth.jobs.conversion import Conversion
from lidarsynth.models.evaluation import batch_sequences
from lidarsynth.models.tasks.person_tasks import JointPartTask, JointPoseTask
from lidarsynth.models.weights import Model
from lidarsynth.shards.continuity import invalidate_discontinuous_flow
from lidarsynth.shards.records import Sequence

_DEPENDENT_FIELDS = {
    "points/part": ("points/part_confidence",),
    "frames/pose": (
        "frames/trans",
        "frames/joint_confidence",
        "sequences/betas",
        "sequences/body",
        "points/face",
        "points/bary",
    ),
}
"""The fields that become stale when a model replaces the field of the key."""


def add_predictions[Item](models: list[Model], conversion: Conversion[Item]) -> Conversion[Item]:
    """Extend a conversion so that models label the sequences that it reads.

    Args:
        models: Applied in order, so a later model can read an earlier one's predictions.
        conversion: Reads the input.

    Returns:
        The extended conversion. Its identity includes the models' checksums.

    Raises:
        LidarsynthError: A model predicts no labels, or reads other parts than the input has.
    """
    field_attributes = dict(conversion.marks)
    part_names = conversion.part_names
    for model in models:
        if not model.task.target_fields:
            raise LidarsynthError(
                f"{model.name} is a run of {model.task.name}, which predicts no labels. Fine-tune "
                "it first, with `lidarsynth train action --init RUN`."
            )
        field_attributes |= model.task.get_field_attributes(model.name)
        if "points/part" in model.task.target_fields:
            part_names = model.metadata.labels.part_names
        elif model.task.encoder.reads_parts:
            check_parts(model, part_names, "The input")
    checksums = repr([compute_file_checksum(model.path) for model in models])
    return replace(
        conversion,
        identity=conversion.identity + checksums,
        shared_identity=conversion.shared_identity + checksums,
        part_names=part_names,
        marks=field_attributes,
        finish=partial(apply_models, models),
    )


def check_parts(model: Model, part_names: tuple[str, ...], data_name: object) -> None:
    """Check that some data uses a model's part scheme.

    Args:
        model: The model that reads or predicts parts.
        part_names: The data's parts.
        data_name: Names the data in the message.

    Raises:
        LidarsynthError: The part names differ.
    """
    model_parts = model.metadata.labels.part_names
    if part_names != model_parts:
        raise LidarsynthError(
            f"{data_name} has other parts than {model.name}, which was trained on "
            f"{', '.join(model_parts)}. Scan with the model's parts, or train on the data's."
        )


def apply_models(models: list[Model], sequences: list[Sequence]) -> list[Sequence]:
    """Label sequences. Parts and pose from identical weights take one pass of the network.

    Args:
        models: Applied in order, so a later model can read an earlier one's predictions.
        sequences: One person each.

    Returns:
        Copies with the predicted fields, and without the fields that described the replaced ones.
    """
    stale_fields = [
        stale_field
        for model in models
        for field in model.task.target_fields
        for stale_field in _DEPENDENT_FIELDS.get(field, ())
    ]
    steps = _plan_steps(models)
    labelled_sequences = []
    for batch in batch_sequences(_drop_fields(sequence, stale_fields) for sequence in sequences):
        for predict_fn in steps:
            batch = predict_fn(batch)
        labelled_sequences += batch
    return labelled_sequences


def _plan_steps(models: list[Model]) -> list[Callable[[list[Sequence]], list[Sequence]]]:
    """Return a function for each pass of a network."""
    for part_model, pose_model in product(models, repeat=2):
        pose_task = pose_model.task
        is_pair = isinstance(part_model.task, JointPartTask)
        if is_pair and isinstance(pose_task, JointPoseTask) and _are_equal(part_model, pose_model):
            others = [
                model for model in models if model is not part_model and model is not pose_model
            ]
            return [
                partial(pose_task.predict_parts_and_poses, pose_model.network),
                *_plan_steps(others),
            ]
    return [partial(_apply_model, model) for model in models]


def _are_equal(first: Model, second: Model) -> bool:
    """Test whether two models differ in nothing but their task."""
    first_settings, second_settings = (
        (model.metadata.architecture.model_dump(exclude={"task"}), model.metadata.labels.part_names)
        for model in (first, second)
    )
    weights = (model.network.state_dict().values() for model in (first, second))
    return first_settings == second_settings and all(map(torch.equal, *weights, strict=True))


def _apply_model(model: Model, sequences: list[Sequence]) -> list[Sequence]:
    predictions = model.task.predict_sequences(model.network, sequences)
    if "points/flow" in model.task.target_fields:
        return list(map(invalidate_discontinuous_flow, predictions))
    return predictions


def _drop_fields(sequence: Sequence, fields: list[str]) -> Sequence:
    for field in fields:
        group, _, name = field.partition("/")
        attribute = "info" if group == "sequences" else group
        record = getattr(sequence, attribute)
        if getattr(record, name) is not None:
            records: dict[str, Any] = {attribute: replace(record, **{name: None})}
            sequence = replace(sequence, **records)
    return sequence

"""`predict_parts`, `predict_flow` and `predict_pose`: predictions on arrays of points."""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lidarsynth.array_types import F32
from lidarsynth.errors import LidarsynthError
from lidarsynth.importers.normalise import UNITS, get_up_axis_rotation
from lidarsynth.shards.continuity import DEFAULT_RATE, find_jumps
from lidarsynth.shards.records import Sequence
from lidarsynth.workflows.model_cache import ModelName, load_cached_model
from lidarsynth.workflows.predict_inputs import (
    CloudBatch,
    build_sequence,
    check_rate,
    convert_clouds,
    convert_person_cloud,
)
from lidarsynth.workflows.predict_models import (
    check_absolute_joints,
    check_single_frame_models,
    load_model_chain,
)
from lidarsynth.workflows.predict_poses import PosePrediction, collect_poses

log = logging.getLogger(__name__)


def predict_parts(
    points: ArrayLike | list[ArrayLike],
    model: ModelName = "hbseg",
    *,
    sequence: bool = False,
    rate: float | None = None,
    return_confidence: bool = False,
    up: str = "z",
    unit: str = "m",
    device: str = "auto",
) -> Any:
    """Predict the body part of every point of one person.

    Args:
        points: (N, 3); further columns are ignored. A list of such clouds, or a (B, N, 3) array,
            is labelled several times faster than one by one. An organised (H, W, 3) array is one
            cloud.
        model: A run's directory, or the shipped weights.
        sequence: The clouds are one person's consecutive frames, which keeps left and right
            consistent.
        rate: Frames a second in a sequence; 10 by default.
        return_confidence: Also return each label's confidence.
        up: The axis that points up: z, y, x, -z, -y or -x.
        unit: m, cm, mm, ft or in.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        (N,) uint8 indices into `PART_NAMES`, with noise for a NaN point; (H, W) for an organised
        cloud. For several clouds, a list, with None and a logged warning for each that cannot be
        one person. With `return_confidence`, a pair: those labels, and float32 values from 0 to 1
        in the same layout, which are NaN if the model predicts no confidence.

    Raises:
        LidarsynthError: An argument is malformed, or no cloud can be one person.
    """
    batch = convert_clouds(
        points, sequence=sequence, rate=rate, up=up, unit=unit, invalid_result="None"
    )
    predictions = _predict_sequences(batch.sequences, {"hbseg": model}, device)
    results = _collect_parts(batch, predictions)
    return results if return_confidence else results[0]


def _collect_parts(batch: CloudBatch, predictions: list[Sequence]) -> tuple[Any, ...]:
    """Return the labels and their confidences, each in the layout of the user's clouds."""
    parts: list[Any] = []
    confidences: list[Any] = []
    for prediction in predictions:
        confidence = prediction.points.part_confidence
        if confidence is None:
            confidence = np.full(len(prediction.points), np.nan, np.float32)
        parts += np.split(np.asarray(prediction.points.part), prediction.offset[1:-1])
        confidences += np.split(confidence, prediction.offset[1:-1])
    return tuple(map(batch.arrange_point_values, (parts, confidences)))


def predict_flow(
    first: ArrayLike,
    second: ArrayLike,
    model: ModelName = "hmflow",
    *,
    up: str = "z",
    unit: str = "m",
    rate: float = DEFAULT_RATE,
    device: str = "auto",
) -> F32:
    """Predict the displacement of each point of a person from one frame to the next.

    Args:
        first: (N, 3) points; further columns are ignored.
        second: (M, 3) points of the next frame.
        model: A run's directory, or the shipped weights.
        up: The axis that points up: z, y, x, -z, -y or -x.
        unit: m, cm, mm, ft or in.
        rate: Frames a second. It bounds how far the person can move.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        (N, 3) in the axes and the unit of the input. It is NaN for a point that is NaN or far from
        the person, and for all points if `second` is empty or too far away to be the same person.

    Raises:
        LidarsynthError: A cloud cannot be one person, or `rate` is not positive.
    """
    check_rate(rate)
    frames = [
        convert_person_cloud("first", first, up=up, unit=unit),
        convert_person_cloud("second", second, up=up, unit=unit),
    ]
    sequence, _ = build_sequence(frames, rate)
    if find_jumps(sequence).any():
        log.warning("second is too far from first for one person at %g Hz: flow is NaN.", rate)
        return np.full((len(frames[0]), 3), np.nan, np.float32)
    (predicted,) = _predict_sequences([sequence], {"hmflow": model}, device)
    points = predicted[0].points
    flow = np.where(np.asarray(points.flow_valid)[:, None], np.asarray(points.flow), np.nan)
    return (flow @ get_up_axis_rotation(up) / UNITS[unit]).astype(np.float32)


def predict_pose(
    points: ArrayLike | list[ArrayLike],
    model: ModelName = "pose",
    *,
    sequence: bool = False,
    rate: float | None = None,
    up: str = "z",
    unit: str = "m",
    device: str = "auto",
) -> PosePrediction:
    """Predict one person's joints, and the parameters of the built-in body that has them.

    Args:
        points: (N, 3); further columns are ignored. A list of such clouds, or a (T, N, 3) array,
            is several times faster than one by one. An organised (H, W, 3) array is one cloud.
        model: A run's directory, or the shipped weights.
        sequence: The clouds are one person's consecutive frames. They then share one shape, and
            the heading and the joints are smoothed in time.
        rate: Frames a second in a sequence; 10 by default.
        up: The axis that points up: z, y, x, -z, -y or -x.
        unit: m, cm, mm, ft or in.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        The pose in the cloud's coordinates. For several clouds, each field has a leading axis. An
        empty cloud gives NaN with a confidence of 0. So does one of several clouds that cannot be
        one person, with a logged warning.

    Raises:
        LidarsynthError: An argument is malformed, no cloud can be one person, or the model needs
            a sequence or IMUs, or predicts root-relative joints.
    """
    batch = convert_clouds(
        points, sequence=sequence, rate=rate, up=up, unit=unit, invalid_result="NaN"
    )
    predictions = _predict_sequences(batch.sequences, {"pose": model}, device)
    poses = collect_poses(predictions, origins=batch.origins, up=up, unit=unit)
    return poses if batch.single_cloud_shape is None else poses[0]


def predict_parts_and_pose(
    points: ArrayLike | list[ArrayLike],
    *,
    sequence: bool = False,
    rate: float | None = None,
    up: str = "z",
    unit: str = "m",
    device: str = "auto",
) -> tuple[Any, PosePrediction]:
    """Run `predict_parts` and `predict_pose` with the shipped weights, in one pass of the network.

    Args:
        points: As for `predict_pose`.
        sequence: The clouds are one person's consecutive frames.
        rate: Frames a second in a sequence; 10 by default.
        up: The axis that points up: z, y, x, -z, -y or -x.
        unit: m, cm, mm, ft or in.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        The results of the two functions.

    Raises:
        LidarsynthError: An argument is malformed, or no cloud can be one person.
    """
    batch = convert_clouds(
        points, sequence=sequence, rate=rate, up=up, unit=unit, invalid_result="None and NaN"
    )
    predictions = _predict_sequences(batch.sequences, {"hbseg": "hbseg", "pose": "pose"}, device)
    parts, _ = _collect_parts(batch, predictions)
    poses = collect_poses(predictions, origins=batch.origins, up=up, unit=unit)
    return parts, poses if batch.single_cloud_shape is None else poses[0]


def _predict_sequences(
    sequences: list[Sequence], names_by_task: dict[str, ModelName], device: str
) -> list[Sequence]:
    for task_name, name in names_by_task.items():
        model = load_cached_model(name, device)
        if model.task.name != task_name:
            raise LidarsynthError(f"{model.name} is {model.task.name}. Give a run of {task_name}.")
        check_absolute_joints(model)
    models = load_model_chain(names_by_task.values(), input_name="points", fields=(), device=device)
    if max(map(len, sequences), default=0) == 1:
        hint = "If the clouds are one person's frames, add sequence=True."
        check_single_frame_models(models, "points", hint=hint)
    from lidarsynth.models.prediction import apply_models

    return apply_models(models, sequences)

"""Scoring parts and poses against true joints alone, as real scans have no other labels."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.body.skeleton import JOINT_INDEX
from lidarsynth.errors import LidarsynthError
from lidarsynth.models.evaluation import batch_sequences, split_into_frames
from lidarsynth.models.prediction import apply_models
from lidarsynth.models.tasks.base import Scores
from lidarsynth.models.tasks.pose_metrics import (
    compute_limb_errors,
    compute_limb_metrics,
    compute_means,
    count_by_frame,
    find_points_near_joints,
)
from lidarsynth.models.weights import Model
from lidarsynth.report.scores import MetricColumn
from lidarsynth.shards.records import Frames, Info, Points, Sequence

KEYPOINT_COLUMNS = {"part_agreement": MetricColumn("agreement")}
"""The scalar metrics that no task declares."""
KEYPOINT_TITLES = {
    "limb_error_by_joint_mm": "Limb error by joint, mm",
    "part_agreement_by_joint": "Part agreement by joint",
}
_SEGMENTS_BY_JOINT = {
    "elbow": ("arm",),
    "wrist": ("arm",),
    "knee": ("upper leg", "lower leg"),
    "ankle": ("lower leg",),
}
_ACCEPTED_PARTS = {
    f"{side}_{joint}": [f"{side} {segment}" for segment in segments]
    for joint, segments in _SEGMENTS_BY_JOINT.items()
    for side in ("left", "right")
}
"""The parts that agree with each joint."""
_AGREEMENT_RADIUS = 0.08
"""Metres."""


def check_keypoint_model(model: Model, data_name: object) -> None:
    """Check that true joints can score a model.

    Args:
        model: The model to score.
        data_name: Names the data in the message.

    Raises:
        LidarsynthError: The model predicts neither a pose nor the default scheme's limbs.
    """
    if model.task.name not in ("hbseg", "pose"):
        raise LidarsynthError(
            f"{data_name} has keypoints, which can score only hbseg and pose, and {model.name} is "
            f"{model.task.name}. Give a dataset with its true labels."
        )
    required_parts = {part for parts in _ACCEPTED_PARTS.values() for part in parts}
    missing_parts = required_parts - set(model.metadata.labels.part_names)
    if model.task.name == "hbseg" and missing_parts:
        raise LidarsynthError(
            f"{model.name} has no part {min(missing_parts)!r}, so the keypoints of {data_name} "
            "cannot score it. Give a dataset with true labels of its parts."
        )


def predict_labelled_frames(
    models: list[Model], sequences: Iterable[Sequence], *, single_frames: bool
) -> Iterator[tuple[Sequence, Sequence]]:
    """Predict the frames that have a true joint.

    Args:
        models: The models to apply, in order.
        sequences: Sequences with true `frames.joints`, NaN where unknown.
        single_frames: Predict each frame by itself. Otherwise all frames of a sequence are read.

    Yields:
        For each batch, the truth and the prediction, each as one concatenated sequence.
    """
    if single_frames:
        sequences = split_into_frames(sequences)
    labelled = (item for item in sequences if not np.isnan(np.asarray(item.frames.joints)).all())
    for batch in batch_sequences(labelled):
        yield _concatenate_sequences(batch), _concatenate_sequences(apply_models(models, batch))


def score_keypoints(model: Model, pairs: Iterable[tuple[Sequence, Sequence]]) -> Scores:
    """Compute the limb error of a pose model, or the part agreement of a part model.

    Args:
        model: The model that made the predictions.
        pairs: The result of `predict_labelled_frames`.

    Returns:
        The score, overall and by joint, and the number of frames that were `scored`.

    Raises:
        LidarsynthError: No true joint is near a point.
    """
    total: Any = 0
    scored_count = 0
    for truth, prediction in pairs:
        if model.task.name == "pose":
            errors_mm = 1000 * compute_limb_errors(truth, prediction)
            sums, counts = np.nan_to_num(errors_mm), (~np.isnan(errors_mm)).astype(np.float64)
        else:
            sums, counts = _count_agreeing_points(
                truth, prediction, model.metadata.labels.part_names
            )
        total = total + np.array([sums.sum(axis=0), counts.sum(axis=0)])
        scored_count += int(np.count_nonzero(counts.any(axis=1)))
    if not scored_count:
        raise LidarsynthError(
            "No true limb joint is near a point of its cloud. Give the joints in the points' "
            "coordinates and unit."
        )
    if model.task.name == "pose":
        return compute_limb_metrics(*total) | {"scored": scored_count}
    return {
        "part_agreement": float(total[0].sum() / total[1].sum()),
        "part_agreement_by_joint": compute_means(tuple(_ACCEPTED_PARTS), *total),
        "scored": scored_count,
    }


def _count_agreeing_points(
    truth: Sequence, prediction: Sequence, part_names: tuple[str, ...]
) -> tuple[F64, F64]:
    """Return (T, 8) counts of the points near each joint that agree with it, and of all of them."""
    joints = [JOINT_INDEX[name] for name in _ACCEPTED_PARTS]
    is_near = find_points_near_joints(truth, joints, radius=_AGREEMENT_RADIUS)
    is_accepted = np.array([np.isin(part_names, parts) for parts in _ACCEPTED_PARTS.values()]).T
    is_agreeing = is_near & is_accepted[np.asarray(prediction.points.part)]
    return count_by_frame(truth, is_agreeing), count_by_frame(truth, is_near)


def _concatenate_sequences(sequences: list[Sequence]) -> Sequence:
    point_counts = np.concatenate([np.diff(sequence.offset) for sequence in sequences])
    return Sequence(
        points=Points.concatenate([sequence.points for sequence in sequences]),
        offset=np.r_[0, point_counts.cumsum()],
        frames=Frames.concatenate([sequence.frames for sequence in sequences]),
        info=Info(""),
    )

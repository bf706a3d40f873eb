"""The scores of each frame of a prediction."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from lidarsynth.array_types import F32, F64, I64, Bool, Floats
from lidarsynth.report.comparison.records import (
    ComparedPoints,
    FrameScores,
    compute_flow_errors,
    get_scenery_mask,
)
from lidarsynth.shards.records import Instances, Sequence

_MATCH_DISTANCE = 0.5
"""The maximum horizontal metres between a detection and the true person that it finds."""
_FORMATS = {
    "part accuracy": (100, "{:.1f}%"),
    "flow error": (100, "{:.1f} cm"),
    "joint error": (1000, "{:.0f} mm"),
    "recall": (100, "{:.0f}%"),
    "precision": (100, "{:.0f}%"),
}
"""The factor and the format of each score."""


def compute_frame_scores(predicted: Sequence, truth: Sequence) -> FrameScores:
    """Score each frame. In a scene, points that are scenery in both datasets do not count.

    Args:
        predicted: T frames of `ComparedPoints`.
        truth: The joints and boxes of the same frames.

    Returns:
        The scores of the fields that are compared.
    """
    points = predicted.points
    assert isinstance(points, ComparedPoints)
    is_scored = np.asarray(np.isfinite(points.xyz).all(axis=1))
    if predicted.instances is not None:
        is_scored &= ~get_scenery_mask(points)
    scores = {}
    if points.true_part is not None:
        is_correct = np.asarray(points.part == points.true_part, np.float32)
        scores["part accuracy"] = _sum_by_frame(is_correct, predicted.offset, is_scored)
    if (flow_errors := compute_flow_errors(points)) is not None:
        scores["flow error"] = _sum_by_frame(flow_errors, predicted.offset, is_scored)
    if predicted.frames.joints is not None and truth.frames.joints is not None:
        scores["joint error"] = _sum_joint_errors(predicted.frames.joints, truth.frames.joints)
    if predicted.instances is not None and truth.instances is not None:
        rows = [
            _score_people(frame.instances, true_frame.instances)
            for frame, true_frame in ((predicted[i], truth[i]) for i in range(len(truth)))
            if frame.instances is not None and true_frame.instances is not None
        ]
        table = np.array(rows, np.float64).reshape(-1, 3, 2).swapaxes(0, 1)
        scores |= zip(("joint error", "recall", "precision"), table, strict=True)
    return scores


def format_scores(scores: FrameScores, frames: slice) -> dict[str, str]:
    """Format each score over the range `frames`. A score without any sample is omitted."""
    texts = {}
    for name, sums in scores.items():
        numerator, denominator = sums[frames].sum(axis=0)
        factor, template = _FORMATS[name]
        if denominator:
            texts[name] = template.format(factor * numerator / denominator)
    return texts


def format_frame_scores(scores: FrameScores, frame_index: int) -> str:
    """Format the scores of one frame as one line of text."""
    texts = format_scores(scores, slice(frame_index, frame_index + 1))
    return ", ".join(f"{name} {text}" for name, text in texts.items())


def find_worst_frame(scores: FrameScores) -> int:
    """Return the index of the frame whose errors are the largest, relative to their means."""
    relative_errors = []
    for name, sums in scores.items():
        numerators, denominators = sums.T
        errors = numerators if name.endswith("error") else denominators - numerators
        if errors.sum() > 0:
            mean_error = errors.sum() / denominators.sum()
            relative_errors.append(errors / denominators.clip(min=1) / mean_error)
    return int(np.sum(relative_errors, axis=0).argmax()) if relative_errors else 0


def _sum_by_frame(values: Floats, offset: I64, mask: Bool) -> F64:
    """Return (T, 2) the sum and the count of each frame's finite `values` within `mask`."""
    frame_count = len(offset) - 1
    mask = mask & np.isfinite(values)
    frame_indices = np.repeat(np.arange(frame_count), np.diff(offset))[mask]
    sums = np.bincount(frame_indices, values[mask], frame_count)
    return np.column_stack([sums, np.bincount(frame_indices, minlength=frame_count)]).astype("f8")


def _sum_joint_errors(joints: F32, true_joints: F32) -> F64:
    """Return (K, 2) the sum and the count of the finite distances between (K, J, 3) joints."""
    distances = np.linalg.norm(joints - true_joints, axis=2)
    is_known = np.isfinite(distances)
    sums = np.where(is_known, distances, 0).sum(axis=1, dtype=np.float64)
    return np.column_stack([sums, is_known.sum(axis=1)])


def _score_people(predicted: Instances, truth: Instances) -> F64:
    """Return (3, 2) the joint error, recall and precision of one sweep's detections."""
    sums = np.zeros((3, 2))
    if predicted.box is not None and truth.box is not None:
        positions, true_positions = predicted.box[:, :2], truth.box[:, :2]
    elif predicted.joints is not None and truth.joints is not None:
        positions, true_positions = predicted.joints[:, 0, :2], truth.joints[:, 0, :2]
    else:
        return sums
    distances = np.linalg.norm(positions[:, None] - true_positions, axis=2)
    is_near = distances <= _MATCH_DISTANCE
    rows, true_rows = linear_sum_assignment(np.where(is_near, distances, 1e6))
    is_match = is_near[rows, true_rows]
    rows, true_rows = rows[is_match], true_rows[is_match]
    if predicted.joints is not None and truth.joints is not None:
        sums[0] = _sum_joint_errors(predicted.joints[rows], truth.joints[true_rows]).sum(axis=0)
    is_seen = np.ones(len(truth), bool) if truth.point_count is None else truth.point_count > 0
    sums[1] = is_seen[true_rows].sum(), is_seen.sum()
    sums[2] = len(rows), len(predicted)
    return sums

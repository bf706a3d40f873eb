"""The scores of predicted poses: root-relative joint errors, and the limb error."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from lidarsynth.array_types import F32, F64, Bool
from lidarsynth.body.skeleton import JOINT_INDEX, SHARED_JOINT_COUNT
from lidarsynth.geometry.transforms import make_z_rotation, matrices_from_rotvecs
from lidarsynth.models.tasks.base import MIN_SCORED_POINTS, Labels, MetricRows, Scores, Task
from lidarsynth.models.tasks.pose_transforms import pose_true_skeleton
from lidarsynth.report.scores import MetricColumn
from lidarsynth.shards.records import Sequence

POSE_METRIC_COLUMNS = {
    "mpjpe_mm": MetricColumn("MPJPE mm", "{:.1f}"),
    "limb_error_mm": MetricColumn("limbs mm", "{:.1f}"),
    "mpjpe_rotations_mm": MetricColumn("rotations", "{:.1f}"),
    "mpjpe_mean_pose_mm": MetricColumn("mean pose", "{:.1f}"),
}
LIMB_JOINT_NAMES = tuple(
    f"{side}_{joint}"
    for joint in ("shoulder", "elbow", "wrist", "knee", "ankle")
    for side in ("left", "right")
)
"""The joints of the limb error. Each dataset defines the hips, neck and head differently."""
LIMB_JOINTS = [JOINT_INDEX[name] for name in LIMB_JOINT_NAMES]
_MAX_POINT_DISTANCE = 0.15
"""A true limb joint is scored if a point is within this many metres of it."""
_ROOT_RELATIVE_METRICS = ("mpjpe_mm", "mpjpe_rotations_mm", "mpjpe_mean_pose_mm")


class ScoredPoseTask(Task):
    """The name, the targets and the scores that the `pose` task has with every encoder."""

    name = "pose"
    unit = "frames"
    target_fields = ("frames/joints", "frames/pose")
    metric = "mpjpe_mm"
    higher_is_better = False
    metric_columns: ClassVar[dict[str, MetricColumn]] = POSE_METRIC_COLUMNS

    def compute_metric_rows(
        self, network: nn.Module, sequences: list[Sequence]
    ) -> list[MetricRows]:
        """Return the rows of `score_pose_frames`."""
        predictions = self.predict_sequences(network, sequences)
        return [
            score_pose_frames(truth, prediction, self.labels)
            for truth, prediction in zip(sequences, predictions, strict=True)
        ]

    def compute_metrics(self, total: F64) -> Scores:
        """Return the mean joint errors in millimetres."""
        return compute_pose_metrics(total)


def score_pose_frames(truth: Sequence, prediction: Sequence, labels: Labels) -> MetricRows:
    """Compute the rows that `compute_pose_metrics` reduces.

    Args:
        truth: Has `frames.joints`, which are NaN where unknown, and optionally `frames.pose`.
        prediction: The same frames, with predicted `frames.joints` and `frames.pose`.
        labels: The model's mean pose, and whether its joints are root-relative.

    Returns:
        For each frame with enough points and a true joint to compare with: its errors in
        millimetres, followed by a flag for each that says whether it is defined.
    """
    limb_errors = compute_limb_errors(truth, prediction)
    if labels.root_relative:
        limb_errors[:] = np.nan
    root_relative_errors = _compute_root_relative_errors(truth, prediction, labels)
    errors_mm = 1000 * np.column_stack([root_relative_errors, limb_errors])
    is_defined = ~np.isnan(errors_mm)
    has_prediction = ~np.isnan(np.asarray(prediction.frames.joints)[:, 0, 0])
    has_enough_points = np.diff(truth.offset) >= MIN_SCORED_POINTS
    scored_frames = np.flatnonzero(has_enough_points & has_prediction & is_defined.any(axis=1))
    return scored_frames, np.column_stack([np.nan_to_num(errors_mm), is_defined])[scored_frames]


def compute_pose_metrics(total: F64) -> Scores:
    """Compute mean errors in millimetres.

    Args:
        total: A sum of rows from `score_pose_frames`.

    Returns:
        The keys of `POSE_METRIC_COLUMNS`, and `limb_error_by_joint_mm`. A metric that is defined
        for no frame is absent.
    """
    sums, counts = total.reshape(2, -1)
    limb_start = len(_ROOT_RELATIVE_METRICS)
    scores: Scores = compute_means(_ROOT_RELATIVE_METRICS, sums[:limb_start], counts[:limb_start])
    return scores | compute_limb_metrics(sums[limb_start:], counts[limb_start:])


def compute_limb_metrics(sums: F64, counts: F64) -> Scores:
    """Average the limb errors, pooled over the joints and for each joint.

    Args:
        sums: (10,) the summed errors of `LIMB_JOINTS`, in millimetres.
        counts: (10,) the number of errors in each sum.

    Returns:
        `limb_error_mm` and `limb_error_by_joint_mm`, or nothing if all counts are zero.
    """
    if not counts.any():
        return {}
    return {
        "limb_error_mm": float(sums.sum() / counts.sum()),
        "limb_error_by_joint_mm": compute_means(LIMB_JOINT_NAMES, sums, counts),
    }


def compute_mean_pose(examples: list[Sequence]) -> list[float]:
    """Compute `Labels.mean_pose`.

    Args:
        examples: Sequences with true `frames.joints`.

    Returns:
        (72,) joint positions in metres from the root, with the person's left along x.
    """
    joints = np.concatenate([np.asarray(sequence.frames.joints) for sequence in examples])
    joints = _subtract_root(joints[np.isfinite(joints).all(axis=(1, 2))])
    mean_pose: F64 = (joints @ _compute_heading_rotations(joints)).mean(axis=0)
    return mean_pose.ravel().tolist()


def compute_limb_errors(truth: Sequence, prediction: Sequence) -> F64:
    """Compute the distance of each predicted limb joint from the true one, with no alignment.

    Args:
        truth: Points and true `frames.joints`, in the same coordinates.
        prediction: The same frames, with predicted `frames.joints`.

    Returns:
        (T, 10) metres for `LIMB_JOINTS`; NaN where the true joint has no point within 15 cm.
    """
    differences = np.asarray(prediction.frames.joints) - np.asarray(truth.frames.joints)
    errors = np.linalg.norm(differences[:, LIMB_JOINTS].astype(np.float64), axis=-1)
    is_near = find_points_near_joints(truth, LIMB_JOINTS, radius=_MAX_POINT_DISTANCE)
    return np.where(count_by_frame(truth, is_near) > 0, errors, np.nan)


def find_points_near_joints(sequence: Sequence, joints: list[int], *, radius: float) -> Bool:
    """Test each point against joints of its own frame.

    Args:
        sequence: N points, and `frames.joints`.
        joints: K joint indices.
        radius: Metres.

    Returns:
        (N, K), false for a point or a joint that is NaN.
    """
    point_counts = np.diff(sequence.offset)
    is_near = np.empty((len(sequence.points), len(joints)), bool)
    for column, joint in enumerate(joints):
        positions = np.asarray(sequence.frames.joints)[:, joint].repeat(point_counts, axis=0)
        differences = sequence.points.xyz - positions
        is_near[:, column] = np.einsum("nc,nc->n", differences, differences) < radius**2
    return is_near


def count_by_frame(sequence: Sequence, flags: Bool) -> F64:
    """Count the true values of (N, K) per-point `flags` in each frame, as (T, K)."""
    counts = np.zeros((len(sequence), flags.shape[1]))
    has_points = np.diff(sequence.offset) > 0
    counts[has_points] = np.add.reduceat(flags, sequence.offset[:-1][has_points], dtype=np.int64)
    return counts


def get_rotation_matrices(sequence: Sequence) -> F64:
    """Return the (T, 22, 3, 3) local joint rotations of `frames.pose`."""
    rotvecs = np.asarray(sequence.frames.pose)[:, : 3 * SHARED_JOINT_COUNT].astype(np.float64)
    return matrices_from_rotvecs(rotvecs.reshape(len(rotvecs), -1, 3))


def _compute_root_relative_errors(truth: Sequence, prediction: Sequence, labels: Labels) -> F64:
    """Return (T, 3) metres for `_ROOT_RELATIVE_METRICS`, averaged over the known true joints."""
    true_joints = _subtract_root(np.asarray(truth.frames.joints))
    estimates = np.full((3, *true_joints.shape), np.nan)
    estimates[0] = _subtract_root(np.asarray(prediction.frames.joints))
    if truth.frames.pose is not None:
        estimates[1] = pose_true_skeleton(
            torch.from_numpy(get_rotation_matrices(prediction)),
            torch.from_numpy(get_rotation_matrices(truth)),
            torch.from_numpy(true_joints.astype(np.float64)),
        ).numpy()
    if labels.mean_pose:
        mean_pose = np.reshape(labels.mean_pose, (-1, 3))
        estimates[2] = mean_pose @ _compute_heading_rotations(true_joints).mT
    errors = np.linalg.norm(estimates - true_joints, axis=-1)
    known_counts = np.count_nonzero(~np.isnan(errors), axis=-1)
    # The root alone has no error by construction.
    return np.where(known_counts > 1, np.nansum(errors, axis=-1) / known_counts.clip(1), np.nan).T


def compute_means(names: tuple[str, ...], sums: F64, counts: F64) -> dict[str, float]:
    """Divide each name's sum by its count, omitting the names whose count is zero."""
    return {
        name: float(total / count)
        for name, total, count in zip(names, sums, counts, strict=True)
        if count
    }


def _subtract_root(joints: F32) -> F32:
    return joints - joints[:, :1]


def _compute_heading_rotations(joints: F32) -> F64:
    """Return (T, 3, 3) rotations, for row vectors, that align right hip to left hip with x."""
    x, y, _ = (joints[:, JOINT_INDEX["left_hip"]] - joints[:, JOINT_INDEX["right_hip"]]).T
    return make_z_rotation(np.arctan2(y, x, dtype=np.float64))

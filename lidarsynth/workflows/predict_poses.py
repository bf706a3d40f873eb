"""The result of `predict_pose`, and its conversion to the coordinates of the user's clouds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lidarsynth.array_types import F32, F64
from lidarsynth.body.files import read_builtin_body
from lidarsynth.body.fitting import fit_body
from lidarsynth.body.skeleton import JOINT_NAMES, PARENTS
from lidarsynth.geometry.transforms import matrices_from_rotvecs, rotvecs_from_matrices
from lidarsynth.importers.normalise import UNITS, get_up_axis_rotation
from lidarsynth.shards.records import Frames, Sequence

_JOINT_COUNT = len(JOINT_NAMES)


@dataclass(frozen=True, eq=False)
class PosePrediction:
    """One person's pose. For several clouds, each array has a leading axis, and `[i]` is a row."""

    joints: F64
    """(24, 3) in the order of `JOINT_NAMES`, with the cloud's origin, axes and unit."""
    pose: F32
    """(72,) axis-angle radians on SMPL's skeleton. The root rotates into the cloud's axes."""
    trans: F64
    """(3,) with the cloud's origin and axes, in metres like the body model."""
    betas: F32
    """(16,) the shape of the built-in body."""
    confidence: F32
    """(24,) the estimated probability of an error under 10 cm; NaN if the model has no estimate."""
    metres_per_unit: float
    """The length of the cloud's unit."""

    def __getitem__(self, index: Any) -> PosePrediction:
        """Select clouds along the leading axis."""
        if self.pose.ndim == 1:
            raise TypeError("The pose of one cloud has no leading axis to index.")
        arrays: dict[str, Any] = {
            name: value[index] for name, value in vars(self).items() if name != "metres_per_unit"
        }
        return replace(self, **arrays)

    def compute_vertices(self) -> F64:
        """Return the (..., V, 3) mesh for `load_body().faces`, in the coordinates of `joints`."""
        body = read_builtin_body()
        if not self.pose.size:
            return np.empty((0, len(body.vertex_joint), 3))
        vertices = body.vertices(self.pose, self.trans, self.betas)
        return vertices.astype(np.float64) / self.metres_per_unit


def collect_poses(sequences: list[Sequence], *, origins: F64, up: str, unit: str) -> PosePrediction:
    """Concatenate predicted poses, and undo the conversion of their clouds.

    Args:
        sequences: T frames in all, as a pose model labelled them: in metres, with z up.
        origins: (T, 3) the metres that were subtracted from each frame.
        up: The clouds' axis that points up.
        unit: The clouds' unit.

    Returns:
        The poses, with a leading axis of T.
    """
    body = read_builtin_body()
    sequences = [
        _fit_builtin_body(item) if item.frames.trans is None else item for item in sequences
    ]
    no_frames = Frames(
        joints=np.empty((0, _JOINT_COUNT, 3), np.float32),
        pose=np.empty((0, 3 * _JOINT_COUNT), np.float32),
        joint_confidence=np.empty((0, _JOINT_COUNT), np.float32),
    )
    frames = Frames.concatenate([no_frames, *(sequence.frames for sequence in sequences)])
    betas = np.full((len(origins), body.beta_count), np.nan, np.float32)
    first_frame = 0
    for sequence in sequences:
        if np.isfinite(np.asarray(sequence.frames.joints)).any():
            betas[first_frame : first_frame + len(sequence)] = sequence.info.betas
        first_frame += len(sequence)

    z_up_from_cloud = get_up_axis_rotation(up)
    joints = (np.asarray(frames.joints) + origins[:, None]) @ z_up_from_cloud
    pose = np.asarray(frames.pose)
    root_rotations = matrices_from_rotvecs(pose[:, :3].astype(np.float64))
    pose[:, :3] = rotvecs_from_matrices(z_up_from_cloud.T @ root_rotations)
    is_empty = np.isnan(joints[:, :, 0])
    return PosePrediction(
        joints=joints / UNITS[unit],
        pose=pose,
        trans=joints[:, 0] - body.compute_rest_joints(betas)[:, 0],
        betas=betas,
        confidence=np.where(is_empty, np.float32(0), np.asarray(frames.joint_confidence)),
        metres_per_unit=UNITS[unit],
    )


def _fit_builtin_body(sequence: Sequence) -> Sequence:
    """Complete the prediction of a model that gives only joints and rotations."""
    body = read_builtin_body()
    rotvecs = np.asarray(sequence.frames.pose, np.float64).reshape(len(sequence), -1, 3)
    posed_body = body.apply_shape().apply_pose(rotvecs, np.zeros((len(sequence), 3)))
    fit = fit_body(
        body,
        np.asarray(sequence.frames.joints),
        global_rotations=posed_body.transforms[:, : len(PARENTS), :, :3],
        betas=np.zeros((len(sequence), body.beta_count)),
        weights=np.ones((len(sequence), _JOINT_COUNT)),
        offset=np.array([0, len(sequence)]),
    )
    confidence = np.full((len(sequence), _JOINT_COUNT), np.nan, np.float32)
    return replace(
        sequence,
        frames=Frames(joints=fit.joints, pose=fit.pose, joint_confidence=confidence),
        info=replace(sequence.info, betas=fit.betas[0]),
    )

"""The 22 joints that SMPL, SMPL+H and SMPL-X share."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F64

JOINT_NAMES = (
    "pelvis",
    "left_hip",
    "right_hip",
    "spine1",
    "left_knee",
    "right_knee",
    "spine2",
    "left_ankle",
    "right_ankle",
    "spine3",
    "left_foot",
    "right_foot",
    "neck",
    "left_collar",
    "right_collar",
    "head",
    "left_shoulder",
    "right_shoulder",
    "left_elbow",
    "right_elbow",
    "left_wrist",
    "right_wrist",
    "left_hand",
    "right_hand",
)
"""SMPL's 24 joints. The last two, the hands, are not shared with the other families."""
JOINT_INDEX = {name: index for index, name in enumerate(JOINT_NAMES)}
PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
SHARED_JOINT_COUNT = len(PARENTS)
SMPL_PARENTS = (*PARENTS, JOINT_INDEX["left_wrist"], JOINT_INDEX["right_wrist"])
"""The parents of all of `JOINT_NAMES`."""

WORLD_FROM_REST = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
"""The root rotation from the y-up rest pose to the z-up world, in which the body faces -y."""


@dataclass(frozen=True, eq=False)
class Skeleton:
    """One person's bones at rest: a T-pose, y up, facing +z, the left side at +x."""

    joints: F64
    """(22, 3) metres."""
    sole_height: float
    """The y coordinate of the soles, in metres."""

    @property
    def leg_length(self) -> float:
        """Hip to knee to ankle in metres, averaged over both legs."""
        return float(compute_leg_lengths(self.joints))


def compute_leg_lengths(joints: F64) -> F64:
    """Sum the thigh and shin lengths, and average over both legs.

    Args:
        joints: (..., J, 3) rest joints in metres.

    Returns:
        (...) metres.
    """
    bones = joints[..., [4, 5, 7, 8], :] - joints[..., [1, 2, 4, 5], :]
    return np.linalg.norm(bones, axis=-1).sum(axis=-1) / 2

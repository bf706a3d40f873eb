"""Rotating, mirroring and re-posing SMPL skeletons, as differentiable tensor functions."""

import numpy as np
import torch
from torch import Tensor, nn

from lidarsynth.body.parts import get_mirrored_parts
from lidarsynth.body.skeleton import JOINT_NAMES, SHARED_JOINT_COUNT, SMPL_PARENTS

MIRRORED_JOINTS = np.array(get_mirrored_parts(JOINT_NAMES))
"""(24,) the index of each joint's counterpart on the other side of the body."""


def detect_mirrors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Find the reflections among orthogonal matrices.

    Args:
        matrix: (B, 3, 3).

    Returns:
        A (B, 1, 1, 1) mask of the reflections, and (B, 3) signs that mirror their rest pose in x.
    """
    is_mirrored = (matrix[:, 0].cross(matrix[:, 1], dim=-1) * matrix[:, 2]).sum(-1) < 0
    x_signs = torch.where(is_mirrored[:, None], -1.0, 1.0)
    return is_mirrored.view(-1, 1, 1, 1), nn.functional.pad(x_signs, (0, 2), value=1.0)


def transform_joints(joints: Tensor, matrix: Tensor) -> Tensor:
    """Rotate or mirror joints. A reflection also swaps the left and right joints.

    Args:
        joints: (B, T, 24, 3) positions.
        matrix: (B, 3, 3) orthogonal matrices for row vectors.

    Returns:
        (B, T, 24, 3) positions.
    """
    is_mirrored, _ = detect_mirrors(matrix)
    return torch.where(is_mirrored, joints[:, :, MIRRORED_JOINTS], joints) @ matrix[:, None]


def transform_poses(joints: Tensor, rotations: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Rotate or mirror poses, so that they remain poses of a symmetric body.

    Args:
        joints: (B, T, 24, 3) positions.
        rotations: (B, T, 22, 3, 3) each joint's rotation relative to its parent.
        matrix: (B, 3, 3) orthogonal matrices for row vectors.

    Returns:
        The transformed `joints` and `rotations`.
    """
    is_mirrored, signs = detect_mirrors(matrix)
    swapped_rotations = rotations[:, :, MIRRORED_JOINTS[:SHARED_JOINT_COUNT]]
    rotations = torch.where(is_mirrored[..., None], swapped_rotations, rotations)
    rotations = rotations * signs[:, None, None, None, :]
    root_rotation = matrix.mT[:, None, None] @ rotations[:, :, :1]
    child_rotations = rotations[:, :, 1:] * signs[:, None, None, :, None]
    return transform_joints(joints, matrix), torch.cat([root_rotation, child_rotations], dim=2)


def compute_global_rotations(rotations: Tensor) -> Tensor:
    """Accumulate rotations along the kinematic tree.

    Args:
        rotations: (..., 22, 3, 3) each joint's rotation relative to its parent.

    Returns:
        (..., 22, 3, 3) each joint's `world_from_rest`.
    """
    global_rotations = list(rotations.unbind(-3))
    for joint in range(1, SHARED_JOINT_COUNT):
        global_rotations[joint] = global_rotations[SMPL_PARENTS[joint]] @ global_rotations[joint]
    return torch.stack(global_rotations, dim=-3)


def pose_true_skeleton(rotations: Tensor, true_rotations: Tensor, true_joints: Tensor) -> Tensor:
    """Apply other rotations to the skeleton of a true pose.

    The rest-pose bones follow from the true joints and rotations, so no body model is needed.

    Args:
        rotations: (..., 22, 3, 3) the rotations to apply, each relative to its parent.
        true_rotations: (..., 22, 3, 3) the rotations that gave `true_joints`.
        true_joints: (..., 24, 3) positions.

    Returns:
        (..., 24, 3) root-relative joints.
    """
    bone_parents = list(SMPL_PARENTS[1:])
    global_rotations = compute_global_rotations(torch.stack([rotations, true_rotations]))
    bone_rotations, true_bone_rotations = global_rotations[..., bone_parents, :, :]
    true_bones = true_joints[..., 1:, :] - true_joints[..., bone_parents, :]
    rest_bones = true_bones[..., None, :] @ true_bone_rotations
    bones = (rest_bones @ bone_rotations.mT)[..., 0, :].unbind(-2)
    joints = [torch.zeros_like(bones[0])]
    for bone, parent in zip(bones, bone_parents, strict=True):
        joints.append(joints[parent] + bone)
    return torch.stack(joints, dim=-2)

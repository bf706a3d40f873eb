"""The targets and the loss of the `joint-transformer`, which learns parts and pose together.

A label that the data lacks is NaN or masked, and adds nothing to the loss.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from lidarsynth.array_types import F32
from lidarsynth.body.files import BUILTIN_MODEL
from lidarsynth.body.skeleton import JOINT_INDEX, JOINT_NAMES, SHARED_JOINT_COUNT
from lidarsynth.models.data.sampling import SampledFrames, concatenate_points, sample_frames
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.networks.joint_transformer import BETA_COUNT, HEADING_BIN_COUNT, Skeletons
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks.augmentation import (
    RandomTransform,
    compute_centroids,
    deform_elastically,
    scale_arms,
)
from lidarsynth.models.tasks.base import ForwardFunction, compute_masked_mean
from lidarsynth.models.tasks.cloud_degradation import (
    blur_ranges,
    cut_clouds,
    sample_outlier_offsets,
)
from lidarsynth.models.tasks.pose_metrics import get_rotation_matrices
from lidarsynth.models.tasks.pose_transforms import MIRRORED_JOINTS, compute_global_rotations
from lidarsynth.shards.records import Sequence

CONFIDENCE_RADIUS = 0.1
"""A joint's confidence estimates the probability that its error is under this many metres."""
_SPARE_POINT_RATIO = 1.25
"""More points are sampled than the network reads, to replace those that `cut_clouds` removes."""
_QUERY_COUNT = 128
_HEADING_NOISE = 0.35
"""Radians. The second stage is given a noisy heading, so that it does not merely copy it."""
_HEADING_CONCENTRATION = 20.0
"""Of the von Mises distribution that spreads the true heading over the bins."""
_LEFT_JOINTS = [JOINT_INDEX["left_hip"], JOINT_INDEX["left_shoulder"]]
_RIGHT_JOINTS = [JOINT_INDEX["right_hip"], JOINT_INDEX["right_shoulder"]]


def sample_person_targets(sequences: list[Sequence], point_count: int) -> SampledFrames:
    """Sample the points of every frame, with the labels that `compute_person_loss` reads.

    Args:
        sequences: Sequences with parts, or joints, or both.
        point_count: The number of points that the network reads.

    Returns:
        `xyz`, `mask`, `part`, `has_parts`, `joints`, `axes` and `betas`, with a row for each frame.
    """
    has_parts = all(sequence.points.part is not None for sequence in sequences)
    points, offset = concatenate_points(sequences, ["part"] if has_parts else [])
    sampled = sample_frames(points, offset, round(_SPARE_POINT_RATIO * point_count))
    sampled.setdefault("part", np.zeros_like(sampled["mask"], np.uint8))
    sampled["has_parts"] = np.full(len(offset) - 1, has_parts)
    for name, get_values in (("joints", _get_joints), ("axes", _get_axes), ("betas", _get_betas)):
        sampled[name] = np.concatenate(list(map(get_values, sequences)), dtype=np.float32)
    return sampled


def _get_joints(sequence: Sequence) -> F32:
    if sequence.frames.joints is None:
        return np.full((len(sequence), len(JOINT_NAMES), 3), np.nan, np.float32)
    return sequence.frames.joints


def _get_axes(sequence: Sequence) -> F32:
    """Return (T, 24, 2, 3) values for `Skeletons.axes`; NaN for the hands."""
    axes = np.full((len(sequence), len(JOINT_NAMES), 2, 3), np.nan, np.float32)
    if sequence.frames.pose is None:
        return axes
    rotations = compute_global_rotations(torch.from_numpy(get_rotation_matrices(sequence))).numpy()
    axes[:, :SHARED_JOINT_COUNT] = rotations.mT[:, :, :2]
    return axes


def _get_betas(sequence: Sequence) -> F32:
    betas = np.full((len(sequence), BETA_COUNT), np.nan, np.float32)
    if sequence.info.body == BUILTIN_MODEL.name and sequence.info.betas is not None:
        stored_betas = sequence.info.betas[:BETA_COUNT]
        betas[:, : len(stored_betas)] = stored_betas
    return betas


def compute_person_loss(
    network: ForwardFunction, batch: Batch, settings: TrainSettings, part_names: tuple[str, ...]
) -> Tensor:
    """Augment a batch, and compute the weighted sum of the heading, skeleton and part losses.

    Args:
        network: A `JointTransformer`.
        batch: The arrays of `sample_person_targets`, as (B, 1, ...) tensors.
        settings: The augmentation settings, and the number of points.
        part_names: The parts, to swap in a mirror.

    Returns:
        The scalar loss.
    """
    frame = {name: values[:, 0] for name, values in batch.items()}
    rows, mask = cut_clouds(frame["xyz"], frame["mask"], settings)
    xyz = frame["xyz"].take_along_dim(rows[..., None], dim=1)
    centroids = compute_centroids(xyz, mask)
    xyz = blur_ranges(xyz - centroids, mask, centroids, settings.blur if settings.augment else 0.0)
    outlier_probability = settings.outliers if settings.augment else 0.0
    outlier_offsets = sample_outlier_offsets(xyz, centroids, outlier_probability)
    xyz = xyz + outlier_offsets
    transform = RandomTransform(xyz, part_names, settings)
    matrix = transform.compose_canonical(xyz, mask)
    xyz = transform.apply_jitter(xyz @ matrix)
    part = transform.mirror_part_labels(frame["part"].gather(1, rows))

    is_mirrored = transform.is_mirrored[:, None, None]
    joints = torch.where(mask[:, :1, None], frame["joints"] - centroids, torch.nan) @ matrix
    joints = torch.where(is_mirrored, joints[:, MIRRORED_JOINTS], joints)
    if settings.augment:
        low, high = settings.arm_scale
        scales = low + (high - low) * torch.rand_like(centroids[..., :1])
        scales = torch.where(frame["has_parts"][:, None, None], scales, 1.0)
        xyz, joints = scale_arms(xyz, joints, scales, part=part, part_names=part_names)
        xyz, joints = deform_elastically(xyz, joints, settings.elastic)
    axes = nn.functional.normalize(frame["axes"] @ matrix[:, None], dim=-1)
    x_axes, y_axes = torch.where(is_mirrored[..., None], axes[:, MIRRORED_JOINTS], axes).unbind(2)
    axes = torch.stack([torch.where(is_mirrored, -x_axes, x_axes), y_axes], dim=2)
    left = (joints[:, _LEFT_JOINTS] - joints[:, _RIGHT_JOINTS]).sum(1)
    heading = torch.atan2(left[:, 1], left[:, 0])

    # The last points of the order are the least biased towards the outline and towards outliers.
    first_queries = (mask.sum(-1, keepdim=True) - _QUERY_COUNT).clamp(min=0)
    query_rows = first_queries + torch.arange(min(_QUERY_COUNT, mask.shape[1]), device=xyz.device)
    heading_logits, skeletons, part_logits = network(
        xyz,
        mask,
        xyz.take_along_dim(query_rows[..., None], dim=1),
        heading + _HEADING_NOISE * torch.randn_like(heading),
    )
    part_losses = nn.functional.cross_entropy(
        part_logits.float().flatten(0, 1),
        part.gather(1, query_rows).flatten(),
        reduction="none",
        label_smoothing=settings.smoothing,
    )
    part_mask = (mask & ~outlier_offsets.any(-1)).gather(1, query_rows)
    part_mask &= frame["has_parts"][:, None]
    return (
        2 * compute_masked_mean(part_losses, part_mask.flatten())
        + 0.3 * _compute_heading_loss(heading_logits, heading)
        + _compute_skeleton_loss(skeletons, joints, axes=axes, betas=frame["betas"])
    )


def _compute_heading_loss(logits: Tensor, heading: Tensor) -> Tensor:
    bin_centres = torch.arange(HEADING_BIN_COUNT, device=logits.device)
    angles = bin_centres * (2 * math.pi / HEADING_BIN_COUNT) - heading.nan_to_num()[:, None]
    targets = (_HEADING_CONCENTRATION * angles.cos()).softmax(-1)
    losses = nn.functional.cross_entropy(logits, targets, reduction="none")
    return compute_masked_mean(losses, ~heading.isnan())


def _compute_skeleton_loss(
    skeletons: Skeletons, joints: Tensor, *, axes: Tensor, betas: Tensor
) -> Tensor:
    joint_mask = ~joints[..., 0].isnan()
    voted_errors, errors = (
        (estimate - joints.nan_to_num()).norm(dim=-1)
        for estimate in (skeletons.voted_joints, skeletons.joints)
    )
    # The logarithm keeps hidden joints, whose errors cannot be reduced, from dominating.
    joint_losses = (voted_errors / 0.1).log1p() + 2 * (errors / 0.1).log1p()
    errors = errors.detach()
    # This is least where `log_errors` is the logarithm of the mean error.
    log_errors = skeletons.log_errors.clamp(min=-6)
    error_losses = errors * (-log_errors).exp() + log_errors - math.log(0.01)
    confidence_losses = nn.functional.binary_cross_entropy_with_logits(
        skeletons.confidence_logits, (errors < CONFIDENCE_RADIUS).float(), reduction="none"
    )
    joint_losses = joint_losses + 0.1 * error_losses + 0.2 * confidence_losses
    axis_errors = (skeletons.axes - axes.nan_to_num()).norm(dim=-1).mean(-1)
    axis_mask = joint_mask & ~axes[..., 0, 0].isnan()
    beta_errors = (skeletons.betas - betas.nan_to_num()).square()
    return (
        compute_masked_mean(joint_losses, joint_mask)
        + compute_masked_mean(axis_errors, axis_mask)
        + 0.2 * compute_masked_mean(beta_errors, ~betas.isnan())
    )

"""Centring, canonical rotation and random augmentation of batches of point clouds."""

import math

import torch
from torch import Tensor

from lidarsynth.body.parts import DEFAULT_PARTS, get_mirrored_parts
from lidarsynth.models.settings import TrainSettings

_TILT_PROBABILITY = 0.25
_ELASTIC_WAVE_COUNT = 6
_ELASTIC_WAVENUMBER = 3.5
"""Radians a metre along each axis. A typical wave is about as long as a leg."""


def compute_centroids(xyz: Tensor, mask: Tensor) -> Tensor:
    """Average the valid points of each cloud.

    Args:
        xyz: (..., N, 3) points.
        mask: (..., N) true for valid points.

    Returns:
        (..., 1, 3) centroids; zero for an empty cloud.
    """
    weights = mask / mask.sum(-1, keepdim=True).clamp(min=1)
    return (xyz * weights[..., None]).sum(-2, keepdim=True)


def compute_canonical_rotation(xyz: Tensor, mask: Tensor) -> Tensor:
    """Compute the rotation about z that aligns each cloud's main horizontal axis with y.

    A scanned body is convex towards its sensor. That resolves the 180° ambiguity, so most clouds
    get a similar view and predictions do not depend on the direction of x.

    Args:
        xyz: (B, N, 3) centred points.
        mask: (B, N) true for valid points.

    Returns:
        (B, 3, 3) rotations for row vectors.
    """
    x, y = (xyz[..., :2] * mask[..., None]).unbind(-1)
    angle = 0.5 * torch.atan2(-2 * (x * y).sum(-1), (y * y - x * x).sum(-1))
    cos = angle.cos()[:, None]
    sin = angle.sin()[:, None]
    convexity = ((cos * x + sin * y) * (cos * y - sin * x).square()).sum(-1)
    return make_z_rotation(torch.where(convexity < 0, angle + torch.pi, angle))


class RandomTransform:
    """A random rotation, mirror, shear and scale for each example of a batch.

    Args:
        xyz: (B, ...) points, which give the batch size and the device.
        part_names: The parts to swap in a mirror. If some have no opposite, nothing is mirrored.
        settings: The augmentation settings.
        rigid: Whether to rotate and mirror only.
        group_size: This many consecutive examples share one decision to mirror.

    Attributes:
        matrix: (B, 3, 3) transforms for row vectors.
        is_mirrored: (B,) true for the mirrored examples.
    """

    def __init__(
        self,
        xyz: Tensor,
        part_names: tuple[str, ...],
        settings: TrainSettings,
        *,
        rigid: bool = False,
        group_size: int = 1,
    ) -> None:
        batch_size = len(xyz)
        device = xyz.device
        mirrored_parts = get_mirrored_parts(part_names)
        part_table = torch.tensor(mirrored_parts or range(len(part_names)))
        self._mirrored_parts = part_table.to(device, non_blocking=True)

        can_mirror = settings.augment and settings.mirror and mirrored_parts is not None
        can_deform = settings.augment and not rigid
        mirror_probability = 0.5 if can_mirror else 0.0
        warp = settings.warp if can_deform else 0.0
        spin = settings.spin if settings.augment else 0.0
        self._jitter = settings.jitter if can_deform else 0.0
        self._max_tilt = math.radians(settings.tilt) if settings.augment else 0.0

        # Disabled augmentations still draw their random numbers, so the others do not change.
        samples = torch.rand(batch_size // group_size, device=device)
        self.is_mirrored = samples.repeat_interleave(group_size) < mirror_probability
        # To first order, a small random matrix tilts, shears and stretches the body.
        perturbation = 0.025 * warp * torch.randn(batch_size, 3, 3, device=device)
        matrix = torch.eye(3, device=device) + perturbation
        matrix *= 1 + 0.04 * warp * torch.randn(batch_size, 1, 1, device=device)
        matrix[:, :, 0] *= torch.where(self.is_mirrored[:, None], -1.0, 1.0)
        angle = spin * torch.randn(batch_size, device=device)
        self.matrix = matrix @ make_z_rotation(angle)

    def compose_canonical(self, xyz: Tensor, mask: Tensor) -> Tensor:
        """Compose a random tilt, the tilted cloud's canonical rotation, and `matrix`.

        The tilt comes first, because a tilted sensor also changes the canonical rotation.

        Args:
            xyz: (B, N, 3) centred points.
            mask: (B, N) true for valid points.

        Returns:
            (B, 3, 3) transforms for row vectors.
        """
        if not self._max_tilt:
            return compute_canonical_rotation(xyz, mask) @ self.matrix
        choice, fraction, direction = torch.rand(3, len(xyz), device=xyz.device)
        angle = self._max_tilt * fraction * (choice < _TILT_PROBABILITY)
        x_rotation = make_z_rotation(angle).roll((1, 1), dims=(1, 2))
        tilt = make_z_rotation(2 * torch.pi * direction) @ x_rotation
        return tilt @ compute_canonical_rotation(xyz @ tilt, mask) @ self.matrix

    def apply_jitter(self, xyz: Tensor) -> Tensor:
        """Add Gaussian noise of `jitter` metres to every coordinate."""
        return xyz + self._jitter * torch.randn_like(xyz) if self._jitter else xyz

    def mirror_part_labels(self, part: Tensor) -> Tensor:
        """Swap left and right in the (B, ...) part labels of the mirrored examples."""
        part = part.long()
        is_mirrored = self.is_mirrored.view(-1, *[1] * (part.ndim - 1))
        return torch.where(is_mirrored, self._mirrored_parts[part], part)


def deform_elastically(xyz: Tensor, joints: Tensor, amplitude: float) -> tuple[Tensor, Tensor]:
    """Move points and joints by one smooth random field, which varies the body's proportions.

    Args:
        xyz: (B, N, 3) metres.
        joints: (B, J, 3) metres.
        amplitude: The mean, over examples, of the displacement's standard deviation in metres.

    Returns:
        The moved points and joints.
    """
    shape = (len(xyz), 3, _ELASTIC_WAVE_COUNT)
    wavenumbers, directions = torch.randn(2, *shape, device=xyz.device)
    phases = 2 * torch.pi * torch.rand_like(wavenumbers[:, :1])
    scale = 2 * amplitude * math.sqrt(2 / _ELASTIC_WAVE_COUNT) * torch.rand_like(xyz[:, :1, :1])
    positions = torch.cat([xyz, joints], dim=1)
    waves = (positions @ (_ELASTIC_WAVENUMBER * wavenumbers) + phases).sin()
    positions = positions + scale * (waves @ directions.mT)
    return positions[:, : xyz.shape[1]], positions[:, xyz.shape[1] :]


def scale_arms(
    xyz: Tensor, joints: Tensor, scales: Tensor, *, part: Tensor, part_names: tuple[str, ...]
) -> tuple[Tensor, Tensor]:
    """Scale both arms about their shoulders. The built-in body's are shorter than real ones.

    Args:
        xyz: (B, N, 3) metres.
        joints: (B, 24, 3) metres; NaN where unknown.
        scales: (B, 1, 1).
        part: (B, N) labels.
        part_names: The parts. Nothing is scaled unless they name both arms.

    Returns:
        The moved points and joints.
    """
    arm_names = ("left arm", "right arm")
    if not set(arm_names) <= set(part_names):
        return xyz, joints
    joints = joints.clone()
    for name in arm_names:
        arm_joints = list(DEFAULT_PARTS[name])
        shoulder = joints[:, arm_joints[:1]]
        offsets = ((scales - 1) * (xyz - shoulder)).nan_to_num()
        xyz = xyz + offsets * (part == part_names.index(name))[..., None]
        joints[:, arm_joints] = shoulder + scales * (joints[:, arm_joints] - shoulder)
    return xyz, joints


def make_z_rotation(angle: Tensor) -> Tensor:
    """Return (B, 3, 3) matrices that rotate row vectors about z by minus the (B,) radians."""
    cos = angle.cos()
    sin = angle.sin()
    zero = torch.zeros_like(angle)
    return torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], -1).view(-1, 3, 3)

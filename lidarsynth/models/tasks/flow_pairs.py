"""The canonical coordinates of frame pairs, and the random augmentation of flow examples."""

import torch
from torch import Tensor

from lidarsynth.models.data.windows import Batch
from lidarsynth.models.networks.flow_context import PairTransforms
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks.augmentation import (
    RandomTransform,
    compute_canonical_rotation,
    compute_centroids,
)
from lidarsynth.models.tasks.cloud_degradation import cut_clouds

_MAX_CENTROID_DISTANCE = 0.5
"""Metres. If a pair's centroids are farther apart, the second frame is moved onto the first."""
_DISTANCE_WEIGHTS = (1, 1, 1 / 3)
"""Of x, y and z in that distance. With a non-repeating scan pattern, a frame can miss the legs or
the head, which moves the centroid of a static person by up to a metre in z."""
_DRIFT_PROBABILITY = 0.12
"""The fraction of training examples whose frames are shifted, to simulate sensor motion."""
_DRIFT_SCALES = (0.25, 0.25, 0.075)
"""The largest standard deviation of the drift along x, y and z, in metres a frame."""
_MAX_DRIFT_VARIATION = 0.5
"""The largest standard deviation between an example's pairs, relative to that of the drift."""


def compute_pair_transforms(xyz: Tensor, mask: Tensor) -> PairTransforms:
    """Find the canonical coordinates of pairs, which depend on the points alone.

    Args:
        xyz: (B, 2, N, 3) metres, z up.
        mask: (B, 2, N) false for padding.

    Returns:
        The transforms. The shift is zero, unless the whole body has moved by over 0.5 m.
    """
    centroid, second_centroid = compute_centroids(xyz, mask).unbind(1)
    displacement = second_centroid - centroid
    distance = (displacement * xyz.new_tensor(_DISTANCE_WEIGHTS)).norm(dim=-1, keepdim=True)
    return PairTransforms(
        centroid=centroid,
        shift=torch.where(distance > _MAX_CENTROID_DISTANCE, displacement, 0),
        rotation=compute_canonical_rotation(xyz[:, 0] - centroid, mask[:, 0]),
    )


def augment_windows(batch: Batch, settings: TrainSettings) -> Batch:
    """Cut, shift, tilt, mirror and deform windows, with one transform for all frames of each.

    Args:
        batch: (B, T, N, ...) `xyz`, `mask`, `flow` and `flow_valid`.
        settings: The augmentation settings.

    Returns:
        Those four tensors, after augmentation.
    """
    batch = {name: batch[name] for name in ("xyz", "mask", "flow", "flow_valid")}
    if settings.augment and (settings.cut or settings.thin):
        batch = _cut_windows(batch, settings)
    mask = batch["mask"]
    xyz = batch["xyz"] - compute_centroids(batch["xyz"][:, 0], mask[:, 0])[:, None]
    drift = _sample_drift(xyz, _DRIFT_PROBABILITY if settings.augment else 0.0)
    xyz = xyz + drift.cumsum(1) - drift
    flow = torch.where(batch["flow_valid"][..., None], batch["flow"] + drift, 0)
    matrix = RandomTransform(xyz, (), settings).compose_canonical(xyz[:, 0], mask[:, 0])[:, None]
    return batch | {"xyz": xyz @ matrix, "flow": flow @ matrix}


def _cut_windows(batch: Batch, settings: TrainSettings) -> Batch:
    """Apply `cut_clouds` to each window as one cloud, and move the removed points to the end."""
    # Interleaving the frames keeps the farthest point order, which thinning relies on.
    xyz, mask = (batch[name].transpose(1, 2).flatten(1, 2) for name in ("xyz", "mask"))
    rows, row_mask = cut_clouds(xyz, mask, settings.model_copy(update={"points": mask.shape[1]}))
    keep_mask = torch.zeros_like(mask).scatter_(1, rows, row_mask)
    keep_mask = keep_mask.unflatten(1, (settings.points, -1)).mT
    order = (~keep_mask).byte().argsort(stable=True)
    return {
        name: values.take_along_dim(order if values.ndim == 3 else order[..., None], dim=2)
        for name, values in (batch | {"mask": keep_mask}).items()
    }


def _sample_drift(xyz: Tensor, probability: float) -> Tensor:
    """Return each frame's (B, T, 1, 3) shift to the next, non-zero with `probability`."""
    choice, scale, variation = torch.rand(3, len(xyz), 1, 1, 1, device=xyz.device)
    drift = torch.randn_like(xyz[:, :1, :1])
    drift = drift + _MAX_DRIFT_VARIATION * variation * torch.randn_like(xyz[:, :, :1])
    return drift * scale * (choice < probability) * xyz.new_tensor(_DRIFT_SCALES)

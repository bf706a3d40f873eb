"""Random changes to training crops, which make people closer together and scenery more varied.

Everything here uses torch's global generator, and runs on the crops' device.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lidarsynth.models.detection.crops import CROP_RADIUS
from lidarsynth.models.detection.examples import BYSTANDER, SCENERY, TARGET
from lidarsynth.models.detection.proposals import BAND_COUNT, CENTRAL_REGION_COUNT, REGION_COUNT
from lidarsynth.models.detection.voxels import GROUND_CLEARANCE

_PASTED_FRACTION = 0.35
_DESCRIPTOR_NOISE = 0.25
_SHADOW_CELL_SIZE = 0.1
_SHADOW_GRID_SIZE = 32


@dataclass(frozen=True, eq=False)
class TrainingCrops:
    """K crops of N points in their view frames. The fields are those of `sample_examples`."""

    xyz: Tensor
    """(K, N, 3) metres."""
    mask: Tensor
    """(K, N) false for padding and for removed points."""
    owner: Tensor
    visible_heights: Tensor
    target: Tensor
    box: Tensor

    def __getitem__(self, rows: slice) -> TrainingCrops:
        return TrainingCrops(*(values[rows] for values in vars(self).values()))


def augment_descriptors(descriptors: Tensor) -> Tensor:
    """Give some proposals the surroundings of others as well, and add noise.

    Args:
        descriptors: (K, DESCRIPTOR_WIDTH) as in `Proposals`.

    Returns:
        Descriptors of the same shape.
    """
    outer_regions = slice(CENTRAL_REGION_COUNT * BAND_COUNT, REGION_COUNT * BAND_COUNT)
    others = descriptors[torch.randperm(len(descriptors), device=descriptors.device), outer_regions]
    mixed = descriptors.clone()
    mixed[:, outer_regions].clamp_(min=others * _sample_events(descriptors, 0.25))
    return mixed * (1 + _DESCRIPTOR_NOISE * torch.randn_like(mixed))


def augment_crops(crops: TrainingCrops) -> TrainingCrops:
    """Paste, cut, deform and perturb crops that are in random order.

    Args:
        crops: The crops.

    Returns:
        Crops of the same shape.
    """
    crops = _paste_neighbours(crops)
    is_scenery = ~((crops.owner != SCENERY) & crops.mask).any(dim=1) & (crops.target == 0)
    crops = _perturb_points(_deform_crops(crops, is_scenery), is_scenery)
    return _remove_points(crops, is_scenery)


def _sample_uniform(like: Tensor, low: float, high: float, width: int = 1) -> Tensor:
    """Return (K, width) values for the K rows of `like`."""
    return torch.empty(len(like), width, device=like.device).uniform_(low, high)


def _sample_events(like: Tensor, probability: float) -> Tensor:
    return _sample_uniform(like, 0, 1) < probability


def _paste_neighbours(crops: TrainingCrops) -> TrainingCrops:
    """Add a person or scenery from each of the last crops to one of the first."""
    count = int(_PASTED_FRACTION * len(crops.xyz))
    if not count:
        return crops
    hosts, guests = crops[:count], crops[-count:]
    guests = _place_guests(hosts, guests)
    xyz = torch.cat([hosts.xyz, guests.xyz], dim=1)
    mask = torch.cat([hosts.mask, guests.mask], dim=1)
    mask &= _find_unshadowed(xyz, mask) & (xyz[..., :2].norm(dim=2) < CROP_RADIUS)
    owner = torch.cat([hosts.owner, guests.owner], dim=1)
    rows = (torch.rand_like(xyz[..., 0]) + mask).topk(crops.xyz.shape[1], sorted=False).indices
    return replace(
        crops,
        xyz=torch.cat([xyz.gather(1, rows[..., None].expand(-1, -1, 3)), crops.xyz[count:]]),
        mask=torch.cat([mask.gather(1, rows), crops.mask[count:]]),
        owner=torch.cat([owner.gather(1, rows), crops.owner[count:]]),
    )


def _place_guests(hosts: TrainingCrops, guests: TrainingCrops) -> TrainingCrops:
    """Move each guest next to its host's centre, and mask its points that are not to be pasted."""
    is_host_person, is_guest_person = hosts.target[:, None] > 0, guests.target[:, None] > 0
    # Two people may touch. A person stays too far from the centre of a negative to be its target.
    min_distances = torch.where(is_host_person, 0.42, torch.where(is_guest_person, 0.6, 0.0))
    distances = min_distances + _sample_uniform(hosts.xyz, 0, 0.4)
    angles = _sample_uniform(hosts.xyz, 0, 2 * math.pi)
    host_centres = hosts.box[:, :2]
    centres = host_centres + distances * torch.cat([angles.cos(), angles.sin()], dim=1)
    xyz = guests.xyz.clone()
    xyz[..., :2] += (centres - guests.box[:, :2])[:, None]

    is_ambiguous = is_host_person & (centres.norm(dim=1) < host_centres.norm(dim=1) + 0.1)[:, None]
    is_person_point = (guests.owner == TARGET) & ~is_ambiguous
    is_inside_host = is_host_person & ((xyz[..., :2] - host_centres[:, None]).norm(dim=2) < 0.28)
    is_scenery_point = (guests.owner == SCENERY) & (xyz[..., 2] > GROUND_CLEARANCE)
    mask = torch.where(is_guest_person, is_person_point, is_scenery_point & ~is_inside_host)
    owner = torch.where(is_guest_person, BYSTANDER, SCENERY).expand_as(mask).to(guests.owner.dtype)
    return replace(guests, xyz=xyz, mask=guests.mask & mask, owner=owner)


def _find_unshadowed(xyz: Tensor, mask: Tensor) -> Tensor:
    """Return which (K, N, 3) points are near the front of their cell of a depth buffer."""
    cells = (xyz[..., 1:] / _SHADOW_CELL_SIZE).floor().long() % _SHADOW_GRID_SIZE
    cells = cells[..., 0] * _SHADOW_GRID_SIZE + cells[..., 1]
    depths = xyz[..., 0].masked_fill(~mask, math.inf)
    buffer = depths.new_full((len(xyz), _SHADOW_GRID_SIZE**2), math.inf)
    return depths < buffer.scatter_reduce_(1, cells, depths, "amin").gather(1, cells) + 0.25


def _deform_crops(crops: TrainingCrops, is_scenery: Tensor) -> TrainingCrops:
    """Mirror, scale, turn, tilt and shift. Scenery is scaled much more than people are."""
    xyz = crops.xyz
    person_scales = _sample_uniform(xyz, 0.92, 1.1).repeat(1, 3)
    person_scales[:, :2] *= _sample_uniform(xyz, 0.92, 1.2)
    scenery_scales = _sample_uniform(xyz, -0.35, 0.35, 3).exp()
    scales = torch.where(is_scenery[:, None], scenery_scales, person_scales)
    signs = torch.where(_sample_events(xyz, 0.5)[:, 0], -1.0, 1.0)
    angles = _sample_uniform(xyz, -0.2, 0.2)[:, 0]
    # Rows are the images of the axes. The last tilts upright objects, as levelling a slope does.
    matrices = torch.diag_embed(torch.ones_like(scales))
    matrices[:, 0, 0], matrices[:, 0, 1] = angles.cos(), angles.sin()
    matrices[:, 1, 0], matrices[:, 1, 1] = -signs * angles.sin(), signs * angles.cos()
    matrices[:, 2, :2] = 0.2 * _sample_uniform(xyz, -1, 1, 2) * _sample_uniform(xyz, 0, 1) ** 2
    matrices *= scales[..., None]
    shifts = 0.06 * torch.randn_like(scales)
    shifts[:, 2:] *= torch.where(_sample_events(xyz, 0.1), 2.5, 0.6)
    shifts[:, :2] -= 0.9 * matrices[:, 2, :2]
    centres = (crops.box[:, None, :3] @ matrices)[:, 0] + shifts
    yaws = signs * crops.box[:, 6] + angles
    box = torch.cat([centres, crops.box[:, 3:6] * scales, yaws[:, None]], dim=1)
    # A field of view that ends within the crop still ends at the same point of the object.
    heights = crops.visible_heights
    is_limit_inside = (heights > 0) & (heights < 2.5)
    heights = torch.where(is_limit_inside, heights * scales[:, 2:] + shifts[:, 2:], heights)
    return replace(crops, xyz=xyz @ matrices + shifts[:, None], box=box, visible_heights=heights)


def _perturb_points(crops: TrainingCrops, is_scenery: Tensor) -> TrainingCrops:
    """Add a smooth warp, like loose clothes, and noise. Strong noise turns solids into foliage."""
    xyz = crops.xyz
    is_scenery = is_scenery[:, None]
    amplitudes = _sample_uniform(xyz, 0, 1) * torch.where(is_scenery, 0.09, 0.035)
    wavenumbers = 4 * torch.randn(len(xyz), 3, 3, device=xyz.device)
    phases = _sample_uniform(xyz, 0, 2 * math.pi, 3)[:, None]
    warp = amplitudes[..., None] * (xyz @ wavenumbers + phases).sin()
    is_fuzzy = is_scenery & _sample_events(xyz, 0.2)
    sigmas = torch.where(is_fuzzy, _sample_uniform(xyz, 0.02, 0.08), 0.006).repeat(1, 3)
    sigmas[:, :1] += 0.035 * _sample_uniform(xyz, 0, 1) ** 2
    return replace(crops, xyz=xyz + warp + sigmas[:, None] * torch.randn_like(xyz))


def _remove_points(crops: TrainingCrops, is_scenery: Tensor) -> TrainingCrops:
    """Remove points as dark surfaces and occluders do, and cut scenery to the size of a person."""
    _, y, z = crops.xyz.unbind(dim=2)
    is_scenery = is_scenery[:, None]
    is_removed = _sample_events(z, 0.25) & (torch.rand_like(z) < _sample_uniform(z, 0, 0.7))
    is_removed |= _sample_events(z, 0.08) & (z < _sample_uniform(z, 0.2, 1.1))
    band_offsets = (z - _sample_uniform(z, 0, 1.8)).abs()
    is_removed |= _sample_events(z, 0.08) & (band_offsets < _sample_uniform(z, 0.05, 0.3))
    is_removed |= _sample_events(z, 0.3) & (z < GROUND_CLEARANCE)
    is_removed |= is_scenery & _sample_events(z, 0.15) & (z > _sample_uniform(z, 1.3, 2.0))
    is_removed |= is_scenery & _sample_events(z, 0.15) & (y.abs() > _sample_uniform(z, 0.15, 0.4))
    return replace(crops, mask=crops.mask & ~is_removed)

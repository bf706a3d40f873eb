"""Random degradations that real crops have: missing points, little relief, and outliers."""

import torch
from torch import Tensor, nn

from lidarsynth.models.networks.fourier_features import compute_masked_distances
from lidarsynth.models.settings import TrainSettings

_MAX_GROUND_CUT = 0.2
"""Metres. Ground removal takes the feet with it."""
_MAX_BOTTOM_CUT = 0.55
"""A fraction of the cloud's height. A level sensor does not see the legs of a person nearby."""
_MAX_TOP_CUT = 0.3
_MAX_CUT_SLOPE = 0.4
"""The border of a field of view is a cone, which is not level where it meets the person."""
_MIN_THINNED_COUNT = 64
_MIN_KEPT_COUNT = 24
_BLUR_RADII = (0.02, 0.06)
"""Metres across the line of sight."""
_BLUR_DEPTH = 0.12
"""Metres along it. Surfaces that are much farther apart do not mix."""
_MAX_NEAR_PREFERENCE = 15.0
"""Per metre. A receiver that triggers on an echo's leading edge favours the nearer surface."""
_MAX_BLUR_NOISE = 0.02
"""Metres. Averaging removes the scan's own range noise, so new noise is added."""
_MAX_OUTLIER_PROBABILITY = 0.12
_OUTLIER_ROW_COUNT = 64
"""Farthest point sampling selects outliers early, so they are among this many first points."""
_OUTLIER_DISTANCES = (0.04, 0.25)
_NEAR_OUTLIER_FRACTION = 0.8
"""The simulator's own stray returns are all on the far side."""


def cut_clouds(xyz: Tensor, mask: Tensor, settings: TrainSettings) -> tuple[Tensor, Tensor]:
    """Select the points that remain after random cuts and thinning.

    A subset of a farthest point order is nearly such an order itself, so nothing is sampled again.

    Args:
        xyz: (B, M, 3) points in farthest point order, z up.
        mask: (B, M) false for padding.
        settings: Give `points`, and the probabilities `cut` and `thin`.

    Returns:
        (B, points) indices into M in their original order, and a mask that is false for padding.
    """
    cut_probability = settings.cut if settings.augment else 0.0
    thin_probability = settings.thin if settings.augment else 0.0
    draws = torch.rand(9, len(xyz), 1, device=xyz.device)
    has_ground_cut = draws[0] < cut_probability
    has_bottom_cut = draws[1] < cut_probability / 2
    has_top_cut = draws[2] < cut_probability / 4

    slopes = _MAX_CUT_SLOPE * (2 * torch.rand_like(xyz[:, :1, :2]) - 1) * draws[3, :, None]
    slopes = slopes * (has_bottom_cut | has_top_cut)[..., None]
    heights = xyz[..., 2] + (xyz[..., :2] * slopes).sum(-1)
    heights = heights - heights.amin(-1, keepdim=True)
    extent = heights.amax(-1, keepdim=True)
    lower_bound = torch.maximum(
        has_ground_cut * _MAX_GROUND_CUT * draws[4],
        has_bottom_cut * _MAX_BOTTOM_CUT * draws[5] * extent,
    )
    upper_bound = extent * (1 - has_top_cut * _MAX_TOP_CUT * draws[6])
    keep_mask = mask & (heights >= lower_bound) & (heights <= upper_bound)
    keep_mask = torch.where(keep_mask.sum(-1, keepdim=True) < _MIN_KEPT_COUNT, mask, keep_mask)

    rows = (~keep_mask).byte().argsort(stable=True)[:, : settings.points]
    thinned_counts = _MIN_THINNED_COUNT + draws[7] * max(settings.points - _MIN_THINNED_COUNT, 0)
    counts = torch.where(draws[8] < thin_probability, thinned_counts, settings.points)
    is_within_count = torch.arange(rows.shape[1], device=xyz.device) < counts
    return rows, keep_mask.gather(1, rows) & is_within_count


def blur_ranges(xyz: Tensor, mask: Tensor, sight_lines: Tensor, fraction: float) -> Tensor:
    """Replace the range of each point by a weighted mean of its neighbours' ranges.

    Real scans of people have about half the curvature of simulated ones. A network that has seen
    only the latter misjudges which side of the surface the body is on.

    Args:
        xyz: (B, N, 3) centred points.
        mask: (B, N) false for padding.
        sight_lines: (B, 1, 3) from the sensor to each cloud, of any length.
        fraction: The fraction of the clouds to blur. They are the first ones.

    Returns:
        (B, N, 3) points, moved along the line of sight.
    """
    count = round(fraction * len(xyz))
    directions = nn.functional.normalize(sight_lines[:count], dim=-1)
    radius_draws, near_draws, noise_draws = torch.rand(3, count, 1, 1, device=xyz.device)
    radii = _BLUR_RADII[0] + (_BLUR_RADII[1] - _BLUR_RADII[0]) * radius_draws
    depths = xyz[:count] @ directions.mT
    lateral = xyz[:count] - depths * directions
    scaled = lateral / radii + depths * directions / _BLUR_DEPTH
    exponents = -0.5 * compute_masked_distances(scaled, scaled, mask[:count])
    exponents += _MAX_NEAR_PREFERENCE * near_draws * (depths - depths.mT)
    # The lower bound avoids subnormal numbers, which are slow on a CPU.
    blurred = exponents.clamp_(min=-30).softmax(-1) @ depths
    blurred += _MAX_BLUR_NOISE * noise_draws * torch.randn_like(blurred)
    return torch.cat([lateral + blurred * directions, xyz[count:]])


def sample_outlier_offsets(xyz: Tensor, sight_lines: Tensor, probability: float) -> Tensor:
    """Sample range errors for a few points of some clouds, mostly towards the sensor.

    Real scans have outliers on both sides of a surface. A network that has seen them only behind
    the body takes them as the sign of where the body is.

    Args:
        xyz: (B, N, 3) points in farthest point order.
        sight_lines: (B, 1, 3) from the sensor to each cloud, of any length.
        probability: That a cloud gets outliers.

    Returns:
        (B, N, 3) metres along the line of sight; zero for most points.
    """
    cloud_draws, rate_draws = torch.rand(2, len(xyz), 1, device=xyz.device)
    point_draws, distance_draws, side_draws = torch.rand_like(xyz).unbind(-1)
    rates = _MAX_OUTLIER_PROBABILITY * rate_draws * (cloud_draws < probability)
    is_early = torch.arange(xyz.shape[1], device=xyz.device) < _OUTLIER_ROW_COUNT
    low, high = _OUTLIER_DISTANCES
    distances = (low + (high - low) * distance_draws) * (is_early & (point_draws < rates))
    distances = torch.where(side_draws < _NEAR_OUTLIER_FRACTION, -distances, distances)
    return distances[..., None] * nn.functional.normalize(sight_lines, dim=-1)

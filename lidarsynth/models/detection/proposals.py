"""Positions at which a person may stand, each with a histogram of the points around it.

Proposals are the peaks of point density seen from above, and cover everything that rises from the
ground. They do not depend on clusters, so people who touch each other or a wall get their own.
"""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, I32, I64
from lidarsynth.jit.compile import inline_kernel, jit_kernel, vector_kernel
from lidarsynth.models.detection.ground import MAX_RANGE
from lidarsynth.models.detection.voxels import (
    BUCKET_SIZE,
    GROUND_CLEARANCE,
    VoxelGrid,
    get_row_range,
    get_rows,
)

BAND_COUNT = 8
REGION_COUNT = 8
"""Two central rings, then two sectors of a third ring and four of a fourth."""
CENTRAL_REGION_COUNT = 2
DESCRIPTOR_WIDTH = REGION_COUNT * BAND_COUNT + 3
_BAND_HEIGHT = 0.3
_BODY_BAND_COUNT = 6
"""The bands that count towards the density. They end 1.92 m above the ground."""
_PILLARS_PER_SIDE = 4
_DENSITY_RADIUS = 0.24
_MIN_DENSITY = 2.2
"""Voxels, weighted from 1 at the centre to 0 at `_DENSITY_RADIUS`."""
_SUPPRESSION_RADIUS = 0.32
_RING_RADII = (0.2, 0.4, 0.6, 1.0)


@dataclass(frozen=True, eq=False)
class Proposals:
    """K positions, by falling density."""

    xy: F32
    """(K, 2) in the levelled frame."""
    descriptors: F32
    """(K, DESCRIPTOR_WIDTH) log(1 + voxel count) by region and height band, then the spread of
    the central voxels along, across and diagonally to the line of sight."""


def find_proposals(grid: VoxelGrid) -> Proposals:
    """Find the proposals of a sweep.

    Args:
        grid: The thinned sweep.

    Returns:
        The proposals. A street has a few thousand.
    """
    pillars, counts, offset = _build_pillars(grid.points, grid.bucket_offset)
    peaks = _compute_densities(pillars, offset)
    dense_indices = np.flatnonzero(peaks[:, 2] >= _MIN_DENSITY)
    order = dense_indices[np.argsort(-peaks[dense_indices, 2])]
    xy = peaks[_suppress_neighbours(pillars, offset, peaks, order), :2]
    descriptors = _compute_descriptors(pillars, counts, offset, xy)
    histograms = descriptors[:, : REGION_COUNT * BAND_COUNT]
    np.log(histograms + 1, out=histograms)
    return Proposals(xy, descriptors)


@jit_kernel
def _build_pillars(points: F32, bucket_offset: I32) -> tuple[F32, F32, I32]:
    """Merge the voxels above the ground into vertical pillars.

    Returns:
        (N, 3) mean x, mean y and voxel count in the body's bands, (N, BAND_COUNT) voxel counts,
        and each bucket's offset in them.
    """
    capacity = (points[:, 3] >= GROUND_CLEARANCE).sum()
    pillars = np.zeros((capacity, 3), np.float32)
    counts = np.zeros((capacity, BAND_COUNT), np.float32)
    totals = np.zeros(capacity, np.float32)
    offset = np.zeros(len(bucket_offset), np.int32)
    table = np.full((_PILLARS_PER_SIDE, _PILLARS_PER_SIDE), -1, np.int32)
    scale = _PILLARS_PER_SIDE / BUCKET_SIZE
    pillar_count = 0
    for bucket in range(len(offset) - 1):
        for voxel in range(bucket_offset[bucket], bucket_offset[bucket + 1]):
            x, y, height = points[voxel, 0], points[voxel, 1], points[voxel, 3]
            if height < GROUND_CLEARANCE:
                continue
            row = int((x + MAX_RANGE) * scale) % _PILLARS_PER_SIDE
            column = int((y + MAX_RANGE) * scale) % _PILLARS_PER_SIDE
            if table[row, column] < offset[bucket]:
                table[row, column] = pillar_count
                pillar_count += 1
            pillar = table[row, column]
            band = min(int((height - GROUND_CLEARANCE) / _BAND_HEIGHT), BAND_COUNT - 1)
            counts[pillar, band] += 1
            totals[pillar] += 1
            pillars[pillar, 0] += (x - pillars[pillar, 0]) / totals[pillar]
            pillars[pillar, 1] += (y - pillars[pillar, 1]) / totals[pillar]
            pillars[pillar, 2] += band < _BODY_BAND_COUNT
        offset[bucket + 1] = pillar_count
    return pillars[:pillar_count], counts[:pillar_count], offset


@vector_kernel
def _compute_densities(pillars: F32, offset: I32) -> F32:
    """Return the (N, 3) weighted mean x and y of each pillar's neighbours, and their weight."""
    peaks = np.zeros((len(pillars), 3), np.float32)
    for pillar in range(len(pillars)):
        if pillars[pillar, 2] == 0:
            continue
        x, y = pillars[pillar, 0], pillars[pillar, 1]
        total, sum_x, sum_y = 0.0, 0.0, 0.0
        for row in get_rows(x, _DENSITY_RADIUS):
            start, end = get_row_range(offset, row, y, _DENSITY_RADIUS)
            for other in range(start, end):
                dx, dy = pillars[other, 0] - x, pillars[other, 1] - y
                weight = pillars[other, 2] * max(1 - (dx * dx + dy * dy) / _DENSITY_RADIUS**2, 0)
                total += weight
                sum_x += weight * dx
                sum_y += weight * dy
        peaks[pillar, 0] = x + sum_x / total
        peaks[pillar, 1] = y + sum_y / total
        peaks[pillar, 2] = total
    return peaks


@jit_kernel
def _suppress_neighbours(pillars: F32, offset: I32, peaks: F32, order: I64) -> I64:
    """Return the pillars of `order` that are not near the peak of one that was kept before."""
    is_suppressed = np.zeros(len(pillars), np.bool_)
    selected = np.empty(len(order), np.int64)
    selected_count = 0
    for pillar in order:
        if is_suppressed[pillar]:
            continue
        selected[selected_count] = pillar
        selected_count += 1
        x, y = peaks[pillar, 0], peaks[pillar, 1]
        for row in get_rows(x, _SUPPRESSION_RADIUS):
            start, end = get_row_range(offset, row, y, _SUPPRESSION_RADIUS)
            for other in range(start, end):
                dx, dy = pillars[other, 0] - x, pillars[other, 1] - y
                is_suppressed[other] |= dx * dx + dy * dy < _SUPPRESSION_RADIUS**2
    return selected[:selected_count]


@inline_kernel
def _get_region(along: float, across: float) -> int:
    """Return the region of an offset from a proposal; -1 beyond the last ring."""
    squared_distance = along * along + across * across
    if squared_distance >= _RING_RADII[3] ** 2:
        return -1
    if squared_distance < _RING_RADII[1] ** 2:
        return int(squared_distance >= _RING_RADII[0] ** 2)
    is_lateral = abs(across) > abs(along)
    if squared_distance < _RING_RADII[2] ** 2:
        return 2 + is_lateral
    return 6 + (across > 0) if is_lateral else 4 + (along > 0)


@vector_kernel
def _compute_descriptors(pillars: F32, counts: F32, offset: I32, xy: F32) -> F32:
    descriptors = np.zeros((len(xy), DESCRIPTOR_WIDTH), np.float32)
    for index in range(len(xy)):
        x, y = xy[index, 0], xy[index, 1]
        distance = np.sqrt(x * x + y * y) + np.float32(1e-6)
        cosine, sine = x / distance, y / distance
        total, along_sum, across_sum, product_sum = 1e-6, 0.0, 0.0, 0.0
        for row in get_rows(x, _RING_RADII[3]):
            start, end = get_row_range(offset, row, y, _RING_RADII[3])
            for pillar in range(start, end):
                dx, dy = pillars[pillar, 0] - x, pillars[pillar, 1] - y
                along, across = cosine * dx + sine * dy, cosine * dy - sine * dx
                region = _get_region(along, across)
                if region < 0:
                    continue
                for band in range(BAND_COUNT):
                    descriptors[index, region * BAND_COUNT + band] += counts[pillar, band]
                if region < CENTRAL_REGION_COUNT:
                    total += pillars[pillar, 2]
                    along_sum += pillars[pillar, 2] * along * along
                    across_sum += pillars[pillar, 2] * across * across
                    product_sum += pillars[pillar, 2] * along * across
        # In decimetres, to match the scale of the other columns.
        descriptors[index, -3] = 10 * np.sqrt(along_sum / total)
        descriptors[index, -2] = 10 * np.sqrt(across_sum / total)
        descriptors[index, -1] = 10 * np.sqrt(abs(product_sum) / total)
    return descriptors

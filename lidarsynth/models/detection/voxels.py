"""A sweep thinned to one point for each voxel, and indexed for neighbourhood queries.

The plane is divided into square buckets, and voxels are sorted by bucket. The buckets of one row
are consecutive, so a query reads one range of voxels for each row that it overlaps.
"""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, I32
from lidarsynth.jit.compile import inline_kernel, jit_kernel
from lidarsynth.models.detection.ground import MAX_RANGE, Ground, estimate_ground

BUCKET_SIZE = 0.5
BUCKETS_PER_ROW = int(2 * MAX_RANGE / BUCKET_SIZE)
GROUND_CLEARANCE = 0.12
"""Metres above the estimated ground, below which a point counts as ground."""
MIN_HEIGHT = -0.25
MAX_HEIGHT = 2.75
_VOXELS_PER_SIDE = 8
_VOXEL_SIZE = BUCKET_SIZE / _VOXELS_PER_SIDE
_LAYER_COUNT = int((MAX_HEIGHT - MIN_HEIGHT) / _VOXEL_SIZE)


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """The V occupied voxels from `MIN_HEIGHT` to `MAX_HEIGHT` above the ground."""

    ground: Ground
    points: F32
    """(V, 4) each voxel's first point in the levelled frame, and its height above the ground."""
    bucket_offset: I32
    """(B + 1,) bucket i has `points[bucket_offset[i] : bucket_offset[i + 1]]`."""
    point_index: I32
    """(V,) the row of `points` in the sweep."""
    voxel_index: I32
    """(P,) the voxel of each point of the sweep; -1 if it has none."""
    slope_limits: tuple[float, float]
    """The tangents of the lowest and the highest elevation of a point, in the sensor's frame."""


def build_voxel_grid(xyz: F32) -> VoxelGrid:
    """Find the ground of a sweep, and thin the points near it.

    Args:
        xyz: (P, 3) as for `estimate_ground`.

    Returns:
        The grid.
    """
    ground = estimate_ground(xyz)
    order, point_offset = _sort_by_bucket(ground.xyz, ground.heights)
    points, bucket_offset, point_index, voxel_index = _thin_buckets(
        ground.xyz, ground.heights, order, point_offset
    )
    return VoxelGrid(
        ground=ground,
        points=points,
        bucket_offset=bucket_offset,
        point_index=point_index,
        voxel_index=voxel_index,
        slope_limits=_find_slope_limits(xyz),
    )


@inline_kernel
def _get_bucket_coordinate(coordinate: float) -> int:
    """Return the row of an x or the column of a y, clamped to the grid."""
    return min(max(int((coordinate + MAX_RANGE) / BUCKET_SIZE), 0), BUCKETS_PER_ROW - 1)


@inline_kernel
def get_rows(x: float, radius: float) -> range:
    """Return the rows of buckets within `radius` of `x`."""
    return range(_get_bucket_coordinate(x - radius), _get_bucket_coordinate(x + radius) + 1)


@inline_kernel
def get_row_range(offset: I32, row: int, y: float, radius: float) -> tuple[int, int]:
    """Return the start and the end of the items in the buckets of `row` within `radius` of `y`."""
    first = row * BUCKETS_PER_ROW + _get_bucket_coordinate(y - radius)
    last = row * BUCKETS_PER_ROW + _get_bucket_coordinate(y + radius)
    return offset[first], offset[last + 1]


@jit_kernel
def _sort_by_bucket(xyz: F32, heights: F32) -> tuple[I32, I32]:
    """Return the indices of the points in the height limits, and each bucket's offset in them."""
    buckets = np.full(len(xyz), -1, np.int32)
    offset = np.zeros(BUCKETS_PER_ROW**2 + 2, np.int32)
    for index in range(len(xyz)):
        if MIN_HEIGHT <= heights[index] < MAX_HEIGHT:
            x, y = xyz[index, 0], xyz[index, 1]
            bucket = _get_bucket_coordinate(x) * BUCKETS_PER_ROW + _get_bucket_coordinate(y)
            buckets[index] = bucket
            offset[bucket + 2] += 1
    for bucket in range(2, len(offset)):
        offset[bucket] += offset[bucket - 1]
    order = np.empty(offset[-1], np.int32)
    for index in range(len(xyz)):
        if buckets[index] >= 0:
            order[offset[buckets[index] + 1]] = index
            offset[buckets[index] + 1] += 1
    return order, offset[:-1]


@jit_kernel
def _thin_buckets(
    xyz: F32, heights: F32, order: I32, point_offset: I32
) -> tuple[F32, I32, I32, I32]:
    """Return `points`, `bucket_offset`, `point_index` and `voxel_index` of a `VoxelGrid`."""
    points = np.empty((len(order), 4), np.float32)
    point_index = np.empty(len(order), np.int32)
    voxel_index = np.full(len(xyz), -1, np.int32)
    bucket_offset = np.zeros(len(point_offset), np.int32)
    # An entry below the bucket's offset is from an earlier bucket, so the table is never cleared.
    table = np.full((_VOXELS_PER_SIDE, _VOXELS_PER_SIDE, _LAYER_COUNT + 1), -1, np.int32)
    voxel_count = 0
    for bucket in range(len(point_offset) - 1):
        for position in range(point_offset[bucket], point_offset[bucket + 1]):
            index = order[position]
            row = int((xyz[index, 0] + MAX_RANGE) / _VOXEL_SIZE) % _VOXELS_PER_SIDE
            column = int((xyz[index, 1] + MAX_RANGE) / _VOXEL_SIZE) % _VOXELS_PER_SIDE
            layer = int((heights[index] - MIN_HEIGHT) / _VOXEL_SIZE)
            if table[row, column, layer] < bucket_offset[bucket]:
                table[row, column, layer] = voxel_count
                for axis in range(3):
                    points[voxel_count, axis] = xyz[index, axis]
                points[voxel_count, 3] = heights[index]
                point_index[voxel_count] = index
                voxel_count += 1
            voxel_index[index] = table[row, column, layer]
        bucket_offset[bucket + 1] = voxel_count
    return points[:voxel_count], bucket_offset, point_index[:voxel_count], voxel_index


@jit_kernel
def _find_slope_limits(xyz: F32) -> tuple[float, float]:
    lowest, highest = 0.0, 0.0
    # The stride is prime, so that it visits every beam of an organised cloud.
    for index in range(0, len(xyz), 7):
        distance = np.sqrt(xyz[index, 0] ** 2 + xyz[index, 1] ** 2)
        if 1 < distance < np.inf and abs(xyz[index, 2]) < np.inf:
            lowest = min(lowest, xyz[index, 2] / distance)
            highest = max(highest, xyz[index, 2] / distance)
    return lowest, highest

"""The points in a vertical cylinder around a position, in that position's view frame.

A view frame has its origin on the ground, x along the line of sight and z up. The visible side of
an object therefore always faces -x.
"""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, I32, Bool
from lidarsynth.jit.compile import jit_kernel
from lidarsynth.models.detection.voxels import (
    GROUND_CLEARANCE,
    MAX_HEIGHT,
    VoxelGrid,
    get_row_range,
    get_rows,
)

CROP_RADIUS = 1.1
_CORE_RADIUS = 0.5
_GROUND_RADIUS = 0.7
_CORE_FRACTION = 0.68
_GROUND_FRACTION = 0.08
"""The core and the ground get these fractions of a full crop's points, and the context the rest."""


@dataclass(frozen=True, eq=False)
class ViewFrames:
    """K view frames, in the levelled frame."""

    origin: F32
    """(K, 3)."""
    azimuth: F32
    """(K,) radians from +x towards +y."""

    @classmethod
    def from_positions(cls, grid: VoxelGrid, xy: F32) -> ViewFrames:
        """Create the frames of (K, 2) positions."""
        origin = np.column_stack([xy, np.nan_to_num(grid.ground.get_z(xy))])
        return cls(origin, np.arctan2(xy[:, 1], xy[:, 0]))

    def convert_to_view(self, xyz: F32) -> F32:
        """Convert (K, N, 3) levelled points to their view frames."""
        return (xyz - self.origin[:, None]) @ self._compute_rotations()

    def convert_from_view(self, xyz: F32) -> F32:
        """Convert (K, N, 3) points in their view frames to the levelled frame."""
        return xyz @ self._compute_rotations().mT + self.origin[:, None]

    def _compute_rotations(self) -> F32:
        """Return (K, 3, 3) level_from_view."""
        rotations = np.zeros((len(self.azimuth), 3, 3), np.float32)
        rotations[:, 0, 0] = rotations[:, 1, 1] = np.cos(self.azimuth)
        rotations[:, 1, 0] = np.sin(self.azimuth)
        rotations[:, 0, 1] = -rotations[:, 1, 0]
        rotations[:, 2, 2] = 1
        return rotations


@dataclass(frozen=True, eq=False)
class Crops:
    """K crops of N points."""

    xyz: F32
    """(K, N, 3) in the view frames."""
    voxel_index: I32
    """(K, N)."""
    mask: Bool
    """(K, N) false for the padding of a crop that has fewer voxels."""
    visible_heights: F32
    """(K, 2) the lowest and the highest z that the sensor's field of view covers."""


def sample_crops(grid: VoxelGrid, frames: ViewFrames, point_count: int) -> Crops:
    """Sample the voxels around some positions, most densely near the centre.

    Args:
        grid: A sweep with at least one voxel.
        frames: The positions.
        point_count: N.

    Returns:
        The crops.
    """
    voxel_index, counts = _sample_voxels(
        grid.points, grid.bucket_offset, frames.origin, point_count
    )
    xyz = frames.convert_to_view(grid.points.take(voxel_index, axis=0)[..., :3])
    mask = np.arange(point_count) < counts[:, None]
    sensor_xyz = frames.origin @ grid.ground.level_from_sensor
    limits = np.outer(np.linalg.norm(sensor_xyz[:, :2], axis=1), grid.slope_limits)
    visible_heights = np.clip(limits - sensor_xyz[:, 2:], 0, MAX_HEIGHT).astype(np.float32)
    return Crops(xyz, voxel_index, mask, visible_heights)


def list_crop_voxels(grid: VoxelGrid, frames: ViewFrames) -> tuple[I32, I32, F32]:
    """List every voxel within `CROP_RADIUS` of each of K frames.

    Args:
        grid: The sweep.
        frames: The positions.

    Returns:
        For M pairs: the (M,) index of the frame, the (M,) index of the voxel, and its (M, 3)
        position in that frame.
    """
    frame_index, voxel_index = _list_pairs(grid.points, grid.bucket_offset, frames.origin).T
    x, y, z = (grid.points.take(voxel_index, axis=0)[:, :3] - frames.origin.take(frame_index, 0)).T
    cosine, sine = np.cos(frames.azimuth)[frame_index], np.sin(frames.azimuth)[frame_index]
    return (
        frame_index,
        voxel_index,
        np.column_stack([cosine * x + sine * y, cosine * y - sine * x, z]),
    )


@jit_kernel
def _sample_voxels(points: F32, offset: I32, origins: F32, point_count: int) -> tuple[I32, I32]:
    """Return (K, N) voxel indices, and the (K,) counts before the padding."""
    voxel_index = np.zeros((len(origins), point_count), np.int32)
    counts = np.zeros(len(origins), np.int32)
    # The rows hold the voxels of the core, the context and the ground.
    members = np.empty((3, len(points)), np.int32)
    sizes = np.zeros(3, np.int64)
    quotas = np.zeros(3, np.int64)
    for index in range(len(origins)):
        x, y = origins[index, 0], origins[index, 1]
        sizes[0] = sizes[1] = sizes[2] = 0
        for row in get_rows(x, CROP_RADIUS):
            start, end = get_row_range(offset, row, y, CROP_RADIUS)
            for voxel in range(start, end):
                squared_distance = (points[voxel, 0] - x) ** 2 + (points[voxel, 1] - y) ** 2
                is_ground = points[voxel, 3] < GROUND_CLEARANCE
                if squared_distance < (_GROUND_RADIUS if is_ground else CROP_RADIUS) ** 2:
                    zone = 2 if is_ground else int(squared_distance >= _CORE_RADIUS**2)
                    members[zone, sizes[zone]] = voxel
                    sizes[zone] += 1
        quotas[2] = min(sizes[2], int(_GROUND_FRACTION * point_count))
        remainder = point_count - quotas[2]
        quotas[0] = min(sizes[0], max(int(_CORE_FRACTION * point_count), remainder - sizes[1]))
        quotas[1] = min(sizes[1], remainder - quotas[0])
        count = 0
        for zone in range(3):
            for sample in range(quotas[zone]):
                position = (2 * sample + 1) * sizes[zone] // (2 * quotas[zone])
                voxel_index[index, count] = members[zone, position]
                count += 1
        counts[index] = count
    return voxel_index, counts


@jit_kernel
def _list_pairs(points: F32, offset: I32, origins: F32) -> I32:
    capacity = 0
    for index in range(len(origins)):
        for row in get_rows(origins[index, 0], CROP_RADIUS):
            start, end = get_row_range(offset, row, origins[index, 1], CROP_RADIUS)
            capacity += end - start
    pairs = np.empty((capacity, 2), np.int32)
    pair_count = 0
    for index in range(len(origins)):
        x, y = origins[index, 0], origins[index, 1]
        for row in get_rows(x, CROP_RADIUS):
            start, end = get_row_range(offset, row, y, CROP_RADIUS)
            for voxel in range(start, end):
                if (points[voxel, 0] - x) ** 2 + (points[voxel, 1] - y) ** 2 < CROP_RADIUS**2:
                    pairs[pair_count, 0] = index
                    pairs[pair_count, 1] = voxel
                    pair_count += 1
    return pairs[:pair_count]

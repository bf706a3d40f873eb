"""The ground under a sweep: a dominant plane, which levels it, and a height map of the rest."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

from lidarsynth.array_types import F32, F64, Bool
from lidarsynth.jit.compile import inline_kernel, jit_kernel, vector_kernel

MAX_RANGE = 80.0
"""Metres from the sensor along x and y. Points beyond it are ignored."""
_MIN_RANGE = 0.3
"""Nearer points are ignored too. They are the mount, or missing returns given as the origin."""

_PLANE_RANGE = 24.0
_PLANE_CELL_SIZE = 0.5
_PLANE_SAMPLE_COUNT = 400
_HYPOTHESIS_COUNT = 768
_PLANE_TOLERANCE = 0.12
_MIN_SENSOR_HEIGHT = 0.1
"""Metres. The points of one nearly horizontal beam lie in a plane through the sensor."""
_MIN_UP_COMPONENT = np.cos(np.radians(50))
_FALLBACK_SENSOR_HEIGHT = 1.5

_MAP_CELL_SIZE = 1.0
_MAP_PASSES = (
    (21, 1.5, 0.6),
    (11, 1.0, 0.45),
    (7, 0.6, 0.35),
    (5, 0.4, 0.25),
    (3, 0.3, 0.2),
)
"""Window size in cells, and how far below and above the map a cell may be to count, in metres."""
_OBSTACLE_HEIGHTS = (0.3, 2.0)
"""A cell with a point this far above its lowest one holds an obstacle, whose base may be hidden."""


@dataclass(frozen=True, eq=False)
class Ground:
    """The ground, in the levelled frame: the sensor's, rotated so that the ground's normal is z."""

    level_from_sensor: F32
    """(3, 3) the smallest such rotation."""
    xyz: F32
    """(P, 3) the sweep in the levelled frame."""
    heights: F32
    """(P,) each point's height above the ground; NaN out of range."""
    height_map: F32
    """(C, C) the ground's z at the centres of square cells that span `MAX_RANGE` on each side."""

    def get_z(self, xy: F32) -> F32:
        """Return the ground's (N,) z below (N, 2 or more) points; NaN out of range."""
        return _interpolate_map(self.height_map, xy)


def estimate_ground(xyz: F32) -> Ground:
    """Find the ground of a sweep.

    Args:
        xyz: (P, 3) metres, with the sensor at the origin and z within 50 degrees of up. Points
            that are not finite are ignored.

    Returns:
        The ground. Where none is visible, it continues the nearest visible ground.
    """
    normal, sensor_height = _fit_plane(xyz)
    level_from_sensor = _compute_rotation_to_z(normal)
    with np.errstate(invalid="ignore", over="ignore"):
        levelled = xyz @ level_from_sensor.T
    lowest = _find_lowest_points(levelled, MAX_RANGE, _MAP_CELL_SIZE)[..., 2]
    has_obstacle = _find_obstacle_cells(levelled, lowest)
    height_map = _fit_height_map(lowest, has_obstacle, sensor_height)
    heights = levelled[:, 2] - _interpolate_map(height_map, levelled)
    return Ground(level_from_sensor, levelled, heights, height_map)


def estimate_levelling(xyz: F32) -> F32:
    """Return the (3, 3) `Ground.level_from_sensor` of (P, 3) points. Its last row is up."""
    return _compute_rotation_to_z(_fit_plane(xyz)[0])


def _fit_plane(xyz: F32) -> tuple[F64, float]:
    """Return the unit normal of the ground near the sensor, and the sensor's height, by RANSAC."""
    points = _find_lowest_points(xyz, _PLANE_RANGE, _PLANE_CELL_SIZE).reshape(-1, 3)
    points = points[np.isfinite(points[:, 2])]
    up = np.array([0.0, 0.0, 1.0])
    if len(points) < 3:
        return up, _FALLBACK_SENSOR_HEIGHT
    rng = np.random.default_rng(0)
    weights = 1 / (np.linalg.norm(points[:, :2], axis=1).astype(np.float64) + 2)
    points = points[rng.choice(len(points), _PLANE_SAMPLE_COUNT, p=weights / weights.sum())]
    first, second, third = points[rng.integers(len(points), size=(3, _HYPOTHESIS_COUNT))]
    normals = np.cross(second - first, third - first)
    # Level planes need one inlier instead of three, so they are found when little ground is seen.
    normals[::8] = up
    normals *= np.sign(normals[:, 2:]) / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9)
    heights = -np.einsum("hc,hc->h", normals, first)
    is_valid = (normals[:, 2] > _MIN_UP_COMPONENT) & (heights > _MIN_SENSOR_HEIGHT)
    if not is_valid.any():
        return up, _FALLBACK_SENSOR_HEIGHT
    planes = np.column_stack([normals, heights])[is_valid]
    plane = planes[_score_planes(planes, np.ascontiguousarray(points.T)).argmax()]
    return _refine_plane(points[abs(points @ plane[:3] + plane[3]) < _PLANE_TOLERANCE])


def _refine_plane(inliers: F32) -> tuple[F64, float]:
    """Fit a plane by least squares. Along an axis that `inliers` do not span, it stays level."""
    centroid = inliers.mean(axis=0, dtype=np.float64)
    offsets = inliers - centroid
    covariance = offsets.T @ offsets / len(inliers)
    slope = np.linalg.solve(covariance[:2, :2] + 0.02 * np.eye(2), covariance[:2, 2])
    normal = np.r_[-slope, 1] / np.sqrt(1 + slope @ slope)
    return normal, float(-normal @ centroid)


def _compute_rotation_to_z(normal: F64) -> F32:
    x, y, z = normal
    cross = np.array([[0, 0, -x], [0, 0, -y], [x, y, 0]])
    return np.asarray(np.eye(3) + cross + cross @ cross / (1 + z), np.float32)


def _fit_height_map(lowest: F32, has_obstacle: Bool, sensor_height: float) -> F32:
    """Fit the cells' lowest z from coarse to fine, and reject those far from the last fit."""
    height_map = np.full(lowest.shape, -sensor_height, np.float32)
    for window, max_depth, max_rise in _MAP_PASSES:
        residuals = np.clip(lowest - height_map, -max_depth, max_rise)
        weights = (1 - np.maximum(residuals / max_rise, residuals / -max_depth) ** 2) ** 2
        weights[has_obstacle & (residuals > 0)] *= 0.1
        prior_weight = 0.3 / window**2
        total_weights = uniform_filter(weights, window) + prior_weight
        height_map += uniform_filter(weights * residuals, window) / total_weights
    return height_map


@vector_kernel
def _score_planes(planes: F32, coordinates: F32) -> F32:
    """Score (H, 4) planes by their inliers among (3, N) points, and prefer level ones."""
    scores = np.empty(len(planes), np.float32)
    one, zero = np.float32(1), np.float32(0)
    for index in range(len(planes)):
        a, b, c, d = planes[index, 0], planes[index, 1], planes[index, 2], planes[index, 3]
        support, buried_count = zero, zero
        for point in range(coordinates.shape[1]):
            height = a * coordinates[0, point] + b * coordinates[1, point] + d
            distance = (height + c * coordinates[2, point]) / np.float32(_PLANE_TOLERANCE)
            support += max(one - distance * distance, zero)
            buried_count += one if distance < -3 else zero
        # The ground is opaque, so points below a plane count against it.
        scores[index] = support * c * c - 0.5 * buried_count
    return scores


@inline_kernel
def _is_in_range(x: float, y: float, max_range: float) -> bool:
    return abs(x) < max_range and abs(y) < max_range and x * x + y * y > _MIN_RANGE**2


@jit_kernel
def _find_lowest_points(xyz: F32, max_range: float, cell_size: float) -> F32:
    """Return the (C, C, 3) lowest point of each cell; infinite for an empty one."""
    cell_count = int(2 * max_range / cell_size)
    lowest = np.full((cell_count, cell_count, 3), np.inf, np.float32)
    for index in range(len(xyz)):
        x, y, z = xyz[index, 0], xyz[index, 1], xyz[index, 2]
        if not (_is_in_range(x, y, max_range) and abs(z) < MAX_RANGE):
            continue
        row, column = int((x + max_range) / cell_size), int((y + max_range) / cell_size)
        if z < lowest[row, column, 2]:
            lowest[row, column, 0] = x
            lowest[row, column, 1] = y
            lowest[row, column, 2] = z
    return lowest


@jit_kernel
def _find_obstacle_cells(xyz: F32, lowest: F32) -> Bool:
    has_obstacle = np.zeros(lowest.shape, np.bool_)
    for index in range(len(xyz)):
        x, y = xyz[index, 0], xyz[index, 1]
        if _is_in_range(x, y, MAX_RANGE):
            row = int((x + MAX_RANGE) / _MAP_CELL_SIZE)
            column = int((y + MAX_RANGE) / _MAP_CELL_SIZE)
            if _OBSTACLE_HEIGHTS[0] < xyz[index, 2] - lowest[row, column] < _OBSTACLE_HEIGHTS[1]:
                has_obstacle[row, column] = True
    return has_obstacle


@jit_kernel
def _interpolate_map(height_map: F32, xy: F32) -> F32:
    z = np.full(len(xy), np.nan, np.float32)
    for index in range(len(xy)):
        if not _is_in_range(xy[index, 0], xy[index, 1], MAX_RANGE - _MAP_CELL_SIZE):
            continue
        u = (xy[index, 0] + MAX_RANGE) / _MAP_CELL_SIZE - 0.5
        v = (xy[index, 1] + MAX_RANGE) / _MAP_CELL_SIZE - 0.5
        row, column = int(u), int(v)
        u -= row
        v -= column
        near = (1 - v) * height_map[row, column] + v * height_map[row, column + 1]
        far = (1 - v) * height_map[row + 1, column] + v * height_map[row + 1, column + 1]
        z[index] = (1 - u) * near + u * far
    return z

"""The planar motion of a sensor that has no poses, from the vertical surfaces around it.

It gives the tracker a frame in which people move at walking speed. Drift does not matter, because
the tracker compares only sweeps that are seconds apart.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import KDTree

from lidarsynth.array_types import F32, F64, I32, Bool
from lidarsynth.geometry.transforms import make_transform, make_z_rotation
from lidarsynth.shards.continuity import MAX_RELATIVE_SPEED

_CELL_SIZE = 0.25
_GRID_SIZE = 320
"""Cells along each side: 40 m in each direction from the sensor."""
_LAYER_COUNT = 32
_MIN_LAYERS = 3
"""A floor and a ceiling occupy two layers of a cell, and a vertical surface occupies more."""
_MIN_RANGE = 2.0
"""Metres. Nearer points may be on the sensor's own vehicle."""
_MAX_SAMPLED_POINTS = 45_000
_MIN_LANDMARKS = 40
_MAX_MATCHED_LANDMARKS = 300
_MATCH_DISTANCE = 0.25
"""Metres within which a landmark counts as found in the previous sweep."""
_MIN_OVERLAP = 0.33
"""Below this fraction of found landmarks, two sweeps show different scenes."""
_SEARCH_OVERLAP_RATIO = 0.85
"""The search runs when the overlap falls below this fraction of the previous pair's."""
_SEARCH_STEP = 0.4
_MAX_SEARCH_DISTANCE = 6.0
_SEARCH_YAWS = np.radians(np.arange(-15, 15.1, 1.5))


@dataclass(frozen=True, eq=False)
class Odometry:
    """The state after a sweep."""

    fixed_from_scene: F64 = field(default_factory=lambda: np.eye(4))
    """(4, 4) from the sweep's frame to the first sweep's."""
    velocity: F64 = field(default_factory=lambda: np.zeros(3))
    """(3,) x and y in metres a second, and yaw in radians a second."""
    landmarks: F64 = field(default_factory=lambda: np.empty((0, 2)))
    overlap: float = np.inf
    """The fraction of landmarks that the last registration found; infinite before the first."""

    @property
    def has_enough_landmarks(self) -> bool:
        """Whether the sweep can be registered."""
        return len(self.landmarks) >= _MIN_LANDMARKS


def find_landmarks(xyz: F32, is_moving: Bool) -> F64:
    """Find the vertical surfaces of a sweep.

    Args:
        xyz: (P, 3) finite metres, level, with the sensor at the origin.
        is_moving: (P,) true for the points to ignore.

    Returns:
        (L, 2) the mean x and y of each grid cell that holds a vertical surface.
    """
    # An odd stride samples every beam of a sensor whose beam count is a power of two.
    stride = (len(xyz) // _MAX_SAMPLED_POINTS) | 1
    x, y, z = np.ascontiguousarray(xyz[::stride].T)
    limit = (_GRID_SIZE // 2 - 1) * _CELL_SIZE
    distances = np.maximum(np.abs(x), np.abs(y))
    is_used = (distances < limit) & (distances > _MIN_RANGE) & ~is_moving[::stride]
    x, y, z = x[is_used], y[is_used], z[is_used]
    cells = _convert_to_cells(x) * _GRID_SIZE + _convert_to_cells(y)
    layers = (z / _CELL_SIZE + _LAYER_COUNT // 2).clip(0, _LAYER_COUNT - 1).astype(np.int32)
    voxels = np.sort(cells * _LAYER_COUNT + layers)
    occupied_cells = voxels[np.diff(voxels, prepend=-1) != 0] // _LAYER_COUNT
    vertical_cells = np.flatnonzero(np.bincount(occupied_cells) >= _MIN_LAYERS)
    sums = [np.bincount(cells, values)[vertical_cells] for values in (x, y)]
    return np.column_stack(sums) / np.bincount(cells)[vertical_cells, None]


def update_odometry(odometry: Odometry, landmarks: F64, interval: float) -> Odometry | None:
    """Register a sweep to the previous one.

    Args:
        odometry: The state after the previous sweep.
        landmarks: (L, 2) from `find_landmarks`.
        interval: Seconds since the previous sweep.

    Returns:
        The new state; None if the sweeps show different scenes. If either has too few landmarks,
        the sensor is assumed to keep its velocity.
    """
    motion = odometry.velocity * interval
    overlap = np.inf
    if min(len(landmarks), len(odometry.landmarks)) >= _MIN_LANDMARKS:
        matcher = _LandmarkMatcher(landmarks, odometry.landmarks)
        motion, overlap = matcher.refine_motion(motion)
        if overlap < _SEARCH_OVERLAP_RATIO * odometry.overlap:
            max_distance = min(MAX_RELATIVE_SPEED * interval, _MAX_SEARCH_DISTANCE)
            searched = matcher.refine_motion(matcher.search_motion(max_distance))
            motion, overlap = max((motion, overlap), searched, key=lambda result: result[1])
        if overlap < _MIN_OVERLAP:
            return None
    previous_from_current = make_transform(make_z_rotation(motion[2]), np.r_[motion[:2], 0])
    return Odometry(
        fixed_from_scene=odometry.fixed_from_scene @ previous_from_current,
        velocity=motion / interval,
        landmarks=landmarks,
        overlap=overlap,
    )


def _convert_to_cells(values: F32 | F64) -> I32:
    return (values / _CELL_SIZE + _GRID_SIZE // 2).astype(np.int32)


class _LandmarkMatcher:
    """Estimates the motion (x, y, yaw) that maps one sweep's landmarks to the previous sweep's."""

    def __init__(self, landmarks: F64, previous_landmarks: F64) -> None:
        self._targets = previous_landmarks
        self._target_tree = KDTree(previous_landmarks, balanced_tree=False)
        self._sources = landmarks[:: len(landmarks) // _MAX_MATCHED_LANDMARKS + 1]
        # The inverse covariance of a landmark's neighbours lets it slide along a wall.
        distances, neighbours = KDTree(landmarks, balanced_tree=False).query(self._sources, k=5)
        offsets = (landmarks[neighbours] - self._sources[:, None]) * (distances < 1.5)[..., None]
        self._precisions = np.linalg.inv(offsets.mT @ offsets / 2 + 0.08**2 * np.eye(2))

    def refine_motion(self, motion: F64) -> tuple[F64, float]:
        """Run iterative closest points from `motion`. Return the result and its overlap."""
        for _ in range(12):
            rotation = make_z_rotation(motion[2])[:2, :2]
            rotated = self._sources @ rotation.T
            distances, matches = self._target_tree.query(rotated + motion[:2])
            residuals = (self._targets[matches] - rotated - motion[:2])[..., None]
            precisions = rotation @ self._precisions @ rotation.T
            weights = (distances < 1.0) / (1 + (residuals.mT @ precisions @ residuals)[:, 0, 0] / 4)
            jacobians = np.tile(np.eye(2, 3), (len(rotated), 1, 1))
            jacobians[:, :, 2] = rotated[:, ::-1] * (-1, 1)
            weighted = weights[:, None, None] * jacobians.mT @ precisions
            hessian = (weighted @ jacobians).sum(axis=0) + np.eye(3)
            step = np.linalg.solve(hessian, (weighted @ residuals).sum(axis=0))[:, 0]
            motion = motion + step
            if np.abs(step * (1, 1, 20)).max() < 0.01:
                break
        return motion, float(np.mean(distances < _MATCH_DISTANCE))

    def search_motion(self, max_distance: float) -> F64:
        """Return the best motion on a grid of yaws and of shifts up to `max_distance` metres."""
        is_empty = np.ones((_GRID_SIZE, _GRID_SIZE), bool)
        is_empty[tuple(_convert_to_cells(self._targets).T)] = False
        distances = distance_transform_edt(is_empty, sampling=_CELL_SIZE)
        likelihoods = np.exp(-0.5 * np.square(distances / 0.3)).astype(np.float32)
        step_count = int(max_distance / _SEARCH_STEP) + 1
        shifts = _SEARCH_STEP * np.arange(-step_count, step_count + 1)
        scores = []
        for yaw in _SEARCH_YAWS:
            rotated = self._sources @ make_z_rotation(yaw)[:2, :2].T
            rows, columns = _convert_to_cells(rotated.T[..., None] + shifts).clip(0, _GRID_SIZE - 1)
            scores.append(likelihoods[rows[:, :, None], columns[:, None]].sum(axis=0))
        yaw_index, *shift_indices = np.unravel_index(np.argmax(scores), np.shape(scores))
        return np.r_[shifts[shift_indices], _SEARCH_YAWS[yaw_index]]

"""Timed poses, and their interpolation at the times of sweeps."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation, Slerp

from lidarsynth.array_types import F64, Bool

_MAX_HOLD_SECONDS = 0.5
"""How far beyond its ends a trajectory still counts as covering a sweep."""


@dataclass(frozen=True, eq=False)
class Trajectory:
    """K poses of one frame in another."""

    stamps: F64
    """(K,) strictly increasing seconds."""
    positions: F64
    """(K, 3) metres."""
    quaternions: F64
    """(K, 4) x, y, z and w."""

    @classmethod
    def from_rows(cls, rows: F64) -> Self:
        """Sort (N, 8) rows of stamp, position and quaternion, and drop those that are invalid."""
        rows = rows[np.isfinite(rows).all(axis=1) & (np.abs(rows[:, 4:]).max(axis=1) > 0.1)]
        # Of rows with one stamp, the last is the one in force.
        rows = rows[::-1][np.unique(rows[::-1, 0], return_index=True)[1]]
        return cls(rows[:, 0], rows[:, 1:4], rows[:, 4:])

    def __len__(self) -> int:
        return len(self.stamps)

    @property
    def is_constant(self) -> bool:
        """Whether all poses are equal."""
        return not (np.ptp(self.positions, axis=0).any() or np.ptp(self.quaternions, axis=0).any())

    def find_covered(self, stamps: F64) -> Bool:
        """Return which of the (T,) `stamps` are within the trajectory's time range."""
        if self.is_constant:
            return np.ones(len(stamps), bool)
        return np.abs(stamps - stamps.clip(self.stamps[0], self.stamps[-1])) <= _MAX_HOLD_SECONDS

    def interpolate_poses(self, stamps: F64) -> F64:
        """Return the (T, 4, 4) poses at `stamps`. Beyond either end, the end's pose is held."""
        stamps = stamps.clip(self.stamps[0], self.stamps[-1])
        positions = np.column_stack([np.interp(stamps, self.stamps, x) for x in self.positions.T])
        if len(self) == 1:
            rotations = Rotation.from_quat(np.repeat(self.quaternions, len(stamps), axis=0))
        else:
            rotations = Slerp(self.stamps, Rotation.from_quat(self.quaternions))(stamps)
        return np.array(RigidTransform.from_components(positions, rotations).as_matrix())


def describe_coverage(is_covered: Bool) -> list[str]:
    """Return a note, to follow the recording's name, if poses do not cover all (T,) sweeps."""
    if is_covered.all():
        return []
    return [
        f"has no pose for {np.count_nonzero(~is_covered)} of its {len(is_covered)} sweeps, which "
        "get the nearest pose in time."
    ]

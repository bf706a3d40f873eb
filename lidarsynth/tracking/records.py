"""The records that the stages of tracking exchange."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, F64, I64, Bool
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Points


@dataclass(frozen=True, eq=False)
class People:
    """M people in one sweep of P points."""

    boxes: F64
    """(M, 7) centre, length, width, height and yaw, in the scene frame."""
    scores: F32
    """(M,) from 0 to 1."""
    point_indices: list[I64]
    """For each person, ascending indices into the sweep's points. They are disjoint."""
    ids: I64 | None = None
    """(M,) track ids; None before tracking."""

    def __len__(self) -> int:
        return len(self.boxes)

    def select_rows(self, rows: I64) -> People:
        """Return the people with these indices."""
        return People(
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            point_indices=[self.point_indices[row] for row in rows],
            ids=None if self.ids is None else self.ids[rows],
        )

    def mask_points(self, point_count: int) -> Bool:
        """Return a (P,) mask of the points that belong to any person."""
        mask = np.zeros(point_count, bool)
        for indices in self.point_indices:
            mask[indices] = True
        return mask


@dataclass(frozen=True, eq=False, kw_only=True)
class Observation:
    """One sweep in the scene frame, and the people in it."""

    index: int
    """The sweep's index among the sweeps of all recordings."""
    recording_index: int
    time: float
    """Seconds from the recording's first sweep."""
    points: Points
    scene_from_sensor: F64
    """(4, 4)."""
    people: People
    is_ground: Bool | None = None
    """(P,) if the detector found the ground."""
    landmarks: F64 | None = None
    """(L, 2) from `find_landmarks`; None if the scene frame is known to be fixed."""
    skipped: SkippedInput | None = None
    """Why the sweep is unreadable, in which case it has no points."""

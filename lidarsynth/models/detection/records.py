"""The result of detection. This module does not import torch."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, I32, Bool
from lidarsynth.shards.records import NO_INSTANCE

DEFAULT_MIN_SCORE = 0.5


@dataclass(frozen=True, eq=False)
class Detections:
    """The M people found in one sweep of P points, by falling score, in the sweep's frame."""

    boxes: F32
    """(M, 7) centre, length, width and height in metres, and the hips' yaw from +x towards +y."""
    scores: F32
    """(M,) the probability that the box is a person."""
    instance: I32
    """(P,) for each point, an index into `boxes`, or -1. Carried things have their carrier's."""
    is_ground: Bool | None = None
    """(P,) whether each point is on the ground."""

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def create_empty(cls, point_count: int, is_ground: Bool | None = None) -> Detections:
        """Return the result for a sweep of `point_count` points that has nobody in it."""
        return cls(
            boxes=np.empty((0, 7), np.float32),
            scores=np.empty(0, np.float32),
            instance=np.full(point_count, NO_INSTANCE, np.int32),
            is_ground=is_ground,
        )

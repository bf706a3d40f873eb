"""`detect_people` for one sweep, and `PersonDetector` for a stream of sweeps."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from lidarsynth.array_types import F32
from lidarsynth.errors import LidarsynthError
from lidarsynth.models.detection.records import DEFAULT_MIN_SCORE, Detections
from lidarsynth.workflows.model_cache import ModelName, load_cached_model

if TYPE_CHECKING:
    from lidarsynth.models.tasks.detection import DetectionTask

_CHECKED_POINT_COUNT = 2000
_MIN_CHECKED_POINT_COUNT = 100


class PersonDetector:
    """A loaded detector. It keeps no state between sweeps, so threads can share it.

    Args:
        model: A run of `train detector`, or the shipped weights.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        LidarsynthError: The model cannot be loaded, or is not a detector.
    """

    def __init__(self, model: ModelName = "detector", device: str = "auto") -> None:
        self.model = load_cached_model(model, device)
        if self.model.task.name != "detector":
            raise LidarsynthError(
                f"{self.model.name} is {self.model.task.name}. Give a run of detector."
            )

    def detect_people(self, points: ArrayLike, min_score: float = DEFAULT_MIN_SCORE) -> Detections:
        """Find the people in one sweep. See the function `detect_people`."""
        if not 0 <= min_score <= 1:
            raise LidarsynthError(f"min_score is {min_score}. Give a probability from 0 to 1.")
        task = cast("DetectionTask", self.model.task)
        return task.detect_people(self.model.network, _convert_sweep(points), min_score)


def detect_people(
    points: ArrayLike,
    model: ModelName = "detector",
    *,
    min_score: float = DEFAULT_MIN_SCORE,
    device: str = "auto",
) -> Detections:
    """Find the people in one sweep.

    Args:
        points: (P, 3) metres, z up, with the sensor at the origin. Further columns are ignored,
            and so are rows that are not finite.
        model: A run of `train detector`, or the shipped weights.
        min_score: The lowest score to return. With 0, every candidate is returned.
        device: auto, cpu, cuda or cuda:N.

    Returns:
        `boxes` (M, 7), `scores` (M,) and `instance` (P,). M is 0 if nobody is found.

    Raises:
        LidarsynthError: `points` is malformed or far from the origin, `min_score` is not from 0
            to 1, or the model is not a detector.
    """
    return PersonDetector(model, device).detect_people(points, min_score)


def _convert_sweep(points: Any) -> F32:
    """Validate `points`, and return its first three columns as contiguous float32."""
    try:
        with np.errstate(over="ignore"):
            xyz = np.asarray(points, np.float32)
    except (TypeError, ValueError) as error:
        raise LidarsynthError("points is not an array of numbers. Give (P, 3) points.") from error
    if not xyz.size:
        return np.empty((0, 3), np.float32)
    if xyz.ndim != 2 or xyz.shape[1] < 3:
        raise LidarsynthError(f"points has shape {xyz.shape}. Give one sweep as (P, 3) points.")
    _check_ranges(xyz[:, :3])
    return np.ascontiguousarray(xyz[:, :3])


def _check_ranges(xyz: F32) -> None:
    """Refuse a sweep in another unit or frame, which would otherwise seem to have nobody in it."""
    from lidarsynth.models.detection.ground import MAX_RANGE

    ranges = abs(xyz[:: max(len(xyz) // _CHECKED_POINT_COUNT, 1)]).max(axis=1)
    ranges = ranges[np.isfinite(ranges) & (ranges > 0)]
    if len(ranges) >= _MIN_CHECKED_POINT_COUNT and np.quantile(ranges, 0.01) > MAX_RANGE:
        raise LidarsynthError(
            f"99% of the points are over {MAX_RANGE:g} m from the origin (median "
            f"{np.median(ranges):,.0f}). Give metres, with the sensor at the origin."
        )

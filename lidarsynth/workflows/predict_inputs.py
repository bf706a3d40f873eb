"""Validating users' arrays of points, and converting them to sequences in metres with z up."""

import logging
import math
from collections import abc
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lidarsynth.array_types import F64
from lidarsynth.errors import LidarsynthError
from lidarsynth.importers.clouds.arrays import is_cloud_stack
from lidarsynth.importers.normalise import (
    check_person_extent,
    convert_to_metres,
    describe_float32_rounding,
)
from lidarsynth.shards.continuity import DEFAULT_RATE
from lidarsynth.shards.records import Frames, Info, Points, Sequence

log = logging.getLogger(__name__)
_MAX_ROW_HEIGHT_RATIO = 0.35
"""The height of one row of an organised cloud, relative to the whole cloud's."""


class NotAPersonError(LidarsynthError):
    """A well-formed array of points cannot be labelled as one person."""


@dataclass(frozen=True, eq=False)
class CloudBatch:
    """T clouds of an array argument, as sequences near the origin."""

    sequences: list[Sequence]
    """One sequence of T frames, or T sequences of one frame."""
    origins: F64
    """(T, 3) the metres that were subtracted from each cloud, with z up."""
    is_person: list[bool]
    """For each cloud, false if it cannot be one person. Its frame is then empty."""
    single_cloud_shape: tuple[int, ...] | None
    """(N,) or (H, W) if the argument was one cloud, and None if it was several."""

    def arrange_point_values(self, values: list[NDArray[Any]]) -> Any:
        """Give each cloud's (N,) `values` the argument's layout, with None for a non-person."""
        if self.single_cloud_shape is not None:
            return values[0].reshape(self.single_cloud_shape)
        return [
            array if is_person else None
            for array, is_person in zip(values, self.is_person, strict=True)
        ]


def convert_clouds(
    points: Any, *, sequence: bool, rate: float | None, up: str, unit: str, invalid_result: str
) -> CloudBatch:
    """Validate and convert the `points` argument of `predict_parts` or `predict_pose`.

    Args:
        points: One (N, 3) or organised (H, W, 3) cloud, a list of clouds, or a (T, N, 3) array.
        sequence: Whether the clouds are one person's frames.
        rate: Their frames a second, or None for the default.
        up: The axis that points up.
        unit: The unit of length.
        invalid_result: What the caller returns for a cloud that cannot be one person.

    Returns:
        The clouds. A warning is logged for each that cannot be one person.

    Raises:
        LidarsynthError: An argument is malformed, or no cloud can be one person.
    """
    if rate is not None and not sequence:
        raise LidarsynthError("rate is for one person's frames. Add sequence=True, or omit it.")
    rate = DEFAULT_RATE if rate is None else rate
    check_rate(rate)

    single_cloud_shape = None
    if not sequence and _is_organised(points, up, unit):
        single_cloud_shape = points.shape[:2]
        clouds = [convert_person_cloud("points", np.concatenate(points), up=up, unit=unit)]
        is_person = [True]
    elif _is_batch(points):
        clouds, is_person = convert_person_clouds(
            {f"points[{index}]": cloud for index, cloud in enumerate(points)},
            up=up,
            unit=unit,
            consequence=f"Its result is {invalid_result}.",
        )
    else:
        clouds, is_person = [convert_person_cloud("points", points, up=up, unit=unit)], [True]
        single_cloud_shape = (len(clouds[0]),)
        if sequence:
            raise LidarsynthError(
                "points is one cloud, but sequence=True needs a list of clouds, one for each frame."
            )
    groups = [clouds] if sequence and clouds else [[cloud] for cloud in clouds]
    results = [build_sequence(frames, rate) for frames in groups]
    return CloudBatch(
        sequences=[built for built, _ in results],
        origins=np.reshape(
            [origin for built, origin in results for _ in range(len(built))], (-1, 3)
        ),
        is_person=is_person,
        single_cloud_shape=single_cloud_shape,
    )


def check_rate(rate: float) -> None:
    """Raise `LidarsynthError` unless `rate` is a positive, finite number of frames a second."""
    if not 0 < rate < math.inf:
        raise LidarsynthError(f"rate is {rate}. Give the frames a second, above 0.")


def convert_person_clouds(
    clouds_by_name: dict[str, Any], *, up: str, unit: str, consequence: str
) -> tuple[list[F64], list[bool]]:
    """Convert several clouds, replacing each that cannot be one person with an empty one.

    Args:
        clouds_by_name: The arrays, by their names in messages.
        up: The axis that points up.
        unit: The unit of length.
        consequence: The last sentence of the warning about such a cloud.

    Returns:
        (N, 3) metres with z up for each cloud, and whether it can be one person.

    Raises:
        LidarsynthError: An array is malformed, or no cloud with points can be one person.
    """
    clouds = []
    errors = {}
    for name, cloud in clouds_by_name.items():
        try:
            clouds.append(convert_person_cloud(name, cloud, up=up, unit=unit))
        except NotAPersonError as error:
            clouds.append(np.empty((0, 3)))
            errors[name] = error
    if errors and not any(map(len, clouds)):
        raise next(iter(errors.values()))
    for message in map(str, errors.values()):
        log.warning("%s %s", message, consequence)
    return clouds, [name not in errors for name in clouds_by_name]


def convert_person_cloud(name: str, cloud: Any, *, up: str, unit: str) -> F64:
    """Validate and convert one cloud.

    Args:
        name: The start of each error message.
        cloud: (N, 3); further columns are ignored.
        up: The axis that points up.
        unit: The unit of length.

    Returns:
        (N, 3) metres with z up. A missing return is NaN.

    Raises:
        LidarsynthError: `cloud` is malformed.
        NotAPersonError: It does not have the size of one person, or has lost its precision.
    """
    try:
        xyz = np.asarray(cloud, np.float64)
    except (TypeError, ValueError) as error:
        raise LidarsynthError(f"{name} is not an array of numbers. Give (N, 3) points.") from error
    if xyz.size and (xyz.ndim != 2 or xyz.shape[1] < 3):
        raise LidarsynthError(f"{name} has shape {xyz.shape}. Give (N, 3) points.")
    xyz = xyz[:, :3] if xyz.size else np.empty((0, 3))
    metres = convert_to_metres(xyz, up, unit)
    if reason := check_person_extent(metres, unit) or describe_float32_rounding(xyz, unit):
        raise NotAPersonError(f"{name} {reason}")
    return metres


def build_sequence(frames: list[F64], rate: float) -> tuple[Sequence, F64]:
    """Join frames, subtracting whole kilometres so that map coordinates fit in float32.

    Args:
        frames: At least one (N, 3) cloud, in metres with z up.
        rate: Frames a second.

    Returns:
        The sequence, and the (3,) metres that were subtracted.
    """
    xyz = np.concatenate(frames)
    finite_xyz = xyz[~np.isnan(xyz[:, 0])]
    origin = np.zeros(3)
    if len(finite_xyz):
        origin = np.partition(finite_xyz, len(finite_xyz) // 2, axis=0)[len(finite_xyz) // 2]
        origin = origin.round(-3)
    sequence = Sequence(
        points=Points((xyz - origin).astype(np.float32)),
        offset=np.cumsum([0, *map(len, frames)]),
        frames=Frames(),
        info=Info("", rate=rate),
    )
    return sequence, origin


def _is_batch(points: Any) -> bool:
    """Test whether `points` holds clouds, rather than the rows of one cloud."""
    is_object_array = isinstance(points, np.ndarray) and points.dtype == object and points.ndim == 1
    if isinstance(points, str) or not (is_object_array or isinstance(points, abc.Sequence)):
        return getattr(points, "ndim", 0) == 3
    for item in points:
        if not hasattr(item, "__len__"):
            return False
        if hasattr(item, "ndim") and item.ndim > 1:
            return True
        if len(item):
            return np.ndim(next(iter(item))) > 0
    return True


def _is_organised(points: Any, up: str, unit: str) -> bool:
    """Test whether a 3-D array is an image of one person, rather than a batch of people."""
    if not isinstance(points, np.ndarray) or points.ndim != 3 or points.dtype.kind not in "fiu":
        return False
    if len(points) < 2 or points.shape[2] < 3 or is_cloud_stack(points):
        return False
    xyz = convert_to_metres(points[..., :3].reshape(-1, 3), up, unit)
    heights = [row[~np.isnan(row)] for row in xyz[:, 2].reshape(points.shape[:2])]
    row_heights = [np.ptp(row) for row in heights if len(row)]
    if not row_heights or check_person_extent(xyz, unit):
        return False
    return bool(np.median(row_heights) < _MAX_ROW_HEIGHT_RATIO * np.ptp(np.concatenate(heights)))

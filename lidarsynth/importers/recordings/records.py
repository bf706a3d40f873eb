"""`Recording` and `Sweep`, which every reader of recordings returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lidarsynth.array_types import F32, F64
from lidarsynth.importers.recordings.points import conform_points
from lidarsynth.shards.continuity import DEFAULT_RATE
from lidarsynth.shards.georeference import ZERO_ORIGIN
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Points

type PointReader = Callable[[range], Iterator[Points | SkippedInput]]
"""From consecutive sweep indices to one result for each. It must be picklable."""

_NO_POINTS = Points(np.empty((0, 3), np.float32))


@dataclass(frozen=True, eq=False)
class Sweep:
    """One whole sweep of a recording."""

    points: Points
    """Finite points in the sensor frame: metres, z up, the origin at the sensor."""
    time: float
    """Seconds from the recording's first sweep."""
    world_from_sensor: F64 | None
    """(4, 4) the sensor's pose, if the recording has poses."""
    name: str
    """The file's stem, or the message's stamp in seconds."""
    skipped: SkippedInput | None = None
    """Why the sweep is unreadable, in which case `points` is empty."""


@dataclass(frozen=True, eq=False)
class Recording:
    """The index of T consecutive sweeps of one sensor. It holds no points and no open file."""

    source: str
    """The recording's name, for `Info.source`."""
    identity: str
    """Text that changes when the sweeps do, but not when the files are moved."""
    names: list[str]
    """(T,) the values of `Sweep.name`."""
    times: F64
    """(T,) strictly increasing seconds from the first sweep."""
    read_points: PointReader
    point_fields: tuple[str, ...] = ()
    """The fields of `Points`, besides `xyz`, that every sweep has."""
    max_point_count: int = 0
    """An estimate of the points in the largest sweep."""
    poses: F64 | None = None
    """(T, 4, 4) `world_from_sensor`, with the world's origin at `origin`."""
    origin: tuple[float, ...] = ZERO_ORIGIN
    """(3,) metres to add to world coordinates, to get those of the recording's own poses."""
    start_time: float = 0.0
    """The first sweep's timestamp in seconds, on the recording's own clock."""
    sensor_from_file: F32 | None = None
    """(3, 3) the rotation and scale from the stored axes and unit; None for the identity."""
    notes: list[str] = field(default_factory=list)
    """One line for each defect of the recording, such as truncation. The caller prints them."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def rate(self) -> float:
        """Sweeps a second, from the median interval."""
        if len(self) < 2:
            return DEFAULT_RATE
        # A float64 Unix time is rounded to 0.2 microseconds.
        return round(float(1 / np.median(np.diff(self.times))), 3)

    def read_sweeps(self, start: int = 0, stop: int | None = None) -> Iterator[Sweep]:
        """Read sweeps one at a time. The cost does not depend on `start`.

        Args:
            start: The index of the first sweep.
            stop: The index after the last sweep. By default, the recording's length.

        Yields:
            One sweep for each index. An unreadable sweep has no points, and sets `skipped`.
        """
        indices = range(len(self))[start:stop]
        for index, result in zip(indices, self.read_points(indices), strict=True):
            points = result if isinstance(result, Points) else _NO_POINTS
            yield Sweep(
                points=conform_points(points, self.point_fields, self.sensor_from_file),
                time=float(self.times[index]),
                world_from_sensor=None if self.poses is None else self.poses[index],
                name=self.names[index],
                skipped=result if isinstance(result, SkippedInput) else None,
            )

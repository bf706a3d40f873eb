"""The steps that turn any reader's index into a `Recording`."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.normalise import UNITS, UP_AXES, get_up_axis_rotation
from lidarsynth.importers.recordings.options import RecordingOptions
from lidarsynth.importers.recordings.points import MEASURED_FIELDS
from lidarsynth.importers.recordings.records import PointReader, Recording
from lidarsynth.importers.recordings.timestamps import Timeline
from lidarsynth.shards.georeference import ZERO_ORIGIN
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Points

_SAMPLED_SWEEPS = 3
_MAX_MEDIAN_RANGE = 150.0
"""Metres. A street sweep's is about 10."""
_MIN_UPRIGHT_COSINE = 0.5
"""A sensor that is tilted by up to 60 degrees keeps its own axes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SweepIndex:
    """What a reader found. All per-sweep values are in the order of `timeline`."""

    path: Path
    """The file or directory, for messages."""
    source: str
    fingerprint: str
    """Text that changes when the stored points do."""
    timeline: Timeline
    read_points: PointReader
    names: list[str] | None = None
    """By default, the stamps."""
    poses: F64 | None = None
    """(T, 4, 4) from the stored axes to a z-up world, in metres."""
    default_up: str = "z"
    """The stored axis that points up, unless `poses` or an option gives another."""
    notes: list[str] = field(default_factory=list)
    """Defects, each to follow `path`."""


def assemble_recording(index: SweepIndex, options: RecordingOptions) -> Recording:
    """Choose a recording's axes, origin and fields.

    Args:
        index: The reader's result.
        options: The user's options.

    Returns:
        The recording.

    Raises:
        InvalidFileError: No sweep is readable, or the points are not around the sensor.
    """
    timeline = index.timeline
    samples = _sample_sweeps(index)
    if samples:
        _check_range(index.path, samples[0], options.unit)
    rotation = get_up_axis_rotation(options.up or _choose_up_axis(index))
    sensor_from_file = (rotation * UNITS[options.unit]).astype(np.float32)
    poses = None
    origin: tuple[float, ...] = ZERO_ORIGIN
    if index.poses is not None:
        poses = index.poses.copy()
        origin = tuple(poses[0, :3, 3].tolist())
        poses[:, :3, 3] -= origin
        poses[:, :3, :3] = poses[:, :3, :3] @ rotation.T
    digest = hashlib.sha256(f"{index.source} {index.fingerprint} {origin}".encode())
    for array in (timeline.stamps, timeline.times, sensor_from_file, poses):
        digest.update(b"" if array is None else array.tobytes())
    sampled_fields = {name for points in samples for name in points.get_columns()}
    return Recording(
        source=index.source,
        identity=digest.hexdigest(),
        names=index.names or [f"{stamp:.6f}" for stamp in timeline.stamps.tolist()],
        times=timeline.times,
        read_points=index.read_points,
        point_fields=tuple(name for name in MEASURED_FIELDS if name in sampled_fields),
        max_point_count=max(map(len, samples), default=0),
        poses=poses,
        origin=origin,
        start_time=float(timeline.stamps[0]),
        sensor_from_file=None if (sensor_from_file == np.eye(3)).all() else sensor_from_file,
        notes=[f"{index.path} {note}" for note in (*index.notes, *timeline.notes)],
    )


def _sample_sweeps(index: SweepIndex) -> list[Points]:
    """Read the first sweeps that have points, or raise the first error if none is readable."""
    samples = []
    errors: list[SkippedInput] = []
    sweep_count = len(index.timeline.times)
    for result in index.read_points(range(sweep_count)):
        if isinstance(result, SkippedInput):
            errors.append(result)
        elif len(result):
            samples.append(result)
        if len(samples) == _SAMPLED_SWEEPS:
            break
    if len(errors) == sweep_count:
        raise InvalidFileError(errors[0].path, errors[0].reason)
    return samples


def _check_range(path: Path, points: Points, unit: str) -> None:
    median_range = UNITS[unit] * float(np.median(np.linalg.norm(points.xyz[::16], axis=1)))
    if median_range > _MAX_MEDIAN_RANGE:
        raise InvalidFileError(
            path,
            f"has points at a median of {median_range:,.0f} m from the origin. Give --unit if they "
            "are not in metres; if they are map coordinates, save them in the sensor's frame.",
        )


def _choose_up_axis(index: SweepIndex) -> str:
    """Return the stored axis that is nearest to vertical, as for a camera or an inverted sensor."""
    if index.poses is None:
        return index.default_up
    vertical = index.poses[:, 2, :3].mean(axis=0)
    if get_up_axis_rotation(index.default_up)[2] @ vertical > _MIN_UPRIGHT_COSINE:
        return index.default_up
    return max(UP_AXES, key=lambda axis: float(get_up_axis_rotation(axis)[2] @ vertical))

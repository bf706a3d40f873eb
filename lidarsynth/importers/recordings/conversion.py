"""Conversion of recordings to a scene dataset that has no labels."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lidarsynth.importers.recordings.datasets import describe_recordings
from lidarsynth.importers.recordings.points import transform_points
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.jobs.conversion import Conversion
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Frames, Info, Instances, Points, Sequence

_MAX_SEQUENCE_POINTS = 3_000_000
_MAX_SEQUENCE_SWEEPS = 100
_BYTES_PER_POINT = 22
"""With ring, time and intensity."""


class SweepRange(NamedTuple):
    """The sweeps of one sequence."""

    recording_index: int
    start: int
    stop: int


def create_recording_conversion(recordings: list[Recording]) -> Conversion[SweepRange]:
    """Plan the import of recordings, as consecutive sequences that each fit in memory.

    Args:
        recordings: The result of `open_recordings`.

    Returns:
        A conversion with one item for each sequence.
    """
    items = []
    sizes = []
    for index, recording in enumerate(recordings):
        point_count = max(recording.max_point_count, 1)
        length = min(max(_MAX_SEQUENCE_POINTS // point_count, 1), _MAX_SEQUENCE_SWEEPS)
        for start in range(0, len(recording), length):
            stop = min(start + length, len(recording))
            items.append(SweepRange(index, start, stop))
            sizes.append((stop - start) * point_count * _BYTES_PER_POINT)
    return Conversion(
        items=items,
        sizes=sizes,
        read=partial(_read_sequence, recordings),
        identity=" ".join(recording.identity for recording in recordings),
        unit="sequence",
        marks=describe_recordings(recordings),
        notes=[note for recording in recordings for note in recording.notes],
    )


def _read_sequence(
    recordings: list[Recording], item: SweepRange
) -> Iterator[Sequence | SkippedInput]:
    recording = recordings[item.recording_index]
    frames = []
    for sweep in recording.read_sweeps(item.start, item.stop):
        if sweep.skipped:
            yield sweep.skipped
        pose = sweep.world_from_sensor
        frames.append(sweep.points if pose is None else transform_points(sweep.points, pose))
    rows = slice(item.start, item.stop)
    poses = None if recording.poses is None else recording.poses[rows].astype(np.float32)
    no_rows = np.empty(0, np.int32)
    yield Sequence(
        points=Points.concatenate(frames),
        offset=np.cumsum([0, *map(len, frames)]),
        frames=Frames(time=recording.times[rows], sensor_pose=poses),
        info=Info(recording.source, rate=recording.rate),
        instances=Instances(id=no_rows, point_count=no_rows, box=np.empty((0, 7), np.float32)),
        instance_offset=np.zeros(len(frames) + 1, np.int64),
    )

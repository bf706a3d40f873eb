"""Scene datasets as recordings, and the attributes that mark a dataset of recordings."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.recordings.points import MEASURED_FIELDS, transform_points
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.shards.continuity import DEFAULT_RATE
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.georeference import Georeference, encode_georeferences
from lidarsynth.shards.recording_parts import count_preceding_frames, get_start_times
from lidarsynth.shards.records import FieldAttributes, Points


@dataclass(frozen=True, eq=False)
class _DatasetSweepReader:
    dataset: Dataset
    first_frame: int

    def __call__(self, indices: range) -> Iterator[Points]:
        for index in indices:
            frame = self.dataset.frames[self.first_frame + index]
            if frame.sensor_pose is None:
                yield frame.points
            else:
                sensor_from_scene = np.linalg.inv(frame.sensor_pose.astype(np.float64))
                yield transform_points(frame.points, sensor_from_scene)


def describe_recordings(recordings: list[Recording]) -> FieldAttributes:
    """Return the field attributes of a dataset that holds `recordings`.

    They have each source's first timestamp, and the position that its poses count from.
    """
    start_times = {recording.source: recording.start_time for recording in recordings}
    georeferences = {recording.source: Georeference(recording.origin) for recording in recordings}
    attributes: FieldAttributes = {"frames/time": {"start_times": json.dumps(start_times)}}
    return attributes | encode_georeferences(georeferences)


def open_dataset_recordings(path: Path) -> list[Recording]:
    """Open the sweeps of a scene dataset, without their labels.

    Args:
        path: The dataset, or one shard.

    Returns:
        One recording for each sequence, or for each recording that was divided into sequences.

    Raises:
        LidarsynthError: The dataset is damaged or unfinished, or does not hold whole sweeps.
    """
    dataset = Dataset(path)
    if not dataset.is_scene:
        reason = "holds one person a sequence, not whole sweeps. Predict on it without --detect."
        raise InvalidFileError(path, reason)
    start_times = get_start_times(dataset)
    times = _read_frame_field(dataset, "frames/time")
    poses = _read_frame_field(dataset, "frames/sensor_pose")
    point_counts = np.concatenate([np.diff(shard.frame_offset) for shard in dataset.shards])
    point_fields = tuple(name for name in MEASURED_FIELDS if f"points/{name}" in dataset.fields)
    digest = dataset.digest
    recordings = []
    for source, frames in _find_frame_ranges(dataset).items():
        frame_count = frames.stop - frames.start
        stamps = np.arange(frame_count) / DEFAULT_RATE if times is None else times[frames]
        recordings.append(
            Recording(
                source=source,
                identity=f"{digest} {frames.start}",
                names=[f"{index:06d}" for index in range(frame_count)],
                times=stamps - stamps[0],
                read_points=_DatasetSweepReader(dataset, frames.start),
                point_fields=point_fields,
                max_point_count=int(point_counts[frames].max()),
                poses=None if poses is None else poses[frames],
                origin=dataset.georeferences.get(source, Georeference()).origin,
                start_time=start_times.get(source, 0.0) + float(stamps[0]),
            )
        )
    return recordings


def _read_frame_field(dataset: Dataset, name: str) -> F64 | None:
    if name not in dataset.fields:
        return None
    columns = [shard.read_fields(name)[name] for shard in dataset.shards]
    return np.concatenate(columns, dtype=np.float64)


def _find_frame_ranges(dataset: Dataset) -> dict[str, slice]:
    """Return each recording's frames by a unique source, joining the sequences of a long one."""
    ranges = {}
    source = ""
    stop = 0
    rows = zip(dataset.infos, dataset.lengths, count_preceding_frames(dataset), strict=True)
    for index, (info, length, preceding_count) in enumerate(rows):
        if not preceding_count:
            source = f"{info.source}#{index}" if info.source in ranges else info.source
        ranges[source] = slice(stop - preceding_count, stop + length)
        stop += length
    return {source: frames for source, frames in ranges.items() if frames.stop > frames.start}

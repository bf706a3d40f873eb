"""Directories of point-cloud files, one sweep a file."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F64, I64
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.clouds.files import SUFFIXES, read_cloud_file
from lidarsynth.importers.clouds.frame_names import get_name_pattern, sort_naturally
from lidarsynth.importers.clouds.frame_numbers import parse_name_fields
from lidarsynth.importers.clouds.tracks import Track, find_tracks
from lidarsynth.importers.normalise import UNITS
from lidarsynth.importers.recordings import sidecars
from lidarsynth.importers.recordings.assembly import SweepIndex
from lidarsynth.importers.recordings.exports import find_exported_sequence, read_exported_poses
from lidarsynth.importers.recordings.options import RecordingOptions
from lidarsynth.importers.recordings.ouster import read_csv_stamp
from lidarsynth.importers.recordings.points import find_returns, transform_points
from lidarsynth.importers.recordings.timestamps import create_timeline
from lidarsynth.importers.recordings.trajectories import Trajectory, describe_coverage
from lidarsynth.io.checks import compute_file_checksum, read_header_bytes
from lidarsynth.shards.continuity import DEFAULT_RATE
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Points

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _FileSweepReader:
    files: list[Path]
    options: RecordingOptions
    stored_poses: F64 | None = None
    """(T, 4, 4) for files whose points are in the world frame."""

    def __call__(self, indices: range) -> Iterator[Points | SkippedInput]:
        for index in indices:
            try:
                points = _read_sweep_file(self.files[index], self.options)
            except InvalidFileError as error:
                yield SkippedInput(path=escape_name(error.path), reason=error.reason)
                continue
            if self.stored_poses is not None:
                points = transform_points(points, np.linalg.inv(self.stored_poses[index]))
            yield points


def escape_name(name: str) -> str:
    """Escape the bytes of a file name that are not valid UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def index_sweep_file(path: Path, options: RecordingOptions) -> SweepIndex:
    """Index one point-cloud file as a recording of one sweep."""
    read_header_bytes(path)
    return SweepIndex(
        path=path,
        source=escape_name(path.name),
        fingerprint=repr([compute_file_checksum(path), options.bin_columns]),
        timeline=create_timeline(np.zeros(1)),
        read_points=_FileSweepReader([path], options),
        names=[escape_name(path.stem)],
    )


def index_directory(files: list[Path], source: str, options: RecordingOptions) -> list[SweepIndex]:
    """Index the point-cloud files of one directory.

    Args:
        files: The files.
        source: The directory's name as a recording.
        options: The user's options.

    Returns:
        One index for each series of names, as for left_0001 and right_0001.

    Raises:
        InvalidFileError: A file of times or poses is invalid or does not match the sweeps.
    """
    sweep_files = _select_sweep_files(files)
    notes = []
    if other_files := sorted(set(files) - set(sweep_files)):
        notes.append(
            f"has files that are not named as its sweeps are, such as {other_files[0].name}. "
            f"They are left out ({len(other_files)})."
        )
    rate = options.rate or DEFAULT_RATE
    tracks = find_tracks(sweep_files, rate, partial(_load_coordinates, options))
    indices = [_index_track(track, source, options) for track in tracks]
    indices[0].notes.extend(notes)
    if len(indices) == 1:
        return indices
    return [
        replace(index, source=f"{source}/{escape_name(track.name)}")
        for index, track in zip(indices, tracks, strict=True)
    ]


def _select_sweep_files(files: list[Path]) -> list[Path]:
    """Keep the numbered files of the most common format, in natural order."""
    numbered_files = [file for file in files if "*" in get_name_pattern(file)]
    if 2 * len(numbered_files) > len(files):
        files = numbered_files
    counts = Counter(file.suffix.lower() for file in files)
    suffix = max(SUFFIXES, key=lambda suffix: counts[suffix])
    return sort_naturally(file for file in files if file.suffix.lower() == suffix)


def _index_track(track: Track, source: str, options: RecordingOptions) -> SweepIndex:
    files = track.files
    directory = files[0].parent
    name_stamps, frame_numbers = _parse_names(files)
    match_rows = partial(sidecars.match_rows, frame_numbers=frame_numbers, sweep_count=len(files))
    notes = []
    stamps = name_stamps if name_stamps is not None else _read_ouster_stamps(files)
    poses = stored_poses = None
    if exported := find_exported_sequence(directory):
        if exported.times is not None:
            stamps = exported.times[match_rows(directory.parent, len(exported.times))]
        poses = stored_poses = read_exported_poses(files)
        if exported.lacks_poses:
            notes.append("was exported without its sensor poses. Export it as kitti or npz.")
    if times_path := sidecars.find_times_file(directory):
        log.info("Reading the times of %s from %s.", directory, times_path)
        times = sidecars.read_times(times_path)
        stamps = times[match_rows(times_path, len(times))]
    if poses_path := sidecars.find_poses_file(directory):
        log.info("Reading the poses of %s from %s.", directory, poses_path)
        content = sidecars.read_poses(poses_path, directory)
        if not isinstance(content, Trajectory):
            poses = content[match_rows(poses_path, len(content))]
        else:
            if stamps is None:
                stamps = content.stamps[match_rows(poses_path, len(content))]
            poses, pose_notes = _sample_trajectory(poses_path, content, stamps)
            notes += pose_notes
    if stamps is None:
        stamps = np.array(track.times)
        if options.rate is None and len(files) > 1:
            notes.append(f"has no timestamps, so {track.rate:g} Hz is assumed. Check --rate.")
    timeline = create_timeline(stamps, rate=options.rate)
    order = timeline.indices
    files = [files[index] for index in order]
    checksums = [(file.name, compute_file_checksum(file)) for file in files]
    return SweepIndex(
        path=directory,
        source=source,
        fingerprint=repr([checksums, options.bin_columns]),
        timeline=timeline,
        read_points=_FileSweepReader(
            files, options, None if stored_poses is None else stored_poses[order]
        ),
        names=[escape_name(file.stem) for file in files],
        poses=None if poses is None else poses[order],
        notes=notes,
    )


def _parse_names(files: list[Path]) -> tuple[F64 | None, I64 | None]:
    """Return the (T,) timestamps and the (T,) frame numbers in the names, where there are any."""
    fields = [field for field in parse_name_fields(files)[0] if field.distinct_count == len(files)]
    stamps = [np.array(field.values, np.float64) for field in fields if field.is_timestamp]
    numbers = [
        np.array(field.values, np.int64)
        for field in fields
        if not field.is_timestamp and max(field.values) < 2**31
    ]
    return (stamps[0] if stamps else None), (numbers[-1] if numbers else None)


def _read_ouster_stamps(files: list[Path]) -> F64 | None:
    if files[0].suffix != ".csv" or read_csv_stamp(files[0]) is None:
        return None
    stamps = [read_csv_stamp(file) for file in files]
    return None if None in stamps else np.array(stamps)


def _sample_trajectory(path: Path, trajectory: Trajectory, stamps: F64) -> tuple[F64, list[str]]:
    """Return the (T, 4, 4) poses at `stamps`, or by row if the clocks differ; and notes."""
    is_covered = trajectory.find_covered(stamps)
    if len(trajectory) == len(stamps) and not is_covered.all():
        return trajectory.interpolate_poses(trajectory.stamps), []
    if not is_covered.any():
        raise InvalidFileError(
            path,
            f"has poses from {trajectory.stamps[0]:.3f} to {trajectory.stamps[-1]:.3f} s, but the "
            f"sweeps start at {stamps[0]:.3f} s. Use one clock for both, or remove the file.",
        )
    return trajectory.interpolate_poses(stamps), describe_coverage(is_covered)


def _read_sweep_file(path: Path, options: RecordingOptions) -> Points:
    """Read a file's returns, in its own axes and in `options.unit`."""
    cloud = read_cloud_file(path, options.bin_columns)
    xyz = cloud.xyz
    if cloud.metres_per_unit:
        xyz = xyz * (cloud.metres_per_unit / UNITS[options.unit])
    with np.errstate(over="ignore"):
        xyz32 = xyz.astype(np.float32)
    points = Points(xyz32, intensity=cloud.intensity, rgb=cloud.rgb, rgb_valid=cloud.rgb_valid)
    rows = find_returns(*xyz32.T)
    return points if len(rows) == len(points) else points.take(rows)


def _load_coordinates(options: RecordingOptions, path: Path) -> F64:
    try:
        return _read_sweep_file(path, options).xyz.astype(np.float64)
    except InvalidFileError:
        return np.empty((0, 3))

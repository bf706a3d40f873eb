"""Opening the recordings at a path, with the reader that each one's name selects."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lidarsynth.config.validation import validate_settings
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.clouds.files import SIDECAR_NAMES, SUFFIXES, TEXT_SUFFIXES
from lidarsynth.importers.clouds.frame_names import get_directory_sort_key
from lidarsynth.importers.recording_files import (
    BAG_SUFFIXES,
    OSF_SUFFIX,
    PCAP_SUFFIXES,
    is_recording_file,
)
from lidarsynth.importers.recordings.assembly import SweepIndex, assemble_recording
from lidarsynth.importers.recordings.datasets import open_dataset_recordings
from lidarsynth.importers.recordings.directories import (
    escape_name,
    index_directory,
    index_sweep_file,
)
from lidarsynth.importers.recordings.exports import check_export_format
from lidarsynth.importers.recordings.options import RecordingOptions
from lidarsynth.importers.recordings.ouster import format_conversion_hint
from lidarsynth.importers.recordings.pcap import index_pcap
from lidarsynth.importers.recordings.points import MEASURED_FIELDS
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.importers.recordings.ros.bags import index_bag
from lidarsynth.importers.recordings.ros.files import METADATA_NAME, group_split_bags
from lidarsynth.importers.recordings.sidecars import POSES_NAMES, TIMES_NAMES
from lidarsynth.io.paths import walk_files
from lidarsynth.shards.dataset import is_dataset

_INPUT_HINT = (
    "Give a .bag, .mcap, .db3 or .pcap file, a ROS 2 bag's directory, or sweeps in "
    f"{' '.join(SUFFIXES)} files."
)
_NON_SWEEP_NAMES = {*SIDECAR_NAMES, *POSES_NAMES, *TIMES_NAMES}


def open_recording(path: str | Path, topic: str | None = None, **options: Any) -> Recording:
    """Index one recording, whose sweeps can then be read in constant memory.

    Args:
        path: A ROS 1 or ROS 2 bag, an MCAP file, a Velodyne capture, a directory of sweeps, one
            sweep's file, or a scene dataset.
        topic: The topic of a bag, or the ADDRESS:PORT of a capture, that has several.
        **options: `rate`, `up`, `unit` and `bin_columns`, as for `import_recording`.

    Returns:
        The recording. Its `notes` describe any defect, such as truncation.

    Raises:
        LidarsynthError: An option is invalid, or `path` holds no readable recording or several.
    """
    recordings = open_recordings(path, topic, **options)
    if len(recordings) > 1:
        sources = ", ".join(recording.source for recording in recordings[:3])
        reason = f"holds {len(recordings)} recordings, such as {sources}. Give one of them."
        raise InvalidFileError(path, reason)
    return recordings[0]


def open_recordings(path: str | Path, topic: str | None = None, **options: Any) -> list[Recording]:
    """Index all the recordings at a path.

    Args:
        path: As for `open_recording`, or a directory tree of such inputs.
        topic: As for `open_recording`.
        **options: As for `open_recording`.

    Returns:
        One or more recordings. All have the same point fields, and all or none have poses.

    Raises:
        LidarsynthError: An option is invalid, or a recording is unreadable.
    """
    path = Path(path)
    settings = validate_settings(RecordingOptions, {"topic": topic, **options}, path)
    if not path.exists():
        raise InvalidFileError(path, "does not exist. Check the path.")
    if path.name == METADATA_NAME:
        path = path.parent
    if is_dataset(path):
        _reject_topic(path, settings)
        if settings.up not in (None, "z") or settings.unit != "m":
            raise InvalidFileError(path, "is in metres with z up. Leave out --up and --unit.")
        return open_dataset_recordings(path)
    if path.is_dir():
        indices = _index_tree(path, settings)
    elif is_recording_file(path):
        indices = [_index_recording_files([path], escape_name(path.name), settings)]
    elif path.suffix.lower() in SUFFIXES:
        _reject_topic(path, settings)
        indices = [index_sweep_file(path, settings)]
    else:
        raise InvalidFileError(path, f"is not a recording. {_INPUT_HINT}")
    return _unify_fields([assemble_recording(index, settings) for index in indices])


def _index_tree(root: Path, options: RecordingOptions) -> list[SweepIndex]:
    """Index the bags and captures below `root` or, if there is none, its directories of sweeps."""
    check_export_format(root)
    files = list(walk_files(root))
    indices = []
    for directory, paths in _group_by_directory(root, list(filter(is_recording_file, files))):
        bag_paths = [path for path in paths if path.name.lower().endswith(BAG_SUFFIXES)]
        groups = group_split_bags(bag_paths) + [[path] for path in paths if path not in bag_paths]
        for group in groups:
            name = directory if len(groups) == 1 else directory / group[0].name
            indices.append(_index_recording_files(group, _format_source(root, name), options))
    if indices:
        return indices
    clouds = [
        file
        for file in files
        if file.suffix.lower() in SUFFIXES and file.name.lower() not in _NON_SWEEP_NAMES
    ]
    if not clouds:
        raise InvalidFileError(root, f"holds no recording. {_INPUT_HINT}")
    _reject_topic(root, options)
    # Beside binary clouds, text files are labels, calibrations and the like.
    binary_clouds = [file for file in clouds if file.suffix.lower() not in TEXT_SUFFIXES]
    return [
        index
        for directory, paths in _group_by_directory(root, binary_clouds or clouds)
        for index in index_directory(paths, _format_source(root, directory), options)
    ]


def _index_recording_files(paths: list[Path], source: str, options: RecordingOptions) -> SweepIndex:
    suffix = paths[0].suffix.lower()
    if suffix == OSF_SUFFIX:
        reason = f"is an Ouster OSF file, which is not read: {format_conversion_hint(paths[0])}"
        raise InvalidFileError(paths[0], reason)
    if suffix in PCAP_SUFFIXES:
        return index_pcap(paths[0], source, options)
    return index_bag(paths, source, options)


def _group_by_directory(root: Path, files: list[Path]) -> list[tuple[Path, list[Path]]]:
    """Return each directory, relative to `root` and in natural order, with its files."""
    groups = defaultdict(list)
    for file in files:
        groups[file.parent.relative_to(root)].append(file)
    return sorted(groups.items(), key=lambda group: get_directory_sort_key(group[0]))


def _format_source(root: Path, relative_path: Path) -> str:
    return escape_name(relative_path.as_posix() if relative_path.parts else root.resolve().name)


def _reject_topic(path: Path, options: RecordingOptions) -> None:
    if options.topic is not None:
        raise InvalidFileError(path, "is not a bag, so it has no topics. Leave out --topic.")


def _unify_fields(recordings: list[Recording]) -> list[Recording]:
    """Give all recordings the fields that any has, because a dataset's fields are uniform."""
    field_names = {name for recording in recordings for name in recording.point_fields}
    point_fields = tuple(name for name in MEASURED_FIELDS if name in field_names)
    has_poses = any(recording.poses is not None for recording in recordings)
    unified = []
    for recording in recordings:
        poses = recording.poses
        if has_poses and poses is None:
            poses = np.tile(np.eye(4), (len(recording), 1, 1))
        unified.append(replace(recording, point_fields=point_fields, poses=poses))
    return unified

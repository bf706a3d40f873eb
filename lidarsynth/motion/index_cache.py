"""A cache of validated motion files, so that a large collection is read in full only once."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lidarsynth import __version__
from lidarsynth.config.scan import ScanSettings
from lidarsynth.errors import InvalidFileError, LidarsynthError
from lidarsynth.io.atomic import write_atomically
from lidarsynth.io.cache import get_cache_directory
from lidarsynth.motion.discovery import MotionFile
from lidarsynth.motion.filetypes import MOTION_KINDS
from lidarsynth.motion.sources import MotionSource, ReadOptions
from lidarsynth.randomness import stable_hash

log = logging.getLogger(__name__)
_SOURCE_SETTINGS = {
    *MOTION_KINDS,
    "rate_overrides",
    "up_axis",
    "motion_unit",
    "bvh_joints",
    "subject_pattern",
}
"""The settings that determine the list of sources."""
_INDEX_VERSION = 1
"""Increment it when indexing gives other sources for the same files and settings."""
_UNSTORED_FIELDS = ("path", "options", "procedural")

type _IndexResult = tuple[list[MotionSource], list[InvalidFileError]]


def compute_index_key(settings: ScanSettings) -> str:
    """Return a digest of the release and of the settings that determine the list of sources."""
    values = settings.model_dump_json(include=_SOURCE_SETTINGS)
    return f"{stable_hash(__version__, _INDEX_VERSION, values):032x}"


def map_with_cache(
    settings: ScanSettings,
    index_files: Callable[[list[MotionFile]], _IndexResult],
    batches: list[list[MotionFile]],
) -> Iterator[_IndexResult]:
    """Index only the files that are new, modified or invalid. It is a `MapFunction`.

    Args:
        settings: The settings that `index_files` uses.
        index_files: Reads and validates files.
        batches: The files.

    Yields:
        The sources and the errors of each file.
    """
    path = get_cache_directory() / "motions" / f"{compute_index_key(settings)}.json"
    options = ReadOptions.from_settings(settings)
    stored_entries = _read_entries(path)
    entries = {}
    for motion_file in (motion_file for batch in batches for motion_file in batch):
        key = _compute_file_key(motion_file)
        if key in stored_entries:
            entries[key] = stored_entries[key]
            yield [_decode_source(row, motion_file, options) for row in entries[key]], []
            continue
        sources, errors = index_files([motion_file])
        if not errors:
            entries[key] = [_encode_source(source) for source in sources]
        yield sources, errors
    if entries.keys() != stored_entries.keys():
        _write_entries(path, entries)


def _compute_file_key(motion_file: MotionFile) -> str:
    """Hash the file's names, size and timestamps. A copy can preserve mtime, but not ctime."""
    signature: tuple[int, ...] = ()
    with suppress(OSError):
        status = motion_file.path.stat()
        signature = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return f"{stable_hash(repr(motion_file), *signature):032x}"


def _encode_source(source: MotionSource) -> dict[str, Any]:
    return {name: value for name, value in asdict(source).items() if name not in _UNSTORED_FIELDS}


def _decode_source(
    row: dict[str, Any], motion_file: MotionFile, options: ReadOptions
) -> MotionSource:
    fields: dict[str, Any] = row | {"file_signature": tuple(row["file_signature"])}
    return MotionSource(**fields, path=motion_file.path, options=options)


def _read_entries(path: Path) -> dict[str, list[dict[str, Any]]]:
    """Return the sources by file key; none if the cache is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, TypeError, ValueError:
        return {}


def _write_entries(path: Path, entries: dict[str, list[dict[str, Any]]]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as file:
            file.write(json.dumps(entries).encode())
    except OSError, LidarsynthError:
        log.warning(
            "%s cannot be written, so each run reads every motion file. Set LIDARSYNTH_CACHE to a "
            "writable directory.",
            path,
        )

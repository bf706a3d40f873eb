"""Atomic creation of an export's directory."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lidarsynth.errors import LidarsynthError
from lidarsynth.io.locks import LOCK_NAME, lock_directory
from lidarsynth.report.exporting.base import EncodedFiles

INDEX_NAME = "index.json"
_STAGING_NAME = ".export.partial"
_APPEND_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


def write_files(directory: Path, files: EncodedFiles) -> None:
    """Append each of `files` to its path below `directory`, creating parent directories."""
    for name, data in files:
        try:
            _append_to_file(f"{directory}/{name}", data)
        except FileNotFoundError:
            (directory / name).parent.mkdir(parents=True)
            _append_to_file(f"{directory}/{name}", data)


def _append_to_file(path: str, data: bytes) -> None:
    """Write without `Path` and buffering, which cost as much as the system calls."""
    descriptor = os.open(path, _APPEND_FLAGS, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


@contextmanager
def stage_export(output_directory: Path) -> Iterator[Path]:
    """Yield a hidden subdirectory. On success, move its contents up, the index last.

    Args:
        output_directory: A new or empty directory.

    Yields:
        The directory to write to.

    Raises:
        LidarsynthError: If `output_directory` is not empty, or a write fails.
    """
    staging_directory = output_directory / _STAGING_NAME
    try:
        _check_empty(output_directory)
        with lock_directory(output_directory):
            # Check again under the lock, when no other export can be moving its files.
            for name in _check_empty(output_directory):
                _remove_path(output_directory / name)
            staging_directory.mkdir()
            try:
                yield staging_directory
                names = sorted(
                    path.name for path in staging_directory.iterdir() if path.name != INDEX_NAME
                )
                for name in [*names, INDEX_NAME]:
                    (staging_directory / name).rename(output_directory / name)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    except OSError as error:
        raise LidarsynthError(
            f"Cannot export to {output_directory} ({error.strerror}). "
            "Fix that, or choose another directory."
        ) from error


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _check_empty(output_directory: Path) -> list[str]:
    """Refuse a directory with anything but an interrupted export's files; return their names."""
    leftover_names = [_STAGING_NAME]
    with suppress(OSError, ValueError, KeyError):
        index = json.loads((output_directory / _STAGING_NAME / INDEX_NAME).read_text())
        directories = {entry["folder"].partition("/")[0] for entry in index["sequences"]} - {""}
        leftover_names = [*directories, *index.get("other_files", ()), _STAGING_NAME]
    existing_names = (
        {path.name for path in output_directory.iterdir()} if output_directory.is_dir() else set()
    )
    if output_directory.is_file() or existing_names - {*leftover_names, LOCK_NAME}:
        raise LidarsynthError(
            f"{output_directory} is not an empty directory. Choose a new or empty one."
        )
    return [name for name in leftover_names if name in existing_names]

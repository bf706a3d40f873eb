"""The files of a bag: opening them, and finding the parts of a split bag."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from compression import zstd
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import yaml

from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.recordings.ros.bag_storage import BagStorage
from lidarsynth.importers.recordings.ros.mcap_storage import McapStorage
from lidarsynth.importers.recordings.ros.sqlite_storage import SqliteStorage
from lidarsynth.importers.recordings.ros.storage import Storage
from lidarsynth.io.checks import read_header_bytes, wrap_read_errors
from lidarsynth.io.text import read_text

METADATA_NAME = "metadata.yaml"
_BLOCK_BYTES = 1 << 20
_STORAGE_CLASSES: dict[str, type[BagStorage | McapStorage | SqliteStorage]] = {
    ".bag": BagStorage,
    ".active": BagStorage,
    ".mcap": McapStorage,
    ".db3": SqliteStorage,
}
_SPLIT_NAME = re.compile(r"(.*?)(?:\d{4}(?:-\d\d){5})?_(\d+)\.(?:bag|mcap|db3)(?:\.\w+)?")
"""`rosbag record --split` also puts each part's start time in its name."""


@dataclass(frozen=True)
class BagFile:
    """One storage file."""

    path: Path
    data_path: Path
    """`path`, or the temporary copy of a file that is compressed as a whole."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Check that a file has content, and decompress it if its suffix is .zstd."""
        read_header_bytes(path)
        if path.suffix.lower() != ".zstd":
            return cls(path, path)
        with wrap_read_errors(path, "zstd file"):
            data_path = Path(tempfile.mkdtemp(dir=_get_temporary_directory().name), path.stem)
            # The scan reports a file that ends early.
            with zstd.open(path) as source, data_path.open("wb") as output, suppress(EOFError):
                while block := source.read1(_BLOCK_BYTES):
                    output.write(block)
        return cls(path, data_path)

    @contextmanager
    def open_storage(self) -> Iterator[Storage]:
        """Open the file, and attribute any error in the block to it."""
        storage_class = _STORAGE_CLASSES[self.data_path.suffix.lower()]
        with wrap_read_errors(self.path, "bag"), closing(storage_class(self.data_path)) as storage:
            yield storage


def group_split_bags(paths: list[Path]) -> list[list[Path]]:
    """Group the storage files of one directory into recordings.

    Args:
        paths: The files.

    Returns:
        Each recording's files in order. Files that differ only in a final `_0`, `_1` and so on are
        one recording.
    """
    # `zstd -d` leaves the compressed file beside the result.
    paths = [path for path in paths if path.suffix != ".zstd" or path.with_suffix("") not in paths]
    numbered_paths = defaultdict(list)
    groups = []
    for path in paths:
        if match := _SPLIT_NAME.fullmatch(path.name):
            numbered_paths[match[1]].append((int(match[2]), path))
        else:
            groups.append([path])
    for parts in numbered_paths.values():
        numbers, part_paths = zip(*sorted(parts), strict=True)
        is_split = numbers[0] == 0 or part_paths[0].with_name(METADATA_NAME).exists()
        if is_split and len(set(numbers)) == len(numbers):
            groups.append(list(part_paths))
        else:
            groups += [[path] for path in part_paths]
    return sorted(groups)


def find_missing_parts(directory: Path) -> list[str]:
    """Return the names of the files that a ROS 2 bag's metadata lists but that are absent."""
    # The storage files describe themselves, so absent or damaged metadata is no error.
    with suppress(InvalidFileError, yaml.YAMLError, KeyError, TypeError):
        metadata = yaml.safe_load(read_text(directory / METADATA_NAME))
        listed_paths = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        names = [Path(path).name.removesuffix(".zstd") for path in listed_paths]
        present_names = {path.name.removesuffix(".zstd") for path in directory.iterdir()}
        return [name for name in names if name not in present_names]
    return []


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that is deleted when this process exits."""
    return tempfile.TemporaryDirectory(prefix="lidarsynth-")

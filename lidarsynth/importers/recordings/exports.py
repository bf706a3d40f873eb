"""The times and poses that `lidarsynth export` writes beside its clouds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.errors import InvalidFileError
from lidarsynth.io.checks import wrap_read_errors
from lidarsynth.io.npz import list_npz_keys, read_npz
from lidarsynth.io.text import read_text

_INDEX_NAME = "index.json"
_CLOUD_FORMATS = ("ply", "pcd", "las", "npz")
"""The formats with a directory for each sequence, in the dataset's fixed frame."""


@dataclass(frozen=True, eq=False)
class ExportedSequence:
    """One entry of an export's index."""

    times: F64 | None
    """(F,) seconds, by frame number."""
    lacks_poses: bool
    """Whether the dataset had poses that the files do not."""


def check_export_format(root: Path) -> None:
    """Raise `InvalidFileError` for an export that does not have one file a sweep."""
    if (name := _read_index(root).get("format")) in ("pointcept", "csv"):
        raise InvalidFileError(root, f"is a {name} export. Give the dataset that it was made from.")


def find_exported_sequence(directory: Path) -> ExportedSequence | None:
    """Return the index's entry for a directory of sweeps, if `export` wrote that directory."""
    root = directory.absolute().parent
    index = _read_index(root)
    if index.get("format") not in _CLOUD_FORMATS:
        return None
    with wrap_read_errors(root / _INDEX_NAME, "export index"):
        for entry in index["sequences"]:
            if entry["folder"] == directory.absolute().name:
                return ExportedSequence(
                    times=np.array(entry["times"], np.float64) if "times" in entry else None,
                    lacks_poses="sensor_pose" in index["left_out"],
                )
    return None


def read_exported_poses(files: list[Path]) -> F64 | None:
    """Return the (T, 4, 4) `sensor_pose` of each exported file, if they have one."""
    if files[0].suffix != ".npz" or "sensor_pose" not in list_npz_keys(files[0]):
        return None
    poses = []
    for path in files:
        with wrap_read_errors(path, "exported .npz file"):
            poses.append(read_npz(path, ["sensor_pose"])["sensor_pose"].reshape(4, 4))
    return np.array(poses, np.float64)


def _read_index(root: Path) -> dict[str, Any]:
    """Return an export's index. It is empty if the file is absent or is another program's."""
    try:
        index = json.loads(read_text(root / _INDEX_NAME))
    except InvalidFileError, ValueError:
        return {}
    return index if isinstance(index, dict) and "left_out" in index else {}

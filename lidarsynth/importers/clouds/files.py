"""Reading one point-cloud file, with the reader that its suffix selects."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.errors import InvalidFileError
from lidarsynth.extras import import_extra
from lidarsynth.importers.clouds.arrays import read_npy_cloud, read_npz_cloud
from lidarsynth.importers.clouds.attributes import Cloud
from lidarsynth.importers.clouds.las import read_las
from lidarsynth.importers.clouds.limits import CROP_HINT, MAX_BYTES, check_point_count
from lidarsynth.importers.clouds.pcd import read_pcd
from lidarsynth.importers.clouds.ply import read_ply
from lidarsynth.importers.clouds.raw import read_raw
from lidarsynth.importers.clouds.text import read_table
from lidarsynth.io.checks import check_size, read_header_bytes, wrap_read_errors

type CloudReader = Callable[[Path], Cloud]

TEXT_SUFFIXES = (".xyz", ".pts", ".asc", ".csv", ".tsv", ".txt")
SIDECAR_NAMES = {
    f"{name}.txt" for name in ("calib", "license", "poses", "readme", "times", "timestamps")
}
"""Files that have a cloud's suffix, but are not clouds."""
_READERS: dict[str, CloudReader] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".bin": read_raw,
    ".npy": read_npy_cloud,
    ".npz": read_npz_cloud,
    **dict.fromkeys(TEXT_SUFFIXES, read_table),
}
_REQUIRED_PACKAGES: dict[CloudReader, str] = {read_pcd: "pypcd4", read_las: "laspy"}
SUFFIXES = tuple(_READERS)
"""Lower case, in order of preference for a frame that exists in several formats."""


def read_cloud(path: Path) -> F64:
    """Return the (N, 3) coordinates of `read_cloud_file`, including rows that are not finite."""
    return read_cloud_file(path).xyz


def read_cloud_file(path: Path, bin_columns: int | None = None) -> Cloud:
    """Read every row of a point-cloud file, in the file's order, axes and unit.

    Args:
        path: A file with one of `SUFFIXES`.
        bin_columns: The values in a row of a .bin file. By default it is inferred.

    Returns:
        The coordinates, and the intensity, colour, unit and coordinate system if present.

    Raises:
        InvalidFileError: The file is damaged, ambiguous or over a limit.
        LidarsynthError: The format needs a package that is not installed.
    """
    suffix = path.suffix.lower()
    size = check_size(path, MAX_BYTES / 1e6, CROP_HINT)
    if suffix not in _READERS:
        reason = f"is not a point-cloud file. Give one of {' '.join(SUFFIXES)}."
        raise InvalidFileError(path, reason)
    reader = _READERS[suffix]
    if reader in (read_raw, read_table) and not size:
        return Cloud(np.empty((0, 3)))  # In a headerless format, an empty frame has no bytes.
    read_header_bytes(path)
    if reader in _REQUIRED_PACKAGES:
        # Outside `wrap_read_errors`, so that a missing package is not reported as a damaged file.
        import_extra(_REQUIRED_PACKAGES[reader], "io")
    # Converting a signalling NaN to float64 raises NumPy's "invalid" warning.
    with wrap_read_errors(path, f"{suffix} file"), np.errstate(invalid="ignore"):
        cloud = read_raw(path, bin_columns) if reader is read_raw else reader(path)
        check_point_count(path, len(cloud.xyz))
        return cloud

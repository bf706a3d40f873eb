"""The files of times and poses beside a directory of sweeps, in KITTI's and TUM's formats."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F64, I64
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.clouds.frame_numbers import find_time_unit
from lidarsynth.importers.recordings.trajectories import Trajectory
from lidarsynth.io.text import read_text

TIMES_NAMES = ("times.txt", "timestamps.txt", "times.csv", "timestamps.csv")
POSES_NAMES = (
    *("poses.txt", "poses.csv", "poses.tum", "poses_kitti.txt", "poses_tum.txt"),
    *("trajectory.txt", "trajectory.csv", "trajectory.tum", "groundtruth.txt"),
)
_CALIBRATION_NAME = "calib.txt"
_TUM_COLUMNS = 8
_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T]")
_ROTATION_TOLERANCE = 1e-2
_POSES_HINT = (
    "Write each pose as KITTI does (a 3 x 4 matrix in 12 numbers) or as TUM does (time x y z qx qy "
    "qz qw), or rename the file."
)


def find_times_file(directory: Path) -> Path | None:
    """Return the file of times that is in a directory of sweeps or beside it, if any."""
    return _find_sidecar(directory, TIMES_NAMES)


def find_poses_file(directory: Path) -> Path | None:
    """Return the file of poses in or beside a directory of sweeps, or where KITTI puts it."""
    sequence_directory = directory.absolute().parent
    kitti_path = sequence_directory.parent.parent / "poses" / f"{sequence_directory.name}.txt"
    is_kitti = sequence_directory.parent.name == "sequences" and kitti_path.is_file()
    return _find_sidecar(directory, POSES_NAMES) or (kitti_path if is_kitti else None)


def read_times(path: Path) -> F64:
    """Read one time a line: a date and time, or a number of s, ms, us or ns.

    Args:
        path: The file. A line may start with the sweep's index or name.

    Returns:
        (K,) seconds.

    Raises:
        InvalidFileError: A line is not a time.
    """
    lines = _read_data_lines(path)
    try:
        if lines and _DATE.match(lines[0]):
            dates = [datetime.fromisoformat(line) for line in lines]
            return np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])
        rows = [_split_cells(line) for line in lines]
        times = np.array([row[-1] for row in rows if len(row) <= 2], np.float64)
    except ValueError as error:
        raise InvalidFileError(path, f"has a line that is not a time ({error}). Fix it.") from error
    if not rows or len(times) < len(rows) or not np.isfinite(times).all():
        raise InvalidFileError(path, "does not have one finite time on each line. Fix it.")
    return _convert_to_seconds(times)


def read_poses(path: Path, directory: Path) -> F64 | Trajectory:
    """Read a file of poses.

    Args:
        path: The file.
        directory: The directory of sweeps, beside which KITTI has its calibration.

    Returns:
        (K, 4, 4) `world_from_sensor` for KITTI's format, or the trajectory for TUM's.

    Raises:
        InvalidFileError: The file is in neither format.
    """
    try:
        rows = np.array([_split_cells(line) for line in _read_data_lines(path)], np.float64)
    except ValueError as error:
        raise InvalidFileError(path, f"is not a table of numbers. {_POSES_HINT}") from error
    if rows.ndim != 2 or rows.shape[1] not in (_TUM_COLUMNS, 12, 16):
        raise InvalidFileError(path, f"has {rows.shape[-1]} numbers on a line. {_POSES_HINT}")
    if rows.shape[1] == _TUM_COLUMNS:
        return _convert_tum_rows(path, rows)
    poses = _convert_matrix_rows(path, rows)
    # KITTI's poses are the camera's, in the frame of the first camera pose.
    camera_from_sensor = _read_calibration(directory)
    return np.linalg.inv(camera_from_sensor) @ poses @ camera_from_sensor


def match_rows(path: Path, row_count: int, frame_numbers: I64 | None, sweep_count: int) -> I64:
    """Find each sweep's row in a file that has one row a sweep.

    Args:
        path: The file, for the error message.
        row_count: Its number of rows.
        frame_numbers: (T,) the increasing numbers in the sweeps' names, if they have any.
        sweep_count: T.

    Returns:
        (T,) row indices. If some sweeps are absent, the numbers in the names are the rows.

    Raises:
        InvalidFileError: The counts differ, and the names do not identify the rows.
    """
    if row_count == sweep_count:
        return np.arange(sweep_count)
    if frame_numbers is not None:
        # Only names that count from 1 can end at the number of rows.
        rows = frame_numbers - (frame_numbers[-1] == row_count)
        if rows[0] >= 0 and rows[-1] < row_count:
            return rows
    reason = (
        f"has {row_count} rows for {sweep_count} sweeps. Give it one row a sweep, or remove it."
    )
    raise InvalidFileError(path, reason)


def _find_sidecar(directory: Path, names: tuple[str, ...]) -> Path | None:
    parents = (directory, directory.absolute().parent)
    paths = (parent / name for parent in parents for name in names)
    return next((path for path in paths if path.is_file()), None)


def _read_data_lines(path: Path) -> list[str]:
    """Return the lines that are not blank, comments or a header."""
    lines = [line.strip() for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith(("#", "%"))]
    has_header = lines and not re.search(r"(^|[\s,;])[-+.]?\d", lines[0])
    return lines[1:] if has_header else lines


def _split_cells(line: str) -> list[str]:
    return line.replace(",", " ").replace(";", " ").split()


def _convert_to_seconds(times: F64) -> F64:
    values = [Decimal(time) for time in times[:100].tolist()]
    return times * float(find_time_unit(values, "") or 1)


def _convert_tum_rows(path: Path, rows: F64) -> Trajectory:
    if not np.allclose(np.linalg.norm(rows[:, 4:], axis=1), 1, atol=_ROTATION_TOLERANCE):
        raise InvalidFileError(path, f"has a row without a unit quaternion. {_POSES_HINT}")
    if not np.isfinite(rows).all():
        raise InvalidFileError(path, "has a value that is not finite. Remove its row.")
    if re.search(r"q_?w\W+q_?x", read_text(path)[:1000], re.IGNORECASE):
        rows[:, 4:] = np.roll(rows[:, 4:], -1, axis=1)
    rows[:, 0] = _convert_to_seconds(rows[:, 0])
    return Trajectory.from_rows(rows)


def _convert_matrix_rows(path: Path, rows: F64) -> F64:
    poses = np.tile(np.eye(4), (len(rows), 1, 1))
    poses[:, :3] = rows[:, :12].reshape(-1, 3, 4)
    rotations = poses[:, :3, :3]
    is_rigid = (
        np.isfinite(poses).all()
        and np.allclose(rotations @ rotations.mT, np.eye(3), atol=_ROTATION_TOLERANCE)
        and np.allclose(rows[:, 12:15], 0)
        and (np.linalg.det(rotations) > 0).all()
    )
    if not is_rigid:
        reason = f"has a matrix that is not a rotation and a translation. {_POSES_HINT}"
        raise InvalidFileError(path, reason)
    return poses


def _read_calibration(directory: Path) -> F64:
    """Return the (4, 4) matrix `Tr` of KITTI's calibration file, or the identity."""
    path = _find_sidecar(directory, (_CALIBRATION_NAME,))
    match = re.search(r"^Tr:(.*)", read_text(path), re.MULTILINE) if path else None
    if path is None or match is None:
        return np.eye(4)
    try:
        row = np.array(match[1].split(), np.float64).reshape(1, 12)
    except ValueError as error:
        raise InvalidFileError(path, "does not have 12 numbers after `Tr:`. Fix it.") from error
    return _convert_matrix_rows(path, row)[0]

"""Converting a driver's columns to `Points`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lidarsynth.array_types import F32, F64
from lidarsynth.importers.clouds.attributes import build_cloud, find_attribute_columns
from lidarsynth.shards.records import FIELDS, Points

MEASURED_FIELDS = ("ring", "time", "intensity", "rgb", "rgb_valid")
"""The optional fields of `Points` that a sensor measures, as opposed to labels."""
_RING_NAMES = ("ring", "channel", "line", "laser_id")
_TIME_NAMES = ("t", "time", "timestamp", "time_stamp", "timestamps", "offset_time", "time_offset")
_MAX_SQUARED_RANGE = 1e24
"""Some drivers mark a missing return with the largest float."""
_MAX_SWEEP_SECONDS = 1.5
_TIME_UNITS = (1.0, 1e-3, 1e-6, 1e-9)


def find_returns(x: NDArray[Any], y: NDArray[Any], z: NDArray[Any]) -> NDArray[np.intp]:
    """Return the indices of the (N,) coordinates that are finite and not all zero."""
    with np.errstate(invalid="ignore", over="ignore"):
        squared_range = x * x + y * y + z * z
        return np.flatnonzero((squared_range > 0) & (squared_range < _MAX_SQUARED_RANGE))


def build_points(records: NDArray[Any], stamp: float) -> Points:
    """Convert a driver's point records, and drop the rays that have no return.

    Args:
        records: (N,) or (H, W) records with the fields x, y and z, in any byte order.
        stamp: The sweep's timestamp in seconds, for drivers whose point times are absolute.

    Returns:
        The points, with the ring, time, intensity and colour that `records` has.
    """
    names = list(records.dtype.names or ())
    with np.errstate(invalid="ignore", over="ignore"):
        axes = [records[axis].astype(np.float32).ravel() for axis in "xyz"]
    rows = find_returns(*axes)

    def select_rows(column: NDArray[Any]) -> NDArray[Any]:
        column = np.ascontiguousarray(column, column.dtype.newbyteorder("=")).ravel()
        return column if len(rows) == len(column) else column.take(rows)

    columns = {"xyz": np.column_stack([select_rows(axis) for axis in axes])}
    attributes = {
        attribute: select_rows(records[names[index]])
        for attribute, index in find_attribute_columns(names).items()
    }
    columns |= _convert_attributes(attributes)
    if ring_name := next((name for name in _RING_NAMES if name in names), None):
        with np.errstate(invalid="ignore"):
            columns["ring"] = select_rows(records[ring_name]).astype(np.uint16, copy=False)
    if time_name := next((name for name in _TIME_NAMES if name in names), None):
        columns["time"] = _convert_point_times(select_rows(records[time_name]), stamp)
    return Points(**columns)


def conform_points(
    points: Points, field_names: tuple[str, ...], sensor_from_file: F32 | None
) -> Points:
    """Give a sweep the fields and the axes of its recording.

    Args:
        points: The sweep as it was read.
        field_names: The optional fields to return. An absent intensity is NaN, and others are 0.
        sensor_from_file: (3, 3) the matrix to apply to the coordinates, if any.

    Returns:
        The same rows.
    """
    xyz = points.xyz if sensor_from_file is None else points.xyz @ sensor_from_file.T
    columns = points.get_columns()
    for name in field_names:
        if name not in columns:
            shape = (len(xyz), 3) if name == "rgb" else (len(xyz),)
            fill_value = np.nan if name == "intensity" else 0
            columns[name] = np.full(shape, fill_value, FIELDS[f"points/{name}"]["dtype"])
    return Points(xyz, **{name: columns[name] for name in field_names})


def transform_points(points: Points, transform: F64) -> Points:
    """Apply a (4, 4) rigid transform to the coordinates."""
    matrix = transform.astype(np.float32)
    return replace(points, xyz=points.xyz @ matrix[:3, :3].T + matrix[:3, 3])


def _convert_attributes(attributes: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    cloud = build_cloud(np.empty((0, 3)), attributes)
    columns = {"intensity": cloud.intensity, "rgb": cloud.rgb, "rgb_valid": cloud.rgb_valid}
    return {name: column for name, column in columns.items() if column is not None}


def _convert_point_times(values: NDArray[Any], stamp: float) -> F32:
    """Convert (N,) point times to seconds after `stamp`.

    Drivers write seconds (Velodyne, Hesai, RoboSense) or nanoseconds (Ouster, Livox), from the
    stamp or from the epoch. The span of the values gives the unit, and their size gives the base.
    """
    if not len(values):
        return np.empty(0, np.float32)
    first, last = float(values.min()), float(values.max())
    if not np.isfinite(last - first):
        return np.zeros(len(values), np.float32)
    units = (unit for unit in _TIME_UNITS if (last - first) * unit <= _MAX_SWEEP_SECONDS)
    unit = next(units, _TIME_UNITS[-1])
    base = min(0.0, stamp / unit, key=lambda candidate: abs(first - candidate))
    if abs(first - base) * unit > _MAX_SWEEP_SECONDS:
        base = first  # The points are on another clock than the stamp.
    seconds = np.subtract(values, base, dtype=np.float64)
    seconds *= unit
    return seconds.astype(np.float32)

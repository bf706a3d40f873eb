"""Conversion of one person's cloud to metres with z up, and plausibility checks of its size."""

import math
from collections.abc import Iterable

import numpy as np

from lidarsynth.array_types import F64, Floats
from lidarsynth.errors import LidarsynthError
from lidarsynth.importers.recording_files import WHOLE_SWEEP_HINT
from lidarsynth.importers.scene_check import is_scene

_Z_UP_FROM_FILE = {
    "z": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "y": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "x": ((0, 0, -1), (0, 1, 0), (1, 0, 0)),
    "-z": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "-y": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "-x": ((0, 0, 1), (0, 1, 0), (-1, 0, 0)),
}
"""Proper rotations, because a reflection would swap the person's left and right."""
UP_AXES = tuple(_Z_UP_FROM_FILE)
UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
"""The metres in each unit."""

_MAX_WIDTH = 4.0
"""Metres: someone with a cart or a bicycle."""
_MAX_HEIGHT = 3.0
"""Metres: someone tall with raised arms."""
_MAX_HEIGHT_WITH_OBJECT = 4.5
"""Metres: someone who jumps with an umbrella held overhead."""
_MAX_ROUNDING_STEP = 0.01
"""Metres between adjacent float32 values: about a LiDAR's range noise."""
_MIN_POINTS_FOR_GRID = 12
_TYPICAL_SIZE_RANGE = (0.5, 2.2)
"""Metres, from a crouching child to a tall adult."""
_MIN_ORIGIN_CLEARANCE = 0.3
"""Metres from the origin to the nearest point, above which rows of zeros are missing returns."""
_MIN_POINT_SPACING = 0.004
"""Metres between neighbouring points, when only a small patch of a person is visible."""


def check_axis_and_unit(up: str, unit: str) -> None:
    """Raise `ValueError`, as a settings validator does, if `up` or `unit` is unknown."""
    if up not in UP_AXES:
        raise ValueError(f"up must be one of {', '.join(UP_AXES)}, not {up!r}")
    if unit not in UNITS:
        raise ValueError(f"unit must be one of {', '.join(UNITS)}, not {unit!r}")


def get_up_axis_rotation(up: str) -> F64:
    """Return the rotation that maps a file's up axis to z.

    Args:
        up: One of `UP_AXES`.

    Returns:
        (3, 3).

    Raises:
        LidarsynthError: `up` is unknown.
    """
    if up not in UP_AXES:
        raise LidarsynthError(f"There is no up axis {up!r}. Choose from {', '.join(UP_AXES)}.")
    return np.array(_Z_UP_FROM_FILE[up], np.float64)


def convert_to_metres(xyz: Floats, up: str, unit: str) -> F64:
    """Convert points to metres with z up, keeping the row order.

    Args:
        xyz: (N, 3) in the file's axes and unit.
        up: One of `UP_AXES`.
        unit: A key of `UNITS`.

    Returns:
        (N, 3). A row that marks a missing return is all NaN.

    Raises:
        LidarsynthError: `up` or `unit` is unknown.
    """
    if unit not in UNITS:
        raise LidarsynthError(f"There is no unit {unit!r}. Choose from {', '.join(UNITS)}.")
    xyz = np.asarray(xyz, np.float64)
    # Some writers mark a missing return with the largest float.
    is_measured = np.abs(xyz) < 1e30
    if not is_measured.all():
        xyz = np.where(is_measured.all(axis=1, keepdims=True), xyz, np.nan)
    converted = xyz @ (get_up_axis_rotation(up).T * UNITS[unit])
    # Others write zeros. A single zero row may be a point, as may zero rows inside the body.
    if np.count_nonzero(converted[:, 0] == 0) > 1:
        distances = np.abs(converted).max(axis=1)
        is_zero = distances == 0
        nonzero_distances = distances[distances > 0]
        is_origin_clear = nonzero_distances.size and nonzero_distances.min() > _MIN_ORIGIN_CLEARANCE
        if np.count_nonzero(is_zero) > 1 and is_origin_clear:
            converted[is_zero] = np.nan
    return converted


def check_person_extent(xyz: Floats, unit: str = "m") -> str | None:
    """Check that a cloud has the size and shape of one person.

    Args:
        xyz: (N, 3) metres, z up. Rows that are not finite are ignored.
        unit: The unit that `xyz` was converted from, so that the correct one can be suggested.

    Returns:
        The cause and the remedy, to append to the cloud's name; None if the cloud is plausible.
    """
    sorted_xyz = _sort_each_axis(xyz)
    if len(sorted_xyz) < 2:
        return None
    extent = _measure_trimmed_extent(sorted_xyz)
    is_too_large = max(extent[:2]) > _MAX_WIDTH or _is_too_tall(sorted_xyz[:, 2], extent[2])
    # Some unit shrinks any scene to a person's size, so its shape must decide.
    if (is_too_large or unit != "m") and is_scene(np.asarray(xyz, np.float64), UNITS[unit]):
        return (
            "is a whole scene: its points spread over level ground, and span "
            f"{_format_extent(extent)}. {WHOLE_SWEEP_HINT} Otherwise it must be cropped to one "
            "person first."
        )
    if is_too_large:
        unit_flags = _suggest_units(extent, unit)
        hint = f"If the unit is wrong, give {unit_flags}" if unit_flags else "Check --unit"
        return (
            f"spans {_format_extent(extent)}, too large for one person. {hint}; "
            "a whole scene needs `predict --detect`, or must be cropped to one person first."
        )
    if len(sorted_xyz) < 8:
        return None
    full_extent = sorted_xyz[-1] - sorted_xyz[0]
    if 0 < max(full_extent) < min(0.1, _MIN_POINT_SPACING * math.sqrt(len(sorted_xyz))):
        unit_flags = _suggest_units(full_extent, unit)
        hint = f"Give {unit_flags}." if unit_flags else "Scale it to metres."
        return f"spans {_format_extent(full_extent)}, too small for a person. {hint}"
    if 0 < max(full_extent[:2]) < 1e-4 and full_extent[2] > 0.3:
        return (
            f"spans {_format_extent(full_extent)}, as if x and y were longitude and latitude. "
            "Project it to metres, such as UTM."
        )
    return None


def describe_float32_rounding(xyz: Floats, unit: str = "m") -> str | None:
    """Detect large coordinates that were rounded to float32, whatever their type is now.

    Args:
        xyz: (N, 3) in the file's own axes and unit.
        unit: That unit.

    Returns:
        The cause and the remedy, to append to the cloud's name; None if the values are precise.
    """
    max_step = _MAX_ROUNDING_STEP / UNITS[unit]
    magnitudes = np.abs(xyz)
    if not (magnitudes > max_step * 2**23).any():
        return None
    points = np.asarray(xyz, np.float64)[(magnitudes < 1e30).all(axis=1) & xyz.any(axis=1)]
    if not len(points):
        return None
    rounded = points.astype(np.float32)
    steps = np.spacing(np.median(np.abs(rounded), axis=0)).astype(np.float64)
    for axis in np.argsort(-steps)[: np.count_nonzero(steps > max_step)]:
        if len(points) < _MIN_POINTS_FOR_GRID:
            is_rounded = (rounded == points).all()
        else:
            # Text has few decimals, so its values are only near the float32 grid.
            is_on_grid = np.abs(rounded[:, axis] - points[:, axis]).max() < 0.25 * steps[axis]
            is_rounded = is_on_grid and (np.diff(np.unique(points[:, axis])) > max_step).all()
        if is_rounded:
            return (
                f"has coordinates so large that float32 has rounded {'xyz'[axis]} to "
                f"{steps[axis] * UNITS[unit]:.2g} m. Export it again from the source as float64 "
                "or LAS, or with an origin taken off first."
            )
    return None


def suggest_up_axis(clouds: Iterable[Floats], up: str = "z") -> str | None:
    """Detect a wrong `up`, which makes upright people extend along a horizontal axis.

    Args:
        clouds: Each (N, 3) metres, z up.
        up: The axis that was rotated to z, so that the hint can name the files' axis.

    Returns:
        A one-line hint if most clouds are horizontal, and otherwise None.
    """
    extents = [
        _measure_trimmed_extent(xyz) for xyz in map(_sort_each_axis, clouds) if len(xyz) >= 16
    ]
    for axis in (0, 1):
        horizontal_count = sum(
            extent[axis] > max(0.8, 1.5 * extent[1 - axis], 1.5 * extent[2]) for extent in extents
        )
        if horizontal_count > len(extents) / 2:
            name = "xyz"[np.abs(get_up_axis_rotation(up)[axis]).argmax()]
            return (
                f"The points are long and thin along {name}, and {up} is taken to be up. Unless "
                f"people lie down, give --up {name}, or --up -{name} if {name} points down."
            )
    return None


def _sort_each_axis(xyz: Floats) -> F64:
    """Return the finite rows, with each column sorted independently."""
    xyz = np.asarray(xyz, np.float64)
    is_finite = np.isfinite(xyz)
    return np.sort(xyz if is_finite.all() else xyz[is_finite.all(axis=1)], axis=0)


def _measure_trimmed_extent(sorted_xyz: F64) -> F64:
    """Return the (3,) extent without the outermost points, which may be outliers."""
    outlier_count = min(max(5, len(sorted_xyz) // 20), len(sorted_xyz) // 4)
    return sorted_xyz[-1 - outlier_count] - sorted_xyz[outlier_count]


def _is_too_tall(heights: F64, trimmed_height: float) -> bool:
    """Test sorted `heights`, discounting the nearly empty span below an object held overhead."""
    if not _MAX_HEIGHT < trimmed_height <= _MAX_HEIGHT_WITH_OBJECT:
        return bool(trimmed_height > _MAX_HEIGHT)
    spans = np.diff(np.quantile(heights, np.linspace(0.05, 0.95, 19)))
    has_empty_span = spans.max() > 3.5 * np.median(spans)
    return bool(not has_empty_span or spans.sum() - spans.max() > _MAX_HEIGHT)


def _suggest_units(extent: F64, unit: str) -> str:
    """Format the --unit flags that give a person's size; none for a flat street."""
    if extent[2] * 10 < min(extent[:2]):
        return ""
    lengths = {name: max(extent) / UNITS[unit] * metres for name, metres in UNITS.items()}
    return " or ".join(
        f"--unit {name} (making it {length:.1f} m)"
        for name, length in lengths.items()
        if _TYPICAL_SIZE_RANGE[0] <= length <= _TYPICAL_SIZE_RANGE[1]
    )


def _format_extent(extent: F64) -> str:
    return " x ".join(f"{float(f'{side:.3g}'):g}" for side in extent) + " m"

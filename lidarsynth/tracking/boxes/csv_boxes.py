"""Reading boxes from a CSV file whose header names the columns."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.normalise import UNITS
from lidarsynth.tracking.boxes.records import (
    BoxFile,
    BoxRow,
    Coordinates,
    describe_other_classes,
    is_person_class,
    parse_number,
)

_EXAMPLE_HEADER = "frame,x,y,z,length,width,height,yaw,score,track_id"
_MAX_PREAMBLE_LINES = 30
_MAX_YAW = 4 * math.pi
"""A larger magnitude is probably in degrees."""
_ANGLE_UNITS = {"rad": 1.0, "radians": 1.0, "deg": math.pi / 180, "degrees": math.pi / 180}
_UNIT_SCALES = UNITS | _ANGLE_UNITS | {"s": 1.0, "sec": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CENTRE_NAMES = (
    "{0} c{0} t{0} center{0} centre{0} {0}center {0}centre pos{0} position{0} loc{0} {0}c"
)
_ALIASES = {
    **{axis: _CENTRE_NAMES.format(axis) for axis in "xyz"},
    "z_bottom": "zbottom bottomz",
    "length": "length l dx sizex scalex dimx extentx",
    "width": "width w dy sizey scaley dimy extenty",
    "height": "height h dz sizez scalez dimz extentz",
    "yaw": "yaw heading rz rotz rotationz theta angle rotation",
    **{name: name for name in ("qw", "qx", "qy", "qz", "source", "coordinates")},
    "score": "score confidence conf probability prob",
    "frame": "frame frameindex frameidx framenumber frameno sweep sweepindex scan frameid file "
    "filename",
    "time": "time t",
    "stamp": "timestamp stamp",
    "track": "trackid track trackingid trackuuid instanceid instance personid objectid objid id",
    "class": "class classname category type objecttype objtype label name classid labelid",
}
"""The accepted names of each column, in lower case without separators, the preferred first."""


@dataclass(frozen=True)
class _Column:
    index: int
    name: str
    """As the header has it."""
    scale: float | None
    """From the unit that the header declares to metres, radians or seconds."""


def parse_csv_boxes(path: Path, text: str) -> BoxFile:
    """Parse a table of boxes.

    Args:
        path: The file, for messages.
        text: Its content. Commas, semicolons, tabs, bars or spaces separate the fields.

    Returns:
        The boxes of people.

    Raises:
        InvalidFileError: A column is missing, a line is malformed, or the classes or the unit of
            yaw are ambiguous.
    """
    lines = text.splitlines()
    header_index, delimiter, names = _find_header(path, lines)
    columns = _find_columns(names)
    _check_columns(path, columns)
    last_index = max(column.index for column in columns.values())
    rows = []
    frames = set()
    class_names = set()
    coordinates = set()
    for line_number, line in enumerate(lines[header_index + 1 :], header_index + 2):
        location = f"{path}, line {line_number}"
        fields = [] if line.lstrip().startswith("#") else _split_line(line, delimiter, location)
        # Files that were concatenated repeat their header.
        if not any(fields) or fields == names:
            continue
        if len(fields) <= last_index or any(fields[len(names) :]):
            reason = f"has {len(fields)} fields, but the header has {len(names)}. Correct the line."
            raise InvalidFileError(location, reason)
        values = {key: fields[column.index] for key, column in columns.items()}
        frames.add(values.get("frame", ""))
        # A line with only a frame is a sweep with nobody in it.
        if not any(values[key] for key in ("x", "y", "length", "width", "height")):
            continue
        coordinates.add(values.get("coordinates", "").lower())
        class_name = values.get("class", "")
        class_names.add(class_name)
        if not re.search("[A-Za-z]", class_name) or is_person_class(class_name):
            rows.append(_parse_row(values, columns, location))
    return BoxFile(
        path=path,
        rows=rows,
        frames=frames - {""},
        has_relative_times="stamp" not in columns,
        coordinates=_parse_coordinates(path, coordinates),
        notes=_check_classes(path, class_names),
    )


def _split_line(line: str, delimiter: str, location: object) -> list[str]:
    if delimiter == " ":
        line = line.strip()
    try:
        (fields,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise InvalidFileError(location, f"is not CSV ({error}). Correct the file.") from error
    return [field.strip() for field in fields]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line index, the delimiter and the names. NumPy writes it after "#"."""
    for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        for delimiter in ",;\t| ":
            names = _split_line(line.lstrip("#% "), delimiter, path)
            is_prose = delimiter == " " and "," in line
            if not is_prose and {"x", "y", "length"} <= _find_columns(names).keys():
                return index, delimiter, names
    raise InvalidFileError(
        path,
        "has no header that names the columns x, y, z, length, width and height, and is not KITTI "
        f"labels. Start it with a line such as {_EXAMPLE_HEADER}.",
    )


def _find_columns(names: list[str]) -> dict[str, _Column]:
    """Return the columns by their key in `_ALIASES`. A name may end in its unit, as "x [cm]"."""
    column_by_alias: dict[str, _Column] = {}
    for index, name in enumerate(names):
        words = re.findall(r"[a-z0-9]+", name.lower().replace("°", " deg"))
        scale = _UNIT_SCALES[words.pop()] if words[1:] and words[-1] in _UNIT_SCALES else None
        column_by_alias.setdefault("".join(words), _Column(index, name, scale))
    columns = {}
    for key, aliases in _ALIASES.items():
        if matches := [alias for alias in aliases.split() if alias in column_by_alias]:
            columns[key] = column_by_alias[matches[0]]
    return columns


def _check_columns(path: Path, columns: dict[str, _Column]) -> None:
    required_keys = ["width", "height"] if "z_bottom" in columns else ["z", "width", "height"]
    if missing_keys := [key for key in required_keys if key not in columns]:
        raise InvalidFileError(
            path, f"has no column {missing_keys[0]}. Use a header such as {_EXAMPLE_HEADER}."
        )


def _parse_coordinates(path: Path, values: set[str]) -> Coordinates | None:
    for name in ("sensor", "world", "scene"):
        if values == {name}:
            return name
    if any(values):
        reason = "has an invalid column coordinates. Write sensor, world or scene on every line."
        raise InvalidFileError(path, reason)
    return None


def _check_classes(path: Path, class_names: set[str]) -> list[str]:
    """Refuse numbered classes, whose meaning is unknown. Return the notes about named ones."""
    named_classes = {name for name in class_names if re.search("[A-Za-z]", name)}
    numbered_classes = sorted(class_names - named_classes - {""})
    if len(numbered_classes) > 1:
        raise InvalidFileError(
            path,
            f"has the classes {', '.join(numbered_classes[:10])}, and does not say which are "
            "people. Write class names, such as pedestrian, or keep only the people's lines.",
        )
    if (
        named_classes
        and named_classes == class_names
        and not any(map(is_person_class, class_names))
    ):
        raise InvalidFileError(
            path,
            f"has no box of a person, only classes such as {min(class_names)[:40]!r}. Name "
            "people's class pedestrian or person, or remove the class column.",
        )
    return describe_other_classes(path, named_classes)


def _parse_row(values: dict[str, str], columns: dict[str, _Column], location: str) -> BoxRow:
    def parse_field(key: str) -> float:
        column = columns[key]
        return parse_number(values[key], column.name, location) * (column.scale or 1)

    x, y, length, width, height = map(parse_field, ("x", "y", "length", "width", "height"))
    z = parse_field("z") if "z" in columns else parse_field("z_bottom") + height / 2
    yaw = 0.0
    if "yaw" in columns:
        yaw = parse_field("yaw")
        if abs(yaw) > _MAX_YAW and columns["yaw"].scale is None:
            raise InvalidFileError(
                location,
                f"{columns['yaw'].name} is {yaw:g}, which is too large for radians. If it is in "
                "degrees, name the column yaw_deg.",
            )
    elif {"qw", "qx", "qy", "qz"} <= columns.keys():
        qw, qx, qy, qz = map(parse_field, ("qw", "qx", "qy", "qz"))
        yaw = math.atan2(2 * (qw * qz + qx * qy), qw**2 + qx**2 - qy**2 - qz**2)
    time_key = "stamp" if "stamp" in columns else "time"
    # Where there are frames, the times are not needed, and may be in any format.
    has_time = bool(values.get(time_key)) and not re.search(r"\d", values.get("frame", ""))
    return BoxRow(
        location=location,
        box=[x, y, z, length, width, height, yaw],
        score=parse_field("score") if values.get("score") else None,
        frame=values.get("frame", ""),
        time=parse_field(time_key) if has_time else None,
        source=values.get("source", ""),
        track=values.get("track", ""),
    )

"""Reading KITTI's object and tracking labels, and OpenPCDet's labels, as LiDAR-frame boxes."""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.errors import InvalidFileError
from lidarsynth.io.checks import check_size
from lidarsynth.io.text import read_text
from lidarsynth.tracking.boxes.records import (
    BoxFile,
    BoxRow,
    describe_other_classes,
    is_person_class,
    parse_number,
)

_NUMBER = r"\s+[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_KITTI_LABEL = rf"(?:\d+\s+-?\d+\s+)?[A-Za-z]\S*(?:{_NUMBER}){{14,15}}"
_OPENPCDET_LABEL = rf"[-+\d.eE]+(?:{_NUMBER}){{6}}\s+[A-Za-z]\S*"
_LABEL_PATTERN = re.compile(rf"(?:{_KITTI_LABEL}|{_OPENPCDET_LABEL})\s*")
_OPENPCDET_FIELD_COUNT = 8
_OBJECT_FIELD_COUNTS = (15, 16)
_TRACKING_FIELD_COUNTS = (17, 18)
_RECTIFICATION_KEYS = ("R0_rect", "R_rect")
_EXTRINSIC_KEYS = ("Tr_velo_to_cam", "Tr_velo_cam", "Tr")


def is_label_text(text: str) -> bool:
    """Test whether a file's first line is a label of KITTI or of OpenPCDet."""
    first_line = text.lstrip()[:1000].partition("\n")[0]
    return _LABEL_PATTERN.fullmatch(first_line) is not None and "," not in first_line


def parse_label_files(path: Path, texts: dict[Path, str], calibration: Path | None) -> BoxFile:
    """Parse label files.

    Args:
        path: The file or the directory that the user gave.
        texts: The content of each label file. Except in tracking labels, its stem is the frame.
        calibration: A calibration file, or a directory with one for each label file. By default
            it is searched for beside the labels.

    Returns:
        The boxes of people.

    Raises:
        InvalidFileError: A line is malformed, a calibration is missing or invalid, or there are
            several files of tracking labels.
    """
    rows = []
    frames = set()
    class_names = set()
    for label_path, text in texts.items():
        get_transform = cache(partial(_read_label_calibration, label_path, calibration))
        lines = [(number, line.split()) for number, line in enumerate(text.splitlines(), 1)]
        is_tracking = any(len(fields) in _TRACKING_FIELD_COUNTS for _, fields in lines)
        if is_tracking and len(texts) > 1:
            reason = f"has the labels of several recordings. Give one, such as {label_path}."
            raise InvalidFileError(path, reason)
        if not is_tracking:
            frames.add(label_path.stem)
        for line_number, fields in lines:
            if not fields:
                continue
            location = f"{label_path}, line {line_number}"
            frame, track = label_path.stem, ""
            if len(fields) in _TRACKING_FIELD_COUNTS:
                frame, track, *fields = fields
                frames.add(frame)
            class_name = _get_class_name(fields, location)
            class_names.add(class_name)
            if is_person_class(class_name):
                box, score = _parse_box(fields, get_transform, location)
                rows.append(
                    BoxRow(location=location, box=box, score=score, frame=frame, track=track)
                )
    notes = describe_other_classes(path, class_names - {"DontCare"})
    return BoxFile(path=path, rows=rows, frames=frames, notes=notes)


def _get_class_name(fields: list[str], location: str) -> str:
    if len(fields) == _OPENPCDET_FIELD_COUNT:
        class_name = fields[-1]
    elif len(fields) in _OBJECT_FIELD_COUNTS:
        class_name = fields[0]
    else:
        class_name = ""
    if not class_name[:1].isalpha():
        raise InvalidFileError(
            location,
            "is not a label. KITTI's are a class name and 14 numbers, with an optional score, and "
            "with a frame and a track id before them in tracking labels. Correct the line.",
        )
    return class_name


def _parse_box(
    fields: list[str], get_transform: Callable[[], F64], location: str
) -> tuple[list[float], float | None]:
    """Return an object label's box in the LiDAR's frame, and its score."""
    if len(fields) == _OPENPCDET_FIELD_COUNT:
        return [parse_number(field, "a field", location) for field in fields[:-1]], None
    height, width, length, x, y, z, rotation_y, *scores = (
        parse_number(field, "a field", location) for field in fields[8:]
    )
    lidar_from_camera = get_transform()
    # The location is the bottom's centre, and the camera's y axis points down.
    centre = lidar_from_camera[:3] @ (x, y - height / 2, z, 1)
    heading = lidar_from_camera[:3, :3] @ (math.cos(rotation_y), 0, -math.sin(rotation_y))
    box = [*centre.tolist(), length, width, height, math.atan2(heading[1], heading[0])]
    return box, scores[0] if scores else None


def _find_calibration(label_path: Path, calibration: Path | None) -> Path:
    if calibration is not None:
        return calibration / label_path.name if calibration.is_dir() else calibration
    directory = label_path.absolute().parent
    for parent in (directory.parent, directory):
        for candidate in (parent / "calib" / label_path.name, parent / "calib.txt"):
            if candidate.is_file():
                return candidate
    raise InvalidFileError(
        label_path,
        "has KITTI boxes, which are in the camera's frame, but there is no "
        f"{directory.parent / 'calib' / label_path.name}. Give --calibration FILE_OR_DIRECTORY.",
    )


def _read_label_calibration(label_path: Path, calibration: Path | None) -> F64:
    """Return the (4, 4) transform from the rectified camera's frame to the LiDAR's."""
    path = _find_calibration(label_path, calibration)
    check_size(path, 1, "Give KITTI's calibration text.")
    entries = {
        fields[0]: fields[1:]
        for line in read_text(path).splitlines()
        if (fields := line.replace(":", " ").split())
    }
    if entries.keys().isdisjoint(_EXTRINSIC_KEYS):
        reason = f"has no line {_EXTRINSIC_KEYS[0]}. Give KITTI's calibration of these labels."
        raise InvalidFileError(path, reason)
    camera_from_lidar = np.eye(4)
    for keys, column_count in ((_EXTRINSIC_KEYS, 4), (_RECTIFICATION_KEYS, 3)):
        if key := next((key for key in keys if key in entries), None):
            values = [parse_number(field, key, str(path)) for field in entries[key]]
            transform = np.eye(4)
            if len(values) == 3 * column_count:
                transform[:3, :column_count] = np.reshape(values, (3, -1))
            rotation = transform[:3, :3]
            if (
                len(values) != 3 * column_count
                or abs(rotation @ rotation.T - np.eye(3)).max() > 0.02
            ):
                reason = f"{key} is not a rigid transform of {3 * column_count} values. Correct it."
                raise InvalidFileError(path, reason)
            camera_from_lidar = transform @ camera_from_lidar
    return np.linalg.inv(camera_from_lidar)

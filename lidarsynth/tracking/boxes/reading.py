"""`read_boxes`: from the path that `--boxes` gives to a table of boxes by sweep."""

import codecs
import re
from itertools import pairwise
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F32, F64, I64
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.io.checks import check_size, wrap_read_errors
from lidarsynth.shards.continuity import MAX_RELATIVE_SPEED
from lidarsynth.tracking.boxes.csv_boxes import parse_csv_boxes
from lidarsynth.tracking.boxes.kitti import is_label_text, parse_label_files
from lidarsynth.tracking.boxes.records import MAX_FILE_MEGABYTES, BoxFile, BoxTable
from lidarsynth.tracking.boxes.sweep_matching import NO_SWEEP, match_sweeps

_LABEL_DIRECTORY_NAMES = ("label_2", "label_02", "labels")
_MAX_JUMP_FRACTION = 0.1
"""Of the steps of the user's tracks, the fraction that may be faster than any person."""
_MISSING_IDS = ("", "-1", "-1.0", "nan", "none", "null", "na")


def read_boxes(
    path: Path,
    recordings: list[Recording],
    calibration: Path | None = None,
    *,
    is_dataset: bool = False,
) -> BoxTable:
    """Read the user's detections, and match them to sweeps.

    Args:
        path: A CSV file, a file of KITTI labels, or a directory of label files.
        recordings: The input.
        calibration: KITTI's calibration file or directory, if it is not beside the labels.
        is_dataset: Whether the input is a dataset, whose points are stored in the world frame.

    Returns:
        The boxes of people.

    Raises:
        InvalidFileError: A file is malformed or ambiguous, or no box belongs to any sweep.
    """
    box_file = _read_box_file(path, calibration)
    sweep_indices = match_sweeps(box_file, recordings)
    order = np.argsort(sweep_indices, kind="stable")
    unmatched_count = int(np.count_nonzero(sweep_indices == NO_SWEEP))
    notes = list(box_file.notes)
    if not box_file.rows:
        notes.append(f"{path} has no box of a person.")
    elif unmatched_count:
        first_row = box_file.rows[order[0]]
        key = (
            f"frame {first_row.frame[:40]}" if first_row.time is None else f"time {first_row.time}"
        )
        if unmatched_count == len(order) and not _has_matching_frame(box_file, recordings[0]):
            raise InvalidFileError(
                path,
                f"has no box in any sweep of {recordings[0].source}: it has the {key}, and the "
                f"first sweep is {recordings[0].names[0]}. Give each sweep's name, its index from "
                "0, or its time.",
            )
        notes.append(
            f"{path}: ignored {unmatched_count:,} of {len(order):,} boxes, whose sweeps are not in "
            f"the input, such as the {key}."
        )
    order = order[unmatched_count:]
    rows = [box_file.rows[index] for index in order]
    sweep_indices = sweep_indices[order]
    boxes = np.reshape([row.box for row in rows], (-1, 7))
    bounds = np.searchsorted(sweep_indices, np.cumsum([0, *map(len, recordings)]))
    ids = _number_tracks([(row.source, row.track) for row in rows], len(recordings) > 1)
    if ids is not None and len(np.unique(ids)) == len(ids) and len(np.unique(sweep_indices)) > 1:
        notes.append(f"{path}: no id occurs twice, so the ids are ignored and the boxes tracked.")
        ids = None
    if ids is not None:
        times = np.concatenate([recording.times for recording in recordings])[sweep_indices]
        # Different recordings may use the same id.
        keys = ids * len(recordings) + np.repeat(np.arange(len(recordings)), np.diff(bounds))
        _check_tracks(path, [row.location for row in rows], keys, times=times, boxes=boxes)
    coordinates = box_file.coordinates or ("world" if is_dataset else "sensor")
    for recording, (start, stop) in zip(recordings, pairwise(bounds), strict=True):
        if box_file.coordinates == "world":
            boxes[start:stop, :3] -= recording.origin
        elif coordinates == "sensor" and recording.sensor_from_file is not None:
            _rotate_boxes(boxes[start:stop], recording.sensor_from_file)
    return BoxTable(
        sweep_indices=sweep_indices,
        boxes=boxes,
        scores=np.array([1 if row.score is None else row.score for row in rows], np.float32),
        ids=ids,
        coordinates=coordinates,
        notes=notes,
    )


def _rotate_boxes(boxes: F64, sensor_from_file: F32) -> None:
    """In place, give (M, 7) boxes in metres the z-up axes that the file's points were given."""
    rotation = sensor_from_file / np.linalg.norm(sensor_from_file[0])
    boxes[:, :3] = boxes[:, :3] @ rotation.T
    if abs(rotation[2, 2]) > 0.5:
        x, y = rotation[:2, :2] @ (np.cos(boxes[:, 6]), np.sin(boxes[:, 6]))
        boxes[:, 6] = np.arctan2(y, x)


def _has_matching_frame(box_file: BoxFile, recording: Recording) -> bool:
    """Test whether any sweep has labels, even if none of them is a person."""
    return not box_file.frames.isdisjoint(recording.names)


def _read_box_file(path: Path, calibration: Path | None) -> BoxFile:
    if not path.is_dir():
        text = _read_spreadsheet_text(path)
        if is_label_text(text) or (path.suffix.lower() == ".txt" and not text.strip()):
            return parse_label_files(path, {path: text}, calibration)
        return parse_csv_boxes(path, text)
    for name in _LABEL_DIRECTORY_NAMES:
        if (path / name).is_dir():
            return _read_box_file(path / name, calibration)
    if (path / "tracks.csv").is_file():
        return _read_box_file(path / "tracks.csv", calibration)
    label_paths = [
        label_path
        for label_path in sorted(path.glob("[!.]*.txt", case_sensitive=False))
        if label_path.stem not in ("calib", "classes", "times", "poses")
    ]
    if not label_paths:
        reason = "has no .txt labels. Give a directory such as KITTI's label_2, or a CSV file."
        raise InvalidFileError(path, reason)
    texts = {label_path: _read_spreadsheet_text(label_path) for label_path in label_paths}
    return parse_label_files(path, texts, calibration)


def _read_spreadsheet_text(path: Path) -> str:
    """Read text in any encoding that spreadsheets save: UTF-8, UTF-16 or Windows-1252."""
    check_size(path, MAX_FILE_MEGABYTES, "Keep only the people's boxes, or split the recording.")
    with wrap_read_errors(path, "text file"):
        data = path.read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16")
    if b"\0" in data:
        raise InvalidFileError(path, "is not text. Save the boxes as CSV, or as KITTI labels.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _number_tracks(sources_and_tracks: list[tuple[str, str]], by_source: bool) -> I64 | None:
    """Keep whole-number ids, and number others as they appear. A row without one is a new track."""
    keys = [
        None if track.lower() in _MISSING_IDS else (source if by_source else "", track)
        for source, track in sources_and_tracks
    ]
    unique_keys = dict.fromkeys(filter(None, keys))
    if not unique_keys:
        return None
    if all(re.fullmatch(r"\d{1,9}([.,]0*)?|\d\.\d+e\+0[0-8]", track) for _, track in unique_keys):
        id_by_key = {key: int(float(key[1].replace(",", "."))) for key in unique_keys}
    else:
        id_by_key = {key: index for index, key in enumerate(unique_keys)}
    ids = np.array([-1 if key is None else id_by_key[key] for key in keys], np.int64)
    is_missing = ids < 0
    ids[is_missing] = ids.max() + 1 + np.arange(np.count_nonzero(is_missing))
    return ids


def _check_tracks(path: Path, locations: list[str], ids: I64, *, times: F64, boxes: F64) -> None:
    """Refuse ids that cannot be people's. The rows are ordered by sweep."""
    order = np.argsort(ids, kind="stable")
    intervals = np.diff(times[order])
    is_step = np.diff(ids[order]) == 0
    if (is_repeat := is_step & (intervals == 0)).any():
        raise InvalidFileError(
            locations[order[1:][is_repeat][0]],
            "repeats a track id within one sweep. Give each person their own id, or remove the "
            "ids to have the boxes tracked.",
        )
    distances = np.linalg.norm(np.diff(boxes[order, :2], axis=0), axis=1)
    jump_count = np.count_nonzero(is_step & (distances > MAX_RELATIVE_SPEED * intervals))
    if jump_count > _MAX_JUMP_FRACTION * np.count_nonzero(is_step):
        raise InvalidFileError(
            path,
            f"has ids that move faster than {MAX_RELATIVE_SPEED:g} m/s in {jump_count:,} steps, so "
            "they are not track ids. Remove them to have the boxes tracked.",
        )

"""Finding the sweep that each of the user's boxes belongs to."""

import re

import numpy as np

from lidarsynth.array_types import F64, I64
from lidarsynth.errors import InvalidFileError
from lidarsynth.importers.recordings.records import Recording
from lidarsynth.tracking.boxes.records import BoxFile, BoxRow

NO_SWEEP = -1
_TIME_SCALES = (1.0, 1e-3, 1e-6, 1e-9)


def match_sweeps(box_file: BoxFile, recordings: list[Recording]) -> I64:
    """Match boxes to sweeps by frame, or else by time.

    Args:
        box_file: The boxes.
        recordings: The input.

    Returns:
        For each row, an index among the sweeps of all recordings, or `NO_SWEEP`.

    Raises:
        InvalidFileError: The rows do not say which sweep or recording they belong to.
    """
    rows = box_file.rows
    if len(recordings) == 1:
        return _match_recording(box_file, rows, box_file.frames, recording=recordings[0])
    if not all(row.source for row in rows):
        raise InvalidFileError(
            box_file.path,
            f"has no column source, but the input holds {len(recordings)} recordings. Add it, "
            f"with names such as {recordings[0].source}, or give one recording.",
        )
    row_indices_by_source: dict[str, list[int]] = {}
    for row_index, row in enumerate(rows):
        # `export` writes an apostrophe before text that a spreadsheet would evaluate.
        row_indices_by_source.setdefault(row.source.removeprefix("'"), []).append(row_index)
    sweep_indices = np.full(len(rows), NO_SWEEP)
    first_index = 0
    for recording in recordings:
        row_indices = row_indices_by_source.get(recording.source.removeprefix("'"), [])
        own_rows = [rows[row_index] for row_index in row_indices]
        frames = {row.frame for row in own_rows} - {""}
        indices = _match_recording(box_file, own_rows, frames, recording=recording)
        sweep_indices[row_indices] = np.where(indices == NO_SWEEP, NO_SWEEP, indices + first_index)
        first_index += len(recording)
    return sweep_indices


def _match_recording(
    box_file: BoxFile, rows: list[BoxRow], frames: set[str], *, recording: Recording
) -> I64:
    if not rows:
        return np.empty(0, np.int64)
    if all(row.time is not None for row in rows):
        times = np.array([row.time for row in rows])
        return _match_times(times, recording, box_file.has_relative_times)
    is_one_frame = len(recording) == 1 and len(frames) <= 1
    if is_one_frame:
        return np.zeros(len(rows), np.int64)
    if location := next((row.location for row in rows if not row.frame), None):
        raise InvalidFileError(
            location,
            f"has no frame or time, but {recording.source} has {len(recording)} sweeps. Add a "
            "column frame, with each sweep's file name or its index from 0.",
        )
    index_by_frame = _match_frames(box_file, frames, recording)
    return np.array([index_by_frame.get(row.frame, NO_SWEEP) for row in rows], np.int64)


def _match_frames(box_file: BoxFile, frames: set[str], recording: Recording) -> dict[str, int]:
    """Interpret frames as the sweeps' names, as the numbers in those names, or as indices."""
    index_by_name = {name: index for index, name in enumerate(recording.names)}
    numbers = {frame: _parse_integer(frame) for frame in frames}
    if None in numbers.values():
        file_names = {frame: re.split(r"[/\\]", frame)[-1] for frame in frames}
        return {
            frame: index_by_name[name]
            for frame, file_name in file_names.items()
            for name in (file_name.partition(".")[0], file_name.rpartition(".")[0], file_name)
            if name in index_by_name
        }
    values = {number for number in numbers.values() if number is not None}
    index_by_number = {
        int(match[1]): index
        for name, index in index_by_name.items()
        if (match := re.fullmatch(r"\D*(\d{1,20})", name))
    }
    sweep_count = len(recording)
    are_indices = (
        box_file.coordinates == "scene"
        or len(index_by_number) != sweep_count
        or (max(values) < sweep_count and min(values) < min(index_by_number))
    )
    if are_indices:
        index_by_number = {index: index for index in range(sweep_count)}
    counts_from_zero = (min(index_by_number), max(index_by_number)) == (0, sweep_count - 1)
    if counts_from_zero and min(values) > 0 and max(values) == sweep_count:
        raise InvalidFileError(
            box_file.path,
            f"has the frames {min(values)} to {sweep_count}, but the sweeps of {recording.source} "
            f"are 0 to {sweep_count - 1}. Count frames from 0.",
        )
    return {
        frame: index_by_number[number]
        for frame, number in numbers.items()
        if number in index_by_number
    }


def _parse_integer(text: str) -> int | None:
    """Parse "7", "000007", "7.0" or NumPy's "7.000e+00". Return None for other text."""
    if re.fullmatch(r"\d{1,20}([.,]0*)?", text):
        return int(re.split("[.,]", text)[0])
    if re.fullmatch(r"\d\.\d+e\+\d\d", text) and float(text).is_integer():
        return int(float(text))
    return None


def _match_times(times: F64, recording: Recording, prefers_relative: bool) -> I64:
    """Take the nearest sweeps, under the unit and the epoch that best fit the sweeps' times."""
    epochs = (0.0, recording.start_time) if prefers_relative else (recording.start_time, 0.0)
    midpoints = (recording.times[1:] + recording.times[:-1]) / 2
    best_indices = np.full(len(times), NO_SWEEP)
    best_count = 0
    for scale in _TIME_SCALES:
        for epoch in epochs:
            seconds = times * scale - epoch
            indices = np.searchsorted(midpoints, seconds)
            is_near = np.abs(recording.times[indices] - seconds) <= 0.5 / recording.rate
            # A unit that is too small puts different times in one sweep.
            sweep_count = len(np.unique(indices[is_near]))
            is_collapsed = sweep_count == 1 and len(np.unique(times[is_near])) > 1 and scale < 1
            if sweep_count > best_count and not is_collapsed:
                best_indices, best_count = np.where(is_near, indices, NO_SWEEP), sweep_count
    return best_indices

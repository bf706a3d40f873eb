"""The CSV format: `tracks.csv` with a line for each box, and `keypoints.csv` with one a joint."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any, override

import numpy as np

from lidarsynth.body.skeleton import JOINT_NAMES
from lidarsynth.errors import LidarsynthError
from lidarsynth.report.exporting.base import Chunk, EncodedFiles, Exporter
from lidarsynth.report.exporting.columns import Columns
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.recording_parts import count_preceding_frames, get_start_times
from lidarsynth.shards.records import Info, Sequence

_BOX_COLUMNS = ("x", "y", "z", "length", "width", "height", "yaw")
_TRACK_FIELDS = ("score", "point_count")
_JOINT_COLUMNS = {"joint_confidence": "confidence", "joint_visible": "visible"}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


class CsvExporter(Exporter):
    """Writes people's boxes and joints, and no points.

    Args:
        dataset: The dataset.
        output_directory: The export's final location.

    Raises:
        LidarsynthError: If `dataset` has neither boxes nor joints.
    """

    def __init__(self, dataset: Dataset, output_directory: Path) -> None:
        if {"instances/box", "instances/joints", "frames/joints"}.isdisjoint(dataset.fields):
            raise LidarsynthError(
                f"{dataset.path} has no boxes or joints, which csv holds. Run `lidarsynth predict` "
                "on it with --detect or --model pose, or choose another format."
            )
        super().__init__(dataset, output_directory)
        self._preceding_frame_counts = count_preceding_frames(dataset)
        self._start_times = get_start_times(dataset)
        self._written_names: set[str] = set()

    @override
    def get_directory(self, sequence_index: int, info: Info) -> str:
        return ""

    @override
    def is_exported(self, field: str) -> bool:
        group, _, key = field.partition("/")
        return group != "points" and key in ("id", "box", "joints", *_TRACK_FIELDS, *_JOINT_COLUMNS)

    @override
    def encode_chunk(self, chunk: Chunk) -> EncodedFiles:
        keys = self._build_key_columns(chunk)
        people = _get_person_columns(chunk.sequence)
        if "box" in people:
            columns = keys | dict(zip(_BOX_COLUMNS, people["box"].T, strict=True))
            columns |= {key: people[key] for key in _TRACK_FIELDS if key in people}
            # It tells `predict --boxes` that the boxes are not in each sweep's sensor frame.
            columns["coordinates"] = np.full(len(people["box"]), "scene")
            yield self._encode_table("tracks.csv", columns)
        if "joints" in people:
            rows, joints = np.nonzero(np.isfinite(people["joints"]).all(axis=-1))
            columns = {name: values[rows] for name, values in keys.items()}
            columns["joint"] = np.array(JOINT_NAMES)[joints]
            columns |= dict(zip("xyz", people["joints"][rows, joints].T, strict=True))
            for key, name in _JOINT_COLUMNS.items():
                if key in people:
                    columns[name] = people[key][rows, joints]
            yield self._encode_table("keypoints.csv", columns)

    def _build_key_columns(self, chunk: Chunk) -> Columns:
        """Return the columns that identify each person's row. Frames count through a recording."""
        sequence = chunk.sequence
        frames = np.arange(len(sequence))
        if sequence.instance_offset is not None:
            frames = np.repeat(frames, np.diff(sequence.instance_offset))
        source = sequence.info.source
        first_frame = self._preceding_frame_counts[chunk.sequence_index] + chunk.first_frame
        # An apostrophe keeps a spreadsheet from evaluating the text as a formula.
        escaped_source = f"'{source}" if source.startswith(_FORMULA_PREFIXES) else source
        columns: Columns = {
            "source": np.full(len(frames), escaped_source, object),
            "sequence": np.full(len(frames), chunk.sequence_index),
            "frame": first_frame + frames,
        }
        if sequence.frames.time is not None:
            columns["time"] = sequence.frames.time[frames]
            if self._start_times:
                columns["timestamp"] = self._start_times.get(source, 0.0) + columns["time"]
        if sequence.instances is not None:
            columns["track_id"] = sequence.instances.id
        else:
            columns["track_id"] = np.full(len(frames), sequence.info.instance_id or 0)
        return columns

    def _encode_table(self, name: str, columns: Columns) -> tuple[str, bytes]:
        text = io.StringIO()
        writer = csv.writer(text)
        if name not in self._written_names:
            self._written_names.add(name)
            writer.writerow(columns)
        writer.writerows(zip(*map(_format_column, columns.values()), strict=True))
        return name, text.getvalue().encode()


def _get_person_columns(sequence: Sequence) -> Columns:
    """Return the fields that have a row for each frame and person."""
    return (sequence.frames if sequence.instances is None else sequence.instances).get_columns()


def _format_column(values: np.typing.NDArray[Any]) -> Iterable[Any]:
    """Format float32 to 0.1 mm, float64 to a microsecond, and flags as 0 and 1."""
    if values.dtype.kind == "f":
        return map(("{:.4f}" if values.dtype == np.float32 else "{:.6f}").format, values.tolist())
    return (values.astype(int) if values.dtype == bool else values).tolist()

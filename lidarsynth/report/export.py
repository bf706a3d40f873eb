"""Export of a dataset as a directory of files in another format."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from lidarsynth.allocator import retain_freed_memory
from lidarsynth.errors import LidarsynthError, format_suggestions
from lidarsynth.report.colours import get_part_colours
from lidarsynth.report.exporting.base import Chunk, Exporter
from lidarsynth.report.exporting.kitti import KittiExporter
from lidarsynth.report.exporting.mmdet3d import Mmdet3dExporter
from lidarsynth.report.exporting.openpcdet import OpenPcdetExporter
from lidarsynth.report.exporting.pointcept import PointceptExporter
from lidarsynth.report.exporting.staging import INDEX_NAME, stage_export, write_files
from lidarsynth.report.exporting.tables import CsvExporter
from lidarsynth.report.exporting.writers import LasExporter, NpzExporter, PcdExporter, PlyExporter
from lidarsynth.report.reading import SequenceReader, list_sequence_readers
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.georeference import Georeference
from lidarsynth.shards.records import OFFSET_FIELDS

FORMATS: dict[str, type[Exporter]] = {
    "ply": PlyExporter,
    "pcd": PcdExporter,
    "las": LasExporter,
    "kitti": KittiExporter,
    "npz": NpzExporter,
    "openpcdet": OpenPcdetExporter,
    "mmdet3d": Mmdet3dExporter,
    "pointcept": PointceptExporter,
    "csv": CsvExporter,
}


@dataclass(frozen=True)
class ExportResult:
    """What an export wrote."""

    path: Path
    sequences: int
    frames: int
    points: int
    left_out: tuple[str, ...]
    """The fields of the dataset that the format cannot hold."""
    notes: tuple[str, ...] = ()
    """Warnings, such as that a split is empty."""


def write_export(
    dataset: Dataset,
    sequence_indices: list[int],
    output_directory: Path,
    *,
    format: str,
    progress: bool,
) -> ExportResult:
    """Write sequences and their index atomically: a failure leaves no file behind.

    Args:
        dataset: The dataset.
        sequence_indices: The sequences to export.
        output_directory: A new or empty directory.
        format: A key of `FORMATS`.
        progress: Whether to show a progress bar on stderr.

    Returns:
        The counts of what was written.

    Raises:
        LidarsynthError: If `format` is unknown or cannot hold the data, or `output_directory` is
            not empty or not writable.
    """
    if format not in FORMATS:
        raise LidarsynthError(
            f"There is no format {format!r}. {format_suggestions(format, FORMATS)}"
        )
    exporter = FORMATS[format](dataset, output_directory)
    exported_fields = [field for field in dataset.fields if _is_exported(field, exporter)]
    left_out = tuple(
        field if field.startswith("instances/") else field.partition("/")[2]
        for field in dataset.fields
        if field not in exported_fields
    )
    readers = list_sequence_readers(dataset)
    entries = []
    point_count = 0
    with retain_freed_memory(), stage_export(output_directory) as staging_directory:
        for sequence_index in tqdm(
            sequence_indices, "export", unit=" sequences", disable=not progress, delay=0.5
        ):
            reader = readers[sequence_index]
            entry = _write_sequence(exporter, reader, sequence_index, directory=staging_directory)
            georeference = dataset.georeferences.get(reader.info.source)
            entries.append(entry | _describe_georeference(georeference, format))
            point_count += int(reader.point_counts.sum())
        write_files(staging_directory, exporter.encode_metadata())
        sequence_directories = {entry["folder"].partition("/")[0] for entry in entries}
        root_names = {path.name for path in staging_directory.iterdir()}
        index = {
            "format": format,
            "coordinates": exporter.describe_coordinates(),
            "fields": [
                name.removeprefix("points/")
                for name in exported_fields
                if name.startswith("points/")
            ],
            "left_out": left_out,
            "notes": exporter.get_notes(),
            "other_files": sorted(root_names - sequence_directories),
            **_describe_labels(dataset),
            **exporter.describe_format(),
        }
        (staging_directory / INDEX_NAME).write_text(_format_index(index, entries))
    return ExportResult(
        path=output_directory,
        sequences=len(sequence_indices),
        frames=sum(entry["frames"] for entry in entries),
        points=point_count,
        left_out=left_out,
        notes=tuple(exporter.get_notes()),
    )


def _is_exported(field: str, exporter: Exporter) -> bool:
    """Return whether a field is in the index, or else in the format's own files."""
    # Betas are of use only with the poses, so the format decides.
    is_in_index = field.startswith("sequences/") and field != "sequences/betas"
    return is_in_index or field in (*OFFSET_FIELDS, "frames/time") or exporter.is_exported(field)


def _write_sequence(
    exporter: Exporter, reader: SequenceReader, sequence_index: int, *, directory: Path
) -> dict[str, Any]:
    """Write one sequence below `directory`, and return its entry of the index."""
    sequence_directory = exporter.get_directory(sequence_index, reader.info)
    (directory / sequence_directory).mkdir(parents=True, exist_ok=True)
    values = {
        name: value
        for name, value in reader.info.get_columns().items()
        if _is_exported(f"sequences/{name}", exporter)
    }
    frame_count = 0
    for first_frame, sequence in reader.read_chunks():
        write_files(directory, exporter.encode_chunk(Chunk(sequence, sequence_index, first_frame)))
        frame_count += len(sequence)
        if sequence.frames.time is not None:
            values.setdefault("times", []).extend(sequence.frames.time.tolist())
    entry = {"folder": sequence_directory, "sequence": sequence_index, "frames": frame_count}
    return entry | {name: _convert_to_json(value) for name, value in values.items()}


def _describe_labels(dataset: Dataset) -> dict[str, Any]:
    description: dict[str, Any] = {
        "marks": {name: marks for name, marks in dataset.marks.items() if name != "points/xyz"},
        "part_names": dataset.part_names,
        "part_colours": get_part_colours(dataset.part_names).tolist(),
    }
    if dataset.semantic_names:
        description["semantic_names"] = dataset.semantic_names
    return description


def _describe_georeference(georeference: Georeference | None, format: str) -> dict[str, Any]:
    description: dict[str, Any] = {}
    # LAS coordinates already include the origin.
    if georeference and format != "las":
        description["origin"] = georeference.origin
    if georeference and georeference.coordinate_system:
        description["coordinate_system"] = asdict(georeference.coordinate_system)
    return description


def _convert_to_json(value: Any) -> Any:
    """Convert NumPy arrays to lists, and non-finite numbers to None."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [_convert_to_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _format_index(index: dict[str, Any], entries: list[dict[str, Any]]) -> str:
    """Format JSON with one line per sequence, so that grep finds a source's directory."""
    header = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in index.items())
    lines = ",\n  ".join(map(json.dumps, entries))
    return f'{{\n{header} "sequences": [\n  {lines}\n ]\n}}\n'

"""The public `export` function."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from lidarsynth.report.export import ExportResult, write_export
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.selection import select_sequence_indices


def export(
    path: str | Path,
    out: str | Path,
    format: Literal[
        "ply", "pcd", "las", "kitti", "npz", "openpcdet", "mmdet3d", "pointcept", "csv"
    ] = "ply",
    *,
    split: str | None = None,
    sequences: str | Iterable[int] | None = None,
    progress: bool = False,
) -> ExportResult:
    """Write a dataset as files of another format, with `index.json`.

    Args:
        path: The dataset's directory, or one shard.
        out: A new or empty directory. If the export fails, nothing is left in it.
        format: "ply", "pcd", "las" and "npz" hold every point field. "kitti", "openpcdet",
            "mmdet3d" and "pointcept" are the layouts that those projects' loaders read.
            "openpcdet" and "mmdet3d" hold boxes, so they need scenes. "csv" writes no points, but
            `tracks.csv` with people's boxes and `keypoints.csv` with their joints.
        split: Export only this split.
        sequences: Export only these: indices from 0, or text such as "0,4,10-19".
        progress: Show a progress bar on stderr.

    Returns:
        The counts of what was written. `left_out` names every stored field that was not.

    Raises:
        LidarsynthError: If the selection is invalid or empty, the format cannot hold the data, or
            `out` is not empty or not writable.
    """
    dataset = Dataset(path)
    sequence_indices = select_sequence_indices(dataset, split, sequences)
    return write_export(dataset, sequence_indices, Path(out), format=format, progress=progress)

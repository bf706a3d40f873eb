"""The public `view` function."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, overload

from lidarsynth.errors import LidarsynthError
from lidarsynth.report.colourings import select_colouring
from lidarsynth.report.comparison.reader import Comparison
from lidarsynth.report.html_viewer import (
    MAX_POINTS,
    MAX_SCENE_POINTS,
    select_page_sequences,
    write_page,
)
from lidarsynth.report.view_source import ViewSource, select_readers
from lidarsynth.report.viewer import Viewer
from lidarsynth.shards.dataset import Dataset, is_dataset
from lidarsynth.shards.selection import (
    Where,
    filter_by_values,
    select_entries,
    select_sequence_indices,
)


@overload
def view(path: str | Path, *, html: None = None, plot: None = None, **options: Any) -> Viewer: ...
@overload
def view(path: str | Path, *, html: str | Path, **options: Any) -> Path: ...
@overload
def view(path: str | Path, *, plot: str | Path, **options: Any) -> Path: ...
def view(  # type: ignore[misc]
    path: str | Path,
    *,
    truth: str | Path | None = None,
    html: str | Path | None = None,
    plot: str | Path | None = None,
    split: str | None = None,
    where: Where | None = None,
    sequences: str | Iterable[int] | None = None,
    start_frame: int = 0,
    colour: str | None = None,
    max_flow_cm: float | None = None,
    max_points: int | None = None,
    host: str = "127.0.0.1",
    port: int = 8080,
) -> Viewer | Path:
    """Play a dataset in the browser, or write a page or a picture of some of it.

    Args:
        path: The dataset's directory, or one shard. Its job need not have finished.
        truth: The dataset that `path` was predicted from. Wrong parts and flow error are then
            coloured, and the true skeletons and boxes are drawn too.
        html: Write this standalone file, rather than start a server.
        plot: Write this picture of up to 6 sequences, rather than start a server.
        split: Show only this split.
        where: Show only the sequences with these values, such as `{"action": "walk"}`.
        sequences: Show only these: indices from 0, or text such as "0,4,10-19". By default the
            server offers all, and a page holds up to 12, spread through the dataset.
        start_frame: Skip the earlier frames of each sequence.
        colour: The colouring to start with: "part", "rgb", "flow", "intensity", "height",
            "semantic", "instance" or "confidence"; by default, the first that the data has. With
            `truth` also "part-error" and "flow-error", which then come first, "true-part" and
            "true-flow".
        max_flow_cm: The end of the flow colour scale, in cm a frame. By default it fits each
            sequence, or that sequence's truth.
        max_points: The page's point limit: by default 300,000, or 1,000,000 for scenes. Sequences
            are subsampled and truncated to fit, and a scene loses its scenery's points first.
        host: The address to listen on. Whoever can reach it can see the data.
        port: If it is busy, or 0, any free one is taken.

    Returns:
        The page's path if `html` is given, or else the picture's. Without either, the running
        `Viewer`, which needs the `view` extra: open its `url`, and `close()` it or `wait()` for
        Ctrl-C.

    Raises:
        LidarsynthError: If the selection or an option is invalid, `truth` does not match `path`,
            a file cannot be written, or the server cannot listen on `host`.
    """
    if max_flow_cm is not None and not 0 < max_flow_cm < math.inf:
        raise LidarsynthError(f"max_flow_cm={max_flow_cm} is out of range. Give a length above 0.")
    if truth is not None and not is_dataset(Path(truth)):
        raise LidarsynthError(
            f"--truth {truth} is not a dataset. Give the directory or the shard that {path} was "
            "predicted from. `lidarsynth eval` scores a file of keypoints."
        )
    dataset = Dataset(path, unfinished=True)
    comparison = None if truth is None else Comparison(dataset, Dataset(truth, unfinished=True))
    colouring = select_colouring(dataset, colour, comparison.fields.names if comparison else ())
    sequence_indices = select_sequence_indices(dataset, split, sequences)
    readers = select_readers(
        dataset,
        _filter_indices(dataset, sequence_indices, where) if where else sequence_indices,
        comparison=comparison,
        start_frame=start_frame,
        requires_all=sequences is not None,
    )
    source = ViewSource(dataset, readers, comparison=comparison, max_flow_cm=max_flow_cm)
    if html is not None:
        if max_points is None:
            max_points = MAX_SCENE_POINTS if dataset.is_scene else MAX_POINTS
        page_source = select_page_sequences(source, max_points) if sequences is None else source
        write_page(page_source, colouring=colouring, path=Path(html), max_points=max_points)
    if plot is not None:
        from lidarsynth.report.view_sheet import plot_view_sheet

        shows_errors = comparison is not None and colour is None
        plot_view_sheet(source, None if shows_errors else colouring, Path(plot))
    output_path = plot if html is None else html
    if output_path is None:
        return Viewer(source, colouring=colouring, host=host, port=port)
    return Path(output_path)


def _filter_indices(dataset: Dataset, sequence_indices: list[int], where: Where) -> list[int]:
    entries = select_entries([dataset], {})
    index_by_entry = {entries[index]: index for index in sequence_indices}
    matches = filter_by_values(list(index_by_entry), where, str(dataset.path))
    return [index_by_entry[entry] for entry in matches]

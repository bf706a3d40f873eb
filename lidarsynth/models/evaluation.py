"""Scoring a network on labelled sequences, overall and by sensor, distance, rate and action."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from torch import nn

from lidarsynth.allocator import retain_freed_memory
from lidarsynth.array_types import F64, I64
from lidarsynth.errors import LidarsynthError
from lidarsynth.models.tasks.base import MIN_SCORED_POINTS, MetricRows, Scores, Task
from lidarsynth.shards.distance import compute_sensor_distances
from lidarsynth.shards.records import Sequence, compute_frame_centroids

_BAND_STARTS = (0, 5, 10, 15, 20, 30)
"""The lower bound of each distance band, in metres."""
_POINTS_PER_BATCH = 300_000
_FRAME_COST_IN_POINTS = 100

_GroupKey = tuple[str, Any]
"""A grouping, such as "sensor", and one of its values."""
_OVERALL: _GroupKey = ("all", "")


@retain_freed_memory()
def evaluate_network(task: Task, network: nn.Module, sequences: Iterable[Sequence]) -> Scores:
    """Score a network, which is left in evaluation mode.

    Args:
        task: Defines the metrics.
        network: The network to score.
        sequences: Sequences with true labels.

    Returns:
        The task's scores, the `scored` and `left_out` example counts, and `by_*` tables.

    Raises:
        LidarsynthError: No example has enough points.
    """
    network.eval()
    sums: dict[_GroupKey, Any] = defaultdict(int)
    counts: dict[_GroupKey, int] = defaultdict(int)
    example_count = 0
    for batch in batch_sequences(sequences):
        batch_rows = task.compute_metric_rows(network, batch)
        for sequence, metric_rows in zip(batch, batch_rows, strict=True):
            example_count += task.count_examples(len(sequence))
            for key, rows in _group_rows(sequence, metric_rows, task):
                sums[key] = sums[key] + rows.sum(axis=0)
                counts[key] += len(rows)
    scored_count = counts[_OVERALL]
    if not scored_count:
        raise LidarsynthError(
            f"None of the {example_count} {task.unit} has the {MIN_SCORED_POINTS} points a frame "
            "that a score needs. Scan with a smaller --distance or a denser --sensor."
        )

    scores = task.compute_metrics(sums[_OVERALL])
    scores |= {"scored": scored_count, "left_out": example_count - scored_count}
    label_formatters: dict[str, Callable[[Any], str]] = {
        "distance": _format_band,
        "sensor": str,
        "rate": "{:g} Hz".format,
    }
    if task.groups_scores_by_action:
        label_formatters["action"] = str
    if task.reads_scenes:
        del label_formatters["distance"]
    for grouping, format_label in label_formatters.items():
        table = {}
        for key in sorted(key for key, count in counts.items() if key[0] == grouping and count):
            metrics = get_scalar_metrics(task.compute_metrics(sums[key]))
            table[format_label(key[1])] = metrics | {"scored": counts[key]}
        scores[f"by_{grouping}"] = table
    return scores


def get_scalar_metrics(scores: Scores) -> Scores:
    """Return the scores that are single numbers."""
    return {name: value for name, value in scores.items() if isinstance(value, int | float)}


def batch_sequences(sequences: Iterable[Sequence]) -> Iterator[list[Sequence]]:
    """Yield lists of sequences that are large enough to batch well but fit in memory."""
    batch = []
    point_count = 0
    for sequence in sequences:
        batch.append(sequence)
        point_count += len(sequence.points) + _FRAME_COST_IN_POINTS * len(sequence)
        if point_count >= _POINTS_PER_BATCH:
            yield batch
            batch = []
            point_count = 0
    if batch:
        yield batch


def split_into_frames(sequences: Iterable[Sequence]) -> Iterator[Sequence]:
    """Yield each frame as a sequence of its own, so that a model cannot use time."""
    for sequence in sequences:
        yield from (sequence.slice_frames(index, index + 1) for index in range(len(sequence)))


def _group_rows(
    sequence: Sequence, metric_rows: MetricRows, task: Task
) -> Iterator[tuple[_GroupKey, F64]]:
    """Yield each group that a sequence's examples belong to, with their rows."""
    frame_indices, rows = metric_rows
    info = sequence.info
    yield _OVERALL, rows
    if info.sensor is not None:
        yield ("sensor", info.sensor), rows
    if info.rate is not None:
        yield ("rate", info.rate), rows
    if task.groups_scores_by_action and info.action:
        yield ("action", info.action), rows
    if task.reads_scenes:
        return
    bands = _get_distance_bands(sequence)[frame_indices]
    for band in set(bands.tolist()):
        yield ("distance", band), rows[bands == band]


def _get_distance_bands(sequence: Sequence) -> I64:
    """Return (T,) indices into `_BAND_STARTS` for each centroid's horizontal distance."""
    centroids = np.nan_to_num(compute_frame_centroids(sequence.points.xyz, sequence.offset))
    distances = compute_sensor_distances(centroids, sequence.frames.sensor_pose)
    return np.searchsorted(_BAND_STARTS, distances, "right") - 1


def _format_band(band: int) -> str:
    if band + 1 == len(_BAND_STARTS):
        return f"{_BAND_STARTS[band]}+ m"
    return f"{_BAND_STARTS[band]}-{_BAND_STARTS[band + 1]} m"

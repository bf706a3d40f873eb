"""Prediction at every point of frames of any size, in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lidarsynth.allocator import retain_freed_memory
from lidarsynth.array_types import F32, I64
from lidarsynth.geometry.farthest_points import MAX_RADIUS
from lidarsynth.shards.records import Sequence

_CPU_CHUNK_POINTS = 18_000
"""Small enough for a CPU's cache."""
_GPU_CHUNK_POINTS = 65_536
"""Large enough to saturate a GPU."""


def get_device(network: nn.Module) -> torch.device:
    """Return the device of the network's parameters."""
    return next(network.parameters()).device


@retain_freed_memory()
def predict_in_chunks(
    predict_fn: Callable[[Tensor, Tensor], Tensor],
    xyz: F32,
    row_ranges: I64,
    *,
    min_point_count: int,
    device: torch.device,
    output: NDArray[Any],
) -> None:
    """Fill `output` with predictions at the points of each example.

    Args:
        predict_fn: Maps (B,) example indices and (B, Q, 3) points to (B, Q, ...) predictions.
        xyz: (P, 3) points of all examples.
        row_ranges: (E, 2) start and exclusive end row of each example's points.
        min_point_count: The point count assumed for smaller examples when sizing a batch.
        device: The network's device.
        output: (P, ...), written in place.
    """
    capacity = _CPU_CHUNK_POINTS if device.type == "cpu" else _GPU_CHUNK_POINTS
    point_counts = row_ranges[:, 1] - row_ranges[:, 0]
    for example_indices in _batch_by_size(point_counts, min_point_count, capacity):
        start_rows, end_rows = row_ranges[example_indices].T
        max_count = int((end_rows - start_rows).max())
        for chunk_start in range(0, max_count, capacity):
            chunk_end = min(chunk_start + capacity, max_count)
            rows = start_rows[:, None] + np.arange(chunk_start, chunk_end)
            valid_mask = rows < end_rows[:, None]
            padded_rows = np.where(valid_mask, rows, start_rows[:, None])
            queries = torch.from_numpy(xyz.take(padded_rows, axis=0))
            with torch.inference_mode():
                predictions = predict_fn(torch.from_numpy(example_indices), queries.to(device))
            output[rows[valid_mask]] = predictions.cpu().numpy()[valid_mask]


def mask_invalid_queries(queries: Tensor) -> tuple[Tensor, Tensor]:
    """Zero the query points that are NaN or beyond `MAX_RADIUS`.

    Args:
        queries: (..., 3) centred points.

    Returns:
        The points, and a (...) mask that is true for the valid ones.
    """
    valid_mask = queries.square().sum(-1, keepdim=True) < MAX_RADIUS**2
    return torch.where(valid_mask, queries, 0), valid_mask[..., 0]


def select_labels(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (...) most probable class of (..., C) logits, and its probability."""
    best_logits, labels = logits.max(-1)
    return labels, (logits - best_logits[..., None]).exp().sum(-1).reciprocal()


def replace_point_fields(
    sequences: list[Sequence], **columns: NDArray[Any] | None
) -> list[Sequence]:
    """Split per-point arrays between the sequences.

    Args:
        sequences: The sequences whose points were concatenated.
        **columns: A (P, ...) array for each field to set, or None for a field to remove.

    Returns:
        Copies of the sequences with the new fields.
    """
    end_rows = np.cumsum([len(sequence.points) for sequence in sequences])
    updated_sequences = []
    for sequence, end_row in zip(sequences, end_rows, strict=True):
        rows = slice(end_row - len(sequence.points), end_row)
        fields: dict[str, Any] = {
            name: None if column is None else column[rows] for name, column in columns.items()
        }
        updated_sequences.append(replace(sequence, points=replace(sequence.points, **fields)))
    return updated_sequences


def _batch_by_size(point_counts: I64, min_point_count: int, capacity: int) -> Iterator[I64]:
    """Yield the indices of non-empty examples in batches of similar size, to minimise padding."""
    order = np.argsort(-point_counts, kind="stable")[: np.count_nonzero(point_counts)]
    while len(order):
        batch_size = max(capacity // max(point_counts[order[0]], min_point_count), 1)
        yield order[:batch_size]
        order = order[batch_size:]

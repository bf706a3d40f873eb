"""IDF1 (Ristani et al., 2016): the fraction of detections that have the right identity."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from lidarsynth.shards.records import Instances

MATCH_DISTANCE = 0.5
"""Metres in xy between the centres of a true box and a predicted box."""


@dataclass(frozen=True)
class IdentityCounts:
    """The terms of IDF1. Those of separate recordings can be added."""

    match_count: int = 0
    """The true rows that the predicted track which is assigned to their person covers."""
    true_count: int = 0
    predicted_count: int = 0

    def __add__(self, other: IdentityCounts) -> IdentityCounts:
        return IdentityCounts(
            self.match_count + other.match_count,
            self.true_count + other.true_count,
            self.predicted_count + other.predicted_count,
        )

    @property
    def idf1(self) -> float:
        """From 0 to 1; 1 if there are neither true nor predicted rows."""
        row_count = self.true_count + self.predicted_count
        return 2 * self.match_count / row_count if row_count else 1.0


def count_identity_matches(
    frames: Iterable[tuple[Instances, Instances]], min_points: int
) -> IdentityCounts:
    """Assign predicted tracks to true tracks one to one, so that they cover the most rows.

    Args:
        frames: The true and the predicted rows of each sweep of one recording, with `id` and
            `box`. The true rows also have `point_count`.
        min_points: A true row with fewer points is ignored, and so is a predicted row that it
            matches in that sweep.

    Returns:
        The counts.
    """
    pair_counts: Counter[tuple[int, int]] = Counter()
    true_count = predicted_count = 0
    for truth, prediction in frames:
        distances = cdist(np.asarray(truth.box)[:, :2], np.asarray(prediction.box)[:, :2])
        is_near = distances <= MATCH_DISTANCE
        is_target = np.asarray(truth.point_count) >= min_points
        rows, columns = linear_sum_assignment(np.where(is_near, distances, 1e6))
        is_counted = np.ones(len(prediction), bool)
        is_counted[columns[is_near[rows, columns] & ~is_target[rows]]] = False
        rows, columns = np.nonzero(is_near & is_target[:, None] & is_counted)
        pair_counts.update(zip(truth.id[rows], prediction.id[columns], strict=True))
        true_count += int(is_target.sum())
        predicted_count += int(is_counted.sum())
    pairs = np.reshape(list(pair_counts), (-1, 2))
    rows, columns = (np.unique_inverse(ids)[1] for ids in pairs.T)
    counts = np.zeros((rows.max(initial=0) + 1, columns.max(initial=0) + 1), np.int64)
    counts[rows, columns] = list(pair_counts.values())
    match_count = int(counts[linear_sum_assignment(counts, maximize=True)].sum())
    return IdentityCounts(match_count, true_count, predicted_count)

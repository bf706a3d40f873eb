"""Average precision, with detections matched to people by the distance between their centres."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F64, I64, Bool, Floats

MATCH_DISTANCE = 0.5
MIN_TARGET_POINTS = 30
"""A person with fewer points need not be found, and finding them is no error."""


@dataclass(frozen=True, eq=False)
class Matches:
    """The outcome of each of M detections."""

    truth_index: I64
    """(M,) the true box that it matched, or -1 for a false positive."""
    is_true_positive: Bool
    """(M,) whether that box is a target. A match with any other box is ignored."""

    @property
    def is_false_positive(self) -> Bool:
        """(M,) whether it matched no box."""
        return self.truth_index < 0


def match_detections(boxes: Floats, true_boxes: Floats, is_target: Bool) -> Matches:
    """Let each detection in turn take the nearest unmatched person within `MATCH_DISTANCE` in xy.

    Args:
        boxes: (M, 2 or more) detections, by falling score.
        true_boxes: (K, 2 or more) all people.
        is_target: (K,) which of them must be found.

    Returns:
        The matches.
    """
    distances = np.linalg.norm(boxes[:, None, :2] - true_boxes[:, :2], axis=2)
    truth_index = np.full(len(boxes), -1)
    for index in np.flatnonzero((distances <= MATCH_DISTANCE).any(axis=1)):
        nearest = distances[index].argmin()
        if distances[index, nearest] <= MATCH_DISTANCE:
            truth_index[index] = nearest
            distances[:, nearest] = np.inf
    return Matches(truth_index, np.append(is_target, False)[truth_index])


def compute_average_precision(
    true_positives: F64 | Bool, false_positives: F64 | Bool, target_count: float
) -> float:
    """Compute the area under the precision envelope.

    Args:
        true_positives: (S,) counts by falling score, for single detections or bins of scores.
        false_positives: (S,) likewise.
        target_count: The number of people who must be found.

    Returns:
        The average precision; 0 if there is no target.
    """
    cumulative_true = np.cumsum(true_positives)
    precision = cumulative_true / np.maximum(cumulative_true + np.cumsum(false_positives), 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope @ true_positives / max(target_count, 1))

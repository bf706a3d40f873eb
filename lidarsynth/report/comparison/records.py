"""Records that carry the ground truth through subsampling and rendering."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, F64, I32, U8, Bool
from lidarsynth.shards.records import NO_INSTANCE, Points, Sequence

type FrameScores = dict[str, F64]
"""By score name, (T, 2): each frame's numerator and denominator."""


@dataclass(frozen=True, eq=False)
class ComparedPoints(Points):
    """Predicted points with their true labels. A field that is not compared is None."""

    true_part: U8 | None = None
    """(N,) index into the predicted dataset's `part_names`."""
    true_flow: F32 | None = None
    """(N, 3) metres; NaN where it is not valid."""
    true_instance: I32 | None = None
    """(N,) in a scene."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ComparedSequence(Sequence):
    """A predicted sequence whose `points` are `ComparedPoints`."""

    truth: Sequence
    """The same frames without points, with only the joints and boxes that are compared."""
    scores: FrameScores
    """Computed from all stored points, before any subsampling."""


def get_scenery_mask(points: Points) -> Bool:
    """Return (N,) whether a point belongs to no person, in the prediction and in any truth."""
    is_scenery = np.ones(len(points), bool)
    true_instance = points.true_instance if isinstance(points, ComparedPoints) else None
    id_columns = [ids for ids in (points.instance, true_instance) if ids is not None]
    for ids in id_columns:
        is_scenery &= ids == NO_INSTANCE
    return is_scenery if id_columns else ~is_scenery


def get_valid_flow(points: Points) -> F32 | None:
    """Return the (N, 3) stored flow with NaN rows where it is invalid, or None if it is absent."""
    if points.flow is None:
        return None
    valid_mask = np.asarray(np.isfinite(points.flow).all(axis=1))
    if points.flow_valid is not None:
        valid_mask &= points.flow_valid
    return np.where(valid_mask[:, None], points.flow, np.nan)


def compute_flow_errors(points: ComparedPoints) -> F32 | None:
    """Return (N,) end-point errors in metres, NaN where either flow is invalid; or None."""
    flow = None if points.true_flow is None else get_valid_flow(points)
    if flow is None or points.true_flow is None:
        return None
    return np.linalg.norm(flow - points.true_flow, axis=1)

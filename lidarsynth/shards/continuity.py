"""Detection of consecutive frames that are not one person's continuous motion."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from lidarsynth.array_types import F64, Bool
from lidarsynth.shards.records import Sequence

DEFAULT_RATE = 10.0
MAX_PERSON_SPEED = 13.0
"""Metres a second: faster than a sprinter."""
MAX_RELATIVE_SPEED = 35.0
"""Metres a second, for a sensor on a vehicle."""
_CENTRE_TOLERANCE = 1.0
"""Metres by which occlusion or a carried object can move a cloud's centre."""
_GAP_PERIODS = 1.5
_CENTRE_SAMPLE_SIZE = 256


def find_jumps(sequence: Sequence) -> Bool:
    """Find the frames whose person cannot be the person of the previous non-empty frame.

    A step faster than `MAX_PERSON_SPEED` is possible only as a sensor's own motion, which is
    steady: the adjacent steps must have a similar velocity.

    Args:
        sequence: The frames of one track.

    Returns:
        (T,) true for the first frame after each impossible step.
    """
    jumps = np.zeros(len(sequence), bool)
    if len(sequence) < 2:
        return jumps
    centres = _compute_median_centres(sequence)
    indices = np.flatnonzero(~np.isnan(centres[:, 0]))
    steps = np.diff(centres[indices], axis=0)
    intervals = np.diff(_get_times(sequence)[indices]).clip(min=1e-6)
    distances = np.linalg.norm(steps, axis=1)
    person_limits = np.maximum(MAX_PERSON_SPEED * intervals, _CENTRE_TOLERANCE)
    for step in np.flatnonzero(distances > person_limits):
        adjacent = slice(max(step - 1, 0), step + 2)
        expected = steps[adjacent] / intervals[adjacent, None] * intervals[step]
        is_steady = np.linalg.norm(expected - steps[step], axis=1).max() <= person_limits[step]
        is_too_fast = distances[step] > MAX_RELATIVE_SPEED * intervals[step]
        jumps[indices[step + 1]] = is_too_fast or not is_steady
    return jumps


def split_at_jumps(sequence: Sequence) -> list[Sequence]:
    """Split a sequence wherever `find_jumps` finds another person.

    Args:
        sequence: The frames of one track.

    Returns:
        The continuous parts in order, each with the same `info`.
    """
    starts = np.flatnonzero(find_jumps(sequence)).tolist()
    if not starts:
        return [sequence]
    return [
        sequence.slice_frames(start, stop) for start, stop in pairwise([0, *starts, len(sequence)])
    ]


def find_discontinuities(sequence: Sequence) -> Bool:
    """Return (T,) true for each frame that a time gap or an impossible jump follows."""
    is_gap = np.diff(_get_times(sequence)) > _GAP_PERIODS / _get_rate(sequence)
    return np.append(is_gap | find_jumps(sequence)[1:], False)


def invalidate_discontinuous_flow(sequence: Sequence) -> Sequence:
    """Mark flow as invalid in each frame that a time gap or an impossible jump follows.

    Args:
        sequence: Frames with `flow` and `flow_valid`.

    Returns:
        The sequence, with zero flow and false `flow_valid` in those frames.
    """
    is_last = find_discontinuities(sequence)
    if not is_last.any():
        return sequence
    is_continuous = np.repeat(~is_last, np.diff(sequence.offset))
    points = replace(
        sequence.points,
        flow=np.where(is_continuous[:, None], np.asarray(sequence.points.flow), np.float32(0)),
        flow_valid=is_continuous & np.asarray(sequence.points.flow_valid),
    )
    return replace(sequence, points=points)


def _get_rate(sequence: Sequence) -> float:
    return sequence.info.rate or DEFAULT_RATE


def _get_times(sequence: Sequence) -> F64:
    if sequence.frames.time is None:
        return np.arange(len(sequence)) / _get_rate(sequence)
    return sequence.frames.time


def _compute_median_centres(sequence: Sequence) -> F64:
    """Return the (T, 3) median of a sample of each frame's finite points; NaN if it has none."""
    xyz, offset = sequence.points.xyz, sequence.offset
    if not np.isfinite(xyz).all():
        finite = sequence.filter_points(np.isfinite(xyz).all(axis=1))
        xyz, offset = finite.points.xyz, finite.offset
    centres = np.full((len(sequence), 3), np.nan)
    for index, (start, stop) in enumerate(pairwise(offset.tolist())):
        if stop > start:
            sample = xyz[start : stop : (stop - start) // _CENTRE_SAMPLE_SIZE + 1]
            centres[index] = np.sort(sample, axis=0)[len(sample) // 2]
    return centres

"""The use of time in a person's sequence: a consistent heading, and smooth joints.

The frames of several sequences are concatenated. `intervals[t]` is the time in seconds from frame
t - 1 to frame t, and is infinite where a sequence starts.
"""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.special import softmax

from lidarsynth.array_types import F64

_TURN_RATE = 2.0
"""The standard deviation of a person's rate of turn, in radians a second."""
_HEADING_RESOLUTION = 0.3
"""Radians by which consecutive headings differ through binning and noise alone."""
_JUMP_PROBABILITY = 1e-4
"""Of any change of heading in one step, as when a lying person rolls over."""
_CORRELATION_SECONDS = 0.2
"""Frames within this time of each other make the same errors, so they count as one observation."""
_MAX_INTERVAL = 60.0
_MIN_INTERVAL = 1e-3
_ACCELERATION_DENSITY = 3.0
"""The spectral density of a joint's acceleration relative to the body, in m²/s³."""
_INDEPENDENT_ERROR_FRACTION = 0.5
"""The standard deviation along one axis of the error that is new in each frame, over its mean."""


def decode_headings(logits: F64, bin_azimuths: F64, intervals: F64) -> tuple[F64, F64]:
    """Find the most probable series of headings under a hidden Markov model.

    Args:
        logits: (T, K) each frame's own scores of K evenly spaced headings.
        bin_azimuths: (T, K) those headings in radians, in coordinates that all frames share.
        intervals: (T,) seconds.

    Returns:
        (T,) headings in radians, and the (T,) probability that each is within 90° of the truth.
    """
    nearest_intervals = np.minimum(intervals, np.append(intervals[1:], np.inf))
    scores = logits * np.minimum(nearest_intervals / _CORRELATION_SECONDS, 1)[:, None]
    linked_frames = np.flatnonzero(np.isfinite(intervals))
    turns = bin_azimuths[linked_frames, None, :] - bin_azimuths[linked_frames - 1, :, None]
    variances = _HEADING_RESOLUTION**2 + (_TURN_RATE * intervals[linked_frames]) ** 2
    transitions = np.log(np.exp((np.cos(turns) - 1) / variances[:, None, None]) + _JUMP_PROBABILITY)

    forward = scores.copy()
    for frame, transition in zip(linked_frames, transitions, strict=True):
        forward[frame] += (forward[frame - 1, :, None] + transition).max(axis=0)
    backward = np.zeros_like(scores)
    for frame, transition in zip(linked_frames[::-1], transitions[::-1], strict=True):
        backward[frame - 1] = (transition + backward[frame] + scores[frame]).max(axis=1)

    probabilities = softmax(forward + backward, axis=1)
    best_azimuths = np.take_along_axis(bin_azimuths, probabilities.argmax(1)[:, None], axis=1)
    offsets = bin_azimuths - best_azimuths
    near_weights = probabilities * (np.cos(offsets) > 0.5)
    corrections = np.angle((near_weights * np.exp(1j * offsets)).sum(axis=1))
    certainties = (probabilities * (np.cos(offsets) > -1e-6)).sum(axis=1)
    return best_azimuths[:, 0] + corrections, certainties


def smooth_skeletons(joints: F64, axes: F64, errors: F64, intervals: F64) -> tuple[F64, F64]:
    """Smooth each joint in time, by more where its expected error is larger.

    Joints are smoothed relative to the body's centre, so a moving sensor or frames that were
    centred one by one do not affect the result.

    Args:
        joints: (T, J, 3) metres.
        axes: (T, J, 2, 3) each joint's rotated axes.
        errors: (T, J) expected errors in metres.
        intervals: (T,) seconds.

    Returns:
        The smoothed joints and axes.
    """
    if np.isfinite(intervals).sum() < 2:
        return joints, axes
    weights = (_INDEPENDENT_ERROR_FRACTION * errors) ** -2.0
    centres = joints.mean(axis=1, keepdims=True)
    values = np.concatenate([joints - centres, axes.reshape(*errors.shape, 6)], axis=-1)
    # All joints form one banded system: the penalty has no terms between two joints' frames.
    bands = np.tile(_build_acceleration_penalty(intervals), errors.shape[1])
    bands[0] += weights.T.ravel()
    right_sides = (weights[..., None] * values).swapaxes(0, 1)
    solution = solveh_banded(bands, right_sides.reshape(-1, 9), lower=True)
    smoothed = solution.reshape(right_sides.shape).swapaxes(0, 1)
    residuals = values[..., :3] - smoothed[..., :3]
    shifts = (weights[..., None] * residuals).sum(axis=1) / weights.sum(axis=1)[:, None]
    return smoothed[..., :3] + centres + shifts[:, None], smoothed[..., 3:].reshape(axes.shape)


def _build_acceleration_penalty(intervals: F64) -> F64:
    """Return the (3, T) lower bands of the matrix of the integrated squared acceleration."""
    is_linked = np.isfinite(intervals[1:-1]) & np.isfinite(intervals[2:])
    steps = intervals.clip(_MIN_INTERVAL, _MAX_INTERVAL)
    before, after = steps[1:-1], steps[2:]
    weights = is_linked * 2 / (before + after) / _ACCELERATION_DENSITY
    coefficients = (1 / before, -1 / before - 1 / after, 1 / after)
    bands = np.zeros((3, len(intervals)))
    for row in range(3):
        for column in range(row + 1):
            products = weights * coefficients[row] * coefficients[column]
            bands[row - column, column : column + len(products)] += products
    return bands

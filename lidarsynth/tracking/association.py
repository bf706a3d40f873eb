"""Linking each sweep's detections to candidate tracks, with a Kalman filter for each track."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from lidarsynth.array_types import F32, F64, I64, Bool

MAX_HIDDEN_SECONDS = 3.0
"""A track ends when it has had no detection for longer."""
_POSITION_SIGMA = 0.12
"""Metres: the error of a detection's centre."""
_ACCELERATION_DENSITY = 0.4
"""m²/s³: the growth of the variance of a person's velocity."""
_SPEED_SIGMA = 1.5
"""Metres a second: the spread of a new track's velocity along each axis."""
_UNKNOWN_MOTION_SPEED_SIGMA = 5.0
"""The same if the sensor's own motion is unknown."""
_TAIL_DEGREES = 6.0
"""The degrees of freedom of the Student's t distribution of a prediction's error."""
_BIRTH_DENSITY = 0.002
"""New people for each square metre and sweep. A less likely match starts a track."""
_HEIGHT_SIGMA = 0.25
"""Metres: the change of the height of a box's top between two detections of one person."""
_MAX_HEIGHT_PENALTY = 2.0
_MISS_PENALTY = 1.5
"""The negative log of the relative probability of detecting a person who was just missed."""
_FULL_EVIDENCE = 2.0
"""The sum of scores at which a track has its full weight in the matching."""
_SCORE_MEMORY = 30


@dataclass(frozen=True, eq=False)
class Candidates:
    """K tracks, including those that may be false detections. Positions are in a fixed frame."""

    keys: I64 = field(default_factory=lambda: np.empty(0, np.int64))
    """(K,) unique among all tracks, past and present."""
    means: F64 = field(default_factory=lambda: np.empty((0, 2, 2)))
    """(K, 2, 2) the xy position and the xy velocity at the last detection."""
    covariances: F64 = field(default_factory=lambda: np.empty((0, 2, 2)))
    """(K, 2, 2) of the position and the velocity, along either axis."""
    times: F64 = field(default_factory=lambda: np.empty(0))
    """(K,) seconds: the last detection."""
    tops: F64 = field(default_factory=lambda: np.empty(0))
    """(K,) metres: the smoothed z of the box's top."""
    detection_counts: I64 = field(default_factory=lambda: np.empty(0, np.int64))
    mean_scores: F64 = field(default_factory=lambda: np.empty(0))
    """(K,) the running mean of about the last `_SCORE_MEMORY` detections' scores."""

    @property
    def evidence(self) -> F64:
        """(K,) the sum of the scores as a fraction of `_FULL_EVIDENCE`, at most 1."""
        return (self.detection_counts * self.mean_scores / _FULL_EVIDENCE).clip(max=1)

    def select_rows(self, rows: I64 | Bool) -> Candidates:
        """Return the tracks with these indices, or with this mask."""
        return Candidates(**{name: array[rows] for name, array in vars(self).items()})

    def append_rows(self, other: Candidates) -> Candidates:
        """Return these tracks, followed by the other ones."""
        columns = vars(other)
        return Candidates(
            **{name: np.concatenate([array, columns[name]]) for name, array in vars(self).items()}
        )


def associate_detections(
    candidates: Candidates,
    boxes: F64,
    scores: F32,
    *,
    time: float,
    previous_time: float,
    first_new_key: int,
    is_frame_fixed: bool = True,
) -> tuple[Candidates, I64]:
    """Match one sweep's detections to tracks, and start a track for each unmatched detection.

    The matching maximises the joint likelihood, in which a low score counts against a match. So a
    weak detection continues a track only where that track was expected.

    Args:
        candidates: The tracks after the previous sweep.
        boxes: (M, 7) the detections, in the tracks' frame.
        scores: (M,) from 0 to 1.
        time: The sweep's time in seconds.
        previous_time: The previous sweep's time.
        first_new_key: New tracks take consecutive keys from this one.
        is_frame_fixed: False if the frame may be moving at a vehicle's speed.

    Returns:
        The tracks after this sweep, and the (M,) key of each detection's track.
    """
    # A weak track ends sooner, so that false detections do not accumulate.
    is_recent = candidates.times == previous_time
    timeouts = MAX_HIDDEN_SECONDS * np.where(is_recent, 1, candidates.evidence)
    candidates = candidates.select_rows(time - candidates.times <= timeouts)

    predicted = _predict_states(candidates, time)
    tops = boxes[:, 2] + boxes[:, 5] / 2
    gains = _compute_log_likelihoods(predicted, boxes[:, :2], tops) - np.log(_BIRTH_DENSITY)
    gains += np.log(scores.clip(min=0.01))
    gains += 0.5 * np.log(candidates.evidence)[:, None]
    gains -= _MISS_PENALTY * (candidates.times < previous_time)[:, None]
    rows, columns = linear_sum_assignment(gains.clip(min=0), maximize=True)
    is_match = gains[rows, columns] > 0
    rows, columns = rows[is_match], columns[is_match]

    weights = scores.astype(np.float64).clip(min=0.01)
    matched = _correct_states(
        predicted.select_rows(rows), boxes[columns, :2], tops[columns], weights=weights[columns]
    )
    missed = candidates.select_rows(np.delete(np.arange(len(candidates.keys)), rows))
    new_columns = np.delete(np.arange(len(boxes)), columns)
    speed_sigma = _SPEED_SIGMA if is_frame_fixed else _UNKNOWN_MOTION_SPEED_SIGMA
    positions = boxes[new_columns, :2]
    started = Candidates(
        keys=first_new_key + np.arange(len(positions)),
        means=np.stack([positions, np.zeros_like(positions)], axis=1),
        covariances=np.tile(np.diag([_POSITION_SIGMA, speed_sigma]) ** 2, (len(positions), 1, 1)),
        times=np.full(len(positions), time),
        tops=tops[new_columns],
        detection_counts=np.ones(len(positions), np.int64),
        mean_scores=weights[new_columns],
    )
    keys = np.empty(len(boxes), np.int64)
    keys[columns] = matched.keys
    keys[new_columns] = started.keys
    return matched.append_rows(missed).append_rows(started), keys


def _predict_states(candidates: Candidates, time: float) -> Candidates:
    """Advance the tracks to `time` at constant velocity."""
    intervals = (time - candidates.times)[:, None, None]
    transitions = np.eye(2) + intervals * np.eye(2, k=1)
    powers = np.array([[3, 2], [2, 1]])
    process_noise = _ACCELERATION_DENSITY * intervals**powers / powers
    return replace(
        candidates,
        means=transitions @ candidates.means,
        covariances=transitions @ candidates.covariances @ transitions.mT + process_noise,
        times=np.full(len(intervals), time),
    )


def _compute_log_likelihoods(predicted: Candidates, positions: F64, tops: F64) -> F64:
    """Return the (K, M) log density of each detection under each track, for a square metre."""
    variances = predicted.covariances[:, :1, 0] + _POSITION_SIGMA**2
    squared_errors = np.square(positions - predicted.means[:, :1]).sum(axis=-1) / variances
    log_densities = -(_TAIL_DEGREES / 2 + 1) * np.log1p(squared_errors / _TAIL_DEGREES)
    height_penalties = 0.5 * np.square((tops - predicted.tops[:, None]) / _HEIGHT_SIGMA)
    return (
        log_densities
        - np.log(2 * np.pi * variances)
        - height_penalties.clip(max=_MAX_HEIGHT_PENALTY)
    )


def _correct_states(
    predicted: Candidates, positions: F64, tops: F64, *, weights: F64
) -> Candidates:
    """Update each track with its detection. One with a low score has a larger position error."""
    covariances = predicted.covariances
    variances = covariances[:, :1, :1] + (_POSITION_SIGMA**2 / weights)[:, None, None]
    kalman_gains = covariances[:, :, :1] / variances
    counts = predicted.detection_counts + 1
    score_changes = weights - predicted.mean_scores
    return replace(
        predicted,
        means=predicted.means + kalman_gains * (positions[:, None] - predicted.means[:, :1]),
        covariances=covariances - kalman_gains * covariances[:, :1],
        tops=predicted.tops + 0.5 * weights * (tops - predicted.tops),
        detection_counts=counts,
        mean_scores=predicted.mean_scores + score_changes / counts.clip(max=_SCORE_MEMORY),
    )

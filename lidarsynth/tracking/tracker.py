"""The tracker: it decides which candidate tracks are people, numbers them and fills their gaps.

A sweep is decided `LOOKAHEAD` sweeps after it was read. A track therefore includes the detections
that preceded its confirmation, and a hidden person's box can be interpolated.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lidarsynth.array_types import F64, I64
from lidarsynth.geometry.transforms import invert_transform
from lidarsynth.tracking.geometry import assign_points, interpolate_box, transform_boxes
from lidarsynth.tracking.linking import LinkedSweep, LinkState, link_sweep
from lidarsynth.tracking.records import Observation, People

LOOKAHEAD = 20
"""Sweeps. It is also the longest gap that is filled."""
_MIN_DETECTIONS = 3
_MIN_TRAVEL = 1.0
"""Metres. A track that moves as far within the lookahead is not a part of the scenery."""
_MIN_MOTION_SWEEPS = 10
"""A shorter segment cannot show that a track is stationary."""
_MOTION_ODDS_RATIO = 2.3
"""The factor by which motion raises the odds of a person, and its absence lowers them. Nearly all
persistent false detections are stationary, and fewer than half of people are."""
_HYSTERESIS_RATIO = 0.8
"""The fraction of the score that starts a track at which it continues."""
_MAX_WEAK_SECONDS = 1.0
"""How long a track continues while its score is lower than that."""


@dataclass(frozen=True, kw_only=True)
class TrackPolicy:
    """Which candidate tracks are people."""

    min_score: float
    """The mean score that starts a track, before the evidence of its motion."""
    keeps_isolated_detections: bool = False
    """Whether a single detection of `min_score` is a track, as it is for the user's own boxes."""


@dataclass(frozen=True)
class Identity:
    """A confirmed track, as of its last detection."""

    id: int
    sweep_index: int
    time: float
    fixed_box: list[float]
    """(7,) in the segment's fixed frame."""
    confident_time: float
    """The last time at which its mean score was high enough to continue it."""


@dataclass(frozen=True, eq=False)
class TrackerState:
    """Everything that the result for a sweep and its successors needs from earlier sweeps."""

    links: LinkState = field(default_factory=LinkState)
    identities: dict[int, Identity] = field(default_factory=dict)
    """By candidate key."""
    next_id: int = 0


@dataclass(frozen=True, eq=False)
class TrackedSweep:
    """A sweep whose `observation.people` have ids, in ascending order."""

    observation: Observation
    previous_state: TrackerState
    """The state from which `track_sweeps` repeats this sweep and its successors exactly."""


def track_sweeps(
    observations: Iterable[Observation], policy: TrackPolicy, state: TrackerState | None = None
) -> Iterator[TrackedSweep]:
    """Track people through consecutive sweeps, holding `LOOKAHEAD` sweeps at a time.

    Args:
        observations: The sweeps. Those whose people already have ids are passed through.
        policy: Which candidate tracks to keep.
        state: The `previous_state` of the first sweep, to resume an earlier call.

    Yields:
        One result for each sweep. Ids count from 0 in order of appearance. A person who was not
        detected between two detections has an interpolated box with the score 0.
    """
    state = state or TrackerState()
    links = state.links
    pending: deque[LinkedSweep] = deque()
    for observation in observations:
        if observation.people.ids is not None:
            yield TrackedSweep(observation, state)
            continue
        pending.append(link_sweep(links, observation))
        links = pending[-1].state
        if len(pending) > LOOKAHEAD:
            tracked, state = _decide_first_sweep(pending, policy, state)
            yield tracked
    while pending:
        tracked, state = _decide_first_sweep(pending, policy, state)
        yield tracked


def _decide_first_sweep(
    pending: deque[LinkedSweep], policy: TrackPolicy, state: TrackerState
) -> tuple[TrackedSweep, TrackerState]:
    """Remove the first pending sweep, and return its result and the state after it."""
    sweep = pending[0]
    window = [later for later in pending if later.state.segment_start == sweep.state.segment_start]
    pending.popleft()
    observation = sweep.observation
    live_keys = set(sweep.state.candidates.keys.tolist())
    identities = {key: value for key, value in state.identities.items() if key in live_keys}
    next_id = state.next_id
    row_by_id = {}
    for key, row in sweep.row_by_key.items():
        identity = identities.get(key)
        confident_time = _find_confident_time(key, identity, window, policy=policy)
        if confident_time is None:
            continue
        track_id = next_id if identity is None else identity.id
        next_id += identity is None
        identities[key] = Identity(
            id=track_id,
            sweep_index=observation.index,
            time=observation.time,
            fixed_box=sweep.fixed_boxes[row].tolist(),
            confident_time=confident_time,
        )
        row_by_id[track_id] = row
    gap_boxes = _interpolate_gaps(identities, window, policy)
    people = _assemble_people(sweep, row_by_id, gap_boxes)
    tracked = TrackedSweep(replace(observation, people=people), state)
    return tracked, TrackerState(sweep.state, identities, next_id)


def _find_confident_time(
    key: int, identity: Identity | None, window: list[LinkedSweep], *, policy: TrackPolicy
) -> float | None:
    """Return `Identity.confident_time` if the detection in `window[0]` is kept, or else None."""
    time = window[0].observation.time
    sweeps = [sweep for sweep in window if key in sweep.row_by_key]
    if policy.keeps_isolated_detections:
        scores = (sweep.observation.people.scores[sweep.row_by_key[key]] for sweep in sweeps)
        return time if identity or max(scores) >= np.float32(policy.min_score) else None
    segment_length = window[-1].observation.index + 1 - window[0].state.segment_start
    min_score = policy.min_score
    if segment_length >= _MIN_MOTION_SWEEPS:
        ratio = _MOTION_ODDS_RATIO if _is_moving(key, sweeps) else 1 / _MOTION_ODDS_RATIO
        min_score /= min_score + (1 - min_score) * ratio
    score = sweeps[-1].get_mean_score(key)
    if identity is None:
        required_count = min(_MIN_DETECTIONS, 1 + (segment_length + 1) // 3)
        return time if score >= min_score and len(sweeps) >= required_count else None
    if max(score, sweeps[0].get_mean_score(key)) >= _HYSTERESIS_RATIO * min_score:
        return time
    return identity.confident_time if time - identity.confident_time <= _MAX_WEAK_SECONDS else None


def _is_moving(key: int, sweeps: list[LinkedSweep]) -> bool:
    """Test whether a candidate travels steadily, which one that jumps between objects does not."""
    positions = np.array([sweep.fixed_boxes[sweep.row_by_key[key], :2] for sweep in sweeps])
    travel = math.dist(positions[0], positions[-1])
    return travel >= _MIN_TRAVEL and travel > 2 * np.hypot(*np.diff(positions, axis=0).T).max()


def _interpolate_gaps(
    identities: dict[int, Identity], window: list[LinkedSweep], policy: TrackPolicy
) -> dict[int, F64]:
    """Return, by id, the fixed-frame box of each person who is missed now and detected later."""
    boxes = {}
    for key, identity in identities.items():
        offset = next((i for i, sweep in enumerate(window) if key in sweep.row_by_key), 0)
        later = window[offset]
        # The window of the gap's first sweep must reach as far, so that all of a gap is filled.
        reach = identity.sweep_index + 1 + LOOKAHEAD - window[0].observation.index
        if not 0 < offset <= reach:
            continue
        later_window = window[offset : reach + 1]
        if _find_confident_time(key, identity, later_window, policy=policy) is not None:
            elapsed = window[0].observation.time - identity.time
            boxes[identity.id] = interpolate_box(
                np.array(identity.fixed_box),
                later.fixed_boxes[later.row_by_key[key]],
                fraction=elapsed / (later.observation.time - identity.time),
            )
    return boxes


def _assemble_people(
    sweep: LinkedSweep, row_by_id: dict[int, int], gap_boxes: dict[int, F64]
) -> People:
    """Join the kept detections and the interpolated boxes, which take the free points in them."""
    observation = sweep.observation
    detected = observation.people.select_rows(np.array(list(row_by_id.values()), np.int64))
    boxes = transform_boxes(
        np.reshape(list(gap_boxes.values()), (-1, 7)),
        invert_transform(sweep.state.odometry.fixed_from_scene),
    )
    point_indices = list(detected.point_indices)
    if gap_boxes:
        is_excluded = detected.mask_points(len(observation.points))
        if observation.is_ground is not None:
            is_excluded |= observation.is_ground
        point_indices += assign_points(observation.points.xyz, boxes, 0.0, is_excluded)
    ids: I64 = np.array([*row_by_id, *gap_boxes], np.int64)
    people = People(
        boxes=np.concatenate([detected.boxes, boxes]),
        scores=np.pad(detected.scores, (0, len(boxes))),
        point_indices=point_indices,
        ids=ids,
    )
    return people.select_rows(ids.argsort())

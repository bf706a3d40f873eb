"""The causal half of the tracker: the sensor's motion, and a candidate track for each detection."""

from dataclasses import dataclass, field

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.tracking.association import MAX_HIDDEN_SECONDS, Candidates, associate_detections
from lidarsynth.tracking.geometry import transform_boxes
from lidarsynth.tracking.odometry import Odometry, update_odometry
from lidarsynth.tracking.records import Observation


@dataclass(frozen=True, eq=False)
class LinkState:
    """What `link_sweep` retains between two sweeps.

    A segment is a run of sweeps that show one scene without a pause. No track leaves its segment.
    """

    odometry: Odometry = field(default_factory=Odometry)
    candidates: Candidates = field(default_factory=Candidates)
    next_key: int = 0
    recording_index: int = -1
    time: float = 0.0
    segment_start: int = 0
    """The index of the segment's first sweep."""


@dataclass(frozen=True, eq=False)
class LinkedSweep:
    """A sweep whose M detections each belong to a candidate track."""

    observation: Observation
    row_by_key: dict[int, int]
    """The index of each candidate track's detection."""
    fixed_boxes: F64
    """(M, 7) the detections, in the segment's fixed frame."""
    state: LinkState
    """The state after this sweep."""

    def get_mean_score(self, key: int) -> float:
        """Return a candidate track's mean score up to this sweep."""
        candidates = self.state.candidates
        return candidates.mean_scores[candidates.keys == key].item()


def link_sweep(state: LinkState, observation: Observation) -> LinkedSweep:
    """Link a sweep's detections to those of the earlier sweeps.

    Args:
        state: The state after the previous sweep.
        observation: The sweep.

    Returns:
        The sweep with its candidate tracks, and the new state.
    """
    interval = observation.time - state.time
    landmarks = observation.landmarks
    is_continuous = (
        observation.recording_index == state.recording_index and interval <= MAX_HIDDEN_SECONDS
    )
    odometry = Odometry() if landmarks is None else Odometry(landmarks=landmarks)
    is_frame_fixed = landmarks is None or odometry.has_enough_landmarks
    if is_continuous and landmarks is not None:
        updated_odometry = update_odometry(state.odometry, landmarks, interval)
        is_continuous = updated_odometry is not None
        odometry = updated_odometry or odometry

    fixed_boxes = transform_boxes(observation.people.boxes, odometry.fixed_from_scene)
    candidates, keys = associate_detections(
        state.candidates if is_continuous else Candidates(),
        fixed_boxes,
        observation.people.scores,
        time=observation.time,
        previous_time=state.time,
        first_new_key=state.next_key,
        is_frame_fixed=is_frame_fixed,
    )
    next_state = LinkState(
        odometry=odometry,
        candidates=candidates,
        next_key=int(np.max(keys + 1, initial=state.next_key)),
        recording_index=observation.recording_index,
        time=observation.time,
        segment_start=state.segment_start if is_continuous else observation.index,
    )
    return LinkedSweep(
        observation=observation,
        row_by_key={key: row for row, key in enumerate(keys.tolist())},
        fixed_boxes=fixed_boxes,
        state=next_state,
    )

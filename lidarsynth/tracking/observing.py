"""From a sweep in its sensor's frame to an `Observation`, with our detections or the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lidarsynth.array_types import F32, F64
from lidarsynth.errors import InvalidFileError
from lidarsynth.geometry.transforms import make_transform
from lidarsynth.importers.recordings.points import transform_points
from lidarsynth.importers.recordings.records import Recording, Sweep
from lidarsynth.models.detection.ground import estimate_levelling
from lidarsynth.models.detection.records import Detections
from lidarsynth.shards.records import NO_INSTANCE
from lidarsynth.tracking.boxes.records import BoxTable
from lidarsynth.tracking.geometry import assign_points, group_indices, transform_boxes
from lidarsynth.tracking.odometry import find_landmarks
from lidarsynth.tracking.records import Observation, People

MAX_UNLEVELLED_TILT_DEG = 10.0
"""A smaller angle between the ground's normal and z may be the street's slope."""
BOX_MARGIN = 0.15
"""Metres around the user's box in which the networks look for hands and feet."""
_LEVELLING_SWEEP_COUNT = 3
_CHECKED_SWEEP_COUNT = 20
_MIN_CHECKED_BOXES = 10

type Detector = Callable[[F32], Detections]
"""From the (P, 3) points of a sweep in its sensor's frame to the detections."""


def estimate_scene_frame(recording: Recording) -> F64:
    """Find the rotation that levels a recording, from the ground in its first sweeps.

    Args:
        recording: The recording.

    Returns:
        (4, 4) from the world frame of its poses, or from its sensor's frame, to the scene frame.
        It is the identity unless the tilt exceeds `MAX_UNLEVELLED_TILT_DEG` in all those sweeps.
    """
    rotations = []
    for sweep in recording.read_sweeps():
        if len(sweep.points):
            pose = np.eye(4) if sweep.world_from_sensor is None else sweep.world_from_sensor
            rotation = estimate_levelling(sweep.points.xyz @ pose[:3, :3].T.astype(np.float32))
            if rotation[2, 2] > np.cos(np.radians(MAX_UNLEVELLED_TILT_DEG)):
                return np.eye(4)
            rotations.append(rotation.astype(np.float64))
        if len(rotations) == _LEVELLING_SWEEP_COUNT:
            break
    if not rotations:
        return np.eye(4)
    median_rotation = sorted(rotations, key=lambda rotation: rotation[2, 2])[len(rotations) // 2]
    return make_transform(median_rotation, np.zeros(3))


@dataclass(frozen=True)
class Observer:
    """Finds the people in sweeps. It has no mutable state, so threads can share it."""

    source: Detector | BoxTable
    scene_frames: list[F64]
    """The result of `estimate_scene_frame` for each recording."""

    def observe_sweep(self, sweep: Sweep, index: int, recording_index: int) -> Observation:
        """Find one sweep's people, and move everything to the scene frame.

        Args:
            sweep: The sweep.
            index: Its index among the sweeps of all recordings.
            recording_index: Its recording's index.

        Returns:
            The observation. Its people have ids if the user's boxes do.
        """
        scene_from_sensor = self.scene_frames[recording_index]
        if sweep.world_from_sensor is not None:
            scene_from_sensor = scene_from_sensor @ sweep.world_from_sensor
        points = sweep.points
        if not np.array_equal(scene_from_sensor, np.eye(4)):
            points = transform_points(points, scene_from_sensor)
        is_ground = None
        if isinstance(self.source, BoxTable):
            transform = {
                "sensor": scene_from_sensor,
                "world": self.scene_frames[recording_index],
                "scene": np.eye(4),
            }[self.source.coordinates]
            people = _look_up_people(self.source, index, points.xyz, transform=transform)
        else:
            detections = self.source(sweep.points.xyz)
            people = _convert_detections(detections, scene_from_sensor)
            is_ground = detections.is_ground
        landmarks = None
        if sweep.world_from_sensor is None and people.ids is None:
            landmarks = find_landmarks(points.xyz, people.mask_points(len(points)))
        return Observation(
            index=index,
            recording_index=recording_index,
            time=sweep.time,
            points=points,
            scene_from_sensor=scene_from_sensor,
            people=people,
            is_ground=is_ground,
            landmarks=landmarks,
            skipped=sweep.skipped,
        )


def check_boxes_hold_points(path: Path, observer: Observer, recordings: list[Recording]) -> None:
    """Check, on a sample of sweeps, that the user's boxes are in the frame that is assumed.

    Args:
        path: The boxes' file, for the message.
        observer: The observer, which may have no boxes.
        recordings: The input.

    Raises:
        InvalidFileError: Many boxes were sampled, and none has a point above its centre.
    """
    table = observer.source
    if not isinstance(table, BoxTable):
        return
    first_indices = np.cumsum([0, *map(len, recordings)])
    indices = np.unique(table.sweep_indices)
    box_count = 0
    for index in indices[:: len(indices) // _CHECKED_SWEEP_COUNT + 1].tolist():
        recording_index = int(np.searchsorted(first_indices, index, "right")) - 1
        start = index - int(first_indices[recording_index])
        (sweep,) = recordings[recording_index].read_sweeps(start, start + 1)
        observation = observer.observe_sweep(sweep, index, recording_index)
        people = observation.people
        for box, point_indices in zip(people.boxes, people.point_indices, strict=True):
            if (observation.points.xyz[point_indices, 2] > box[2]).any():
                return
        box_count += len(people) if len(sweep.points) else 0
    if box_count >= _MIN_CHECKED_BOXES:
        raise InvalidFileError(
            path,
            f"has no points in any of the {box_count} boxes that were checked. Give box centres "
            "in metres in the frame of each sweep's points; or, for the frame of the sensor's "
            "poses, add a column coordinates with the value world.",
        )


def _convert_detections(detections: Detections, scene_from_sensor: F64) -> People:
    indices = np.flatnonzero(detections.instance != NO_INSTANCE)
    rows = detections.instance[indices].astype(np.int64)
    return People(
        boxes=transform_boxes(detections.boxes.astype(np.float64), scene_from_sensor),
        scores=detections.scores,
        point_indices=group_indices(indices, rows, len(detections)),
    )


def _look_up_people(table: BoxTable, sweep_index: int, xyz: F32, *, transform: F64) -> People:
    """Return a sweep's boxes with their points. `transform` moves them to the scene frame."""
    rows = table.find_rows(sweep_index)
    boxes = transform_boxes(table.boxes[rows], transform)
    people = People(
        boxes=boxes,
        scores=table.scores[rows],
        point_indices=assign_points(xyz, boxes, BOX_MARGIN),
        ids=None if table.ids is None else table.ids[rows],
    )
    return people if people.ids is None else people.select_rows(people.ids.argsort())

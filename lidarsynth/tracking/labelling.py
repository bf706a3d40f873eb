"""Cropping tracks for the networks, and assembling their predictions into a scene."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from lidarsynth.array_types import F64, I64, U8
from lidarsynth.body.skeleton import JOINT_NAMES
from lidarsynth.shards.records import NO_INSTANCE, Frames, Info, Instances, Points, Sequence
from lidarsynth.shards.semantic import Semantic
from lidarsynth.shards.tracks import find_tracks
from lidarsynth.tracking.geometry import compute_box_offsets
from lidarsynth.tracking.records import Observation

_MAX_GROUND_HEIGHT = 0.15
"""Metres above a box's bottom. A lower point that is no body part is ground."""
_MIN_BETA_COUNT = 10
_POSE_SHAPES = {
    "joints": (len(JOINT_NAMES), 3),
    "pose": (3 * len(JOINT_NAMES),),
    "trans": (3,),
    "joint_confidence": (len(JOINT_NAMES),),
}


@dataclass(frozen=True, eq=False)
class TrackCrop:
    """One person in T consecutive sweeps."""

    sequence: Sequence
    """The person's points, as the networks take them."""
    first_sweep: int
    """The index of the first sweep, as in `Observation.index`."""
    person_indices: I64
    """(T,) the person's index in each sweep's `people`."""


def crop_tracks(observations: list[Observation], info: Info) -> list[TrackCrop]:
    """Crop each person's points.

    Args:
        observations: Consecutive tracked sweeps of one recording.
        info: The recording's metadata.

    Returns:
        One crop for each run of consecutive sweeps in which an id occurs.
    """
    instances, instance_offset = _collect_instances(observations)
    crops = []
    for track in find_tracks(instances, instance_offset, info):
        frames = slice(track.first_frame, track.first_frame + len(track.rows))
        person_indices = track.rows - instance_offset[frames]
        clouds = [
            observation.points.xyz.take(observation.people.point_indices[index], axis=0)
            for observation, index in zip(observations[frames], person_indices, strict=True)
        ]
        sequence = Sequence(
            points=Points(np.concatenate(clouds)),
            offset=np.cumsum([0, *map(len, clouds)]),
            frames=_collect_frames(observations[frames], has_sensor_poses=True),
            info=info,
        )
        crops.append(TrackCrop(sequence, observations[track.first_frame].index, person_indices))
    return crops


def assemble_scene(
    observations: list[Observation],
    crops: list[TrackCrop],
    info: Info,
    *,
    noise_label: int,
    has_sensor_poses: bool,
) -> Sequence:
    """Write the tracks' predictions into whole sweeps.

    Args:
        observations: Consecutive tracked sweeps of one recording.
        crops: Their crops with predictions. Frames outside `observations` are ignored.
        info: The recording's metadata.
        noise_label: The part of every point that is not on a body.
        has_sensor_poses: Whether to store `frames.sensor_pose`.

    Returns:
        A scene with every point. A person without points has NaN for a pose.
    """
    offset = np.cumsum([0, *(len(observation.points) for observation in observations)])
    points = _allocate_points(observations, offset, noise_label)
    instances, instance_offset = _collect_instances(observations)
    instances = _allocate_poses(instances, crops)
    point_columns, instance_columns = points.get_columns(), instances.get_columns()
    for crop in crops:
        for frame_index, crop_frame_index in _iterate_shared_frames(crop, observations):
            people = observations[frame_index].people
            person_index = crop.person_indices[crop_frame_index]
            row = instance_offset[frame_index] + person_index
            frame = crop.sequence[crop_frame_index]
            indices = offset[frame_index] + people.point_indices[person_index]
            semantic = _classify_points(
                frame.points,
                people.boxes[person_index],
                noise_label,
                is_segmented=observations[frame_index].is_ground is not None,
            )
            is_own = semantic <= Semantic.CARRIED
            is_classified = semantic != Semantic.OTHER
            point_columns["semantic"][indices[is_classified]] = semantic[is_classified]
            indices = indices[is_own]
            point_columns["instance"][indices] = instances.id[row]
            for key in ("part", "part_confidence", "flow", "flow_valid"):
                if (values := getattr(frame.points, key)) is not None:
                    point_columns[key][indices] = values[is_own]
            instance_columns["point_count"][row] = len(indices)
            if len(indices):
                _copy_pose(crop.sequence, crop_frame_index, instances, row=row)
    return Sequence(
        points=points,
        offset=offset,
        frames=_collect_frames(observations, has_sensor_poses),
        info=info,
        instances=instances,
        instance_offset=instance_offset,
    )


def _collect_frames(observations: list[Observation], has_sensor_poses: bool) -> Frames:
    poses = np.array([observation.scene_from_sensor for observation in observations], np.float32)
    times = np.array([observation.time for observation in observations])
    return Frames(time=times, sensor_pose=poses if has_sensor_poses else None)


def _collect_instances(observations: list[Observation]) -> tuple[Instances, I64]:
    """Return the ids, boxes and scores of all sweeps, and the (T + 1,) offset of each sweep."""
    people = [observation.people for observation in observations]
    instances = Instances(
        id=np.concatenate([np.asarray(item.ids) for item in people]).astype(np.int32),
        box=np.concatenate([item.boxes for item in people]).astype(np.float32),
        score=np.concatenate([item.scores for item in people]),
    )
    return instances, np.cumsum([0, *map(len, people)])


def _allocate_points(observations: list[Observation], offset: I64, noise_label: int) -> Points:
    """Return the sweeps' points, with the labels of points that belong to nobody."""
    point_count = int(offset[-1])
    semantic = np.full(point_count, Semantic.OTHER, np.uint8)
    for observation, (start, stop) in zip(observations, pairwise(offset), strict=True):
        if observation.is_ground is not None:
            np.putmask(semantic[start:stop], observation.is_ground, np.uint8(Semantic.GROUND))
    return replace(
        Points.concatenate([observation.points for observation in observations]),
        instance=np.full(point_count, NO_INSTANCE, np.int32),
        semantic=semantic,
        part=np.full(point_count, noise_label, np.uint8),
        part_confidence=np.zeros(point_count, np.float32),
        flow=np.zeros((point_count, 3), np.float32),
        flow_valid=np.zeros(point_count, bool),
    )


def _allocate_poses(instances: Instances, crops: list[TrackCrop]) -> Instances:
    infos = [crop.sequence.info for crop in crops]
    beta_counts = [len(info.betas) for info in infos if info.betas is not None]
    shapes = _POSE_SHAPES | {"betas": (max([_MIN_BETA_COUNT, *beta_counts]),)}
    columns: dict[str, Any] = {
        key: np.full((len(instances), *shape), np.nan, np.float32) for key, shape in shapes.items()
    }
    columns["joint_confidence"][:] = 0
    columns["betas"][:] = 0
    point_count = np.zeros(len(instances), np.int32)
    return Instances(**instances.get_columns() | columns, point_count=point_count)


def _iterate_shared_frames(
    crop: TrackCrop, observations: list[Observation]
) -> Iterator[tuple[int, int]]:
    """Yield the indices in `observations` and in `crop` of each sweep that both have."""
    first_sweep = observations[0].index
    stop = min(crop.first_sweep + len(crop.sequence), first_sweep + len(observations))
    for index in range(max(crop.first_sweep, first_sweep), stop):
        yield index - first_sweep, index - crop.first_sweep


def _classify_points(points: Points, box: F64, noise_label: int, *, is_segmented: bool) -> U8:
    """Return the (N,) semantic classes of a crop.

    Noise above the ground is carried if the detector segmented the crop, or if it is in the box.
    """
    semantic = np.full(len(points), Semantic.PERSON, np.uint8)
    noise_indices = np.flatnonzero(points.part == noise_label)
    offsets = compute_box_offsets(points.xyz[noise_indices], box)
    is_inside = (np.abs(offsets) <= box[3:6] / 2).all(axis=1)
    semantic[noise_indices] = np.where(is_inside | is_segmented, Semantic.CARRIED, Semantic.OTHER)
    semantic[noise_indices[offsets[:, 2] + box[5] / 2 < _MAX_GROUND_HEIGHT]] = Semantic.GROUND
    return semantic


def _copy_pose(sequence: Sequence, frame_index: int, instances: Instances, *, row: int) -> None:
    """In place, copy one frame's pose and the sequence's shape to a row. Pad both with zeros."""
    frame_columns = sequence.frames.get_columns()
    values = {key: frame_columns[key][frame_index] for key in _POSE_SHAPES if key in frame_columns}
    if sequence.info.betas is not None:
        values["betas"] = sequence.info.betas
    columns = instances.get_columns()
    for key, value in values.items():
        columns[key][row] = 0
        columns[key][row, : len(value)] = value

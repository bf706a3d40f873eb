"""The region of a sequence that the camera must cover."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, F64, I64, Bool
from lidarsynth.report.comparison.records import ComparedSequence
from lidarsynth.shards.records import Sequence

_PERSON_HEIGHT = 1.8
"""Metres."""


@dataclass(frozen=True, eq=False)
class Extent:
    """A moving cylinder, in the sequence's coordinates and in metres."""

    track: F64
    """(T, 3) its centre, with z = 0."""
    floor_z: float
    height: float
    radius: float


def measure_extent(sequence: Sequence, offset: I64, *, is_person: Bool, rate: float) -> Extent:
    """Measure the region of a person, of a scene's crowd, or of a scene without people.

    Args:
        sequence: A sequence with finite points. Its true boxes, if any, define the crowd.
        offset: (T + 1,) the index of each frame's first point, where T is at least 1.
        is_person: (N,) the points that locate a single person.
        rate: Frames a second.

    Returns:
        The region.
    """
    if sequence.instances is None:
        return _measure_person(sequence, offset, is_person=is_person, rate=rate)
    sensor_track = np.zeros((len(offset) - 1, 3))
    if sequence.frames.sensor_pose is not None and len(sequence):
        sensor_track[:, :2] = np.nan_to_num(sequence.frames.sensor_pose[:, :2, 3])
    truth = sequence.truth if isinstance(sequence, ComparedSequence) else sequence
    return (
        _measure_boxes(truth, sensor_track, rate)
        or _measure_boxes(sequence, sensor_track, rate)
        or _measure_scenery(sequence, offset, sensor_track)
    )


def _measure_boxes(sequence: Sequence, sensor_track: F64, rate: float) -> Extent | None:
    """Measure a scene's crowd, including hidden people. Return None if there are no boxes."""
    instances, offset = sequence.instances, sequence.instance_offset
    if instances is None or offset is None or instances.box is None:
        return None
    is_finite = np.asarray(np.isfinite(instances.box).all(axis=1))
    if not is_finite.any():
        return None
    centres = instances.box[:, :3]
    # If people enter or leave, their centroid jumps, so the camera moves with the sensor instead.
    track = sensor_track.copy()
    if is_finite.sum() == len(np.unique(instances.id)) * len(track):
        track = _compute_track(centres, offset, is_person=is_finite, rate=rate)
    displacements = (centres - np.repeat(track, np.diff(offset), axis=0))[is_finite, :2]
    # The centroid is biased towards groups; the middle of the bounds is not.
    middle = (displacements.min(axis=0) + displacements.max(axis=0)) / 2
    track[:, :2] += middle
    heights = instances.box[is_finite, 5]
    return Extent(
        track=track,
        floor_z=float(np.median(centres[is_finite, 2] - heights / 2)),
        height=float(heights.max()),
        radius=float(np.linalg.norm(displacements - middle, axis=1).max()),
    )


def _measure_scenery(sequence: Sequence, offset: I64, sensor_track: F64) -> Extent:
    xyz = sequence.points.xyz - np.repeat(sensor_track, np.diff(offset), axis=0)
    if not len(xyz):
        return Extent(track=sensor_track, floor_z=0.0, height=_PERSON_HEIGHT, radius=0.0)
    return Extent(
        track=sensor_track,
        floor_z=_get_floor_z(sequence, default=float(np.percentile(xyz[:, 2], 10))),
        height=_PERSON_HEIGHT,
        radius=float(np.percentile(np.linalg.norm(xyz[:, :2], axis=1), 80)),
    )


def _measure_person(sequence: Sequence, offset: I64, *, is_person: Bool, rate: float) -> Extent:
    xyz = sequence.points.xyz
    bottom_z = top_z = 0.0
    if len(xyz):
        bottom_z, top_z = np.percentile(xyz[is_person, 2], [0.1, 99.9])
    floor_z = _get_floor_z(sequence, default=bottom_z)
    track = _compute_track(xyz, offset, is_person=is_person, rate=rate)
    return Extent(track=track, floor_z=floor_z, height=float(top_z - floor_z), radius=0.0)


def _get_floor_z(sequence: Sequence, default: float) -> float:
    sensor_height = sequence.info.sensor_height
    return -sensor_height if sensor_height is not None and np.isfinite(sensor_height) else default


def _compute_track(xyz: F32, offset: I64, is_person: Bool, rate: float) -> F64:
    frame_count = len(offset) - 1
    frame_indices = np.repeat(np.arange(frame_count), np.diff(offset))[is_person]
    counts = np.bincount(frame_indices, minlength=frame_count)
    track = np.zeros((frame_count, 3))
    non_empty = np.flatnonzero(counts)
    if not len(non_empty):
        return track
    # Limb motion makes the centroid oscillate, so the camera follows a smoothed path.
    half_width = min(round(0.3 * rate), frame_count - 1)
    window = np.hanning(2 * half_width + 3)[1:-1]
    for axis in (0, 1):
        sums = np.bincount(frame_indices, xyz[is_person, axis], frame_count)
        centre = sums[non_empty] / counts[non_empty]
        path = np.interp(np.arange(frame_count), non_empty, centre)
        padded = np.pad(path, half_width, "reflect", reflect_type="odd")
        track[:, axis] = np.convolve(padded, window / window.sum(), "valid")
    return track

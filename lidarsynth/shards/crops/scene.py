"""Cropping one scene: each track becomes a single-person sequence."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lidarsynth.array_types import F32, F64, I32, I64
from lidarsynth.body.parts import OFF_BODY
from lidarsynth.randomness import create_rng
from lidarsynth.shards.crops.box_search import find_points_in_boxes
from lidarsynth.shards.reader import Shard
from lidarsynth.shards.records import NO_INSTANCE, Frames, Instances, Points, Sequence
from lidarsynth.shards.semantic import Semantic
from lidarsynth.shards.tracks import Track


@dataclass(frozen=True, kw_only=True)
class BoxPadding:
    """How a person's exact box is enlarged, to imitate a detector's box."""

    margin: float
    """The mean distance by which each of the six faces moves outwards, in metres."""
    jitter: float
    """The largest fraction by which one face's distance differs from `margin` in one frame."""
    seed: int

    def pad_boxes(self, boxes: F32, scene_name: str) -> F64:
        """Return the padded (K, 7) boxes of all the rows of the scene `scene_name`."""
        rng = create_rng(self.seed, scene_name, "crop")
        lower, upper = self.margin * (1 + self.jitter * rng.uniform(-1, 1, (2, len(boxes), 3)))
        forward, left, up = (upper - lower).T / 2
        cos, sin = np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
        padded = boxes.astype(np.float64)
        padded[:, :3] += np.column_stack(
            [cos * forward - sin * left, sin * forward + cos * left, up]
        )
        padded[:, 3:6] += lower + upper
        return padded


def crop_scene(
    shard: Shard, sequence_index: int, tracks: list[Track], padding: BoxPadding
) -> list[Sequence]:
    """Crop tracks from a scene, reading one sweep at a time.

    Args:
        shard: A shard with `instances/box` and `points/instance`.
        sequence_index: The scene's index within the shard.
        tracks: One or more of the scene's tracks.
        padding: How to enlarge the boxes.

    Returns:
        One sequence for each track, in the scene's coordinates.

    Raises:
        InvalidFileError: The shard is missing or damaged.
    """
    instances, instance_offset = shard.read_instances(sequence_index)
    sweeps = (
        shard.read_sequence(sequence_index, frame_index, frame_index + 1)
        for frame_index in range(len(instance_offset) - 1)
    )
    return crop_sweeps(
        sweeps,
        instances,
        tracks=tracks,
        boxes=padding.pad_boxes(np.asarray(instances.box), shard.infos[sequence_index].source),
        noise_label=len(shard.part_names) - 1,
    )


def crop_sweeps(
    sweeps: Iterable[Sequence],
    instances: Instances,
    *,
    tracks: list[Track],
    boxes: F64,
    noise_label: int,
) -> list[Sequence]:
    """Crop tracks from the sweeps of one scene.

    A crop has all the points of its person, and the other points in their padded box. It is empty
    in a frame in which the person has no point.

    Args:
        sweeps: Each frame of the scene, as a sequence of one frame with its `instances`.
        instances: The K rows of all frames.
        tracks: One or more of the scene's tracks.
        boxes: (K, 7) the result of `BoxPadding.pad_boxes`.
        noise_label: The part label of the neighbours' points.

    Returns:
        One sequence for each track, in the scene's coordinates.
    """
    is_selected = np.zeros(len(instances), bool)
    is_selected[np.concatenate([track.rows for track in tracks])] = True

    sweep_crops = []
    sweep_frames = []
    point_counts = np.zeros(len(instances), np.int64)
    stop_row = 0
    for sweep in sweeps:
        first_row, stop_row = stop_row, stop_row + len(sweep.instances or ())
        rows = first_row + np.flatnonzero(is_selected[first_row:stop_row])
        indices, point_counts[rows] = _select_points(sweep.points, instances.id[rows], boxes[rows])
        sweep_crops.append(sweep.points.take(indices))
        sweep_frames.append(sweep.frames)
    points = Points.concatenate(sweep_crops)
    sweep_crops.clear()
    frames = Frames.concatenate(sweep_frames)

    row_starts = point_counts.cumsum() - point_counts
    sequences = []
    for track in tracks:
        counts = point_counts[track.rows]
        offset = np.r_[0, counts.cumsum()]
        indices = np.arange(offset[-1]) + np.repeat(row_starts[track.rows] - offset[:-1], counts)
        sequence = Sequence(
            points=points.take(indices),
            offset=offset,
            frames=frames[track.first_frame : track.first_frame + len(track.rows)],
            info=track.info,
        )
        sequence = _add_person_fields(sequence, instances.take(track.rows))
        _relabel_points(sequence, noise_label)
        if track.precedes_gap:
            _invalidate_last_flow(sequence)
        sequences.append(sequence)
    return sequences


def _select_points(points: Points, ids: I32, boxes: F64) -> tuple[I64, I64]:
    """Return the point indices of one sweep's M crops, crop by crop, and their (M,) counts."""
    if not len(ids):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    point_ids = np.asarray(points.instance)
    own_boxes, own_points = _find_own_points(point_ids, ids)
    is_visible = np.bincount(own_boxes, minlength=len(ids)) > 0
    other_boxes, other_points = find_points_in_boxes(points.xyz, boxes)
    is_other = is_visible[other_boxes] & (point_ids[other_points] != ids[other_boxes])
    box_indices = np.concatenate([own_boxes, other_boxes[is_other]])
    point_indices = np.concatenate([own_points, other_points[is_other]])
    # Each crop keeps the sweep's order, so a point's index does not reveal its label.
    keys = np.sort(box_indices << 32 | point_indices)
    return keys & 0xFFFFFFFF, np.bincount(box_indices, minlength=len(ids))


def _find_own_points(point_ids: I32, ids: I32) -> tuple[I64, I64]:
    """Return the index into `ids` and the point index of each point that has one of `ids`."""
    point_indices = np.flatnonzero(point_ids != NO_INSTANCE)
    values = point_ids[point_indices]
    order = ids.argsort()
    box_indices = order.take(ids.searchsorted(values, sorter=order), mode="clip")
    is_match = ids[box_indices] == values
    return box_indices[is_match], point_indices[is_match]


def _add_person_fields(sequence: Sequence, rows: Instances) -> Sequence:
    """Add the person's pose to `frames`, and the height of the floor under them to `info`."""
    frames = replace(
        sequence.frames,
        pose=rows.pose,
        trans=rows.trans,
        joints=rows.joints,
        joint_confidence=rows.joint_confidence,
    )
    semantic = sequence.points.semantic
    if semantic is not None and (is_ground := semantic == Semantic.GROUND.value).any():
        floor_heights = sequence.points.xyz[is_ground, 2]
    else:
        boxes = np.asarray(rows.box)
        floor_heights = boxes[:, 2] - boxes[:, 5] / 2
    info = replace(sequence.info, sensor_height=-float(np.median(floor_heights)))
    return replace(sequence, frames=frames, info=info)


def _relabel_points(sequence: Sequence, noise_label: int) -> None:
    """In place, number the person 0 and the neighbours from 1, and label neighbours as noise."""
    columns = sequence.points.get_columns()
    point_ids = columns["instance"]
    is_own = point_ids == sequence.info.instance_id
    neighbour_indices = np.flatnonzero(~is_own & (point_ids != NO_INSTANCE))
    point_ids[neighbour_indices] = 1 + np.unique_inverse(point_ids[neighbour_indices])[1]
    point_ids[is_own] = 0
    for key, value in {"part": noise_label, "joint": OFF_BODY, "face": -1, "bary": 0}.items():
        if key in columns:
            columns[key][neighbour_indices] = value


def _invalidate_last_flow(sequence: Sequence) -> None:
    """In place, mark the last frame's flow as invalid."""
    columns = sequence.points.get_columns()
    for key in columns.keys() & {"flow", "flow_valid", "flow_visible"}:
        columns[key][sequence.offset[-2] :] = 0

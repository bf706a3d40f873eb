"""Upright boxes: their transforms, and the points in them."""

import numpy as np

from lidarsynth.array_types import F32, F64, I64, Bool
from lidarsynth.geometry.transforms import make_z_rotation
from lidarsynth.shards.crops.box_search import find_points_in_boxes


def transform_boxes(boxes: F64, target_from_source: F64) -> F64:
    """Move boxes to another frame. They stay upright, so only the transform's yaw turns them.

    Args:
        boxes: (M, 7) centre, length, width, height and yaw.
        target_from_source: (4, 4) a rigid transform.

    Returns:
        (M, 7) boxes in the target frame.
    """
    rotation = target_from_source[:3, :3]
    transformed = np.array(boxes, np.float64)
    transformed[:, :3] = boxes[:, :3] @ rotation.T + target_from_source[:3, 3]
    # The nearest rotation about z.
    yaw = np.arctan2(rotation[1, 0] - rotation[0, 1], rotation[0, 0] + rotation[1, 1])
    if yaw:
        transformed[:, 6] = wrap_angles(boxes[:, 6] + yaw)
    return transformed


def wrap_angles(angles: F64) -> F64:
    """Return the equivalent radians from -pi to pi."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def interpolate_box(first: F64, second: F64, fraction: float) -> F64:
    """Interpolate linearly between two (7,) boxes, and along the shorter arc in yaw."""
    difference = second - first
    difference[6:] = wrap_angles(difference[6:])
    box = first + fraction * difference
    box[6:] = wrap_angles(box[6:])
    return box


def compute_box_offsets(xyz: F32, boxes: F64) -> F64:
    """Return the (N, 3) metres from a box's centre along its axes. `boxes` is (N, 7) or (7,)."""
    offsets = (xyz - boxes[..., :3])[:, None]
    return (offsets @ make_z_rotation(boxes[..., 6]))[:, 0]


def assign_points(
    xyz: F32, boxes: F64, margin: float, is_excluded: Bool | None = None
) -> list[I64]:
    """Find each box's points. A point in several boxes goes to the one that it is deepest in.

    Args:
        xyz: (P, 3) metres.
        boxes: (M, 7) centre, length, width, height and yaw.
        margin: Metres by which each face moves outwards.
        is_excluded: (P,) true for the points that no box may have.

    Returns:
        The ascending point indices of each box.
    """
    padded_boxes = boxes + np.array([0, 0, 0, 2, 2, 2, 0]) * margin
    box_indices, point_indices = find_points_in_boxes(xyz, padded_boxes)
    if is_excluded is not None:
        is_free = ~is_excluded[point_indices]
        box_indices, point_indices = box_indices[is_free], point_indices[is_free]
    pair_boxes = boxes[box_indices]
    offsets = np.abs(compute_box_offsets(xyz[point_indices], pair_boxes))
    is_in_margin = (offsets > pair_boxes[:, 3:6] / 2).any(axis=1)
    radii = np.square(offsets[:, :2] / pair_boxes[:, 3:5]).sum(axis=1)
    order = np.lexsort((radii, is_in_margin, point_indices))
    best_pairs = order[np.diff(point_indices[order], prepend=-1) != 0]
    return group_indices(point_indices[best_pairs], box_indices[best_pairs], len(boxes))


def group_indices(indices: I64, groups: I64, group_count: int) -> list[I64]:
    """Split (N,) `indices` by their (N,) `groups`, and keep their order within each group."""
    end_rows = np.bincount(groups, minlength=group_count).cumsum()
    return np.split(indices[np.argsort(groups, kind="stable")], end_rows)[:group_count]

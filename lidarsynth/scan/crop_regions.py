"""The regions of a scene that its people's crops can reach."""

import math

import numpy as np

from lidarsynth.array_types import F32, I64
from lidarsynth.scene.sampling import SceneSample
from lidarsynth.shards.crops.box_search import find_points_in_boxes

_MAX_SURFACE_OFFSET = 0.5
"""Metres by which a clothed body and its noisy points extend beyond the outermost joint."""


def find_points_near_people(xyz: F32, scene: SceneSample, padding: float) -> I64:
    """Find a superset of the points that are in some person's padded box in some frame.

    Args:
        xyz: (N, 3) metres in the scene.
        scene: Provides each person's joints in all frames.
        padding: The largest distance by which a face of a box moves outwards, in metres.

    Returns:
        The ascending indices of those points.
    """
    boxes = np.zeros((len(scene.bodies), 7))
    for box, body in zip(boxes, scene.bodies, strict=True):
        pelvis = body.joints[:, 0]
        radius = np.linalg.norm(body.joints[..., :2] - pelvis[:, None, :2], axis=2).max()
        # At any yaw, the corners of a disc's bounding square are sqrt(2) radii from its centre.
        half_extent = math.sqrt(2) * (radius + _MAX_SURFACE_OFFSET + padding)
        lower, upper = pelvis.min(axis=0) - half_extent, pelvis.max(axis=0) + half_extent
        lower[2] = body.joints[..., 2].min() - _MAX_SURFACE_OFFSET - padding
        upper[2] = body.joints[..., 2].max() + _MAX_SURFACE_OFFSET + padding
        box[:3], box[3:6] = (lower + upper) / 2, upper - lower
    _, point_indices = find_points_in_boxes(xyz, boxes)
    return point_indices[np.diff(point_indices, prepend=-1) > 0]

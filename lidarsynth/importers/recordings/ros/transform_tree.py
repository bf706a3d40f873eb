"""A sensor's poses from a bag's tf, tf_static and odometry messages."""

from array import array
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.importers.recordings.ros.messages import get_seconds
from lidarsynth.importers.recordings.trajectories import Trajectory, describe_coverage

FIXED_FRAMES = ("odom", "map", "world", "camera_init")
"""A chain stops at the first of these. Above `odom`, poses jump at each relocalisation."""


class _Edge(NamedTuple):
    parent: str
    child: str
    odometry_topic: str
    """Empty for tf."""


class TransformTree:
    """The transforms between a bag's frames, over time."""

    def __init__(self) -> None:
        self._rows: dict[_Edge, array[float]] = defaultdict(lambda: array("d"))

    def add_transforms(self, topic: str, message: Any) -> None:
        """Add a deserialised `TFMessage`."""
        for item in message.transforms:
            edge = _Edge(item.header.frame_id.lstrip("/"), item.child_frame_id.lstrip("/"), "")
            stamp = 0.0 if topic.endswith("tf_static") else get_seconds(item.header.stamp)
            self._add_row(edge, stamp, item.transform.translation, item.transform.rotation)

    def add_odometry(self, topic: str, message: Any) -> None:
        """Add a deserialised `Odometry` message."""
        edge = _Edge(message.header.frame_id.lstrip("/"), message.child_frame_id.lstrip("/"), topic)
        pose = message.pose.pose
        self._add_row(edge, get_seconds(message.header.stamp), pose.position, pose.orientation)

    def compute_poses(
        self, frame: str, stamps: F64, arrival_times: F64
    ) -> tuple[F64 | None, list[str]]:
        """Compose the transforms from a frame up to a fixed frame, or else to the tree's root.

        Args:
            frame: The sweeps' frame.
            stamps: (T,) the sweeps' timestamps in seconds.
            arrival_times: (T,) used instead if the sensor's clock is not that of the transforms.

        Returns:
            (T, 4, 4) `world_from_sensor` or None, and notes to follow the recording's name.
        """
        chain, root = self._find_chain(frame)
        notes = []
        is_stationary = all(trajectory.is_constant for trajectory in chain)
        odometry_edge = next((edge for edge in self._rows if edge.odometry_topic), None)
        if odometry_edge and not is_fixed_frame(root) and is_stationary:
            notes.append(
                f"has odometry for the frame {odometry_edge.child!r}, but no transform from it to "
                f"{frame!r}, so the sensor is taken as stationary. Record /tf_static too."
            )
        # A calibration can have a camera as its root, whose z axis is not up.
        if not chain or is_optical_frame(root):
            return None, notes
        for times in (stamps, arrival_times):
            is_covered = np.all([trajectory.find_covered(times) for trajectory in chain], axis=0)
            if is_covered.any():
                poses = chain[0].interpolate_poses(times)
                for trajectory in chain[1:]:
                    poses = trajectory.interpolate_poses(times) @ poses
                return poses, notes + describe_coverage(is_covered)
        return None, [
            f"has transforms from {root!r} to {frame!r}, but none at the times of its sweeps, so "
            "the sensor is taken as stationary. Check that both use the same clock."
        ]

    def _add_row(self, edge: _Edge, stamp: float, position: Any, rotation: Any) -> None:
        self._rows[edge].extend((stamp, position.x, position.y, position.z))
        self._rows[edge].extend((rotation.x, rotation.y, rotation.z, rotation.w))

    def _find_chain(self, frame: str) -> tuple[list[Trajectory], str]:
        """Return the trajectory of each frame in its parent, from `frame` up, and the root."""
        chain = []
        visited_frames = {frame}
        while not is_fixed_frame(frame):
            trajectories = {
                edge: Trajectory.from_rows(np.array(rows).reshape(-1, 8))
                for edge, rows in self._rows.items()
                if edge.child == frame and edge.parent not in visited_frames
            }
            edges = [edge for edge in trajectories if len(trajectories[edge])]
            if not edges:
                break
            edge = max(edges, key=lambda edge: (not edge.odometry_topic, len(trajectories[edge])))
            chain.append(trajectories[edge])
            frame = edge.parent
            visited_frames.add(frame)
        return chain, frame


def is_fixed_frame(frame: str) -> bool:
    """Return whether a frame's name, without its namespace, is one of `FIXED_FRAMES`."""
    return frame.rpartition("/")[2] in FIXED_FRAMES


def is_optical_frame(frame: str) -> bool:
    """Return whether a frame is named as a camera's: z forward, x right and y down (REP 103)."""
    return "optical" in frame.lower()

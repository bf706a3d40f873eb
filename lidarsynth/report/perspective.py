"""Perspective drawing of one frame of a scene with Matplotlib."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from lidarsynth.array_types import F32, F64, U8
from lidarsynth.report.overlays import Labels, Wireframes

BACKGROUND = "#16181d"
_NEAR_DEPTH = 0.5
"""Metres. Anything nearer to the camera is not drawn."""


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera that orbits a target, with z up."""

    target: F64
    """(3,) metres."""
    distance: float
    yaw_deg: float
    """The viewing direction, from +x towards +y."""
    pitch_deg: float
    """The angle below the horizontal."""

    @property
    def forward(self) -> F64:
        """(3,) the unit viewing direction."""
        yaw, pitch = np.radians([self.yaw_deg, self.pitch_deg])
        return np.r_[np.cos(pitch) * np.array([np.cos(yaw), np.sin(yaw)]), -np.sin(pitch)]

    def project_positions(self, xyz: F32 | F64) -> tuple[F64, F64]:
        """Project positions.

        Args:
            xyz: (..., 3) metres.

        Returns:
            (..., 2) image coordinates, right and up, in metres at the target's depth; and (...)
            depths. Both are NaN for a position that is not in front of the camera.
        """
        yaw, forward = np.radians(self.yaw_deg), self.forward
        right = np.array([np.sin(yaw), -np.cos(yaw), 0])
        camera_xyz = (xyz - self.target) @ np.column_stack(
            [right, np.cross(right, forward), forward]
        )
        depth = camera_xyz[..., 2] + self.distance
        depth = np.where(depth > _NEAR_DEPTH, depth, np.nan)
        return camera_xyz[..., :2] * (self.distance / depth)[..., None], depth


class PerspectiveView:
    """Draws on one axes through one camera. Later calls draw over earlier ones.

    Args:
        axes: The axes, whose ticks and limits are replaced.
        camera: The camera.
        bounds: (2, 2) the minimum and maximum image coordinates to show.
    """

    def __init__(self, axes: Axes, camera: Camera, bounds: F64) -> None:
        self._axes = axes
        self.camera = camera
        self._bounds = bounds
        axes.set(xlim=bounds[:, 0], ylim=bounds[:, 1], xticks=[], yticks=[], aspect="equal")
        axes.set_facecolor(BACKGROUND)
        axes.spines[:].set_visible(False)

    def draw_points(self, xyz: F32, rgb: U8, diameter: float | F64) -> None:
        """Draw (N, 3) points from far to near; `diameter` is in points at the target's depth."""
        image_xy, depth = self.camera.project_positions(xyz)
        is_inside = ((image_xy > self._bounds[0]) & (image_xy < self._bounds[1])).all(axis=1)
        order = np.flatnonzero(is_inside)[np.argsort(-depth[is_inside])]
        diameters = diameter * (self.camera.distance / depth).clip(0.6, 1.8)
        x, y = image_xy[order].T
        self._axes.scatter(x, y, c=rgb[order] / 255, s=diameters[order] ** 2, linewidths=0)

    def draw_wireframes(
        self, wireframes: Wireframes, width: float, alpha: float = 1.0, *, rows: slice = slice(None)
    ) -> None:
        """Draw `rows` of `wireframes`, with lines of `width` points."""
        endpoints, rgb = wireframes.get_segments(rows)
        image_xy, _ = self.camera.project_positions(endpoints)
        lines = LineCollection(
            list(image_xy), colors=rgb.mean(axis=1) / 255, linewidths=width, alpha=alpha, zorder=1
        )
        self._axes.add_collection(lines, autolim=False)

    def draw_labels(self, labels: Labels, font_size: float, rows: slice = slice(None)) -> None:
        """Draw the texts of `rows` of `labels`."""
        image_xy, _ = self.camera.project_positions(labels.positions[rows])
        for text, position, rgb in zip(labels.texts[rows], image_xy, labels.rgb[rows], strict=True):
            self._axes.annotate(
                text,
                position,
                xytext=(0, 3),
                textcoords="offset points",
                color=rgb / 255,
                fontsize=font_size,
                horizontalalignment="center",
                path_effects=[withStroke(linewidth=2, foreground=BACKGROUND)],
                clip_on=True,
            )

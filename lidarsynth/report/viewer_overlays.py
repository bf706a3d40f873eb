"""The live viewer's scene nodes for boxes, skeletons and ids."""

from typing import TYPE_CHECKING

import numpy as np

from lidarsynth.report.overlays import Labels, Overlays, Wireframes

if TYPE_CHECKING:
    import viser

_JOINT_SIZE = 0.018


class OverlayNodes:
    """Scene nodes that show the overlays of one frame at a time.

    Args:
        scene: The server's scene.
        parent: The name of the node whose coordinates are the view frame.
    """

    def __init__(self, scene: viser.SceneApi, parent: str) -> None:
        self._scene = scene
        self._parent = parent
        self._boxes, self._bones = (
            scene.add_line_segments(
                f"{parent}/{name}",
                np.zeros((1, 2, 3), np.float32),
                np.zeros((1, 2, 3), np.uint8),
                thickness=1.2,
                thickness_units="screen",
            )
            for name in ("boxes", "bones")
        )
        self._joints = scene.add_point_cloud(
            f"{parent}/joints",
            np.zeros((0, 3), np.float32),
            np.zeros((0, 3), np.uint8),
            point_size=_JOINT_SIZE,
            point_shape="circle",
            point_shading="flat",
            precision="float32",
        )
        self._label_by_id: dict[int, viser.LabelHandle] = {}

    def show_frame(
        self,
        overlays: Overlays | None,
        frame_index: int,
        *,
        show_boxes: bool,
        show_labels: bool,
        show_skeletons: bool,
    ) -> None:
        """Update the nodes.

        Args:
            overlays: The overlays of the open sequence; None to hide the nodes.
            frame_index: The frame to show.
            show_boxes: Whether boxes are enabled.
            show_labels: Whether ids are enabled.
            show_skeletons: Whether skeletons are enabled.
        """
        overlays = overlays or Overlays(np.zeros(frame_index + 2, np.int64))
        rows = overlays.get_rows(frame_index)
        skeletons = overlays.skeletons if show_skeletons else None
        update_lines(self._boxes, overlays.boxes if show_boxes else None, rows)
        update_lines(self._bones, skeletons, rows)
        self._joints.visible = skeletons is not None
        if skeletons is not None:
            self._joints.points, self._joints.colors = skeletons.get_vertices(rows)
        self._update_labels(overlays.labels if show_labels else None, rows)

    def _update_labels(self, labels: Labels | None, rows: slice) -> None:
        row_by_id = {}
        if labels is not None:
            is_finite = np.isfinite(labels.positions[rows]).all(axis=1)
            finite_rows = rows.start + np.flatnonzero(is_finite)
            row_by_id = dict(zip(labels.ids[finite_rows].tolist(), finite_rows, strict=True))
        for person_id in self._label_by_id.keys() - row_by_id.keys():
            self._label_by_id.pop(person_id).remove()
        if labels is None:
            return
        for person_id, row in row_by_id.items():
            if person_id not in self._label_by_id:
                self._label_by_id[person_id] = self._scene.add_label(
                    f"{self._parent}/id{person_id}",
                    labels.texts[row],
                    font_screen_scale=0.7,
                    anchor="bottom-center",
                )
            self._label_by_id[person_id].position = labels.positions[row]
            self._label_by_id[person_id].text = labels.texts[row]


def update_lines(
    lines: viser.LineSegmentsHandle, wireframes: Wireframes | None, rows: slice
) -> None:
    """Show the edges of `rows` of `wireframes` in `lines`, or hide `lines` if there are none."""
    segments = None if wireframes is None else wireframes.get_segments(rows)
    lines.visible = segments is not None and len(segments[0]) > 0
    if segments is not None and lines.visible:
        lines.points, lines.colors = segments

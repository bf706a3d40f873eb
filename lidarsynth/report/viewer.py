"""The live viewer: a viser server that reads one sequence at a time."""

import io
import socket
import threading
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lidarsynth.array_types import F32, F64, I64
from lidarsynth.errors import LidarsynthError
from lidarsynth.extras import import_extra
from lidarsynth.report.comparison.scores import format_frame_scores
from lidarsynth.report.legends import FLOW_ARROW_NOTE, format_swatches, format_table
from lidarsynth.report.overlays import build_arrows
from lidarsynth.report.perspective import Camera
from lidarsynth.report.playback import FOCUS_DISTANCE, FOV_DEG, Playback, read_playback
from lidarsynth.report.view_source import ViewSource
from lidarsynth.report.viewer_menu import SequenceMenu, pad_html
from lidarsynth.report.viewer_overlays import OverlayNodes, update_lines

if TYPE_CHECKING:
    import viser

_POINT_SCALE = 0.55  # At our field of view, viser draws a point nearly twice its given size.
_SPEEDS = {"0.1x": 0.1, "0.25x": 0.25, "0.5x": 0.5, "1x": 1.0, "2x": 2.0}
_CAMERA_YAWS_DEG = {"Sensor": 0.0, "Side": 90.0, "Top": 0.0}
_TOP_PITCH_DEG = 87.0
_MAX_SCENE_POINTS = 4_000_000
"""The point budget of one scene, which bounds the server's memory."""
_MIN_POINT_ANGLE_RAD = 0.0014
"""At the camera's initial distance, a point of a scene is about two pixels wide."""
_CROWD_FOCUS = "crowd"


class Viewer:
    """A running viewer. It plays in the background until it is closed; `with` closes it.

    Attributes:
        url: The address to open in a browser.
    """

    def __init__(self, source: ViewSource, *, colouring: str, host: str, port: int) -> None:
        self._source = source
        first_index = next(iter(source.readers))
        self._first_frame = source.readers[first_index].first_frame
        self._playback, info_table = self._read_playback(first_index)
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._camera_name = "Sensor"
        self._server = _start_server(host, port)
        url_host = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, host)
        if ":" in url_host:
            url_host = f"[{url_host}]"
        self.url = f"http://{url_host}:{self._server.get_port()}"
        self._add_scene()
        self._add_controls(colouring)
        self._show_sequence(info_table)
        self._reset_camera()
        self._playback_thread = threading.Thread(target=self._run_playback_loop, daemon=True)
        self._playback_thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the viewer is closed, or Ctrl-C is pressed."""
        while not self._closed.wait(0.5):
            pass

    def close(self) -> None:
        """Stop playing and free the port."""
        if not self._closed.is_set():
            self._closed.set()
            self._playback_thread.join()
            with redirect_stdout(io.StringIO()):
                self._server.stop()

    def _add_scene(self) -> None:
        scene = self._server.scene
        # Following moves the root frame, not the camera, so it does not override mouse input.
        self._root_frame = scene.add_frame("/stage", show_axes=False)
        scene.add_grid(
            "/stage/floor",
            infinite_grid=True,
            fade_distance=40.0,
            cell_color=(52, 56, 64),
            section_color=(76, 82, 94),
            shadow_opacity=0.0,
            visible=not self._playback.is_scene,
        )
        self._cloud = scene.add_point_cloud(
            "/stage/points",
            np.zeros((0, 3), np.float32),
            np.zeros((0, 3), np.uint8),
            point_shape="circle",
            point_shading="flat",
            precision="float32",
        )
        self._lines = scene.add_line_segments(
            "/stage/flow",
            np.zeros((1, 2, 3), np.float32),
            np.zeros((1, 2, 3), np.uint8),
            thickness=1.5,
            thickness_units="screen",
        )
        self._overlay_nodes = OverlayNodes(scene, "/stage")
        self._truth_nodes = OverlayNodes(scene, "/stage/truth")

    def _add_controls(self, colouring: str) -> None:
        gui = self._server.gui
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        gui.main_panel.dock_right()
        gui.main_panel.set_width(360)
        title = f'<b style="font-size:15px;overflow-wrap:anywhere">{escape(self._source.name)}</b>'
        gui.add_html(pad_html(title + format_table(self._source.describe_datasets())))
        self._sequence_menu = SequenceMenu(
            gui,
            self._source.readers,
            register_handler=self._register_handler,
            open_sequence=self._open_sequence,
        )
        self._play_checkbox = gui.add_checkbox("Play", True)
        first = self._first_frame
        self._frame_slider = gui.add_slider(
            "Frame", min=first, max=first + 1, step=1, initial_value=first
        )
        frame_step = gui.add_button_group("Step", ["-1 frame", "+1 frame"])
        self._speed_menu = gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        overlays = self._playback.overlays
        self._focus_menu = gui.add_dropdown("Focus", [_CROWD_FOCUS], visible=bool(overlays.labels))
        self._status = gui.add_html("")
        self._colour_menu = gui.add_dropdown("Colour", [colouring])
        self._legend = gui.add_html("")
        self._size_slider = gui.add_slider(
            "Point size", min=0.2, max=3.0, step=0.1, initial_value=1.0
        )
        self._box_checkbox = gui.add_checkbox("Boxes", True, visible=bool(overlays.boxes))
        self._label_checkbox = gui.add_checkbox("Ids", True, visible=bool(overlays.labels))
        self._skeleton_checkbox = gui.add_checkbox(
            "Skeletons", True, visible=bool(overlays.skeletons)
        )
        self._truth_checkbox = gui.add_checkbox("Truth", True, visible=bool(overlays.truth))
        if overlays.swatches:
            gui.add_html(pad_html(format_swatches(overlays.swatches)))
        self._cutaway_checkbox = gui.add_checkbox(
            "Cutaway",
            True,
            visible=self._playback.is_scene,
            hint="Hide scenery more than 3 m above the floor",
        )
        self._follow_checkbox = gui.add_checkbox("Follow", True)
        camera = gui.add_button_group("View from", list(_CAMERA_YAWS_DEG))
        self._info_panel = gui.add_html("")

        self._register_handler(
            self._frame_slider.on_update, lambda value: self._seek_frame(value - first)
        )
        self._register_handler(
            frame_step.on_click,
            lambda label: self._seek_frame(self._get_frame() + int(label.split()[0])),
        )
        for control in (
            self._colour_menu,
            self._size_slider,
            self._cutaway_checkbox,
            self._box_checkbox,
            self._label_checkbox,
            self._skeleton_checkbox,
            self._truth_checkbox,
        ):
            self._register_handler(control.on_update, lambda _: self._render_frame())
        self._register_handler(self._focus_menu.on_update, lambda _: self._focus_on_person())
        self._register_handler(self._follow_checkbox.on_update, lambda _: self._reset_camera())
        self._register_handler(camera.on_click, self._reset_camera)

    def _register_handler(
        self, register: Callable[..., Any], handler: Callable[[Any], None]
    ) -> None:
        """Call `handler` with a control's value on user input, but not on programmatic updates."""

        # As a coroutine it runs immediately and in order, before the next value arrives.
        async def handle_event(event: viser.GuiEvent[Any]) -> None:
            if event.client is not None:
                value = event.target.value
                with self._lock:
                    handler(value)

        register(handle_event)

    def _get_frame(self) -> int:
        """Return the index into the open playback of the current frame."""
        frame = int(self._frame_slider.value) - self._first_frame
        return min(frame, len(self._playback.times) - 1)

    def _set_frame(self, frame: int) -> None:
        self._frame_slider.value = self._first_frame + frame % len(self._playback.times)

    def _seek_frame(self, frame: int) -> None:
        self._play_checkbox.value = False
        self._set_frame(frame)
        self._render_frame()

    def _read_playback(self, sequence_index: int) -> tuple[Playback, str]:
        source = self._source
        max_points = _MAX_SCENE_POINTS if source.dataset.is_scene else None
        return read_playback(source.readers[sequence_index], max_points, source.max_flow_cm)

    def _open_sequence(self, sequence_index: int) -> None:
        self._playback, info_table = self._read_playback(sequence_index)
        self._show_sequence(info_table)

    def _show_sequence(self, info_table: str) -> None:
        playback = self._playback
        labels = playback.overlays.labels
        ids = np.unique(labels.ids).tolist() if labels else []
        self._focus_menu.options = [_CROWD_FOCUS, *(f"person {person_id}" for person_id in ids)]
        self._focus_menu.value = _CROWD_FOCUS
        self._set_frame(0)
        self._frame_slider.max = self._first_frame + max(len(playback.times) - 1, 1)
        self._colour_menu.options = list(playback.colourings)
        self._info_panel.content = pad_html(info_table)
        if self._follow_checkbox.value and not playback.is_scene:
            self._render_frame()
        else:
            self._reset_camera()

    def _get_focus_rows(self) -> I64 | None:
        """Return the overlay rows of the person in focus, or None for the whole crowd."""
        labels = self._playback.overlays.labels
        if labels is None or self._focus_menu.value == _CROWD_FOCUS:
            return None
        return np.flatnonzero(labels.ids == int(self._focus_menu.value.split()[-1]))

    def _focus_on_person(self) -> None:
        """Move the camera, and go to the person's first frame if they are not in this one."""
        if (rows := self._get_focus_rows()) is not None:
            frames = self._playback.overlays.offset.searchsorted(rows, "right") - 1
            if self._get_frame() not in frames:
                self._set_frame(int(frames[0]))
        self._reset_camera()

    def _get_camera_distance(self) -> float:
        if self._focus_menu.value != _CROWD_FOCUS:
            return FOCUS_DISTANCE
        return self._playback.compute_camera_distance(self._follow_checkbox.value)

    def _get_stage_origin(self, frame: int) -> F32 | F64:
        """Return the (3,) position in the view frame that the camera orbits above."""
        playback = self._playback
        labels, rows = playback.overlays.labels, self._get_focus_rows()
        if labels is None or rows is None:
            return playback.track[frame] if self._follow_checkbox.value else np.zeros(3)
        # In a frame without that person, use their last row before it, or else their first.
        index = max(int(rows.searchsorted(playback.overlays.offset[frame + 1])) - 1, 0)
        return labels.centres[rows[index]] - np.array([0, 0, playback.height / 2])

    def _get_camera(self) -> Camera:
        """Return the selected camera preset. Each client can orbit away from it."""
        return Camera(
            np.array([0, 0, self._playback.height / 2]),
            distance=self._get_camera_distance(),
            yaw_deg=_CAMERA_YAWS_DEG[self._camera_name],
            pitch_deg=_TOP_PITCH_DEG if self._camera_name == "Top" else self._playback.pitch_deg,
        )

    def _reset_camera(self, camera_name: str | None = None) -> None:
        self._camera_name = camera_name or self._camera_name
        camera = self._get_camera()
        clients = self._server.get_clients().values()
        for camera_handle in (self._server.initial_camera, *(client.camera for client in clients)):
            camera_handle.fov = float(np.radians(FOV_DEG))
            camera_handle.position = camera.target - camera.distance * camera.forward
            camera_handle.look_at = camera.target
        self._render_frame()

    def _render_frame(self) -> None:
        playback = self._playback
        frame = self._get_frame()
        rows = playback.get_rows(frame, cutaway=self._cutaway_checkbox.value)
        colouring = playback.colourings[self._colour_menu.value]
        xyz = playback.xyz[rows]
        rgb = colouring.get_rgb(rows)
        point_size = playback.point_size
        if playback.is_scene:
            point_size = max(point_size, _MIN_POINT_ANGLE_RAD * self._get_camera_distance())
        legend, arrows = colouring.legend.format_html(), None
        if (flow := playback.flows.get(self._colour_menu.value)) is not None:
            arrows = build_arrows(xyz, flow[rows], rgb, forward=self._get_camera().forward)
            legend += f"→ {FLOW_ARROW_NOTE}"
        status = f"{playback.times[frame]:.2f} s, {len(xyz):,} points"
        if playback.scores:
            # A fixed height keeps the controls below from moving during playback.
            scores = format_frame_scores(playback.scores, frame)
            status += f'<div style="min-height:3.2em">{scores}</div>'
        truth = playback.overlays.truth if self._truth_checkbox.value else None
        with self._server.atomic():
            self._root_frame.position = -self._get_stage_origin(frame)
            self._cloud.points = xyz
            self._cloud.colors = rgb
            self._cloud.point_size = point_size * self._size_slider.value * _POINT_SCALE
            update_lines(self._lines, arrows, slice(None))
            for nodes, overlays in (
                (self._overlay_nodes, playback.overlays),
                (self._truth_nodes, truth),
            ):
                nodes.show_frame(
                    overlays,
                    frame,
                    show_boxes=self._box_checkbox.value,
                    show_labels=self._label_checkbox.value,
                    show_skeletons=self._skeleton_checkbox.value,
                )
            self._legend.content = pad_html(legend)
            self._status.content = pad_html(status)

    def _run_playback_loop(self) -> None:
        next_frame_time = time.monotonic()
        while not self._closed.wait(0.005):
            now = time.monotonic()
            if now < next_frame_time:
                continue
            with self._lock:
                period = 1 / (self._playback.rate * _SPEEDS[self._speed_menu.value])
                next_frame_time = max(next_frame_time + min(period, 2.0), now)
                if self._play_checkbox.value and self._server.get_clients():
                    self._set_frame(self._get_frame() + 1)
                    self._render_frame()


def _start_server(host: str, port: int) -> viser.ViserServer:
    viser_module = import_extra("viser", "view")
    if not 0 <= port <= 65535:
        raise LidarsynthError(f"There is no port {port}. Choose from 0 to 65535.")
    try:
        # viser would treat an invalid address as a busy port, and retry indefinitely.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, 0), family=family).close()
    except (OSError, TypeError) as error:
        raise LidarsynthError(
            f"Cannot listen on {host!r} ({error}). Give one of this machine's addresses."
        ) from error
    try:
        socket.create_server((host, port), family=family).close()
    except OSError:
        port = 0
    with redirect_stdout(io.StringIO()):  # It prints a banner even when not verbose.
        return viser_module.ViserServer(host=host, port=port, label="lidarsynth", verbose=False)

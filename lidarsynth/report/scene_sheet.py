"""A plot of a few scenes, each as three views of one sweep."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lidarsynth.array_types import F64
from lidarsynth.report.perspective import Camera, PerspectiveView
from lidarsynth.report.playback import Playback, prepare_playback
from lidarsynth.report.reading import SequenceReader
from lidarsynth.shards.records import Instances

MAX_SCENE_COUNT = 4
_PANEL_HEIGHT_INCHES = 4.0
_ASPECT_RATIOS = (1.0, 1.7, 1.0)
"""The width of each panel over its height."""
_GROUP_RADIUS = 2.0
"""Metres."""


def plot_scenes(readers: list[SequenceReader]) -> Figure:
    """Plot the middle sweep of each scene.

    Args:
        readers: The scenes, one for each row.

    Returns:
        A figure with a top view by class, an oblique view by instance, and a close-up by part.
    """
    size = (_PANEL_HEIGHT_INCHES * sum(_ASPECT_RATIOS), 4.25 * len(readers) + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(readers), 3, squeeze=False, width_ratios=_ASPECT_RATIOS)
    for reader, (top_axes, crowd_axes, close_axes) in zip(readers, grid, strict=True):
        frame_index = len(reader.point_counts) // 2
        sweep = reader.read_frames(frame_index, frame_index + 1)
        playback = prepare_playback(sweep, reader.shard.part_names)
        radius = playback.crowd_radius + 2
        target = np.array([0, 0, playback.height / 2])
        top_camera = Camera(target, distance=20 * radius, yaw_deg=0, pitch_deg=90)
        view = _create_view(top_axes, top_camera, half_size=1.2 * np.array([radius, radius]))
        _draw_sweep(view, playback, "semantic", point_diameter=1.1)
        view = create_crowd_view(crowd_axes, playback)
        _draw_sweep(view, playback, "instance", point_diameter=1.1)
        if playback.overlays.labels:
            view.draw_labels(playback.overlays.labels, font_size=7)
        _plot_close_up(close_axes, playback, sweep.instances)
        info = reader.info
        names = (info.source[-32:], info.environment, info.sensor)
        counts = f"{len(sweep.instances or ())} people  ·  {len(sweep.points):,} points"
        titles = (
            "  ·  ".join(filter(None, ("by class", *names))),
            f"by instance  ·  {counts}",
            "by part",
        )
        for axes, title in zip((top_axes, crowd_axes, close_axes), titles, strict=True):
            axes.set_title(title, fontsize=9, loc="left", parse_math=False)
    return figure


def _create_view(axes: Axes, camera: Camera, half_size: F64) -> PerspectiveView:
    return PerspectiveView(axes, camera, np.array([-half_size, half_size]))


def create_crowd_view(axes: Axes, playback: Playback) -> PerspectiveView:
    """Create an oblique view whose bounds fit every box."""
    distance = playback.compute_camera_distance(follow=True)
    camera = Camera(np.zeros(3), distance=distance, yaw_deg=0, pitch_deg=playback.pitch_deg)
    all_overlays = filter(None, (playback.overlays, playback.overlays.truth))
    corners = [item.boxes.get_vertices(slice(None))[0] for item in all_overlays if item.boxes]
    vertices = np.concatenate([np.zeros((0, 3)), *corners])
    if not len(vertices):
        vertices = playback.crowd_radius * np.array([[0, -1.0, 0], [0, 1.0, 0]])
    image_xy, _ = camera.project_positions(vertices)
    lower, upper = np.nanmin(image_xy, axis=0), np.nanmax(image_xy, axis=0)
    aspect = np.array([_ASPECT_RATIOS[1], 1])
    half_size = aspect * (0.55 * ((upper - lower) / aspect).max() + 0.5)
    return PerspectiveView(axes, camera, (lower + upper) / 2 + np.array([-half_size, half_size]))


def _plot_close_up(axes: Axes, playback: Playback, instances: Instances | None) -> None:
    """Plot the group with the most well-sampled people, with skeletons."""
    overlays = playback.overlays
    target = np.zeros(3)
    if overlays.labels and len(overlays.labels.ids):
        centres = overlays.labels.centres
        is_neighbour = np.linalg.norm(centres[:, None] - centres, axis=2) < _GROUP_RADIUS
        weights = np.ones(len(centres))
        if instances is not None and instances.point_count is not None:
            weights = np.sqrt(instances.point_count)
        target = centres[is_neighbour[(is_neighbour @ weights).argmax()]].mean(axis=0)
    x, y, _ = target - playback.sensor_position
    yaw_deg = float(np.degrees(np.arctan2(y, x)))
    camera = Camera(target, distance=7, yaw_deg=yaw_deg, pitch_deg=15)
    view = _create_view(axes, camera, half_size=np.array([1.8, 1.8]))
    _draw_sweep(view, playback, "part", point_diameter=2.4)
    if overlays.skeletons:
        view.draw_wireframes(overlays.skeletons, width=0.8)
        view.draw_points(*overlays.skeletons.get_vertices(slice(None)), diameter=3)
    if overlays.labels:
        view.draw_labels(overlays.labels, font_size=9)


def _draw_sweep(
    view: PerspectiveView, playback: Playback, colouring_name: str, *, point_diameter: float
) -> None:
    colouring = playback.colourings.get(colouring_name, playback.colourings["height"])
    rows = playback.get_rows(0, cutaway=True)
    view.draw_points(playback.xyz[rows], colouring.get_rgb(rows), point_diameter)
    if playback.overlays.boxes:
        view.draw_wireframes(playback.overlays.boxes, width=0.5)

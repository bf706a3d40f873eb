"""The picture of `view --plot`: a row of panels for each of a few sequences."""

import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lidarsynth.array_types import F32, U8
from lidarsynth.report.comparison.scores import find_worst_frame, format_frame_scores
from lidarsynth.report.contact_sheet import save_figure
from lidarsynth.report.legends import FLOW_ARROW_NOTE, ColourScale
from lidarsynth.report.overlays import Overlays, build_arrows
from lidarsynth.report.perspective import Camera, PerspectiveView
from lidarsynth.report.playback import FOCUS_DISTANCE, Playback, format_title, read_playback
from lidarsynth.report.scene_sheet import create_crowd_view
from lidarsynth.report.view_source import ViewSource

_MAX_ROW_COUNT = 6
_MAX_SCENE_ROW_COUNT = 3
_FRAME_COUNT = 6
_SCENE_FRAME_COUNT = 2
_MAX_POINTS = 4_000_000
"""The point budget of one sequence."""
_MAX_ARROW_COUNT = 300
_PITCH_DEG = 8.0
_FIGURE_WIDTH_INCHES = 14
_HEADING_WIDTH = 170
"""Characters."""
_PERSON_RADIUS = 0.5
"""Metres."""
_ERROR_COLOURINGS = ("part-error", "flow-error")
_COMPARED_COLOURINGS = ("part", "part-error", "flow", "true-flow", "flow-error")


@dataclass(frozen=True, kw_only=True)
class _Panel:
    """The contents of one panel."""

    frame_index: int
    colouring: str
    title: str
    yaw_deg: float = 0.0
    shows_overlays: bool = True
    target: F32 | None = None
    """(3,) the centre of a close-up of a scene."""


def plot_view_sheet(source: ViewSource, colouring: str | None, path: Path) -> None:
    """Plot up to six evenly spaced sequences, or three scenes.

    Args:
        source: The sequences.
        colouring: Shows evenly spaced frames in this colouring. None shows each sequence's worst
            frame in the colourings that compare it with the truth.
        path: The image file. Its suffix selects the format.

    Raises:
        LidarsynthError: If `path` cannot be written.
    """
    is_scene = source.dataset.is_scene
    readers = source.select_evenly(_MAX_SCENE_ROW_COUNT if is_scene else _MAX_ROW_COUNT).readers
    height_inches = (4.6 if is_scene else 3.1) * len(readers) + 1.2
    figure = Figure(figsize=(_FIGURE_WIDTH_INCHES, height_inches), layout="constrained")
    swatches: dict[str, U8] = {}
    notes = [source.name, *(f"{key}: {text}" for key, text in source.describe_datasets().items())]
    has_arrows = False
    row_figures = figure.subfigures(len(readers), squeeze=False).ravel()
    for row_figure, (index, reader) in zip(row_figures, readers.items(), strict=True):
        playback, _ = read_playback(reader, _MAX_POINTS, source.max_flow_cm)
        title = format_title(index, reader.info)
        if colouring is None:
            frame_index = find_worst_frame(playback.scores)
            panels = _list_error_panels(playback, frame_index)
            title += f"  ·  worst frame {reader.first_frame + frame_index}"
            title += f"  ·  {format_frame_scores(playback.scores, frame_index)}"
        else:
            panels = _list_frame_panels(playback, colouring, reader.first_frame)
        row_figure.suptitle(title, x=0.005, ha="left", fontsize=10, parse_math=False)
        widths = [2.2 if is_scene and panel.target is None else 1 for panel in panels]
        all_axes = row_figure.subplots(1, len(panels), squeeze=False, width_ratios=widths).ravel()
        for axes, panel in zip(all_axes, panels, strict=True):
            _plot_panel(axes, playback, panel)
            legend = playback.colourings[panel.colouring].legend
            for name, rgb in {**legend.swatches, **playback.overlays.swatches}.items():
                swatches[name] = np.fromiter(rgb, np.uint8)
            has_arrows |= panel.colouring in playback.flows
    heading = textwrap.fill("  ·  ".join(notes), _HEADING_WIDTH) + (
        f"\n{FLOW_ARROW_NOTE}" if has_arrows else ""
    )
    figure.suptitle(heading, fontsize=10, parse_math=False)
    save_figure(figure, list(swatches.items()), path)


def _list_frame_panels(playback: Playback, colouring: str, first_frame: int) -> list[_Panel]:
    count = _SCENE_FRAME_COUNT if playback.is_scene else _FRAME_COUNT
    frame_indices = np.unique((2 * np.arange(count) + 1) * len(playback.times) // (2 * count))
    return [
        _Panel(
            frame_index=index,
            colouring=colouring,
            title=f"{colouring}, frame {first_frame + index}",
        )
        for index in frame_indices.tolist()
    ]


def _list_error_panels(playback: Playback, frame_index: int) -> list[_Panel]:
    colourings = playback.colourings
    error_names = [name for name in _ERROR_COLOURINGS if name in colourings]
    if playback.is_scene:
        names = error_names or list(colourings)[:1]
        overview = _Panel(frame_index=frame_index, colouring=names[0], title=names[0])
        target = _find_worst_person(playback, frame_index)
        if target is None:
            return [overview]
        x, y, _ = target - playback.sensor_position
        close_up = replace(overview, target=target, yaw_deg=float(np.degrees(np.arctan2(y, x))))
        return [
            overview,
            *(replace(close_up, colouring=name, title=f"{name}, close-up") for name in names),
        ]
    panels = [
        _Panel(frame_index=frame_index, colouring=name, title=name, shows_overlays=False)
        for name in _COMPARED_COLOURINGS
        if f"{name.removeprefix('true-').removesuffix('-error')}-error" in error_names
    ]
    if playback.overlays.truth:
        name = next(iter(colourings))
        panels += [
            _Panel(frame_index=frame_index, colouring=name, title=title, yaw_deg=yaw_deg)
            for title, yaw_deg in (("skeletons", 0), ("skeletons from the side", 90))
        ]
    return panels or [_Panel(frame_index=frame_index, colouring=next(iter(colourings)), title="")]


def _find_worst_person(playback: Playback, frame_index: int) -> F32 | None:
    """Return the (3,) centre of the box with the most wrong parts near it, or None without any."""
    centres = [
        corners[:8].mean(axis=0)
        for overlays in filter(None, (playback.overlays.truth, playback.overlays))
        if overlays.boxes
        for corners in overlays.boxes.vertices[overlays.get_rows(frame_index)]
        if np.isfinite(corners).all()
    ]
    rows = playback.get_rows(frame_index, cutaway=True)
    xy = playback.xyz[rows, :2]
    if part_errors := playback.colourings.get("part-error"):
        xy = xy[part_errors.values[rows] == 1]
    return max(
        centres,
        key=lambda centre: int((np.linalg.norm(xy - centre[:2], axis=1) < _PERSON_RADIUS).sum()),
        default=None,
    )


def _plot_panel(axes: Axes, playback: Playback, panel: _Panel) -> None:
    rows = playback.get_rows(panel.frame_index, cutaway=True)
    colouring = playback.colourings[panel.colouring]
    xyz, rgb = playback.xyz[rows], colouring.get_rgb(rows)
    is_overview = playback.is_scene and panel.target is None
    if is_overview:
        view, diameter = create_crowd_view(axes, playback), 1.3
    else:
        view = _create_person_view(axes, playback, panel)
        diameter = 3.0 if playback.is_scene else float(np.clip(50 / np.sqrt(len(xyz) + 1), 1, 3.5))
    view.draw_points(xyz, rgb, diameter)
    if (flow := playback.flows.get(panel.colouring)) is not None:
        arrows = build_arrows(xyz, flow[rows], rgb, forward=view.camera.forward)
        step = 1 + len(arrows.vertices) // _MAX_ARROW_COUNT
        view.draw_wireframes(arrows, width=0.5, rows=slice(None, None, step))
    if panel.shows_overlays:
        for overlays in filter(None, (playback.overlays.truth, playback.overlays)):
            _draw_overlays(view, overlays, panel.frame_index, is_overview=is_overview)
    if colouring.legend.scale:
        _draw_scale(axes, colouring.legend.scale)
    axes.set_title(panel.title, fontsize=9, loc="left")


def _create_person_view(axes: Axes, playback: Playback, panel: _Panel) -> PerspectiveView:
    target = playback.track[panel.frame_index] + [0, 0, 0.45 * playback.height]
    camera = Camera(
        target if panel.target is None else panel.target.astype(np.float64),
        distance=FOCUS_DISTANCE,
        yaw_deg=panel.yaw_deg,
        pitch_deg=_PITCH_DEG,
    )
    half_size = playback.height * np.array([0.52, 0.68])
    return PerspectiveView(axes, camera, np.array([-half_size, half_size]))


def _draw_overlays(
    view: PerspectiveView, overlays: Overlays, frame_index: int, *, is_overview: bool
) -> None:
    rows = overlays.get_rows(frame_index)
    if overlays.boxes:
        view.draw_wireframes(overlays.boxes, width=0.4, rows=rows)
    if overlays.skeletons:
        view.draw_wireframes(overlays.skeletons, width=0.4 if is_overview else 1.1, rows=rows)
        view.draw_points(
            *overlays.skeletons.get_vertices(rows), diameter=0.6 if is_overview else 3.5
        )
    if overlays.labels:
        view.draw_labels(overlays.labels, font_size=7, rows=rows)


def _draw_scale(axes: Axes, scale: ColourScale) -> None:
    bar = axes.inset_axes((0.08, 0.065, 0.84, 0.02))
    bar.imshow(scale.table[None], aspect="auto", extent=(0, 1, 0, 1))
    bar.set_xticks([0, 0.5, 1], ["0", scale.unit, scale.max_label])
    bar.set_yticks([])
    bar.tick_params(colors="0.9", labelsize=7, length=0, pad=2)

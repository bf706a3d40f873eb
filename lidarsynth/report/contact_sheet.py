"""A plot of a few sequences, each as a row of frames viewed from the sensor."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from lidarsynth.array_types import F64, U8
from lidarsynth.errors import LidarsynthError
from lidarsynth.io.atomic import wrap_write_errors
from lidarsynth.report.colours import get_part_colours, get_semantic_colours
from lidarsynth.report.overlays import JOINT_COLOURS, build_overlays
from lidarsynth.report.playback import drop_relative_joints, get_person_mask
from lidarsynth.report.reading import SequenceReader, list_sequence_readers
from lidarsynth.report.scene_sheet import MAX_SCENE_COUNT, plot_scenes
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.distance import compute_sensor_distances
from lidarsynth.shards.records import Points, Sequence

_MAX_SEQUENCE_COUNT = 8
_COLUMN_COUNT = 2
_FRAMES_PER_SEQUENCE = 5
_CELL_WIDTH = 1.35
"""Metres."""
_CELL_HEIGHT = 2.3
"""Metres."""
_DEFAULT_COLOUR = (0.27, 0.47, 0.67)


def plot_contact_sheet(dataset: Dataset, path: Path) -> None:
    """Plot up to eight sequences or four scenes, selected with a fixed seed.

    Args:
        dataset: The dataset.
        path: The image file. Its suffix selects the format.

    Raises:
        LidarsynthError: If `path` cannot be written.
    """
    all_readers = list_sequence_readers(dataset)
    count = min(len(all_readers), MAX_SCENE_COUNT if dataset.is_scene else _MAX_SEQUENCE_COUNT)
    indices = np.sort(np.random.default_rng(0).choice(len(all_readers), count, replace=False))
    readers = [all_readers[index] for index in indices]
    legend_entries: list[tuple[str, U8]] = []
    if "points/part" in dataset.fields:
        legend_entries += zip(dataset.part_names, get_part_colours(dataset.part_names), strict=True)
    if dataset.is_scene:
        figure = plot_scenes(readers)
        legend_entries += [(name, np.array(rgb, np.uint8)) for name, rgb in JOINT_COLOURS.items()]
        names = dataset.semantic_names
        legend_entries += zip(
            map("class: {}".format, names), get_semantic_colours(names), strict=True
        )
    else:
        figure = _plot_sequences(readers)
    save_figure(figure, legend_entries, path)


def save_figure(figure: Figure, legend_entries: list[tuple[str, U8]], path: Path) -> None:
    """Add a legend below a figure, and write it.

    Args:
        figure: A figure with constrained layout.
        legend_entries: The name and the (3,) sRGB colour of each swatch.
        path: The image file. Its suffix selects the format.

    Raises:
        LidarsynthError: If `path` cannot be written.
    """
    if legend_entries:
        _add_legend(figure, legend_entries)
    try:
        with wrap_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path, dpi=110)
    except ValueError as error:
        raise LidarsynthError(f"{path} cannot be written ({error}). Name a .png file.") from error


def _add_legend(figure: Figure, entries: list[tuple[str, U8]]) -> None:
    handles = [
        Patch(facecolor=f"#{bytes(rgb).hex()}", edgecolor="0.7", linewidth=0.5, label=name)
        for name, rgb in entries
    ]
    legend = figure.legend(
        handles=handles, loc="outside lower center", ncols=11, frameon=False, fontsize=8.5
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _plot_sequences(readers: list[SequenceReader]) -> Figure:
    row_count = math.ceil(len(readers) / _COLUMN_COUNT)
    figure = Figure(figsize=(13, 2.45 * row_count + 0.5), layout="constrained")
    for subplot_number, reader in enumerate(readers, 1):
        axes = figure.add_subplot(row_count, _COLUMN_COUNT, subplot_number)
        _plot_sequence(
            axes, drop_relative_joints(reader.read_frames(), reader), reader.shard.part_names
        )
    return figure


def _plot_sequence(axes: Axes, sequence: Sequence, part_names: tuple[str, ...]) -> None:
    part_colours = get_part_colours(part_names) / 255
    overlays = build_overlays(sequence, np.zeros(3), np.eye(3))
    sequence = sequence.filter_points(np.isfinite(sequence.points.xyz.sum(axis=1)))
    info = sequence.info
    if info.sensor_height is not None and np.isfinite(info.sensor_height):
        floor_z = -info.sensor_height
    else:
        floor_z = float(sequence.points.xyz[:, 2].min(initial=1e9))
    # Frames of several people need wider cells.
    instance = sequence.points.instance
    is_person = get_person_mask(sequence.points, part_names)
    has_several_people = instance is not None and len(np.unique(instance[is_person])) > 1
    cell_count = 2 if has_several_people else _FRAMES_PER_SEQUENCE
    compute_centre = np.mean if has_several_people else np.median
    frame_indices = np.linspace(0, len(sequence) - 1, cell_count + 2)[1:-1].round().astype(int)
    width = _FRAMES_PER_SEQUENCE * _CELL_WIDTH
    marker_size = np.clip(2200 / max(len(sequence.points) / max(len(sequence), 1), 1), 1.0, 11)
    distances = []
    for cell_index, frame_index in enumerate(np.unique(frame_indices)):
        frame = sequence[frame_index]
        points = frame.points[:: 1 + len(frame.points) // 6000]
        if not len(points):
            continue
        centre = compute_centre(points.xyz[:, :2], axis=0)
        distance = max(float(compute_sensor_distances(centre, frame.sensor_pose)), 1e-6)
        distances.append(distance)
        direction = centre - (0 if frame.sensor_pose is None else frame.sensor_pose[:2, 3])
        right = np.array([direction[1], -direction[0]]) / distance
        # The plot's coordinates are `xyz @ projection + shift`.
        projection = np.array([[right[0], 0], [right[1], 0], [0, 1]])
        shift = np.array([(cell_index + 0.5) * width / cell_count - centre @ right, -floor_z])
        if overlays.skeletons:
            bones, _ = overlays.skeletons.get_segments(overlays.get_rows(frame_index))
            segments = list(bones @ projection + shift)
            axes.add_collection(LineCollection(segments, colors="0.2", linewidths=0.6))
        order = np.argsort(-points.xyz[:, :2] @ direction)
        x, y = (points.xyz[order] @ projection + shift).T
        axes.scatter(
            x,
            y,
            c=_get_point_colours(points, part_colours)[order],
            s=marker_size,
            linewidths=0,
        )
    distance_text = f"{np.mean(distances):.0f} m" if distances else "empty"
    labels = (info.source[-48:], info.sensor, distance_text, info.props)
    axes.set_title("  ·  ".join(filter(None, labels)), fontsize=9, loc="left", parse_math=False)
    axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    axes.set(xlim=(0, width), ylim=(-0.1, _CELL_HEIGHT), aspect="equal")
    axes.set_axis_off()


def _get_point_colours(points: Points, part_colours: F64) -> F64:
    if points.part is not None:
        return part_colours[points.part]
    if points.rgb is None:
        return np.tile(_DEFAULT_COLOUR, (len(points), 1))
    valid = np.ones(len(points), bool) if points.rgb_valid is None else points.rgb_valid
    return np.where(valid[:, None], points.rgb / 255, _DEFAULT_COLOUR)

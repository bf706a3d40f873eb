"""The standalone page: some sequences and a small WebGL player in one HTML file."""

import base64
import json
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from numpy.typing import NDArray

from lidarsynth.errors import LidarsynthError
from lidarsynth.io.atomic import write_atomically
from lidarsynth.report.comparison.scores import format_frame_scores
from lidarsynth.report.legends import FLOW_ARROW_NOTE, format_swatches, format_table
from lidarsynth.report.overlays import Overlays, Wireframes
from lidarsynth.report.playback import (
    FOCUS_DISTANCE,
    FOV_DEG,
    Playback,
    format_title,
    read_playback,
)
from lidarsynth.report.view_source import ViewSource

MAX_POINTS = 300_000
MAX_SCENE_POINTS = 1_000_000
_DEFAULT_SEQUENCE_COUNT = 12
_MAX_SEQUENCE_COUNT = 500
_SCRIPT_NAMES = ("page_renderer.js", "page.js")


def select_page_sequences(source: ViewSource, max_points: int) -> ViewSource:
    """Select up to 12 evenly spaced sequences, and fewer if that lets them fit whole.

    Args:
        source: The candidates.
        max_points: The maximum number of points in the page.

    Returns:
        `source` with a subset of its sequences: at least 3, or 2 scenes, if it has as many.
    """
    min_count = 2 if source.dataset.is_scene else 3
    for count in range(_DEFAULT_SEQUENCE_COUNT, min_count, -1):
        subset = source.select_evenly(count)
        if sum(reader.point_counts.sum() for reader in subset.readers.values()) <= max_points:
            return subset
    return source.select_evenly(min_count)


def write_page(source: ViewSource, *, colouring: str, path: Path, max_points: int) -> None:
    """Write a standalone page, subsampling and truncating sequences to fit `max_points`.

    Args:
        source: The sequences to include.
        colouring: The name of the initial colouring.
        path: The .html or .htm file.
        max_points: The maximum number of points over all sequences.

    Raises:
        LidarsynthError: If `path` has another suffix or cannot be written, or there are too many
            sequences for a page or for `max_points`.
    """
    sequence_indices = list(source.readers)
    if path.suffix.lower() not in (".html", ".htm"):
        raise LidarsynthError(f"{path} is not an HTML file name. Use the suffix .html.")
    if len(sequence_indices) > _MAX_SEQUENCE_COUNT:
        raise LidarsynthError(
            f"A page holds at most {_MAX_SEQUENCE_COUNT} sequences, not {len(sequence_indices)}. "
            "Choose fewer."
        )
    if max_points < len(sequence_indices):
        raise LidarsynthError(
            f"max_points={max_points} is too few for {len(sequence_indices)} sequences. Raise it."
        )
    data = {
        "clips": _encode_clips(source, max_points),
        "colouring": colouring,
        "fovDeg": FOV_DEG,
        "focusDistance": FOCUS_DISTANCE,
    }
    assets = files(__package__)
    page = Template(assets.joinpath("page.html").read_text("utf-8")).substitute(
        name=escape(source.name),
        description=format_table(source.describe_datasets()),
        count=f"{len(sequence_indices):,} of {len(source.dataset.sequences):,}",
        # Without "<", no text can end the script element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        flow_note=FLOW_ARROW_NOTE,
        script="".join(assets.joinpath(name).read_text("utf-8") for name in _SCRIPT_NAMES),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LidarsynthError(
            f"{path} cannot be written ({error.strerror}). Choose another directory."
        ) from error
    with write_atomically(path) as file:
        file.write(page.encode(errors="replace"))


def _encode_clips(source: ViewSource, max_points: int) -> list[dict[str, Any]]:
    readers = source.readers
    clip_by_index: dict[int, dict[str, Any]] = {}
    # Smallest first, so that each sequence's unused quota passes to the larger ones.
    for index in sorted(readers, key=lambda index: readers[index].point_counts.sum()):
        reader = readers[index]
        quota = max_points // (len(readers) - len(clip_by_index))
        playback, table = read_playback(reader, quota, source.max_flow_cm)
        max_points -= len(playback.xyz)
        title = format_title(index, reader.info)
        description = {"title": title, "facts": table, "firstFrame": reader.first_frame}
        clip_by_index[index] = description | _encode_clip(playback)
    return [clip_by_index[index] for index in readers]


def _encode_clip(playback: Playback) -> dict[str, Any]:
    return {
        "xyz": _encode_base64(playback.xyz),
        "flows": {name: _encode_base64(flow) for name, flow in playback.flows.items()},
        "scores": [
            format_frame_scores(playback.scores, frame_index)
            for frame_index in range(len(playback.times) if playback.scores else 0)
        ],
        "offset": playback.offset.tolist(),
        "cutawayStops": playback.cutaway_stops.tolist(),
        "times": playback.times.round(3).tolist(),
        "track": playback.track[:, :2].round(4).tolist(),
        "rate": playback.rate,
        "height": playback.height,
        "pointSize": playback.point_size,
        "distance": {
            "near": playback.compute_camera_distance(follow=True),
            "far": playback.compute_camera_distance(follow=False),
        },
        "isScene": playback.is_scene,
        "pitchDeg": playback.pitch_deg,
        "colourings": {
            name: {
                "values": _encode_base64(colouring.values),
                "palette": _encode_base64(colouring.palette),
                "legend": colouring.legend.format_html(),
            }
            for name, colouring in playback.colourings.items()
        },
        "overlays": _encode_overlays(playback.overlays),
    }


def _encode_overlays(overlays: Overlays) -> dict[str, Any]:
    labels = overlays.labels
    return {
        "offset": overlays.offset.tolist(),
        "boxes": _encode_wireframes(overlays.boxes),
        "skeletons": _encode_wireframes(overlays.skeletons),
        "labels": labels
        and {
            "ids": labels.ids.tolist(),
            "texts": labels.texts,
            "positions": _encode_base64(labels.positions),
            "centres": _encode_base64(labels.centres),
            "rgb": _encode_base64(labels.rgb),
        },
        "truth": overlays.truth and _encode_overlays(overlays.truth),
        "legend": format_swatches(overlays.swatches),
    }


def _encode_wireframes(wireframes: Wireframes | None) -> dict[str, Any] | None:
    if wireframes is None:
        return None
    return {
        "vertices": _encode_base64(wireframes.vertices),
        "rgb": _encode_base64(wireframes.rgb),
        "vertexCount": wireframes.vertices.shape[1],
        "edges": wireframes.edges.ravel().tolist(),
    }


def _encode_base64(array: NDArray[Any] | None) -> str | None:
    return None if array is None else base64.b64encode(array.tobytes()).decode()

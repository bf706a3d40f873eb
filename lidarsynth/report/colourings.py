"""The colourings of points that the viewers offer, and their legends."""

from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps

from lidarsynth.array_types import F32, U8, Bool, Floats
from lidarsynth.errors import LidarsynthError
from lidarsynth.report.colours import INSTANCE_PALETTE, get_part_colours, get_semantic_colours
from lidarsynth.report.comparison.records import (
    ComparedPoints,
    compute_flow_errors,
    get_scenery_mask,
    get_valid_flow,
)
from lidarsynth.report.legends import ColourScale, Legend
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.records import NO_INSTANCE, Points
from lidarsynth.shards.semantic import SEMANTIC_NAMES, Semantic

FIELD_OF_COLOURING = {
    "part-error": "part",
    "flow-error": "flow",
    "part": "part",
    "true-part": "part",
    "rgb": "rgb",
    "flow": "flow",
    "true-flow": "flow",
    "intensity": "intensity",
    "height": "xyz",
    "semantic": "semantic",
    "instance": "instance",
    "confidence": "part_confidence",
}
"""The point field that each colouring needs. The first available one is the default."""
_COMPARISON_COLOURINGS = ("part-error", "flow-error", "true-part", "true-flow")
PART_ERROR_COLOURS = {"correct part": (85, 150, 225), "wrong part": (255, 60, 60)}
_MAX_FLOW_ERROR_CM = 5.0
"""The threshold of strict flow accuracy. A fixed scale makes sequences and models comparable."""
_MISSING_COLOUR = (140, 140, 140)
_SCENERY_COLOURS = {"scenery": (104, 112, 128), "ground": (66, 73, 87)}
_MISSING_INDEX = 253
"""The last two entries of a palette are for `_SCENERY_COLOURS`."""


@dataclass(frozen=True, eq=False)
class Colouring:
    """A colour for each point, and the legend that explains them."""

    values: U8
    """(N,) indices into `palette`, or (N, 3) sRGB if there is no palette."""
    palette: U8 | None
    """(n, 3) sRGB."""
    legend: Legend

    def get_rgb(self, rows: slice = slice(None)) -> U8:
        """Return the (n, 3) sRGB colours of the points `rows`."""
        values = self.values[rows]
        return values if self.palette is None else self.palette.take(values, axis=0)


def select_colouring(dataset: Dataset, name: str | None, compared_fields: tuple[str, ...]) -> str:
    """Validate the name of a colouring.

    Args:
        dataset: The dataset.
        name: A key of `FIELD_OF_COLOURING`, or None for the default.
        compared_fields: The fields that have ground truth, such as "points/part".

    Returns:
        The name of the colouring to use.

    Raises:
        LidarsynthError: If the dataset lacks the colouring's field, or its ground truth.
    """
    available_names = [
        key
        for key, field in FIELD_OF_COLOURING.items()
        if f"points/{field}"
        in (compared_fields if key in _COMPARISON_COLOURINGS else dataset.fields)
    ]
    if name is not None and name not in available_names:
        needs_truth = name in _COMPARISON_COLOURINGS and not compared_fields
        raise LidarsynthError(
            f"{dataset.path} cannot be coloured by {name!r}"
            f"{' without --truth' if needs_truth else ''}. "
            f"Choose from {', '.join(available_names)}."
        )
    return name or available_names[0]


def build_colourings(
    points: Points,
    height: F32,
    part_names: tuple[str, ...],
    *,
    is_scene: bool,
    max_flow_cm: float | None = None,
) -> dict[str, Colouring]:
    """Build every colouring that the points have the field for.

    Args:
        points: N points, which may be `ComparedPoints`.
        height: (N,) metres above the floor.
        part_names: The name of each part label.
        is_scene: Whether to mute the scenery in the colourings that describe people.
        max_flow_cm: The end of the flow scale; None to fit it to the points.

    Returns:
        The colourings, in the order of `FIELD_OF_COLOURING`.
    """
    colourings = _colour_parts(points, part_names) | _colour_flows(points, max_flow_cm)
    if points.rgb is not None:
        valid_mask = np.ones(len(points), bool) if points.rgb_valid is None else points.rgb_valid
        rgb = np.where(valid_mask[:, None], points.rgb, np.array(_MISSING_COLOUR, np.uint8))
        legend = Legend(_get_missing_swatch(valid_mask, "no colour"))
        colourings["rgb"] = Colouring(rgb, None, legend)
    if points.intensity is not None:
        colourings["intensity"] = _apply_colour_map(
            points.intensity, "viridis", unit="intensity", missing_label="no intensity"
        )
    colourings["height"] = _apply_colour_map(
        height, "turbo", unit="m above the floor", missing_label="no height"
    )
    if points.semantic is not None:
        palette = get_semantic_colours(SEMANTIC_NAMES)
        colourings["semantic"] = _colour_labels(points.semantic, SEMANTIC_NAMES, palette)
    if points.instance is not None:
        has_id = points.instance != NO_INSTANCE
        indices = np.where(has_id, points.instance % len(INSTANCE_PALETTE), _MISSING_INDEX)
        swatches = {} if is_scene else _get_missing_swatch(has_id, "no id")
        colourings["instance"] = Colouring(
            indices.astype(np.uint8),
            _pad_palette(INSTANCE_PALETTE),
            Legend(swatches, note="One colour an id"),
        )
    if is_scene:
        colourings |= _mute_scenery(colourings, points)
    return {name: colourings[name] for name in FIELD_OF_COLOURING if name in colourings}


def get_flows(points: Points) -> dict[str, F32]:
    """Return the (N, 3) vectors of each colouring that draws arrows; NaN where invalid."""
    true_flow = points.true_flow if isinstance(points, ComparedPoints) else None
    flows = {"flow": get_valid_flow(points), "true-flow": true_flow}
    return {name: flow for name, flow in flows.items() if flow is not None}


def _colour_parts(points: Points, part_names: tuple[str, ...]) -> dict[str, Colouring]:
    colourings = {}
    part_colours = get_part_colours(part_names)
    if points.part is not None:
        colourings["part"] = _colour_labels(points.part, part_names, part_colours)
    if isinstance(points, ComparedPoints) and points.true_part is not None:
        colourings["true-part"] = _colour_labels(points.true_part, part_names, part_colours)
        colourings["part-error"] = _colour_labels(
            np.asarray(points.part != points.true_part, np.uint8),
            tuple(PART_ERROR_COLOURS),
            np.array(list(PART_ERROR_COLOURS.values()), np.uint8),
        )
    if points.part_confidence is not None:
        colourings["confidence"] = _apply_colour_map(
            points.part_confidence,
            "RdYlBu",
            unit="part confidence",
            missing_label="no confidence",
            max_value=1.0,
        )
    return colourings


def _colour_flows(points: Points, max_flow_cm: float | None) -> dict[str, Colouring]:
    lengths_cm = {
        name: 100 * np.linalg.norm(flow, axis=1) for name, flow in get_flows(points).items()
    }
    if not lengths_cm:
        return {}
    # The truth sets the shared scale, so that it is the same for every model's prediction.
    max_flow_cm = max_flow_cm or _fit_scale(lengths_cm.get("true-flow", lengths_cm["flow"]))
    colourings = {
        name: _apply_colour_map(
            values, "plasma", unit="cm a frame", missing_label="no flow", max_value=max_flow_cm
        )
        for name, values in lengths_cm.items()
    }
    errors = compute_flow_errors(points) if isinstance(points, ComparedPoints) else None
    if errors is not None:
        colourings["flow-error"] = _apply_colour_map(
            100 * errors,
            "inferno",
            unit="cm of flow error",
            missing_label="no flow to compare",
            max_value=_MAX_FLOW_ERROR_CM,
        )
    return colourings


def _pad_palette(colours: U8) -> U8:
    """Extend a palette to 256 entries with the colour of missing values."""
    palette = np.full((256, 3), _MISSING_COLOUR, np.uint8)
    palette[: len(colours)] = colours
    return palette


def _colour_labels(labels: U8, names: tuple[str, ...], colours: U8) -> Colouring:
    return Colouring(labels, _pad_palette(colours), Legend(dict(zip(names, colours, strict=True))))


def _mute_scenery(colourings: dict[str, Colouring], points: Points) -> dict[str, Colouring]:
    """Return the colourings of people, with the last two palette entries for all other points."""
    if points.instance is None:
        return {}
    is_scenery = get_scenery_mask(points)
    is_undetected = points.instance == NO_INSTANCE
    masks = dict.fromkeys(("part", "instance", "confidence"), is_undetected)
    masks |= dict.fromkeys(("part-error", "true-part", "flow-error"), is_scenery)
    for name in colourings.keys() & {"flow", "true-flow"}:
        masks[name] = is_scenery & (colourings[name].values == _MISSING_INDEX)
    scenery_values = np.full(len(points), 254, np.uint8)
    if points.semantic is not None:
        scenery_values[points.semantic == Semantic.GROUND] = 255
    muted_colourings = {}
    for name in masks.keys() & colourings.keys():
        colouring = colourings[name]
        palette = np.array(colouring.palette)
        palette[-2:] = list(_SCENERY_COLOURS.values())
        legend = replace(
            colouring.legend, swatches={**colouring.legend.swatches, **_SCENERY_COLOURS}
        )
        values = np.where(masks[name], scenery_values, colouring.values)
        muted_colourings[name] = Colouring(values, palette, legend)
    return muted_colourings


def _fit_scale(values: Floats) -> float:
    # Static scenery has zero flow, and would otherwise decide the scale of a whole sweep.
    positive_values = values[np.isfinite(values) & (values > 0)]
    return max(float(np.percentile(positive_values, 99)), 0.01) if positive_values.size else 1.0


def _apply_colour_map(
    values: Floats,
    colour_map: str,
    *,
    unit: str,
    missing_label: str,
    max_value: float | None = None,
) -> Colouring:
    valid_mask = np.isfinite(values)
    max_value = max_value or _fit_scale(values)
    # The maps' darkest ends are invisible against the background.
    bounds = (0.1, 0.9) if colour_map == "RdYlBu" else (0.25, 0.97)
    table = colormaps[colour_map](np.linspace(*bounds, _MISSING_INDEX), bytes=True)[:, :3]
    levels = values.clip(0, max_value) * ((_MISSING_INDEX - 1) / max_value)
    indices = np.where(valid_mask, levels, _MISSING_INDEX).astype(np.uint8)
    scale = ColourScale(table, unit, f"{max_value:.3g}")
    legend = Legend(_get_missing_swatch(valid_mask, missing_label), scale)
    return Colouring(indices, _pad_palette(table), legend)


def _get_missing_swatch(valid_mask: Bool, label: str) -> dict[str, tuple[int, int, int]]:
    return {} if valid_mask.all() else {label: _MISSING_COLOUR}

"""The boxes, skeletons and id labels that are drawn over the points."""

from dataclasses import dataclass, field, replace

import numpy as np

from lidarsynth.array_types import F32, F64, I32, I64, U8, Bool
from lidarsynth.body.skeleton import JOINT_NAMES, PARENTS
from lidarsynth.report.colours import get_instance_colours
from lidarsynth.report.comparison.records import ComparedSequence
from lidarsynth.shards.records import Sequence

_JOINT_PALETTE = ((255, 255, 255), (115, 115, 115))
JOINT_COLOURS = dict(zip(("visible joint", "hidden joint"), _JOINT_PALETTE, strict=True))
_CONFIDENCE_COLOURS = dict(zip(("confident joint", "uncertain joint"), _JOINT_PALETTE, strict=True))
TRUTH_COLOUR = (70, 235, 110)
_BONES = np.array([*enumerate(PARENTS), (22, 20), (23, 21)][1:])
# In units of length, width and height: the bottom corners, the top corners, and then the tip of
# the heading arrow.
_BOX_VERTICES = 0.5 * np.array(
    [(x, y, z) for z in (-1, 1) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))] + [(1, 0, -1)]
)
_BOX_EDGES = np.array(
    [(level + i, level + (i + 1) % 4) for level in (0, 4) for i in range(4)]
    + [(i, i + 4) for i in range(4)]
    + [(0, 8), (3, 8)]
)
_ARROW_LENGTH = 0.3
"""Metres beyond the box's front face."""
_EMPTY_BOX_COLOUR = (105, 110, 120)
_LABEL_CLEARANCE = 0.08
"""Metres above the box."""
_BARB_FRACTION = 0.3
_MAX_BARB_LENGTH = 0.025
"""Metres. page_renderer.js draws the same arrows."""


@dataclass(frozen=True, eq=False)
class Wireframes:
    """K wireframes of V vertices each, which share their edges."""

    vertices: F32
    """(K, V, 3); NaN for an unknown vertex, which is not drawn, nor are its edges."""
    rgb: U8
    """(K, V, 3)."""
    edges: I64
    """(E, 2) indices into the V vertices."""

    def get_segments(self, rows: slice) -> tuple[F32, U8]:
        """Return the (S, 2, 3) endpoints and colours of the edges of the wireframes `rows`."""
        endpoints = self.vertices[rows][:, self.edges]
        is_known = np.isfinite(endpoints).all(axis=(2, 3))
        return endpoints[is_known], self.rgb[rows][:, self.edges][is_known]

    def get_vertices(self, rows: slice) -> tuple[F32, U8]:
        """Return the (n, 3) positions and colours of the vertices of the wireframes `rows`."""
        is_known = np.isfinite(self.vertices[rows]).all(axis=2)
        return self.vertices[rows][is_known], self.rgb[rows][is_known]


@dataclass(frozen=True, eq=False)
class Labels:
    """The ids of K rows."""

    ids: I32
    """(K,)."""
    positions: F32
    """(K, 3) above each box."""
    centres: F32
    """(K, 3) the box centres."""
    rgb: U8
    """(K, 3)."""
    texts: list[str]
    """(K,) the id, and a detection's score."""


@dataclass(frozen=True, eq=False)
class Overlays:
    """K rows, one for each frame and person."""

    offset: I64
    """(T + 1,) frame i has the rows `offset[i]:offset[i + 1]`."""
    boxes: Wireframes | None = None
    skeletons: Wireframes | None = None
    labels: Labels | None = None
    truth: Overlays | None = None
    """The true boxes and skeletons, which have their own rows."""
    swatches: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """The legend."""

    def get_rows(self, frame_index: int) -> slice:
        """Return the rows of one frame."""
        return slice(*self.offset[frame_index : frame_index + 2])


def build_overlays(sequence: Sequence, origin: F64, rotation: F64) -> Overlays:
    """Build the overlays that a sequence has data for.

    Args:
        sequence: A scene, or a single-person sequence.
        origin: (3,) the origin of the output frame, in the sequence's coordinates.
        rotation: (3, 3) the axes of the output frame, as columns.

    Returns:
        Overlays in the output frame. A single person has no row in a frame without any joint.
    """
    overlays = _build_own_overlays(sequence, origin, rotation)
    if not isinstance(sequence, ComparedSequence):
        return overlays
    truth = _build_own_overlays(sequence.truth, origin, rotation)
    if truth.boxes is None and truth.skeletons is None:
        return overlays
    for wireframes in filter(None, (truth.boxes, truth.skeletons)):
        wireframes.rgb[(wireframes.rgb != _EMPTY_BOX_COLOUR).any(axis=2)] = TRUTH_COLOUR
    if truth.boxes and overlays.boxes:  # Some ids have a colour close to the truth's.
        overlays.boxes.rgb[(overlays.boxes.rgb != _EMPTY_BOX_COLOUR).any(axis=2)] = 255
    swatches = {"prediction": _JOINT_PALETTE[0], "truth": TRUTH_COLOUR}
    swatches |= dict(list(overlays.swatches.items())[1:])
    return replace(overlays, truth=replace(truth, labels=None), swatches=swatches)


def build_arrows(xyz: F32, flow: F32, rgb: U8, *, forward: F64) -> Wireframes:
    """Build an arrow for each point that moves.

    Args:
        xyz: (N, 3) the tails, in metres.
        flow: (N, 3) from tail to tip.
        rgb: (N, 3) sRGB.
        forward: (3,) the camera's viewing direction, which the arrowheads face.

    Returns:
        Wireframes whose vertices are the tail, the tip and the two barbs.
    """
    is_moving = flow.any(axis=1)
    tails, flow = xyz[is_moving], flow[is_moving]
    lengths = np.linalg.norm(flow, axis=1, keepdims=True).clip(min=1e-9)
    barbs = flow * np.minimum(_BARB_FRACTION, _MAX_BARB_LENGTH / lengths)
    tips, sides = tails + flow, 0.5 * np.cross(barbs, forward)
    vertices = np.stack([tails, tips, tips - barbs + sides, tips - barbs - sides], axis=1)
    colours = np.repeat(rgb[is_moving, None], 4, axis=1)
    return Wireframes(vertices.astype(np.float32), colours, np.array([(0, 1), (1, 2), (1, 3)]))


def _build_own_overlays(sequence: Sequence, origin: F64, rotation: F64) -> Overlays:
    def transform_positions(positions: F32 | F64) -> F32:
        return np.asarray((positions - origin) @ rotation, np.float32)

    instances = sequence.instances
    if instances is None or sequence.instance_offset is None:
        joints = sequence.frames.joints
        if joints is None or not len(joints) or joints.shape[1] != len(JOINT_NAMES):
            return Overlays(np.zeros(max(len(sequence), 1) + 1, np.int64))
        has_joint = np.asarray(np.isfinite(joints).all(axis=2).any(axis=1))
        frames = sequence.frames[has_joint]
        skeletons = _build_skeletons(
            transform_positions(joints[has_joint]), frames.joint_confidence
        )
        swatches = {} if frames.joint_confidence is None else _CONFIDENCE_COLOURS
        return Overlays(np.r_[0, has_joint.cumsum()], skeletons=skeletons, swatches=swatches)
    offset = sequence.instance_offset if len(sequence) else np.zeros(2, np.int64)
    boxes = labels = scene_skeletons = None
    swatches = {}
    if instances.joints is not None:
        weights: Bool | F32 | None = None
        if instances.joint_confidence is not None:
            weights, swatches = instances.joint_confidence, _CONFIDENCE_COLOURS
        elif instances.joint_visible is not None:
            weights, swatches = instances.joint_visible, JOINT_COLOURS
        scene_skeletons = _build_skeletons(transform_positions(instances.joints), weights)
    if instances.box is not None:
        rgb = get_instance_colours(instances.id)
        if instances.point_count is not None:
            rgb[instances.point_count == 0] = _EMPTY_BOX_COLOUR
        vertices = transform_positions(_compute_box_vertices(instances.box))
        boxes = Wireframes(vertices, np.repeat(rgb[:, None], vertices.shape[1], 1), _BOX_EDGES)
        centres = transform_positions(instances.box[:, :3])
        positions = centres.copy()
        positions[:, 2] += instances.box[:, 5] / 2 + _LABEL_CLEARANCE
        texts = list(map(str, instances.id.tolist()))
        if instances.score is not None:
            texts = list(map("{} ({:.2f})".format, texts, instances.score.tolist(), strict=True))
        labels = Labels(instances.id, positions=positions, centres=centres, rgb=rgb, texts=texts)
    return Overlays(
        offset, boxes=boxes, skeletons=scene_skeletons, labels=labels, swatches=swatches
    )


def _compute_box_vertices(boxes: F32) -> F64:
    """Return the (K, 9, 3) corners and arrow tips of (K, 7) boxes."""
    local = _BOX_VERTICES * boxes[:, None, 3:6]
    local[:, -1, 0] += _ARROW_LENGTH
    x, y, z = np.moveaxis(local, -1, 0)
    cos, sin = np.cos(boxes[:, 6:]), np.sin(boxes[:, 6:])
    return np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1) + boxes[:, None, :3]


def _build_skeletons(joints: F32, weights: Bool | F32 | None) -> Wireframes:
    """Shade (K, 24, 3) joints from grey to white by their (K, 24) visibility or confidence."""
    levels = np.ones(joints.shape[:2]) if weights is None else np.nan_to_num(weights.astype("f4"))
    white, grey = np.array(_JOINT_PALETTE)
    rgb = grey + levels.clip(0, 1)[..., None] * (white - grey)
    return Wireframes(joints, rgb.round().astype(np.uint8), _BONES)

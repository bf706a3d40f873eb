"""Preparation of a sequence for rendering, shared by the live viewer and the standalone page."""

from dataclasses import dataclass, replace

import numpy as np

from lidarsynth.array_types import F32, F64, I64, Bool
from lidarsynth.body.parts import NOISE
from lidarsynth.report.colourings import Colouring, build_colourings, get_flows
from lidarsynth.report.comparison.records import ComparedSequence, FrameScores
from lidarsynth.report.comparison.scores import format_scores
from lidarsynth.report.extent import measure_extent
from lidarsynth.report.legends import format_table
from lidarsynth.report.overlays import Overlays, build_overlays
from lidarsynth.report.reading import SequenceReader
from lidarsynth.report.subsampling import read_subsampled_sequence
from lidarsynth.shards.records import NO_INSTANCE, Info, Points, Sequence
from lidarsynth.shards.semantic import Semantic

FOV_DEG = 35.0
FOCUS_DISTANCE = 6.5
"""Metres from the camera to the person of a scene that it focuses on."""
_DEFAULT_RATE_HZ = 10.0
_PERSON_PITCH_DEG = 8.0
_SCENE_PITCH_DEG = 28.0
_SCENE_POINT_SIZE = 0.025
_CUTAWAY_HEIGHT = 3.0
"""Metres above the floor. Higher scenery would hide people from an oblique camera."""


@dataclass(frozen=True, eq=False)
class Playback:
    """A sequence in the view frame, whose origin is on the floor at the centre of the path.

    The frame is rotated so that the sensor lies towards -x. One camera then suits every sequence.
    """

    xyz: F32
    """(N, 3)."""
    flows: dict[str, F32]
    """(N, 3) by the name of the colouring that draws it; zero where it is not valid."""
    offset: I64
    """(T + 1,)."""
    cutaway_stops: I64
    """(T,) frame i without its overhead scenery is `xyz[offset[i] : cutaway_stops[i]]`."""
    times: F64
    """(T,) seconds."""
    rate: float
    track: F64
    """(T, 3) the floor position under the person or the crowd, smoothed."""
    height: float
    """Metres above the floor that the camera must cover."""
    point_size: float
    colourings: dict[str, Colouring]
    overlays: Overlays
    sensor_position: F64
    """(3,) in the first frame."""
    is_scene: bool
    crowd_radius: float
    """Metres around `track` that contain a scene's people; 0 for a single person."""
    scores: FrameScores
    """Empty without ground truth."""

    @property
    def pitch_deg(self) -> float:
        """The camera's initial angle below the horizontal."""
        return _SCENE_PITCH_DEG if self.is_scene else _PERSON_PITCH_DEG

    def get_rows(self, frame_index: int, *, cutaway: bool) -> slice:
        """Return the rows of a frame's points, without overhead scenery if `cutaway` is true."""
        stops = self.cutaway_stops if cutaway else self.offset[1:]
        return slice(self.offset[frame_index], stops[frame_index])

    def compute_camera_distance(self, follow: bool) -> float:
        """Return the metres from which the people (if `follow`) or their path are in view."""
        path_radius = 0.0 if follow else float(np.linalg.norm(self.track, axis=1).max())
        # From an oblique camera, the crowd's disc is foreshortened.
        radius = 0.72 * self.height + 0.9 * self.crowd_radius + path_radius
        return radius / float(np.tan(np.radians(FOV_DEG / 2)))


def read_playback(
    reader: SequenceReader, max_points: int | None, max_flow_cm: float | None = None
) -> tuple[Playback, str]:
    """Read a sequence, and prepare it for rendering.

    Args:
        reader: The stored sequence.
        max_points: The maximum number of points over all frames; None for no limit.
        max_flow_cm: The end of the flow scale; None to fit it to the sequence.

    Returns:
        The arrays to render, and the sequence's metadata as an HTML table.
    """
    if max_points is None:
        sequence, reduction = reader.read_frames(), ""
    else:
        sequence, reduction = read_subsampled_sequence(reader, max_points)
    sequence = drop_relative_joints(sequence, reader)
    playback = prepare_playback(sequence, reader.shard.part_names, max_flow_cm)
    rows = _describe_sequence(sequence, reader.point_counts) | {"shown": reduction}
    return playback, format_table(format_scores(playback.scores, slice(None)) | rows)


def drop_relative_joints(sequence: Sequence, reader: SequenceReader) -> Sequence:
    """Remove the joints of `sequence` if its shard marks them as relative to the pelvis."""
    if isinstance(sequence, ComparedSequence):  # `Comparison` has positioned or removed them.
        return sequence
    if reader.shard.field_attributes.get("frames/joints", {}).get("root_relative"):
        return replace(sequence, frames=replace(sequence.frames, joints=None))
    return sequence


def prepare_playback(
    sequence: Sequence, part_names: tuple[str, ...], max_flow_cm: float | None = None
) -> Playback:
    """Transform a sequence to the view frame, and colour it.

    Args:
        sequence: The sequence. Non-finite points are dropped. Without frames, it plays as one
            empty frame.
        part_names: The name of each part label.
        max_flow_cm: The end of the flow scale; None to fit it to the sequence.

    Returns:
        The arrays to render.
    """
    finite_mask = np.asarray(np.isfinite(sequence.points.xyz).all(axis=1))
    if not finite_mask.all():
        sequence = sequence.filter_points(finite_mask)
    points = sequence.points
    rate = _estimate_frame_rate(sequence)
    offset = sequence.offset if len(sequence) else np.zeros(2, np.int64)
    is_person = get_person_mask(points, part_names)
    is_scene = sequence.instances is not None
    extent = measure_extent(sequence, offset, is_person=is_person, rate=rate)
    track, floor_z = extent.track, extent.floor_z
    cutaway_stops = offset[1:]
    if is_scene:
        points, cutaway_stops = _move_overhead_points_last(points, offset, floor_z)
    path_centre = (track.min(axis=0) + track.max(axis=0)) / 2
    x, y, _ = path_centre
    poses = sequence.frames.sensor_pose
    sensor_position = poses[0, :3, 3] if poses is not None and len(poses) else np.zeros(3)
    azimuth = np.arctan2(y - sensor_position[1], x - sensor_position[0])
    cos, sin = np.cos(azimuth), np.sin(azimuth)
    rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    origin = np.array([x, y, floor_z])
    xyz = ((points.xyz - origin) @ rotation).astype(np.float32)
    flows = {
        name: (np.nan_to_num(flow) @ rotation).astype(np.float32)
        for name, flow in get_flows(points).items()
    }
    times = sequence.frames.time
    if times is None or not len(times) or not np.isfinite(times).all():
        times = np.arange(len(track)) / rate
    # About half the spacing of points that are spread evenly over a body's front.
    mean_point_count = max(is_person.sum() / len(track), 1)
    point_size = float(np.clip(0.5 / np.sqrt(mean_point_count), 0.007, 0.04))
    return Playback(
        xyz=xyz,
        flows=flows,
        offset=offset,
        cutaway_stops=cutaway_stops,
        times=times,
        rate=rate,
        track=(track - path_centre) @ rotation,
        height=max(extent.height, 1.8),
        point_size=_SCENE_POINT_SIZE if is_scene else point_size,
        colourings=build_colourings(
            points, xyz[:, 2], part_names, is_scene=is_scene, max_flow_cm=max_flow_cm
        ),
        overlays=build_overlays(sequence, origin, rotation),
        sensor_position=(sensor_position - origin) @ rotation,
        is_scene=is_scene,
        crowd_radius=extent.radius,
        scores=sequence.scores if isinstance(sequence, ComparedSequence) else {},
    )


def format_title(sequence_index: int, info: Info) -> str:
    """Format a sequence's menu entry.

    Args:
        sequence_index: Its index in the dataset.
        info: Its metadata.

    Returns:
        Plain text, with the source shortened to 40 characters.
    """
    name = " ".join(info.source.split())
    return f"{sequence_index}: {name if len(name) <= 40 else '…' + name[-39:]}"


def _describe_sequence(sequence: Sequence, point_counts: I64) -> dict[str, object]:
    """Return rows of metadata. `point_counts` (T,) describes the frames before any subsampling."""
    info = sequence.info
    names = ("source", "environment", "action", "subject", "split", "gender", "body", "props")
    rows = {name: getattr(info, name) for name in (*names, "sensor", "camera", "setup")}
    rows["frames"] = f"{len(point_counts):,}" + (f" at {info.rate:.3g} Hz" if info.rate else "")
    if np.isfinite(sequence.points.xyz.sum(axis=1)).any():
        rows["points"] = f"{point_counts.min():,} to {point_counts.max():,} a frame"
        if sequence.instances is None:
            rows["range"] = f"{np.nanmedian(np.linalg.norm(sequence.points.xyz, axis=1)):.1f} m"
    if sequence.instances is not None:
        rows["people"] = len(np.unique(sequence.instances.id))
    return rows


def get_person_mask(points: Points, part_names: tuple[str, ...]) -> Bool:
    """Select the points that are not labelled as noise, or all points if there are none."""
    if points.part is not None and NOISE in part_names:
        is_person: Bool = points.part != part_names.index(NOISE)
        if is_person.any():
            return is_person
    return np.ones(len(points), bool)


def _move_overhead_points_last(points: Points, offset: I64, floor_z: float) -> tuple[Points, I64]:
    """Reorder each frame's points. Also return the (T,) `Playback.cutaway_stops`."""
    is_overhead = points.xyz[:, 2] > floor_z + _CUTAWAY_HEIGHT
    if points.instance is not None:
        is_overhead &= points.instance == NO_INSTANCE
    if points.semantic is not None:
        is_overhead &= points.semantic != Semantic.GROUND
    frame_indices = np.repeat(np.arange(len(offset) - 1), np.diff(offset))
    order = np.argsort(2 * frame_indices + is_overhead, kind="stable")
    overhead_counts = np.bincount(frame_indices[is_overhead], minlength=len(offset) - 1)
    return points.take(order), offset[1:] - overhead_counts


def _estimate_frame_rate(sequence: Sequence) -> float:
    rate = sequence.info.rate or 0.0
    times = sequence.frames.time
    if not rate > 0 and times is not None and len(times) > 1:
        step = float(np.median(np.diff(times)))
        rate = 1 / step if step > 0 else 0.0
    return rate if 0 < rate < np.inf else _DEFAULT_RATE_HZ

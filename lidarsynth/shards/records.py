"""The shard format, as the records that all producers write and all consumers read.

`Points`, `Frames`, `Instances` and `Info` mirror the groups `points`, `frames`, `instances` and
`sequences` of a shard. A field that a source lacks is None here and absent there.
"""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lidarsynth.array_types import F32, F64, I32, I64, U8, U16, Bool

SINGLE_PERSON_FORMAT_VERSION = 1
SCENE_FORMAT_VERSION = 2
"""The version of the shards that have the group `instances`."""
FORMAT_VERSION = SCENE_FORMAT_VERSION
"""The newest version that this release reads."""
NO_INSTANCE = -1
"""The `points/instance` of a point that belongs to no person."""

type Texts = NDArray[np.object_]
"""(K,) an object array of `str`. Equal values can share one object, so a row costs 8 bytes."""


def _declare_field(dtype: str, unit: str, **default: Any) -> Any:
    """Declare a dataclass field with its stored dtype and unit."""
    return field(metadata={"dtype": dtype, "unit": unit}, **default)


def _declare_optional_field(dtype: str, unit: str) -> Any:
    return _declare_field(dtype, unit, default=None)


def pad_to_common_width(arrays: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Zero-pad (N, W) arrays to the largest W. The width of poses and betas depends on the body."""
    if arrays[0].ndim != 2:
        return arrays
    width = max(array.shape[1] for array in arrays)
    return [
        array if array.shape[1] == width else np.pad(array, [(0, 0), (0, width - array.shape[1])])
        for array in arrays
    ]


class _Record:
    def get_columns(self) -> dict[str, Any]:
        """Return the fields that are not None, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}


class _Table(_Record):
    def __len__(self) -> int:
        return len(next(iter(self.get_columns().values()), ()))

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        """Return the selected rows of every field."""
        return type(self)(**{name: array[rows] for name, array in self.get_columns().items()})

    def take(self, rows: I64) -> Self:
        """Return the rows with these indices; several times faster than `self[rows]`."""
        columns = self.get_columns()
        return type(self)(**{name: array.take(rows, axis=0) for name, array in columns.items()})

    @classmethod
    def concatenate(cls, records: list[Self]) -> Self:
        """Concatenate the rows of `records`, keeping only the fields that all of them have."""
        tables = [record.get_columns() for record in records]
        names = [name for name in tables[0] if all(name in table for table in tables)]
        columns = {name: pad_to_common_width([table[name] for table in tables]) for name in names}
        return cls(**{name: np.concatenate(arrays) for name, arrays in columns.items()})


@dataclass(frozen=True, eq=False)
class Points(_Table):
    """N points: metres, z up, the origin at the sensor."""

    xyz: F32 = _declare_field("f4", "m")
    """(N, 3)."""
    part: U8 | None = _declare_optional_field("u1", "label")
    """(N,) index into the dataset's `part_names`."""
    joint: U8 | None = _declare_optional_field("u1", "label")
    """(N,) SMPL joint; 255 off the body."""
    face: I32 | None = _declare_optional_field("i4", "index")
    """(N,) the body's triangle; -1 off the body."""
    bary: F32 | None = _declare_optional_field("f4", "1")
    """(N, 2) the weights of that triangle's second and third corners."""
    flow: F32 | None = _declare_optional_field("f4", "m")
    """(N, 3) the surface point's position one frame later, minus its position now."""
    flow_valid: Bool | None = _declare_optional_field("?", "flag")
    flow_visible: Bool | None = _declare_optional_field("?", "flag")
    """(N,) whether the sensor could still see it one frame later."""
    ring: U16 | None = _declare_optional_field("u2", "index")
    time: F32 | None = _declare_optional_field("f4", "s")
    """(N,) seconds after the frame's time."""
    intensity: F32 | None = _declare_optional_field("f4", "1")
    rgb: U8 | None = _declare_optional_field("u1", "sRGB")
    rgb_valid: Bool | None = _declare_optional_field("?", "flag")
    instance: I32 | None = _declare_optional_field("i4", "index")
    """(N,) the id of the person, or of the carrier of an object; -1 for all else."""
    semantic: U8 | None = _declare_optional_field("u1", "label")
    """(N,) index into the dataset's `semantic_names`."""
    return_index: U8 | None = _declare_optional_field("u1", "index")
    """(N,) with dual returns: 0 for a ray's first return, 1 for its second."""
    part_confidence: F32 | None = _declare_optional_field("f4", "1")
    """(N,) the confidence of a predicted `part`, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Frames(_Table):
    """The per-frame values of T frames."""

    time: F64 | None = _declare_optional_field("f8", "s")
    """(T,) seconds from the input file's first frame."""
    sensor_pose: F32 | None = _declare_optional_field("f4", "m")
    """(T, 4, 4) `scene_from_sensor`, where the sensor moves or is tilted."""
    pose: F32 | None = _declare_optional_field("f4", "rad")
    """(T, 3J) axis-angle, zero-padded."""
    trans: F32 | None = _declare_optional_field("f4", "m")
    """(T, 3)."""
    joints: F32 | None = _declare_optional_field("f4", "m")
    """(T, 24, 3)."""
    imu_orientation: F32 | None = _declare_optional_field("f4", "1")
    """(T, 6, 3, 3) left and right forearm, left and right leg, head and root, as in LIPD."""
    imu_acceleration: F32 | None = _declare_optional_field("f4", "m/s2")
    """(T, 6, 3) of the same sensors."""
    joint_confidence: F32 | None = _declare_optional_field("f4", "1")
    """(T, 24) the confidence of predicted `joints`, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Instances(_Table):
    """The people of a scene, as K rows: one for each frame and person."""

    id: I32 = _declare_field("i4", "index")
    """(K,) the person's value of `points/instance`, constant through the sequence."""
    point_count: I32 | None = _declare_optional_field("i4", "1")
    """(K,) the number of the frame's points that have this id; 0 for a hidden person."""
    box: F32 | None = _declare_optional_field("f4", "m, rad")
    """(K, 7) centre, length, width, height, and the hips' yaw from +x towards +y."""
    joints: F32 | None = _declare_optional_field("f4", "m")
    """(K, 24, 3)."""
    joint_visible: Bool | None = _declare_optional_field("?", "flag")
    """(K, 24) whether the line of sight first meets the person's own surface, near the joint."""
    pose: F32 | None = _declare_optional_field("f4", "rad")
    """(K, 3J) axis-angle, zero-padded."""
    trans: F32 | None = _declare_optional_field("f4", "m")
    """(K, 3)."""
    betas: F32 | None = _declare_optional_field("f4", "1")
    """(K, B) zero-padded."""
    source: Texts | None = _declare_optional_field("str", "text")
    subject: Texts | None = _declare_optional_field("str", "text")
    action: Texts | None = _declare_optional_field("str", "text")
    gender: Texts | None = _declare_optional_field("str", "text")
    body: Texts | None = _declare_optional_field("str", "text")
    props: Texts | None = _declare_optional_field("str", "text")
    """(K,) the names of the person's props, separated by commas."""
    score: F32 | None = _declare_optional_field("f4", "1")
    """(K,) a prediction's confidence, from 0 to 1."""
    joint_confidence: F32 | None = _declare_optional_field("f4", "1")
    """(K, 24) the confidence of predicted `joints`, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Info(_Record):
    """The metadata of one sequence."""

    source: str = _declare_field("str", "text")
    subject: str | None = _declare_optional_field("str", "text")
    split: str | None = _declare_optional_field("str", "text")
    gender: str | None = _declare_optional_field("str", "text")
    body: str | None = _declare_optional_field("str", "text")
    sensor: str | None = _declare_optional_field("str", "text")
    action: str | None = _declare_optional_field("str", "text")
    betas: F32 | None = _declare_optional_field("f4", "1")
    """(B,) zero-padded."""
    rate: float | None = _declare_optional_field("f8", "Hz")
    """Frames per second."""
    source_rate: float | None = _declare_optional_field("f8", "Hz")
    """The recording rate that was assumed for the input; NaN for built-in motion."""
    source_rate_stored: float | None = _declare_optional_field("f8", "Hz")
    """The rate that is stored in the input file; NaN if there is none."""
    sensor_height: float | None = _declare_optional_field("f4", "m")
    """The floor is at z = -sensor_height."""
    props: str | None = _declare_optional_field("str", "text")
    """The names of the person's props, separated by commas."""
    camera: int | None = _declare_optional_field("i4", "index")
    setup: int | None = _declare_optional_field("i4", "index")
    registration_rms: float | None = _declare_optional_field("f4", "px")
    registration: F64 | None = _declare_optional_field("f8", "px")
    """(2, 4) or (2, 5) the fit between depth and colour pixels; NaN if there is none."""
    intrinsics: F64 | None = _declare_optional_field("f8", "px")
    """(7,) the depth camera's fx, fy, cx and cy, and its radial k1, k2 and k3."""
    calibrated_from: str | None = _declare_optional_field("str", "text")
    """The recording that `registration` and `intrinsics` were fitted to; empty for defaults."""
    levelled_by: str | None = _declare_optional_field("str", "text")
    """The source of the up direction: `floor`, `body` or `nothing`."""
    environment: str | None = _declare_optional_field("str", "text")
    """The name of a scene's environment."""
    environment_pose: F64 | None = _declare_optional_field("f8", "m")
    """(4, 4) `scene_from_environment`."""
    scene: str | None = _declare_optional_field("str", "text")
    """For a crop of a scene, that scene's `source`."""
    instance_id: int | None = _declare_optional_field("i4", "index")
    """For a crop of a scene, the person's id in that scene."""


GROUPS: dict[str, type[Points | Frames | Instances | Info]] = {
    "points": Points,
    "frames": Frames,
    "instances": Instances,
    "sequences": Info,
}
OFFSET_FIELDS = ("frames/offset", "frames/instance_offset", "sequences/offset")
"""The fields that index the rows of another group. Each has one more row than its own group."""
FIELDS = {
    f"{group}/{column.name}": column.metadata
    for group, record_class in GROUPS.items()
    for column in fields(record_class)
} | dict.fromkeys(OFFSET_FIELDS, _declare_field("i8", "index").metadata)
"""The stored dtype and unit of each field, by its HDF5 name."""
FieldAttributes = dict[str, dict[str, str | bool]]
"""Attributes to put on fields, such as `{"points/part": {"predicted_by": "hbseg"}}`."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One sweep. All fields but `points`, `info` and `instances` are one row of `Frames`."""

    points: Points
    info: Info
    time: float | None = None
    sensor_pose: F32 | None = None
    pose: F32 | None = None
    trans: F32 | None = None
    joints: F32 | None = None
    imu_orientation: F32 | None = None
    imu_acceleration: F32 | None = None
    instances: Instances | None = None
    """In a scene, one row for each person."""
    joint_confidence: F32 | None = None


@dataclass(frozen=True, eq=False)
class Sequence:
    """Consecutive frames of one person, or of a scene. Index or iterate it for its `Frame`s."""

    points: Points
    """The concatenated points of all frames."""
    offset: I64
    """(T + 1,) frame i is `points[offset[i] : offset[i + 1]]`."""
    frames: Frames
    info: Info
    instances: Instances | None = None
    """In a scene, the concatenated rows of all frames."""
    instance_offset: I64 | None = None
    """(T + 1,) frame i has `instances[instance_offset[i] : instance_offset[i + 1]]`."""

    def __len__(self) -> int:
        return len(self.offset) - 1

    def __getitem__(self, index: int) -> Frame:
        index = range(len(self))[index]
        row = {name: array[index] for name, array in self.frames.get_columns().items()}
        if self.instances is not None and self.instance_offset is not None:
            row["instances"] = self.instances[slice(*self.instance_offset[index : index + 2])]
        return Frame(self.points[self.offset[index] : self.offset[index + 1]], self.info, **row)

    def slice_frames(self, start: int, stop: int | None) -> Sequence:
        """Return the frames `start:stop` as a sequence of views, with their instances."""
        frames = range(len(self))[start:stop]
        boundaries = slice(frames.start, frames.start + len(frames) + 1)
        offset = self.offset[boundaries]
        sliced = replace(
            self,
            points=self.points[offset[0] : offset[-1]],
            offset=offset - offset[0],
            frames=self.frames[start:stop],
        )
        if self.instances is None or self.instance_offset is None:
            return sliced
        instance_offset = self.instance_offset[boundaries]
        return replace(
            sliced,
            instances=self.instances[instance_offset[0] : instance_offset[-1]],
            instance_offset=instance_offset - instance_offset[0],
        )

    def filter_points(self, keep_mask: Bool) -> Sequence:
        """Return the same frames with only the points where the (N,) `keep_mask` is true."""
        cumulative_counts = np.concatenate([[0], np.cumsum(keep_mask)])
        filtered = replace(
            self, points=self.points[keep_mask], offset=cumulative_counts[self.offset]
        )
        return filtered.recount_instance_points()

    def recount_instance_points(self) -> Sequence:
        """Return the sequence with `instances.point_count` computed from `points.instance`."""
        if self.instances is None or self.instance_offset is None or self.points.instance is None:
            return self
        point_counts = np.zeros(len(self.instances), np.int32)
        for index in range(len(self)):
            rows = slice(*self.instance_offset[index : index + 2])
            point_ids = self.points.instance[slice(*self.offset[index : index + 2])]
            sorted_ids = np.sort(point_ids[point_ids != NO_INSTANCE])
            ids = self.instances.id[rows]
            point_counts[rows] = sorted_ids.searchsorted(ids, "right") - sorted_ids.searchsorted(
                ids
            )
        return replace(self, instances=replace(self.instances, point_count=point_counts))


def compute_frame_centroids(xyz: F32, offset: I64) -> F64:
    """Compute the mean of each frame's finite points.

    Args:
        xyz: (N, 3) the points of T consecutive frames.
        offset: (T + 1,) frame i has the points `xyz[offset[i] : offset[i + 1]]`.

    Returns:
        (T, 3) centroids; NaN for a frame that has no finite point.
    """
    if not np.isfinite(xyz).all():
        finite_mask = np.isfinite(xyz).all(axis=1)
        xyz = xyz[finite_mask]
        offset = np.r_[0, finite_mask.cumsum()][offset]
    point_counts = np.diff(offset)
    has_points = point_counts > 0
    starts = offset[:-1][has_points]
    centroids = np.full((len(point_counts), 3), np.nan)
    # By column, because summing rows of three values is several times slower.
    for axis, values in enumerate(xyz[: offset[-1]].T):
        sums = np.add.reduceat(values, starts, dtype=np.float64)
        centroids[has_points, axis] = sums / point_counts[has_points]
    return centroids

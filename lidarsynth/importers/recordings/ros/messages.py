"""Deserialising ROS messages, and converting those that hold a sweep to `Points`."""

import struct
from compression import zstd
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lidarsynth.errors import InvalidFileError
from lidarsynth.extras import import_extra
from lidarsynth.importers.clouds.limits import MAX_BYTES, check_point_count
from lidarsynth.importers.recordings.points import build_points
from lidarsynth.importers.recordings.ros.storage import Channel
from lidarsynth.shards.records import Points

POINT_CLOUD_TYPE = "sensor_msgs/PointCloud2"
LIVOX_TYPES = tuple(
    f"{package}/CustomMsg"
    for package in ("livox_ros_driver", "livox_ros_driver2", "livox_interfaces")
)
VELODYNE_TYPE = "velodyne_msgs/VelodyneScan"
TF_TYPES = ("tf2_msgs/TFMessage", "tf/tfMessage")
ODOMETRY_TYPE = "nav_msgs/Odometry"
ENCODINGS = ("ros1", "cdr")

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))
"""By the value of `PointField.datatype`."""
_LIVOX_FIELDS = {
    "names": ["offset_time", "x", "y", "z", "reflectivity", "line"],
    "formats": ["<u4", "<f4", "<f4", "<f4", "u1", "u1"],
    "offsets": [0, 4, 8, 12, 16, 18],
}
_LIVOX_POINT_BYTES = 19
_DEFINITIONS = {
    "tf2_msgs/msg/TFMessage": "geometry_msgs/TransformStamped[] transforms",
    "tf/msg/tfMessage": "geometry_msgs/TransformStamped[] transforms",
    "velodyne_msgs/msg/VelodynePacket": "builtin_interfaces/Time stamp\nuint8[1206] data",
    "velodyne_msgs/msg/VelodyneScan": "std_msgs/Header header\nVelodynePacket[] packets",
}

type Data = bytes | memoryview


class Header(NamedTuple):
    """A `std_msgs/Header` at the start of a message."""

    stamp: float
    """Seconds."""
    frame_id: str
    end: int
    """The byte offset after it."""


def is_compressed(data: Data, channel: Channel) -> bool:
    """Return whether a message is from a ROS 2 bag with the compression mode `message`."""
    return channel.encoding == "cdr" and data[:4] == _ZSTD_MAGIC


def decompress_message(data: Data, channel: Channel) -> Data:
    """Return the serialised message, whether or not it was stored compressed."""
    if is_compressed(data, channel):
        return zstd.ZstdDecompressor().decompress(data, MAX_BYTES)
    return data


def parse_header(data: Data, channel: Channel) -> Header:
    """Parse the header from a message's first bytes. Raise `struct.error` if they are too few."""
    # The first four bytes are ROS 1's sequence number, or CDR's encapsulation with the byte order.
    byte_order = ">" if channel.encoding == "cdr" and data[1:2] == b"\x00" else "<"
    seconds, nanoseconds, size = struct.unpack_from(f"{byte_order}iII", data, 4)
    frame_id = bytes(data[16 : 16 + size]).rstrip(b"\0").decode(errors="replace")
    return Header(seconds + nanoseconds / 1e9, frame_id, 16 + size)


def deserialise_message(data: Data, channel: Channel) -> Any:
    """Deserialise a message with rosbags. Its arrays are views of `data`."""
    typestore = load_typestore(channel.encoding)
    type_name = channel.message_type.replace("/", "/msg/")
    if channel.encoding == "ros1":
        return typestore.deserialize_ros1(data, type_name)
    return typestore.deserialize_cdr(data, type_name)


@cache
def load_typestore(encoding: str) -> Any:
    """Return the message types for one of `ENCODINGS`. A bag's own definitions are never used."""
    typesys = import_extra("rosbags.typesys", "recordings")
    stores = typesys.Stores
    typestore = typesys.get_typestore(stores.ROS1_NOETIC if encoding == "ros1" else stores.LATEST)
    for name, definition in _DEFINITIONS.items():
        if name not in typestore.types:
            typestore.register(typesys.get_types_from_msg(definition, name))
    return typestore


def get_seconds(stamp: Any) -> float:
    """Convert a deserialised `builtin_interfaces/Time` to seconds."""
    return stamp.sec + stamp.nanosec / 1e9


def decode_point_cloud(path: Path, message: Any) -> Points:
    """Convert a `sensor_msgs/PointCloud2`.

    Args:
        path: The recording, for error messages.
        message: The deserialised message.

    Returns:
        The points that have a return, row by row.

    Raises:
        InvalidFileError: The message lacks x, y and z, or its sizes are inconsistent.
    """
    height, width, point_step = message.height, message.width, message.point_step
    if not height * width:
        return Points(np.empty((0, 3), np.float32))
    check_point_count(path, height * width)
    dtype = _create_point_dtype(path, message)
    row_step = message.row_step
    # Some drivers leave `row_step` at 0, or do not update it when they reshape a cloud.
    if row_step < width * point_step or len(message.data) == height * width * point_step:
        row_step = width * point_step
    if len(message.data) < (height - 1) * row_step + width * point_step:
        raise InvalidFileError(
            path,
            f"has a cloud of {height} x {width} points of {point_step} bytes, but only "
            f"{len(message.data)} bytes of data. Check the node that published it.",
        )
    records = np.ndarray((height, width), dtype, message.data, strides=(row_step, point_step))
    return build_points(records, get_seconds(message.header.stamp))


def decode_livox_message(data: Data, channel: Channel) -> Points:
    """Convert a serialised Livox `CustomMsg`, for which rosbags would make an object a point."""
    header = parse_header(data, channel)
    offset, point_step = header.end, _LIVOX_POINT_BYTES
    if channel.encoding == "cdr":
        # CDR aligns the uint64 `timebase`, counting from after the encapsulation, and each point.
        offset += (4 - offset) % 8
        point_step += 1
    (point_count,) = struct.unpack_from("<16xI", data, offset)
    dtype = np.dtype(_LIVOX_FIELDS)  # type: ignore[call-overload]
    records = np.ndarray(point_count, dtype, data, offset + 20, strides=(point_step,))
    return build_points(records, header.stamp)


def _create_point_dtype(path: Path, message: Any) -> np.dtype[Any]:
    byte_order = ">" if message.is_bigendian else "<"
    fields: dict[str, tuple[np.dtype[Any], int]] = {}
    for field in message.fields:
        if field.datatype in _FIELD_TYPES:
            dtype = np.dtype(byte_order + _FIELD_TYPES[field.datatype])
            if field.offset + dtype.itemsize <= message.point_step:
                fields.setdefault(field.name.lower(), (dtype, field.offset))
    if not fields.keys() >= set("xyz"):
        names = " ".join(field.name for field in message.fields)
        reason = f"has clouds with the fields {names:.80}. Give a --topic that has x, y and z."
        raise InvalidFileError(path, reason)
    dtypes, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": dtypes, "offsets": offsets})

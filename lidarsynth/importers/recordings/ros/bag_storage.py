"""The records of a ROS 1 bag, format 2.0."""

import struct
from typing import BinaryIO

from lidarsynth.importers.recordings.ros.storage import (
    MAX_CHUNK_BYTES,
    Chunk,
    ChunkedStorage,
    DamagedRecordError,
    MessageHeader,
    check_record_size,
)

_MESSAGE = b"\x02"
_BAG_HEADER = b"\x03"
_CHUNK = b"\x05"
_CONNECTION = b"\x07"
_UINT32 = struct.Struct("<I")
_MAX_HEADER_BYTES = 1 << 20


class BagStorage(ChunkedStorage):
    """A .bag file."""

    MAGIC = b"#ROSBAG V2.0\n"
    FORMAT_NAME = "a ROS 1 bag of format 2.0"

    def _read_record(self, stream: BinaryIO, end: int) -> MessageHeader | Chunk | None:
        (header_size,) = _UINT32.unpack(stream.read(4))
        if header_size > _MAX_HEADER_BYTES:
            raise DamagedRecordError
        fields = _parse_fields(stream.read(header_size))
        (size,) = _UINT32.unpack(stream.read(4))
        operation = fields[b"op"]
        if operation == _MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", fields[b"time"])
            (channel_id,) = _UINT32.unpack(fields[b"conn"])
            return MessageHeader(channel_id, seconds + nanoseconds / 1e9, size)
        if operation == _CHUNK:
            compression = fields[b"compression"].decode()
            # The recorder writes a chunk's size when it closes the chunk.
            return Chunk("" if compression == "none" else compression, size or MAX_CHUNK_BYTES)
        check_record_size(stream, size, end)
        if operation == _CONNECTION:
            message_type = _parse_fields(stream.read(size))[b"type"].decode()
            (channel_id,) = _UINT32.unpack(fields[b"conn"])
            self.add_channel(channel_id, fields[b"topic"].decode(), message_type, "ros1")
            return None
        if operation == _BAG_HEADER:
            index_offset = int.from_bytes(fields[b"index_pos"], "little")
            self._is_finished = 0 < index_offset <= end
        stream.seek(size, 1)
        return None


def _parse_fields(data: bytes) -> dict[bytes, bytes]:
    """Parse length-prefixed `name=value` pairs."""
    fields = {}
    offset = 0
    while offset < len(data):
        (size,) = _UINT32.unpack_from(data, offset)
        name, value = data[offset + 4 : offset + 4 + size].split(b"=", 1)
        fields[name] = value
        offset += 4 + size
    return fields

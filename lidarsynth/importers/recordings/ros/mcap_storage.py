"""The records of an MCAP file."""

import struct
from pathlib import Path
from typing import BinaryIO

from lidarsynth.importers.recordings.ros.storage import (
    Chunk,
    ChunkedStorage,
    DamagedRecordError,
    MessageHeader,
    check_record_size,
)

_FOOTER = 0x02
_SCHEMA = 0x03
_CHANNEL = 0x04
_MESSAGE = 0x05
_CHUNK = 0x06
_RECORD_HEADER = struct.Struct("<BQ")
_MESSAGE_HEADER = struct.Struct("<H4xQ8x")
_CHUNK_HEADER = struct.Struct("<24xI")
_MAX_STRING_BYTES = 1 << 16


class McapStorage(ChunkedStorage):
    """An .mcap file, with ROS 1 or ROS 2 messages."""

    MAGIC = b"\x89MCAP0\r\n"
    FORMAT_NAME = "an MCAP file"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schema_names: dict[int, str] = {}

    def _read_record(self, stream: BinaryIO, end: int) -> MessageHeader | Chunk | None:
        operation, size = _RECORD_HEADER.unpack(stream.read(_RECORD_HEADER.size))
        if not operation:
            raise DamagedRecordError  # A power failure can leave zeros at the end of a file.
        if operation == _MESSAGE:
            channel_id, nanoseconds = _MESSAGE_HEADER.unpack(stream.read(_MESSAGE_HEADER.size))
            return MessageHeader(channel_id, nanoseconds / 1e9, size - _MESSAGE_HEADER.size)
        if operation == _CHUNK:
            (checksum,) = _CHUNK_HEADER.unpack(stream.read(_CHUNK_HEADER.size))
            compression = _read_string(stream)
            (stored_size,) = struct.unpack("<Q", stream.read(8))
            return Chunk(compression, stored_size, checksum)
        next_offset = stream.tell() + check_record_size(stream, size, end)
        if operation == _SCHEMA:
            (schema_id,) = struct.unpack("<H", stream.read(2))
            self._schema_names[schema_id] = _read_string(stream)
        elif operation == _CHANNEL:
            channel_id, schema_id = struct.unpack("<HH", stream.read(4))
            topic = _read_string(stream)
            message_type = self._schema_names.get(schema_id, "no schema")
            self.add_channel(channel_id, topic, message_type, _read_string(stream))
        elif operation == _FOOTER:
            self._is_finished = True
            next_offset = end
        stream.seek(next_offset)
        return None


def _read_string(stream: BinaryIO) -> str:
    (size,) = struct.unpack("<I", stream.read(4))
    if size > _MAX_STRING_BYTES:
        raise DamagedRecordError
    return stream.read(size).decode()

"""The interface of a file of ROS messages, and the logic that chunked formats share.

The readers of rosbags need a file's index, which a killed recorder does not write, and cannot read
only a message's header or return to one message. So records are located here, in file order, and
rosbags deserialises the messages.
"""

import bz2
import io
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator
from compression import zstd
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from zlib_ng.zlib_ng import crc32

from lidarsynth.errors import InvalidFileError
from lidarsynth.extras import import_extra

MAX_CHUNK_BYTES = 1 << 30
NO_CHUNK = -1


@dataclass(frozen=True)
class Channel:
    """A topic, and how its messages are serialised."""

    topic: str
    message_type: str
    """As ROS 1 spells it, such as "sensor_msgs/PointCloud2"."""
    encoding: str
    """For ROS messages, "ros1" or "cdr"."""

    def __str__(self) -> str:
        return f"{self.topic} ({self.message_type})"


class Location(NamedTuple):
    """Where a message is stored."""

    chunk_offset: int
    """The file offset of its chunk's record; `NO_CHUNK` if `offset` is not within a chunk."""
    offset: int
    """Its byte offset, or its row id in a database."""
    size: int


class Message(NamedTuple):
    """A message during a scan."""

    channel: Channel
    arrival_time: float
    """The recorder's timestamp, in seconds."""
    location: Location
    read_bytes: Callable[[int], bytes]
    """Returns up to that many of the first bytes. It can be called once, until the scan resumes."""


class Chunk(NamedTuple):
    """The header of a group of records."""

    compression: str
    """Empty for none."""
    stored_size: int
    checksum: int = 0
    """The CRC-32 of the decompressed records; 0 for none."""


class DamagedRecordError(Exception):
    """A record is cut off or malformed."""


class Storage(ABC):
    """An open file of messages.

    Attributes:
        channels: The channels that were found so far, by id.
        is_truncated: After a scan, whether the file ended early or at a damaged record.
        damaged_chunk_count: After a scan, the number of chunks that were skipped.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: dict[int, Channel] = {}
        self.is_truncated = False
        self.damaged_chunk_count = 0

    @abstractmethod
    def scan_messages(self, message_types: Container[str]) -> Iterator[Message]:
        """Yield the whole messages that have one of `message_types`, in file order."""

    @abstractmethod
    def read_message(self, location: Location) -> bytes | memoryview:
        """Read a message that a scan of the same file found."""

    @abstractmethod
    def close(self) -> None:
        """Close the file."""

    def add_channel(self, channel_id: int, topic: str, message_type: str, encoding: str) -> None:
        """Record a channel, with its type in ROS 1's spelling."""
        self.channels[channel_id] = Channel(topic, message_type.replace("/msg/", "/"), encoding)


class MessageHeader(NamedTuple):
    """The start of a message's record."""

    channel_id: int
    arrival_time: float
    size: int
    """The bytes of the message, which follow."""


class ChunkedStorage(Storage):
    """A file of records, some of which are chunks of more records.

    Args:
        path: The file.

    Raises:
        InvalidFileError: The file does not start with `MAGIC`.
    """

    MAGIC: bytes
    FORMAT_NAME: str

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = path.open("rb")
        self._file_size = path.stat().st_size
        self._cached_chunk = (NO_CHUNK, b"")
        self._is_finished = False
        """Whether the records show that the recorder closed the file."""
        if self._file.read(len(self.MAGIC)) != self.MAGIC:
            self._file.close()
            raise InvalidFileError(path, f"is not {self.FORMAT_NAME}. Check its suffix.")

    @abstractmethod
    def _read_record(self, stream: BinaryIO, end: int) -> MessageHeader | Chunk | None:
        """Read the header of a message or a chunk, or consume any other record, before `end`."""

    def scan_messages(self, message_types: Container[str]) -> Iterator[Message]:
        try:
            yield from self._scan_records(self._file, self._file_size, NO_CHUNK, message_types)
            self.is_truncated = not self._is_finished
        except DamagedRecordError:
            self.is_truncated = True

    def read_message(self, location: Location) -> bytes | memoryview:
        if location.chunk_offset == NO_CHUNK:
            self._file.seek(location.offset)
            return self._file.read(location.size)
        if self._cached_chunk[0] != location.chunk_offset:
            self._file.seek(location.chunk_offset)
            chunk = self._read_record(self._file, self._file_size)
            if not isinstance(chunk, Chunk):
                raise DamagedRecordError("the file has changed")
            self._cached_chunk = (location.chunk_offset, self._read_chunk(chunk))
        return memoryview(self._cached_chunk[1])[location.offset :][: location.size]

    def close(self) -> None:
        self._file.close()

    def _scan_records(
        self, stream: BinaryIO, end: int, chunk_offset: int, message_types: Container[str]
    ) -> Iterator[Message]:
        while (record_offset := stream.tell()) < end:
            try:
                record = self._read_record(stream, end)
            except (struct.error, KeyError, ValueError) as error:
                raise DamagedRecordError from error
            if isinstance(record, MessageHeader):
                location = Location(chunk_offset, stream.tell(), record.size)
                check_record_size(stream, record.size, end)
                channel = self.channels.get(record.channel_id)
                if channel and channel.message_type in message_types:
                    yield Message(channel, record.arrival_time, location, stream.read)
                stream.seek(location.offset + location.size)
            elif record and chunk_offset != NO_CHUNK:
                raise DamagedRecordError("nested chunk")
            # The records of any other chunk simply follow, and are read without a copy.
            elif record and (record.compression or record.checksum):
                yield from self._scan_chunk(record, record_offset, message_types)

    def _scan_chunk(
        self, chunk: Chunk, chunk_offset: int, message_types: Container[str]
    ) -> Iterator[Message]:
        is_cut_off = self._file.tell() + chunk.stored_size > self._file_size
        try:
            records = self._read_chunk(chunk)
            stream = io.BytesIO(records)
            yield from self._scan_records(stream, len(records), chunk_offset, message_types)
        except DamagedRecordError:
            if not is_cut_off:
                self.damaged_chunk_count += 1
        if is_cut_off:
            raise DamagedRecordError

    def _read_chunk(self, chunk: Chunk) -> bytes:
        """Decompress the chunk at the file's position, or as much of it as the file has."""
        remaining_size = self._file_size - self._file.tell()
        data = self._file.read(min(chunk.stored_size, remaining_size, MAX_CHUNK_BYTES))
        is_whole = len(data) == chunk.stored_size
        if chunk.compression:
            decompressor = self._create_decompressor(chunk.compression)
            try:
                data = decompressor.decompress(data, MAX_CHUNK_BYTES)
            except (OSError, RuntimeError, zstd.ZstdError) as error:
                raise DamagedRecordError(error) from error
        if is_whole and chunk.checksum and crc32(data) != chunk.checksum:
            raise DamagedRecordError("wrong chunk checksum")
        return data

    def _create_decompressor(self, compression: str) -> Any:
        if compression == "zstd":
            return zstd.ZstdDecompressor()
        if compression == "bz2":
            return bz2.BZ2Decompressor()
        if compression == "lz4":
            return _Lz4Decompressor()
        reason = f"has chunks compressed with {compression!r:.40}. Save it with zstd, lz4 or none."
        raise InvalidFileError(self.path, reason)


class _Lz4Decompressor:
    """Decompresses in steps, because lz4 allocates `max_length` bytes at once."""

    _STEP_BYTES = 8 << 20

    def decompress(self, data: bytes, max_length: int) -> bytes:
        """Return up to about `max_length` bytes of one frame, which may be cut off."""
        decompressor = import_extra("lz4.frame", "recordings").LZ4FrameDecompressor()
        parts = [decompressor.decompress(data, self._STEP_BYTES)]
        while parts[-1] and not decompressor.eof and len(parts) * self._STEP_BYTES < max_length:
            parts.append(decompressor.decompress(b"", self._STEP_BYTES))
        return b"".join(parts)


def check_record_size(stream: BinaryIO, size: int, end: int) -> int:
    """Return `size`, or raise `DamagedRecordError` if that many bytes do not precede `end`."""
    if not 0 <= size <= end - stream.tell():
        raise DamagedRecordError
    return size

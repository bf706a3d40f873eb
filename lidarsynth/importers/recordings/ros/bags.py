"""Indexing a bag in one pass, and reading its sweeps."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from lidarsynth.errors import InvalidFileError
from lidarsynth.extras import import_extra
from lidarsynth.importers.recordings.assembly import SweepIndex
from lidarsynth.importers.recordings.options import RecordingOptions
from lidarsynth.importers.recordings.ros import messages
from lidarsynth.importers.recordings.ros.files import BagFile, find_missing_parts
from lidarsynth.importers.recordings.ros.storage import Channel, Location, Message, Storage
from lidarsynth.importers.recordings.ros.topics import (
    CLOUD_TYPES,
    SWEEP_TYPES,
    describe_missing_clouds,
    select_channel,
)
from lidarsynth.importers.recordings.ros.transform_tree import (
    TransformTree,
    is_fixed_frame,
    is_optical_frame,
)
from lidarsynth.importers.recordings.timestamps import create_timeline
from lidarsynth.importers.recordings.velodyne import VelodyneDecoder, VelodyneModel
from lidarsynth.io.checks import wrap_read_errors
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Points

_SCANNED_TYPES = frozenset((*SWEEP_TYPES, *messages.TF_TYPES, messages.ODOMETRY_TYPE))
_HEAD_BYTES = 4096
"""How much of a sweep's message the scan reads, for its header and its checksum."""
_TOPIC_SEARCH_SECONDS = 10.0
"""How much more of a bag is scanned, to list its topics, once there are two to choose from."""


class _Entry(NamedTuple):
    """One sweep's message."""

    file: BagFile
    location: Location
    stamp: float
    arrival_time: float
    checksum: int


class _BagScan:
    """The sweeps, transforms and defects of a bag's files."""

    def __init__(self, topic: str | None) -> None:
        self.entries: dict[Channel, list[_Entry]] = defaultdict(list)
        self.frames: dict[Channel, str] = {}
        self.channels: dict[Channel, None] = {}
        self.transforms = TransformTree()
        self.truncated_paths: list[Path] = []
        self.damaged_chunk_count = 0
        self.damaged_message_count = 0
        self._topic = topic
        self._stop_time = math.inf

    def scan_file(self, file: BagFile) -> None:
        """Add one storage file."""
        with file.open_storage() as storage:
            for message in storage.scan_messages(_SCANNED_TYPES):
                if message.arrival_time > self._stop_time:
                    return
                if message.channel.encoding not in messages.ENCODINGS:
                    continue
                if message.channel.message_type in SWEEP_TYPES:
                    self._add_sweep(file, storage, message)
                else:
                    self._add_transforms(message)
            self.channels |= dict.fromkeys(storage.channels.values())
            self.damaged_chunk_count += storage.damaged_chunk_count
            if storage.is_truncated:
                self.truncated_paths.append(file.path)

    def _add_sweep(self, file: BagFile, storage: Storage, message: Message) -> None:
        channel = message.channel
        head: messages.Data = message.read_bytes(min(_HEAD_BYTES, message.location.size))
        try:
            if messages.is_compressed(head, channel):
                data = storage.read_message(message.location)
                head = zstd.ZstdDecompressor().decompress(data, _HEAD_BYTES)
            header = messages.parse_header(head, channel)
        except struct.error, zstd.ZstdError:
            self.damaged_message_count += 1
            return
        if channel not in self.entries and self._topic is None:
            cloud_count = sum(item.message_type in CLOUD_TYPES for item in (*self.entries, channel))
            if cloud_count > 1:
                self._stop_time = message.arrival_time + _TOPIC_SEARCH_SECONDS
        self.frames[channel] = self.frames.get(channel) or header.frame_id.lstrip("/")
        checksum = crc32(head, message.location.size)
        entry = _Entry(file, message.location, header.stamp, message.arrival_time, checksum)
        self.entries[channel].append(entry)

    def _add_transforms(self, message: Message) -> None:
        channel = message.channel
        data = message.read_bytes(message.location.size)
        try:
            with wrap_read_errors(Path(channel.topic), "message"):
                serialised = messages.decompress_message(data, channel)
                content = messages.deserialise_message(serialised, channel)
        except InvalidFileError:
            self.damaged_message_count += 1
            return
        if channel.message_type == messages.ODOMETRY_TYPE:
            self.transforms.add_odometry(channel.topic, content)
        else:
            self.transforms.add_transforms(channel.topic, content)


@dataclass(frozen=True, eq=False)
class _BagSweepReader:
    channel: Channel
    entries: list[_Entry]
    velodyne_model: VelodyneModel | None = None

    def __call__(self, indices: range) -> Iterator[Points | SkippedInput]:
        model = self.velodyne_model
        decoder = VelodyneDecoder(self.entries[0].file.path, model) if model else None
        for index, (storage, entry) in zip(indices, self._open_entries(indices), strict=True):
            try:
                with wrap_read_errors(entry.file.path, f"{self.channel.message_type} message"):
                    data = self._read_data(storage, entry)
                    points = self._decode_sweep(entry.file.path, data, decoder)
            except InvalidFileError as error:
                yield SkippedInput(path=f"{error.path}, sweep {index}", reason=error.reason)
            else:
                yield points

    def read_velodyne_packets(self) -> Iterator[bytes]:
        """Yield the packets of a `VelodyneScan` topic."""
        for storage, entry in self._open_entries(range(len(self.entries))):
            with wrap_read_errors(entry.file.path, "VelodyneScan message"):
                scan = messages.deserialise_message(self._read_data(storage, entry), self.channel)
            yield from (packet.data.tobytes() for packet in scan.packets)

    def _open_entries(self, indices: range) -> Iterator[tuple[Storage, _Entry]]:
        entries = (self.entries[index] for index in indices)
        for file, file_entries in groupby(entries, key=lambda entry: entry.file):
            with file.open_storage() as storage:
                yield from ((storage, entry) for entry in file_entries)

    def _read_data(self, storage: Storage, entry: _Entry) -> messages.Data:
        return messages.decompress_message(storage.read_message(entry.location), self.channel)

    def _decode_sweep(
        self, path: Path, data: messages.Data, decoder: VelodyneDecoder | None
    ) -> Points:
        if self.channel.message_type in messages.LIVOX_TYPES:
            return messages.decode_livox_message(data, self.channel)
        message = messages.deserialise_message(data, self.channel)
        if decoder is None:
            return messages.decode_point_cloud(path, message)
        packets = [
            (messages.get_seconds(packet.stamp), packet.data.tobytes())
            for packet in message.packets
        ]
        header_stamp = messages.get_seconds(message.header.stamp)
        return decoder.decode_sweep(packets, header_stamp)


def index_bag(paths: list[Path], source: str, options: RecordingOptions) -> SweepIndex:
    """Index the sweeps and the poses of a bag.

    Args:
        paths: Its storage files, in order.
        source: The recording's name.
        options: The user's options.

    Returns:
        The index. It has every whole sweep of a truncated file.

    Raises:
        InvalidFileError: The bag is unreadable, or has no or several topics with sweeps.
    """
    import_extra("rosbags", "recordings")
    path = paths[0] if len(paths) == 1 else paths[0].parent
    scan = _BagScan(options.topic)
    notes = _scan_files(scan, paths)
    if not scan.entries:
        if scan.truncated_paths or scan.damaged_chunk_count:
            reason = "is truncated or damaged before its first whole point cloud. Copy it again."
            raise InvalidFileError(path, reason)
        raise InvalidFileError(path, describe_missing_clouds(path, scan.channels))
    channel = select_channel(path, list(scan.entries), options.topic)
    entries = scan.entries[channel]
    arrival_times = np.array([entry.arrival_time for entry in entries])
    stamps = np.array([entry.stamp for entry in entries])
    timeline = create_timeline(stamps, arrival_times, options.rate)
    frame = scan.frames[channel]
    poses, pose_notes = scan.transforms.compute_poses(
        frame, timeline.stamps, arrival_times[timeline.indices]
    )
    if is_fixed_frame(frame):
        notes.append(
            f"has clouds in the fixed frame {frame!r}, whose origin is taken as the sensor. If the "
            "sensor is elsewhere, give the driver's own --topic."
        )
    reader = _BagSweepReader(channel, [entries[index] for index in timeline.indices])
    if channel.message_type == messages.VELODYNE_TYPE:
        model = VelodyneModel.from_packets(path, reader.read_velodyne_packets())
        reader = replace(reader, velodyne_model=model)
    return SweepIndex(
        path=path,
        source=source,
        fingerprint=repr([channel.topic, [entry.checksum for entry in entries]]),
        timeline=timeline,
        read_points=reader,
        poses=poses,
        default_up="-y" if is_optical_frame(frame) else "z",
        notes=[*_describe_defects(scan, path, len(entries)), *notes, *pose_notes],
    )


def _scan_files(scan: _BagScan, paths: list[Path]) -> list[str]:
    """Scan each part of a bag, and return notes about those that are missing or unreadable."""
    errors = []
    for path in paths:
        try:
            scan.scan_file(BagFile.from_path(path))
        except InvalidFileError as error:
            errors.append(error)
    if errors and not scan.entries:
        raise errors[0]
    notes = [f"is read without its part {error}" for error in errors]
    if missing_names := find_missing_parts(paths[0].parent):
        notes.append(f"is read without its missing parts {', '.join(missing_names)}. Copy them.")
    return notes


def _describe_defects(scan: _BagScan, path: Path, sweep_count: int) -> list[str]:
    notes = []
    if scan.truncated_paths:
        names = ", ".join(part.name for part in scan.truncated_paths if part != path)
        notes.append(
            f"is truncated{f' in {names}' if names else ''}, as by a killed recorder or an "
            f"interrupted copy. Its whole sweeps ({sweep_count}) are read. If the original "
            "has more, copy it again."
        )
    counts = {"chunks": scan.damaged_chunk_count, "messages": scan.damaged_message_count}
    notes += [
        f"has damaged {name} ({count}), which are left out. Copy it again."
        for name, count in counts.items()
        if count
    ]
    return notes

"""Velodyne packet captures, in pcap or pcapng format."""

import socket
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from lidarsynth.array_types import I64
from lidarsynth.errors import InvalidFileError
from lidarsynth.extras import import_extra
from lidarsynth.importers.recordings.assembly import SweepIndex
from lidarsynth.importers.recordings.options import RecordingOptions
from lidarsynth.importers.recordings.ouster import format_conversion_hint
from lidarsynth.importers.recordings.timestamps import create_timeline
from lidarsynth.importers.recordings.velodyne import VelodyneDecoder, VelodyneModel
from lidarsynth.io.checks import read_header_bytes, wrap_read_errors
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Points

_PACKET_BYTES = 1206
_PAYLOAD_OFFSETS = (42, 46, 44, 48, 28, 32)
"""Of UDP over IPv4 on Ethernet, a VLAN, Linux cooked captures 1 and 2, raw IP and loopback."""
_BLOCK_FLAGS = (b"\xff\xee", b"\xff\xdd", b"\xff\xcc", b"\xff\xbb")
_AZIMUTH_AND_TIME = struct.Struct("<2xH1196xI")
_FULL_TURN = 36_000
"""Azimuths are hundredths of a degree."""
_MIN_BLIND_SECTOR = 2_000
_MAX_SWEEP_SECONDS = 0.3
"""The slowest rotation is 5 Hz."""
_HOUR = 3600
_SAMPLED_PACKETS = 5_000


class _Packet(NamedTuple):
    file_offset: int
    """Where to seek to read this packet next."""
    arrival_time: float
    sender: bytes
    """The source address and the destination port."""
    data: bytes


@dataclass(slots=True)
class _Revolution:
    """The packets of one sweep. The times are those of the first."""

    first_offset: int
    arrival_time: float
    device_time: float
    """Seconds past the hour."""
    last_offset: int = 0
    checksum: int = 0


class _Capture:
    """A capture file. `is_truncated` is known once its packets have been read to the end."""

    def __init__(self, path: Path) -> None:
        self._dpkt = import_extra("dpkt", "recordings")
        self._path = path
        self.is_truncated = False

    @contextmanager
    def open_packets(self, file_offset: int | None = None) -> Iterator[Iterator[_Packet]]:
        """Yield an iterator of the Velodyne data packets, from a `_Packet.file_offset` if given."""
        with wrap_read_errors(self._path, "packet capture"), self._path.open("rb") as self._file:
            self._reader = self._dpkt.pcap.UniversalReader(self._file)
            if file_offset is not None:
                self._file.seek(file_offset)
            yield self._read_packets()

    def _read_packets(self) -> Iterator[_Packet]:
        file_offset = self._file.tell()
        last_offset = None
        frame = b""
        try:
            for arrival_time, frame in self._reader:
                if (start := _find_payload(frame)) is not None:
                    sender = frame[start - 16 : start - 12] + frame[start - 6 : start - 4]
                    data = frame[start : start + _PACKET_BYTES]
                    yield _Packet(file_offset, float(arrival_time), sender, data)
                last_offset, file_offset = file_offset, self._file.tell()
        except self._dpkt.UnpackError, ValueError:
            self.is_truncated = True
            return
        if last_offset and isinstance(self._reader, self._dpkt.pcap.Reader):
            # dpkt returns a short last frame without an error. The length is in either byte order.
            self._file.seek(last_offset + 8)
            length = self._file.read(4)
            self.is_truncated = len(frame).to_bytes(4) not in (length, length[::-1])


@dataclass(frozen=True, eq=False)
class _PcapSweepReader:
    path: Path
    sender: bytes
    model: VelodyneModel
    byte_ranges: I64
    """(T, 2) the file offsets of each sweep's first and last packets."""

    def __call__(self, indices: range) -> Iterator[Points | SkippedInput]:
        decoder = VelodyneDecoder(self.path, self.model)
        for index in indices:
            try:
                packets = self._read_packets(*self.byte_ranges[index].tolist())
                yield decoder.decode_sweep(packets, stamp=packets[0][0])
            except InvalidFileError as error:
                yield SkippedInput(path=f"{error.path}, sweep {index}", reason=error.reason)

    def _read_packets(self, first_offset: int, last_offset: int) -> list[tuple[float, bytes]]:
        with _Capture(self.path).open_packets(first_offset) as packets:
            in_range = takewhile(lambda packet: packet.file_offset <= last_offset, packets)
            selected = [
                (packet.arrival_time, packet.data)
                for packet in in_range
                if packet.sender == self.sender
            ]
        if not selected:
            raise InvalidFileError(self.path, "has changed since it was opened. Run again.")
        return selected


def index_pcap(path: Path, source: str, options: RecordingOptions) -> SweepIndex:
    """Divide a capture's Velodyne packets into sweeps of one revolution.

    Args:
        path: The file.
        source: The recording's name.
        options: `topic` selects one of several sensors, as ADDRESS:PORT.

    Returns:
        The index. Times are from the sensor's clock, offset to the capture's first timestamp.

    Raises:
        InvalidFileError: The file is not a capture, or it has no or several Velodyne sensors.
    """
    read_header_bytes(path)
    capture = _Capture(path)
    azimuths_by_sender = defaultdict(list)
    with capture.open_packets() as packets:
        for packet in islice(packets, _SAMPLED_PACKETS):
            azimuths_by_sender[packet.sender].append(_AZIMUTH_AND_TIME.unpack_from(packet.data)[0])
    sender = _select_sender(path, list(azimuths_by_sender), options.topic)
    with capture.open_packets() as packets:
        payloads = (packet.data for packet in packets if packet.sender == sender)
        model = VelodyneModel.from_packets(path, payloads)
    with capture.open_packets() as packets:
        revolutions = _split_revolutions(
            (packet for packet in packets if packet.sender == sender),
            _choose_cut_azimuth(azimuths_by_sender[sender]),
        )
    byte_ranges = np.array([(item.first_offset, item.last_offset) for item in revolutions])
    arrival_times = np.array([item.arrival_time for item in revolutions])
    device_times = np.array([item.device_time for item in revolutions])
    stamps = arrival_times[0] + np.unwrap(device_times, period=_HOUR) - device_times[0]
    timeline = create_timeline(stamps, arrival_times, options.rate)
    note = f"is truncated within a packet. The {len(revolutions)} sweeps before that are read."
    return SweepIndex(
        path=path,
        source=source,
        fingerprint=repr([item.checksum for item in revolutions]),
        timeline=timeline,
        read_points=_PcapSweepReader(path, sender, model, byte_ranges[timeline.indices]),
        notes=[note] if capture.is_truncated else [],
    )


def _find_payload(frame: bytes) -> int | None:
    """Return the offset of a Velodyne data packet in a frame, which may end with a checksum."""
    for start in (len(frame) - _PACKET_BYTES, len(frame) - _PACKET_BYTES - 4):
        if start in _PAYLOAD_OFFSETS and frame[start : start + 2] in _BLOCK_FLAGS:
            return start
    return None


def _select_sender(path: Path, senders: list[bytes], topic: str | None) -> bytes:
    if not senders:
        raise InvalidFileError(
            path,
            f"has no Velodyne data packets. If it is from an Ouster, {format_conversion_hint(path)}"
            " For another sensor, record the PointCloud2 topic of its ROS driver.",
        )
    sender_by_name = {
        f"{socket.inet_ntoa(sender[:4])}:{int.from_bytes(sender[4:])}": sender for sender in senders
    }
    if topic is None and len(senders) == 1:
        return senders[0]
    if topic in sender_by_name:
        return sender_by_name[topic]
    cause = "has several sensors" if topic is None else f"has no sensor {topic}"
    raise InvalidFileError(path, f"{cause}. Give --topic with one of {', '.join(sender_by_name)}.")


def _choose_cut_azimuth(azimuths: list[int]) -> int:
    """Return the middle of the sector that a limited field of view omits, or the first azimuth."""
    sorted_azimuths = np.unique(azimuths)
    gaps = np.diff(sorted_azimuths, append=sorted_azimuths[0] + _FULL_TURN)
    if gaps.max() < _MIN_BLIND_SECTOR:
        return azimuths[0]
    return int(sorted_azimuths[gaps.argmax()] + gaps.max() // 2)


def _split_revolutions(packets: Iterator[_Packet], cut_azimuth: int) -> list[_Revolution]:
    revolutions: list[_Revolution] = []
    previous_angle = 0
    for packet in packets:
        azimuth, microseconds = _AZIMUTH_AND_TIME.unpack_from(packet.data)
        device_time = microseconds / 1e6
        angle = (azimuth - cut_azimuth) % _FULL_TURN
        # A packet that the network reordered is only slightly behind.
        has_wrapped = angle < previous_angle - _MIN_BLIND_SECTOR // 2
        if not revolutions or has_wrapped or _is_pause(device_time - revolutions[-1].device_time):
            revolutions.append(_Revolution(packet.file_offset, packet.arrival_time, device_time))
        revolutions[-1].last_offset = packet.file_offset
        revolutions[-1].checksum = crc32(packet.data, revolutions[-1].checksum)
        previous_angle = angle
    return revolutions


def _is_pause(seconds: float) -> bool:
    """Test a difference of device times, which restart every hour, against a sweep's duration."""
    return abs((seconds + _HOUR / 2) % _HOUR - _HOUR / 2) > _MAX_SWEEP_SECONDS

"""Velodyne packets, in captures and in bags."""

import shlex
import struct
import subprocess
import sys

import numpy as np
import pytest
import velodyne_decoder
from support.recording_files import (
    START_TIME,
    VLP16_PACKET_SECONDS,
    BagWriter,
    make_vlp16_packets,
    write_pcap,
)

from lidarsynth import LidarsynthError, open_recording


def assert_cylinder(points):
    np.testing.assert_allclose(np.hypot(*points.xyz[:, :2].T), 5, atol=0.01)
    elevation_deg = np.degrees(np.arctan2(points.xyz[:, 2], 5))
    np.testing.assert_allclose(elevation_deg, 2.0 * points.ring - 15, atol=0.2)


@pytest.mark.parametrize("suffix", [".pcap", ".pcapng"])
def test_capture_gives_one_sweep_a_revolution_across_the_hour(tmp_path, suffix):
    packets = make_vlp16_packets(0.399, start_device_time=3599.85)
    recording = open_recording(write_pcap(tmp_path / f"room{suffix}", packets))
    assert (recording.start_time, recording.notes) == (START_TIME, [])
    np.testing.assert_allclose(recording.times, [0, 0.1, 0.2, 0.3], atol=VLP16_PACKET_SECONDS)
    sweeps = [next(recording.read_sweeps(index)) for index in range(4)]
    assert sum(len(sweep.points) for sweep in sweeps) == 384 * len(packets)
    for sweep in sweeps:
        assert_cylinder(sweep.points)
        assert np.ptp(sweep.points.time) == pytest.approx(0.1, abs=0.002)


def test_capture_has_the_points_of_the_decoders_own_reader(tmp_path):
    path = write_pcap(tmp_path / "room.pcap", make_vlp16_packets(0.25))
    expected = np.concatenate([scan.points[:, :3] for scan in velodyne_decoder.read_pcap(path)])
    actual = np.concatenate([sweep.points.xyz for sweep in open_recording(path).read_sweeps()])
    np.testing.assert_array_equal(actual, expected)


def test_vlp16_with_the_product_id_of_an_hdl32e_is_recognised(tmp_path):
    packets = [(time, data[:-1] + b"\x21") for time, data in make_vlp16_packets(0.099)]
    (sweep,) = open_recording(write_pcap(tmp_path / "room.pcap", packets)).read_sweeps()
    assert_cylinder(sweep.points)


def make_hdl64e_packets(elevations_deg):
    """Return the 4,160 packets in which an HDL-64E S2 sends its calibration, with 5 m ranges."""
    lasers = [
        struct.pack("<Bh17xB7x", index, round(100 * elevation), 255)
        for index, elevation in enumerate(elevations_deg)
    ]
    calibration = bytearray(b"UNIT#\0\0" + b"".join(lasers) + bytes(21))
    calibration[-28:-22] = [20, 1, 1, 0, 0, 0]
    calibration[-2:] = struct.pack("<H", len(calibration))
    statuses = []
    for start in range(0, len(calibration), 7):
        statuses += [bytes([kind, 1]) for kind in b"HMSDNYGTV"]
        statuses += [bytes([index + 1, calibration[start + index]]) for index in range(7)]
    firings = struct.pack("<HB", 2500, 50) * 32
    packets = []
    for index, status in enumerate(statuses):
        azimuths = [struct.pack("<H", (6 * index + pair) * 17 % 36_000) for pair in range(6)]
        blocks = [
            flag + angle + firings for angle in azimuths for flag in (b"\xff\xee", b"\xff\xdd")
        ]
        packets.append((index * 288e-6, b"".join(blocks) + struct.pack("<I", index * 288) + status))
    return packets


def test_hdl64e_uses_the_calibration_in_its_packets(tmp_path):
    elevations_deg = np.arange(64) * 0.4 - 24
    packets = make_hdl64e_packets(elevations_deg)
    points = next(open_recording(write_pcap(tmp_path / "a.pcap", packets)).read_sweeps(5)).points
    actual_deg = np.degrees(np.arcsin(points.xyz[:, 2] / 5))
    np.testing.assert_allclose(actual_deg, elevations_deg[points.ring], atol=0.01)
    assert len(set(points.ring)) == 64
    with pytest.raises(LidarsynthError, match="without a whole calibration"):
        open_recording(write_pcap(tmp_path / "b.pcap", packets[:50]))


def test_limited_field_of_view_is_cut_in_its_blind_sector(tmp_path):
    packets = [packet for packet in make_vlp16_packets(0.35) if (packet[0] + 0.01) % 0.1 < 0.025]
    recording = open_recording(write_pcap(tmp_path / "room.pcap", packets))
    np.testing.assert_allclose(recording.times, [0, 0.09, 0.19, 0.29], atol=VLP16_PACKET_SECONDS)


@pytest.mark.parametrize("suffix", [".pcap", ".pcapng"])
@pytest.mark.parametrize("missing_bytes", [500, 1255])
def test_truncated_capture_keeps_its_whole_packets(tmp_path, suffix, missing_bytes):
    packets = make_vlp16_packets(0.15)
    path = write_pcap(tmp_path / f"room{suffix}", packets)
    path.write_bytes(path.read_bytes()[:-missing_bytes])
    recording = open_recording(path)
    assert sum(len(sweep.points) for sweep in recording.read_sweeps()) == 384 * (len(packets) - 1)
    assert "truncated" in recording.notes[0]


def test_command_exits_without_the_decoders_leak_report(tmp_path):
    path = write_pcap(tmp_path / "room.pcap", make_vlp16_packets(0.01))
    command = [sys.executable, "-m", "lidarsynth", "import", path, "--workers", "1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "1 frame" in result.stdout
    assert "nanobind" not in result.stderr


def test_several_sensors_are_listed_and_selectable(tmp_path):
    packets = make_vlp16_packets(0.099)
    path = write_pcap(tmp_path / "room.pcap", packets, ports=(2368, 2369))
    with pytest.raises(LidarsynthError, match=r"one of 192\.0\.2\.1:2368, 192\.0\.2\.1:2369"):
        open_recording(path)
    (sweep,) = open_recording(path, "192.0.2.1:2369").read_sweeps()
    assert len(sweep.points) == 384 * len(packets)


@pytest.mark.parametrize("name", ["my walk.pcap", "my walk.osf"])
def test_ouster_file_is_refused_with_its_conversion_command(tmp_path, name):
    path = write_pcap(tmp_path / name, [(0, bytes(6464))], ports=(7502,))
    with pytest.raises(LidarsynthError) as caught:
        open_recording(path)
    command = shlex.split(str(caught.value).split("`")[1])
    assert command == ["ouster-cli", "source", str(path), "save", "sweeps/sweep.csv"]


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_bag_of_velodyne_packets_is_decoded(tmp_path, kind):
    with BagWriter(tmp_path, kind) as bag:
        packets = [
            bag.create_message(
                "velodyne_msgs/VelodynePacket",
                bag.create_time(START_TIME + time),
                np.frombuffer(data, np.uint8),
            )
            for time, data in make_vlp16_packets(0.099)
        ]
        header = bag.create_header(START_TIME + 0.1)
        scan = bag.create_message("velodyne_msgs/VelodyneScan", header, packets)
        bag.write_message("/velodyne_packets", START_TIME + 0.1, scan)
    (sweep,) = open_recording(bag.path).read_sweeps()
    assert_cylinder(sweep.points)
    assert sweep.points.time.min() == pytest.approx(-0.1, abs=1e-4)

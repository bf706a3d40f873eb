"""Point clouds in the layouts that drivers write."""

import numpy as np
import pytest
from support.recording_files import START_TIME, BagWriter, make_records, make_sweep

from lidarsynth import LidarsynthError, open_recording

SECONDS = np.linspace(0, 0.099, 300).reshape(10, 30)
RINGS = np.arange(300).reshape(10, 30) // 30


def make_dtype(itemsize, coordinate="<f4", **fields):
    size = np.dtype(coordinate).itemsize
    axes = {axis: (coordinate, size * index) for index, axis in enumerate("xyz")}
    formats, offsets = zip(*(axes | fields).values(), strict=True)
    names = [*axes, *fields]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": itemsize})


LAYOUTS = {
    "ouster": (
        make_dtype(48, intensity=("<f4", 16), t=("<u4", 20), ring=("<u2", 26), range=("<u4", 32)),
        {"t": SECONDS * 1e9, "ring": RINGS},
    ),
    "velodyne": (
        make_dtype(22, intensity=("<f4", 12), ring=("<u2", 16), time=("<f4", 18)),
        {"time": SECONDS, "ring": RINGS},
    ),
    "hesai": (
        make_dtype(26, intensity=("<f4", 12), ring=("<u2", 16), timestamp=("<f8", 18)),
        {"timestamp": START_TIME + SECONDS, "ring": RINGS},
    ),
    "livox": (
        make_dtype(26, intensity=("<f4", 12), line=("u1", 17), timestamp=("<f8", 18)),
        {"timestamp": (START_TIME + SECONDS) * 1e9, "line": RINGS},
    ),
    "big-endian float64 on another clock": (
        make_dtype(40, ">f8", intensity=(">u2", 24), channel=(">u2", 26), t=(">f8", 32)),
        {"t": (5000 + SECONDS) * 1e6, "channel": RINGS},
    ),
}


@pytest.mark.parametrize("row_padding", [0, 7])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_driver_layout_gives_the_same_points(tmp_path, layout, row_padding):
    dtype, columns = LAYOUTS[layout]
    xyz = make_sweep(0)
    xyz[5], xyz[40], xyz[41, 1], xyz[42] = np.nan, 0, np.inf, np.finfo(np.float32).max
    rows = np.delete(np.arange(300), [5, 40, 41, 42])
    records = make_records(xyz.reshape(10, 30, 3), dtype, intensity=200, **columns)
    with BagWriter(tmp_path) as bag:
        bag.write_cloud(records, START_TIME, row_padding=row_padding)
    (sweep,) = open_recording(bag.path).read_sweeps()
    np.testing.assert_array_equal(sweep.points.xyz, xyz[rows])
    np.testing.assert_array_equal(sweep.points.ring, RINGS.ravel()[rows])
    np.testing.assert_array_equal(sweep.points.intensity, 200)
    np.testing.assert_allclose(sweep.points.time, SECONDS.ravel()[rows], atol=1e-6)


def test_optical_frame_is_rotated_to_z_up_with_its_colour(tmp_path):
    right_down_forward = np.array([[0.5, -1.0, 3.0]])
    colour = np.array([0x102030], "<u4").view("<f4")
    records = make_records(right_down_forward, make_dtype(20, rgb=("<f4", 16)), rgb=colour)
    with BagWriter(tmp_path) as bag:
        bag.write_cloud(records, START_TIME, frame="camera_depth_optical_frame", row_step=0)
    (sweep,) = open_recording(bag.path).read_sweeps()
    assert sweep.points.xyz.tolist() == [[0.5, 3.0, 1.0]]
    assert sweep.points.rgb.tolist() == [[0x10, 0x20, 0x30]]


def test_empty_and_inconsistent_clouds_keep_their_indices(tmp_path):
    records = make_records(make_sweep(0))
    with BagWriter(tmp_path) as bag:
        bag.write_cloud(records[:0], START_TIME, fields=[])
        bag.write_cloud(records, START_TIME + 0.1, width=400)
        bag.write_cloud(records, START_TIME + 0.2)
    sweeps = list(open_recording(bag.path).read_sweeps())
    assert [len(sweep.points.intensity) for sweep in sweeps] == [0, 0, 300]
    assert sweeps[0].skipped is None
    assert "only 4800 bytes" in sweeps[1].skipped.reason


def test_topic_without_coordinates_is_refused(tmp_path):
    with BagWriter(tmp_path) as bag:
        bag.write_cloud(np.zeros(5, [("range", "<f4"), ("azimuth", "<f4")]), START_TIME)
    with pytest.raises(LidarsynthError, match="the fields range azimuth"):
        open_recording(bag.path)


@pytest.mark.parametrize("kind", ["ros1", "db3"])
@pytest.mark.parametrize("frame", ["", "abc", "livox", "livox_frame"])
def test_livox_custom_message_is_read(tmp_path, kind, frame):
    xyz = make_sweep(0, 9)
    with BagWriter(tmp_path, kind) as bag:
        points = [
            bag.create_message(
                "livox_ros_driver2/CustomPoint", index * 10**7, *point, 77, 16, index
            )
            for index, point in enumerate(xyz)
        ]
        values = (bag.create_header(START_TIME, frame), 1, 9, 1, np.zeros(3, np.uint8), points)
        message = bag.create_message("livox_ros_driver2/CustomMsg", *values)
        bag.write_message("/livox/lidar", START_TIME, message)
    (sweep,) = open_recording(bag.path).read_sweeps()
    np.testing.assert_array_equal(sweep.points.xyz, xyz)
    np.testing.assert_array_equal(sweep.points.ring, range(9))
    np.testing.assert_array_equal(sweep.points.intensity, 77)
    np.testing.assert_allclose(sweep.points.time, np.arange(9) / 100, atol=1e-7)

"""Bags and MCAP files: storage, topics, damage and poses."""

import pickle
import shutil

import numpy as np
import pytest
from support.recording_files import (
    BAG_KINDS,
    START_TIME,
    BagWriter,
    apply_pose,
    get_storage_file,
    make_pose,
    make_records,
    make_sweep,
    write_bag,
)

from lidarsynth import LidarsynthError, open_recording
from lidarsynth.importers.recordings.opening import open_recordings


def assert_sweeps(recording, indices, point_count=300):
    sweeps = list(recording.read_sweeps())
    assert len(sweeps) == len(indices)
    for sweep, index in zip(sweeps, indices, strict=True):
        np.testing.assert_array_equal(sweep.points.xyz, make_sweep(index, point_count))
        assert sweep.time == pytest.approx((index - indices[0]) / 10, abs=1e-6)


@pytest.mark.parametrize("kind", BAG_KINDS)
def test_bag_gives_the_written_sweeps_from_any_index(tmp_path, kind):
    path = write_bag(tmp_path, kind)
    recording = pickle.loads(pickle.dumps(open_recording(path)))
    assert_sweeps(recording, range(6))
    assert (recording.start_time, recording.rate, recording.notes) == (START_TIME, 10, [])
    assert [sweep.points.intensity[0] for sweep in recording.read_sweeps(3, 5)] == [3, 4]
    assert_sweeps(open_recording(get_storage_file(path)), range(6))


@pytest.mark.parametrize("kind", BAG_KINDS)
def test_truncated_bag_keeps_its_whole_sweeps(tmp_path, kind):
    path = write_bag(tmp_path, kind, indices=range(10), point_count=4000)
    file = get_storage_file(path)
    file.write_bytes(file.read_bytes()[: int(0.65 * file.stat().st_size)])
    recording = open_recording(path)
    assert 4 <= len(recording) <= 6
    assert_sweeps(recording, range(len(recording)), 4000)
    (note,) = recording.notes
    assert "is truncated" in note


@pytest.mark.parametrize("kind", ["ros1", "ros1-lz4"])
def test_bag_of_a_killed_recorder_keeps_its_open_chunk(tmp_path, kind):
    path = write_bag(tmp_path, kind, indices=range(2))
    data = bytearray(path.read_bytes())
    # The recorder sets the index's offset and the last chunk's size only when it closes them.
    index_field = data.index(b"index_pos=") + 10
    data[index_field : index_field + 8] = bytes(8)
    chunk_offset = 13 + 4 + int.from_bytes(data[13:17], "little")
    chunk_offset += 4 + int.from_bytes(data[chunk_offset : chunk_offset + 4], "little")
    size_field = chunk_offset + 4 + int.from_bytes(data[chunk_offset : chunk_offset + 4], "little")
    chunk_end = size_field + 4 + int.from_bytes(data[size_field : size_field + 4], "little")
    data[size_field : size_field + 4] = bytes(4)
    path.with_suffix(".bag.active").write_bytes(data[:chunk_end])
    recording = open_recording(path.with_suffix(".bag.active"))
    assert_sweeps(recording, range(2))
    assert "truncated" in recording.notes[0]


def test_damaged_chunk_loses_only_its_own_sweeps(tmp_path):
    path = write_bag(tmp_path, "ros1-bz2", indices=range(9))
    data = bytearray(path.read_bytes())
    second_chunk = data.index(b"BZh9", data.index(b"BZh9") + 1)
    data[second_chunk + 4 : second_chunk + 200] = bytes(196)
    path.write_bytes(data)
    recording = open_recording(path)
    assert_sweeps(recording, [0, 1, 2, 6, 7, 8])
    assert "damaged chunks (1)" in recording.notes[0]


@pytest.mark.parametrize("kind", ["ros1", "ros1-lz4", "db3", "mcap", "mcap-storage"])
def test_random_damage_gives_sweeps_or_one_line(tmp_path, kind):
    file = get_storage_file(write_bag(tmp_path, kind, point_count=4))
    original = np.frombuffer(file.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    outcomes = set()
    for trial in range(60):
        data = original[: rng.integers(len(original))] if trial % 2 else original.copy()
        if not trial % 2:
            data[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
        file.write_bytes(data.tobytes())
        try:
            recording = open_recording(file)
        except LidarsynthError as error:
            assert "\n" not in str(error)
            outcomes.add("refused")
            continue
        assert (np.diff(recording.times) > 0).all()
        assert all(np.isfinite(sweep.points.xyz).all() for sweep in recording.read_sweeps())
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_split_bag_is_one_recording_and_other_bags_are_separate(tmp_path):
    write_bag(tmp_path, "ros1", indices=range(3), name="walk_2024-05-01-10-00-00_0")
    write_bag(tmp_path, "ros1", indices=range(3, 6), name="walk_2024-05-01-10-00-30_1")
    assert_sweeps(open_recording(tmp_path), range(6))
    write_bag(tmp_path, "ros1", name="run")
    assert [len(recording) for recording in open_recordings(tmp_path)] == [6, 6]
    with pytest.raises(LidarsynthError, match="holds 2 recordings"):
        open_recording(tmp_path)


def test_split_ros2_bag_reports_a_missing_and_an_empty_part(tmp_path):
    directory = tmp_path / "split"
    directory.mkdir()
    for part, indices in [(0, range(3)), (2, range(3, 5)), (10, range(5, 7))]:
        file = get_storage_file(write_bag(tmp_path, indices=indices, name=f"part{part}"))
        file.rename(directory / f"split_{part}.mcap")
    (directory / "split_11.mcap").touch()
    (directory / "metadata.yaml").write_text(
        "rosbag2_bagfile_information: {relative_file_paths: [split_0.mcap, split_1.mcap]}"
    )
    recording = open_recording(directory)
    assert_sweeps(recording, range(7))
    assert "split_11.mcap: is empty" in recording.notes[0]
    assert "missing parts split_1.mcap" in recording.notes[1]


def test_identity_follows_the_content_and_not_the_directory(tmp_path):
    path = write_bag(tmp_path)
    copy = shutil.copytree(path, tmp_path / "copy" / path.name)
    (tmp_path / "other").mkdir()
    other = write_bag(tmp_path / "other", point_count=301)
    assert open_recording(copy).identity == open_recording(path).identity
    assert open_recording(other).identity != open_recording(path).identity


def test_several_topics_are_listed_and_selectable(tmp_path):
    with BagWriter(tmp_path) as bag:
        for index, topic in enumerate(["/rear/points", "/front/points"]):
            bag.write_cloud(make_records(make_sweep(index)), START_TIME, topic=topic)
    with pytest.raises(LidarsynthError, match="--topic with one of /front/points, /rear/points"):
        open_recording(bag.path)
    with pytest.raises(LidarsynthError, match=r"no clouds on /side.*/front/points"):
        open_recording(bag.path, "/side")
    assert_sweeps(open_recording(bag.path, "front/points"), [1])


@pytest.mark.parametrize(
    ("type_name", "value", "expected_message"),
    [
        ("std_msgs/String", "text", r"no PointCloud2 topic; it has /data \(std_msgs/String\)"),
        ("ouster_ros/PacketMsg", np.zeros(9, np.uint8), "ouster-cli source .*walk.* save"),
        ("pandar_msgs/PandarScan", np.zeros(9, np.uint8), r"PandarScan\). Play it through"),
    ],
)
def test_bag_without_clouds_names_what_it_has(tmp_path, type_name, value, expected_message):
    with BagWriter(tmp_path) as bag:
        bag.write_message("/data", START_TIME, bag.create_message(type_name, value))
    with pytest.raises(LidarsynthError, match=expected_message):
        open_recording(bag.path)


def test_out_of_order_stamps_are_sorted_with_one_note(tmp_path):
    recording = open_recording(write_bag(tmp_path, indices=[0, 1, 3, 2, 4]))
    assert_sweeps(recording, range(5))
    (note,) = recording.notes
    assert "out of order: sweep 3" in note


def test_zero_stamps_give_way_to_arrival_times(tmp_path):
    with BagWriter(tmp_path) as bag:
        for index in range(4):
            bag.write_cloud(make_records(make_sweep(index)), 0, arrival=START_TIME + index / 10)
    recording = open_recording(bag.path)
    assert_sweeps(recording, range(4))
    assert "times of recording" in recording.notes[0]


def compute_base_pose(seconds):
    return make_pose((500_000 + 2 * seconds, 4_000_000 - seconds, 0), yaw_deg=170 + 60 * seconds)


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
@pytest.mark.parametrize("source", ["tf", "odometry"])
@pytest.mark.parametrize(
    ("roll_deg", "clock_offset"), [(10, 0), (180, 0), (-90, 1000 - START_TIME)]
)
def test_poses_keep_a_static_world_still(tmp_path, kind, source, roll_deg, clock_offset):
    base_from_lidar = make_pose((0.5, 0, 1.5), roll_deg=roll_deg)
    expected = make_sweep(0).astype(float) + np.array([500_000, 4_000_000, 0])
    with BagWriter(tmp_path, kind) as bag:
        bag.write_transform("/base_link", "/lidar", START_TIME - 90, base_from_lidar, "/tf_static")
        write_pose = bag.write_transform if source == "tf" else bag.write_odometry
        for seconds in np.arange(-0.03, 0.6, 0.07):
            write_pose("odom", "base_link", START_TIME + seconds, compute_base_pose(seconds))
            bag.write_transform("map", "odom", START_TIME + seconds, make_pose((seconds, 9, 0)))
        for seconds in np.arange(5) / 10:
            xyz = apply_pose(np.linalg.inv(compute_base_pose(seconds) @ base_from_lidar), expected)
            arrival = START_TIME + seconds
            bag.write_cloud(make_records(xyz), arrival + clock_offset, arrival=arrival)
    recording = open_recording(bag.path)
    assert recording.notes == []
    np.testing.assert_array_equal(recording.poses[0, :3, 3], 0)
    for sweep in recording.read_sweeps():
        actual = apply_pose(sweep.world_from_sensor, sweep.points.xyz) + recording.origin
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3)
        assert sweep.world_from_sensor[2, 2] > 0.98


def test_odometry_without_a_transform_to_the_sensor_is_reported(tmp_path):
    with BagWriter(tmp_path) as bag:
        bag.write_odometry("odom", "base_link", START_TIME, make_pose())
        bag.write_cloud(make_records(make_sweep(0)), START_TIME)
    recording = open_recording(bag.path)
    assert recording.poses is None
    assert "no transform from it to 'lidar'" in recording.notes[0]

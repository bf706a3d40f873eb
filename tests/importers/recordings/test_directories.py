"""Directories of sweeps, with their times and poses."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.recording_files import START_TIME, apply_pose, make_pose, make_sweep

from lidarsynth import LidarsynthError, open_recording
from lidarsynth.importers.recordings.opening import open_recordings

TIMES = np.array([0, 0.05, 0.11, 0.15])


def write_sweeps(directory, stems=("000000", "000001", "000002", "000003")):
    directory.mkdir(parents=True, exist_ok=True)
    for index, stem in enumerate(stems):
        np.c_[make_sweep(index), np.full(300, 0.5)].astype("<f4").tofile(directory / f"{stem}.bin")
    return directory


def compute_pose(seconds):
    return make_pose((10 * seconds, 0, 0), yaw_deg=100 * seconds)


def format_tum_row(stamp, pose):
    return [stamp, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()]


def test_names_give_the_times(tmp_path):
    stems = [f"{1_700_000_000 * 10**9 + round(time * 1e9)}" for time in TIMES]
    recording = open_recording(write_sweeps(tmp_path / "walk", stems))
    np.testing.assert_allclose(recording.times, TIMES, atol=1e-6)
    assert (recording.names, recording.start_time, recording.notes) == (stems, START_TIME, [])
    np.testing.assert_array_equal(next(recording.read_sweeps(2)).points.xyz, make_sweep(2))


def test_frame_numbers_use_the_rate_and_keep_gaps(tmp_path):
    directory = write_sweeps(tmp_path / "walk", ["f8", "f9", "f10", "f12"])
    np.testing.assert_allclose(open_recording(directory, rate=20).times, [0, 0.05, 0.1, 0.2])
    assert "10 Hz is assumed" in open_recording(directory).notes[0]


@pytest.mark.parametrize(
    "format_line",
    [
        lambda _, time: f"{time:e}",
        lambda _, time: f"2011-09-26 13:02:{25 + time:.9f}",
        lambda index, time: f"{index},{(START_TIME + time) * 1e9:.0f}",
    ],
)
@pytest.mark.parametrize("header", ["", "\ufeffindex,time\r\n"])
def test_times_file_gives_the_times(tmp_path, format_line, header):
    directory = write_sweeps(tmp_path / "velodyne_points" / "data")
    lines = [format_line(index, time) for index, time in enumerate(TIMES)]
    (directory.parent / "timestamps.txt").write_text(header + "\r\n".join(lines) + "\n\n")
    np.testing.assert_allclose(open_recording(directory).times, TIMES, atol=1e-6)


def test_kitti_camera_poses_become_lidar_poses_for_a_subset_of_sweeps(tmp_path):
    sequence = tmp_path / "sequences" / "04"
    write_sweeps(sequence / "velodyne", ["000000", "000001", "000003"])
    camera_from_lidar = np.array([[0, -1, 0, 0], [0, 0, -1, -0.1], [1, 0, 0, -0.3], [0, 0, 0, 1]])
    expected = np.array([compute_pose(time) for time in TIMES])
    camera_poses = camera_from_lidar @ expected @ np.linalg.inv(camera_from_lidar)
    (tmp_path / "poses").mkdir()
    np.savetxt(tmp_path / "poses" / "04.txt", camera_poses[:, :3].reshape(-1, 12))
    np.savetxt(sequence / "times.txt", TIMES)
    row = " ".join(map(str, camera_from_lidar[:3].ravel()))
    (sequence / "calib.txt").write_text(f"P0: 1 2 3\nTr: {row}\n")
    for path in (tmp_path, sequence, sequence / "velodyne"):
        recording = open_recording(path)
        np.testing.assert_allclose(recording.poses, expected[[0, 1, 3]], atol=1e-9)
        np.testing.assert_allclose(recording.times, TIMES[[0, 1, 3]])


def test_tum_poses_are_interpolated_at_the_sweeps(tmp_path):
    directory = write_sweeps(tmp_path / "walk", [f"{START_TIME + time:.3f}" for time in TIMES])
    rows = [format_tum_row(START_TIME + t, compute_pose(t)) for t in np.arange(-0.2, 0.4, 0.09)]
    np.savetxt(directory / "poses.txt", rows, "%.9f", header="timestamp tx ty tz qx qy qz qw")
    expected = [compute_pose(time) for time in TIMES]
    np.testing.assert_allclose(open_recording(directory).poses, expected, atol=1e-4)


def test_tum_poses_give_the_times_of_numbered_sweeps(tmp_path):
    directory = write_sweeps(tmp_path / "walk")
    rows = np.array([format_tum_row(START_TIME + time, compute_pose(time)) for time in TIMES])
    scalar_first = rows[:, [0, 1, 2, 3, 7, 4, 5, 6]]
    np.savetxt(directory / "poses.csv", scalar_first, "%.9f", ",", header="t,x,y,z,qw,qx,qy,qz")
    recording = open_recording(directory)
    np.testing.assert_allclose(recording.times, TIMES, atol=1e-6)
    actual = apply_pose(recording.poses[3], make_sweep(0))
    np.testing.assert_allclose(actual, apply_pose(compute_pose(0.15), make_sweep(0)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("times.txt", "0\n0.1\n", "has 2 rows for 4 sweeps"),
        ("times.txt", "0\nsoon\n", "not a time"),
        ("poses.txt", "1 2 3\n" * 4, "has 3 numbers on a line"),
        ("poses.txt", ("2 " * 12 + "\n") * 4, "not a rotation"),
        ("poses.txt", "0 0 0 0 0 0 0 5\n" * 4, "unit quaternion"),
        ("poses.txt", "", "has 0 numbers"),
    ],
)
def test_invalid_sidecar_is_refused(tmp_path, name, text, expected_message):
    directory = write_sweeps(tmp_path / "walk")
    (directory / name).write_text(text)
    with pytest.raises(LidarsynthError, match=f"{name}: .*{expected_message}"):
        open_recording(directory)


def test_ouster_cli_csv_files_give_their_times(tmp_path):
    header = (
        "frame num: 0\nTIMESTAMP (ns), ROW, RANGE (mm), REFLECTIVITY (%), X1 (m), Y1 (m), Z1 (m)"
    )
    for index, time in enumerate(TIMES):
        stamps = (991 + time) * 1e9 + np.roll(np.arange(300), 3) * 1e5
        rows = np.c_[stamps, np.full((300, 3), 7), make_sweep(index)]
        rows[0] = 0
        formats = ["%d"] * 4 + ["%.4f"] * 3
        np.savetxt(tmp_path / f"sweep_s0_{index}.csv", rows, formats, ",", header=header)
    recording = open_recording(tmp_path)
    np.testing.assert_allclose(recording.times, TIMES, atol=1e-6)
    actual = next(recording.read_sweeps(1)).points.xyz
    np.testing.assert_allclose(actual, make_sweep(1)[1:], atol=1e-4)


def test_each_series_of_names_is_a_recording(tmp_path):
    write_sweeps(tmp_path / "rig", [f"{side}_{index}" for side in ("a", "b") for index in range(3)])
    recordings = open_recordings(tmp_path / "rig")
    assert [(item.source, len(item)) for item in recordings] == [("rig/a_*", 3), ("rig/b_*", 3)]


def test_one_file_is_one_sweep_in_metres_with_z_up(tmp_path):
    xyz = make_sweep(0)
    np.save(tmp_path / "sweep.npy", 1000 * np.c_[xyz[:, 0], xyz[:, 2], -xyz[:, 1]])
    with pytest.raises(LidarsynthError, match="Give --unit"):
        open_recording(tmp_path / "sweep.npy")
    (sweep,) = open_recording(tmp_path / "sweep.npy", unit="mm", up="y").read_sweeps()
    np.testing.assert_allclose(sweep.points.xyz, xyz, atol=1e-5)

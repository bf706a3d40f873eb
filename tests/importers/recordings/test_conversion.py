"""`import recording`, and its datasets and their exports as recordings."""

import tracemalloc

import numpy as np
import pytest
from support.jobs import read_files, use_one_item_per_shard
from support.recording_files import (
    START_TIME,
    BagWriter,
    apply_pose,
    make_pose,
    make_records,
    make_sweep,
    write_bag,
)
from support.scenes import write_scene_dataset

import lidarsynth
from lidarsynth.importers.recordings import conversion
from lidarsynth.importers.recordings.opening import open_recordings


@pytest.fixture
def moving_bag(tmp_path):
    """A sensor that moves through the static points `make_sweep(0)`."""
    with BagWriter(tmp_path) as bag:
        for index in range(5):
            pose = make_pose((index, 0, 0), yaw_deg=5 * index, roll_deg=8)
            bag.write_transform("odom", "lidar", START_TIME + index / 20, pose)
            xyz = apply_pose(np.linalg.inv(pose), make_sweep(0))
            bag.write_cloud(make_records(xyz, intensity=0.5), START_TIME + index / 20)
    return bag.path


def assert_same_recording(actual, expected):
    np.testing.assert_allclose(actual.times, expected.times, atol=1e-6)
    np.testing.assert_allclose(actual.poses, expected.poses, atol=1e-5)
    for first, second in zip(actual.read_sweeps(), expected.read_sweeps(), strict=True):
        np.testing.assert_allclose(first.points.xyz, second.points.xyz, atol=1e-4)


def test_import_stores_a_fixed_frame_and_reopens_as_one_recording(
    tmp_path, moving_bag, monkeypatch
):
    monkeypatch.setattr(conversion, "_MAX_SEQUENCE_SWEEPS", 2)
    dataset = lidarsynth.import_recording(moving_bag, tmp_path / "out")
    assert (dataset.is_scene, dataset.lengths, dataset.infos[0].rate) == (True, [2, 2, 1], 20)
    for frame in dataset.frames:
        np.testing.assert_allclose(frame.points.xyz, make_sweep(0), atol=1e-4)
    reopened = lidarsynth.open_recording(dataset.path)
    assert reopened.start_time == START_TIME
    assert_same_recording(reopened, lidarsynth.open_recording(moving_bag))


@pytest.mark.parametrize("export_format", ["kitti", "npz"])
def test_export_reopens_with_its_times_and_poses(tmp_path, moving_bag, export_format):
    lidarsynth.import_recording(moving_bag, tmp_path / "out")
    lidarsynth.export(tmp_path / "out", tmp_path / "export", export_format)
    actual = lidarsynth.open_recording(tmp_path / "export")
    assert_same_recording(actual, lidarsynth.open_recording(moving_bag))


def test_scene_dataset_gives_one_recording_a_sequence_without_labels(tmp_path):
    write_scene_dataset(tmp_path)
    recordings = open_recordings(tmp_path)
    assert list(map(len, recordings)) == lidarsynth.Dataset(tmp_path).lengths
    assert len({recording.source for recording in recordings}) == len(recordings)
    assert next(recordings[0].read_sweeps()).points.instance is None


def test_interrupted_import_resumes_to_the_same_files(tmp_path, moving_bag, monkeypatch):
    monkeypatch.setattr(conversion, "_MAX_SEQUENCE_SWEEPS", 2)
    use_one_item_per_shard(monkeypatch)
    lidarsynth.import_recording(moving_bag, tmp_path / "expected")
    read_sequence = conversion._read_sequence

    def interrupt_second_sequence(recordings, item):
        if item.start:
            raise KeyboardInterrupt
        return read_sequence(recordings, item)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(conversion, "_read_sequence", interrupt_second_sequence)
        lidarsynth.import_recording(moving_bag, tmp_path / "actual")
    assert len(lidarsynth.Dataset(tmp_path / "actual", unfinished=True).frames) == 2
    lidarsynth.import_recording(moving_bag, tmp_path / "actual")
    assert read_files(tmp_path / "actual") == read_files(tmp_path / "expected")


def test_unreadable_sweep_is_an_empty_frame_and_is_listed(tmp_path):
    (tmp_path / "walk").mkdir()
    for index in range(3):
        np.save(tmp_path / "walk" / f"{index}.npy", make_sweep(index))
    (tmp_path / "walk" / "1.npy").write_bytes(b"\x93NUMPY")
    dataset = lidarsynth.import_recording(tmp_path / "walk", tmp_path / "out")
    assert [len(frame.points) for frame in dataset.frames] == [300, 0, 300]
    assert [entry.path[-5:] for entry in dataset.manifest.skipped] == ["1.npy"]


def test_reading_holds_one_sweep_at_a_time(tmp_path):
    path = write_bag(tmp_path, indices=range(100), point_count=5000)
    lidarsynth.open_recording(path)
    tracemalloc.start()
    point_count = sum(len(sweep.points) for sweep in lidarsynth.open_recording(path).read_sweeps())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert point_count == 500_000
    assert peak_bytes < 0.2 * 16 * point_count


def test_import_takes_a_path_and_other_commands_take_the_result(tmp_path, moving_bag, run_cli):
    assert "5 frames" in run_cli("import", moving_bag, "--out", "data", "--workers", "1").output
    assert "sweeps" in run_cli("inspect", "data").output
    run_cli("view", "data", "--html", "page.html")
    assert (tmp_path / "page.html").stat().st_size > 0


def test_recording_given_as_one_person_is_told_to_add_detect(tmp_path, moving_bag):
    for path in (moving_bag, moving_bag / "walk.mcap"):
        with pytest.raises(lidarsynth.LidarsynthError, match=r"is a recording .* Add --detect"):
            lidarsynth.import_clouds(path, tmp_path / "out")

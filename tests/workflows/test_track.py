"""`predict --detect` and `--boxes` with the shipped weights, against a scanned scene's labels."""

import csv
import re
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from support.paths import REPOSITORY_ROOT
from support.recording_files import START_TIME, BagWriter, get_storage_file, make_records

import lidarsynth
from lidarsynth.shards.records import NO_INSTANCE
from lidarsynth.shards.semantic import Semantic
from lidarsynth.tracking import stream
from lidarsynth.tracking.metrics import count_identity_matches
from lidarsynth.tracking.observing import Observer

SWEEP_COUNT = 10
PERSON_COUNT = 3


@pytest.fixture(scope="module", autouse=True)
def use_short_windows():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(stream, "_WINDOW_SWEEPS", 3)
        yield


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    """Three people who walk near a level sensor."""
    return lidarsynth.build_flow(
        tmp_path_factory.mktemp("tracking") / "truth",
        people=(PERSON_COUNT, PERSON_COUNT),
        actions=["walk"],
        environment="square",
        sensor="os1-64",
        columns=720,
        distance=(4.5, 8),
        mount={"height": 1.4, "tilt_deg": 0},
        crowd={"groups": 0},
        frames=SWEEP_COUNT,
        clip_frames=SWEEP_COUNT,
    )


@pytest.fixture(scope="module")
def sweep_directory(truth):
    return write_sweeps(truth.path.with_name("walk"), [frame.points.xyz for frame in truth.frames])


@pytest.fixture(scope="module")
def predicted(sweep_directory):
    return lidarsynth.predict(sweep_directory, sweep_directory.with_name("out"), detect=True)


def write_sweeps(directory, clouds):
    directory.mkdir()
    for index, xyz in enumerate(clouds):
        np.save(directory / f"{index:06d}.npy", xyz)
    return directory


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def compute_joint_errors(true_frame, frame):
    """Return each true person's mean joint error in metres, for the nearest predicted box."""
    rows = cdist(true_frame.instances.box[:, :2], frame.instances.box[:, :2]).argmin(axis=1)
    errors = frame.instances.joints[rows] - true_frame.instances.joints
    return np.linalg.norm(errors, axis=-1).mean(axis=-1)


def test_ids_continue_across_shards(truth, predicted):
    assert predicted.lengths == [3, 3, 3, 1]
    pairs = zip(truth.frames, predicted.frames, strict=True)
    counts = count_identity_matches(
        ((true.instances, frame.instances) for true, frame in pairs), 30
    )
    assert counts.match_count >= 0.9 * PERSON_COUNT * SWEEP_COUNT
    assert counts.idf1 > 0.7


def test_every_point_is_kept_and_people_are_labelled(truth, predicted):
    predicted.verify()
    joint_errors = []
    for true_frame, frame in zip(truth.frames, predicted.frames, strict=True):
        points, true_points = frame.points, true_frame.points
        np.testing.assert_array_equal(points.xyz, true_points.xyz)
        point_counts = (points.instance == frame.instances.id[:, None]).sum(axis=1)
        np.testing.assert_array_equal(frame.instances.point_count, point_counts)
        is_person = points.instance != NO_INSTANCE
        np.testing.assert_array_equal(is_person, points.semantic <= Semantic.CARRIED)
        is_body = true_points.semantic == Semantic.PERSON
        assert np.mean(points.part[is_body] == true_points.part[is_body]) > 0.6
        joint_errors.append(compute_joint_errors(true_frame, frame))
    assert np.median(joint_errors) < 0.15
    assert {"instances/joints", "instances/box", "points/part"} <= predicted.marks.keys()


def test_flow_continues_across_shards_and_ends_at_the_last_sweep(truth, predicted):
    for index in range(SWEEP_COUNT - 1):
        points, true_points = predicted.frames[index].points, truth.frames[index].points
        is_body = true_points.semantic == Semantic.PERSON
        assert points.flow_valid[is_body].mean() > 0.8
        assert not points.flow_valid[points.instance == NO_INSTANCE].any()
        errors = np.linalg.norm(points.flow - true_points.flow, axis=1)[is_body & points.flow_valid]
        assert errors.mean() < 0.5 * np.linalg.norm(true_points.flow[is_body], axis=1).mean()
    assert not predicted.frames[-1].points.flow_valid.any()


def test_an_interrupted_run_resumes_from_its_checkpoint(
    tmp_path, monkeypatch, sweep_directory, predicted
):
    assemble_scene, observe_sweep = stream.assemble_scene, Observer.observe_sweep
    observed_indices = []

    def interrupt_third_shard(observations, *arguments, **keywords):
        if observations[0].index == 6:
            raise KeyboardInterrupt
        return assemble_scene(observations, *arguments, **keywords)

    def record_index(observer, sweep, index, recording_index):
        observed_indices.append(index)
        return observe_sweep(observer, sweep, index, recording_index)

    monkeypatch.setattr(stream, "assemble_scene", interrupt_third_shard)
    with pytest.raises(KeyboardInterrupt):
        lidarsynth.predict(sweep_directory, tmp_path, detect=True)
    monkeypatch.setattr(stream, "assemble_scene", assemble_scene)
    monkeypatch.setattr(Observer, "observe_sweep", record_index)
    assert lidarsynth.predict(sweep_directory, tmp_path, detect=True).digest == predicted.digest
    assert min(observed_indices) == 6 - stream.CONTEXT_SWEEPS
    assert not list(tmp_path.rglob("tracker-*"))


def test_a_deleted_shard_is_written_again(tmp_path, sweep_directory, predicted):
    shutil.copytree(predicted.path, tmp_path / "out")
    (tmp_path / "out/shard-00002.h5").unlink()
    actual = lidarsynth.predict(sweep_directory, tmp_path / "out", detect=True)
    assert actual.digest == predicted.digest


def test_the_other_commands_take_the_output(run_cli, tmp_path, predicted):
    assert "scene" in run_cli("inspect", predicted.path, "--json").stdout
    run_cli("view", predicted.path, "--html", "page.html")
    run_cli("crop", predicted.path, "--out", "crops", "--workers", 1)
    crop = lidarsynth.Dataset(tmp_path / "crops").sequences[0]
    np.testing.assert_array_equal(crop.frames.joints[0], predicted.frames[0].instances.joints[0])
    run_cli("export", predicted.path, "--format", "csv", "--out", "tables", "--sequences", "1-3")
    frames = {int(row["frame"]) for row in read_rows(tmp_path / "tables/tracks.csv")}
    assert frames == set(range(3, SWEEP_COUNT))
    assert "confidence" in read_rows(tmp_path / "tables/keypoints.csv")[0]


def test_the_users_boxes_and_ids_are_kept(run_cli, tmp_path, truth, sweep_directory):
    lidarsynth.export(truth.path, tmp_path / "tables", "csv")
    run_cli("predict", sweep_directory, "--boxes", "tables/tracks.csv")
    actual = lidarsynth.Dataset(tmp_path / "data/predicted/walk")
    for true_frame, frame in zip(truth.frames, actual.frames, strict=True):
        np.testing.assert_array_equal(frame.instances.id, true_frame.instances.id)
        np.testing.assert_allclose(frame.instances.box, true_frame.instances.box, atol=1e-4)
        is_body = true_frame.points.semantic == Semantic.PERSON
        assert np.mean((frame.points.instance == true_frame.points.instance)[is_body]) > 0.9
        is_ground = true_frame.points.semantic == Semantic.GROUND
        assert np.mean(is_ground[frame.points.instance != NO_INSTANCE]) < 0.05


def test_boxes_in_another_frame_are_refused(run_cli, tmp_path, sweep_directory):
    lines = [f"{frame},500,{frame},0,1,1,2\n" for frame in range(SWEEP_COUNT)]
    (tmp_path / "boxes.csv").write_text("frame,x,y,z,l,w,h\n" + "".join(lines))
    result = run_cli("predict", sweep_directory, "--boxes", "boxes.csv", fails=True)
    assert "no points in any" in result.stderr


def test_one_sweep_of_a_tilted_sensor_is_levelled(tmp_path, truth):
    rotation = Rotation.from_euler("y", 25, degrees=True)
    np.save(tmp_path / "tilted.npy", rotation.inv().apply(truth.frames[0].points.xyz))
    (frame,) = lidarsynth.predict(tmp_path / "tilted.npy", tmp_path / "out", detect=True).frames
    np.testing.assert_allclose(frame.sensor_pose[:3, :3], rotation.as_matrix(), atol=0.04)
    assert np.median(compute_joint_errors(truth.frames[0], frame)) < 0.3
    assert not frame.points.flow_valid.any()


def test_a_recording_with_nobody_and_a_truncated_sweep_is_an_empty_result(run_cli, tmp_path, truth):
    points = truth.frames[0].points
    ground = points.xyz[points.semantic == Semantic.GROUND]
    last_path = write_sweeps(tmp_path / "empty", [ground] * 3) / "000002.npy"
    last_path.write_bytes(last_path.read_bytes()[:1000])
    run_cli("predict", "empty", "--detect", "--out", "out")
    dataset = lidarsynth.Dataset(tmp_path / "out")
    assert [len(frame.points) for frame in dataset.frames] == [len(ground), len(ground), 0]
    assert not len(dataset.sequences[0].instances)
    assert [entry.path for entry in dataset.manifest.skipped] == ["empty/000002.npy"]
    run_cli("inspect", "out")
    run_cli("view", "out", "--html", "page.html")
    run_cli("export", "out", "--format", "csv", "--out", "tables")
    assert read_rows(tmp_path / "tables/tracks.csv") == []


def test_a_truncated_mcap_keeps_the_sweeps_before_the_cut(run_cli, tmp_path, truth):
    with BagWriter(tmp_path, "mcap", "bag") as bag:
        for index in range(4):
            bag.write_cloud(make_records(truth.frames[index].points.xyz), START_TIME + index / 10)
    data = get_storage_file(bag.path).read_bytes()
    (tmp_path / "walk.mcap").write_bytes(data[: len(data) * 7 // 8])
    result = run_cli("predict", "walk.mcap", "--detect")
    actual = lidarsynth.Dataset(tmp_path / "data/predicted/walk")
    assert "truncated" in result.stderr
    assert len(actual.frames) == 3
    assert np.median(compute_joint_errors(truth.frames[2], actual.frames[2])) < 0.15


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ([], "--detect"),
        (["--topic", "/points"], "Add --detect"),
        (["--detect", "--task", "0/2"], "Leave out --scheduler and --task"),
        (["--detect", "--min-score", "50"], "from 0 to 1"),
        (["--detect", "--calibration", "calib"], "--boxes"),
        (["--boxes", "missing.csv"], "missing.csv"),
    ],
)
def test_invalid_flags_get_one_line(run_cli, tmp_path, truth, flags, expected_message):
    assert expected_message in run_cli("predict", truth.path, *flags, fails=True).stderr
    assert not (tmp_path / "data").exists()


def test_the_documented_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY_ROOT / "docs/tracking.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    true_boxes = lidarsynth.Dataset("data/square").frames[0].instances.box
    assert np.median(cdist(true_boxes[:, :2], names["people"].box[:, :2]).min(axis=1)) < 0.3

"""Scene datasets, through the Python functions and the command line."""

import shutil
from collections import Counter

import numpy as np
import pytest
import trimesh
from support.crowds import write_room
from support.makers import read_all_fields, write_amass

import lidarsynth
from lidarsynth.config.resolve import resolve_scan_settings
from lidarsynth.errors import LidarsynthError
from lidarsynth.scan.crowd_plan import (
    SPLITS,
    assign_scene_shards,
    count_rays,
    estimate_dataset_bytes,
    plan_scenes,
)
from lidarsynth.scan.scanner import Scanner
from lidarsynth.shards.splits import get_subject_split

SENSOR = {"sensor": "vlp-16", "columns": 180}
SENSOR_FLAGS = ("--sensor", "vlp-16", "--columns", 180)
SETTINGS = SENSOR | {"people": (2, 5), "frames": 14, "clip_frames": 4}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return lidarsynth.scan_motions(tmp_path_factory.mktemp("scenes") / "out", **SETTINGS)


@pytest.fixture(scope="module")
def room_path(tmp_path_factory):
    return write_room(tmp_path_factory.mktemp("room") / "room.obj", 12)


def create_plan(**overrides):
    settings = resolve_scan_settings(None, False, overrides)
    sensors = Scanner(settings).sensors
    return plan_scenes(settings, sensors, SPLITS), settings, sensors


def test_a_scan_has_the_exact_sweeps_every_environment_and_every_split(scenes):
    assert scenes.is_scene
    assert [len(sequence.frames.time) for sequence in scenes.sequences] == [4, 4, 4, 2]
    assert {info.environment for info in scenes.infos} == {"street", "square", "park", "hall"}
    assert {info.split for info in scenes.infos} == set(SPLITS)
    assert len({info.source for info in scenes.infos}) == 4
    assert scenes.frames[0].points.intensity is not None


def test_people_are_distinct_subjects_of_their_sequence_s_split(scenes):
    for sequence in scenes.sequences:
        subjects = sequence.instances.subject[: sequence.instance_offset[1]]
        assert 2 <= len(set(subjects)) == len(subjects) <= 5
        assert set(map(get_subject_split, subjects)) == {sequence.info.split}


def test_build_flow_adds_flow_to_the_same_sweeps(scenes, tmp_path):
    flow_scenes = lidarsynth.build_flow(tmp_path / "flow", config=scenes.path)
    for sequence, flow_sequence in zip(scenes.sequences, flow_scenes.sequences, strict=True):
        assert np.array_equal(sequence.points.xyz, flow_sequence.points.xyz)
        assert np.array_equal(sequence.instances.box, flow_sequence.instances.box)
        assert np.abs(flow_sequence.points.flow).max() > 0


def test_shard_boundaries_and_resuming_do_not_change_the_data(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("lidarsynth.scan.crowd_plan._MAX_SHARD_RAYS", 1)
    dataset = lidarsynth.scan_motions(tmp_path / "out", **SETTINGS)
    assert len(dataset.shards) == 4
    dataset.shards[2].path.unlink()
    resumed = lidarsynth.scan_motions(tmp_path / "out", **SETTINGS)
    for expected, actual in zip(scenes.sequences, resumed.sequences, strict=True):
        assert np.array_equal(expected.points.xyz, actual.points.xyz)
        assert np.array_equal(expected.instances.pose, actual.instances.pose)


def test_a_fast_rig_keeps_the_stored_pelvises_within_the_distance(run_scan, tmp_path):
    rig_path = tmp_path / "rig.yaml"
    rig_path.write_text(
        "units:\n  - preset: vlp-16\n  - preset: mid-40\n    position: [0.1, 0, -0.2]\n"
    )
    dataset = run_scan(
        people=(12, 12),
        environment="square",
        sensor=rig_path,
        distance=(4, 9),
        frames=6,
        mount={"moving": 1, "speed": 10},
    )
    assert [len(sequence.frames.time) for sequence in dataset.sequences] == [3, 3]
    for sequence in dataset.sequences:
        sensor_xy = sequence.frames.sensor_pose[:, None, :2, 3]
        assert np.linalg.norm(sensor_xy[-1]) == pytest.approx(2, abs=0.05)
        pelvis_xy = sequence.instances.joints[:, 0, :2].reshape(3, 12, 2)
        distances = np.linalg.norm(pelvis_xy - sensor_xy, axis=-1)
        assert distances.min() >= 4
        assert distances.max() <= 9


def test_a_scene_may_have_no_people(run_cli, room_path):
    run_cli("scan", "--people", 0, 0, "--environment", room_path, "--frames", 2, *SENSOR_FLAGS)
    (sequence,) = lidarsynth.Dataset("data/parts").sequences
    assert sequence.instance_offset.tolist() == [0, 0, 0]
    assert set(sequence.points.instance) == {-1}


def test_the_action_flag_selects_actions_in_crops_and_scenes(run_cli, room_path):
    flags = ("--action", "lie", "--action", "wave", "--frames", 4, "--clip-frames", 2)
    run_cli("scan", *flags, *SENSOR_FLAGS, "--out", "crops")
    assert {info.action for info in lidarsynth.Dataset("crops").infos} <= {"lie", "wave"}
    run_cli("scan", *flags, *SENSOR_FLAGS, "--people", 4, 4, "--environment", room_path)
    sequences = lidarsynth.Dataset("data/parts").sequences
    assert {action for item in sequences for action in item.instances.action} == {"lie", "wave"}


def test_short_recordings_shorten_the_sequences_and_never_freeze(run_scan, tmp_path, room_path):
    for subject, seconds in ((1, 0.5), (2, 0.8), (4, 3.0), (3, 0.3)):
        write_amass(tmp_path / f"amass/KIT/{subject}/a_poses.npz", seconds=seconds, speed=0.5)
    dataset = run_scan(
        amass=tmp_path / "amass",
        people=(3, 3),
        environment=room_path,
        frames=24,
        clip_frames=12,
        flow="exact",
        clean=True,
        **SENSOR,
    )
    assert len(dataset.frames) == 24
    for sequence in dataset.sequences:
        subjects = set(sequence.instances.subject)
        is_train = sequence.info.split == "train"
        assert subjects == ({"KIT/1", "KIT/2", "KIT/4"} if is_train else {"KIT/3"})
        pelvis = sequence.instances.joints[:, 0, :2].reshape(-1, 3, 2)
        assert 2 <= len(pelvis) <= (5 if is_train else 3)
        assert np.linalg.norm(np.diff(pelvis, axis=0), axis=-1) == pytest.approx(0.05, abs=2e-3)
        assert sequence.points.flow_valid.all()


def test_a_moved_mesh_resumes_and_a_changed_one_is_refused(tmp_path, room_path):
    settings = SENSOR | {"people": (1, 1), "frames": 2}
    dataset = lidarsynth.scan_motions(tmp_path / "out", environment=room_path, **settings)
    expected_fields = read_all_fields(dataset)
    moved_path = shutil.copy(room_path, tmp_path / room_path.name)
    resumed = lidarsynth.scan_motions(tmp_path / "out", environment=moved_path, **settings)
    np.testing.assert_equal(read_all_fields(resumed), expected_fields)
    write_room(moved_path, 13)
    with pytest.raises(LidarsynthError, match="input"):
        lidarsynth.scan_motions(tmp_path / "out", environment=moved_path, **settings)


def test_a_config_s_mesh_is_relative_to_the_config(tmp_path):
    (tmp_path / "scan.yaml").write_text("people: 3\nenvironment: [park, meshes/room.obj]\n")
    settings = resolve_scan_settings(tmp_path / "scan.yaml", False, {})
    assert settings.people == (3, 3)
    assert settings.environment[0] == "park"
    assert settings.environment[1].path == tmp_path / "meshes/room.obj"


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--people 1 500 --environment room.obj", "room.obj: has room for"),
        ("--people 1 2 --environment wall.obj", "wall.obj: has no floor"),
        ("--people 1 2 --environment room.obj --set mount.height=5", "Lower mount.height"),
        ("--people 1 2 --frames 100000000 --columns 36000", "GB free"),
        ("--people 5 2", "lower bound"),
        ("--environment park", "Add --people"),
        ("--people 1 2 --flow matched", "--flow exact"),
        ("--people 1 2 --imu", "--imu"),
        ("--people 1 2 --views 2", "--views"),
        ("--people 1 2 --set surroundings.scene=room.obj", "as --environment"),
        ("--people 1 2 --action wlk", "walk"),
        ("--amass room.obj --action walk", "built-in motions"),
    ],
)
def test_bad_input_is_refused_before_any_shard(run_cli, tmp_path, flags, expected_message):
    write_room(tmp_path / "room.obj", 8)
    trimesh.Trimesh([[5, -5, 0], [5, 5, 0], [5, 0, 5]], [[0, 1, 2]]).export(tmp_path / "wall.obj")
    result = run_cli("build-flow", *SENSOR_FLAGS, *flags.split(), fails=True)
    assert expected_message in result.stderr
    assert list(tmp_path.rglob("*.h5")) == []


@pytest.mark.parametrize("overrides", [{"sensor": "ideal-128"}, SENSOR | {"clip_frames": 5000}])
def test_the_default_plan_is_bounded_and_has_every_split(overrides):
    specs, settings, sensors = create_plan(people=(0, 100), flow="exact", **overrides)
    assert 256 <= sum(spec.frame_count for spec in specs) <= 1000
    assert estimate_dataset_bytes(settings, sensors) < 3e9
    assert {spec.split for spec in specs} == set(SPLITS)


def test_a_large_plan_covers_the_counts_and_bounds_its_shards():
    specs, _, sensors = create_plan(
        people=(0, 3), sensor=["ideal-128", "vlp-16"], frames=50_000, clip_frames=500
    )
    assert sum(spec.frame_count for spec in specs) == 50_000
    assert {spec.person_count for spec in specs} == {0, 1, 2, 3}
    assert Counter(spec.split for spec in specs)["train"] == pytest.approx(0.8 * len(specs), abs=2)
    for shard in assign_scene_shards(specs, sensors):
        ray_count = sum(spec.frame_count * count_rays(sensors[spec.sensor_index]) for spec in shard)
        assert ray_count <= 64 * 262_144


@pytest.mark.parametrize(("returns", "expected_frame_count"), [("strongest", 64), ("dual", 32)])
def test_sequence_length_allows_for_every_possible_return(returns, expected_frame_count):
    specs, _, _ = create_plan(
        people=(2, 2), sensor="os1-128", frames=1280, beam={"returns": returns}
    )
    assert max(spec.frame_count for spec in specs) == expected_frame_count

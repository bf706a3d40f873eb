"""`predict_pose`, `predict --model pose`, and the sequences and confidences of `predict_parts`."""

from pathlib import Path

import numpy as np
import pytest
from support.training import make_gaussian_cloud, train_tiny_model

import lidarsynth
from lidarsynth import Dataset, LidarsynthError
from lidarsynth.importers.clouds.files import read_cloud_file
from lidarsynth.models.prediction import apply_models
from lidarsynth.models.weights import find_model, load_model

EMPTY_CLOUD = np.empty((0, 3))
MAP_ORIGIN = np.array([412_345.6, 5_012_345.7, 30])


@pytest.fixture(scope="module")
def walking_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("walker") / "flow"
    return lidarsynth.build_flow(directory, frames=5, distance=6, clean=True, faces=True, workers=1)


@pytest.fixture(scope="module")
def clouds(walking_dataset):
    return [frame.points.xyz.astype(np.float64) for frame in walking_dataset.frames]


@pytest.fixture(scope="module")
def clip_run(tmp_path_factory, walking_dataset):
    directory = tmp_path_factory.mktemp("clip") / "run"
    return train_tiny_model("pose", directory, walking_dataset.path, encoder="stencoder", steps=1)


def compute_surface_distances(points, vertices):
    return np.linalg.norm(points[::20, None] - vertices[::3], axis=-1).min(axis=1)


def test_pose_of_one_cloud_matches_the_scanned_body(walking_dataset, clouds):
    pose = lidarsynth.predict_pose(clouds[0])
    body = lidarsynth.load_body()
    assert np.linalg.norm(pose.joints - walking_dataset.frames[0].joints, axis=1).mean() < 0.08
    np.testing.assert_allclose(
        body.joints(pose.pose, pose.trans, pose.betas), pose.joints, atol=1e-4
    )
    vertices = body.vertices(pose.pose, pose.trans, pose.betas)
    assert compute_surface_distances(clouds[0], vertices).mean() < 0.04
    assert pose.confidence.shape == (24,)
    assert ((pose.confidence > 0) & (pose.confidence <= 1)).all()


@pytest.mark.parametrize(
    ("up", "unit", "cloud_from_world"),
    [
        ("y", "m", [[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
        ("-y", "mm", [[1000, 0, 0], [0, 0, -1000], [0, 1000, 0]]),
    ],
)
def test_pose_is_in_the_axes_unit_and_map_coordinates_of_the_cloud(
    clouds, up, unit, cloud_from_world
):
    expected = lidarsynth.predict_pose(clouds[0])
    actual = lidarsynth.predict_pose(
        (clouds[0] + MAP_ORIGIN) @ np.transpose(cloud_from_world), up=up, unit=unit
    )
    world_from_cloud = np.linalg.inv(cloud_from_world)
    np.testing.assert_allclose(
        actual.joints @ world_from_cloud.T - MAP_ORIGIN, expected.joints, atol=0.02
    )
    vertices = lidarsynth.load_body().vertices(actual.pose, actual.trans, actual.betas)
    np.testing.assert_allclose(actual.compute_vertices(), vertices / actual.metres_per_unit)
    world_vertices = actual.compute_vertices() @ world_from_cloud.T - MAP_ORIGIN
    np.testing.assert_allclose(world_vertices, expected.compute_vertices(), atol=0.03)


def test_unrelated_clouds_are_independent_and_unusable_ones_give_nan(clouds, caplog):
    too_large = 40 * make_gaussian_cloud(99)
    poses = lidarsynth.predict_pose([[], clouds[0], too_large, clouds[1] + MAP_ORIGIN])
    assert [len(array) for array in (poses.pose, poses.trans, poses.betas)] == [4] * 3
    np.testing.assert_allclose(
        poses[1].joints, lidarsynth.predict_pose(clouds[0]).joints, atol=1e-3
    )
    joints = lidarsynth.load_body().joints(poses.pose, poses.trans, poses.betas)
    np.testing.assert_allclose(joints, poses.joints, atol=1e-4)
    assert np.isnan(poses.joints[[0, 2]]).all()
    assert np.isnan(poses.betas[[0, 2]]).all()
    assert not poses.confidence[[0, 2]].any()
    assert "points[2] spans" in caplog.text
    no_poses = lidarsynth.predict_pose([])
    assert no_poses.joints.shape == (0, 24, 3)
    assert no_poses.compute_vertices().shape == (0, 6890, 3)


@pytest.mark.parametrize("point_count", [0, 1, 5])
def test_only_an_empty_cloud_has_no_pose(point_count):
    pose = lidarsynth.predict_pose(np.vstack([make_gaussian_cloud(point_count), [np.nan] * 3]))
    assert np.isfinite(pose.joints).all() == (point_count > 0)


def test_sequence_has_one_shape_and_keeps_its_empty_frames(walking_dataset, clouds):
    poses = lidarsynth.predict_pose([*clouds, EMPTY_CLOUD], sequence=True, rate=10)
    errors = np.linalg.norm(poses.joints[:-1] - walking_dataset.sequences[0].frames.joints, axis=-1)
    assert errors.mean() < 0.08
    assert (poses.betas == poses.betas[0]).all()
    assert np.isnan(poses.joints[-1]).all()


@pytest.mark.parametrize(
    ("points", "options", "expected_message"),
    [
        (1000 * make_gaussian_cloud(99), {}, "unit mm"),
        (make_gaussian_cloud(99), {"sequence": True}, "list of clouds"),
        ([make_gaussian_cloud(99)], {"rate": 20}, "sequence=True"),
        ([make_gaussian_cloud(99)], {"sequence": True, "rate": float("nan")}, "above 0"),
        (make_gaussian_cloud(99), {"model": "hbseg"}, "Give a run of pose"),
        (make_gaussian_cloud(99), {"up": "w"}, "no up axis"),
        ([[[1, 2, 3], [4, 5]]], {}, "not an array"),
    ],
)
def test_predict_pose_rejects_invalid_arguments(points, options, expected_message):
    with pytest.raises(LidarsynthError, match=expected_message):
        lidarsynth.predict_pose(points, **options)


def test_clip_encoder_run_gives_a_consistent_body_for_a_sequence(clip_run, clouds):
    poses = lidarsynth.predict_pose([*clouds, EMPTY_CLOUD], clip_run, sequence=True)
    joints = lidarsynth.load_body().joints(poses.pose, poses.trans, poses.betas)
    np.testing.assert_allclose(joints, poses.joints, atol=1e-4)
    assert np.linalg.norm(poses.joints[0, 0] - clouds[0].mean(axis=0)) < 0.7
    with pytest.raises(LidarsynthError, match="add sequence=True"):
        lidarsynth.predict_pose(clouds, clip_run)


def test_parts_of_a_sequence_have_confidences(walking_dataset, clouds):
    parts, confidences = lidarsynth.predict_parts(clouds, sequence=True, return_confidence=True)
    assert list(map(len, parts)) == list(map(len, confidences)) == list(map(len, clouds))
    is_correct = np.concatenate(parts) == walking_dataset.sequences[0].points.part
    confidence = np.concatenate(confidences)
    assert is_correct.mean() > 0.85
    assert 0 < confidence[~is_correct].mean() < confidence[is_correct].mean() <= 1


def test_files_get_a_body_and_confidences_that_exports_keep(run_cli, clouds):
    Path("walk").mkdir()
    for index, cloud in enumerate([*clouds[:3], EMPTY_CLOUD]):
        np.save(f"walk/{index}.npy", cloud)
    run_cli("predict", "walk", "--sequence", "--model", "pose", "--model", "hbseg", "--out", "out")
    (sequence,) = Dataset("out").sequences
    frames = sequence.frames
    expected = lidarsynth.predict_pose([*clouds[:3], EMPTY_CLOUD], sequence=True)
    np.testing.assert_allclose(frames.joints, expected.joints, atol=1e-3)
    joints = lidarsynth.load_body().joints(frames.pose, frames.trans, sequence.info.betas)
    np.testing.assert_allclose(joints, frames.joints, atol=1e-4)
    assert sequence.info.body == "builtin"
    run_cli("inspect", "out", "--json")

    (npz_path, *_) = sorted(lidarsynth.export("out", "npz", format="npz").path.glob("*/*.npz"))
    with np.load(npz_path) as exported:
        np.testing.assert_array_equal(exported["joint_confidence"], frames.joint_confidence[0])
        np.testing.assert_array_equal(
            exported["part_confidence"], sequence[0].points.part_confidence
        )
    (ply_path, *_) = sorted(lidarsynth.export("out", "ply", format="ply").path.glob("*/*.ply"))
    assert b"property float part_confidence" in ply_path.read_bytes()
    assert len(read_cloud_file(ply_path, None).xyz) == len(clouds[0])


def test_no_value_of_the_replaced_body_survives_a_prediction(walking_dataset, clip_run, tmp_path):
    first = lidarsynth.predict(walking_dataset.path, tmp_path / "first", model="pose")
    assert not {"points/face", "points/bary"} & set(first.fields)
    assert {"frames/joints", "frames/pose", "frames/trans", "sequences/betas"} <= set(first.marks)
    assert not np.array_equal(first.infos[0].betas, walking_dataset.infos[0].betas)

    second = lidarsynth.predict(first.path, tmp_path / "second", model=clip_run)
    stale_fields = {"frames/trans", "frames/joint_confidence", "sequences/betas", "sequences/body"}
    assert stale_fields <= set(first.fields)
    assert not stale_fields & set(second.fields)


def test_parts_and_pose_together_equal_each_alone(walking_dataset):
    models = [load_model(find_model(name)) for name in ("hbseg", "pose")]
    sequences = list(walking_dataset.sequences)
    (together,) = apply_models(models, sequences)
    (parts,), (poses,) = (apply_models([model], sequences) for model in models)
    np.testing.assert_array_equal(together.points.part, parts.points.part)
    np.testing.assert_array_equal(together.frames.joints, poses.frames.joints)

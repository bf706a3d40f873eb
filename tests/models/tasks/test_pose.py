"""Pose estimation."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support.training import train_tiny_model

import lidarsynth
from lidarsynth.models.tasks import pose
from lidarsynth.models.tasks.pose_transforms import pose_true_skeleton, transform_poses
from lidarsynth.models.weights import load_model
from lidarsynth.workflows.online import create_online_scanner


def sample_posed_body(body, seed):
    rotvecs = np.random.default_rng(seed).normal(0, 0.4, (3, 22, 3))
    return body.apply_pose(rotvecs, np.zeros((3, 3)))


def repeat_twice(array):
    return torch.tensor(array).expand(2, *array.shape)


def test_rotated_and_mirrored_poses_are_poses_of_the_body_model():
    body = lidarsynth.load_body().apply_shape()
    posed = sample_posed_body(body, seed=0)
    rotation = Rotation.from_euler("z", 1).as_matrix()
    matrices = torch.tensor(np.array([rotation, rotation * (-1, 1, 1)]))
    all_joints, all_rotations = transform_poses(
        repeat_twice(posed.joints), repeat_twice(posed.rotations[:, :22]), matrices
    )
    orientations = repeat_twice(posed.transforms[:, [18, 19, 4, 5, 15, 0], :, :3])
    imu_batch = {"imu_orientation": orientations, "imu_acceleration": orientations[..., 0]}
    all_imu_inputs = pose._encode_imu(imu_batch, matrices)

    for joints, rotations, imu_inputs in zip(
        all_joints, all_rotations, all_imu_inputs, strict=True
    ):
        rotvecs = Rotation.from_matrix(rotations.flatten(0, 1)).as_rotvec().reshape(3, 22, 3)
        expected = body.apply_pose(rotvecs, joints[:, 0].numpy())
        assert np.abs(expected.joints - joints.numpy()).max() < 0.005
        expected_orientations = expected.transforms[:, [4, 5, 18, 19], :, :3]
        assert np.allclose(imu_inputs[:, :36], expected_orientations.reshape(3, 36))


def test_posing_the_true_skeleton_matches_the_body_model():
    body = lidarsynth.load_body().apply_shape()
    prediction = sample_posed_body(body, seed=0)
    truth = sample_posed_body(body, seed=1)
    actual = pose_true_skeleton(
        torch.tensor(prediction.rotations[:, :22]),
        torch.tensor(truth.rotations[:, :22]),
        torch.tensor(truth.joints),
    )
    assert np.allclose(actual, prediction.joints - prediction.joints[:, :1], atol=1e-6)


def compute_root_relative_errors(predicted_joints, true_joints):
    differences = predicted_joints - true_joints
    return np.linalg.norm(differences - differences[..., :1, :], axis=-1).mean(axis=-1)


@pytest.mark.parametrize("imu", [False, True])
def test_mpjpe_is_the_root_relative_error_of_what_predict_writes(flow_dataset, tmp_path, imu):
    run = train_tiny_model("pose", tmp_path / "run", flow_dataset, imu=imu)
    predicted_frames = lidarsynth.predict(flow_dataset, tmp_path / "out", model=run).frames
    true_frames = lidarsynth.Dataset(flow_dataset).frames
    errors = [
        compute_root_relative_errors(prediction.joints, truth.joints)
        for prediction, truth in zip(predicted_frames, true_frames, strict=True)
        if truth.info.split == "test" and len(truth.points) >= 32
    ]
    scores = lidarsynth.evaluate(run, flow_dataset)
    assert scores["mpjpe_mm"] == pytest.approx(1000 * np.mean(errors), abs=0.1)
    assert scores["scored"] == len(errors)
    assert 50 < scores["mpjpe_mean_pose_mm"] < 300
    assert np.linalg.norm(predicted_frames[0].joints[0] - true_frames[0].joints[0]) < 0.7
    assert load_model(run.path / "model.safetensors").metadata.architecture.imu == imu


def test_fresh_training_reports_the_error_on_the_first_validation_scan(tmp_path):
    run = train_tiny_model(
        "pose", tmp_path / "run", fresh={"distance": 8}, imu=True, validation_examples=2
    )
    scanner = create_online_scanner({"distance": 8, "imu": True}, 5, needs_flow=True)
    truth = next(scanner.iterate_sequences("val", 0, clips_per_body=1))
    model = load_model(run.path / "model.safetensors")
    [prediction] = model.task.predict_sequences(model.network, [truth])
    errors = compute_root_relative_errors(prediction.frames.joints, truth.frames.joints)
    errors = errors[np.diff(truth.offset) >= 32]

    assert run.examples == 12
    assert run.validation["scored"] == len(errors) >= 2
    assert run.validation["mpjpe_mm"] == pytest.approx(1000 * errors.mean(), abs=0.1)

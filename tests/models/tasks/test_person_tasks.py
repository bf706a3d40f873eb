"""The joint transformer's training targets, augmentation, initialisation and predictions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from support.training import TINY, make_gaussian_cloud, make_sequence, read_run_file

import lidarsynth
from lidarsynth.body.parts import DEFAULT_PARTS, build_part_lookup
from lidarsynth.models.data.windows import collate_windows
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks import person_loss
from lidarsynth.models.tasks.augmentation import RandomTransform, scale_arms
from lidarsynth.models.tasks.cloud_degradation import (
    blur_ranges,
    cut_clouds,
    sample_outlier_offsets,
)
from lidarsynth.models.weights import find_model, load_model

AUGMENTED = {"task": "pose", "steps": 1, "tilt": 50, "cut": 0.5, "thin": 0.5, "elastic": 0.008}


@pytest.fixture(scope="module")
def pose_model():
    return load_model(find_model("pose"))


def test_augmented_targets_stay_on_the_augmented_points(reference_dataset, pose_model, monkeypatch):
    windows = [sequence.slice_frames(0, 1) for sequence in reference_dataset.sequences[:4]] * 8
    batch = collate_windows(windows, pose_model.task.sample_inputs, 1)
    recorded = {}

    def record_inputs(*inputs):
        recorded["queries"], recorded["heading"] = inputs[2:]
        return pose_model.network(*inputs)

    def record_targets(skeletons, joints, *, axes, betas):
        recorded.update(joints=joints, axes=axes, estimates=skeletons.joints)
        return 0

    monkeypatch.setattr(person_loss, "_compute_skeleton_loss", record_targets)
    torch.manual_seed(0)
    with torch.no_grad():
        person_loss.compute_person_loss(
            record_inputs, batch, TrainSettings(**AUGMENTED, points=256), lidarsynth.PART_NAMES
        )
    joints, axes = recorded["joints"], recorded["axes"]
    assert torch.cdist(recorded["queries"], joints).amin(-1).median() < 0.13
    assert (recorded["estimates"] - joints).norm(dim=-1).median() < 0.08
    # The pelvis's x axis runs from the right hip to the left, and the feet point along its z axis.
    left = torch.nn.functional.normalize(joints[:, 1] - joints[:, 2], dim=-1)
    assert (left * axes[:, 0, 0]).sum(-1).min() > 0.95
    forward = torch.linalg.cross(axes[:, 7, 0], axes[:, 7, 1])
    assert (forward * (joints[:, 10] - joints[:, 7])).sum(-1).min() > 0.03
    forearms = torch.nn.functional.normalize(joints[:, 20] - joints[:, 18], dim=-1)
    assert (forearms * axes[:, 18, 0]).sum(-1).min() > 0.9


def test_tilt_is_a_rotation_within_its_bound():
    torch.manual_seed(0)
    xyz = torch.randn(2000, 8, 3)
    settings = TrainSettings(**AUGMENTED, mirror=False)
    matrix = RandomTransform(xyz, (), settings, rigid=True).compose_canonical(
        xyz, torch.ones(2000, 8, dtype=torch.bool)
    )
    angles = matrix[:, 2, 2].clamp(max=1).acos().rad2deg()
    assert torch.allclose(matrix @ matrix.mT, torch.eye(3), atol=1e-5)
    assert 48 < angles.max() <= 50.01
    assert (angles > 0.1).float().mean() == pytest.approx(0.25, abs=0.03)


def test_cuts_keep_an_ordered_prefix_of_a_height_band():
    torch.manual_seed(0)
    xyz = torch.rand(200, 160, 3) * torch.tensor([0, 0, 1.8])
    mask = torch.arange(160) < torch.randint(0, 161, (200, 1))
    rows, kept_mask = cut_clouds(xyz, mask, TrainSettings(**AUGMENTED))
    cut_count = 0
    all_kept_rows = map(torch.masked_select, rows, kept_mask, strict=True)
    for heights, valid, kept_rows in zip(xyz[..., 2], mask, all_kept_rows, strict=True):
        assert len(kept_rows) >= min(valid.sum(), 24)
        if len(kept_rows):
            kept = heights[kept_rows]
            in_band = valid & (heights >= kept.min()) & (heights <= kept.max())
            assert torch.equal(in_band.nonzero()[: len(kept), 0], kept_rows)
            cut_count += kept.min() > 0.4
    assert cut_count > 10


def test_blur_flattens_a_cylinder_along_the_line_of_sight_only():
    torch.manual_seed(0)
    y, z = torch.cartesian_prod(torch.linspace(-0.099, 0.099, 9), torch.linspace(-0.3, 0.3, 20)).T
    xyz = torch.stack([-(0.01 - y**2).sqrt(), y, z], dim=-1).expand(40, -1, -1)
    sight_lines = torch.tensor([5.0, 0, 0]).expand(40, 1, 3)
    blurred = blur_ranges(xyz, torch.ones(40, 180, dtype=torch.bool), sight_lines, 0.5)
    relief, blurred_relief = (
        cloud[:20, y.abs() > 0.09, 0].mean() - cloud[:20, y.abs() < 0.01, 0].mean()
        for cloud in (xyz, blurred)
    )
    assert torch.equal(blurred[20:], xyz[20:])
    assert torch.allclose(blurred[..., 1:], xyz[..., 1:])
    assert 0.2 * relief < blurred_relief < 0.6 * relief


def test_outliers_are_few_and_mostly_towards_the_sensor():
    torch.manual_seed(0)
    sight_lines = torch.tensor([0, 7.0, 0]).expand(400, 1, 3)
    offsets = sample_outlier_offsets(torch.zeros(400, 128, 3), sight_lines, 0.5)
    distances = offsets[..., 1]
    assert not offsets[..., ::2].any()
    assert 0.35 < distances.any(-1).float().mean() < 0.55
    assert distances.count_nonzero(-1).max() < 20
    assert (distances < 0).sum() > 3 * (distances > 0).sum() > 0


def test_scaled_arms_keep_points_on_their_joints():
    joints = torch.randn(3, 24, 3)
    part = torch.from_numpy(build_part_lookup(DEFAULT_PARTS)[:24]).expand(3, -1)
    xyz, scaled = scale_arms(
        joints, joints, torch.full((3, 1, 1), 1.1), part=part, part_names=lidarsynth.PART_NAMES
    )
    assert torch.allclose(xyz, scaled, atol=1e-5)
    assert torch.equal(scaled[:, :18], joints[:, :18])
    forearms, scaled_forearms = (value[:, 20:22] - value[:, 18:20] for value in (joints, scaled))
    assert torch.allclose(scaled_forearms, 1.1 * forearms, atol=1e-5)


def test_pose_starts_from_a_part_transformer_and_hbseg_from_pose(flow_dataset, tmp_path):
    settings = TINY | {"data": flow_dataset, "steps": 1, "learning_rate": 1e-9}
    parts = lidarsynth.train("hbseg", tmp_path / "parts", **settings)
    pose = lidarsynth.train("pose", tmp_path / "pose", init=str(parts.path), **settings)
    both = lidarsynth.train("hbseg", tmp_path / "both", init=str(pose.path), **settings)
    weights, metadata = read_run_file(both, "model")
    assert metadata["architecture"]["encoder"] == "joint-transformer"
    for source in (parts, pose):
        for name, tensor in read_run_file(source, "model")[0].items():
            assert torch.allclose(weights[name], tensor, atol=1e-6), name


def test_labels_that_the_data_lacks_give_finite_gradients(pose_model):
    task = pose_model.task
    network = task.build_network()
    sequence = make_sequence([make_gaussian_cloud(50), np.empty((0, 3))])
    windows = [sequence.slice_frames(0, 1), sequence.slice_frames(1, 2)]
    batch = collate_windows(windows, task.sample_inputs, 1)
    task.compute_loss(network, batch, TrainSettings(**AUGMENTED, points=256)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert network.head[0].weight.grad.any()
    assert not network.shape_head[1].weight.grad.any()


def test_sequence_result_is_independent_of_the_batch(reference_dataset, pose_model):
    sequences = [sequence.slice_frames(0, 5) for sequence in reference_dataset.sequences[:3]]
    empty = replace(make_sequence([np.empty((0, 3))] * 2), info=sequences[0].info)
    predict_fn = pose_model.task.predict_parts_and_poses
    together = predict_fn(pose_model.network, [sequences[0], empty, *sequences[1:]])
    (alone,) = predict_fn(pose_model.network, sequences[1:2])
    assert together[2].frames.joints == pytest.approx(alone.frames.joints, abs=2e-3)
    assert np.mean(together[2].points.part == alone.points.part) > 0.995
    assert np.isnan(together[1].frames.joints).all()
    assert not together[1].frames.joint_confidence.any()


def test_parts_agree_with_joints_and_confidence_ranks_errors(reference_dataset, pose_model):
    sequences = [sequence.slice_frames(0, 4) for sequence in reference_dataset.sequences[:6]]
    predictions = pose_model.task.predict_parts_and_poses(pose_model.network, sequences)
    is_correct, confidence = np.concatenate(
        [
            [truth.points.part == predicted.points.part, predicted.points.part_confidence]
            for truth, predicted in zip(sequences, predictions, strict=True)
        ],
        axis=1,
    )
    assert is_correct[confidence > 0.9].mean() > 0.95 > is_correct[confidence < 0.7].mean()
    is_nearer_own_side = []
    for frame in (frame for sequence in predictions for frame in sequence):
        for side, other_side in (("left", "right"), ("right", "left")):
            is_arm = frame.points.part == lidarsynth.PART_NAMES.index(f"{side} arm")
            own, other = (
                cdist(frame.points.xyz[is_arm], frame.joints[list(DEFAULT_PARTS[f"{name} arm"])])
                for name in (side, other_side)
            )
            is_nearer_own_side += list(own.min(axis=1) < other.min(axis=1))
    assert np.mean(is_nearer_own_side) > 0.9


def test_one_pass_equals_the_two_separate_predictions(reference_dataset):
    clouds = [frame.points.xyz for frame in reference_dataset.sequences[0].slice_frames(0, 3)]
    parts, poses = lidarsynth.predict_parts_and_pose(clouds, sequence=True)
    expected_parts = lidarsynth.predict_parts(clouds, sequence=True)
    assert np.array_equal(np.concatenate(parts), np.concatenate(expected_parts))
    assert np.array_equal(poses.joints, lidarsynth.predict_pose(clouds, sequence=True).joints)

"""The pose scores, against direct computations of their definitions."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.training import make_sequence

from lidarsynth import JOINT_NAMES
from lidarsynth.models.tasks.base import Labels
from lidarsynth.models.tasks.pose_metrics import compute_pose_metrics, score_pose_frames
from lidarsynth.shards.records import Frames

LIMB_NAMES = ("shoulder", "elbow", "wrist", "knee", "ankle")


def create_pair(seed=0):
    """Return a truth with empty frames, unknown joints and no rotations, and a prediction."""
    rng = np.random.default_rng(seed)
    sequence = make_sequence([rng.uniform(0, 1, (count, 3)) for count in (40, 0, 60, 35, 0)])
    true_joints, joints = rng.uniform(0, 1, (2, 5, 24, 3)).astype(np.float32)
    true_joints[0, [4, 18]] = np.nan
    joints[[1, 4]] = np.nan
    truth = replace(sequence, frames=Frames(joints=true_joints))
    return truth, replace(sequence, frames=Frames(joints=joints, pose=np.zeros((5, 72))))


def compute_scores(truth, prediction, **labels):
    _, rows = score_pose_frames(truth, prediction, Labels(**labels))
    return compute_pose_metrics(rows.sum(axis=0))


@pytest.mark.parametrize("seed", range(3))
def test_limb_error_pools_the_limb_joints_that_have_a_point_within_15_cm(seed):
    truth, prediction = create_pair(seed)
    errors = [
        np.linalg.norm(predicted_frame.joints[joint] - frame.joints[joint])
        for frame, predicted_frame in zip(truth, prediction, strict=True)
        for joint, name in enumerate(JOINT_NAMES)
        if name.endswith(LIMB_NAMES)
        and (np.linalg.norm(frame.points.xyz - frame.joints[joint], axis=1) < 0.15).any()
    ]
    scores = compute_scores(truth, prediction)
    assert 3 < len(errors) < 25
    assert scores["limb_error_mm"] == pytest.approx(1000 * np.mean(errors))
    assert "mpjpe_rotations_mm" not in scores
    json.dumps(scores, allow_nan=False)


def test_translation_counts_in_the_limb_error_but_not_in_mpjpe():
    truth, prediction = create_pair()
    frames = replace(prediction.frames, joints=truth.frames.joints + np.float32([0, 0.03, 0.04]))
    scores = compute_scores(truth, replace(prediction, frames=frames))
    assert scores["limb_error_mm"] == pytest.approx(50, abs=0.01)
    assert scores["mpjpe_mm"] == pytest.approx(0, abs=0.01)


def test_root_relative_model_has_no_limb_error():
    assert set(compute_scores(*create_pair(), root_relative=True)) == {"mpjpe_mm"}

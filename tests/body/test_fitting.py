"""Fitting SMPL parameters to estimated joints."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import lidarsynth
from lidarsynth.body.files import BUILTIN_MODEL
from lidarsynth.body.fitting import fit_body
from lidarsynth.body.population import Population
from lidarsynth.body.skeleton import compute_leg_lengths

FRAME_COUNT = 40


@pytest.fixture(scope="module")
def model():
    return lidarsynth.load_body()


def sample_estimates(model, seed, *, joint_noise=0.0, angle_noise=0.0, beta_noise=0.0):
    """Return a true posed body, and the arguments of `fit_body` with Gaussian errors."""
    rng = np.random.default_rng(seed)
    betas = rng.choice(Population.from_model(BUILTIN_MODEL, model).betas)
    rotvecs = rng.normal(0, 0.4, (FRAME_COUNT, 22, 3))
    rotvecs[:, 0] = Rotation.random(FRAME_COUNT, rng=rng).as_rotvec()
    truth = model.apply_shape(betas).apply_pose(rotvecs, rng.uniform(-20, 20, (FRAME_COUNT, 3)))
    errors = Rotation.from_rotvec(rng.normal(0, angle_noise, (FRAME_COUNT, 22, 3))).as_matrix()
    return truth, {
        "joints": truth.joints + rng.normal(0, joint_noise, truth.joints.shape),
        "global_rotations": errors @ truth.transforms[:, :22, :, :3],
        "betas": np.tile(betas + rng.normal(0, beta_noise, len(betas)), (FRAME_COUNT, 1)),
        "weights": np.ones((FRAME_COUNT, 24)),
        "offset": np.array([0, FRAME_COUNT]),
    }


def compute_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=-1)


def test_exact_estimates_give_the_true_mesh(model):
    truth, estimates = sample_estimates(model, seed=0)
    fit = fit_body(model, **estimates)
    betas = truth.shaped_body.betas
    trans = truth.joints[:, 0] - truth.shaped_body.joints[0]
    expected = model.vertices(truth.rotvecs, trans, betas)
    assert np.abs(model.vertices(fit.pose, fit.trans, fit.betas[0]) - expected).max() < 1e-4


@pytest.mark.parametrize("frames_per_sequence", [1, FRAME_COUNT])
@pytest.mark.parametrize("seed", range(4))
def test_fit_reduces_the_error_of_noisy_joints(model, seed, frames_per_sequence):
    truth, estimates = sample_estimates(
        model, seed, joint_noise=0.02, angle_noise=0.2, beta_noise=0.5
    )
    estimates["offset"] = np.arange(0, FRAME_COUNT + 1, frames_per_sequence)
    fit = fit_body(model, **estimates)
    errors = compute_errors(fit.joints, truth.joints)
    input_errors = compute_errors(estimates["joints"], truth.joints)
    assert errors.mean() < 0.85 * input_errors.mean()
    wrists_and_ankles = [7, 8, 20, 21]
    assert errors[:, wrists_and_ankles].mean() < input_errors[:, wrists_and_ankles].mean()
    first = slice(frames_per_sequence)
    expected = model.joints(fit.pose[first], fit.trans[first], fit.betas[0])
    np.testing.assert_allclose(fit.joints[first], expected, atol=1e-5)


def test_bone_lengths_correct_a_wrong_shape(model):
    truth, estimates = sample_estimates(model, seed=1)
    estimates["betas"] += 0.5
    fit = fit_body(model, **estimates)
    given_error, fitted_error = (
        abs(
            compute_leg_lengths(model.compute_rest_joints(betas[0]))
            - truth.shaped_body.skeleton.leg_length
        )
        for betas in (estimates["betas"], fit.betas)
    )
    assert given_error > 0.03
    assert fitted_error < 0.005


def test_joint_with_zero_weight_does_not_displace_the_others(model):
    truth, estimates = sample_estimates(model, seed=2)
    estimates["joints"][:, 10] += 0.3
    estimates["weights"][:, 10] = 0
    errors = compute_errors(fit_body(model, **estimates).joints, truth.joints)
    assert np.delete(errors, 10, axis=1).mean() < 0.003


@pytest.mark.parametrize("scale", [0, 1, -1, 10])
def test_impossible_estimates_give_a_consistent_body_of_human_size(model, scale):
    _, estimates = sample_estimates(model, seed=3)
    rest_joints = model.compute_rest_joints(np.zeros(1))
    estimates["joints"][:] = scale * rest_joints
    estimates["betas"][:] = 0
    estimates["global_rotations"][:] = np.eye(3)
    fit = fit_body(model, **estimates)
    np.testing.assert_allclose(
        model.joints(fit.pose, fit.trans, fit.betas[0]), fit.joints, atol=1e-4
    )
    assert 0.7 < np.ptp(model.vertices(np.zeros(72), betas=fit.betas[0])[:, 1]) < 2.5


def test_nan_frames_and_empty_sequences_do_not_affect_the_others(model):
    truth, estimates = sample_estimates(model, seed=4)
    estimates["joints"][[0, 5]] = np.nan
    estimates["offset"] = np.array([0, 1, 1, FRAME_COUNT, FRAME_COUNT])
    fit = fit_body(model, **estimates)
    is_nan = np.isnan(fit.pose).any(axis=1)
    assert np.flatnonzero(is_nan).tolist() == [0, 5]
    assert not fit.betas[[0, 1, 3]].any()
    assert compute_errors(fit.joints, truth.joints)[~is_nan].max() < 1e-4

    estimates["joints"][:] = np.nan
    assert np.isnan(fit_body(model, **estimates).trans).all()

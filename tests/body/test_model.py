"""`BodyModel.joints`, and the pose shapes that the body accepts."""

import numpy as np
import pytest
from support.makers import make_model_arrays, pose_with_smplx

import lidarsynth


def test_joints_agree_with_smplx_for_every_pose_shape():
    body = lidarsynth.load_body()
    rng = np.random.default_rng(0)
    pose = rng.normal(0, 0.4, (5, 24, 3))
    trans = rng.normal(0, 2, (5, 3))
    betas = rng.normal(0, 1, body.beta_count)
    vertices, joints = pose_with_smplx(make_model_arrays(), pose.reshape(5, 72), trans, betas)
    np.testing.assert_allclose(body.joints(pose, trans, betas), joints, atol=1e-5)
    np.testing.assert_allclose(body.joints(pose.reshape(5, 72), trans, betas), joints, atol=1e-5)
    np.testing.assert_allclose(body.joints(pose[1], trans[1], betas), joints[1], atol=1e-5)
    np.testing.assert_allclose(body.vertices(pose, trans, betas), vertices, atol=1e-5)
    np.testing.assert_allclose(body.vertices(pose[1], trans[1], betas), vertices[1], atol=1e-5)


@pytest.mark.parametrize("shape", [(), (5, 3), (5, 23, 3), (2, 5, 24, 3), (5, 24, 4)])
def test_other_pose_shapes_are_rejected(shape):
    with pytest.raises(lidarsynth.LidarsynthError, match="does not fit"):
        lidarsynth.load_body().joints(np.zeros(shape))


def test_each_frame_can_have_its_own_betas():
    model = lidarsynth.load_body()
    rng = np.random.default_rng(0)
    pose, trans = rng.normal(0, 0.3, (3, 72)), rng.normal(size=(3, 3))
    betas = rng.normal(size=(2, 16))[[0, 0, 1]]
    expected = [model.vertices(*frame) for frame in zip(pose, trans, betas, strict=True)]
    np.testing.assert_allclose(model.vertices(pose, trans, betas), expected, atol=1e-6)


def test_map_coordinates_keep_their_precision():
    model = lidarsynth.load_body()
    trans = np.array([4e5 + 0.123, 5e6 + 0.456, 30])
    for compute in (model.vertices, model.joints):
        assert compute(np.zeros(72)).dtype == np.float32
        np.testing.assert_allclose(
            compute(np.zeros(72), trans) - trans, compute(np.zeros(72)), atol=1e-6
        )

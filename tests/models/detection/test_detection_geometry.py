"""Ground, voxels, proposals and crops, against exact geometry and brute-force searches."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support.sweeps import cast_sweep

from lidarsynth.models.detection.crops import (
    CROP_RADIUS,
    ViewFrames,
    list_crop_voxels,
    sample_crops,
)
from lidarsynth.models.detection.ground import estimate_ground, estimate_levelling
from lidarsynth.models.detection.proposals import find_proposals
from lidarsynth.models.detection.voxels import GROUND_CLEARANCE, build_voxel_grid


@pytest.mark.parametrize(
    ("sensor_height", "slope", "ceiling", "tilt_deg"),
    [(1.7, 0, None, 0), (0.3, 0, None, 5), (2, 0.1, None, 0), (6, 0, None, 35), (1.2, 0, 2.5, 12)],
)
def test_heights_are_distances_from_the_ground(sensor_height, slope, ceiling, tilt_deg):
    cylinders = [(6, 1, 0.25, 1.8), (-4, 3, 1.5, 1.4)]
    xyz, _ = cast_sweep(
        sensor_height=sensor_height, slope=slope, ceiling=ceiling, cylinders=cylinders
    )
    normal = np.array([-slope, 0, 1]) / np.hypot(slope, 1)
    expected = (xyz + np.array([0, 0, sensor_height])) @ normal
    tilt = Rotation.from_rotvec(np.radians(tilt_deg) * np.array([0.6, 0.8, 0]))
    tilted = tilt.apply(xyz).astype(np.float32)
    assert np.quantile(abs(estimate_ground(tilted).heights - expected), 0.99) < 0.06
    np.testing.assert_allclose(estimate_levelling(tilted)[2], tilt.apply(normal), atol=0.01)


def test_ground_follows_hills_and_ignores_reflections_below_it():
    rng = np.random.default_rng(0)
    xy = rng.uniform(-30, 30, (30_000, 2))
    hills = np.column_stack([xy, 0.5 * np.sin(xy[:, 0] / 6) * np.cos(xy[:, 1] / 8) - 1.8])
    reflections = hills[:200] - np.outer(rng.uniform(0.8, 3, 200), [0, 0, 1])
    heights = estimate_ground(np.concatenate([hills, reflections], dtype=np.float32)).heights
    assert np.nanquantile(abs(heights[: len(hills)]), 0.97) < GROUND_CLEARANCE


def test_touching_cylinders_each_get_a_proposal():
    cylinders = [(6, 0.45 * index, 0.22, 1.7) for index in range(-3, 4)]
    xyz, _ = cast_sweep(cylinders=cylinders)
    proposals = find_proposals(build_voxel_grid(xyz))
    centres = np.array(cylinders)[:, :2]
    distances, nearest = KDTree(centres).query(proposals.xy)
    assert set(nearest) == set(range(len(cylinders)))
    assert distances.max() < 0.35


@pytest.fixture(params=range(3))
def random_grid(request):
    rng = np.random.default_rng(request.param)
    blobs = rng.uniform([-9, -9, -1], [9, 9, 0], (20, 1, 3)) + rng.normal(0, 0.3, (20, 400, 3))
    xyz = np.concatenate([cast_sweep(beam_count=16)[0], *blobs], dtype=np.float32)
    xyz[::97] = rng.choice([np.nan, np.inf, -np.inf, 1e30, 80, -80, 0], xyz[::97].shape)
    return build_voxel_grid(xyz)


def test_each_point_is_near_the_point_of_its_voxel(random_grid):
    has_voxel = random_grid.voxel_index >= 0
    voxel_points = random_grid.points[random_grid.voxel_index[has_voxel]]
    assert abs(voxel_points[:, :2] - random_grid.ground.xyz[has_voxel, :2]).max() <= 0.0626
    assert abs(voxel_points[:, 3] - random_grid.ground.heights[has_voxel]).max() <= 0.0626
    assert has_voxel.mean() > 0.9
    assert len(random_grid.points) < has_voxel.sum()


def test_descriptors_count_the_voxels_within_a_metre(random_grid):
    proposals = find_proposals(random_grid)
    tree = KDTree(random_grid.points[random_grid.points[:, 3] >= GROUND_CLEARANCE, :2])
    counts = np.expm1(proposals.descriptors[:, :-3]).sum(axis=1)
    # Voxels are counted by pillars, whose diagonal is 0.18 m.
    assert (counts > tree.query_ball_point(proposals.xy, 0.82, return_length=True) - 0.1).all()
    assert (counts < tree.query_ball_point(proposals.xy, 1.18, return_length=True) + 0.1).all()


def test_crops_hold_distinct_voxels_of_their_cylinder(random_grid):
    xy = find_proposals(random_grid).xy[::5].copy()
    frames = ViewFrames.from_positions(random_grid, xy)
    crops = sample_crops(random_grid, frames, 64)
    frame_indices, voxel_indices, offsets = list_crop_voxels(random_grid, frames)
    expected = KDTree(random_grid.points[:, :2]).query_ball_point(xy, CROP_RADIUS)
    for index, expected_voxels in enumerate(expected):
        assert set(voxel_indices[frame_indices == index]) == set(expected_voxels)
        sampled = crops.voxel_index[index, crops.mask[index]]
        assert len(set(sampled) & set(expected_voxels)) == len(sampled)
    # The sensor is on each view frame's -x axis, so ranges are preserved.
    ranges = np.hypot(offsets[:, 0] + np.hypot(*xy.T)[frame_indices], offsets[:, 1])
    np.testing.assert_allclose(
        ranges, np.hypot(*random_grid.points[voxel_indices, :2].T), atol=1e-4
    )
    restored = frames.convert_from_view(crops.xyz)
    np.testing.assert_allclose(restored, random_grid.points[crops.voxel_index, :3], atol=1e-4)

"""Crowds are tested on their meshes, with Embree."""

from collections import Counter

import numpy as np
import pytest
from support.crowds import (
    EmbreeMesh,
    compute_joints,
    compute_pelvis_distances,
    compute_person_mesh,
    compute_sensor_positions,
    find_intersecting_pairs,
    measure_ground_gap,
    sample_layouts,
    write_room,
)

from lidarsynth.errors import LidarsynthError

DISTANCE = (2, 12)


@pytest.fixture(scope="module")
def dense_layouts():
    """A street seen from a moving sensor, and a square with seats near a fixed one."""
    settings = {
        "people": (45, 45),
        "frames": 24,
        "distance": DISTANCE,
        "props": {"probability": 0.6},
        "crowd": {"weights": {"cycle": 8, "wheelchair": 8, "lie": 8, "seated": 12}},
    }
    moving_mount = {"moving": 1, "speed": 1.5}
    return [
        *sample_layouts(environment="street", mount=moving_mount, **settings),
        *sample_layouts(environment="square", seed=3, **settings),
    ]


@pytest.fixture(scope="module")
def sampled_frames(dense_layouts):
    """Each layout with the meshes of its people, in its first, middle and last frames."""
    return [
        (layout, frame, [compute_person_mesh(body, frame) for body in layout.bodies])
        for layout in dense_layouts
        for frame in (0, layout.frame_count // 2, layout.frame_count - 1)
    ]


def is_on_environment_seat(body):
    return body.action == "seated" and not body.supports


def compute_facing_directions(joints):
    """Return the unit direction that each person's hips face, from (people, 24, 3) joints."""
    left = joints[:, 1, :2] - joints[:, 2, :2]
    return left[:, ::-1] * (1, -1) / np.linalg.norm(left, axis=1, keepdims=True)


def find_nearest_neighbours(joints):
    """Return each person's nearest neighbour, and their distance, from (people, 24, 3) joints."""
    distances = np.linalg.norm(joints[:, None, 0, :2] - joints[:, 0, :2], axis=-1)
    np.fill_diagonal(distances, np.inf)
    return distances.argmin(axis=1), distances.min(axis=1)


def test_the_intersection_test_detects_overlapping_people(sampled_frames):
    vertices, faces = sampled_frames[0][2][0]
    pairs, _ = find_intersecting_pairs([(vertices, faces), (vertices + 0.05, faces)])
    assert pairs == [(0, 1)]


def test_people_and_their_objects_do_not_intersect(sampled_frames):
    results = [find_intersecting_pairs(meshes) for _, _, meshes in sampled_frames]
    assert [pairs for pairs, _ in results if pairs] == []
    assert sum(candidate_count for _, candidate_count in results) > 0


def test_people_clear_the_scenery_and_touch_the_ground(dense_layouts, sampled_frames):
    meshes_by_layout = {
        layout: [EmbreeMesh.from_environment(layout, is_ground=flag) for flag in (True, False)]
        for layout in dense_layouts
    }
    for layout, _, meshes in sampled_frames:
        ground, scenery = meshes_by_layout[layout]
        for body, (vertices, faces) in zip(layout.bodies, meshes, strict=True):
            gap = measure_ground_gap(ground, vertices)
            assert gap > -0.05, body.action
            if is_on_environment_seat(body):
                continue
            assert len(scenery.find_crossings(vertices, faces)) == 0, body.action
            if body.action in ("walk", "stand", "lie", "cycle", "wheelchair"):
                assert gap < 0.03, body.action


def test_seated_people_are_on_seats(dense_layouts):
    heights = []
    for layout in dense_layouts:
        scenery = EmbreeMesh.from_environment(layout, is_ground=False)
        pelvis = compute_joints(layout)[:, 0, 0]
        is_seated = [is_on_environment_seat(body) for body in layout.bodies]
        heights += scenery.cast_rays(pelvis[is_seated], np.array([0, 0, -1])).tolist()
    assert len(heights) > 0
    assert min(heights) > 0.05
    assert max(heights) < 0.25


def test_every_pelvis_is_within_the_distance_bounds(dense_layouts):
    for layout in dense_layouts:
        distances = compute_pelvis_distances(layout)
        assert distances.shape == (45, layout.frame_count)
        assert distances.min() >= DISTANCE[0]
        assert distances.max() <= DISTANCE[1]


def test_a_moving_sensor_follows_the_ground_and_avoids_people():
    mount = {"moving": 1, "speed": 1.5, "height": 1.2}
    (layout,) = sample_layouts(
        people=(25, 25), frames=16, environment="park", distance=(0.1, 5), mount=mount
    )
    positions = compute_sensor_positions(layout)
    assert np.linalg.norm(positions[-1]) == pytest.approx(1.5 * 1.5, abs=0.1)
    ground = EmbreeMesh.from_environment(layout, is_ground=True)
    assert ground.cast_rays(positions, np.array([0, 0, -1])) == pytest.approx(1.2, abs=0.03)
    assert (
        np.linalg.norm((compute_joints(layout) - positions[:, None])[..., :2], axis=-1).min() > 0.3
    )


def test_a_narrow_sensor_has_its_people_in_view():
    (layout,) = sample_layouts(
        people=(12, 12), frames=16, environment="square", sensor="mid-40", columns=None
    )
    pelvis = compute_joints(layout)[:, :, 0]
    bearings_deg = np.degrees(np.arctan2(pelvis[..., 1], pelvis[..., 0]))
    assert np.mean(np.abs(bearings_deg) < 38.4 / 2 + 2) > 0.9


@pytest.mark.parametrize("groups", [0, 1])
def test_groups_walk_side_by_side(groups):
    (layout,) = sample_layouts(
        people=(12, 12), frames=30, environment="square", actions="walk", crowd={"groups": groups}
    )
    joints = compute_joints(layout)
    neighbours, _ = find_nearest_neighbours(joints[:, 0])
    distances = np.linalg.norm(joints[:, :, 0] - joints[neighbours, :, 0], axis=-1)
    companion_count = np.count_nonzero(distances.max(axis=1) < 1.3)
    assert companion_count >= 10 if groups else companion_count == 0
    assert np.linalg.norm(joints[:, -1, 0] - joints[:, 0, 0], axis=-1).min() > 2


@pytest.mark.parametrize("queues", [0, 1])
def test_standing_groups_form_circles_or_queues(queues):
    crowd = {"groups": 1, "queues": queues}
    (layout,) = sample_layouts(
        people=(14, 14), frames=4, environment="square", actions="stand", crowd=crowd
    )
    joints = compute_joints(layout)[:, 0]
    neighbours, distances = find_nearest_neighbours(joints)
    facing = compute_facing_directions(joints)
    alignment = np.vecdot(facing, facing[neighbours])
    assert 0.55 < np.median(distances) < 1.3
    if queues:
        assert np.median(alignment) > 0.9
    else:
        offsets = joints[neighbours, 0, :2] - joints[:, 0, :2]
        assert np.median(np.vecdot(facing, offsets) / distances) > 0.4
        assert np.median(alignment) < 0.5


def test_weights_select_the_actions(dense_layouts):
    counts = Counter(body.action for layout in dense_layouts for body in layout.bodies)
    assert counts["walk"] + counts["stand"] > counts.total() / 2
    assert {"cycle", "wheelchair", "lie", "seated"} <= counts.keys()


def test_an_exact_distance_shortens_the_sequences():
    layouts = sample_layouts(
        people=(3, 3), frames=3, environment="park", distance=(8, 8), actions=["walk", "lie"]
    )
    assert sum(layout.frame_count for layout in layouts) == 3
    for layout in layouts:
        assert compute_pelvis_distances(layout) == pytest.approx(8, abs=1e-5)


def test_a_room_is_filled_to_its_stated_capacity(tmp_path):
    settings = {"environment": write_room(tmp_path / "room.obj", 6), "distance": (0.5, 9)}
    with pytest.raises(LidarsynthError, match="has room for") as error:
        sample_layouts(people=(200, 200), **settings)
    capacity = int(str(error.value).split("has room for ")[1].split()[0])
    assert 10 < capacity < 6 * 6 / 0.5
    for layout in sample_layouts(people=(capacity, capacity), frames=2, **settings):
        meshes = [compute_person_mesh(body, 0) for body in layout.bodies]
        assert len(meshes) == capacity
        assert find_intersecting_pairs(meshes)[0] == []
        assert max(np.abs(vertices[:, :2]).max() for vertices, _ in meshes) < 3

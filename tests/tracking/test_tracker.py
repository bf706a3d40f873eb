"""The tracker, on scripted detections whose identities are known."""

from dataclasses import replace

import numpy as np
import pytest

from lidarsynth.geometry.transforms import invert_transform, make_transform, make_z_rotation
from lidarsynth.shards.records import Points
from lidarsynth.tracking.checkpoints import read_checkpoint, write_checkpoint
from lidarsynth.tracking.geometry import transform_boxes
from lidarsynth.tracking.odometry import Odometry, find_landmarks, update_odometry
from lidarsynth.tracking.records import Observation, People
from lidarsynth.tracking.tracker import LOOKAHEAD, TrackPolicy, track_sweeps

POLICY = TrackPolicy(min_score=0.5)


def create_observations(sweeps, times=None):
    """Convert each sweep's list of (x, y, score) to an observation without points."""
    observations = []
    for index, detections in enumerate(sweeps):
        boxes = [(x, y, -1, 0.5, 0.6, 1.7, 0) for x, y, _ in detections]
        people = People(
            boxes=np.reshape(boxes, (-1, 7)).astype(float),
            scores=np.array([score for *_, score in detections], np.float32),
            point_indices=[np.empty(0, np.int64)] * len(boxes),
        )
        observation = Observation(
            index=index,
            recording_index=0,
            time=index / 10 if times is None else times[index],
            points=Points(np.empty((0, 3), np.float32)),
            scene_from_sensor=np.eye(4),
            people=people,
        )
        observations.append(observation)
    return observations


def run_tracker(observations, policy=POLICY, state=None):
    return [sweep.observation.people for sweep in track_sweeps(observations, policy, state)]


def list_ids(sweeps, **options):
    return [people.ids.tolist() for people in run_tracker(create_observations(sweeps), **options)]


def create_street(seed):
    """Return (N, 3) points on two walls with recesses, on poles, and on the ground."""
    rng = np.random.default_rng(seed)
    x = np.arange(-60, 60, 0.1)
    walls = [
        np.c_[x, side * (9 + rng.integers(4, size=len(x) // 40).repeat(40))] for side in (1, -1)
    ]
    xy = np.concatenate([*walls, rng.uniform((-60, -8), (60, 8), (60, 2))])
    vertical = np.c_[xy.repeat(4, axis=0), np.tile([-1.0, -0.4, 0.2, 0.8], len(xy))]
    ground = np.c_[rng.uniform(-40, 40, (3000, 2)), np.full(3000, -1.8)]
    return np.concatenate([vertical, ground])


def observe_landmarks(world_xyz, world_from_sensor):
    xyz = (world_xyz - world_from_sensor[:3, 3]) @ world_from_sensor[:3, :3]
    return find_landmarks(xyz.astype(np.float32), np.zeros(len(xyz), bool))


def create_drive(sweep_count=30):
    """Return a row of people 0.8 m apart, seen without poses from a car that turns at 10 m/s."""
    street = create_street(0)
    row = [(15 + 0.8 * person, 4, 0.9) for person in range(6)]
    sweeps = [row[:2] + row[3:] if 10 <= index < 18 else row for index in range(sweep_count)]
    observations = []
    for index, observation in enumerate(create_observations(sweeps)):
        pose = make_transform(make_z_rotation(0.03 * index), np.array([index, 0.0, 0]))
        boxes = transform_boxes(observation.people.boxes, invert_transform(pose))
        people = replace(observation.people, boxes=boxes)
        landmarks = observe_landmarks(street, pose)
        observations.append(replace(observation, people=people, landmarks=landmarks))
    return observations


def test_people_keep_their_ids_when_their_paths_cross():
    sweeps = [[(0.15 * i, 5, 0.9), (3 - 0.15 * i, 5.3, 0.9)][:: (-1) ** i] for i in range(21)]
    for people in run_tracker(create_observations(sweeps)):
        assert people.ids.tolist() == [0, 1]
        assert people.boxes[:, 1].tolist() == [5, 5.3]


def test_a_hidden_person_keeps_their_id_and_gets_interpolated_boxes():
    sweeps = [[] if 10 <= i < 25 else [(0.14 * i, 5, 0.9)] for i in range(30)]
    for index, people in enumerate(run_tracker(create_observations(sweeps))):
        assert people.ids.tolist() == [0]
        assert people.boxes[0, 0] == pytest.approx(0.14 * index)
        assert (people.scores[0] == 0) == (10 <= index < 25)


@pytest.mark.parametrize("gap", [LOOKAHEAD, LOOKAHEAD + 1])
def test_a_gap_is_filled_wholly_or_not_at_all(gap):
    sweeps = [[(3, 5, 0.9)]] * 5 + [[]] * gap + [[(3, 5, 0.9)]] * 5
    expected_gap = [[0] if gap <= LOOKAHEAD else []] * gap
    assert list_ids(sweeps) == [[0]] * 5 + expected_gap + [[0]] * 5


def test_a_person_who_returns_after_the_timeout_gets_a_new_id():
    ids = list_ids([[(3, 5, 0.9)]] * 5 + [[]] * 35 + [[(3, 5, 0.9)]] * 5)
    assert ids == [[0]] * 5 + [[]] * 35 + [[1]] * 5


def test_dropped_sweeps_are_bridged_by_their_timestamps():
    times = [0, 0.1, 0.2, 0.3, 0.4, 0.9, 1.0, 1.1]
    # Half a second later, the follower is exactly where the leader was.
    sweeps = [[(3 * time, 5, 0.9), (3 * time - 1.5, 5, 0.9)] for time in times]
    for time, people in zip(times, run_tracker(create_observations(sweeps, times)), strict=True):
        assert people.ids.tolist() == [0, 1]
        assert people.boxes[0, 0] == pytest.approx(3 * time)


def test_weak_detections_continue_a_track_but_start_none():
    sweeps = [[(0.1 * i, 5, 0.2 if 8 <= i < 16 else 0.9), (9, 9, 0.3)] for i in range(24)]
    results = run_tracker(create_observations(sweeps))
    assert [people.ids.tolist() for people in results] == [[0]] * 24
    assert results[10].scores[0] == pytest.approx(0.2)


def test_a_stationary_track_needs_a_higher_score_than_a_moving_one():
    sweeps = [[(0.14 * i, 5, 0.45), (9, 9, 0.6), (12, 9, 0.8)] for i in range(30)]
    for people in run_tracker(create_observations(sweeps)):
        np.testing.assert_allclose(people.scores, [0.45, 0.8])


@pytest.mark.parametrize("false_index", [0, 5, 11])
def test_a_false_detection_in_one_sweep_is_dropped(false_index):
    sweeps = [[(3, 5, 0.9), (9, 9, 0.99)][: 1 + (i == false_index)] for i in range(12)]
    assert list_ids(sweeps) == [[0]] * 12


def test_the_users_isolated_box_is_kept():
    sweeps = [[], [(9, 9, 0.9), (3, 3, 0.2)], [], [], [], []]
    policy = replace(POLICY, keeps_isolated_detections=True)
    assert list_ids(sweeps, policy=policy) == [[], [0], [], [], [], []]


def test_a_single_sweep_keeps_its_confident_detections():
    assert list_ids([[(3, 5, 0.9), (6, 5, 0.5), (9, 9, 0.4)]]) == [[0, 1]]


def test_unrelated_sweeps_are_tracked_separately():
    observations = [
        replace(observation, landmarks=np.random.default_rng(index).uniform(-30, 30, (400, 2)))
        for index, observation in enumerate(create_observations([[(3, 5, 0.9)]] * 3))
    ]
    assert [people.ids.tolist() for people in run_tracker(observations)] == [[0], [1], [2]]


@pytest.mark.parametrize("motion", [(0, 0, 0), (0.15, 0, 0.02), (2.8, -0.4, -0.1)])
def test_odometry_recovers_the_sensors_motion(motion):
    street = create_street(1)
    pose = make_transform(make_z_rotation(motion[2]), np.array([*motion[:2], 0.0]))
    first = Odometry(landmarks=observe_landmarks(street, np.eye(4)))
    second = update_odometry(first, observe_landmarks(street, pose), 0.1)
    np.testing.assert_allclose(second.fixed_from_scene[:2, 3], motion[:2], atol=0.05)
    np.testing.assert_allclose(second.fixed_from_scene[:3, :3], pose[:3, :3], atol=0.003)


def test_ids_are_stable_from_a_fast_sensor_without_poses():
    for index, people in enumerate(run_tracker(create_drive())):
        pose = make_transform(make_z_rotation(0.03 * index), np.array([index, 0.0, 0]))
        assert people.ids.tolist() == list(range(6))
        expected = np.c_[15 + 0.8 * np.arange(6), np.full(6, 4)]
        np.testing.assert_allclose(transform_boxes(people.boxes, pose)[:, :2], expected, atol=0.1)


@pytest.mark.parametrize("start", [1, 13])
def test_a_checkpoint_resumes_exactly(tmp_path, start):
    observations = create_drive()
    expected = list(track_sweeps(observations, POLICY))
    write_checkpoint(tmp_path / "state.json", expected[start].previous_state)
    actual = run_tracker(observations[start:], state=read_checkpoint(tmp_path / "state.json"))
    for people, sweep in zip(actual, expected[start:], strict=True):
        np.testing.assert_array_equal(people.ids, sweep.observation.people.ids)
        np.testing.assert_array_equal(people.boxes, sweep.observation.people.boxes)

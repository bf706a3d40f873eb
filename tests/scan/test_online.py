"""Fresh scans: crowds, the mixture, the motion pool, and people who are close to the sensor."""

import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from support.bvh_files import write_bvh
from support.crowds import write_room

import lidarsynth
from lidarsynth.body.parts import OFF_BODY
from lidarsynth.config.crop import Cropping
from lidarsynth.errors import LidarsynthError
from lidarsynth.motion.sources import create_subject_source
from lidarsynth.scan.online_motions import POOL_SIZE, SourcePool
from lidarsynth.scan.online_scenes import crop_people
from lidarsynth.shards.semantic import Semantic
from lidarsynth.shards.splits import get_subject_split
from lidarsynth.workflows.online import create_online_scanner

SENSOR = {"sensor": "vlp-16", "columns": 360, "distance": (2, 5), "clip_frames": 2}
CROWD = SENSOR | {"people": (3, 5), "environment": "square"}


def scan_sequences(overrides, count, split="train", **options):
    scanner = create_online_scanner(overrides, frames=2, needs_flow=True, **options)
    return list(islice(scanner.iterate_sequences(split, 0), count))


def test_crops_label_only_their_own_person_and_have_its_parameters():
    body = lidarsynth.load_body()
    crops = scan_sequences(CROWD | {"crop": {"margin": 3.0}}, 8)
    for crop in crops:
        points = crop.points
        assert (points.joint[points.instance != 0] == OFF_BODY).all()
        assert len(points.flow) == len(points)
        assert crop.info.body
        for frame in crop:
            expected_joints = body.joints(frame.pose, frame.trans, crop.info.betas)
            np.testing.assert_allclose(frame.joints, expected_joints, atol=0.03)
            body_xyz = frame.points.xyz[frame.points.joint != OFF_BODY]
            distances = np.linalg.norm(body_xyz[:, None] - frame.joints, axis=2).min(axis=1)
            assert (distances < 0.5).all()
    assert any((crop.points.instance > 0).any() for crop in crops)
    assert any((crop.points.semantic == Semantic.GROUND).any() for crop in crops)


def test_crops_in_memory_equal_those_of_the_crop_command(tmp_path):
    scenes = lidarsynth.build_flow(tmp_path / "scenes", frames=2, **CROWD)
    expected_crops = lidarsynth.crop(scenes.path, tmp_path / "crops").sequences
    actual_crops = crop_people(scenes.sequences[0], Cropping(), len(scenes.part_names) - 1)
    assert len(actual_crops) >= 2
    for actual, expected in zip(actual_crops, expected_crops, strict=True):
        np.testing.assert_equal(actual.offset, expected.offset)
        np.testing.assert_equal(actual.points.get_columns(), expected.points.get_columns())
        np.testing.assert_equal(actual.frames.get_columns(), expected.frames.get_columns())


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"crop": {"margin": 1.0}, "beam": {"returns": "dual"}},
        {"sensor": "mid-40", "columns": None},
    ],
)
def test_omitting_distant_scenery_does_not_change_the_crops(changes):
    overrides = CROWD | {"distance": (4, 9), "intensity": True} | changes
    (scene,) = scan_sequences(overrides, 1, whole_sweeps=True)
    expected_crops = crop_people(scene, Cropping(**changes.get("crop", {})), noise_label=9)
    assert expected_crops
    actual_crops = scan_sequences(overrides, len(expected_crops))
    for actual, expected in zip(actual_crops, expected_crops, strict=True):
        np.testing.assert_equal(actual.points.get_columns(), expected.points.get_columns())


@pytest.mark.parametrize("split", ["train", "val", "all"])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_every_person_of_a_scene_is_in_the_requested_split(tmp_path, split, is_recorded):
    overrides = CROWD | {"environment": write_room(tmp_path / "room.obj", 12)}
    if is_recorded:
        for subject in (1, 2, 3, 6):
            write_bvh(tmp_path / "motions" / f"{subject:02d}_01.bvh")
        overrides["bvh"] = tmp_path / "motions"
    for scene in scan_sequences(overrides, 3, split, whole_sweeps=True):
        assert len(scene) == 2
        assert 3 <= scene.instance_offset[1] <= 5
        assert split in (scene.info.split, "all")
        assert set(map(get_subject_split, scene.instances.subject)) == {scene.info.split}


def test_a_crowd_entry_gives_its_share_of_the_sequences():
    common = SENSOR | {"views": 2, "mix": [{"share": 1}, CROWD | {"share": 1}]}
    scanner = create_online_scanner(common, frames=2, needs_flow=False)
    sequences = list(islice(scanner.iterate_sequences("train", 0, clips_per_body=1), 80))
    # 40 steps: the standard deviation of the fraction is 0.08.
    assert np.mean([bool(item.info.scene) for item in sequences]) == pytest.approx(0.5, abs=0.2)


def test_crops_and_single_people_have_the_same_keys():
    mix = [{"clean": True}, CROWD]
    items = list(islice(lidarsynth.fresh_dataset(2, points=8, mix=mix, **SENSOR | {"views": 1}), 8))
    assert len({frozenset(item) for item in items}) == 1


def test_a_pickled_scanner_gives_the_same_crops():
    scanner = create_online_scanner(CROWD, frames=2, needs_flow=False)
    expected = next(scanner.iterate_sequences("train", 5))
    actual = next(pickle.loads(pickle.dumps(scanner)).iterate_sequences("train", 5))
    np.testing.assert_equal(actual.points.xyz, expected.points.xyz)


@pytest.mark.parametrize(
    ("overrides", "whole_sweeps", "expected_message"),
    [
        (SENSOR, True, "need `people`"),
        (CROWD | {"views": 2}, True, "do not support --views"),
        (CROWD | {"imu": True}, False, "do not support --imu"),
        (CROWD | {"people": 0}, False, "nobody to crop"),
        (CROWD | {"crop": {"margin": -1}}, False, "margin"),
        (CROWD | {"clip_frames": 1}, False, "raise clip_frames"),
    ],
)
def test_invalid_crowd_entries_are_refused(tmp_path, overrides, whole_sweeps, expected_message):
    if "people" in overrides:
        overrides = overrides | {"environment": write_room(tmp_path / "room.obj", 12)}
    with pytest.raises(LidarsynthError, match=expected_message):
        scan_sequences(overrides, 1, whole_sweeps=whole_sweeps)


def test_the_pool_samples_in_proportion_to_duration():
    durations = [1.0, 3.0, 6.0]
    pool = SourcePool(
        [create_subject_source(0, "walk", duration=duration, variation=0) for duration in durations]
    )
    rng = np.random.default_rng(0)
    sample_count = 500 * POOL_SIZE
    counts = Counter(pool.sample_source(rng).end for _ in range(sample_count))
    actual = [counts[duration] / sample_count for duration in durations]
    np.testing.assert_allclose(actual, [0.1, 0.3, 0.6], atol=0.025)

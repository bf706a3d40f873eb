"""`detect_people` with the shipped weights, and `train` and `eval` for the detector."""

import json

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from support.paths import REPOSITORY_ROOT
from support.sweeps import cast_sweep
from support.training import read_run_file, train_tiny_model

import lidarsynth
from lidarsynth.errors import LidarsynthError
from lidarsynth.models.detection.examples import LabelledSweep
from lidarsynth.models.detection.scoring import compute_average_precision, match_detections

SCENE_SETTINGS = {"people": (8, 8), "sensor": "hdl-32e", "distance": (3, 10), "environment": "hall"}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """One sweep each of train, val and test."""
    return lidarsynth.scan_motions(
        tmp_path_factory.mktemp("detect") / "scenes",
        frames=3,
        clip_frames=1,
        actions=["walk", "stand"],
        crowd={"groups": 1},
        workers=1,
        **SCENE_SETTINGS,
    )


@pytest.mark.parametrize("tilt_deg", [0, 25])
def test_people_in_groups_get_their_boxes_and_points(scenes, tilt_deg):
    sweep = LabelledSweep.from_frame(scenes.frames[1])
    tilt = Rotation.from_euler("y", tilt_deg, degrees=True)
    detections = lidarsynth.detect_people(tilt.apply(sweep.xyz))
    centres = tilt.inv().apply(detections.boxes[:, :3])
    people = np.flatnonzero(sweep.count_points() >= 60)
    distances, found = KDTree(centres).query(sweep.boxes[people, :3])
    assert len(people) >= 5
    assert distances.max() < 0.3
    assert len(detections) <= len(sweep.boxes) + 1
    assert np.median(abs(detections.boxes[found, 5] - sweep.boxes[people, 5])) < 0.1
    assert np.median(np.cos(2 * (detections.boxes[found, 6] - sweep.boxes[people, 6]))) > 0.7
    actual, expected = detections.instance == found[:, None], sweep.instance == people[:, None]
    assert (actual & expected).sum() / (actual | expected).sum() > 0.8


def test_lower_min_score_only_appends_detections(scenes):
    xyz = LabelledSweep.from_frame(scenes.frames[1]).xyz
    confident = lidarsynth.detect_people(xyz)
    everything = lidarsynth.detect_people(xyz, min_score=0)
    assert len(everything) > len(confident)
    assert (np.diff(everything.scores) <= 0).all()
    np.testing.assert_array_equal(everything.boxes[: len(confident)], confident.boxes)
    expected = np.where(everything.instance < len(confident), everything.instance, -1)
    np.testing.assert_array_equal(confident.instance, expected)


def test_missing_returns_and_further_columns_change_nothing(scenes):
    xyz = LabelledSweep.from_frame(scenes.frames[1]).xyz
    missing = np.repeat([[np.nan] * 3, [np.inf] * 3, [0] * 3], 500, axis=0)
    padded = np.pad(np.concatenate([xyz, missing]), [(0, 0), (0, 2)], constant_values=7)
    actual, expected = lidarsynth.detect_people(padded), lidarsynth.detect_people(xyz)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-4)
    assert (actual.instance[len(xyz) :] == -1).all()


def test_poles_trunks_and_bollards_are_not_people():
    sizes = [(0.05, 3), (0.1, 1.8), (0.15, 1), (0.2, 4), (0.3, 4), (0.25, 0.9)]
    cylinders = [(7 * np.cos(index), 7 * np.sin(index), *size) for index, size in enumerate(sizes)]
    assert not len(lidarsynth.detect_people(cast_sweep(cylinders=cylinders)[0]))


@pytest.mark.parametrize(
    "points",
    [
        [],
        np.empty((0, 3)),
        np.zeros((5, 3)),
        np.full((5, 3), np.nan),
        [[4, 0, -1]],
        cast_sweep()[0],
    ],
)
def test_sweep_without_people_is_an_empty_result(points):
    detections = lidarsynth.detect_people(points, min_score=0)
    assert detections.boxes.shape == (0, 7)
    assert detections.scores.shape == (0,)
    assert detections.instance.tolist() == [-1] * len(points)


@pytest.mark.parametrize(
    ("points", "options", "expected_message"),
    [
        (np.zeros((3, 2)), {}, r"shape \(3, 2\)"),
        ("sweep.pcd", {}, "not an array of numbers"),
        (np.zeros((3, 3)), {"min_score": 50}, "from 0 to 1"),
        (np.zeros((3, 3)), {"model": "hbseg"}, "Give a run of detector"),
        (1000 * cast_sweep()[0], {}, "metres"),
        (cast_sweep()[0] + np.float32([4e5, 5e6, 0]), {}, "sensor at the origin"),
    ],
)
def test_invalid_arguments_are_refused(points, options, expected_message):
    with pytest.raises(LidarsynthError, match=expected_message):
        lidarsynth.detect_people(points, **options)


def test_eval_reports_the_average_precision_of_detect_people(scenes, run_cli):
    output = run_cli("eval", "detector", "--data", scenes.path, "--split", "val", "--json").stdout
    sweep = LabelledSweep.from_frame(scenes.frames[1])
    is_target = sweep.count_points() >= 30
    boxes = lidarsynth.detect_people(sweep.xyz, min_score=0).boxes
    matches = match_detections(boxes, sweep.boxes, is_target)
    expected = compute_average_precision(
        matches.is_true_positive, matches.is_false_positive, is_target.sum()
    )
    scores = json.loads(output)
    assert scores["average_precision"] == pytest.approx(expected, abs=0.01)
    assert scores["targets"] == is_target.sum()


def test_training_on_scenes_lowers_the_loss(scenes, tmp_path):
    run = train_tiny_model("detector", tmp_path, scenes.path, steps=15, batch=1)
    losses = [loss for _, loss in read_run_file(run, "checkpoint")[1]["losses"]]
    assert np.mean(losses[-3:]) < 0.9 * np.mean(losses[:3])
    assert len(lidarsynth.detect_people(scenes.frames[1].points.xyz, run, min_score=0))


def test_training_on_fresh_scenes_scores_held_out_people(tmp_path):
    fresh = SCENE_SETTINGS | {"people": (2, 2), "sensor": "vlp-16", "clip_frames": 4}
    run = train_tiny_model("detector", tmp_path, fresh=fresh, validation_examples=2, echo=4)
    assert run.validation["targets"] > 0


def test_training_on_crops_names_the_command_that_scans_scenes(flow_dataset, tmp_path):
    with pytest.raises(LidarsynthError, match="scan --people"):
        train_tiny_model("detector", tmp_path, flow_dataset)


def test_example_of_the_model_card_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    card = (REPOSITORY_ROOT / "models/detector.md").read_text()
    names = {}
    exec(card.partition("```python\n")[2].partition("```")[0], names)
    assert len(names["first_person"]) > 30

"""`export --format csv`, read back with the standard library."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from support.scenes import PERSON_IDS, create_scene_sequence, write_scene_dataset
from support.training import make_gaussian_cloud, make_sequence, write_dataset

import lidarsynth
from lidarsynth.body.skeleton import JOINT_NAMES


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_columns(rows, names):
    return np.array([[float(row[name]) for name in names] for row in rows])


def test_the_tables_hold_every_box_and_joint_of_a_scene(tmp_path):
    scene = create_scene_sequence()
    source = '=SUM(A1), "é"'
    scene = replace(scene, info=replace(scene.info, source=source))
    dataset = write_scene_dataset(tmp_path / "scenes", [scene])
    lidarsynth.export(dataset.path, tmp_path / "out", "csv")

    tracks = read_rows(tmp_path / "out/tracks.csv")
    keys = [(frame, person_id) for frame in range(len(scene)) for person_id in PERSON_IDS]
    assert [(int(row["frame"]), int(row["track_id"])) for row in tracks] == keys
    assert {row["source"] for row in tracks} == {f"'{source}"}
    boxes = read_columns(tracks, ["x", "y", "z", "length", "width", "height", "yaw"])
    np.testing.assert_allclose(boxes, scene.instances.box, atol=1e-4)
    keypoints = read_rows(tmp_path / "out/keypoints.csv")
    assert [row["joint"] for row in keypoints] == list(JOINT_NAMES) * len(keys)
    joints = read_columns(keypoints, "xyz")
    np.testing.assert_allclose(joints, scene.instances.joints.reshape(-1, 3), atol=1e-4)


def test_a_single_person_has_keypoints_and_no_tracks(tmp_path, flow_dataset):
    lidarsynth.export(flow_dataset, tmp_path, "csv", sequences=[1])
    expected = lidarsynth.Dataset(flow_dataset).sequences[1].frames.joints.reshape(-1, 3)
    actual = read_columns(read_rows(tmp_path / "keypoints.csv"), "xyz")
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert not (tmp_path / "tracks.csv").exists()


def test_a_dataset_without_boxes_or_joints_is_refused(tmp_path):
    path = write_dataset(tmp_path / "clouds", [make_sequence([make_gaussian_cloud(50)])])
    with pytest.raises(lidarsynth.LidarsynthError, match="no boxes or joints"):
        lidarsynth.export(path, tmp_path / "out", "csv")

"""`eval` against keypoints: in an .npz file, or in a dataset without parts or rotations."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.training import write_dataset

import lidarsynth
from lidarsynth import JOINT_NAMES, PART_NAMES, LidarsynthError
from lidarsynth.importers.common import ROOT_RELATIVE
from lidarsynth.importers.keypoints import find_limb_joint
from lidarsynth.shards.records import Frames, Points
from lidarsynth.shards.writer import write_shard

LIMB_NAMES = ("shoulder", "elbow", "wrist", "knee", "ankle")
SEGMENTS = {"elbow": "arm", "wrist": "arm", "knee": "leg", "ankle": "lower leg"}


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    directory = tmp_path_factory.mktemp("walker") / "flow"
    return lidarsynth.build_flow(directory, frames=4, distance=9, rate=10, workers=1).sequences[0]


def save_keypoint_file(path, truth, **overrides):
    arrays = {
        "points": truth.points.xyz,
        "offsets": truth.offset,
        "keypoints": truth.frames.joints,
        "keypoint_names": JOINT_NAMES,
        "sequence": np.zeros(len(truth), int),
        "time": np.arange(len(truth)) / 10,
    } | overrides
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})
    return path


def compute_limb_error(truth, joints, frame_indices=range(4)):
    return 1000 * np.mean(
        [
            np.linalg.norm(joints[index, joint] - position)
            for index in frame_indices
            for joint, position in enumerate(truth[index].joints)
            if JOINT_NAMES[joint].endswith(LIMB_NAMES)
            and np.linalg.norm(truth[index].points.xyz - position, axis=1).min() < 0.15
        ]
    )


def compute_part_agreement(truth, parts):
    is_agreeing = []
    for frame, labels in zip(truth, parts, strict=True):
        for name, position in zip(JOINT_NAMES, frame.joints, strict=True):
            side, _, joint = name.partition("_")
            if joint in SEGMENTS:
                is_near = np.linalg.norm(frame.points.xyz - position, axis=1) < 0.08
                is_agreeing += [
                    PART_NAMES[label].startswith(side)
                    and PART_NAMES[label].endswith(SEGMENTS[joint])
                    for label in labels[is_near]
                ]
    return np.mean(is_agreeing)


@pytest.mark.parametrize("single_frames", [False, True])
def test_file_and_dataset_scores_equal_their_definitions(truth, tmp_path, single_frames):
    clouds = [frame.points.xyz for frame in truth]
    joints = lidarsynth.predict_pose(clouds, sequence=not single_frames).joints
    parts = lidarsynth.predict_parts(clouds, sequence=not single_frames)
    unlabelled = replace(
        truth, points=Points(truth.points.xyz), frames=Frames(joints=truth.frames.joints)
    )
    dataset = write_dataset(tmp_path / "joints", [unlabelled], part_names=())
    for data in (save_keypoint_file(tmp_path / "people.npz", truth), dataset):
        pose_scores, part_scores = (
            lidarsynth.evaluate(model, data, split="all", single_frames=single_frames)
            for model in ("pose", "hbseg")
        )
        assert pose_scores["limb_error_mm"] == pytest.approx(
            compute_limb_error(truth, joints), abs=0.1
        )
        assert part_scores["part_agreement"] == pytest.approx(compute_part_agreement(truth, parts))
        assert (pose_scores["scored"], part_scores["left_out"]) == (4, 0)


def test_order_names_units_and_map_coordinates_do_not_change_the_score(truth, tmp_path):
    expected = lidarsynth.evaluate("pose", save_keypoint_file(tmp_path / "clean.npz", truth))
    order = [2, 0, 3, 1]
    clouds = [truth[index].points.xyz for index in order]

    def convert_to_camera_axes(xyz):
        return 1000 * (xyz + np.array([4e5, 5e6, 0]))[..., [0, 2, 1]] * (1, -1, 1)

    path = save_keypoint_file(
        tmp_path / "kinect.npz",
        truth,
        points=convert_to_camera_axes(np.concatenate(clouds)),
        offsets=np.cumsum([0, *map(len, clouds)], dtype=np.uint32),
        keypoints=convert_to_camera_axes(truth.frames.joints[order, ::-1]),
        keypoint_names=[
            "".join(name.title().split("_")[::-1]).encode() for name in JOINT_NAMES[::-1]
        ],
        sequence=["take"] * 4,
        time=1.7e9 + np.array(order) / 10,
    )
    actual = lidarsynth.evaluate("pose", path, up="-y", unit="mm")
    assert actual["limb_error_mm"] == pytest.approx(expected["limb_error_mm"], abs=0.5)


def test_where_selects_the_scored_frames_but_all_are_read(run_cli, truth, tmp_path):
    path = save_keypoint_file(tmp_path / "people.npz", truth, error=[0.3, 0.05, 0.2, 0.1])
    arguments = ("eval", "pose", "--data", path, "--where", "error<=0.1")
    scores = json.loads(run_cli(*arguments, "--json").stdout)
    joints = lidarsynth.predict_pose([frame.points.xyz for frame in truth], sequence=True).joints
    assert scores["limb_error_mm"] == pytest.approx(
        compute_limb_error(truth, joints, (1, 3)), abs=0.1
    )
    assert (scores["scored"], scores["left_out"]) == (2, 0)
    assert f"{scores['limb_error_mm']:.1f}" in run_cli(*arguments).stdout
    assert "Part agreement by joint" in run_cli("eval", "hbseg", "--data", path).stdout


def test_root_relative_dataset_has_no_limb_error(truth, tmp_path):
    # With the points near the origin, root-relative joints have points within 15 cm.
    joints = truth.frames.joints
    centred = replace(
        truth,
        points=Points(truth.points.xyz - joints[0, 0]),
        frames=Frames(joints=joints - joints[:, :1]),
    )
    write_shard(
        tmp_path / "shard-00000.h5", [centred], (), settings={}, field_attributes=ROOT_RELATIVE
    )
    scores = lidarsynth.evaluate("pose", tmp_path, split="all")
    assert scores["mpjpe_mm"] < 150
    assert "limb_error" not in json.dumps(scores)
    with pytest.raises(LidarsynthError, match="has no points/part"):
        lidarsynth.evaluate("hbseg", tmp_path, split="all")


@pytest.mark.parametrize(
    ("overrides", "options", "expected_message"),
    [
        ({"offsets": None}, {}, "no array offsets"),
        ({"offsets": [0, 5, 3, 4, 9]}, {}, "ascend from 0"),
        ({"keypoints": np.zeros((4, 24, 2))}, {}, r"Save \(4, 24, 3\)"),
        ({"keypoints": np.full((4, 24, 3), 99)}, {}, "No true limb joint is near"),
        ({"keypoint_names": np.array(JOINT_NAMES, object)}, {}, "pickled"),
        ({"keypoint_names": list(map(str, range(24)))}, {}, "such as left_wrist"),
        ({"keypoint_names": ["LWrist", *JOINT_NAMES[1:]]}, {}, "for one joint"),
        ({"sequence": [0, 0]}, {}, "has sequence as"),
        ({"time": [0, 1, 1, 2]}, {}, "two clouds"),
        ({"time": [0, 100, 200, 300]}, {}, "in seconds"),
        ({}, {"unit": "mm"}, "too small"),
        ({}, {"where": {"tim": 1}}, "time"),
        ({}, {"where": {"time": "late"}}, "does not fit"),
        ({}, {"where": {"time>": 9}}, "No cloud"),
        ({}, {"split": "test"}, "Omit"),
        ({}, {"model": "hmflow"}, "only hbseg and pose"),
    ],
)
def test_invalid_keypoint_file_is_refused(truth, tmp_path, overrides, options, expected_message):
    path = save_keypoint_file(tmp_path / "people.npz", truth, **overrides)
    with pytest.raises(LidarsynthError, match=expected_message):
        lidarsynth.evaluate(data=path, **{"model": "hbseg"} | options)


def test_joint_names_of_common_skeletons_are_recognised():
    for name in (
        "L_Wrist",
        "LWrist",
        "WristLeft",
        "K4ABT_JOINT_WRIST_LEFT",
        "JointType_WristLeft",
        "KEYPOINT_TYPE_LEFT_WRIST",
        "wrist.l",
    ):
        assert find_limb_joint(name) == JOINT_NAMES.index("left_wrist")
    assert find_limb_joint("ShoulderRight") == JOINT_NAMES.index("right_shoulder")
    for name in ("ShoulderCenter", "SpineShoulder", "left_hip", "left_hand", "wrist"):
        assert find_limb_joint(name) is None


def test_shipped_weights_transfer_to_real_depth_scans(samples_directory):
    path = samples_directory / "real/msr_depth_people.npz"
    options = {"where": {"joint_gap<": 0.1, "sequence<": 30}, "single_frames": True}
    assert lidarsynth.evaluate("hbseg", path, **options)["part_agreement"] > 0.85
    assert lidarsynth.evaluate("pose", path, **options)["limb_error_mm"] < 100

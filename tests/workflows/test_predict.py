"""`predict` and the shipped weights."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.makers import read_all_fields
from support.paths import REPOSITORY_ROOT
from support.training import make_gaussian_cloud, train_tiny_model

import lidarsynth
from lidarsynth import Dataset, LidarsynthError
from lidarsynth.models.weights import SHIPPED_DIRECTORY

NOISE_PART_INDEX = 9


@pytest.fixture(scope="module")
def walking_sequence(tmp_path_factory):
    """Five frames of one person, 6 m away."""
    directory = tmp_path_factory.mktemp("walker") / "flow"
    return lidarsynth.build_flow(directory, frames=5, distance=6, clean=True).sequences[0]


def test_shipped_weights_are_small_and_have_a_model_card_and_a_recipe():
    files = sorted(SHIPPED_DIRECTORY.iterdir())
    assert {file.stem for file in files} >= {"hbseg", "hmflow", "pose"}
    for file in files:
        assert file.stat().st_size < 5e6
        assert (REPOSITORY_ROOT / f"models/{file.stem}.yaml").exists()
        assert "mocap.cs.cmu.edu" in (REPOSITORY_ROOT / f"models/{file.stem}.md").read_text()


def test_shipped_weights_meet_targets_on_unseen_cmu_subjects(samples_directory, run_scan):
    files = [
        samples_directory / f"cmu/{path.name}"
        for path in samples_directory.glob("cmu/[01]3_0*.bvh")
    ]
    data = run_scan(bvh=files, frames=480, clip_frames=6, flow="exact").path
    assert lidarsynth.evaluate("hbseg", data, split="val")["miou"] > 0.8
    flow = lidarsynth.evaluate("hmflow", data, split="val")
    assert flow["epe"] < 0.6 * flow["epe_centroid"]


@pytest.mark.parametrize(
    "sensor",
    ["os1-64", "kinect-v2", "os1-mid-100", REPOSITORY_ROOT / "models/rigs/livox-ring.yaml"],
)
def test_left_and_right_parts_are_distinguished_with_any_sensor(run_scan, sensor):
    distance = None if sensor == "kinect-v2" else (6, 9)
    data = run_scan(sensor=str(sensor), frames=64, clip_frames=2, rate=10, distance=distance)
    iou = lidarsynth.evaluate("hbseg", data.path, split="all")["iou"]
    assert min(value for name, value in iou.items() if "left" in name or "right" in name) > 0.65


def test_parts_of_real_scans_match_height_order_and_box_heading(samples_directory):
    data = np.load(samples_directory / "lidar/kitti_hdl64.npz")
    clouds = np.split(data["points"], data["offsets"][1:-1])
    agreement_count = 0
    for xyz, part, box in zip(clouds, lidarsynth.predict_parts(clouds), data["box"], strict=True):
        if len(xyz) > 40:
            heights = [xyz[np.isin(part, parts), 2].mean() for parts in (0, 3, (5, 7), (6, 8))]
            assert heights == sorted(heights, reverse=True)
            left, right = (
                xyz[np.isin(part, side_parts), :2].mean(axis=0)
                for side_parts in ((1, 5, 6), (2, 7, 8))
            )
            agreement_count += (left - right) @ (-np.sin(box[6]), np.cos(box[6])) > 0
    assert agreement_count >= 6


def test_one_file_gets_a_label_for_every_row(run_cli, walking_sequence):
    points = walking_sequence[0].points
    rows = np.vstack([points.xyz, [np.nan] * 3, points.xyz[0] + (0, 30, 0)])
    np.savetxt("person.xyz", 1000 * rows[:, [0, 2, 1]] * (1, 1, -1))
    assert "--unit mm" in run_cli("predict", "person.xyz", fails=True).stderr
    run_cli("predict", "person.xyz", "--unit", "mm", "--up", "y")
    dataset = Dataset("data/predicted/person")
    predicted = dataset.frames[0].points
    assert np.allclose(predicted.xyz, rows, atol=1e-5, equal_nan=True)
    assert predicted.flow is None
    assert (predicted.part[:-2] == points.part).mean() > 0.85
    assert (predicted.part[-2:] == NOISE_PART_INDEX).all()
    assert (lidarsynth.predict_parts(rows) == predicted.part).mean() > 0.995
    assert dataset.part_names == lidarsynth.PART_NAMES
    report = json.loads(run_cli("inspect", dataset.path, "--json", "--plot", "a.png").stdout)
    assert report["points_by_distance"][0]["frames"] == 1
    run_cli("export", dataset.path, "--format", "ply", "--out", "labelled")


def test_flow_is_predicted_for_files_only_with_sequence_flag(run_cli, walking_sequence):
    Path("walk").mkdir()
    for frame_index, frame in zip((8, 9, 10, 11), walking_sequence, strict=False):
        np.save(f"walk/frame{frame_index}.npy", frame.points.xyz)
    run_cli("predict", "walk", "--out", "separate")
    assert len(Dataset("separate").sequences) == 4
    assert "points/flow" not in Dataset("separate").fields
    assert "--sequence" in run_cli("predict", "walk", "--model", "hmflow", fails=True).stderr
    run_cli("predict", "walk", "--out", "joined", "--sequence", "--rate", 10)
    (predicted,) = Dataset("joined").sequences
    for frame_index in range(3):
        error = np.linalg.norm(
            predicted[frame_index].points.flow - walking_sequence[frame_index].points.flow, axis=1
        )
        assert predicted[frame_index].points.flow_valid.all()
        assert error.mean() < 0.03
    assert not predicted[3].points.flow_valid.any()


def test_predicted_shards_keep_the_points_are_marked_and_cannot_be_scored(run_cli, run_scan):
    data = run_scan(frames=20, clip_frames=5, flow="exact")
    original_bytes = [shard.path.read_bytes() for shard in data.shards]
    run_cli("predict", data.path, "--out", "predicted")
    assert [shard.path.read_bytes() for shard in data.shards] == original_bytes
    original = read_all_fields(data)
    predicted = read_all_fields(Dataset("predicted"))
    assert all(
        (original[name] == predicted[name]).all() for name in ("points/xyz", "frames/offset")
    )
    assert 0.7 < (original["points/part"] == predicted["points/part"]).mean() < 1
    with h5py.File("predicted/shard-00000.h5") as shard:
        assert shard["points/part"].attrs["predicted_by"].startswith("hbseg")
        assert shard["points/flow"].attrs["predicted_by"].startswith("hmflow")
        assert "points/flow_visible" not in shard
    for model in ("hbseg", "hmflow"):
        assert (
            "was predicted by" in run_cli("eval", model, "--data", "predicted", fails=True).stderr
        )
    assert "--out" in run_cli("predict", data.path, "--out", data.path, fails=True).stderr


@pytest.mark.parametrize("point_count", [0, 1, 5, 160_000])
def test_predictions_have_one_row_per_point(point_count):
    cloud = make_gaussian_cloud(point_count)
    parts = lidarsynth.predict_parts(cloud)
    flow = lidarsynth.predict_flow(cloud[:7000], cloud + 0.01)
    assert parts.shape == (point_count,)
    assert parts.dtype == np.uint8
    assert (parts <= NOISE_PART_INDEX).all()
    assert flow.shape == cloud[:7000].shape
    assert np.isfinite(flow).all()


def test_flow_uses_input_axes_and_unit_with_map_coordinates(walking_sequence):
    first, second = (walking_sequence[index].points.xyz.astype(float) for index in (0, 1))
    flow = lidarsynth.predict_flow(first, second)
    map_clouds = [
        100 * (xyz + np.array([4e5, 5e6, 0]))[:, [0, 2, 1]] * (1, 1, -1) for xyz in (first, second)
    ]
    predicted = lidarsynth.predict_flow(*map_clouds, up="y", unit="cm")
    assert np.abs(predicted - 100 * flow[:, [0, 2, 1]] * (1, 1, -1)).mean() < 0.2
    displaced_flow = lidarsynth.predict_flow(first, second + np.array([3, 0, 0]))
    assert (
        np.linalg.norm(displaced_flow - (3, 0, 0) - walking_sequence[0].points.flow, axis=1).mean()
        < 0.04
    )
    assert np.isnan(lidarsynth.predict_flow(first, np.empty((0, 3)))).all()


@pytest.mark.parametrize(
    ("points", "expected_message"),
    [
        (make_gaussian_cloud(99) * 40, "too large"),
        (make_gaussian_cloud(99).T[:2].T, "shape"),
        ("text", "not an array"),
    ],
)
def test_predict_parts_rejects_invalid_clouds(points, expected_message):
    with pytest.raises(LidarsynthError, match=expected_message):
        lidarsynth.predict_parts(points)


def test_clip_tasks_cache_predicted_labels_of_unlabelled_points(run_scan, tmp_path, caplog):
    caplog.set_level("INFO")
    data = run_scan(frames=3 * 13, clip_frames=13, rate=2).path
    for name in "ab":
        run = train_tiny_model("action", tmp_path / name, data, seed=ord(name))
    assert lidarsynth.evaluate(run, data, split="all")["scored"] == 3
    assert caplog.text.count("Preparing") == 1
    predicted = lidarsynth.predict(data, tmp_path / "predicted", model=run)
    assert set(predicted.marks) == {"points/flow", "sequences/action"}

"""People stay within `distance` and in view, clips are split to fit, and empty scans fail."""

import numpy as np
import pytest
from support.makers import (
    compute_sequence_vertices,
    compute_surface_points,
    read_all_fields,
    write_amass,
)

import lidarsynth
from lidarsynth import LidarsynthError
from lidarsynth.config.scan import Mount, ScanSettings
from lidarsynth.scan.online import MixEntry, OnlineScanner
from lidarsynth.scene.placement import can_see_standing_person
from lidarsynth.sensor.presets import PRESETS
from lidarsynth.sensor.sensor_rays import SensorRays


def compute_distances(sequence):
    offsets = sequence.frames.joints[:, 0, :2]
    if sequence.frames.sensor_pose is not None:
        offsets = offsets - sequence.frames.sensor_pose[:, :2, 3]
    return np.linalg.norm(offsets, axis=1)


def assert_within_distance(sequences, min_distance, max_distance):
    distances = np.concatenate([compute_distances(sequence) for sequence in sequences])
    assert distances.min() >= min_distance - 1e-4
    assert distances.max() <= max_distance + 1e-4


def count_empty_frames(dataset):
    return sum((np.diff(sequence.offset) == 0).sum() for sequence in dataset.sequences)


@pytest.fixture
def running_motion_path(tmp_path):
    """31 frames at 10 Hz, over 12 m."""
    return write_amass(tmp_path / "run.npz", seconds=3, speed=4, swing=0)


def test_a_long_walk_stays_in_a_depth_cameras_range(run_scan):
    dataset = run_scan(sensor="kinect-v2", clip_frames=640, frames=640, clean=True)
    assert len(dataset.frames) == 640
    assert_within_distance(dataset.sequences, 0.85 * 4.5 / 2, 0.85 * 4.5)
    assert count_empty_frames(dataset) == 0
    assert np.median(dataset.lengths) >= 20


def test_people_stay_within_two_metres_of_a_low_mid_360(run_scan):
    dataset = run_scan(
        sensor="mid-360", distance=(0.5, 2), mount={"height": 0.3}, frames=900, clean=True
    )
    assert len(dataset.frames) == 900
    assert_within_distance(dataset.sequences, 0.5, 2)
    assert count_empty_frames(dataset) == 0


@pytest.mark.parametrize(
    "settings",
    [
        {"sensor": "vlp-16", "distance": (2, 2)},
        {"sensor": "mid-40", "distance": (3, 4)},
        {"sensor": "hdl-64e", "distance": (1, 3)},
        {"sensor": "os1-mid-100", "distance": (2, 3)},
        {"sensor": "kinect-v2", "distance": (4, 100), "rate": 10},
        {"sensor": "avia", "distance": (4, 6), "mount": {"moving": 1, "speed": 15, "turn_deg": 90}},
    ],
    ids=lambda settings: settings["sensor"],
)
def test_split_clip_contains_every_frame_once_per_view(run_scan, running_motion_path, settings):
    dataset = run_scan(amass=running_motion_path, views=2, clean=True, **settings)
    assert len(dataset.sequences) > 2
    assert_within_distance(dataset.sequences, *settings["distance"])
    assert count_empty_frames(dataset) == 0
    times = np.sort(read_all_fields(dataset)["frames/time"])
    np.testing.assert_allclose(times, np.repeat(np.arange(31) / 10, 2), atol=1e-9)


def test_split_sequences_have_exact_meshes_and_flow(run_scan, running_motion_path):
    dataset = run_scan(
        amass=running_motion_path,
        distance=(2, 3),
        clean=True,
        faces=True,
        flow="exact",
        sensor="os1-32",
    )
    assert len(dataset.sequences) > 1
    for sequence in dataset.sequences:
        for frame, mesh in zip(sequence, compute_sequence_vertices(sequence), strict=True):
            points = frame.points
            np.testing.assert_allclose(compute_surface_points(mesh, points), points.xyz, atol=1e-4)
            expected_length = 0.4 if frame.time < 2.95 else 0
            lengths = np.linalg.norm(points.flow, axis=1)
            np.testing.assert_allclose(lengths, expected_length, atol=1e-4)


def test_scan_and_build_flow_split_clips_identically(run_scan, running_motion_path):
    settings = {
        "amass": running_motion_path,
        "distance": (3, 4),
        "frames": 75,
        "views": 2,
        "imu": True,
    }
    dataset = run_scan(**settings)
    assert len(dataset.frames) == 75
    with_flow = run_scan(flow="exact", **settings)
    np.testing.assert_equal(
        read_all_fields(with_flow, skip=["points/flow"]), read_all_fields(dataset)
    )


def test_a_single_distance_allows_five_percent_each_way(run_scan):
    (sequence,) = run_scan(frames=8, distance=8).sequences
    assert_within_distance([sequence], 7.6, 8.4)


def test_online_scans_respect_distance_and_minimum_length(running_motion_path):
    settings = ScanSettings(amass=running_motion_path, distance=(2, 4), clip_frames=20)
    stream = OnlineScanner([MixEntry(1, settings)], min_frames=12).iterate_sequences("all", 0)
    sequences = [next(stream) for _ in range(10)]
    assert min(map(len, sequences)) >= 12
    assert_within_distance(sequences, 2, 4)


@pytest.mark.parametrize("sensor", ["os1-128", "mid-40"])
def test_partial_views_place_people_whose_legs_are_out_of_view(sensor):
    settings = ScanSettings(
        sensor=sensor,
        distance=(1.2, 3),
        mount={"height": (1.7, 1.7), "tilt_deg": 0},
        actions="stand",
        children=0,
        clip_frames=1,
        views=8,
        partial_views=1,
    )
    stream = OnlineScanner([MixEntry(1, settings)], min_frames=1).iterate_sequences("all", 0)
    sequences = [next(stream) for _ in range(24)]
    distances = np.array([np.hypot(*item.frames.joints[0, 0, :2]) for item in sequences])
    # Uniform distances have the mean 2.1 m, and a standard error of 0.11 m.
    assert distances.mean() == pytest.approx(2.1, abs=0.35)
    nearest = sequences[distances.argmin()]
    body_heights = nearest.points.xyz[nearest.points.joint < 24, 2] + 1.7
    # Both fields of view end within 23 degrees below the horizon.
    assert body_heights.min() > 1.7 - (distances.min() + 0.4) * np.tan(np.radians(23)) > 0.8


def test_online_scans_reject_distance_that_no_clip_fits(running_motion_path):
    settings = ScanSettings(amass=running_motion_path, distance=(2, 2), clip_frames=64)
    with pytest.raises(LidarsynthError, match=r"31 frames in a row.*distance"):
        next(
            OnlineScanner([MixEntry(1, settings)], min_frames=31).iterate_sequences(
                "all", 0, clips_per_body=1
            )
        )


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_sees_people_with_the_default_settings(name):
    sensor = SensorRays.from_sensor(PRESETS[name]())
    assert can_see_standing_person(sensor, sensor.default_distance, Mount())


def test_planar_scanner_is_accepted_without_splitting_clips(run_scan, tmp_path):
    path = tmp_path / "planar.yaml"
    path.write_text("{elevation_deg: [0], columns: 2048}")
    dataset = run_scan(sensor=str(path), frames=64, clean=True, mount={"height": 0.8})
    assert dataset.lengths == [64]
    assert count_empty_frames(dataset) == 0


@pytest.mark.parametrize(
    "options",
    [
        ["--sensor", "mid-360", "--distance", 1, 3, "--set", "mount.height=4"],
        ["--sensor", "mid-40", "--set", "mount.pitch_deg=-80"],
        ["--sensor", "kinect-v2", "--sensor", "os0-32", "--distance", 0.1, 0.2],
    ],
)
def test_placement_outside_field_of_view_is_rejected_before_scanning(run_cli, tmp_path, options):
    result = run_cli("scan", "--frames", 1, *options, fails=True)
    assert "outside the field of view" in result.stderr
    assert not (tmp_path / "data").exists()


def test_scan_without_points_fails_also_when_resumed(tmp_path):
    for _ in range(2):
        with pytest.raises(LidarsynthError, match="has a point on a person"):
            lidarsynth.scan_motions(tmp_path / "out", frames=4, noise={"dropout": 1})

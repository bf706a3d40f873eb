"""Measure `lidarsynth predict --detect`: IDF1 on synthetic crowds, sweeps a second and memory.

Usage: python benchmarks/tracking.py [accuracy] [speed] [--scenes N] [--split val] [--bvh DIR]

`speed` needs about 6 GB of disk. docs/tracking.md has the results.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from timing import LIDARSYNTH, time_process

import lidarsynth
from lidarsynth.geometry.transforms import invert_transform
from lidarsynth.shards.records import Instances, Sequence
from lidarsynth.shards.writer import write_shard
from lidarsynth.tracking.geometry import transform_boxes
from lidarsynth.tracking.metrics import IdentityCounts, count_identity_matches
from lidarsynth.workflows.online import create_online_scanner

MIN_POINTS = 30
"""A person with fewer points in a sweep is ignored there, as in the detector's AP."""
SCENE_SETTINGS = {"sensor": "os1-64", "people": (20, 20), "clip_frames": 64, "seed": 1701}
MOVING = {"mount": {"moving": 1, "speed": (1.0, 2.0), "turn_deg": 15}}
CASES = {
    "fixed sensor": ({}, True),
    "moving sensor, with poses": (MOVING, True),
    "moving sensor, without poses": (MOVING, False),
    "16 beams, within 12 m": ({"sensor": "vlp-16", "distance": (2, 12)}, True),
}
"""By name: scan settings, and whether the input has the sensor's poses."""
SPEED_PERSON_COUNT = 10
SPEED_SWEEP_COUNTS = (100, 1000)


def scan_scenes(settings: dict, split: str, scene_count: int) -> list[Sequence]:
    """Scan scenes whose people are subjects of `split`."""
    scanner = create_online_scanner(SCENE_SETTINGS | settings, 1, False, whole_sweeps=True)
    return list(islice(scanner.iterate_sequences(split, 0), scene_count))


def write_sweep_files(scene: Sequence, directory: Path) -> list[Instances]:
    """Write KITTI .bin files in the sensor's frame, and return each sweep's true rows in it."""
    directory.mkdir()
    true_rows = []
    for index, frame in enumerate(scene):
        pose = np.eye(4) if frame.sensor_pose is None else frame.sensor_pose.astype(np.float64)
        xyz = (frame.points.xyz - pose[:3, 3]) @ pose[:3, :3]
        rows = np.column_stack([xyz, frame.points.intensity]).astype(np.float32)
        rows.tofile(directory / f"{index:06d}.bin")
        boxes = transform_boxes(frame.instances.box, invert_transform(pose))
        true_rows.append(replace(frame.instances, box=boxes))
    return true_rows


def score_scene(scene: Sequence, has_poses: bool, directory: Path) -> IdentityCounts:
    """Track one scene with the shipped weights, using the empty `directory` for the files."""
    if has_poses:
        path = directory / "scene.h5"
        write_shard(path, [scene], lidarsynth.PART_NAMES, settings={})
        true_rows = [frame.instances for frame in scene]
    else:
        path = directory / "sweeps"
        true_rows = write_sweep_files(scene, path)
    predicted = lidarsynth.predict(path, directory / "predicted", detect=True)
    predicted_rows = (frame.instances for frame in predicted.frames)
    return count_identity_matches(zip(true_rows, predicted_rows, strict=True), MIN_POINTS)


def run_accuracy(directory: Path, options: argparse.Namespace) -> None:
    print("| case | sweeps | true boxes | predicted boxes | IDF1 |\n|---" + "|--:" * 4 + "|")
    motions = {"bvh": str(options.bvh)} if options.bvh else {}
    for name, (settings, has_poses) in CASES.items():
        counts = IdentityCounts()
        scenes = scan_scenes(settings | motions, options.split, options.scenes)
        for scene in scenes:
            with tempfile.TemporaryDirectory(dir=directory) as scene_directory:
                counts += score_scene(scene, has_poses, Path(scene_directory))
        print(
            f"| {name} | {sum(map(len, scenes))} | {counts.true_count:,} "
            f"| {counts.predicted_count:,} | {counts.idf1:.3f} |",
            flush=True,
        )


def run_speed(directory: Path, options: argparse.Namespace) -> None:
    """Time whole processes on one scene, which is played forwards and backwards."""
    settings = {"people": (SPEED_PERSON_COUNT,) * 2, "environment": "street", "distance": (3, 15)}
    (scene,) = scan_scenes(settings, options.split, 1)
    write_sweep_files(scene, directory / "scene")
    paths = sorted((directory / "scene").iterdir())
    print(f"{len(scene.points) / len(scene):,.0f} points a sweep")
    print("| sweeps | people a sweep | seconds | sweeps/s | peak MB |\n" + "|--:" * 5 + "|")
    # The first run compiles the kernels.
    for run_index, sweep_count in enumerate((4, *options.sweeps)):
        recording, output = directory / f"sweeps-{run_index}", directory / "predicted"
        recording.mkdir()
        for index, path in enumerate(islice(cycle(paths + paths[-2:0:-1]), sweep_count)):
            (recording / f"{index:06d}.bin").hardlink_to(path)
        timing = time_process([*LIDARSYNTH, "predict", recording, "--detect", "--out", output])
        row_count = sum(shard.instance_offset[-1] for shard in lidarsynth.Dataset(output).shards)
        shutil.rmtree(output)
        if run_index:
            print(
                f"| {sweep_count:,} | {row_count / sweep_count:.1f} | {timing.seconds:.1f} "
                f"| {sweep_count / timing.seconds:.1f} | {timing.megabytes:,.0f} |",
                flush=True,
            )


PARTS = {"accuracy": run_accuracy, "speed": run_speed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parser.add_argument("--scenes", type=int, default=4, help="scenes of each case of accuracy")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="the subjects")
    parser.add_argument("--bvh", type=Path, help="motion capture instead of built-in motions")
    parser.add_argument("--sweeps", type=int, nargs="+", default=SPEED_SWEEP_COUNTS)
    parser.add_argument("--directory", type=Path, default=Path("data/benchmark"))
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for part in options.parts or PARTS:
        with tempfile.TemporaryDirectory(dir=options.directory) as directory:
            PARTS[part](Path(directory), options)
        print()


if __name__ == "__main__":
    main()

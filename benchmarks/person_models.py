"""Time parts and pose together, through the Python API and the command, on synthetic scans.

Usage: python benchmarks/person_models.py
"""

import subprocess
import tempfile
import time
from pathlib import Path

from timing import LIDARSYNTH

import lidarsynth

FRAME_COUNT = 2000
BATCH_SIZES = (1, 20, 500)
FUNCTIONS = (lidarsynth.predict_parts, lidarsynth.predict_pose, lidarsynth.predict_parts_and_pose)
MODEL_FLAGS = ["--model", "hbseg", "--model", "pose"]


def measure_rate(function, frame_count, min_seconds=3.0):
    """Return frames a second, after one call that is not timed."""
    function()
    start_time = time.perf_counter()
    call_count = 0
    while time.perf_counter() - start_time < min_seconds:
        function()
        call_count += 1
    return call_count * frame_count / (time.perf_counter() - start_time)


def main(directory):
    dataset = lidarsynth.scan_motions(directory / "scans", frames=FRAME_COUNT, clip_frames=20)
    clouds = [frame.points.xyz for frame in dataset.frames if len(frame.points) >= 32]
    print(f"{sum(map(len, clouds)) / len(clouds):.0f} points a frame")
    for batch_size in BATCH_SIZES:
        batch = clouds[:: len(clouds) // batch_size][:batch_size]
        parts_rate, pose_rate, one_pass_rate = (
            measure_rate(lambda function=function, batch=batch: function(batch), batch_size)
            for function in FUNCTIONS
        )
        combined_rate = 1 / (1 / parts_rate + 1 / pose_rate)
        print(
            f"{batch_size} clouds a call: predict_parts {parts_rate:.0f}, "
            f"predict_pose {pose_rate:.0f}, both {combined_rate:.0f}, "
            f"predict_parts_and_pose {one_pass_rate:.0f} frames/s"
        )

    start_time = time.perf_counter()
    lidarsynth.predict(dataset.path, directory / "api", model=["hbseg", "pose"])
    print(f"predict, both models: {FRAME_COUNT / (time.perf_counter() - start_time):.0f} frames/s")
    start_time = time.perf_counter()
    command = [*LIDARSYNTH, "predict", dataset.path, "--out", directory / "cli", *MODEL_FLAGS]
    subprocess.run(command, check=True, capture_output=True)
    print(f"the command, whole: {FRAME_COUNT / (time.perf_counter() - start_time):.0f} frames/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))

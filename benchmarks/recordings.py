"""Time the recording readers on synthetic 64 x 2048 sweeps in the layout of Ouster's ROS driver.

Usage: PYTHONPATH=tests python benchmarks/recordings.py [SWEEP_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from support.recording_files import START_TIME, BagWriter, make_records, make_sweep

from lidarsynth import open_recording
from lidarsynth.allocator import retain_freed_memory

OUSTER_POINT = np.dtype(
    {
        "names": ["x", "y", "z", "intensity", "t", "ring"],
        "formats": ["<f4", "<f4", "<f4", "<f4", "<u4", "<u2"],
        "offsets": [0, 4, 8, 16, 20, 26],
        "itemsize": 48,
    }
)


def write_recording(directory, kind, sweep_count):
    """Write one sweep repeatedly, with a tenth of its rays missing."""
    xyz = make_sweep(0, 64 * 2048)
    xyz[::10] = 0
    if kind == "bin":
        for index in range(sweep_count):
            np.c_[xyz, np.ones(len(xyz), "f4")].tofile(directory / f"{index:06d}.bin")
        return directory
    records = make_records(xyz.reshape(64, -1, 3), OUSTER_POINT, t=np.arange(2048) * 48_828)
    with BagWriter(directory, kind) as bag:
        for index in range(sweep_count):
            bag.write_cloud(records, START_TIME + index / 10)
    return bag.path


def measure_milliseconds(function):
    """Return the least CPU time of three calls."""
    durations = []
    for _ in range(3):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return 1000 * min(durations)


@retain_freed_memory()
def print_timings(path, kind):
    recording = open_recording(path)
    index_ms = measure_milliseconds(lambda: open_recording(path))
    read_ms = measure_milliseconds(lambda: sum(1 for _ in recording.read_sweeps()))
    print(f"| {kind} | {index_ms / len(recording):.1f} | {read_ms / len(recording):.1f} |")


def main():
    sweep_count = int(sys.argv[1]) if len(sys.argv) > 1 else 30
    print("| storage | open, ms a sweep | read, ms a sweep |")
    for kind in ("ros1", "ros1-lz4", "db3", "mcap", "mcap-storage", "bin"):
        with tempfile.TemporaryDirectory() as directory:
            print_timings(write_recording(Path(directory), kind, sweep_count), kind)


if __name__ == "__main__":
    main()

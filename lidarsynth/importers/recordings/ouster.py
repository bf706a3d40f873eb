"""Ouster's own formats, which `ouster-cli` converts to one CSV file a sweep.

ouster-sdk is not a dependency, because its pinned versions conflict with ours.
"""

import shlex
from pathlib import Path

from lidarsynth.io.checks import wrap_read_errors

_CSV_HEADER = b"# TIMESTAMP (ns),"
_CSV_HEAD_BYTES = 4096


def format_conversion_hint(path: Path) -> str:
    """Return the remedy for an Ouster pcap, OSF or packet bag, starting in lower case."""
    # `save` merges all sweeps into one map for .pcd, .ply and .las.
    command = shlex.join(["ouster-cli", "source", str(path), "save", "sweeps/sweep.csv"])
    return f"convert it with `{command}` (ouster-sdk, in another environment), and give sweeps."


def read_csv_stamp(path: Path) -> float | None:
    """Return the earliest time in seconds of a CSV file that `ouster-cli` wrote, or else None."""
    with wrap_read_errors(path, "file"), path.open("rb") as file:
        if _CSV_HEADER not in file.read(_CSV_HEAD_BYTES):
            return None
        file.seek(0)
        # Columns of lost packets have time 0. Rows are staggered, so the first wraps around.
        cells = (line.partition(b",")[0] for line in file)
        stamps = (int(cell) for cell in cells if cell.isdigit() and int(cell))
        first_stamps = [stamp for _, stamp in zip(range(256), stamps, strict=False)]
    return min(first_stamps) / 1e9 if first_stamps else None

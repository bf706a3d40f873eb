"""`lidarsynth import clouds`, and the options that `predict` shares with it."""

import time
from pathlib import Path
from typing import Any

import click

from lidarsynth.cli.options import PATH, WORKERS, combine_options, make_choice, print_dataset

# The choices are repeated here, so that --help need not import NumPy.
UP_AXIS_CHOICE = make_choice("z", "y", "x", "-z", "-y", "-x")
UNIT = click.option(
    "--unit",
    type=make_choice("m", "cm", "mm", "ft", "in"),
    default="m",
    help="The files' unit of length. [m]",
)
BIN_COLUMNS = click.option(
    "--bin-columns",
    type=click.IntRange(3),
    metavar="N",
    help="The float32 values in a row of a .bin file. [inferred]",
)
cloud_options = combine_options(
    click.option("--sequence", is_flag=True, help="A directory holds one person's frames."),
    click.option(
        "--rate",
        default=10.0,
        metavar="HZ",
        help="Frames a second, unless the file names hold timestamps. [10]",
    ),
    click.option(
        "--up",
        type=UP_AXIS_CHOICE,
        default="z",
        help="The files' axis that points up; -y for most cameras. [z]",
    ),
    UNIT,
    BIN_COLUMNS,
)
"""A decorator that adds the options of `CloudOptions` to a command."""


@click.command()
@click.argument("path", type=PATH)
@click.option("--out", type=PATH, default="data/clouds", help="The dataset. [data/clouds]")
@cloud_options
@WORKERS
def clouds(path: Path, out: Path, **options: Any) -> None:
    """Import point-cloud files, one person a file.

    PATH is a file or a directory of PLY, PCD, LAS, KITTI bin, npy or xyz text. The files are
    unrelated people, unless --sequence says that each directory holds frames in time. Names
    such as FRAME_PERSON.ply give one sequence a person.

    \b
    Example:
      lidarsynth import clouds walk/ --out data/walk --sequence --rate 20
    """
    from lidarsynth.workflows.importing import import_clouds

    start_time = time.perf_counter()
    print_dataset(import_clouds(path, out, progress=True, **options), start_time)

"""`lidarsynth import`."""

import time
from pathlib import Path
from typing import Any

import click

from lidarsynth.cli.clouds import BIN_COLUMNS, UNIT, UP_AXIS_CHOICE, clouds
from lidarsynth.cli.options import (
    PATH,
    WORKERS,
    combine_options,
    get_overrides,
    make_choice,
    make_points_option,
    print_dataset,
)

_shared_options = combine_options(
    click.argument("path", type=PATH),
    click.option("--out", type=PATH, help="The dataset. [data/KIND]"),
    make_points_option("all"),
    WORKERS,
)
TOPIC = click.option(
    "--topic",
    metavar="NAME",
    help="The point-cloud topic of a bag, or the ADDRESS:PORT of a pcap. [the only one]",
)


class _ImportGroup(click.Group):
    """Treats `import PATH` as `import recording PATH`."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        path = Path(args[0])
        is_path = path.exists() or path.suffix or len(path.parts) > 1
        if args[0] not in self.commands and is_path:
            args = ["recording", *args]
        return super().resolve_command(ctx, args)


@click.group("import", cls=_ImportGroup)
def import_() -> None:
    """Convert a real dataset, loose clouds or a recording to shards.

    Repeat the command to resume an interrupted import. Before a recording's path, the word
    `recording` is optional.

    \b
    Example:
      lidarsynth import msr assets/msr --out data/msr
      lidarsynth import walk.mcap --out data/walk
    """


@import_.command()
@_shared_options
@click.option("--depth-unit", type=float, metavar="M", help="Metres in a depth count. [0.00505]")
@click.option("--focal-px", type=float, help="The focal length. [280]")
@click.option("--val-subject", type=int, help="Which of subjects 1-5 validates. [5]")
def msr(**options: Any) -> None:
    """MSRAction3D's depth images, as .bin or .mat files.

    \b
    Example:
      lidarsynth import msr assets/msr --out data/msr
    """
    _run_import("msr", **options)


@import_.command()
@_shared_options
@click.option("--split-file", type=PATH, help="HCL_split.json. [found below PATH]")
@click.option("--action-table", type=PATH, help="actionlist_merge_230117.txt. [found below PATH]")
@click.option("--clip-frames", type=int, help="Maximum frames in a clip. [30]")
@click.option("--stride", type=int, help="Frames from one clip's start to the next one's. [10]")
@click.option("--min-frames", type=int, help="Leave out actions that last fewer frames. [2]")
@click.option(
    "--classes",
    type=make_choice("paper", "all"),
    help="UniPVU-Human's 12 classes, or every group of the action table. [paper]",
)
def hucenlife(**options: Any) -> None:
    """HuCenLife's people, as clips of one action each.

    \b
    Example:
      lidarsynth import hucenlife assets/hucenlife --out data/hucenlife
    """
    _run_import("hucenlife", **options)


@import_.command()
@_shared_options
def lipd(**options: Any) -> None:
    """LIPD, with its poses, joints and IMU values.

    PATH is the unpacked download, or one of its .pkl files.

    \b
    Example:
      lidarsynth import lipd assets/lipd --out data/lipd
    """
    _run_import("lipd", **options)


@import_.command()
@_shared_options
@click.option("--body-model", type=PATH, help="Neutral SMPL, to give the raw release its joints.")
def lidarhuman26m(**options: Any) -> None:
    """LiDARHuman26M, from its HDF5 files or its raw labels.

    \b
    Example:
      lidarsynth import lidarhuman26m assets/lidarhuman26m --out data/lidarhuman26m
    """
    _run_import("lidarhuman26m", **options)


import_.add_command(clouds)


@import_.command()
@click.argument("path", type=PATH)
@click.option("--out", type=PATH, default="data/recording", help="The dataset. [data/recording]")
@TOPIC
@click.option("--rate", type=float, metavar="HZ", help="Sweeps a second, without timestamps. [10]")
@click.option("--up", type=UP_AXIS_CHOICE, help="The axis that points up. [from the poses, or z]")
@UNIT
@BIN_COLUMNS
@WORKERS
def recording(path: Path, out: Path, **options: Any) -> None:
    """Whole sweeps, with their times and sensor poses.

    PATH is a ROS 1 or ROS 2 bag, an MCAP file, a Velodyne pcap, or a directory with one
    point-cloud file a sweep.

    \b
    Example:
      lidarsynth import recording walk.mcap --topic /ouster/points --out data/walk
    """
    start_time = time.perf_counter()
    from lidarsynth.workflows.importing import import_recording

    print_dataset(import_recording(path, out, progress=True, **options), start_time)


def _run_import(kind: str, path: Path, out: Path | None, workers: int, **flags: Any) -> None:
    start_time = time.perf_counter()
    from lidarsynth.workflows.importing import import_dataset

    out = out or Path("data", kind)
    dataset = import_dataset(
        kind, path, out, workers=workers, progress=True, **get_overrides(flags)
    )
    print_dataset(dataset, start_time)

"""The `export` command."""

from pathlib import Path
from typing import Any

import click

from lidarsynth.cli.options import PATH, SEQUENCES, make_choice


@click.command("export")
@click.argument("path", type=PATH)
@click.option(
    "--format",
    type=make_choice(
        "ply", "pcd", "las", "kitti", "npz", "openpcdet", "mmdet3d", "pointcept", "csv"
    ),
    default="ply",
    help="ply, pcd, las and npz hold every point field. [ply]",
)
@click.option("--out", type=PATH, required=True, help="A new or empty directory.")
@SEQUENCES
def export(path: Path, **options: Any) -> None:
    """Write a dataset as point cloud files, or for another training stack.

    ply, pcd, las, kitti and npz give each sequence a directory, and each frame a file. openpcdet,
    mmdet3d and pointcept write that project's layout, splits and dataset config; the first two
    need scenes. csv writes tracks.csv and keypoints.csv, and no points. index.json names the
    labels, and gives each sequence's source, subject, split, times and map origin. Fields that are
    not written are listed.

    \b
    Examples:
      lidarsynth export data/flow --format ply --out clouds
      lidarsynth export data/parts --format kitti --split test --out kitti-test
      lidarsynth export data/crowd --format openpcdet --out crowd-pcdet
      lidarsynth export data/predicted/walk --format csv --out tracks
    """
    from lidarsynth.workflows.export import export

    result = export(path, progress=True, **options)
    if result.left_out:
        click.echo(f"Left out, as the format cannot hold: {', '.join(result.left_out)}.", err=True)
    for note in result.notes:
        click.echo(note, err=True)
    suffix = "" if result.sequences == 1 else "s"
    click.echo(
        f"Wrote {result.frames:,} frames of {result.sequences:,} sequence{suffix} to {result.path}"
    )

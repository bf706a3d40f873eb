"""`lidarsynth predict`."""

import time
from pathlib import Path
from typing import Any

import click

from lidarsynth.cli.clouds import cloud_options
from lidarsynth.cli.options import CLUSTER, DEVICE, PATH, print_dataset


@click.command()
@click.argument("path", type=PATH)
@click.option("--out", type=PATH, help="The new dataset. [data/predicted/NAME]")
@click.option(
    "--model",
    multiple=True,
    metavar="MODEL",
    help="A run, or hbseg, hmflow or pose; repeatable. [hbseg, and hmflow for sequences]",
)
@click.option("--detect", is_flag=True, help="Find and track the people in whole sweeps.")
@click.option("--boxes", type=PATH, help="Track your own detections: CSV, or KITTI labels.")
@click.option("--calibration", type=PATH, help="KITTI's calibration. [calib/ beside the labels]")
@click.option("--topic", metavar="NAME", help="A bag's point cloud topic, if it has several.")
@click.option("--min-score", type=float, help="The score that can start a track. [0.5]")
@cloud_options
@DEVICE
@CLUSTER
def predict(path: Path, **options: Any) -> None:
    """Predict people's body parts, flow and pose.

    PATH is a dataset, or a file or directory of PLY, PCD, LAS, KITTI bin, npy or xyz text, one
    person a file. The labels are written to a new dataset, for `view` and `export`.

    With --detect or --boxes, PATH holds whole sweeps, and may also be a ROS bag, an MCAP file or a
    Velodyne pcap. Each person gets a track id, a box, parts, flow and a pose.

    \b
    Examples:
      lidarsynth predict person.pcd
      lidarsynth predict person.pcd --model pose --out data/posed
      lidarsynth predict walk.mcap --detect
      lidarsynth predict kitti/velodyne --boxes kitti/label_2
    """
    start_time = time.perf_counter()
    from lidarsynth.workflows.predict import predict

    print_dataset(predict(path, progress=True, **options), start_time)

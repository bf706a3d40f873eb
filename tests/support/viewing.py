"""Small datasets for the viewers, and a parser of the standalone page."""

import json
import re
from dataclasses import replace

import numpy as np

from lidarsynth.body.parts import PART_NAMES
from lidarsynth.shards.records import Frames, Info, Points, Sequence
from lidarsynth.shards.writer import write_shard

MAGENTA = (255, 0, 255)
MARKUP = "</script><b id=markup>$name</b>"
MARKUP_PART_NAMES = (*PART_NAMES[:8], MARKUP, "noise")


def make_walking_sequence(source="walk", top_part=0, frames=20, size=90):
    """Return three clusters that move sideways, 30 m from the sensor. Frame 5 is empty."""
    counts = np.where(np.arange(frames) == 5, 0, size)
    frame = np.repeat(np.arange(frames), counts)
    point_count = counts.sum()
    cluster = np.arange(point_count) % 3
    xyz = np.array([[0, 30, 0.1], [0.4, 30, -0.6], [-0.4, 30, -0.6]])[cluster]
    xyz += np.random.default_rng(0).uniform(-0.1, 0.1, (point_count, 3)) + frame[:, None] * [
        -0.1,
        0,
        0,
    ]
    points = Points(
        xyz,
        part=np.array([top_part, 1, 2])[cluster],
        flow=np.tile([-0.1, 0, 0], (point_count, 1)),
        rgb=np.tile(np.uint8(MAGENTA), (point_count, 1)),
    )
    info = Info(source, split="test" if top_part else "train", rate=10.0, sensor_height=1.5)
    return Sequence(points, np.cumsum([0, *counts]), Frames(np.arange(frames) / 10), info)


def write_test_shard(directory, *sequences):
    write_shard(directory / "shard-00000.h5", list(sequences), MARKUP_PART_NAMES, {})
    return directory


def read_page_clips(page):
    text = re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"))[1]
    return json.loads(text)["clips"]


def add_joints(sequence, shift=0.0):
    """Return a walking sequence with 24 joints in a vertical line, `shift` metres along +x."""
    joints = np.tile(np.linspace([shift, 30, -1.4], [shift, 30, -0.2], 24), (len(sequence), 1, 1))
    joints[..., 0] -= 0.1 * np.arange(len(sequence))[:, None]
    return replace(sequence, frames=replace(sequence.frames, joints=joints))

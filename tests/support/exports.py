"""Sequences and shards for the tests of exports."""

import json

import numpy as np
import pytest

from lidarsynth.body.parts import PART_NAMES
from lidarsynth.shards.records import Frames, Info, Points, Sequence
from lidarsynth.shards.writer import write_shard

POINT_COUNTS = [0, 40, 0, 1, 300, 0]


def make_full_sequence(source="walk/01.npz", split="train", counts=POINT_COUNTS):
    rng = np.random.default_rng(len(source))
    point_count = sum(counts)
    frame_count = len(counts)
    points = Points(
        xyz=rng.uniform(-80, 80, (point_count, 3)).astype("f4"),
        part=rng.integers(0, 10, point_count, "u1"),
        joint=rng.integers(0, 256, point_count, "u1"),
        face=rng.integers(-1, 13776, point_count, "i4"),
        bary=rng.random((point_count, 2), "f4"),
        flow=rng.normal(0, 0.1, (point_count, 3)).astype("f4"),
        flow_valid=rng.random(point_count) < 0.5,
        flow_visible=rng.random(point_count) < 0.5,
        ring=rng.integers(0, 1000, point_count, "u2"),
        time=rng.random(point_count, "f4") / 10,
        intensity=rng.random(point_count, "f4"),
        rgb=rng.integers(0, 256, (point_count, 3), "u1"),
        rgb_valid=rng.random(point_count) < 0.5,
        instance=rng.integers(-1, 60000, point_count, "i4"),
        semantic=rng.integers(0, 10, point_count, "u1"),
        return_index=rng.integers(0, 2, point_count, "u1"),
        part_confidence=rng.random(point_count, "f4"),
    )
    assert len(points.get_columns()) == len(vars(points)), "a new field needs exporting"
    frames = Frames(
        time=2 + np.arange(frame_count) / 10, joints=rng.random((frame_count, 24, 3), "f4")
    )
    info = Info(source, subject="ann", split=split, source_rate=np.nan, betas=np.ones(2, "f4"))
    return Sequence(points, np.cumsum([0, *counts]), frames, info)


def make_xyz_sequence(counts=POINT_COUNTS):
    sequence = make_full_sequence(counts=counts)
    return Sequence(Points(sequence.points.xyz), sequence.offset, Frames(), Info("walk/01.npz"))


def write_test_shard(directory, *sequences):
    write_shard(directory / "shard-00000.h5", list(sequences), PART_NAMES, {})
    return directory / "shard-00000.h5"


def read_index(output_directory):
    return json.loads((output_directory / "index.json").read_text(), parse_constant=pytest.fail)

"""Reading a sequence within a point budget."""

from bisect import bisect_right
from dataclasses import replace

import numpy as np

from lidarsynth.array_types import F32, I64
from lidarsynth.report.comparison.records import ComparedSequence, get_scenery_mask
from lidarsynth.report.reading import SequenceReader
from lidarsynth.shards.records import Frame, Frames, Instances, Sequence

_MIN_FRAME_LIMIT = 2000
_POINTS_PER_FRAME = 10
"""A frame's metadata is about as large as this many points, which limits the frame count."""
_MIN_CROP_POINTS = 2000
"""A frame is not subsampled below this count; the sequence is truncated instead."""
_MIN_SWEEP_POINTS = 25_000
"""The same for a whole sweep."""
_MAX_PEOPLE_FRACTION = 0.8
"""The fraction of a sweep's budget that people can take, if the scenery needs the rest."""
_OVERHEAD_WEIGHT = 0.25
_OVERHEAD_HEIGHT = 1.5
"""Metres above the sensor, from which facades and ceilings have `_OVERHEAD_WEIGHT`."""
_DIRECTION_BIN_RAD = 0.001


def read_subsampled_sequence(reader: SequenceReader, max_points: int) -> tuple[Sequence, str]:
    """Read a sequence, subsampling its frames and then truncating it to fit `max_points`.

    Args:
        reader: The stored sequence. Only one chunk of it is in memory at full size.
        max_points: The maximum number of points over all frames.

    Returns:
        The sequence, and a description of the reduction, which is empty if there was none.
    """
    all_counts = reader.point_counts
    counts = all_counts[: max(max_points // _POINTS_PER_FRAME, _MIN_FRAME_LIMIT)]
    max_frame_points = max_points
    if counts.sum() > max_points:
        min_frame_points = _MIN_SWEEP_POINTS if reader.shard.is_scene else _MIN_CROP_POINTS
        max_frame_points = min(
            max(_find_frame_limit(counts, max_points), min_frame_points), max_points
        )
    kept_counts = np.minimum(counts, max_frame_points)
    frame_count = int(np.searchsorted(np.cumsum(kept_counts), max_points, "right"))
    rng = np.random.default_rng(0)
    chunks = [
        _subsample_chunk(chunk, max_frame_points, rng)
        for _, chunk in reader.read_chunks(frame_count)
    ]
    notes = []
    if reader.first_frame:
        notes.append(f"frames {reader.first_frame:,} to {reader.first_frame + frame_count - 1:,}")
    elif frame_count < len(all_counts):
        notes.append(f"the first {frame_count:,} frames")
    if (counts[:frame_count] > max_frame_points).any():
        notes.append(f"at most {max_frame_points:,} points a frame")
    return _concatenate_chunks(chunks), ", ".join(notes)


def _find_frame_limit(counts: I64, max_points: int) -> int:
    """Return the largest limit for which `minimum(counts, limit)` sums to at most `max_points`."""
    limits = range(int(counts.max()) + 1)
    return bisect_right(limits, max_points, key=lambda limit: np.minimum(counts, limit).sum()) - 1


def _subsample_chunk(chunk: Sequence, max_frame_points: int, rng: np.random.Generator) -> Sequence:
    counts = np.diff(chunk.offset)
    if (counts <= max_frame_points).all():
        return chunk
    rows = [
        chunk.offset[index] + np.sort(_select_points(chunk[index], max_frame_points, rng))
        for index in range(len(chunk))
    ]
    offset = np.r_[0, np.minimum(counts, max_frame_points).cumsum()]
    return replace(chunk, points=chunk.points.take(np.concatenate(rows)), offset=offset)


def _select_points(frame: Frame, count: int, rng: np.random.Generator) -> I64:
    """Return the indices of at most `count` points. In a scene, people come first."""
    points = frame.points
    if len(points) <= count:
        return np.arange(len(points))
    if frame.instances is None or points.instance is None:
        return rng.choice(len(points), count, replace=False)
    is_scenery = get_scenery_mask(points)
    people, scenery = np.flatnonzero(~is_scenery), np.flatnonzero(is_scenery)
    people_quota = max(round(count * _MAX_PEOPLE_FRACTION), count - len(scenery))
    if len(people) > people_quota:
        people = rng.choice(people, people_quota, replace=False)
    sensor_position = 0 if frame.sensor_pose is None else frame.sensor_pose[:3, 3]
    xyz = points.xyz[scenery] - sensor_position
    keys = _compute_sampling_keys(xyz)
    keys[xyz[:, 2] > _OVERHEAD_HEIGHT] /= _OVERHEAD_WEIGHT
    return np.r_[people, scenery[np.argsort(keys)[: count - len(people)]]]


def _compute_sampling_keys(xyz: F32) -> F32:
    """Return (N,) keys for points relative to the sensor. The smallest keys are kept.

    The key hashes the ray's direction, so static scenery keeps the same points in each frame and
    does not flicker. It falls with range, because points are densest near the sensor.
    """
    x, y, z = np.nan_to_num(xyz).T
    distance = np.hypot(x, y)
    angles = np.arctan2([y, z], [x, distance])
    azimuth_bin, elevation_bin = np.rint(angles / _DIRECTION_BIN_RAD).astype(np.int64)
    # An additive recurrence with irrational steps spreads the selected directions evenly.
    uniform = (0.7548776662 * azimuth_bin + 0.5698402910 * elevation_bin) % 1
    return np.asarray(uniform / distance.clip(1, 20), np.float32)


def _concatenate_chunks(chunks: list[Sequence]) -> Sequence:
    if len(chunks) == 1:
        return chunks[0]
    sequence = replace(
        chunks[0],
        points=type(chunks[0].points).concatenate([chunk.points for chunk in chunks]),
        offset=_concatenate_offsets([chunk.offset for chunk in chunks]),
        frames=Frames.concatenate([chunk.frames for chunk in chunks]),
    )
    if isinstance(sequence, ComparedSequence):
        compared = [chunk for chunk in chunks if isinstance(chunk, ComparedSequence)]
        sequence = replace(
            sequence,
            truth=_concatenate_chunks([chunk.truth for chunk in compared]),
            scores={
                name: np.concatenate([chunk.scores[name] for chunk in compared])
                for name in sequence.scores
            },
        )
    instances = [chunk.instances for chunk in chunks if chunk.instances is not None]
    offsets = [chunk.instance_offset for chunk in chunks if chunk.instance_offset is not None]
    if not instances:
        return sequence
    return replace(
        sequence,
        instances=Instances.concatenate(instances),
        instance_offset=_concatenate_offsets(offsets),
    )


def _concatenate_offsets(offsets: list[I64]) -> I64:
    return np.cumsum(np.concatenate([[0], *map(np.diff, offsets)]))

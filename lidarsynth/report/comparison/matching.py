"""Finding the frames of a ground-truth dataset that have a predicted sequence's points.

`predict` keeps its input's points row for row. So points identify a sequence even if the
prediction covers a subset, was split differently, or was made from exported files.
"""

from collections import defaultdict
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from lidarsynth.array_types import F32, I64
from lidarsynth.report.reading import SequenceReader, list_sequence_readers
from lidarsynth.shards.dataset import Dataset

_TOLERANCE = 0.001
"""Metres. A LAS export rounds coordinates to 0.1 mm."""
_PREFILTER_FRAME_COUNT = 4


def has_same_points(xyz: F32, true_xyz: F32) -> bool:
    """Return whether two (N, 3) arrays have the same rows, within 1 mm. NaN equals NaN."""
    return xyz.shape == true_xyz.shape and bool(
        np.allclose(xyz, true_xyz, rtol=0, atol=_TOLERANCE, equal_nan=True)
    )


class TruthIndex:
    """An index of a dataset's frames by their points.

    Args:
        truth: The dataset.
    """

    def __init__(self, truth: Dataset) -> None:
        self._truth = truth
        self._readers = list_sequence_readers(truth)
        self._readers_by_source: dict[str, list[SequenceReader]] = defaultdict(list)
        for reader in self._readers:
            self._readers_by_source[reader.info.source].append(reader)
        self._point_counts = np.concatenate([np.diff(shard.frame_offset) for shard in truth.shards])
        self._sequence_offset = np.cumsum([0, *truth.lengths])
        self._tree_by_point_count: dict[int, KDTree] = {}

    def has_source(self, source: str) -> bool:
        """Return whether a sequence has this `info.source`."""
        return source in self._readers_by_source

    def find_frames(self, predicted: SequenceReader) -> SequenceReader | None:
        """Find the consecutive frames that have the points of `predicted`.

        Args:
            predicted: A sequence of another dataset.

        Returns:
            A reader of as many frames, or None. Every frame has the same number of points, and the
            first non-empty frame has the same coordinates.
        """
        point_counts = predicted.point_counts
        anchor = int((point_counts > 0).argmax()) if point_counts.any() else 0
        xyz = predicted.read_frames(anchor, anchor + 1).points.xyz

        def is_match(reader: SequenceReader) -> bool:
            return np.array_equal(reader.point_counts, point_counts) and has_same_points(
                xyz, reader.read_frames(anchor, anchor + 1).points.xyz
            )

        same_source = self._readers_by_source.get(predicted.info.source, [])
        match = next(filter(is_match, same_source), None)
        if match is None and len(xyz):
            starts = self._find_similar_frames(xyz, point_counts[anchor:]) - anchor
            readers = (self._get_reader(start, len(point_counts)) for start in starts[starts >= 0])
            match = next(filter(is_match, readers), None)
        return match

    @cached_property
    def _frames_by_point_count(self) -> dict[int, I64]:
        order = np.argsort(self._point_counts, kind="stable")
        counts, starts = np.unique(self._point_counts[order], return_index=True)
        return dict(zip(counts.tolist(), np.split(order, starts[1:]), strict=False))

    def _find_similar_frames(self, xyz: F32, point_counts: I64) -> I64:
        """Return the indices of the frames with `xyz[0]` and about these (T,) next point counts."""
        no_frames = np.zeros(0, np.int64)
        frames = candidates = self._frames_by_point_count.get(len(xyz), no_frames)
        for step, count in enumerate(point_counts[:_PREFILTER_FRAME_COUNT]):
            candidates = candidates[
                self._point_counts.take(candidates + step, mode="clip") == count
            ]
        if len(candidates) <= 1:
            return candidates
        if len(xyz) not in self._tree_by_point_count:
            keys = [_get_key(self._truth.frames[index].points.xyz) for index in frames]
            self._tree_by_point_count[len(xyz)] = KDTree(keys)
        tree = self._tree_by_point_count[len(xyz)]
        return frames[tree.query_ball_point(_get_key(xyz), 2 * _TOLERANCE, return_sorted=True)]

    def _get_reader(self, first_frame: int, frame_count: int) -> SequenceReader:
        """Return a reader from this frame of the dataset. It ends with that frame's sequence."""
        index = int(self._sequence_offset.searchsorted(first_frame, "right")) - 1
        start = int(first_frame - self._sequence_offset[index])
        return self._readers[index].select_frames(start, start + frame_count)


def _get_key(xyz: F32) -> F32:
    return np.nan_to_num(xyz[0], posinf=0, neginf=0)

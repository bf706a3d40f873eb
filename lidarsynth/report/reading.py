"""Partial reads of a sequence, whose sweeps may not fit in memory together."""

import collections.abc
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import I64
from lidarsynth.shards.dataset import Dataset, LazyList
from lidarsynth.shards.reader import Shard
from lidarsynth.shards.records import Info, Sequence

MAX_CHUNK_POINTS = 500_000


@dataclass(frozen=True)
class SequenceReader:
    """One stored sequence."""

    shard: Shard
    index: int
    """The sequence's index within `shard`."""
    first_frame: int = 0
    """The stored frame that is this reader's frame 0."""
    stop_frame: int | None = None
    """The exclusive last stored frame; None for the end of the sequence."""

    @property
    def info(self) -> Info:
        """The sequence's metadata."""
        return self.shard.infos[self.index]

    @property
    def point_counts(self) -> I64:
        """(T,) the number of points in each frame."""
        start, stop = self.shard.sequence_offset[self.index : self.index + 2]
        point_counts = np.diff(self.shard.frame_offset[start : stop + 1])
        return point_counts[self.first_frame : self.stop_frame]

    def select_frames(self, start: int, stop: int | None) -> SequenceReader:
        """Return a reader of the stored frames `start:stop`."""
        return SequenceReader(self.shard, self.index, first_frame=start, stop_frame=stop)

    def read_frames(self, start: int = 0, stop: int | None = None) -> Sequence:
        """Read the frames `start:stop`."""
        first_stored, stop_stored = self.shard.sequence_offset[self.index : self.index + 2]
        frames = range(stop_stored - first_stored)[self.first_frame : self.stop_frame][start:stop]
        return self.shard.read_sequence(self.index, frames.start, frames.stop)

    def read_chunks(self, stop: int | None = None) -> Iterator[tuple[int, Sequence]]:
        """Read consecutive ranges of frames, each of at most `MAX_CHUNK_POINTS` or of one frame.

        Args:
            stop: The exclusive last frame; None for the end of the sequence.

        Yields:
            The index of each chunk's first frame, and the chunk. A sequence without frames
            yields one empty chunk.
        """
        point_counts = self.point_counts[:stop]
        frame_count = len(point_counts)
        chunk_length = max(MAX_CHUNK_POINTS // int(point_counts.max(initial=1)), 1)
        for start in range(0, max(frame_count, 1), chunk_length):
            yield start, self.read_frames(start, min(start + chunk_length, frame_count))


def list_sequence_readers(dataset: Dataset) -> collections.abc.Sequence[SequenceReader]:
    """Return a reader for each sequence of `dataset`, as a lazy list."""
    counts = [shard.sequence_count for shard in dataset.shards]
    return LazyList(dataset.shards, counts, SequenceReader)

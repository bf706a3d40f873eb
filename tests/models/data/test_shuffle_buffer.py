"""The memory bound of a stream's shuffle buffer."""

from itertools import count, islice

import numpy as np

from lidarsynth.models.data.datasets import StreamingDataset
from lidarsynth.shards.records import Frames, Info, Points, Sequence


def test_large_frames_shrink_the_shuffle_buffer():
    sequence = Sequence(Points(np.zeros((1, 3), np.float32)), np.arange(2), Frames(), Info("a"))
    sampled = {"xyz": np.zeros((1, 1 << 22), np.uint8)}
    counter = count()
    dataset = StreamingDataset(lambda _: (sequence for _ in counter), lambda _: sampled, None)
    yielded_count = len(list(islice(dataset.iterate_clips(), 200)))
    # 128 MB hold 32 frames of 4 MB.
    assert next(counter) - yielded_count == 32

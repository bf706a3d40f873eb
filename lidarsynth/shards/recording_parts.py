"""Recordings that are longer than a shard: consecutive sequences that share a `source`."""

import json

from lidarsynth.shards.dataset import Dataset


def get_start_times(dataset: Dataset) -> dict[str, float]:
    """Return each recording's first timestamp in seconds, by source; empty for other datasets."""
    return json.loads(str(dataset.marks.get("frames/time", {}).get("start_times", "{}")))


def count_preceding_frames(dataset: Dataset) -> list[int]:
    """Return, for each sequence, the frames of its recording in earlier sequences; 0 if none."""
    counts = [0] * len(dataset.infos)
    if get_start_times(dataset):
        infos, lengths = dataset.infos, dataset.lengths
        for index in range(1, len(counts)):
            if infos[index].source == infos[index - 1].source:
                counts[index] = counts[index - 1] + lengths[index - 1]
    return counts

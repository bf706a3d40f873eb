"""The motions of fresh scans: indexing the files by split, and sampling them."""

import logging
from functools import partial
from operator import attrgetter

import numpy as np

from lidarsynth.config.scan import ScanSettings
from lidarsynth.errors import LidarsynthError
from lidarsynth.io.archives import is_archive
from lidarsynth.motion.catalog import build_catalog
from lidarsynth.motion.discovery import find_motion_files, list_roots, merge_listings
from lidarsynth.motion.index_cache import map_with_cache
from lidarsynth.motion.sources import MotionSource, create_builtin_source
from lidarsynth.shards.splits import split_train_validation

log = logging.getLogger(__name__)
POOL_SIZE = 64
"""The number of motion files that a stream samples from at any time."""
_USES_PER_FILE = 8
"""Reading a file costs more than scanning one body's clips, so it serves several bodies."""

type SourcesBySplit = dict[str, list[MotionSource]]


def index_sources(settings: ScanSettings) -> SourcesBySplit:
    """Index the motion files of `settings`, and log those that are skipped.

    Args:
        settings: The scan settings.

    Returns:
        The motions of "train", "val", "test" and "all"; empty if `settings` has no motion files.

    Raises:
        LidarsynthError: If an input is an archive, or no motion is usable.
    """
    listing = merge_listings([find_motion_files(kind, root) for kind, root in list_roots(settings)])
    if not listing.inputs:
        return {}
    for motion_file in listing.inputs:
        if is_archive(motion_file.path):
            raise LidarsynthError(
                f"{motion_file.path} is an archive, which fresh scans cannot read. Unpack it."
            )
    catalog = build_catalog(settings, listing, map_function=partial(map_with_cache, settings))
    # There is no dataset.json to list skipped files in.
    for error in catalog.skipped:
        log.warning("Skipped %s", error)
    sources = catalog.sources
    training_sources, validation_sources = split_train_validation(
        sources, attrgetter("split"), attrgetter("name")
    )
    training_names = {source.name for source in training_sources}
    test_sources = [
        source for source in sources if source.split == "test" and source.name not in training_names
    ]
    return {
        "train": training_sources,
        "val": validation_sources,
        "test": test_sources,
        "all": sources,
    }


def sample_builtin_source(
    settings: ScanSettings, split: str, *, duration: float, rng: np.random.Generator
) -> MotionSource:
    """Sample a built-in motion of `duration` seconds whose subject is in `split`, or "all"."""
    while True:
        index = int(rng.integers(1 << 30))
        source = create_builtin_source(index, duration, settings.seed, actions=settings.actions)
        if split in (source.split, "all"):
            return source


class SourcePool:
    """Samples motion files in proportion to their duration, through a small working set.

    Each of `POOL_SIZE` slots holds a random file, and is refilled after `_USES_PER_FILE` samples.
    The files in the slots fit in the cache of loaded motions, so most samples read no file.
    """

    def __init__(self, sources: list[MotionSource]) -> None:
        """Start with empty slots.

        Args:
            sources: At least one motion.
        """
        self._sources = sources
        self._cumulative_durations = np.cumsum(
            [source.end - source.start + 1e-3 for source in sources]
        )
        self._source_indices = [0] * POOL_SIZE
        self._use_counts = [0] * POOL_SIZE

    def sample_source(self, rng: np.random.Generator) -> MotionSource:
        """Return the motion of a random slot."""
        slot = int(rng.integers(POOL_SIZE))
        if self._use_counts[slot] % _USES_PER_FILE == 0:
            time = rng.random() * self._cumulative_durations[-1]
            self._source_indices[slot] = int(self._cumulative_durations.searchsorted(time))
        self._use_counts[slot] += 1
        return self._sources[self._source_indices[slot]]

"""The pipeline from recordings to shards: read, detect, track, predict and assemble.

Detection and the networks run in a thread pool. The calling thread reads, tracks and assembles,
and it writes one shard while the pool predicts the next. Memory holds two windows of sweeps and
the tracker's lookahead, whatever the length of the recording.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice
from pathlib import Path

import numpy as np

from lidarsynth.importers.recordings.records import Recording, Sweep
from lidarsynth.jobs.shard_task import ShardContent
from lidarsynth.shards.manifest import ItemFailure
from lidarsynth.shards.records import Info, Sequence
from lidarsynth.tracking.checkpoints import read_checkpoint, write_checkpoint
from lidarsynth.tracking.labelling import TrackCrop, assemble_scene, crop_tracks
from lidarsynth.tracking.observing import Observer
from lidarsynth.tracking.records import Observation
from lidarsynth.tracking.tracker import TrackedSweep, TrackPolicy, track_sweeps

CONTEXT_SWEEPS = 2
"""The networks also see this many sweeps before and after a window."""
_WINDOW_SWEEPS = 32
_WINDOW_POINTS = 4_200_000
_TASK_FRAMES = 64
"""The person-frames in one task of the pool: enough to batch, and few enough to share out."""


@dataclass(frozen=True)
class Window:
    """The sweeps of one shard. Indices count the sweeps of all recordings."""

    recording_index: int
    sweeps: range
    context: range
    """`sweeps`, and up to `CONTEXT_SWEEPS` of the same recording on each side."""


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The input of a run, and the functions that process it."""

    recordings: list[Recording]
    observer: Observer
    policy: TrackPolicy
    predict_people: Callable[[list[Sequence]], list[Sequence]]
    """Adds parts, flow and pose to single-person sequences. It must be thread-safe."""
    part_names: tuple[str, ...]
    """The parts that `predict_people` predicts. The last one is noise."""
    thread_count: int

    @cached_property
    def has_sensor_poses(self) -> bool:
        """Whether any sweep's sensor frame differs from the scene frame."""
        return any(recording.poses is not None for recording in self.recordings) or any(
            not np.array_equal(frame, np.eye(4)) for frame in self.observer.scene_frames
        )


def plan_windows(recordings: list[Recording]) -> list[Window]:
    """Divide recordings into windows. One that fits in two windows is kept whole."""
    windows = []
    starts = accumulate(map(len, recordings), initial=0)
    for recording_index, (recording, start) in enumerate(zip(recordings, starts, strict=False)):
        stop = start + len(recording)
        length = min(max(_WINDOW_POINTS // max(recording.max_point_count, 1), 1), _WINDOW_SWEEPS)
        if len(recording) <= 2 * length:
            length *= 2
        for first in range(start, stop, length):
            sweeps = range(first, min(first + length, stop))
            context = range(
                max(first - CONTEXT_SWEEPS, start), min(sweeps.stop + CONTEXT_SWEEPS, stop)
            )
            windows.append(Window(recording_index, sweeps, context))
    return windows


class ShardStream:
    """Computes the shards of a plan, whose tasks are the indices of windows in ascending order.

    A shard depends on all earlier sweeps through the tracker's state, which is saved for each
    window. So the first shard that a resumed run asks for costs no more than any other.

    Args:
        pipeline: The input and the functions.
        checkpoint_directory: Where the tracker's states are saved.
    """

    def __init__(self, pipeline: Pipeline, checkpoint_directory: Path) -> None:
        self.windows = plan_windows(pipeline.recordings)
        self._pipeline = pipeline
        self._checkpoint_directory = checkpoint_directory
        self._pool = ThreadPoolExecutor(pipeline.thread_count)
        self._contents: Generator[ShardContent] | None = None
        self._next_window_index = -1

    def create_content(self, window_index: int) -> ShardContent:
        """Return one window's scene, and its unreadable sweeps."""
        if self._contents is None or window_index != self._next_window_index:
            self._contents = self._generate_contents(window_index)
        self._next_window_index = window_index + 1
        return next(self._contents)

    def close(self) -> None:
        """Stop the threads, and close the recording."""
        self._pool.shutdown(cancel_futures=True)
        if self._contents is not None:
            self._contents.close()

    def _generate_contents(self, first_window_index: int) -> Generator[ShardContent]:
        pending: deque[_PendingShard] = deque()
        for window, observations in self._generate_windows(first_window_index):
            pending.append(_PendingShard(self._pipeline, window, observations, pool=self._pool))
            del observations
            if len(pending) > 1:
                yield pending.popleft().wait_for_content()
        yield pending.popleft().wait_for_content()

    def _generate_windows(
        self, first_window_index: int
    ) -> Iterator[tuple[Window, list[Observation]]]:
        """Yield each window with the tracked sweeps of its context."""
        tracked_sweeps = self._track_from(first_window_index)
        buffer: list[TrackedSweep] = []
        for window_index in range(first_window_index, len(self.windows)):
            window = self.windows[window_index]
            buffer = [sweep for sweep in buffer if sweep.observation.index in window.context]
            buffer += islice(tracked_sweeps, len(window.context) - len(buffer))
            write_checkpoint(self._get_checkpoint_path(window_index), buffer[0].previous_state)
            yield window, [sweep.observation for sweep in buffer]

    def _track_from(self, window_index: int) -> Iterator[TrackedSweep]:
        """Track from a window's context, or from the first sweep if it has no checkpoint."""
        first_index = self.windows[window_index].context.start
        state = read_checkpoint(self._get_checkpoint_path(window_index)) if first_index else None
        start = 0 if state is None else first_index
        observations = self._pool.map(
            lambda arguments: self._pipeline.observer.observe_sweep(*arguments),
            _read_sweeps(self._pipeline.recordings, start),
            buffersize=2 * self._pipeline.thread_count,
        )
        tracked_sweeps = track_sweeps(observations, self._pipeline.policy, state)
        return islice(tracked_sweeps, first_index - start, None)

    def _get_checkpoint_path(self, window_index: int) -> Path:
        return self._checkpoint_directory / f"tracker-{window_index:05d}.json"


class _PendingShard:
    """A window whose tracks the pool is predicting."""

    def __init__(
        self, pipeline: Pipeline, window: Window, observations: list[Observation], *, pool: Executor
    ) -> None:
        recording = pipeline.recordings[window.recording_index]
        self._pipeline = pipeline
        self._info = Info(recording.source, rate=recording.rate)
        self._observations = [item for item in observations if item.index in window.sweeps]
        self._batches: list[tuple[list[TrackCrop], Future[list[Sequence]]]] = [
            (batch, pool.submit(pipeline.predict_people, [crop.sequence for crop in batch]))
            for batch in _batch_crops(crop_tracks(observations, self._info))
        ]

    def wait_for_content(self) -> ShardContent:
        crops = [
            replace(crop, sequence=sequence)
            for batch, future in self._batches
            for crop, sequence in zip(batch, future.result(), strict=True)
        ]
        scene = assemble_scene(
            self._observations,
            crops,
            self._info,
            noise_label=len(self._pipeline.part_names) - 1,
            has_sensor_poses=self._pipeline.has_sensor_poses,
        )
        failures = [
            ItemFailure(item=str(observation.index), skipped=(observation.skipped,), partial=True)
            for observation in self._observations
            if observation.skipped
        ]
        return [scene, *failures]


def _read_sweeps(recordings: list[Recording], start: int) -> Iterator[tuple[Sweep, int, int]]:
    """Yield the sweeps from `start`, each with its index and its recording's index."""
    first_index = 0
    for recording_index, recording in enumerate(recordings):
        skipped_count = max(start - first_index, 0)
        if skipped_count < len(recording):
            sweeps = recording.read_sweeps(skipped_count)
            for index, sweep in enumerate(sweeps, first_index + skipped_count):
                yield sweep, index, recording_index
        first_index += len(recording)


def _batch_crops(crops: list[TrackCrop]) -> Iterator[list[TrackCrop]]:
    """Group the crops that have points into tasks. The groups do not depend on the thread count."""
    batch: list[TrackCrop] = []
    for crop in crops:
        if len(crop.sequence.points):
            batch.append(crop)
        if sum(len(item.sequence) for item in batch) >= _TASK_FRAMES:
            yield batch
            batch = []
    if batch:
        yield batch

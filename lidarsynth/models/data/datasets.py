"""Torch datasets for custom training loops. docs/training.md is the guide."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.distributed
import torch.utils.data

from lidarsynth.errors import LidarsynthError
from lidarsynth.models.data.annotations import AnnotationEncoder
from lidarsynth.models.data.sampling import SampledFrames, concatenate_points, sample_frames
from lidarsynth.models.data.windows import (
    Batch,
    Sampler,
    WindowIndex,
    convert_to_tensors,
)
from lidarsynth.randomness import create_rng
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.records import Frames, Sequence
from lidarsynth.shards.selection import Where, select_disjoint_split, select_entries

_OPTIONAL_FIELDS = (
    "part",
    "joint",
    "flow",
    "flow_valid",
    "flow_visible",
    "intensity",
    "rgb",
    "rgb_valid",
    "instance",
)
_SHUFFLE_BUFFER_FRAMES = 4096
"""Frames that a stream buffers, to separate consecutive clips of one sequence."""
_SHUFFLE_BUFFER_BYTES = 1 << 27
"""Lowers that count where frames are large, as whole sweeps are."""


class ClipDataset(torch.utils.data.Dataset[Batch]):
    """Clips of consecutive frames, as dicts of (frames, points, ...) tensors.

    The keys are `xyz`, `mask`, which is false where a point only repeats another, and whichever of
    `part`, `joint`, `flow`, `flow_valid`, `flow_visible`, `intensity`, `rgb`, `rgb_valid` and
    `instance` are stored. Each frame also has its stored `joints`, `pose`, `trans`, `sensor_pose`,
    `imu_orientation` and `imu_acceleration`. The clip has `betas`, `action` (an index into
    `actions`), `sequence` (an index into `Dataset.sequences`) and `frame` (its first frame there).
    No file is kept open, so any number of loader workers is safe, forked or spawned.

    Args:
        data: A dataset, or its directory.
        frames: Frames in a clip.
        points: Points in a frame, selected by farthest point sampling.
        split: train, val, test or all.
        where: Values that a sequence must have, such as `{"action": ["walk", "run"]}`.
        stride: Frames from the start of one clip to the start of the next.

    Raises:
        LidarsynthError: A count is below 1, or no selected sequence has `frames` frames.
    """

    def __init__(
        self,
        data: Dataset | str | Path,
        frames: int = 30,
        *,
        points: int = 384,
        split: str = "all",
        where: Where | None = None,
        stride: int = 1,
    ) -> None:
        dataset = data if isinstance(data, Dataset) else Dataset(data)
        if min(frames, points, stride) < 1:
            raise LidarsynthError("frames, points and stride must be 1 or more.")
        dataset.require_single_person(type(self).__name__)
        self._encoder = AnnotationEncoder.from_dataset(dataset)
        self._first_sequences = dataset.get_first_sequence_indices()
        self.part_names = dataset.part_names
        self.actions = self._encoder.actions
        entries = select_disjoint_split(select_entries([dataset], where or {}), split)
        self._windows = WindowIndex(entries, frames, stride)
        self._sampler = partial(sample_labelled_frames, points, self._encoder)
        if not self._windows:
            raise LidarsynthError(
                f"No chosen sequence of {dataset.path} has {frames} frames. Lower `frames`, or "
                "scan with a larger --clip-frames."
            )

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, index: int) -> Batch:
        return self._read_item(index, slice(None))

    def _read_item(self, index: int, frames: slice | int) -> Batch:
        """Read a window, and keep `frames` of it; an integer drops the frame axis."""
        entry, start = self._windows.locate_window(index)
        sampled = self._sampler([self._windows.read_window(index)])
        item = {name: values[frames] for name, values in sampled.items()}
        sequence_index = self._first_sequences[entry.shard.path] + entry.index
        item |= self._encoder.encode_info(entry.info, sequence_index)
        return convert_to_tensors(item | {"frame": np.array(start)})


class PairDataset(ClipDataset):
    """Consecutive frames, as (2, points, ...) tensors. `flow[0]` maps the first to the second.

    The arguments are those of `ClipDataset`.
    """

    def __init__(
        self,
        data: Dataset | str | Path,
        *,
        points: int = 384,
        split: str = "all",
        where: Where | None = None,
    ) -> None:
        super().__init__(data, 2, points=points, split=split, where=where)


class FrameDataset(ClipDataset):
    """Single frames, as (points, ...) tensors. The arguments are those of `ClipDataset`."""

    def __init__(
        self,
        data: Dataset | str | Path,
        *,
        points: int = 384,
        split: str = "all",
        where: Where | None = None,
    ) -> None:
        super().__init__(data, 1, points=points, split=split, where=where)

    def __getitem__(self, index: int) -> Batch:
        return self._read_item(index, 0)


class StreamingDataset(torch.utils.data.IterableDataset[Batch]):
    """Shuffled clips from an unbounded stream of sequences, with the keys of `ClipDataset`.

    Each worker, rank and pass gets different sequences, determined by `torch.manual_seed`.

    Args:
        sequences: Returns the stream for a stream index. It must be picklable.
        sampler: Converts sequences to arrays.
        frames: Frames in a clip. With None, items are single frames, as in `FrameDataset`.
        stride: Frames from the start of one clip to the start of the next.
        echo: How many times each clip is yielded.
        encoder: If given, items also have the per-sequence keys. `sequence` is then a random id.
    """

    def __init__(
        self,
        sequences: Callable[[int], Iterator[Sequence]],
        sampler: Sampler,
        frames: int | None,
        stride: int = 1,
        echo: int = 1,
        encoder: AnnotationEncoder | None = None,
    ) -> None:
        self._encoder = encoder
        self.actions = encoder.actions if encoder else ()
        self._open_stream = sequences
        self._sampler = sampler
        self._frame_count = frames
        self._stride = stride
        self._echo = echo

    def __iter__(self) -> Iterator[Batch]:
        for clip in self.iterate_clips():
            yield convert_to_tensors({name: values.copy() for name, values in clip.items()})

    def iterate_clips(self) -> Iterator[SampledFrames]:
        """Yield the items as NumPy views into whole sequences."""
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        rng = create_rng(int(torch.randint(1 << 62, ())), rank)
        clip_length = self._frame_count or 1
        yielded_count = 0
        buffer: list[SampledFrames] = []
        stream_index = int(rng.integers(1 << 62))
        for sequence_id, sequence in enumerate(self._open_stream(stream_index), stream_index):
            sampled = self._sampler([sequence])
            labels = self._encoder.encode_info(sequence.info, sequence_id) if self._encoder else {}
            for start in range(0, len(sequence) - clip_length + 1, self._stride):
                frames = slice(start, start + clip_length) if self._frame_count else start
                clip = {name: values[frames] for name, values in sampled.items()}
                if self._encoder:
                    clip |= labels | {"frame": np.array(start)}
                buffer += [clip] * self._echo
            frame_bytes = sum(values[:1].nbytes for values in sampled.values())
            buffer_frames = min(_SHUFFLE_BUFFER_FRAMES, _SHUFFLE_BUFFER_BYTES // frame_bytes)
            capacity = max(buffer_frames // self._stride, 1) * self._echo
            # The buffer grows gradually, so that the first item does not wait for it to fill.
            while len(buffer) > min(capacity, capacity // 16 + yielded_count):
                index = rng.integers(len(buffer))
                buffer[index], buffer[-1] = buffer[-1], buffer[index]
                yielded_count += 1
                yield buffer.pop()


def sample_labelled_frames(
    point_count: int, encoder: AnnotationEncoder, sequences: list[Sequence]
) -> SampledFrames:
    """Sample `point_count` points of each frame, with the stored point and frame labels."""
    stored_fields = sequences[0].points.get_columns()
    fields = [name for name in _OPTIONAL_FIELDS if name in stored_fields]
    points, offset = concatenate_points(sequences, fields)
    frames = Frames.concatenate([sequence.frames for sequence in sequences])
    return sample_frames(points, offset, point_count) | encoder.encode_frames(frames)


def collate_clips(clips: list[SampledFrames]) -> Batch:
    """Stack clips of equal shape along a new batch axis."""
    return convert_to_tensors({name: np.stack([clip[name] for clip in clips]) for name in clips[0]})

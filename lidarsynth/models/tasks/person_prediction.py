"""Inference with the `joint-transformer`: the parts and the skeleton of every frame."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lidarsynth.allocator import retain_freed_memory
from lidarsynth.array_types import F32, F64, I64, U8, Bool
from lidarsynth.body.parts import NOISE, get_mirrored_parts
from lidarsynth.body.skeleton import JOINT_NAMES
from lidarsynth.models.data.sampling import concatenate_points, sample_frames
from lidarsynth.models.networks.joint_transformer import (
    BETA_COUNT,
    HEADING_BIN_COUNT,
    JointTransformer,
    Skeletons,
)
from lidarsynth.models.networks.transformer import trim_padding
from lidarsynth.models.tasks.augmentation import compute_canonical_rotation, compute_centroids
from lidarsynth.models.tasks.person_temporal import decode_headings, smooth_skeletons
from lidarsynth.models.tasks.point_queries import (
    get_device,
    mask_invalid_queries,
    predict_in_chunks,
    select_labels,
)
from lidarsynth.shards.continuity import DEFAULT_RATE, find_jumps
from lidarsynth.shards.records import Points, Sequence

_CPU_BATCH_FRAMES = 96
_GPU_BATCH_FRAMES = 1024
_WINDOW_FRAMES = 4096
"""Bounds the tokens in memory. A longer sequence is decoded in independent windows."""
_JOINT_COUNT = len(JOINT_NAMES)


@dataclass(frozen=True, eq=False)
class PersonEstimates:
    """The estimates for T concatenated frames with P points. Those of an empty frame are NaN."""

    joints: F64
    """(T, 24, 3) metres."""
    axes: F64
    """(T, 24, 2, 3) as in `Skeletons`."""
    errors: F64
    """(T, 24) expected errors in metres."""
    joint_confidence: F64
    """(T, 24)."""
    betas: F64
    """(T, 16)."""
    part: U8
    """(P,) noise for all points unless parts were requested."""
    part_confidence: F32
    """(P,)."""


@retain_freed_memory()
@torch.inference_mode()
def estimate_people(
    network: JointTransformer,
    sequences: list[Sequence],
    *,
    point_count: int,
    part_names: tuple[str, ...] = (),
) -> PersonEstimates:
    """Estimate the skeleton, and optionally the parts, of every frame.

    Args:
        network: The trained network.
        sequences: One person each. Time is used within a sequence, never across two.
        point_count: The number of points that the network reads.
        part_names: The network's parts; empty to skip the labelling of points.

    Returns:
        The estimates, in the sequences' coordinates.
    """
    points, offset = concatenate_points(sequences, ())
    frame_shape = (len(offset) - 1, _JOINT_COUNT)
    noise_label = part_names.index(NOISE) if NOISE in part_names else 0
    estimates = PersonEstimates(
        joints=np.full((*frame_shape, 3), np.nan),
        axes=np.full((*frame_shape, 2, 3), np.nan),
        errors=np.full(frame_shape, np.nan),
        joint_confidence=np.zeros(frame_shape),
        betas=np.full((frame_shape[0], BETA_COUNT), np.nan),
        part=np.full(len(points), noise_label, np.uint8),
        part_confidence=np.zeros(len(points), np.float32),
    )
    times, segments = _label_segments(sequences)
    # Windows start at segments, so that a sequence's result does not depend on the others.
    segment_starts = np.flatnonzero(np.diff(segments, prepend=-1))
    _, first_segments = np.unique(segment_starts // _WINDOW_FRAMES, return_index=True)
    for frames in np.split(np.arange(len(times)), segment_starts[first_segments[1:]]):
        if not len(frames):
            continue
        window = _Window(network, points, offset[frames[0] : frames[-1] + 2], point_count)
        frames = frames[window.frames]
        if not len(frames):
            continue
        is_linked = np.diff(segments[frames], prepend=-1) == 0
        intervals = np.where(is_linked, np.diff(times[frames], prepend=0), np.inf)
        window.estimate_skeletons(intervals, estimates, frames)
        if part_names:
            row_ranges = np.column_stack([offset[frames], offset[frames + 1]])
            window.label_points(points.xyz, row_ranges, estimates, part_names=part_names)
    return estimates


def _label_segments(sequences: list[Sequence]) -> tuple[F64, I64]:
    """Return each frame's time, and the index of the continuous motion that it belongs to."""
    all_times = []
    all_starts = []
    for sequence in sequences:
        indices = np.arange(len(sequence))
        times = sequence.frames.time
        if times is None:
            times = indices / (sequence.info.rate or DEFAULT_RATE)
        is_start = find_jumps(sequence) | (indices % _WINDOW_FRAMES == 0)
        is_start[1:] |= ~(np.diff(times) > 0)
        all_times.append(times)
        all_starts.append(is_start)
    return np.concatenate(all_times), np.concatenate(all_starts).cumsum()


class _Window:
    """The non-empty frames among some consecutive ones, centred and in canonical rotation."""

    def __init__(
        self, network: JointTransformer, points: Points, offset: I64, point_count: int
    ) -> None:
        self._network = network
        self._device = get_device(network)
        self._batch_size = _CPU_BATCH_FRAMES if self._device.type == "cpu" else _GPU_BATCH_FRAMES
        sampled = sample_frames(points[offset[0] : offset[-1]], offset - offset[0], point_count)
        self.frames = np.flatnonzero(sampled["mask"][:, 0])
        xyz, self._mask = (
            torch.from_numpy(sampled[name][self.frames]).to(self._device)
            for name in ("xyz", "mask")
        )
        self._centroids = compute_centroids(xyz, self._mask)
        xyz = xyz - self._centroids
        self._rotation = compute_canonical_rotation(xyz, self._mask)
        self._xyz = xyz @ self._rotation

    def estimate_skeletons(self, intervals: F64, estimates: PersonEstimates, frames: I64) -> None:
        """Run both stages, and write the skeletons to the rows `frames` of `estimates`."""
        batches = list(
            zip(self._xyz.split(self._batch_size), self._mask.split(self._batch_size), strict=True)
        )
        batches = [trim_padding(*batch, min_count=self._network.token_count) for batch in batches]
        tokens, logits = zip(
            *(self._network.encode_patches(*batch) for batch in batches), strict=True
        )
        rotation = _convert_to_array(self._rotation)
        x_azimuths = np.arctan2(rotation[:, 1, 0], rotation[:, 0, 0])
        bin_offsets = np.arange(HEADING_BIN_COUNT) * (2 * np.pi / HEADING_BIN_COUNT)
        headings, self._certainties = decode_headings(
            _convert_to_array(torch.cat(logits)), x_azimuths[:, None] + bin_offsets, intervals
        )
        canonical_headings = torch.from_numpy(headings - x_azimuths).to(self._xyz)
        outputs = [
            self._network.estimate_skeletons(batch_tokens, *batch, heading=heading)
            for batch_tokens, batch, heading in zip(
                tokens, batches, canonical_headings.split(self._batch_size), strict=True
            )
        ]
        self._skeletons = skeletons = Skeletons(*map(torch.cat, zip(*outputs, strict=True)))

        joints = _convert_to_array(skeletons.joints) @ rotation.mT
        errors = np.exp(_convert_to_array(skeletons.log_errors).clip(-6, 1))
        estimates.joints[frames], estimates.axes[frames] = smooth_skeletons(
            joints + _convert_to_array(self._centroids),
            _convert_to_array(skeletons.axes) @ rotation.mT[:, None],
            errors,
            intervals,
        )
        confidence = _convert_to_array(skeletons.confidence_logits.sigmoid())
        confidence[:, _find_sided_names(JOINT_NAMES)] *= self._certainties[:, None]
        estimates.joint_confidence[frames] = confidence
        estimates.errors[frames] = errors
        estimates.betas[frames] = _convert_to_array(skeletons.betas)

    def label_points(
        self, xyz: F32, row_ranges: I64, estimates: PersonEstimates, *, part_names: tuple[str, ...]
    ) -> None:
        """Write the parts of the frames' points, which are the (F, 2) `row_ranges` of `xyz`."""
        is_sided = torch.from_numpy(_find_sided_names(part_names)).to(self._device)
        certainties = torch.from_numpy(self._certainties).to(self._xyz)

        def predict_labels(indices: Tensor, queries: Tensor) -> Tensor:
            queries, valid_mask = mask_invalid_queries(queries - self._centroids[indices])
            cloud, mask = trim_padding(
                self._xyz[indices], self._mask[indices], min_count=self._network.token_count
            )
            logits = self._network.classify_points(
                self._skeletons.tokens[indices],
                self._skeletons.joints[indices],
                xyz=cloud,
                mask=mask,
                queries=queries @ self._rotation[indices],
            )
            part, confidence = select_labels(logits)
            confidence *= torch.where(is_sided[part], certainties[indices, None], 1.0)
            return torch.where(valid_mask[..., None], torch.stack([part, confidence], -1), -1.0)

        rows = slice(row_ranges[0, 0], row_ranges[-1, 1])
        output = np.full((rows.stop - rows.start, 2), -1, np.float32)
        predict_in_chunks(
            predict_labels,
            xyz[rows],
            row_ranges=row_ranges - rows.start,
            min_point_count=self._xyz.shape[1] // 2,
            device=self._device,
            output=output,
        )
        is_labelled = output[:, 0] >= 0
        estimates.part[rows][is_labelled] = output[is_labelled, 0]
        estimates.part_confidence[rows][is_labelled] = output[is_labelled, 1]


def _find_sided_names(names: tuple[str, ...]) -> Bool:
    """Return a mask of the parts or joints whose side depends on the heading."""
    indices = np.arange(len(names))
    return np.array(get_mirrored_parts(names) or indices) != indices


def _convert_to_array(values: Tensor) -> F64:
    return values.cpu().numpy().astype(np.float64)

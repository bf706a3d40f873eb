"""Flow at every point of sequences: first for each pair alone, then with its adjacent pairs."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lidarsynth.array_types import F32, I64, Bool
from lidarsynth.models.data.sampling import concatenate_points, sample_frames
from lidarsynth.models.data.windows import convert_to_tensors
from lidarsynth.models.networks.flow_context import PairSummaries, PairTransforms
from lidarsynth.models.networks.flow_transformer import ContextFlowTransformer
from lidarsynth.models.tasks.flow_pairs import compute_pair_transforms
from lidarsynth.models.tasks.point_queries import (
    get_device,
    mask_invalid_queries,
    predict_in_chunks,
)
from lidarsynth.shards.continuity import find_discontinuities
from lidarsynth.shards.records import Sequence

_CONTEXT_CHUNK_PAIRS = 128


def predict_point_flow(network: nn.Module, sequences: list[Sequence], point_count: int) -> F32:
    """Predict the flow of every point.

    Args:
        network: A flow network in evaluation mode.
        sequences: At least one sequence.
        point_count: The number of points of each frame that the network reads.

    Returns:
        (P, 3) metres for the concatenated points. It is NaN for an invalid point, and where the
        next frame is missing or empty.
    """
    points, offset = concatenate_points(sequences, ())
    sampled = convert_to_tensors(sample_frames(points, offset, point_count))
    has_points = sampled["mask"][:, 0].numpy()
    starts_pair = np.append(has_points[1:], False) & has_points
    starts_pair[np.cumsum([len(sequence) for sequence in sequences]) - 1] = False
    first_frames = np.flatnonzero(starts_pair)
    flow = np.full((len(points), 3), np.nan, np.float32)
    if not len(first_frames):
        return flow

    predictor = _PairPredictor(network, sampled, first_frames)
    predict_at_points = partial(
        predict_in_chunks,
        xyz=points.xyz,
        row_ranges=np.column_stack([offset[first_frames], offset[first_frames + 1]]),
        min_point_count=point_count,
        device=predictor.device,
    )
    predict_at_points(predictor.predict_flow, output=flow)
    if isinstance(network, ContextFlowTransformer):
        is_continuous = starts_pair & ~np.concatenate(list(map(find_discontinuities, sequences)))
        has_previous = is_continuous & np.append(False, is_continuous[:-1])
        predictor.compute_corrections(network, has_previous[first_frames])
        corrections = np.zeros_like(flow)
        predict_at_points(predictor.interpolate_corrections, output=corrections)
        flow += corrections
    return flow


class _PairPredictor:
    """Runs a network on pairs in any order, and stores what the context needs of each."""

    def __init__(self, network: nn.Module, sampled: dict[str, Tensor], first_frames: I64) -> None:
        self.device = get_device(network)
        self._network = network
        self._sampled = sampled
        self._frame_indices = torch.from_numpy(first_frames)[:, None] + torch.arange(2)
        self._transforms: list[Tensor] = []
        self._summaries: list[Tensor] = []
        self._corrections = torch.empty(0)

    def predict_flow(self, pair_indices: Tensor, queries: Tensor) -> Tensor:
        """Return the flow at the (B, Q, 3) `queries`, from each pair alone."""
        frame_indices = self._frame_indices[pair_indices]
        xyz, mask = (self._sampled[name][frame_indices].to(self.device) for name in ("xyz", "mask"))
        transforms = compute_pair_transforms(xyz, mask)
        xyz = transforms.transform_pairs(xyz)
        queries, valid_mask = mask_invalid_queries(queries - transforms.centroid)
        queries = queries @ transforms.rotation
        if isinstance(self._network, ContextFlowTransformer):
            estimates = self._network.estimate_pairs(xyz, mask, queries)
            summaries = self._network.summarise_pairs(estimates, xyz, mask)
            self._store_rows(self._summaries, summaries, pair_indices)
            self._store_rows(self._transforms, transforms, pair_indices)
            flow = estimates.flows[-1]
        else:
            flow = self._network(xyz, mask, queries)[-1].float()
        return torch.where(valid_mask[..., None], transforms.restore_flow(flow), torch.nan)

    @torch.inference_mode()
    def compute_corrections(self, network: ContextFlowTransformer, has_previous: Bool) -> None:
        """Run the context on all pairs, after `predict_flow` has seen each of them."""
        chunks = []
        for start in range(0, len(has_previous), _CONTEXT_CHUNK_PAIRS):
            overlap = min(start, 1)
            pairs = slice(start - overlap, start + _CONTEXT_CHUNK_PAIRS + 1)
            corrections = network.context(
                PairSummaries(*self._summaries).select_pairs(pairs),
                PairTransforms(*self._transforms).select_pairs(pairs),
                torch.from_numpy(has_previous[pairs]).to(self.device),
            )
            chunks.append(corrections[overlap : overlap + _CONTEXT_CHUNK_PAIRS])
        self._corrections = torch.cat(chunks)

    def interpolate_corrections(self, pair_indices: Tensor, queries: Tensor) -> Tensor:
        """Return the results of `compute_corrections` at the (B, Q, 3) `queries`."""
        transforms = PairTransforms(*self._transforms).select_pairs(pair_indices)
        summaries = PairSummaries(*self._summaries).select_pairs(pair_indices)
        queries = mask_invalid_queries(queries - transforms.centroid)[0] @ transforms.rotation
        corrections = self._corrections[pair_indices] @ transforms.rotation.mT
        return summaries.interpolate_values(corrections, queries)[0]

    def _store_rows(self, columns: list[Tensor], rows: tuple[Tensor, ...], indices: Tensor) -> None:
        """Write `rows` at `indices` of `columns`, which the first call allocates."""
        if not columns:
            columns += [row.new_empty(len(self._frame_indices), *row.shape[1:]) for row in rows]
        for column, values in zip(columns, rows, strict=True):
            column[indices] = values

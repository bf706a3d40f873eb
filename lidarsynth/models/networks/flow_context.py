"""Correction of a pair's flow from the previous and the next pair of its sequence.

Motion is smooth, but the errors that sparse sampling causes differ from pair to pair. Each patch
reads the adjacent pairs' estimates along its own trajectory, and learns how far to move to them.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lidarsynth.models.networks.attention import RotaryTransformer
from lidarsynth.models.networks.fourier_features import compute_masked_distances

_FEATURE_WIDTH = 16
_HEAD_COUNT = 2
_DEPTH = 2
_INTERPOLATION_RADIUS = 0.07
_VECTOR_SCALE = 0.03
"""Metres. The encoding of a flow vector is linear below this, and logarithmic above."""
_METRES_PER_OFFSET_UNIT = 0.02
_GAIN_PER_OUTPUT_UNIT = 0.3


class PairTransforms(NamedTuple):
    """Maps from a sequence's coordinates to the canonical coordinates of each of B pairs."""

    centroid: Tensor
    """(B, 1, 3) metres, of the first frame."""
    shift: Tensor
    """(B, 1, 3) metres, also subtracted from the second frame and from the flow."""
    rotation: Tensor
    """(B, 3, 3) for row vectors, applied last."""

    def select_pairs(self, index: Tensor | slice) -> PairTransforms:
        """Return the transforms of the pairs at `index`."""
        return PairTransforms(*(values[index] for values in self))

    def transform_pairs(self, xyz: Tensor) -> Tensor:
        """Map (B, 2, N, 3) pairs of frames to canonical coordinates."""
        origins = torch.stack([self.centroid, self.centroid + self.shift], dim=1)
        return (xyz - origins) @ self.rotation[:, None]

    def restore_flow(self, flow: Tensor) -> Tensor:
        """Map (B, Q, 3) flow from canonical coordinates to the sequence's."""
        return flow @ self.rotation.mT + self.shift


class PairSummaries(NamedTuple):
    """The estimates of B pairs at the T patches of their first frames, in canonical coordinates."""

    centres: Tensor
    """(B, T, 3) metres."""
    mask: Tensor
    """(B, T) false for padding."""
    flow: Tensor
    """(B, T, 3) metres."""
    features: Tensor
    """(B, T, 16), from which the context can infer the reliability of `flow`."""

    def select_pairs(self, index: Tensor | slice) -> PairSummaries:
        """Return the summaries of the pairs at `index`."""
        return PairSummaries(*(values[index] for values in self))

    def interpolate_values(self, values: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Interpolate values of the patches by inverse distance.

        Args:
            values: (B, T, C).
            queries: (B, Q, 3) metres.

        Returns:
            The (B, Q, C) values, and the (B, Q, 1) total weight, which is about 1 at a centre.
        """
        with torch.autocast(queries.device.type, enabled=False):
            squared_distances = compute_masked_distances(queries, self.centres, self.mask)
            weights = squared_distances.div_(_INTERPOLATION_RADIUS**2).add_(1).pow_(-2)
            total = weights.sum(-1, keepdim=True)
            return weights.bmm(values) / total, total


class FlowContext(nn.Module):
    """Computes a correction for each patch of consecutive pairs. Untrained, it is zero."""

    def __init__(self, token_width: int, width: int) -> None:
        super().__init__()
        self.token_projection = nn.Sequential(
            nn.LayerNorm(token_width), nn.Linear(token_width, _FEATURE_WIDTH)
        )
        # Features and a vector for each of three pairs, and the presence and weight of two.
        self.embedding = nn.Linear(3 * (_FEATURE_WIDTH + 4) + 2 * 2, width)
        self.blocks = RotaryTransformer(width, _HEAD_COUNT, _DEPTH)
        self.head = nn.Linear(width, 6)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(
        self, summaries: PairSummaries, transforms: PairTransforms, has_previous: Tensor
    ) -> Tensor:
        """Compute the corrections.

        Args:
            summaries: Of B pairs, in the order of their sequences.
            transforms: Of the same pairs.
            has_previous: (B,) whether a pair starts at the second frame of the pair before it.
                The first value is ignored.

        Returns:
            (B, T, 3) metres in canonical coordinates, to add to `summaries.flow`.
        """
        has_next = nn.functional.pad(has_previous[1:], (0, 1))
        features = [summaries.features, _encode_vectors(summaries.flow)]
        vectors = [summaries.flow]
        for step, has_adjacent in ((-1, has_next.roll(1)), (1, has_next)):
            difference, adjacent_features = _read_adjacent_pairs(summaries, transforms, step)
            vectors.append(torch.where(has_adjacent[:, None, None], difference, 0))
            features.append(torch.where(has_adjacent[:, None, None], adjacent_features, 0))
        tokens = self.embedding(torch.cat(features, dim=-1))
        tokens = self.blocks(tokens, summaries.centres, summaries.mask)
        offsets, gains = self.head(tokens).float().chunk(2, dim=-1)
        weighted_vectors = (torch.stack(vectors, dim=-1) * gains[:, :, None]).sum(-1)
        return _METRES_PER_OFFSET_UNIT * offsets + _GAIN_PER_OUTPUT_UNIT * weighted_vectors


def _read_adjacent_pairs(
    summaries: PairSummaries, transforms: PairTransforms, step: int
) -> tuple[Tensor, Tensor]:
    """Interpolate the pair `step` (-1 or 1) indices later, in the frame that the two pairs share.

    Returns:
        Its (B, T, 3) flow minus the pair's own, in the pair's coordinates, and (B, T, C) features.
    """
    pair_count = len(summaries.flow)
    indices = (torch.arange(pair_count, device=summaries.flow.device) + step) % pair_count
    adjacent = summaries.select_pairs(indices)
    adjacent_transforms = transforms.select_pairs(indices)
    with torch.autocast(indices.device.type, enabled=False):
        adjacent_flow = adjacent_transforms.restore_flow(adjacent.flow)
        centres = adjacent.centres @ adjacent_transforms.rotation.mT
        centres = centres + (adjacent_transforms.centroid - transforms.centroid)
        if step < 0:
            centres, queries = centres + adjacent_flow, summaries.centres
        else:
            centres, queries = centres - transforms.shift, summaries.centres + summaries.flow
        adjacent_flow = (adjacent_flow - transforms.shift) @ transforms.rotation
        values, weight = adjacent._replace(
            centres=centres @ transforms.rotation
        ).interpolate_values(torch.cat([adjacent_flow, adjacent.features], dim=-1), queries)
    difference = values[..., :3] - summaries.flow
    features = [values[..., 3:], _encode_vectors(difference), torch.ones_like(weight)]
    return difference, torch.cat([*features, (weight + 1e-3).log() / 2], dim=-1)


def _encode_vectors(vectors: Tensor) -> Tensor:
    """Map (..., 3) metres to (..., 4) compressed components and length."""
    lengths = vectors.norm(dim=-1, keepdim=True)
    return (torch.cat([vectors, lengths], dim=-1) / _VECTOR_SCALE).asinh()

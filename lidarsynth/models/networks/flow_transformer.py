"""The default flow network: a transformer over the patches of two frames, queried anywhere.

Clouds are as in `transformer.py`: centred, in farthest point order, and with a padding mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lidarsynth.models.networks.attention import RotaryTransformer
from lidarsynth.models.networks.flow_context import FlowContext, PairSummaries, PairTransforms
from lidarsynth.models.networks.fourier_features import FeaturePropagation
from lidarsynth.models.networks.transformer import PatchEmbedding, trim_padding
from lidarsynth.models.settings import Size

_METRES_PER_OUTPUT_UNIT = 0.1
"""The flow for a network output of 1."""


class PairEstimates(NamedTuple):
    """The estimates for B pairs, each in its own canonical coordinates."""

    flows: list[Tensor]
    """The (B, Q, 3) flow in metres of each iteration, the final estimate last."""
    centre_flow: Tensor
    """(B, T, 3) metres, the final estimate at the first frame's patch centres."""
    tokens: Tensor
    """(B, T, width) of those patches."""


class FlowTransformer(nn.Module):
    """Estimates scene flow between two frames.

    The patches of both frames attend to each other for an initial estimate. The first frame is then
    warped by the estimate and compared with the second again, `size.refinements` times.
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.token_count = size.tokens
        self.refinement_count = size.refinements
        point_width = size.point_width
        self.patch_embedding = PatchEmbedding(size.width, is_paired=True)
        self.frame_embedding = nn.Parameter(0.5 * torch.randn(2, 1, size.width))
        self.blocks = RotaryTransformer(size.width, size.heads, size.depth)
        self.warped_patch_embedding = PatchEmbedding(size.width, is_paired=True)
        self.flow_embedding = nn.Linear(3, size.width)
        self.refinement = RotaryTransformer(size.width, size.heads, max(size.depth // 2, 1))
        self.propagation = FeaturePropagation(size.width, point_width)
        self.head = nn.Sequential(
            nn.Linear(point_width, point_width), nn.ReLU(), nn.Linear(point_width, 3)
        )

    def forward(self, xyz: Tensor, mask: Tensor, queries: Tensor | None = None) -> list[Tensor]:
        """Return `PairEstimates.flows`. The arguments are those of `estimate_pairs`."""
        return self.estimate_pairs(xyz, mask, queries).flows

    def estimate_pairs(
        self, xyz: Tensor, mask: Tensor, queries: Tensor | None = None
    ) -> PairEstimates:
        """Estimate the flow at the queries.

        Args:
            xyz: (B, 2, N, 3) metres; both frames share one origin.
            mask: (B, 2, N) false for padding.
            queries: (B, Q, 3) metres; by default the first frame's points.

        Returns:
            The estimates.
        """
        patch_count = min(self.token_count, xyz.shape[2])
        if queries is not None:
            xyz, mask = trim_padding(xyz, mask)
        tokens = self._encode_pairs(xyz, mask)
        centres = xyz[:, 0, :patch_count]
        centre_mask = mask[:, 0, :patch_count]

        point_count = xyz.shape[2]
        positions = xyz[:, 0] if queries is None else torch.cat([xyz[:, 0], queries], dim=1)
        flows = [self._decode_flow(tokens, centres, mask=centre_mask, queries=positions)]
        for _ in range(self.refinement_count):
            flow = flows[-1].detach()
            warped_xyz = xyz[:, 0] + flow[:, :point_count]
            tokens = tokens + self.flow_embedding(
                flow[:, : centres.shape[1]] / _METRES_PER_OUTPUT_UNIT
            )
            tokens = tokens + self.warped_patch_embedding(
                warped_xyz[:, :patch_count], (warped_xyz, mask[:, 0]), (xyz[:, 1], mask[:, 1])
            )
            tokens = self.refinement(tokens, centres, centre_mask)
            flows.append(
                flow + self._decode_flow(tokens, centres, mask=centre_mask, queries=positions)
            )
        # Trimming can leave fewer patches, but every batch must give the same number.
        padding = (0, 0, 0, patch_count - centres.shape[1])
        return PairEstimates(
            flows=[flow if queries is None else flow[:, point_count:] for flow in flows],
            centre_flow=nn.functional.pad(flows[-1][:, : centres.shape[1]], padding),
            tokens=nn.functional.pad(tokens, padding),
        )

    def _encode_pairs(self, xyz: Tensor, mask: Tensor) -> Tensor:
        """Return the first frames' (B, T, width) tokens, after attention over both frames."""
        centres = xyz[:, :, : self.token_count]
        centre_mask = mask[:, :, : self.token_count]
        source = xyz.flatten(0, 1), mask.flatten(0, 1)
        target = xyz.flip(1).flatten(0, 1), mask.flip(1).flatten(0, 1)
        tokens = self.patch_embedding(centres.flatten(0, 1), source, target)
        tokens = tokens.unflatten(0, (-1, 2)) + self.frame_embedding
        tokens = self.blocks(tokens.flatten(1, 2), centres.flatten(1, 2), centre_mask.flatten(1, 2))
        return tokens.chunk(2, dim=1)[0]

    def _decode_flow(
        self, tokens: Tensor, centres: Tensor, mask: Tensor, queries: Tensor
    ) -> Tensor:
        features = self.propagation(tokens, centres, mask=mask, queries=queries)
        return self.head(features).float() * _METRES_PER_OUTPUT_UNIT


class ContextFlowTransformer(FlowTransformer):
    """A `FlowTransformer` whose estimates are corrected from the adjacent pairs of a sequence."""

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.context = FlowContext(size.width, size.context_width)

    def forward(  # type: ignore[override]
        self, xyz: Tensor, mask: Tensor, transforms: PairTransforms, has_previous: Tensor
    ) -> list[Tensor]:
        """Estimate and correct the flow at the first frames' points, as training does.

        Args:
            xyz: (B, 2, N, 3) metres, in each pair's canonical coordinates.
            mask: (B, 2, N) false for padding.
            transforms: From the sequences' coordinates to the canonical ones.
            has_previous: (B,) whether a pair starts at the second frame of the pair before it.

        Returns:
            `PairEstimates.flows`, followed by the corrected flow.
        """
        estimates = self.estimate_pairs(xyz, mask)
        summaries = self.summarise_pairs(estimates, xyz, mask)
        corrections = self.context(summaries, transforms, has_previous)
        flows = estimates.flows
        return [*flows, flows[-1] + summaries.interpolate_values(corrections, xyz[:, 0])[0]]

    def summarise_pairs(self, estimates: PairEstimates, xyz: Tensor, mask: Tensor) -> PairSummaries:
        """Return what `context` reads of the `estimates` for the (B, 2, N, 3) pairs `xyz`."""
        return PairSummaries(
            centres=xyz[:, 0, : self.token_count].clone(),
            mask=mask[:, 0, : self.token_count].clone(),
            flow=estimates.centre_flow.detach(),
            features=self.context.token_projection(estimates.tokens).float(),
        )

"""The default part network: a transformer over a few dozen patches, queried anywhere.

Clouds are (B, N, 3) metres, z up, centred and in farthest point order, so their first points are
the patches' centres. A (B, N) mask is false for padding.
"""

import torch
from torch import Tensor, nn

from lidarsynth.models.networks.attention import RotaryTransformer
from lidarsynth.models.networks.fourier_features import (
    FeaturePropagation,
    FourierFeatures,
    LocalShape,
    as_real,
    compute_masked_distances,
)
from lidarsynth.models.settings import Size

_RADII = (0.06, 0.15)
_FEATURE_COUNT = 24


class PatchEmbedding(nn.Module):
    """Computes a token for each centre from its position and the local shape around it.

    With `is_paired`, it also reads another frame's local shape at the same centre. The phase
    difference between the two shapes' Fourier features encodes the local motion.
    """

    def __init__(self, width: int, is_paired: bool) -> None:
        super().__init__()
        self.position_encoding = FourierFeatures(_FEATURE_COUNT, 0.4, 6.0)
        self.local_shapes = nn.ModuleList(LocalShape(_FEATURE_COUNT, radius) for radius in _RADII)
        real_width = 2 * _FEATURE_COUNT
        shape_width = 3 * real_width + 2 if is_paired else real_width + 1
        self.projection = nn.Linear(real_width + 3 + len(_RADII) * shape_width, width)

    def forward(self, centres: Tensor, *clouds: tuple[Tensor, Tensor]) -> Tensor:
        """Embed the patches.

        Args:
            centres: (B, T, 3) metres.
            *clouds: One (xyz, mask) pair, or two with `is_paired`.

        Returns:
            (B, T, width).
        """
        features = [2 * centres, as_real(self.position_encoding(centres))]
        distances = [compute_masked_distances(centres, *cloud) for cloud in clouds]
        for local_shape in self.local_shapes:
            descriptors = []
            for (xyz, _), squared_distances in zip(clouds, distances, strict=True):
                descriptor, log_count = local_shape(centres, xyz, squared_distances)
                features += [2 * as_real(descriptor), log_count]
                descriptors.append(descriptor)
            if len(descriptors) == 2:
                source, target = descriptors
                features.append(4 * as_real((target - source) * source.conj()))
        return self.projection(torch.cat(features, dim=-1))


class PartTransformer(nn.Module):
    """Segments a cloud into body parts."""

    def __init__(self, size: Size, class_count: int) -> None:
        super().__init__()
        self.token_count = size.tokens
        point_width = size.point_width
        self.patch_embedding = PatchEmbedding(size.width, is_paired=False)
        self.blocks = RotaryTransformer(size.width, size.heads, size.depth)
        self.propagation = FeaturePropagation(size.width, point_width)
        self.local_shape = LocalShape(point_width // 4, 0.05)
        self.head = nn.Sequential(
            nn.Linear(point_width + self.local_shape.width, point_width),
            nn.ReLU(),
            nn.Linear(point_width, class_count),
        )

    def forward(self, xyz: Tensor, mask: Tensor, queries: Tensor | None = None) -> Tensor:
        """Classify the queries.

        Args:
            xyz: (B, N, 3) metres.
            mask: (B, N) false for padding.
            queries: (B, Q, 3) metres; by default `xyz`.

        Returns:
            (B, Q, class_count) logits.
        """
        if queries is None:
            queries = xyz
        if not self.training:
            xyz, mask = trim_padding(xyz, mask)
        features = self.propagation(
            self.compute_tokens(xyz, mask),
            xyz[:, : self.token_count],
            mask=mask[:, : self.token_count],
            queries=queries,
        )
        return self.classify_features(features, xyz, mask, queries=queries)

    def compute_tokens(self, xyz: Tensor, mask: Tensor) -> Tensor:
        """Return the (B, T, width) tokens of the (B, N, 3) cloud's first points."""
        centres = xyz[:, : self.token_count]
        tokens = self.patch_embedding(centres, (xyz, mask))
        return self.blocks(tokens, centres, mask[:, : self.token_count])

    def classify_features(
        self, features: Tensor, xyz: Tensor, mask: Tensor, *, queries: Tensor
    ) -> Tensor:
        """Return the queries' logits, from their (B, Q, point_width) features and local shape."""
        squared_distances = compute_masked_distances(queries, xyz, mask)
        descriptor, log_count = self.local_shape(queries, xyz, squared_distances)
        return self.head(torch.cat([features, 2 * as_real(descriptor), log_count], dim=-1))


def trim_padding(xyz: Tensor, mask: Tensor, min_count: int = 1) -> tuple[Tensor, Tensor]:
    """Remove shared padding after the first `min_count` points. This changes no output."""
    max_count = max(int(mask.sum(-1).max()), min_count)
    return xyz[..., :max_count, :], mask[..., :max_count]

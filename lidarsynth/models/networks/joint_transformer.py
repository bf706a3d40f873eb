"""The network behind the shipped parts and pose: the part transformer, with a token for each joint.

A sparse body often looks the same from the front and from behind. The network therefore has two
stages. The first scores each possible heading. The second is given one heading, and estimates the
skeleton and the parts that agree with it. Between them, a sequence can choose its headings jointly.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lidarsynth.body.skeleton import JOINT_NAMES
from lidarsynth.models.networks.attention import RotaryTransformer
from lidarsynth.models.networks.fourier_features import FeaturePropagation
from lidarsynth.models.networks.transformer import PartTransformer, PatchEmbedding
from lidarsynth.models.settings import Size

HEADING_BIN_COUNT = 16
"""Bin k is centred on the azimuth 2 pi k / 16 of the person's left."""
BETA_COUNT = 16
_JOINT_COUNT = len(JOINT_NAMES)
_METRES_PER_VOTE_UNIT = 0.2
_METRES_PER_OFFSET_UNIT = 0.05
_TYPICAL_LOG_ERROR = -3.0
_JOINT_OUTPUT_WIDTHS = (3, 6, 1, 1)
"""Offset, two axes, log error and confidence."""


class Skeletons(NamedTuple):
    """The second stage's estimates for B clouds, in the clouds' coordinates."""

    voted_joints: Tensor
    """(B, 24, 3) metres, before refinement."""
    joints: Tensor
    """(B, 24, 3) metres."""
    axes: Tensor
    """(B, 24, 2, 3) the rest pose's x and y axes, rotated by each joint. Not orthonormal."""
    log_errors: Tensor
    """(B, 24) the logarithm of each joint's expected error in metres."""
    confidence_logits: Tensor
    """(B, 24)."""
    betas: Tensor
    """(B, 16) for the built-in body."""
    tokens: Tensor
    """(B, T + 24, width) the patches' tokens, followed by the joints'."""


class JointTransformer(PartTransformer):
    """Estimates a skeleton and body parts. It can start from a `PartTransformer`'s weights."""

    def __init__(self, size: Size, class_count: int) -> None:
        super().__init__(size, class_count)
        width = size.width
        self.heading_head = _make_mlp(width, HEADING_BIN_COUNT)
        self.heading_embedding = nn.Linear(4, width)
        self.vote_head = _make_mlp(width, 4 * _JOINT_COUNT)
        self.joint_embedding = nn.Parameter(0.5 * torch.randn(_JOINT_COUNT, width))
        self.joint_patch_embedding = PatchEmbedding(width, is_paired=False)
        self.refinement = RotaryTransformer(width, size.heads, size.decoder_depth)
        self.joint_head = _make_mlp(width, sum(_JOINT_OUTPUT_WIDTHS))
        self.shape_head = _make_mlp(width, BETA_COUNT)
        self.joint_propagation = FeaturePropagation(width, size.point_width)

    def forward(  # type: ignore[override]
        self, xyz: Tensor, mask: Tensor, queries: Tensor, heading: Tensor
    ) -> tuple[Tensor, Skeletons, Tensor]:
        """Run both stages, as training does.

        Args:
            xyz: (B, N, 3) metres.
            mask: (B, N) false for padding.
            queries: (B, Q, 3) metres.
            heading: (B,) the azimuth of the person's left in radians; NaN for the first stage's.

        Returns:
            The (B, 16) heading logits, the skeletons, and the (B, Q, class_count) part logits.
        """
        tokens, heading_logits = self.encode_patches(xyz, mask)
        best_heading = heading_logits.argmax(-1) * (2 * torch.pi / HEADING_BIN_COUNT)
        heading = torch.where(heading.isnan(), best_heading, heading)
        skeletons = self.estimate_skeletons(tokens, xyz, mask, heading=heading)
        part_logits = self.classify_points(
            skeletons.tokens, skeletons.joints.detach(), xyz=xyz, mask=mask, queries=queries
        )
        return heading_logits, skeletons, part_logits

    def encode_patches(self, xyz: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Run the first stage.

        Args:
            xyz: (B, N, 3) metres.
            mask: (B, N) false for padding.

        Returns:
            The (B, T, width) tokens, and the (B, 16) logits of the heading.
        """
        tokens = self.compute_tokens(xyz, mask)
        centre_mask = mask[:, : self.token_count, None]
        logits = (self.heading_head(tokens).float() * centre_mask).sum(1)
        return tokens, 4 * logits / centre_mask.sum(1).clamp(min=1)

    def estimate_skeletons(
        self, tokens: Tensor, xyz: Tensor, mask: Tensor, *, heading: Tensor
    ) -> Skeletons:
        """Run the second stage: every patch votes for every joint, and the joints are refined.

        Args:
            tokens: (B, T, width) from `encode_patches`.
            xyz: (B, N, 3) metres.
            mask: (B, N) false for padding.
            heading: (B,) the approximate azimuth of the person's left, in radians.

        Returns:
            The skeletons.
        """
        centres = xyz[:, : self.token_count]
        centre_mask = mask[:, : self.token_count]
        cos = heading.cos()[:, None]
        sin = heading.sin()[:, None]
        x, y, _ = centres.unbind(-1)
        heading_features = torch.broadcast_tensors(
            cos, sin, 4 * (cos * x + sin * y), 4 * (cos * y - sin * x)
        )
        tokens = tokens + self.heading_embedding(torch.stack(heading_features, dim=-1))

        votes = self.vote_head(tokens).float().unflatten(-1, (_JOINT_COUNT, 4))
        weights = (2 * votes[..., 3] + torch.where(centre_mask[..., None], 0, -30.0)).softmax(1)
        voted_positions = centres[:, :, None] + _METRES_PER_VOTE_UNIT * votes[..., :3]
        voted_joints = (weights[..., None] * voted_positions).sum(1)

        anchors = voted_joints.detach()
        joint_tokens = weights.mT @ tokens + self.joint_embedding
        joint_tokens = joint_tokens + self.joint_patch_embedding(anchors, (xyz, mask))
        tokens = self.refinement(
            torch.cat([tokens, joint_tokens], dim=1),
            torch.cat([centres, anchors], dim=1),
            nn.functional.pad(centre_mask, (0, _JOINT_COUNT), value=True),
        )
        joint_tokens = tokens[:, -_JOINT_COUNT:]
        outputs = self.joint_head(joint_tokens).float()
        offsets, axes, log_errors, confidence_logits = outputs.split(_JOINT_OUTPUT_WIDTHS, dim=-1)
        # The axes are regressed relative to the heading, where they vary much less.
        left, back, up = axes.unflatten(-1, (2, 3)).unbind(-1)
        cos, sin = cos[..., None], sin[..., None]
        return Skeletons(
            voted_joints=voted_joints,
            joints=anchors + _METRES_PER_OFFSET_UNIT * offsets,
            axes=torch.stack([cos * left - sin * back, sin * left + cos * back, up], dim=-1),
            log_errors=log_errors[..., 0] + _TYPICAL_LOG_ERROR,
            confidence_logits=confidence_logits[..., 0],
            betas=self.shape_head(joint_tokens.mean(1)).float(),
            tokens=tokens,
        )

    def classify_points(
        self, tokens: Tensor, joints: Tensor, *, xyz: Tensor, mask: Tensor, queries: Tensor
    ) -> Tensor:
        """Classify points by the patches and the joints around them.

        Args:
            tokens: (B, T + 24, width) `Skeletons.tokens`.
            joints: (B, 24, 3) metres.
            xyz: (B, N, 3) metres.
            mask: (B, N) false for padding.
            queries: (B, Q, 3) metres.

        Returns:
            (B, Q, class_count) logits.
        """
        patch_features = self.propagation(
            tokens[:, :-_JOINT_COUNT],
            xyz[:, : self.token_count],
            mask=mask[:, : self.token_count],
            queries=queries,
        )
        joint_mask = torch.ones_like(joints[..., 0], dtype=torch.bool)
        joint_features = self.joint_propagation(
            tokens[:, -_JOINT_COUNT:], joints, mask=joint_mask, queries=queries
        )
        return self.classify_features(patch_features + joint_features, xyz, mask, queries=queries)


def _make_mlp(width: int, output_width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, output_width)
    )

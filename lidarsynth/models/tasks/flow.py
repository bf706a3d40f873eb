"""HMFlow: the displacement of each point's surface location from one frame to the next."""

from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lidarsynth.array_types import F64
from lidarsynth.models.data.sampling import SampledFrames
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.encoders import FLOT, FLOW_ENCODERS, EncoderSpec, SettingsLayer
from lidarsynth.models.settings import Architecture, TrainSettings
from lidarsynth.models.tasks.augmentation import make_z_rotation
from lidarsynth.models.tasks.base import (
    MIN_SCORED_POINTS,
    ForwardFunction,
    Labels,
    MetricRows,
    Scores,
    Task,
    compute_mean_metrics,
)
from lidarsynth.models.tasks.flow_pairs import augment_windows, compute_pair_transforms
from lidarsynth.models.tasks.flow_prediction import predict_point_flow
from lidarsynth.models.tasks.point_queries import replace_point_fields
from lidarsynth.report.scores import MetricColumn
from lidarsynth.shards.records import Sequence

_PAIR_FRAMES = 2
_CONTEXT_FRAMES = 4
"""The frames of a pair, of the previous pair and of the next."""
_CONTEXT_DROPOUT = 0.1
"""The fraction of adjacent pairs that training hides, so that a lone pair also works."""
_FULL_WEIGHT_POINTS = 64
"""A pair with fewer labelled points has proportionally less weight in the loss."""
_METRIC_NAMES = (
    "epe",
    "acc_strict",
    "acc_relaxed",
    "outliers",
    "epe_zero",
    "epe_centroid",
    "epe_nearest",
)


class FlowTask(Task):
    """Estimates scene flow between two consecutive frames."""

    name = "hmflow"
    unit = "pairs"
    target_fields = ("points/flow", "points/flow_valid")
    frames = _PAIR_FRAMES
    metric = "epe"
    higher_is_better = False
    metric_columns: ClassVar[dict[str, MetricColumn]] = {
        "epe": MetricColumn("EPE cm", "{:.2f}", scale=100),
        "epe_zero": MetricColumn("zero flow", "{:.2f}", scale=100),
        "epe_centroid": MetricColumn("centroid", "{:.2f}", scale=100),
        "epe_nearest": MetricColumn("nearest", "{:.2f}", scale=100),
        "acc_strict": MetricColumn("Acc3DS"),
        "acc_relaxed": MetricColumn("Acc3DR"),
        "outliers": MetricColumn("outliers"),
    }
    encoders: ClassVar[dict[str, EncoderSpec]] = FLOW_ENCODERS
    presets: ClassVar[dict[str, SettingsLayer]] = {
        "cpu": {"encoder": "transformer", "minutes": 8},
        "paper": {"encoder": "flot", "epochs": 400},
    }

    def __init__(self, architecture: Architecture, labels: Labels) -> None:
        super().__init__(architecture, labels)
        self.frames = self.get_example_frame_count(architecture)

    @classmethod
    def get_example_frame_count(cls, architecture: Architecture) -> int:
        """Return 4 for a network that reads the adjacent pairs, and otherwise 2."""
        has_context = architecture.size.context_width and architecture.encoder != FLOT.name
        return _CONTEXT_FRAMES if has_context else _PAIR_FRAMES

    @classmethod
    def get_min_frame_count(cls, architecture: Architecture) -> int:
        """Return 2, because the adjacent pairs are optional."""
        return _PAIR_FRAMES

    def count_examples(self, frame_count: int) -> int:
        """Return the number of pairs in a sequence of `frame_count` frames."""
        return max(frame_count - 1, 0)

    def sample_inputs(self, sequences: list[Sequence]) -> SampledFrames:
        """Add each frame's `index`, which reveals the repeated frames of a short window."""
        sampled = super().sample_inputs(sequences)
        return sampled | {"index": np.arange(len(sampled["mask"]))}

    def build_network(self) -> nn.Module:
        """Build the encoder, which reads no parts."""
        return self.encoder.build(self.architecture, 0)

    def compute_loss(
        self, network: ForwardFunction, batch: Batch, settings: TrainSettings
    ) -> Tensor:
        """Compute the error of the final estimate, plus half that of each earlier estimate.

        The error is the end-point error, or for FLOT the L1 error of its paper.
        """
        windows = augment_windows(batch, settings)
        xyz, mask = (
            torch.stack([windows[name][:, :-1], windows[name][:, 1:]], dim=2).flatten(0, 1)
            for name in ("xyz", "mask")
        )
        is_pair = (batch["index"].diff() == 1).flatten() & mask[:, :, 0].all(1)
        valid_mask = windows["flow_valid"][:, :-1].flatten(0, 1) & mask[:, 0] & is_pair[:, None]
        transforms = compute_pair_transforms(xyz, mask)
        spin = settings.spin * settings.augment * torch.randn(len(xyz), device=xyz.device)
        transforms = transforms._replace(rotation=transforms.rotation @ make_z_rotation(spin))
        true_flow = (windows["flow"][:, :-1].flatten(0, 1) - transforms.shift) @ transforms.rotation

        xyz = transforms.transform_pairs(xyz)
        if self.frames == _PAIR_FRAMES:
            estimates = network(xyz, mask)
        else:
            has_previous = is_pair & is_pair.roll(1)
            has_previous[:: self.frames - 1] = False
            has_previous &= torch.rand_like(spin) >= _CONTEXT_DROPOUT * settings.augment
            estimates = network(xyz, mask, transforms, has_previous)
        weights = valid_mask / valid_mask.sum(-1, keepdim=True).clamp(min=_FULL_WEIGHT_POINTS)
        order = 1 if self.encoder is FLOT else 2
        errors = [((flow - true_flow).norm(order, dim=-1) * weights).sum() for flow in estimates]
        return (errors[-1] + 0.5 * sum(errors[:-1])) / weights.sum().clamp(min=1)

    def predict_sequences(self, network: nn.Module, sequences: list[Sequence]) -> list[Sequence]:
        """Predict every point's flow. It is invalid where the next frame is missing or empty."""
        flow = predict_point_flow(network, sequences, self.architecture.points)
        return replace_point_fields(
            sequences, flow=np.nan_to_num(flow), flow_valid=~np.isnan(flow[:, 0]), flow_visible=None
        )

    def compute_metric_rows(
        self, network: nn.Module, sequences: list[Sequence]
    ) -> list[MetricRows]:
        """Return one row per pair: its `_METRIC_NAMES`, and a count of 1."""
        predictions = self.predict_sequences(network, sequences)
        return list(map(_score_pairs, sequences, predictions, strict=True))

    def compute_metrics(self, total: F64) -> Scores:
        """Return the means over pairs. End-point errors are in metres."""
        return compute_mean_metrics(_METRIC_NAMES, total)


def _score_pairs(truth: Sequence, prediction: Sequence) -> MetricRows:
    """Score the prediction, and the zero, centroid and nearest-neighbour baselines."""
    from scipy.spatial import KDTree

    points = truth.points
    predicted_flow = np.asarray(prediction.points.flow)
    finite_mask = np.isfinite(points.xyz.sum(axis=1))
    frame_rows = [
        start + np.flatnonzero(finite_mask[start:end]) for start, end in pairwise(truth.offset)
    ]
    scored_frames = []
    rows = []
    for frame, (source_rows, target_rows) in enumerate(pairwise(frame_rows)):
        valid_rows = source_rows[np.asarray(points.flow_valid)[source_rows]]
        if min(len(source_rows), len(target_rows)) < MIN_SCORED_POINTS or not len(valid_rows):
            continue
        source_xyz = points.xyz[valid_rows]
        target_xyz = points.xyz[target_rows].astype(np.float64)
        source_centroid = points.xyz[source_rows].mean(axis=0, dtype=np.float64)
        centroid_flow = target_xyz.mean(axis=0) - source_centroid
        nearest_flow = target_xyz[KDTree(target_xyz).query(source_xyz)[1]] - source_xyz
        true_flow = np.asarray(points.flow)[valid_rows]
        error, zero_error, centroid_error, nearest_error = (
            np.linalg.norm(estimate - true_flow, axis=1)
            for estimate in (predicted_flow[valid_rows], 0, centroid_flow, nearest_flow)
        )
        relative_error = error / (zero_error + 1e-4)
        is_strict = np.minimum(error, relative_error) < 0.05
        is_relaxed = np.minimum(error, relative_error) < 0.1
        is_outlier = (error > 0.3) | (relative_error > 0.1)
        baseline_errors = [zero_error, centroid_error, nearest_error]
        means = np.mean([error, is_strict, is_relaxed, is_outlier, *baseline_errors], axis=1)
        scored_frames.append(frame)
        rows.append([*means, 1])
    return np.array(scored_frames, np.int64), np.reshape(rows, (-1, len(_METRIC_NAMES) + 1))

"""HBSeg: a body part for each point."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lidarsynth.array_types import F64
from lidarsynth.body.parts import NOISE
from lidarsynth.models.data.sampling import concatenate_points, sample_frames
from lidarsynth.models.data.windows import Batch, convert_to_tensors
from lidarsynth.models.encoders import PART_ENCODERS, EncoderSpec, SettingsLayer
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks.augmentation import (
    RandomTransform,
    compute_canonical_rotation,
    compute_centroids,
)
from lidarsynth.models.tasks.base import (
    MIN_SCORED_POINTS,
    ForwardFunction,
    MetricRows,
    Scores,
    Task,
)
from lidarsynth.models.tasks.point_queries import (
    get_device,
    mask_invalid_queries,
    predict_in_chunks,
    replace_point_fields,
    select_labels,
)
from lidarsynth.report.scores import MetricColumn
from lidarsynth.shards.records import Sequence


class PartTask(Task):
    """Segments single frames into body parts."""

    name = "hbseg"
    unit = "frames"
    target_fields = ("points/part",)
    frames = 1
    source_command = "scan"
    default_data = "data/parts"
    metric = "miou"
    higher_is_better = True
    metric_columns: ClassVar[dict[str, MetricColumn]] = {
        "miou": MetricColumn("mIoU"),
        "accuracy": MetricColumn("accuracy"),
    }
    per_class_titles: ClassVar[dict[str, str]] = {"iou": "IoU by part"}
    encoders: ClassVar[dict[str, EncoderSpec]] = PART_ENCODERS
    presets: ClassVar[dict[str, SettingsLayer]] = {
        "cpu": {"encoder": "transformer", "minutes": 8},
        "paper": {"encoder": "pointnext-l", "epochs": 100},
    }

    def build_network(self) -> nn.Module:
        """Build the encoder, with one output for each part name."""
        return self.encoder.build(self.architecture, len(self.labels.part_names))

    def compute_loss(
        self, network: ForwardFunction, batch: Batch, settings: TrainSettings
    ) -> Tensor:
        """Compute the mean cross-entropy of the valid points."""
        xyz, mask, part = (batch[name][:, 0] for name in ("xyz", "mask", "part"))
        transform = RandomTransform(xyz, self.labels.part_names, settings)
        xyz = xyz - compute_centroids(xyz, mask)
        logits = network(xyz @ transform.compose_canonical(xyz, mask), mask)
        losses = nn.functional.cross_entropy(
            logits.float().flatten(0, 1),
            transform.mirror_part_labels(part).flatten(),
            reduction="none",
            label_smoothing=settings.smoothing,
        )
        return (losses * mask.flatten()).sum() / mask.sum().clamp(min=1)

    def predict_sequences(self, network: nn.Module, sequences: list[Sequence]) -> list[Sequence]:
        """Label every point. Points that are NaN or far from the person are labelled as noise."""
        device = get_device(network)
        points, offset = concatenate_points(sequences, ())
        sampled = convert_to_tensors(sample_frames(points, offset, self.architecture.points))
        part_names = self.labels.part_names
        noise_label = part_names.index(NOISE) if NOISE in part_names else 0

        def predict_labels(frame_indices: Tensor, queries: Tensor) -> Tensor:
            xyz, mask = (sampled[name][frame_indices].to(device) for name in ("xyz", "mask"))
            centroids = compute_centroids(xyz, mask)
            xyz = xyz - centroids
            queries, valid_mask = mask_invalid_queries(queries - centroids)
            rotation = compute_canonical_rotation(xyz, mask)
            logits = network(xyz @ rotation, mask, queries @ rotation)
            part, confidence = select_labels(logits.float())
            part = torch.where(valid_mask, part, noise_label)
            return torch.stack([part, torch.where(valid_mask, confidence, 0)], dim=-1)

        output = np.empty((len(points), 2), np.float32)
        predict_in_chunks(
            predict_labels,
            points.xyz,
            row_ranges=np.column_stack([offset[:-1], offset[1:]]),
            min_point_count=self.architecture.points // 2,
            device=device,
            output=output,
        )
        part, confidence = output.T
        return replace_point_fields(
            sequences, part=part.astype(np.uint8), part_confidence=confidence.copy()
        )

    def compute_metric_rows(
        self, network: nn.Module, sequences: list[Sequence]
    ) -> list[MetricRows]:
        """Return one flattened confusion matrix per frame."""
        predictions = self.predict_sequences(network, sequences)
        return list(map(self._count_confusions, sequences, predictions, strict=True))

    def compute_metrics(self, total: F64) -> Scores:
        """Return the accuracy, and the IoU of each part that occurs, with their mean."""
        confusion = total.reshape(len(self.labels.part_names), -1)
        correct_counts = confusion.diagonal()
        true_counts = confusion.sum(axis=1)
        union_counts = true_counts + confusion.sum(axis=0) - correct_counts
        iou = {
            name: float(correct_counts[index] / union_counts[index])
            for index, name in enumerate(self.labels.part_names)
            if true_counts[index]
        }
        return {
            "miou": float(np.mean(list(iou.values()))),
            "accuracy": float(correct_counts.sum() / true_counts.sum()),
            "iou": iou,
        }

    def _count_confusions(self, truth: Sequence, prediction: Sequence) -> MetricRows:
        class_count = len(self.labels.part_names)
        finite_mask = np.isfinite(truth.points.xyz).all(axis=1)
        frame_indices = np.repeat(np.arange(len(truth)), np.diff(truth.offset))
        cells = (frame_indices * class_count + np.asarray(truth.points.part)) * class_count
        cells += np.asarray(prediction.points.part)
        counts = np.bincount(cells[finite_mask], minlength=len(truth) * class_count**2)
        rows = counts.reshape(len(truth), -1)
        scored_frames = np.flatnonzero(rows.sum(axis=1) >= MIN_SCORED_POINTS)
        return scored_frames, rows[scored_frames].astype(np.float64)

"""The detector: a box, a score and the points of each person in a whole sweep."""

from typing import ClassVar, cast

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, smooth_l1_loss

from lidarsynth.array_types import F32, F64, I64
from lidarsynth.models.data.sampling import SampledFrames
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.detection.augmentation import (
    TrainingCrops,
    augment_crops,
    augment_descriptors,
)
from lidarsynth.models.detection.examples import (
    COORDINATE_ORIGIN,
    COORDINATE_STEP,
    MIN_PERSON_POINTS,
    TARGET,
    LabelledSweep,
    sample_examples,
)
from lidarsynth.models.detection.inference import detect_in_sweep
from lidarsynth.models.detection.network import CropTensors, DetectorNetwork, Verdicts
from lidarsynth.models.detection.records import DEFAULT_MIN_SCORE, Detections
from lidarsynth.models.detection.scoring import (
    MIN_TARGET_POINTS,
    compute_average_precision,
    match_detections,
)
from lidarsynth.models.encoders import DETECTOR_ENCODERS, EncoderSpec, SettingsLayer
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks.base import (
    ForwardFunction,
    MetricRows,
    Scores,
    Task,
    compute_masked_mean,
)
from lidarsynth.report.scores import MetricColumn
from lidarsynth.shards.records import Sequence

_CROPS_PER_SWEEP = 24
"""The verifier trains on this many crops for each sweep of a batch."""
_POSITIVE_LOG_WEIGHT = -1.2
"""The logarithm of a positive's sampling weight. That of the hardest negative is 0."""
_SCORE_BIN_COUNT = 2048
_MAX_BINNED_LOGIT = 16.0
_SUM_COUNT = 5
"""A metric row has a target count, the sums of `_measure_matches`, and two histograms of scores."""


class DetectionTask(Task):
    """Finds people in whole sweeps."""

    name = "detector"
    unit = "sweeps"
    target_fields = ("instances/box", "points/instance")
    frames = 1
    reads_scenes = True
    source_command = "scan --people 5 30"
    default_data = "data/scenes"
    metric = "average_precision"
    higher_is_better = True
    metric_columns: ClassVar[dict[str, MetricColumn]] = {
        "average_precision": MetricColumn("AP"),
        "precision": MetricColumn("precision"),
        "recall": MetricColumn("recall"),
        "centre_error": MetricColumn("centre cm", "{:.1f}", 100),
        "heading_error_deg": MetricColumn("yaw deg", "{:.0f}"),
        "point_iou": MetricColumn("point IoU"),
    }
    encoders: ClassVar[dict[str, EncoderSpec]] = DETECTOR_ENCODERS
    presets: ClassVar[dict[str, SettingsLayer]] = {"cpu": {"encoder": "view-cnn", "minutes": 8}}

    def sample_inputs(self, sequences: list[Sequence]) -> SampledFrames:
        """Return the arrays of `sample_examples` for every sweep."""
        examples = [
            sample_examples(LabelledSweep.from_frame(sequence[index]), self.architecture.points)
            for sequence in sequences
            for index in range(len(sequence))
        ]
        return {name: np.stack([example[name] for example in examples]) for name in examples[0]}

    def build_network(self) -> nn.Module:
        """Build the gate and the verifier."""
        return self.encoder.build(self.architecture, 0)

    def compute_loss(
        self, network: ForwardFunction, batch: Batch, settings: TrainSettings
    ) -> Tensor:
        """Train the gate on every proposal, and the verifier on those that the gate finds hard."""
        examples = {name: values.flatten(0, 2) for name, values in batch.items()}
        targets, is_valid = examples["target"], examples["point_count"] > 0
        descriptors = examples["descriptors"].float()
        if settings.augment:
            descriptors = augment_descriptors(descriptors)
        gate_logits = network(descriptors)
        gate_losses = binary_cross_entropy_with_logits(gate_logits, targets, reduction="none")

        # The largest log weights plus Gumbel noise are a weighted sample without replacement.
        log_weights = torch.where(targets > 0, _POSITIVE_LOG_WEIGHT, logsigmoid(gate_logits) / 2)
        priorities = log_weights.detach() - torch.empty_like(targets).exponential_().log()
        crop_count = _CROPS_PER_SWEEP * len(batch["target"])
        rows = priorities.masked_fill(~is_valid, -torch.inf).topk(crop_count).indices
        crops = _gather_crops(examples, rows[torch.randperm(crop_count, device=rows.device)])
        if settings.augment:
            crops = augment_crops(crops)
        inputs = CropTensors(crops.xyz, crops.mask, crops.visible_heights)
        verdicts, point_logits = network(inputs)
        verifier_loss = _compute_verifier_loss(verdicts, point_logits, crops)
        return compute_masked_mean(gate_losses, is_valid) + verifier_loss

    def detect_people(self, network: nn.Module, xyz: F32, min_score: float) -> Detections:
        """Run `detect_in_sweep` with this task's network and crop size."""
        return detect_in_sweep(
            cast(DetectorNetwork, network),
            xyz,
            point_count=self.architecture.points,
            min_score=min_score,
        )

    def compute_metric_rows(
        self, network: nn.Module, sequences: list[Sequence]
    ) -> list[MetricRows]:
        """Return one row for each sweep, including those with nobody in them."""
        metric_rows = []
        for sequence in sequences:
            sweeps = (LabelledSweep.from_frame(sequence[index]) for index in range(len(sequence)))
            rows = [
                _compute_metric_row(self.detect_people(network, sweep.xyz, 0), sweep)
                for sweep in sweeps
            ]
            metric_rows.append((np.arange(len(sequence)), np.array(rows)))
        return metric_rows

    def compute_metrics(self, total: F64) -> Scores:
        """Return the average precision, and the other scores at `DEFAULT_MIN_SCORE`."""
        target_count, found_count, *error_sums = total[:_SUM_COUNT].tolist()
        true_positives, false_positives = total[_SUM_COUNT:].reshape(2, -1)
        false_count = float(false_positives[: _get_score_bins(DEFAULT_MIN_SCORE) + 1].sum())
        mean_errors = [error_sum / max(found_count, 1) for error_sum in error_sums]
        return {
            "average_precision": compute_average_precision(
                true_positives, false_positives, target_count
            ),
            "precision": found_count / max(found_count + false_count, 1),
            "recall": found_count / max(target_count, 1),
            **dict(
                zip(("centre_error", "heading_error_deg", "point_iou"), mean_errors, strict=True)
            ),
            "targets": int(target_count),
        }


def _gather_crops(examples: Batch, rows: Tensor) -> TrainingCrops:
    selected = {name: values.index_select(0, rows) for name, values in examples.items()}
    xyz = selected["xyz"].float()
    return TrainingCrops(
        xyz=xyz * COORDINATE_STEP + xyz.new_tensor(COORDINATE_ORIGIN),
        mask=torch.arange(xyz.shape[1], device=xyz.device) < selected["point_count"][:, None],
        owner=selected["owner"],
        visible_heights=selected["visible_heights"],
        target=selected["target"],
        box=selected["box"],
    )


def _compute_verifier_loss(
    verdicts: Verdicts, point_logits: Tensor, crops: TrainingCrops
) -> Tensor:
    is_target_point = (crops.owner == TARGET) & crops.mask
    is_person = (crops.target > 0) & (is_target_point.sum(dim=1) >= MIN_PERSON_POINTS)
    is_scored = is_person | ((crops.target == 0) & crops.mask.any(dim=1))
    score_losses = binary_cross_entropy_with_logits(verdicts.logit, crops.target, reduction="none")
    yaws = crops.box[:, 6]
    headings = torch.stack([yaws.cos(), yaws.sin(), (2 * yaws).cos(), (2 * yaws).sin()], dim=1)
    centre_losses = smooth_l1_loss(verdicts.centre, crops.box[:, :3], reduction="none", beta=0.05)
    log_sizes = crops.box[:, 3:6].clamp(min=0.05).log()
    size_losses = smooth_l1_loss(verdicts.log_size, log_sizes, reduction="none", beta=0.1)
    heading_losses = (verdicts.heading - headings).square()
    box_losses = (centre_losses + 0.3 * size_losses).sum(dim=1) + 0.15 * heading_losses.sum(dim=1)
    point_losses = binary_cross_entropy_with_logits(
        point_logits, is_target_point.float(), reduction="none"
    )
    return (
        2 * compute_masked_mean(score_losses, is_scored)
        + compute_masked_mean(box_losses, is_person)
        + compute_masked_mean(point_losses, crops.mask & is_person[:, None])
    )


def _get_score_bins(scores: F32 | float) -> I64:
    """Return histogram bins of equal width in logits. The highest scores are in bin 0."""
    fractions = (1 - logit(np.asarray(scores, np.float64)) / _MAX_BINNED_LOGIT) / 2
    return np.clip(np.ceil(fractions * _SCORE_BIN_COUNT) - 1, 0, _SCORE_BIN_COUNT - 1).astype(int)


def _compute_metric_row(detections: Detections, sweep: LabelledSweep) -> F64:
    point_counts = sweep.count_points()
    is_target = point_counts >= MIN_TARGET_POINTS
    matches = match_detections(detections.boxes, sweep.boxes, is_target)
    found = np.flatnonzero(matches.is_true_positive & (detections.scores >= DEFAULT_MIN_SCORE))
    truth_indices = matches.truth_index[found]
    errors = detections.boxes[found] - sweep.boxes[truth_indices]
    point_indices = np.flatnonzero(detections.instance >= 0)
    labels = detections.instance[point_indices]
    is_correct = matches.truth_index[labels] == sweep.instance[point_indices]
    intersections = np.bincount(labels[is_correct], minlength=len(detections))[found]
    unions = np.bincount(labels, minlength=len(detections))[found] + point_counts[truth_indices]
    sums: list[float] = [
        int(is_target.sum()),
        len(found),
        np.linalg.norm(errors[:, :2], axis=1).sum(),
        np.degrees(np.arccos(np.cos(errors[:, 6]))).sum(),
        (intersections / (unions - intersections)).sum(),
    ]
    bins = _get_score_bins(detections.scores)
    histograms = [
        np.bincount(bins[mask], minlength=_SCORE_BIN_COUNT)
        for mask in (matches.is_true_positive, matches.is_false_positive)
    ]
    return np.concatenate([np.array(sums), *histograms], dtype=np.float64)

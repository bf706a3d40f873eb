"""The interface between a task and the trainer, `eval` and `predict`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, Field
from torch import Tensor, nn

from lidarsynth.array_types import F64, I64
from lidarsynth.errors import LidarsynthError, format_suggestions
from lidarsynth.models.data.sampling import SampledFrames, concatenate_points, sample_frames
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.encoders import CLIP_ENCODERS, EncoderSpec, SettingsLayer
from lidarsynth.models.settings import Architecture, TrainSettings
from lidarsynth.report.scores import MetricColumn
from lidarsynth.shards.records import FieldAttributes, Sequence

MIN_SCORED_POINTS = 32
"""Frames with fewer points are not scored."""

Scores = dict[str, Any]
MetricRows = tuple[I64, F64]
"""For the K scorable examples of a sequence: (K,) first frames, and (K, C) summable statistics."""
ForwardFunction = Callable[..., Any]
"""A network, or the trainer's wrapper around it."""


class Labels(BaseModel, frozen=True):
    """The meaning of a network's outputs, derived from its training data."""

    part_names: tuple[str, ...] = Field(default=(), max_length=256)
    actions: tuple[str, ...] = ()
    mean_pose: list[float] = []
    """(72,) joint positions in metres from the root, with the person's left along x."""
    root_relative: bool = False
    """Whether the training joints were relative to the root, not in the cloud's frame."""


class Task(ABC):
    """A learning problem. Class attributes configure it, and methods define its computation.

    Args:
        architecture: The network's settings.
        labels: The meaning of its outputs.

    Raises:
        LidarsynthError: See `check_architecture`.
    """

    name: ClassVar[str]
    unit: ClassVar[str]
    """The plural noun for the examples that are scored."""
    target_fields: ClassVar[tuple[str, ...]]
    """The shard fields that the network predicts."""
    source_command: ClassVar[str] = "build-flow"
    """The command that writes `target_fields`."""
    default_data: ClassVar[str] = "data/flow"

    metric: ClassVar[str]
    """The score that selects the best weights."""
    higher_is_better: ClassVar[bool]
    metric_columns: ClassVar[dict[str, MetricColumn]]
    """How the commands print each scalar score, in column order."""
    per_class_titles: ClassVar[dict[str, str]] = {}
    """The title under which `eval` prints each score that has one value per class."""
    groups_scores_by_action: ClassVar[bool] = False
    has_score_plot: ClassVar[bool] = False
    """Whether the task implements `plot_scores`."""

    encoders: ClassVar[dict[str, EncoderSpec]]
    presets: ClassVar[dict[str, SettingsLayer]]
    preset_overrides: ClassVar[dict[tuple[str, str], SettingsLayer]] = {}
    """Further settings by (preset, encoder)."""

    reads_clips: ClassVar[bool] = False
    """Whether the network is a `ClipEncoder` with a head."""
    reads_scenes: ClassVar[bool] = False
    """Whether the examples are whole sweeps, not crops of one person."""
    stretches_short_sequences: ClassVar[bool] = False
    """Whether a sequence with too few frames is resampled to one example instead of skipped."""
    short_sequence_hint: ClassVar[str] = "Scan with a larger --clip-frames."
    """The remedy in the error for data in which every sequence is too short."""
    frames: int
    """The frame count of a training example."""

    def __init__(self, architecture: Architecture, labels: Labels) -> None:
        self.check_architecture(architecture)
        self.architecture = architecture
        self.labels = labels
        self.encoder = self.get_encoder(architecture.encoder)

    @classmethod
    def get_encoder(cls, name: str) -> EncoderSpec:
        """Look up one of the task's encoders.

        Args:
            name: The value of the `encoder` setting.

        Returns:
            The encoder's declaration.

        Raises:
            LidarsynthError: The task has no such encoder.
        """
        if name not in cls.encoders:
            raise LidarsynthError(
                f"{cls.name} has no encoder {name}. {format_suggestions(name, cls.encoders)}"
            )
        return cls.encoders[name]

    @classmethod
    def check_architecture(cls, architecture: Architecture) -> None:
        """Check that the task has the encoder, and that the encoder supports the settings.

        Args:
            architecture: The network's settings.

        Raises:
            LidarsynthError: The encoder is unknown, or does not support `colour` or `outline`.
        """
        encoder = cls.get_encoder(architecture.encoder)
        if encoder.supports_colour_and_outline or not (architecture.colour or architecture.outline):
            return
        names = [name for name, spec in CLIP_ENCODERS.items() if spec.supports_colour_and_outline]
        raise LidarsynthError(
            f"colour and outline are for {' and '.join(names)} alone, not for {encoder.name}. "
            "Omit them, or change --encoder."
        )

    @classmethod
    def get_example_frame_count(cls, architecture: Architecture) -> int:
        """Return the frame count of a training example under `architecture`."""
        return cls.frames

    @classmethod
    def get_min_frame_count(cls, architecture: Architecture) -> int:
        """Return the frame count below which a sequence is neither trained on nor scored."""
        return 1 if cls.stretches_short_sequences else cls.get_example_frame_count(architecture)

    @classmethod
    def get_input_fields(cls, architecture: Architecture) -> tuple[str, ...]:
        """Return the input fields, besides `points/xyz`, that no shipped model can predict."""
        return ()

    @classmethod
    def fit_labels(cls, data_labels: Labels, read_examples: Callable[[], list[Sequence]]) -> Labels:
        """Derive the labels to store with the weights.

        Args:
            data_labels: The part names, actions and joint convention of the data.
            read_examples: Reads a sample of the training sequences.

        Returns:
            The labels that the task needs.
        """
        return Labels(part_names=data_labels.part_names)

    def sample_inputs(self, sequences: list[Sequence]) -> SampledFrames:
        """Return the arrays that `compute_loss` reads, for every frame of `sequences`."""
        fields = [name.removeprefix("points/") for name in self.target_fields]
        points, offset = concatenate_points(sequences, fields)
        return sample_frames(points, offset, self.architecture.points)

    @abstractmethod
    def build_network(self) -> nn.Module:
        """Build the network with random weights."""

    @abstractmethod
    def compute_loss(
        self, network: ForwardFunction, batch: Batch, settings: TrainSettings
    ) -> Tensor:
        """Augment a batch with torch's global random generator, and compute its loss.

        Args:
            network: The network to train.
            batch: The arrays of `sample_inputs`, as (B, T, ...) tensors.
            settings: The augmentation and label smoothing settings.

        Returns:
            The scalar loss.
        """

    def predict_sequences(self, network: nn.Module, sequences: list[Sequence]) -> list[Sequence]:
        """Predict `target_fields`. A task without target fields does not implement this.

        Args:
            network: The trained network.
            sequences: The sequences to label.

        Returns:
            Copies of the sequences, with predictions in `target_fields`.
        """
        raise NotImplementedError

    @abstractmethod
    def compute_metric_rows(
        self, network: nn.Module, sequences: list[Sequence]
    ) -> list[MetricRows]:
        """Compute statistics that can be summed over any group of examples.

        Args:
            network: The network to score.
            sequences: Sequences with true labels.

        Returns:
            The rows of each sequence.
        """

    @abstractmethod
    def compute_metrics(self, total: F64) -> Scores:
        """Return the scores for `total`, a sum of rows from `compute_metric_rows`."""

    def count_examples(self, frame_count: int) -> int:
        """Return the number of examples, in `unit`, in a sequence of `frame_count` frames."""
        return max(frame_count - self.frames + 1, 0)

    def get_field_attributes(self, model_name: str) -> FieldAttributes:
        """Return the HDF5 attributes of the fields that `predict_sequences` writes."""
        return {field: {"predicted_by": model_name} for field in self.target_fields[:1]}

    def plot_results(
        self, network: nn.Module, sequences: list[Sequence], scores: Scores, directory: Path
    ) -> None:
        """Write the task's figure for a run, if it has one.

        Args:
            network: The network whose weights were saved.
            sequences: The validation sequences.
            scores: The network's scores on them.
            directory: The run directory.
        """

    def plot_scores(self, scores: Scores, path: Path) -> None:
        """Write the figure of `eval --plot` to the PNG file `path`, if `has_score_plot`."""
        raise NotImplementedError

    def is_better(self, score: float, best_score: float | None) -> bool:
        """Return whether `score` replaces `best_score`. A tie goes to the later weights."""
        if best_score is None:
            return True
        return score >= best_score if self.higher_is_better else score <= best_score


def compute_mean_metrics(names: Iterable[str], total: F64) -> Scores:
    """Average metric rows that hold one value per name, followed by a count of 1.

    Args:
        names: The metric of each column but the last.
        total: The sum of the rows.

    Returns:
        The mean of each metric.
    """
    return dict(zip(names, (total[:-1] / total[-1]).tolist(), strict=True))


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or 0 if it is nowhere true."""
    return (values * mask).sum() / mask.sum().clamp(min=1)

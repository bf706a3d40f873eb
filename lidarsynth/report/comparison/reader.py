"""Reading a predicted sequence together with its ground truth."""

from dataclasses import dataclass, replace

import numpy as np

from lidarsynth.array_types import F32
from lidarsynth.errors import LidarsynthError
from lidarsynth.report.comparison.fields import has_relative_joints, select_compared_fields
from lidarsynth.report.comparison.matching import TruthIndex, has_same_points
from lidarsynth.report.comparison.records import ComparedPoints, ComparedSequence, get_valid_flow
from lidarsynth.report.comparison.scores import compute_frame_scores
from lidarsynth.report.reading import SequenceReader
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.records import Frames, Instances, Points, Sequence, compute_frame_centroids


class Comparison:
    """A predicted dataset and its ground truth.

    Args:
        predicted: The dataset of predictions.
        truth: The dataset with the same points and their true labels.

    Attributes:
        fields: The fields that are compared.
        aligns_pelvis: Whether skeletons are compared relative to the pelvis, because a dataset
            stores no root position.

    Raises:
        LidarsynthError: No field can be compared.
    """

    def __init__(self, predicted: Dataset, truth: Dataset) -> None:
        self.predicted = predicted
        self.truth = truth
        if predicted.is_scene != truth.is_scene:
            scenes, people = (predicted, truth) if predicted.is_scene else (truth, predicted)
            raise LidarsynthError(
                f"{scenes.path} holds scenes, and {people.path} holds single people. "
                "Give the input of `lidarsynth predict` as --truth."
            )
        self.fields = select_compared_fields(predicted, truth)
        self.aligns_pelvis = "frames/joints" in self.fields.names and (
            has_relative_joints(predicted) or has_relative_joints(truth)
        )
        self._index = TruthIndex(truth)

    def attach_truth(self, reader: SequenceReader) -> ComparedReader | None:
        """Return a reader of `ComparedSequence`s, or None if the truth lacks `reader`'s points."""
        truth_reader = self._index.find_frames(reader)
        if truth_reader is None:
            return None
        return ComparedReader(**vars(reader), truth_reader=truth_reader, comparison=self)

    def describe_mismatch(self, reader: SequenceReader) -> str:
        """Format the error message for a sequence whose points the truth lacks."""
        source = reader.info.source
        cause = (
            f"has other points than {self.predicted.path} for the sequence {source!r}"
            if self._index.has_source(source)
            else f"has no sequence with the name or points of {source!r} in {self.predicted.path}"
        )
        return f"{self.truth.path} {cause}. Give the input of `lidarsynth predict` as --truth."

    def join_sequences(self, predicted: Sequence, truth: Sequence) -> ComparedSequence:
        """Combine two sequences that have the same points, and score each frame."""
        names = self.fields.names
        true_joints = truth.frames.joints if "frames/joints" in names else None
        if self.aligns_pelvis:
            joints, true_joints = self._align_pelvis(predicted, truth)
            predicted = replace(predicted, frames=replace(predicted.frames, joints=joints))
        elif has_relative_joints(self.predicted):
            predicted = replace(predicted, frames=replace(predicted.frames, joints=None))
        true_instances = None
        if truth.instances is not None:
            true_instances = Instances(
                id=truth.instances.id,
                point_count=truth.instances.point_count,
                box=truth.instances.box if "instances/box" in names else None,
                joints=truth.instances.joints if "instances/joints" in names else None,
            )
        predicted = replace(predicted, points=self._join_points(predicted.points, truth.points))
        people = replace(
            truth,
            points=Points(np.zeros((0, 3), np.float32)),
            offset=np.zeros_like(truth.offset),
            frames=Frames(joints=true_joints),
            instances=true_instances,
        )
        scores = compute_frame_scores(predicted, people)
        return ComparedSequence(**vars(predicted), truth=people, scores=scores)

    def _join_points(self, predicted: Points, truth: Points) -> ComparedPoints:
        true_part = None
        if "points/part" in self.fields.names and truth.part is not None:
            # The datasets may list the same names in different orders.
            labels = [self.predicted.part_names.index(name) for name in self.truth.part_names]
            lookup = np.full(256, 255, np.uint8)
            lookup[: len(labels)] = labels
            true_part = lookup[truth.part]
        return ComparedPoints(
            **predicted.get_columns(),
            true_part=true_part,
            true_flow=get_valid_flow(truth) if "points/flow" in self.fields.names else None,
            true_instance=truth.instance if self.truth.is_scene else None,
        )

    def _align_pelvis(self, predicted: Sequence, truth: Sequence) -> tuple[F32, F32]:
        """Return both (T, 24, 3) skeletons at one pelvis: a stored one, or the points' centroid."""
        joints, true_joints = np.asarray(predicted.frames.joints), np.asarray(truth.frames.joints)
        pelvis = compute_frame_centroids(predicted.points.xyz, predicted.offset)[:, None]
        for dataset, positions in ((self.predicted, joints), (self.truth, true_joints)):
            if not has_relative_joints(dataset):
                pelvis = np.where(np.isfinite(positions[:, :1]), positions[:, :1], pelvis)
        return (
            np.asarray(joints - joints[:, :1] + pelvis, np.float32),
            np.asarray(true_joints - true_joints[:, :1] + pelvis, np.float32),
        )


@dataclass(frozen=True, kw_only=True)
class ComparedReader(SequenceReader):
    """A predicted sequence, and the same frames of the ground truth."""

    truth_reader: SequenceReader
    comparison: Comparison

    def read_frames(self, start: int = 0, stop: int | None = None) -> ComparedSequence:
        """Read the frames `start:stop` of both datasets.

        Args:
            start: The first frame.
            stop: The exclusive last frame; None for the end of the sequence.

        Returns:
            The prediction, with its truth and its scores.

        Raises:
            LidarsynthError: The datasets have different points in these frames.
        """
        predicted = super().read_frames(start, stop)
        truth = self.truth_reader.read_frames(start, stop)
        if not has_same_points(predicted.points.xyz, truth.points.xyz):
            raise LidarsynthError(self.comparison.describe_mismatch(self))
        return self.comparison.join_sequences(predicted, truth)

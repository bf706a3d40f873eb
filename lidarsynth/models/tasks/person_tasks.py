"""`hbseg` and `pose` with the `joint-transformer`. Both train the same network on the same loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
from torch import Tensor, nn

from lidarsynth.array_types import F64, Floats
from lidarsynth.body.files import BUILTIN_MODEL, read_builtin_body
from lidarsynth.body.fitting import fit_body
from lidarsynth.body.skeleton import SHARED_JOINT_COUNT
from lidarsynth.errors import LidarsynthError
from lidarsynth.models.data.sampling import SampledFrames
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.encoders import JOINT_TRANSFORMER, EncoderSpec, index_encoders
from lidarsynth.models.networks.joint_transformer import JointTransformer
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks.base import ForwardFunction, Labels, Task
from lidarsynth.models.tasks.parts import PartTask
from lidarsynth.models.tasks.person_loss import compute_person_loss, sample_person_targets
from lidarsynth.models.tasks.person_prediction import PersonEstimates, estimate_people
from lidarsynth.models.tasks.point_queries import replace_point_fields
from lidarsynth.models.tasks.pose_metrics import (
    ScoredPoseTask,
    compute_mean_pose,
)
from lidarsynth.shards.records import FieldAttributes, Sequence

_EXACT_JOINT_ERROR = 0.015
"""Metres. A joint whose expected error is at most this has the full weight in the fit."""


class _PersonTask(Task):
    """The training that both tasks share."""

    def build_network(self) -> nn.Module:
        """Build the network, with one output for each part name."""
        return self.encoder.build(self.architecture, len(self.labels.part_names))

    def sample_inputs(self, sequences: list[Sequence]) -> SampledFrames:
        """Return the points, and whichever of parts, joints, rotations and shape are stored."""
        return sample_person_targets(sequences, self.architecture.points)

    def compute_loss(
        self, network: ForwardFunction, batch: Batch, settings: TrainSettings
    ) -> Tensor:
        """Compute the loss of the heading, the skeleton and the parts."""
        return compute_person_loss(network, batch, settings, self.labels.part_names)

    def _estimate_people(
        self, network: nn.Module, sequences: list[Sequence], *, with_parts: bool
    ) -> PersonEstimates:
        return estimate_people(
            cast(JointTransformer, network),
            sequences,
            point_count=self.architecture.points,
            part_names=self.labels.part_names if with_parts else (),
        )


class JointPartTask(_PersonTask, PartTask):
    """Segments frames into body parts, with left and right consistent through a sequence."""

    def predict_sequences(self, network: nn.Module, sequences: list[Sequence]) -> list[Sequence]:
        """Label every point. Points that are NaN or far from the person are labelled as noise."""
        return _set_parts(sequences, self._estimate_people(network, sequences, with_parts=True))


class JointPoseTask(_PersonTask, ScoredPoseTask):
    """Estimates the built-in body's pose and shape from single frames, or from a sequence."""

    frames = 1
    encoders: ClassVar[dict[str, EncoderSpec]] = index_encoders(JOINT_TRANSFORMER)

    @classmethod
    def fit_labels(cls, data_labels: Labels, read_examples: Callable[[], list[Sequence]]) -> Labels:
        """Add the mean pose of the examples to the part names."""
        if data_labels.root_relative:
            raise LidarsynthError(
                f"The data's joints are relative to the root, and {JOINT_TRANSFORMER.name} needs "
                "them in the points' coordinates. Use --encoder stencoder, without --init pose."
            )
        mean_pose = compute_mean_pose(read_examples())
        return Labels(part_names=data_labels.part_names, mean_pose=mean_pose)

    def predict_sequences(self, network: nn.Module, sequences: list[Sequence]) -> list[Sequence]:
        """Set each frame's joints, pose, translation and confidence, and each sequence's shape."""
        return _set_poses(sequences, self._estimate_people(network, sequences, with_parts=False))

    def predict_parts_and_poses(
        self, network: nn.Module, sequences: list[Sequence]
    ) -> list[Sequence]:
        """Do the work of both tasks' `predict_sequences` in one pass of the network."""
        estimates = self._estimate_people(network, sequences, with_parts=True)
        return _set_poses(_set_parts(sequences, estimates), estimates)

    def get_field_attributes(self, model_name: str) -> FieldAttributes:
        """Mark every field of the body as predicted."""
        fields = (*self.target_fields, "frames/trans", "sequences/betas")
        return {field: {"predicted_by": model_name} for field in fields}


def _set_parts(sequences: list[Sequence], estimates: PersonEstimates) -> list[Sequence]:
    return replace_point_fields(
        sequences, part=estimates.part, part_confidence=estimates.part_confidence
    )


def _set_poses(sequences: list[Sequence], estimates: PersonEstimates) -> list[Sequence]:
    """Fit the built-in body to the estimates, so that its parameters give the stored joints."""
    offset = np.cumsum([0, *map(len, sequences)])
    body = fit_body(
        read_builtin_body(),
        estimates.joints,
        global_rotations=_orthonormalise_axes(estimates.axes[:, :SHARED_JOINT_COUNT]),
        betas=estimates.betas,
        weights=(_EXACT_JOINT_ERROR / estimates.errors).clip(max=1) ** 2,
        offset=offset,
    )
    columns: dict[str, Floats] = {
        "joints": body.joints,
        "pose": body.pose,
        "trans": body.trans,
        "joint_confidence": estimates.joint_confidence,
    }
    labelled_sequences = []
    for index, sequence in enumerate(sequences):
        rows = slice(*offset[index : index + 2])
        fields: dict[str, Any] = {
            name: values[rows].astype(np.float32) for name, values in columns.items()
        }
        frames = replace(sequence.frames, **fields)
        betas = body.betas[index].astype(np.float32)
        info = replace(sequence.info, betas=betas, body=BUILTIN_MODEL.name)
        labelled_sequences.append(replace(sequence, frames=frames, info=info))
    return labelled_sequences


def _orthonormalise_axes(axes: F64) -> F64:
    """Return the (..., 3, 3) rotations whose x and y axes are nearest to the (..., 2, 3) ones."""
    x_axes, y_axes = np.moveaxis(_normalise_vectors(axes), -2, 0)
    bisectors = _normalise_vectors(x_axes + y_axes)
    normals = _normalise_vectors(x_axes - y_axes)
    x_axes = (bisectors + normals) / np.sqrt(2)
    y_axes = (bisectors - normals) / np.sqrt(2)
    return np.stack([x_axes, y_axes, np.cross(x_axes, y_axes)], axis=-1)


def _normalise_vectors(vectors: F64) -> F64:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)

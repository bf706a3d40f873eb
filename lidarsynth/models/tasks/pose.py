"""Pose estimation: SMPL's 24 joints and their rotations, from points alone or with four IMUs."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lidarsynth.array_types import F32, F64
from lidarsynth.body.skeleton import SHARED_JOINT_COUNT
from lidarsynth.geometry.transforms import (
    rotvecs_from_matrices,
)
from lidarsynth.models.data.sampling import SampledFrames
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.encoders import (
    JOINT_TRANSFORMER,
    STENCODER,
    EncoderSpec,
    SettingsLayer,
    index_encoders,
)
from lidarsynth.models.networks.heads import Pose, PoseNetwork
from lidarsynth.models.settings import Architecture, TrainSettings
from lidarsynth.models.tasks.augmentation import RandomTransform
from lidarsynth.models.tasks.base import (
    ForwardFunction,
    Labels,
)
from lidarsynth.models.tasks.clip_task import ClipTask, make_strided_starts
from lidarsynth.models.tasks.point_queries import get_device
from lidarsynth.models.tasks.pose_metrics import (
    ScoredPoseTask,
    compute_mean_pose,
    get_rotation_matrices,
)
from lidarsynth.models.tasks.pose_transforms import (
    detect_mirrors,
    pose_true_skeleton,
    transform_poses,
)
from lidarsynth.shards.records import FieldAttributes, Sequence

_IMU_ORDER = [2, 3, 0, 1]
"""Indices of the four stored sensors in LIP's order, legs first."""
_MIRRORED_IMU_ORDER = [3, 2, 1, 0]
_ACCELERATION_SCALE = 10.0
"""The acceleration, in m/s², that gives a network input of 1."""


class PoseTask(ScoredPoseTask, ClipTask):
    """Estimates the joint positions and rotations of every frame."""

    encoders: ClassVar[dict[str, EncoderSpec]] = index_encoders(STENCODER, JOINT_TRANSFORMER)
    presets: ClassVar[dict[str, SettingsLayer]] = {
        "cpu": {"encoder": "stencoder", "minutes": 8, "frames": 16, "size": {"head_width": 128}},
        "paper": {"encoder": "stencoder", **STENCODER.paper_settings},
    }
    preset_overrides: ClassVar[dict[tuple[str, str], SettingsLayer]] = {
        ("paper", "stencoder"): {"frames": 32, "augment": False, "size": {"head_width": 1024}}
    }

    @classmethod
    def get_input_fields(cls, architecture: Architecture) -> tuple[str, ...]:
        """Return the IMU fields if the network reads them."""
        return ("frames/imu_orientation", "frames/imu_acceleration") if architecture.imu else ()

    @classmethod
    def fit_labels(cls, data_labels: Labels, read_examples: Callable[[], list[Sequence]]) -> Labels:
        """Add the mean pose of the examples, and drop the actions."""
        mean_pose = compute_mean_pose(read_examples())
        return data_labels.model_copy(update={"actions": (), "mean_pose": mean_pose})

    def build_network(self) -> nn.Module:
        """Build the encoder and a pose head."""
        return PoseNetwork(
            self.build_encoder(),
            self.architecture.size.head_width,
            use_imu=self.architecture.imu,
            mean_pose=self.labels.mean_pose,
        )

    def sample_inputs(self, sequences: list[Sequence]) -> SampledFrames:
        """Return the network's inputs, and the true `joints` and `rotations` of each frame."""
        rotations = [get_rotation_matrices(sequence) for sequence in sequences]
        return self._sample_network_inputs(sequences) | {
            "joints": np.concatenate(
                [np.asarray(sequence.frames.joints) for sequence in sequences]
            ),
            "rotations": np.concatenate(rotations, dtype=np.float32),
        }

    def compute_loss(
        self, network: ForwardFunction, batch: Batch, settings: TrainSettings
    ) -> Tensor:
        """Compute a weighted sum of joint, rotation and root errors over the non-empty frames."""
        transform = RandomTransform(batch["xyz"], self.labels.part_names, settings, rigid=True)
        clip, centres, matrix = self.normalise_clips(batch, transform)
        pose: Pose = network(clip, _encode_imu(batch, matrix))
        true_joints, true_rotations = transform_poses(batch["joints"], batch["rotations"], matrix)
        true_root = true_joints[:, :, 0] - centres @ matrix
        true_joints = true_joints - true_joints[:, :, :1]

        kinematic_joints = pose_true_skeleton(pose.rotations, true_rotations, true_joints)
        initial_error, final_error, kinematic_error = (
            (joints - true_joints).norm(dim=-1).mean(-1)
            for joints in (pose.initial_joints, pose.joints, kinematic_joints)
        )
        rotation_difference = (pose.rotations - true_rotations)[..., :2, :]
        rotation_error = rotation_difference.square().sum((-1, -2)).mean(-1)
        root_error = (pose.root - true_root).norm(dim=-1)
        # A weight of zero keeps the root head in the graph, as distributed training requires.
        root_weight = 0.0 if self.labels.root_relative else 0.2
        joint_losses = initial_error + final_error + 0.5 * kinematic_error
        losses = joint_losses + 0.2 * rotation_error + root_weight * root_error
        has_points = clip.mask[..., 0]
        return (losses * has_points).sum() / has_points.sum().clamp(min=1)

    def predict_sequences(self, network: nn.Module, sequences: list[Sequence]) -> list[Sequence]:
        """Set each frame's `joints` and `pose`. The joints of a frame with no points are NaN."""
        joints, rotations = self._predict_frames(network, sequences)
        # The network predicts no rotation for SMPL's two hand joints.
        rotvecs = np.pad(rotvecs_from_matrices(rotations), [(0, 0), (0, 2), (0, 0)])
        poses = rotvecs.reshape(len(rotvecs), -1).astype(np.float32)
        labelled_sequences = []
        first_frame = 0
        for sequence in sequences:
            rows = slice(first_frame, first_frame + len(sequence))
            frames = replace(sequence.frames, joints=joints[rows], pose=poses[rows], trans=None)
            labelled_sequences.append(replace(sequence, frames=frames))
            first_frame += len(sequence)
        return labelled_sequences

    def get_field_attributes(self, model_name: str) -> FieldAttributes:
        """Mark both fields as predicted, and the joints as root-relative if they are."""
        attributes: FieldAttributes = {
            field: {"predicted_by": model_name} for field in self.target_fields
        }
        if self.labels.root_relative:
            attributes["frames/joints"]["root_relative"] = True
        return attributes

    def count_examples(self, frame_count: int) -> int:
        """Return `frame_count`: every frame is an example."""
        return frame_count

    def _sample_network_inputs(self, sequences: list[Sequence]) -> SampledFrames:
        sampled = self.sample_points(sequences)
        for field in self.get_input_fields(self.architecture):
            name = field.removeprefix("frames/")
            values = np.concatenate([getattr(sequence.frames, name) for sequence in sequences])
            sampled[name] = np.nan_to_num(values)
        return sampled

    def _predict_frames(self, network: nn.Module, sequences: list[Sequence]) -> tuple[F32, F64]:
        """Return (T, 24, 3) joints and (T, 22, 3, 3) rotations for all frames.

        Clips overlap, and each frame is taken from the clip in which it is most central.
        """
        sampled = self._sample_network_inputs(sequences)
        frame_count = sum(map(len, sequences))
        joints = np.empty((frame_count, 24, 3), np.float32)
        rotations = np.empty((frame_count, SHARED_JOINT_COUNT, 3, 3))
        best_margins = np.full(frame_count, -1)
        margins = np.minimum(np.arange(self.frames), np.arange(self.frames)[::-1])
        clip_batches = self.iterate_clip_batches(
            sequences,
            sampled,
            select_starts=make_strided_starts(3 * self.frames // 4),
            device=get_device(network),
        )
        for clips in clip_batches:
            clip_joints, clip_rotations = self._predict_clips(network, clips.batch)
            for clip_index, frame_indices in enumerate(clips.frame_indices):
                is_more_central = margins > best_margins[frame_indices]
                updated_frames = frame_indices[is_more_central]
                joints[updated_frames] = clip_joints[clip_index, is_more_central]
                rotations[updated_frames] = clip_rotations[clip_index, is_more_central]
                best_margins[updated_frames] = margins[is_more_central]
        joints[~sampled["mask"][:, 0]] = np.nan
        return joints, rotations

    @torch.inference_mode()
    def _predict_clips(self, network: nn.Module, batch: Batch) -> tuple[F32, F32]:
        """Return (B, T, 24, 3) joints and (B, T, 22, 3, 3) rotations in the cloud's frame."""
        clip, centres, matrix = self.normalise_clips(batch)
        pose: Pose = network(clip, _encode_imu(batch, matrix))
        joints, rotations = transform_poses(pose.joints, pose.rotations, matrix.mT)
        if not self.labels.root_relative:
            joints = joints + (pose.root @ matrix.mT + centres)[:, :, None]
        return joints.cpu().numpy(), rotations.cpu().numpy()


def _encode_imu(batch: Batch, matrix: Tensor) -> Tensor:
    """Return (B, T, 48) IMU inputs in the normalised clip's frame, or (B, T, 0) without IMUs."""
    if "imu_orientation" not in batch:
        return batch["xyz"][:, :, 0, :0]
    is_mirrored, signs = detect_mirrors(matrix)
    orientations = torch.where(
        is_mirrored[..., None],
        batch["imu_orientation"][:, :, _MIRRORED_IMU_ORDER],
        batch["imu_orientation"][:, :, _IMU_ORDER],
    )
    orientations = matrix.mT[:, None, None] @ orientations * signs[:, None, None, None, :]
    accelerations = torch.where(
        is_mirrored,
        batch["imu_acceleration"][:, :, _MIRRORED_IMU_ORDER],
        batch["imu_acceleration"][:, :, _IMU_ORDER],
    )
    accelerations = (accelerations @ matrix[:, None]).flatten(2) / _ACCELERATION_SCALE
    return torch.cat([orientations.flatten(2), accelerations], dim=-1)

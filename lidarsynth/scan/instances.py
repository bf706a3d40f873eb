"""The `instances` rows of a whole sweep: each person's box, keypoints, pose and point count."""

import numpy as np

from lidarsynth.array_types import F32, F64, I32, I64, Bool
from lidarsynth.body.skeleton import JOINT_INDEX, JOINT_NAMES
from lidarsynth.geometry.transforms import invert_transform, slerp_rotvecs
from lidarsynth.raycast.backend import Backend
from lidarsynth.scan.boxes import OrientedBounds, compute_hip_yaws
from lidarsynth.scan.posing import compute_pose_parameters
from lidarsynth.scan.records import ObjectScan
from lidarsynth.scan.sight_lines import SightLines
from lidarsynth.scene.sampling import PlacedBody, SceneSample
from lidarsynth.shards.records import NO_INSTANCE, Instances
from lidarsynth.shards.semantic import Semantic

_JOINT_COUNT = len(JOINT_NAMES)
_LIMB_JOINT_SUFFIXES = ("shoulder", "elbow", "wrist", "hand", "knee", "ankle", "foot")
MAX_JOINT_DEPTHS = np.array(
    [0.15 if name.endswith(_LIMB_JOINT_SUFFIXES) else 0.25 for name in JOINT_NAMES], np.float32
)
"""(24,) metres along the line of sight between a visible joint and the person's surface."""


class InstanceLabeller:
    """Accumulates the labels of B people in T frames, one batch of frames at a time.

    A row describes the person at the sub-step in which a spinning first unit scans their pelvis,
    and otherwise at the frame's time.
    """

    def __init__(
        self, scene: SceneSample, backend: Backend, *, has_joint_visibility: bool = True
    ) -> None:
        """Interpolate each person's skeleton at the time of each of their rows.

        Args:
            scene: A scene with an environment.
            backend: The implementation of casting.
            has_joint_visibility: Whether to compute `joint_visible`.
        """
        self._scene = scene
        self._backend = backend
        self._has_joint_visibility = has_joint_visibility
        layout = scene.layout
        shape = (layout.frame_count, len(layout.bodies))
        self._substep = _find_scanning_substeps(scene)
        self._fraction = self._substep / layout.sensor_rays.units[0].steps_per_frame
        self._joints = np.empty((*shape, _JOINT_COUNT, 3))
        yaws = np.empty(shape)
        for index, body in enumerate(layout.bodies):
            fraction = self._fraction[:, index]
            self._joints[:, index] = _interpolate_frames(scene.bodies[index].joints, fraction)
            scene_from_rest = body.scene_from_motion[..., :3, :3] @ body.posed_body.rotations[:, 0]
            forward = _interpolate_frames(scene_from_rest[:, :, 2], fraction)
            yaws[:, index] = compute_hip_yaws(self._joints[:, index], forward)
        self._bounds = OrientedBounds(yaws)
        self._point_count = np.zeros(shape, np.int32)
        self._joint_visible = np.zeros((*shape, _JOINT_COUNT), bool)

    def label_frames(self, object_scans: list[ObjectScan]) -> None:
        """Bound the people, count their points and test their joints in one batch of frames.

        Args:
            object_scans: The scan of those frames by each of the sensor's units, in order.
        """
        scene = self._scene
        if not scene.bodies:
            return
        first_scan = object_scans[0]
        frames = first_scan.batch.frames
        rows = slice(frames.start, frames.stop)
        for index, body in enumerate(scene.bodies):
            mesh = first_scan.meshes[body.object_index]
            self._bounds.add_mesh(mesh, rows, index, self._substep[rows, index])
        for object_scan in object_scans:
            self._add_points(object_scan)
        if self._has_joint_visibility:
            self._joint_visible[rows] = self._compute_joint_visibility(first_scan)

    def get_instances(self) -> Instances:
        """Return the T * B rows, by frame and then by body."""
        frame_count, body_count = self._point_count.shape
        bodies = self._scene.layout.bodies
        pose_width = max((3 * body.posed_body.rotvecs.shape[1] for body in bodies), default=72)
        beta_count = max((len(body.posed_body.shaped_body.betas) for body in bodies), default=0)
        pose = np.zeros((frame_count, body_count, pose_width), np.float32)
        trans = np.zeros((frame_count, body_count, 3), np.float32)
        betas = np.zeros((body_count, beta_count), np.float32)
        for index, body in enumerate(bodies):
            body_pose, trans[:, index] = self._compute_pose_parameters(body, index)
            pose[:, index, : body_pose.shape[1]] = body_pose
            body_betas = body.posed_body.shaped_body.betas
            betas[index, : len(body_betas)] = body_betas

        def repeat_texts(texts: list[str]) -> np.ndarray:
            return np.tile(np.array(texts, object), frame_count)

        row_count = frame_count * body_count
        joint_visible = self._joint_visible.reshape(row_count, _JOINT_COUNT)
        return Instances(
            id=np.tile(np.array([body.instance_id for body in bodies], np.int32), frame_count),
            point_count=self._point_count.ravel(),
            box=self._bounds.compute_boxes().reshape(row_count, 7),
            joints=self._joints.astype(np.float32).reshape(row_count, _JOINT_COUNT, 3),
            joint_visible=joint_visible if self._has_joint_visibility else None,
            pose=pose.reshape(row_count, pose_width),
            trans=trans.reshape(row_count, 3),
            betas=np.tile(betas, (frame_count, 1)),
            source=repeat_texts([body.person.source for body in bodies]),
            subject=repeat_texts([body.person.subject for body in bodies]),
            action=repeat_texts([body.action or "" for body in bodies]),
            gender=repeat_texts([body.person.gender for body in bodies]),
            body=repeat_texts([body.person.body for body in bodies]),
            props=repeat_texts([",".join(body.prop_names) for body in self._scene.bodies]),
        )

    def _add_points(self, object_scan: ObjectScan) -> None:
        """Count one unit's points, and grow each person's bounds around their body points."""
        labelled_points = object_scan.labelled_points
        points = labelled_points.points
        body_index = self._scene.object_table.body_index.take(labelled_points.object_index)
        rows = labelled_points.frame_index * len(self._scene.bodies) + body_index
        counts = np.bincount(rows[points.instance != NO_INSTANCE], minlength=self._point_count.size)
        self._point_count += counts.reshape(self._point_count.shape)
        self._bounds.add_points(points.xyz, np.where(points.semantic == Semantic.PERSON, rows, -1))

    def _compute_joint_visibility(self, object_scan: ObjectScan) -> Bool:
        """Return the (frames, B, 24) visibility of the joints from any unit."""
        batch = object_scan.batch
        rows = slice(batch.frames.start, batch.frames.stop)
        frame_starts = np.arange(len(batch.frames))[:, None] * batch.substeps_per_frame
        substep = (frame_starts + self._substep[rows]).astype(np.int32).repeat(_JOINT_COUNT)
        order = substep.argsort(kind="stable")
        targets = self._joints[rows].reshape(-1, 3)[order].astype(np.float32)
        person_rows, joints = np.divmod(order, _JOINT_COUNT)
        body_objects = np.array([body.object_index for body in self._scene.bodies])
        expected_objects = body_objects[person_rows % len(body_objects)]
        max_depths = MAX_JOINT_DEPTHS[joints]

        is_visible = np.zeros(len(order), bool)
        for unit_rays in self._scene.layout.sensor_rays.units:
            sight_lines = SightLines.from_targets(
                batch, unit_rays, targets=targets, substep=substep[order]
            )
            max_ranges = sight_lines.distances + max_depths
            hits = sight_lines.cast_at_meshes(object_scan.meshes, max_ranges, self._backend)
            is_own_surface = hits.object_index == expected_objects[hits.ray]
            surface_ranges = np.zeros_like(max_ranges)
            surface_ranges[hits.ray[is_own_surface]] = hits.range[is_own_surface]
            is_near = (surface_ranges > 0) & (sight_lines.distances - surface_ranges <= max_depths)
            is_unobstructed = sight_lines.get_unobstructed_mask(surface_ranges, self._backend)
            is_visible[order] |= is_near & is_unobstructed & sight_lines.is_in_view
        return is_visible.reshape(len(batch.frames), -1, _JOINT_COUNT)

    def _compute_pose_parameters(self, body: PlacedBody, index: int) -> tuple[F32, F32]:
        """Return the (T, 3J) pose and the (T, 3) translation of the body at `index`."""
        frame_count = len(self._fraction)
        fraction = self._fraction[:, index]
        rotvecs = body.posed_body.rotvecs[:frame_count]
        if fraction.any():
            next_rotvecs = body.posed_body.rotvecs[1 : frame_count + 1]
            rotvecs = slerp_rotvecs(rotvecs, next_rotvecs, fraction[:, None])
        scene_from_motion = body.scene_from_motion[..., :3, :3]
        if scene_from_motion.ndim == 3:
            scene_from_motion = _interpolate_frames(scene_from_motion, fraction)
        pelvis = self._joints[:, index, JOINT_INDEX["pelvis"]]
        return compute_pose_parameters(
            body, rotvecs, scene_from_motion=scene_from_motion, pelvis=pelvis
        )


def _find_scanning_substeps(scene: SceneSample) -> I32:
    """Return the (T, B) sub-step within each frame at which the first unit scans each pelvis."""
    layout = scene.layout
    unit_rays = layout.sensor_rays.units[0]
    substeps = np.zeros((layout.frame_count, len(scene.bodies)), np.int32)
    if unit_rays.steps_per_frame == 1 or unit_rays.unit.pattern.progressive:
        return substeps
    rays = unit_rays.rays
    middle_rays: I64 = (rays.offset[:-1] + rays.offset[1:]) // 2
    azimuths = rays.azimuth.take(middle_rays, mode="clip")
    headings = np.stack([np.cos(azimuths), np.sin(azimuths)])
    times = np.arange(layout.frame_count) / layout.sensor_rays.sensor.rate
    scene_from_unit = layout.sensor_path.compute_poses(times) @ unit_rays.unit.rig_from_unit
    unit_from_scene = invert_transform(scene_from_unit)
    for index, body in enumerate(scene.bodies):
        pelvis = body.joints[: layout.frame_count, JOINT_INDEX["pelvis"]]
        xy = np.matvec(unit_from_scene[:, :2, :3], pelvis) + unit_from_scene[:, :2, 3]
        substeps[:, index] = (xy @ headings).argmax(axis=1)
    return substeps


def _interpolate_frames(values: F64, fraction: F64) -> F64:
    """Interpolate each of the first T rows of `values` towards the next by the (T,) `fraction`."""
    start, end = values[: len(fraction)], values[1 : len(fraction) + 1]
    weights = fraction.reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(start + weights * (end - start))

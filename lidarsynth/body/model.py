"""A body model of the SMPL family, and the shaped and posed bodies that are made from it.

Internally the V vertices are reordered and padded to N slots; see `skinning.VertexBlocks`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from lidarsynth.array_types import F32, F64, I64, U8, Floats
from lidarsynth.body.parts import FAMILY_BY_JOINT_COUNT, SMPL_JOINT_OF, SMPL_JOINTS_IN
from lidarsynth.body.skeleton import SHARED_JOINT_COUNT, Skeleton
from lidarsynth.body.skinning import (
    VertexBlocks,
    add_blend_shapes,
    compute_forward_kinematics,
    skin_vertices,
)
from lidarsynth.errors import LidarsynthError
from lidarsynth.geometry.meshlets import Meshlets, build_meshlets
from lidarsynth.geometry.transforms import matrices_from_rotvecs

_SHARED_FEATURE_COUNT = 9 * (SHARED_JOINT_COUNT - 1)
_MAX_FLOAT32_COORDINATE = 4000.0
"""Metres. Up to here float32 is exact to about a tenth of a millimetre."""


class BodyModel:
    """SMPL, SMPL+H, SMPL-X or the built-in body. `load_body` returns one.

    Attributes:
        family: "smpl", "smplh" or "smplx".
        faces: (F, 3) vertex indices.
        parents: (J,) each joint's parent, or -1 for the root.
        vertex_joint: (V,) the SMPL joint, 0 to 23, that each vertex belongs to.
        joint_count: J.
        beta_count: B, the number of shape directions.
        blocks: The mapping between vertices and slots.
        slot_joint: (N,) `vertex_joint` by slot.
        slot_weights: (J, N) skinning weights by slot.
        correctives: The packed pose-corrective blend shapes.
        get_hand_corrective: `_compute_hand_corrective`, cached for the last eight poses.
    """

    def __init__(
        self,
        *,
        template: F32,
        shapedirs: Floats,
        posedirs: Floats,
        regressor: F32,
        weights: F32,
        parents: I64,
        faces: I64,
    ) -> None:
        """Pack a model's arrays for skinning.

        Args:
            template: (V, 3) the mean rest mesh, in metres.
            shapedirs: (V, 3, B) shape blend shapes.
            posedirs: (V, 3, 9 * (J - 1)) pose correctives, or (V, 3, 0) for none.
            regressor: (J, V) the joint regressor.
            weights: (V, J) skinning weights.
            parents: (J,) each joint's parent.
            faces: (F, 3) vertex indices.
        """
        self.joint_count = len(parents)
        self.beta_count = shapedirs.shape[2]
        self.family = FAMILY_BY_JOINT_COUNT[self.joint_count]
        self.faces = faces
        self.parents = parents
        self.vertex_joint: U8 = np.array(SMPL_JOINT_OF[self.family], np.uint8)[weights.argmax(1)]
        self.blocks = VertexBlocks.from_weights(weights)
        self.slot_joint: U8 = self.vertex_joint[self.blocks.slot_vertex]
        self.slot_weights: F32 = weights[self.blocks.slot_vertex].T
        self._template = np.ascontiguousarray(template[self.blocks.slot_vertex].T)
        self._shape_directions = self.blocks.pack_blend_shapes(shapedirs)
        self.correctives = self.blocks.pack_blend_shapes(posedirs)
        regressed_vertices = np.flatnonzero(regressor.any(axis=0))
        compact_regressor = regressor[:, regressed_vertices].astype(np.float64)
        # einsum avoids BLAS, whose sums depend on its thread count.
        self._joint_template = np.einsum(
            "jv,vc->jc", compact_regressor, template[regressed_vertices]
        )
        self._joint_directions = np.einsum(
            "jv,vcb->jcb", compact_regressor, shapedirs[regressed_vertices].astype(np.float64)
        )
        self.get_hand_corrective = lru_cache(maxsize=8)(self._compute_hand_corrective)

    @cached_property
    def meshlets(self) -> Meshlets:
        """The triangles in the ray caster's layout, with slots as vertex indices."""
        faces = self.blocks.vertex_slot[self.faces].astype(np.uint32, order="C")
        return build_meshlets(self._template.T, faces, self.slot_joint)

    def compute_rest_joints(self, betas: F32) -> F64:
        """Regress the joints of shaped bodies at rest.

        Args:
            betas: (..., up to B) shape coefficients.

        Returns:
            (..., J, 3) metres.
        """
        directions = self._joint_directions[:, :, : betas.shape[-1]]
        return self._joint_template + np.einsum("jcb,...b->...jc", directions, betas)

    def apply_shape(self, betas: ArrayLike = ()) -> ShapedBody:
        """Apply shape coefficients to the template.

        Args:
            betas: Missing values are zero, and values beyond `beta_count` are ignored.

        Returns:
            The body at rest.
        """
        coefficients = np.asarray(betas, np.float32).flatten()[: self.beta_count]
        return ShapedBody(
            model=self,
            betas=coefficients,
            rest_vertices=add_blend_shapes(self._template, self._shape_directions, 0, coefficients),
            joints=self.compute_rest_joints(coefficients),
        )

    def vertices(
        self, pose: ArrayLike, trans: ArrayLike = (0, 0, 0), betas: ArrayLike = ()
    ) -> Floats:
        """Pose the mesh, as SMPL defines it.

        Args:
            pose: (T, J, 3) or (T, 3J) axis-angle radians, or one pose without the first axis.
                With 22 joints, only those that all families share are driven.
            trans: (T, 3) or (3,) metres.
            betas: (B,) shape coefficients, or (T, B) with a row for each frame.

        Returns:
            (T, V, 3) metres, or (V, 3) for a single pose. They are float32, or float64 if `trans`
            is in map coordinates, beyond 4 km.

        Raises:
            LidarsynthError: `pose` has another shape, or `betas` has too many non-zero values.
        """
        return self._compute_positions(
            self._skin_in_vertex_order, pose=pose, trans=trans, betas=betas
        )

    def joints(
        self, pose: ArrayLike, trans: ArrayLike = (0, 0, 0), betas: ArrayLike = ()
    ) -> Floats:
        """Compute SMPL's 24 joints, as `frames/joints` stores them, without posing the mesh.

        Args:
            pose: As for `vertices`.
            trans: (T, 3) or (3,) metres.
            betas: (B,) shape coefficients, or (T, B) with a row for each frame.

        Returns:
            (T, 24, 3) metres, or (24, 3) for a single pose, with the dtype of `vertices`.

        Raises:
            LidarsynthError: `pose` has another shape, or `betas` has too many non-zero values.
        """
        return self._compute_positions(
            lambda body: body.joints.astype(np.float32), pose=pose, trans=trans, betas=betas
        )

    def _skin_in_vertex_order(self, posed_body: PosedBody) -> F32:
        slot_vertices = posed_body.compute_vertices().transpose(0, 2, 1)
        return np.ascontiguousarray(slot_vertices[:, self.blocks.vertex_slot])

    def _compute_positions(
        self,
        get_positions: Callable[[PosedBody], F32],
        *,
        pose: ArrayLike,
        trans: ArrayLike,
        betas: ArrayLike,
    ) -> Floats:
        """Pose each run of frames with one shape, and concatenate their (T, K, 3) positions."""
        rotvecs, is_single_pose = self._validate_pose(pose)
        shapes = self._validate_betas(betas, len(rotvecs))
        translations = np.broadcast_to(np.asarray(trans, np.float64), (len(rotvecs), 3))
        is_far = (np.abs(translations) > _MAX_FLOAT32_COORDINATE).any()
        local_translations = np.zeros_like(translations) if is_far else translations
        starts = 1 + np.flatnonzero((shapes[1:] != shapes[:-1]).any(axis=1))
        runs = []
        for start, stop in pairwise([0, *starts, len(rotvecs)]):
            body = self.apply_shape(shapes[start])
            pelvis = local_translations[start:stop] + body.joints[0]
            runs.append(get_positions(body.apply_pose(rotvecs[start:stop], pelvis)))
        positions: Floats = runs[0] if len(runs) == 1 else np.concatenate(runs)
        if is_far:
            positions = positions + translations[:, None]
        return positions[0] if is_single_pose else positions

    def _validate_pose(self, pose: ArrayLike) -> tuple[F64, bool]:
        """Return (T, 22 or J, 3) rotation vectors, and whether `pose` has no frame axis."""
        poses = np.asarray(pose, np.float64)
        if poses.ndim >= 2 and poses.shape[-1] == 3:
            poses = poses.reshape(*poses.shape[:-2], 3 * poses.shape[-2])
        is_single_pose = poses.ndim == 1
        poses = np.atleast_2d(poses)
        full_width = 3 * self.joint_count
        shared_width = 3 * SHARED_JOINT_COUNT
        is_full_pose = poses.shape[1] >= full_width and not poses[:, full_width:].any()
        if poses.ndim != 2 or not (is_full_pose or poses.shape[1] == shared_width):
            raise LidarsynthError(
                f"A pose of shape {np.shape(pose)} does not fit a {self.family} model. Pass "
                f"{full_width} values per frame, or the first {shared_width}, which all families "
                "share."
            )
        return poses[:, :full_width].reshape(len(poses), -1, 3), is_single_pose

    def _validate_betas(self, betas: ArrayLike, frame_count: int) -> F32:
        """Return (1, B) betas, or (T, B) if `betas` has a row for each frame."""
        shapes = np.asarray(betas, np.float32)
        if shapes.ndim != 2 or len(shapes) != frame_count:
            shapes = shapes.reshape(1, -1)
        if shapes[:, self.beta_count :].any():
            raise LidarsynthError(
                f"betas has {shapes.shape[1]} values, but this model has {self.beta_count} betas. "
                f"Pass at most {self.beta_count}."
            )
        return shapes

    def _compute_hand_corrective(self, features: bytes) -> F32:
        """Return the (3, N) corrective for the float32 pose features of the non-shared joints."""
        coefficients = np.frombuffer(features, np.float32).copy()
        zeros = np.zeros_like(self._template)
        return add_blend_shapes(zeros, self.correctives, _SHARED_FEATURE_COUNT, coefficients)


@dataclass(frozen=True, eq=False)
class ShapedBody:
    """A body model with its shape applied."""

    model: BodyModel
    betas: F32
    rest_vertices: F32
    """(3, N) metres, by slot."""
    joints: F64
    """(J, 3) metres, at rest."""

    @cached_property
    def skeleton(self) -> Skeleton:
        """The shared joints at rest, and the height of the soles."""
        return Skeleton(self.joints[:SHARED_JOINT_COUNT], float(self.rest_vertices[1].min()))

    def apply_pose(self, rotvecs: F64, pelvis: F64) -> PosedBody:
        """Run forward kinematics for T frames.

        Args:
            rotvecs: (T, 22 to J, 3) radians, relative to the parent. Further joints are at rest.
            pelvis: (T, 3) the root's position in metres.

        Returns:
            The posed skeleton, which computes its vertices on demand.
        """
        all_rotvecs = np.zeros((len(rotvecs), self.model.joint_count, 3))
        all_rotvecs[:, : rotvecs.shape[1]] = rotvecs
        shared_rotvecs = all_rotvecs[:, :SHARED_JOINT_COUNT]
        hand_rotvecs = all_rotvecs[:, SHARED_JOINT_COUNT:]
        # Most recordings never move the fingers, which have three fifths of the correctives.
        has_static_hands = bool((hand_rotvecs == hand_rotvecs[0]).all())
        if has_static_hands:
            hand_rotvecs = hand_rotvecs[:1]
        rotations = np.empty((*all_rotvecs.shape, 3))
        rotations[:, :SHARED_JOINT_COUNT] = matrices_from_rotvecs(shared_rotvecs)
        rotations[:, SHARED_JOINT_COUNT:] = matrices_from_rotvecs(hand_rotvecs)
        transforms, positions = compute_forward_kinematics(
            rotations, np.array(pelvis, np.float64, order="C"), self.joints, self.model.parents
        )
        return PosedBody(
            shaped_body=self,
            rotvecs=all_rotvecs,
            rotations=rotations,
            transforms=transforms,
            joints=positions.take(SMPL_JOINTS_IN[self.model.family], axis=1),
            has_static_hands=has_static_hands,
        )


@dataclass(frozen=True, eq=False)
class PosedBody:
    """A body's skeleton in T frames. Its vertices are computed on demand."""

    shaped_body: ShapedBody
    rotvecs: F64
    """(T, J, 3) radians."""
    rotations: F64
    """(T, J, 3, 3) relative to the parent."""
    transforms: F64
    """(T, J, 3, 4) each joint's `world_from_rest`."""
    joints: F64
    """(T, 24, 3) SMPL's joints, metres."""
    has_static_hands: bool
    """Whether the non-shared joints have the same rotations in every frame."""

    def compute_vertices(self, frames: slice = slice(None), *, correctives: bool = True) -> F32:
        """Skin the mesh.

        Args:
            frames: The frames to skin.
            correctives: Whether to add the model's pose correctives.

        Returns:
            (frames, 3, N) metres, by slot.
        """
        model = self.shaped_body.model
        if correctives and model.correctives.size:
            rest_vertices, corrective_joints = self._corrective_inputs
        else:
            rest_vertices = self.shaped_body.rest_vertices
            corrective_joints = np.empty(0, np.int64)
        return skin_vertices(
            model.blocks,
            rest_vertices,
            correctives=model.correctives,
            corrective_joints=corrective_joints,
            rotations=self.rotations[frames],
            transforms=self.transforms[frames],
        )

    @cached_property
    def _corrective_inputs(self) -> tuple[F32, I64]:
        """The rest mesh with the static hands' correctives, and the other rotated joints."""
        rest_vertices = self.shaped_body.rest_vertices
        is_rotated = np.count_nonzero(self.rotvecs, axis=0).any(axis=1)
        if self.has_static_hands and is_rotated[SHARED_JOINT_COUNT:].any():
            features = (self.rotations[0, SHARED_JOINT_COUNT:] - np.eye(3)).astype(np.float32)
            corrective = self.shaped_body.model.get_hand_corrective(features.tobytes())
            rest_vertices = rest_vertices + corrective
            is_rotated[SHARED_JOINT_COUNT:] = False
        # The root has no correctives.
        return rest_vertices, np.flatnonzero(is_rotated[1:]) + 1

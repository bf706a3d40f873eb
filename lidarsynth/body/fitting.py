"""Fitting SMPL parameters to estimated joints, for many frames at once.

The shape comes first, from each sequence's mean bone lengths. The pose is then a weighted
least-squares fit to all joints together, solved by ADMM: one step moves the joints towards the
estimates and the current bones, and the other projects the bones onto those that the skeleton can
have. An error in one joint is therefore shared with its neighbours, and not passed down the limb.
"""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F32, F64, I64, Floats
from lidarsynth.body.model import BodyModel
from lidarsynth.body.skeleton import JOINT_INDEX, JOINT_NAMES, PARENTS, SMPL_PARENTS
from lidarsynth.geometry.transforms import matrices_from_rotvecs, rotvecs_from_matrices

_JOINT_COUNT = len(JOINT_NAMES)
_BONE_PARENTS = np.array(SMPL_PARENTS[1:])
"""(23,) bone i leads from this joint to joint i + 1."""
_BONES_FROM_JOINTS = np.eye(_JOINT_COUNT)[1:] - np.eye(_JOINT_COUNT)[_BONE_PARENTS]
_JOINTS_FROM_BONES = np.linalg.inv(np.vstack([np.eye(_JOINT_COUNT)[0], _BONES_FROM_JOINTS]))[:, 1:]
"""(24, 23) sums the bones on the path from the root to each joint."""
_BRANCH_JOINTS = [JOINT_INDEX["pelvis"], JOINT_INDEX["spine3"]]
_BRANCH_BONES = np.array([np.flatnonzero(joint == _BONE_PARENTS) for joint in _BRANCH_JOINTS])
"""(2, 3) the bones that each branch joint rotates as one rigid group."""
_SINGLE_BONES = np.flatnonzero(~np.isin(_BONE_PARENTS, _BRANCH_JOINTS))
_IS_LIMB_BONE = np.array(
    [name.endswith(("knee", "ankle", "elbow", "wrist")) for name in JOINT_NAMES[1:]]
)

_ROTATION_PRIOR = 0.04**2
"""The cost of one radian from the given rotation, in square metres of joint error. Without it,
noise would fold the short bones of the spine. The limbs' long bones follow the joints alone."""
_PENALTY = 1.5
"""ADMM's weight of the bone constraints, relative to a joint's mean weight."""
_ITERATION_COUNT = 6
_MIN_WEIGHT = 0.005
"""Relative to the largest weight of the frame."""
_BONE_LENGTH_SIGMA = 0.02
"""Metres: the error of a bone's length in one frame, between joints of the mean weight."""
_BONE_SCALE_RANGE = (0.5, 1.4)
"""Relative to the mean shape: from a small child's bones to a very tall adult's."""
_MAX_INDEPENDENT_FRAMES = 8
"""Errors are correlated over a sequence, so more frames than this add no precision."""
_BETA_SIGMA = 0.6
"""The error of the given betas."""
_MAX_SHAPE_CORRECTION = 3.0
"""The largest norm of the change to the given betas."""
_MAX_BETA = 5.0
_CHUNK_FRAMES = 512
"""Small enough for a CPU's cache."""


@dataclass(frozen=True, eq=False)
class BodyFit:
    """The parameters of S people in T frames. A frame without an estimate is NaN."""

    pose: F32
    """(T, 72) axis-angle radians. The two hand joints are at rest."""
    trans: F32
    """(T, 3) metres."""
    betas: F32
    """(S, B); zeros for a sequence without any estimate."""
    joints: F32
    """(T, 24, 3) metres: `model.joints(pose, trans, betas)`."""


def fit_body(
    model: BodyModel,
    joints: Floats,
    global_rotations: Floats,
    betas: Floats,
    weights: Floats,
    offset: I64,
) -> BodyFit:
    """Find one shape for each sequence, and the poses whose joints are nearest to the estimates.

    Args:
        model: A model of the family "smpl", such as the built-in body.
        joints: (T, 24, 3) estimated positions in metres. A frame with a NaN input is not fitted.
        global_rotations: (T, 22, 3, 3) estimates of each joint's `world_from_rest`. They give the
            twist about each bone, and the rotations of the head and the feet.
        betas: (T, B) each frame's estimate of the shape, for the first B shape directions.
        weights: (T, 24) non-negative, such as inverse variances. Only their ratios matter.
        offset: (S + 1,) sequence i has the frames `offset[i]:offset[i + 1]`.

    Returns:
        The parameters, and the joints that they give.
    """
    is_valid = np.ones(len(joints), bool)
    for array in (joints, global_rotations, betas, weights):
        is_valid &= np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
    valid_frames = np.flatnonzero(is_valid)
    valid_offset = valid_frames.searchsorted(offset)
    targets = joints[valid_frames].astype(np.float64)
    joint_weights = weights[valid_frames].astype(np.float64).clip(min=1e-12)
    joint_weights = joint_weights.clip(min=_MIN_WEIGHT * joint_weights.max(axis=1, keepdims=True))

    shapes = _fit_shapes(
        model, targets, betas=betas[valid_frames], weights=joint_weights, offset=valid_offset
    )
    rest_joints = model.compute_rest_joints(shapes)
    sequence_indices = np.repeat(np.arange(len(shapes)), np.diff(valid_offset))
    fit = BodyFit(
        pose=np.full((len(joints), 3 * _JOINT_COUNT), np.nan, np.float32),
        trans=np.full((len(joints), 3), np.nan, np.float32),
        betas=shapes,
        joints=np.full(joints.shape, np.nan, np.float32),
    )
    for start in range(0, len(valid_frames), _CHUNK_FRAMES):
        rows = slice(start, start + _CHUNK_FRAMES)
        frames = valid_frames[rows]
        frame_rest_joints = rest_joints[sequence_indices[rows]]
        rotations, positions = _fit_poses(
            targets[rows],
            # The round trip makes the matrices orthonormal.
            rotations=matrices_from_rotvecs(
                rotvecs_from_matrices(global_rotations[frames].astype(np.float64))
            ),
            rest_bones=_BONES_FROM_JOINTS @ frame_rest_joints,
            weights=joint_weights[rows],
        )
        fit.pose[frames] = _compute_pose_parameters(rotations)
        fit.trans[frames] = positions[:, 0] - frame_rest_joints[:, 0]
        fit.joints[frames] = positions
    return fit


def _fit_shapes(model: BodyModel, joints: F64, *, betas: Floats, weights: F64, offset: I64) -> F32:
    """Return (S, B) betas: the mean estimate, after one Gauss-Newton step on bone lengths."""
    frame_weights = weights.mean(axis=1, keepdims=True)
    prior, _ = _average_by_sequence(betas, frame_weights, offset)
    bone_weights = 2 / (1 / weights[:, 1:] + 1 / weights[:, _BONE_PARENTS])
    frame_lengths = _compute_lengths(_BONES_FROM_JOINTS @ joints)
    mean_shape_lengths = _compute_rest_lengths(model, np.zeros((1, 1)))
    frame_lengths = frame_lengths.clip(*(scale * mean_shape_lengths for scale in _BONE_SCALE_RANGE))
    lengths, total_weights = _average_by_sequence(frame_lengths, bone_weights, offset)
    mean_weights = total_weights.mean(axis=1, keepdims=True).clip(min=1e-12)
    frame_counts = np.diff(offset)[:, None] * total_weights / mean_weights
    precisions = frame_counts / (1 + frame_counts / _MAX_INDEPENDENT_FRAMES) / _BONE_LENGTH_SIGMA**2

    # A bone's length is almost linear in the betas, so one Jacobian serves all shapes.
    identity = np.eye(betas.shape[1])
    jacobian = (
        _compute_rest_lengths(model, identity) - _compute_rest_lengths(model, -identity)
    ) / 2
    weighted_jacobians = jacobian * precisions[:, None]
    residuals = lengths - _compute_rest_lengths(model, prior)
    corrections = np.linalg.solve(
        weighted_jacobians @ jacobian.T + identity / _BETA_SIGMA**2,
        weighted_jacobians @ residuals[..., None],
    )[..., 0]
    corrections /= (_compute_lengths(corrections) / _MAX_SHAPE_CORRECTION).clip(min=1)[:, None]
    return (prior + corrections).clip(-_MAX_BETA, _MAX_BETA).astype(np.float32)


def _average_by_sequence(values: Floats, weights: F64, offset: I64) -> tuple[F64, F64]:
    """Return each sequence's weighted mean of (T, K) `values`, or zeros, and its total weights."""
    has_frames = np.diff(offset) > 0
    starts = offset[:-1][has_frames]
    means, totals = np.zeros((2, len(has_frames), values.shape[1]))
    totals[has_frames] = np.add.reduceat(weights, starts)
    means[has_frames] = np.add.reduceat(weights * values, starts) / totals[has_frames]
    return means, totals


def _compute_rest_lengths(model: BodyModel, betas: F64) -> F64:
    """Return the (S, 23) bone lengths of (S, B) `betas`."""
    return _compute_lengths(
        _BONES_FROM_JOINTS @ model.compute_rest_joints(betas.astype(np.float32))
    )


def _compute_lengths(vectors: F64) -> F64:
    return np.sqrt(np.einsum("...c,...c->...", vectors, vectors))


def _fit_poses(targets: F64, *, rotations: F64, rest_bones: F64, weights: F64) -> tuple[F64, F64]:
    """Return the (T, 22, 3, 3) global rotations and the (T, 24, 3) joints nearest to `targets`."""
    weights = weights / weights.mean(axis=1, keepdims=True)
    # With the joints eliminated, the first step of ADMM is an affine map of the bones.
    compliance = (_BONES_FROM_JOINTS / weights[:, None]) @ _BONES_FROM_JOINTS.T
    stiffness = np.linalg.inv(np.eye(_JOINT_COUNT - 1) + _PENALTY * compliance)
    target_bones = _BONES_FROM_JOINTS @ targets
    projection = _BoneProjection(rotations, rest_bones, target_bones)
    bones = projection.project_bones(target_bones)
    duals = np.zeros_like(bones)
    for _ in range(_ITERATION_COUNT):
        unconstrained_bones = bones + stiffness @ (target_bones - bones + duals)
        bones = projection.project_bones(unconstrained_bones)
        duals = unconstrained_bones - bones

    positions = _JOINTS_FROM_BONES @ bones
    root_positions = weights[:, None] @ (targets - positions) / _JOINT_COUNT
    return projection.compute_rotations(bones), positions + root_positions


class _BoneProjection:
    """Projects bone vectors onto those that a skeleton can have, near the given rotations.

    Args:
        rotations: (T, 22, 3, 3) the given global rotations.
        rest_bones: (T, 23, 3) the bones at rest.
        target_bones: (T, 23, 3) the first bones that will be projected.
    """

    def __init__(self, rotations: F64, rest_bones: F64, target_bones: F64) -> None:
        prior_weight = _ROTATION_PRIOR / _PENALTY
        self._rotations = rotations
        self._lengths = _compute_lengths(rest_bones)[..., None]
        self._given_bones = np.einsum("tbij,tbj->tbi", rotations[:, _BONE_PARENTS], rest_bones)
        # A limb's negligible weight decides only the direction of a bone of zero length.
        bone_weights = np.where(_IS_LIMB_BONE, 1e-9, prior_weight)[:, None] / self._lengths**2
        self._bone_priors = bone_weights * self._given_bones

        self._branch_rest_bones = rest_bones[:, _BRANCH_BONES]
        self._branch_priors = prior_weight / 2 * rotations[:, _BRANCH_JOINTS]
        moments = self._branch_rest_bones.mT @ self._branch_rest_bones
        traces = np.einsum("...ii->...", moments)[..., None, None]
        self._inverse_inertia = np.linalg.inv((traces + prior_weight) * np.eye(3) - moments)
        left, _, right = np.linalg.svd(self._compute_covariances(target_bones))
        left[..., 2] *= np.linalg.det(left @ right)[..., None]
        self._branch_rotations = left @ right

    def project_bones(self, bones: F64) -> F64:
        """Project (T, 23, 3) bones. Each call refines the branch rotations by a Newton step."""
        covariances = self._branch_rotations.mT @ self._compute_covariances(bones)
        torques = (covariances - covariances.mT)[..., [2, 0, 1], [1, 2, 0]]
        steps = np.einsum("...ij,...j->...i", self._inverse_inertia, torques)
        self._branch_rotations = self._branch_rotations @ matrices_from_rotvecs(steps)

        projected = bones + self._bone_priors
        projected *= self._lengths / _compute_lengths(projected)[..., None]
        projected[:, _BRANCH_BONES] = self._branch_rest_bones @ self._branch_rotations.mT
        return projected

    def compute_rotations(self, bones: F64) -> F64:
        """Return the (T, 22, 3, 3) global rotations of the last result of `project_bones`."""
        given_bones, fitted_bones = self._given_bones[:, _SINGLE_BONES], bones[:, _SINGLE_BONES]
        axes = np.cross(given_bones, fitted_bones)
        angles = np.arctan2(
            _compute_lengths(axes), np.einsum("tbc,tbc->tb", given_bones, fitted_bones)
        )
        # For a reversed bone, any perpendicular axis is a shortest swing.
        axes += 1e-10 * np.cross(given_bones, (1.0, np.e, np.pi))
        swings = matrices_from_rotvecs(axes * (angles / _compute_lengths(axes))[..., None])
        rotations = self._rotations.copy()
        joints = _BONE_PARENTS[_SINGLE_BONES]
        rotations[:, joints] = swings @ rotations[:, joints]
        rotations[:, _BRANCH_JOINTS] = self._branch_rotations
        return rotations

    def _compute_covariances(self, bones: F64) -> F64:
        """Return the (T, 2, 3, 3) matrices whose nearest rotations fit the two branches."""
        return bones[:, _BRANCH_BONES].mT @ self._branch_rest_bones + self._branch_priors


def _compute_pose_parameters(global_rotations: F64) -> F64:
    """Convert (T, 22, 3, 3) global rotations to (T, 72) local rotation vectors."""
    rotations = global_rotations.copy()
    rotations[:, 1:] = global_rotations[:, PARENTS[1:]].mT @ global_rotations[:, 1:]
    pose = np.zeros((len(rotations), _JOINT_COUNT, 3))
    pose[:, : len(PARENTS)] = rotvecs_from_matrices(rotations)
    return pose.reshape(len(pose), -1)

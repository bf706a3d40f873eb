"""Sampling the sensor's path and the person's placement for a whole sequence."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F64, I64, Bool
from lidarsynth.config.scan import Mount
from lidarsynth.geometry.transforms import (
    invert_transform,
    make_transform,
    make_z_rotation,
    matrices_from_rotvecs,
)
from lidarsynth.jit.compile import jit_kernel
from lidarsynth.randomness import create_rng
from lidarsynth.scene.visibility import compute_frame_visibility, compute_target_visibility
from lidarsynth.sensor.coverage import BIN_WIDTH
from lidarsynth.sensor.sensor_rays import SensorRays

_CANDIDATE_COUNTS = (4, 64, 256)
"""Candidates in each round. The first round is usually enough; the last precedes a split."""
_PROBE_JOINTS = [0, 15, 4, 5]
"""The joints that should be in view: pelvis, head and knees."""
_MAX_PERSON_HEIGHT = 2.0
_TILT_SAMPLE_COUNT = 32

LineOfSightTest = Callable[[F64, F64, F64], Bool]
"""Maps (K,) sensor heights, (K, ..., 3) sensor positions and targets to an unobstructed mask."""


@dataclass(frozen=True, eq=False)
class SensorPath:
    """A sensor that starts at the origin and may drive along an arc."""

    tilt: F64
    """(3, 3)."""
    speed: float
    """Metres per second."""
    course: float
    """The initial direction of travel, in radians from the x axis."""
    yaw_rate: float
    """Radians per second."""

    @classmethod
    def sample(cls, mount: Mount, rng: np.random.Generator) -> SensorPath:
        """Sample a tilt and a trajectory.

        Args:
            mount: The ranges of tilt, speed and yaw rate, and the probability of moving.
            rng: The sequence's generator.

        Returns:
            The path.
        """
        moving_sample, speed_fraction = rng.random(2).tolist()
        roll, pitch, course, yaw_fraction = rng.uniform(-1, 1, 4).tolist()
        tilt_deg = [roll * mount.tilt_deg, pitch * mount.tilt_deg + mount.pitch_deg, 0]
        speed = yaw_rate = 0.0
        if moving_sample < mount.moving:
            min_speed, max_speed = mount.speed
            speed = min_speed + speed_fraction * (max_speed - min_speed)
            yaw_rate = math.radians(yaw_fraction * mount.turn_deg)
        return cls(
            tilt=matrices_from_rotvecs(np.radians(tilt_deg)),
            speed=speed,
            course=course * math.pi,
            yaw_rate=yaw_rate,
        )

    def compute_poses(self, times: F64) -> F64:
        """Evaluate the path.

        Args:
            times: (T,) seconds from the sequence's start.

        Returns:
            (T, 4, 4) `scene_from_sensor`.
        """
        if not self.speed and not self.yaw_rate:
            return make_transform(self.tilt, np.zeros((len(times), 3)))
        yaw = self.yaw_rate * times
        chord = self.speed * times * np.sinc(yaw / (2 * np.pi))
        position = make_z_rotation(self.course + yaw / 2)[:, :, 0] * chord[:, None]
        return make_transform(make_z_rotation(yaw) @ self.tilt, position)


@dataclass(frozen=True, eq=False)
class Placement:
    """The position and heading of a motion in the scene."""

    scene_from_motion: F64
    """(4, 4) a rotation about z and a translation."""
    height: float
    """Metres from the floor to the sensor."""
    within_distance: bool
    """Whether the pelvis is within the distance bounds in every frame."""
    is_valid: bool
    """Whether, in addition, some of the body is in view and in range in every frame."""


@dataclass(frozen=True, eq=False)
class _Candidates:
    """K random placements of one motion."""

    rotation: F64
    """(K, 3, 3)."""
    translation: F64
    """(K, 3)."""
    height: F64
    """(K,) metres from the floor to the sensor."""
    within_distance: Bool
    """(K,)."""
    unobstructed: Bool
    """(K,) whether the static scene hides the person in at most half of the sampled frames."""
    cost: F64
    """(K,) zero if the pelvis is within the distance bounds, and every probe is in view or need not
    be."""

    def create_placement(self, index: int, *, is_valid: bool) -> Placement:
        """Return the candidate at `index` as a `Placement`."""
        return Placement(
            scene_from_motion=make_transform(self.rotation[index], self.translation[index]),
            height=float(self.height[index]),
            within_distance=bool(self.within_distance[index]),
            is_valid=is_valid,
        )


@dataclass(frozen=True, eq=False)
class _PlacementSearch:
    """The inputs of `sample_placement` that are constant in every round."""

    joints: F64
    scene_from_sensor: F64
    sensor_from_scene: F64
    sensor: SensorRays
    mount: Mount
    line_of_sight_test: LineOfSightTest | None
    prefers_full_view: bool

    def sample_candidates(
        self, count: int, distance: tuple[float, float], rng: np.random.Generator
    ) -> _Candidates:
        """Sample and score `count` placements within the `distance` bounds."""
        first_unit = self.sensor.units[0]
        mid_rotation = self.scene_from_sensor[len(self.joints) // 2, :3, :3]
        x, y, _ = mid_rotation @ first_unit.unit.rig_from_unit[:3, 0]
        bearings = first_unit.coverage.bearings
        uniforms = rng.random((5, count))
        bearing = math.atan2(y, x) + bearings[(uniforms[0] * len(bearings)).astype(int)]
        bearing += (uniforms[1] - 0.5) * BIN_WIDTH
        min_height, max_height = self.mount.height
        height = min_height + uniforms[2] * (max_height - min_height)
        heading = 2 * np.pi * uniforms[3]
        pelvis = self.joints[:, 0].copy()
        sensor_positions = self.scene_from_sensor[:, :3, 3].copy()
        translation, overshoot = _fit_paths(
            pelvis, sensor_positions, heading, bearing, uniforms[4], *distance
        )
        translation[:, 2] = -height
        rotation = make_z_rotation(heading)
        hidden_fraction, unobstructed = self._score_visibility(rotation, translation)
        return _Candidates(
            rotation=rotation,
            translation=translation,
            height=height,
            within_distance=overshoot == 0,
            unobstructed=unobstructed,
            cost=overshoot + 2 * hidden_fraction if self.prefers_full_view else overshoot,
        )

    def find_valid_index(self, candidates: _Candidates) -> int | None:
        """Return the index of the lowest-cost candidate that is valid in every frame, if any."""
        order = candidates.cost.argsort(kind="stable")
        order = order[(candidates.within_distance & candidates.unobstructed)[order]]
        # The best candidate is nearly always valid, so it is tested before all the others.
        for indices in (order[:1], order[1:]):
            if not len(indices):
                break
            frames = np.arange(len(self.joints))
            targets = self._transform_probes(
                frames, candidates.rotation[indices], candidates.translation[indices]
            )
            visible = compute_frame_visibility(self.sensor, self.sensor_from_scene, targets)
            valid_indices = indices[visible.all(axis=1)]
            if len(valid_indices):
                return int(valid_indices[0])
        return None

    def _score_visibility(self, rotation: F64, translation: F64) -> tuple[F64, Bool]:
        """Return the (K,) fraction of hidden probes in sampled frames, and `unobstructed`."""
        frames = np.arange(0, len(self.joints), max((len(self.joints) - 1) // 7, 1))
        targets = self._transform_probes(frames, rotation, translation)
        in_view = compute_target_visibility(self.sensor, self.sensor_from_scene[frames], targets)
        unobstructed = np.ones(len(targets), bool)
        if self.line_of_sight_test is not None:
            sensor_positions = np.broadcast_to(
                self.scene_from_sensor[frames, None, :3, 3], targets.shape
            )
            has_line_of_sight = self.line_of_sight_test(
                -translation[:, 2], sensor_positions, targets
            )
            in_view &= has_line_of_sight
            unobstructed = has_line_of_sight.any(axis=2).mean(axis=1) >= 0.5
        hidden_fraction = 1 - in_view.any(axis=0).mean(axis=(1, 2))
        if len(in_view) > 1:
            # Prefer a placement where every unit of a rig sees the person.
            hidden_fraction += 0.1 * (1 - in_view.mean(axis=(0, 2, 3)))
        return hidden_fraction, unobstructed

    def _transform_probes(self, frames: I64, rotation: F64, translation: F64) -> F64:
        """Return the (K, len(frames), 4, 3) probe joints in the scene."""
        probes = self.joints[frames[:, None], _PROBE_JOINTS].reshape(-1, 3)
        targets = probes @ rotation.swapaxes(1, 2) + translation[:, None]
        return targets.reshape(len(rotation), len(frames), -1, 3)


def sample_placement(
    joints: F64,
    scene_from_sensor: F64,
    *,
    sensor: SensorRays,
    distance: tuple[float, float],
    mount: Mount,
    line_of_sight_test: LineOfSightTest | None,
    rng: np.random.Generator,
    prefers_full_view: bool = True,
) -> Placement:
    """Sample a distance, bearing, heading and sensor height.

    Args:
        joints: (T, 24, 3) in the motion's frame, with the floor at z = 0.
        scene_from_sensor: (T, 4, 4).
        sensor: Provides the field of view and the range.
        distance: The minimum and maximum horizontal distance, in metres.
        mount: Provides the range of the sensor's height.
        line_of_sight_test: The static scene's visibility test, or None without a scene.
        rng: The sequence's generator.
        prefers_full_view: Whether to select the valid candidate in which most of the person is
            visible, instead of a random valid one.

    Returns:
        A valid candidate. If there is none, a candidate with `is_valid` false, which is within
        `distance` if any is. A single frame always is.
    """
    search = _PlacementSearch(
        joints=joints,
        scene_from_sensor=scene_from_sensor,
        sensor_from_scene=invert_transform(scene_from_sensor),
        sensor=sensor,
        mount=mount,
        line_of_sight_test=line_of_sight_test,
        prefers_full_view=prefers_full_view,
    )
    # The last round samples no distances beyond the sensor's range.
    distance_in_range = distance[0], max(distance[0], min(distance[1], sensor.max_range))
    for count, bounds in zip(
        _CANDIDATE_COUNTS, (distance, distance, distance_in_range), strict=True
    ):
        candidates = search.sample_candidates(count, bounds, rng)
        if count == _CANDIDATE_COUNTS[0] and candidates.cost.min() > 0:
            continue
        index = search.find_valid_index(candidates)
        if index is not None:
            return candidates.create_placement(index, is_valid=True)
    index = int(np.where(candidates.within_distance, candidates.cost, np.inf).argmin())
    return candidates.create_placement(index, is_valid=False)


def can_see_standing_person(
    sensor: SensorRays, distance: tuple[float, float], mount: Mount
) -> bool:
    """Test whether any placement puts some of a standing person in view and in range.

    Args:
        sensor: The sensor.
        distance: The minimum and maximum distance along the floor, in metres.
        mount: The sensor's heights and tilts.

    Returns:
        False if no sampled tilt and placement is valid.
    """
    joints = np.zeros((1, 24, 3))
    joints[0, _PROBE_JOINTS, 2] = np.linspace(0, _MAX_PERSON_HEIGHT, len(_PROBE_JOINTS))
    rng = create_rng("standing person")
    for _ in range(_TILT_SAMPLE_COUNT):
        placement = sample_placement(
            joints,
            SensorPath.sample(mount, rng).compute_poses(np.zeros(1)),
            sensor=sensor,
            distance=distance,
            mount=mount,
            line_of_sight_test=None,
            rng=rng,
        )
        if placement.is_valid:
            return True
    return False


@jit_kernel
def _fit_paths(
    pelvis: F64,
    sensor_positions: F64,
    headings: F64,
    bearings: F64,
    fractions: F64,
    min_distance: float,
    max_distance: float,
) -> tuple[F64, F64]:
    """Translate K rotated copies of a path along their bearings, to within the distance bounds.

    Args:
        pelvis: (T, 3) the path in the motion's frame.
        sensor_positions: (T, 3) in the scene.
        headings: (K,) the rotation of each copy about z, in radians.
        bearings: (K,) the direction from the sensor to each copy's centroid, in radians.
        fractions: (K,) the centroid's position within its feasible interval, from 0 to 1.
        min_distance: Horizontal metres.
        max_distance: Horizontal metres.

    Returns:
        The (K, 3) translations, with z uninitialised, and the (K,) metres by which each copy
        still violates the bounds.
    """
    frame_count = len(pelvis)
    translations = np.empty((len(fractions), 3))
    overshoots = np.empty(len(fractions))
    path = np.empty((frame_count, 2))
    for k in range(len(fractions)):
        cos, sin = math.cos(headings[k]), math.sin(headings[k])
        mean_x = mean_y = 0.0
        for t in range(frame_count):
            path[t, 0] = cos * pelvis[t, 0] - sin * pelvis[t, 1] - sensor_positions[t, 0]
            path[t, 1] = sin * pelvis[t, 0] + cos * pelvis[t, 1] - sensor_positions[t, 1]
            mean_x += path[t, 0] / frame_count
            mean_y += path[t, 1] / frame_count
        cos, sin = math.cos(bearings[k]), math.sin(bearings[k])
        lower_bound, upper_bound = -np.inf, np.inf
        for t in range(frame_count):
            x, y = path[t, 0] - mean_x, path[t, 1] - mean_y
            radial_offset = cos * x + sin * y
            lateral_offset = cos * y - sin * x
            min_radial = math.sqrt(max(min_distance**2 - lateral_offset**2, 0.0))
            max_radial = math.sqrt(max(max_distance**2 - lateral_offset**2, 0.0))
            lower_bound = max(lower_bound, min_radial - radial_offset)
            upper_bound = min(upper_bound, max_radial - radial_offset)
        centroid_distance = lower_bound + fractions[k] * (upper_bound - lower_bound)
        translations[k, 0] = centroid_distance * cos - mean_x
        translations[k, 1] = centroid_distance * sin - mean_y
        overshoots[k] = 0.0
        for t in range(frame_count):
            distance = math.hypot(path[t, 0] + translations[k, 0], path[t, 1] + translations[k, 1])
            overshoots[k] = max(
                overshoots[k], min_distance - distance - 1e-6, distance - max_distance - 1e-6
            )
    return translations, overshoots

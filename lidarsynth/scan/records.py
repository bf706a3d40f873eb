"""The records that the scan pipeline's stages exchange."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lidarsynth.array_types import F32, F64, I32, I64, U8, Bool
from lidarsynth.body.parts import build_part_lookup
from lidarsynth.config.scan import ScanSettings
from lidarsynth.geometry.transforms import invert_transform
from lidarsynth.raycast.backend import PosedMesh, RayBatch
from lidarsynth.raycast.hits import Hits
from lidarsynth.scene.sampling import SceneSample
from lidarsynth.sensor.patterns import Rays
from lidarsynth.sensor.return_model import ReturnModel, create_return_model
from lidarsynth.sensor.sensor_rays import SensorRays, UnitRays
from lidarsynth.shards.records import Instances, Points


@dataclass(frozen=True, eq=False)
class ScanOptions:
    """The settings of a scan, and the point fields that follow from them.

    Every shard of a dataset has the same fields, whichever sensors its sequences use.
    """

    settings: ScanSettings
    part_of_joint: U8
    """The part label of each joint label."""
    has_rings: bool
    """Whether every unit of every sensor has rings."""
    has_point_times: bool
    """Whether any unit has more than one sub-step in a frame."""
    has_flow_visibility: bool
    """Whether exact flow includes `flow_visible`, which is most of its cost."""
    crop_padding: float | None = None
    """For scenes that are only cropped, the largest padding of a box's face, in metres. Their
    sweeps omit `joint_visible`, and most of the environment's points that no crop can contain."""

    @classmethod
    def from_settings(
        cls,
        settings: ScanSettings,
        sensors: list[SensorRays],
        has_flow_visibility: bool = True,
        *,
        crop_padding: float | None = None,
    ) -> ScanOptions:
        """Derive the options of a dataset.

        Args:
            settings: The scan settings.
            sensors: All sensors of the dataset.
            has_flow_visibility: Whether exact flow includes `flow_visible`.
            crop_padding: The value of that field.

        Returns:
            The options.
        """
        units = [unit_rays for sensor_rays in sensors for unit_rays in sensor_rays.units]
        return cls(
            settings=settings,
            part_of_joint=build_part_lookup(settings.parts),
            has_rings=all(unit_rays.rays.ring is not None for unit_rays in units),
            has_point_times=any(unit_rays.steps_per_frame > 1 for unit_rays in units),
            has_flow_visibility=has_flow_visibility,
            crop_padding=crop_padding,
        )


@dataclass(frozen=True, eq=False)
class FrameBatch:
    """Consecutive frames of a scene, as one sensor unit scans them in S sub-steps.

    A unit that scans a person in a few milliseconds has one sub-step in a frame.
    """

    scene: SceneSample
    options: ScanOptions
    frames: range
    """Frame indices in the sequence."""
    unit_index: int
    unit_rays: UnitRays
    scene_from_sensor: F64
    """(S + substeps_per_frame, 4, 4): one frame beyond the batch, for flow visibility."""
    scene_from_unit: F64
    """The unit's poses at the same sub-steps."""

    @classmethod
    def from_scene(
        cls, scene: SceneSample, *, options: ScanOptions, frames: range, unit_index: int
    ) -> FrameBatch:
        """Compute the sensor's poses over a batch of frames.

        Args:
            scene: The scene.
            options: The dataset's options.
            frames: Frame indices in the sequence.
            unit_index: Index into the sensor's units.

        Returns:
            The batch.
        """
        sensor_rays = scene.layout.sensor_rays
        unit_rays = sensor_rays.units[unit_index]
        substeps = np.arange((len(frames) + 1) * unit_rays.steps_per_frame)
        times = (frames.start + substeps / unit_rays.steps_per_frame) / sensor_rays.sensor.rate
        scene_from_sensor = scene.layout.sensor_path.compute_poses(times)
        return cls(
            scene=scene,
            options=options,
            frames=frames,
            unit_index=unit_index,
            unit_rays=unit_rays,
            scene_from_sensor=scene_from_sensor,
            scene_from_unit=scene_from_sensor @ unit_rays.unit.rig_from_unit,
        )

    @cached_property
    def return_model(self) -> ReturnModel:
        """The constants of the unit's sensor model."""
        settings = self.options.settings
        return create_return_model(self.unit_rays.unit, settings.noise, settings.beam)

    @property
    def substeps_per_frame(self) -> int:
        """The number of casts that make one frame."""
        return self.unit_rays.steps_per_frame

    @property
    def substep_count(self) -> int:
        """S, the number of sub-steps in the batch."""
        return len(self.frames) * self.unit_rays.steps_per_frame

    @property
    def posed_frames(self) -> range:
        """`frames`, and the following ones that flow and sub-steps interpolate towards.

        They are the same for all units, so that one skinning serves them all.
        """
        stop = self.frames.stop
        if self.options.settings.flow == "exact":
            stop += 1
        if self.options.has_point_times:
            stop += 1
        return range(self.frames.start, stop)

    def get_frame_indices(self, substep: I32) -> I32:
        """Return the sequence's frame index for each of the batch's sub-steps in `substep`."""
        # NumPy vectorises integer division only for contiguous input.
        return np.ascontiguousarray(substep) // self.unit_rays.steps_per_frame + self.frames.start

    @property
    def sweep_indices(self) -> I64:
        """(S,) the sweep of the unit's rays that each sub-step casts, modulo their count."""
        first_sweep = (self.scene.layout.first_sweep + self.frames.start) * self.substeps_per_frame
        return first_sweep + np.arange(self.substep_count)

    def create_ray_batch(self) -> RayBatch:
        """Return the unit's sweep and pose at each of the S sub-steps."""
        return RayBatch(
            rays=self.unit_rays.rays,
            sweep_indices=self.sweep_indices,
            unit_from_scene=invert_transform(self.scene_from_unit[: self.substep_count]),
        )

    def create_unordered_rays(self, origins: F32, directions: F32, substep: I32) -> Rays:
        """Group N arbitrary rays into one sweep for each sub-step.

        Args:
            origins: (N, 3) metres.
            directions: (N, 3) unit vectors.
            substep: (N,) each ray's sub-step, ascending.

        Returns:
            Rays with an empty `azimuth`, which tells the caster that they are not sorted by it.
        """
        offset = np.searchsorted(substep, np.arange(self.substep_count + 1, dtype=np.int32))
        return Rays(
            origin=origins,
            direction=directions,
            azimuth=np.empty(0, np.float32),
            offset=offset,
            ring=None,
        )


@dataclass(frozen=True, eq=False)
class Returns:
    """The sensor's measurement of N hits.

    Dropped and cropped rows are only masked, so that the arrays are compacted once.
    """

    hits: Hits
    role: U8
    """(N,) the `ObjectRole` value of the object that was hit."""
    exact_xyz: F32
    """(N, 3) metres in the scene, without noise."""
    direction: F32
    """(N, 3) the ray's unit vector in the scene."""
    range_error: F32
    """(N,) metres along `direction`."""
    is_stray: Bool
    """(N,) whether the return lies in the air behind a body's edge."""
    keep_mask: Bool
    """(N,) whether the return becomes a point."""
    intensity: F32
    """(N,) from 0 to 1."""
    return_index: U8 | None = None
    """(N,) 0 for a beam's first return and 1 for its second; None without dual returns."""
    background_fraction: F32 | None = None
    """(N,) the fraction of the beam that returns from the environment behind the hit, or 0."""


@dataclass(frozen=True, eq=False)
class SelectedReturns:
    """The P rows of `returns` that become points."""

    returns: Returns
    rows: I64
    """(P,) ascending indices into `returns`."""
    substep: I32
    """(P,) in the batch."""

    @cached_property
    def hits(self) -> Hits:
        """The hits of `rows`. They are copied on first use, because plain scans need none."""
        return self.returns.hits.take(self.rows)


@dataclass(frozen=True, eq=False)
class LabelledPoints:
    """P points of one sequence, with the frame and the object of each."""

    points: Points
    frame_index: I32
    """(P,) in the sequence, ascending."""
    object_index: I32
    """(P,) the row in the scene's `ObjectTable`."""


@dataclass(frozen=True, eq=False)
class ObjectScan:
    """The outputs of the stages for one batch, without the points on an environment."""

    batch: FrameBatch
    meshes: list[PosedMesh]
    selection: SelectedReturns
    labelled_points: LabelledPoints


@dataclass(frozen=True, eq=False)
class SceneScan:
    """The output of the pipeline for one scene: P points in T frames."""

    scene: SceneSample
    points: Points
    offset: I64
    """(T + 1,) frame i has the points `offset[i]:offset[i + 1]`."""
    instances: Instances | None = None
    """In a whole sweep, one row for each frame and body, by frame and then by body."""

"""Assembly of the pipeline's output into the sequences that shards store."""

from dataclasses import dataclass, replace

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.config.scan import ScanSettings
from lidarsynth.geometry.transforms import make_transform
from lidarsynth.motion.sources import MotionSource
from lidarsynth.scan.animation import AnimatedBody
from lidarsynth.scan.imu import ImuSignals
from lidarsynth.scan.posing import compute_pose_parameters
from lidarsynth.scan.records import SceneScan
from lidarsynth.scene.sampling import SceneLayout, SceneSample
from lidarsynth.shards.records import Frames, Info, Sequence


@dataclass(frozen=True, eq=False)
class SequenceSpec:
    """A layout, with what a sequence records about its focus body."""

    layout: SceneLayout
    source: MotionSource
    animated_body: AnimatedBody
    times: F64
    """(T,) seconds in the source, including the `LOOK_AHEAD` frames."""
    imu_signals: ImuSignals | None


def assemble_sequence(spec: SequenceSpec, scan: SceneScan, settings: ScanSettings) -> Sequence:
    """Add the per-frame and per-sequence fields to a scene's points.

    Args:
        spec: The sequence that was scanned.
        scan: The pipeline's output for `spec.layout`.
        settings: The scan settings.

    Returns:
        The sequence, whose pose fields describe the scene's focus body.
    """
    frames = _build_frames(spec, scan.scene, settings)
    return Sequence(
        points=scan.points,
        offset=scan.offset,
        frames=frames[: spec.layout.frame_count],
        info=_build_info(spec, scan.scene),
    )


def assemble_scene_sequence(scan: SceneScan, info: Info) -> Sequence:
    """Add the per-frame and per-sequence fields to a scene's whole sweeps.

    Args:
        scan: The pipeline's output for a layout with an environment.
        info: The scene's `source` and `split`. The sensor's and the environment's fields are added.

    Returns:
        The sequence, with one row of `instances` for each frame and person.

    Raises:
        ValueError: The layout of `scan` has no environment.
    """
    layout = scan.scene.layout
    if layout.environment is None:
        raise ValueError("scan.scene.layout.environment is None; use assemble_sequence for a crop.")
    sensor = layout.sensor_rays.sensor
    times = np.arange(layout.frame_count) / sensor.rate
    sensor_pose = layout.sensor_path.compute_poses(times).astype(np.float32)
    environment_from_file = make_transform(np.eye(3), -layout.environment.origin)
    return Sequence(
        points=scan.points,
        offset=scan.offset,
        frames=Frames(time=times, sensor_pose=sensor_pose),
        info=replace(
            info,
            sensor=sensor.name,
            rate=sensor.rate,
            sensor_height=layout.sensor_height,
            environment=layout.environment.name,
            environment_pose=layout.scene_from_environment @ environment_from_file,
        ),
        instances=scan.instances,
        instance_offset=np.arange(layout.frame_count + 1) * len(layout.bodies),
    )


def _build_frames(spec: SequenceSpec, scene: SceneSample, settings: ScanSettings) -> Frames:
    layout = scene.layout
    body = layout.bodies[layout.focus_index]
    joints = scene.bodies[layout.focus_index].joints
    scene_from_motion = body.scene_from_motion[:3, :3]
    pose, translation = compute_pose_parameters(
        body, body.posed_body.rotvecs, scene_from_motion=scene_from_motion, pelvis=joints[:, 0]
    )

    sensor_pose = None
    if settings.has_sensor_poses:
        elapsed_times = spec.times - spec.times[0]
        sensor_pose = layout.sensor_path.compute_poses(elapsed_times).astype(np.float32)
    imu_orientation = imu_acceleration = None
    if spec.imu_signals is not None:
        imu_orientation, imu_acceleration = spec.imu_signals.compute_readings(
            scene_from_motion, settings.noise, body.seed_key
        )
    return Frames(
        time=spec.times,
        sensor_pose=sensor_pose,
        pose=pose,
        trans=translation,
        joints=joints.astype(np.float32),
        imu_orientation=imu_orientation,
        imu_acceleration=imu_acceleration,
    )


def _build_info(spec: SequenceSpec, scene: SceneSample) -> Info:
    source = spec.source
    sensor = scene.layout.sensor_rays.sensor
    return Info(
        source=source.name,
        subject=source.subject,
        split=source.split,
        gender=source.gender,
        body=spec.animated_body.assets.model_file.name,
        sensor=sensor.name,
        action=source.procedural.action if source.procedural else None,
        betas=spec.animated_body.shaped_body.betas,
        rate=sensor.rate,
        source_rate=source.rate,
        source_rate_stored=source.stored_rate,
        sensor_height=scene.layout.sensor_height,
        props=",".join(scene.bodies[scene.layout.focus_index].prop_names),
    )

"""The scan pipeline: the list of stages that turns scene layouts into labelled points."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from lidarsynth.body.model import PosedBody
from lidarsynth.raycast.backend import Backend
from lidarsynth.scan.beam_footprint import widen_meshes
from lidarsynth.scan.casting import cast_rays
from lidarsynth.scan.cropping import crop_points
from lidarsynth.scan.flow import compute_flow
from lidarsynth.scan.labels import compute_labels
from lidarsynth.scan.matched_flow import add_matched_flow
from lidarsynth.scan.posing import pose_bodies
from lidarsynth.scan.records import FrameBatch, LabelledPoints, ObjectScan, ScanOptions, SceneScan
from lidarsynth.scan.sensing import Background, apply_sensor
from lidarsynth.scene.sampling import SceneAssets, SceneLayout, SceneSample, sample_scene
from lidarsynth.shards.records import Points

if TYPE_CHECKING:
    from lidarsynth.scan.environment_returns import EnvironmentScan
    from lidarsynth.scene.environments import Environment

_FRAMES_PER_BATCH = 128
"""Bounds the memory for skinned vertices."""


def run_pipeline(
    layouts: list[SceneLayout], *, options: ScanOptions, assets: SceneAssets, backend: Backend
) -> list[SceneScan]:
    """Scan scenes.

    The crop runs before labels and flow, so that they are computed only for the points that stay.

    Args:
        layouts: The sensor and the bodies of each scene. Consecutive layouts with the same posed
            bodies share their skinning. A layout with an environment gives whole sweeps.
        options: The settings and the point fields.
        assets: The assets that scenes are sampled from.
        backend: The implementation of skinning and casting.

    Returns:
        One scan for each layout, in order.
    """
    settings = options.settings
    scenes = [sample_scene(layout, settings, assets) for layout in layouts]
    crops = [scene for scene in scenes if scene.layout.environment is None]
    results: dict[SceneSample, list[LabelledPoints]] = defaultdict(list)
    for batch in _iterate_batches(crops, options):
        results[batch.scene].append(_scan_objects(batch, backend).labelled_points)
    scans = [
        _merge_batches(scene, results.pop(scene))
        if scene.layout.environment is None
        else _scan_whole_sweeps(scene, scene.layout.environment, options=options, backend=backend)
        for scene in scenes
    ]
    if settings.flow == "matched":
        # Matching pairs points across batches and units, so it needs whole sequences.
        scans = [
            replace(scan, points=add_matched_flow(scan, settings.match_distance, backend))
            for scan in scans
        ]
    return scans


def _scan_objects(
    batch: FrameBatch, backend: Backend, environment_scan: EnvironmentScan | None = None
) -> ObjectScan:
    """Run the stages on the bodies and the other objects in one batch."""
    environment_ranges = environment_scan.ranges if environment_scan else None
    meshes = pose_bodies(batch, backend)
    widened_meshes = widen_meshes(batch, meshes)
    hits = cast_rays(batch, widened_meshes, backend, environment_ranges=environment_ranges)
    background = Background(*environment_scan.get_background(hits)) if environment_scan else None
    returns = apply_sensor(batch, hits, background)
    returns = crop_points(batch, returns)
    points, selection = compute_labels(batch, returns)
    if batch.options.settings.flow == "exact":
        points = compute_flow(batch, points, selection, meshes=meshes, backend=backend)
    return ObjectScan(batch=batch, meshes=meshes, selection=selection, labelled_points=points)


def _scan_whole_sweeps(
    scene: SceneSample, environment: Environment, *, options: ScanOptions, backend: Backend
) -> SceneScan:
    """Scan a scene's objects as in a crop, add its environment's points, and label its people."""
    # Crops do not load these kernels.
    from lidarsynth.scan.environment_returns import EnvironmentCaster
    from lidarsynth.scan.instances import InstanceLabeller
    from lidarsynth.scan.sweep_buffer import SweepBuffer, split_sweep_frames

    unit_indices = range(len(scene.layout.sensor_rays.units))
    casters = [EnvironmentCaster(environment, backend) for _ in unit_indices]
    sweep_buffer = SweepBuffer(scene, backend)
    labeller = InstanceLabeller(scene, backend, has_joint_visibility=options.crop_padding is None)
    for frames in split_sweep_frames(scene):
        object_scans = []
        environment_scans = []
        for unit_index, caster in zip(unit_indices, casters, strict=True):
            batch = FrameBatch.from_scene(
                scene, options=options, frames=frames, unit_index=unit_index
            )
            environment_scan = caster.cast_environment(batch)
            environment_scans.append(environment_scan)
            object_scans.append(_scan_objects(batch, backend, environment_scan))
        sweep_buffer.append_frames(object_scans, environment_scans)
        labeller.label_frames(object_scans)
    points, offset = sweep_buffer.get_points()
    return SceneScan(scene, points, offset, instances=labeller.get_instances())


def _iterate_batches(scenes: list[SceneSample], options: ScanOptions) -> Iterator[FrameBatch]:
    """Yield all batches, with those that share skinned vertices in a row."""
    for (frame_count, _), group in groupby(scenes, _get_skinning_key):
        views = list(group)
        for start in range(0, frame_count, _FRAMES_PER_BATCH):
            frames = range(start, min(start + _FRAMES_PER_BATCH, frame_count))
            for scene in views:
                for unit_index in range(len(scene.layout.sensor_rays.units)):
                    yield FrameBatch.from_scene(
                        scene, options=options, frames=frames, unit_index=unit_index
                    )


def _get_skinning_key(scene: SceneSample) -> tuple[int, list[PosedBody]]:
    return scene.layout.frame_count, [body.posed_body for body in scene.layout.bodies]


def _merge_batches(scene: SceneSample, batches: list[LabelledPoints]) -> SceneScan:
    """Concatenate a scene's points, sorted by frame and then by sensor unit."""
    points = batches[0].points
    frame_index = batches[0].frame_index
    if len(batches) > 1:
        points = Points.concatenate([batch.points for batch in batches])
        frame_index = np.concatenate([batch.frame_index for batch in batches])
    if len(scene.layout.sensor_rays.units) > 1:
        order = np.argsort(frame_index, kind="stable")
        points = points.take(order)
        frame_index = frame_index.take(order)
    offset = np.searchsorted(frame_index, np.arange(scene.layout.frame_count + 1, dtype=np.int32))
    return SceneScan(scene=scene, points=points, offset=offset)

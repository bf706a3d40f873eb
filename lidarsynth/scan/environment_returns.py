"""Casting a unit's sweeps at a scene's environment, and the noise-free returns that result."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lidarsynth.array_types import F32, F64, I32, I64, U8, U16
from lidarsynth.geometry.transforms import invert_transform
from lidarsynth.jit.compile import jit_kernel
from lidarsynth.raycast.backend import Backend, RayBatch
from lidarsynth.raycast.hit_points import compute_hit_points
from lidarsynth.raycast.hits import (
    COSINE,
    FACE,
    INDEX_COLUMN_COUNT,
    RANGE,
    RAY,
    SUBSTEP,
    VALUE_COLUMN_COUNT,
    Hits,
)
from lidarsynth.raycast.static_hits import StaticHits
from lidarsynth.scan.beam_edges import resolve_edges
from lidarsynth.scan.crop_regions import find_points_near_people
from lidarsynth.scan.records import FrameBatch
from lidarsynth.scene.environments import Environment
from lidarsynth.scene.sampling import get_environment_bvh
from lidarsynth.sensor.return_model import evaluate_returns
from lidarsynth.shards.semantic import Semantic


class EnvironmentReturns(NamedTuple):
    """M hits on the environment, with the parameters from which each frame's noise is drawn."""

    ray: I32
    """(M,) index into the unit's rays, ascending within each sweep."""
    xyz: F32
    """(M, 3) metres in the scene, without noise."""
    direction: F32
    """(M, 3) the ray's unit vector in the scene."""
    sigma: F32
    """(M,) the standard deviation of the range, in metres."""
    survival: F32
    """(M,) the probability of a return."""
    intensity: F32
    """(M,) from 0 to 1."""
    semantic: U8
    """(M,) values of `Semantic`."""
    return_index: U8
    """(M,) 1 for the second return of a beam, whose row follows that of the first."""
    ring: U16
    """(M,) or empty, if the unit has no rings."""
    firing_time: F32
    """(M,) seconds from the frame's start; or empty, if the rays have no times of their own."""

    def take_rows(self, rows: I64) -> EnvironmentReturns:
        """Return the hits with these indices. Empty fields stay empty."""
        columns: list[Any] = [array.take(rows, axis=0) if len(array) else array for array in self]
        return EnvironmentReturns(*columns)


@dataclass(frozen=True, eq=False)
class EnvironmentScan:
    """The environment along a unit's N rays, in one batch of frames."""

    batch: FrameBatch
    environment: Environment
    hits: StaticHits
    """(1, N) for a fixed sensor; otherwise (frames, N). Rays that a frame omits are undefined."""
    fixed_returns: tuple[EnvironmentReturns, I64] | None = None
    """For a fixed sensor, the sequence's returns and the (sweeps, 2) row range of each sweep."""

    @property
    def ranges(self) -> F32:
        """Metres from each ray's origin to the environment, in the shape of `hits`."""
        return self.hits.range

    def get_frame_returns(self, frame_in_batch: int) -> tuple[EnvironmentReturns, I64]:
        """Return one frame's returns, and the (sub-steps, 2) start and stop row of each sweep."""
        batch = self.batch
        start = frame_in_batch * batch.substeps_per_frame
        substeps = slice(start, start + batch.substeps_per_frame)
        sweeps = batch.sweep_indices[substeps] % batch.unit_rays.rays.sweep_count
        if self.fixed_returns is None:
            return self.compute_returns(frame_in_batch, sweeps, batch.scene_from_unit[substeps])
        returns, row_ranges = self.fixed_returns
        return returns, row_ranges[sweeps]

    def compute_returns(
        self, hit_row: int, sweeps: I64, scene_from_unit: F64
    ) -> tuple[EnvironmentReturns, I64]:
        """Apply the deterministic part of the sensor model to S sweeps.

        Args:
            hit_row: The row of `hits`.
            sweeps: (S,) indices of sweeps that the row contains.
            scene_from_unit: (S, 4, 4) the unit's pose in each.

        Returns:
            The returns, and the (S, 2) start and stop row of each sweep.
        """
        unit_rays = self.batch.unit_rays
        rays = unit_rays.rays
        indices, values, row_ranges = _compact_hits(
            self.hits.range[hit_row],
            self.hits.face[hit_row],
            self.hits.cosine[hit_row],
            rays.offset,
            sweeps,
        )
        hits = Hits(indices, values)
        model = self.batch.return_model
        reflectivity = self.environment.face_reflectivity.take(hits.face.astype(np.intp))
        edges = resolve_edges(model, unit_rays.beam_grid, hits, reflectivity)
        hits = edges.hits
        xyz, direction = compute_hit_points(hits, rays, scene_from_unit)
        ray, face = hits.ray.astype(np.intp), hits.face.astype(np.intp)
        sigma, survival, intensity = evaluate_returns(
            model, hits.range.copy(), hits.cosine.copy(), edges.reflectivity
        )
        if model.is_dual:
            # Both returns of a beam share a uniform sample, so none is left without its first.
            second_rows = np.flatnonzero(edges.return_index)
            survival[second_rows] = np.minimum(survival[second_rows], survival[second_rows - 1])
            row_offset = hits.substep.copy().searchsorted(np.arange(len(sweeps) + 1))
            row_ranges = np.column_stack([row_offset[:-1], row_offset[1:]])
        semantic = self.environment.face_semantic.take(face)
        semantic[edges.is_stray] = Semantic.NOISE
        firing_time = unit_rays.firing_time
        returns = EnvironmentReturns(
            ray=hits.ray.copy(),
            xyz=xyz,
            direction=direction,
            sigma=sigma,
            survival=survival,
            intensity=intensity,
            semantic=semantic,
            return_index=edges.return_index,
            ring=np.empty(0, np.uint16) if rays.ring is None else rays.ring.take(ray),
            firing_time=np.empty(0, np.float32) if firing_time is None else firing_time.take(ray),
        )
        return returns, row_ranges

    def get_background(self, hits: Hits) -> tuple[F32, F32, F32]:
        """Return the environment's range, cosine and reflectivity along the rays of `hits`."""
        row = 0 if len(self.ranges) == 1 else hits.substep // self.batch.substeps_per_frame
        reflectivity = self.environment.face_reflectivity.take(self.hits.face[row, hits.ray])
        return self.hits.range[row, hits.ray], self.hits.cosine[row, hits.ray], reflectivity


class EnvironmentCaster:
    """Casts one unit's sweeps at one scene's environment: only once, if the sensor is fixed."""

    def __init__(self, environment: Environment, backend: Backend) -> None:
        self._environment = environment
        self._backend = backend
        self._fixed_scan: EnvironmentScan | None = None

    def cast_environment(self, batch: FrameBatch) -> EnvironmentScan:
        """Find the environment along each ray of a batch.

        Args:
            batch: Frames of the same scene and unit as in every other call.

        Returns:
            The hits, without noise.
        """
        if not batch.scene.layout.is_sensor_fixed:
            return self._cast_sweeps(batch, batch.create_ray_batch(), len(batch.frames))
        if self._fixed_scan is None:
            self._fixed_scan = self._cast_sequence(batch)
        return replace(self._fixed_scan, batch=batch)

    def _cast_sequence(self, batch: FrameBatch) -> EnvironmentScan:
        """Cast each distinct sweep that a fixed unit uses in the whole sequence."""
        layout = batch.scene.layout
        rays = batch.unit_rays.rays
        sweep_count = min(layout.frame_count * batch.substeps_per_frame, rays.sweep_count)
        first_sweep = layout.first_sweep * batch.substeps_per_frame
        sweeps = (first_sweep + np.arange(sweep_count)) % rays.sweep_count
        scene_from_unit = batch.scene_from_unit[:1].repeat(sweep_count, axis=0)
        ray_batch = RayBatch(rays, sweeps, invert_transform(scene_from_unit))
        scan = self._cast_sweeps(batch, ray_batch, frame_count=1)
        returns, cast_row_ranges = scan.compute_returns(0, sweeps, scene_from_unit)
        if (padding := batch.options.crop_padding) is not None:
            rows = find_points_near_people(returns.xyz, batch.scene, padding)
            returns = returns.take_rows(rows)
            cast_row_ranges = rows.searchsorted(cast_row_ranges)
        row_ranges = np.zeros((rays.sweep_count, 2), np.int64)
        row_ranges[sweeps] = cast_row_ranges
        return replace(scan, fixed_returns=(returns, row_ranges))

    def _cast_sweeps(
        self, batch: FrameBatch, ray_batch: RayBatch, frame_count: int
    ) -> EnvironmentScan:
        hits = self._backend.cast_static_sweeps(
            get_environment_bvh(self._environment),
            ray_batch,
            scene_from_mesh=batch.scene.layout.scene_from_environment,
            frame_count=frame_count,
        )
        return EnvironmentScan(batch, self._environment, hits)


@jit_kernel
def _compact_hits(
    ranges: F32, faces: I32, cosines: F32, ray_offset: I64, sweeps: I64
) -> tuple[I32, F32, I64]:
    """Return the arrays of `Hits` for the rays of `sweeps` that hit, and each sweep's row range."""
    capacity = 1
    for sweep in sweeps:
        capacity += ray_offset[sweep + 1] - ray_offset[sweep]
    indices = np.empty((capacity, INDEX_COLUMN_COUNT), np.int32)
    values = np.empty((capacity, VALUE_COLUMN_COUNT), np.float32)
    row_ranges = np.empty((len(sweeps), 2), np.int64)
    count = 0
    for substep, sweep in enumerate(sweeps):
        row_ranges[substep, 0] = count
        for signed_ray in range(ray_offset[sweep], ray_offset[sweep + 1]):
            ray, row = np.uint64(signed_ray), np.uint64(count)
            indices[row, SUBSTEP] = substep
            indices[row, RAY] = ray
            indices[row, FACE] = faces[ray]
            values[row, RANGE] = ranges[ray]
            values[row, COSINE] = cosines[ray]
            # Branch-free: the next iteration overwrites a miss.
            count += faces[ray] >= 0
        row_ranges[substep, 1] = count
    return indices[:count], values[:count], row_ranges

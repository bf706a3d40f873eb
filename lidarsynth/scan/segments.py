"""Splitting a clip into segments that each stay within the distance bounds and in view."""

from dataclasses import dataclass

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.config.scan import ScanSettings
from lidarsynth.randomness import create_optional_rng, create_rng
from lidarsynth.scan.animation import PosedClip
from lidarsynth.scene.placement import LineOfSightTest, Placement, SensorPath, sample_placement
from lidarsynth.scene.sampling import PlacedBody, SceneLayout, SeedKey
from lidarsynth.sensor.materials import sample_garment_reflectivity
from lidarsynth.sensor.sensor_rays import SensorRays

_OBJECT_REFLECTIVITY_COUNT = 8
_REFLECTIVITY_RANGE = (0.1, 0.8)


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive frames of one view of a clip that share one placement. It becomes a sequence."""

    start: int
    stop: int
    """Frame indices in the clip; `stop` is exclusive."""
    seed_key: SeedKey
    """The seed of every random choice for this segment."""
    sensor_rays: SensorRays
    sensor_path: SensorPath
    placement: Placement
    first_sweep: int
    """The frame index in a non-repeating pattern at which the sequence starts."""
    garment_reflectivity: F64
    """(4,)."""
    object_reflectivity: F64
    """(8,). Both reflectivities share the placement's generator."""

    def create_layout(self, clip: PosedClip, last_motion_frame: int) -> SceneLayout:
        """Create the layout of this segment's scene, which has one body.

        Args:
            clip: The body and its supports in the segment's frames and the `LOOK_AHEAD` frames.
            last_motion_frame: The last frame that the motion covers, counted from `start`.

        Returns:
            The layout.
        """
        body = PlacedBody(
            seed_key=self.seed_key,
            posed_body=clip.posed_body,
            supports=clip.supports,
            action=clip.action,
            scene_from_motion=self.placement.scene_from_motion,
            garment_reflectivity=self.garment_reflectivity,
        )
        return SceneLayout(
            seed_key=self.seed_key,
            frame_count=self.stop - self.start,
            last_motion_frame=last_motion_frame,
            sensor_rays=self.sensor_rays,
            sensor_path=self.sensor_path,
            sensor_height=self.placement.height,
            first_sweep=self.first_sweep,
            bodies=(body,),
            focus_index=0,
            object_reflectivity=self.object_reflectivity,
        )


@dataclass(frozen=True, eq=False)
class Segmenter:
    """Places one view of one clip, and halves the clip wherever no placement is valid."""

    seed_key: SeedKey
    joints: F64
    """(T, 24, 3) in the motion's frame, with the floor at z = 0."""
    sensor_rays: SensorRays
    settings: ScanSettings
    line_of_sight_test: LineOfSightTest | None
    min_frames: int | None
    """If set, segments that are shorter or out of view are dropped. If None, none is."""

    def split_clip(self) -> list[Segment]:
        """Split the clip.

        Returns:
            Segments in time order, each within `settings.distance` in every frame. Without
            `min_frames`, they cover every frame once.
        """
        return self._split_range(0, len(self.joints))

    def _split_range(self, start: int, stop: int) -> list[Segment]:
        min_frames = self.min_frames or 1
        if stop - start < min_frames:
            return []
        segment = self._sample_segment(start, stop)
        if segment.placement.is_valid:
            return [segment]
        parts = []
        if stop - start > min_frames:
            mid_index = start + max((stop - start) // 2, min_frames)
            parts = self._split_range(start, mid_index) + self._split_range(mid_index, stop)
        if self.min_frames is not None or any(part.placement.is_valid for part in parts):
            return parts
        # No part is in view either, so only the distance bounds justify a split.
        return [segment] if segment.placement.within_distance or not parts else parts

    def _sample_segment(self, start: int, stop: int) -> Segment:
        seed_key = self.seed_key
        if stop - start < len(self.joints):
            seed_key = (*seed_key, start, stop)
        rng = create_rng(*seed_key, "placement")
        first_sweep = int(rng.integers(1 << 20))
        garment_reflectivity = sample_garment_reflectivity(rng)
        object_reflectivity = rng.uniform(*_REFLECTIVITY_RANGE, size=_OBJECT_REFLECTIVITY_COUNT)
        sensor_path = SensorPath.sample(self.settings.mount, rng)
        partial_view_rng = create_optional_rng(self.settings.partial_views, *seed_key, "partial")
        placement = sample_placement(
            self.joints[start:stop],
            sensor_path.compute_poses(np.arange(stop - start) / self.sensor_rays.sensor.rate),
            sensor=self.sensor_rays,
            distance=self.settings.distance or self.sensor_rays.default_distance,
            mount=self.settings.mount,
            line_of_sight_test=self.line_of_sight_test,
            rng=rng,
            prefers_full_view=partial_view_rng is None,
        )
        return Segment(
            start=start,
            stop=stop,
            seed_key=seed_key,
            sensor_rays=self.sensor_rays,
            sensor_path=sensor_path,
            placement=placement,
            first_sweep=first_sweep,
            garment_reflectivity=garment_reflectivity,
            object_reflectivity=object_reflectivity,
        )

"""The scanner, which places clips in scenes, runs the pipeline and returns sequences."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np

from lidarsynth.array_types import F64
from lidarsynth.body.files import ModelFile
from lidarsynth.config.scan import ScanSettings
from lidarsynth.raycast.backend import Backend
from lidarsynth.raycast.cpu_backend import CpuBackend
from lidarsynth.scan.animation import AnimatedBodyCache, BodyKey, PedestrianFactory
from lidarsynth.scan.imu import ImuSignals
from lidarsynth.scan.pipeline import run_pipeline
from lidarsynth.scan.plan import ClipSpec, count_frames
from lidarsynth.scan.records import ScanOptions, SceneScan
from lidarsynth.scan.segments import Segment, Segmenter
from lidarsynth.scan.sequences import SequenceSpec, assemble_sequence
from lidarsynth.scene.mesh_files import read_mesh
from lidarsynth.scene.sampling import LOOK_AHEAD, SceneAssets, SceneLayout, SeedKey
from lidarsynth.scene.static_scene import StaticScene
from lidarsynth.sensor.registry import load_sensor
from lidarsynth.sensor.sensor_rays import SensorRays
from lidarsynth.shards.records import Sequence

_MAX_CACHED_CROWD_MOTIONS = 16
"""A crowd samples its motions at random, whereas single-person clips are sorted by motion."""
_CLIPS_PER_PIPELINE_RUN = 16
"""Clips that are set up in a row, because skinning evicts the set-up code from the CPU cache."""


def load_sensor_rays(
    name: str, *, rate: float | None, columns: int | None, sweep_steps: int, skew_steps: int
) -> SensorRays:
    """Load a sensor as `load_sensor` does, and generate its rays with these sub-step counts."""
    sensor = load_sensor(name, rate=rate, columns=columns)
    return SensorRays.from_sensor(sensor, sweep_steps, skew_steps)


class Scanner:
    """Scans clips with one set of settings, caching its sensors, body models and meshes."""

    def __init__(
        self,
        settings: ScanSettings,
        *,
        body_cache: AnimatedBodyCache | None = None,
        sensor_loader: Callable[..., SensorRays] = load_sensor_rays,
        has_flow_visibility: bool = True,
        crop_padding: float | None = None,
        backend: Backend | None = None,
    ) -> None:
        """Load the sensors and the meshes that `settings` names.

        Args:
            settings: The scan settings.
            body_cache: A cache to share with other scanners; by default a new one.
            sensor_loader: `load_sensor_rays`, or a cache of it to share with other scanners.
            has_flow_visibility: Whether exact flow includes `flow_visible`.
            crop_padding: As in `ScanOptions`.
            backend: The implementation of skinning and casting; by default the CPU's.

        Raises:
            LidarsynthError: If a sensor or a mesh cannot be loaded.
        """
        self.settings = settings
        self.sensors = [
            sensor_loader(
                name,
                rate=settings.rate,
                columns=settings.columns,
                sweep_steps=settings.sweep_steps,
                skew_steps=settings.beam.get_skew_steps(is_whole_sweep=settings.people is not None),
            )
            for name in settings.sensor
        ]
        max_cached_motions = _MAX_CACHED_CROWD_MOTIONS if settings.people else 1
        self.body_cache = body_cache or AnimatedBodyCache(settings, max_cached_motions)
        self._backend = backend or CpuBackend()
        self._options = ScanOptions.from_settings(
            settings, self.sensors, has_flow_visibility, crop_padding=crop_padding
        )
        scene_file = settings.surroundings.scene
        self.assets = SceneAssets(
            prop_meshes={file: read_mesh(file) for file in settings.props.meshes},
            static_scene=StaticScene(scene_file) if scene_file else None,
            pedestrians=PedestrianFactory(self.body_cache),
        )

    @property
    def rates(self) -> list[float]:
        """The frame rate of each sensor, in Hz."""
        return [sensor_rays.sensor.rate for sensor_rays in self.sensors]

    def scan_clips(
        self, clips: list[ClipSpec], models: dict[BodyKey, ModelFile], min_frames: int | None = None
    ) -> list[Sequence]:
        """Scan each view of each clip.

        Args:
            clips: The clips to scan.
            models: The body model for each motion family and gender.
            min_frames: If set, drop the sequences that would be shorter or out of view.

        Returns:
            One sequence for each view, or several if the clip is split to stay within the
            distance bounds and in view. Without `min_frames`, they hold every frame of every view.

        Raises:
            LidarsynthError: If a motion or a body model cannot be read.
        """
        sequences = []
        for clip_group in batched(clips, _CLIPS_PER_PIPELINE_RUN, strict=False):
            specs: list[SequenceSpec] = []
            for clip in clip_group:
                model_file = models[clip.source.family, clip.source.gender]
                specs.extend(self._plan_sequences(clip, model_file, min_frames))
            scans = self.scan_layouts([spec.layout for spec in specs])
            for spec, scan in zip(specs, scans, strict=True):
                sequences.append(assemble_sequence(spec, scan, self.settings))
        return sequences

    def scan_layouts(self, layouts: list[SceneLayout]) -> list[SceneScan]:
        """Run the pipeline with this scanner's settings, and return one scan for each layout."""
        return run_pipeline(
            layouts, options=self._options, assets=self.assets, backend=self._backend
        )

    def _plan_sequences(
        self, clip: ClipSpec, model_file: ModelFile, min_frames: int | None
    ) -> Iterator[SequenceSpec]:
        """Yield the clip's sequences, with the views of one frame range in a row."""
        source = clip.source
        seed_key = (self.settings.seed, source.name, clip.pass_index, clip.start_microseconds)
        rate = self.sensors[clip.sensors[0]].sensor.rate
        clip_times = clip.start + np.arange(clip.frame_count + LOOK_AHEAD) / rate
        animated_body = self.body_cache.get_animated_body(source, model_file, clip.pass_index)
        posed_clip = animated_body.pose_clip(clip_times, self.settings, seed_key)
        segments_by_range = self._split_views(
            clip,
            seed_key=seed_key,
            joints=posed_clip.posed_body.joints[: clip.frame_count],
            min_frames=min_frames,
        )
        for (start, stop), segments in sorted(segments_by_range.items()):
            rows = slice(start, stop + LOOK_AHEAD)
            segment_clip = posed_clip.slice_frames(rows)
            times = clip_times[rows]
            last_motion_frame = count_frames(float(times[0]), source.end, rate) - 1
            imu_signals = None
            if self.settings.imu:
                imu_signals = ImuSignals.from_body(animated_body, segment_clip.posed_body, times)
            for segment in segments:
                yield SequenceSpec(
                    layout=segment.create_layout(segment_clip, last_motion_frame),
                    source=source,
                    animated_body=animated_body,
                    times=times,
                    imu_signals=imu_signals,
                )

    def _split_views(
        self, clip: ClipSpec, *, seed_key: SeedKey, joints: F64, min_frames: int | None
    ) -> dict[tuple[int, int], list[Segment]]:
        """Return the segments of all views, grouped by frame range."""
        static_scene = self.assets.static_scene
        segments = defaultdict(list)
        for view_index, sensor_index in enumerate(clip.sensors, clip.first_view):
            segmenter = Segmenter(
                seed_key=(*seed_key, view_index),
                joints=joints,
                sensor_rays=self.sensors[sensor_index],
                settings=self.settings,
                line_of_sight_test=static_scene.test_line_of_sight if static_scene else None,
                min_frames=min_frames,
            )
            for segment in segmenter.split_clip():
                segments[segment.start, segment.stop].append(segment)
        return segments

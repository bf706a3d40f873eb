"""Random crowd scenes for fresh scans, and their single-person crops."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from lidarsynth.body.files import ModelFile
from lidarsynth.config.crop import Cropping
from lidarsynth.config.environment import EnvironmentFile
from lidarsynth.motion.sources import MotionSource
from lidarsynth.scan.animation import BodyKey
from lidarsynth.scan.crowd_layouts import (
    arrange_crowd,
    create_crowd_layout,
    sample_frame_limit,
)
from lidarsynth.scan.crowd_people import MotionLibrary, PersonSampler
from lidarsynth.scan.crowd_plan import get_max_scene_frames, list_environments
from lidarsynth.scan.crowd_sites import SiteSampler
from lidarsynth.scan.scanner import Scanner
from lidarsynth.scan.sequences import assemble_scene_sequence
from lidarsynth.scene.environments import Environment, create_environment
from lidarsynth.scene.placement import SensorPath
from lidarsynth.shards.crops.scene import BoxPadding, crop_sweeps
from lidarsynth.shards.records import Info, Sequence
from lidarsynth.shards.tracks import find_tracks

_SCENES_PER_ENVIRONMENT = 4
"""Each has a new site and crowd. Generating an environment costs as much as a short scene."""

type _EnvironmentEntry = str | EnvironmentFile


class SceneSampler:
    """Scans the random scenes of one stream, reusing each generated environment several times."""

    def __init__(self, min_frames: int, rng: np.random.Generator) -> None:
        """Start with no cached environment.

        Args:
            min_frames: The minimum length of a scene.
            rng: The stream's generator.
        """
        self._min_frames = min_frames
        self._rng = rng
        self._environments: dict[_EnvironmentEntry, Environment] = {}
        self._use_counts: Counter[_EnvironmentEntry] = Counter()

    def scan_scene(
        self,
        scanner: Scanner,
        models: dict[BodyKey, ModelFile],
        sample_source: Callable[[], MotionSource],
    ) -> Sequence | None:
        """Sample a sensor, an environment and a crowd, and scan their whole sweeps.

        Args:
            scanner: A scanner whose settings have `people`.
            models: The body model for each motion family and gender.
            sample_source: Samples a motion of the stream's split.

        Returns:
            The scene, whose people are of one split. None if the crowd did not fit, or the motions
            or the sensor's route allow fewer than `min_frames` frames.

        Raises:
            LidarsynthError: A motion, a body model or an environment's mesh cannot be read.
        """
        rng = self._rng
        settings = scanner.settings
        min_count, max_count = settings.people or (0, 0)
        person_count = int(rng.integers(min_count, max_count + 1))
        sensor_rays = scanner.sensors[rng.integers(len(scanner.sensors))]
        split, sources = _sample_crowd_sources(sample_source, person_count)
        library = MotionLibrary.from_sources(sources, models, settings)
        entries = list_environments(settings)
        environment = self._get_environment(entries[rng.integers(len(entries))])
        site_sampler = SiteSampler(environment, sensor_rays, settings)
        path = SensorPath.sample(settings.mount, rng)
        frame_count = sample_frame_limit(
            site_sampler,
            library,
            split=split,
            person_count=person_count,
            speed=path.speed,
            max_frames=get_max_scene_frames(settings, sensor_rays, person_count),
            rng=rng,
        )
        if frame_count < self._min_frames:
            return None
        source = PersonSampler(
            scanner, library, split=split, rate=sensor_rays.sensor.rate, frame_count=frame_count
        )
        occupancy = arrange_crowd(
            site_sampler,
            source,
            path=path,
            person_count=person_count,
            action_mix=library.action_mix,
            rng=rng,
        )
        if occupancy is None:
            return None
        name = f"scene/fresh/{rng.integers(1 << 62):016x}"
        layout = create_crowd_layout(occupancy, (settings.seed, name), rng)
        (scan,) = scanner.scan_layouts([layout])
        return assemble_scene_sequence(scan, Info(source=name, split=split))

    def _get_environment(self, entry: _EnvironmentEntry) -> Environment:
        if self._use_counts[entry] % _SCENES_PER_ENVIRONMENT == 0:
            seed_key = ("fresh", int(self._rng.integers(1 << 62)))
            self._environments[entry] = create_environment(entry, seed_key)
        self._use_counts[entry] += 1
        return self._environments[entry]


def crop_people(scene: Sequence, cropping: Cropping, noise_label: int) -> list[Sequence]:
    """Crop each person's track from a scene, as the `crop` command does with seed 0.

    Args:
        scene: Whole sweeps, with `instances`.
        cropping: The padding of the boxes, and the minimum number of points.
        noise_label: The part label of the neighbours' points.

    Returns:
        One sequence for each person who has `cropping.min_points` points in some frame.
    """
    instances = scene.instances
    if instances is None or scene.instance_offset is None:
        return []
    point_counts = np.asarray(instances.point_count)
    tracks = [
        track
        for track in find_tracks(instances, scene.instance_offset, scene.info)
        if point_counts[track.rows].max() >= cropping.min_points
    ]
    if not tracks:
        return []
    padding = BoxPadding(margin=cropping.margin, jitter=cropping.jitter, seed=0)
    return crop_sweeps(
        (scene.slice_frames(index, index + 1) for index in range(len(scene))),
        instances,
        tracks=tracks,
        boxes=padding.pad_boxes(np.asarray(instances.box), scene.info.source),
        noise_label=noise_label,
    )


def _sample_crowd_sources(
    sample_source: Callable[[], MotionSource], person_count: int
) -> tuple[str, list[MotionSource]]:
    """Return a split, and a recorded motion of it for each person; none for built-in motions."""
    first_source = sample_source()
    if first_source.procedural:
        return first_source.split, []
    sources = [first_source]
    while len(sources) < person_count:
        source = sample_source()
        if source.split == first_source.split:
            sources.append(source)
    return first_source.split, sources

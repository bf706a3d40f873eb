"""Turning a planned scene into layouts: a sensor and a crowd in an environment."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from lidarsynth.errors import LidarsynthError
from lidarsynth.geometry.transforms import invert_transform
from lidarsynth.randomness import create_rng
from lidarsynth.scan.crowd_capacity import Fallbacks
from lidarsynth.scan.crowd_people import MotionLibrary, PersonSampler
from lidarsynth.scan.crowd_plan import SceneSpec
from lidarsynth.scan.crowd_sites import SiteSampler
from lidarsynth.scan.scanner import Scanner
from lidarsynth.scene.crowd.action_mix import ActionMix
from lidarsynth.scene.crowd.arrangement import CrowdArranger
from lidarsynth.scene.crowd.occupancy import Occupancy
from lidarsynth.scene.crowd.site import Site
from lidarsynth.scene.crowd.slots import Slots
from lidarsynth.scene.environments import create_environment
from lidarsynth.scene.placement import SensorPath
from lidarsynth.scene.sampling import LOOK_AHEAD, SceneLayout, SeedKey

_MIN_PLACED_FRACTION = 0.8
"""Of a scene's sampled count. An arrangement with fewer people is rejected."""
_OBJECT_REFLECTIVITY_COUNT = 61
_OBJECT_REFLECTIVITY_RANGE = (0.1, 0.8)


class LayoutSampler:
    """Samples the sequences of one planned scene."""

    def __init__(
        self, spec: SceneSpec, *, scanner: Scanner, library: MotionLibrary, fallbacks: Fallbacks
    ) -> None:
        """Create the scene's environment.

        Args:
            spec: The scene.
            scanner: A scanner whose settings have `people`.
            library: The motions and the body models.
            fallbacks: The result of `find_fallbacks`.
        """
        self._spec = spec
        self._scanner = scanner
        self._library = library
        self._settings = scanner.settings
        self._fallback = fallbacks[spec.environment_index, spec.sensor_index]
        self._sensor_rays = scanner.sensors[spec.sensor_index]
        self._name = f"scene/{self._settings.seed}/{spec.index:06d}"
        self._seed_key = (self._settings.seed, self._name)
        environment = create_environment(self._fallback.environment, self._seed_key)
        self._site_sampler = SiteSampler(environment, self._sensor_rays, self._settings)

    def sample_layouts(self) -> Iterator[tuple[str, SceneLayout]]:
        """Sample the scene's sequences.

        There are several if the recorded motions are shorter than the scene, if the sensor would
        leave the people behind, or if the crowd fits only for a shorter time.

        Yields:
            Each sequence's unique name and its layout, with a count within `people`. They have
            the scene's frames in total. The name up to any "#" seeds the environment.

        Raises:
            LidarsynthError: A motion or a body model cannot be read.
        """
        spec = self._spec
        start = 0
        max_frames = spec.frame_count
        while start < spec.frame_count:
            # The mount has its own generator, so that a retry does not favour fixed sensors.
            path = SensorPath.sample(self._settings.mount, create_rng(*self._seed_key, start))
            seed_key = (*self._seed_key, start, max_frames)
            rng = create_rng(*seed_key, "layout")
            frame_limit = sample_frame_limit(
                self._site_sampler,
                self._library,
                split=spec.split,
                person_count=spec.person_count,
                speed=path.speed,
                max_frames=max_frames,
                rng=rng,
            )
            source = PersonSampler(
                self._scanner,
                self._library,
                split=spec.split,
                rate=self._sensor_rays.sensor.rate,
                frame_count=_divide_evenly(spec.frame_count - start, frame_limit),
            )
            name = f"{self._name}#{start}" if start else self._name
            occupancy = arrange_crowd(
                self._site_sampler,
                source,
                path=path,
                person_count=spec.person_count,
                action_mix=self._library.action_mix,
                rng=rng,
            )
            if occupancy is None and not path.speed:
                occupancy = self._fill_own_slots(source, rng)
            if occupancy is None and source.frame_count == 1:
                name = f"{self._fallback.name}#{spec.index}-{start}"
                occupancy = self._fill_fallback_slots(source, rng)
            if occupancy is None:
                max_frames = source.frame_count // 2
            else:
                yield name, create_crowd_layout(occupancy, seed_key, rng)
                start += source.frame_count

    def _fill_own_slots(self, source: PersonSampler, rng: np.random.Generator) -> Occupancy | None:
        """Return the crowd in slots of this scene's environment, or None if it does not fit."""
        site = None
        with suppress(LidarsynthError):
            site = self._site_sampler.sample_fixed_site(source.frame_count, rng)
        return self._fill_slots(site, source, rng) if site else None

    def _fill_fallback_slots(self, source: PersonSampler, rng: np.random.Generator) -> Occupancy:
        site = self._fallback.create_site(self._settings, self._sensor_rays, source.frame_count)
        occupancy = self._fill_slots(site, source, rng)
        if occupancy is None:
            raise LidarsynthError(
                f"{site.environment.name}: the poses of split {self._spec.split} are too wide or "
                f"too tall to place {self._spec.person_count} people. Lower --people, or give "
                "other motions."
            )
        return occupancy

    def _fill_slots(
        self, site: Site, source: PersonSampler, rng: np.random.Generator
    ) -> Occupancy | None:
        count = self._spec.person_count
        slots = Slots.from_site(site, self._fallback.slot_radius)
        if len(slots.centres) < count:
            return None
        occupancy = slots.fill_slots(
            site, count, source=source, action_mix=self._library.action_mix, rng=rng
        )
        return occupancy if len(occupancy) == count else None


def sample_frame_limit(
    site_sampler: SiteSampler,
    library: MotionLibrary,
    *,
    split: str,
    person_count: int,
    speed: float,
    max_frames: int,
    rng: np.random.Generator,
) -> int:
    """Sample a length that the motions can fill, and in which the sensor stays near the crowd.

    Args:
        site_sampler: The sensor and its distance bounds.
        library: The motions.
        split: The split of every subject.
        person_count: The size of the crowd.
        speed: The sensor's speed in metres per second.
        max_frames: The upper bound of the result.
        rng: The generator.

    Returns:
        The maximum number of frames.
    """
    if not person_count:
        return max_frames
    rate = site_sampler.sensor_rays.sensor.rate
    motion_limit = library.sample_frame_limit(split, person_count, rate=rate, rng=rng)
    travel_limit = site_sampler.get_frame_limit(speed)
    return min(max_frames, motion_limit or max_frames, travel_limit or max_frames)


def arrange_crowd(
    site_sampler: SiteSampler,
    source: PersonSampler,
    *,
    path: SensorPath,
    person_count: int,
    action_mix: ActionMix,
    rng: np.random.Generator,
) -> Occupancy | None:
    """Sample a site, and place people at random around it.

    Args:
        site_sampler: The environment, the sensor and the settings.
        source: The generator of people.
        path: The sensor's speed and tilt.
        person_count: The requested size of the crowd.
        action_mix: The distribution of actions.
        rng: The generator.

    Returns:
        An arrangement with enough people, or None if none is found.
    """
    min_count, _ = site_sampler.settings.people or (0, 0)
    for is_dense in (False, True):
        try:
            site, positions = site_sampler.select_site(
                path, frame_count=source.frame_count, person_count=person_count, rng=rng
            )
        except LidarsynthError:
            # This variant of the environment has too low a ceiling for the sensor.
            return None
        if is_dense:
            action_mix = action_mix.favour_standing()
        else:
            positions = site.thin_occluded_positions(positions)
        arranger = CrowdArranger(site, positions, source=source, action_mix=action_mix, rng=rng)
        occupancy = arranger.arrange_people(person_count)
        if len(occupancy) >= max(min_count, _MIN_PLACED_FRACTION * person_count):
            return occupancy
    return None


def _divide_evenly(frame_count: int, max_frames: int) -> int:
    """Return the length of the fewest nearly equal parts that have at most `max_frames` frames."""
    part_count = -(-frame_count // max_frames)
    return -(-frame_count // part_count)


def create_crowd_layout(
    occupancy: Occupancy, seed_key: SeedKey, rng: np.random.Generator
) -> SceneLayout:
    """Create the layout of an arranged crowd, sampling its reflectivities and first sweep."""
    site = occupancy.site
    return SceneLayout(
        seed_key=seed_key,
        frame_count=site.frame_count,
        last_motion_frame=site.frame_count + LOOK_AHEAD - 1,
        sensor_rays=site.sensor_rays,
        sensor_path=site.track,
        sensor_height=site.sensor_height,
        first_sweep=int(rng.integers(1 << 20)),
        bodies=occupancy.get_bodies(rng),
        focus_index=0,
        object_reflectivity=rng.uniform(*_OBJECT_REFLECTIVITY_RANGE, _OBJECT_REFLECTIVITY_COUNT),
        environment=site.environment,
        scene_from_environment=invert_transform(site.environment_from_scene),
    )

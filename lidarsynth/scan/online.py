"""An endless stream of scans, each with a new body and placement, that is not written to disk."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from lidarsynth.body.files import ModelFile
from lidarsynth.config.crop import DEFAULT_CROPPING, Cropping
from lidarsynth.config.scan import ScanSettings
from lidarsynth.errors import LidarsynthError
from lidarsynth.motion.index_cache import compute_index_key
from lidarsynth.motion.sources import MotionSource, get_builtin_actions
from lidarsynth.randomness import create_rng
from lidarsynth.scan.animation import AnimatedBodyCache, BodyKey, select_models
from lidarsynth.scan.checks import check_sensor_coverage
from lidarsynth.scan.online_motions import (
    POOL_SIZE,
    SourcePool,
    SourcesBySplit,
    index_sources,
    sample_builtin_source,
)
from lidarsynth.scan.online_scenes import SceneSampler, crop_people
from lidarsynth.scan.plan import BUILTIN_BODY_KEYS, get_builtin_duration, sample_clip
from lidarsynth.scan.scanner import Scanner, load_sensor_rays
from lidarsynth.shards.records import Sequence

log = logging.getLogger(__name__)
_CLIPS_PER_BODY = 3
"""Creating a body costs as much as scanning several frames, so each is used for several clips."""
_MAX_CACHED_MOTIONS = 2 * POOL_SIZE
_MAX_FAILED_BODIES = 1000
_MAX_FAILED_SCENES = 100
"""Consecutive bodies, or scenes of one entry, that give no sequence before the stream fails."""


@dataclass(frozen=True)
class MixEntry:
    """One entry of `mix`."""

    share: float
    """The relative frequency with which the stream takes sequences from this entry."""
    settings: ScanSettings
    cropping: Cropping = DEFAULT_CROPPING
    """Applies to the scenes of settings with `people`."""


@dataclass(frozen=True, eq=False)
class _MixtureComponent:
    entry: MixEntry
    index_key: str
    """Equal for components that have the same motion files."""
    sources: SourcesBySplit
    """Empty for the built-in motions."""
    models: dict[BodyKey, ModelFile]


class OnlineScanner:
    """Scans from a weighted mixture of settings. It can be pickled."""

    def __init__(
        self, entries: list[MixEntry], min_frames: int, *, whole_sweeps: bool = False
    ) -> None:
        """Index the motions, and load the sensors.

        Args:
            entries: The components of the mixture.
            min_frames: The minimum length of a sequence. Shorter ones are never yielded.
            whole_sweeps: Whether to yield scenes instead of the crops of their people.

        Raises:
            LidarsynthError: If an input is an archive or unreadable, the entries have different
                `parts`, an entry lacks the `people` that `whole_sweeps` requires, or a sensor
                cannot see people at the configured distance.
        """
        for entry in entries:
            _check_entry(entry.settings, whole_sweeps)
        weights = [entry.share for entry in entries]
        self._probabilities = np.array(weights) / sum(weights)
        self._min_frames = min_frames
        self._whole_sweeps = whole_sweeps
        self._components = _create_components(entries)
        self._scanners: list[Scanner] = []
        part_name_sets = {entry.settings.part_names for entry in entries}
        if len(part_name_sets) > 1:
            raise LidarsynthError(
                "The fresh scans have different parts. Set the same `parts` in every `mix` entry."
            )
        self.part_names = part_name_sets.pop()
        has_motion_files = any(component.sources for component in self._components)
        actions = {
            action for entry in entries for action in get_builtin_actions(entry.settings.actions)
        }
        self.actions = () if has_motion_files else tuple(sorted(actions))
        """The action names, if every sequence has an action; otherwise empty."""
        self._has_sensor_poses = any(entry.settings.has_sensor_poses for entry in entries)
        for scanner in self._get_scanners():
            check_sensor_coverage(scanner)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_scanners": []}

    @property
    def has_builtin_motions(self) -> bool:
        """Whether any component samples the built-in motions."""
        return any(not component.sources for component in self._components)

    def list_models(self) -> list[ModelFile]:
        """Return the body models of all components."""
        return [model for component in self._components for model in component.models.values()]

    def list_sources(self, split: str) -> list[MotionSource]:
        """Return the motion files that `iterate_sequences` samples for `split`."""
        indices = {component.index_key: component.sources for component in self._components}
        return [source for sources in indices.values() for source in sources.get(split, [])]

    def iterate_sequences(
        self, split: str, stream_index: int, clips_per_body: int = _CLIPS_PER_BODY
    ) -> Iterator[Sequence]:
        """Scan sequences endlessly.

        Each step samples an entry by its share, and yields `clips_per_body` times `views`
        sequences: the views of one body's clips, or the next crops of the entry's scenes. With
        `whole_sweeps`, a step yields one scene.

        Args:
            split: The subjects to scan: "train", "val", "test" or "all".
            stream_index: The seed of the stream.
            clips_per_body: The number of clips that are sampled for each body.

        Yields:
            Sequences of at least `min_frames` frames.

        Raises:
            LidarsynthError: If `split` has no motion, none gives `min_frames` frames in view, or
                a crowd does not fit its environments.
        """
        rng = create_rng("fresh", split, stream_index)
        scanners = self._get_scanners()
        source_samplers = self._create_source_samplers(split, rng)
        scene_sampler = SceneSampler(self._min_frames, rng)
        crowd_streams = {
            index: self._iterate_crowd_sequences(index, scene_sampler, source_samplers[index])
            for index, scanner in enumerate(scanners)
            if scanner.settings.people
        }
        failed_attempts = 0
        while failed_attempts < _MAX_FAILED_BODIES:
            index = int(rng.choice(len(scanners), p=self._probabilities))
            if index in crowd_streams:
                count = 1 if self._whole_sweeps else clips_per_body * scanners[index].settings.views
                sequences = list(islice(crowd_streams[index], count))
            else:
                source = source_samplers[index]()
                sequences = self._scan_body(index, source, clip_count=clips_per_body, rng=rng)
            failed_attempts = 0 if sequences else failed_attempts + 1
            yield from map(_add_sensor_poses, sequences) if self._has_sensor_poses else sequences
        raise LidarsynthError(
            f"No motion gives {self._min_frames} frames in a row within `distance` and in the "
            "sensor's field of view. Raise clip_frames, widen distance, or request fewer frames."
        )

    def _create_source_samplers(
        self, split: str, rng: np.random.Generator
    ) -> list[Callable[[], MotionSource]]:
        """Return a function for each component. Those with the same files share one pool."""
        pools: dict[str, SourcePool] = {}
        samplers: list[Callable[[], MotionSource]] = []
        for component, scanner in zip(self._components, self._get_scanners(), strict=True):
            if not component.sources:
                settings = scanner.settings
                duration = get_builtin_duration(scanner.rates, settings)
                samplers.append(
                    partial(sample_builtin_source, settings, split, duration=duration, rng=rng)
                )
                continue
            if not component.sources[split]:
                raise LidarsynthError(f"No motion is in split {split!r}. Choose another split.")
            if component.index_key not in pools:
                pools[component.index_key] = SourcePool(component.sources[split])
            samplers.append(partial(pools[component.index_key].sample_source, rng))
        return samplers

    def _scan_body(
        self, index: int, source: MotionSource, *, clip_count: int, rng: np.random.Generator
    ) -> list[Sequence]:
        """Scan `clip_count` clips of one new body with the component at `index`."""
        scanner = self._get_scanners()[index]
        pass_index = int(rng.integers(1 << 62))
        # Clips with the same start would give the same scan.
        clips_by_start = {}
        for _ in range(clip_count):
            clip = sample_clip(
                source, pass_index, rates=scanner.rates, settings=scanner.settings, rng=rng
            )
            if clip.frame_count >= self._min_frames:
                clips_by_start[clip.start_microseconds] = clip
        return scanner.scan_clips(
            list(clips_by_start.values()), self._components[index].models, self._min_frames
        )

    def _iterate_crowd_sequences(
        self, index: int, scene_sampler: SceneSampler, sample_source: Callable[[], MotionSource]
    ) -> Iterator[Sequence]:
        """Yield the scenes of the component at `index`, or their crops."""
        component = self._components[index]
        scanner = self._get_scanners()[index]
        failed_attempts = 0
        while failed_attempts < _MAX_FAILED_SCENES:
            scene = scene_sampler.scan_scene(scanner, component.models, sample_source)
            if scene is None:
                sequences = []
            elif self._whole_sweeps:
                sequences = [scene]
            else:
                sequences = crop_people(scene, component.entry.cropping, len(self.part_names) - 1)
            failed_attempts = 0 if sequences else failed_attempts + 1
            yield from sequences
        min_count, max_count = scanner.settings.people or (0, 0)
        raise LidarsynthError(
            f"None of {_MAX_FAILED_SCENES} scenes had {min_count} to {max_count} people in view "
            f"for {self._min_frames} frames. Lower people or crop.min_points, raise clip_frames, "
            "widen distance, or choose another environment."
        )

    def _get_scanners(self) -> list[Scanner]:
        """Return each component's scanner, creating them on first use in this process."""
        if not self._scanners:
            body_caches: dict[tuple[float, int], AnimatedBodyCache] = {}
            sensor_loader = cache(load_sensor_rays)
            for component in self._components:
                settings = component.entry.settings
                cache_key = (settings.children, settings.seed)
                if cache_key not in body_caches:
                    body_caches[cache_key] = AnimatedBodyCache(settings, _MAX_CACHED_MOTIONS)
                scanner = Scanner(
                    settings,
                    body_cache=body_caches[cache_key],
                    sensor_loader=sensor_loader,
                    has_flow_visibility=False,
                    crop_padding=None
                    if self._whole_sweeps
                    else component.entry.cropping.max_padding,
                )
                self._scanners.append(scanner)
        return self._scanners


def _check_entry(settings: ScanSettings, whole_sweeps: bool) -> None:
    if whole_sweeps and settings.people is None:
        raise LidarsynthError(
            "Whole sweeps need `people` in every `mix` entry of the fresh scans. Add it, such as "
            "`people: [5, 20]`."
        )
    if settings.people and not whole_sweeps:
        if not settings.people[1]:
            raise LidarsynthError("Scenes with `people: 0` have nobody to crop. Raise people.")
        # Here `views` only scales the number of crops in a step.
        settings = settings.model_copy(update={"views": 1})
    settings.check_combination()


def _create_components(entries: list[MixEntry]) -> list[_MixtureComponent]:
    """Index each distinct set of motion files once, and log each model substitution once."""
    source_cache: dict[str, SourcesBySplit] = {}
    components = []
    notes = []
    for entry in entries:
        index_key = compute_index_key(entry.settings)
        if index_key not in source_cache:
            source_cache[index_key] = index_sources(entry.settings)
        sources = source_cache[index_key]
        body_keys = dict.fromkeys(
            (source.family, source.gender) for split in sources.values() for source in split
        )
        models, model_notes = select_models(entry.settings, list(body_keys) or BUILTIN_BODY_KEYS)
        components.append(_MixtureComponent(entry, index_key, sources, models))
        notes += model_notes
    for note in dict.fromkeys(notes):
        log.warning("%s", note)
    return components


def _add_sensor_poses(sequence: Sequence) -> Sequence:
    """Give a fixed, level sensor the identity pose, so that all entries have the same fields."""
    if sequence.frames.sensor_pose is not None:
        return sequence
    sensor_pose = np.tile(np.eye(4, dtype=np.float32), (len(sequence), 1, 1))
    return replace(sequence, frames=replace(sequence.frames, sensor_pose=sensor_pose))

"""Planning the sequences of a scene dataset, and which shard each goes into."""

from dataclasses import dataclass

from lidarsynth.config.environment import ENVIRONMENT_NAMES, EnvironmentFile
from lidarsynth.config.scan import ScanSettings
from lidarsynth.randomness import create_rng
from lidarsynth.sensor.sensor_rays import SensorRays

SPLITS = ("train", "val", "test")
_SPLIT_CYCLE = (*SPLITS, *["train"] * 7)
"""The splits of consecutive sequences, so that any three sequences from the first have all."""
_DEFAULT_FRAME_COUNT = 1000
_DEFAULT_MAX_RAYS = 1 << 26
"""Limits the default dataset to 3 GB with flow."""
_MAX_SEQUENCE_RAYS = 64 * 128 * 2048
"""Bounds a worker's memory: 64 sweeps of `ideal-128`. It is the same with and without flow."""
_MAX_SEQUENCE_ROWS = 16_384
"""Bounds the product of frames and people, and thereby the memory for skeletons."""
_MAX_SEQUENCE_SECONDS = 120.0
_MAX_SHARD_RAYS = 8_000_000
_MAX_SHARD_ROWS = 4096
"""A shard takes further sequences until it would exceed one of these two limits."""
_BYTES_PER_POINT = 29
_BYTES_PER_ROW = 1000
"""A person's row in `instances`."""


@dataclass(frozen=True, slots=True)
class SceneSpec:
    """A range of sweeps in one environment. It becomes one sequence, or several shorter ones."""

    index: int
    """The position in the plan, which seeds everything else."""
    split: str
    frame_count: int
    person_count: int
    environment_index: int
    """Index into `list_environments`."""
    sensor_index: int


def list_environments(settings: ScanSettings) -> tuple[str | EnvironmentFile, ...]:
    """Return the environments of `settings`; by default, all the built-in ones."""
    return settings.environment or ENVIRONMENT_NAMES


def count_rays(sensor_rays: SensorRays) -> int:
    """Return the mean number of rays in one frame of a sensor."""
    return round(
        sum(unit.steps_per_frame * unit.coverage.rays_per_sweep for unit in sensor_rays.units)
    )


def get_frame_count(settings: ScanSettings, sensors: list[SensorRays]) -> int:
    """Return `settings.frames`; by default 1,000, or fewer if the sweeps are large."""
    max_ray_count = max(map(count_rays, sensors))
    return settings.frames or min(_DEFAULT_FRAME_COUNT, max(_DEFAULT_MAX_RAYS // max_ray_count, 3))


def estimate_dataset_bytes(settings: ScanSettings, sensors: list[SensorRays]) -> int:
    """Estimate the size of a scene dataset, assuming that every ray returns, as it does indoors."""
    point_bytes = _BYTES_PER_POINT
    if settings.flow != "none":
        point_bytes += 14
    if settings.faces:
        point_bytes += 12
    mean_ray_count = sum(map(count_rays, sensors)) / len(sensors)
    if settings.beam.returns == "dual":
        mean_ray_count *= 1.1
    row_bytes = _BYTES_PER_ROW * (settings.people or (0, 0))[1]
    return int(get_frame_count(settings, sensors) * (mean_ray_count * point_bytes + row_bytes))


def get_max_scene_frames(settings: ScanSettings, sensor_rays: SensorRays, person_count: int) -> int:
    """Return `settings.clip_frames`, reduced to the memory limits of one sequence; at least 1."""
    returns_per_ray = 2 if settings.beam.returns == "dual" else 1
    max_frames = min(
        settings.clip_frames,
        _MAX_SEQUENCE_RAYS // (returns_per_ray * count_rays(sensor_rays)),
        _MAX_SEQUENCE_ROWS // max(person_count, 1),
        int(_MAX_SEQUENCE_SECONDS * sensor_rays.sensor.rate),
    )
    return max(max_frames, 1)


def plan_scenes(
    settings: ScanSettings, sensors: list[SensorRays], splits: tuple[str, ...]
) -> list[SceneSpec]:
    """Plan exactly `get_frame_count` sweeps.

    Args:
        settings: Settings with `people`.
        sensors: The rays of each of `settings.sensor`.
        splits: The splits that have subjects.

    Returns:
        The scenes. Each block of as many scenes as there are environments has every environment,
        and likewise for sensors.
    """
    min_count, max_count = settings.people or (0, 0)
    environment_count = len(list_environments(settings))
    remaining_frames = get_frame_count(settings, sensors)
    # The default dataset has enough sequences for every split.
    max_clip_frames = settings.frames or remaining_frames // len(SPLITS)
    split_cycle = [split for split in _SPLIT_CYCLE if split in splits]
    specs: list[SceneSpec] = []
    while remaining_frames:
        index = len(specs)
        rng = create_rng(settings.seed, "scene", index, "plan")
        person_count = int(rng.integers(min_count, max_count + 1))
        sensor_index = _sample_stratified(index, len(sensors), (settings.seed, "sensors"))
        max_frames = get_max_scene_frames(settings, sensors[sensor_index], person_count)
        spec = SceneSpec(
            index=index,
            split=split_cycle[index % len(split_cycle)],
            frame_count=min(max_frames, max_clip_frames, remaining_frames),
            person_count=person_count,
            environment_index=_sample_stratified(
                index, environment_count, (settings.seed, "environments")
            ),
            sensor_index=sensor_index,
        )
        specs.append(spec)
        remaining_frames -= spec.frame_count
    return specs


def assign_scene_shards(specs: list[SceneSpec], sensors: list[SensorRays]) -> list[list[SceneSpec]]:
    """Group consecutive scenes into shards. A large scene is alone in its shard.

    Args:
        specs: The plan.
        sensors: The sensors that `specs` index.

    Returns:
        The scenes of each shard.
    """
    shards: list[list[SceneSpec]] = []
    load = 0.0
    for spec in specs:
        ray_load = count_rays(sensors[spec.sensor_index]) / _MAX_SHARD_RAYS
        spec_load = spec.frame_count * max(ray_load, spec.person_count / _MAX_SHARD_ROWS)
        if not shards or load + spec_load > 1:
            shards.append([])
            load = 0.0
        shards[-1].append(spec)
        load += spec_load
    return shards


def _sample_stratified(index: int, count: int, seed_key: tuple[int, str]) -> int:
    """Return element `index` of a sequence of random permutations of `range(count)`."""
    block_index, offset = divmod(index, count)
    return int(create_rng(*seed_key, block_index).permutation(count)[offset])

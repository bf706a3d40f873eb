"""The scan job: find the motion files, check them against any existing output, and plan."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lidarsynth.body.files import ModelFile
from lidarsynth.config.environment import EnvironmentFile
from lidarsynth.config.scan import ScanSettings
from lidarsynth.errors import InvalidFileError, LidarsynthError
from lidarsynth.io.archives import is_archive
from lidarsynth.io.checks import compute_file_checksum
from lidarsynth.jobs.driver import Job, run_job
from lidarsynth.jobs.executor import TaskExecutor
from lidarsynth.jobs.runner import OUTPUT_CONFLICT_HINT, JobRunner, Plan, compute_digest
from lidarsynth.jobs.worker_state import WorkerState
from lidarsynth.motion.catalog import build_catalog
from lidarsynth.motion.discovery import (
    Listing,
    extract_motion_archive,
    find_motion_files,
    list_roots,
    merge_listings,
)
from lidarsynth.motion.sources import MotionSource
from lidarsynth.scan.animation import BodyKey, select_models
from lidarsynth.scan.checks import check_has_points, check_sensor_coverage
from lidarsynth.scan.crowd_plan import estimate_dataset_bytes
from lidarsynth.scan.origin import (
    apply_original_roots,
    describe_changed_source,
    find_moved_settings,
)
from lidarsynth.scan.plan import BUILTIN_BODY_KEYS, ClipSpec, assign_shards, plan_clips
from lidarsynth.scan.scanner import Scanner
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.manifest import MANIFEST_NAME, Manifest, SkippedInput, log_skipped
from lidarsynth.shards.records import Sequence

log = logging.getLogger(__name__)
_BODY_AREA = 0.55
"""The area that a person presents to a sensor, in square metres."""
_FILES_PER_TASK = 16
"""Enough files in a checksum task that sending it costs little. It is part of the digest."""
_LABEL_SETTINGS = frozenset({"flow", "match_distance", "faces", "intensity", "imu"})
"""The settings that add fields to a scan without changing its points."""


def run_scan(
    settings: ScanSettings,
    output_directory: Path,
    *,
    command: str,
    reference_dataset: Path | None,
    executor: TaskExecutor,
    progress: bool,
) -> Dataset:
    """Scan a dataset, or the shards that it still lacks.

    Args:
        settings: The resolved settings.
        output_directory: The dataset's directory.
        command: The command that is recorded in the manifest.
        reference_dataset: The existing dataset that `settings` were read from, if any.
        executor: The processes that scan.
        progress: Show a progress bar on stderr.

    Returns:
        The dataset. For one task of a job array, it may be unfinished.

    Raises:
        LidarsynthError: No input is usable, the sensor sees no person, the inputs of
            `reference_dataset` have changed, or `output_directory` holds another dataset.
    """
    listings = [find_motion_files(kind, root) for kind, root in list_roots(settings)]
    scanner_state = WorkerState(partial(Scanner, settings))
    check_sensor_coverage(scanner_state.value)
    json_settings = settings.model_dump(mode="json")
    has_manifest = (output_directory / MANIFEST_NAME).is_file()
    existing_manifest = Manifest.read(output_directory) if has_manifest else None
    runner = JobRunner(
        output_directory,
        command=command,
        settings=json_settings,
        executor=executor,
        default_settings=_get_default_settings(),
        path_settings=find_moved_settings(json_settings, existing_manifest),
    )
    job = _ScanJob(
        runner, scanner_state=scanner_state, listings=listings, reference_dataset=reference_dataset
    )
    dataset = run_job(job, progress=progress)
    if settings.people is None:
        check_has_points(dataset)
    return dataset


class _ScanJob(Job[Any]):
    """Plans the clips or scenes of each shard. `listings` has one entry for each motion path."""

    def __init__(
        self,
        runner: JobRunner,
        *,
        scanner_state: WorkerState[Scanner],
        listings: list[Listing],
        reference_dataset: Path | None,
    ) -> None:
        super().__init__(runner)
        self._scanner_state = scanner_state
        self._scanner = scanner_state.value
        self._settings = self._scanner.settings
        self._listings = listings
        self._reference_dataset = reference_dataset
        self._is_reference_unchanged = False

    def prepare_inputs(self) -> str:
        motion_files = merge_listings(self._listings).inputs
        paths = [file.path for file in motion_files] + _list_asset_paths(self._scanner)
        batches = [
            paths[start : start + _FILES_PER_TASK]
            for start in range(0, len(paths), _FILES_PER_TASK)
        ]
        checksums = self.runner.executor.map(_compute_checksums, batches)
        inputs_digest = compute_digest(repr([[file.name for file in motion_files], checksums]))
        if self._reference_dataset:
            manifest = Manifest.read(self._reference_dataset)
            self._is_reference_unchanged = manifest.inputs_digest == inputs_digest
            if not self._is_reference_unchanged:
                self._check_not_reproducing(manifest)
        return inputs_digest

    def needs_plan_check(self) -> bool:
        """Return whether the body model's path changed; only the plan's digest covers the model."""
        existing_settings = self.runner.existing_settings
        if existing_settings is None:
            return False
        return bool(existing_settings["body_model"] != self.runner.settings["body_model"])

    def create_plan(self) -> Plan[Any]:
        settings = self._settings
        self.runner.check_space(_estimate_requested_bytes(self._scanner))

        original_dataset = self._find_original_dataset()
        listing, input_roots = apply_original_roots(settings, self._listings, original_dataset)
        sources, skipped = self._index_motion_files(listing)
        plan_shards = _plan_scenes if settings.people else _plan_crops
        plan, models = plan_shards(self._scanner_state, sources)
        notes = plan.notes
        if original_dataset and sources:
            notes = notes + self._compare_sources(original_dataset, sources)
        model_paths = [model_file.path for model_file in dict.fromkeys(models.values())]
        return replace(
            plan,
            fingerprint=repr(_compute_checksums(model_paths)),
            skipped=skipped,
            notes=notes,
            input_roots=input_roots,
        )

    def on_begin(self, plan: Plan[Any]) -> None:
        log_skipped(plan.skipped)

    def _find_changed_settings(self, manifest: Manifest) -> set[str]:
        """Return the names of the settings that have another value in `manifest`."""
        other_settings = _get_default_settings() | manifest.settings
        settings = self.runner.settings
        return {name for name, value in settings.items() if other_settings.get(name) != value}

    def _check_not_reproducing(self, reference_manifest: Manifest) -> None:
        """Reject changed inputs if the settings ask for the reference dataset's own points."""
        if self._find_changed_settings(reference_manifest) <= _LABEL_SETTINGS:
            raise LidarsynthError(
                f"The input files of {self._reference_dataset} have changed, so its scans cannot "
                "be reproduced. Restore them, or give the settings without --config."
            )

    def _find_original_dataset(self) -> Path | None:
        """Return the dataset whose source names and subjects this run must reproduce, if any."""
        if self.runner.existing_settings is not None:
            return self.runner.directory
        return self._reference_dataset if self._is_reference_unchanged else None

    def _compare_sources(self, original_dataset: Path, sources: list[MotionSource]) -> list[str]:
        """Return a note if `original_dataset` read a motion differently; raise if resuming it."""
        changed_settings = self._find_changed_settings(Manifest.read(original_dataset))
        if changed_settings & {"subject_pattern", "rate_overrides"}:
            return []
        change = describe_changed_source(original_dataset, sources)
        if not change:
            return []
        if original_dataset == self.runner.directory:
            raise LidarsynthError(
                f"{original_dataset} cannot be resumed: {change}. {OUTPUT_CONFLICT_HINT}"
            )
        return [
            f"These scans differ from those of {original_dataset}: {change}. "
            "Do not combine the two."
        ]

    def _index_motion_files(
        self, listing: Listing
    ) -> tuple[list[MotionSource], list[SkippedInput]]:
        """Return the usable motions, sorted by name, and the skipped inputs."""
        if not listing.inputs:
            return [], []
        listing, archive_errors = self._extract_archives(listing)
        catalog = build_catalog(
            self._settings,
            listing,
            archive_errors=archive_errors,
            map_function=self.runner.executor.map,
        )
        sources = sorted(catalog.sources, key=lambda source: source.name)
        skipped = [SkippedInput(path=error.path, reason=error.reason) for error in catalog.skipped]
        return sources, skipped

    def _extract_archives(self, listing: Listing) -> tuple[Listing, list[InvalidFileError]]:
        """Return `listing` with each archive replaced by its members, and the read errors."""
        runner = self.runner
        archives = [file for file in listing.inputs if is_archive(file.path)]
        if archives and not runner.scratch_directory.exists():
            sizes = [archive.path.stat().st_size for archive in archives if archive.path.exists()]
            runner.check_space(sum(sizes))
            log.info("Unpacking %s archives.", len(archives))
        tasks = []
        for index, archive in enumerate(archives):
            directory_name = f"{index}-{compute_file_checksum(archive.path):08x}"
            tasks.append((archive, runner.scratch_directory / directory_name))
        files = [file for file in listing.inputs if not is_archive(file.path)]
        unread_files = list(listing.unread)
        archive_errors: list[InvalidFileError] = []
        with runner.get_manifest_lock():
            for members, read_errors in runner.executor.map(extract_motion_archive, tasks):
                files += members.inputs
                unread_files += members.unread
                archive_errors += read_errors
        return Listing(files, unread_files), archive_errors


def _plan_crops(
    scanner_state: WorkerState[Scanner], sources: list[MotionSource]
) -> tuple[Plan[Any], dict[BodyKey, ModelFile]]:
    """Return the plan of a single-person dataset, and the body models that it uses."""
    scanner = scanner_state.value
    settings = scanner.settings
    clips = plan_clips(sources, scanner.rates, settings)
    used_sources = list({clip.source.name: clip.source for clip in clips}.values())
    models, notes = _select_source_models(settings, used_sources)
    points_per_frame = _estimate_points_per_frame(scanner)
    shards = assign_shards(clips, points_per_frame)
    frame_counts = [sum(clip.total_frame_count for clip in shard) for shard in shards]
    plan = Plan(
        tasks=shards,
        create_content=partial(_scan_shard, scanner_state, models),
        unit_counts=frame_counts,
        estimated_bytes=sum(frame_counts) * _estimate_frame_bytes(settings, points_per_frame),
        part_names=settings.part_names,
        skipped=[],
        notes=notes,
    )
    return plan, models


def _plan_scenes(
    scanner_state: WorkerState[Scanner], sources: list[MotionSource]
) -> tuple[Plan[Any], dict[BodyKey, ModelFile]]:
    """Return the plan of a scene dataset, and the body models that it uses."""
    # Imported here, so that single-person scans do not load the modules of scenes.
    from lidarsynth.scan.crowd_job import create_scene_plan

    models, notes = _select_source_models(scanner_state.value.settings, sources)
    return create_scene_plan(scanner_state, sources, models=models, notes=notes), models


def _select_source_models(
    settings: ScanSettings, sources: list[MotionSource]
) -> tuple[dict[BodyKey, ModelFile], list[str]]:
    """Return the models for `sources`, or for the built-in motions if empty, and the warnings."""
    body_keys = dict.fromkeys((source.family, source.gender) for source in sources)
    models, notes = select_models(settings, list(body_keys) or BUILTIN_BODY_KEYS)
    return models, notes + _describe_truncated_betas(sources, models)


def _scan_shard(
    scanner_state: WorkerState[Scanner], models: dict[BodyKey, ModelFile], clips: list[ClipSpec]
) -> list[Sequence]:
    return scanner_state.value.scan_clips(clips, models)


def _get_default_settings() -> dict[str, Any]:
    return ScanSettings().model_dump(mode="json")


def _compute_checksums(paths: list[Path]) -> list[int]:
    return [compute_file_checksum(path) for path in paths]


def _list_asset_paths(scanner: Scanner) -> list[Path]:
    """Return the calibration files, prop meshes and scene meshes that the scanner reads."""
    settings = scanner.settings
    paths = [path for sensor_rays in scanner.sensors for path in sensor_rays.sensor.files]
    paths += [mesh_file.path for mesh_file in settings.props.meshes]
    if settings.surroundings.scene:
        paths.append(settings.surroundings.scene.path)
    paths += [entry.path for entry in settings.environment if isinstance(entry, EnvironmentFile)]
    return paths


def _describe_truncated_betas(
    sources: list[MotionSource], models: dict[BodyKey, ModelFile]
) -> list[str]:
    """Return a note for each body model that has fewer shape directions than its motions."""
    max_beta_counts: dict[ModelFile, int] = {}
    for source in sources:
        model_file = models[source.family, source.gender]
        if model_file.is_compatible(source.family, source.gender):
            max_beta_counts[model_file] = max(max_beta_counts.get(model_file, 0), source.beta_count)
    return [
        f"{model_file} has {model_file.beta_count} shape directions and the motions have "
        f"{beta_count} betas, so the last ones are left out. The model that AMASS names has them "
        "all."
        for model_file, beta_count in max_beta_counts.items()
        if beta_count > model_file.beta_count
    ]


def _estimate_requested_bytes(scanner: Scanner) -> int:
    """Estimate the dataset's size before the motions are indexed; 0 if it depends on them."""
    settings = scanner.settings
    if settings.people:
        return estimate_dataset_bytes(settings, scanner.sensors)
    frame_bytes = _estimate_frame_bytes(settings, _estimate_points_per_frame(scanner))
    return (settings.frames or 0) * frame_bytes


def _estimate_points_per_frame(scanner: Scanner) -> float:
    """Estimate a frame's point count for the densest sensor, including the surroundings."""
    settings = scanner.settings
    surroundings = settings.surroundings
    crop_area = (1 + 2 * surroundings.margin[1]) ** 2
    filled_fraction = 1.0 if surroundings.scene else surroundings.probability / 8
    area = _BODY_AREA + crop_area * filled_fraction
    return max(
        sensor_rays.estimate_point_count(area, settings.distance or sensor_rays.default_distance)
        for sensor_rays in scanner.sensors
    )


def _estimate_frame_bytes(settings: ScanSettings, points_per_frame: float) -> int:
    point_bytes = 20
    if settings.flow != "none":
        point_bytes += 14
    if settings.faces:
        point_bytes += 12
    return 1000 + int(points_per_frame * point_bytes)

"""Conversion of point-cloud files, one person a file, to sequences."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from lidarsynth.array_types import F64
from lidarsynth.config.validation import SettingsModel
from lidarsynth.errors import InvalidFileError, LidarsynthError
from lidarsynth.importers.clouds.attributes import Cloud
from lidarsynth.importers.clouds.files import SIDECAR_NAMES, SUFFIXES, read_cloud_file
from lidarsynth.importers.clouds.frame_names import (
    get_directory_sort_key,
    get_name_pattern,
    sort_naturally,
)
from lidarsynth.importers.clouds.tracks import find_tracks
from lidarsynth.importers.normalise import (
    UNITS,
    check_axis_and_unit,
    check_person_extent,
    convert_to_metres,
    describe_float32_rounding,
    suggest_up_axis,
)
from lidarsynth.importers.recording_files import WHOLE_SWEEP_HINT, is_recording_file
from lidarsynth.io.checks import compute_file_checksum, read_header_bytes
from lidarsynth.io.paths import walk_files
from lidarsynth.jobs.conversion import Conversion
from lidarsynth.jobs.repair import ItemInputs
from lidarsynth.shards.continuity import DEFAULT_RATE, split_at_jumps
from lidarsynth.shards.georeference import Georeference, encode_georeferences
from lidarsynth.shards.manifest import SkippedInput
from lidarsynth.shards.records import Frames, Info, Points, Sequence

log = logging.getLogger(__name__)
_MAX_COORDINATE = 4000.0
"""Metres. Up to here float32 is exact to about a tenth of a millimetre."""
_HINT_SAMPLE_SIZE = 100
_MAX_CACHED_POINTS = 4_000_000
_EMPTY_CLOUD = Cloud(np.empty((0, 3)))


class CloudOptions(SettingsModel):
    """The options for reading point-cloud files."""

    sequence: bool = Field(default=False, description="A directory holds one person's frames.")
    rate: float = Field(default=DEFAULT_RATE, gt=0, description="Frames a second, in a sequence.")
    up: str = Field(default="z", description="The files' axis that points up.")
    unit: str = Field(default="m", description="The files' unit of length.")
    bin_columns: int | None = Field(default=None, ge=3, description="Values in a row of a .bin.")

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        check_axis_and_unit(self.up, self.unit)
        if self.rate != DEFAULT_RATE and not self.sequence:
            raise ValueError("--rate is for one person's frames. Add --sequence, or leave it out")
        return self


@dataclass(frozen=True, eq=False)
class Recording:
    """The files of one sequence, in order."""

    source: str
    files: list[Path]
    times: list[float] = field(default_factory=lambda: [0.0])
    """The time of each file, in seconds."""
    rate: float | None = None
    georeference: Georeference = field(default_factory=Georeference)
    """Its origin is subtracted from the coordinates."""
    cached_clouds: dict[Path, Cloud] = field(default_factory=dict)
    """The cloud that was read to choose the origin, cached to avoid a second read."""


def create_cloud_conversion(path: Path, options: CloudOptions) -> Conversion[Recording]:
    """Plan the import of point-cloud files.

    Args:
        path: A file, or a directory to search recursively.
        options: How to interpret the files.

    Returns:
        A conversion with one item for each sequence, or each file without `options.sequence`.
        Its `read` yields a `SkippedInput` for each unusable frame.

    Raises:
        LidarsynthError: `path` is an unusable file, has no point clouds, or has ambiguous names.
    """
    if path.is_dir():
        root = path
        recordings, skipped = _find_recordings(path, options)
    else:
        # A zero-byte file is an empty frame within a directory, but an error as the only input.
        read_header_bytes(path)
        _reject_recordings([path])
        _load_cloud(path, options)
        rate = options.rate if options.sequence else None
        root = path.parent
        recordings = [Recording(path.name, [path], rate=rate)]
        skipped = []
    recordings, samples, attributes = _inspect_first_frames(recordings, options)
    notes = [*_describe_origins(recordings), *_describe_rates(recordings, options)]
    if hint := suggest_up_axis(samples, options.up):
        notes.append(hint)
    checksums = {file: compute_file_checksum(file) for item in recordings for file in item.files}
    identity = repr(
        [(file.relative_to(root).as_posix(), checksum) for file, checksum in checksums.items()]
    )
    attribute_names = "".join(sorted(attributes))
    return Conversion(
        items=recordings,
        sizes=[sum(map(_estimate_size, recording.files)) for recording in recordings],
        read=partial(_read_recording, root, options, attributes=attributes),
        identity=identity + attribute_names,
        unit="sequence" if options.sequence else "file",
        marks=encode_georeferences({item.source: item.georeference for item in recordings}),
        notes=notes,
        skipped=skipped,
        item_inputs=[_describe_inputs(item, checksums, attribute_names) for item in recordings],
    )


def _reject_recordings(files: Iterable[Path]) -> None:
    if file := next(filter(is_recording_file, files), None):
        raise InvalidFileError(file, f"is a recording of whole sweeps. {WHOLE_SWEEP_HINT}")


def _describe_inputs(
    recording: Recording, checksums: dict[Path, int], attribute_names: str
) -> ItemInputs:
    """List what determines a recording's data, for resuming after a file is repaired."""
    fingerprints = tuple(f"{file.name} {checksums[file]}" for file in recording.files)
    context = repr([recording.georeference.origin, recording.rate, recording.times[0]])
    return ItemInputs(recording.source, fingerprints, context + attribute_names)


def _find_recordings(
    root: Path, options: CloudOptions
) -> tuple[list[Recording], list[SkippedInput]]:
    files_by_directory = defaultdict(list)
    for file in walk_files(root):
        if file.suffix.lower() in SUFFIXES and file.name.lower() not in SIDECAR_NAMES:
            files_by_directory[file.parent.relative_to(root)].append(file)
    if not files_by_directory:
        _reject_recordings(walk_files(root))
        raise LidarsynthError(f"{root} holds no point clouds. Give files of {' '.join(SUFFIXES)}.")
    recordings: list[Recording] = []
    skipped: list[SkippedInput] = []
    for directory in sorted(files_by_directory, key=get_directory_sort_key):
        files = sort_naturally(files_by_directory[directory])
        if not options.sequence:
            recordings += [Recording((directory / file.name).as_posix(), [file]) for file in files]
            continue
        skip_reasons = _find_non_frame_files(files)
        skip_reasons |= _find_unreadable_outliers(
            [file for file in files if file not in skip_reasons], options
        )
        skipped += [
            _report_skipped_file(root, file, reason) for file, reason in skip_reasons.items()
        ]
        frames = [file for file in files if file not in skip_reasons]
        tracks = find_tracks(frames, options.rate, partial(_load_finite_points, options))
        for track in tracks:
            name = (directory / track.name if len(tracks) > 1 else directory).as_posix()
            source = root.resolve().name if name == "." else name
            recordings.append(
                Recording(source=source, files=track.files, times=track.times, rate=track.rate)
            )
    return recordings, skipped


def _find_unreadable_outliers(files: list[Path], options: CloudOptions) -> dict[Path, str]:
    """Return the reason for each unreadable file whose name pattern is not the majority's."""
    patterns = list(map(get_name_pattern, files))
    common_pattern, count = Counter(patterns).most_common(1)[0]
    if 2 * count <= len(files):
        return {}
    reasons = {}
    for file, name_pattern in zip(files, patterns, strict=True):
        if name_pattern != common_pattern:
            try:
                _load_cloud(file, options)
            except InvalidFileError as error:
                reasons[file] = error.reason
    return reasons


def _find_non_frame_files(files: list[Path]) -> dict[Path, str]:
    """Return the reason for each file that is unnumbered or duplicates another frame."""
    skip_reasons = {}
    unnumbered = [file for file in files if "*" not in get_name_pattern(file)]
    if 2 * len(unnumbered) < len(files):
        reason = "has no number, unlike the frames beside it. Number it if it is one."
        skip_reasons = dict.fromkeys(unnumbered, reason)
    file_by_stem: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: SUFFIXES.index(file.suffix.lower())):
        preferred_file = file_by_stem.setdefault(file.stem, file)
        if preferred_file != file:
            skip_reasons[file] = f"is the same frame as {preferred_file.name}. Keep one format."
    return skip_reasons


def _load_cloud(file: Path, options: CloudOptions) -> Cloud:
    """Read one person's cloud, convert it to metres with z up, and check its size."""
    cloud = read_cloud_file(file, options.bin_columns)
    unit = _resolve_unit(file, cloud.metres_per_unit, options.unit)
    metres_per_unit = cloud.metres_per_unit or UNITS[unit]
    xyz = convert_to_metres(cloud.xyz, options.up, unit)
    xyz *= metres_per_unit / UNITS[unit]  # The US survey foot is 2 ppm longer than "ft".
    if reason := check_person_extent(xyz, unit) or describe_float32_rounding(cloud.xyz, unit):
        raise InvalidFileError(file, reason)
    # Rotated points are no longer in the file's coordinate system.
    system = cloud.coordinate_system if options.up == "z" else None
    system = system and replace(system, metres_per_unit=metres_per_unit)
    return replace(cloud, xyz=xyz, coordinate_system=system)


def _resolve_unit(file: Path, declared_metres: float | None, unit_option: str) -> str:
    """Return the unit that the file declares, or else the value of --unit."""
    if declared_metres is None:
        return unit_option
    matches = (name for name in UNITS if math.isclose(UNITS[name], declared_metres, rel_tol=1e-3))
    unit = next(matches, None)
    if unit is None:
        raise InvalidFileError(
            file, f"declares a unit of {declared_metres:g} m. Convert it to metres."
        )
    if unit_option not in ("m", unit):
        reason = f"declares its unit as {unit}, but --unit is {unit_option}. Leave out --unit."
        raise InvalidFileError(file, reason)
    return unit


def _load_finite_points(options: CloudOptions, file: Path) -> F64:
    try:
        xyz = _load_cloud(file, options).xyz
    except InvalidFileError:
        return _EMPTY_CLOUD.xyz
    return xyz[~np.isnan(xyz[:, 0])]


def _inspect_first_frames(
    recordings: list[Recording], options: CloudOptions
) -> tuple[list[Recording], list[F64], set[str]]:
    """Return the recordings with georeferences, a sample of clouds, and the attributes to store."""
    georeferenced = []
    samples = []
    attributes: set[str] = set()
    point_count = 0
    sample_stride = len(recordings) // _HINT_SAMPLE_SIZE + 1
    for index, recording in enumerate(recordings):
        first_frame = _load_first_frame(recording, options)
        cloud = next(iter(first_frame.values()), _EMPTY_CLOUD)
        attributes |= {name for name in ("intensity", "rgb") if getattr(cloud, name) is not None}
        point_count += len(cloud.xyz)
        cached_clouds = first_frame if point_count < _MAX_CACHED_POINTS else {}
        georeference = Georeference(_choose_origin(cloud.xyz), cloud.coordinate_system)
        georeferenced.append(
            replace(recording, georeference=georeference, cached_clouds=cached_clouds)
        )
        if index % sample_stride == 0:
            samples.append(cloud.xyz)
    return georeferenced, samples, attributes


def _load_first_frame(recording: Recording, options: CloudOptions) -> dict[Path, Cloud]:
    """Return the first usable file that has a finite point with its cloud, or an empty dict."""
    for file in recording.files:
        with suppress(InvalidFileError):
            cloud = _load_cloud(file, options)
            if not np.isnan(cloud.xyz).all():
                return {file: cloud}
    return {}


def _choose_origin(xyz: F64) -> tuple[float, ...]:
    """Return zero for coordinates within `_MAX_COORDINATE`, or else the nearest kilometres."""
    if (np.abs(xyz) > _MAX_COORDINATE).any():
        centre = np.nanmedian(xyz, axis=0)
        if np.abs(centre).max() > _MAX_COORDINATE:
            return tuple((centre.round(-3) + 0.0).tolist())
    return (0.0, 0.0, 0.0)


def _describe_origins(recordings: list[Recording]) -> list[str]:
    shifted = [item for item in recordings if any(item.georeference.origin)]
    if not shifted:
        return []
    origin = ", ".join(f"{metres:.0f}" for metres in shifted[0].georeference.origin)
    others = f", and likewise for {len(shifted) - 1} more" if len(shifted) > 1 else ""
    return [
        f"{shifted[0].source} is too far from the origin for float32, so ({origin}) m was taken "
        f"off its points{others}. The attribute `origins` of points/xyz has what to add back."
    ]


def _describe_rates(recordings: list[Recording], options: CloudOptions) -> list[str]:
    """Return a note if timestamps override an explicit --rate."""
    if options.rate == DEFAULT_RATE:
        return []
    notes = [
        f"The timestamps in the file names of {item.source} give {item.rate:.3g} Hz, so "
        f"--rate {options.rate:g} is not used for it."
        for item in recordings
        if item.rate and not math.isclose(item.rate, options.rate, rel_tol=0.1)
    ]
    return notes[:1]


def _read_recording(
    root: Path, options: CloudOptions, recording: Recording, *, attributes: set[str]
) -> Iterator[Sequence | SkippedInput]:
    clouds: dict[Path, Cloud] = {}
    for file in recording.files:
        try:
            clouds[file] = recording.cached_clouds.get(file) or _load_cloud(file, options)
        except InvalidFileError as error:
            yield _report_skipped_file(root, file, error.reason)
    if len(clouds) < len(recording.files) and not any(len(cloud.xyz) for cloud in clouds.values()):
        return
    # An unusable file becomes an empty frame, unless no usable file has its name pattern.
    valid_groups = {_get_name_group(file) for file in clouds}
    is_frame = [_get_name_group(file) in valid_groups for file in recording.files]
    frames = [
        _convert_to_points(clouds.get(file, _EMPTY_CLOUD), recording.georeference, attributes)
        for file in compress(recording.files, is_frame)
    ]
    sequence = Sequence(
        points=Points.concatenate(frames),
        offset=np.cumsum([0, *map(len, frames)]),
        frames=Frames(time=np.array(recording.times)[is_frame]),
        info=Info(recording.source, rate=recording.rate),
    )
    parts = split_at_jumps(sequence)
    if len(parts) > 1:
        log.warning(
            "%s is split into %s sequences, where its points move faster than a person can.",
            recording.source,
            len(parts),
        )
    yield from parts


def _convert_to_points(cloud: Cloud, georeference: Georeference, attributes: set[str]) -> Points:
    """Convert a cloud, filling absent `attributes` so that all frames have the same fields."""
    count = len(cloud.xyz)
    columns: dict[str, Any] = {"xyz": (cloud.xyz - georeference.origin).astype(np.float32)}
    if "intensity" in attributes:
        missing = np.full(count, np.nan, np.float32)
        columns["intensity"] = missing if cloud.intensity is None else cloud.intensity
    if "rgb" in attributes:
        columns["rgb"] = np.zeros((count, 3), np.uint8) if cloud.rgb is None else cloud.rgb
        columns["rgb_valid"] = np.zeros(count, bool) if cloud.rgb is None else cloud.rgb_valid
    return Points(**columns)


def _get_name_group(file: Path) -> str:
    """Return the name pattern of a numbered file, or the suffix of any other."""
    name_pattern = get_name_pattern(file)
    return name_pattern if "*" in name_pattern else file.suffix.lower()


def _report_skipped_file(root: Path, file: Path, reason: str) -> SkippedInput:
    # A file name need not be valid UTF-8.
    name = file.relative_to(root).as_posix().encode(errors="backslashreplace").decode()
    return SkippedInput(path=name, reason=reason)


def _estimate_size(file: Path) -> int:
    """Estimate a file's bytes in a shard. A broken link is reported later, when it is read."""
    return file.stat().st_size if file.exists() else 0

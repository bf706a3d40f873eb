"""The public `crop` function, which converts scenes to single-person sequences."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from lidarsynth.config.crop import DEFAULT_CROPPING, Cropping
from lidarsynth.config.validation import validate_settings
from lidarsynth.errors import LidarsynthError
from lidarsynth.jobs.conversion import Conversion, run_conversion
from lidarsynth.jobs.executor import TaskExecutor
from lidarsynth.shards.crops.scene import BoxPadding, crop_scene
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.reader import Shard
from lidarsynth.shards.records import FIELDS, FieldAttributes, Sequence
from lidarsynth.shards.selection import (
    SequenceEntry,
    Where,
    filter_by_values,
    normalise_where,
    select_sequences,
)
from lidarsynth.shards.tracks import find_tracks

_REQUIRED_FIELDS = ("points/instance", "instances/box", "instances/point_count")
_BYTES_PER_OWN_POINT = 80
"""A point's fields take about 40 bytes, and the surroundings can double a crop's points."""
_BYTES_PER_FRAME = 700


class _CropSettings(Cropping):
    """The arguments of `crop` that determine its output."""

    seed: int
    split: str | None


@dataclass(frozen=True, eq=False)
class _TrackEntry(SequenceEntry):
    """One track of the scene `index`. Its `info` describes the person."""

    track_index: int
    """The index into the result of `find_tracks`."""
    point_count: int
    max_point_count: int
    """The person's largest point count in one frame."""


@dataclass(frozen=True)
class _SceneItem:
    """The tracks to crop from one scene."""

    shard_path: Path
    sequence_index: int
    track_indices: list[int]


def crop(
    path: str | Path,
    out: str | Path | None = None,
    *,
    margin: float = DEFAULT_CROPPING.margin,
    jitter: float = DEFAULT_CROPPING.jitter,
    min_points: int = DEFAULT_CROPPING.min_points,
    seed: int = 0,
    split: str | None = None,
    where: Where | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    task: str | None = None,
    progress: bool = False,
) -> Dataset:
    """Write one single-person sequence for each track of a scene dataset, or resume doing so.

    A crop has all of its person's points, with `instance` 0. Other points in the enlarged box are
    labelled as noise, and neighbours have `instance` 1 and up. Coordinates are the scene's.

    Args:
        path: A dataset that was scanned with `people`, or one of its shards.
        out: The new dataset's directory; `data/crops/<name of path>` by default.
        margin: The mean distance by which each face of a person's box moves outwards, in metres.
        jitter: Each face's distance varies by up to this fraction of `margin`, in each frame.
        min_points: A track is dropped if its person has fewer points than this in every frame.
        seed: The seed of the jitter.
        split: Crop only the scenes of this split.
        where: Crop only the tracks with these values, such as `{"action": ["walk", "run"]}`.
        workers: The number of processes.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        task: "I/N", to write only the shards of task I of N. See docs/clusters.md.
        progress: Show a progress bar on stderr.

    Returns:
        The new dataset. With `task`, it may be incomplete.

    Raises:
        LidarsynthError: `path` does not hold scenes, an argument is invalid, no track is left, or
            `out` holds another dataset.
    """
    values = {"margin": margin, "jitter": jitter, "min_points": min_points, "seed": seed}
    settings = validate_settings(_CropSettings, values | {"split": split}, "crop")
    dataset = Dataset(path)
    _check_scene_fields(dataset)
    accepted_values = normalise_where(where or {})
    absolute_path = dataset.path.resolve()
    input_name = absolute_path.name if absolute_path.is_dir() else absolute_path.stem
    stored_settings = {"input": str(absolute_path), **settings.model_dump()}
    with TaskExecutor(workers, scheduler=scheduler, task=task) as executor:
        return run_conversion(
            _create_conversion(dataset, settings, accepted_values),
            Path(out or Path("data/crops", input_name)),
            command="crop",
            settings=stored_settings | {"where": accepted_values},
            workers=executor,
            progress=progress,
        )


def _check_scene_fields(dataset: Dataset) -> None:
    if not all(shard.is_scene for shard in dataset.shards):
        raise LidarsynthError(
            f"{dataset.path} has one person in each sequence, so there is nothing to crop. Use it "
            "as it is, or give a dataset from `lidarsynth scan --people MIN MAX`."
        )
    for name in _REQUIRED_FIELDS:
        if name not in dataset.fields:
            raise LidarsynthError(
                f"{dataset.path} has no {name}, which crop needs. Give a dataset from "
                "`lidarsynth scan --people MIN MAX`."
            )


def _create_conversion(
    dataset: Dataset, settings: _CropSettings, where: Where
) -> Conversion[_SceneItem]:
    scenes = select_sequences(dataset, settings.split, {})
    candidates = [entry for scene in scenes for entry in _list_track_entries(scene)]
    if not candidates:
        raise LidarsynthError(f"{dataset.path} has no people to crop. Give another dataset.")
    candidates = filter_by_values(candidates, where, str(dataset.path))
    entries = [entry for entry in candidates if entry.max_point_count >= settings.min_points]
    if not entries:
        raise LidarsynthError(
            f"No track of {dataset.path} has {settings.min_points} points in a frame; the most is "
            f"{max(entry.max_point_count for entry in candidates)}. Lower --min-points."
        )
    notes = []
    if dropped_count := len(candidates) - len(entries):
        notes.append(
            f"Dropped {dropped_count:,} of {len(candidates):,} tracks, which have fewer than "
            f"{settings.min_points} points in every frame."
        )

    items = []
    sizes = []
    for (shard, index), group in groupby(entries, lambda entry: (entry.shard, entry.index)):
        tracks = list(group)
        items.append(_SceneItem(shard.path, index, [track.track_index for track in tracks]))
        point_count = sum(track.point_count for track in tracks)
        frame_count = sum(track.frame_count for track in tracks)
        sizes.append(_BYTES_PER_OWN_POINT * point_count + _BYTES_PER_FRAME * frame_count)
    padding = BoxPadding(margin=settings.margin, jitter=settings.jitter, seed=settings.seed)
    return Conversion(
        items=items,
        sizes=sizes,
        read=partial(_crop_item, padding),
        identity=dataset.digest,
        unit="scene",
        part_names=dataset.part_names,
        marks=_convert_field_attributes(dataset.marks),
        notes=notes,
    )


def _list_track_entries(scene: SequenceEntry) -> list[_TrackEntry]:
    instances, instance_offset = scene.shard.read_instances(scene.index)
    point_counts = np.asarray(instances.point_count)
    return [
        _TrackEntry(
            shard=scene.shard,
            index=scene.index,
            frame_count=len(track.rows),
            info=track.info,
            track_index=track_index,
            point_count=int(point_counts[track.rows].sum()),
            max_point_count=int(point_counts[track.rows].max()),
        )
        for track_index, track in enumerate(find_tracks(instances, instance_offset, scene.info))
    ]


def _convert_field_attributes(attributes: FieldAttributes) -> FieldAttributes:
    """Move attributes such as `predicted_by` to the fields that `instances` becomes in a crop."""
    converted = {}
    for name, values in attributes.items():
        group, _, key = name.partition("/")
        if group == "instances":
            group = "frames" if f"frames/{key}" in FIELDS else "sequences"
        converted[f"{group}/{key}"] = values
    return converted


def _crop_item(padding: BoxPadding, item: _SceneItem) -> list[Sequence]:
    shard = Shard(item.shard_path)
    index = item.sequence_index
    tracks = find_tracks(*shard.read_instances(index), shard.infos[index])
    selected_tracks = [tracks[track_index] for track_index in item.track_indices]
    return crop_scene(shard, index, tracks=selected_tracks, padding=padding)

"""`fresh_dataset`, and the online scanner that `train --fresh` reads from."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidarsynth.body.parts import FAMILY_BY_JOINT_COUNT
from lidarsynth.config.crop import Cropping
from lidarsynth.config.resolve import apply_overrides, read_config
from lidarsynth.config.scan import ScanSettings
from lidarsynth.config.validation import validate_settings
from lidarsynth.errors import LidarsynthError, format_suggestions
from lidarsynth.extras import import_extra
from lidarsynth.io.cache import get_cache_directory
from lidarsynth.motion.arrays import ArrayMotions
from lidarsynth.scan.online import MixEntry, OnlineScanner
from lidarsynth.workflows.array_motions import add_array_motions

if TYPE_CHECKING:
    from lidarsynth.models.data.datasets import StreamingDataset

_TARGET_CLIP_FRAMES = 16
"""Short clips give many placements per frame, and at this length their set-up is still cheap."""
_SPLITS = ("train", "val", "test", "all")


def fresh_dataset(
    frames: int | None = None,
    *,
    points: int = 384,
    split: str = "train",
    config: str | Path | None = None,
    clean: bool = False,
    motions: ArrayMotions | None = None,
    **settings: Any,
) -> StreamingDataset:
    """Create a torch `IterableDataset` that scans new bodies endlessly and repeats no frame.

    Args:
        frames: The number of frames in an item; 2 for pairs. With None, items are single frames.
        points: The number of points in a frame.
        split: The subjects to scan: "train", "val", "test" or "all".
        config: A settings file or a dataset, as for `scan_motions`.
        clean: Whether to disable noise and the other realism settings, as for `scan_motions`.
        motions: Motions as arrays, as for `scan_motions`. They are saved in the cache directory.
        **settings: Any setting of docs/settings.md. Clips have flow unless `flow="none"`.

    Returns:
        The dataset.

    Raises:
        LidarsynthError: If torch is not installed, an argument or setting is invalid, or the
            motion files are too few for a separate "val" split.
    """
    import_extra("torch", "train")
    from lidarsynth.models.data.annotations import AnnotationEncoder
    from lidarsynth.models.data.datasets import StreamingDataset, sample_labelled_frames

    if split not in _SPLITS:
        raise LidarsynthError(f"There is no split {split}. {format_suggestions(split, _SPLITS)}")
    frame_count = frames or 1
    if min(frame_count, points) < 1:
        raise LidarsynthError(
            f"frames and points must be 1 or more, not frames={frames} and points={points}."
        )
    with add_array_motions(settings, motions, get_cache_directory()) as overrides:
        scanner = create_online_scanner(
            overrides | {"config": config, "clean": clean},
            frames=frame_count,
            needs_flow=frame_count > 1 and "flow" not in settings,
        )
    if split == "val":
        _check_validation_disjoint(scanner)
    joint_counts = {family: count for count, family in FAMILY_BY_JOINT_COUNT.items()}
    encoder = AnnotationEncoder(
        actions=scanner.actions,
        pose_width=3 * max(joint_counts[model.family] for model in scanner.list_models()),
        beta_count=max(model.beta_count for model in scanner.list_models()),
    )
    return StreamingDataset(
        partial(scanner.iterate_sequences, split),
        partial(sample_labelled_frames, points, encoder),
        frames,
        stride=frame_count,
        encoder=encoder,
    )


def create_online_scanner(
    overrides: dict[str, Any], frames: int, needs_flow: bool, *, whole_sweeps: bool = False
) -> OnlineScanner:
    """Create an online scanner from scan settings.

    Args:
        overrides: Scan settings. They may include `config`, `clean`, and `mix`: a list of further
            overrides, each with an optional `share` and, with `people`, `crop`.
        frames: The number of consecutive frames in one training example.
        needs_flow: Whether to compute exact flow where the settings request none.
        whole_sweeps: Whether to yield scenes instead of the crops of their people.

    Returns:
        The scanner, with one component for each entry of `mix`.

    Raises:
        LidarsynthError: If a setting is invalid, or an input cannot be read.
    """
    overrides = dict(overrides)
    config = overrides.pop("config", None)
    location = config or "Settings"
    common_settings = apply_overrides(read_config(Path(config)) if config else {}, overrides)
    entries = common_settings.pop("mix", None) or [{}]
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LidarsynthError(f"{location}: mix must be a list of groups of settings. Correct it.")
    defaults: dict[str, Any] = {"clip_frames": max(_TARGET_CLIP_FRAMES // frames, 2) * frames}
    if not whole_sweeps:
        # Scenes store intensity by default, but all items of a batch need the same fields.
        defaults["intensity"] = False
    mix_entries = []
    for entry in entries:
        settings = defaults | apply_overrides(common_settings, entry)
        if needs_flow and settings.get("flow", "none") == "none":
            settings["flow"] = "exact"
        mix_entries.append(_create_mix_entry(settings, location))
    return OnlineScanner(mix_entries, min_frames=frames, whole_sweeps=whole_sweeps)


def _create_mix_entry(values: dict[str, Any], location: str | Path) -> MixEntry:
    """Validate the scan settings in `values`, and its `share` and `crop`."""
    values = dict(values)
    share = values.pop("share", 1)
    if not isinstance(share, int | float) or not 0 < share < math.inf:
        raise LidarsynthError(f"{location}: a share must be above 0, not {share!r}. Correct it.")
    cropping = validate_settings(Cropping, values.pop("crop", {}), f"{location}: crop")
    return MixEntry(share, validate_settings(ScanSettings, values, location), cropping)


def _check_validation_disjoint(scanner: OnlineScanner) -> None:
    training_names = {source.name for source in scanner.list_sources("train")}
    for source in scanner.list_sources("val"):
        if source.name in training_names:
            raise LidarsynthError(
                f"{source.name} is in split 'train', so it cannot be in 'val'. "
                "Give more motion files."
            )

"""Assembling a task with its training and validation data, from shards or from fresh scans."""

import logging
from collections import abc
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol

import numpy as np
import torch

from lidarsynth.errors import LidarsynthError
from lidarsynth.models.cache import get_preprocessed_dataset
from lidarsynth.models.data.datasets import StreamingDataset
from lidarsynth.models.data.loaders import BatchSource, ShardBatchSource, StreamBatchSource
from lidarsynth.models.data.windows import WindowIndex
from lidarsynth.models.history import get_training_history
from lidarsynth.models.inputs import filter_by_length, open_task_dataset
from lidarsynth.models.provenance import TrainingData, is_trained_on, record_training_data
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.tasks.base import Labels, Task
from lidarsynth.models.weights import find_model, load_model
from lidarsynth.randomness import create_rng
from lidarsynth.shards.dataset import Dataset
from lidarsynth.shards.records import Info, Sequence
from lidarsynth.shards.selection import (
    SequenceEntry,
    sample_fraction,
    select_entries,
    split_entries,
)

log = logging.getLogger(__name__)
_LABEL_SAMPLE_SIZE = 200
"""Training sequences from which a task derives its labels, such as the mean pose."""
_MAX_SCANS_PER_EXAMPLE = 1000
"""Bounds the search of an unbounded stream for validation sequences that are held out."""


class StreamSource(Protocol):
    """A motion file that a `SequenceStream` scans."""

    @property
    def name(self) -> str: ...
    @property
    def subject(self) -> str | None: ...
    @property
    def split(self) -> str | None: ...


class SequenceStream(Protocol):
    """A picklable generator of labelled sequences, such as `scan.online.OnlineScanner`."""

    @property
    def part_names(self) -> tuple[str, ...]: ...
    @property
    def actions(self) -> tuple[str, ...]: ...
    @property
    def has_builtin_motions(self) -> bool: ...

    def list_sources(self, split: str, /) -> abc.Sequence[StreamSource]:
        """Return the motion files of a split."""

    def iterate_sequences(
        self, split: str, stream_index: int, clips_per_body: int = ...
    ) -> Iterator[Sequence]:
        """Yield sequences of a split without end. Each `stream_index` gives different ones."""


@dataclass(frozen=True, eq=False)
class TrainingSetup:
    """A task, its data, and the provenance to record with its weights."""

    task: Task
    batch_source: BatchSource
    read_validation: Callable[[], list[Sequence]]
    inputs_digest: str
    held_out_sources: list[str]
    """The validation source files, if there are too few subjects for a validation split."""
    trained_on: list[TrainingData]
    """The data of the `--init` runs, followed by that of this run."""
    is_validation_held_out: bool
    """If False, `read_validation` returns training data, because there is no other."""


def create_shard_setup(
    task_class: type[Task], settings: TrainSettings, *, device: torch.device, progress: bool
) -> TrainingSetup:
    """Prepare training on the datasets of `settings.data`.

    Args:
        task_class: The task to train.
        settings: The resolved settings.
        device: Runs the labelling models, if the data needs them.
        progress: Show a progress bar on stderr during preprocessing.

    Returns:
        The setup.

    Raises:
        LidarsynthError: The data is missing, lacks a field, is too short, or mixes part schemes.
    """
    required_fields = [*task_class.target_fields, *task_class.get_input_fields(settings)]
    datasets = [open_task_dataset(path, task_class, required_fields) for path in settings.data]
    if task_class.reads_clips:
        datasets = [
            get_preprocessed_dataset(dataset, settings, device=device, progress=progress)
            for dataset in datasets
        ]
    protocol = settings.protocol
    entries = select_entries(datasets, settings.where, protocol)
    usable_entries = filter_by_length(entries, task_class, settings, path=settings.data[0])
    train, val = split_entries(usable_entries)
    is_split_by_subject = train[0].info.split == "train" and val[0].info.split == "val"
    if not settings.holdout:
        train = list(dict.fromkeys(train + val))

    reserved_infos = [] if is_split_by_subject else [entry.info for entry in val]
    reserved_infos += _list_declared_held_out(entries, datasets)
    training_data = record_training_data(
        (entry.info for entry in train), held_out=reserved_infos, protocol=protocol
    )
    history = [*_get_init_history(settings, datasets), training_data]
    held_out_val = [entry for entry in val if not is_trained_on(entry.info, history, protocol)]
    _log_validation_overlap(len(val), len(held_out_val))
    _log_test_overlap(entries, history, protocol)
    held_out_sources = sorted({entry.info.source for entry in held_out_val})

    data_labels = _collect_labels(datasets, train + val)
    label_sample = _shuffle_entries(train)[:_LABEL_SAMPLE_SIZE]
    labels = task_class.fit_labels(
        data_labels, lambda: [entry.read_sequence() for entry in label_sample]
    )
    task = task_class(settings.architecture, labels)
    windows = WindowIndex(
        sample_fraction(train, settings.fraction, settings.seed),
        task.frames,
        include_short=True,
    )
    return TrainingSetup(
        task=task,
        batch_source=ShardBatchSource(windows, task.sample_inputs, settings),
        read_validation=partial(
            _sample_validation, held_out_val or val, task, settings.validation_examples
        ),
        inputs_digest=" ".join(dataset.digest for dataset in datasets),
        held_out_sources=[] if is_split_by_subject else held_out_sources,
        trained_on=history,
        is_validation_held_out=bool(held_out_val),
    )


def create_stream_setup(
    task_class: type[Task], settings: TrainSettings, stream: SequenceStream
) -> TrainingSetup:
    """Prepare training on sequences that are scanned while it runs.

    Args:
        task_class: The task to train.
        settings: The resolved settings.
        stream: Generates the sequences.

    Returns:
        The setup.
    """
    labels = task_class.fit_labels(
        Labels(part_names=stream.part_names, actions=stream.actions),
        lambda: list(islice(stream.iterate_sequences("train", 0), _LABEL_SAMPLE_SIZE)),
    )
    task = task_class(settings.architecture, labels)
    train = _list_source_infos(stream, "train")
    val = _list_source_infos(stream, "val")
    training_data = record_training_data(
        train, held_out=val, builtin_motions=stream.has_builtin_motions
    )
    history = [*_get_init_history(settings, []), training_data]
    held_out_val = [info for info in val if not is_trained_on(info, history, None)]
    is_held_out = stream.has_builtin_motions or bool(held_out_val)
    if not stream.has_builtin_motions:
        _log_validation_overlap(len(val), len(held_out_val))

    def scan_validation() -> list[Sequence]:
        scan_limit = _MAX_SCANS_PER_EXAMPLE * settings.validation_examples
        sequences = (
            sequence
            for sequence in islice(stream.iterate_sequences("val", 0, clips_per_body=1), scan_limit)
            if not (is_held_out and is_trained_on(sequence.info, history, None))
        )
        return _collect_examples(sequences, task, settings.validation_examples)

    dataset = StreamingDataset(
        partial(stream.iterate_sequences, "train"),
        task.sample_inputs,
        frames=task.frames,
        stride=max(task.frames // 4, 1),
        echo=settings.echo,
    )
    return TrainingSetup(
        task=task,
        batch_source=StreamBatchSource(dataset, settings),
        read_validation=scan_validation,
        inputs_digest="",
        held_out_sources=sorted({info.source for info in held_out_val if info.split != "val"}),
        trained_on=history,
        is_validation_held_out=is_held_out,
    )


def _list_source_infos(stream: SequenceStream, split: str) -> list[Info]:
    sources = stream.list_sources(split)
    return [Info(source.name, source.subject, source.split) for source in sources]


def _collect_labels(datasets: list[Dataset], entries: list[SequenceEntry]) -> Labels:
    if len({dataset.part_names for dataset in datasets if "points/part" in dataset.fields}) > 1:
        raise LidarsynthError("The datasets have different parts. Scan them with the same parts.")
    return Labels(
        part_names=datasets[0].part_names,
        actions=tuple(sorted({entry.info.action for entry in entries if entry.info.action})),
        root_relative=any(
            "root_relative" in dataset.marks.get("frames/joints", {}) for dataset in datasets
        ),
    )


def _get_init_history(settings: TrainSettings, datasets: list[Dataset]) -> list[TrainingData]:
    if not settings.init:
        return []
    return get_training_history(load_model(find_model(settings.init)).metadata, datasets)


def _list_declared_held_out(entries: list[SequenceEntry], datasets: list[Dataset]) -> list[Info]:
    """List the val and test sequences of subjects that are also in their dataset's train split.

    Such a dataset is split by recording, not by subject.
    """
    declared_infos = []
    for dataset in datasets:
        shards = set(dataset.shards)
        infos = [entry.info for entry in entries if entry.shard in shards]
        train_subjects = {info.subject for info in infos if info.split == "train"}
        declared_infos += [
            info
            for info in infos
            if info.split in ("val", "test") and info.subject in train_subjects
        ]
    return declared_infos


def _log_validation_overlap(total_count: int, held_out_count: int) -> None:
    if not held_out_count:
        log.warning("No data is held out, so scores are on the training data.")
    elif held_out_count < total_count:
        log.warning(
            "%s of %s validation sequences overlap the training data, and are excluded.",
            total_count - held_out_count,
            total_count,
        )


def _log_test_overlap(
    entries: list[SequenceEntry], history: list[TrainingData], protocol: str | None
) -> None:
    infos = [entry.info for entry in entries if entry.info.split == "test"]
    overlap_count = sum(is_trained_on(info, history, protocol) for info in infos)
    if overlap_count:
        log.warning(
            "%s of %s test sequences overlap the training data of this run or of --init, so `eval` "
            "will exclude them.",
            overlap_count,
            len(infos),
        )


def _sample_validation(
    entries: list[SequenceEntry], task: Task, example_count: int
) -> list[Sequence]:
    """Read about `example_count` examples, sampled from all of the entries."""
    windows = WindowIndex(entries, task.frames)
    if task.reads_clips or len(windows) <= example_count:
        sequences = (entry.read_sequence() for entry in _shuffle_entries(entries))
        return _collect_examples(sequences, task, example_count)
    indices = create_rng("validation").choice(len(windows), example_count, replace=False)
    return [windows.read_window(int(index)) for index in np.sort(indices)]


def _collect_examples(
    sequences: Iterable[Sequence], task: Task, example_count: int
) -> list[Sequence]:
    """Return the shortest prefix of `sequences` that has `example_count` examples."""
    prefix = []
    collected_count = 0
    for sequence in sequences:
        prefix.append(sequence)
        collected_count += task.count_examples(len(sequence))
        if collected_count >= example_count:
            break
    return prefix


def _shuffle_entries(entries: list[SequenceEntry]) -> list[SequenceEntry]:
    return [entries[index] for index in create_rng("validation").permutation(len(entries))]

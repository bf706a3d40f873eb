"""The sequences that `view` shows, and the description of their datasets."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from lidarsynth.errors import LidarsynthError
from lidarsynth.report.comparison.fields import get_predicted_fields
from lidarsynth.report.comparison.reader import Comparison
from lidarsynth.report.reading import SequenceReader, list_sequence_readers
from lidarsynth.shards.dataset import Dataset

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ViewSource:
    """The input of the live viewer, the page and the picture."""

    dataset: Dataset
    readers: dict[int, SequenceReader]
    """The selected sequences by their index in `dataset`, in display order."""
    comparison: Comparison | None
    max_flow_cm: float | None
    """The end of the flow colour scale; None to fit it to each sequence."""

    @property
    def name(self) -> str:
        """The end of the dataset's path."""
        return _shorten_path(
            self.dataset.path, self.comparison.truth.path if self.comparison else None
        )

    def select_evenly(self, max_count: int) -> ViewSource:
        """Return the source with at most `max_count` of its sequences, evenly spaced."""
        indices = list(self.readers)
        count = min(max_count, len(indices))
        selected_indices = (indices[i * len(indices) // count] for i in range(count))
        return replace(self, readers={index: self.readers[index] for index in selected_indices})

    def describe_datasets(self) -> dict[str, str]:
        """Return rows of text that name the predicted fields, the truth and what is compared."""
        fields_by_model = defaultdict(list)
        for field, model in get_predicted_fields(self.dataset).items():
            fields_by_model[model].append(field)
        predictions = "; ".join(
            _format_fields(fields) + (f" by {model}" if model else "")
            for model, fields in fields_by_model.items()
        )
        rows = {"predicted": predictions or "no field"}
        if comparison := self.comparison:
            rows["truth"] = _shorten_path(comparison.truth.path, self.dataset.path)
            rows["compared"] = _format_fields(list(comparison.fields.names))
            if comparison.aligns_pelvis:
                rows["compared"] += " (relative to the pelvis)"
            if comparison.fields.skip_reasons:
                rows["skipped"] = "; ".join(comparison.fields.skip_reasons)
        return rows


def select_readers(
    dataset: Dataset,
    sequence_indices: list[int],
    *,
    comparison: Comparison | None,
    start_frame: int,
    requires_all: bool,
) -> dict[int, SequenceReader]:
    """Create the readers of the selected sequences.

    Args:
        dataset: The dataset.
        sequence_indices: The selection.
        comparison: The ground truth, if any. Sequences that it lacks are omitted, with a warning.
        start_frame: The first frame to read. Sequences that end before it are omitted.
        requires_all: Whether a sequence without ground truth is an error.

    Returns:
        At least one reader, by sequence index.

    Raises:
        LidarsynthError: `start_frame` is in no sequence, or no sequence has ground truth.
    """
    all_readers = list_sequence_readers(dataset)
    readers = {index: all_readers[index] for index in sequence_indices}
    if start_frame:
        max_frame_count = max(len(reader.point_counts) for reader in readers.values())
        if not 0 < start_frame < max_frame_count:
            raise LidarsynthError(
                f"No chosen sequence of {dataset.path} has frame {start_frame}. "
                f"Give a --start-frame from 0 to {max(max_frame_count - 1, 0)}."
            )
        readers = {
            index: reader.select_frames(start_frame, None)
            for index, reader in readers.items()
            if start_frame < len(reader.point_counts)
        }
    if comparison is None:
        return readers
    matches = {index: comparison.attach_truth(reader) for index, reader in readers.items()}
    missing = [index for index, reader in matches.items() if reader is None]
    if len(missing) == len(readers) or (missing and requires_all):
        raise LidarsynthError(comparison.describe_mismatch(readers[missing[0]]))
    if missing:
        log.warning(
            "%d of %d sequences are not shown, because %s does not have their points.",
            len(missing),
            len(readers),
            comparison.truth.path,
        )
    for reason in comparison.fields.skip_reasons:
        log.warning("Not compared: %s.", reason)
    return {index: reader for index, reader in matches.items() if reader is not None}


def _format_fields(fields: list[str]) -> str:
    return ", ".join(dict.fromkeys(field.partition("/")[2] for field in fields))


def _shorten_path(path: Path, other_path: Path | None) -> str:
    """Return the fewest last components that include a directory and differ from `other_path`."""
    parts = path.resolve().parts
    other_parts = other_path.resolve().parts if other_path else ()
    count = 2 if path.is_file() else 1
    while count < len(parts) and parts[-count:] == other_parts[-count:]:
        count += 1
    return Path(*parts[-count:]).as_posix()

"""The user's detections: as a file lists them, and indexed by sweep."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from lidarsynth.array_types import F32, F64, I64
from lidarsynth.errors import InvalidFileError

type Coordinates = Literal["sensor", "world", "scene"]

MAX_FILE_MEGABYTES = 256
MAX_BOX_SIZE = 4.0
"""Metres."""
_PERSON_WORDS = frozenset(
    "pedestrian pedestrians ped person persons people human adult child walker sitting cyclist "  # noqa: SIM905
    "bicyclist motorcyclist rider wheelchair".split()
)


@dataclass(frozen=True, kw_only=True, slots=True)
class BoxRow:
    """One box of a file. Text that the file lacks is empty."""

    location: str
    """The file and the line, for messages."""
    box: list[float]
    """(7,) centre, length, width and height in metres, and yaw in radians."""
    score: float | None = None
    frame: str = ""
    """A sweep's name, number or index."""
    time: float | None = None
    source: str = ""
    """The name of the recording, where the input holds several."""
    track: str = ""

    def __post_init__(self) -> None:
        if not all(0 < size <= MAX_BOX_SIZE for size in self.box[3:6]):
            sizes = " x ".join(f"{size:g}" for size in self.box[3:6])
            raise InvalidFileError(
                self.location,
                f"has a box of {sizes} m, but each size of a person's box must be above 0 and at "
                f"most {MAX_BOX_SIZE:g} m. Give metres, and a class for anything but people.",
            )
        if self.score is not None and not 0 <= self.score <= 1:
            raise InvalidFileError(
                self.location, f"has the score {self.score:g}. Give probabilities from 0 to 1."
            )


@dataclass(frozen=True, kw_only=True)
class BoxFile:
    """The people's boxes in a file or in a directory of label files."""

    path: Path
    rows: list[BoxRow]
    frames: set[str]
    """Every value of `BoxRow.frame`, including those of sweeps that have no person."""
    has_relative_times: bool = False
    """Whether `BoxRow.time` more likely counts from the first sweep than from the clock's epoch."""
    coordinates: Coordinates | None = None
    """The frame that the file declares. `export` writes "scene", and its frames are indices."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoxTable:
    """K boxes, ordered by sweep."""

    sweep_indices: I64
    """(K,) among the sweeps of all recordings."""
    boxes: F64
    """(K, 7)."""
    scores: F32
    """(K,) 1 where the file has none."""
    ids: I64 | None
    """(K,) the user's track ids."""
    coordinates: Coordinates
    """The frame of `boxes`: that of `Sweep.points`, of `Recording.poses` or of the output."""
    notes: list[str]

    def find_rows(self, sweep_index: int) -> slice:
        """Return the rows of one sweep."""
        return slice(*np.searchsorted(self.sweep_indices, [sweep_index, sweep_index + 1]))


def is_person_class(name: str) -> bool:
    """Test a class name, such as "Person_sitting" or "human.pedestrian.adult"."""
    words = re.findall(r"[a-z]+", name.lower())
    return not _PERSON_WORDS.isdisjoint(words) and "sign" not in words


def parse_number(text: str, name: str, location: str) -> float:
    """Parse a finite number that has a decimal point or a decimal comma.

    Args:
        text: The field.
        name: The field's name, for the message.
        location: The file and the line, for the message.

    Returns:
        The value.

    Raises:
        InvalidFileError: `text` is not a finite number.
    """
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        reason = f"{name} is {text[:40]!r}, which is not a finite number. Correct the line."
        raise InvalidFileError(location, reason)
    return value


def describe_other_classes(path: Path, class_names: set[str]) -> list[str]:
    """Return a note that lists the ignored classes, or no note if there are none."""
    names = sorted(repr(name[:40]) for name in class_names if not is_person_class(name))
    if not names:
        return []
    return [f"{path}: ignored the boxes of classes that are not people: {', '.join(names[:10])}."]

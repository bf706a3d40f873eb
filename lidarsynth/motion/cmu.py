"""Recognizing trials of the CMU motion capture database in AMASS, SURREAL and BVH."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from lidarsynth.motion.discovery import MotionFile, resolve_links
from lidarsynth.motion.filetypes import read_header

_TRIAL = re.compile(r"(?:ung_)?(\d{2,3})_x?\d{2}(?!\d)")
_AMASS_TRIAL = re.compile(r"\d+_\d+_(poses|stageii)\.npz")
_CMU_JOINT = re.compile(rb"JOINT\s+(LHipJoint|lButtock)\b")
"""Joints that only the MotionBuilder and the Daz conversion have."""
_LAST_SUBJECT = 144
_MIN_COLLECTION_SUBJECTS = 4
_SUBJECTS_AT_60_HZ = frozenset((60, 61))
SUBJECT_ALIASES = {63: 64, 73: 70, 83: 122, 106: 141, 123: 70}
"""Held-out numbers whose trials are all copies of a training subject's, and that subject."""


def parse_subject_number(name: str) -> int | None:
    """Return 13 for a trial name such as `13_04.bvh` or `ung_13_04`, and None for other names."""
    trial = _TRIAL.match(name)
    if trial and 1 <= int(trial[1]) <= _LAST_SUBJECT:
        return int(trial[1])
    return None


def has_cmu_format(item: MotionFile) -> bool:
    """Return whether a file with a trial's name is also in the format of a CMU release."""
    if item.kind == "bvh":
        return _CMU_JOINT.search(read_header(item.path)) is not None
    return item.kind == "surreal" or _AMASS_TRIAL.fullmatch(item.canonical.name) is not None


def is_60_hz_trial(name: str) -> bool:
    """Return whether CMU lists the trial `name` at 60 Hz. Conversions label it as 120 Hz."""
    return parse_subject_number(name) in _SUBJECTS_AT_60_HZ


def mark_collections(inputs: list[MotionFile]) -> list[MotionFile]:
    """Set `in_cmu_collection` on the trials whose directory holds several CMU subjects.

    The entire directory is listed, so the result does not depend on which files are in `inputs`.
    """
    names: dict[PurePosixPath, set[str]] = defaultdict(set)
    listed = set()
    for item in inputs:
        if parse_subject_number(item.canonical.name) is None:
            continue
        directory = item.canonical.parent
        names[directory].add(item.canonical.name)
        if not item.is_member and directory not in listed:
            listed.add(directory)
            with suppress(OSError):
                names[directory].update(os.listdir(resolve_links(item.path).parent))  # noqa: PTH208
    collections = {
        directory
        for directory, file_names in names.items()
        if len({*map(parse_subject_number, file_names)} - {None}) >= _MIN_COLLECTION_SUBJECTS
    }
    return [
        replace(item, in_cmu_collection=True) if item.canonical.parent in collections else item
        for item in inputs
    ]

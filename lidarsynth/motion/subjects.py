"""Identifying the subject of a motion, so that no person is in two splits.

A subject is derived from a file's canonical path, never from the path that the user gave.
"""

import re
import unicodedata
from pathlib import PurePosixPath

from lidarsynth.motion import cmu
from lidarsynth.motion.discovery import MotionFile

_SUBSET_NAMES = (
    ("ACCAD",),
    ("BMLhandball",),
    ("BMLmovi",),
    ("BMLrub", "BioMotionLab_NTroje"),
    ("CMU",),
    ("CNRS",),
    ("DanceDB",),
    ("DFaust", "DFaust_67"),
    ("EKUT",),
    ("EyesJapanDataset",),
    ("GRAB",),
    ("HDM05", "MPI_HDM05"),
    ("HUMAN4D",),
    ("HumanEva",),
    ("KIT",),
    ("MoSh", "MPI_mosh"),
    ("PosePrior", "MPI_Limits"),
    ("SFU",),
    ("SOMA",),
    ("SSM", "SSM_synced"),
    ("TCDHands", "TCD_handMocap"),
    ("TotalCapture",),
    ("Transitions", "Transitions_mocap"),
    ("WEIZMANN",),
)
"""AMASS's subsets, each with its alternative name."""
_COLLECTION_WORDS = (
    "bvh|npz|pkl|smpl[hx]?|amass|mocap|motion|animation|anim|pose|data|dataset|file|download"
    "|export|output|result|raw|clean|cleaned|processed|all"
)
_SUBDIVISION_WORDS = (
    "session|take|trial|day|week|recording|capture|scene|shot|sequence|seq|clip|part|batch|set"
    "|train|val|validation|test|action|walk|walking|run|running|jog|jogging|jump|jumping|dance"
    "|dancing|sit|sitting|stand|standing|idle|kick|punch|throw|wave|squat|lift|climb|fight"
    "|locomotion|gesture|sport|misc"
)
_COLLECTION = re.compile(rf"({_COLLECTION_WORDS})s?", re.IGNORECASE)
_GENERIC_SUFFIX = re.compile(
    rf"(^|[_ .-])(({_COLLECTION_WORDS})s?|({_SUBDIVISION_WORDS})s?([_ .-]?\d+)?"
    r"|(19|20)\d\d[_.-]?[01]\d[_.-]?[0-3]\d)$",
    re.IGNORECASE,
)
"""The last word of a directory name, if it is a format, a session, an action or a date."""
_NUMBERED_SUBJECT = re.compile(r"(?<![a-z])subject[_ -]?(\d+)", re.IGNORECASE)
_AIST_DANCER = re.compile(r"g[A-Z]{2}_s[A-Z]{2}_c\w+?_(d\d\d)_m")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


_SUBSETS = {_normalize_name(name): names[0] for names in _SUBSET_NAMES for name in names}


def identify_subject(item: MotionFile, member: str = "") -> str:
    """Identify the subject of a motion, identically in every release and format.

    Args:
        item: The motion's file.
        member: The motion's name in the file, if it holds several.

    Returns:
        The subject. Where no name identifies one, it is the file's directory.
    """
    path = item.canonical / member
    subset = _SUBSETS.get(_normalize_name(path.parent.parent.name))
    number = cmu.parse_subject_number(path.name)
    if number and (subset == "CMU" or (subset is None and _is_cmu_trial(item, path, number))):
        return f"CMU/{cmu.SUBJECT_ALIASES.get(number, number):02d}"
    if subset:
        directory_name = path.parent.name.replace(" ", "_")
        # ACCAD has a directory for each kind of motion: Female1Walking_c3d, Female1Running_c3d.
        accad = re.match(r"(Female|Male)\d+", directory_name) if subset == "ACCAD" else None
        return f"{subset}/{accad[0] if accad else directory_name}"
    if dancer := _AIST_DANCER.match(path.name):
        return f"AIST/{dancer[1]}"
    directory_name = _find_directory_name(path)
    if numbered := _NUMBERED_SUBJECT.search(path.name):
        return f"{directory_name}/subject{int(numbered[1])}"
    return directory_name


def match_subject(pattern: str, path: PurePosixPath) -> str | None:
    """Apply the `subject_pattern` setting to a path.

    Args:
        pattern: A regular expression. It is searched in the file name, then in the name with one
            more parent directory at a time.
        path: The motion's canonical path.

    Returns:
        The first match's groups joined by "/", or the whole match if it has no groups. None if
        nothing matches.
    """
    for start in reversed(range(1, len(path.parts))):
        if match := re.search(pattern, "/".join(path.parts[start:])):
            return "/".join(filter(None, match.groups())) or match[0] or None
    return None


def _is_cmu_trial(item: MotionFile, path: PurePosixPath, number: int) -> bool:
    """Other collections number their clips as CMU does, so the name alone is not sufficient."""
    directory = path.parent.name
    if item.kind == "surreal" or "cmu" in directory.lower():
        return True
    has_cmu_layout = (
        item.in_cmu_collection
        or any(name.lower().startswith("cmu") for name in path.parts[-4:-1])
        or re.fullmatch(rf"(subject)?[_ #-]*0*{number}", directory, re.IGNORECASE)
        or _COLLECTION.fullmatch(directory)
    )
    return bool(has_cmu_layout) and cmu.has_cmu_format(item)


def _find_directory_name(path: PurePosixPath) -> str:
    """Return the name of the nearest ancestor that is more than generic words."""
    for ancestor in path.parents:
        if name := _strip_generic_words(ancestor.name):
            # macOS decomposes accented letters, and archives keep either form.
            return unicodedata.normalize("NFC", name).replace(" ", "_")
    return "unknown"


def _strip_generic_words(name: str) -> str:
    while suffix := _GENERIC_SUFFIX.search(name):
        name = name[: suffix.start()]
    return name

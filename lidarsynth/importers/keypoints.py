"""Reading clouds of people with true keypoints from an .npz file, to score a model on them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lidarsynth.array_types import F64, I64, Bool
from lidarsynth.body.skeleton import JOINT_INDEX, JOINT_NAMES
from lidarsynth.errors import InvalidFileError, LidarsynthError, format_suggestions
from lidarsynth.io.npz import list_npz_keys, read_npz
from lidarsynth.shards.selection import Where, normalise_where

_REQUIRED_KEYS = ("points", "offsets", "keypoints", "keypoint_names")
_LIMB_JOINT = "shoulder|elbow|wrist|knee|ankle"
_SIDE = "left|right|l|r"
_LIMB_JOINT_NAME = re.compile(
    r"(?:k4abt|nuiskeletonposition|keypoint)?(?:joint)?(?:type)?"
    rf"(?:({_SIDE})({_LIMB_JOINT})|({_LIMB_JOINT})({_SIDE}))"
)
"""Matches a name's letters and digits in lower case, after the prefix of a Kinect or Waymo enum."""
_MAX_FRAME_INTERVAL = 30.0
"""Seconds. A larger typical interval means that `time` has another unit."""

type _Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class KeypointFile:
    """N clouds of one person each, in the file's axes and unit."""

    clouds: list[NDArray[Any]]
    joints: F64
    """(N, 24, 3) SMPL's shoulders, elbows, wrists, knees and ankles; NaN for all else."""
    sequences: list[I64]
    """The indices of each sequence's clouds, in order of time."""
    times: F64 | None
    """(N,) seconds from the start of each cloud's sequence."""
    is_selected: Bool
    """(N,) whether the cloud is to be scored."""


def read_keypoint_file(path: Path, where: Where) -> KeypointFile:
    """Read and validate the layout that docs/scoring.md describes.

    Args:
        path: The .npz file.
        where: Accepted values of the file's arrays that have one value for each cloud. A key that
            ends with < or > gives an inclusive bound.

    Returns:
        The file's content.

    Raises:
        LidarsynthError: An array is missing or malformed, no limb joint is named, or `where`
            selects nothing.
    """
    keys = list_npz_keys(path)
    if missing_keys := [key for key in _REQUIRED_KEYS if key not in keys]:
        reason = f"has no array {missing_keys[0]}. Save {', '.join(_REQUIRED_KEYS)} in it."
        raise InvalidFileError(path, reason)
    arrays = read_npz(path, [*_REQUIRED_KEYS, "sequence", "time"])
    clouds = _split_clouds(path, arrays["points"], arrays["offsets"])
    sequences, times = _group_clouds(path, arrays, len(clouds))
    return KeypointFile(
        clouds=clouds,
        joints=_convert_keypoints(path, arrays, len(clouds)),
        sequences=sequences,
        times=times,
        is_selected=_select_clouds(path, where, len(clouds)),
    )


def find_limb_joint(name: str) -> int | None:
    """Identify a shoulder, elbow, wrist, knee or ankle by its name.

    Args:
        name: Such as `left_wrist`, `L_Wrist`, `LWrist`, `WristLeft` or `K4ABT_JOINT_WRIST_LEFT`.

    Returns:
        The index of SMPL's joint, or None for any other joint.
    """
    match = _LIMB_JOINT_NAME.fullmatch(re.sub("[^a-z0-9]", "", name.lower()))
    if match is None:
        return None
    side = "left" if (match[1] or match[4]).startswith("l") else "right"
    return JOINT_INDEX[f"{side}_{match[2] or match[3]}"]


def _split_clouds(path: Path, points: NDArray[Any], offsets: NDArray[Any]) -> list[NDArray[Any]]:
    if points.dtype.kind not in "fiu" or points.ndim != 2 or points.shape[1] < 3:
        raise _create_array_error(path, "points", points, expected="(P, 3) numbers")
    if offsets.dtype.kind not in "fiu" or offsets.ndim != 1 or len(offsets) < 2:
        raise _create_array_error(path, "offsets", offsets, expected="(N + 1,) integers")
    is_ascending = (offsets[1:] >= offsets[:-1]).all() and (offsets == offsets.round()).all()
    if not is_ascending or offsets[0] != 0 or offsets[-1] != len(points):
        raise InvalidFileError(
            path,
            f"has offsets from {offsets[0]} to {offsets[-1]}. Save integers that ascend from 0 to "
            f"{len(points)}, so that cloud i is points[offsets[i]:offsets[i + 1]].",
        )
    return np.split(points, offsets[1:-1].astype(np.int64))


def _convert_keypoints(path: Path, arrays: _Arrays, cloud_count: int) -> F64:
    """Return (N, 24, 3) joints, which are NaN unless the file has them."""
    keypoints, stored_names = arrays["keypoints"], arrays["keypoint_names"]
    if stored_names.dtype.kind not in "US" or stored_names.ndim != 1:
        raise _create_array_error(path, "keypoint_names", stored_names, expected="(K,) text")
    shape = (cloud_count, len(stored_names), 3)
    if keypoints.dtype.kind not in "fiu" or keypoints.shape != shape:
        expected = f"{shape} numbers: a position for each cloud and name, NaN if it is unknown"
        raise _create_array_error(path, "keypoints", keypoints, expected=expected)
    names = _convert_to_text(stored_names)
    columns: dict[int, int] = {}
    for column, name in enumerate(names):
        joint = find_limb_joint(name)
        if joint is not None and columns.setdefault(joint, column) != column:
            reason = f"has the keypoints {names[columns[joint]]!r} and {name!r} for one joint."
            raise InvalidFileError(path, f"{reason} Remove one.")
    if not columns:
        raise InvalidFileError(
            path,
            "has no shoulder, elbow, wrist, knee or ankle in keypoint_names "
            f"({', '.join(names):.60}). Use names such as left_wrist.",
        )
    joints = np.full((cloud_count, len(JOINT_NAMES), 3), np.nan)
    joints[:, list(columns)] = keypoints[:, list(columns.values())]
    return np.where(np.isfinite(joints).all(axis=-1, keepdims=True), joints, np.nan)


def _group_clouds(path: Path, arrays: _Arrays, cloud_count: int) -> tuple[list[I64], F64 | None]:
    """Return the values of `KeypointFile.sequences` and `KeypointFile.times`."""
    if "sequence" not in arrays:
        return list(np.arange(cloud_count)[:, None]), None
    if arrays["sequence"].shape != (cloud_count,):
        expected = f"({cloud_count},) numbers or text"
        raise _create_array_error(path, "sequence", arrays["sequence"], expected=expected)
    times = arrays.get("time", np.arange(cloud_count))
    if (
        times.dtype.kind not in "fiu"
        or times.shape != (cloud_count,)
        or not np.isfinite(times).all()
    ):
        raise _create_array_error(path, "time", times, expected=f"({cloud_count},) finite seconds")
    labels = np.unique_inverse(arrays["sequence"]).inverse_indices
    order = np.lexsort([times, labels])
    is_same_sequence = np.diff(labels[order]) == 0
    sequences = np.split(order, 1 + np.flatnonzero(~is_same_sequence))
    if "time" not in arrays:
        return sequences, None

    intervals = np.diff(times[order])[is_same_sequence]
    if not intervals.all():
        index = order[1:][is_same_sequence][intervals == 0][0]
        raise InvalidFileError(
            path,
            f"has two clouds of sequence {arrays['sequence'][index]} at time {times[index]}. Give "
            "each person a sequence of their own, and save time as float64.",
        )
    if len(intervals) and np.median(intervals) > _MAX_FRAME_INTERVAL:
        reason = (
            f"has a time step of {np.median(intervals):g} between frames. Save time in seconds."
        )
        raise InvalidFileError(path, reason)
    start_times = times[[indices[0] for indices in sequences]]
    return sequences, (times - start_times[labels]).astype(np.float64)


def _select_clouds(path: Path, where: Where, cloud_count: int) -> Bool:
    is_selected = np.ones(cloud_count, bool)
    for condition, values in normalise_where(where).items():
        key = condition.rstrip("<> ")
        array = read_npz(path, [key]).get(key)
        if array is None or array.shape != (cloud_count,):
            other_keys = [
                name for name in list_npz_keys(path) if name not in (key, *_REQUIRED_KEYS)
            ]
            raise LidarsynthError(
                f"{path} has no array {key} with one value for each cloud, for --where. "
                f"{format_suggestions(key, other_keys)}"
            )
        try:
            is_selected &= _match_values(array, condition, values)
        except (TypeError, ValueError) as error:
            raise LidarsynthError(
                f"{path}: --where {condition}={','.join(values)} does not fit {array.dtype} "
                "values. Compare numbers with numbers, and text with =."
            ) from error
    if not is_selected.any():
        raise LidarsynthError(f"No cloud of {path} matches --where. Give other values.")
    return is_selected


def _match_values(array: NDArray[Any], condition: str, values: list[str]) -> Bool:
    """Return whether each element equals one of `values`, or is within the condition's bound."""
    if condition.endswith("<"):
        return array <= min(map(float, values))
    if condition.endswith(">"):
        return array >= max(map(float, values))
    if array.dtype.kind in "US":
        return np.isin(_convert_to_text(array), values)
    numbers = [float({"true": "1", "false": "0"}.get(value.lower(), value)) for value in values]
    return np.any([array == number for number in numbers], axis=0)


def _convert_to_text(array: NDArray[Any]) -> list[str]:
    return [
        item.decode(errors="replace") if isinstance(item, bytes) else item
        for item in array.tolist()
    ]


def _create_array_error(
    path: Path, key: str, array: NDArray[Any], *, expected: str
) -> InvalidFileError:
    return InvalidFileError(
        path, f"has {key} as {array.dtype} of shape {array.shape}. Save {expected}."
    )

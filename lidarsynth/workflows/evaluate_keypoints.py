"""`eval` on an .npz file of clouds with true keypoints."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from lidarsynth.importers.keypoints import read_keypoint_file
from lidarsynth.importers.normalise import UNITS, get_up_axis_rotation, suggest_up_axis
from lidarsynth.shards.continuity import DEFAULT_RATE
from lidarsynth.shards.records import Frames, Sequence
from lidarsynth.shards.selection import Where
from lidarsynth.workflows.predict_inputs import build_sequence, convert_person_clouds

log = logging.getLogger(__name__)
_UP_AXIS_SAMPLE_SIZE = 100


def load_keypoint_sequences(
    path: Path, *, where: Where, up: str = "z", unit: str = "m"
) -> tuple[list[Sequence], int]:
    """Convert a file of clouds and keypoints to sequences in metres with z up.

    Args:
        path: The .npz file.
        where: Selects the clouds to score; see `read_keypoint_file`.
        up: The file's axis that points up.
        unit: The file's unit of length.

    Returns:
        All the sequences, and the number of selected clouds. `frames.joints` has the true limb
        joints of the selected clouds, and is NaN elsewhere.

    Raises:
        LidarsynthError: The file is invalid, or no cloud can be one person.
    """
    content = read_keypoint_file(path, where)
    clouds, _ = convert_person_clouds(
        {f"{path}: cloud {index}": cloud for index, cloud in enumerate(content.clouds)},
        up=up,
        unit=unit,
        consequence="It is left out.",
    )
    if hint := suggest_up_axis(clouds[:: len(clouds) // _UP_AXIS_SAMPLE_SIZE + 1], up):
        log.warning("%s: %s", path, hint)
    joints = content.joints @ get_up_axis_rotation(up).T * UNITS[unit]
    joints[~content.is_selected] = np.nan

    sequences = []
    for indices in content.sequences:
        times = None if content.times is None else content.times[indices]
        rate = DEFAULT_RATE
        if times is not None and len(times) > 1:
            rate = 1 / float(np.median(np.diff(times)))
        sequence, origin = build_sequence([clouds[index] for index in indices], rate)
        frames = Frames(time=times, joints=(joints[indices] - origin).astype(np.float32))
        sequences.append(replace(sequence, frames=frames))
    return sequences, int(content.is_selected.sum())

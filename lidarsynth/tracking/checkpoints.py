"""Saving the tracker's state, so that an interrupted run resumes with the same ids."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from lidarsynth.io.atomic import wrap_write_errors, write_atomically
from lidarsynth.tracking.association import Candidates
from lidarsynth.tracking.linking import LinkState
from lidarsynth.tracking.odometry import Odometry
from lidarsynth.tracking.tracker import Identity, TrackerState


def write_checkpoint(path: Path, state: TrackerState) -> None:
    """Write `state` atomically as JSON, which preserves each float64 exactly.

    Args:
        path: The file. Its directory is created.
        state: The tracker's state.

    Raises:
        LidarsynthError: The file cannot be written.
    """
    with wrap_write_errors(path):
        path.parent.mkdir(exist_ok=True)
    with write_atomically(path) as file:
        file.write(json.dumps(asdict(state), default=_encode_array).encode())


def read_checkpoint(path: Path) -> TrackerState | None:
    """Read a state. Return None if the file is missing or damaged, since it can be recomputed."""
    try:
        state = json.loads(path.read_bytes(), object_hook=_decode_array)
        links = state["links"]
        links["odometry"] = Odometry(**links["odometry"])
        links["candidates"] = Candidates(**links["candidates"])
        identities = {int(key): Identity(**value) for key, value in state["identities"].items()}
        return TrackerState(LinkState(**links), identities, state["next_id"])
    except OSError, ValueError, KeyError, TypeError:
        return None


def _encode_array(array: np.typing.NDArray[Any]) -> dict[str, Any]:
    return {"values": array.ravel().tolist(), "shape": array.shape, "dtype": array.dtype.name}


def _decode_array(entry: dict[str, Any]) -> Any:
    if "dtype" not in entry:
        return entry
    return np.array(entry["values"], entry["dtype"]).reshape(entry["shape"])

"""Model files: a trained network as one safetensors file, with its metadata in the header."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from lidarsynth import __version__
from lidarsynth.errors import InvalidFileError, LidarsynthError
from lidarsynth.io.atomic import write_atomically
from lidarsynth.io.paths import expand_user
from lidarsynth.models.allocation import AllocationLimit
from lidarsynth.models.provenance import TrainingData
from lidarsynth.models.run_format import RUN_FORMAT, upgrade_format_1_key
from lidarsynth.models.settings import Architecture
from lidarsynth.models.tasks import get_task_class
from lidarsynth.models.tasks.base import Labels, Task

MODEL_NAME = "model.safetensors"
SHIPPED_DIRECTORY = Path(__file__).parent / "shipped"
_DAMAGED_FILE_HINT = "Copy it again, or train it again."
_ALLOCATED_PER_STORED_ELEMENT = 3
"""Some constructors allocate temporary tensors besides the weights that are stored."""


class ModelMetadata(BaseModel, frozen=True):
    """The metadata in a model file."""

    format_version: int = RUN_FORMAT
    lidarsynth_version: str = __version__
    architecture: Architecture
    labels: Labels
    held_out: list[str] = []
    """The source files used for validation, if there were too few subjects for a split."""
    trained_on: list[TrainingData] | None = None
    """The data of this run and of each `--init` run before it; None if it was not recorded."""
    training: dict[str, Any] = {}
    """The settings, the step, and the scores: `validation` if held out, else `training_scores`."""

    @property
    def settings(self) -> dict[str, Any]:
        """The run's `TrainSettings`, as stored."""
        return dict(self.training.get("settings", {}))


@dataclass(frozen=True, eq=False)
class Model:
    """A trained network, ready to predict."""

    path: Path
    metadata: ModelMetadata
    task: Task
    network: nn.Module

    @property
    def name(self) -> str:
        """The name that is stored as `predicted_by`."""
        if self.path.parent == SHIPPED_DIRECTORY:
            return f"{self.path.stem} (lidarsynth {__version__})"
        return str(self.path.parent if self.path.name == MODEL_NAME else self.path)


def find_model(name: str | Path) -> Path:
    """Resolve a model's name or path.

    Args:
        name: A run directory, a model file, or the name of shipped weights.

    Returns:
        The path of the model file.

    Raises:
        LidarsynthError: If there is no such model, or `name` is both a run and shipped weights.
    """
    shipped_paths = {file.stem: file for file in sorted(SHIPPED_DIRECTORY.glob("*.safetensors"))}
    if isinstance(name, str) and name.lower() in shipped_paths:
        if Path(name, MODEL_NAME).is_file():
            raise LidarsynthError(
                f"{name} is both a run directory and the name of shipped weights. Write "
                f"./{name} for the run, or change the working directory."
            )
        return shipped_paths[name.lower()]
    path = expand_user(name)
    model_path = path / MODEL_NAME if path.is_dir() else path
    if not model_path.is_file():
        raise LidarsynthError(
            f"{name} is not a trained run. Give a directory that `lidarsynth train` wrote, or "
            f"{' or '.join(shipped_paths)} for the shipped weights."
        )
    return model_path


def load_model(path: Path, device: torch.device | str = "cpu") -> Model:
    """Load a model file of any released run format.

    Args:
        path: The model file.
        device: The device to move the network to.

    Returns:
        The model, with its network in evaluation mode.

    Raises:
        InvalidFileError: If the file is damaged, describes an unknown network, or has non-finite
            weights.
        LidarsynthError: If its run format is newer than `RUN_FORMAT`.
    """
    weights, stored_metadata = read_tensors(path)
    try:
        metadata = ModelMetadata.model_validate(stored_metadata)
        architecture = metadata.architecture
        task = get_task_class(architecture.task, architecture.encoder)(
            architecture, metadata.labels
        )
        element_count = sum(tensor.numel() for tensor in weights.values())
        limit = AllocationLimit(_ALLOCATED_PER_STORED_ELEMENT * element_count)
        with torch.random.fork_rng(devices=[]), limit:
            network = task.build_network()
        network.load_state_dict(weights)
    except (ValueError, KeyError, RuntimeError, LidarsynthError) as error:
        reason = (
            f"holds no network that this release knows. Upgrade lidarsynth, or use {MODEL_NAME}."
        )
        raise InvalidFileError(path, reason) from error
    if not are_all_finite(weights):
        raise InvalidFileError(path, f"has non-finite weights. {_DAMAGED_FILE_HINT}")
    return Model(path=path, metadata=metadata, task=task, network=network.to(device).eval())


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    """Write a safetensors file atomically.

    Args:
        path: The output file.
        tensors: The tensors by key, on any device.
        metadata: JSON values, stored under the header key `lidarsynth`.
    """
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as file:
        file.write(safetensors.torch.save(cpu_tensors, {"lidarsynth": json.dumps(metadata)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Read a model file or a checkpoint, and convert it to the current run format.

    Args:
        path: The safetensors file.

    Returns:
        The tensors by key, and the metadata, whose `format_version` is `RUN_FORMAT`.

    Raises:
        InvalidFileError: If the file is damaged or has no lidarsynth metadata.
        LidarsynthError: If its run format is newer than `RUN_FORMAT`.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads(file.metadata()["lidarsynth"])
            format_version = metadata["format_version"]
            if format_version > RUN_FORMAT:
                raise LidarsynthError(
                    f"{path} uses run format {format_version}; this release reads up to "
                    f"{RUN_FORMAT}. Upgrade lidarsynth."
                )
            tensors = file.get_tensors()
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        reason = f"is not a whole lidarsynth weights file. {_DAMAGED_FILE_HINT}"
        raise InvalidFileError(path, reason) from error
    if format_version == 1:
        tensors = {upgrade_format_1_key(key): tensor for key, tensor in tensors.items()}
    return tensors, metadata | {"format_version": RUN_FORMAT}


def are_all_finite(tensors: dict[str, Tensor]) -> bool:
    """Return whether no tensor contains NaN or infinity."""
    return all(bool(tensor.isfinite().all()) for tensor in tensors.values())

"""A run's directory: the best weights, the checkpoint to resume from, and the plots."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from torch import Tensor, nn
from torch.optim import Optimizer

from lidarsynth.errors import InvalidFileError, LidarsynthError
from lidarsynth.models.provenance import TrainingData
from lidarsynth.models.run_format import NETWORK_KEY_PREFIX, RUN_FORMAT
from lidarsynth.models.settings import Size
from lidarsynth.models.weights import (
    MODEL_NAME,
    ModelMetadata,
    read_tensors,
    write_tensors,
)

CHECKPOINT_NAME = "checkpoint.safetensors"
_CONFLICT_HINT = "Choose another directory with --out, or delete this one."


class TrainingState(BaseModel):
    """The progress of a run. It is stored in the checkpoint, under these field names."""

    format_version: int = RUN_FORMAT
    settings: dict[str, Any]
    inputs_digest: str
    complete: bool = False
    step: int = 0
    examples: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    """The part of `seconds` that was spent waiting for batches."""
    losses: list[tuple[int, float]] = []
    validations: list[tuple[int, float]] = []
    training_scores: list[tuple[int, float]] = []
    """Replaces `validations` if no data is held out."""
    best: float | None = None
    """The best of `validations`."""
    trained_on: list[TrainingData] = []
    """Accumulates over resumptions, as the inputs of fresh scans may change between them."""


class RunDirectory:
    """Reads and writes the model file and the checkpoint in the directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path = path / MODEL_NAME
        self.checkpoint_path = path / CHECKPOINT_NAME

    def read_saved_state(self, new_state: TrainingState) -> TrainingState | None:
        """Read the state to resume from.

        Args:
            new_state: The initial state of the requested run.

        Returns:
            The checkpoint's state, or None if the run must start from step 0.

        Raises:
            LidarsynthError: If the directory holds a run with other settings or inputs, or a
                damaged checkpoint.
        """
        if not self.checkpoint_path.exists():
            if self.model_path.exists():
                raise LidarsynthError(f"{self.path} holds another run's weights. {_CONFLICT_HINT}")
            return None
        try:
            saved_state = TrainingState.model_validate(read_tensors(self.checkpoint_path)[1])
        except ValueError as error:
            raise InvalidFileError(
                self.checkpoint_path, f"is not a checkpoint. {_CONFLICT_HINT}"
            ) from error
        if not self.model_path.exists() and not saved_state.step:
            return None
        saved_settings = saved_state.settings
        # A size field that was added after the run was saved has its default value there.
        saved_size = Size().model_dump() | saved_settings.get("size", {})
        changed_keys = [
            key
            for key, value in (saved_settings | {"size": saved_size}).items()
            if new_state.settings.get(key) != value
        ]
        if changed_keys:
            raise LidarsynthError(
                f"{self.path} holds a run with other settings ({', '.join(changed_keys)}). "
                f"Choose another --out, with --init {self.path} to start from its weights, or "
                "delete it."
            )
        if saved_state.inputs_digest != new_state.inputs_digest:
            raise LidarsynthError(f"{self.path} was trained on data that changed. {_CONFLICT_HINT}")
        return saved_state

    def save_model(self, network: nn.Module, metadata: ModelMetadata) -> None:
        """Write the model file.

        Args:
            network: The network whose weights to store.
            metadata: Its description.
        """
        write_tensors(self.model_path, network.state_dict(), metadata.model_dump(mode="json"))

    def save_checkpoint(
        self, network: nn.Module, optimisers: list[Optimizer], state: TrainingState
    ) -> None:
        """Write the checkpoint.

        Args:
            network: The network whose weights to store.
            optimisers: The optimisers whose per-parameter state to store.
            state: The run's progress.
        """
        tensors = {NETWORK_KEY_PREFIX + key: value for key, value in network.state_dict().items()}
        for optimiser_index, optimiser in enumerate(optimisers):
            for parameter_index, parameter_state in optimiser.state_dict()["state"].items():
                for name, value in parameter_state.items():
                    tensors[f"{optimiser_index}/{parameter_index}/{name}"] = value
        write_tensors(self.checkpoint_path, tensors, state.model_dump(mode="json"))

    def restore_checkpoint(self, network: nn.Module, optimisers: list[Optimizer]) -> None:
        """Load the checkpoint's tensors.

        Args:
            network: Receives the weights.
            optimisers: Receive their state; in the order given to `save_checkpoint`.

        Raises:
            InvalidFileError: If the checkpoint is damaged or does not match `network`.
        """
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in read_tensors(self.checkpoint_path)[0].items():
            group, _, name = key.rpartition("/")
            groups[group][name] = value
        try:
            network.load_state_dict(groups[NETWORK_KEY_PREFIX.removesuffix("/")])
        except RuntimeError as error:
            reason = f"holds another network. {_CONFLICT_HINT}"
            raise InvalidFileError(self.checkpoint_path, reason) from error
        for optimiser_index, optimiser in enumerate(optimisers):
            prefix = f"{optimiser_index}/"
            parameter_states = {
                int(group.removeprefix(prefix)): tensors
                for group, tensors in groups.items()
                if group.startswith(prefix)
            }
            optimiser.load_state_dict(optimiser.state_dict() | {"state": parameter_states})

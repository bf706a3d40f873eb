"""The `train` workflow."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lidarsynth.errors import LidarsynthError
from lidarsynth.extras import import_extra

if TYPE_CHECKING:
    from lidarsynth.models.settings import TrainSettings
    from lidarsynth.models.setup import TrainingSetup
    from lidarsynth.models.tasks.base import Task


@dataclass(frozen=True)
class TrainingResult:
    """A finished run. It is path-like, so it can be passed wherever a model is expected."""

    path: Path
    steps: int
    examples: int
    seconds: float
    waiting_seconds: float
    """The part of `seconds` spent waiting for batches."""
    scores: dict[str, Any]
    """The scores of the saved weights."""
    is_held_out: bool
    """Whether `scores` are of held-out data. If not, they are of training data."""
    is_global_zero: bool
    """Whether this is the process of rank 0."""

    @property
    def validation(self) -> dict[str, Any] | None:
        """`scores` if they are of held-out data, otherwise None."""
        return self.scores if self.is_held_out else None

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    task: str,
    out: str | Path | None = None,
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    progress: bool = False,
    **settings: Any,
) -> TrainingResult:
    """Train a network, or resume a run that was stopped.

    Args:
        task: hbseg, hmflow, stencoder, order, action, pose or detector.
        out: The run directory; `runs/<task>` by default.
        preset: `cpu`, the default, or `paper`.
        config: A YAML recipe of settings.
        progress: Show a progress bar on stderr.
        **settings: Any setting of docs/training.md, such as `data="scans"`, `minutes=30`,
            `fresh=True` or `device="cuda"`. They override `config` and `preset`.

    Returns:
        The run's directory, duration and scores.

    Raises:
        LidarsynthError: A setting is invalid, the data lacks the labels, `out` holds another run,
            or the loss became non-finite.
    """
    start_time = time.monotonic()
    for module_name in ("torch", "safetensors", "lightning_fabric", "tensorboard"):
        import_extra(module_name, "train")
    from lidarsynth.config.validation import validate_settings
    from lidarsynth.models.hardware import Hardware, select_device
    from lidarsynth.models.setup import create_shard_setup
    from lidarsynth.models.tasks import get_task_class
    from lidarsynth.models.trainer import run_training
    from lidarsynth.models.weights import MODEL_NAME, read_tensors
    from lidarsynth.workflows.train_config import resolve_train_settings

    task_class = get_task_class(task.lower())
    hardware_settings = {
        name: settings.pop(name) for name in Hardware.model_fields if name in settings
    }
    hardware = validate_settings(Hardware, hardware_settings, "Settings")
    train_settings = resolve_train_settings(task_class, preset, config, overrides=settings)
    task_class = get_task_class(task_class.name, train_settings.encoder)
    if train_settings.fresh is not None:
        setup = _create_fresh_setup(task_class, train_settings)
    else:
        setup_start_time = time.monotonic()
        setup = create_shard_setup(
            task_class, train_settings, device=select_device(hardware.device), progress=progress
        )
        # Preprocessing is cached for many runs, so it does not count against `minutes`.
        start_time += time.monotonic() - setup_start_time

    output_directory = Path(f"runs/{task_class.name}" if out is None else out)
    state, is_global_zero = run_training(
        setup,
        train_settings,
        hardware=hardware,
        output_directory=output_directory,
        start_time=start_time,
        show_progress=progress,
    )
    summary = read_tensors(output_directory / MODEL_NAME)[1]["training"]
    return TrainingResult(
        path=output_directory,
        steps=state.step,
        examples=state.examples,
        seconds=state.seconds,
        waiting_seconds=state.waited,
        scores=summary.get("validation") or summary["training_scores"],
        is_held_out=setup.is_validation_held_out and "validation" in summary,
        is_global_zero=is_global_zero,
    )


def _create_fresh_setup(task_class: type[Task], settings: TrainSettings) -> TrainingSetup:
    from lidarsynth.models.setup import create_stream_setup
    from lidarsynth.workflows.online import create_online_scanner

    if settings.labels == "predicted":
        raise LidarsynthError("Fresh scans have true labels. For predicted ones, give --data.")
    if settings.colour:
        raise LidarsynthError("Fresh scans have no colour. Omit colour, or give --data.")
    scan_overrides = dict(settings.fresh or {})
    if any(field.startswith("frames/imu") for field in task_class.get_input_fields(settings)):
        scan_overrides["imu"] = True
    reads_flow = task_class.get_encoder(settings.encoder).reads_parts
    scanner = create_online_scanner(
        scan_overrides,
        task_class.get_example_frame_count(settings),
        needs_flow=reads_flow or "points/flow" in task_class.target_fields,
        whole_sweeps=task_class.reads_scenes,
    )
    return create_stream_setup(task_class, settings, scanner)

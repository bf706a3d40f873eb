"""The training loop, for every task, on one device or several."""

import logging
import math
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning_fabric import Fabric
from torch import Tensor, nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from lidarsynth.allocator import retain_freed_memory
from lidarsynth.errors import LidarsynthError
from lidarsynth.io.atomic import wrap_write_errors
from lidarsynth.io.locks import lock_directory
from lidarsynth.models.data.loaders import LoaderPosition, create_loader
from lidarsynth.models.data.windows import Batch
from lidarsynth.models.evaluation import evaluate_network
from lidarsynth.models.hardware import Hardware
from lidarsynth.models.launch import create_fabric
from lidarsynth.models.optimisers import compute_learning_rate, make_optimisers
from lidarsynth.models.run_directory import RunDirectory, TrainingState
from lidarsynth.models.settings import TrainSettings
from lidarsynth.models.setup import TrainingSetup
from lidarsynth.models.tasks.base import Scores
from lidarsynth.models.weights import ModelMetadata, are_all_finite, find_model, load_model
from lidarsynth.randomness import stable_hash
from lidarsynth.report.training_plots import plot_curves

log = logging.getLogger(__name__)
_STEPS_PER_REPORT = 20
"""Reading the loss synchronises with the GPU, so it is not read at every step."""
_REPORT_SECONDS = 3.0
_MAX_STORED_LOSSES = 2000
_CHECKPOINT_SECONDS = 15.0
_VALIDATION_COUNT = 12
_VALIDATION_SECONDS = 600
"""A long run also validates at this interval, so that it always has recent weights."""
_MAX_VALIDATION_FRACTION = 0.04
"""Limits the fraction of a run's time spent on validation, apart from the final one."""
_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def run_training(
    setup: TrainingSetup,
    settings: TrainSettings,
    *,
    hardware: Hardware,
    output_directory: Path,
    start_time: float,
    show_progress: bool,
) -> tuple[TrainingState, bool]:
    """Train a network, or resume the run in `output_directory`.

    Args:
        setup: The task and its data.
        settings: The resolved settings.
        hardware: The devices, precision and loader workers.
        output_directory: The run directory.
        start_time: The `time.monotonic` value from which the `minutes` budget counts.
        show_progress: Show a progress bar on stderr.

    Returns:
        The final state, and whether this is the process of rank 0, which writes and reports.

    Raises:
        LidarsynthError: The directory is locked, unwritable or holds another run, or the loss
            became non-finite.
    """
    run_directory = RunDirectory(output_directory)
    fabric = create_fabric(hardware)
    initial_state = TrainingState(
        settings=settings.model_dump(mode="json"), inputs_digest=setup.inputs_digest
    )
    is_global_zero = fabric.global_rank == 0 and not _is_fabric_subprocess()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(retain_freed_memory())
        # These checks precede `fabric.launch`, so that an error is reported once.
        if is_global_zero:
            stack.enter_context(lock_directory(output_directory))
        stack.enter_context(wrap_write_errors(output_directory))
        state = run_directory.read_saved_state(initial_state) or initial_state
        if state.complete:
            log.info("%s is complete already.", output_directory)
            return state, is_global_zero
        state.trained_on = list(dict.fromkeys([*state.trained_on, *setup.trained_on]))
        if not setup.is_validation_held_out:
            # A checkpoint of run format 1 may list scores on training data as validations.
            state.training_scores += state.validations
            state.validations = []
            state.best = None
        if state.step and is_global_zero:
            log.info("Resuming from step %s.", state.step)
        fabric.launch()
        trainer = _Trainer(
            setup,
            settings,
            hardware=hardware,
            fabric=fabric,
            run_directory=run_directory,
            state=state,
            start_time=start_time,
        )
        trainer.run_loop(stack, show_progress)
    return state, is_global_zero


class _Trainer:
    """One process's network, optimisers and loader. Only rank 0 validates and writes files."""

    def __init__(
        self,
        setup: TrainingSetup,
        settings: TrainSettings,
        *,
        hardware: Hardware,
        fabric: Fabric,
        run_directory: RunDirectory,
        state: TrainingState,
        start_time: float,
    ) -> None:
        self.setup = setup
        self.settings = settings
        self.fabric = fabric
        self.run_directory = run_directory
        self.state = state
        self.start_time = start_time - state.seconds
        self.startup_seconds = 0.0 if state.step else None
        self.last_report_seconds = 0.0

        self.score_label = "validation" if setup.is_validation_held_out else "training"
        self.validation_sequences = setup.read_validation() if fabric.is_global_zero else []
        self.validation_duration = 0.0
        self.last_validation_fraction = 0.0

        self.network = self._build_network().to(fabric.device)
        self.optimisers = make_optimisers(self.network, settings)
        if state.step:
            run_directory.restore_checkpoint(self.network, self.optimisers)
        # Fabric's mixed precision would also round the input coordinates to bfloat16.
        self.autocast = torch.autocast(
            fabric.device.type, torch.bfloat16, enabled=hardware.uses_bf16(fabric.device)
        )
        self.fabric_module = fabric.setup_module(self.network)
        self.forward = self.autocast(self.fabric_module)
        self.batches = create_loader(
            setup.batch_source,
            LoaderPosition(step=state.step, rank=fabric.global_rank, world_size=fabric.world_size),
            worker_count=hardware.get_loader_count(fabric.device),
            pin_memory=fabric.device.type == "cuda",
        )

    def run_loop(self, stack: ExitStack, show_progress: bool) -> None:
        """Train until the budget is spent. `stack` closes the progress bar and the event log."""
        state = self.state
        is_global_zero = self.fabric.is_global_zero
        last_checkpoint_time = time.monotonic()
        progress_fraction = self._update_progress()
        self.last_validation_fraction = progress_fraction
        progress_bar = tqdm(
            desc=self.setup.task.name,
            total=1,
            initial=progress_fraction,
            bar_format=_BAR_FORMAT,
            disable=not (show_progress and is_global_zero),
            mininterval=0.5,
        )
        stack.enter_context(progress_bar)
        if is_global_zero:
            self._save_checkpoint()
            log_directory = str(self.run_directory.path / "tensorboard")
            self.summary_writer = SummaryWriter(log_directory, purge_step=state.step + 1)
            stack.enter_context(self.summary_writer)

        losses = []
        while not state.complete:
            losses.append(self._run_step(progress_fraction))
            progress_fraction = self._update_progress()
            is_final_step = progress_fraction >= 1
            if not (len(losses) == _STEPS_PER_REPORT or is_final_step or self._is_report_due()):
                continue
            self._report_loss(torch.stack(losses).mean(), progress_fraction, progress_bar)
            losses = []
            if is_global_zero and (is_final_step or self._is_validation_due(progress_fraction)):
                self._run_validation(progress_fraction)
                last_checkpoint_time = -math.inf
            state.complete = is_final_step
            if is_global_zero and time.monotonic() - last_checkpoint_time > _CHECKPOINT_SECONDS:
                self._save_checkpoint()
                last_checkpoint_time = time.monotonic()
        self.fabric.barrier()

    def _build_network(self) -> nn.Module:
        torch.manual_seed(self.settings.seed)
        network = self.setup.task.build_network()
        if not self.settings.init or self.state.step:
            return network
        init_model = load_model(find_model(self.settings.init))
        has_other_head = (
            init_model.task.reads_clips and init_model.task.name != self.setup.task.name
        )
        prefix = "encoder." if has_other_head else ""
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        # A head for other labels has another shape, and keeps its random weights.
        matching_weights = {
            name: tensor
            for name, tensor in init_model.network.state_dict().items()
            if name.startswith(prefix) and tensor.shape == shapes.get(name)
        }
        network.load_state_dict(matching_weights, strict=False)
        return network

    def _run_step(self, progress_fraction: float) -> Tensor:
        """Update the weights from one batch, and return its loss."""
        state = self.state
        settings = self.settings
        batch = self._load_batch()
        seed = stable_hash(settings.seed, state.step, self.fabric.global_rank)
        torch.manual_seed(seed % (1 << 63))
        if not self.network.training:
            self.network.train()
        loss = self._accumulate_gradients(batch)
        nn.utils.clip_grad_norm_(self.network.parameters(), settings.clip, foreach=True)
        learning_rate = compute_learning_rate(settings, progress_fraction, state.step)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = learning_rate
            with self.autocast:
                optimiser.step()
            optimiser.zero_grad()
        state.step += 1
        state.examples += settings.batch * self.fabric.world_size
        return loss

    def _load_batch(self) -> Batch:
        """Move the next batch to the device, and record the time spent waiting for it."""
        request_time = time.monotonic()
        batch = next(self.batches)
        if self.startup_seconds is None:
            self.startup_seconds = time.monotonic() - self.start_time
        else:
            self.state.waited += time.monotonic() - request_time
        device = self.fabric.device
        return {name: values.to(device, non_blocking=True) for name, values in batch.items()}

    def _accumulate_gradients(self, batch: Batch) -> Tensor:
        """Run forward and backward passes of `pass_size` examples, and return the batch's loss."""
        batch_size = self.settings.batch
        pass_size = self.settings.pass_size or batch_size
        losses = []
        for start in range(0, batch_size, pass_size):
            end = min(start + pass_size, batch_size)
            micro_batch = {name: values[start:end] for name, values in batch.items()}
            with self.fabric.no_backward_sync(self.fabric_module, enabled=end < batch_size):
                loss = self.setup.task.compute_loss(self.forward, micro_batch, self.settings)
                loss = loss * (end - start) / batch_size
                self.fabric.backward(loss)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    def _update_progress(self) -> float:
        """Update `state.seconds`, and return the fraction of the budget spent in every process."""
        state = self.state
        settings = self.settings
        state.seconds = time.monotonic() - self.start_time
        if settings.steps:
            return min(state.step / settings.steps, 1.0)
        if settings.minutes is None:
            epochs = state.examples / (self.setup.batch_source.example_count or 1)
            return min(epochs / (settings.epochs or 1), 1.0)
        if self.startup_seconds is None:
            return 0.0
        budget_seconds = 60 * settings.minutes
        # Training gets at least a quarter of the budget, however long start-up took.
        training_seconds = max(
            budget_seconds - self.validation_duration - self.startup_seconds, budget_seconds / 4
        )
        fraction = min((state.seconds - self.startup_seconds) / training_seconds, 1.0)
        return float(self.fabric.broadcast(fraction)) if self.fabric.world_size > 1 else fraction

    def _is_report_due(self) -> bool:
        """Report each of the first steps, and slow steps by time if there is one process.

        Several processes must report at the same steps, so they cannot use their clocks.
        """
        if self.state.step < _STEPS_PER_REPORT:
            return True
        if self.fabric.world_size > 1:
            return False
        return self.state.seconds - self.last_report_seconds > _REPORT_SECONDS

    def _report_loss(self, loss: Tensor, progress_fraction: float, progress_bar: tqdm[Any]) -> None:
        state = self.state
        mean_loss = float(self.fabric.all_reduce(loss))  # type: ignore[arg-type]
        self.last_report_seconds = state.seconds
        if not math.isfinite(mean_loss):
            raise self._create_divergence_error()
        if not self.fabric.is_global_zero:
            return
        state.losses.append((state.step, mean_loss))
        if len(state.losses) > _MAX_STORED_LOSSES:
            mid_index = len(state.losses) // 2
            state.losses[:mid_index] = state.losses[:mid_index:2]
        learning_rate = self.optimisers[0].param_groups[0]["lr"]
        self.summary_writer.add_scalar("loss", mean_loss, state.step)
        self.summary_writer.add_scalar("learning_rate", learning_rate, state.step)
        status = f"step {state.step}, loss {mean_loss:.3g}{self._format_score()}"
        progress_bar.set_postfix_str(status, refresh=False)
        progress_bar.update(progress_fraction - progress_bar.n)

    def _format_score(self) -> str:
        """Format the score of the saved weights for the progress bar."""
        training_scores = self.state.training_scores
        score = training_scores[-1][1] if training_scores else self.state.best
        if score is None:
            return ""
        return f", {self.score_label} {self.setup.task.metric} {score:.4g}"

    def _is_validation_due(self, progress_fraction: float) -> bool:
        elapsed_fraction = progress_fraction - self.last_validation_fraction
        elapsed_seconds = elapsed_fraction * (self.state.seconds / max(progress_fraction, 1e-9))
        if self.validation_duration > _MAX_VALIDATION_FRACTION * elapsed_seconds:
            return False
        return elapsed_fraction >= 1 / _VALIDATION_COUNT or elapsed_seconds > _VALIDATION_SECONDS

    def _run_validation(self, progress_fraction: float) -> None:
        """Score the network, save its weights if they are the best so far, and plot the curves."""
        start_time = time.monotonic()
        state = self.state
        task = self.setup.task
        self._check_weights_finite()
        scores = evaluate_network(task, self.network, self.validation_sequences)
        scores = {name: value for name, value in scores.items() if not name.startswith("by_")}
        for name, value in scores.items():
            if isinstance(value, float):
                self.summary_writer.add_scalar(f"{self.score_label}/{name}", value, state.step)
        score = scores[task.metric]
        is_held_out = self.setup.is_validation_held_out
        score_curve = state.validations if is_held_out else state.training_scores
        score_curve.append((state.step, score))
        # Scores on training data cannot select weights, so the latest are saved instead.
        selects_best = is_held_out and self.settings.holdout
        if not selects_best or task.is_better(score, state.best):
            state.best = score if is_held_out else None
            self._save_model(scores)
        plot_curves(
            state.losses,
            score_curve,
            title=f"{self.score_label} {task.metric}",
            path=self.run_directory.path / "curves.png",
        )
        self.last_validation_fraction = progress_fraction
        self.validation_duration = time.monotonic() - start_time

    def _save_model(self, scores: Scores) -> None:
        task = self.setup.task
        scores_key = "validation" if self.setup.is_validation_held_out else "training_scores"
        summary = self.state.model_dump(include={"settings", "step", "examples"})
        metadata = ModelMetadata(
            architecture=task.architecture,
            labels=task.labels,
            held_out=self.setup.held_out_sources,
            trained_on=self.state.trained_on,
            training=summary | {scores_key: scores},
        )
        self.run_directory.save_model(self.network, metadata)
        task.plot_results(
            self.network, self.validation_sequences, scores, directory=self.run_directory.path
        )

    def _save_checkpoint(self) -> None:
        self._check_weights_finite()
        self.run_directory.save_checkpoint(self.network, self.optimisers, self.state)

    def _check_weights_finite(self) -> None:
        if not are_all_finite(self.network.state_dict()):
            raise self._create_divergence_error()

    def _create_divergence_error(self) -> LidarsynthError:
        learning_rate = self.settings.learning_rate
        return LidarsynthError(
            f"Non-finite loss or weights by step {self.state.step} "
            f"(learning_rate={learning_rate:g}). {self.run_directory.path} keeps the last finite "
            f"checkpoint. Retry with a new --out and --set learning_rate={learning_rate / 4:g}."
        )


def _is_fabric_subprocess() -> bool:
    """Detect the ranks that Fabric sets when it reruns the command for each further device."""
    return int(os.environ.get("LOCAL_RANK", 0)) + int(os.environ.get("NODE_RANK", 0)) > 0

"""Selection of the device, the precision and the number of loader processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from pydantic import Field

from lidarsynth.config.validation import SettingsModel
from lidarsynth.errors import LidarsynthError
from lidarsynth.jobs.executor import count_available_cores

_MAX_LOADER_COUNT = 16


class Hardware(SettingsModel):
    """The execution settings of a run. A run can be resumed with different ones."""

    device: str = "auto"
    devices: int = Field(default=1, ge=1)
    nodes: int = Field(default=1, ge=1)
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    workers: int | None = Field(default=None, ge=0)

    def get_loader_count(self, device: torch.device) -> int:
        """Return the number of loader processes for each training process on `device`."""
        if self.workers is not None:
            return self.workers
        core_count = max(count_available_cores() // self.devices, 1)
        # On a CPU every core trains, and loading takes a small fraction of a step.
        loader_count = core_count // 4 if device.type == "cpu" else core_count - 1
        return min(loader_count, _MAX_LOADER_COUNT)

    def uses_bf16(self, device: torch.device) -> bool:
        """Return whether to train in bfloat16; with `auto`, whether `device` has it natively."""
        if self.precision != "auto":
            return self.precision == "bf16"
        if device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def select_device(name: str) -> torch.device:
    """Resolve the `device` setting.

    Args:
        name: `auto`, `cpu`, `cuda` or `cuda:N`, in any case.

    Returns:
        The device. `auto` is a GPU if there is one.

    Raises:
        LidarsynthError: The device is not available.
    """
    gpu_count = torch.cuda.device_count()
    if name.lower() == "auto":
        return torch.device("cuda" if gpu_count else "cpu")
    available_names = ["cpu"]
    if gpu_count:
        available_names += ["cuda", *(f"cuda:{index}" for index in range(gpu_count))]
    if name.lower() not in available_names:
        raise LidarsynthError(
            f"torch finds no device {name}. Choose from auto, {', '.join(available_names)}."
        )
    return torch.device(name.lower())


@contextmanager
def divide_threads(caller_count: int) -> Iterator[None]:
    """Divide torch's CPU threads among `caller_count` threads that call it at the same time."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(max(thread_count // caller_count, 1))
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)

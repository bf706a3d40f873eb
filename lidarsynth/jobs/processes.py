"""Starting and configuring child processes. Importing this module does not import NumPy."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType

_MAIN_MODULE_LOCK = threading.RLock()


@contextmanager
def hide_main_module() -> Iterator[None]:
    """Keep processes that start in this context from importing the caller's script.

    The script then needs no main guard. The children cannot unpickle what `__main__` defines.
    """
    # multiprocessing tells a child to import whichever module is `__main__` when it starts.
    with _MAIN_MODULE_LOCK:
        main_module = sys.modules["__main__"]
        sys.modules["__main__"] = ModuleType("__main__")
        try:
            yield
        finally:
            sys.modules["__main__"] = main_module


class _WorkerProcess(SpawnProcess):
    def start(self) -> None:
        with hide_main_module():
            super().start()


class _WorkerContext(SpawnContext):
    Process = _WorkerProcess


WORKER_CONTEXT = _WorkerContext()
"""Spawns direct children under `hide_main_module`, whatever the default start method is."""


def follow_parent() -> None:
    """Make this worker process ignore Ctrl-C, and exit when its parent exits or is killed.

    Call it first in the worker. It also calls `tune_process`.
    """
    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def tune_process() -> None:
    """Reduce the start-up and exit time of a process that runs only lidarsynth.

    Call it in the command line's process or in a worker, before NumPy is imported.
    """
    # No command needs BLAS threads, and starting them delays every process.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Garbage collection traverses numba's many objects during import and at exit.
    gc.set_threshold(500_000)
    atexit.register(_freeze_heap)


def _freeze_heap() -> None:
    """Skip the final garbage collection, unless nanobind would report objects as leaked."""
    if sys.modules.keys().isdisjoint(("triton", "velodyne_decoder")):
        gc.freeze()

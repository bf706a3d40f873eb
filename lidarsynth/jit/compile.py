"""Decorators that compile numba kernels, and aligned allocation for their buffers.

Kernels are serial, because numba's thread pool kills forked data loaders.

numba invalidates a cached kernel only when the kernel's own file changes. A file whose code or
constants are compiled into another file's kernels must be listed in `_INLINED` or
`_INLINED_BY_MODULE`.

Two private numba interfaces are used, and pyproject.toml caps numba's version for them:

- `_KernelCache` replaces `cache=True`, which imports numba's whole compiler to load a cached
  kernel. That adds about 0.15 s, or 30%, to a process that poses and casts one clip. The public
  cache also cannot depend on other files, and raises an error on a full disk.
- `_nrt=False` disables reference counting, for which numba has no public option. With reference
  counting, the ray caster compiles 4 to 8% slower, and runs at the same speed.
"""

import gc
import math
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

REGISTER_LANES = 16 if get_host_cpu_features().get("avx512f") else 8
"""The number of float32 values in one of this CPU's vector registers."""
CACHE_LINE_BYTES = 64

_INLINED = ("jit/compile.py", "jit/simd.py", "geometry/meshlets.py", "raycast/hits.py")
"""Files, relative to the package, that any kernel may inline."""
_SENSOR_MODEL = ("sensor/return_model.py", "sensor/random_draws.py", "sensor/echoes.py")
_DETECTION_GRID = ("models/detection/ground.py", "models/detection/voxels.py")
_INLINED_BY_MODULE = {
    "lidarsynth.scan.sweep_kernel": (*_SENSOR_MODEL, "scan/environment_returns.py"),
    "lidarsynth.raycast.cpu_kernel": (
        "raycast/cpu_buffers.py",
        "raycast/cpu_projection.py",
        "raycast/cpu_binning.py",
        "raycast/cpu_intersection.py",
    ),
    "lidarsynth.scan.beam_edges": (*_SENSOR_MODEL, "scan/beam_mixing.py"),
    "lidarsynth.scan.beam_mixing": (*_SENSOR_MODEL, "scan/beam_returns.py"),
    "lidarsynth.scan.beam_footprint": _SENSOR_MODEL,
    "lidarsynth.scan.beam_returns": _SENSOR_MODEL,
    "lidarsynth.models.detection.voxels": _DETECTION_GRID,
    "lidarsynth.models.detection.proposals": _DETECTION_GRID,
    "lidarsynth.models.detection.crops": _DETECTION_GRID,
    "lidarsynth.raycast.bvh_kernel": ("raycast/bvh.py",),
}
"""Further files that only one module's kernels inline."""


_has_compiler_garbage = threading.Event()


def collect_compiler_garbage() -> None:
    """Run the garbage collector if a kernel was compiled since the last call.

    Compilation leaves reference cycles that hold the callers' frames, and so their arrays.
    """
    if _has_compiler_garbage.is_set():
        _has_compiler_garbage.clear()
        gc.collect()


@cache
def _compute_inlined_checksum(module_name: str) -> int:
    """Return the CRC-32 of the files that the kernels of `module_name` may inline."""
    package_directory = Path(__file__).parents[1]
    file_names = (*_INLINED, *_INLINED_BY_MODULE.get(module_name, ()))
    return zlib.crc32(b"".join((package_directory / name).read_bytes() for name in file_names))


class _KernelCache(FunctionCache):
    """numba's disk cache, keyed also by the inlined files and the CPU's vector width."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self._inlined_checksum = _compute_inlined_checksum(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class would refresh `context` first, which imports the whole compiler.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            try:
                return self._load_overload(signature, context)
            except AttributeError, ImportError:
                # The index is from another release, and pickles an argument type that has moved.
                with suppress(OSError):
                    self.flush()
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        _has_compiler_garbage.set()
        # On a full disk or past a file-size limit, or with an index that could not be flushed,
        # the next process compiles again.
        with suppress(OSError, AttributeError, ImportError):
            super().save_overload(signature, compile_result)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), self._inlined_checksum, REGISTER_LANES


def jit_kernel[Function: Callable[..., object]](function: Function, **options: bool) -> Function:
    """Compile a function on first use, and cache the machine code on disk.

    Args:
        function: A function in numba's subset of Python.
        **options: Further options of `numba.njit`.

    Returns:
        The kernel, which releases the GIL while it runs.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # Without a writable cache directory, as in a read-only container, each process compiles.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def vector_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile as `jit_kernel` does, but allow reordered arithmetic so that loops vectorise.

    Args:
        function: A function whose inputs are all finite.

    Returns:
        The kernel.
    """
    return jit_kernel(function, fastmath=True)


def no_alloc_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile as `jit_kernel` does, but without reference counting.

    Args:
        function: A function that allocates no arrays.

    Returns:
        The kernel.
    """
    return jit_kernel(function, _nrt=False)


def inline_kernel[Function: Callable[..., object]](
    function: Function, *, fastmath: bool = False
) -> Function:
    """Compile a function that is always inlined into the kernels that call it.

    Args:
        function: A function that allocates no arrays.
        fastmath: Whether arithmetic may be reordered.

    Returns:
        A function that only kernels can call; Python cannot.
    """
    return numba.njit(
        error_model="numpy",
        fastmath=fastmath,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)


def inline_vector_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile as `inline_kernel` does, but allow reordered arithmetic so that loops vectorise.

    Args:
        function: A function that allocates no arrays, and whose inputs are all finite.

    Returns:
        A function that only kernels can call.
    """
    return inline_kernel(function, fastmath=True)


def allocate_aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> NDArray[Any]:
    """Allocate an array that starts on a cache line, so that no vector in it straddles two.

    Args:
        shape: The array's shape.
        dtype: The array's element type.

    Returns:
        An uninitialised C-contiguous array.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return buffer[offset : offset + byte_count].view(dtype).reshape(shape)

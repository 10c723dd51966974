"""Running a kernel: inside an XLA program through the FFI, or at once on NumPy arrays."""

import ctypes
import functools
import hashlib
import math
import sys
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu.runtime import abi, compiler, targets
from jsparse.backends.cpu.runtime.compiler import Kernel, KernelError
from jsparse.backends.cpu.runtime.machine import cores

PER_THREAD = 1 << 20  # Elements that pay for starting a thread outside XLA.

_addresses: dict[str, int] = {}
_registered: set[str] = set()


def launch(
    kernel: Kernel,
    operands: Sequence[Any],
    results: Sequence[Any],
    *,
    parts: int = 1,
    phases: int = 1,
    sizes: Sequence[int] = (),
    in_place: bool = False,
) -> list[Any]:
    """Calls a kernel for one member; under `vmap`, for all members in one call.

    Args:
        kernel: What to run, `parts` times in each of `phases` passes.
        operands: Arrays that it reads, as flat buffers.
        results: The shapes and dtypes of those that it writes, 32 bits or more an element.
            They start uninitialised. Inside XLA, the first is NaN if a task calls `give_up`.
        sizes: Integers that it is handed.
        in_place: Whether the first result starts as the last operand. Inside XLA only.
    """
    config = np.zeros(abi.SIZES + abi.MAX_SIZES, np.int64)
    config[[abi.PHASES, abi.PARTS, abi.RESULT_RANK]] = phases, parts, len(results[0].shape)
    config[abi.SIZES : abi.SIZES + len(sizes)] = sizes
    config[[abi.RESULT, abi.RESULT_ITEMSIZE]] = len(operands), results[0].dtype.itemsize
    if not any(isinstance(x, jax.Array) for x in operands):
        config[abi.KERNEL] = _address(kernel)
        return _run_on_host(config, operands, results)
    config[abi.KERNEL] = register(kernel)
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in results]
    aliases = {len(operands) - 1: 0} if in_place else None
    # Kernels read flat buffers, and XLA would compute an operand once more for each new shape.
    flat = [x if in_place else x.squeeze() for x in operands]
    options = {"vmap_method": "expand_dims", "input_output_aliases": aliases}
    return list(targets.call(kernel, types, flat, config, **options))


def _address(kernel: Kernel) -> int:
    with compiler.lock:
        if kernel.name not in _addresses:
            with compiler.reporting("LLVM or the C library cannot be loaded"):
                _services()
            _addresses[kernel.name] = compiler.load(kernel)
        return _addresses[kernel.name]


def register(kernel: Kernel) -> int:
    """Makes the kernel an FFI target. Returns an id that is the same in every process."""
    identity = int.from_bytes(hashlib.sha256(kernel.name.encode()).digest()[:7])
    with compiler.lock:
        if kernel.name not in _registered:
            targets.require_known_ffi()
            work, handle = _address(Kernel("scheduler.work")), _address(Kernel("scheduler.handle"))
            address, table = _address(kernel), _services()
            if table[abi.N_KERNELS] == abi.MAX_KERNELS:
                raise KernelError(f"a process holds at most {abi.MAX_KERNELS:,} kernels.")
            table[abi.WORK] = work
            slot = abi.KERNELS + 2 * table[abi.N_KERNELS]
            table[slot + 1], table[slot] = address, identity
            table[abi.N_KERNELS] += 1
            targets.register(kernel, handle)  # Last, so that the handler always finds the id.
            _registered.add(kernel.name)
    return identity


@functools.cache
def _services() -> Any:
    """The table of addresses. It is never freed, since calls may be in flight at exit."""
    import llvmlite.binding as llvm

    windows = sys.platform == "win32"
    libc = ctypes.CDLL("msvcrt" if windows else None)
    functions = {
        abi.CALLOC: libc.calloc,
        abi.FREE: libc.free,
        abi.YIELD: ctypes.CDLL("kernel32").SwitchToThread if windows else libc.sched_yield,
    }
    if sys.platform == "linux":
        functions[abi.MADVISE] = libc.madvise
    words = abi.KERNELS + 2 * abi.MAX_KERNELS
    libc.calloc.restype = ctypes.c_void_p
    table: Any = (ctypes.c_int64 * words).from_address(libc.calloc(words, 8))
    for index, function in functions.items():
        table[index] = ctypes.cast(function, ctypes.c_void_p).value
    llvm.add_symbol(abi.SERVICES, ctypes.addressof(table))
    return table


def _run_on_host(config: np.ndarray, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    outputs = [_aligned_empty(x.shape, x.dtype) for x in results]
    buffers = [np.require(x, requirements=["C", "A"]) for x in operands] + outputs
    job = np.zeros(abi.BATCH + 2 * len(buffers) + 1, np.int64)
    job[abi.CONFIG : abi.BATCH] = config
    job[abi.BATCH : -1] = [word for x in buffers for word in (x.ctypes.data, x.size)]
    threads = min(cores(), int(config[abi.PARTS]), 1 + sum(x.size for x in buffers) // PER_THREAD)
    tasks = config[abi.PARTS] * config[abi.PHASES]
    job[[abi.TASKS, abi.MEMBERS, abi.N_BUFFERS, abi.OWNERS]] = tasks, 1, len(buffers), threads + 1
    work = targets.Function(_address(Kernel("scheduler.work")))

    def run(*alive: Any) -> None:  # A helper holds the arrays, even if its caller is interrupted.
        work(job.ctypes.data)

    helpers = [threading.Thread(target=run, args=buffers) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    run()
    for helper in helpers:
        helper.join()
    return outputs


def _aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """JAX takes an array on a 64-byte boundary without copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)

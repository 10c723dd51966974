"""Our FFI targets: their names, and how a compiled program says which ones it needs.

A target's name ends in a digest of this package's source. So a program that was saved, by its
user or by JAX's persistent cache, can never call a kernel that has changed since.
"""

import ast
import ctypes
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu.runtime import compiler, header
from jsparse.backends.cpu.runtime.compiler import Kernel, KernelError

Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)

_LABEL = re.compile(rb"<jsparse kernel ([0-9a-f]{16}) (\(.*?\))>")


def require_known_ffi() -> None:
    """Raises `KernelError` unless our handlers can read this jaxlib's calls."""
    if difference := header.installed_difference():
        raise KernelError(
            f"this jaxlib's FFI is not the one that jsparse knows: {difference}. "
            "Upgrade jsparse, or install a jaxlib that it supports."
        )


def register(kernel: Kernel, handler: int) -> None:
    """Has XLA call the machine code at the address `handler` for this kernel."""
    with compiler.reporting(f"XLA refused the handler of {kernel.name}"):
        capsule = jax.ffi.pycapsule(Function(handler))
        jax.ffi.register_ffi_target(_name(kernel), capsule, platform="cpu")


def call(
    kernel: Kernel, types: Any, operands: Sequence[Any], config: np.ndarray, **options: Any
) -> Any:
    """Calls a registered target. `options` are those of `jax.ffi.ffi_call`."""
    plain = {
        key: np.asarray(x).item() if np.isscalar(x) else x for key, x in kernel.options.items()
    }
    label = f"<jsparse kernel {compiler.SOURCE} {(kernel.path, plain)!r}>"
    # XLA sorts attributes by name, and a handler reads the first.
    return jax.ffi.ffi_call(_name(kernel), types, **options)(*operands, config=config, label=label)


def needed_by(program: bytes) -> list[tuple[str, Kernel]]:
    """The kernels that a serialised program calls, each with the digest of its source."""
    found = []
    for source, text in dict.fromkeys(_LABEL.findall(program)):
        path, options = ast.literal_eval(text.decode())
        found.append((source.decode(), Kernel(path, **options)))
    return found


def _name(kernel: Kernel) -> str:
    return f"{kernel.name}_{compiler.SOURCE}"

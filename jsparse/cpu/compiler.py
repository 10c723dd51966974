"""From a kernel's name to machine code in this process.

numba turns the kernel into LLVM IR; its object code is cached on disk, keyed by this package's
source and the CPU. A later process loads that without importing numba.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

from jsparse.cpu.machine import processor

_DIGEST_BYTES = 32
_C_LIBRARY = {"memcpy", "memmove", "memset", "jsparse_services"}

lock = threading.RLock()
_checked_functions: list[Any] = []  # Keeps their machine code alive.


class Kernel:
    """One variant of a kernel: `"module.function"` under `kernels/`, and its static arguments."""

    def __init__(self, path: str, **options: Any) -> None:
        self.path, self.options = path, options
        parts = [path.replace(".", "_"), *(f"{key}_{value}" for key, value in options.items())]
        self.name = "_".join(["jsparse", *parts])


def load(kernel: Kernel) -> int:
    """The address of a C function of one word. Hold `lock`, and load each kernel once."""
    import llvmlite.binding as llvm

    engine = _engine()
    if os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0":  # Such code needs numba's own runtime.
        _checked_functions.append(_compile(kernel))
        return int(_checked_functions[-1].address)
    path = (
        cache_folder()
        / f"{hashlib.sha256((_fingerprint() + kernel.name).encode()).hexdigest()[:32]}.o"
    )
    code = _read(path)
    if code is None:
        code = _object_code(kernel)
        _write(path, code)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(kernel.name))


def cache_folder() -> Path:
    """Where object code is kept: `JSPARSE_CACHE_DIR`, or the user's cache folder."""
    import platformdirs

    return Path(os.environ.get("JSPARSE_CACHE_DIR") or platformdirs.user_cache_dir("jsparse"))


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    digest, code = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    return code if digest == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # Without a cache, the next process compiles again.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(_checksum(path, code) + code)
        os.replace(file.name, path)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


@functools.cache
def _fingerprint() -> str:
    import llvmlite
    import llvmlite.binding as llvm

    digest = hashlib.sha256(
        repr((llvmlite.__version__, llvm.get_process_triple(), processor())).encode()
    )
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _compile(kernel: Kernel) -> Any:
    import numba

    module, function = kernel.path.split(".")
    package = "jsparse.cpu" if module == "runtime" else "jsparse.cpu.kernels"
    body = getattr(importlib.import_module(f"{package}.{module}"), function)(**kernel.options)
    signature = "int64(int64)" if module == "runtime" else "void(int64)"
    # Full fast-math would assume that no NaN or infinity occurs.
    options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
    return numba.cfunc(signature, **options)(body)


def _object_code(kernel: Kernel) -> bytes:
    import llvmlite.binding as llvm

    function = _compile(kernel)
    module = llvm.parse_assembly(function.inspect_llvm())
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name == function.native_name:
            symbol.name = kernel.name
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
        elif not (symbol.name.startswith("llvm.") or symbol.name in _C_LIBRARY):
            raise RuntimeError(
                f"{kernel.name} calls {symbol.name}: a kernel must not raise or allocate."
            )
    machine, passes = _target_machine(), llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _target_machine() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target, (name, features) = llvm.Target.from_triple(llvm.get_process_triple()), processor()
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, 3, reloc, "jitdefault", jit=True)


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    machine = _target_machine()
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)

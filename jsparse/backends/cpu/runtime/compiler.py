"""From a kernel's name to machine code in this process.

numba turns the kernel into LLVM IR; its object code is cached on disk, keyed by this package's
source, the CPU, and numba's version and settings. A later process loads that without importing
numba.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import importlib.resources
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jsparse.backends.cpu.runtime.machine import processor

_DIGEST_BYTES = 32
_C_LIBRARY = {"memcpy", "memmove", "memset", "jsparse_services"}
# Settings that cannot change a kernel's code, and that job schedulers set anew for each process.
_IRRELEVANT = ("NUMBA_CACHE_", "NUMBA_CUDA_", "NUMBA_NUM_THREADS", "NUMBA_THREADING_")

lock = threading.RLock()
_checked_functions: list[Any] = []  # Keeps their machine code alive.


class KernelError(RuntimeError):
    """Machine code cannot be compiled or loaded in this process."""


class Kernel:
    """One variant of a kernel: `"module.function"` under `kernels/`, and its static arguments."""

    def __init__(self, path: str, **options: Any) -> None:
        self.path, self.options = path, options
        parts = [path.replace(".", "_"), *(f"{key}_{value}" for key, value in options.items())]
        self.name = "_".join(["jsparse", *parts])


def _sources(folder: Any) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry)
        elif entry.name.endswith((".py", ".pyc")) and not entry.name.startswith("."):
            yield entry.read_bytes()


def _source_digest() -> str:
    sources = _sources(importlib.resources.files("jsparse.backends.cpu"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


SOURCE = _source_digest()  # Taken on import, to stand for the code that this process runs.


@contextlib.contextmanager
def reporting(what: str) -> Iterator[None]:
    """Makes any error of the block a `KernelError`: numba and LLVM raise all kinds."""
    try:
        yield
    except KernelError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        settings = "".join(f" {name}={value} is set." for name, value in _variables())
        raise KernelError(
            f"{what} ({type(error).__name__}: {cause}).{settings} Check that numba and llvmlite "
            'work, with default settings, or choose js.kernels("portable").'
        ) from error


@functools.cache
def require_llvm() -> None:
    """Raises `KernelError` unless LLVM loads. Choosing a kernel's options already needs it."""
    with lock, reporting("LLVM cannot be loaded"):
        processor()
        _engine()


def load(kernel: Kernel) -> int:
    """The address of a C function of one word. Hold `lock`, and load each kernel once."""
    with reporting(f"{kernel.name} cannot be compiled"):
        if os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0":  # Such code needs numba's own runtime.
            _checked_functions.append(_compile(kernel))
            return int(_checked_functions[-1].address)
        key = repr((SOURCE, _toolchain(), _variables(), _settings_file(), kernel.name))
        path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.o"
        code = _read(path)
        if code is None:
            code = _object_code(kernel)
            _write(path, code)
        return _link(code, kernel.name)


def load_module(assembly: str, name: str) -> int:
    """The address of a function in LLVM IR, compiled quickly and for any CPU. Hold `lock`."""
    import llvmlite.binding as llvm

    machine, module = _target_machine(optimised=False), llvm.parse_assembly(assembly)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return _link(machine.emit_object(module), name)


def _link(code: bytes, name: str) -> int:
    import llvmlite.binding as llvm

    engine = _engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if address := engine.get_function_address(name):
        return int(address)
    raise LookupError(f"its object code does not define {name}")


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
def _toolchain() -> tuple[Any, ...]:
    """The compilers' versions and their target, found without importing numba."""
    import importlib.metadata

    import llvmlite
    import llvmlite.binding as llvm

    try:
        numba = importlib.metadata.version("numba")
    except importlib.metadata.PackageNotFoundError:  # A bundled application may have no metadata.
        numba = importlib.import_module("numba").__version__
    return numba, llvmlite.__version__, llvm.get_process_triple(), processor()


def _variables() -> list[tuple[str, str]]:
    """numba's settings in the environment. It reads them again for each compilation."""
    names = (x for x in os.environ if x.startswith("NUMBA_") and not x.startswith(_IRRELEVANT))
    return [(name, os.environ[name]) for name in sorted(names)]


def _settings_file() -> bytes:
    try:
        return Path(".numba_config.yaml").read_bytes()
    except OSError:
        return b""


def _compile(kernel: Kernel) -> Any:
    import numba

    module, function = kernel.path.split(".")
    package = "jsparse.backends.cpu." + ("runtime" if module == "scheduler" else "kernels")
    body = getattr(importlib.import_module(f"{package}.{module}"), function)(**kernel.options)
    if _source_digest() != SOURCE:  # New kernels would meet old callers, and be cached as old.
        raise KernelError("jsparse's files have changed since it was imported. Restart Python.")
    signature = "int64(int64)" if module == "scheduler" else "void(int64)"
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
            raise RuntimeError(f"it calls {symbol.name}, but a kernel must not raise or allocate")
    machine, passes = _target_machine(optimised=True), llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _target_machine(*, optimised: bool) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    name, features, level = (*processor(), 3) if optimised else ("", "", 0)
    if target.name == "x86-64":
        # LLVM takes a name that it does not know for a 386, and ends the process without these.
        features = ",".join(filter(None, [features, "+64bit,+cx8"]))
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(name, features, level, reloc, "jitdefault", jit=True)


@functools.cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    machine = _target_machine(optimised=False)  # The engine only links.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)

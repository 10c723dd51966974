"""Whether the FFI header that jaxlib installs agrees with the layouts in `abi`."""

import functools
import re
from pathlib import Path

import jax
import numpy as np

from jsparse.backends.cpu.runtime import abi

# Of XLA's table of functions, only these are called. It renames the others from time to time.
_CALLED = ("Error_Create", "Error_Destroy", "ThreadPool_Schedule", "ThreadPool_NumThreads")
_CONSTANTS = {
    "XLA_FFI_API_MAJOR": abi.API_MAJOR,
    "XLA_FFI_Extension_Metadata": abi.METADATA_EXTENSION,
    "XLA_FFI_Error_Code_INVALID_ARGUMENT": abi.INVALID_ARGUMENT,
}


@functools.cache
def installed_difference() -> str | None:
    """The first way in which the installed jaxlib differs from `abi`, or None."""
    try:
        return difference(Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8"))
    except OSError as error:
        return f"its header cannot be read ({error})"


def difference(header: str) -> str | None:
    """The first way in which the text of `c_api.h` differs from `abi`, or None."""
    header = re.sub(r"//.*|/\*(?s:.*?)\*/", "", header)
    header = header.replace("XLA_FFI_InternalExtension", "XLA_FFI_Extension_Base")  # A newer name.
    header = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\(\s*(\w+)\)", r"void* \1", header)
    try:
        for name, ours in _CONSTANTS.items():
            if (theirs := _constant(header, name)) != ours:
                return f"{name} is {theirs}, not {ours}"
        # A later minor version only adds to the interface.
        if (minor := _constant(header, "XLA_FFI_API_MINOR")) < abi.API_MINOR:
            return f"XLA_FFI_API_MINOR is {minor}, below {abi.API_MINOR}"
        for name in abi.STRUCTS:
            if not _agrees(name, _struct(header, f"XLA_FFI_{name}")):
                return f"XLA_FFI_{name} has another layout"
    except LookupError as error:
        return f"its header does not define {error.args[0]} in a known way"
    return None


def _agrees(name: str, theirs: np.dtype) -> bool:
    ours, found = _places(abi.STRUCTS[name]), _places(theirs)
    if name == "Api":
        return all(ours[f"XLA_FFI_{f}"] == found.get(f"XLA_FFI_{f}") for f in _CALLED)
    if name.endswith("_Args"):  # We fill these in, so XLA must not expect more fields.
        return ours == found
    return ours.items() <= found.items()


def _places(struct: np.dtype) -> dict[str, tuple[int, int]]:
    """Each field's offset and size."""
    return {name: (field[1], field[0].itemsize) for name, field in (struct.fields or {}).items()}


def _constant(header: str, name: str) -> int:
    if found := re.search(rf"{name}(?:\s*=\s*|[ \t]+)(\d+)\b", header):
        return int(found[1])
    raise LookupError(name)


def _struct(header: str, name: str) -> np.dtype:
    found = re.search(rf"struct {name} {{([^}}]*)}}", header)
    fields = (
        [re.fullmatch(r"\s*(.+?)\s+(\w+)", x) for x in found[1].split(";")[:-1]] if found else []
    )
    if not fields or not all(fields):
        raise LookupError(name)
    return np.dtype([(field[2], _type(header, field[1])) for field in fields if field], align=True)


def _type(header: str, name: str) -> np.dtype:
    if "*" in name:
        return np.dtype(np.intp)
    if name in ("size_t", "int64_t"):
        return np.dtype(np.intp if name == "size_t" else np.int64)
    if name in ("int", "int32_t", "uint32_t"):
        return np.dtype(np.int32)
    if f"struct {name} {{" in header:
        return _struct(header, name)
    if f"}} {name};" in header or f"int32_t {name};" in header:  # An enum, or a set of flags.
        return np.dtype(np.int32)
    raise LookupError(name)

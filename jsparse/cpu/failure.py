"""An FFI target that only fails, with a message. It runs Python, but only after a failed check."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.cpu import abi, compiler

_Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def fail(message: str, like: Any, numbers: Sequence[Any]) -> Any:
    """Stops the program with `message` formatted by the scalar `numbers`; typed as `like`."""
    with compiler.lock:
        _register()
    listed = jnp.array(numbers, int).reshape(len(numbers))
    result = jax.ShapeDtypeStruct(like.shape, like.dtype)
    template = f"{listed.dtype.str} {message}"
    return jax.ffi.ffi_call("jsparse_fail", result)(listed, like, message=template)


def _struct(name: str, address: Any) -> Any:
    layout = abi.STRUCTS[name]
    memory: Any = (ctypes.c_char * layout.itemsize).from_address(int(address))
    return np.frombuffer(memory, layout)[0]


def _first_word(address: Any) -> int:
    return ctypes.c_int64.from_address(int(address)).value


def _handle(address: int) -> int:
    frame = _struct("CallFrame", address)
    if frame["extension_start"]:
        extension = _struct("Metadata_Extension", frame["extension_start"])
        version = _struct("Metadata", extension["metadata"])["api_version"]
        version["major_version"], version["minor_version"] = abi.API_MAJOR, abi.API_MINOR
        return 0
    span = _struct("ByteSpan", _first_word(frame["attrs"]["attrs"]))
    dtype, message = ctypes.string_at(int(span["ptr"]), int(span["len"])).decode().split(" ", 1)
    buffer = _struct("Buffer", _first_word(frame["args"]["args"]))
    size = _first_word(buffer["dims"]) * np.dtype(dtype).itemsize
    numbers = np.frombuffer(ctypes.string_at(int(buffer["data"]), size), dtype) if size else ()
    text = ctypes.create_string_buffer(message.format(*map(int, numbers)).encode())
    layout = abi.STRUCTS["Error_Create_Args"]
    request = np.array((layout.itemsize, 0, ctypes.addressof(text), abi.INVALID_ARGUMENT), layout)
    create = _Function(int(_struct("Api", frame["api"])["XLA_FFI_Error_Create"]))
    return int(create(request.ctypes.data))


@functools.cache
def _register() -> Any:
    handler = _Function(_handle)
    jax.ffi.register_ffi_target("jsparse_fail", jax.ffi.pycapsule(handler), platform="cpu")
    return handler  # The cache keeps it alive.

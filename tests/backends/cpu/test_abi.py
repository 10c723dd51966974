"""Our picture of XLA's structs against the header that jaxlib installs, and our handlers on it."""

import ctypes
import re
from pathlib import Path

import jax
import numpy as np
import pytest

from jsparse.backends.cpu.runtime import Kernel, abi, bridge, compiler, failure_code, header

HEADER = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
Function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def edited(old, new):
    text, count = re.subn(old, new, HEADER, count=1)
    assert count
    return text


def test_the_installed_header_agrees():
    assert header.installed_difference() is None


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("API_MAJOR 0", "API_MAJOR 1", "MAJOR is 1"),
        (r"API_MINOR \d+", "API_MINOR 0", "MINOR is 0"),
        ("Extension_Metadata = 1", "Extension_Metadata = 2", "Metadata is 2"),
        ("INVALID_ARGUMENT = 3", "INVALID_ARGUMENT = 4", "ARGUMENT is 4"),
        ("struct XLA_FFI_CallFrame {", r"\g<0> void* more;", "CallFrame has another"),
        ("int64_t rank;", "int32_t rank;", "Buffer has another"),
        ("int64_t rank;", "rank_t rank;", "rank_t"),
        (r"void\*\* args;", r"\g<0> void* more;", "CallFrame has another"),
        (r"int64_t\* num_threads;", r"\g<0> int more;", "NumThreads_Args has another"),
        (r"_XLA_FFI_API_STRUCT_FIELD\(XLA_FFI_Stream_Get\);", "", "Api has another"),
        ("struct XLA_FFI_Array {", "struct XLA_FFI_List {", "XLA_FFI_Array"),
    ],
)
def test_a_header_that_differs(old, new, found):
    assert found in header.difference(edited(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [(r"API_MINOR \d+", "API_MINOR 99"), (r"int64_t\* dims;", r"\g<0> /* A; b */ void* more;")],
)
def test_a_header_that_only_adds(old, new):
    assert header.difference(edited(old, new)) is None


@pytest.mark.parametrize("handler", ["kernels", "checks"])
def test_only_the_metadata_extension_is_the_version_query(handler):
    with compiler.lock:
        if handler == "kernels":
            address = bridge._address(Kernel("scheduler.handle"))
        else:
            address = compiler.load_module(failure_code.build("probe"), "probe")
    frame, other, query, asked, unrelated = (
        np.zeros((), abi.STRUCTS[name])
        for name in ("CallFrame", *["Metadata_Extension"] * 2, *["Metadata"] * 2)
    )
    other["extension_base"]["type"], other["metadata"] = 7, unrelated.ctypes.data
    other["extension_base"]["next"] = query.ctypes.data
    query["extension_base"]["type"], query["metadata"] = abi.METADATA_EXTENSION, asked.ctypes.data
    query.reshape(1).view("i4")[3] = -1  # The padding after the type.
    frame["extension_start"] = other.ctypes.data
    assert Function(address)(frame.ctypes.data) == 0
    assert not any(unrelated.tobytes())
    assert asked["api_version"]["minor_version"] == abi.API_MINOR

"""Our picture of XLA's structs against the header that jaxlib installs."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

from jsparse.cpu import abi

HEADER = re.sub(r"//.*", "", (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text())

HEADER = HEADER.replace("XLA_FFI_InternalExtension", "XLA_FFI_Extension_Base")  # Its newer name.


def c_type(declared):
    if "*" in declared or declared in ("size_t", "int64_t"):
        return np.dtype("i8")
    if re.search(rf"struct {declared} {{", HEADER):
        return c_struct(declared)
    assert declared in ("int", "int32_t") or re.search(rf"(}}|u?int32_t) {declared};", HEADER), (
        declared
    )
    return np.dtype("i4")


def c_struct(name):
    body = re.search(rf"struct {name} {{(.*?)}}", HEADER, re.DOTALL)[1]
    body = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\(\s*(\w+)\)", r"void* \1", body)
    fields = re.findall(r"\s*([^;]+?)\s+(\w+);", body)
    return np.dtype([(field, c_type(declared)) for declared, field in fields], align=True)


@pytest.mark.parametrize("name", abi.STRUCTS)
def test_fields_lie_where_the_header_says(name):
    ours, theirs = abi.STRUCTS[name], c_struct(f"XLA_FFI_{name}")
    # Fields are matched by place: XLA renames some that we never read.
    for field, other in zip(ours.names, theirs.names[: len(ours.names)], strict=True):
        (kind, offset), (their_kind, their_offset) = ours.fields[field], theirs.fields[other]
        assert (offset, kind.itemsize) == (their_offset, their_kind.itemsize), field
    used = {
        "XLA_FFI_Error_Create",
        "XLA_FFI_Error_Destroy",
        "XLA_FFI_ThreadPool_Schedule",
        "XLA_FFI_ThreadPool_NumThreads",
    }
    for field in used & set(ours.names) if name == "Api" else ours.names:
        assert ours.fields[field][1] == theirs.fields[field][1], field


def test_constants():
    # The handlers take any extension on a call frame for the version query, the only kind there is.
    (kinds,) = re.findall(r"enum {([^}]*)} XLA_FFI_Extension\w*_Type;", HEADER)[:1]
    assert re.fullmatch(rf"\s*\w+_Metadata = {abi.METADATA_EXTENSION},\s*", kinds)
    assert re.search(rf"XLA_FFI_Error_Code_INVALID_ARGUMENT = {abi.INVALID_ARGUMENT},", HEADER)
    assert re.search(rf"#define XLA_FFI_API_MAJOR {abi.API_MAJOR}\b", HEADER)
    assert int(re.search(r"#define XLA_FFI_API_MINOR (\d+)", HEADER)[1]) >= abi.API_MINOR

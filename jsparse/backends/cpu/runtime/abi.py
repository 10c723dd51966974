"""The memory layouts that machine code shares with XLA and with Python.

The C structs follow `xla/ffi/api/c_api.h`; `header` compares them with the installed header.
"""

from typing import Any

import numpy as np


def _struct(*fields: tuple[str, Any]) -> np.dtype:
    return np.dtype(list(fields), align=True)


def _words(*names: str) -> list[tuple[str, str]]:
    return [(name, "i8") for name in names]


_HEAD = _words("struct_size", "extension_start")
_VERSION = _struct(*_HEAD, ("major_version", "i4"), ("minor_version", "i4"))
_API_FUNCTIONS = (
    "Error_Create Error_GetMessage Error_Destroy Handler_Register Stream_Get Type_Register "
    "ExecutionContext_Get State_Set State_Get DeviceMemory_Allocate DeviceMemory_Free "
    "ThreadPool_Schedule ThreadPool_NumThreads"
)

# By their names in the header, less the prefix XLA_FFI_. Unread last fields are left out.
STRUCTS = {
    "Extension_Base": _struct(("struct_size", "i8"), ("type", "i4"), ("next", "i8")),
    "Api_Version": _VERSION,
    "Metadata": _struct(("struct_size", "i8"), ("api_version", _VERSION), ("traits", "u4")),
    "Buffer": _struct(*_HEAD, ("dtype", "i4"), *_words("data", "rank", "dims")),
    "Array": _struct(("dtype", "i4"), *_words("size", "data")),
    "ByteSpan": _struct(*_words("ptr", "len")),
    "Args": _struct(*_HEAD, *_words("size", "types", "args")),
    "Rets": _struct(*_HEAD, *_words("size", "types", "rets")),
    "Attrs": _struct(*_HEAD, *_words("size", "types", "names", "attrs")),
    "Error_Create_Args": _struct(*_HEAD, ("message", "i8"), ("errc", "i4")),
    "ThreadPool_Schedule_Args": _struct(*_HEAD, *_words("ctx", "task", "data")),
    "ThreadPool_NumThreads_Args": _struct(*_HEAD, *_words("ctx", "num_threads")),
    "Api": _struct(
        *_HEAD,
        ("api_version", _VERSION),
        *_words("internal_api", *(f"XLA_FFI_{name}" for name in _API_FUNCTIONS.split())),
    ),
}
STRUCTS["Metadata_Extension"] = _struct(
    ("extension_base", STRUCTS["Extension_Base"]), ("metadata", "i8")
)
STRUCTS["CallFrame"] = _struct(
    *_HEAD,
    *_words("api", "ctx"),
    ("stage", "i4"),
    *((name.lower(), STRUCTS[name]) for name in ("Args", "Rets", "Attrs")),
)
METADATA_EXTENSION, INVALID_ARGUMENT, API_MAJOR, API_MINOR = 1, 3, 0, 1


def offset(path: str) -> int:
    """The byte offset of a field, given as `Struct.field.subfield`."""
    name, *fields = path.split(".")
    struct, total = STRUCTS[name], 0
    for field in fields:
        assert struct.fields is not None
        struct, start = struct.fields[field][:2]
        total += start
    return total


# Our own records are arrays of 64-bit words, indexed by these names.

# What a call's first attribute holds; the kernel's run-time sizes follow.
KERNEL, PHASES, PARTS, RESULT_RANK, RESULT, RESULT_ITEMSIZE, SIZES = range(7)
MAX_SIZES = 10

# One call, shared between threads. Each counter has a cache line of its own.
# After the attribute come the batch's sizes; then for each buffer its address, a member's length,
# and its stride along each batch axis; then for each member its first result, if a task gave up.
NEXT, DONE, OWNERS, TASKS, MEMBERS, N_BATCH, N_BUFFERS = 0, 16, 32, 33, 34, 35, 36
GAVE_UP, CONFIG = 37, 38
BATCH = CONFIG + SIZES + MAX_SIZES

# What a kernel is handed. After these comes each buffer's address, member's offset and length.
TASK_PHASE, TASK_PART, TASK_CONFIG, TASK_GAVE_UP, TASK_BUFFERS = range(5)

# The process's addresses, found through one linker symbol so that machine code can be cached.
# After them come the count of loaded kernels, and an id and an address for each.
SERVICES = "jsparse_services"
WORK, CALLOC, FREE, YIELD, MADVISE, N_KERNELS, KERNELS = range(7)
MAX_KERNELS = 8192

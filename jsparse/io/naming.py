"""What a file's name says about its kind and compression."""

import os
from pathlib import PurePath
from typing import IO, Any, NamedTuple, TypeAlias

File: TypeAlias = str | os.PathLike[str] | IO[Any]

_KINDS = {".mtx": ".mtx", ".mm": ".mtx", ".ttx": ".mtx", ".tns": ".tns", ".npz": ".npz"}
_COMPRESSIONS = (".gz", ".bz2")

KNOWN = (
    "The extensions are .npz, .mtx (Matrix Market) and .tns (FROSTT), each also with .gz or "
    ".bz2. Rename the file, or pass one as extension=."
)


class Name(NamedTuple):
    """A file's name for messages, its kind (".mtx", ".tns" or ".npz") and its compression."""

    text: str
    kind: str | None
    compression: str | None


def is_path(file: Any) -> bool:
    """Whether `file` names a file, rather than being an open one."""
    return isinstance(file, str | bytes | os.PathLike)


def name_of(file: File, extension: str | None) -> Name:
    """By `extension` if it is given, else by the name of the path or open file."""
    name: Any = file if is_path(file) else getattr(file, "name", None)
    text = os.fsdecode(name) if is_path(name) and name else f"<{type(file).__name__}>"
    last = PurePath(text).name if extension is None else f".{extension}"
    suffixes = ["", *(f".{part}" for part in last.lower().split(".")[1:])]
    compression = suffixes.pop() if suffixes[-1] in _COMPRESSIONS else None
    kind = _KINDS.get(suffixes[-1])
    if extension is not None and kind is None:
        raise ValueError(f"extension={extension!r} is unknown. {KNOWN}")
    return Name(text, kind, compression)

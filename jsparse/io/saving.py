"""`save`: from an array to a path, atomically, or to an open file."""

import bz2
import contextlib
import gzip
import io
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jsparse.interop.host import checked_on_host
from jsparse.io.archive import write_member
from jsparse.io.contents import Contents
from jsparse.io.frostt import write_frostt
from jsparse.io.limits import check_sizes, least_packed_size
from jsparse.io.matrix_market import write_matrix_market
from jsparse.io.naming import KNOWN, File, is_path, name_of
from jsparse.io.native_npz import ONE_ARRAY, TREE, Members, describe_sparse, with_header
from jsparse.io.trees import describe_tree
from jsparse.storage import SparseArray


def save(path: File, a: Any, *, extension: str | None = None) -> None:
    """Writes a sparse array, or a whole pytree such as a model or an optimiser's state.

    A `.npz` file keeps every array exactly: encoding, dtype and every buffer. Matrix Market
    (`.mtx`) and extended FROSTT (`.tns`) keep the shape and the stored elements of one sparse
    array. A path is replaced in one step, so a failure leaves the old file whole.

    Args:
        path: A path or an open file. A further `.gz` or `.bz2` compresses it.
        a: A concrete array, or a pytree of sparse and dense arrays, random keys, numbers and
            strings. Leaves such as functions are left to `load`'s `like=`. A sparse array that
            fails `validate()` is refused.
        extension: Says what to write, as in `".mtx.gz"`, where the name does not. An open file
            without one gets `.npz`, or `.mtx` if it is open for text.

    Example:
        >>> import io
        >>> js.save(file := io.StringIO(), js.eye(2, 3), extension=".tns")
        >>> print(file.getvalue(), end="")
        # extended FROSTT format
        2 2
        2 3
        1 1 1.0
        2 2 1.0
    """
    if not (is_path(path) or hasattr(path, "write")):
        raise ValueError(
            f"save takes a path or a file, then the array, but got {type(path).__name__} first."
        )
    text, kind, compression = name_of(path, extension)
    is_text = _is_text(path)
    if kind is None and is_path(path):
        raise ValueError(f"save: {text}: the name does not say what to write. {KNOWN}")
    kind = kind or (".mtx" if is_text else ".npz")
    if isinstance(getattr(path, "buffer", path), gzip.GzipFile | bz2.BZ2File):
        compression = None
    if is_text and (kind == ".npz" or compression):
        raise ValueError(f"save: {text} is open for text, but needs bytes. Open it with 'wb'.")
    if kind != ".npz" and not isinstance(a, SparseArray):
        raise ValueError(
            f"save: a {kind} file holds one sparse array, but got {type(a).__name__}. Save a tree "
            "as .npz, or convert an array with js.asarray."
        )
    held = _members(a) if kind == ".npz" else _contents(a)
    with _destination(path) as destination:
        packed: Any = _WriteOnly(destination)
        with _compressing(packed, compression) as file:
            stream: Any = _WriteOnly(file)
            if isinstance(held, Contents):
                (write_matrix_market if kind == ".mtx" else write_frostt)(stream, held)
            else:
                _write_npz(stream, held, packed)


def _contents(a: SparseArray) -> Contents:
    a = checked_on_host(a, "save")
    check_sizes(a.shape)
    return Contents.of(a)


def _members(a: Any) -> Members:
    if isinstance(a, SparseArray):
        fields, members = describe_sparse(checked_on_host(a, "save"))
        return with_header({"version": ONE_ARRAY, **fields}, members)
    root, members = describe_tree(a)
    return with_header({"version": TREE, "tree": root}, members)


def _write_npz(stream: Any, members: Members, packed: "_WriteOnly") -> None:
    """Adds noise to a file that has shrunk so far that `load` would take it for a bomb."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, x in members.items():
            write_member(archive, name, x)
        missing = least_packed_size(stream.count, len(members)) - packed.count
        if missing > 0:
            noise = np.random.default_rng(0).integers(256, size=missing, dtype=np.uint8)
            write_member(archive, "ballast", noise)


class _WriteOnly:
    """Keeps SciPy and zipfile from seeking, which gzip refuses and append mode ignores."""

    read = None  # NumPy takes whatever lacks this attribute for a path.

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.count, self.flush = file, 0, getattr(file, "flush", lambda: None)

    def write(self, data: bytes) -> int:
        self._file.write(data)
        self.count += len(data)
        return len(data)


def _is_text(path: Any) -> bool:
    return hasattr(path, "encoding")  # Wrappers such as tempfile's are no `io.TextIOBase`.


@contextlib.contextmanager
def _destination(path: Any) -> Iterator[IO[bytes]]:
    if _is_text(path):
        yield (file := io.BytesIO())
        path.write(file.getvalue().decode())
    elif not is_path(path):
        yield path
    elif os.path.exists(path) and not os.path.isfile(path):  # A pipe or device is not replaced.
        with open(path, "wb") as device:
            yield device
    else:
        with _replacing(os.path.realpath(os.fsdecode(path))) as new:
            yield new


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place and permissions of `path` once it is whole and on disk."""
    temporary = os.path.join(os.path.dirname(path), f".jsparse-{secrets.token_hex(8)}.tmp")
    exists = os.path.exists(path)
    if exists:
        open(path, "ab").close()  # Renaming would replace a read-only file too.
    try:
        file = open(temporary, "xb")  # noqa: SIM115
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None
    try:
        with file:
            if exists:
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _compressing(file: IO[bytes], compression: str | None) -> Any:
    if compression == ".gz":  # Without a name or a time, equal arrays give equal bytes.
        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    return bz2.BZ2File(file, "wb") if compression else contextlib.nullcontext(file)

"""`load`: from a path or an open file to an array."""

import bz2
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

from jsparse.encoding import FormatLike, resolve_format
from jsparse.interop.converting import encoding_for
from jsparse.io.archive import read_archive
from jsparse.io.frostt import read_frostt
from jsparse.io.limits import Limits
from jsparse.io.matrix_market import read_matrix_market
from jsparse.io.naming import KNOWN, File, is_path, name_of
from jsparse.io.native_npz import HEADER, read_npz
from jsparse.io.scipy_npz import read_scipy_npz
from jsparse.primitives.settings import error_setting
from jsparse.storage import SparseArray, convert
from jsparse.storage.seal import as_capacity


def load(
    path: File,
    format: FormatLike = None,
    *,
    dtype: Any = None,
    n_batch: int | None = None,
    n_dense: int | None = None,
    capacity: int | None = None,
    extension: str | None = None,
    max_bytes: int | None = None,
) -> SparseArray:
    """Reads a Matrix Market (`.mtx`), FROSTT (`.tns`) or `.npz` file, ours or SciPy's.

    Args:
        path: A path or an open file, plain or compressed with gzip or bzip2.
        format: By default that of a `.npz` file; for text, CSR for a matrix and COO otherwise.
        dtype: By default the file's own, narrowed to 32 bits unless x64 is on. Values are rounded
            to it, but one that it cannot hold is an error.
        n_batch: As for `asarray`.
        n_dense: As for `asarray`.
        capacity: As for `asarray`.
        extension: Says what kind of file it is, as in `".tns"`, where its name does not.
        max_bytes: How much a compressed file may unpack to, and how much memory its shape alone
            may take. By default 100 times the file's size, and at least 64 and 512 MiB.

    Raises:
        ValueError: If the file is not valid. The message names the file, the cause and the line.

    Example:
        >>> import io
        >>> text = "%%MatrixMarket matrix coordinate real symmetric\\n2 2 1\\n2 1 1.5D+02\\n"
        >>> print(js.load(io.StringIO(text)).todense())
        [[  0. 150.]
         [150.   0.]]
    """
    name, capacity = name_of(path, extension), as_capacity(capacity)
    try:
        with _opened(path) as packed, error_setting("raise"):
            limits = Limits.for_file(packed.seek(0, io.SEEK_END), max_bytes)
            file = _unpacked(packed, limits)
            kind, own = name.kind or _kind_of(file), None
            if kind != ".npz":
                contents = (read_matrix_market if kind == ".mtx" else read_frostt)(file, dtype)
            elif HEADER not in (archive := read_archive(file, limits)):
                contents, own = read_scipy_npz(archive, dtype)
            else:
                a = read_npz(archive, dtype, file.seek(0, io.SEEK_END))
                encoding = encoding_for(a.encoding, a.shape, format, n_batch, n_dense, capacity)
                if encoding != a.encoding:
                    limits.check_shape(a.shape, encoding, a.dtype)
                return convert(a, encoding, capacity, name="converting")
            shape = contents.shape
            own = own or resolve_format(None, len(shape))
            encoding = encoding_for(own, shape, format, n_batch, n_dense, capacity)
            limits.check_shape(shape, encoding, contents.values.dtype)
            return contents.store(encoding, capacity)
    except ValueError as error:
        raise ValueError(f"load: {name.text}: {error}") from error.__cause__


@contextlib.contextmanager
def _opened(path: Any) -> Iterator[IO[bytes]]:
    """A binary file that can seek. An open file is read from where it stands, and left open."""
    if is_path(path):
        with open(path, "rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    elif hasattr(path, "read"):
        data = path.read()
        yield io.BytesIO(data.encode(errors="replace") if isinstance(data, str) else data)
    else:
        raise ValueError("expected a path or an open file.")


def _start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    return start


def _unpacked(file: IO[bytes], limits: Limits) -> IO[bytes]:
    """Unpacked whole, so that a bomb is refused before any of it is parsed."""
    start = _start(file)
    if not start.startswith((b"\x1f\x8b", b"BZh")):
        return file
    unpacked = io.BytesIO()
    try:
        with (bz2.open if start.startswith(b"BZh") else gzip.open)(file) as source:  # type: ignore[operator]
            while unpacked.write(source.read(2**20)):
                limits.check_unpacked(unpacked.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"the compressed data is damaged or cut short ({error}).") from None
    return unpacked


def _kind_of(file: IO[bytes]) -> str:
    """For a name that does not tell. FROSTT has no signature, so it is never guessed."""
    start = _start(file)
    if start.startswith(b"PK"):
        return ".npz"
    if b"%matrixmarket" in start.lower():
        return ".mtx"
    raise ValueError(f"neither its name nor its first bytes say what kind of file it is. {KNOWN}")

"""`load`: from a path or an open file to an array."""

import bz2
import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

from jsparse.core.settings import error_setting
from jsparse.encoding import FormatLike, resolve_format
from jsparse.interop.converting import encoding_for
from jsparse.io.archive import open_archive, streamed_size
from jsparse.io.foreign_npz import read_foreign_npz
from jsparse.io.frostt import read_frostt
from jsparse.io.limits import Limits
from jsparse.io.matrix_market import read_matrix_market
from jsparse.io.naming import KNOWN, File, is_path, name_of
from jsparse.io.native_npz import HEADER, TREE, Budget, read_header, read_sparse
from jsparse.io.nodes import Place
from jsparse.io.restoring import restored
from jsparse.io.trees import TreeReader
from jsparse.storage import convert
from jsparse.storage.seal import as_capacity


def load(
    path: File,
    format: FormatLike = None,
    *,
    like: Any = None,
    dtype: Any = None,
    n_batch: int | None = None,
    n_dense: int | None = None,
    capacity: int | None = None,
    extension: str | None = None,
    max_bytes: int | None = None,
) -> Any:
    """Reads a sparse array, or the whole pytree that `save` wrote.

    The file is Matrix Market (`.mtx`), FROSTT (`.tns`) or `.npz`: ours, SciPy's or pydata/sparse's.
    `format`, `dtype`, `n_batch`, `n_dense` and `capacity` are for a file of one sparse array.

    Args:
        path: A path or an open file, plain or compressed with gzip or bzip2.
        format: By default that of a `.npz` file; for text, CSR for a matrix and COO otherwise.
        like: A tree with the keys and shapes of the saved one, as `jax.eval_shape` gives. It
            supplies the containers, the devices, and leaves such as functions and strings; arrays
            and numbers come from the file, with their dtypes and patterns. Without it, containers
            are dicts, lists and tuples, and functions are None.
        dtype: By default the file's own, narrowed to 32 bits unless x64 is on. Values are rounded
            to it, but one that it cannot hold is an error.
        n_batch: As for `asarray`.
        n_dense: As for `asarray`.
        capacity: As for `asarray`.
        extension: Says what kind of file it is, as in `".tns"`, where its name does not.
        max_bytes: How much a compressed file may unpack to, and how much memory its shape alone
            may take. By default 100 times the file's size, and at least 64 and 512 MiB.

    Raises:
        ValueError: If the file is not valid, or does not match `like`. The message names the
            file, the cause, and the line or the place in the tree.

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
            file, limits = _unpacked(packed, limits)
            options = format, n_batch, n_dense, capacity
            saved = _read(file, name.kind or _kind_of(file), limits, dtype, options)
            return saved if like is None else restored(saved, like, Place())
    except RecursionError:
        raise ValueError(f"load: {name.text}: it is damaged, or nested too deeply.") from None
    except ValueError as error:
        raise ValueError(f"load: {name.text}: {error}") from error.__cause__


def _read(file: IO[bytes], kind: str, limits: Limits, dtype: Any, options: tuple) -> Any:
    """`options` are the format, `n_batch`, `n_dense` and the capacity."""
    own, capacity = None, options[-1]
    if kind != ".npz":
        contents = (read_matrix_market if kind == ".mtx" else read_frostt)(file, dtype)
    elif HEADER not in (archive := open_archive(file, limits)):
        contents, own = read_foreign_npz(archive, dtype)
    else:
        header, size = read_header(archive), file.seek(0, io.SEEK_END)
        if header["version"] == TREE:
            if any(option is not None for option in (dtype, *options)):
                raise ValueError(
                    "it holds a tree, but format, dtype, n_batch, n_dense and capacity are for one "
                    "sparse array. Pass a model as like=, and convert its arrays afterwards."
                )
            return TreeReader(archive, size).read(header["tree"], Place())
        a = read_sparse(header, archive, dtype, Budget(size))
        encoding = encoding_for(a.encoding, a.shape, *options)
        if encoding != a.encoding:
            limits.check_shape(a.shape, encoding, a.dtype)
        return convert(a, encoding, capacity, name="converting")
    shape = contents.shape
    encoding = encoding_for(own or resolve_format(None, len(shape)), shape, *options)
    limits.check_shape(shape, encoding, contents.values.dtype)
    return contents.store(encoding, capacity)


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


def _unpacked(file: IO[bytes], limits: Limits) -> tuple[IO[bytes], Limits]:
    """Unpacked whole, so that a bomb is refused before any of it is parsed.

    Padding compresses as well as a bomb does, so the buffers that `save` wrote get further room.
    """
    start = _start(file)
    if not start.startswith((b"\x1f\x8b", b"BZh")):
        return file, limits
    unpacked, is_measured = io.BytesIO(), False
    try:
        with (bz2.open if start.startswith(b"BZh") else gzip.open)(file) as source:  # type: ignore[operator]
            while unpacked.write(source.read(2**20)):
                if unpacked.tell() > limits.unpacked and not is_measured:
                    source.seek(0)
                    buffers = streamed_size(source, HEADER, limits)
                    limits, is_measured = limits.with_room_for(buffers), True
                    source.seek(unpacked.tell())
                limits.check_unpacked(unpacked.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"the compressed data is damaged or cut short ({error}).") from None
    return unpacked, limits


def _kind_of(file: IO[bytes]) -> str:
    """For a name that does not tell. FROSTT has no signature, so it is never guessed."""
    start = _start(file)
    if start.startswith(b"PK"):
        return ".npz"
    if b"%matrixmarket" in start.lower():
        return ".mtx"
    raise ValueError(f"neither its name nor its first bytes say what kind of file it is. {KNOWN}")

"""Large Matrix Market bodies through SciPy's parallel parser, where it is known to be right."""

import io
from collections.abc import Iterator
from typing import IO

import jax.numpy as jnp
import numpy as np

from jsparse.io.limits import MAX_LINE
from jsparse.io.screen import is_plain
from jsparse.io.table import Columns, Table
from jsparse.ops.inputs import misfits, rounded

_BLOCK = 2**19


def read_bulk(file: IO[bytes], header_lines: int, columns: Columns, count: int) -> Table | None:
    """What `read_table` gives for the lines after the header, or None if any is unusual or bad.

    The file's position is left as it was.
    """
    import scipy.io

    if columns.field == "unsigned-integer" or (
        columns.dtype.kind in "iu" and columns.field == "real"
    ):
        return None
    position = file.tell()
    try:
        file.seek(0)
        if any(b"\r" in file.readline().rstrip(b"\n")[:-1] for _ in range(header_lines)):
            return None
        source = _Screened(file, columns, count)
        matrix = scipy.io.mmread(source, spmatrix=False)
    except (ValueError, OverflowError):
        return None
    finally:
        file.seek(position)
    values = rounded(matrix.data, columns.dtype)
    if jnp.issubdtype(values.dtype, jnp.inexact) and np.can_cast(
        matrix.dtype, values.dtype, "same_kind"
    ):
        fits = np.isfinite(values).all()
    else:
        fits = np.isfinite(matrix.data).all() and not misfits(matrix.data, columns.dtype).any()
    return Table(list(matrix.coords), values) if source.complete and fits else None


class _Screened:
    """A file of a standard header and the body's blocks, which ends before one that is not plain.

    SciPy's threads parse one block while the next is screened.
    """

    def __init__(self, file: IO[bytes], columns: Columns, count: int) -> None:
        self.complete = False
        self._blocks = self._screen(file, columns, count)

    def read(self, size: int = -1) -> bytes:
        return next(self._blocks, b"")

    def _screen(self, file: IO[bytes], columns: Columns, count: int) -> Iterator[bytes]:
        rows, cols = columns.sizes
        banner = f"%%MatrixMarket matrix coordinate {columns.field} general"
        yield f"{banner}\n{rows} {cols} {count}\n".encode()
        begin, size = file.tell(), file.seek(0, io.SEEK_END)
        while begin < size:
            file.seek(begin + _BLOCK)  # Find the line end first, so that the block is read once.
            length = _BLOCK + len(file.readline(MAX_LINE))
            file.seek(begin)
            block, begin = file.read(length), begin + length
            if begin >= size:  # SciPy can crash on a last line without its end.
                block = block.rstrip() + b"\n"
            if not is_plain(block, columns.n_values, integers=columns.field == "integer"):
                return
            yield block
        self.complete = True

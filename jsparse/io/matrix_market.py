"""Matrix Market files, with the `vector` and `tensor` objects that other libraries add."""

import math
import warnings
from typing import IO, Any

import numpy as np

from jsparse.io.bulk import read_bulk
from jsparse.io.contents import Contents
from jsparse.io.limits import check_sizes
from jsparse.io.lines import Line, Lines
from jsparse.io.table import Columns, Table, read_table, write_table
from jsparse.ops.inputs import dtype_for, widened
from jsparse.storage.layout import Shape

_RANKS = {"matrix": 2, "vector": 1, "tensor": None}
_DTYPES = {
    "real": np.float64,
    "double": np.float64,
    "float": np.float64,
    "complex": np.complex128,
    "integer": np.int64,
    "unsigned-integer": np.uint64,
    "pattern": np.float64,
}
_WORDS = {
    "object": tuple(_RANKS),
    "format": ("coordinate", "array"),
    "field": tuple(_DTYPES),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_BULK = 2000  # Fewer entries are read sooner than SciPy starts its threads.


def read_matrix_market(file: IO[bytes], dtype: Any) -> Contents:
    """The entries of a file, with the mirror images that its symmetry implies."""
    lines = Lines(file, "%")
    kind, form, field, symmetry = _banner(lines.start)
    header = lines.take()
    if header is None:
        raise ValueError("the file ends before the line that gives the sizes.")
    rank, listed = _RANKS[kind], form == "coordinate"
    what = {2: "rows, columns", 1: "length", None: "sizes"}[rank] + " and entries" * listed
    numbers = header.counts(f"the {what}", rank and rank + listed)
    shape = numbers[: len(numbers) - listed]
    check_sizes(shape)
    if symmetry != "general" and (len(shape) != 2 or shape[0] != shape[1]):
        raise header.error(f"a {symmetry} matrix is square, but the shape is {shape}.")

    dtype, field = (
        dtype_for(_DTYPES[field], dtype),
        "real" if field in ("double", "float") else field,
    )
    columns = Columns(shape if listed else (), field, dtype)
    count = numbers[-1] if listed else _array_length(shape, symmetry)
    columns.check_promise(count, lines.size, header)
    table, entry = None, lines.peek()
    if field == "pattern" and entry and len(entry.text.split()) == len(shape) + 1:
        table = _pattern_with_values(lines, columns, count)
    elif listed and len(shape) == 2 and count >= _BULK:
        table = read_bulk(file, header.number, columns, count)
    table = table or read_table(lines.blocks(), columns, count)
    if not listed:
        table = Table(_array_coordinates(shape, symmetry), table.values)
    return Contents(shape, *(table if symmetry == "general" else _mirrored(table, symmetry)))


def _banner(start: str) -> list[str]:
    text = start.lstrip()
    line = Line(start.count("\n", 0, len(start) - len(text)) + 1, text.partition("\n")[0])
    first, *words = line.text.lower().split() or [""]
    if first not in ("%%matrixmarket", "%matrixmarket") or len(words) != len(_WORDS):
        raise line.error(
            "expected a five-word banner, as in '%%MatrixMarket matrix coordinate real general'."
        )
    for word, (what, known) in zip(words, _WORDS.items()):
        if word not in known:
            raise line.error(f"the {what} is {word[:40]!r}, but must be one of {', '.join(known)}.")
    if words[2] == "pattern" and (words[1] == "array" or words[3] == "skew-symmetric"):
        raise line.error("a pattern has no values, so it is neither an array nor skew-symmetric.")
    return words


def _pattern_with_values(lines: Lines, columns: Columns, count: int) -> Table:
    """Some published files are like this, and other readers go by the banner too."""
    valued = columns._replace(field="real", dtype=np.dtype(np.float64))
    coords, values = read_table(lines.blocks(), valued, count)
    if (values != 1).any():
        warnings.warn(
            "load: the banner says 'pattern', so every entry is 1, but the lines have other "
            "values. To read those, change the banner to 'real' or 'integer'.",
            stacklevel=4,
        )
    return Table(coords, np.ones(count, columns.dtype))


def _array_length(shape: Shape, symmetry: str) -> int:
    if symmetry == "general":
        return math.prod(shape)
    return shape[0] * (shape[0] + (-1 if symmetry == "skew-symmetric" else 1)) // 2


def _array_coordinates(shape: Shape, symmetry: str) -> list[np.ndarray]:
    """An array lists its columns in turn; with a symmetry, only the lower triangle's."""
    if not math.prod(shape):
        return [np.zeros(0, np.int64) for _ in shape]
    if symmetry == "general":
        return list(np.unravel_index(np.arange(math.prod(shape)), shape, order="F"))
    return list(np.triu_indices(shape[0], int(symmetry == "skew-symmetric"))[::-1])


def _mirrored(table: Table, symmetry: str) -> Table:
    (rows, columns), values = table
    off = rows != columns
    images = values[off]
    _check_one_triangle(rows, columns, symmetry)
    if symmetry == "hermitian" and values.dtype.kind == "c":
        images = images.conj()
    if symmetry == "skew-symmetric":
        _refuse(
            table, ~off & (values != 0), "is on the diagonal, where a skew-symmetric matrix is 0"
        )
        if values.dtype.kind in "biu":
            lost = values == np.iinfo(values.dtype).min if values.dtype.kind == "i" else values != 0
            _refuse(table, off & lost, f"has a mirror image that does not fit {values.dtype}")
        images = images if values.dtype == bool else -images
    coords = [np.concatenate([rows, columns[off]]), np.concatenate([columns, rows[off]])]
    return Table(coords, np.concatenate([values, images]))


def _check_one_triangle(rows: np.ndarray, columns: np.ndarray, symmetry: str) -> None:
    """Either triangle may give an entry. If both did, mirroring would double it."""
    above = rows < columns
    if not (above.any() and (rows > columns).any()):
        return
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    order = np.lexsort((low, high))
    high, low, above = high[order], low[order], above[order]
    twice = (high[1:] == high[:-1]) & (low[1:] == low[:-1]) & (above[1:] != above[:-1])
    if twice.any():
        i, j = high[twice.argmax()] + 1, low[twice.argmax()] + 1
        raise ValueError(
            f"a {symmetry} file lists one triangle, but this has both ({i}, {j}) and ({j}, {i}). "
            "If it lists the whole matrix, its banner must say 'general'."
        )


def _refuse(table: Table, wrong: np.ndarray, cause: str) -> None:
    if wrong.any():
        i, j = (c[wrong.argmax()] + 1 for c in table.coords)
        raise ValueError(f"the entry ({i}, {j}) {cause}.")


def write_matrix_market(file: IO[bytes], contents: Contents) -> None:
    """Writes the general coordinate form, in the fewest digits that give each value back."""
    import scipy.io
    import scipy.sparse

    shape, coords, values = contents
    field = {"f": "real", "c": "complex"}.get(values.dtype.kind, "integer")
    if field == "integer":
        values = widened(values)
        if values.max(initial=0) < 2**63:
            values = values.astype(np.int64)
        else:
            field = "unsigned-integer"
    if len(shape) == 2 and len(values) and field != "unsigned-integer":
        matrix = scipy.sparse.coo_array((values, tuple(coords)), shape=shape)
        scipy.io.mmwrite(file, matrix, symmetry="general")
        return
    kind = {1: "vector", 2: "matrix"}.get(len(shape), "tensor")
    sizes = " ".join(map(str, (*shape, len(values))))
    file.write(f"%%MatrixMarket {kind} coordinate {field} general\n{sizes}\n".encode())
    write_table(file, Table(coords, values))

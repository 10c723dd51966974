"""The body of a text file: on each line, indices from 1 and then a value. NumPy parses it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import IO, NamedTuple

import jax.numpy as jnp
import numpy as np

from jsparse.io.lines import Block, Line, as_count
from jsparse.ops.inputs import integer_range, misfit, narrowed

_LINES_AT_ONCE = 2**16
_BAD_INDEX = "an index is not an integer of 64 bits."
_FORTRAN_EXPONENTS = str.maketrans("dD", "ee")
_READS_FLOATS_AS_INTEGERS = np.lib.NumpyVersion(np.__version__) < "2.3.0"  # With a warning only.


class Columns(NamedTuple):
    """What a line holds.

    Attributes:
        sizes: The largest index allowed in each index column.
        field: "pattern" (no value), "integer", "unsigned-integer", "real" or "complex".
        dtype: The dtype that the values have to fit.
    """

    sizes: tuple[int, ...]
    field: str
    dtype: np.dtype

    @property
    def n_values(self) -> int:
        """How many numbers make up the value."""
        return {"pattern": 0, "complex": 2}.get(self.field, 1)

    def check_promise(self, count: int, size: int, header: Line) -> None:
        """Refuses a count of lines that a file of `size` bytes has no room for."""
        if count * 2 * (len(self.sizes) + self.n_values) > size:
            raise header.error(
                f"{count:,} entries are declared, more than the file's {size:,} bytes can hold. "
                "Is it cut short?"
            )


class Table(NamedTuple):
    """Coordinates from 0, and values in the dtype asked for."""

    coords: list[np.ndarray]
    values: np.ndarray


def read_table(blocks: Iterable[Block], columns: Columns, count: int | None) -> Table:
    """All lines, of which there must be `count`, if it is given."""
    parts, total = [], 0
    for block in blocks:
        try:
            parts.append(_parse(block.text, columns))
        except ValueError:
            raise _first_error(block.lines(), columns) from None
        total += len(parts[-1].values)
        if count is not None and total > count:
            raise block.lines()[count - total].error(f"only {count:,} entries are declared.")
    if count is not None and total < count:
        raise ValueError(f"{count:,} entries are declared, but the file ends after {total:,}.")
    if not parts:
        return Table([np.zeros(0, np.int64) for _ in columns.sizes], np.zeros(0, columns.dtype))
    coords = [np.concatenate(axis) for axis in zip(*(part.coords for part in parts))]
    return Table(coords, np.concatenate([part.values for part in parts]))


def _parse(text: str, columns: Columns) -> Table:
    """Raises `ValueError` if any line is bad. For a single line, the message gives the cause."""
    text, dtype = text.translate(_FORTRAN_EXPONENTS), columns.dtype
    whole = not jnp.issubdtype(dtype, jnp.inexact)
    number = np.uint64 if dtype == np.uint64 else np.int64 if whole else np.float64
    try:
        indices, numbers = _load(text, columns, np.int64, number)
    except ValueError:  # Integers may be spelled as 3.0 or 2e+05.
        indices, numbers = _load(text, columns, np.float64, np.float64)
        spelled = functools.cache(lambda: _load(text, columns, object, object))
        try:
            indices = _integers(indices, lambda: spelled()[0], np.dtype(np.int64))
        except ValueError:
            raise ValueError(_BAD_INDEX) from None
        if whole:
            numbers = _integers(numbers, lambda: spelled()[1], dtype)
    for axis, (index, size) in enumerate(zip(indices.T, columns.sizes)):
        if index.min() < 1:
            raise ValueError(f"indices start at 1, but axis {axis} has {index.min()}.")
        if index.max() > size:
            raise ValueError(f"the index {index.max()} is past axis {axis}, of size {size}.")
    infinite = np.count_nonzero(np.isinf(numbers))
    if infinite and infinite > text.lower().count("inf"):
        raise ValueError("the value is too large for any dtype.")
    if columns.field == "complex" and (not whole or numbers[:, 1].any()):
        values = np.ascontiguousarray(numbers, np.float64).view(np.complex128)[:, 0]
    else:
        values = numbers[:, 0] if columns.n_values else np.ones(len(numbers), np.int8)
    return Table([index - 1 for index in indices.T], narrowed(values, dtype))


def _load(text: str, columns: Columns, index: type, number: type) -> tuple[np.ndarray, np.ndarray]:
    row = [("indices", index, (len(columns.sizes),)), ("numbers", number, (columns.n_values,))]
    strict = warnings.catch_warnings(action="error", category=DeprecationWarning)
    try:
        with strict if _READS_FLOATS_AS_INTEGERS else contextlib.nullcontext():
            table = np.loadtxt(text.split("\n"), row, comments=None, ndmin=1)
    except ValueError:
        raise ValueError(_cause(text.partition("\n")[0].split(), columns)) from None
    return table["indices"], table["numbers"]


def _integers(rough: np.ndarray, spelled: Callable[[], np.ndarray], dtype: np.dtype) -> np.ndarray:
    """Numbers read as floats, as `dtype`. Large ones are read again, since a float drops digits."""
    large = np.isfinite(rough) & (np.abs(rough) >= 2**31)
    result = narrowed(np.where(large, 0, rough), dtype)
    if large.any():
        low, high = integer_range(dtype)
        exact = list(map(Decimal, spelled()[large]))
        for value in exact:
            if not low <= value <= high or value != int(value):
                raise misfit("the value", value, dtype)
        result[large] = list(map(int, exact))
    return result


def _cause(fields: list[str], columns: Columns) -> str:
    """Why NumPy refused a line."""
    rank = len(columns.sizes)
    if any("," in field or ";" in field for field in fields):
        return "numbers take a decimal point, never a comma, and only white space separates them."
    if len(fields) != rank + columns.n_values:
        value = ("no value", "a value", "a real and an imaginary part")[columns.n_values]
        return f"expected {rank} indices and {value}, but found {len(fields)} fields."
    if any(as_count(field.removeprefix("-")) is None for field in fields[:rank]):
        return _BAD_INDEX
    return "the value is not a number."


def _first_error(lines: list[Line], columns: Columns) -> ValueError:
    """Halves the lines, of which one at least is bad, down to the first that is."""
    cause = _fault(lines, columns)
    while len(lines) > 1:
        halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
        found = next(((half, fault) for half in halves if (fault := _fault(half, columns))), None)
        if found is None:  # Only these lines together are bad.
            break
        lines, cause = found
    return lines[0].error(cause)


def _fault(lines: list[Line], columns: Columns) -> str:
    try:
        _parse("\n".join(line.text for line in lines), columns)
    except ValueError as error:
        return str(error)
    return ""


def write_table(file: IO[bytes], table: Table) -> None:
    """Writes a line for each entry, in the fewest digits that give its value back."""
    values = table.values.astype(np.int8) if table.values.dtype == bool else table.values
    numbers = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    for begin in range(0, len(values), _LINES_AT_ONCE):
        part = slice(begin, begin + _LINES_AT_ONCE)
        fields = [list(map(str, (c[part].astype(np.int64) + 1).tolist())) for c in table.coords]
        with np.printoptions(legacy=False):  # A legacy mode would drop digits.
            fields += [list(map(str, x[part])) for x in numbers]
        file.write("".join(" ".join(line) + "\n" for line in zip(*fields)).encode())

"""Named formats, and the encoding that a `format=` argument means for an array of some rank."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeAlias

from jsparse.encoding.encoding import Encoding
from jsparse.encoding.level import Level
from jsparse.encoding.messages import unknown, whole_number

FormatLike: TypeAlias = Encoding | str | None


def _coo(rank: int) -> list[Level]:
    return [
        Level("singleton" if dim else "compressed", dim, unique=dim == rank - 1)
        for dim in range(rank)
    ]


_MATRIX_FORMATS = {
    "csr": Encoding([Level("dense", 0), Level("compressed", 1)]),
    "csc": Encoding([Level("dense", 1), Level("compressed", 0)]),
    "dcsr": Encoding([Level("compressed", 0), Level("compressed", 1)]),
    "dcsc": Encoding([Level("compressed", 1), Level("compressed", 0)]),
}
_ANY_RANK_FORMATS: dict[str, Callable[[int], list[Level]]] = {
    "coo": _coo,
    "csf": lambda rank: [Level("compressed", dim) for dim in range(rank)],
    "dense": lambda rank: [Level("dense", dim) for dim in range(rank)],
}


def bsr(r: int, c: int) -> Encoding:
    """Block sparse rows: CSR over dense blocks of `r` rows and `c` columns.

    MLIR has no blocks of size 1, so a dimension with that block size is left whole.

    Example:
        >>> for level in js.bsr(2, 3).levels:
        ...     print(level)
        d0 floordiv 2 : dense
        d1 floordiv 3 : compressed
        d0 mod 2 : dense
        d1 mod 3 : dense
    """
    sizes = whole_number("bsr: r", r, 1), whole_number("bsr: c", c, 1)
    blocks = {dim: size for dim, size in enumerate(sizes) if size > 1}
    outer = [
        Level("dense", 0, floordiv=blocks.get(0)),
        Level("compressed", 1, floordiv=blocks.get(1)),
    ]
    return Encoding(outer + [Level("dense", dim, mod=size) for dim, size in blocks.items()])


def n_m(n: int, m: int) -> Encoding:
    """The n:m format: each row stores `n` entries of every `m` columns in turn.

    Example:
        >>> print(js.n_m(2, 4).levels[-1])
        d1 mod 4 : structured[2, 4]
    """
    m = whole_number("n_m: m", m, 2)
    group = Level("structured", 1, mod=m, n=n, m=m)
    return Encoding([Level("dense", 0), Level("dense", 1, floordiv=m), group])


def resolve_format(
    format: FormatLike, ndim: int, *, n_batch: int | None = None, n_dense: int | None = None
) -> Encoding:
    """The encoding, batch levels included, that `format` means for an array of rank `ndim`.

    Args:
        format: An encoding, its text, a name, or None for CSR if the sparse dimensions make a
            matrix and COO otherwise.
        ndim: The rank of the array.
        n_batch: How many batch levels the result has. By default a format of fixed rank takes
            as many as fill `ndim`, and the others none.
        n_dense: How many dense feature levels to append. Where `ndim` leaves no room for them,
            those that the format already ends in count.

    Example:
        >>> from jsparse.encoding import resolve_format
        >>> [level.kind for level in resolve_format("csr", 4, n_dense=1).levels]
        ['batch', 'dense', 'compressed', 'dense']
    """
    if not isinstance(format, FormatLike):
        raise ValueError(
            "format must be an Encoding, MLIR text or a name such as 'csr', "
            f"but is of type {type(format).__name__}."
        )
    if ndim < 1:
        raise ValueError("A sparse array needs at least one dimension, but this is a scalar.")
    if n_batch is not None:
        n_batch = whole_number("n_batch", n_batch, 0)
    n_dense = 0 if n_dense is None else whole_number("n_dense", n_dense, 0)
    return _resolve(format, ndim, n_batch, n_dense)


@lru_cache(maxsize=1024)
def _resolve(format: FormatLike, ndim: int, n_batch: int | None, n_dense: int) -> Encoding:
    if isinstance(format, Encoding):
        return _fit(format, ndim, n_batch, n_dense)
    if format is not None and re.search(r"->|[<={]", format):
        return _fit(Encoding.parse(format), ndim, n_batch, n_dense)
    rank = ndim - (n_batch or 0) - n_dense
    name = ("csr" if rank == 2 else "coo") if format is None else format.strip().lower()
    if name in _MATRIX_FORMATS:
        return _fit(_MATRIX_FORMATS[name], ndim, n_batch, n_dense)
    if name not in _ANY_RANK_FORMATS:
        raise ValueError(
            unknown("format", format or "", [*_MATRIX_FORMATS, *_ANY_RANK_FORMATS])
            + " For others use js.bsr(r, c), js.n_m(n, m), js.ell(...), or MLIR text such as "
            "'(i, j) -> (i : dense, j : compressed)'."
        )
    if rank < (0 if name == "dense" else 1):
        raise ValueError(
            f"n_batch={n_batch or 0} and n_dense={n_dense} leave no sparse dimension in an array "
            f"of rank {ndim}. Their sum must be less than {ndim}."
        )
    return Encoding(_ANY_RANK_FORMATS[name](rank)).with_features(n_dense).batched(n_batch or 0)


def _fit(base: Encoding, ndim: int, n_batch: int | None, n_dense: int) -> Encoding:
    """Extends a format of fixed rank to `ndim` dimensions."""
    base.check_no_symbols()
    spare = ndim - base.dim_rank
    room = spare - (0 if n_batch is None else max(n_batch - base.n_batch, 0))
    features = max(min(n_dense, room), n_dense - _count_features(base.levels), 0)
    if features > spare:
        extra = f" and n_dense={n_dense} adds to it" if n_dense else ""
        raise ValueError(
            f"The format {format_name(base) or base} has rank {base.dim_rank}{extra}, but the "
            f"array has rank {ndim}. Use a format of lower rank, or 'coo' or 'csf', which fit any."
        )
    encoding = base.with_features(features).batched(spare - features)
    if n_batch not in (None, encoding.n_batch):
        raise ValueError(
            f"n_batch={n_batch} contradicts the format {format_name(base) or base}: with "
            f"n_dense={n_dense}, an array of rank {ndim} has n_batch={encoding.n_batch} in it. "
            "Leave n_batch out, or pass n_dense= for the dimensions that are features."
        )
    return encoding


def _count_features(levels: Sequence[Level]) -> int:
    """How many of the last levels are dense ones over the last dimensions, whole and in order."""
    last = max((level.dim for level in levels), default=0)
    count = 0
    while count < len(levels) and levels[-1 - count] == Level("dense", max(last - count, 0)):
        count += 1
    return count


@lru_cache(maxsize=1024)
def format_name(encoding: Encoding) -> str | None:
    """The usual name of an encoding's sparse levels, or None if they have none.

    Batch and feature levels, `soa`, widths, values and slices do not change the name.

    Example:
        >>> from jsparse.encoding import format_name
        >>> format_name(js.bsr(2, 2)), format_name(js.n_m(2, 4).batched(1))
        ('bsr(2, 2)', '2:4')
    """
    try:
        encoding.check_no_symbols()
        levels = [dataclasses.replace(level, soa=False) for level in encoding.member().levels]
    except ValueError:
        return None
    del levels[len(levels) - _count_features(levels) :]
    if not levels:
        return "dense"
    known = {name: list(matrix.levels) for name, matrix in _MATRIX_FORMATS.items()}
    known |= {name: build(len(levels)) for name, build in _ANY_RANK_FORMATS.items()}
    blocks = {level.dim: level.mod for level in levels if level.mod}
    r, c = blocks.get(0, 1), blocks.get(1, 1)
    known[f"bsr({r}, {c})"] = list(bsr(r, c).levels)
    n, m = levels[-1].n, levels[-1].mod
    if n is not None and m is not None:
        known[f"{n}:{m}"] = list(n_m(n, m).levels)
    return next((name for name, candidate in known.items() if candidate == levels), None)

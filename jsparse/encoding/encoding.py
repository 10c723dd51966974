"""The encoding: a verified, immutable description of a sparse format."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from jsparse.encoding.level import UNSLICED, Level, Slice
from jsparse.encoding.messages import whole_number
from jsparse.encoding.parser import parse_fields
from jsparse.encoding.scalar import Scalar
from jsparse.encoding.verify import check_structure, check_width

T = TypeVar("T")

_cached = lru_cache(maxsize=1024)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Encoding:
    """A sparse format, as MLIR's `#sparse_tensor.encoding` attribute describes it.

    Encodings are immutable and hashable, and equal if their canonical texts are.

    Args:
        levels: The levels, outermost first.
        pos_width: Bits of a position: 8, 16, 32, 64, or 0 for the native width.
        crd_width: Bits of a coordinate, likewise.
        explicit_val: The value of every stored entry, if they are all the same.
        implicit_val: The value of the entries that are not stored. An array needs it to be zero.
        slices: One `Slice` for each dimension, if the array is a view.
        n_symbols: How many symbols the map declares.
        dim_rank: How many dimensions it declares; by default, those that the levels use.

    Example:
        >>> csr = js.Encoding([js.Level("dense", 0), js.Level("compressed", 1)])
        >>> print(csr)
        #sparse_tensor.encoding<{ map = (d0, d1) -> (d0 : dense, d1 : compressed) }>
        >>> csr == js.Encoding.parse("(i, j) -> (i : dense, j : compressed)")
        True
    """

    levels: tuple[Level, ...]
    pos_width: int
    crd_width: int
    explicit_val: Scalar | None
    implicit_val: Scalar | None
    slices: tuple[Slice, ...] | None
    n_symbols: int
    dim_rank: int
    lvl_rank: int = dataclasses.field(init=False)
    n_batch: int = dataclasses.field(init=False)
    has_symbols: bool = dataclasses.field(init=False)
    # The key of equality. A string caches its hash, and drops it when it is pickled.
    _text: str = dataclasses.field(init=False)

    def __init__(
        self,
        levels: Iterable[Level],
        *,
        pos_width: int = 0,
        crd_width: int = 0,
        explicit_val: Scalar | None = None,
        implicit_val: Scalar | None = None,
        slices: Iterable[Slice] | None = None,
        n_symbols: int = 0,
        dim_rank: int | None = None,
    ) -> None:
        levels = _tuple_of(Level, "levels", levels)
        if dim_rank is None:
            dim_rank = max((level.dim + 1 for level in levels), default=0)
        for name, value in ("explicit_val", explicit_val), ("implicit_val", implicit_val):
            if not isinstance(value, Scalar | None):
                raise ValueError(
                    f"{name} needs an element type, as in Scalar(1, 'f32'), but is {value!r}."
                )
        vars(self).update(
            levels=levels,
            pos_width=check_width("pos_width", pos_width),
            crd_width=check_width("crd_width", crd_width),
            explicit_val=explicit_val,
            implicit_val=implicit_val,
            slices=None if slices is None else _tuple_of(Slice, "slices", slices) or None,
            n_symbols=whole_number("n_symbols", n_symbols, 0),
            dim_rank=whole_number("dim_rank", dim_rank, 0),
            lvl_rank=len(levels),
            n_batch=sum(level.kind == "batch" for level in levels),
            has_symbols=bool(n_symbols),
        )
        check_structure(self.levels, self.dim_rank, self.n_symbols, self.slices)
        vars(self)["_text"] = self._to_text()

    @staticmethod
    def parse(text: str) -> Encoding:
        """Reads MLIR text: the whole attribute, in today's or an older spelling, or only its map.

        Raises:
            ValueError: If the text is not a valid encoding. The message points at the place.

        Example:
            >>> js.Encoding.parse("(i, j) -> (j : dense, i : compressed)").levels
            (Level('dense', 1), Level('compressed', 0))
        """
        if not isinstance(text, str):
            raise ValueError(f"Encoding.parse needs a string, but got {type(text).__name__}.")
        return _parse(text)

    def replace(self, **fields: Any) -> Encoding:
        """A copy with the given constructor arguments changed."""
        for name in "levels", "slices":
            if fields.get(name) is not None:
                fields[name] = tuple(fields[name])
        return _replace(self, **fields)

    def member(self) -> Encoding:
        """The encoding of one member of the batch. It has no levels if all are batch levels."""
        return _member(self) if self.n_batch else self

    def batched(self, n: int) -> Encoding:
        """The encoding with `n` more dimensions in front, each a batch level."""
        return _batched(self, n) if n else self

    def with_features(self, n: int) -> Encoding:
        """The encoding with `n` more dimensions at the end, each a dense level."""
        return _with_features(self, n) if n else self

    def transposed(self, axes: Sequence[int]) -> Encoding:
        """The encoding under which the same buffers hold `np.transpose(a, axes)`."""
        return _transposed(self, tuple(axes))

    def check_tensor(self, shape: Sequence[int], dtype: Any) -> None:
        """Raises `ValueError` unless an array of `shape` and `dtype` can have this encoding."""
        self.check_no_symbols()
        if len(shape) == 0:
            raise ValueError("A sparse array needs at least one dimension, but this is a scalar.")
        if len(shape) != self.dim_rank:
            raise ValueError(
                f"The encoding has rank {self.dim_rank}, but the shape {tuple(shape)} has rank "
                f"{len(shape)}. A shape has one size for each dimension of {self}."
            )
        for key, value in ("explicitVal", self.explicit_val), ("implicitVal", self.implicit_val):
            if value is not None and not value.matches(dtype):
                raise ValueError(
                    f"{key} has type {value.type}, but the array's element type is "
                    f"{np.dtype(dtype).name}. Change one of them to match the other."
                )
        if self.implicit_val is not None and self.implicit_val.value != 0:
            raise ValueError(f"implicitVal must be zero, but is {self.implicit_val}.")

    def check_no_symbols(self) -> None:
        """Raises `ValueError` if the map has symbols, which leave the layout open."""
        if self.has_symbols:
            raise ValueError(
                f"An array cannot have an encoding with symbols, as {self} has. For the ELL "
                "format use js.ell(indices, values, shape); for blocks, write their sizes out."
            )

    def _to_text(self) -> str:
        symbols = ", ".join(f"s{index}" for index in range(self.n_symbols))
        dims = ", ".join(
            f"d{dim} : {self.slices[dim]}" if self.slices else f"d{dim}"
            for dim in range(self.dim_rank)
        )
        levels = ", ".join(map(str, self.levels))
        keys = {
            "map": f"{symbols and f'[{symbols}]'}({dims}) -> ({levels})",
            "posWidth": self.pos_width,
            "crdWidth": self.crd_width,
            "explicitVal": self.explicit_val,
            "implicitVal": self.implicit_val,
        }
        body = ", ".join(f"{key} = {value}" for key, value in keys.items() if value)
        return f"#sparse_tensor.encoding<{{ {body} }}>"

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Encoding({self._text})"

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Encoding) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._text)


def _tuple_of(kind: type[T], name: str, items: Iterable[T]) -> tuple[T, ...]:
    result = tuple(items)
    if not all(isinstance(item, kind) for item in result):
        raise ValueError(
            f"{name} must be {kind.__name__} objects, but got {items!r}. "
            "For text, use Encoding.parse."
        )
    return result


@_cached
def _parse(text: str) -> Encoding:
    return Encoding(**parse_fields(text))


@_cached
def _replace(encoding: Encoding, **fields: Any) -> Encoding:
    if not encoding.has_symbols:
        fields.setdefault("dim_rank", None)
    return dataclasses.replace(encoding, **fields)


def _renumbered(encoding: Encoding, new_dims: Sequence[int], *, skip: int = 0) -> list[Level]:
    """The levels after the first `skip`, with each dimension `d` renamed `new_dims[d]`."""
    encoding.check_no_symbols()
    return [dataclasses.replace(level, dim=new_dims[level.dim]) for level in encoding.levels[skip:]]


@_cached
def _member(encoding: Encoding) -> Encoding:
    n, slices = encoding.n_batch, encoding.slices
    for index, level in enumerate(encoding.levels[:n]):
        if level != Level("batch", index):
            raise ValueError(
                f"Batch levels must be the leading dimensions, whole and in order, but level "
                f"{index} is ({level}). Transpose the array so that its batch axes come first."
            )
        if slices and (slices[index].offset, slices[index].stride) != (0, 1):
            raise ValueError(
                f"The batch dimension d{index} cannot be a view, but has {slices[index]}. "
                "Select members by indexing the batch."
            )
    levels = _renumbered(encoding, range(-n, encoding.dim_rank - n), skip=n)
    return encoding.replace(levels=levels, slices=slices and slices[n:])


@_cached
def _batched(encoding: Encoding, n: int) -> Encoding:
    n = whole_number("The number of batch levels", n, 0)
    batch = [Level("batch", dim) for dim in range(n)]
    levels = batch + _renumbered(encoding, range(n, n + encoding.dim_rank))
    slices = encoding.slices and (UNSLICED,) * n + encoding.slices
    return encoding.replace(levels=levels, slices=slices)


@_cached
def _with_features(encoding: Encoding, n: int) -> Encoding:
    encoding.check_no_symbols()
    n = whole_number("The number of feature levels", n, 0)
    features = tuple(Level("dense", encoding.dim_rank + index) for index in range(n))
    slices = encoding.slices and encoding.slices + (UNSLICED,) * n
    return encoding.replace(levels=encoding.levels + features, slices=slices)


@_cached
def _transposed(encoding: Encoding, axes: tuple[int, ...]) -> Encoding:
    rank = encoding.dim_rank
    order = [axis + rank if axis < 0 else axis for axis in axes]
    if sorted(order) != list(range(rank)):
        raise ValueError(f"axes must be a permutation of {rank} dimensions, but is {axes}.")
    levels = _renumbered(encoding, [order.index(dim) for dim in range(rank)])
    slices = encoding.slices and tuple(encoding.slices[axis] for axis in order)
    return encoding.replace(levels=levels, slices=slices)

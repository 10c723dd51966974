"""The parts of an encoding: its levels, and the slices of its dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from jsparse.encoding import affine
from jsparse.encoding.affine import Binary, Expr, Variable
from jsparse.encoding.messages import unknown, whole_number

KINDS = ("dense", "batch", "compressed", "loose_compressed", "singleton", "structured")

# MLIR's name for each property, in printing order, and the field value that it stands for.
PROPERTIES = {
    "nonunique": ("unique", False),
    "nonordered": ("ordered", False),
    "soa": ("soa", True),
}


@dataclass(frozen=True, repr=False)
class Level:
    """One level of storage: a level type over a dimension, or over its blocks.

    Attributes:
        kind: "dense", "batch", "compressed", "loose_compressed", "singleton" or "structured".
        dim: The dimension that the level's coordinate is taken from.
        floordiv: A block size, if the coordinate is the number of the block.
        mod: A block size, if the coordinate is the place inside the block.
        unique: Whether a coordinate appears at most once under a parent.
        ordered: Whether coordinates ascend under a parent.
        soa: Whether MLIR keeps a singleton level's coordinates in a buffer of their own.
        n: The entries that a structured level stores of each group.
        m: The size of a structured level's groups.
        expr: Any other affine expression, which only an encoding with symbols can have.

    Example:
        >>> print(js.Level("compressed", 1, floordiv=4, ordered=False))
        d1 floordiv 4 : compressed(nonordered)
    """

    kind: str
    dim: int
    _: KW_ONLY
    floordiv: int | None = None
    mod: int | None = None
    unique: bool = True
    ordered: bool = True
    soa: bool = False
    n: int | None = None
    m: int | None = None
    expr: Expr | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(unknown("level type", str(self.kind), KINDS))
        object.__setattr__(self, "dim", whole_number("A level's dim", self.dim, 0))
        _store_integers(self, "A level's", floordiv=2, mod=2, n=0, m=0)
        if sum(part is not None for part in (self.floordiv, self.mod, self.expr)) > 1:
            raise ValueError("A level takes one of floordiv, mod and expr. A block is two levels.")
        if self._properties and self.kind in ("dense", "batch", "structured"):
            raise ValueError(
                f"A {self.kind} level takes no properties, but has {', '.join(self._properties)}."
            )
        if self.soa and self.kind != "singleton":
            raise ValueError(f"soa goes only on a singleton level, not on a {self.kind} one.")
        if self.kind != "structured":
            if self.n is not None or self.m is not None:
                raise ValueError(f"Only a structured level takes n and m, not a {self.kind} one.")
        elif self.n is None or self.m is None:
            raise ValueError("A structured level needs both n and m, as in structured[2, 4].")
        elif self.n > self.m:
            raise ValueError(f"structured[n, m] needs n <= m, but n = {self.n} and m = {self.m}.")

    @classmethod
    def over(cls, expr: Expr, kind: str, **fields: Any) -> Level:
        """The level whose coordinate is the affine expression `expr`."""
        match expr:
            case Variable("d", dim):
                return cls(kind, dim, **fields)
            case Binary("floordiv" | "mod" as op, Variable("d", dim), int(block)) if block > 1:
                fields[op] = block
                return cls(kind, dim, **fields)
        dims = (variable.position for variable in affine.variables(expr) if variable.prefix == "d")
        return cls(kind, next(dims, 0), expr=expr, **fields)

    @property
    def coordinate(self) -> Expr:
        """The level's coordinate, as an affine expression of dimensions and symbols."""
        dim = Variable("d", self.dim)
        if self.floordiv:
            return Binary("floordiv", dim, self.floordiv)
        if self.mod:
            return Binary("mod", dim, self.mod)
        return dim if self.expr is None else self.expr

    @property
    def is_whole(self) -> bool:
        """Whether the level's coordinate is its dimension's, with no blocks."""
        return self.floordiv is None and self.mod is None and self.expr is None

    def size(self, shape: Sequence[int]) -> int:
        """How many coordinates the level has in an array of `shape`; a partial block counts."""
        if self.expr is not None:
            raise ValueError(f"The size of the level {self} does not follow from a shape.")
        return self.mod or -(-shape[self.dim] // (self.floordiv or 1))

    @property
    def _properties(self) -> list[str]:
        return [name for name, (field, on) in PROPERTIES.items() if getattr(self, field) == on]

    def __str__(self) -> str:
        sizes = f"[{self.n}, {self.m}]" if self.kind == "structured" else ""
        properties = f"({', '.join(self._properties)})" if self._properties else ""
        return f"{affine.to_text(self.coordinate)} : {self.kind}{sizes}{properties}"

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={value!r}"
            for name, value in vars(self).items()
            if name not in ("kind", "dim") and value != getattr(Level, name)
        )
        return f"Level({self.kind!r}, {self.dim}{options})"


@dataclass(frozen=True)
class Slice:
    """A view of one dimension: `size` elements, from `offset`, `stride` apart.

    `None` is MLIR's `?`, a number that the encoding does not fix.

    Example:
        >>> print(js.Slice(None, 6, 3))
        #sparse_tensor<slice(?, 6, 3)>
    """

    offset: int | None
    size: int | None
    stride: int | None

    def __post_init__(self) -> None:
        _store_integers(self, "A slice's", offset=0, size=0, stride=1)

    def __str__(self) -> str:
        parts = ("?" if x is None else str(x) for x in (self.offset, self.size, self.stride))
        return f"#sparse_tensor<slice({', '.join(parts)})>"


def _store_integers(instance: object, owner: str, **minimums: int) -> None:
    """Checks the named fields of a frozen dataclass, where set, and makes them Python ints."""
    for name, least in minimums.items():
        if (value := getattr(instance, name)) is not None:
            object.__setattr__(instance, name, whole_number(f"{owner} {name}", value, least))


UNSLICED = Slice(0, None, 1)

"""Where an array's entries are: index buffers as pytree leaves, or frozen into its metadata."""

from __future__ import annotations

import functools
import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np

from jsparse.core.arrays import Array, to_device, to_host
from jsparse.storage.layout import Layout
from jsparse.storage.levels import Reach, StoredLevel

TREE_MAP = (
    "Arithmetic by jax.tree.map, or an optimiser, changes the index buffers of an unfrozen array "
    "along with its values: use the array's own operators, or js.freeze it first."
)


class Pattern(NamedTuple):
    """The index buffers of the levels above the entries, None where a level has none.

    `window` is `[2, rank]`, the offsets and strides of a view that has a `?` among them.
    """

    positions: tuple[Array, ...]
    coordinates: tuple[Array, ...]
    window: Array = None

    def buffers(self) -> list[Array]:
        """Every buffer there is."""
        return [x for x in (*self.positions, *self.coordinates, self.window) if x is not None]

    def require_integers(self) -> None:
        """Refuses index buffers that differentiation or an optimiser has replaced."""
        for buffer in self.buffers():
            if buffer.dtype.kind not in "iu":
                found = "a cotangent's" if buffer.dtype == jax.dtypes.float0 else buffer.dtype
                raise ValueError(
                    f"This sparse array has no pattern: its index buffers are {found}, not "
                    "integers. The gradient g of an unfrozen array a holds values only; "
                    "a.with_values(g.values) puts them on the pattern. For plain jax.grad and "
                    "optimisers, or for jax.tree.map, use js.freeze(a)."
                )

    def open(self, layout: Layout) -> list[StoredLevel]:
        """One member's levels, on NumPy where the buffers are concrete and on the CPU."""
        self.require_integers()
        levels: list[StoredLevel] = []
        for kind, level, size, positions, coordinates in zip(
            layout.types, layout.levels, layout.sizes, self.positions, self.coordinates
        ):
            above = levels[-1].reach if levels else Reach(1, 1)
            levels.append(kind(level, size, above, to_host(positions), to_host(coordinates)))
        return levels


class FrozenPattern:
    """A pattern as static metadata: compared by content, hashed once.

    Attributes:
        pattern: Read-only NumPy buffers of one member.
        digest: A fingerprint of the buffers.
        plans: Work done once for this pattern, by whoever needs it.
    """

    def __init__(self, pattern: Pattern) -> None:
        self.pattern: Pattern = jax.tree.map(np.array, pattern)
        digest = hashlib.sha256()
        for buffer in self.pattern.buffers():
            buffer.flags.writeable = False
            digest.update(f"{buffer.dtype.str}{buffer.shape}".encode())
            digest.update(buffer)
        self.digest = digest.hexdigest()
        self.plans: dict[Any, Any] = {}

    @functools.cached_property
    def on_device(self) -> Pattern:
        """The buffers as JAX arrays."""
        return to_device(self.pattern)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenPattern) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __reduce__(self) -> tuple:
        return FrozenPattern, (self.pattern,)

    def __deepcopy__(self, memo: dict) -> FrozenPattern:
        return self

    def __repr__(self) -> str:
        return f"frozen pattern {self.digest[:16]}"

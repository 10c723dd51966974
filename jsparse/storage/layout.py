"""What follows from one batch member's encoding and shape: the pytree's static metadata."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from jsparse.core.arrays import has_x64, index_dtype
from jsparse.encoding import Encoding, Level
from jsparse.storage.levels import LEVEL_TYPES

Shape = tuple[int, ...]
MOST_EMPTY_ROWS = 2**28


class Layout:
    """One member's encoding and shape, with the properties that operations ask for.

    Attributes:
        shape: The member's shape; for a view, the window's.
        stored_shape: The shape that the buffers describe; for a view, the parent's.
        types: The type of each level, which has its properties.
        sizes: The size of each level.
        split: How many levels tell entries apart. The rest are dense and make up an entry.
        lead: How many dense levels come first. Their positions are the segments of a stream.
        features: The dimensions that lie whole inside an entry, in level order.
        overhang: The dimensions whose levels reach past the shape.
        distinct: Whether no two entries can have the same coordinates.
        is_packed: Whether the entries come first, and all padding after them.
        is_searchable: Whether coordinates can be located level by level, with no sort.
        ordered: Whether slots ascend by level coordinates.
        grouped: The level that keeps n of every m coordinates, if there is one.
        is_stream: Whether the buffers are one list of positions, and coordinates for every entry.
    """

    def __init__(self, encoding: Encoding, shape: Shape, stored_shape: Shape) -> None:
        self.encoding, self.shape, self.stored_shape = encoding, shape, stored_shape
        self._key = (encoding, shape, stored_shape)
        self._hash = hash(self._key)
        self.levels = levels = encoding.levels
        self.sizes = tuple(level.size(stored_shape) for level in levels)
        self.types = types = tuple(LEVEL_TYPES[level.kind] for level in levels)
        sparse = [k for k, kind in enumerate(types) if kind.has_coordinates]
        self.split = sparse[-1] + 1 if sparse else len(levels)
        self.lead = sparse[0] if sparse else max(len(levels) - 1, 0)
        self.entry_shape = self.sizes[self.split :]
        self.segments = math.prod(self.sizes[: self.lead])
        self.features = tuple(level.dim for level in levels[self.split :] if level.is_whole)
        self.has_blocks = len(self.features) < len(self.entry_shape)
        self.overhang = tuple(
            level.dim
            for level, size in zip(levels, self.sizes)
            if stored_shape[level.dim] % (level.mod or 1) or size < (level.m or 0)
        )
        self.is_view = encoding.slices is not None
        self.is_loose = any(kind.has_gaps for kind in types)
        self.is_packed = not (self.is_loose or self.is_view or self.overhang)
        self.has_fixed_capacity = not any(kind.has_positions for kind in types)
        self.grouped = next((level for level in levels if level.n is not None), None)
        runs = all(a.unique or b.is_branchless for a, b in zip(levels, types[1 : self.split]))
        self.distinct = runs and (not sparse or levels[sparse[-1]].unique)
        self.is_searchable = runs and all(level.ordered for level in levels)
        self.ordered = self.is_searchable and not self.is_loose
        self.is_stream = (
            not (self.is_view or self.is_loose or self.has_fixed_capacity)
            and self.run_end(self.lead) == self.split
            and types[self.lead].has_stream_positions
        )

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Layout) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple:
        return layout_of, self._key

    def __repr__(self) -> str:
        return f"{self.shape} {self.encoding}"

    def with_encoding(self, encoding: Encoding) -> Layout:
        """The same shapes under another encoding."""
        return layout_of(encoding, self.shape, self.stored_shape)

    @functools.cached_property
    def for_new_values(self) -> Layout:
        """This layout without the claims about values that an operation may falsify."""
        return self.with_encoding(self.encoding.replace(explicit_val=None, implicit_val=None))

    @functools.cached_property
    def blocks(self) -> dict[int, int]:
        """The block size of each blocked dimension."""
        return {level.dim: level.mod for level in self.levels if level.mod}

    @functools.cached_property
    def lines_ascend(self) -> bool:
        """Whether elements that differ in one dimension alone lie in the order of that one."""
        first = {level.dim: level for level in reversed(self.levels)}
        return self.ordered and self.distinct and not any(level.mod for level in first.values())

    @functools.cached_property
    def grid(self) -> Layout:
        """The same buffers without block maps: the places in a block are further dimensions."""
        inner = {dim: len(self.shape) + k for k, dim in enumerate(sorted(self.blocks))}
        levels = [
            dataclasses.replace(
                level, dim=inner[level.dim] if level.mod else level.dim, floordiv=None, mod=None
            )
            for level in self.levels
        ]
        shape = dict(zip((level.dim for level in levels), self.sizes))
        return layout_of(
            self.encoding.replace(levels=levels), tuple(shape[d] for d in sorted(shape))
        )

    def run_end(self, k: int) -> int:
        """The level after `k` and the branchless ones under it, which share its positions."""
        below = range(k + 1, self.split)
        return next((j for j in below if not self.types[j].is_branchless), self.split)

    def possible_entries(self, shape: Shape) -> int:
        """How many distinct entries a member of `shape` can have under these levels."""
        return math.prod(level.size(shape) for level in self.levels[: self.split])

    def transposed(self, axes: Sequence[int]) -> Layout:
        """The layout under which the same buffers hold the transpose."""
        shape, stored = (tuple(s[axis] for axis in axes) for s in (self.shape, self.stored_shape))
        return layout_of(self.encoding.transposed(axes), shape, stored)

    def with_entry_shape(self, entry_shape: Shape) -> Layout:
        """The layout whose entries have this shape: features are resized, added or removed."""
        layout = self.for_new_values
        if entry_shape == self.entry_shape:
            return layout
        inner = self.levels[self.split :]
        sizes = dict(itertools.zip_longest(inner, entry_shape[: len(inner)]))
        if self.is_view or any(
            level.mod not in (None, n) or level.floordiv for level, n in sizes.items()
        ):
            raise ValueError(
                f"each entry must keep the shape {self.entry_shape} here, but has {entry_shape}."
            )
        resized = {level.dim: n for level, n in sizes.items() if level.is_whole}
        dims = [d for d in range(len(self.shape)) if resized.get(d, 0) is not None]
        levels = [
            dataclasses.replace(level, dim=dims.index(level.dim))
            for level in self.levels
            if level.dim in dims
        ]
        extra = entry_shape[len(inner) :]
        shape = tuple(resized.get(d, self.shape[d]) for d in dims) + extra
        return layout_of(layout.encoding.replace(levels=levels).with_features(len(extra)), shape)


def layout_of(encoding: Encoding, shape: Shape, stored_shape: Shape | None = None) -> Layout:
    """The layout of a member; equal layouts are nearly always one object."""
    return _intern(encoding, shape, shape if stored_shape is None else stored_shape)


_intern = functools.lru_cache(maxsize=4096)(Layout)


def new_layout(encoding: Encoding, shape: Shape) -> Layout:
    """The layout for a member about to be built; refuses one that cannot be."""
    if encoding.slices:
        raise ValueError(
            "an encoding with slices describes a view of another array, so nothing can be built "
            "in it. Build the array without the slices, then call js.slice."
        )
    index_dtype(*shape)
    return layout_of(encoding, shape)


def check_positions(name: str, layout: Layout, slots: int, members: int = 1) -> None:
    """Refuses to allocate gigabytes of positions for rows that must be nearly all empty."""
    rows = members * layout.segments
    if rows > max(MOST_EMPTY_ROWS, 64 * slots) and not layout.has_fixed_capacity:
        raise ValueError(
            f"{name}: this format stores a position for each of {rows:,} rows, which takes "
            f"{rows / 2**28:,.0f} GiB or more, for {slots:,} entries at most. Pass "
            'format="coo", which stores only the entries, or convert the operands with '
            'asformat("coo") first.'
        )


def dimension_order(levels: Sequence[Level]) -> tuple[tuple[int, ...], bool]:
    """The dimensions that entries are sorted by, if they are sorted by these levels.

    Also returns whether the two orders are the same. The levels `(i floordiv 2, i mod 2, j)` give
    `(i, j)` and True. The levels `(i, j floordiv 2)` give `(i,)` and False.
    """
    dims, k = [], 0
    while k < len(levels):
        level = levels[k]
        joined = level.floordiv and k + 1 < len(levels) and levels[k + 1].dim == level.dim
        if not (level.is_whole or joined):
            break
        dims.append(level.dim)
        k += 2 if joined else 1
    return tuple(dims), k == len(levels)


def has_one_child(levels: Sequence[Level]) -> bool:
    """Whether a singleton lies under a unique level, so that only some patterns fit."""
    return any(
        a.unique and LEVEL_TYPES[b.kind].is_branchless for a, b in itertools.pairwise(levels)
    )


def buffer_dtype(width: int, bound: int) -> np.dtype:
    """The dtype of an index buffer of this `posWidth` or `crdWidth`, whose values reach `bound`."""
    if width == 64 and not has_x64():
        raise ValueError(
            "a posWidth or crdWidth of 64 needs 64-bit types, which are off. "
            "Call jax.config.update('jax_enable_x64', True) first, or use a width of 32."
        )
    return np.dtype(f"uint{width}") if width else index_dtype(bound)

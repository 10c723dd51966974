"""Numbering tuples of coordinates, in order, by integers that the count of entries bounds."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from jsparse.core.arrays import (
    Array,
    arange,
    is_traced,
    namespace,
    ravel,
    scatter,
    take,
    unravel,
    where,
)
from jsparse.primitives.positions import prefix_sums
from jsparse.primitives.sort import order
from jsparse.primitives.stream import run_starts
from jsparse.storage import Entries

Tuples = tuple[Entries, Sequence[int]]  # The entries' coordinates in these dimensions.


class Numbering(NamedTuple):
    """Numbers for the tuples of several lists, equal where the tuples are.

    Attributes:
        ids: For each list, the number of each slot's tuple; -1 for padding.
        size: A static bound on the numbers.
        used: How many numbers are in use.
        sizes: The sizes of the dimensions.
        table: For each dimension, the coordinate of each number; None if numbers are offsets.
    """

    ids: list[Array]
    size: int
    used: Array
    sizes: tuple[int, ...]
    table: list[Array] | None

    def coordinates(self, ids: Array) -> list[Array]:
        """The tuples that have these numbers."""
        return (
            unravel(ids, self.sizes) if self.table is None else [take(c, ids) for c in self.table]
        )


def numbered(lists: Sequence[Tuples], limit: int) -> Numbering:
    """Row-major offsets if there are at most `limit` possible tuples, else `ranked`."""
    sizes = tuple(lists[0][0].shape[dim] for dim in lists[0][1])
    if math.prod(sizes) > limit:
        return ranked(lists)
    ids = [
        where(x.mask, ravel([x.coords[dim] for dim in dims], sizes) if dims else _zeros(x), -1)
        for x, dims in lists
    ]
    return Numbering(ids, math.prod(sizes), math.prod(sizes), sizes, None)


def ranked(lists: Sequence[Tuples]) -> Numbering:
    """Numbers each tuple by how many distinct smaller ones the lists hold."""
    sizes = tuple(lists[0][0].shape[dim] for dim in lists[0][1])
    kept = _joined([where(x.mask, _zeros(x), -1) for x, _ in lists])
    keys = [_joined([x.coords[dims[k]] for x, dims in lists]) for k in range(len(sizes))]
    slots, in_order = len(kept), len(lists) == 1 and ascends(*lists[0])
    stream = order(
        kept, keys, arange(slots, kept, *keys), segments=1, sizes=() if in_order else sizes
    )
    before = prefix_sums(run_starts(stream.positions, stream.keys, slots))
    rank = where(stream.live, before[1:] - 1, -1)
    size = min(slots, math.prod(sizes)) if is_traced(before) else int(before[-1])
    ids = scatter(slots, where(stream.live, stream.values, -1), rank, fill=-1)
    ends = itertools.accumulate((len(x.values) for x, _ in lists), initial=0)
    parts = [ids[begin:end] for begin, end in itertools.pairwise(ends)]
    return Numbering(parts, size, before[-1], sizes, [scatter(size, rank, k) for k in stream.keys])


def ascends(entries: Entries, dims: Sequence[int]) -> bool:
    """Whether the entries are known to be in order by these dimensions."""
    return entries.sorted_by[: len(dims)] == tuple(dims)


def with_dimension(entries: Entries, coordinate: Array, size: int) -> Entries:
    """The entries with one more, last dimension."""
    coords = (*entries.coords, coordinate)
    return entries.moved(coords, entries.sorted_by, shape=(*entries.shape, size))


def _zeros(entries: Entries) -> Array:
    return arange(len(entries.values), *entries.coords) * 0


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else namespace(*arrays).concatenate(arrays)

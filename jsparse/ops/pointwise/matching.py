"""Matching the entries of two arrays that span different dimensions, by search."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from jsparse.core.arrays import Array, arange, both, namespace, take, where
from jsparse.ops.pointwise.streams import lifted
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.primitives.contraction.primitive import take_often
from jsparse.primitives.guard import Faults
from jsparse.primitives.search import find
from jsparse.storage import Entries, SparseArray, coo_encoding, pack, walk
from jsparse.storage.entries import at_most
from jsparse.storage.layout import Shape
from jsparse.storage.lookup import stream_of


def summed(entries: Entries, name: str) -> SparseArray:
    """The entries as sorted COO without duplicates, in the order they have if they have one."""
    order = tuple(dict.fromkeys((*entries.sorted_by, *range(len(entries.shape)))))
    encoding = coo_encoding(len(entries.shape), entries.features, order)
    return pack(entries, encoding, faults=Faults(name))


def look_up(table: SparseArray, coords: Sequence[Array], mask: Array) -> tuple[Array, Array]:
    """The slots of coordinates, given by dimension, in a result of `summed`, and which it has."""
    stream = stream_of(table)
    queries = [coords[level.dim] for level in table.layout.levels[: table.layout.split]]
    ids = where(mask, namespace(*queries).zeros(len(queries[0]), np.int32), -1)
    return find(stream.positions, stream.keys, ids, queries)


def growth(a: SparseArray, shape: Shape) -> int:
    """How many copies of each entry broadcasting one member to `shape` makes."""
    extra = len(shape) - len(a.layout.shape)
    own = (1,) * extra + a.layout.shape
    return math.prod(
        n for dim, n in enumerate(shape) if n != own[dim] and dim - extra not in a.layout.features
    )


def broadcast_intersection(
    a: SparseArray,
    b: SparseArray,
    shape: Shape,
    combine: Callable[[Array, Array, Array], Array],
    name: str,
) -> Entries:
    """The entries that two members both store once broadcast, with `combine(x, y, mask)` as values.

    One that has the shape already looks the other up. If neither has, the cheaper one is
    broadcast, unless there are fewer pairs of entries than that would make.
    """
    a, b = lifted(a, len(shape)), lifted(b, len(shape))
    swap = _cost(b, shape) < _cost(a, shape)
    outer, inner = (b, a) if swap else (a, b)
    features = [
        dim
        for dim in outer.layout.features
        if dim in inner.layout.features or inner.shape[dim] == 1
    ]
    table = summed(_with_features(walk(inner), features), name)
    theirs = walk(table)
    every_pair = table.capacity < growth(outer, shape) > 1
    if not every_pair:
        outer = broadcast_to(outer, shape)
    mine = _with_features(walk(outer), features)
    mine = mine if mine.distinct else walk(summed(mine, name))
    if every_pair:
        entries, slot = _all_pairs(mine, theirs, shape)
    else:
        zero = arange(len(mine.values), *mine.coords) * 0
        coords = [zero if n == 1 else c for c, n in zip(mine.coords, inner.shape)]
        slot, found = look_up(table, coords, mine.mask)
        entries = mine.keep(found)
    x, y = entries.values, take_often(theirs.values, slot)
    values = combine(*((y, x) if swap else (x, y)), entries.mask)
    copies = (n for dim, n in enumerate(shape) if n != inner.shape[dim] and dim not in features)
    entries = dataclasses.replace(entries, values=values)
    return at_most(entries, table.capacity * math.prod(copies))


def _cost(a: SparseArray, shape: Shape) -> tuple[bool, int]:
    return growth(a, shape) != 1, growth(a, shape) * a.buffer.size


def _with_features(entries: Entries, features: Collection[int]) -> Entries:
    """The entries with just these features. A dimension that becomes one has size 1."""
    entries = entries.explode(dim for dim in entries.features if dim not in features)
    widths = (entries.shape[dim] for dim in sorted(features))
    coords = (None if dim in features else c for dim, c in enumerate(entries.coords))
    sorted_by = (dim for dim in entries.sorted_by if dim not in features)
    values = entries.values.reshape(len(entries.values), *widths)
    return entries.moved(coords, sorted_by, values=values)


def _all_pairs(mine: Entries, theirs: Entries, shape: Shape) -> tuple[Entries, Array]:
    """Each entry of `mine` beside each of `theirs` that agrees with it, and the latter's slots."""
    count = len(theirs.values)
    pair = arange(len(mine.values) * count, *mine.coords, *theirs.coords)
    left, right = pair // max(count, 1), pair % max(count, 1)
    mask = both(take(mine.mask, left), take(theirs.mask, right))
    coords = []
    for dim, size in enumerate(shape):
        found = [
            take(side.coords[dim], slot)
            for side, slot in ((mine, left), (theirs, right))
            if side.shape[dim] == size and dim not in mine.features
        ]
        mask = both(mask, found[0] == found[1]) if len(found) == 2 else mask
        coords.append(found[0] if found else None)
    return Entries(shape, tuple(coords), take_often(mine.values, left), mask, distinct=True), right

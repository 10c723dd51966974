"""Finding the slots, or the elements, at given coordinates."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    both,
    cast,
    in_range,
    index_dtype,
    namespace,
    take,
    to_host,
    where,
)
from jsparse.primitives.contraction.primitive import take_often
from jsparse.primitives.search import find, find_between
from jsparse.primitives.sort import order
from jsparse.primitives.stream import Stream
from jsparse.storage.array import SparseArray
from jsparse.storage.pack import level_coordinate
from jsparse.storage.walk import is_windowed, level_coordinates, visible_values, window_of


def stream_of(a: SparseArray) -> Stream:
    """The buffers of one member whose layout `is_stream`, with signed indices."""
    run = a.pattern.open(a.layout)[a.layout.lead :]
    keys = tuple(level.coordinate(None) for level in run)
    return Stream(run[0].descend(None), keys, to_host(a.buffer))


def locate_in_member(a: SparseArray, coords: Sequence[Array]) -> tuple[Array, Array]:
    """The slot that holds each coordinate tuple, and whether one does; the first, of duplicates.

    `coords` has an integer array for each dimension, all of one shape, and None for features.
    A place inside a block gives the block's slot. Coordinates out of range are not found.
    """
    layout = a.layout
    given = {dim: c for dim, c in enumerate(coords) if dim not in layout.features}
    shape = next(iter(given.values())).shape
    inside = functools.reduce(
        operator.and_, (in_range(c, layout.shape[dim]) for dim, c in given.items())
    ).reshape(-1)
    stored: list[Array] = [None] * len(coords)
    for dim, c in given.items():
        stored[dim] = cast(c.reshape(-1), index_dtype(layout.stored_shape[dim]))
        if is_windowed(a, dim):
            offset, stride = window_of(a, dim)
            stored[dim] = offset + stride * stored[dim]
            inside = both(inside, in_range(stored[dim], layout.stored_shape[dim]))
    queries = [
        level_coordinate(layout.levels[k], stored, layout.sizes[k]) for k in range(layout.split)
    ]
    slot, found = (_descend if layout.is_searchable else _sort_and_search)(a, queries, inside)
    return slot.reshape(shape), found.reshape(shape)


def _descend(a: SparseArray, queries: Sequence[Array], found: Array) -> tuple[Array, Array]:
    """Searches under one parent at a time. A nonunique level is searched with those below it."""
    levels, first = a.pattern.open(a.layout), 0
    position = namespace(found).zeros(len(found), index_dtype(a.capacity))
    for k, level in enumerate(levels):
        if k + 1 < len(levels) and not level.level.unique:
            continue
        begin, end = levels[first].children(cast(position, index_dtype(level.above.slots + 1)))
        if level.has_coordinates:
            keys = [each.coordinate(None) for each in levels[first : k + 1]]
            position, found = find_between(keys, begin, where(found, end), queries[first : k + 1])
        else:
            position = cast(begin, index_dtype(level.reach.slots)) + queries[k]
        first = k + 1
    return position, found


def _sort_and_search(a: SparseArray, queries: Sequence[Array], found: Array) -> tuple[Array, Array]:
    layout, levels = a.layout, a.pattern.open(a.layout)
    keys, reach = level_coordinates(levels), levels[-1].reach
    slots = arange(reach.slots, *keys)
    ids = where(reach.mask, slots * 0, -1)
    stream = order(ids, keys, slots, segments=1, sizes=layout.sizes[: layout.split])
    place, found = find(stream.positions, stream.keys, cast(found, np.int32) - 1, queries)
    return take(stream.values, place), found


def element_at(a: SparseArray, coords: Sequence[Array], *, broadcast: bool = False) -> Array:
    """The elements of one member without duplicates at coordinates that broadcast together.

    Out of range or not stored gives 0. With `broadcast`, an axis of size 1 takes any coordinate.
    """
    layout = a.layout
    coords = [c * 0 if broadcast and n == 1 else c for c, n in zip(coords, layout.shape)]
    sparse = [dim for dim in range(len(coords)) if dim not in layout.features]
    together = dict(zip(sparse, namespace(*coords).broadcast_arrays(*(coords[d] for d in sparse))))
    slot, found = locate_in_member(a, [to_host(together.get(dim)) for dim in range(len(coords))])
    values = visible_values(a)
    if not layout.entry_shape:
        return where(found, take_often(values, slot))
    inner = [
        coords[lv.dim] % lv.mod if lv.mod else coords[lv.dim] // (lv.floordiv or 1)
        for lv in layout.levels[layout.split :]
    ]
    xp = namespace(values, slot, *inner)
    if not values.size:
        return xp.zeros(np.broadcast_shapes(*(c.shape for c in coords)), values.dtype)
    index = tuple(c.clip(0, n - 1) for c, n in zip((slot, *inner), values.shape))
    return xp.where(found, xp.asarray(values)[index], np.zeros((), values.dtype))

"""Finding the slots of given coordinates."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from jsparse.primitives.arrays import (
    Array,
    arange,
    both,
    cast,
    index_dtype,
    namespace,
    ravel,
    take,
    to_host,
    where,
)
from jsparse.primitives.order import order
from jsparse.primitives.search import find
from jsparse.primitives.stream import Stream
from jsparse.storage.array import SparseArray
from jsparse.storage.entries import is_windowed, level_coordinates, window_of
from jsparse.storage.pack import level_coordinate


def stream_of(a: SparseArray) -> Stream:
    """The buffers of one member whose layout `is_stream`, with signed indices."""
    run = a.pattern.open(a.layout)[a.layout.lead :]
    keys = tuple(level.coordinate(None) for level in run)
    return Stream(run[0].segments, keys, to_host(a.buffer))  # type: ignore[attr-defined]


def locate_in_member(a: SparseArray, coords: Sequence[Array]) -> tuple[Array, Array]:
    """The slot that holds each coordinate tuple, and whether one does; the first, of duplicates.

    `coords` has an integer array for each dimension, all of one shape, and None for features.
    A place inside a block gives the block's slot. Coordinates out of range are not found.
    """
    layout = a.layout
    given = {dim: c for dim, c in enumerate(coords) if dim not in layout.features}
    shape = next(iter(given.values())).shape
    inside = functools.reduce(
        operator.and_, (_in_range(c, layout.shape[dim]) for dim, c in given.items())
    ).reshape(-1)
    stored: list[Array] = [None] * len(coords)
    for dim, c in given.items():
        stored[dim] = cast(c.reshape(-1), index_dtype(layout.stored_shape[dim]))
        if is_windowed(a, dim):
            offset, stride = window_of(a, dim)
            stored[dim] = offset + stride * stored[dim]
            inside = both(inside, _in_range(stored[dim], layout.stored_shape[dim]))
    queries = [
        level_coordinate(layout.levels[k], stored, layout.sizes[k]) for k in range(layout.split)
    ]

    lead = layout.lead if layout.is_stream and layout.ordered else 0
    stream = _searchable(a)
    ids = (
        ravel(queries[:lead], layout.sizes[:lead])
        if lead
        else namespace(inside).zeros(len(inside), np.int32)
    )
    slot, found = find(stream.positions, stream.keys, where(inside, ids, -1), queries[lead:])
    slot = slot if layout.ordered else take(stream.values, slot)
    return slot.reshape(shape), found.reshape(shape)


def _in_range(coordinate: Array, size: int) -> Array:
    return (
        (coordinate >= 0) & (coordinate <= min(size - 1, np.iinfo(coordinate.dtype).max))
        if size
        else coordinate != coordinate
    )


def _searchable(a: SparseArray) -> Stream:
    """The level coordinates in order. If they had to be sorted, the values are the slots."""
    layout = a.layout
    if layout.is_stream and layout.ordered:
        return stream_of(a)
    levels = a.pattern.open(layout)
    keys, reach = level_coordinates(levels), levels[-1].reach
    slots = arange(reach.slots, *keys)
    if layout.ordered:
        return Stream(
            namespace(reach.extent).asarray([0, reach.extent], slots.dtype), tuple(keys), slots
        )
    ids = where(reach.mask, slots * 0, -1)
    return order(ids, keys, slots, segments=1, sizes=layout.sizes[: layout.split])

"""Walking: from any format's buffers to a plain list of coordinates and values."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    both,
    cast,
    index_dtype,
    namespace,
    on_host,
    to_device,
    to_host,
    where,
)
from jsparse.storage.array import SparseArray
from jsparse.storage.entries import Entries, along, broadcast_flat
from jsparse.storage.layout import Layout, dimension_order
from jsparse.storage.levels import StoredLevel


def level_coordinates(levels: Sequence[StoredLevel], like: Array = None) -> list[Array]:
    """For each of these levels, the coordinate of every position of the last."""
    coords: list[Array] = []
    position = None
    if levels and not on_host(like) and not levels[-1].has_coordinates:
        position = arange(levels[-1].reach.slots, like)  # Not a constant of the program.
    for k, level in reversed(list(enumerate(levels))):
        coords.insert(0, level.coordinate(position))
        if k:
            position = level.parent(position)
    return coords


def window_of(a: SparseArray, dim: int) -> tuple[Array, Array]:
    """The offset and stride of one dimension of one member: Python ints where static."""
    slices = a.layout.encoding.slices
    if slices is None:
        return 0, 1
    offset, stride, window = slices[dim].offset, slices[dim].stride, to_host(a.pattern.window)
    return window[0, dim] if offset is None else offset, window[
        1, dim
    ] if stride is None else stride


def is_windowed(a: SparseArray, dim: int) -> bool:
    """Whether `a` shows less of this dimension than its buffers hold, or shifts it."""
    slices, layout = a.layout.encoding.slices, a.layout
    return slices is not None and (
        (slices[dim].offset, slices[dim].stride) != (0, 1)
        or layout.shape[dim] != layout.stored_shape[dim]
    )


def into_window(a: SparseArray, dim: int, coordinate: Array) -> tuple[Array, Array]:
    """A parent's coordinates as the view's, and which of them the view shows."""
    offset, stride = window_of(a, dim)
    shifted = coordinate - offset
    inside = shifted >= 0
    if not (isinstance(stride, int) and stride == 1):
        inside, shifted = inside & (shifted % stride == 0), shifted // stride
    return shifted, inside & (shifted < a.layout.shape[dim])


def visible_values(a: SparseArray) -> Array:
    """One member's value buffer, with its features cut to the view's window."""
    values, layout = to_host(a.buffer), a.layout
    for axis, level in enumerate(layout.levels[layout.split :], 1):
        if is_windowed(a, level.dim):
            offset, stride = window_of(a, level.dim)
            index = offset + stride * arange(layout.shape[level.dim], offset, stride)
            xp, inside = namespace(values, index), (index >= 0) & (index < values.shape[axis])
            taken = xp.take(values, index, axis=axis, mode="clip")
            values = xp.where(along(inside, axis, values.ndim), taken, np.zeros((), values.dtype))
    return values


def spread(a: SparseArray) -> tuple[list[Array], Array, Array]:
    """One member's coordinates by dimension, values and mask, all of the values' rank.

    Coordinates and mask broadcast to the values. The mask is None if all slots hold entries.
    """
    layout, values = a.layout, visible_values(a)
    levels = a.pattern.open(layout)
    like = next(map(to_host, a.pattern.buffers()), None)
    by_level = [along(c, 0, values.ndim) for c in level_coordinates(levels, like)]
    by_level += [along(arange(n, like), k, values.ndim) for k, n in enumerate(values.shape) if k]
    mask = levels[-1].reach.mask if levels else None
    mask = None if mask is None else along(mask, 0, values.ndim)
    coords = []
    for dim, size in enumerate(layout.stored_shape):
        parts = [
            cast(c, index_dtype(size)) * level.floordiv if level.floordiv else c
            for level, c in zip(layout.levels, by_level)
            if level.dim == dim
        ]
        coordinate = functools.reduce(lambda x, y: x + y, parts)
        if dim in layout.overhang:
            mask = both(mask, (coordinate >= 0) & (coordinate < size))
        if is_windowed(a, dim) and dim not in layout.features:
            coordinate, inside = into_window(a, dim, coordinate)
            mask = both(mask, inside)
        coords.append(coordinate)
    return coords, values, mask


def stored_mask(a: SparseArray) -> Array:
    """The mask of `spread`, without working out coordinates where it does not depend on them."""
    if a.layout.overhang or a.layout.is_view or not a.layout.split:
        return spread(a)[2]
    mask = a.pattern.open(a.layout)[-1].reach.mask
    return None if mask is None else along(mask, 0, a.buffer.ndim)


def cleared(a: SparseArray) -> SparseArray:
    """A frozen array with 0 in its padding. Any other array, or a view, is left as it is."""
    if not a.frozen or a.layout.is_view:
        return a
    request = (a.layout, "mask")
    if request not in a.frozen.plans:
        mask = stored_mask(a._reusing_pattern(np.empty(a.buffer.shape[a.n_batch :], bool)))
        a.frozen.plans[request] = None if mask is None or mask.all() else mask
    if (mask := a.frozen.plans[request]) is None:
        return a
    mask = mask.reshape((1,) * a.n_batch + mask.shape)
    return a._reusing_pattern(to_device(where(mask, to_host(a.buffer))))


def walk(a: SparseArray) -> Entries:
    """The entries of one member. Blocks are taken apart; features stay whole.

    Without blocks, slots keep their places. Concrete buffers on the CPU give NumPy arrays.
    """
    layout = a.layout
    coords, values, mask = spread(a)
    blocks, features = _inner_axes(layout)
    axes = (0, *blocks, *features)
    outer = tuple(values.shape[axis] for axis in (0, *blocks))

    def flat(x: Array) -> Array:
        x = x.transpose(axes)
        return broadcast_flat(x.reshape(x.shape[: len(outer)]), outer)

    sorted_by, _ = dimension_order([lv for lv in layout.levels if lv.dim not in layout.features])
    if blocks and not layout.distinct:
        sorted_by, _ = dimension_order(layout.levels[: layout.split])
    count = None
    if layout.is_packed and mask is not None:
        count = a.pattern.open(layout)[-1].reach.extent * math.prod(outer[1:])
    return Entries(
        layout.shape,
        tuple(None if dim in layout.features else flat(c) for dim, c in enumerate(coords)),
        _flat_values(values, layout),
        None if mask is None else flat(mask),
        sorted_by=sorted_by if layout.ordered else (),
        distinct=layout.distinct,
        packed=layout.is_packed,
    ).knowing(count=count, lines_ascend=layout.lines_ascend)


def walk_values(a: SparseArray) -> Array:
    """`walk(a).values`, without the coordinates."""
    return _flat_values(visible_values(a), a.layout)


def _flat_values(values: Array, layout: Layout) -> Array:
    blocks, features = _inner_axes(layout)
    values, outer = values.transpose(0, *blocks, *features), 1 + len(blocks)
    return values.reshape(math.prod(values.shape[:outer]), *values.shape[outer:])


def _inner_axes(layout: Layout) -> tuple[list[int], list[int]]:
    """The values' axes that lie inside a block, and those of the features by dimension."""
    inner = list(enumerate(layout.levels[layout.split :], 1))
    features = sorted((level.dim, axis) for axis, level in inner if level.is_whole)
    return [axis for axis, level in inner if not level.is_whole], [axis for _, axis in features]


def unwalk(values: Array, layout: Layout, capacity: int) -> Array:
    """Values in the shape that `walk` gives them, as a value buffer. Further axes stay last."""
    blocks, features = _inner_axes(layout)
    outer = (capacity, *(layout.entry_shape[axis - 1] for axis in blocks))
    values = values.reshape(outer + values.shape[1:])
    axes = np.argsort([0, *blocks, *features]).tolist()
    return values.transpose(*axes, *range(len(axes), values.ndim))

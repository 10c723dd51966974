"""Views: a window of an array, described by its encoding and stored in its parent's buffers."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    both,
    cast,
    index_dtype,
    is_traced,
    namespace,
    take,
    to_device,
    to_host,
    where,
)
from jsparse.core.placement import placed
from jsparse.encoding import Slice
from jsparse.ops.inputs import as_indices, as_shape, require_sparse
from jsparse.primitives.guard import Faults
from jsparse.storage import Entries, SparseArray, build, layout_of, unview, walk
from jsparse.storage.marks import failed
from jsparse.storage.walk import is_windowed


class Window(NamedTuple):
    """`size` elements of one axis, from `offset`, `stride` apart. Python ints are static."""

    offset: Any
    size: int
    stride: Any

    @property
    def is_static(self) -> bool:
        """Whether all three are Python ints."""
        return all(isinstance(x, int) for x in self)

    def is_whole(self, extent: int) -> bool:
        """Whether the window is known to show an axis of this size as it is."""
        return self.is_static and self == (0, extent, 1)

    def of(self, x: Array, axis: int) -> Array:
        """The window of a dense array, with zeros where it leaves the array."""
        index = self.offset + self.stride * arange(self.size, self.offset, self.stride)
        xp, inside = namespace(x, index), (index >= 0) & (index < x.shape[axis])
        return xp.moveaxis(where(inside, take(xp.moveaxis(x, axis, 0), index)), 0, axis)


@placed
def slice(
    a: SparseArray,
    offsets: Sequence[Any],
    sizes: Sequence[int],
    strides: Sequence[Any] | None = None,
) -> SparseArray:
    """A view of `a`: along each axis, element `i` is `a`'s element `offset + i * stride`.

    The view shares `a`'s buffers, and every operation accepts it. Three things are copied: blocked
    formats, the members that a window picks from a batch, and a view under a traced window.

    Args:
        a: A sparse array.
        offsets: One for each axis, or for each axis after the batch axes. A Python int is static
            in the encoding; an array is `?`, so a new value compiles nothing.
        sizes: The shape of the view, as Python ints.
        strides: As `offsets`, and at least 1. By default all 1.

    Raises:
        ValueError: If a concrete window leaves the array. What a traced one covers outside the
            array is empty.

    Example:
        >>> a = js.asarray(np.arange(12).reshape(3, 4))
        >>> print(js.slice(a, (1, 0), (2, 2), (1, 2)).todense())
        [[ 4  6]
         [ 8 10]]
    """
    a, faults = require_sparse(a, "slice"), Faults("slice")
    windows = _windows(a, offsets, sizes, strides, faults)
    for axis, window in enumerate(windows[: a.n_batch]):
        if not window.is_whole(a.shape[axis]):
            a = _members_in(a, axis, window)
    windows = windows[a.n_batch :]
    if a.layout.blocks:
        bound = window_bound(a, windows)
        a = build("slice", lambda member: in_windows(walk(member), windows), a, bound=bound)
    else:
        a = _view(a, windows)
    return failed(a, faults)


def window_bound(a: SparseArray, windows: Sequence[Window]) -> int | None:
    """The most entries that windows of a member can have in its format, if its blocks are dense."""
    layout, count = a.layout, a.capacity
    if not layout.distinct or any(level.mod for level in layout.levels[: layout.split]):
        return None
    for dim, block in layout.blocks.items():
        offset, _, stride = window = windows[dim]
        if not (window.is_static and stride == 1 and offset % block == 0):
            count *= 2  # A block may straddle two of the result's.
    return min(count, layout.possible_entries(tuple(window.size for window in windows)))


def in_windows(entries: Entries, windows: Sequence[Window]) -> Entries:
    """The entries that one window for each dimension shows. A static stride may be negative."""
    coords, values, mask = list(entries.coords), entries.values, entries.mask
    sorted_by = entries.sorted_by
    forward = not any(isinstance(stride, int) and stride < 0 for _, _, stride in windows)
    for dim, window in enumerate(windows):
        offset, size, stride = window
        if window.is_whole(entries.shape[dim]):
            continue
        if coords[dim] is None:
            values = window.of(values, 1 + entries.features.index(dim))
            continue
        shifted = coords[dim] - offset
        if not (isinstance(stride, int) and stride == 1):
            mask, shifted = both(mask, shifted % stride == 0), shifted // stride
        coords[dim], mask = shifted, both(mask, (shifted >= 0) & (shifted < size))
        if isinstance(stride, int) and stride < 0 and dim in sorted_by:
            sorted_by = sorted_by[: sorted_by.index(dim)]
    shape, packed = tuple(w.size for w in windows), entries.packed and mask is entries.mask
    shown = entries.moved(coords, sorted_by, shape=shape, values=values, mask=mask, packed=packed)
    return shown.knowing(lines_ascend=entries.lines_ascend and forward)


def _windows(
    a: SparseArray, offsets: Any, sizes: Any, strides: Any, faults: Faults
) -> list[Window]:
    """A checked window for every axis."""
    sizes = as_shape(sizes, name="slice: sizes")
    strides = (1,) * len(sizes) if strides is None else strides
    offsets, strides = (list(x) if np.iterable(x) else [x] for x in (offsets, strides))
    counts = len(offsets), len(sizes), len(strides)
    if len(set(counts)) > 1 or len(sizes) not in (a.ndim, a.ndim - a.n_batch):
        raise ValueError(
            f"slice needs an offset, a size and a stride for each axis of the shape {a.shape}, "
            "but got {} offsets, {} sizes and {} strides.".format(*counts)
        )
    windows = [Window(0, n, 1) for n in a.shape[: a.ndim - len(sizes)]]
    for axis, (offset, size, stride) in enumerate(zip(offsets, sizes, strides), len(windows)):
        offset, stride, extent = (
            _number(offset, "offsets"),
            _number(stride, "strides"),
            a.shape[axis],
        )
        message = f"the stride of axis {axis} must be 1 or more, but is {{0}}."
        if is_traced(stride):
            faults.check(stride < 1, message, stride)
        elif stride < 1:
            raise ValueError(f"slice: {message.format(stride)} To reverse an axis, write a[::-1].")
        if not is_traced(offset, stride):
            end = int(offset) + ((size - 1) * int(stride) + 1 if size else 0)
            if offset < 0 or end > extent:
                raise ValueError(
                    f"slice: the window {offset}:{end}:{stride} leaves axis {axis}, of size "
                    f"{extent}. Sizes count the elements of the result."
                )
        dtype = index_dtype(extent, size)
        windows.append(Window(_narrowed(offset, dtype), size, _narrowed(stride, dtype, least=1)))
    return windows


def _number(x: Any, what: str) -> Any:
    if isinstance(x, int | np.integer):
        return operator.index(x)
    x = as_indices(x, name=f"slice: {what}")
    if x.ndim:
        raise ValueError(f"slice: {what} must be scalars, but one has shape {x.shape}. Use vmap.")
    return x


def _narrowed(x: Any, dtype: np.dtype, least: int | None = None) -> Any:
    """`x` clipped to what `dtype` holds, so that a window far outside does not wrap around."""
    most = np.iinfo(dtype).max
    if isinstance(x, int):
        return min(x, most)
    own = np.iinfo(x.dtype)
    low = max(-most if least is None else least, own.min)
    return cast(x.clip(x.dtype.type(low), x.dtype.type(min(most, own.max))), dtype)


def _members_in(a: SparseArray, axis: int, window: Window) -> SparseArray:
    """A window of a batch axis. Buffers of zeros make the members outside it empty."""
    if not a.layout.has_fixed_capacity and not a.layout.is_view:
        return to_device(jax.tree.map(lambda leaf: window.of(to_host(leaf), axis), a))
    index = window.offset + window.stride * arange(window.size, window.offset, window.stride)

    def nearest(leaf: Array) -> Array:  # Zeros are no valid n:m group and no valid stride.
        xp = namespace(leaf := to_host(leaf), index)
        return xp.moveaxis(take(xp.moveaxis(leaf, axis, 0), index), 0, axis)

    picked = jax.tree.map(nearest, a)
    return to_device(picked._reusing_pattern(window.of(to_host(a.buffer), axis)))


def _view(a: SparseArray, windows: Sequence[Window]) -> SparseArray:
    # One offset and stride cannot say that a window stops at the edge of the view under it.
    if any(is_traced(*window) and is_windowed(a, dim) for dim, window in enumerate(windows)):
        a = unview(a)
    inner = a.layout.encoding.slices or (Slice(0, None, 1),) * len(windows)
    held: Array = None if a.pattern.window is None else to_host(a._device_pattern().window)
    slices, offsets, strides = [], [], []
    for dim, (old, new) in enumerate(zip(inner, windows)):
        stride = held[..., 1, dim] if old.stride is None else old.stride
        offset = held[..., 0, dim] if old.offset is None else old.offset
        is_zero = isinstance(new.offset, int) and new.offset == 0
        offsets.append(offset if is_zero else offset + stride * new.offset)
        strides.append(stride * new.stride)
        static = (x if isinstance(x, int) else None for x in (offsets[-1], new.size, strides[-1]))
        slices.append(Slice(*static))
    shape = tuple(window.size for window in windows)
    layout = layout_of(a.layout.encoding.replace(slices=slices), shape, a.layout.stored_shape)
    if all(isinstance(x, int) for x in offsets + strides):
        return a._reusing_pattern(a.buffer, layout)
    xp, dtype = namespace(*offsets, *strides), index_dtype(*layout.stored_shape, *shape)
    numbers = [xp.broadcast_to(xp.asarray(x, dtype), a.batch_shape) for x in offsets + strides]
    window = xp.stack(numbers, axis=-1).reshape(*a.batch_shape, 2, len(shape))
    return SparseArray(layout, a._device_pattern()._replace(window=to_device(window)), a.buffer)

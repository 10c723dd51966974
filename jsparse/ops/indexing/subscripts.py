"""NumPy's subscripts, read and checked: which element each place of the result stands for."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array, cast, index_dtype, is_traced, namespace, to_host, where
from jsparse.core.settings import error_setting
from jsparse.ops.indexing.views import Window
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray
from jsparse.storage.layout import Shape


class IndexingError(IndexError, ValueError):
    """A bad subscript: an `IndexError` as in NumPy, and a `ValueError` like our other refusals."""


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["coords"],
    meta_fields=["axes", "places", "window"],
)
@dataclasses.dataclass(frozen=True)
class Part:
    """Some axes of the array, and the axes of the result, `places`, that run over them.

    A slice has one axis, one place and a `window`. An integer has one axis, no place and one
    coordinate. Index arrays that broadcast together have `coords`, flat and in range, by axis.
    """

    axes: tuple[int, ...]
    places: tuple[int, ...]
    window: Window | None = None
    coords: tuple[Array, ...] = ()

    @property
    def is_array(self) -> bool:
        """Whether it is neither a slice nor an integer."""
        return self.window is None and bool(self.places)

    def as_window(self) -> Window:
        """A slice's window, or an integer's."""
        return self.window or Window(self.coords[0][0], 1, 1)

    def listed(self) -> tuple[Array, ...]:
        """The coordinates by axis, a slice's too."""
        if self.window is None:
            return self.coords
        offset, size, stride = self.window
        return (
            offset
            + stride * np.arange(size, dtype=index_dtype(offset + (size - 1) * stride, offset)),
        )


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["parts"], meta_fields=["source", "shape"]
)
@dataclasses.dataclass(frozen=True)
class Subscript:
    """A map from a result of `shape` into an array of shape `source`. Unclaimed places are new."""

    parts: tuple[Part, ...]
    source: Shape
    shape: Shape

    @property
    def is_identity(self) -> bool:
        """Whether the result is the array itself."""
        return self.shape == self.source and all(
            part.places == part.axes and self.keeps(part.axes[0]) for part in self.parts
        )

    def part(self, axis: int) -> Part:
        """The part that indexes this axis."""
        return next(part for part in self.parts if axis in part.axes)

    def keeps(self, axis: int) -> bool:
        """Whether this axis has the slice `:`."""
        window = self.part(axis).window
        return window is not None and window.is_whole(self.source[axis])

    def grid(self) -> list[Array]:
        """For each axis of the array, coordinates that broadcast to the result."""
        by_axis = {}
        for part in self.parts:
            shape = [n if place in part.places else 1 for place, n in enumerate(self.shape)]
            by_axis.update({axis: c.reshape(shape) for axis, c in zip(part.axes, part.listed())})
        return [by_axis[axis] for axis in range(len(self.source))]

    def of(self, x: Array, skip: int = 0) -> Array:
        """The subscript applied to the axes of a dense array that follow the first `skip`."""
        if all(map(self.keeps, range(len(self.source)))):
            return x.reshape(x.shape[:skip] + self.shape + x.shape[skip + len(self.source) :])
        grid = self.grid()
        return namespace(x, *grid).asarray(x)[(slice(None),) * skip + tuple(grid)]

    def split(self, n: int, *, new_axes_first: bool) -> tuple[Subscript, Subscript] | None:
        """Subscripts for the first `n` axes and for the rest, if the result is the two in turn."""
        head = tuple(part for part in self.parts if part.axes[-1] < n)
        tail = tuple(part for part in self.parts if part.axes[0] >= n)
        low = max((place + 1 for part in head for place in part.places), default=0)
        high = min((place for part in tail for place in part.places), default=len(self.shape))
        if low > high or len(head) + len(tail) < len(self.parts):
            return None
        cut = high if new_axes_first else low
        tail = tuple(
            dataclasses.replace(
                part,
                axes=tuple(axis - n for axis in part.axes),
                places=tuple(place - cut for place in part.places),
            )
            for part in tail
        )
        return (
            Subscript(head, self.source[:n], self.shape[:cut]),
            Subscript(tail, self.source[n:], self.shape[cut:]),
        )


def read_subscript(index: Any, source: Shape, faults: Faults) -> Subscript:
    """Reads `index` by NumPy's rules. Traced indices that are out of range go to `faults`."""
    items, adjacent = _items(index, source)
    arrays: dict[int, Array] = {}
    slices: list[tuple[int, Window] | None] = []  # The result's axes, without those of the arrays.
    start, axes = 0, iter(range(len(source)))
    for item in items:
        if item is None:
            slices.append(None)
        elif isinstance(item, slice):
            axis = next(axes)
            slices.append((axis, _window(item, source[axis])))
        else:
            start, axis = len(slices) if adjacent else 0, next(axes)
            arrays[axis] = _in_range(item, source[axis], axis, faults)
    try:
        together = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    except ValueError:
        shapes = ", ".join(str(x.shape) for x in arrays.values())
        raise IndexingError(f"index arrays of shapes {shapes} do not broadcast together.") from None
    parts = _array_parts(arrays, together, start)
    for k, found in enumerate(slices):
        if found is not None:
            parts.append(Part((found[0],), (k if k < start else k + len(together),), found[1]))
    sizes = [1 if found is None else found[1].size for found in slices]
    shape = (*sizes[:start], *together, *sizes[start:])
    return Subscript(tuple(sorted(parts, key=lambda part: part.axes)), source, shape)


def _items(index: Any, source: Shape) -> tuple[list[Any], bool]:
    """A None or an item for each axis, and whether the integers and arrays stand side by side."""
    given = [_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    arrays = [k for k, item in enumerate(given) if isinstance(item, int) or hasattr(item, "dtype")]
    widths = [
        0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1
        for item in given
    ]
    spare, ellipses = len(source) - sum(widths), sum(item is Ellipsis for item in given)
    if ellipses > 1:
        raise IndexingError("an index can have only one ellipsis (...).")
    if spare < 0:
        raise IndexingError(f"too many indices: {sum(widths)} for an array of shape {source}.")
    items: list[Any] = []
    axis = 0
    for item, width in zip(given, widths):
        if item is Ellipsis:
            items += [slice(None)] * spare
            axis, spare = axis + spare, 0
        elif _is_mask(item):
            if item.shape != source[axis : axis + width]:
                raise IndexingError(
                    f"a boolean index at axis {axis} needs the shape "
                    f"{source[axis : axis + width]}, but has {item.shape}."
                )
            items += np.nonzero(item)
        else:
            items.append(item)
        axis += width
    return items + [slice(None)] * spare, not arrays or arrays[-1] - arrays[0] < len(arrays)


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == bool


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    if isinstance(item, SparseArray):
        raise IndexingError("a sparse array cannot be an index. Use js.select, or multiply by it.")
    try:
        x = to_host(item) if isinstance(item, jax.Array) else np.asarray(item)
    except jax.errors.TracerArrayConversionError:  # A list with tracers in it.
        x = jnp.asarray(item)
    if x.dtype == bool and is_traced(x):
        raise IndexingError(
            "a boolean index sets the shape of the result, so it cannot be traced. Index with "
            "jnp.nonzero(mask, size=...), or use js.select."
        )
    if x.dtype == bool and x.ndim:
        return np.asarray(x)
    if not x.size and x.dtype.kind not in "iu":
        return cast(x, np.int32)
    if x.dtype.kind not in "iu":
        raise IndexingError(
            "an index takes integers, slices, None, ... and arrays of integers or booleans, but "
            f"got {type(item).__name__} of dtype {x.dtype}."
        )
    return x


def _window(item: slice, extent: int) -> Window:
    if is_traced(item.start, item.stop, item.step):
        raise IndexingError(
            "the bounds of a slice set the shape of the result, so they cannot be traced. "
            "For a window at a traced offset, use js.slice(a, offsets, sizes)."
        )
    try:
        run = range(extent)[item]
    except (TypeError, ValueError) as error:
        raise IndexingError(f"{item}: {error}.") from None
    return Window(run.start if run else 0, len(run), run.step if len(run) > 1 else 1)


def _in_range(x: Any, size: int, axis: int, faults: Faults) -> Array:
    """Indices counted from 0. Those out of range are refused, or else read as 0."""
    message, dtype = (
        f"index {{0}} is out of range for axis {axis} of size {size}.",
        index_dtype(size),
    )
    if isinstance(x, int):
        if not -size <= x < size:
            raise IndexingError(message.format(x))
        return np.array(x % size, dtype)
    if x.size and not size:
        raise IndexingError(f"axis {axis} has size 0, so no index is in range.")
    if not x.size:
        return cast(x, dtype)
    limits, scalar = np.iinfo(x.dtype), x.dtype.type
    inside = (x >= scalar(max(-size, limits.min))) & (x <= scalar(min(size - 1, limits.max)))
    if is_traced(x) or not inside.all():
        culprit = x.reshape(-1)[inside.argmin()]
        if not is_traced(x) and error_setting.value == "raise":
            raise IndexingError(message.format(operator.index(culprit)))
        faults.check(~inside.all(), message, culprit)
        x = where(inside, x)
    x = cast(x, dtype)
    return namespace(x).where(x < 0, x + dtype.type(size), x)


def _array_parts(arrays: dict[int, Array], together: Shape, start: int) -> list[Part]:
    parts = [Part((axis,), (), coords=(x.reshape(1),)) for axis, x in arrays.items() if not x.ndim]
    arrays = {axis: x for axis, x in arrays.items() if x.ndim}
    crossed = _crossed([x.shape for x in arrays.values()], len(together))
    if crossed is not None:
        for (axis, x), k in zip(arrays.items(), crossed):
            parts.append(Part((axis,), (start + k,), coords=(x.reshape(x.size),)))
    else:
        size, places = math.prod(together), tuple(range(start, start + len(together)))
        flat = (namespace(x).broadcast_to(x, together).reshape(size) for x in arrays.values())
        parts.append(Part(tuple(arrays), places, coords=tuple(flat)))
    return parts


def _crossed(shapes: Sequence[Shape], rank: int) -> tuple[int, ...] | None:
    """If each array runs along an axis of its own, as those of `np.ix_` do: these axes."""
    if len(shapes) != rank:
        return None
    full = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    for axes in itertools.permutations(range(rank)):
        if all(n == 1 for s, own in zip(full, axes) for k, n in enumerate(s) if k != own):
            return axes
    return None

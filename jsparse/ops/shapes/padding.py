"""Margins around an array: empty ones, or copies of what lies inside."""

import dataclasses
import operator
from typing import Any

import numpy as np

from jsparse.core.arrays import Array, both, cast, index_dtype, is_traced, namespace
from jsparse.core.placement import placed_from_host
from jsparse.encoding import FormatLike
from jsparse.ops.building.construct import zeros
from jsparse.ops.converting.conversion import asformat
from jsparse.ops.inputs import as_axes, require_sparse
from jsparse.ops.shapes.concatenate import place
from jsparse.ops.shapes.joining import concatenate
from jsparse.storage import Entries, SparseArray, unview, walk
from jsparse.storage.build import rebuild
from jsparse.storage.members import map_leaves

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@placed_from_host
def pad(
    array: SparseArray,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """The array with margins. Along a batch axis, a constant margin is members with no entries.

    Args:
        array: A sparse array.
        pad_width: As in NumPy: one width, one `(before, after)`, one such pair for each axis, or
            a dictionary of them by axis.
        mode: "constant", or "edge", "reflect", "symmetric" or "wrap", which copy entries.
        constant_values: Must be 0, since any other margin is dense.
        format: By default `array`'s.
        capacity: The slots of the result. When traced, a mode that copies allows by default for
            as many copies of every entry as any can have.

    Example:
        >>> print(js.pad(js.eye(1), ((1, 0), (0, 2))).todense())
        [[0. 0. 0.]
         [1. 0. 0.]]
    """
    a, n = require_sparse(array, "pad"), array.n_batch
    widths = _widths(pad_width, a.ndim)
    if mode not in _MODES:
        raise ValueError(
            f"pad: mode must be one of {_MODES}, but is {mode!r}. Use todense() first."
        )
    if is_traced(constant_values) or np.asarray(constant_values).any():
        raise ValueError(
            "pad: constant_values must be a static 0, since any other margin is dense. Use "
            "todense() first, or js.concatenate with the margin."
        )
    for axis, (size, width) in enumerate(zip(a.shape, widths)):
        if mode != "constant" and any(width) and not size:
            raise ValueError(f"pad: axis {axis} is empty, so mode {mode!r} has nothing to copy.")
    batch, inner = widths[:n], widths[n:]
    own: dict[str, Any] = {"format": format, "capacity": capacity}
    if any(map(any, batch)):
        padded = pad(a, [(0, 0)] * n + inner, mode)
        return asformat(_pad_batch(padded, batch, mode), format, capacity=capacity)
    if not any(map(any, inner)):
        return asformat(a, format, capacity=capacity)
    shape = tuple(before + size + after for size, (before, after) in zip(a.shape, widths))
    if mode == "constant":
        return place("pad", [a], [tuple(before for before, _ in widths)], shape, like=a, **own)

    def make(a: SparseArray) -> Entries:
        entries = walk(a)
        for dim, width in enumerate(inner):
            entries = _with_copies(entries, dim, *width, mode) if any(width) else entries
        return entries

    return rebuild("pad", make, a, **own)


def _widths(pad_width: Any, ndim: int) -> list[tuple[int, int]]:
    try:
        if isinstance(pad_width, dict):
            given = dict(zip(as_axes(tuple(pad_width), ndim), pad_width.values()))
            pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(ndim)]
        table = np.broadcast_to(pad_width, (ndim, 2))
        widths = [(operator.index(before), operator.index(after)) for before, after in table]
    except (TypeError, ValueError):
        widths = [(-1, -1)]
    if min(map(min, widths)) < 0:
        raise ValueError(
            f"pad: pad_width takes static integers, 0 or more, that broadcast to one (before, "
            f"after) for each of the {ndim} axes, but is {pad_width!r}."
        )
    return widths


def _pad_batch(a: SparseArray, widths: list[tuple[int, int]], mode: str) -> SparseArray:
    if mode != "constant":
        return map_leaves(
            lambda x: namespace(x).pad(x, widths + [(0, 0)] * (x.ndim - a.n_batch), mode), a
        )
    a = unview(a)
    for axis, width in enumerate(widths):
        shapes = [(*a.shape[:axis], size, *a.shape[axis + 1 :]) for size in width]
        before, after = (zeros(s, a.dtype, format=a.encoding, capacity=a.capacity) for s in shapes)
        a = concatenate([before, a, after], axis)
    return a


def _with_copies(entries: Entries, dim: int, before: int, after: int, mode: str) -> Entries:
    """The entries, and their images in the margins of one dimension."""
    size, values = entries.shape[dim], entries.values
    shape = (*entries.shape[:dim], before + size + after, *entries.shape[dim + 1 :])
    if dim in entries.features:
        widths = [(before, after) if d == dim else (0, 0) for d in (None, *entries.features)]
        return dataclasses.replace(
            entries, shape=shape, values=namespace(values).pad(values, widths, mode)
        )
    coordinate = cast(entries.coords[dim], index_dtype(shape[dim] + 2 * size))[:, None]
    images, exists = _images(coordinate, size, before, after, mode)
    exists = exists & (images >= -before) & (images < size + after)
    index_dtype(images.size)

    def repeated(x: Array) -> Array:
        return None if x is None else namespace(x).repeat(x, images.shape[1], axis=0)

    coords = list(map(repeated, entries.coords))
    coords[dim] = cast(images.reshape(-1) + before, index_dtype(shape[dim]))
    known = (*entries.sorted_by, dim)
    mask = both(repeated(entries.mask), exists.reshape(-1))
    return Entries(
        shape, tuple(coords), repeated(values), mask, known[: known.index(dim)], entries.distinct
    )


def _images(c: Array, size: int, before: int, after: int, mode: str) -> tuple[Array, Array]:
    """`[slots, copies]`: the places that show the element at `c`, and which of them count."""
    xp, dtype = namespace(c), c.dtype
    if mode == "edge" or size == 1:
        step = xp.arange(-before, after + 1, dtype=dtype)[None, :]
        return c + step, ((step >= 0) | (c == 0)) & ((step <= 0) | (c == size - 1))
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    count = -(-(before + size + after) // period)
    steps = xp.arange(count, dtype=dtype)[None, :] * period - before
    images = (c + before) % period + steps
    exists = xp.ones(images.shape, bool)
    if mode == "wrap":
        return images, exists
    mirrored = (before - c - int(mode == "symmetric")) % period + steps
    inner = exists & (
        (mode == "symmetric") | ((c > 0) & (c < size - 1))
    )  # Ends mirror onto themselves.
    return xp.concatenate([images, mirrored], 1), xp.concatenate([exists, inner], 1)

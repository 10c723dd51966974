"""The same elements under other axes: transposed, reshaped or broadcast."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.core.arrays import index_dtype, namespace, to_device, to_host
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import asformat, todense
from jsparse.ops.inputs import as_axes, as_shape, require_sparse
from jsparse.ops.shapes.radix import change_radix
from jsparse.storage import Entries, Layout, SparseArray, walk_all
from jsparse.storage.blocks import grid_shape, keeps_blocks, off_grid, on_grid
from jsparse.storage.build import rebuild
from jsparse.storage.entries import permuted
from jsparse.storage.layout import Shape
from jsparse.storage.members import map_leaves, with_batch_shape

_transposed = functools.lru_cache(maxsize=4096)(Layout.transposed)


@placed
def transpose(
    a: SparseArray,
    axes: Sequence[int] | None = None,
    *,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """The array with its axes permuted, by default reversed.

    While batch axes stay in front, no entry moves: CSR becomes CSC on the same buffers, a frozen
    array stays frozen and a view a view. A batch axis that goes behind another becomes sparse.

    Example:
        >>> a = js.asarray(np.array([[1.0, 0.0, 2.0]]))
        >>> print(js.transpose(a).shape, js.transpose(a).values is a.values)
        (3, 1) True
    """
    n, ndim = require_sparse(a, "transpose").n_batch, a.ndim
    order = tuple(reversed(range(ndim))) if axes is None else as_axes(axes, ndim)
    if len(order) != ndim:
        raise ValueError(f"transpose: axes must name each of the {ndim} axes once, but is {axes}.")
    batch = [axis for axis in order if axis < n]
    if batch != sorted(batch):
        a = map_leaves(lambda x: x.transpose(*batch, *range(n, x.ndim)), a)
    order = tuple(batch.index(axis) if axis < n else axis for axis in order)
    kept = next(k for k, axis in enumerate(order) if axis >= n)
    inner = tuple(axis - kept for axis in order[kept:])
    if kept == n:
        return asformat(_relabelled(a, inner), format, capacity=capacity)
    return rebuild(
        "transpose",
        lambda a: permuted(walk_all(a), inner),
        a,
        n_batch=kept,
        format=format,
        capacity=capacity,
    )


def reverse_axes(a: SparseArray) -> SparseArray:
    """See `SparseArray.T`."""
    if a.n_batch:
        raise ValueError(
            f"T would reverse the batch axes of this array of shape {a.shape} too. Use mT to "
            "transpose each member, or js.transpose(a) to reverse all axes."
        )
    return _relabelled(a, tuple(reversed(range(a.ndim))))


@placed
def matrix_transpose(
    a: SparseArray, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The array with its last two axes swapped.

    Example:
        >>> js.matrix_transpose(js.stack([js.eye(2, 3)] * 4)).shape
        (4, 3, 2)
    """
    ndim = require_sparse(a, "matrix_transpose").ndim
    if ndim < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, but the shape is {a.shape}.")
    return transpose(a, (*range(ndim - 2), ndim - 1, ndim - 2), format=format, capacity=capacity)


def _relabelled(a: SparseArray, axes: tuple[int, ...]) -> SparseArray:
    layout, window = _transposed(a.layout, axes), a.pattern.window
    if window is None:
        return a._reusing_pattern(a.buffer, layout)
    pattern = a._device_pattern()
    window = to_device(to_host(pattern.window)[..., np.array(axes)])
    return SparseArray(layout, pattern._replace(window=window), a.buffer)


@placed
def reshape(
    a: SparseArray,
    shape: Any,
    order: str = "C",
    *,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """The same elements in another shape. The total size may exceed any integer type.

    Batch axes stay batch axes, and features stay features, unless they merge with a sparse axis.

    Args:
        a: A sparse array.
        shape: The new shape, in which one size may be -1. The shape `()` gives a dense scalar.
        order: "C" to read and write elements in row-major order, "F" for column-major.
        format: By default `a`'s where it fits.
        capacity: The slots of the result.

    Example:
        >>> print(js.reshape(js.eye(2), (1, -1)).todense())
        [[1. 0. 0. 1.]]
    """
    shape = _new_shape(require_sparse(a, "reshape").shape, shape)
    if order not in ("C", "F"):
        raise ValueError(f"reshape: order must be 'C' or 'F', but is {order!r}.")
    if not shape:
        return todense(a).reshape(())
    if order == "F" and shape != a.shape:
        return transpose(reshape(transpose(a), shape[::-1]), format=format, capacity=capacity)
    layout, rank = a.layout, len(a.layout.shape)
    same_members = shape[-rank:] == layout.shape and _may_be_batch(a, shape)
    if same_members and math.prod(shape[:-rank]) == math.prod(a.batch_shape):
        return asformat(with_batch_shape(a, shape[:-rank]), format, capacity=capacity)
    used, n = _common_batch(a, shape)
    a, member = with_batch_shape(a, shape[:n] + a.batch_shape[used:]), shape[n:]
    index_dtype(*member)
    if keeps_blocks([a], format) and _blocks_survive(layout, member):
        grid = grid_shape(layout, member)
        moved = rebuild(
            "reshape", lambda a: _reshaped(a, grid), on_grid(a), n_batch=n, capacity=capacity
        )
        return off_grid(moved, layout, shape)
    return rebuild(
        "reshape", lambda a: _reshaped(a, member), a, n_batch=n, format=format, capacity=capacity
    )


def _new_shape(old: Shape, shape: Any) -> Shape:
    given = list(shape) if np.iterable(shape) else [shape]
    unknown = [k for k, n in enumerate(given) if isinstance(n, int | np.integer) and n == -1][:1]
    sizes = list(as_shape([1 if k in unknown else n for k, n in enumerate(given)], name="reshape"))
    total, known = math.prod(old), math.prod(sizes)
    for k in unknown:
        sizes[k] = total // max(known, 1)
    if math.prod(sizes) != total or (unknown and not known):
        raise ValueError(
            f"reshape: the {total:,} elements of shape {old} do not fill the shape {tuple(given)}."
        )
    return tuple(sizes)


def _may_be_batch(a: SparseArray, shape: Shape) -> bool:
    """A vector that gains an axis becomes a matrix, not a batch of vectors."""
    return bool(a.n_batch) or (a.ndim, len(shape)) != (1, 2)


def _common_batch(a: SparseArray, shape: Shape) -> tuple[int, int]:
    """The most batch axes of `a` that turn into leading axes of `shape`, and into how many."""
    for used in range(a.n_batch, 0, -1):
        sizes = math.prod(a.shape[:used]), math.prod(a.shape[used:])
        for n in sorted(range(len(shape)), key=lambda n: abs(n - used)):
            if (math.prod(shape[:n]), math.prod(shape[n:])) == sizes:
                return used, n
    return 0, 0


def _blocks_survive(layout: Layout, shape: Shape) -> bool:
    """Whether every block of `layout` is one block of the reshaped array, and features remain."""
    old = layout.shape
    return (
        len(shape) == len(old)
        and 0 not in shape
        and not layout.overhang
        and all(
            shape[dim] % block == 0 and math.prod(shape[dim + 1 :]) == math.prod(old[dim + 1 :])
            for dim, block in layout.blocks.items()
        )
        and all(shape[dim:] == old[dim:] for dim in layout.features)
        and not any(level.floordiv for level in layout.levels[layout.split :])
    )


def _reshaped(a: SparseArray, shape: Shape) -> Entries:
    entries = walk_all(a)
    if 0 in shape:
        coords = tuple(np.zeros(0, np.int32) for _ in shape)
        return Entries(shape, coords, entries.values[:0].reshape(0), distinct=True)
    groups, features = _groups(entries.shape, shape), set(entries.features)
    entries = entries.explode(dim for old, _ in groups if not set(old) <= features for dim in old)
    moved: list[Any] = []
    for old, new in groups:
        if set(old) <= features:
            moved += [None] * len(new)
        else:
            sizes = [entries.shape[dim] for dim in old], [shape[dim] for dim in new]
            moved += change_radix([entries.coords[dim] for dim in old], *sizes)
    # An order by all the dimensions of a group is an order by their offset.
    sorted_by: tuple[int, ...] = ()
    known = entries.sorted_by
    while group := next((g for g in groups if known[: len(g[0])] == g[0]), None):
        sorted_by, known = sorted_by + group[1], known[len(group[0]) :]
    widths = (size for size, coordinate in zip(shape, moved) if coordinate is None)
    values = entries.values.reshape(len(entries.values), *widths)
    return entries.moved(moved, sorted_by, shape=shape, values=values)


def _groups(old: Shape, new: Shape) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The shortest runs of old dimensions that hold the same elements as runs of new ones.

    They are matched from the end, so that trailing features meet their own kind.
    """
    groups, i, j = [], len(old), len(new)
    while i:
        begin, start = i - 1, j - 1
        while (have := math.prod(old[begin:i])) != (need := math.prod(new[start:j])):
            begin, start = (begin - 1, start) if have < need else (begin, start - 1)
        if not (begin and start):  # Only dimensions of size 1 are left.
            begin = start = 0
        groups.append((tuple(range(begin, i)), tuple(range(start, j))))
        i, j = begin, start
    return groups[::-1]


@placed
def broadcast_to(
    a: SparseArray, shape: Any, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The array repeated along new leading axes and along axes of size 1.

    New axes are batch levels, except that a vector becomes an ordinary matrix. Entries are copied
    along sparse axes, which multiplies the capacity.

    Example:
        >>> print(js.broadcast_to(js.eye(1, 3), (2, 3)).todense())
        [[1. 0. 0.]
         [1. 0. 0.]]
    """
    old, shape = require_sparse(a, "broadcast_to").shape, as_shape(shape, name="broadcast_to")
    if len(old) > len(shape) or any(n not in (1, size) for n, size in zip(old[::-1], shape[::-1])):
        raise ValueError(f"broadcast_to: the shape {old} does not broadcast to {shape}.")
    if not _may_be_batch(a, shape):
        a = reshape(a, (1, *old))
    n = len(shape) - len(a.layout.shape)
    if shape[n:] != a.layout.shape:
        own = (format, capacity) if shape[:n] == a.batch_shape else (None, None)
        a = rebuild(
            "broadcast_to", lambda a: _repeated(a, shape[n:]), a, format=own[0], capacity=own[1]
        )
        if shape[:n] == a.batch_shape or own != (None, None):
            return a
    return asformat(with_batch_shape(a, shape[:n], broadcast=True), format, capacity=capacity)


def _repeated(a: SparseArray, shape: Shape) -> Entries:
    """The stretched dimensions are made features, broadcast, and given coordinates again."""
    entries = walk_all(a)
    stretched = [
        dim
        for dim, differs in enumerate(map(operator.ne, shape, entries.shape))
        if differs and dim not in entries.features
    ]
    inner, slots = sorted([*stretched, *entries.features]), len(entries.values)
    index_dtype(slots * math.prod(shape[dim] for dim in stretched))
    values = entries.values.reshape(slots, *(entries.shape[dim] for dim in inner))
    values = namespace(values).broadcast_to(values, (slots, *(shape[dim] for dim in inner)))
    coords = (None if dim in inner else c for dim, c in enumerate(entries.coords))
    sorted_by = (dim for dim in entries.sorted_by if dim not in stretched)
    return entries.moved(coords, sorted_by, shape=shape, values=values).explode(stretched)

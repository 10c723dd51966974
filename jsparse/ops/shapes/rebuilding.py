"""What the operations that move or drop entries share: batch axes, whole blocks, dense operands."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jsparse.encoding import Encoding, FormatLike, Level
from jsparse.primitives.arrays import (
    Array,
    arange,
    cast,
    fit,
    index_dtype,
    namespace,
    on_host,
    to_device,
    to_host,
    where,
)
from jsparse.primitives.order import order
from jsparse.storage import (
    Entries,
    FrozenPattern,
    Layout,
    Pattern,
    SparseArray,
    build,
    build_whole,
    coo_encoding,
    layout_of,
    spread,
    walk_all,
)
from jsparse.storage.batch import is_host_data, map_to_arrays, members, stack_leaves
from jsparse.storage.convert import from_grid, result_encoding, same_blocks
from jsparse.storage.layout import Shape


def rebuild(
    name: str,
    make: Callable[..., Entries],
    *operands: Any,
    n_batch: int | None = None,
    like: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
    bound: int | None = None,
) -> SparseArray:
    """`build`, mapped over the first `n_batch` axes only, and on NumPy for a batch of host data.

    `make` may get operands that still have batch axes, which `walk_all` reads as dimensions.
    """
    like = operands[0] if like is None else like
    most = max(x.n_batch for x in operands if isinstance(x, SparseArray))
    n_batch = most if n_batch is None else n_batch
    if most and not n_batch:
        return build_whole(
            name, make(*operands), *operands, like=like, format=format, capacity=capacity
        )
    if n_batch < most:
        operands = tuple(fold_batch(x, n_batch) for x in operands)
    run = functools.partial(build, name, make, like=like, format=format, capacity=capacity)
    batch = operands[0].shape[:n_batch]
    alike = all(x.shape[:n_batch] == batch for x in jax.tree.leaves(operands))
    if not (n_batch and alike and math.prod(batch) and is_host_data(operands)):
        return run(*operands, bound=bound)
    result = jax.eval_shape(functools.partial(run, bound=bound), *operands)
    if result.n_batch != n_batch:
        return run(*operands, bound=bound)
    options = {"format": result.layout.encoding, "capacity": result.capacity}
    parts = [run(*member, **options) for member in members(operands, batch)]
    return to_device(stack_leaves(parts, batch))


def fold_batch(a: SparseArray, n_batch: int) -> SparseArray:
    """`a` with at most `n_batch` batch levels. The others become sparse levels."""
    if a.n_batch <= n_batch:
        return a

    def folded(a: SparseArray) -> SparseArray:
        entries = walk_all(a)
        return build_whole(
            "asformat", entries, like=a, format=coo_encoding(a.ndim, entries.features)
        )

    function: Callable[[SparseArray], SparseArray] = folded
    for _ in range(n_batch):
        function = jax.vmap(function)
    return function(a)


def map_leaves(function: Callable[..., Array], *arrays: SparseArray) -> SparseArray:
    """Rearranges the batch axes of every leaf alike, on NumPy for host data."""
    return to_device(jax.tree.map(lambda *leaves: function(*map(to_host, leaves)), *arrays))


def with_batch_shape(a: SparseArray, batch: Shape, *, broadcast: bool = False) -> SparseArray:
    """The same members with their batch axes reshaped, or broadcast."""
    if batch == a.batch_shape:
        return a

    def leaf(x: Array) -> Array:
        shape = batch + x.shape[a.n_batch :]
        return namespace(x).broadcast_to(x, shape) if broadcast else x.reshape(shape)

    return map_leaves(leaf, a)


def stored_whole(x: Array, n_batch: int = 0, features: Sequence[int] = ()) -> SparseArray:
    """A dense array with every element stored: CSR, for a matrix. `features` are a member's."""
    x, shape = to_host(x), x.shape[n_batch:]
    *outer, last = (dim for dim in range(len(shape)) if dim not in features)
    levels = [Level("dense", dim) for dim in (*outer, last, *features)]
    levels[len(outer)] = Level("compressed", last)
    layout = layout_of(Encoding(levels), shape)
    rows, width, above = layout.segments, shape[last], (None,) * len(outer)
    pattern = Pattern(
        (*above, np.arange(rows + 1, dtype=index_dtype(rows * width)) * width),
        (*above, np.tile(arange(width), rows)),
    )
    x = x.transpose(*range(n_batch), *(n_batch + level.dim for level in levels))
    values = x.reshape(*x.shape[:n_batch], rows * width, *layout.entry_shape)
    return SparseArray(layout, FrozenPattern(pattern) if n_batch else pattern, values)


def keeps_blocks(arrays: Sequence[SparseArray], format: FormatLike) -> bool:
    """Whether all have the same dense blocks, and a result in `format` has them too."""
    like = arrays[0].layout
    return (
        all(same_blocks(like, a.layout) and like.features == a.layout.features for a in arrays)
        and format in (None, like.encoding)
        and result_encoding(like, len(like.shape), like.features).levels == like.levels
    )


def on_grid(a: SparseArray) -> SparseArray:
    """`a` with its blocks as features. Their overhang is zeroed, since it may come into view."""

    def inside(a: SparseArray) -> Array:
        _, values, mask = spread(a)
        return where(mask, values)

    values = map_to_arrays(inside, a) if a.layout.overhang else a.buffer
    return a.reusing_pattern(values, a.layout.for_new_values.grid)


def grid_shape(like: Layout, shape: Shape) -> Shape:
    """The shape that `on_grid` gives to an array of `shape`, batch axes included."""
    n_batch = len(shape) - len(like.shape)
    counts = (-(-n // like.blocks.get(axis - n_batch, 1)) for axis, n in enumerate(shape))
    return (*counts, *(like.blocks[dim] for dim in sorted(like.blocks)))


def off_grid(a: SparseArray, like: Layout, shape: Shape) -> SparseArray:
    """A result made on the grid, as an array of `shape` with the blocks of `like`."""
    return from_grid(a, layout_of(like.for_new_values.encoding, shape[a.n_batch :]))


def entry_extents(layout: Layout) -> list[int]:
    """How many elements one entry's block spans along each dimension."""
    extents = [1] * len(layout.shape)
    for level, size in zip(layout.levels[layout.split :], layout.entry_shape):
        extents[level.dim] *= 1 if level.is_whole else max(size, 1)
    return extents


def possible_entries(like: Layout, shape: Shape) -> int:
    """How many distinct entries a member of `shape` can have under the levels of `like`."""
    return math.prod(level.size(shape) for level in like.levels[: like.split])


def shifted(coordinate: Array, offset: Array, size: int) -> Array:
    """`coordinate + offset`, in the dtype of an axis of `size`."""
    coordinate = cast(coordinate, index_dtype(size))
    return coordinate if isinstance(offset, int) and not offset else coordinate + offset


def at_most(entries: Entries, count: int) -> Entries:
    """Entries of which there are known to be no more than `count`, in no more slots than that."""
    if count >= len(entries.values) or on_host(entries.mask):
        return entries
    dims = [dim for dim, c in enumerate(entries.coords) if c is not None]
    ids = cast(entries.mask, np.int32) - 1
    stream = order(ids, [entries.coords[dim] for dim in dims], entries.values, segments=1)
    found = {dim: fit(key, count) for dim, key in zip(dims, stream.keys)}
    return dataclasses.replace(
        entries,
        coords=tuple(map(found.get, range(len(entries.shape)))),
        values=fit(stream.values, count),
        mask=arange(count, ids) < stream.positions[-1],
        packed=True,
    )


def permuted(entries: Entries, axes: Sequence[int]) -> Entries:
    """The entries of `np.transpose(a, axes)`."""
    features = entries.features
    inner = (1 + features.index(axis) for axis in axes if axis in features)
    return dataclasses.replace(
        entries,
        shape=tuple(entries.shape[axis] for axis in axes),
        coords=tuple(entries.coords[axis] for axis in axes),
        values=entries.values.transpose(0, *inner),
        sorted_by=tuple(axes.index(dim) for dim in entries.sorted_by),
    )


def pairs(function: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    """`function` of every item of `x` with every item of `y`, the latter running fastest."""
    return function(x[:, None], y[None, :]).reshape(len(x) * len(y))

"""Larger arrays from smaller ones: concatenated, along a diagonal, or as a Kronecker product."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import (
    Array,
    cast,
    index_dtype,
    namespace,
    ravel,
    to_device,
    to_host,
    where,
)
from jsparse.core.placement import placed, placed_from_host
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import asformat
from jsparse.ops.inputs import as_values
from jsparse.ops.shapes.concatenate import as_members, place, shifted
from jsparse.ops.shapes.reshaping import reshape
from jsparse.storage import Entries, SparseArray, walk_all
from jsparse.storage.blocks import grid_shape, keeps_blocks, off_grid, on_grid
from jsparse.storage.build import fold_batch, rebuild
from jsparse.storage.dense import stored_whole
from jsparse.storage.layout import Shape
from jsparse.storage.members import map_leaves, with_batch_shape


@placed_from_host
def concatenate(
    arrays: Sequence[Any],
    axis: int | None = 0,
    dtype: Any = None,
    *,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """Joins arrays along an existing axis. Dense members are stored whole, zeros included.

    Along a batch axis, members are padded to the largest capacity. Along a feature axis, the
    result has the union of the patterns.

    Args:
        arrays: Sparse or dense arrays whose shapes differ only along `axis`.
        axis: The axis to join; None flattens the arrays first.
        dtype: The dtype of the result; by default the promoted one.
        format: By default that of the first sparse array.
        capacity: The slots of the result; when traced, by default the sum of the capacities.

    Example:
        >>> print(js.concatenate([js.eye(2), np.array([[5.0, 6.0]])]).todense())
        [[1. 0.]
         [0. 1.]
         [5. 6.]]
    """
    name = "concatenate"
    if axis is None:
        arrays, axis = [_reshaped(x, (-1,), name) for x in arrays], 0
    parts, like = as_members(arrays, dtype, name=name)
    axis = np.lib.array_utils.normalize_axis_index(axis, like.ndim)
    before, after = like.shape[:axis], like.shape[axis + 1 :]
    for k, a in enumerate(parts):
        if (a.shape[:axis], a.shape[axis + 1 :]) != (before, after):
            raise ValueError(
                f"{name}: array {k} has shape {a.shape} and another {like.shape}, but they may "
                f"differ only along axis {axis}."
            )
    n = min(a.n_batch for a in parts)
    if axis < n:
        return _join_batches([fold_batch(a, n) for a in parts], axis, like, format, capacity)
    *starts, size = itertools.accumulate((a.shape[axis] for a in parts), initial=0)
    along_features = axis - n in like.layout.features and not like.layout.is_view
    if along_features and all(like._shares_pattern(a, any_features=True) for a in parts):
        return asformat(_join_features(parts, axis - n), format, capacity=capacity)
    offsets = [(0,) * axis + (start,) + (0,) * len(after) for start in starts]
    shape = (*before, size, *after)
    return place(name, parts, offsets, shape, like=like, format=format, capacity=capacity)


def _reshaped(x: Any, shape: Shape, name: str) -> Any:
    return reshape(x, shape) if isinstance(x, SparseArray) else _dense(x, name).reshape(shape)


def _dense(x: Any, name: str) -> Array:
    return to_host(as_values(x, name=name))


def _join_batches(
    parts: list[SparseArray], axis: int, like: SparseArray, format: FormatLike, capacity: int | None
) -> SparseArray:
    def stored(a: SparseArray, capacity: int | None = None) -> SparseArray:
        return rebuild("concatenate", walk_all, a, like=like, capacity=capacity)

    def kinds() -> set[Any]:
        return {
            (jax.tree.structure(a), *((x.shape[a.n_batch :], x.dtype) for x in jax.tree.leaves(a)))
            for a in parts
        }

    if len(kinds()) > 1:
        own = like.layout.for_new_values
        if own.is_view or any(a.layout.for_new_values != own for a in parts):
            parts = [stored(a) for a in parts]
            parts = [stored(a, max(b.capacity for b in parts)) for a in parts]
        else:
            largest = max(a.capacity for a in parts)
            parts = [
                asformat(a._reusing_pattern(a.buffer, own), None, capacity=largest) for a in parts
            ]
    result = map_leaves(lambda *leaves: namespace(*leaves).concatenate(leaves, axis), *parts)
    return asformat(result, format, capacity=capacity)


def _join_features(parts: Sequence[SparseArray], dim: int) -> SparseArray:
    layout, n = parts[0].layout, parts[0].n_batch
    inner = [level.dim for level in layout.levels[layout.split :]].index(dim)
    buffers = [to_host(a.buffer) for a in parts]
    values = to_device(namespace(*buffers).concatenate(buffers, n + 1 + inner))
    return parts[0]._reusing_pattern(values, layout.with_entry_shape(values.shape[n + 1 :]))


@placed_from_host
def block_diag(*arrays: Any, format: FormatLike = None, capacity: int | None = None) -> SparseArray:
    """Puts matrices along the diagonal of a larger one. Dense ones are stored whole.

    Args:
        *arrays: Matrices, one list of them, or one batch, whose members are the matrices. Vectors
            count as rows. Features are kept, and several batches are joined member by member.
        format: By default that of the first sparse array.
        capacity: The slots of the result; when traced, by default the sum of the capacities.

    Example:
        >>> print(js.block_diag(js.eye(1), np.array([[2.0, 3.0]])).todense())
        [[1. 0. 0.]
         [0. 2. 3.]]
        >>> js.block_diag(js.stack([js.eye(2, 3)] * 4)).shape
        (8, 12)
    """
    name, listed = "block_diag", len(arrays) == 1 and isinstance(arrays[0], list | tuple)
    given = [
        x if isinstance(x, SparseArray) else _dense(x, name)
        for x in (arrays[0] if listed else arrays)
    ]
    given = [
        x if x.ndim > 1 else _reshaped(x, (1, x.shape[0] if x.ndim else 1), name) for x in given
    ]
    parts, like = as_members(given, name=name)
    rank, layout = 2, like.layout  # The axes of one matrix with its features.
    while len(layout.shape) + 1 - rank in layout.features and rank < len(layout.shape):
        rank += 1
    lead = like.ndim - rank
    if lead and len(parts) == 1 and not listed:
        return _members_on_diagonal(like, lead, format, capacity)
    before, after = like.shape[:lead], like.shape[lead + 2 :]
    offsets, rows, columns = [], 0, 0
    for k, a in enumerate(parts):
        if (a.shape[:lead], a.shape[lead + 2 :]) != (before, after):
            raise ValueError(
                f"{name}: array {k} has shape {a.shape} and another {like.shape}, but their batch "
                "and feature axes must be equal."
            )
        offsets.append((0,) * lead + (rows, columns) + (0,) * len(after))
        rows, columns = rows + a.shape[lead], columns + a.shape[lead + 1]
    parts, shape = [fold_batch(a, lead) for a in parts], (*before, rows, columns, *after)
    return place(name, parts, offsets, shape, like=like, format=format, capacity=capacity)


def _members_on_diagonal(
    a: SparseArray, lead: int, format: FormatLike, capacity: int | None
) -> SparseArray:
    count, layout = math.prod(a.shape[:lead]), a.layout
    shape = (count * a.shape[lead], count * a.shape[lead + 1], *a.shape[lead + 2 :])
    index_dtype(*shape)
    whole = lead == a.n_batch and not layout.overhang and keeps_blocks([a], format)
    size = grid_shape(layout, shape) if whole else shape

    def make(a: SparseArray) -> Entries:
        entries = walk_all(a).explode(range(lead + 2))
        member = ravel(entries.coords[:lead], entries.shape[:lead])
        coords = list(entries.coords[lead:])
        for dim in 0, 1:
            start = cast(member, index_dtype(size[dim])) * entries.shape[lead + dim]
            coords[dim] = shifted(coords[dim], start, size[dim])
        own = tuple(dim - lead for dim in entries.sorted_by[lead:])
        ascends = entries.sorted_by[:lead] == tuple(range(lead)) and own[:1] in ((0,), (1,))
        return entries.moved(coords, own if ascends else (), shape=size)

    if whole:
        result = rebuild("block_diag", make, on_grid(a), n_batch=0, capacity=capacity)
        return off_grid(result, layout, shape)
    format = format or (None if a.n_batch else "csr")
    return rebuild("block_diag", make, a, n_batch=0, format=format, capacity=capacity)


@placed
def kron(a: Any, b: Any, *, format: FormatLike = None, capacity: int | None = None) -> SparseArray:
    """The Kronecker product: a copy of `b` for each entry of `a`, times that entry.

    Ranks may differ, as in NumPy. A dense operand is stored whole. When traced, the capacity is
    the product of the operands'.

    Example:
        >>> print(js.kron(js.eye(2), np.array([[1.0, 2.0]])).todense())
        [[1. 2. 0. 0.]
         [0. 0. 1. 2.]]
    """
    given = [x if isinstance(x, SparseArray) else _dense(x, "kron") for x in (a, b)]
    ndim = max(1, *(x.ndim for x in given))
    given = [_reshaped(x, (1,) * (ndim - x.ndim) + x.shape, "kron") for x in given]
    n = min((x.n_batch for x in given if isinstance(x, SparseArray)), default=0)
    sparse = [x if isinstance(x, SparseArray) else stored_whole(x, n) for x in given]
    like = sparse[isinstance(b, SparseArray) and not isinstance(a, SparseArray)]
    a, b = as_members(sparse, name="kron")[0]
    shape = tuple(p * q for p, q in zip(a.shape[n:], b.shape[n:]))
    index_dtype(*shape)
    bound = None
    if like is sparse[0] and a.n_batch == b.n_batch and a.layout.has_blocks:
        # A block of `a` grows into as many blocks as `b` has elements.
        copies = min(math.prod(b.shape[n:]), math.prod(a.layout.entry_shape) * b.buffer.size)
        bound = min(a.capacity * copies, a.layout.possible_entries(shape))

    def make(a: SparseArray, b: SparseArray) -> Entries:
        left, right = walk_all(a).explode(), walk_all(b).explode()
        slots = len(left.values), len(right.values)
        index_dtype(math.prod(slots))
        coords = [
            _pairs(lambda p, q: p + q, cast(i, index_dtype(size)) * width, j)
            for i, j, width, size in zip(left.coords, right.coords, right.shape, shape)
        ]
        masks = [
            np.ones(k, bool) if e.mask is None else e.mask for e, k in zip((left, right), slots)
        ]
        with np.errstate(invalid="ignore", over="ignore"):
            values = _pairs(lambda p, q: p * q, *(where(e.mask, e.values) for e in (left, right)))
        mask = _pairs(lambda p, q: p & q, *masks)
        return Entries(
            shape, tuple(coords), values, mask, distinct=left.distinct and right.distinct
        ).knowing(lines_ascend=left.lines_ascend and right.lines_ascend)

    a, b = _outer_batches(fold_batch(a, n), fold_batch(b, n)) if n else (a, b)
    return rebuild(
        "kron", make, a, b, n_batch=n, like=like, format=format, capacity=capacity, bound=bound
    )


def _outer_batches(a: SparseArray, b: SparseArray) -> tuple[SparseArray, SparseArray]:
    """Both with the product of their batch shapes: `a`'s members repeated, and `b`'s tiled."""
    sizes = list(zip(a.batch_shape, b.batch_shape))

    def expanded(x: SparseArray, own: list[tuple[int, int]]) -> SparseArray:
        x = with_batch_shape(x, sum(own, ()))
        x = with_batch_shape(x, sum(sizes, ()), broadcast=True)
        return with_batch_shape(x, tuple(p * q for p, q in sizes))

    return expanded(a, [(p, 1) for p, _ in sizes]), expanded(b, [(1, q) for _, q in sizes])


def _pairs(function: Callable[[Array, Array], Array], x: Array, y: Array) -> Array:
    """`function` of every item of `x` with every item of `y`, the latter running fastest."""
    return function(x[:, None], y[None, :]).reshape(len(x) * len(y))

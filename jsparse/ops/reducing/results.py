"""Any reduction over any axes: which kind of result it has, and how that is put together."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array, accumulator, namespace, to_host, where
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import asformat, astype
from jsparse.ops.einsums.contraction import contract
from jsparse.ops.reducing.grouping import by_coordinate, by_pattern
from jsparse.ops.reducing.reducers import Reducer
from jsparse.primitives.guard import Faults
from jsparse.storage import (
    Entries,
    SparseArray,
    coo_encoding,
    layout_of,
    pack,
    per_member,
    walk_all,
    without_duplicates,
)
from jsparse.storage.encodings import result_encoding
from jsparse.storage.layout import Shape
from jsparse.storage.members import map_leaves, with_batch_shape
from jsparse.storage.segments import segments_of
from jsparse.storage.walk import stored_mask

Axes = tuple[int, ...]


@placed
def apply_reducer(
    reducer: Reducer,
    a: SparseArray,
    axes: Axes,
    *,
    keepdims: bool = False,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """Reduces `a` over ascending `axes`. The result is dense unless two sparse axes survive."""
    features = {a.n_batch + dim for dim in a.layout.features}
    survivors = set(range(a.n_batch, a.ndim)) - features - set(axes)
    if format is None and len(survivors) < 2:
        return _to_dense(reducer, a, axes, bool(keepdims))
    shared = features | set(range(a.n_batch) if a.frozen else ())
    if survivors and shared.issuperset(axes) and _size(a.shape, axes) and not a.layout.is_view:
        a = _without_terms(reducer, a)
        result = _on_same_pattern(reducer, a, axes, bool(keepdims))
    else:
        # A batch is traced, so that the capacity of the result follows from its type.
        function = _compiled_to_sparse if a.n_batch else _to_sparse
        result = function(reducer, a, axes, bool(keepdims), format is None)
    return asformat(result, format, capacity=capacity)


def _size(shape: Shape, axes: Sequence[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return tuple(1 if k in axes else n for k, n in enumerate(shape) if keepdims or k not in axes)


def _without_terms(reducer: Reducer, a: SparseArray) -> SparseArray:
    """`a` with the elements that the reducer is to see: duplicates summed, then cast."""
    if not (reducer.is_linear or a.layout.distinct):
        a = without_duplicates(a)
    if reducer.name in ("max", "min") or reducer.finds_place:
        return a
    if reducer.name == "mean" and reducer.dtype == accumulator(reducer.dtype):
        return astype(a, reducer.dtype)
    return astype(a, np.float32 if reducer.name == "mean" else reducer.dtype)


def _per_result_member(
    function: Callable[[SparseArray, Axes], Any], a: SparseArray, axes: Axes
) -> Any:
    """Maps `function(part, axes of the part)` over the batch axes that are not reduced."""
    kept = [axis for axis in range(a.n_batch) if axis not in axes]
    moved = kept + [axis for axis in axes if axis < a.n_batch]
    if moved != sorted(moved):
        a = map_leaves(lambda x: x.transpose(*moved, *range(len(moved), x.ndim)), a)
    own = tuple((moved.index(axis) if axis in moved else axis) - len(kept) for axis in axes)
    return per_member(lambda part: function(part[0], own), (a,), n_batch=len(kept), values=True)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _to_dense(reducer: Reducer, a: SparseArray, axes: Axes, keepdims: bool) -> Array:
    shape, size = _reduced_shape(a.shape, axes, keepdims), _size(a.shape, axes)
    if not (size and math.prod(shape)):
        empty = reducer.of_nothing if reducer.op is None else reducer.identity
        return jnp.full(shape, empty, reducer.dtype)
    a = _without_terms(reducer, a)
    if reducer.is_linear:
        labels = tuple(range(a.ndim))
        total = contract(a, labels, [], tuple(k for k in labels if k not in axes))
        return reducer.from_sum(total, size).reshape(shape)

    def member(a: SparseArray, axes: Axes) -> Array:
        entries = walk_all(a).explode(axes)
        groups = by_coordinate(entries, axes, places=reducer.finds_place)
        kept = [dim for dim in range(a.ndim) if dim not in axes]
        if len(kept) == 1 and not (a.n_batch or a.layout.features):
            segments = segments_of(a, [frozenset(kept)])
            if segments.dims and segments.exact and not segments.loose:
                groups = dataclasses.replace(groups, bounds=segments.positions)
        result = reducer.over_groups(groups)
        sparse = [place for place, dim in enumerate(kept) if dim not in entries.features]
        return jnp.moveaxis(result, 0, sparse[0]) if sparse else result[0]

    return _per_result_member(member, a, axes).reshape(shape)


def _to_sparse(
    reducer: Reducer, a: SparseArray, axes: Axes, keepdims: bool, same_format: bool
) -> SparseArray:
    """The result in the format of `a` where that fits, or else in COO, which adds no fill."""
    like = a.layout

    def member(a: SparseArray, axes: Axes) -> SparseArray:
        entries = _reduced_entries(reducer, a, axes, keepdims)
        ndim, features, bound = len(entries.shape), entries.features, None
        encoding = coo_encoding(ndim, features)
        if same_format:
            encoding = result_encoding(like, ndim, features)
        if encoding.levels == like.levels and entries.shape == like.shape:  # Whole entries add up.
            bound = min(math.prod(a.batch_shape) * a.capacity, like.possible_entries(like.shape))
        return pack(entries, encoding, faults=Faults(reducer.name), widen=True, bound=bound)

    result = _per_result_member(member, _without_terms(reducer, a), axes)
    return with_batch_shape(result, _reduced_shape(a.batch_shape, axes, keepdims))


_compiled_to_sparse = jax.jit(_to_sparse, static_argnums=(2, 3, 4))


def _reduced_entries(reducer: Reducer, a: SparseArray, axes: Axes, keepdims: bool) -> Entries:
    """The entries of `a` reduced over `axes`, among which are all its batch axes."""
    n, whole = a.n_batch, walk_all(a)
    dims = [dim for dim in range(n, a.ndim) if keepdims or dim not in axes]
    shape = tuple(1 if dim in axes else a.shape[dim] for dim in dims)
    features = [place for place, dim in enumerate(dims) if dim in whole.features]
    if not _size(a.shape, axes) and reducer.of_nothing:
        full = np.full((1, *shape), reducer.of_nothing, reducer.dtype)
        everything = Entries(shape, (None,) * len(shape), full, distinct=True)
        return everything.explode(k for k in range(len(shape)) if k not in features)
    level_order = [n + level.dim for level in a.layout.levels]
    groups, found = by_pattern(whole.explode(axes), axes, level_order, places=reducer.finds_place)
    zeros = namespace(found.mask).zeros(groups.count, np.int32)
    values = to_host(reducer.over_groups(groups))
    values = values.reshape(groups.count, *(shape[place] for place in features))
    sparse = [dim for dim in dims if dim not in whole.features]
    coords = (zeros if dim in axes and dim in sparse else found.coords[dim] for dim in dims)
    sorted_by = (dims.index(dim) for dim in (*found.sorted_by, *axes) if dim in sparse)
    return found.moved(coords, sorted_by, shape=shape, values=values)


def _on_same_pattern(reducer: Reducer, a: SparseArray, axes: Axes, keepdims: bool) -> SparseArray:
    """A reduction over features, or over the batch axes of a frozen array, moves no entry."""
    layout, n = a.layout.for_new_values, a.n_batch
    inner = {n + lv.dim: n + k for k, lv in enumerate(layout.levels[layout.split :], 1)}
    values = _reduced_values(reducer, a, tuple(inner.get(axis, axis) for axis in axes), keepdims)
    dims = [dim for dim in range(len(layout.shape)) if keepdims or n + dim not in axes]
    levels = [
        dataclasses.replace(lv, dim=dims.index(lv.dim)) for lv in layout.levels if lv.dim in dims
    ]
    shape = _reduced_shape(layout.shape, [axis - n for axis in axes], keepdims)
    return a._reusing_pattern(values, layout_of(layout.encoding.replace(levels=levels), shape))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _reduced_values(reducer: Reducer, a: SparseArray, axes: Axes, keepdims: bool) -> Array:
    """The value buffer reduced over its own `axes`."""
    values = per_member(lambda member: where(stored_mask(member), member.buffer), a)
    kept = _reduced_shape(values.shape, axes, False)
    last = jnp.moveaxis(values, axes, range(-len(axes), 0)).reshape(
        *kept, _size(values.shape, axes)
    )
    return reducer.over_last_axis(last).reshape(_reduced_shape(values.shape, axes, keepdims))

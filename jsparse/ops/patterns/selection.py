"""Some of an array's entries: the non-zero, the chosen, the largest, or those of a triangle."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array, both, is_traced, namespace, to_host, where
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.inputs import as_operand, as_values, require_sparse
from jsparse.ops.pointwise.sampling import align, sample
from jsparse.storage import (
    Entries,
    SparseArray,
    layout_of,
    spread,
    unview,
    walk,
    without_duplicates,
)
from jsparse.storage.blocks import keeps_blocks, off_grid
from jsparse.storage.build import fold_batch, rebuild
from jsparse.storage.encodings import target_encoding


@placed
def eliminate_zeros(
    a: SparseArray, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The array without stored zeros. A block or feature vector goes if all of it is zero.

    Duplicates are summed first, so terms that cancel go too.

    Example:
        >>> print(js.eliminate_zeros(js.diags([1.0, 0.0, 3.0])).values)
        [1. 3.]
    """
    a = _summed(require_sparse(a, "eliminate_zeros"))
    return _filtered("eliminate_zeros", lambda _, __, values: values != 0, a, (), format, capacity)


@placed
def select(
    a: SparseArray,
    predicate: Callable[..., Any],
    *others: Any,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """The entries for which `predicate` holds. When traced, the capacity stays `a`'s by default.

    Args:
        a: A sparse array. Its duplicates are summed first.
        predicate: Takes one member's values, slots first, and `others`; returns a boolean for each
            element or for each slot. In a block or feature vector, the elements that fail become
            0, and the entry goes if all do. It must treat each slot on its own: padding is among
            them, as 0.
        *others: Arrays, dense or sparse, broadcast to `a`'s shape and sampled at its entries.
            For one item for each entry, pass `a.with_values(items)`.
        format: By default `a`'s.
        capacity: The slots of the result.

    Example:
        >>> a = js.asarray(np.array([[1.0, -2.0], [3.0, 4.0]]))
        >>> print(js.select(a, lambda v: v > 0).values)
        [1. 3. 4.]
        >>> print(js.select(a, lambda _, i, j: i != j, np.arange(2)[:, None], np.arange(2)).values)
        [-2.  3.]
    """
    if not callable(predicate):
        raise ValueError(
            f"select needs a function second, but got {type(predicate).__name__}. For a mask with "
            "one item for each entry, write js.select(a, lambda _, keep: keep, "
            "a.with_values(mask)); for a mask of a's shape, pass it in that last place as it is."
        )
    a = _summed(require_sparse(a, "select"))
    given = [align(as_operand(x, name="select"), a, "select") for x in others]
    arrays = [k for k, x in enumerate(given) if isinstance(x, SparseArray) or np.ndim(x)]

    def test(a: SparseArray, coords: list[Array], values: Array, *operands: Any) -> Array:
        found = {k: sample(x, a.layout, coords, values.shape) for k, x in zip(arrays, operands)}
        keep = predicate(values, *(found.get(k, x) for k, x in enumerate(given)))
        keep = to_host(as_values(keep, name="select"))
        if (
            keep.dtype != bool
            or keep.ndim > values.ndim
            or any(n not in (1, size) for n, size in zip(keep.shape, values.shape))
        ):
            raise ValueError(
                f"select: the predicate must return booleans of shape {values.shape} or "
                f"{values.shape[:1]}, but returned {keep.dtype} of shape {keep.shape}."
            )
        return keep.reshape(keep.shape + (1,) * (values.ndim - keep.ndim))

    return _filtered("select", test, a, [given[k] for k in arrays], format, capacity)


@placed
def tril(
    m: SparseArray, k: Any = 0, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The entries on and below diagonal `k` of the last two axes. `k` may be traced.

    Example:
        >>> print(js.tril(js.asarray(np.ones((2, 2)))).todense())
        [[1. 0.]
         [1. 1.]]
    """
    return _triangle("tril", operator.le, m, k, format, capacity)


@placed
def triu(
    m: SparseArray, k: Any = 0, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The entries on and above diagonal `k` of the last two axes. `k` may be traced.

    Example:
        >>> print(js.triu(js.asarray(np.ones((2, 2))), 1).todense())
        [[0. 1.]
         [0. 0.]]
    """
    return _triangle("triu", operator.ge, m, k, format, capacity)


def _triangle(
    name: str, compare: Any, a: SparseArray, k: Any, format: FormatLike, capacity: int | None
) -> SparseArray:
    if require_sparse(a, name).ndim < 2:
        raise ValueError(f"{name} needs at least two axes, but the shape is {a.shape}.")
    if np.ndim(k) or not jnp.issubdtype(jnp.result_type(k), np.integer):
        raise ValueError(f"{name}: k must be one integer, but is {k!r}.")
    k = k if is_traced(k) else max(min(int(k), a.shape[-1]), -a.shape[-2])

    def test(_: SparseArray, coords: list[Array], values: Array) -> Array:
        return compare(coords[-1] - coords[-2], k)

    return _filtered(name, test, fold_batch(a, a.ndim - 2), (), format, capacity)


def _summed(a: SparseArray) -> SparseArray:
    return a if a.layout.distinct else without_duplicates(a)


def _filtered(
    name: str,
    test: Callable[..., Array],
    a: SparseArray,
    others: Sequence[Any],
    format: FormatLike,
    capacity: int | None,
) -> SparseArray:
    """The elements that pass `test`, which gets a member, its `spread` and the others' members."""
    a = unview(a) if a.layout.entry_shape else a
    layout, whole = a.layout, keeps_blocks([a], format)
    features = layout.features
    if format is not None and not whole:
        target = target_encoding(format, a.ndim, a.n_batch, features)
        shift = target.n_batch - a.n_batch
        kept = layout_of(target.member(), a.shape[target.n_batch :]).features
        features = tuple(dim + shift for dim in kept)

    def make(a: SparseArray, *others: Any) -> Entries:
        coords, values, mask = spread(a)
        keep = both(mask, test(a, coords, where(mask, values), *others))
        keep = namespace(keep).broadcast_to(keep, values.shape)
        if not layout.entry_shape:
            return walk(a).keep(keep)
        entries, passed = (
            walk(a._reusing_pattern(x, layout.grid if whole else layout))
            for x in (where(keep, values), keep)
        )
        if not whole:
            split = set(layout.features) - set(features)
            entries, passed = entries.explode(split), passed.explode(split)
        return entries.keep(passed.values.any(axis=tuple(range(1, passed.values.ndim))))

    if not whole:
        return rebuild(name, make, a, *others, format=format, capacity=capacity)
    like = a._reusing_pattern(a.buffer, layout.grid)
    return off_grid(rebuild(name, make, a, *others, like=like, capacity=capacity), layout, a.shape)

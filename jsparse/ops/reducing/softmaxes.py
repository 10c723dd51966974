"""Softmax and its relatives, over stored entries."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core import arrays
from jsparse.core.arrays import Array, accumulator, ravel, scatter
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.inputs import as_axes, require_sparse
from jsparse.ops.pointwise.mapping import map_arithmetic
from jsparse.ops.reducing import reductions
from jsparse.primitives.positions import prefix_sums
from jsparse.primitives.segment_softmax import (
    by_ids,
    segment_maxima,
    segment_softmax,
    segment_sums,
    shifted_by,
    softmax_by,
    softmax_slope,
)
from jsparse.primitives.sort import order
from jsparse.primitives.stream import run_starts
from jsparse.storage import (
    Entries,
    SparseArray,
    per_member,
    spread,
    walk,
    walk_all,
    without_duplicates,
)
from jsparse.storage.blocks import same_blocks
from jsparse.storage.marks import inherited
from jsparse.storage.segments import segments_of
from jsparse.storage.walk import unwalk

Axis = int | Sequence[int] | None


@placed
def softmax(a: SparseArray, axis: Axis = -1, *, where: Any = None) -> SparseArray:
    """`exp(a) / sum(exp(a))` over the stored entries along `axis`, on the same pattern.

    Args:
        a: The logits. What is not stored takes no part, as if it were `-inf`.
        axis: One axis or several; None is all.
        where: A dense or sparse mask that broadcasts to `a`. Entries that it leaves out give 0,
            as do all entries of a row that has only `-inf`.

    Example:
        >>> a = js.from_coords(([0, 0], [0, 2]), [0.0, np.log(3)], (2, 3))
        >>> print(js.softmax(a).todense().round(2))
        [[0.25 0.   0.75]
         [0.   0.   0.  ]]
    """
    return _normalised(_softmax, *_logits(a, axis, where, "softmax"))


@placed
def log_softmax(a: SparseArray, axis: Axis = -1, *, where: Any = None) -> SparseArray:
    """The logarithm of `softmax`, computed stably. Entries that take no part give `-inf`.

    Example:
        >>> print(js.log_softmax(js.eye(2)).values)
        [0. 0.]
    """
    return _normalised(_log_softmax, *_logits(a, axis, where, "log_softmax"))


@placed
def logsumexp(
    a: SparseArray,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    where: Any = None,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """`log(sum(exp(a)))` over the stored entries along `axis`; `-inf` where there are none.

    Example:
        >>> print(js.logsumexp(js.from_coords(([0], [1]), [5.0], (2, 2)), axis=1))
        [  5. -inf]
    """
    a, axes = _logits(a, axis, where, "logsumexp")
    dtype, a = a.dtype, a.astype(accumulator(a.dtype))
    options = {"keepdims": keepdims, "stored": True, "format": format, "capacity": capacity}
    peak = reductions.max(lax.stop_gradient(a), axes, **options)
    total = reductions.sum(_normalised(_shifted_exp, a, axes), axes, **options)

    def finish(total: Array, peak: Array) -> Array:
        logarithm = jnp.log(jnp.where(total == 0, 1, total)) + peak
        return jnp.where(total == 0, -np.inf, jnp.where(peak == np.inf, peak, logarithm)).astype(
            dtype
        )

    return total.map(finish, peak) if isinstance(total, SparseArray) else finish(total, peak)


def _logits(
    a: SparseArray, axis: Axis, where: Any, name: str
) -> tuple[SparseArray, tuple[int, ...]]:
    a = without_duplicates(require_sparse(a, name))
    if jnp.issubdtype(a.dtype, jnp.complexfloating):
        raise ValueError(f"{name} needs real values, but they are {a.dtype}.")
    a = a.astype(jnp.result_type(a.dtype, float))
    if where is not None:
        a = map_arithmetic(_left_out, a, where, name=name)
    return a, as_axes(axis, a.ndim)


def _left_out(values: Array, keep: Array) -> Array:
    return jnp.where(keep, values, -np.inf)


def _normalised(
    function: Callable[..., Array], a: SparseArray, axes: tuple[int, ...]
) -> SparseArray:
    return a._reusing_pattern(_new_values(function, a, axes), a.layout.for_new_values)


@functools.partial(jax.jit, static_argnums=(0, 2), inline=True)
def _new_values(function: Callable[..., Array], a: SparseArray, axes: tuple[int, ...]) -> Array:
    def apply(entries: Entries, groups: _Groups) -> Array:
        values = entries.values.astype(accumulator(a.dtype))
        result = function(groups, arrays.where(entries.mask, values, -np.inf))
        return arrays.where(entries.mask, result).astype(a.dtype)

    if any(axis < a.n_batch for axis in axes):
        entries = walk_all(a)
        flat = apply(entries, _groups(entries, axes))
        values = unwalk(flat, a.layout, math.prod(a.buffer.shape[: a.n_batch + 1]))
        return inherited("", a).poison(values.reshape(a.buffer.shape))

    def member(a: SparseArray) -> Array:
        dims, layout, inside = [axis - n_batch for axis in axes], a.layout, None
        if same_blocks(layout, layout):  # The places inside a block are features.
            dims += [
                len(layout.shape) + k for k, dim in enumerate(sorted(layout.blocks)) if dim in dims
            ]
            inside = spread(a)[2] if layout.overhang else None
            a = a._reusing_pattern(arrays.where(inside, a.buffer, -np.inf), layout.grid)
        entries = walk(a)
        groups = _groups(entries, dims, a)
        if function is _softmax and groups.exact and a.buffer.ndim == 1:
            # The primitive leaves padding out, and hands a mark on, by itself.
            logits = entries.values.astype(accumulator(a.dtype))
            return segment_softmax(groups.positions, logits, groups.loose).astype(a.dtype)
        values = unwalk(apply(entries, groups), a.layout, a.capacity)
        return inherited("", a, reads=None if groups.positions is None else ()).poison(
            arrays.where(inside, values)
        )

    n_batch = a.n_batch
    return per_member(member, a, inherit=False)


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["positions", "ids"],
    meta_fields=["loose", "count", "axes", "exact"],
)
@dataclasses.dataclass(frozen=True)
class _Groups:
    """Which elements are normalised together: slots, by segment or by id, and feature `axes`."""

    positions: Array
    ids: Array
    loose: bool
    count: int
    axes: tuple[int, ...]
    exact: bool = False  # Whether there are segments that hold entries alone.

    def total(self, x: Array) -> Array:
        """For each element, the sum of its group."""
        x = x.sum(self.axes, keepdims=True)
        if self.ids is None:
            return segment_sums(self.positions, x, loose=self.loose)
        return by_ids(self.ids, self.count, "add", x)

    def peak(self, x: Array) -> Array:
        """For each element, the maximum of its group."""
        x = x.max(self.axes, keepdims=True, initial=-np.inf)
        if self.ids is None:
            return segment_maxima(self.positions, x, loose=self.loose)
        return by_ids(self.ids, self.count, "max", x)


def _groups(entries: Entries, dims: Sequence[int], member: SparseArray | None = None) -> _Groups:
    axes = tuple(1 + k for k, dim in enumerate(entries.features) if dim in dims)
    kept = [dim for dim, c in enumerate(entries.coords) if c is not None and dim not in dims]
    keys, sizes = [entries.coords[dim] for dim in kept], [entries.shape[dim] for dim in kept]
    slots, count = len(entries.values), math.prod(sizes)
    affordable = count <= 8 * slots
    if member is not None and (affordable or len(kept) <= member.layout.lead):
        segments = segments_of(member, [frozenset(kept)])
        if set(segments.dims) == set(kept):
            return _Groups(segments.positions, None, segments.loose, 0, axes, segments.exact)
    zeros = jnp.zeros(slots, jnp.int32)
    if affordable:
        return _Groups(
            None,
            arrays.where(entries.mask, ravel(keys, sizes) if keys else zeros, -1),
            False,
            count,
            axes,
        )
    stream = order(
        arrays.where(entries.mask, zeros, -1),
        keys,
        jnp.arange(slots, dtype=jnp.int32),
        segments=1,
        sizes=sizes,
    )
    ranks = prefix_sums(run_starts(stream.positions, stream.keys, slots))[1:] - 1
    return _Groups(
        None,
        scatter(slots, arrays.where(stream.live, stream.values, -1), ranks, fill=-1),
        False,
        slots,
        axes,
    )


def _shifted_exp(groups: _Groups, x: Array) -> Array:
    return jnp.exp(shifted_by(groups.peak, x))


@jax.custom_jvp
def _softmax(groups: _Groups, x: Array) -> Array:
    return softmax_by(groups.peak, groups.total, x)


@_softmax.defjvp
def _softmax_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (groups, x), change = primals, tangents[1]
    y = _softmax(groups, x)
    return y, softmax_slope(groups.total, y, change)


def _log_softmax(groups: _Groups, x: Array) -> Array:
    shifted = shifted_by(groups.peak, x)
    total = groups.total(jnp.exp(shifted))
    return jnp.where(x == -np.inf, -np.inf, shifted - jnp.log(jnp.where(total == 0, 1, total)))

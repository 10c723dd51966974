"""Entries in groups, one for each element of a reduction's result, and ways to combine a group."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    arange,
    index_dtype,
    is_traced,
    namespace,
    ravel,
    scatter,
    take,
    where,
)
from jsparse.primitives.contraction.primitive import sum_by_key
from jsparse.primitives.positions import expand, prefix_sums
from jsparse.primitives.segment_argmax import worst
from jsparse.primitives.segment_softmax import largest_of_segments
from jsparse.primitives.sort import order, tally
from jsparse.primitives.stream import Stream, run_starts
from jsparse.primitives.summing import can_drift
from jsparse.storage import Entries


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["ids", "values", "places", "bounds"],
    meta_fields=["count", "size", "ascend"],
)
@dataclasses.dataclass(frozen=True)
class Groups:
    """Distinct entries, each in one of `count` groups that stand for `size` elements.

    Attributes:
        ids: Each slot's group, or -1 for padding.
        values: `[slots, *features]`. Each feature is combined on its own.
        places: Each slot's index among the elements of its group, where it is needed.
        ascend: Whether the ids that are not -1 are known to be in order.
        bounds: The groups' positions, if each group's slots are known to lie side by side.
    """

    ids: Array
    values: Array
    places: Array
    count: int
    size: int
    ascend: bool
    bounds: Array = None

    @property
    def positions(self) -> Array:
        """Where each group would begin and end if the slots were sorted."""
        return tally(self.ids, self.count) if self.bounds is None else self.bounds

    @property
    def counts(self) -> Array:
        """How many entries each group has."""
        return jnp.diff(self.positions)

    @property
    def has_gaps(self) -> Array:
        """Which groups have an element that is not stored."""
        counts = self.counts
        return counts <= min(self.size - 1, np.iinfo(counts.dtype).max)

    def combine(self, x: Array, mode: str, fill: Any = 0) -> Array:
        """The "add", "max" or "min" of `fill` and each group's slots of `x`."""
        if self.bounds is not None and mode != "add" and x.ndim == 1 and x.dtype.kind == "f":
            sign = np.array(1 if mode == "max" else -1, x.dtype)
            return sign * jnp.maximum(largest_of_segments(self.bounds, sign * x), sign * fill)
        if mode == "add" and self.count != 1 and can_drift(x.dtype, len(x)):
            return sum_by_key(self.count, self.ids, x)
        if self.count != 1 or not len(x):
            return scatter(self.count, self.ids, x, mode, fill)
        reducer = getattr(jnp, "sum" if mode == "add" else mode)
        used = where(self.ids == 0, x, np.array(fill, x.dtype))
        return reducer(used, axis=0, keepdims=True).astype(x.dtype)


def by_coordinate(entries: Entries, axes: Sequence[int], *, places: bool) -> Groups:
    """A group for every coordinate of the one sparse dimension not in `axes`, or one for all."""
    kept = _kept(entries, axes)
    ids = entries.coords[kept[0]] if kept else _zeros(entries)
    return Groups(
        where(entries.mask, ids, -1),
        entries.values,
        _places(entries, axes) if places else None,
        count=math.prod(entries.shape[dim] for dim in kept),
        size=math.prod(entries.shape[dim] for dim in axes),
        ascend=list(entries.sorted_by[: len(kept)]) == kept,
    )


def by_pattern(
    entries: Entries, axes: Sequence[int], level_order: Sequence[int], *, places: bool
) -> tuple[Groups, Entries]:
    """A group for each stored tuple of the sparse dimensions not in `axes`.

    Returns:
        The groups, and entries with their coordinates: None along `axes`, and no values yet.
    """
    kept = sorted(_kept(entries, axes), key=level_order.index)
    is_sorted = set(entries.sorted_by[: len(kept)]) == set(kept)
    dims = list(entries.sorted_by[: len(kept)]) if is_sorted else kept
    sizes = [entries.shape[dim] for dim in dims]
    cargo = [entries.coords[dim] for dim in dims] + ([_places(entries, axes)] if places else [])
    ids, slots = where(entries.mask, _zeros(entries), -1), len(entries.values)
    if is_sorted and (entries.packed or entries.mask is None):
        stream = Stream(tally(ids, 1), tuple(cargo), entries.values)
    else:
        stream = order(ids, cargo, entries.values, segments=1, sizes=() if is_sorted else sizes)
    keys = stream.keys[: len(dims)]
    before = prefix_sums(run_starts(stream.positions, keys, slots))
    ids = where(stream.live, before[1:] - 1, -1)
    count = min(slots, math.prod(sizes)) if is_traced(before) else int(before[-1])
    found = {dim: scatter(count, ids, key) for dim, key in zip(dims, keys)}
    pattern = Entries(
        entries.shape,
        tuple(map(found.get, range(len(entries.shape)))),
        None,
        arange(count, before) < before[-1],
        sorted_by=tuple(dims),
        distinct=True,
        packed=True,
    )
    size = math.prod(entries.shape[dim] for dim in axes)
    return Groups(
        ids, stream.values, stream.keys[-1] if places else None, count, size, True
    ), pattern


def _kept(entries: Entries, axes: Sequence[int]) -> list[int]:
    return [dim for dim, c in enumerate(entries.coords) if c is not None and dim not in axes]


def _zeros(entries: Entries) -> Array:
    return namespace(*entries.coords, entries.mask).zeros(len(entries.values), np.int32)


def _places(entries: Entries, axes: Sequence[int]) -> Array:
    if not axes:
        return _zeros(entries)
    return ravel([entries.coords[dim] for dim in axes], [entries.shape[dim] for dim in axes])


def along_rows(x: Array, like: Array) -> Array:
    """A vector with axes of size 1 appended, so that it broadcasts along the rows of `like`."""
    return x.reshape(x.shape + (1,) * (like.ndim - 1))


def extreme(groups: Groups, mode: str, stored: bool) -> Array:
    """The "max" or "min" of each group. Ties, implicit zeros among them, share the gradient."""
    is_smooth = jnp.issubdtype(groups.values.dtype, jnp.inexact)
    return (_shared_extreme if is_smooth else _extreme)(groups, mode, stored)


def _extreme(groups: Groups, mode: str, stored: bool) -> Array:
    best = groups.combine(groups.values, mode, worst(groups.values.dtype, mode))
    if stored:
        return where(groups.counts > 0, best)
    with_zero = getattr(jnp, f"{mode}imum")(best, jnp.zeros_like(best))
    return where(groups.has_gaps, with_zero, best)


_shared_extreme = jax.custom_jvp(_extreme, nondiff_argnums=(1, 2))


@_shared_extreme.defjvp
def _shared_extreme_jvp(
    mode: str, stored: bool, primals: Any, tangents: Any
) -> tuple[Array, Array]:
    (groups,), change = primals, tangents[0].values
    best = _shared_extreme(groups, mode, stored)
    tied = where(groups.ids >= 0, groups.values == take(best, groups.ids), False)
    ties = groups.combine(tied.astype(groups.ids.dtype), "add").astype(np.float32)
    if not stored:
        implicit = float(groups.size) - groups.counts.astype(np.float32)
        ties = ties + jnp.where(best == 0, along_rows(implicit, best), 0)
    return best, groups.combine(where(tied, change), "add") / jnp.maximum(ties, 1).astype(
        best.dtype
    )


def first_extreme(groups: Groups, mode: str, stored: bool) -> Array:
    """The first place of each group's "max" or "min", or of a NaN; 0 if nothing takes part."""
    values, never = groups.values, np.iinfo(groups.places.dtype).max
    best = _extreme(groups, mode, stored)
    hit = (values == take(best, groups.ids)) | (values != values)
    first = groups.combine(jnp.where(hit, along_rows(groups.places, values), never), "min", never)
    if not stored:
        gap = along_rows(where(groups.has_gaps, _first_gap(groups), never), best)
        first = jnp.where(best == 0, jnp.minimum(first, gap), first)
    return where(first != never, first)


def _first_gap(groups: Groups) -> Array:
    """The first place that each group leaves out. A group of `n` entries has one up to `n`."""
    positions, counts, slots = groups.positions, groups.counts, len(groups.ids)
    early = (groups.ids >= 0) & (groups.places < take(counts, groups.ids))
    cell = where(early, take(positions, groups.ids) + groups.places, -1)
    taken, owner = scatter(slots, cell, early, fill=False), expand(positions, slots)
    place = arange(slots, positions) - take(positions, owner)
    gap = scatter(groups.count, where(~taken, owner, -1), place, "min", slots)
    return jnp.minimum(gap, counts).astype(index_dtype(groups.size, slots))


def fold(groups: Groups, op: Callable[[Array, Array], Array], identity: Array) -> Array:
    """`op` over `identity` and each group's entries, as a segmented scan.

    Where a result is thrown away, `op` is shown a constant copy of the first entry. So no infinite
    slope, in the padding or in another group, meets a zero cotangent.
    """
    shape, dtype = (groups.count, *groups.values.shape[1:]), groups.values.dtype
    identity = jnp.broadcast_to(jnp.asarray(identity, dtype), shape)
    if not (groups.count and len(groups.ids)):
        return identity
    stream = order(
        groups.ids, [groups.ids], groups.values, segments=groups.count, ids_ascend=groups.ascend
    )
    ids = where(stream.live, stream.keys[0], -1)
    spare = lax.stop_gradient(stream.values[0])

    def step(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        same = (left[0] == right[0]) & (right[0] >= 0)
        joined = op(where(same, left[1], spare), where(same, right[1], spare))
        return right[0], where(same, joined.astype(dtype), right[1])

    _, running = lax.associative_scan(step, (ids, stream.values))
    filled = jnp.diff(stream.positions) > 0
    totals = where(filled, take(running, stream.positions[1:] - 1), spare)
    return where(filled, op(identity, totals).astype(dtype), identity)

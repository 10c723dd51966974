"""Positions: the bounds of segments of slots, made from counts and turned into segment ids."""

from typing import Any

import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    index_dtype,
    namespace,
    on_host,
    scatter,
    where,
)
from jsparse.primitives.operation import Operation, Results
from jsparse.primitives.site import Site


def expand(positions: Array, slots: int, *, loose: bool = False) -> Array:
    """The segment of each of `slots` slots, or -1 for a slot in none.

    Segment `s` is `positions[s] .. positions[s + 1]`, or `positions[2s] .. positions[2s + 1]`
    when `loose`.
    """
    return expand_op(positions, slots=slots, loose=loose)[0]


def prefix_sums(counts: Array, dtype: Any = None) -> Array:
    """`[0, c0, c0 + c1, ...]` of integers or booleans: one longer than `counts`."""
    dtype = dtype or (index_dtype(len(counts)) if counts.dtype == bool else counts.dtype)
    return prefix_sums_op(counts, dtype=np.dtype(dtype))[0]


def segment_count(positions: Any, loose: bool) -> int:
    """How many segments the positions describe."""
    return int(positions.shape[-1] // 2 if loose else positions.shape[-1] - 1)


def bounds(positions: Array, loose: bool) -> tuple[Array, Array]:
    """Where each segment begins and ends."""
    return (positions[0::2], positions[1::2]) if loose else (positions[:-1], positions[1:])


class _Expand(Operation):
    def portable(self, site: Site, positions: Array, *, slots: int, loose: bool) -> Results:
        xp, segments = namespace(positions), segment_count(positions, loose)
        begin, end = bounds(positions, loose)
        slot, dtype = arange(slots, positions), index_dtype(segments)
        if segments == 0:
            return [xp.full(slots, -1, dtype)]
        if segments == 1:
            return [((slot >= begin[0]) & (slot < end[0])).astype(dtype) - 1]
        if loose:  # Step up by the id at a segment's beginning, and down again at its end.
            step = where(begin < end, arange(segments, positions) + 1)
            steps = scatter(slots, xp.maximum(begin, 0), step, "add") - scatter(
                slots, end, step, "add"
            )
            return [xp.clip(_running(site, cast(steps, dtype)), 0, segments) - 1]
        if on_host(positions):
            steps = np.bincount(np.clip(begin[1:], 0, slots), minlength=slots + 1)[:slots]
        else:
            steps = scatter(slots, xp.maximum(begin[1:], 0), xp.ones(segments - 1, dtype), "add")
        return [
            where((slot >= begin[0]) & (slot < end[-1]), _running(site, cast(steps, dtype)), -1)
        ]


class _PrefixSums(Operation):
    def portable(self, site: Site, counts: Array, *, dtype: np.dtype) -> Results:
        sums = _running(site, cast(counts, dtype))
        return [namespace(sums).concatenate([np.zeros(1, sums.dtype), sums])]


def _running(site: Site, x: Array) -> Array:
    """`cumsum`. On the CPU, XLA's own takes twice as long as a scan, but compiles sooner."""
    if site.on_cpu and not on_host(x) and isinstance(x.size, int) and x.size >= 1 << 16:
        return lax.associative_scan(lax.add, x)
    return namespace(x).cumsum(x, dtype=x.dtype)


prefix_sums_op = _PrefixSums("prefix_sums")
expand_op = _Expand("expand")

"""Sums and maxima over segments in `jax.lax`, with few scattered writes.

XLA's CPU code for a scatter is serial and scalar, while a sum of gathers is threaded and
vectorised. So slots are cut into aligned chunks. A segment gathers its slots up to the first cut;
a chunk gathers those of the segment that it continues, and only that total is scattered.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import Array, arange, scatter, take, where
from jsparse.core.settings import is_cpu
from jsparse.primitives.positions import expand, segment_count
from jsparse.primitives.site import Site
from jsparse.primitives.summing import add_by_id, sum_by_id

# Elements in a loop's largest temporary: what a core's cache holds, or what fills an accelerator.
CPU_CHUNK, ACCELERATOR_CHUNK = 1 << 16, 1 << 26
WORTH_COMPILING = 1 << 15  # Slots.
LANES, MOST_SLICES = 8, 64

_MODES = {"add": (jnp.add, 0), "max": (jnp.maximum, -np.inf)}


def chunk_size(site: Site, slots: int, footprint: int) -> int:
    """How many entries to take at a time, if each needs `footprint` elements."""
    if footprint == 1 or not isinstance(slots * footprint, int):  # As large as the values.
        return slots
    budget = CPU_CHUNK if site.on_cpu else ACCELERATOR_CHUNK
    return min(slots, max(budget // (footprint * max(site.members, 1)), 8))


def in_chunks(function: Callable[[int], Any], slots: int, footprint: int, least: int = 0) -> Any:
    """`function(chunk)`, where a loop is traced before it is known which platform will run it."""
    on_cpu, elsewhere = (
        min(max(chunk_size(Site(on_cpu), slots, footprint), least), slots)
        for on_cpu in (is_cpu("cpu"), False)
    )
    if on_cpu == elsewhere:
        return function(on_cpu)
    return lax.platform_dependent(cpu=lambda: function(on_cpu), default=lambda: function(elsewhere))


def pays(site: Site, positions: Array, slots: int, footprint: int, loose: bool) -> bool:
    """Whether `fold` beats one scatter of `slots` times `footprint` elements, or one plain sum."""
    if loose or not (site.on_cpu and isinstance(positions.size * slots * footprint, int)):
        return False
    return len(positions) > 2 and slots >= max(WORTH_COMPILING, 4 * len(positions))


def fold(
    site: Site,
    positions: Array,
    slots: int,
    terms: Callable[[Array, Array], Any],
    mode: str,
    initial: Array = None,
    *,
    is_long: bool = True,
) -> Array:
    """For each segment, the "add" or "max" of `terms(slots, their segments)` and any `initial`.

    Unless a sum `is_long`, nothing is spent on keeping it from drifting.
    """
    (combine, identity), segments = _MODES[mode], len(positions) - 1
    length = 8 if slots < 12 * segments else 16
    chunks, positions = -(-slots // length), jnp.clip(positions, 0, slots)
    begin, end = positions[:-1], positions[1:]

    def run(first: Array, stop: Array, segment: Array) -> Array:
        each = (where(stop - first > k, terms(first + k, segment), identity) for k in range(length))
        return functools.reduce(combine, each)

    cuts = jnp.append(begin // length + 1, (end[-1] - 1) // length + 1)
    owners = expand(cuts, chunks)
    heads = run(begin, jnp.minimum(cuts[:-1] * length, end), arange(segments, begin))
    heads = heads if initial is None else combine(heads, initial)
    footprint = math.prod(heads.shape[1:])
    count = min(max(chunk_size(site, chunks, footprint), slots // footprint), chunks)

    def step(number: Array, result: Array) -> Array:
        chunk = number.astype(owners.dtype) * count + arange(count, number)
        owner = where(chunk < chunks, take(owners, chunk), -1)
        totals = run(chunk * length, take(end, owner), owner)
        if mode == "add" and is_long:
            return add_by_id(result, owner, totals, adjacent=True)
        return getattr(result.at[owner], mode)(totals, mode="drop", wrap_negative_indices=False)

    if count == chunks:
        return step(jnp.zeros((), owners.dtype), heads)
    return lax.fori_loop(0, -(-chunks // count), step, heads)


def total(site: Site, x: Array, kept: int) -> Array:
    """`x` summed over all but its first `kept` axes.

    On the CPU, XLA stores the operand of a reduction, but fuses that of a sum of slices.
    """
    width = math.prod(x.shape[kept:])
    is_large = isinstance(x.size, int) and x.size * site.members >= WORTH_COMPILING
    if not (site.on_cpu and is_large and LANES < width <= LANES * MOST_SLICES):
        return x.sum(tuple(range(kept, x.ndim)), dtype=x.dtype)
    x, whole = x.reshape(*x.shape[:kept], width), width // LANES * LANES
    lanes = functools.reduce(jnp.add, (x[..., k : k + LANES] for k in range(0, whole, LANES)))
    rest = [lanes[..., k] for k in range(LANES)] + [x[..., k] for k in range(whole, width)]
    return functools.reduce(jnp.add, rest)


def fold_values(site: Site, positions: Array, values: Array, mode: str, loose: bool) -> Array:
    """For each segment, the "add" or "max" of its slots' values."""
    if not pays(site, positions, len(values), math.prod(values.shape[1:]), loose):
        ids = expand(positions, len(values), loose=loose)
        if mode == "add":
            return sum_by_id(segment_count(positions, loose), ids, values, adjacent=True)
        return scatter(segment_count(positions, loose), ids, values, mode, _MODES[mode][1])
    values = lax.optimization_barrier(values)  # Or each gather would compute them again.
    return fold(site, positions, len(values), lambda slot, _: take(values, slot), mode)

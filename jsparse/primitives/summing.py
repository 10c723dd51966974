"""Adding many float32 terms into few places, without drift.

Adding `n` like terms one after another can be off by `n * 2e-8`, so a scatter of millions is off by
percents. Here a place with many terms gets spare *bins* that take a few hundred each, and the bins
are then added in the same way. Only indices change, so this differentiates as a scatter does.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    accumulator,
    add_at,
    arange,
    cast,
    fit,
    in_range,
    index_dtype,
    namespace,
    scatter,
    take,
    where,
)
from jsparse.primitives.positions import expand, prefix_sums

LONG = 2048  # So many terms can be added one after another, to within 5e-5.
PER_BIN = 512
SAMPLED = 32  # One slot in so many.
_SCRAMBLE = np.uint32(2654435761)  # 2**32 over the golden ratio.


def can_drift(dtype: Any, terms: Any) -> bool:
    """Whether a plain sum of so many terms of this dtype may be inaccurate."""
    is_single = jnp.issubdtype(dtype, jnp.inexact) and jnp.finfo(dtype).bits <= 32
    return bool(is_single and terms > LONG)


def sum_by_id(count: int, ids: Array, values: Array, *, adjacent: bool = False) -> Array:
    """`scatter(count, ids, values, "add")`, accurately. `adjacent` is as for `bins_for`."""
    wide = cast(values, accumulator(values.dtype))
    zeros = namespace(ids, values).zeros((count, *values.shape[1:]), wide.dtype)
    return cast(add_by_id(zeros, ids, wide, adjacent=adjacent), values.dtype)


def add_by_id(out: Array, ids: Array, values: Array, *, adjacent: bool = False) -> Array:
    """`add_at(out, ids, values)`, accurately."""
    if not can_drift(out.dtype, len(ids)):
        return add_at(out, ids, values)
    bins, owners = bins_for(ids, len(out), adjacent)
    return without_bins(add_at(fit(out, len(out) + len(owners)), bins, values), owners)


def add_in_turn(add: Callable[[Array, Any], Array], zeros: Array, steps: Any) -> Array:
    """`total = add(total, step)` for each step along the leading axis, accurately."""
    if not can_drift(zeros.dtype, len(jax.tree.leaves(steps)[0])):
        return lax.scan(lambda total, step: (add(total, step), None), zeros, steps)[0]

    def compensated(sums: tuple[Array, Array], step: Any) -> tuple[tuple[Array, Array], None]:
        earlier, recent = sums[0], add(sums[1], step)
        total = earlier + recent
        return (total, jnp.where(jnp.isfinite(total), recent - (total - earlier), 0)), None

    return lax.scan(compensated, (zeros, zeros), steps)[0][0]


def bins_for(ids: Array, count: int, adjacent: bool) -> tuple[Array, Array]:
    """For each slot its place, or a bin that follows the `count` places; and each bin's place.

    Slots of one id that are `adjacent` need no counting: each block of slots gets one bin.
    """
    slots, dtype = len(ids), index_dtype(count + len(ids))
    xp, ids = namespace(ids), where(in_range(ids, count), cast(ids, dtype), -1)
    if adjacent:
        blocks = fit(ids, -(-slots // PER_BIN) * PER_BIN, -1).reshape(-1, PER_BIN)
        owners = blocks.max(axis=1)
        spare = count + cast(arange(len(owners), ids), dtype)[:, None]
        bins = xp.where((blocks == owners[:, None]) & (blocks >= 0), spare, blocks)
        return bins.reshape(-1)[:slots], owners
    first = prefix_sums(scatter(count, ids, xp.ones(slots, dtype), "add") // PER_BIN)
    own = take(first, ids)
    choices = cast(take(first, ids + 1) - own + 1, np.uint32)
    # Scrambled, since the slots of one id may recur with any period.
    choice = cast((xp.arange(slots, dtype=np.uint32) * _SCRAMBLE >> np.uint32(8)) % choices, dtype)
    return xp.where(choice == 0, ids, count + own + choice - 1), expand(first, slots // PER_BIN)


def is_crowded(ids: Array, count: int, used: Array) -> Array:
    """Whether a place may have over `LONG` of the first `used` slots, from a sample of them."""
    blocks = jnp.arange(len(ids) // SAMPLED, dtype=np.uint32)
    sample = blocks * np.uint32(SAMPLED) + (blocks * _SCRAMBLE >> np.uint32(8)) % np.uint32(SAMPLED)
    drawn = where(cast(sample, used.dtype) < used, take(ids, sample), -1)
    counts = scatter(count, drawn, jnp.ones(len(drawn), np.int32), "add")
    return (take(counts, drawn) > LONG // SAMPLED // 3).any()


def without_bins(sums: Array, owners: Array) -> Array:
    """The places' sums, given those of the places and then of the bins."""
    count = len(sums) - len(owners)
    return add_by_id(sums[:count], owners, sums[count:], adjacent=True)

"""Stable sorting of coordinate tuples into a stream, and the sum of its duplicates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    arange,
    has_x64,
    index_dtype,
    namespace,
    on_host,
    scatter,
    take,
    where,
)
from jsparse.primitives.operation import Fused, Operation, Results
from jsparse.primitives.positions import prefix_sums
from jsparse.primitives.site import Site
from jsparse.primitives.stream import Stream, run_starts
from jsparse.primitives.summing import sum_by_id

MOST_PASSES = 5  # Of single sorts; beyond that, one sort by several keys is as fast.


def order(
    ids: Array,
    keys: Sequence[Array],
    values: Array,
    *,
    segments: int,
    sizes: Sequence[int] = (),
    ids_ascend: bool = False,
    count: Array = None,
) -> Stream:
    """Sorts slots by segment, then by the first `len(sizes)` keys; ties keep their order.

    Args:
        ids: Each slot's segment, or -1 to leave the slot out.
        keys: Integer arrays that move with the slots.
        values: Moves with the slots too, differentiably.
        segments: How many segments there are.
        sizes: For each key to sort by, the bound on its values in the slots that are kept.
        ids_ascend: Whether the ids that are not -1 are known to be in order.
        count: How many leading slots to keep, where no id among them is -1.
    """
    params = {"segments": segments, "sizes": tuple(sizes), "ids_ascend": ids_ascend or segments < 2}
    params["counted"] = count is not None
    positions, *moved, values = order_values_op(
        _as_operand(count, ids), ids, *keys, values, **params
    )
    return Stream(positions, tuple(moved), values)


def tally(ids: Array, segments: int, *, in_order: bool = False, count: Array = None) -> Array:
    """The positions that slots with these segment ids have once sorted. Other ids are left out.

    With `in_order`, the slots are known to be sorted already, and those left out to come last.
    `count` is as for `order`.
    """
    params = {"segments": segments, "counted": count is not None, "in_order": in_order}
    return tally_op(_as_operand(count, ids), ids, **params)[0]


def _as_operand(count: Array, ids: Array) -> Array:
    count = len(ids) if count is None else count
    return namespace(count).asarray(count, index_dtype(len(ids))).reshape(1)


def _within_count(count: Array, ids: Array, counted: bool) -> Array:
    return where(arange(len(ids), ids, count) < count, ids, -1) if counted else ids


def sum_runs(stream: Stream) -> Stream:
    """Replaces each run of equal keys in a sorted stream by one slot with their sum."""
    positions, *keys, values = sum_runs_op(stream.positions, *stream.keys, stream.values)
    return Stream(positions, tuple(keys), values)


class _Order(Operation):
    """Takes a count, ids, keys and one more array of 32-bit words; returns positions and those."""

    def portable(
        self,
        site: Site,
        count: Array,
        ids: Array,
        *cargo: Array,
        segments: int,
        sizes: tuple[int, ...],
        ids_ascend: bool,
        counted: bool,
    ) -> Results:
        ids = _within_count(count, ids, counted)
        kept = (ids >= 0) & (ids < segments)
        positions = tally(ids, segments)
        if ids_ascend and not sizes:
            source = scatter(
                len(ids), where(kept, prefix_sums(kept)[:-1], -1), arange(len(ids), ids)
            )
        else:
            keys = [where(kept, ids, segments), *(where(kept, key) for key in cargo[: len(sizes)])]
            source = _argsort(site, keys, (segments + 1, *sizes))
        live = arange(len(ids), ids) < positions[-1]
        return [positions, *(where(live, take(x, source)) for x in cargo)]


class _OrderValues(Fused):
    def portable(
        self, site: Site, count: Array, ids: Array, *cargo: Array, **params: Any
    ) -> Results:
        *keys, values = cargo
        positions, *keys, source = order_op(
            count, ids, *keys, arange(len(ids), ids, *keys), **params
        )
        live = arange(len(ids), positions) < positions[-1]
        return [positions, *keys, where(live, take(values, source))]


class _Tally(Operation):
    def portable(
        self, site: Site, count: Array, ids: Array, *, segments: int, counted: bool, in_order: bool
    ) -> Results:
        ids = _within_count(count, ids, counted)
        xp, dtype = namespace(ids), index_dtype(len(ids))
        if segments == 1:
            return [prefix_sums(xp.sum(ids == 0, dtype=dtype, keepdims=True))]
        return [prefix_sums(scatter(segments, ids, xp.ones(len(ids), dtype), "add"))]


class _SumRuns(Fused):
    def portable(self, site: Site, *operands: Array) -> Results:
        positions, *keys, values = operands
        slots = len(values)
        starts = run_starts(positions, tuple(keys), slots)
        if on_host(starts) and starts.sum() == positions[-1]:
            return operands
        before = prefix_sums(starts)
        run = where(arange(slots, positions) < positions[-1], before[1:] - 1, -1)
        keys = [scatter(slots, run, key) for key in keys]
        return [take(before, positions), *keys, sum_by_id(slots, run, values, adjacent=True)]


def _argsort(site: Site, keys: list[Array], sizes: Sequence[int]) -> Array:
    """The stable lexicographic order.

    On the CPU, sorting one array is many times faster than sorting several together. So each pass
    sorts words that hold as many of the keys' bits as fit, the lowest first, above the slot's own.
    """
    xp, slots = namespace(*keys), len(keys[0])
    word = np.dtype(np.uint64 if xp is np or has_x64() else np.uint32)
    low = max(slots - 1, 0).bit_length()
    room, widths = 8 * word.itemsize - low, [max(size - 1, 0).bit_length() for size in sizes]
    source = arange(slots, *keys)
    if xp is not np and (not site.on_cpu or sum(widths) > MOST_PASSES * room):
        return lax.sort((*keys, source), num_keys=len(keys))[-1]
    for start in range(0, sum(widths), room):
        digit, shift = xp.zeros(slots, word), -start  # Where the next key's lowest bit falls.
        for key, width in zip(reversed(keys), reversed(widths)):
            if -width < shift < room:
                digit = digit | (
                    key.astype(word) << shift if shift >= 0 else (key >> -shift).astype(word)
                )
            shift += width
        tagged = take(digit, source if start else None) << low | xp.arange(slots, dtype=word)
        tagged = np.sort(tagged) if xp is np else lax.sort(tagged, is_stable=False)
        step = (tagged & ((1 << low) - 1)).astype(source.dtype)
        source = take(source, step) if start else step
    return source


order_op = _Order("order")
order_values_op = _OrderValues("order_values")
tally_op = _Tally("tally")
sum_runs_op = _SumRuns("sum_runs")

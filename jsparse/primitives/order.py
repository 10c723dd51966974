"""Stable sorting of coordinate tuples into a stream, and the sum of its duplicates."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from jsparse import cpu
from jsparse.primitives.arrays import (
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
from jsparse.primitives.operation import Fused, Operation
from jsparse.primitives.positions import prefix_sums
from jsparse.primitives.stream import Stream, run_starts
from jsparse.primitives.summing import sum_by_id

CACHED_BUCKETS = 1 << 17  # Beyond so many, each step of a counting sort misses the cache.
CACHED_SLOTS = 1 << 21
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
    positions, *moved, values = _order_values(_as_operand(count, ids), ids, *keys, values, **params)
    return Stream(positions, tuple(moved), values)


def tally(ids: Array, segments: int, *, in_order: bool = False, count: Array = None) -> Array:
    """The positions that slots with these segment ids have once sorted. Other ids are left out.

    With `in_order`, the slots are known to be sorted already, and those left out to come last.
    `count` is as for `order`.
    """
    params = {
        "segments": segments,
        "sizes": (),
        "ids_ascend": in_order,
        "counted": count is not None,
    }
    return _tally(_as_operand(count, ids), ids, **params)[0]


def _as_operand(count: Array, ids: Array) -> Array:
    count = len(ids) if count is None else count
    return namespace(count).asarray(count, index_dtype(len(ids))).reshape(1)


def _within_count(count: Array, ids: Array, counted: bool) -> Array:
    return where(arange(len(ids), ids, count) < count, ids, -1) if counted else ids


def sum_runs(stream: Stream) -> Stream:
    """Replaces each run of equal keys in a sorted stream by one slot with their sum."""
    positions, *keys, values = _sum_runs(stream.positions, *stream.keys, stream.values)
    return Stream(positions, tuple(keys), values)


class _Order(Operation):
    """Takes a count, ids, keys and one more array of 32-bit words; returns positions and those."""

    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        (count, ids, *cargo), segments, sizes = operands, params["segments"], params["sizes"]
        ids = _within_count(count, ids, params["counted"])
        kept = (ids >= 0) & (ids < segments)
        positions = tally(ids, segments)
        if params["ids_ascend"] and not sizes:
            source = scatter(
                len(ids), where(kept, prefix_sums(kept)[:-1], -1), arange(len(ids), ids)
            )
        else:
            keys = [where(kept, ids, segments), *(where(kept, key) for key in cargo[: len(sizes)])]
            source = _argsort(site, keys, (segments + 1, *sizes))
        live = arange(len(ids), ids) < positions[-1]
        return [positions, *(where(live, take(x, source)) for x in cargo)]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        """A counting sort by each key in turn, the last first; short segments sort themselves."""
        (count, ids, *cargo), segments, sizes = operands, params["segments"], params["sizes"]
        xp, slots = namespace(*operands), len(ids)
        if params["ids_ascend"] and not sizes:
            positions = jax.ShapeDtypeStruct((segments + 1,), np.int32)
            kernel = cpu.Kernel("order.close_gaps", n_cargo=len(cargo))
            return cpu.launch(kernel, operands, [positions, *cargo])
        kept = (ids >= 0) & (ids < segments) if sizes and not params["counted"] else None
        if len(sizes) == 1 and sizes[0] > CACHED_BUCKETS and 8 * segments <= slots <= 64 * segments:
            positions, *cargo = self.native(site, *operands, **params | {"sizes": ()})
            return [positions, *_sort_segments(site, positions, cargo)]
        if segments != 1 and sizes:
            cargo.append(ids)
        for k in reversed(range(len(sizes))):
            for shift, buckets, last in _digits(sizes[k], slots):
                digit = cargo[k] >> shift if shift else cargo[k]
                digit = where(kept, digit if last else digit & (buckets - 1), -1)
                positions, *cargo = _bucket(site, count, digit, buckets, cargo)
                count, kept = positions[-1:], None
        if segments == 1 and sizes:
            return [xp.concatenate([xp.zeros(1, np.int32), count]), *cargo]
        return _bucket(site, count, cargo.pop() if sizes else ids, segments, cargo)


class _OrderValues(Fused):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        count, ids, *keys, values = operands
        positions, *keys, source = _order(count, ids, *keys, arange(len(ids), ids, *keys), **params)
        live = arange(len(ids), positions) < positions[-1]
        return [positions, *keys, where(live, take(values, source))]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        return _order.native(site, *operands, **params)

    def work(self, *operands: Any, **params: Any) -> int:
        values = operands[-1]
        return super().work(*operands) if values.ndim == 1 and values.dtype.itemsize == 4 else 0


class _Tally(_Order):
    """An order with nothing to move."""

    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        ids, segments = (
            _within_count(operands[0], operands[1], params["counted"]),
            params["segments"],
        )
        xp, dtype = namespace(ids), index_dtype(len(ids))
        if segments == 1:
            return [prefix_sums(xp.sum(ids == 0, dtype=dtype, keepdims=True))]
        return [prefix_sums(scatter(segments, ids, xp.ones(len(ids), dtype), "add"))]

    def work(self, *operands: Any, **params: Any) -> int:
        return super().work(*operands) if params["segments"] > 1 else 0


class _SumRuns(Fused):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        positions, *keys, values = operands
        slots = len(values)
        starts = run_starts(positions, tuple(keys), slots)
        if on_host(starts) and starts.sum() == positions[-1]:
            return operands
        before = prefix_sums(starts)
        run = where(arange(slots, positions) < positions[-1], before[1:] - 1, -1)
        keys = [scatter(slots, run, key) for key in keys]
        return [take(before, positions), *keys, sum_by_id(slots, run, values, adjacent=True)]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        kernel = cpu.Kernel(
            "order.sum_runs", n_keys=len(operands) - 2, dtype=operands[-1].dtype.name
        )
        parts = site.parts(len(operands[-1]))
        spare = [jax.ShapeDtypeStruct((n,), np.int32) for n in (parts, len(operands[-1]))]
        return cpu.launch(kernel, operands, [*operands, *spare], parts=parts, phases=2)[:-2]

    def work(self, *operands: Any, **params: Any) -> int:
        values = operands[-1]
        suits = len(operands) > 2 and values.ndim == 1 and values.dtype in cpu.FLOATS
        return super().work(*operands) if suits else 0


def _argsort(site: cpu.Site, keys: list[Array], sizes: Sequence[int]) -> Array:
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


def _sort_segments(site: cpu.Site, positions: Array, cargo: Sequence[Array]) -> Sequence[Array]:
    kernel = cpu.Kernel("order.sort_segments", n_cargo=len(cargo), lanes=cpu.lane_count(np.int32))
    results = [*cargo, jax.ShapeDtypeStruct((2, len(cargo[0])), np.int32)]
    return cpu.launch(kernel, [positions, *cargo], results, parts=site.parts(4 * len(cargo[0])))[
        :-1
    ]


def _digits(size: int, slots: int) -> list[tuple[int, int, bool]]:
    """Splits a key into digits with no more buckets than slots: (shift, buckets, is the last)."""
    if size <= max(2 * slots, 256):
        return [(0, size, True)]
    bits = (size - 1).bit_length()
    count = math.ceil(bits / min(max(slots.bit_length(), 8), 12))
    width = math.ceil(bits / count)
    return [(i * width, 1 << width, i == count - 1) for i in range(count)]


def _bucket(
    site: cpu.Site, count: Array, digit: Array, buckets: int, cargo: Sequence[Array]
) -> Sequence[Array]:
    # Each part counts into its own table, so there are no more parts than the slots pay for.
    parts = max(min(site.threads(len(digit)), 4 * len(digit) // max(buckets, 1)), 1)
    results = [
        jax.ShapeDtypeStruct((buckets + 1,), np.int32),
        *cargo,
        jax.ShapeDtypeStruct((parts, buckets + 32), np.int32),  # No two share a cache line.
    ]
    kernel = cpu.Kernel("order.bucket", n_cargo=len(cargo), far=len(digit) > CACHED_SLOTS)
    return cpu.launch(kernel, [count, digit, *cargo], results, parts=parts, phases=2 + bool(cargo))[
        :-1
    ]


_order = _Order("order")
_order_values = _OrderValues("order_values")
_tally = _Tally("tally")
_sum_runs = _SumRuns("sum_runs")

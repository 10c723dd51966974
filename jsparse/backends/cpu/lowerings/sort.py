"""Counting sorts, and the kernel that sums duplicates."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import largest, largest_if_float, lowers
from jsparse.core.arrays import Array, namespace, where
from jsparse.primitives.operation import Results
from jsparse.primitives.site import Site
from jsparse.primitives.sort import order_op, order_values_op, sum_runs_op, tally_op

CACHED_BUCKETS = 1 << 17  # Beyond so many, each step of a counting sort misses the cache.
CACHED_SLOTS = 1 << 21


def _order_values_work(*operands: Any, **_: Any) -> int:
    values = operands[-1]
    return largest(*operands) if values.ndim == 1 and values.dtype.itemsize == 4 else 0


@lowers(order_op)
@lowers(order_values_op, work=_order_values_work)
def _order(
    site: Site,
    count: Array,
    ids: Array,
    *arrays: Array,
    segments: int,
    sizes: tuple[int, ...],
    ids_ascend: bool,
    counted: bool,
) -> Results:
    """A counting sort by each key in turn, the last first; short segments sort themselves."""
    cargo, xp, slots = list(arrays), namespace(count, ids, *arrays), len(ids)
    if ids_ascend and not sizes:
        positions = jax.ShapeDtypeStruct((segments + 1,), np.int32)
        kernel = runtime.Kernel("sort.close_gaps", n_cargo=len(cargo))
        return runtime.launch(kernel, [count, ids, *cargo], [positions, *cargo])
    kept = (ids >= 0) & (ids < segments) if sizes and not counted else None
    if len(sizes) == 1 and sizes[0] > CACHED_BUCKETS and 8 * segments <= slots <= 64 * segments:
        positions, *cargo = _order(
            site,
            count,
            ids,
            *cargo,
            segments=segments,
            sizes=(),
            ids_ascend=ids_ascend,
            counted=counted,
        )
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


@lowers(tally_op, work=lambda count, ids, segments, **_: largest(count, ids) * (segments > 1))
def _tally(site: Site, count: Array, ids: Array, *, in_order: bool, **params: Any) -> Results:
    """An order with nothing to move."""
    return _order(site, count, ids, sizes=(), ids_ascend=in_order, **params)


def _sum_runs_work(*operands: Any) -> int:
    return largest_if_float(*operands) if len(operands) > 2 and operands[-1].ndim == 1 else 0


@lowers(sum_runs_op, work=_sum_runs_work)
def _sum_runs(site: Site, *operands: Array) -> Results:
    _, *keys, values = operands
    kernel = runtime.Kernel("sort.sum_runs", n_keys=len(keys), dtype=values.dtype.name)
    parts = runtime.parts_for(site, len(values))
    spare = [jax.ShapeDtypeStruct((n,), np.int32) for n in (parts, len(values))]
    return runtime.launch(kernel, operands, [*operands, *spare], parts=parts, phases=2)[:-2]


def _sort_segments(site: Site, positions: Array, cargo: Sequence[Array]) -> Sequence[Array]:
    kernel = runtime.Kernel(
        "sort.sort_segments", n_cargo=len(cargo), lanes=runtime.lane_count(np.int32)
    )
    results = [*cargo, jax.ShapeDtypeStruct((2, len(cargo[0])), np.int32)]
    return runtime.launch(
        kernel, [positions, *cargo], results, parts=runtime.parts_for(site, 4 * len(cargo[0]))
    )[:-1]


def _digits(size: int, slots: int) -> list[tuple[int, int, bool]]:
    """Splits a key into digits with no more buckets than slots: (shift, buckets, is the last)."""
    if size <= max(2 * slots, 256):
        return [(0, size, True)]
    bits = (size - 1).bit_length()
    count = math.ceil(bits / min(max(slots.bit_length(), 8), 12))
    width = math.ceil(bits / count)
    return [(i * width, 1 << width, i == count - 1) for i in range(count)]


def _bucket(
    site: Site, count: Array, digit: Array, buckets: int, cargo: Sequence[Array]
) -> Sequence[Array]:
    # Each part counts into its own table, so there are no more parts than the slots pay for.
    parts = max(min(runtime.threads_for(site, len(digit)), 4 * len(digit) // max(buckets, 1)), 1)
    results = [
        jax.ShapeDtypeStruct((buckets + 1,), np.int32),
        *cargo,
        jax.ShapeDtypeStruct((parts, buckets + 32), np.int32),  # No two share a cache line.
    ]
    kernel = runtime.Kernel("sort.bucket", n_cargo=len(cargo), far=len(digit) > CACHED_SLOTS)
    return runtime.launch(
        kernel, [count, digit, *cargo], results, parts=parts, phases=2 + bool(cargo)
    )[:-1]

"""Reductions within segments, handed back to every slot. Slots in no segment get 0."""

import math
from typing import Any

import numpy as np

from jsparse.backends.cpu.intrinsics.lanes import largest, load_first, store_first
from jsparse.backends.cpu.intrinsics.runs import add_runs, max_runs, owners, pick
from jsparse.backends.cpu.intrinsics.scalars import clamp, share
from jsparse.backends.cpu.intrinsics.tiles import (
    exp,
    filler,
    load,
    magnitudes,
    maximum,
    settle,
    store,
)
from jsparse.backends.cpu.intrinsics.views import place, size, unpacker
from jsparse.backends.cpu.kernels import INDEX, STRETCH, Body
from jsparse.backends.cpu.kernels.segments import (
    check_ends,
    clear,
    clear_outside,
    helper,
    next_group,
    span,
)

UNSHIFTED = (
    60  # Up to this size, exp and its sums neither overflow nor vanish: no maximum is needed.
)


@helper
def _own_segments(task: Any, positions: Any, step: int, out: Any, width: int) -> tuple[int, int]:
    """The segments that a task does whole, once it has cleared its share of the other slots."""
    phase, part, parts = place(task)
    if step == 2 and phase == 0:
        clear(out, *share(len(out), part, parts))
        return 0, 0
    check_ends(task, positions, step, len(out) // width, True)
    first, last, low, high = span(positions, step, len(out) // width, part, parts)
    clear_outside(out, low * width, high * width, len(out), part, parts)
    return first, last


@helper
def _add(sums: Any, terms: Any, ends: Any, offset: int) -> Any:
    """`add_runs` for a pair of earlier and recent sums, in which a long segment does not drift."""
    recent = add_runs(sums[1], terms, ends, offset)
    return settle(sums[0], recent) if offset and offset % STRETCH == 0 else (sums[0], recent)


def spread(dtype: str, lanes: int, step: int, mode: str) -> Body:
    """For scalars: the "add", "max" or "softmax" of `x`, or the "slope" `x * (t - sum(x * t))`."""
    buffers, full = (
        unpacker(INDEX, [dtype] * (1 + (mode == "slope")), dtype),
        filler(dtype, lanes, 1),
    )
    adds, softmax, slope = mode == "add", mode == "softmax", mode == "slope"
    lowest, tiny = float(np.finfo(dtype).min), float(np.finfo(dtype).tiny)

    def kernel(task: Any) -> None:
        positions, values, out = buffers(task)
        segment, last = _own_segments(task, positions, step, out, 1)
        x, t, zero = values[0], values[-1], full(0)
        stop = clamp(positions[step * segment], 0, len(x)) if segment < last else 0
        while segment < last:
            n, start, stop, ends = next_group(
                zero, positions, step, segment, last - segment, stop, len(x)
            )
            segment += n

            def read(view: Any, e: int) -> Any:
                return load_first(zero, view, e, stop - e)

            def maxima(floor: Any) -> Any:
                for e in range(start, stop, lanes):
                    floor = max_runs(floor, read(x, e), ends, e - start)
                return floor

            def add_exp(sums: Any, shifted: Any, e: int) -> Any:
                weights = exp(shifted)
                store_first(out, e, stop - e, weights)
                return _add(sums, weights, ends, e - start)

            sums = zero, zero
            if softmax:
                extent = zero
                for e in range(start, stop, lanes):
                    extent = maximum(extent, magnitudes(read(x, e)))
                    sums = add_exp(sums, read(x, e), e)
                if largest(extent) > UNSHIFTED:
                    sums, peaks = (zero, zero), maxima(full(lowest))
                    for e in range(start, stop, lanes):
                        sums = add_exp(sums, read(x, e) - pick(peaks, owners(ends, e - start)), e)
                totals = maximum(full(tiny), sums[0] + sums[1])
            elif adds or slope:
                for e in range(start, stop, lanes):
                    terms = read(x, e) * read(t, e) if slope else read(x, e)
                    sums = _add(sums, terms, ends, e - start)
                totals = sums[0] + sums[1]
            else:
                totals = maxima(full(-math.inf))
            for e in range(start, stop, lanes):
                found = pick(totals, owners(ends, e - start))
                if softmax:
                    found = read(out, e) / found
                if slope:
                    found = read(x, e) * (read(t, e) - found)
                store_first(out, e, stop - e, found)

    return kernel


def spread_rows(dtype: str, lanes: int, count: int, step: int, mode: str) -> Body:
    """The "add" or "max" of rows, each column on its own."""
    buffers, full = unpacker(INDEX, dtype, dtype), filler(dtype, lanes, count)
    adds = mode == "add"

    def kernel(task: Any) -> None:
        positions, values, out = buffers(task)
        width, tiles = size(task, 0), size(task, 1)
        slots = len(values) // width
        first, last = _own_segments(task, positions, step, out, width)
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            for segment in range(first, last):
                begin = clamp(positions[step * segment], 0, slots)
                end = clamp(positions[step * segment + 1], begin, slots)
                earlier, reduced = full(0), full(0.0 if adds else -math.inf)
                for slot in range(begin, end):
                    x = load(reduced, values, slot * width + offset, stop - offset)
                    reduced = reduced + x if adds else maximum(reduced, x)
                    if adds and (slot - begin) % STRETCH == STRETCH - 1:
                        earlier, reduced = settle(earlier, reduced)
                reduced += earlier
                for slot in range(begin, end):
                    store(out, slot * width + offset, stop - offset, reduced)

    return kernel

"""One number for each segment of scalars: SpMV, sums and maxima."""

import math
from typing import Any

import numpy as np

from jsparse.backends.cpu.intrinsics.lanes import (
    are_live,
    first_of,
    fold,
    gathered,
    load_first,
    store_first,
    total,
)
from jsparse.backends.cpu.intrinsics.runs import add_runs, ends_of, max_runs
from jsparse.backends.cpu.intrinsics.scalars import clamp, within
from jsparse.backends.cpu.intrinsics.tiles import filler, load, store
from jsparse.backends.cpu.intrinsics.views import place, scratch, size, starting, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.passes import FROM_ZERO, leave_out
from jsparse.backends.cpu.kernels.segments import add_carries, check_ends, next_group, span

BLOCK = 2048


def dot(dtype: str, lanes: int, count: int, keyed: int, vector: int) -> Body:
    """`out[segment] = sum of weights[e] * x[keys[e]]`: SpMV. Without keys, the segments' sums.

    Products are made for a block of entries at once, whatever their segments. A segment then sums
    its stretch of the block with a masked tile, or a few. Short ones go a `vector` at a time.
    """
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype, INDEX)
    width, are_short = lanes * count, lanes * count <= 8
    full, full_vector = filler(dtype, lanes, count), filler(dtype, vector, 1)
    new_block, rounded = scratch(dtype, BLOCK + width + vector), np.dtype(dtype).type

    def kernel(task: Any) -> None:
        positions, keyed_by, weights, tables, out, carries, carried = buffers(task)
        phase, part, parts = place(task)
        if phase:
            add_carries(out, carries, carried, part)
            return
        if keyed:
            keys, x = keyed_by[0], tables[0]
        segment, last, start, high = span(positions, 1, len(weights), part, parts)
        check_ends(task, positions, 1, len(weights), size(task, FROM_ZERO))
        block, zero, zeros = new_block(), full(0), full_vector(0)
        earlier = total(zeros)  # What earlier blocks gave to the open segment.
        opened, unrounded = -1, 0.0  # That segment, and the same sum in float64.
        while True:
            n, done = clamp(high - start, 0, BLOCK), 0
            while done + vector <= n:
                terms = load(zeros, weights, start + done, vector)
                if keyed:
                    if not are_live(keyed_by, (len(x),), start + done, vector):
                        break
                    terms *= gathered(terms, x, keys, start + done)
                store(block, done, vector, terms)
                done += vector
            for e in range(start + done, start + n):
                block[e - start] = weights[e]
                if keyed:
                    block[e - start] = weights[e] * x[keys[e]] if within(keys[e], len(x)) else 0
                    if not within(keys[e], len(x)):
                        leave_out(task)
            begin = 0
            while True:
                if are_short and earlier == 0 and segment + vector <= last:
                    end = positions[segment + vector] - start
                    if begin <= end <= n and end - begin <= 8 * vector:
                        ends = ends_of(
                            zeros, positions, segment, vector, start + begin, start + end
                        )
                        found, e = zeros, begin
                        while e < end:
                            found = add_runs(found, load(zeros, block, e, vector), ends, e - begin)
                            e += vector
                        store(out, segment, vector, found)
                        segment, begin = segment + vector, end
                        continue
                stop = clamp(positions[segment + 1], 0, high) if segment < last else high
                end, sums = clamp(stop - start, begin, n), zero
                while end - begin > width:
                    sums += load(zero, block, begin, width)
                    begin += width
                sums += first_of(load(zero, block, begin, width), end - begin, zero)
                recent = total(fold(sums, width))
                if segment >= last or stop - start > n:
                    unrounded = (unrounded if segment == opened else 0.0) + recent
                    opened, earlier = segment, rounded(unrounded)
                    break
                out[segment] = earlier + recent
                segment, begin, earlier = segment + 1, end, total(zeros)
            start += n
            if start >= high:
                break
        carries[part], carried[part] = earlier, last

    return kernel


def maxima(dtype: str, lanes: int) -> Body:
    """`out[segment]` is its largest value, or a NaN that it holds; `-inf` if it is empty."""
    buffers, full = unpacker(INDEX, dtype, dtype), filler(dtype, lanes, 1)

    def kernel(task: Any) -> None:
        positions, values, out = buffers(task)
        _, part, parts = place(task)
        segment, last, _, _ = span(positions, 1, len(values), part, parts)
        stop = clamp(positions[segment], 0, len(values))
        while segment < last:
            best = full(-math.inf)
            n, start, stop, ends = next_group(
                best, positions, 1, segment, last - segment, stop, len(values)
            )
            for e in range(start, stop, lanes):
                best = max_runs(best, load_first(best, values, e, stop - e), ends, e - start)
            store_first(out, segment, n, best)
            segment += n

    return kernel


def planned(dtype: str) -> Body:
    """SpMV on a pattern that was checked, and ordered by length, when it was planned."""
    buffers = unpacker(INDEX, INDEX, "uint16", dtype, dtype, dtype)
    lanes = 8
    full = filler(dtype, lanes, 1)

    def kernel(task: Any) -> None:
        positions, origins, all_keys, all_weights, x, out = buffers(task)
        _, part, parts = place(task)
        first, last, _, _ = span(positions, 1, len(all_keys), part, parts)
        for k in range(first, last):
            keys, weights = (
                starting(all_keys, positions[k]),
                starting(all_weights, origins[2 * k + 1]),
            )
            e, length, result = 0, positions[k + 1] - positions[k], full(0)
            if length < lanes:
                dot = total(result)
            else:
                other = result
                while e + lanes <= length:
                    result, other = (
                        other,
                        result + load(result, weights, e, lanes) * gathered(result, x, keys, e),
                    )
                    e += lanes
                dot = total(result + other)
            for rest in range(lanes - 1):
                if e + rest >= length:
                    break
                dot += weights[e + rest] * x[keys[e + rest]]
            out[origins[2 * k]] = dot

    return kernel

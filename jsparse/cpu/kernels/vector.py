"""Segments of scalars, summed in two steps so that short ones cost no mispredicted branch.

Products are made for a block of entries at once, whatever their segments. Each segment then sums
its stretch of the block with one masked tile, or a few.
"""

from typing import Any

from jsparse.cpu.intrinsics import clamp, place, scratch, starting, unpacker, within
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import add_carries, span
from jsparse.cpu.lanes import are_live, first_of, fold, gathered, total
from jsparse.cpu.tiles import filler, load, store

BLOCK = 2048


def dot(dtype: str, lanes: int, count: int, keyed: int) -> Body:
    """`out[segment] = sum of weights[e] * x[keys[e]]`: SpMV. Without keys, the segments' sums."""
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype, INDEX)
    width, step = lanes * count, 16 if dtype == "float32" else 8
    full, full_step, new_block = (
        filler(dtype, lanes, count),
        filler(dtype, step, 1),
        scratch(dtype, BLOCK + width),
    )

    def kernel(task: Any) -> None:
        positions, keyed_by, weights, tables, out, carries, carried = buffers(task)
        phase, part, parts = place(task)
        if phase:
            add_carries(out, carries, carried, part)
            return
        if keyed:
            keys, x = keyed_by[0], tables[0]
        segment, last, start, high = span(positions, 1, len(weights), part, parts)
        block, zero, sums = new_block(), full(0), full(0)
        while True:
            n = clamp(high - start, 0, BLOCK)
            done = 0
            while done + step <= n:
                terms = load(full_step(0), weights, start + done, step)
                if keyed:
                    if not are_live(keyed_by, (len(x),), start + done, step):
                        break
                    terms *= gathered(terms, x, keys, start + done)
                store(block, done, step, terms)
                done += step
            for k in range(done, n):
                block[k] = weights[start + k]
                if keyed:
                    block[k] = (
                        block[k] * x[keys[start + k]] if within(keys[start + k], len(x)) else 0
                    )
            begin = 0
            while True:
                stop = (
                    clamp(positions[segment + 1], 0, high) if segment < last else high + BLOCK + 1
                ) - start
                end = clamp(stop, begin, n)
                while end - begin > width:
                    sums += load(zero, block, begin, width)
                    begin += width
                sums += first_of(load(zero, block, begin, width), end - begin, zero)
                if stop > n:
                    break
                out[segment] = total(fold(sums, width))
                segment, begin, sums = segment + 1, end, zero
            start += n
            if start >= high:
                break
        carries[part], carried[part] = total(fold(sums, width)), last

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

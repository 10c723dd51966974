"""Reductions within segments."""

import math
from typing import Any

from jsparse.cpu.intrinsics import choose, clamp, place, share, size, unpacker
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import span
from jsparse.cpu.tiles import filler, keep_best, load, store


def spread(dtype: str, step: int, maximum: bool, scalar: bool) -> Body:
    """Gives every slot the sum or the maximum of its segment. Slots in no segment get 0."""
    buffers = unpacker(INDEX, dtype, dtype)

    def kernel(task: Any) -> None:
        positions, values, out = buffers(task)
        phase, part, parts = place(task)
        width = 1 if scalar else size(task, 0)
        slots = len(values) // width
        if step == 2 and phase == 0:
            low, high = share(len(out), part, parts)
            for k in range(low, high):
                out[k] = 0
            return
        first, last, low, high = span(positions, step, slots, part, parts)
        for k in range(low * width if part == 0 else 0):
            out[k] = 0
        for k in range(high * width if part == parts - 1 else len(out), len(out)):
            out[k] = 0
        for segment in range(first, last):
            begin = clamp(positions[step * segment], 0, slots)
            end = clamp(positions[step * segment + 1], begin, slots)
            for k in range(width if begin < end else 0):
                reduced = values[begin * width + k]
                for slot in range(begin + 1, end):
                    value = values[slot * width + k]
                    reduced = (
                        choose(value > reduced, value, reduced) if maximum else reduced + value
                    )
                for slot in range(begin, end):
                    out[slot * width + k] = reduced

    return kernel


def winners(dtype: str, lanes: int, count: int, combine: str, maximum: bool) -> Body:
    """For each row and column of `x`, the first slot with the best combined value, or -1."""
    buffers = unpacker(INDEX, INDEX, dtype, dtype, INDEX)
    full, full_of_slots = filler(dtype, lanes, count), filler(INDEX, lanes, count)
    adds, worst = combine == "add", -math.inf if maximum else math.inf

    def kernel(task: Any) -> None:
        positions, keys, values, x, out = buffers(task)
        _, part, parts = place(task)
        width, tiles = size(task, 0), size(task, 1)
        first, last, _, _ = span(positions, 1, len(keys), part, parts)
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            for row in range(first, last):
                begin = clamp(positions[row], 0, len(keys))
                end = clamp(positions[row + 1], begin, len(keys))
                best, owners = full(worst), full_of_slots(choose(begin < end, begin, -1))
                for e in range(begin, end):
                    start = clamp(keys[e], 0, len(x) // width - 1) * width + offset
                    other = load(best, x, start, stop - offset)
                    candidate = full(values[e]) + other if adds else full(values[e]) * other
                    best, owners = keep_best(best, owners, candidate, e, maximum)
                store(out, row * width + offset, stop - offset, owners)

    return kernel

"""Reductions within segments, handed back to every slot. Slots in no segment get 0."""

import math
from typing import Any

from jsparse.cpu.intrinsics import choose, clamp, place, share, size, unpacker
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import clear, clear_outside, helper, span
from jsparse.cpu.lanes import first_of, largest, load_first, store_first, total
from jsparse.cpu.tiles import exp, filler, load, maximum, store


@helper
def _own_segments(task: Any, positions: Any, step: int, out: Any, width: int) -> tuple[int, int]:
    """The segments that a task does whole, once it has cleared its share of the other slots."""
    phase, part, parts = place(task)
    if step == 2 and phase == 0:
        clear(out, *share(len(out), part, parts))
        return 0, 0
    first, last, low, high = span(positions, step, len(out) // width, part, parts)
    clear_outside(out, low * width, high * width, len(out), part, parts)
    return first, last


def spread(dtype: str, lanes: int, step: int, mode: str) -> Body:
    """The "add", "max" or "softmax" of scalars. A segment that fits one vector takes no branch."""
    buffers, full = unpacker(INDEX, dtype, dtype), filler(dtype, lanes, 1)
    adds, softmax = mode == "add", mode == "softmax"
    identity = 0.0 if adds else -math.inf

    def kernel(task: Any) -> None:
        positions, values, out = buffers(task)
        first, last = _own_segments(task, positions, step, out, 1)
        for segment in range(first, last):
            begin = clamp(positions[step * segment], 0, len(values))
            end = clamp(positions[step * segment + 1], begin, len(values))
            whole = (end - begin - (begin < end)) // lanes  # Vectors before the last, masked one.
            rest = begin + whole * lanes
            tail = first_of(
                load_first(full(0), values, rest, end - rest), end - rest, full(identity)
            )
            reduced = tail
            for k in range(whole):
                x = load(tail, values, begin + k * lanes, lanes)
                reduced = reduced + x if adds else maximum(reduced, x)
            found = total(reduced) if adds else largest(reduced)
            if softmax:
                shift = full(choose(found == identity, 0, -found))
                tail = exp(tail + shift)
                reduced = tail
                for k in range(whole):
                    x = exp(load(tail, values, begin + k * lanes, lanes) + shift)
                    store(out, begin + k * lanes, lanes, x)
                    reduced += x
                found = total(reduced)
                found = choose(found == 0, found, 1 / found)
            for k in range(whole):
                x = load(tail, out, begin + k * lanes, lanes) if softmax else full(1)
                store(out, begin + k * lanes, lanes, x * full(found))
            store_first(out, rest, end - rest, tail * full(found) if softmax else full(found))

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
                reduced = full(0.0 if adds else -math.inf)
                for slot in range(begin, end):
                    x = load(reduced, values, slot * width + offset, stop - offset)
                    reduced = reduced + x if adds else maximum(reduced, x)
                for slot in range(begin, end):
                    store(out, slot * width + offset, stop - offset, reduced)

    return kernel

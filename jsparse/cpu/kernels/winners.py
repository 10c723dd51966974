"""Max and min aggregation."""

import math
from typing import Any

from jsparse.cpu.intrinsics import choose, clamp, place, share, size, unpacker, within
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import clear, span
from jsparse.cpu.tiles import filler, keep_best, load, store

LINE = 16  # Columns that share a cache line, and so go to one part.


def search(dtype: str, lanes: int, count: int, combine: str, maximum: bool) -> Body:
    """For each row and column of `x`: the best combined value or 0, and its first slot or -1."""
    buffers = unpacker(INDEX, INDEX, dtype, dtype, dtype, INDEX)
    full, full_of_slots = filler(dtype, lanes, count), filler(INDEX, lanes, count)
    adds, worst = combine == "add", -math.inf if maximum else math.inf

    def kernel(task: Any) -> None:
        positions, keys, values, x, out, slots = buffers(task)
        _, part, parts = place(task)
        width, tiles = size(task, 0), size(task, 1)
        first, last, _, _ = span(positions, 1, len(keys), part, parts)
        last_key = len(x) // width - 1
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            for row in range(first, last):
                begin = clamp(positions[row], 0, len(keys))
                end = clamp(positions[row + 1], begin, len(keys))
                best, owners = (
                    full(worst if begin < end else 0),
                    full_of_slots(choose(begin < end, begin, -1)),
                )
                for e in range(begin, end):
                    other = load(
                        best, x, clamp(keys[e], 0, last_key) * width + offset, stop - offset
                    )
                    candidate = full(values[e]) + other if adds else full(values[e]) * other
                    best, owners = keep_best(best, owners, candidate, e, maximum)
                store(out, row * width + offset, stop - offset, best)
                store(slots, row * width + offset, stop - offset, owners)

    return kernel


def picked(dtype: str, first: int, second: int) -> Body:
    """Over each winner's places in values, `x` and result: the product of two onto the third.

    Parts take rows, or columns when they add to `x`, so that no two write one place.
    """
    buffers = unpacker(INDEX, INDEX, dtype, dtype, dtype)
    third = 3 - first - second

    def kernel(task: Any) -> None:
        slots, keys, a, b, out = buffers(task)
        phase, part, parts = place(task)
        if phase == 0:
            clear(out, *share(len(out), part, parts))
            return
        width, x_rows = size(task, 0), size(task, 1)
        top, bottom, left, right = 0, len(slots) // width, 0, width
        if third == 1:
            left, right = share((width + LINE - 1) // LINE, part, parts)
            left, right = left * LINE, clamp(right * LINE, 0, width)
        else:
            top, bottom = share(bottom, part, parts)
        for row in range(top, bottom):
            for k in range(left, right):
                e = slots[row * width + k]
                if within(e, len(keys)) and within(keys[e], x_rows):
                    places = (e, keys[e] * width + k, row * width + k)
                    out[places[third]] += a[places[first]] * b[places[second]]

    return kernel

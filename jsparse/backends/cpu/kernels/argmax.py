"""Max and min aggregation."""

import math
from typing import Any

from jsparse.backends.cpu.intrinsics.argmax import compete, outcome, won_by
from jsparse.backends.cpu.intrinsics.lanes import fold, total
from jsparse.backends.cpu.intrinsics.scalars import INT32_MAX, choose, clamp, share, within
from jsparse.backends.cpu.intrinsics.tiles import filler, load, prefetch, store
from jsparse.backends.cpu.intrinsics.views import give_up, place, size, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.segments import check_ends, clear, span
from jsparse.backends.cpu.runtime.machine import entries_ahead

VALUES, DENSE, RESULT = range(3)


def search(dtype: str, lanes: int, count: int, combine: str, maximum: bool, far: bool) -> Body:
    """For each row and column of `x`: the best combined value or 0, and its first slot or -1."""
    buffers = unpacker(INDEX, INDEX, dtype, dtype, dtype, INDEX)
    full, full_of_slots = filler(dtype, lanes, count), filler(INDEX, lanes, count)
    lead = entries_ahead(dtype, lanes, count)
    adds, worst = combine == "add", -math.inf if maximum else math.inf

    def kernel(task: Any) -> None:
        positions, keys, values, x, out, slots = buffers(task)
        _, part, parts = place(task)
        width, tiles = size(task, 0), size(task, 1)
        first, last, _, _ = span(positions, 1, len(keys), part, parts)
        check_ends(task, positions, 1, len(keys), True)
        x_rows = len(x) // width
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            for row in range(first, last):
                begin = clamp(positions[row], 0, len(keys))
                end = clamp(positions[row + 1], begin, len(keys))
                first_owners = full_of_slots(choose(begin < end, begin, -1))
                state = full(worst if begin < end else 0), first_owners, full_of_slots(INT32_MAX)
                for e in range(begin, end):
                    if far:
                        ahead = keys[clamp(e + lead, 0, len(keys) - 1)]
                        prefetch(full(0), x, ahead * width + offset)
                    if not within(keys[e], x_rows):
                        give_up(task)
                        continue
                    other = load(full(0), x, keys[e] * width + offset, stop - offset)
                    candidate = full(values[e]) + other if adds else full(values[e]) * other
                    state = compete(state, candidate, e, maximum)
                best, owners = outcome(state)
                store(out, row * width + offset, stop - offset, best)
                store(slots, row * width + offset, stop - offset, owners)

    return kernel


def picked(dtype: str, lanes: int, count: int, first: int, second: int) -> Body:
    """Over each winner's places in values, `x` and result: the product of two onto the third.

    A long segment goes through its winners, and a short one through its entries, masking what they
    did not win. Parts take segments, or stripes of `x` if they add to it: none shares a place.
    """
    buffers = unpacker(INDEX, INDEX, INDEX, dtype, dtype, dtype)
    full, full_of_slots = filler(dtype, lanes, count), filler(INDEX, lanes, count)
    third, steps = 3 - first - second, count + 2

    def kernel(task: Any) -> None:
        positions, slots, keys, a, b, out = buffers(task)
        phase, part, parts = place(task)
        width, x_rows, tiles = size(task, 0), size(task, 1), size(task, 2)
        check_ends(task, positions, 1, len(keys), True)
        top, bottom, low, high = 0, len(positions) - 1, 0, x_rows
        if third == DENSE:
            low, high = share(x_rows, part, parts)
            clear(out, low * width, high * width)
        elif phase == 0:
            clear(out, *share(len(out), part, parts))
            return
        else:
            top, bottom, _, _ = span(positions, 1, len(keys), part, parts)
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            for row in range(top, bottom):
                begin = clamp(positions[row], 0, len(keys))
                end = clamp(positions[row + 1], begin, len(keys))
                if (end - begin) * steps > 2 * (stop - offset):
                    for k in range(offset, stop):
                        e = slots[row * width + k]
                        if within(e, len(keys)) and within(keys[e] - low, high - low):
                            at = (e, keys[e] * width + k, row * width + k)
                            out[at[third]] += a[at[first]] * b[at[second]]
                    continue
                for e in range(begin, end):
                    if not within(keys[e] - low, high - low):
                        continue
                    at = (e, keys[e] * width + offset, row * width + offset)

                    def read(view: Any, role: int) -> Any:
                        if role == VALUES:
                            return full(view[e])
                        return load(full(0), view, at[role], stop - offset)

                    owners = load(full_of_slots(0), slots, at[RESULT], stop - offset)
                    terms = won_by(e, owners, read(a, first) * read(b, second))
                    if third == VALUES:
                        out[e] += total(fold(terms, stop - offset))
                    else:
                        store(out, at[third], stop - offset, read(out, third) + terms)

    return kernel

"""Positions to segment ids, and back."""

from typing import Any

from jsparse.cpu.intrinsics import clamp, place, unpacker, within
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import next_group, span
from jsparse.cpu.lanes import store_first
from jsparse.cpu.runs import owners
from jsparse.cpu.tiles import filler


def expand(loose: bool, lanes: int) -> Body:
    """`ids[slot]` is the segment that holds the slot, or -1."""
    buffers, full = unpacker(INDEX, INDEX), filler(INDEX, lanes, 1)

    def scattered(task: Any) -> None:
        positions, ids = buffers(task)
        for slot in range(len(ids)):
            ids[slot] = -1
        for segment in range(len(positions) // 2):
            begin = clamp(positions[2 * segment], 0, len(ids))
            for slot in range(begin, clamp(positions[2 * segment + 1], begin, len(ids))):
                ids[slot] = segment

    def contiguous(task: Any) -> None:
        positions, ids = buffers(task)
        _, part, parts = place(task)
        first, last, low, high = span(positions, 1, len(ids), part, parts)
        segment, stop = first, low
        while segment <= last:
            n, start, stop, ends = next_group(
                full(0), positions, 1, segment, last - segment, stop, high
            )
            for slot in range(start, stop, lanes):
                store_first(ids, slot, stop - slot, full(segment) + owners(ends, slot - start))
            segment += n
        for slot in range(low if part == 0 else 0):
            ids[slot] = -1
        for slot in range(high if part == parts - 1 else len(ids), len(ids)):
            ids[slot] = -1

    return scattered if loose else contiguous


def add_up(dtype: str) -> Body:
    """`sums[k]` is the sum of the first `k` counts."""
    buffers = unpacker(dtype, INDEX)

    def kernel(task: Any) -> None:
        counts, sums = buffers(task)
        sums[0] = total = 0
        for k in range(len(counts)):
            sums[k + 1] = total = total + counts[k]

    return kernel


def tally(in_order: bool) -> Body:
    """`positions[s]` is how many ids lie in `0 .. s - 1`.

    Ids in order only note where each run ends, so that no step waits for the one before.
    """
    buffers = unpacker(INDEX, INDEX)

    def kernel(task: Any) -> None:
        ids, positions = buffers(task)
        for segment in range(len(positions)):
            positions[segment] = 0
        for slot in range(len(ids)):
            if within(ids[slot], len(positions) - 1):
                positions[ids[slot] + 1] = slot + 1 if in_order else positions[ids[slot] + 1] + 1
        count = 0
        for segment in range(len(positions)):
            count = (
                clamp(positions[segment], count, len(ids))
                if in_order
                else count + positions[segment]
            )
            positions[segment] = count

    return kernel

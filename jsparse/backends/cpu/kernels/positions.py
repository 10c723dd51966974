"""Positions from counts, and segment ids from positions."""

from typing import Any

from jsparse.backends.cpu.intrinsics.lanes import store_first
from jsparse.backends.cpu.intrinsics.runs import owners
from jsparse.backends.cpu.intrinsics.scalars import clamp
from jsparse.backends.cpu.intrinsics.tiles import filler
from jsparse.backends.cpu.intrinsics.views import place, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.segments import next_group, span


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

"""Finding indices out of range, and what a failed check does to a buffer."""

import math
from typing import Any

from jsparse.backends.cpu.intrinsics.lanes import are_live
from jsparse.backends.cpu.intrinsics.scalars import clamp, share, within
from jsparse.backends.cpu.intrinsics.views import place, size, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.segments import clear, helper


@helper
def reaches(keys: Any, low: int, high: int, bound: int) -> bool:
    """Whether a key in the slots `low .. high` lies outside `0 .. bound - 1`."""
    while low + 64 <= high and are_live((keys,), (bound,), low, 64):
        low += 64
    while low + 16 <= high and are_live((keys,), (bound,), low, 16):
        low += 16
    while low < high and within(keys[low], bound):
        low += 1
    return low < high


def any_outside() -> Body:
    """For each part, whether its share of the first `count` keys `reaches` the bound."""
    buffers = unpacker(INDEX, INDEX, INDEX)

    def kernel(task: Any) -> None:
        keys, count, found = buffers(task)
        _, part, parts = place(task)
        low, high = share(clamp(count[0], 0, len(keys)), part, parts)
        clear(found, part, len(found) if part == parts - 1 else part)
        found[part] = reaches(keys, low, high, size(task, 0))

    return kernel


def spoil(dtype: str) -> Body:
    """If the flag is set: in place, -1 as the first index, or NaN as every value."""
    buffers, is_index = unpacker("uint8", dtype, dtype), dtype == INDEX

    def kernel(task: Any) -> None:
        flag, _, buffer = buffers(task)
        if flag[0]:
            for k in range(1 if is_index else len(buffer)):
                buffer[k] = -1 if is_index else math.nan

    return kernel

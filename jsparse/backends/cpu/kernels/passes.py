"""The passes of a contraction over its segments: one for each head, tile and band of keys."""

from typing import Any

from jsparse.backends.cpu.intrinsics.lanes import (
    count_below,
)
from jsparse.backends.cpu.intrinsics.scalars import clamp, share
from jsparse.backends.cpu.intrinsics.tiles import prefetch
from jsparse.backends.cpu.intrinsics.views import give_up, size
from jsparse.backends.cpu.kernels.segments import helper
from jsparse.backends.cpu.runtime.machine import VISIT

SLOTS, HEADS, WIDTH, TILES, SWEEPS, BAND, COPIES, EXACT, FROM_ZERO = range(9)  # The run-time sizes.


@helper
def extent(task: Any) -> tuple[int, int, int]:
    """The slots, the elements of a row, and how many passes there are over the segments."""
    heads = size(task, HEADS)
    return (
        size(task, SLOTS),
        heads * size(task, WIDTH),
        heads * size(task, TILES) * size(task, SWEEPS),
    )


@helper
def leave_out(task: Any) -> None:
    """For a key out of range: gives up, unless such keys stand for entries to be left out."""
    if size(task, EXACT):
        give_up(task)


@helper
def pass_of(task: Any, number: int) -> tuple[int, int, int, int, int]:
    """A pass's head, its tile with that one's offset in a row and columns, and its sweep."""
    width, tiles, piece = size(task, WIDTH), size(task, TILES), number // size(task, SWEEPS)
    head, tile = piece // tiles, piece % tiles
    low, high = share(width, tile, tiles)
    return head, tile, head * width + low, high - low, number % size(task, SWEEPS)


@helper
def visit(task: Any, keys: Any, cursor: Any, sweep: int, begin: int, end: int) -> tuple[int, int]:
    """The slots of a segment that a sweep takes. The last takes all that is left, sorted or not."""
    begin = cursor[0] if sweep else begin
    stop = begin
    while sweep + 1 < size(task, SWEEPS) and stop < end and stop + VISIT <= len(keys):
        count = count_below(keys, stop, (sweep + 1) * size(task, BAND))
        stop += count & -4  # Whole groups.
        if count < VISIT:
            end = clamp(stop, begin, end)
    cursor[0] = end
    return begin, end


@helper
def fetch_band(task: Any, like: Any, table: Any, sweep: int) -> None:
    """Asks for a sweep's rows in order, which memory serves faster than their random first uses."""
    for row in range(sweep * size(task, BAND), (sweep + 1) * size(task, BAND)):
        prefetch(like, table, row * size(task, WIDTH))

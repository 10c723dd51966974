"""Dividing a list of segments among tasks."""

from typing import Any

from numba.extending import register_jitable

from jsparse.backends.cpu.intrinsics.runs import ends_of, lanes_of
from jsparse.backends.cpu.intrinsics.scalars import clamp, share, within
from jsparse.backends.cpu.intrinsics.views import give_up

helper = register_jitable(error_model="numpy", _nrt=False, forceinline=True)


@helper
def check_ends(task: Any, positions: Any, step: int, slots: int, from_zero: int) -> None:
    """Gives up if the first position is a mark, or the positions do not fit the slots."""
    if len(positions) and positions[0] < 0:
        give_up(task)
    if step == 1 and not within(positions[len(positions) - 1], slots + 1):
        give_up(task)
    if step == 1 and from_zero and positions[0]:
        give_up(task)


@helper
def boundary(positions: Any, slots: int, part: int, parts: int) -> tuple[int, int]:
    """The (segment, slot) at which a part begins, if all get as many segments plus entries."""
    segments = len(positions) - 1
    first = clamp(positions[0], 0, slots)
    last = clamp(positions[segments], first, slots)
    target = first + (last - first + segments) * part // parts
    low, high = 0, segments
    while low < high:
        middle = (low + high) >> 1
        if clamp(positions[middle + 1], first, last) + middle < target:
            low = middle + 1
        else:
            high = middle
    return low, clamp(target - low, first, last)


@helper
def span(positions: Any, step: int, slots: int, part: int, parts: int) -> tuple[int, int, int, int]:
    """A part's segments `first .. last` and slots `low .. high`. It may begin `last` too."""
    if step == 2:
        first, last = share(len(positions) // 2, part, parts)
        return first, last, 0, slots
    first, low = boundary(positions, slots, part, parts)
    last, high = boundary(positions, slots, part + 1, parts)
    return first, last, low, high


@helper
def stop_of(positions: Any, step: int, last: int) -> int:
    """One past the segments of a `span`, the one that it only begins included."""
    return last + (step == 1 and last < len(positions) - 1)


@helper
def slots_of(
    positions: Any, step: int, segment: int, low: int, high: int, joined: bool
) -> tuple[int, int]:
    """A segment's share of the slots `low .. high`; all of them, if the segments are `joined`."""
    if joined:
        return low, high
    begin = clamp(positions[step * segment], low, high)
    return begin, clamp(positions[step * segment + 1], begin, high)


@helper
def next_group(
    like: Any, positions: Any, step: int, segment: int, left: int, start: int, high: int
) -> tuple[int, int, int, Any]:
    """Up to a vector of the `left` segments from `segment` on: their count, slots and `ends`.

    Adjacent segments begin at `start`; loose ones go one at a time. With none left, there is the
    beginning of one, up to `high`.
    """
    count = clamp(left, 1, lanes_of(like)) if step == 1 else 1
    if step == 2:
        start = clamp(positions[2 * segment], 0, high)
    stop = clamp(positions[step * segment + count], start, high) if left else high
    return count, start, stop, ends_of(like, positions, segment, count, start, stop)


@helper
def add_carries(out: Any, carries: Any, carried: Any, part: int) -> None:
    """Adds, in a fixed order, the sums of the segments that parts began and did not finish."""
    stride = len(carries) // len(carried)
    for other in range(len(carried) if part == 0 else 0):
        for k in range(stride if carried[other] * stride < len(out) else 0):
            out[carried[other] * stride + k] += carries[other * stride + k]


@helper
def clear(view: Any, low: int, high: int) -> None:
    """`view[low:high] = 0`."""
    for k in range(low, high):
        view[k] = 0


@helper
def clear_outside(view: Any, low: int, high: int, slots: int, part: int, parts: int) -> None:
    """Clears the slots before the first part's `low` and after the last part's `high`."""
    clear(view, 0, low if part == 0 else 0)
    clear(view, high if part == parts - 1 else slots, slots)

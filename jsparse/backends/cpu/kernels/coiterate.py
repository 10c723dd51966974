"""Merging two sorted streams, with no branch on the data in the inner loop."""

from typing import Any

from jsparse.backends.cpu.intrinsics.scalars import choose, clamp
from jsparse.backends.cpu.intrinsics.views import items, move, place, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.segments import helper

START, COUNT, FIRST_SEGMENT = range(3)  # What each part reports.


@helper
def _compare(a: Any, b: Any) -> tuple[bool, bool]:
    """`a <= b` and `b <= a`, for tuples of keys."""
    at_most, at_least = True, True
    for k in range(len(a)):
        x, y = a[len(a) - 1 - k], b[len(a) - 1 - k]
        at_most, at_least = (x < y) | ((x == y) & at_most), (y < x) | ((x == y) & at_least)
    return at_most, at_least


@helper
def _cut(
    a_positions: Any, a: Any, b_positions: Any, b: Any, part: int, parts: int
) -> tuple[int, int, int]:
    """The segment, and the slots of both streams, at which a part begins. No key is cut in two."""
    segments, a_slots, b_slots = len(a_positions) - 1, len(a[0]), len(b[0])
    a_end, b_end = (
        clamp(a_positions[segments], 0, a_slots),
        clamp(b_positions[segments], 0, b_slots),
    )
    if part == 0 or part == parts or segments == 0:
        return choose(part == 0, (0, 0, 0), (segments, a_end, b_end))
    target = (a_end + b_end + segments) * part // parts
    low, high = 0, segments - 1
    while low < high:
        middle = (low + high) >> 1
        if a_positions[middle + 1] + b_positions[middle + 1] + middle < target:
            low = middle + 1
        else:
            high = middle
    i, j = clamp(a_positions[low], 0, a_end), clamp(b_positions[low], 0, b_end)
    a_end, b_end = clamp(a_positions[low + 1], i, a_end), clamp(b_positions[low + 1], j, b_end)
    diagonal = clamp(target - low, i + j, a_end + b_end)  # Merge path: i + j is fixed.
    i, high, first = clamp(diagonal - b_end, i, a_end), clamp(diagonal - j, i, a_end), i
    while i < high:
        middle = (i + high) >> 1
        if _compare(items(a, middle), items(b, diagonal - middle - 1))[0]:
            i = middle + 1
        else:
            high = middle
    j = diagonal - i
    return low, i, j + (i > first and j < b_end and _compare(items(a, i - 1), items(b, j))[1])


def merge(operation: str, union: bool, n_keys: int, dtype: str) -> Body:
    """Each part merges into the room that its inputs bound (phase 0); the gaps are then closed (1).

    `operation` is an arithmetic one on the values, or "slots" for where each entry came from.
    """
    slots_only, multiply, subtract = (
        operation == "slots",
        operation == "multiply",
        operation == "subtract",
    )
    keys, n_cargo = [INDEX] * n_keys, 1 + slots_only
    buffers = unpacker(
        INDEX,
        keys,
        INDEX,
        keys,
        [dtype] * 2 * (not slots_only),
        INDEX,
        keys,
        [dtype] * n_cargo,
        INDEX,
    )

    def kernel(task: Any) -> None:
        a_positions, a, b_positions, b, values, positions, merged, cargo, reports = buffers(task)
        phase, part, parts = place(task)
        segments, slots = len(positions) - 1, len(merged[0])
        if phase:
            out = 0
            for other in range(parts if part == 0 else 0):
                start = reports[3 * other + START]
                count = clamp(reports[3 * other + COUNT], 0, slots - out)
                if count > 0 and start != out:
                    for k in range(n_keys):
                        move(merged[k], out, start, count)
                    for k in range(n_cargo):
                        move(cargo[k], out, start, count)
                last = reports[3 * other + 3 + FIRST_SEGMENT] if other + 1 < parts else segments
                for segment in range(
                    reports[3 * other + FIRST_SEGMENT], last if start != out else 0
                ):
                    positions[segment + 1] += out - start
                out += count
            if part == 0:
                positions[0] = 0
                for k in range(n_keys):
                    for slot in range(out, slots):
                        merged[k][slot] = 0
                for k in range(n_cargo):
                    for slot in range(out, slots):
                        cargo[k][slot] = -1 if slots_only else 0
            return

        first, i, j = _cut(a_positions, a, b_positions, b, part, parts)
        last, a_stop, b_stop = _cut(a_positions, a, b_positions, b, part + 1, parts)
        start = i + j if union else choose(len(a[0]) == slots, i, j)
        out = start
        for segment in range(first, clamp(last + 1, 0, segments)):
            a_end, b_end = (
                clamp(a_positions[segment + 1], i, a_stop),
                clamp(b_positions[segment + 1], j, b_stop),
            )
            if (i < a_end) & (j < b_end):
                a_keys, b_keys = items(a, i), items(b, j)
            while (i < a_end) & (j < b_end):
                # The next keys are read before it is known which are needed, so none is waited for.
                a_next = items(a, i + (i + 1 < len(a[0])))
                b_next = items(b, j + (j + 1 < len(b[0])))
                from_a, from_b = _compare(a_keys, b_keys)
                for k in range(n_keys):
                    merged[k][out] = choose(from_a, a_keys[k], b_keys[k]) if union else a_keys[k]
                a_keys, b_keys = choose(from_a, a_next, a_keys), choose(from_b, b_next, b_keys)
                if slots_only:
                    cargo[0][out], cargo[1][out] = choose(from_a, i, -1), choose(from_b, j, -1)
                elif multiply:
                    cargo[0][out] = values[0][i] * values[1][j]
                else:
                    x, y = choose(from_a, values[0][i], 0), choose(from_b, values[1][j], 0)
                    cargo[0][out] = x - y if subtract else x + y
                out += True if union else from_a & from_b
                i += from_a
                j += from_b
            while union and (i < a_end) | (j < b_end):
                from_a = i < a_end
                slot = choose(from_a, i, j)
                for k in range(n_keys):
                    merged[k][out] = choose(from_a, a[k], b[k])[slot]
                if slots_only:
                    cargo[0][out], cargo[1][out] = choose(from_a, i, -1), choose(from_a, -1, j)
                else:
                    x = choose(from_a, values[0], values[1])[slot]
                    cargo[0][out] = choose(from_a, x, -x) if subtract else x
                out += 1
                i += from_a
                j += not from_a
            i, j = a_end, b_end
            if segment < last:
                positions[segment + 1] = out
        reports[3 * part + START], reports[3 * part + COUNT] = start, out - start
        reports[3 * part + FIRST_SEGMENT] = first

    return kernel

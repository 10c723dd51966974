"""Gustavson's row-by-row product of CSR matrices. Each part has a workspace as wide as a row.

Sums are kept in float64, so that long ones do not drift.
"""

from typing import Any

from jsparse.backends.cpu.intrinsics.lanes import are_live, first_of, ranks, store_first
from jsparse.backends.cpu.intrinsics.scalars import (
    INT32_MAX,
    choose,
    clamp,
    count_bits,
    lowest_bit,
    share,
    within,
)
from jsparse.backends.cpu.intrinsics.tiles import filler, load, prefetch, store
from jsparse.backends.cpu.intrinsics.views import (
    as_doubles,
    place,
    scratch,
    size,
    starting,
    unpacker,
)
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.segments import clear, helper, span

FEW = 16  # Products of a row that are ranked in one vector.
SHORT = 8  # So few words are sorted by counting, for each, the smaller ones.
BLOCKS_PER_PART = 64  # The cost of a row is unknown, so parts take blocks of rows in turn.


@helper
def _compress(
    positions: Any, keys: Any, columns: int, ends: Any, packed: Any, part: int, parts: int
) -> None:
    """Rewrites each row as pairs: a word of 32 columns, and the bits of those that it has."""
    first, last, _, _ = span(positions, 1, len(keys), part, parts)
    for row in range(first, last):
        begin = clamp(positions[row], 0, len(keys))
        out, word, bits = begin - 1, -1, 0
        for f in range(begin, clamp(positions[row + 1], begin, len(keys))):
            if within(keys[f], columns):
                fresh, word = keys[f] >> 5 != word, keys[f] >> 5
                out, bits = out + fresh, choose(fresh, 0, bits) | 1 << (keys[f] & 31)
                packed[2 * out], packed[2 * out + 1] = word, bits
        ends[row] = out + 1


@helper
def _sort(listed: Any, n: int, summary: Any) -> None:
    """Sorts `n` distinct words' numbers. `summary` is a clear bitmap, and is left so."""
    if n <= SHORT:
        for k in range(SHORT):
            listed[SHORT + k] = choose(k < n, listed[k], INT32_MAX)
        for k in range(SHORT):
            rank = 0
            for other in range(SHORT):
                rank += listed[SHORT + other] < listed[SHORT + k]
            listed[rank] = listed[SHORT + k]
        return
    low, high = INT32_MAX, 0
    for k in range(n):
        summary[listed[k] >> 5] |= 1 << (listed[k] & 31)
        low, high = clamp(listed[k], 0, low), clamp(listed[k], high, INT32_MAX)
    n = 0
    for top in range(low >> 5, (high >> 5) + 1):
        marks, summary[top] = summary[top], 0
        while marks:
            listed[n] = (top << 5) + lowest_bit(marks)
            marks &= marks - 1
            n += 1


def multiply(dtype: str, valued: bool) -> Body:
    """Compresses `b` (phase 0), counts each row's columns (1), sums the counts (2), and fills (3).

    A row's pattern is gathered in a bitmap, a word at a time, which also yields it sorted. A row of
    few products ranks their columns in one vector instead, which takes no branch.
    """
    pair = [dtype] * 2 * valued
    buffers = unpacker(*[INDEX] * 4, pair, *[INDEX] * 3, "uint32", "uint32", pair)
    full, indices, lines = filler(dtype, FEW, 1), filler(INDEX, FEW, 1), filler(INDEX, 16, 3)
    new_indices, new_terms = scratch(INDEX, 2 * FEW), scratch(dtype, 2 * FEW)

    def kernel(task: Any) -> None:
        views = buffers(task)
        a_positions, a, b_positions, b, values = views[:5]
        positions, found, ends, packed, workspace, floats = views[5:]
        phase, part, parts = place(task)
        rows, columns, capacity = len(positions) - 1, size(task, 0), len(found)
        words = columns // 32 + 1
        bitmap = starting(workspace, part * (len(workspace) // parts))
        summary, listed = starting(bitmap, words), starting(bitmap, words + words // 32 + 1)
        if valued:
            doubles = as_doubles(floats[1])
            sums = starting(doubles, part * (len(doubles) // parts))
        if phase == 0:
            _compress(b_positions, b, columns, ends, packed, part, parts)
            clear(bitmap, 0, len(workspace) // parts)
            return
        if phase == 2:
            total = 0
            for row in range(rows + 1 if part == 0 else 0):
                total += positions[row] if row else 0
                positions[row] = clamp(total, 0, INT32_MAX)
            return
        if phase == 3:
            low, high = share(capacity - clamp(positions[rows], 0, capacity), part, parts)
            clear(found, capacity - high, capacity - low)
            if valued:
                clear(floats[0], capacity - high, capacity - low)
                clear(sums, 0, columns)
        few, places, terms = new_indices(), new_indices(), new_terms()

        def by_ranks(row: int, begin: int, end: int) -> bool:
            """Does the row, unless it has `FEW` products or more, or anything is amiss."""
            n = 0
            for e in range(begin, end):
                if not within(a[e], len(b_positions) - 1):
                    return False
                low = b_positions[a[e]]
                length = b_positions[a[e] + 1] - low
                if not (within(length, FEW - n) and 0 <= low <= len(b) - FEW):
                    return False
                if not are_live((b,), (columns,), low, FEW):
                    return False
                store(few, n, FEW, load(indices(0), b, low, FEW))
                if valued and phase == 3:
                    store(terms, n, FEW, full(values[0][e]) * load(full(0), values[1], low, FEW))
                n += length
            store(
                places, 0, FEW, ranks(first_of(load(indices(0), few, 0, FEW), n, indices(columns)))
            )
            count = places[FEW - 1]  # The last lane is beyond all columns.
            if phase == 1:
                positions[row + 1] = count
                return True
            slot = positions[row]
            if slot + count > capacity:
                return False
            if valued:
                store_first(floats[0], slot, count, full(0))
            for k in range(n):
                found[slot + places[k]] = few[k]
                if valued:
                    floats[0][slot + places[k]] += terms[k]
            return True

        def by_bitmap(row: int, begin: int, end: int) -> None:
            n = 0
            for e in range(begin, end):
                if not within(a[e], len(b_positions) - 1):
                    continue
                ahead = b_positions[clamp(a[clamp(e + 2, e, end - 1)], 0, len(b_positions) - 1)]
                prefetch(lines(0), packed, 2 * ahead)
                low = clamp(b_positions[a[e]], 0, len(b))
                for f in range(low, ends[a[e]]):
                    word = packed[2 * f]
                    listed[n] = word
                    n += bitmap[word] == 0
                    bitmap[word] |= packed[2 * f + 1]
                if valued and phase == 3:
                    prefetch(lines(0), b, ahead)
                    prefetch(lines(0), values[1], ahead)
                    scale = values[0][e]
                    for f in range(low, clamp(b_positions[a[e] + 1], low, len(b))):
                        if within(b[f], columns):
                            sums[b[f]] += scale * values[1][f]
            if phase == 1:
                count = 0
                for k in range(n):
                    count, bitmap[listed[k]] = count + count_bits(bitmap[listed[k]]), 0
                positions[row + 1] = count
                return
            _sort(listed, n, summary)
            slot = positions[row]
            for k in range(n):
                word = listed[k]
                members, bitmap[word] = bitmap[word], 0
                while members and slot < capacity:
                    column = (word << 5) + lowest_bit(members)
                    found[slot] = column
                    if valued:
                        floats[0][slot], sums[column] = sums[column], 0
                    members &= members - 1
                    slot += 1

        for block in range(BLOCKS_PER_PART):
            first, last = share(rows, block * parts + part, BLOCKS_PER_PART * parts)
            for row in range(first, last):
                begin = clamp(a_positions[row], 0, len(a))
                end = clamp(a_positions[row + 1], begin, len(a))
                if not by_ranks(row, begin, end):
                    by_bitmap(row, begin, end)

    return kernel


def masked(dtype: str, first: int, second: int) -> Body:
    """Over the slots of `a[i, k], b[k, j], c[i, j]`: two values' product onto the third."""
    buffers = unpacker(*[INDEX] * 6, dtype, dtype, dtype, INDEX, dtype)
    third = 3 - first - second

    def kernel(task: Any) -> None:
        a_positions, a, b_positions, b, c_positions, c, x, y, result, slot_of, spare = buffers(task)
        out = as_doubles(spare)
        phase, part, parts = place(task)
        rows, columns = len(a_positions) - 1, len(slot_of) // parts
        own = part * columns
        if phase == 0:
            clear(out, *share(len(out), part, parts))
            for column in range(own, own + columns):
                slot_of[column] = -1
            return
        if phase == 2:
            low, high = share(len(out), part, parts)
            for slot in range(low, high):
                result[slot] = out[slot]
            return
        for block in range(BLOCKS_PER_PART):
            top, bottom = share(rows, block * parts + part, BLOCKS_PER_PART * parts)
            for row in range(top, bottom):
                start = clamp(c_positions[row], 0, len(c))
                count = clamp(c_positions[row + 1], start, len(c)) - start
                for g in range(start, start + count):
                    if within(c[g], columns):
                        slot_of[own + c[g]] = g
                begin = clamp(a_positions[row], 0, len(a))
                for e in range(begin, clamp(a_positions[row + 1], begin, len(a)) if count else 0):
                    if within(a[e], len(b_positions) - 1):
                        low = clamp(b_positions[a[e]], 0, len(b))
                        for f in range(low, clamp(b_positions[a[e] + 1], low, len(b))):
                            # What earlier rows left in the workspace lies outside this row's slots.
                            if within(b[f], columns) and within(slot_of[own + b[f]] - start, count):
                                slots = (e, f, slot_of[own + b[f]])
                                out[slots[third]] += x[slots[first]] * y[slots[second]]

    return kernel

"""Gustavson's row-by-row product of CSR matrices. Each part has a workspace as wide as a row."""

from typing import Any

from jsparse.cpu.intrinsics import clamp, lowest_bit, place, share, size, unpacker, within
from jsparse.cpu.kernels import INDEX, Body

INT32_MAX = 2**31 - 1
SHORT = 16  # Rows this short are sorted by counting, for each column, the smaller ones.
BLOCKS_PER_PART = 64  # The cost of a row is unknown, so parts take blocks of rows in turn.


def multiply(dtype: str, valued: bool) -> Body:
    """Counts each row's columns (phase 0), sums the counts (1), and writes the rows sorted (2)."""
    pair = [dtype] * 2 * valued
    buffers = unpacker(*[INDEX] * 4, pair, *[INDEX] * 4, "uint32", pair)

    def kernel(task: Any) -> None:
        a_positions, a, b_positions, b, values, positions, found, seen, listed, bits, floats = (
            buffers(task)
        )
        phase, part, parts = place(task)
        rows, columns, capacity = len(positions) - 1, size(task, 0), len(found)
        if phase == 1:
            total = 0
            for row in range(rows + 1 if part == 0 else 0):
                total += positions[row] if row else 0
                positions[row] = clamp(total, 0, INT32_MAX)
            return
        own = part * (len(seen) // parts)
        # A bit for each column, and a summary bit for each word of those.
        words, end_of_bits = share(len(bits), part, parts)
        summary = words + (columns >> 5) + 1
        for column in range(own, own + columns):
            seen[column] = -1
        if phase:
            for word in range(words, end_of_bits):
                bits[word] = 0
            low, high = share(capacity - clamp(positions[rows], 0, capacity), part, parts)
            for slot in range(capacity - high, capacity - low):
                found[slot] = 0
            if valued:
                for column in range(own, own + columns):
                    floats[1][column] = 0
                for slot in range(capacity - high, capacity - low):
                    floats[0][slot] = 0

        for block in range(BLOCKS_PER_PART):
            first, last = share(rows, block * parts + part, BLOCKS_PER_PART * parts)
            for row in range(first, last):
                n = 0
                begin = clamp(a_positions[row], 0, len(a))
                for e in range(begin, clamp(a_positions[row + 1], begin, len(a))):
                    if not within(a[e], len(b_positions) - 1):
                        continue
                    low = clamp(b_positions[a[e]], 0, len(b))
                    high = clamp(b_positions[a[e] + 1], low, len(b))
                    if phase == 0:
                        for f in range(low, high):
                            column = b[f]
                            if within(column, columns):
                                n += seen[own + column] != row
                                seen[own + column] = row
                        continue
                    if valued:
                        scale = values[0][e]
                    for f in range(low, high):
                        column = b[f]
                        if within(column, columns):
                            listed[own + n] = column
                            n += seen[own + column] != row
                            seen[own + column] = row
                            if valued:
                                floats[1][own + column] += scale * values[1][f]
                if phase == 0:
                    positions[row + 1] = n
                    continue

                out = positions[row]
                if n <= SHORT:
                    for k in range(SHORT):
                        listed[own + n + k] = INT32_MAX
                    for k in range(n):
                        column, slot = listed[own + k], out
                        for other in range(SHORT):
                            slot += listed[own + other] < column
                        if slot < capacity:
                            found[slot] = column
                else:
                    low, high = columns, 0
                    for k in range(n):
                        column = listed[own + k]
                        bits[words + (column >> 5)] |= 1 << (column & 31)
                        bits[summary + (column >> 10)] |= 1 << (column >> 5 & 31)
                        low, high = clamp(column, 0, low), clamp(column, high, columns)
                    slot = out
                    for top in range(low >> 10, (high >> 10) + 1):
                        marks, bits[summary + top] = bits[summary + top], 0
                        while marks:
                            word = (top << 5) + lowest_bit(marks)
                            marks &= marks - 1
                            members, bits[words + word] = bits[words + word], 0
                            while members:
                                if slot < capacity:
                                    found[slot] = (word << 5) + lowest_bit(members)
                                members &= members - 1
                                slot += 1
                if valued:
                    for slot in range(out, clamp(out + n, 0, capacity)):
                        floats[0][slot], floats[1][own + found[slot]] = (
                            floats[1][own + found[slot]],
                            0,
                        )

    return kernel


def masked(dtype: str, first: int, second: int) -> Body:
    """Over the slots `(e, f, g)` of `a[i, k], b[k, j], c[i, j]`: two values' product onto the third."""
    buffers = unpacker(*[INDEX] * 6, dtype, dtype, dtype, INDEX)
    third = 3 - first - second

    def kernel(task: Any) -> None:
        a_positions, a, b_positions, b, c_positions, c, x, y, out, slot_of = buffers(task)
        phase, part, parts = place(task)
        rows, columns = len(a_positions) - 1, len(slot_of) // parts
        own = part * columns
        if phase == 0:
            low, high = share(len(out), part, parts)
            for slot in range(low, high):
                out[slot] = 0
            for column in range(own, own + columns):
                slot_of[column] = -1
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

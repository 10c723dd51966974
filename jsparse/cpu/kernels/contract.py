"""Contractions over stored entries whose dense operands are rows of one width.

All three run over the same term, `weight[e] * row[segment] * tables[0][keys[0][e]] * ...`, for
each head, and differ in where it goes. An entry with a key out of range is left out. Their
run-time sizes are the slots, the heads, the width, and the tiles into which a row is cut.
"""

from typing import Any

from jsparse.cpu.intrinsics import choose, clamp, place, share, size, unpacker, within
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import span
from jsparse.cpu.tiles import filler, fold, load, prefetch, store, total

SLOTS, HEADS, WIDTH, TILES, EXTRA = range(5)
AHEAD = 8  # Entries between asking for a row and using it.


def gather(
    dtype: str, lanes: int, count: int, step: int, weighted: bool, keyed: int, far: bool
) -> Body:
    """`out[segment] = sum of terms`: SpMM.

    A part that ends inside a segment leaves that sum in `carries`, which phase 1 adds.
    With `far`, the tables exceed the cache and rows are prefetched.
    """
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype, INDEX)
    full = filler(dtype, lanes, count)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, out, carries, carried = buffers(task)
        phase, part, parts = place(task)
        slots, heads, width, tiles = (
            size(task, SLOTS),
            size(task, HEADS),
            size(task, WIDTH),
            size(task, TILES),
        )
        stride = heads * width
        segments = len(out) // stride
        if phase:
            for other in range(parts if part == 0 else 0):
                for k in range(stride if carried[other] < segments else 0):
                    out[carried[other] * stride + k] += carries[other * stride + k]
            return
        first, last, low, high = span(positions, step, slots, part, parts)
        carried[part] = last if step == 1 else segments
        stop = last + (carried[part] < segments)
        for piece in range(heads * tiles):
            head = piece // tiles
            offset, columns = share(width, piece % tiles, tiles)
            offset, columns = head * width + offset, columns - offset
            for segment in range(first, stop):
                begin = clamp(positions[step * segment], low, high)
                sums = full(0)
                for e in range(begin, clamp(positions[step * segment + 1], begin, high)):
                    term, live = full(weights[e * heads + head] if weighted else 1), True
                    if keyed:
                        for k in range(keyed):
                            if far:
                                prefetch(
                                    term,
                                    tables[k],
                                    keys[k][clamp(e + AHEAD, e, slots - 1)] * stride + offset,
                                )
                            live &= within(keys[k][e], len(tables[k]) // stride)
                        if not live:
                            continue
                        for k in range(keyed):
                            term *= load(term, tables[k], keys[k][e] * stride + offset, columns)
                    sums += term
                if segment < last:
                    store(out, segment * stride + offset, columns, sums)
                else:
                    store(carries, part * stride + offset, columns, sums)

    return kernel


def scatter(
    dtype: str, lanes: int, count: int, step: int, weighted: bool, keyed: int, rowed: bool
) -> Body:
    """`out[targets[e]] += term`: the transposed SpMM.

    No two parts write one place: the entries are divided among private copies of the result, which
    phase 1 adds, and each copy's rows among bands.
    """
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, INDEX, dtype, dtype)
    full = filler(dtype, lanes, count)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, rows, targets, out, spare = buffers(task)
        phase, part, parts = place(task)
        slots, heads, width, tiles = (
            size(task, SLOTS),
            size(task, HEADS),
            size(task, WIDTH),
            size(task, TILES),
        )
        stride, copies = heads * width, size(task, EXTRA)
        if phase:
            low, high = share(len(out), part, parts)
            for copy in range(copies - 1):
                for k in range(low, high):
                    out[k] += spare[copy * len(out) + k]
            return
        copy = part % copies
        top, bottom = share(len(out) // stride, part // copies, parts // copies)
        into, base = choose(copy == 0, out, spare), clamp(copy - 1, 0, copy) * len(out)
        for k in range(base + top * stride, base + bottom * stride):
            into[k] = 0
        first, last, low, high = span(positions, step, slots, copy, copies)
        stop = last + (step == 1 and last < len(positions) - 1)
        for piece in range(heads * tiles):
            head = piece // tiles
            offset, columns = share(width, piece % tiles, tiles)
            offset, columns = head * width + offset, columns - offset
            for segment in range(first, stop):
                row = full(1)
                if rowed:
                    row = load(row, rows, segment * stride + offset, columns)
                begin = clamp(positions[step * segment], low, high)
                for e in range(begin, clamp(positions[step * segment + 1], begin, high)):
                    live = within(targets[e] - top, bottom - top)
                    if keyed:
                        for k in range(keyed):
                            live &= within(keys[k][e], len(tables[k]) // stride)
                    if live:
                        term = row * full(weights[e * heads + head] if weighted else 1)
                        if keyed:
                            for k in range(keyed):
                                term *= load(term, tables[k], keys[k][e] * stride + offset, columns)
                        at = base + targets[e] * stride + offset
                        store(into, at, columns, load(term, into, at, columns) + term)

    return kernel


def sample(
    dtype: str,
    lanes: int,
    count: int,
    step: int,
    weighted: bool,
    keyed: int,
    rowed: bool,
    far: bool,
) -> Body:
    """`out[e] = the term summed over the width`: SDDMM. Slots in no segment get 0."""
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype)
    full = filler(dtype, lanes, count)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, rows, out = buffers(task)
        phase, part, parts = place(task)
        slots, heads, width, tiles = (
            size(task, SLOTS),
            size(task, HEADS),
            size(task, WIDTH),
            size(task, TILES),
        )
        stride = heads * width
        if step == 2 and phase == 0:
            low, high = share(len(out), part, parts)
            for k in range(low, high):
                out[k] = 0
            return
        first, last, low, high = span(positions, step, slots, part, parts)
        for k in range(low * heads if part == 0 else 0):
            out[k] = 0
        for k in range(high * heads if part == parts - 1 else len(out), len(out)):
            out[k] = 0
        stop = last + (step == 1 and last < len(positions) - 1)
        for piece in range(heads * tiles):
            head = piece // tiles
            offset, columns = share(width, piece % tiles, tiles)
            offset, columns, adds = head * width + offset, columns - offset, piece % tiles > 0
            for segment in range(first, stop):
                row = full(1)
                if rowed:
                    row = load(row, rows, segment * stride + offset, columns)
                begin = clamp(positions[step * segment], low, high)
                for e in range(begin, clamp(positions[step * segment + 1], begin, high)):
                    term, live, at = row, True, e * heads + head
                    if keyed:
                        for k in range(keyed):
                            if far:
                                prefetch(
                                    term,
                                    tables[k],
                                    keys[k][clamp(e + AHEAD, e, slots - 1)] * stride + offset,
                                )
                            live &= within(keys[k][e], len(tables[k]) // stride)
                        if not live:
                            out[at] = 0
                            continue
                        for k in range(keyed):
                            term *= load(term, tables[k], keys[k][e] * stride + offset, columns)
                    dot = total(fold(term, columns))
                    if adds:
                        dot += out[at]
                    out[at] = dot * weights[at] if weighted and piece % tiles == tiles - 1 else dot

    return kernel

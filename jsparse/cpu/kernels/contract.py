"""Contractions over stored entries whose dense operands are rows of one width.

All three run over the same term, `weight[e] * row[segment] * tables[0][keys[0][e]] * ...`, for
each head, and differ in where it goes. An entry with a key out of range is left out. Weights are
`[heads, slots]`, and the rest `[rows, heads, width]`.

Entries are taken a group at a time, the last group of a segment being filled up with dead ones:
sums then overlap in the pipeline, and short segments cost no mispredicted branch. With `far`, the
rows exceed the cache and are prefetched.
"""

from typing import Any

from jsparse.cpu.intrinsics import (
    choose,
    clamp,
    place,
    row_counts,
    share,
    size,
    starting,
    unpacker,
    within,
)
from jsparse.cpu.kernels import INDEX, Body
from jsparse.cpu.kernels.segments import add_carries, clear, clear_outside, helper, span
from jsparse.cpu.lanes import fold, load_first, push, store_first, totals, where_within
from jsparse.cpu.tiles import filler, load, prefetch, store

SLOTS, HEADS, WIDTH, TILES, COPIES = range(5)  # The run-time sizes.
AHEAD = 8  # Entries between asking for a row and using it.


@helper
def _piece(task: Any, piece: int) -> tuple[int, int, int]:
    """A row is cut into heads, and those into tiles: a piece's head, offset and columns."""
    width, tiles = size(task, WIDTH), size(task, TILES)
    low, high = share(width, piece % tiles, tiles)
    return piece // tiles, piece // tiles * width + low, high - low


def gather(
    dtype: str, lanes: int, count: int, step: int, weighted: bool, keyed: int, far: bool
) -> Body:
    """`out[segment] = sum of terms`: SpMM.

    A part that ends inside a segment leaves that sum in `carries`, which phase 1 adds.
    """
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype, INDEX)
    full = filler(dtype, lanes, count)
    group = 4 if count <= 2 else 2 if count <= 4 else 1

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, out, carries, carried = buffers(task)
        phase, part, parts = place(task)
        if phase:
            add_carries(out, carries, carried, part)
            return
        slots, stride = size(task, SLOTS), size(task, HEADS) * size(task, WIDTH)
        first, last, low, high = span(positions, step, slots, part, parts)
        carried[part] = last if step == 1 else len(positions)
        bounds = row_counts(tables, stride)
        for piece in range(size(task, HEADS) * size(task, TILES)):
            head, offset, columns = _piece(task, piece)
            zeros = starting(carries, part * stride + offset)  # For dead entries, until the carry.
            store(zeros, 0, columns, full(0))

            def is_live(e: int) -> bool:
                live = True
                if keyed:
                    for k in range(keyed):
                        live = live and within(keys[k][e], bounds[k])
                return live

            def term(e: int, live: bool) -> Any:
                product = full(
                    choose(live, starting(weights, head * slots + e), zeros)[0]
                    if weighted
                    else live
                )
                if keyed:
                    for k in range(keyed):
                        table = starting(tables[k], offset)
                        if far:
                            prefetch(
                                product, table, keys[k][clamp(e + AHEAD, 0, slots - 1)] * stride
                            )
                        product *= load(
                            product,
                            choose(live, starting(table, keys[k][e] * stride), zeros),
                            0,
                            columns,
                        )
                return product

            for segment in range(first, last + (step == 1 and last < len(positions) - 1)):
                e = clamp(positions[step * segment], low, high)
                end, sums = clamp(positions[step * segment + 1], e, high), full(0)
                while e < end:
                    partial, whole = full(-0.0), end - e >= group + (group > 1)
                    for j in range(group):
                        whole = whole and is_live(e + j)
                    if whole:
                        for j in range(group):
                            partial += term(e + j, True)
                    else:
                        for j in range(group if group > 1 else 0):
                            slot = choose(e + j < end, e + j, e)
                            partial += term(slot, (e + j < end) & is_live(slot))
                    sums += partial
                    e += group
                store(
                    choose(segment < last, starting(out, segment * stride + offset), zeros),
                    0,
                    columns,
                    sums,
                )

    return kernel


def scatter(
    dtype: str,
    lanes: int,
    count: int,
    step: int,
    weighted: bool,
    keyed: int,
    rowed: bool,
    far: bool,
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
        slots, stride, copies = (
            size(task, SLOTS),
            size(task, HEADS) * size(task, WIDTH),
            size(task, COPIES),
        )
        if phase:
            low, high = share(len(out), part, parts)
            for copy in range(copies - 1):
                for k in range(low, high):
                    out[k] += spare[copy * len(out) + k]
            return
        copy = part % copies
        top, bottom = share(len(out) // stride, part // copies, parts // copies)
        into = starting(
            choose(copy == 0, out, starting(spare, (copy - 1) * len(out))), top * stride
        )
        clear(into, 0, (bottom - top) * stride)
        first, last, low, high = span(positions, step, slots, copy, copies)
        bounds = row_counts(tables, stride)
        for piece in range(size(task, HEADS) * size(task, TILES)):
            head, offset, columns = _piece(task, piece)
            for segment in range(first, last + (step == 1 and last < len(positions) - 1)):
                begin = clamp(positions[step * segment], low, high)
                end, row = clamp(positions[step * segment + 1], begin, high), full(1)
                if rowed and begin < end:
                    row = load(row, rows, segment * stride + offset, columns)
                for e in range(begin, end):
                    if far:
                        ahead = targets[clamp(e + AHEAD, 0, slots - 1)] - top
                        prefetch(
                            full(0),
                            into,
                            choose(within(ahead, bottom - top), ahead, 0) * stride + offset,
                        )
                    live = within(targets[e] - top, bottom - top)
                    if keyed:
                        for k in range(keyed):
                            live &= within(keys[k][e], bounds[k])
                    if not live:
                        continue
                    term = row * full(weights[head * slots + e] if weighted else 1)
                    if keyed:
                        for k in range(keyed):
                            term *= load(term, tables[k], keys[k][e] * stride + offset, columns)
                    at = (targets[e] - top) * stride + offset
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
    """`out[head, e] = the term summed over the width`: SDDMM. Slots in no segment get 0."""
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype)
    group = 4
    full, full_group = filler(dtype, lanes, count), filler(dtype, lanes, 1, group)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, rows, out = buffers(task)
        phase, part, parts = place(task)
        slots, tiles, stride = (
            size(task, SLOTS),
            size(task, TILES),
            size(task, HEADS) * size(task, WIDTH),
        )
        if step == 2 and phase == 0:
            clear(out, *share(len(out), part, parts))
            return
        first, last, low, high = span(positions, step, slots, part, parts)
        bounds = row_counts(tables, stride)
        for piece in range(size(task, HEADS) * tiles):
            head, offset, columns = _piece(task, piece)
            dots, adds, ends = (
                starting(out, head * slots),
                piece % tiles > 0,
                piece % tiles == tiles - 1,
            )
            clear_outside(dots, low, high, slots, part, parts)

            def finish(row: Any, e: int, n: int) -> None:
                folded = full_group(0)
                for j in range(group):
                    term, slot = row, choose(j < n, e + j, e)
                    if keyed:
                        for k in range(keyed):
                            if far:
                                prefetch(
                                    term,
                                    tables[k],
                                    keys[k][clamp(e + j + AHEAD, 0, slots - 1)] * stride + offset,
                                )
                            key = choose(within(keys[k][slot], bounds[k]), keys[k][slot], 0)
                            term *= load(term, tables[k], key * stride + offset, columns)
                    folded = push(folded, fold(term, columns))
                result = totals(folded)
                if adds:
                    result += load_first(result, dots, e, n)
                if weighted and ends:
                    result *= load_first(result, weights, head * slots + e, n)
                if keyed:
                    for k in range(keyed):
                        result = where_within(result, keys[k], e, n, bounds[k])
                store_first(dots, e, n, result)

            for segment in range(first, last + (step == 1 and last < len(positions) - 1)):
                e = clamp(positions[step * segment], low, high)
                end, row = clamp(positions[step * segment + 1], e, high), full(1)
                if rowed:
                    row = load(row, rows, segment * stride + offset, columns)
                while end - e > group:
                    finish(row, e, group)
                    e += group
                if e < end:
                    finish(row, e, end - e)

    return kernel

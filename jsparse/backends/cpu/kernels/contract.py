"""Contractions over stored entries whose dense operands are rows of one width.

All three run over the same term, `weight[e] * row[segment] * tables[0][keys[0][e]] * ...`, for
each head, and differ in where it goes. For a key out of range, see `leave_out`. Weights are
`[heads, slots]`, and the rest `[rows, heads, width]`.

Entries are taken a group at a time, what a segment's last group has too many being masked:
sums then overlap in the pipeline, and short segments cost no mispredicted branch.

`cache` says how the rows found by key are kept at hand. With "prefetch" they are asked for ahead.
With "sweep" the segments are passed over several times, each time for one band of keys.
"""

from typing import Any

from jsparse.backends.cpu.intrinsics.lanes import (
    are_live,
    fold,
    if_below,
    load_first,
    push,
    store_first,
    totals,
)
from jsparse.backends.cpu.intrinsics.scalars import choose, clamp, share, within
from jsparse.backends.cpu.intrinsics.tiles import doubled, filler, load, prefetch, settle, store
from jsparse.backends.cpu.intrinsics.views import (
    as_doubles,
    place,
    row_counts,
    scratch,
    size,
    starting,
    unpacker,
)
from jsparse.backends.cpu.kernels import INDEX, STRETCH, Body
from jsparse.backends.cpu.kernels.passes import (
    COPIES,
    FROM_ZERO,
    TILES,
    extent,
    fetch_band,
    leave_out,
    pass_of,
    visit,
)
from jsparse.backends.cpu.kernels.segments import (
    add_carries,
    check_ends,
    clear,
    clear_outside,
    helper,
    slots_of,
    span,
    stop_of,
)
from jsparse.backends.cpu.runtime.machine import entries_ahead

LISTED = 4096


def gather(
    dtype: str,
    lanes: int,
    count: int,
    step: int,
    weighted: bool,
    keyed: int,
    cache: str,
    group: int,
) -> Body:
    """`out[segment] = sum of terms`: SpMM.

    A part that ends inside a segment leaves that sum in `carries`, which phase 1 adds.
    """
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype, INDEX, INDEX)
    full, far, sweeps = filler(dtype, lanes, count), cache == "prefetch", cache == "sweep"
    lead = entries_ahead(dtype, lanes, count)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, out, carries, carried, cursors = buffers(task)
        phase, part, parts = place(task)
        if phase:
            add_carries(out, carries, carried, part)
            return
        slots, stride, passes = extent(task)
        first, last, low, high = span(positions, step, slots, part, parts)
        check_ends(task, positions, step, slots, size(task, FROM_ZERO))
        carried[part] = last if step == 1 else len(positions)
        bounds = row_counts(tables, stride)
        for number in range(passes):
            head, _, offset, columns, sweep = pass_of(task, number)
            if sweeps:
                fetch_band(task, full(0), starting(tables[0], offset), sweep)

            def term(e: int) -> Any:
                product = full(weights[head * slots + e] if weighted else 1)
                if keyed:
                    for k in range(keyed):
                        table = starting(tables[k], offset)
                        if far:
                            ahead = keys[k][clamp(e + lead, 0, slots - 1)]
                            prefetch(product, table, ahead * stride)
                        product *= load(product, table, keys[k][e] * stride, columns)
                return product

            def add_some(e: int, end: int, sums: Any, may_end: bool) -> tuple[int, Any]:
                """Adds a group, or one entry. Unless it `may_end`, more than a group is left."""
                if not (e + group <= slots and are_live(keys, bounds, e, group)):
                    if are_live(keys, bounds, e, 1):
                        return e + 1, sums + term(e)
                    leave_out(task)
                    return e + 1, sums
                partial = term(e)
                if group == 1 or not may_end or end - e >= group + (not sweeps):
                    for j in range(1, group):
                        partial += term(e + j)
                else:
                    for j in range(1, group):
                        partial = if_below(j, end - e, partial + term(e + j), partial)
                return e + group, sums + partial

            for segment in range(first, stop_of(positions, step, last)):
                e, end = slots_of(positions, step, segment, low, high, False)
                sums = full(0)
                into = starting(carries, part * stride)
                into = choose(segment < last, starting(out, segment * stride), into)
                if sweeps:
                    e, end = visit(task, keys[0], starting(cursors, segment + part), sweep, e, end)
                if end - e > STRETCH:
                    earlier, settled = full(0), e
                    while end - e > group:
                        e, sums = add_some(e, end, sums, False)
                        if e - settled >= STRETCH:
                            (earlier, sums), settled = settle(earlier, sums), e
                    sums += earlier
                while e < end:
                    e, sums = add_some(e, end, sums, True)
                if sweeps and sweep:
                    sums += load(sums, into, offset, columns)
                store(into, offset, columns, sums)

    return kernel


@helper
def _add_copies(first: Any, others: Any, length: int, copies: int, low: int, high: int) -> None:
    for copy in range(copies - 1):
        for k in range(low, high):
            first[k] += others[copy * length + k]


def scatter(
    dtype: str,
    lanes: int,
    count: int,
    step: int,
    weighted: bool,
    keyed: int,
    cache: str,
    rowed: bool,
    wide: bool,
) -> Body:
    """`out[targets[e]] += term`: the transposed SpMM.

    No two parts write one place: the entries are divided among private copies of the result, which
    phase 1 adds, and each copy's rows among stripes. Sweeps need there to be one stripe. Unless it
    is `rowed`, adjacent segments are taken as one, and a stripe of a large result lists its own
    entries first, so that it neither mispredicts nor prefetches in vain. If it is `wide`, all
    copies are spare ones of float64, in which a long sum does not drift.
    """
    buffers = unpacker(
        INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, INDEX, dtype, dtype, INDEX
    )
    full, far, sweeps = filler(dtype, lanes, count), cache == "prefetch", cache == "sweep"
    lead = entries_ahead(dtype, lanes, count)
    joined = step == 1 and not (rowed or sweeps)
    new_list = scratch(INDEX, LISTED)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, rows, targets, out, spare, cursors = buffers(task)
        phase, part, parts = place(task)
        slots, stride, passes = extent(task)
        copies = size(task, COPIES)
        if phase:
            low, high = share(len(out), part, parts)
            if wide:
                doubles = as_doubles(spare)
                _add_copies(doubles, starting(doubles, len(out)), len(out), copies, low, high)
                for k in range(low, high):
                    out[k] = doubles[k]
            else:
                _add_copies(out, spare, len(out), copies, low, high)
            return
        copy, bounds, listed = part % copies, row_counts(tables, stride), new_list()
        targeted = len(out) // stride
        top, bottom = share(targeted, part // copies, parts // copies)
        if wide:
            own = starting(as_doubles(spare), copy * len(out))
        else:
            own = choose(copy == 0, out, starting(spare, (copy - 1) * len(out)))
        into = starting(own, top * stride)
        clear(into, 0, (bottom - top) * stride)
        first, last, low, high = span(positions, step, slots, copy, copies)
        check_ends(task, positions, step, slots, size(task, FROM_ZERO))
        stop = first + 1 if joined else stop_of(positions, step, last)
        for number in range(passes):
            head, _, offset, columns, sweep = pass_of(task, number)
            if sweeps:
                fetch_band(task, full(0), starting(into, offset), sweep)

            def is_own(e: int) -> bool:
                return within(targets[e] - top, bottom - top) & are_live(keys, bounds, e, 1)

            def is_astray(e: int) -> bool:
                return not (within(targets[e], targeted) & are_live(keys, bounds, e, 1))

            def fetch(e: int) -> None:
                prefetch(full(0), into, (targets[e] - top) * stride + offset)
                if keyed:
                    for k in range(keyed):
                        prefetch(full(0), tables[k], keys[k][e] * stride + offset)

            def add(row: Any, e: int) -> None:
                term = row * full(weights[head * slots + e] if weighted else 1)
                if keyed:
                    for k in range(keyed):
                        term *= load(term, tables[k], keys[k][e] * stride + offset, columns)
                at = (targets[e] - top) * stride + offset
                added = doubled(term) if wide else term
                store(into, at, columns, load(added, into, at, columns) + added)

            def add_listed(begin: int, end: int) -> None:
                n = 0
                for e in range(begin, end):
                    listed[n] = e
                    n += is_own(e)
                    if is_astray(e):
                        leave_out(task)
                for k in range(n):
                    fetch(listed[clamp(k + lead, 0, n - 1)])
                    add(full(1), listed[k])

            for segment in range(first, stop):
                begin, end = slots_of(positions, step, segment, low, high, joined)
                if sweeps:
                    begin, end = visit(
                        task, targets, starting(cursors, segment + part), sweep, begin, end
                    )
                if joined and far:
                    for e in range(begin, end, LISTED):
                        add_listed(e, clamp(e + LISTED, e, end))
                elif begin < end:
                    if far and rowed:
                        prefetch(full(0), rows, (segment + lead // 4) * stride + offset)
                    row = (
                        load(full(1), rows, segment * stride + offset, columns)
                        if rowed
                        else full(1)
                    )
                    for e in range(begin, end):
                        if far:
                            fetch(clamp(e + lead, 0, slots - 1))
                        if is_own(e):
                            add(row, e)
                        elif is_astray(e):
                            leave_out(task)

    return kernel


def sample(
    dtype: str,
    lanes: int,
    count: int,
    step: int,
    weighted: bool,
    keyed: int,
    cache: str,
    rowed: bool,
    group: int,
) -> Body:
    """`out[head, e] = the term summed over the width`: SDDMM. Slots in no segment get 0.

    Unless it is `rowed`, adjacent segments make no difference, and are taken as one.
    """
    buffers = unpacker(INDEX, [INDEX] * keyed, dtype, [dtype] * keyed, dtype, dtype, INDEX)
    far, sweeps = cache == "prefetch", cache == "sweep"
    lead = entries_ahead(dtype, lanes, count)
    joined = step == 1 and not (rowed or sweeps)
    full, full_group = filler(dtype, lanes, count), filler(dtype, lanes, 1, group)

    def kernel(task: Any) -> None:
        positions, keys, weights, tables, rows, out, cursors = buffers(task)
        phase, part, parts = place(task)
        if step == 2 and phase == 0:
            clear(out, *share(len(out), part, parts))
            return
        slots, stride, passes = extent(task)
        first, last, low, high = span(positions, step, slots, part, parts)
        check_ends(task, positions, step, slots, size(task, FROM_ZERO))
        bounds = row_counts(tables, stride)
        for number in range(passes):
            head, tile, offset, columns, sweep = pass_of(task, number)
            dots, is_last_tile = starting(out, head * slots), tile + 1 == size(task, TILES)
            if sweeps:
                fetch_band(task, full(0), starting(tables[0], offset), sweep)
            if tile + sweep == 0:
                clear_outside(dots, low, high, slots, part, parts)

            def finish(row: Any, e: int, n: int, alone: bool) -> None:
                """Stores the first `n` of a group; with `alone`, every place reads entry `e`."""
                folded = full_group(0)
                for j in range(group):
                    term = row
                    if keyed:
                        for k in range(keyed):
                            table = starting(tables[k], offset)
                            if far:
                                ahead = keys[k][clamp(e + j + lead, 0, slots - 1)]
                                prefetch(term, table, ahead * stride)
                            term *= load(
                                term, table, keys[k][e if alone else e + j] * stride, columns
                            )
                    folded = push(folded, fold(term, columns))
                result = totals(folded)
                if tile:
                    result += load_first(result, dots, e, n)
                if weighted and is_last_tile:
                    result *= load_first(result, weights, head * slots + e, n)
                store_first(dots, e, n, result)

            for segment in range(first, first + 1 if joined else stop_of(positions, step, last)):
                (e, end), row = slots_of(positions, step, segment, low, high, joined), full(1)
                if sweeps:
                    e, end = visit(task, keys[0], starting(cursors, segment + part), sweep, e, end)
                if rowed:
                    if far:
                        prefetch(row, rows, (segment + lead // 4) * stride + offset)
                    row = load(row, rows, segment * stride + offset, columns)
                while end - e >= group + (not sweeps) and are_live(keys, bounds, e, group):
                    finish(row, e, group, False)
                    e += group
                while e < end:
                    if e + group <= slots and are_live(keys, bounds, e, group):
                        finish(row, e, clamp(end - e, 0, group), False)
                        e += group
                        continue
                    if are_live(keys, bounds, e, 1):
                        finish(row, e, 1, True)
                    else:
                        dots[e] = 0
                        leave_out(task)
                    e += 1

    return kernel

"""Sorting slots into segments and within them, and the sum of runs of equal keys."""

from typing import Any

from jsparse.backends.cpu.intrinsics.lanes import load_first, precedes
from jsparse.backends.cpu.intrinsics.scalars import choose, clamp, share, within
from jsparse.backends.cpu.intrinsics.tiles import filler, prefetch, store
from jsparse.backends.cpu.intrinsics.views import place, scratch, starting, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.segments import clear, clear_outside, slots_of, span

AHEAD = 32  # Slots between asking for a cache line and using it.


def bucket(n_cargo: int, far: bool) -> Body:
    """Moves the first `count` slots of the cargo to the buckets that their digits name, stably.

    Each part counts its slots (phase 0); counts become offsets (1); each part moves its own (2).
    If they are `far` from the cache, each bucket's next line is prefetched.
    """
    buffers = unpacker(INDEX, INDEX, [INDEX] * n_cargo, INDEX, [INDEX] * n_cargo, INDEX)
    line = filler(INDEX, 16, 1)

    def kernel(task: Any) -> None:
        count, digits, cargo, positions, moved, offsets = buffers(task)
        phase, part, parts = place(task)
        buckets = len(positions) - 1
        low, high = share(clamp(count[0], 0, len(digits)), part, parts)
        stride = len(offsets) // parts
        own = part * stride
        if phase == 0:
            for digit in range(buckets):
                offsets[own + digit] = 0
            for slot in range(low, high):
                if within(digits[slot], buckets):
                    offsets[own + digits[slot]] += 1
        elif phase == 1 and part == 0:
            start = 0
            for digit in range(buckets):
                positions[digit] = start
                other = digit
                while other < len(offsets):
                    start, offsets[other] = start + offsets[other], start
                    other += stride
            positions[buckets] = start
        if not n_cargo:
            return
        if phase == 2:
            for slot in range(low, high):
                digit = digits[slot]
                if far and slot + 2 * AHEAD < high:
                    prefetch(line(0), offsets, own + digits[slot + 2 * AHEAD])
                    if within(digits[slot + AHEAD], buckets):
                        for k in range(n_cargo):
                            prefetch(line(0), moved[k], offsets[own + digits[slot + AHEAD]] + 16)
                if within(digit, buckets):
                    target = offsets[own + digit]
                    offsets[own + digit] = target + 1
                    for k in range(n_cargo):
                        moved[k][target] = cargo[k][slot]
            low, high = share(len(digits) - positions[buckets], part, parts)
            for slot in range(positions[buckets] + low, positions[buckets] + high):
                for k in range(n_cargo):
                    moved[k][slot] = 0

    return kernel


def close_gaps(n_cargo: int) -> Body:
    """`bucket` for digits that ascend where they are in range: one pass, with no branch."""
    buffers = unpacker(INDEX, INDEX, [INDEX] * n_cargo, INDEX, [INDEX] * n_cargo)

    def kernel(task: Any) -> None:
        used, digits, cargo, positions, moved = buffers(task)
        clear(positions, 0, len(positions))
        count = 0
        for slot in range(clamp(used[0], 0, len(digits))):
            digit = digits[slot]
            kept = within(digit, len(positions) - 1)
            if n_cargo:
                for k in range(n_cargo):
                    moved[k][count] = cargo[k][slot]
            count += kept
            positions[choose(kept, digit + 1, 0)] = count
        if n_cargo:
            for k in range(n_cargo):
                clear(moved[k], count, len(digits))
        positions[0] = count = 0
        for segment in range(len(positions)):  # An empty one ends where the one before does.
            positions[segment] = count = clamp(positions[segment], count, len(digits))

    return kernel


def sort_segments(n_cargo: int, lanes: int) -> Body:
    """Sorts each segment stably by the first of the cargo.

    In a block of slots, each counts those that precede it, with no branch. Blocks are then merged.
    The positions are those that `bucket` made.
    """
    buffers = unpacker(INDEX, [INDEX] * n_cargo, [INDEX] * n_cargo, INDEX)
    full, new_places, block = filler(INDEX, lanes, 1), scratch(INDEX, lanes), 4 * lanes

    def kernel(task: Any) -> None:
        positions, cargo, moved, spare = buffers(task)
        _, part, parts = place(task)
        keys, places, slots = cargo[0], new_places(), len(cargo[0])
        first, last, low, high = span(positions, 1, slots, part, parts)
        for k in range(n_cargo):
            clear_outside(moved[k], low, high, slots, part, parts)
        for segment in range(first, last):
            begin, end = slots_of(positions, 1, segment, 0, slots, False)
            # A part's short segments use the same few lines of its spare room again and again.
            source = starting(spare, positions[first])
            target = starting(source, slots)
            for start in range(begin, end, lanes):
                low = start - (start - begin) % block
                own, ranks = load_first(full(0), keys, start, end - start), full(low - begin)
                for other in range(low, clamp(low + block, low, end)):
                    ranks += precedes(keys[other], other - start, own)
                store(places, 0, lanes, ranks)
                for k in range(clamp(end - start, 0, lanes)):
                    source[places[k]] = start + k
            width, n = block, end - begin
            while width < n:
                for low in range(0, n, 2 * width):
                    middle, high = clamp(low + width, low, n), clamp(low + 2 * width, low, n)
                    i, j = low, middle
                    for out in range(low, high):
                        x, y = source[clamp(i, low, middle - 1)], source[clamp(j, low, high - 1)]
                        left = (j == high) | ((i < middle) & (keys[x] <= keys[y]))
                        target[out], i, j = choose(left, x, y), i + left, j + (not left)
                source, target, width = target, source, 2 * width
            for out in range(begin, end):
                for k in range(n_cargo):
                    moved[k][out] = cargo[k][source[out - begin]]

    return kernel


def sum_runs(n_keys: int, dtype: str) -> Body:
    """Each part numbers the runs in its segments (phase 0), then writes one slot for each (1)."""
    buffers = unpacker(INDEX, [INDEX] * n_keys, dtype, INDEX, [INDEX] * n_keys, dtype, INDEX, INDEX)

    def kernel(task: Any) -> None:
        positions, keys, values, new_positions, new_keys, sums, counts, runs = buffers(task)
        phase, part, parts = place(task)
        first, last, _, _ = span(positions, 1, len(values), part, parts)
        low = clamp(positions[first], 0, len(values))
        high, count = clamp(positions[last], low, len(values)), 0
        if phase == 0:
            for slot in range(low + 1, high):
                differs = False
                for k in range(n_keys):
                    differs |= keys[k][slot] != keys[k][slot - 1]
                runs[slot] = differs
            for segment in range(first, last if low < high else first):
                runs[
                    choose(within(positions[segment] - low, high - low), positions[segment], low)
                ] = 1
            for slot in range(low, high):
                runs[slot] = count = count + runs[slot]
            counts[part] = count
            return
        for earlier in range(part):
            count += counts[earlier]
        for segment in range(first, last):
            before = clamp(positions[segment], low, high) - 1
            new_positions[segment] = count + (runs[before] if before >= low else 0)
        run, total = 0, 0.0  # In float64, a long run does not drift.
        for slot in range(low, high):
            total = choose(runs[slot] == run, total, -0.0) + values[slot]
            run = runs[slot]
            if within(count + run - 1, len(values)):
                sums[count + run - 1] = total
                for k in range(n_keys):
                    new_keys[k][count + run - 1] = keys[k][slot]
        if part == parts - 1:
            new_positions[len(positions) - 1] = count = clamp(count + run, 0, len(values))
            clear(sums, count, len(values))
            for k in range(n_keys):
                clear(new_keys[k], count, len(values))

    return kernel

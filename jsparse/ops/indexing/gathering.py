"""The entries that index arrays pick, each as often as it is picked."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    index_dtype,
    is_traced,
    namespace,
    take,
    to_host,
    where,
)
from jsparse.primitives.contraction.primitive import take_often
from jsparse.primitives.guard import Faults
from jsparse.primitives.positions import expand, prefix_sums
from jsparse.primitives.search import find_between, lower_bound
from jsparse.primitives.sort import order
from jsparse.storage import Entries, Layout, Pattern, SparseArray, layout_of, walk
from jsparse.storage.encodings import coo_levels
from jsparse.storage.levels import StoredLevel
from jsparse.storage.seal import check_capacity
from jsparse.storage.walk import is_windowed, window_of

# A safe bound above this, and above what the array holds, is more likely a mistake than a need.
LARGEST_GUESS = 2**24


@dataclasses.dataclass
class Room:
    """Decides how many slots a gather gets when it cannot count.

    Attributes:
        capacity: The user's, in entries of the result.
        fill: How many gathered slots one entry of the result can take in.
        repeats: How often the most frequent index occurs, where that is known.
        needed: After a gather that `capacity` limited, the entries it needed.
    """

    faults: Faults
    capacity: int | None
    fill: int
    repeats: int | None
    needed: Array = None

    def slots(self, total: Array, bound: int, held: int) -> int:
        """The slots for `total` items, of at most `bound`, that are picked from `held`."""
        if self.capacity is not None and self.capacity * self.fill < bound:
            needed = -(-total // self.fill)
            check_capacity(self.faults, needed, self.capacity)
            self.needed = needed if self.needed is None else needed.clip(self.needed)
            return self.capacity * self.fill
        if self.capacity is not None or bound <= max(LARGEST_GUESS, held):
            return bound
        if self.repeats is not None:
            return min(bound, self.repeats * held)
        raise ValueError(
            f"{self.faults.name}: traced indices may repeat, so the only safe capacity is "
            f"{bound:,}, for an array of {held:,} slots. Write a.at[index].get(capacity=...)."
        )


def _listed(begin: Array, end: Array, room: Room, bound: int, held: int) -> tuple[Array, Array]:
    """The positions of the ranges `begin .. end` in turn, and the range of each: -1 for padding."""
    xp = namespace(begin, end)
    counts = xp.maximum(end - begin, 0)
    if is_traced(counts):
        positions, most = prefix_sums(counts), np.iinfo(counts.dtype).max
        wraps = (positions < 0).any()  # No count is large enough to step over the negatives.
        slots = room.slots(xp.where(wraps, most, positions[-1]), bound, held)
        positions = positions.clip(0, slots)
    else:
        slots = int(np.asarray(counts).sum(dtype=np.int64))
        positions = prefix_sums(counts, index_dtype(slots))
    owner = expand(positions, slots)
    return take(begin - positions[:-1], owner) + arange(slots, owner), owner


def matches(
    coords: Sequence[Array], queries: Sequence[Array], sizes: Sequence[int]
) -> tuple[Array, Array, Array]:
    """For each coordinate tuple, the queries equal to it: `numbers[begin:end]`, which ascend.

    Returns:
        `begin`, `end` and `numbers`. Coordinates out of range may get any range.
    """
    count, slots, xp = len(queries[0]), len(coords[0]), namespace(*queries)
    numbers = arange(count, *queries)
    if len(sizes) == 1 and 0 < sizes[0] <= 4 * (count + slots):  # A table costs no more than they.
        table = order(queries[0], (), numbers, segments=sizes[0])
        return take(table.positions, coords[0]), take(table.positions, coords[0] + 1), table.values
    stream = order(xp.zeros(count, np.int32), queries, numbers, segments=1, sizes=sizes)
    low = namespace(*coords).zeros(slots, numbers.dtype)
    begin, found = find_between(stream.keys, low, low + count, coords)
    *others, last = stream.keys
    run_ends = lower_bound(stream.keys, numbers, numbers * 0 + count, [*others, last + 1])
    return begin, where(found, take(run_ends, begin), begin), stream.values


def gather(
    entries: Entries, picks: Mapping[tuple[int, ...], Sequence[Array]], room: Room
) -> Entries:
    """One entry for each way to match a query of every pick, by a search for every entry.

    `picks` has the queries for some dimensions. The first of these then holds the number of the
    query, and the others mean nothing.
    """
    found = {}
    for dims, queries in picks.items():  # Filter by all, so that no step outgrows the last.
        sizes = [entries.shape[dim] for dim in dims]
        begin, end, _ = found[dims] = matches([entries.coords[d] for d in dims], queries, sizes)
        entries = entries.keep(begin < end)
    source, held, shape = None, len(entries.values), list(entries.shape)
    for dims, (begin, end, numbers) in found.items():
        for dim in dims:
            shape[dim] = 1
        each = math.prod(n for n, c in zip(shape, entries.coords) if c is not None)
        slots = len(entries.values)
        bound = len(numbers) * (min(slots, each) if entries.distinct else slots)
        begin, end = take(begin, source), take(end, source)
        position, owner = _listed(
            begin,
            where(entries.mask, end, begin),
            room,
            bound,
            slots if source is not None else held,
        )
        coords = [None if c is None else take(c, owner) for c in entries.coords]
        coords[dims[0]], shape[dims[0]] = take(numbers, position), len(numbers)
        source = owner if source is None else take(source, owner)
        values, sorted_by = take_often(entries.values, owner), _before(entries.sorted_by, dims)
        entries = entries.moved(
            coords, sorted_by, shape=tuple(shape), values=values, mask=owner >= 0, packed=True
        )
    return entries


def _before(sorted_by: tuple[int, ...], dims: Sequence[int]) -> tuple[int, ...]:
    return sorted_by[: next((k for k, dim in enumerate(sorted_by) if dim in dims), None)]


def row_dimension(layout: Layout) -> int | None:
    """The dimension of the first level, if that level can locate a coordinate."""
    top, kind = layout.levels[0], layout.types[0]
    can_locate = not kind.has_coordinates or (kind.has_positions and not kind.has_gaps)
    return top.dim if can_locate and top.ordered and not top.mod else None


def gather_rows(a: SparseArray, rows: Array, room: Room, *, once: bool) -> Entries:
    """`gather` along the `row_dimension` of one member, at the cost of what those rows hold.

    With `once`, no row is picked twice.
    """
    layout, (top, *below) = a.layout, a.pattern.open(a.layout)
    dim, size = top.level.dim, layout.stored_shape[top.level.dim]
    offset, stride = window_of(a, dim)
    stored = offset + stride * cast(rows, index_dtype(size))
    key, live = stored // (top.level.floordiv or 1), (stored >= 0) & (stored < size)
    position, row = key, arange(len(rows), key)
    by_level: list[Array] = []
    held, each, packed = top.size, 1, False

    for k, level in enumerate((top, *below)):
        span = None
        if level.has_positions:
            held = len(level.coordinates)
            span = [
                x.clip(0, held) for x in (level.children(position) if k else _search(level, key))
            ]
            each = min(held, _most_children(layout, k)) if layout.distinct else held
        elif k and not level.is_branchless:
            fan_out = level.level.n or level.size
            span = list(level.children(position))
            held, each = held * fan_out, each * fan_out
        if span is not None:
            bound = min(len(rows) * each, held) if once else len(rows) * each
            position, owner = _listed(span[0], where(live, span[1], span[0]), room, bound, held)
            row, by_level = take(row, owner), [take(c, owner) for c in by_level]
            live, packed = owner >= 0, True
        by_level.append(
            level.coordinate(position) if level.has_coordinates else position % max(level.size, 1)
        )
        if level.level.m and level.size < level.level.m:
            live, packed = live & (by_level[-1] < level.size), False

    entries = walk(_as_list(a, by_level, take_often(to_host(a.buffer), position)))
    block = len(entries.values) // len(row) if len(row) else 1
    row, live = (x if block == 1 else namespace(x).repeat(x, block) for x in (row, live))
    entries = dataclasses.replace(entries.keep(live), packed=packed and entries.packed)
    if top.level.floordiv or is_windowed(a, dim):
        entries = entries.keep(entries.coords[dim] == take(rows, row))
    shape = tuple(len(rows) if d == dim else n for d, n in enumerate(entries.shape))
    coords = (row if d == dim else c for d, c in enumerate(entries.coords))
    return entries.moved(coords, entries.sorted_by or (dim,), shape=shape)


def _search(top: StoredLevel, key: Array) -> tuple[Array, Array]:
    """The positions of the first level that have these coordinates."""
    coordinates, low = [top.coordinate(None)], namespace(key).zeros(len(key), np.int32)
    high = low + top.reach.extent
    begin = lower_bound(coordinates, low, high, [key])
    return begin, lower_bound(coordinates, begin, high, [key + 1])


def _most_children(layout: Layout, k: int) -> int:
    """How many distinct positions of level `k` can lie under one coordinate of the first."""
    return math.prod(layout.sizes[1 : layout.run_end(k)])


def _as_list(a: SparseArray, by_level: Sequence[Array], values: Array) -> SparseArray:
    """Some entries of `a` as COO, so that `walk` reads their blocks and windows as those of `a`.

    What it claims about order and duplicates holds within each gathered row.
    """
    layout, last = a.layout, a.layout.split - 1
    ordered = all(level.ordered for level in layout.levels) and (layout.ordered or layout.distinct)
    levels = coo_levels(layout.levels[: layout.split], unique=layout.distinct, ordered=ordered)
    encoding = layout.encoding.replace(
        levels=(*levels, *layout.levels[layout.split :]), pos_width=0, crd_width=0
    )
    positions = namespace(*by_level).asarray([0, len(values)], index_dtype(len(values)))
    pattern = Pattern((positions, *(None,) * last), tuple(by_level), a.pattern.window)
    return SparseArray(layout_of(encoding, layout.shape, layout.stored_shape), pattern, values)

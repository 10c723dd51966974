"""Packing: from a plain list of entries to any format's buffers."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from jsparse.core.arrays import (
    INT32_MAX,
    Array,
    arange,
    cast,
    fit,
    in_range,
    index_dtype,
    is_traced,
    namespace,
    ravel,
    scatter,
    where,
)
from jsparse.encoding import Encoding, Level
from jsparse.primitives.guard import Faults
from jsparse.primitives.sort import order, sum_runs, tally
from jsparse.primitives.stream import Stream, run_starts
from jsparse.primitives.summing import can_drift, sum_by_id
from jsparse.storage.array import SparseArray
from jsparse.storage.entries import Entries
from jsparse.storage.layout import (
    Layout,
    check_positions,
    dimension_order,
    has_one_child,
    new_layout,
)
from jsparse.storage.levels import Nodes, Packing
from jsparse.storage.seal import check_capacity, recounted, seal


def pack(
    entries: Entries,
    encoding: Encoding,
    capacity: int | None = None,
    *,
    faults: Faults,
    widen: bool = False,
    bound: int | None = None,
) -> SparseArray:
    """Stores one member's entries. Duplicates add, unless the encoding can hold them.

    Args:
        entries: What to store.
        encoding: A member's encoding, without slices.
        capacity: The slots of the result. By default exact where the pattern is concrete, else
            as many as `entries` has.
        faults: Collects the checks; any that it already holds spoil the result too.
        widen: Whether to widen integers that are too narrow, rather than refuse.
        bound: A count that the entries of the result are known not to exceed.

    Returns:
        An array whose buffers may be NumPy's.
    """
    layout = new_layout(encoding, entries.shape)
    check_positions(faults.name, layout, max(len(entries.values), capacity or 0))
    if not set(entries.features) <= set(layout.features):
        entries = entries.explode(lv.dim for lv in layout.levels if lv.dim not in layout.features)
    # Levels inside an entry for which we have coordinates: what those leave out is filled with 0.
    filled = [
        k
        for k in range(layout.split, len(layout.levels))
        if layout.levels[k].dim not in entries.features
    ]
    run = layout.levels[layout.lead : layout.split]
    one_each = not filled and bool(run) and (entries.distinct or not run[-1].unique)
    stream = _sorted(entries, layout, filled, one_each)
    if not (filled or one_each) and run:
        stream, one_each = sum_runs(stream), True
    if bound is None:
        bound = (
            min(len(stream.values), math.prod(layout.sizes[: layout.split]))
            if filled
            else len(stream.values)
        )
    positions, coordinates, nodes = _pack_levels(stream, layout, capacity, bound, one_each, faults)
    uncounted = None
    if capacity is not None and layout.has_fixed_capacity:
        check_capacity(faults, np.int64(nodes.count), capacity)
    elif capacity is not None and capacity < bound:
        needed = stream.positions[-1]
        if not one_each:
            starts = run_starts(stream.positions, stream.keys[: len(run)], len(stream.values))
            needed = starts.sum(dtype=needed.dtype)
        check_capacity(faults, needed, capacity)
        # A level under another that was cut short has not seen every entry.
        if faults.flag is not None and any(x is not None for x in positions[layout.lead + 1 :]):
            uncounted = needed

    if nodes.total is not None:
        values = fit(stream.values, nodes.count)
    else:
        sizes = [layout.sizes[k] for k in filled]
        values = _added(nodes, stream, math.prod(sizes) if filled else None, entries.distinct)
        values = values.reshape(nodes.count, *sizes, *stream.values.shape[1:])
    dims = [level.dim for level in layout.levels]
    axes = filled + [dims.index(dim) for dim in entries.features]
    values = values.transpose(0, *(1 + np.argsort(axes)).tolist()) if axes else values
    return recounted(seal(layout, positions, coordinates, values, faults, widen=widen), uncounted)


def _added(nodes: Nodes, stream: Stream, fill: int | None, distinct: bool) -> Array:
    """The values added up by node; and by the last key, if a node has `fill` places."""
    places, sizes = [nodes.owner], [nodes.count]
    if fill is not None:
        places, sizes = [nodes.owner, stream.keys[-1]], [nodes.count, fill]
    size = math.prod(sizes)
    if distinct or size > INT32_MAX // 2 or not can_drift(stream.values.dtype, len(stream.values)):
        return scatter(sizes, places, stream.values, "add")
    ids = where(in_range(nodes.owner, nodes.count), ravel(places, sizes), -1)
    return sum_by_id(size, ids, stream.values)


def level_coordinate(level: Level, coords: Sequence[Array], size: int) -> Array:
    """A level's coordinates, from the dimensions'."""
    coordinate = coords[level.dim]
    if level.floordiv:
        coordinate = coordinate // level.floordiv
    elif level.mod:
        coordinate = coordinate % level.mod
    return cast(coordinate, index_dtype(size))


def _sorted(entries: Entries, layout: Layout, filled: list[int], one_each: bool) -> Stream:
    """The entries as a stream over the leading dense levels; the last key is the place in fill.

    Only what is not yet in order is sorted. From CSR to CSC, the column is the segment and the row
    is the key. The entries already ascend by row, so one stable sort into segments is enough.
    """
    levels, sizes, lead, split = layout.levels, layout.sizes, layout.lead, layout.split
    keys = [level_coordinate(levels[k], entries.coords, sizes[k]) for k in (*range(split), *filled)]
    if filled:
        keys[split:] = [ravel(keys[split:], [sizes[k] for k in filled])]
    slots = len(entries.values)
    xp = namespace(*keys, entries.mask)
    ids = ravel(keys[:lead], sizes[:lead]) if lead else xp.zeros(slots, np.int32)
    count = slots if entries.mask is None else entries.count

    ids_ascend = _follows(levels[:lead], (), entries.sorted_by)
    any_order = one_each and not any(
        level.ordered or level.unique for level in levels[lead : split - 1]
    )
    if any_order and not levels[split - 1].ordered:
        unsorted = lead
    else:
        unsorted = next(
            k
            for k in range(lead, split + 1)
            if _follows(levels[k:split], levels[:k], entries.sorted_by)
        )
    if entries.lines_ascend and not filled and unsorted > lead and levels[split - 1].is_whole:
        unsorted = min(unsorted, split - 1)  # A stable sort by the other levels is enough.
    ids = where(entries.mask, ids, -1) if count is None else ids
    if not (ids_ascend and unsorted == lead and (entries.packed or entries.mask is None)):
        return order(
            ids,
            keys[lead:],
            entries.values,
            segments=layout.segments,
            sizes=sizes[lead:unsorted],
            ids_ascend=ids_ascend,
            count=count,
        )
    if lead or count is None:
        positions = tally(ids, layout.segments, in_order=True, count=count)
    else:
        positions = xp.asarray([0, xp.minimum(count, slots)], index_dtype(slots))
    return Stream(positions, tuple(keys[lead:]), entries.values)


def _follows(levels: Sequence[Level], fixed: Sequence[Level], sorted_by: tuple[int, ...]) -> bool:
    """Whether entries that agree in the `fixed` levels already ascend by `levels`."""
    if not levels:
        return True
    known = set(dimension_order(fixed)[0])
    known_order = tuple(dim for dim in sorted_by if dim not in known)
    dims, complete = dimension_order(levels)
    if not complete and len(levels) > 0 and dimension_order(levels[:-1])[1]:
        last = levels[-1]  # A coordinate's block ascends with it, as does its place in one block.
        alone = last.mod and len(levels) == 1 and any(level.dim == last.dim for level in fixed)
        dims, complete = dims + (last.dim,), bool(last.floordiv or alone)
    return complete and known_order[: len(dims)] == dims


def _pack_levels(
    stream: Stream, layout: Layout, capacity: int | None, bound: int, one_each: bool, faults: Faults
) -> tuple[list[Array], list[Array], Nodes]:
    levels, lead, split = layout.levels, layout.lead, layout.split
    keys, slots = stream.keys[: split - lead], len(stream.values)
    exact = capacity is None and not is_traced(stream.positions, *keys)
    nodes = Nodes(layout.segments, slots, bounds=stream.positions)
    positions: list[Array] = [None] * lead
    coordinates: list[Array] = [None] * lead

    def room(k: int, parents: int, needed: Array) -> int:
        if exact:
            return int(needed)
        return level_room(layout, k, parents, bound if capacity is None else capacity)

    for k in range(lead, split):
        end, kind = _told_apart_by(layout, k), layout.types[k]
        identity: Sequence[Array] | None = keys[: end - lead]
        settled = kind.is_branchless and not levels[k - 1].unique
        if settled or (one_each and end == split and not kind.is_branchless):
            identity = None
        if nodes.total is not None and not kind.is_branchless:
            nodes = Nodes(nodes.count, slots, owner=where(stream.live, arange(slots, *keys), -1))
        packing = Packing(
            nodes, keys[k - lead], identity, functools.partial(room, k, nodes.count), faults
        )
        level_positions, level_coordinates, nodes = kind.pack(levels[k], layout.sizes[k], packing)
        positions.append(level_positions)
        coordinates.append(level_coordinates)

    return positions, coordinates, nodes


def _told_apart_by(layout: Layout, k: int) -> int:
    """How many levels tell the nodes of level `k` apart: for a nonunique one, some below it too."""
    levels, end = layout.levels[: layout.split], k + 1
    while end < len(levels) and not levels[end - 1].unique:
        end += 1
    # A singleton under a unique level holds one child for each parent. Entries that would need two
    # can still be stored if a nonunique level above repeats its node. So each entry gets its own.
    may_repeat = layout.run_end(k) < end
    return len(levels) if may_repeat and has_one_child(levels[end - 1 :]) else end


def level_room(layout: Layout, k: int, parents: int, capacity: int) -> int:
    """The slots of compressed level `k` in an array of this capacity."""
    if layout.run_end(k) == layout.split or not layout.levels[k].unique:
        return capacity
    return min(capacity, parents * layout.sizes[k])

"""NumPy's indexing: members of a batch, single elements, and parts that are sparse again."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.encoding import Encoding, FormatLike
from jsparse.ops.conversion import asformat, todense
from jsparse.ops.gathering import Room, gather, gather_rows, row_dimension
from jsparse.ops.mapping import with_values
from jsparse.ops.rebuilding import fold_batch, map_leaves
from jsparse.ops.sampling import element_at
from jsparse.ops.subscripts import Part, Subscript, read_subscript
from jsparse.ops.views import Window, failed, in_windows, window_bound
from jsparse.primitives.arrays import (
    Array,
    cast,
    is_traced,
    namespace,
    to_device,
    to_host,
    unravel,
    where,
)
from jsparse.primitives.guard import Faults
from jsparse.storage import (
    Entries,
    Layout,
    SparseArray,
    coo_encoding,
    layout_of,
    pack,
    per_member,
    walk,
    without_duplicates,
)
from jsparse.storage.convert import result_encoding, target_encoding
from jsparse.storage.seal import as_capacity


def getitem(
    a: SparseArray, index: Any, *, format: FormatLike = None, capacity: int | None = None
) -> Any:
    """`a[index]`, as in NumPy. See `At.get`."""
    faults, capacity = Faults("indexing"), as_capacity(capacity)
    subscript, like = read_subscript(index, a.shape, faults), a.layout
    if not like.shape:
        result = to_device(faults.poison(subscript.of(to_host(todense(a)))))
        if format is None:
            return result
        return asformat(SparseArray(like, a.pattern, result[..., None]), format, capacity=capacity)
    halves = subscript.split(a.n_batch, new_axes_first=True)
    if halves is None or not (a.n_batch or halves[1].is_identity):
        a = fold_batch(a, 0)
    else:
        members, subscript = halves
        a = a if members.is_identity else map_leaves(members.of, a)
    if format is None and _is_lookup(a.layout, subscript):
        return faults.poison(_elements(a, subscript))
    result = _on_same_pattern(a, subscript)
    if result is None:
        result = _sparse_part(a, subscript, like, format, capacity)
    elif format is not None or capacity is not None:
        result = asformat(result, format, capacity=capacity)
    return failed(result, faults)


def _is_lookup(layout: Layout, subscript: Subscript) -> bool:
    """Whether the index names elements one by one: it slices no sparse axis, and crosses none."""
    sparse = [part for part in subscript.parts if not set(part.axes) <= set(layout.features)]
    return all(part.window is None for part in sparse) and sum(p.is_array for p in sparse) < 2


@jax.jit
def _elements(a: SparseArray, subscript: Subscript) -> Array:
    if not math.prod(subscript.shape):
        return jnp.zeros(a.batch_shape + subscript.shape, a.dtype)
    a = a if a.layout.distinct else without_duplicates(a)
    grid = [jnp.asarray(c) for c in subscript.grid()]
    return per_member(lambda member: jnp.broadcast_to(element_at(member, grid), subscript.shape), a)


def _on_same_pattern(a: SparseArray, subscript: Subscript) -> SparseArray | None:
    """The result, if the index leaves all but the last axes, which are features, as they are."""
    layout, n = a.layout, len(a.layout.shape)
    if layout.is_view:
        return None
    if subscript.is_identity:
        return a
    for level in reversed(layout.levels[layout.split :]):
        if not (level.is_whole and level.dim == n - 1):
            break
        n -= 1
    halves = subscript.split(n, new_axes_first=False)
    if halves is None or not halves[0].is_identity:
        return None
    skip = a.buffer.ndim - len(halves[1].source)
    return with_values(a, halves[1].of(to_host(a.buffer), skip))


def _sparse_part(
    a: SparseArray, subscript: Subscript, like: Layout, format: FormatLike, capacity: int | None
) -> SparseArray:
    """The result in a format of its own, or by way of COO in the user's."""
    shape = subscript.shape
    parts = map(subscript.part, sorted(a.layout.features))
    features = tuple(part.places[0] for part in parts if part.window is not None)
    if format is None:
        encoding = target = result_encoding(like, len(shape), features)
    else:
        encoding = coo_encoding(len(shape), features)
        target = target_encoding(format, a.n_batch + len(shape), a.n_batch, features)
    n = max(target.n_batch - a.n_batch, 0)
    final = layout_of(target.member(), (a.batch_shape + shape)[-target.member().dim_rank :])
    first = len(shape) - len(final.shape)
    inner = zip(final.levels[final.split :], final.entry_shape)
    fill = math.prod(shape[:n]) * math.prod(
        size for lv, size in inner if first + lv.dim not in features
    )
    if capacity is not None and not a.layout.distinct and layout_of(encoding, shape).distinct:
        a = without_duplicates(a)  # Or the terms would count against the capacity.
    blind = a.n_batch or is_traced(*a.pattern.buffers())
    repeats = _repeats(subscript) if blind and capacity is None else None
    # A batch is traced, so that the capacity of the result follows from its type.
    function = _compiled_members if a.n_batch and not a.frozen else _members
    result = function(a, subscript, encoding, capacity, max(fill, 1), repeats, format is None)
    return result if format is None else asformat(result, format, capacity=capacity)


def _repeats(subscript: Subscript) -> int | None:
    """How often one element can be picked, rounded up to a power of 2; None if that is traced."""
    most = 1
    for part in subscript.parts:
        if part.is_array:
            if is_traced(*part.coords):
                return None
            counts = np.unique(np.stack(part.coords), axis=1, return_counts=True)[1]
            most *= 1 << (int(counts.max(initial=1)) - 1).bit_length()
    return most


def _members(
    a: SparseArray,
    subscript: Subscript,
    encoding: Encoding,
    capacity: int | None,
    fill: int,
    repeats: int | None,
    is_final: bool,
) -> SparseArray:
    def member(a: SparseArray) -> SparseArray:
        room = Room(Faults("indexing"), capacity, fill, repeats)
        entries = _placed(_picked(a, subscript, room), subscript)
        result = pack(
            entries,
            encoding,
            capacity if is_final else None,
            faults=room.faults,
            widen=True,
            bound=_bound(a, subscript, entries, encoding),
        )
        return _recounted(result, room) if is_final else result

    return per_member(member, a)


_compiled_members = jax.jit(_members, static_argnums=(2, 3, 4, 5, 6))


def _picked(a: SparseArray, subscript: Subscript, room: Room) -> Entries:
    """The entries by the array's dimensions. Each part's first holds the number of its pick."""
    rows = _rows(a, subscript, room)
    if rows is None:
        entries = walk(a)
    else:
        once = not rows.is_array
        entries = gather_rows(
            a,
            rows.listed()[0],
            dataclasses.replace(room, capacity=None) if once else room,
            once=once,
        )
    rest = [part for part in subscript.parts if part is not rows]
    windows = [Window(0, n, 1) for n in entries.shape]
    for part in rest:
        if not part.is_array:
            windows[part.axes[0]] = part.as_window()
    picks = {part.axes: part.coords for part in rest if part.is_array}
    entries = in_windows(entries, windows).explode(dim for dims in picks for dim in dims)
    return gather(entries, picks, room)


def _rows(a: SparseArray, subscript: Subscript, room: Room) -> Part | None:
    """The part that picks rows, if it is better to go straight to them than to walk the array."""
    layout, dim = a.layout, row_dimension(a.layout)
    if dim is None or subscript.keeps(dim) or len((part := subscript.part(dim)).axes) > 1:
        return None
    counted = not is_traced(*a.pattern.buffers(), *part.coords)
    if part.window is not None:
        size = part.window.size
        few = counted or (
            layout.distinct and size * math.prod(layout.sizes[1 : layout.split]) < a.capacity
        )
        return part if few and size <= a.capacity and not layout.blocks else None
    if counted or not part.is_array:
        return part
    # What is filtered out afterwards would count against the capacity, or swell the safe bound.
    filtered = (
        layout.is_view
        or layout.blocks
        or any(not subscript.keeps(d) for d in range(len(layout.shape)) if d != dim)
    )
    filled = any(level.kind in ("dense", "structured") for level in layout.levels[1 : layout.split])
    return None if filtered or (filled and room.capacity is not None) else part


def _placed(entries: Entries, subscript: Subscript) -> Entries:
    """The entries by the result's axes."""
    shape, features = subscript.shape, entries.features
    zeros = namespace(*entries.coords, entries.mask).zeros(len(entries.values), np.int32)
    coords: list[Array] = [zeros] * len(shape)
    for part in subscript.parts:
        found, sizes = entries.coords[part.axes[0]], [shape[place] for place in part.places]
        for place, c in zip(part.places, [None] if found is None else unravel(found, sizes)):
            coords[place] = c
    widths = [shape[place] for dim in features for place in subscript.part(dim).places]
    claimed = {place for part in subscript.parts for place in part.places}
    sorted_by = [place for dim in entries.sorted_by for place in subscript.part(dim).places]
    # A new axis is constant, so it may stand wherever a format is likely to want it.
    for new in (place for place in range(len(shape)) if place not in claimed):
        sorted_by.insert(sum(place < new for place in sorted_by), new)
    return dataclasses.replace(
        entries,
        shape=shape,
        coords=tuple(coords),
        values=entries.values.reshape(len(entries.values), *widths),
        sorted_by=tuple(sorted_by),
    )


def _bound(
    a: SparseArray, subscript: Subscript, entries: Entries, encoding: Encoding
) -> int | None:
    """A count that the result cannot exceed, if one is known that `pack` would not find."""
    if encoding.levels == a.layout.levels and all(
        p.window and p.places == p.axes for p in subscript.parts
    ):
        return window_bound(a, [part.as_window() for part in subscript.parts])
    if encoding.dim_rank < encoding.lvl_rank or not entries.distinct:
        return None
    places = math.prod(n for n, c in zip(entries.shape, entries.coords) if c is not None)
    return min(places, len(entries.values))


def _recounted(a: SparseArray, room: Room) -> SparseArray:
    """If a gather was cut short without raising, `nse` is to tell what it needed."""
    compressed = [k for k, p in enumerate(a.pattern.positions) if p is not None]
    if room.needed is None or not compressed:
        return a
    positions, k = list(a.pattern.positions), compressed[-1]
    stretched = a.pattern.open(a.layout)[k].recount(cast(room.needed, positions[k].dtype))
    positions[k] = where(room.needed > room.capacity, stretched, positions[k])
    return SparseArray(a.layout, a.pattern._replace(positions=tuple(positions)), a.buffer)

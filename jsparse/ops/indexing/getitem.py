"""NumPy's indexing: members of a batch, single elements, and parts that are sparse again."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array, is_traced, namespace, to_device, to_host, unravel
from jsparse.core.placement import placed
from jsparse.encoding import Encoding, FormatLike
from jsparse.ops.converting.conversion import asformat, todense
from jsparse.ops.indexing.gathering import Room, gather, gather_rows, row_dimension
from jsparse.ops.indexing.subscripts import Part, Subscript, read_subscript
from jsparse.ops.indexing.views import Window, in_windows, window_bound
from jsparse.ops.pointwise.mapping import with_values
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
from jsparse.storage.build import fold_batch
from jsparse.storage.encodings import result_encoding, target_encoding
from jsparse.storage.layout import Shape
from jsparse.storage.lookup import element_at
from jsparse.storage.marks import failed
from jsparse.storage.members import map_leaves
from jsparse.storage.seal import as_capacity, recounted


@placed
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
    else:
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
    return per_member(
        lambda member: jnp.broadcast_to(element_at(member, grid), subscript.shape),
        a,
        values=True,
        reads=(),
    )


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
    fill = _fill(target, a.batch_shape + shape, a.n_batch, features)
    if capacity is not None and not a.layout.distinct and layout_of(encoding, shape).distinct:
        a = without_duplicates(a)  # Or the terms would count against the capacity.
    blind = a.n_batch or is_traced(*a.pattern.buffers())
    repeats = _repeats(subscript) if blind and capacity is None else None
    # A batch is traced, so that the capacity of the result follows from its type.
    function = _compiled_members if a.n_batch and not a.frozen else _members
    result = function(a, subscript, encoding, capacity, fill, repeats, format is None)
    return result if format is None else asformat(result, format, capacity=capacity)


def _fill(target: Encoding, shape: Shape, n_batch: int, features: tuple[int, ...]) -> int:
    """How many gathered slots of one member a unit of capacity can take in under `target`."""
    n = target.n_batch
    layout = layout_of(target.member(), shape[n:])
    inner = zip(layout.levels[layout.split :], layout.entry_shape)
    sizes = (size for level, size in inner if n + level.dim - n_batch not in features)
    return max(math.prod(shape[n_batch:n]) * math.prod(sizes), 1)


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
        return recounted(result, room.needed) if is_final else result

    # Rows that are gone to hand their coordinates on, and must not cost a pass over all others.
    dim = row_dimension(a.layout)
    goes_to_rows = dim is not None and not subscript.keeps(dim)
    return per_member(member, a, reads=() if goes_to_rows else None)


_compiled_members = jax.jit(_members, static_argnums=(2, 3, 4, 5, 6))


def _picked(a: SparseArray, subscript: Subscript, room: Room) -> Entries:
    """The entries by the array's dimensions. Each part's first holds the number of its pick."""
    rows, entries = _rows(a, subscript, room) or (None, walk(a))
    rest = [part for part in subscript.parts if part is not rows]
    windows = [Window(0, n, 1) for n in entries.shape]
    for part in rest:
        if not part.is_array:
            windows[part.axes[0]] = part.as_window()
    picks = {part.axes: part.coords for part in rest if part.is_array}
    entries = in_windows(entries, windows).explode(dim for dims in picks for dim in dims)
    return gather(entries, picks, room)


def _rows(a: SparseArray, subscript: Subscript, room: Room) -> tuple[Part, Entries] | None:
    """The part that picks rows, and their entries, if going to them beats walking the array."""
    layout, dim = a.layout, row_dimension(a.layout)
    if dim is None or subscript.keeps(dim) or len((part := subscript.part(dim)).axes) > 1:
        return None
    count = math.prod(subscript.shape[place] for place in part.places)
    if part.window is not None and (layout.blocks or count > min(a.capacity, layout.sizes[0] // 2)):
        return None
    # The user's capacity can limit this step only if all that it gathers is in the result.
    others = (other for other in subscript.parts if other is not part)
    is_last = (
        part.is_array
        and not (layout.is_view or layout.blocks)
        and not any(kind.has_fill for kind in layout.types[1 : layout.split])
        and all(
            subscript.keeps(p.axes[0]) or (p.axes[0] in layout.features and not p.is_array)
            for p in others
        )
    )
    if not is_last:
        few = layout.distinct and count * math.prod(layout.sizes[1 : layout.split]) < a.capacity
        if not few and is_traced(*a.pattern.buffers(), *part.coords):
            return None
        room = dataclasses.replace(room, capacity=None)
    return part, gather_rows(a, part.listed()[0], room, once=not part.is_array)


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
    values = entries.values.reshape(len(entries.values), *widths)
    return entries.moved(coords, sorted_by, shape=shape, values=values)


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

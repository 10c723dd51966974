"""Copies of an array with an indexed part set or added to."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    both,
    cast,
    index_dtype,
    is_traced,
    namespace,
    ravel,
    take,
    to_host,
)
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import asformat, astype
from jsparse.ops.indexing.gathering import matches
from jsparse.ops.indexing.getitem import getitem
from jsparse.ops.indexing.subscripts import Subscript, read_subscript
from jsparse.ops.indexing.views import Window, in_windows
from jsparse.ops.inputs import as_operand, as_values, result_dtype
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.primitives.guard import Faults
from jsparse.storage import Entries, SparseArray, coo_encoding, layout_of, pack, walk, walk_all
from jsparse.storage.blocks import same_blocks
from jsparse.storage.convert import store
from jsparse.storage.encodings import result_encoding
from jsparse.storage.lookup import locate_in_member
from jsparse.storage.marks import failed, inherited
from jsparse.storage.pack import level_coordinate
from jsparse.storage.seal import as_capacity


@placed
def update(
    mode: str, a: SparseArray, index: Any, values: Any, format: FormatLike, capacity: int | None
) -> SparseArray:
    """`At.set` or `At.add`, as `mode` says."""
    faults, capacity = Faults(f"at[...].{mode}"), as_capacity(capacity)
    subscript = read_subscript(index, a.shape, faults)
    values = _conformed(values, a.dtype, subscript.shape, faults.name)
    result = _in_place(mode, a, subscript, values) if a.frozen else None
    if result is None:
        # A batch is traced, so that the capacity of the result follows from its type.
        function = _compiled_merged if a.n_batch else _merged
        result = function(a, subscript, values, mode, capacity if format is None else None)
    if format is not None or capacity not in (None, result.capacity):
        result = asformat(result, format, capacity=capacity)
    return failed(result, faults)


def _conformed(values: Any, dtype: np.dtype, shape: tuple[int, ...], name: str) -> Any:
    """`values` with the array's dtype, and a shape that broadcasts to `shape` in its rank."""
    values = as_operand(values, name=name)
    kinds = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)
    given, own = (
        next(k for k, kind in enumerate(kinds) if jnp.issubdtype(t, kind))
        for t in (result_dtype(values), dtype)
    )
    if given > own:
        raise ValueError(
            f"{name}: values of dtype {result_dtype(values)} would lose data in an array of dtype "
            f"{dtype}. Convert one of them with astype first."
        )
    found = np.shape(values) if np.isscalar(values) else values.shape
    extra = max(len(found) - len(shape), 0)
    if math.prod(found[:extra]) != 1 or any(
        n not in (1, size) for n, size in zip(found[::-1], shape[::-1])
    ):
        raise ValueError(
            f"{name}: values of shape {found} do not broadcast to the indexed shape {shape}."
        )
    if not isinstance(values, SparseArray):
        return as_values(values, dtype, name=name).reshape(
            ((1,) * len(shape) + found)[len(found) :]
        )
    values = astype(values, dtype)
    values = getitem(values, (0,) * extra) if extra else values
    return broadcast_to(values, shape) if values.shape != shape else values


def _is_last(subscript: Subscript) -> list[tuple[tuple[int, ...], Array]]:
    """For each part with index arrays, its places, and which picks no later one repeats."""
    lasts = []
    for part in subscript.parts:
        if part.is_array:
            sizes = [subscript.source[axis] for axis in part.axes]
            _, end, numbers = matches(part.coords, part.coords, sizes)
            lasts.append((part.places, take(numbers, end - 1) == arange(len(numbers), numbers)))
    return lasts


def _in_place(mode: str, a: SparseArray, subscript: Subscript, values: Any) -> SparseArray | None:
    """A frozen array with new values, if it is known to store every element that is indexed."""
    layout, n, grid = a.layout, a.n_batch, subscript.grid()
    if isinstance(values, SparseArray) or is_traced(*grid) or layout.is_view or not layout.distinct:
        return None
    coords = [np.asarray(c) for c in grid[n:]]
    sparse = [dim for dim in range(len(coords)) if dim not in layout.features]
    together = dict(zip(sparse, np.broadcast_arrays(*(coords[dim] for dim in sparse))))
    slot, found = locate_in_member(a, [together.get(dim) for dim in range(len(coords))])
    if not found.all():
        return None
    for places, last in _is_last(subscript) if mode == "set" else ():
        shape = [size if place in places else 1 for place, size in enumerate(subscript.shape)]
        slot = np.where(last.reshape(shape), slot, a.capacity)
    levels = zip(layout.levels[layout.split :], layout.entry_shape)
    inner = [level_coordinate(level, coords, size) for level, size in levels]
    update = getattr(jnp.asarray(a.buffer).at[(*grid[:n], slot, *inner)], mode)
    return a._reusing_pattern(update(values, mode="drop"), layout.for_new_values)


def _merged(
    a: SparseArray, subscript: Subscript, values: Any, mode: str, capacity: int | None
) -> SparseArray:
    old, new = walk_all(a), _entries_of(values, subscript.shape)
    features = [
        dim
        for dim in old.features
        if subscript.keeps(dim) and subscript.part(dim).places[0] in new.features
    ]
    places = [subscript.part(dim).places[0] for dim in features]
    exploded = [place for place in new.features if place not in places]
    index_dtype(len(new.values) * math.prod(new.shape[place] for place in exploded))
    old, new = old.explode(set(old.features) - set(features)), new.explode(exploded)
    room = _room(a, subscript, values, len(new.values), mode)
    if mode == "set":
        old = old.keep(~_is_indexed(old, subscript))
    entries = _joined(old, _moved(new, subscript, features, mode), distinct=mode == "set")
    member = a.layout.features
    encoding = result_encoding(a.layout, len(a.layout.shape), member)
    if a.n_batch:  # Distinct entries are known to fit a member's share of the slots.
        summed = coo_encoding(a.ndim, entries.features)
        entries = walk(pack(entries, summed, faults=Faults(mode)))
    if capacity is None and (a.n_batch or is_traced(*entries.coords, entries.mask)):
        layout = layout_of(encoding, a.layout.shape)
        capacity = min(room, layout.possible_entries(layout.shape)) if layout.distinct else room
    faults = inherited(f"at[...].{mode}", a, values)
    return store(entries, encoding.batched(a.n_batch), capacity, faults=faults, widen=True)


_compiled_merged = jax.jit(_merged, static_argnums=(3, 4))


def _entries_of(values: Any, shape: tuple[int, ...]) -> Entries:
    """The entries of the values; of dense ones, a single entry of which every axis is a feature."""
    if isinstance(values, SparseArray):
        return walk_all(values)
    values = to_host(values)
    whole = namespace(values).broadcast_to(values, (1, *shape))
    return Entries(shape, (None,) * len(shape), whole, distinct=True)


def _room(a: SparseArray, subscript: Subscript, values: Any, slots: int, mode: str) -> int:
    """The entries that one member can have after an update of so many slots."""
    n, is_sparse = a.n_batch, isinstance(values, SparseArray)
    # Along these places of the values, a member gets the share of one index only.
    shared = [
        place
        for part in subscript.parts
        if part.axes[-1] < n and (mode == "set" or not part.is_array)
        for place in part.places
        if not is_sparse or place < values.n_batch
    ]
    members = max(math.prod(subscript.shape[place] for place in shared), 1)
    whole = all(map(subscript.keeps, range(n, a.ndim)))
    if (
        whole
        and is_sparse
        and values.layout.shape == a.layout.shape
        and same_blocks(a.layout, values.layout)
    ):
        slots = math.prod(values.batch_shape) * values.capacity
    return (
        max(a.capacity, slots // members)
        if whole and mode == "set"
        else a.capacity + slots // members
    )


def _is_indexed(entries: Entries, subscript: Subscript) -> Array:
    """Which entries lie in the part that the subscript names."""
    windows = [Window(0, n, 1) for n in entries.shape]
    inside = namespace(*entries.coords).ones(len(entries.values), bool)
    for part in subscript.parts:
        if part.is_array:
            coords, sizes = zip(*((entries.coords[d], entries.shape[d]) for d in part.axes))
            begin, end, _ = matches(coords, part.coords, sizes)
            inside = inside & (begin < end)
        else:
            windows[part.axes[0]] = part.as_window()
    return both(inside, in_windows(dataclasses.replace(entries, mask=None), windows).mask)


def _moved(new: Entries, subscript: Subscript, features: list[int], mode: str) -> Entries:
    """Entries by the axes of the indexed part, as entries of the array."""

    def number(places: tuple[int, ...]) -> Array:
        if not places:
            return namespace(*new.coords).zeros(len(new.values), np.int32)
        return ravel([new.coords[p] for p in places], [subscript.shape[p] for p in places])

    coords: list[Array] = [None] * len(subscript.source)
    for part in subscript.parts:
        if part.window is None:
            for axis, picks in zip(part.axes, part.coords):
                coords[axis] = take(picks, number(part.places))
        elif (axis := part.axes[0]) not in features:
            steps = cast(number(part.places), index_dtype(subscript.source[axis]))
            coords[axis] = part.window.offset + part.window.stride * steps
    for places, last in _is_last(subscript) if mode == "set" else ():
        new = new.keep(take(last, number(places)))
    return new.moved(coords, (), shape=subscript.source)


def _joined(old: Entries, new: Entries, *, distinct: bool) -> Entries:
    def chained(x: Array, y: Array) -> Array:
        return None if x is None else namespace(x, y).concatenate([x, y])

    masks = (np.ones(len(e.values), bool) if e.mask is None else e.mask for e in (old, new))
    return Entries(
        old.shape,
        tuple(map(chained, old.coords, new.coords)),
        chained(old.values, new.values),
        chained(*masks),
        distinct=distinct and old.distinct and new.distinct,
    )

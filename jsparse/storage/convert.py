"""From any format to any other, with or without batch levels."""

import functools
import math

import numpy as np

from jsparse.core.arrays import Array, arange, on_host, ravel, take, to_device, where
from jsparse.encoding import Encoding
from jsparse.primitives.guard import Faults
from jsparse.primitives.sort import order
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import join, map_to_arrays, per_member, walk_all
from jsparse.storage.blocks import from_grid, same_blocks
from jsparse.storage.entries import Entries
from jsparse.storage.layout import Layout, check_positions, layout_of
from jsparse.storage.marks import inherited
from jsparse.storage.pack import pack
from jsparse.storage.seal import check_capacity
from jsparse.storage.walk import walk


def convert(
    a: SparseArray, encoding: Encoding, capacity: int | None = None, *, name: str = "asformat"
) -> SparseArray:
    """`a` under a whole encoding, batch levels included; `a` itself if it is already so."""
    if a.encoding == encoding and capacity is None:
        return a
    encoding.check_tensor(a.shape, a.dtype)
    if encoding.n_batch != a.n_batch:
        return store(walk_all(a), encoding, capacity, faults=inherited(name, a))
    target = layout_of(encoding.member(), a.layout.shape)
    if target.encoding == a.layout.encoding and capacity is None:  # Batch slices alone differ.
        return a
    member = functools.partial(repack, encoding=target.encoding, capacity=capacity, name=name)
    return map_to_arrays(
        member, a, a.batch_shape, _bound(a, target) if capacity is None else capacity
    )


def repack(
    a: SparseArray,
    encoding: Encoding,
    capacity: int | None = None,
    *,
    name: str,
    widen: bool = False,
) -> SparseArray:
    """One member walked and packed anew. Blocks that both encodings have move whole."""
    source, target = a.layout, layout_of(encoding, a.layout.shape)
    faults = Faults(name)
    if not same_blocks(source, target):
        return pack(walk(a), encoding, capacity, faults=faults, widen=widen)
    grid = a._reusing_pattern(a.buffer, source.grid)
    packed = pack(walk(grid), target.grid.encoding, capacity, faults=faults, widen=widen)
    return from_grid(packed, target)


def _bound(a: SparseArray, target: Layout) -> int:
    """The capacity that `repack` gives when it cannot count."""
    source = a.layout
    if same_blocks(source, target):
        source, target = source.grid, target.grid
    whole = set(source.features) & set(target.features)
    inner = zip(source.levels[source.split :], source.entry_shape)
    slots = a.capacity * math.prod(n for level, n in inner if level.dim not in whole)
    fills = len(target.entry_shape) > len(whole)
    return min(slots, math.prod(target.sizes[: target.split])) if fills else slots


def store(
    entries: Entries,
    encoding: Encoding,
    capacity: int | None,
    *,
    faults: Faults,
    widen: bool = False,
) -> SparseArray:
    """Packs entries over all axes under an encoding that may have batch levels."""
    encoding.check_tensor(entries.shape, entries.values.dtype)
    n, member = encoding.n_batch, encoding.member()
    if not n:
        return to_device(pack(entries, member, capacity, faults=faults, widen=widen))
    entries = entries.explode(range(n))
    batch, layout = entries.shape[:n], layout_of(member, entries.shape[n:])
    slots = max(len(entries.values), math.prod(batch) * (capacity or 0))
    check_positions(faults.name, layout, slots, math.prod(batch))
    dims = [dim for dim in range(n, len(entries.shape)) if dim not in entries.features]
    keys = [entries.coords[dim] for dim in dims]
    ids = where(entries.mask, ravel(entries.coords[:n], batch), -1)
    ascend = entries.sorted_by[:n] == tuple(range(n))
    stream = order(ids, keys, entries.values, segments=math.prod(batch), ids_ascend=ascend)
    sorted_by = tuple(d - n for d in entries.sorted_by if d >= n)

    def pack_window(begin: Array, count: Array, slots: int) -> SparseArray:
        own = Faults(faults.name)
        own.flag = faults.flag
        if slots < len(ids) and not on_host(count):
            check_capacity(own, where(count > slots, count), capacity or 0)
        index = arange(slots, begin)
        found = dict(zip(dims, (take(key, begin + index) for key in stream.keys)))
        coords = tuple(found.get(dim) for dim in range(n, len(entries.shape)))
        values = take(stream.values, begin + index)
        mask = index < count
        part = Entries(layout.shape, coords, values, mask, sorted_by, entries.distinct, packed=True)
        return pack(part, member, capacity, faults=own, widen=widen)

    begins, counts = stream.positions[:-1], stream.positions[1:] - stream.positions[:-1]
    if len(begins) and on_host(begins) and not (widen and member.pos_width):
        packed = [pack_window(begin, count, int(count)) for begin, count in zip(begins, counts)]
        return to_device(join(packed, batch, packed[0].layout, capacity))
    slots = int(counts.max(initial=0)) if on_host(begins) else len(ids)
    if capacity is not None and entries.distinct and not layout.has_fixed_capacity:
        slots = min(slots, capacity * math.prod(layout.entry_shape))
    windows = (np.reshape(begins, batch), np.reshape(counts, batch))
    return per_member(lambda window: pack_window(window[0], window[1], slots), windows, n_batch=n)

"""From any format to any other, and from an operation's entries to its result."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jsparse.encoding import Encoding, FormatLike, Level, format_name, resolve_format
from jsparse.primitives.arrays import Array, arange, on_host, ravel, take, to_device, where
from jsparse.primitives.guard import Faults
from jsparse.primitives.order import order
from jsparse.primitives.placement import placed
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import join, map_to_sparse, per_member, walk_all
from jsparse.storage.entries import Entries, walk
from jsparse.storage.layout import Layout, check_positions, has_one_child, layout_of
from jsparse.storage.marks import inherited
from jsparse.storage.pack import pack
from jsparse.storage.seal import as_capacity, check_capacity


@placed
def build(
    name: str,
    make: Callable[..., Entries],
    *operands: Any,
    like: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
    bound: int | None = None,
) -> SparseArray:
    """The sparse result of an operation that is written for one member.

    Args:
        name: The operation's, for errors.
        make: Takes the operands' members, as `per_member` gives them, and returns the entries.
        operands: Sparse arrays, and dense ones that have the batch axes.
        like: The array whose format the result takes where it fits; by default the first operand.
        format: The user's format for the whole result, if any.
        capacity: The user's capacity, if any.
        bound: As for `pack`, valid for the format of `like`.
    """
    like, capacity = operands[0] if like is None else like, as_capacity(capacity)
    n_batch = max(x.n_batch for x in operands if isinstance(x, SparseArray))
    rebatched: list[Encoding] = []

    def member(*operands: Any) -> SparseArray:
        entries, faults = make(*operands), Faults(name)
        ndim = len(entries.shape)
        if format is None:
            encoding = result_encoding(like.layout, ndim, entries.features)
            same = encoding.levels == like.layout.levels
            return pack(
                entries,
                encoding,
                capacity,
                faults=faults,
                widen=True,
                bound=bound if same else None,
            )
        target = target_encoding(format, n_batch + ndim, n_batch, entries.features)
        target.check_tensor((0,) * (n_batch + ndim), entries.values.dtype)
        if target.n_batch == n_batch:
            return pack(entries, target.member(), capacity, faults=faults)
        rebatched.append(target)
        return pack(entries, coo_encoding(ndim, entries.features), faults=faults)

    result = per_member(member, *operands)
    return convert(result, rebatched[0], capacity, name=name) if rebatched else result


def build_whole(
    name: str,
    entries: Entries,
    *operands: Any,
    like: SparseArray,
    n_batch: int = 0,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """As `build`, from entries over all axes, of which the first `n_batch` become batch levels.

    The result inherits a mark from `like` and from the `operands` that the entries come from.
    """
    ndim = len(entries.shape)
    features = tuple(dim - n_batch for dim in entries.features if dim >= n_batch)
    if format is None:
        encoding = result_encoding(like.layout, ndim - n_batch, features).batched(n_batch)
    else:
        encoding = target_encoding(format, ndim, n_batch, features)
    faults = inherited(name, like, operands)
    return store(entries, encoding, as_capacity(capacity), faults=faults, widen=format is None)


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
    member = functools.partial(
        convert_member, encoding=target.encoding, capacity=capacity, name=name
    )
    return map_to_sparse(
        member, a, a.batch_shape, _bound(a, target) if capacity is None else capacity
    )


def convert_member(
    a: SparseArray,
    encoding: Encoding,
    capacity: int | None = None,
    *,
    name: str,
    widen: bool = False,
) -> SparseArray:
    """One member under another encoding. Its buffers may be NumPy's."""
    if a.layout.encoding == encoding and capacity is None:
        return a
    return repack(a, encoding, capacity, name=name, widen=widen)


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
    on_grid = a.reusing_pattern(a.buffer, source.grid)
    packed = pack(walk(on_grid), target.grid.encoding, capacity, faults=faults, widen=widen)
    return from_grid(packed, target)


def from_grid(a: SparseArray, layout: Layout) -> SparseArray:
    """An array on `layout.grid` as one under `layout`, keeping its integer widths."""
    widths = {"pos_width": a.layout.encoding.pos_width, "crd_width": a.layout.encoding.crd_width}
    return a.reusing_pattern(a.buffer, layout.with_encoding(layout.encoding.replace(**widths)))


def same_blocks(a: Layout, b: Layout) -> bool:
    """Whether both store the same dense blocks, so that entries can move whole."""
    return (
        bool(a.blocks)
        and a.blocks == b.blocks
        and not any(level.mod for x in (a, b) for level in x.levels[: x.split])
    )


def _bound(a: SparseArray, target: Layout) -> int:
    """The capacity that `convert_member` gives when it cannot count."""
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
    template = dataclasses.replace(
        entries,
        shape=layout.shape,
        sorted_by=tuple(d - n for d in entries.sorted_by if d >= n),
        packed=True,
    )

    def pack_window(begin: Array, count: Array, slots: int) -> SparseArray:
        own = Faults(faults.name)
        own.flag = faults.flag
        if slots < len(ids) and not on_host(count):
            check_capacity(own, where(count > slots, count), capacity or 0)
        index = arange(slots, begin)
        found = dict(zip(dims, (take(key, begin + index) for key in stream.keys)))
        coords = tuple(found.get(dim) for dim in range(n, len(entries.shape)))
        values = take(stream.values, begin + index)
        part = dataclasses.replace(template, coords=coords, values=values, mask=index < count)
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


def target_encoding(
    format: FormatLike, ndim: int, n_batch: int, features: tuple[int, ...]
) -> Encoding:
    """What a user's format means for an array that has batch levels and features already.

    Both are kept unless the format leaves no room for them. `features` are a member's dimensions.
    """
    rank = ndim - n_batch
    n_dense = 0
    while rank - 1 - n_dense in features and rank - n_dense > 2:
        n_dense += 1
    for batch, dense in ((n_batch, n_dense), (n_batch, 0)):
        try:
            return resolve_format(format, ndim, n_batch=batch, n_dense=dense)
        except ValueError:
            continue
    return resolve_format(format, ndim)


def coo_encoding(
    ndim: int, features: tuple[int, ...] = (), order: tuple[int, ...] | None = None
) -> Encoding:
    """Sorted COO without duplicates over the dimensions in `order`, above dense features."""
    dims = [dim for dim in (range(ndim) if order is None else order) if dim not in features]
    sparse = [
        Level("singleton" if k else "compressed", dim, unique=k == len(dims) - 1)
        for k, dim in enumerate(dims)
    ]
    return Encoding(sparse + [Level("dense", dim) for dim in features])


def result_encoding(like: Layout, ndim: int, features: tuple[int, ...] = ()) -> Encoding:
    """The member encoding for a new pattern: `like`'s where any pattern of this rank fits it."""
    encoding = like.for_new_values.encoding.replace(slices=None)
    levels = like.levels[: like.split]
    one_child = has_one_child(levels)
    general = not one_child and all(level.kind != "structured" for level in levels)
    if general and ndim == len(like.shape) and set(like.features) <= set(features):
        return encoding
    dims = [dim for dim in range(ndim) if dim not in features]
    if len(dims) != 2 or one_child or format_name(encoding) == "coo":
        return coo_encoding(ndim, features)
    if ndim == len(like.shape) and levels[0].dim == dims[1]:
        dims.reverse()
    sparse = [Level("dense", dims[0]), Level("compressed", dims[1])]
    return Encoding(sparse + [Level("dense", dim) for dim in features])


def unview(a: SparseArray) -> SparseArray:
    """`a` with buffers of its own: a copy of a view, any other array itself."""
    return build("slice", walk, a) if a.layout.is_view else a


def without_duplicates(a: SparseArray) -> SparseArray:
    """`a`, as an ordinary array of the same format, with no two entries at one place."""
    if a.layout.distinct:
        return unview(a)
    result = a.layout.for_new_values.encoding.replace(slices=None)

    def member(a: SparseArray) -> SparseArray:
        layout = a.layout.grid if a.layout.blocks else a.layout
        levels = tuple(level.dim for level in layout.levels)
        entries = walk(a.reusing_pattern(a.buffer, layout))
        faults = Faults("sum_duplicates")
        summed = pack(entries, coo_encoding(len(levels), entries.features, levels), faults=faults)
        if not a.layout.blocks:
            return pack(walk(summed), result, faults=faults)
        packed = pack(walk(summed), a.layout.for_new_values.grid.encoding, faults=faults)
        return from_grid(packed, a.layout.for_new_values)

    return per_member(member, a)

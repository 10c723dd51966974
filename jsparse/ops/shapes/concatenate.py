"""Arrays put side by side, each at its offsets, into a larger one that is otherwise empty."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.core.arrays import Array, cast, index_dtype, namespace
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import astype
from jsparse.ops.inputs import as_values, result_dtype
from jsparse.storage import Entries, Layout, SparseArray, walk_all
from jsparse.storage.blocks import entry_extents, grid_shape, keeps_blocks, off_grid, on_grid
from jsparse.storage.build import rebuild
from jsparse.storage.dense import stored_whole
from jsparse.storage.layout import Shape


def as_members(
    arrays: Sequence[Any], dtype: Any = None, *, name: str
) -> tuple[list[SparseArray], SparseArray]:
    """Sparse arrays of one rank and dtype, and the one whose format the result takes.

    Dense ones are stored whole, with the batch levels and features of the first sparse one.
    """
    given = [x if isinstance(x, SparseArray) else as_values(x, name=name) for x in arrays]
    if not given:
        raise ValueError(f"{name} needs at least one array.")
    if len({x.ndim for x in given}) > 1 or not given[0].ndim:
        raise ValueError(
            f"{name}: the arrays need one number of axes, at least 1, but have the shapes "
            f"{list(dict.fromkeys(x.shape for x in given))}."
        )
    first = next((k for k, x in enumerate(given) if isinstance(x, SparseArray)), 0)
    like = given[first]
    levels = (like.n_batch, like.layout.features) if isinstance(like, SparseArray) else (0, ())
    dtype = result_dtype(*{x.dtype for x in given}) if dtype is None else dtype
    sparse = [x if isinstance(x, SparseArray) else stored_whole(x, *levels) for x in given]
    sparse = [astype(x, dtype) for x in sparse]
    return sparse, sparse[first]


def place(
    name: str,
    arrays: Sequence[SparseArray],
    offsets: Sequence[Shape],
    shape: Shape,
    *,
    like: SparseArray,
    format: FormatLike,
    capacity: int | None,
) -> SparseArray:
    """An array of `shape` with each of `arrays` at its offsets, which ascend. They do not overlap.

    The arrays have the rank of the result, and span all of their batch axes.
    """
    n = min(a.n_batch for a in arrays)
    index_dtype(*shape[n:])
    own, starts, size = like.layout, [offset[n:] for offset in offsets], shape[n:]
    alike = all(a.n_batch == n for a in arrays)
    aligned = not any(start[dim] % block for start in starts for dim, block in own.blocks.items())
    whole = alike and aligned and keeps_blocks([like, *arrays], format)
    bound = None
    if whole:
        corner = (0,) * len(own.blocks)
        starts = [grid_shape(own, start)[: len(size)] + corner for start in starts]
        arrays, size, format = [on_grid(a) for a in arrays], grid_shape(own, size), None
        like = like._reusing_pattern(like.buffer, own.grid)
    elif alike and own.has_blocks:
        touched = sum(_blocks_touched(a, start, own) for a, start in zip(arrays, starts))
        bound = min(touched, own.possible_entries(size))

    def make(*arrays: SparseArray) -> Entries:
        return joined([walk_all(a) for a in arrays], starts, size)

    result = rebuild(
        name, make, *arrays, n_batch=n, like=like, format=format, capacity=capacity, bound=bound
    )
    return off_grid(result, own, shape) if whole else result


def _blocks_touched(a: SparseArray, start: Shape, target: Layout) -> int:
    """How many entries of `target` the entries of `a` can meet once they are moved to `start`."""
    count = a.capacity
    for dim, (span, block) in enumerate(zip(entry_extents(a.layout), entry_extents(target))):
        if dim in target.features:
            continue
        span = a.layout.shape[dim] if dim in a.layout.features else span
        step = math.gcd(span, block)  # The furthest into a block that an entry can begin:
        count *= -(-(block - step + start[dim] % step + span) // block)
    return count


def joined(parts: Sequence[Entries], starts: Sequence[Shape], shape: Shape) -> Entries:
    """The entries of all parts, each moved to its start. Features are filled out with zeros."""
    features = sorted(set.intersection(*(set(part.features) for part in parts)))
    parts = [part.explode(set(part.features) - set(features)) for part in parts]
    coords = [
        None
        if dim in features
        else _chained([shifted(p.coords[dim], start[dim], size) for p, start in zip(parts, starts)])
        for dim, size in enumerate(shape)
    ]
    values = [_widened(part, start, shape) for part, start in zip(parts, starts)]
    mask = None
    if any(part.mask is not None for part in parts):
        mask = _chained([np.ones(len(p.values), bool) if p.mask is None else p.mask for p in parts])
    apart = [
        dim
        for dim in range(len(shape))
        if dim not in features
        and all(s[dim] + p.shape[dim] <= t[dim] for p, s, t in zip(parts, starts, starts[1:]))
    ]
    orders = zip(*(part.sorted_by for part in parts))
    sorted_by = tuple(dims[0] for dims in itertools.takewhile(lambda d: len(set(d)) == 1, orders))
    return Entries(
        shape,
        tuple(coords),
        _chained(values),
        mask,
        sorted_by=sorted_by if sorted_by and sorted_by[0] in apart else (),
        distinct=bool(apart) and all(part.distinct for part in parts),
        packed=all(part.mask is None for part in parts[:-1]) and parts[-1].packed,
    ).knowing(lines_ascend=bool(apart) and all(part.lines_ascend for part in parts))


def _chained(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else namespace(*arrays).concatenate(arrays)


def _widened(part: Entries, start: Shape, shape: Shape) -> Array:
    margins = [(start[d], shape[d] - start[d] - part.shape[d]) for d in part.features]
    if not any(map(any, margins)):
        return part.values
    return namespace(part.values).pad(part.values, [(0, 0), *margins])


def shifted(coordinate: Array, offset: Array, size: int) -> Array:
    """`coordinate + offset`, in the dtype of an axis of `size`."""
    coordinate = cast(coordinate, index_dtype(size))
    return coordinate if isinstance(offset, int) and not offset else coordinate + offset

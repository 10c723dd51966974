"""A member's slots as segments by its outermost dimensions, for primitives that loop over rows."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from jsparse.core.arrays import Array, arange, index_dtype, namespace, ravel, take, where
from jsparse.primitives.contraction.plan import Plan
from jsparse.primitives.marks import spoiled, with_mark
from jsparse.primitives.positions import bounds
from jsparse.primitives.sort import tally
from jsparse.storage.array import SparseArray
from jsparse.storage.marks import inherited
from jsparse.storage.shapes import require_fitting
from jsparse.storage.walk import is_windowed, level_coordinates, walk, window_of


class Segments(NamedTuple):
    """Segments of the slots of `walk(a)`.

    Attributes:
        dims: Segment `s` holds the entries whose coordinates in these ravel to `s`. With none,
            there is one segment.
        exact: Whether every slot in a segment is an entry; if not, the mask is needed too.
        from_zero: Whether the first begins at the first slot, unless the pattern is broken.
    """

    dims: tuple[int, ...]
    positions: Array
    loose: bool
    exact: bool
    from_zero: bool


class Access(NamedTuple):
    """How each slot finds its row in dense arrays that are indexed by sets of dimensions.

    Attributes:
        keyed: The sets that the segments do not serve.
        keys: For each of those, every slot's coordinates ravelled; -1 leaves the slot out.
        groups: The n and m of a matrix whose key is left as the place inside a group.
    """

    segments: Segments
    keyed: list[frozenset[int]]
    keys: list[Array]
    plan: Plan | None = None
    groups: tuple[int, int] | None = None


def access_to(a: SparseArray, used: tuple[frozenset[int], ...]) -> Access:
    """The access for these sets of one member's dimensions. A frozen pattern works it out once."""
    require_fitting(a)
    if not a.frozen:
        return _access(a, used)
    request = (a.layout, used)
    if request not in a.frozen.plans:
        a.frozen.plans[request] = _access(a._reusing_pattern(np.empty(a.buffer.shape, bool)), used)
    return a.frozen.plans[request]


def _access(a: SparseArray, used: tuple[frozenset[int], ...]) -> Access:
    segments = _segments(a, used)
    keyed = list(dict.fromkeys(dims for dims in used if dims != frozenset(segments.dims)))
    if not (segments.exact or keyed):  # Only a key can leave an entry out.
        keyed = list(used[:1]) or [frozenset()]
    levels, last = a.layout.levels, a.layout.levels[-1]
    if (
        (a.layout.lead, len(levels)) == (2, 3)
        and (last.n and last.mod == last.m == levels[1].floordiv and segments.exact and a.capacity)
        and (segments.dims, keyed) == ((levels[0].dim,), [{last.dim}])
    ):
        places = a.pattern.open(a.layout)[-1].coordinate(None)
        return Access(segments, keyed, [places], groups=(last.n, a.layout.sizes[-1]))
    # A primitive finds a key out of range by itself, unless it is made of several or masked.
    plain = [dims for dims in keyed if len(dims) == 1 and segments.exact and not a.layout.blocks]
    segments = _checked(a, segments, set(segments.dims).union(*set(keyed) - set(plain)))
    keys, shape, entries = [], [], walk(a)
    for dims in keyed:
        coords, shape = ([x[dim] for dim in sorted(dims)] for x in (entries.coords, entries.shape))
        flat = (
            ravel(coords, shape)
            if dims
            else namespace(segments.positions).zeros(len(entries.values), np.int32)
        )
        keys.append(flat if segments.exact else where(entries.mask, flat, -1))
    plans = a.frozen and segments.exact and segments.dims and len(keys) == 1
    plan = Plan(segments.positions, keys[0], segments.loose, math.prod(shape)) if plans else None
    return Access(segments, keyed, keys, plan)


def segments_of(a: SparseArray, wanted: Collection[frozenset[int]]) -> Segments:
    """Segments by one of the `wanted` sets of dimensions, if the buffers give them cheaply.

    Their ends are bad if `a`'s are, or if a coordinate that tells them apart is out of range.
    """
    segments = _segments(a, wanted)
    return _checked(a, segments, segments.dims)


def _checked(a: SparseArray, segments: Segments, reads: Collection[int]) -> Segments:
    """The segments, marked if `a` is broken in a way that a primitive would not see."""
    layout, broken = a.layout, inherited("", a, reads=reads).flag
    in_place = not segments.loose and any(segments.positions is x for x in a.pattern.positions)
    if broken is None or (in_place and layout.is_stream and set(reads) == set(segments.dims)):
        return segments
    if layout.is_stream and not layout.lead and segments.dims:  # Tallied, so none is negative.
        return segments._replace(positions=spoiled(broken, segments.positions, is_index=True))
    return segments._replace(positions=with_mark(segments.positions, broken))


def _segments(a: SparseArray, wanted: Collection[frozenset[int]]) -> Segments:
    """Tries the outermost levels, the most first, for a set of dimensions that is `wanted`.

    For rows, CSR gives its own positions, and sorted COO counts each row's entries. CSC cannot give
    them, so all its slots make one segment, and the caller finds the row by a key.
    """
    layout, levels = a.layout, a.pattern.open(a.layout)
    per_slot = math.prod(
        n for lv, n in zip(layout.levels[layout.split :], layout.entry_shape) if not lv.is_whole
    )
    windowed = {dim for dim in range(len(layout.shape)) if is_windowed(a, dim)} - set(
        layout.features
    )
    deepest = max(layout.lead, layout.split - 1 if layout.ordered else 0, 1)
    for depth in range(deepest if levels else 0, 0, -1):
        top, below = layout.levels[:depth], levels[depth:]
        dims = tuple(level.dim for level in top)
        loose = layout.is_loose and layout.lead == depth and layout.run_end(depth) == layout.split
        if (
            frozenset(dims) not in wanted
            or not all(level.is_whole and level.ordered and level.n is None for level in top)
            or (layout.is_loose and not loose)
            or (windowed & set(dims) and depth > 1)
        ):
            continue
        positions = None
        if any(kind.has_coordinates for kind in layout.types[:depth]):
            sizes, ids = layout.sizes[:depth], level_coordinates(levels[:depth])
            count = levels[depth - 1].reach.extent
            positions = tally(ravel(ids, sizes), math.prod(sizes), in_order=True, count=count)
        for level in below:
            positions = level.descend(positions)
        if positions is None:
            positions = arange(levels[-1].reach.slots + 1)
        if dims[0] in windowed:
            positions, loose = _window(a, dims[0], positions, loose)
        exact = not (layout.overhang or windowed - set(dims))
        return Segments(
            dims,
            positions * per_slot if per_slot > 1 else positions,
            loose,
            exact,
            not (loose or dims[0] in windowed),
        )
    extent = (levels[-1].reach.extent if levels else 1) * per_slot
    positions = namespace(extent).asarray([0, extent], index_dtype(a.capacity * per_slot))
    return Segments(
        (), positions, False, not (layout.overhang or windowed or layout.is_loose), True
    )


def _window(a: SparseArray, dim: int, positions: Array, loose: bool) -> tuple[Array, bool]:
    """The positions of the rows that a view shows. Rows outside the parent are empty."""
    (offset, stride), size = window_of(a, dim), a.layout.shape[dim]
    if not loose and isinstance(stride, int) and stride == 1:
        return take(positions, offset + arange(size + 1, offset)), False
    rows = offset + stride * arange(size, offset, stride)
    inside = (rows >= 0) & (rows < a.layout.stored_shape[dim])
    pairs = [where(inside, take(x, rows)) for x in bounds(positions, loose)]
    return namespace(*pairs).stack(pairs, axis=-1).reshape(-1), True

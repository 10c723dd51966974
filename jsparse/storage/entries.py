"""A plain list of coordinates and values, and what is known of its order."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jsparse.core.arrays import Array, arange, both, cast, fit, namespace, on_host
from jsparse.primitives.sort import order
from jsparse.storage.layout import Shape


@dataclasses.dataclass(frozen=True)
class Entries:
    """One member's entries by dimension, in no particular format. `pack` stores them.

    What is known of them holds for these coordinates and this mask alone. Given new ones,
    `dataclasses.replace` forgets it all, even a fact passed in the same call; `moved` keeps it.

    Attributes:
        shape: The member's shape.
        coords: For each dimension, a `[slots]` array; None for a feature, which `values` spans.
            Coordinates that the mask lets through are in range; the others may be anything.
        values: `[slots, *features]`, the features in the order of their dimensions.
        mask: Which slots hold entries; None for all.
        sorted_by: Dimensions by which the entries are known to ascend, the slowest first.
        distinct: Whether no two entries are known to have the same coordinates.
        packed: Whether the slots that hold entries are known to come first.
        count: If known, how many slots hold entries, all of them first.
        lines_ascend: Whether entries that differ in one dimension alone are known to ascend by it.
    """

    shape: Shape
    coords: tuple[Array, ...]
    values: Array
    mask: Array = None
    sorted_by: tuple[int, ...] = ()
    distinct: bool = False
    packed: bool = False
    # Set by `knowing`, and forgotten by `dataclasses.replace`, since most changes falsify them.
    count: Array = dataclasses.field(default=None, init=False)
    lines_ascend: bool = dataclasses.field(default=False, init=False)
    # The coordinates and the mask that the facts are about. `dataclasses.replace` copies it.
    _about: tuple[Array, Array] | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self._about and not (self._about[0] is self.coords and self._about[1] is self.mask):
            vars(self).update(sorted_by=(), distinct=False, packed=False)
        vars(self)["_about"] = self.coords, self.mask

    @property
    def features(self) -> tuple[int, ...]:
        """The dimensions that have no coordinates."""
        return tuple(dim for dim, coordinate in enumerate(self.coords) if coordinate is None)

    def moved(self, coords: Iterable[Array], sorted_by: Iterable[int], **changes: Any) -> Entries:
        """The entries at new coordinates, by which the caller knows them to be `sorted_by`.

        They stay `distinct` and `packed`, unless `changes` to the other attributes say otherwise.
        """
        return dataclasses.replace(
            self, coords=tuple(coords), sorted_by=tuple(sorted_by), _about=None, **changes
        )

    def keep(self, mask: Array) -> Entries:
        """Only the entries where `mask` holds."""
        kept = self.moved(self.coords, self.sorted_by, mask=both(self.mask, mask), packed=False)
        return kept.knowing(lines_ascend=self.lines_ascend)

    def knowing(self, *, count: Array = None, lines_ascend: bool = False) -> Entries:
        """The same entries with just these facts, which spare `pack` a pass each."""
        known = dataclasses.replace(self)
        vars(known).update(count=count, lines_ascend=lines_ascend)
        return known

    def explode(self, dims: Iterable[int] | None = None) -> Entries:
        """Gives coordinates to these features, or to all: each element becomes an entry."""
        features = self.features
        dims = features if dims is None else [d for d in dict.fromkeys(dims) if d in features]
        if not dims:
            return self
        staying = [d for d in features if d not in dims]
        values = self.values.transpose(0, *(1 + features.index(d) for d in (*dims, *staying)))
        outer, like = values.shape[: 1 + len(dims)], (*self.coords, self.mask)
        coords = [_flat(c, outer, 0) for c in self.coords]
        for axis, dim in enumerate(dims, 1):
            coords[dim] = _flat(arange(self.shape[dim], *like), outer, axis)
        whole = self.distinct and len(self.sorted_by) == len(self.shape) - len(features)
        return self.moved(
            coords,
            self.sorted_by + (tuple(dims) if whole else ()),
            values=values.reshape(math.prod(outer), *values.shape[len(outer) :]),
            mask=_flat(self.mask, outer, 0),
        ).knowing(lines_ascend=self.lines_ascend and self.distinct)


def _flat(x: Array, shape: Shape, axis: int) -> Array:
    """A vector laid along one axis of `shape`, repeated along the others, flattened."""
    return None if x is None else broadcast_flat(along(x, axis, len(shape)), shape)


def broadcast_flat(x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`, then flattened."""
    return namespace(x).broadcast_to(x, shape).reshape(math.prod(shape))


def along(x: Array, axis: int, ndim: int) -> Array:
    """A vector laid along one of `ndim` axes."""
    return x.reshape((1,) * axis + (len(x),) + (1,) * (ndim - axis - 1))


def at_most(entries: Entries, count: int) -> Entries:
    """Entries of which there are known to be no more than `count`, in no more slots than that."""
    if count >= len(entries.values) or on_host(entries.mask):
        return entries
    dims = [dim for dim, c in enumerate(entries.coords) if c is not None]
    ids = cast(entries.mask, np.int32) - 1
    stream = order(ids, [entries.coords[dim] for dim in dims], entries.values, segments=1)
    found = {dim: fit(key, count) for dim, key in zip(dims, stream.keys)}
    coords = map(found.get, range(len(entries.shape)))
    values, mask = fit(stream.values, count), arange(count, ids) < stream.positions[-1]
    return entries.moved(coords, entries.sorted_by, values=values, mask=mask, packed=True)


def permuted(entries: Entries, axes: Sequence[int]) -> Entries:
    """The entries of `np.transpose(a, axes)`."""
    features = entries.features
    inner = (1 + features.index(axis) for axis in axes if axis in features)
    shape, coords = (tuple(x[axis] for axis in axes) for x in (entries.shape, entries.coords))
    values = entries.values.transpose(0, *inner)
    return entries.moved(coords, map(axes.index, entries.sorted_by), shape=shape, values=values)

"""What every level type provides: walk, pack, pad and check."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    fit,
    in_range,
    index_dtype,
    on_host,
    scatter,
    take,
    where,
)
from jsparse.encoding import Level
from jsparse.primitives.guard import Faults
from jsparse.primitives.marks import any_outside
from jsparse.primitives.positions import expand
from jsparse.primitives.sort import tally


class Reach(NamedTuple):
    """Which of a level's `slots` positions are in use."""

    slots: int
    extent: Array  # One past the last. A Python int while it follows from the shape.
    gaps: Array = None  # With gaps, the mask of those in use; else None.

    @property
    def mask(self) -> Array:
        """The mask of the positions in use, or None for all."""
        if self.gaps is not None or isinstance(self.extent, int):
            return self.gaps
        if on_host(self.extent) and self.extent >= self.slots:
            return None
        return arange(self.slots, self.extent) < self.extent


class Nodes:
    """The positions of a level being packed. Each stands for a run of the sorted entries."""

    def __init__(
        self,
        count: int,
        slots: int,
        *,
        bounds: Array = None,
        owner: Array = None,
        total: Array = None,
    ) -> None:
        """Give `bounds` or `owner`; or `total`, when the first `total` entries are each a node."""
        self.count, self.slots, self.total = count, slots, total
        self._bounds, self._owner = bounds, owner

    @functools.cached_property
    def bounds(self) -> Array:
        """Node `p` holds the entries `bounds[p] .. bounds[p + 1]`."""
        return tally(self.owner, self.count) if self._bounds is None else self._bounds

    @functools.cached_property
    def owner(self) -> Array:
        """The node of each entry, or -1 for padding."""
        return expand(self._bounds, self.slots) if self._owner is None else self._owner

    def pick(self, key: Array) -> Array:
        """For each node, the key that its entries share."""
        return scatter(self.count, self.owner, key) if self.total is None else fit(key, self.count)


class Packing(NamedTuple):
    """What a level is given to pack."""

    parents: Nodes
    key: Array  # The level's coordinate of each entry.
    identity: (
        Sequence[Array] | None
    )  # The keys that tell its nodes apart; None if each entry is one.
    room: Callable[[Array], int]  # How many slots to allot, given how many are needed.
    faults: Faults


class Packed(NamedTuple):
    """A packed level's buffers and its nodes."""

    positions: Array
    coordinates: Array
    nodes: Nodes


class StoredLevel(abc.ABC):
    """One level of one batch member, with its buffers, under a parent whose reach is known.

    Other code asks a level's type for these properties, and never tests its name.

    Attributes:
        has_positions: Whether a buffer says where each parent's children lie.
        has_coordinates: Whether a buffer holds its coordinates. If not, it has them all.
        has_fill: Whether all parents have the same count of children, made up with zeros.
        has_gaps: Whether unused positions may lie between those in use.
        has_stream_positions: Whether the positions are stored just as a `Stream` holds them, so
            that a primitive's result can be taken as the buffers without `pack`.
        is_branchless: Whether each parent has one child, at the parent's own position.
    """

    has_positions = False
    has_coordinates = True
    has_fill = False
    has_gaps = False
    has_stream_positions = False
    is_branchless = False

    def __init__(
        self, level: Level, size: int, above: Reach, positions: Array, coordinates: Array
    ) -> None:
        self.level, self.size, self.above = level, size, above
        self.positions, self.coordinates = positions, coordinates

    @property
    @abc.abstractmethod
    def reach(self) -> Reach:
        """Which of this level's positions are in use."""

    @abc.abstractmethod
    def parent(self, position: Array) -> Array:
        """The parents of positions; None stands for all of them, in order."""

    @abc.abstractmethod
    def descend(self, bounds: Array) -> Array:
        """Where the children of each parent in `bounds` begin; None stands for all, and the end.

        Of no use for a level with gaps.
        """

    def children(self, parents: Array) -> tuple[Array, Array]:
        """Where the children of each of these parents begin and end."""
        return self.descend(parents), self.descend(parents + 1)

    def coordinate(self, position: Array) -> Array:
        """The coordinates at positions; None stands for all of them, in order."""
        return cast(take(self.coordinates, position), index_dtype(self.size))

    @staticmethod
    @abc.abstractmethod
    def pack(level: Level, size: int, packing: Packing) -> Packed:
        """Builds the level's buffers from sorted entries."""

    @staticmethod
    @abc.abstractmethod
    def lengths(level: Level, size: int, parents: int, room: int) -> tuple[int, int]:
        """The length of the positions, and the slots, under `parents` parents, given `room`."""

    def padded_positions(self, length: int) -> Array:
        """The positions, lengthened for more parents that have no children."""
        return None

    def count(self) -> Array:
        """How many positions are in use, even if more than the slots."""
        slots, extent, gaps = self.reach
        return extent if gaps is None else where(extent > slots, extent, gaps.sum(dtype="int32"))

    @property
    def bound(self) -> int:
        """The coordinates lie below this."""
        return self.level.m or self.size

    def has_bad_positions(self) -> Array:
        """Whether the positions are marked or begin or end where they cannot.

        A mark sets all bits of the first position, so `count` should not depend on that one.
        """
        return np.False_

    def has_bad_coordinates(self) -> Array:
        """Whether a coordinate in use is out of range."""
        if not self.has_coordinates:
            return np.False_
        _, extent, gaps = self.reach
        if gaps is None:
            return any_outside(self.coordinates, extent, self.bound)
        return (gaps & ~in_range(self.coordinates, self.bound)).any()

    def check(self, faults: Faults, name: str) -> None:
        """Checks the level's own invariants. Order and uniqueness span levels, and are not here."""
        if self.has_coordinates:
            faults.check_range(self.coordinates, self.bound, self.reach.mask, name)

"""`compressed`: the children of `p` are `positions[p] .. positions[p + 1]`.

[[1, 0, 2],      positions    [0, 2, 2, 3]
 [0, 0, 0],      coordinates  [0, 2, 1]
 [0, 3, 0]]
"""

import functools

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    fit,
    in_range,
    index_dtype,
    namespace,
    take,
    where,
)
from jsparse.encoding import Level
from jsparse.primitives.guard import Faults
from jsparse.primitives.positions import expand, prefix_sums
from jsparse.primitives.stream import run_starts
from jsparse.storage.levels.base import Nodes, Packed, Packing, Reach, StoredLevel


class Compressed(StoredLevel):
    """A level that stores the coordinates under each parent one after another."""

    has_positions = has_stream_positions = True

    @functools.cached_property
    def segments(self) -> Array:
        """The positions as signed integers, with empty segments for the parents not in use."""
        positions = cast(self.positions, index_dtype(len(self.coordinates)))
        extent = self.above.extent
        if not isinstance(extent, int):
            used = arange(len(positions), extent) <= extent
            return where(used, positions, take(positions, extent))
        if positions is self.positions:
            return positions
        return where(arange(len(positions), positions) > 0, positions)  # The first may be a mark.

    @functools.cached_property
    def _parents(self) -> Array:
        return expand(self.segments, len(self.coordinates))

    @functools.cached_property
    def reach(self) -> Reach:
        gaps = self.above.gaps
        if gaps is not None:
            gaps = take(gaps, self._parents) & (self._parents >= 0)
        return Reach(len(self.coordinates), self.segments[-1], gaps)

    def parent(self, position: Array) -> Array:
        return take(self._parents, position)

    def descend(self, bounds: Array) -> Array:
        return take(self.segments, bounds)

    @staticmethod
    def pack(level: Level, size: int, packing: Packing) -> Packed:
        bounds, slots = packing.parents.bounds, packing.parents.slots
        if packing.identity is None:
            positions = bounds
            nodes = Nodes(packing.room(bounds[-1]), slots, total=bounds[-1])
        else:
            before = prefix_sums(run_starts(bounds, tuple(packing.identity), slots))
            positions = take(before, bounds)
            owner = where(arange(slots, bounds) < bounds[-1], before[1:] - 1, -1)
            nodes = Nodes(packing.room(positions[-1]), slots, owner=owner)
        return Packed(positions, nodes.pick(packing.key), nodes)

    @staticmethod
    def lengths(level: Level, size: int, parents: int, room: int) -> tuple[int, int]:
        return parents + 1, room

    def padded_positions(self, length: int) -> Array:
        return fit(self.positions, length, self.positions[-1])

    def has_bad_positions(self) -> Array:
        return (self.positions[0] != 0) | ~in_range(self.segments[-1], len(self.coordinates) + 1)

    def check(self, faults: Faults, name: str) -> None:
        self._check_positions(faults, name)
        super().check(faults, name)

    def _check_positions(self, faults: Faults, name: str) -> None:
        xp, positions, slots = namespace(self.segments), self.segments, len(self.coordinates)
        faults.check(
            positions[-1] > slots,
            f"{name} counts {{0:,}} entries but has a capacity of {slots:,}.",
            positions[-1],
        )
        faults.check(
            self.positions[0] != 0, f"the positions of {name} must begin with 0. {SPOILED}"
        )
        faults.check(xp.any(positions[1:] < positions[:-1]), f"the positions of {name} decrease.")


SPOILED = "An operation that fails where it cannot raise marks its result in this way."

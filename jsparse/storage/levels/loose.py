"""`loose_compressed`: the children of `p` are `positions[2p] .. positions[2p + 1]`.

Segments may lie in any order, with gaps between them.

    [[1, 0, 2],      positions    [2, 4,  0, 0,  0, 1]
     [0, 0, 0],      coordinates  [1, _, 0, 2]
     [0, 3, 0]]
"""

import functools

from jsparse.core.arrays import (
    Array,
    arange,
    both,
    cast,
    fit,
    index_dtype,
    namespace,
    scatter,
    where,
)
from jsparse.encoding import Level
from jsparse.primitives.guard import Faults
from jsparse.primitives.positions import bounds, expand
from jsparse.storage.levels.base import Packed, Packing, Reach
from jsparse.storage.levels.compressed import SPOILED, Compressed


class Loose(Compressed):
    """A level that stores where each parent's coordinates begin and end."""

    has_gaps = True

    @functools.cached_property
    def segments(self) -> Array:
        positions = cast(self.positions, index_dtype(len(self.coordinates)))
        used = self.above.mask
        if positions is not self.positions and len(positions):  # The mark of a fault reads as 0.
            positions = where(
                (arange(len(positions), positions) > 0) | (positions <= positions[1]), positions
            )
        return positions if used is None else where(namespace(used).repeat(used, 2), positions)

    @functools.cached_property
    def _parents(self) -> Array:
        return expand(self.segments, len(self.coordinates), loose=True)

    @functools.cached_property
    def reach(self) -> Reach:
        begin, end = bounds(self.segments, loose=True)
        extent = where(begin < end, end).max(initial=0)
        return Reach(len(self.coordinates), extent, self._parents >= 0)

    def children(self, parents: Array) -> tuple[Array, Array]:
        return super().children(2 * parents)

    def count(self) -> Array:
        begin, end = bounds(self.segments, loose=True)
        return (end - namespace(begin).maximum(begin, 0)).sum(dtype=begin.dtype)

    @staticmethod
    def pack(level: Level, size: int, packing: Packing) -> Packed:
        tight, coordinates, nodes = Compressed.pack(level, size, packing)
        pairs = namespace(tight).stack([tight[:-1], tight[1:]], axis=-1)
        return Packed(pairs.reshape(-1), coordinates, nodes)

    @staticmethod
    def lengths(level: Level, size: int, parents: int, room: int) -> tuple[int, int]:
        return 2 * parents, room

    def padded_positions(self, length: int) -> Array:
        return fit(self.positions, length)

    def has_bad_positions(self) -> Array:
        slots = len(self.coordinates)
        begin, end = bounds(cast(self.positions, index_dtype(slots)), loose=True)
        bad = (begin < 0) | (begin > end) | (end > slots)
        return both(self.above.mask, bad & (begin != end)).any()  # An empty one may lie anywhere.

    def _check_positions(self, faults: Faults, name: str) -> None:
        xp, slots = namespace(self.segments), len(self.coordinates)
        begin, end = bounds(self.segments, loose=True)
        faults.check(
            self.reach.extent > slots,
            f"the positions of {name} reach {{0:,}} but it has a capacity of {slots:,}.",
            self.reach.extent,
        )
        differs = self.segments != cast(self.positions, begin.dtype)
        marked = self.above.mask is None and xp.any(differs[:1])
        faults.check(
            xp.any((begin < 0) | (begin > end)) | marked,
            f"a segment of {name} begins below 0 or after its end. {SPOILED}",
        )
        steps = cast(begin < end, begin.dtype)
        depth = xp.cumsum(scatter(slots, begin, steps, "add") - scatter(slots, end, steps, "add"))
        faults.check(xp.any(depth > 1), f"two segments of {name} overlap.")

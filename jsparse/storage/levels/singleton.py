"""`singleton`: one coordinate for each parent, at the parent's own position.

[[1, 0, 2],      compressed(nonunique)   positions [0, 3]   coordinates [0, 0, 2]
 [0, 0, 0],      singleton                                  coordinates [0, 2, 1]
 [0, 3, 0]]
"""

from jsparse.core.arrays import Array, take
from jsparse.encoding import Level
from jsparse.storage.levels.base import Packed, Packing, Reach, StoredLevel


class Singleton(StoredLevel):
    """A level that adds one more coordinate to each position of the level above."""

    is_branchless = True

    @property
    def reach(self) -> Reach:
        return self.above

    def parent(self, position: Array) -> Array:
        return position

    def descend(self, bounds: Array) -> Array:
        return bounds

    @staticmethod
    def pack(level: Level, size: int, packing: Packing) -> Packed:
        nodes = packing.parents
        coordinates = nodes.pick(packing.key)
        if packing.identity is not None:
            kept = (nodes.owner >= 0) & (nodes.owner < nodes.count)
            packing.faults.check(
                (kept & (take(coordinates, nodes.owner) != packing.key)).any(),
                f"the level ({level}) lies under a unique one, so it holds one coordinate for "
                "each parent, but the entries need more. Make the level above it nonunique.",
            )
        return Packed(None, coordinates, nodes)

    @staticmethod
    def lengths(level: Level, size: int, parents: int, room: int) -> tuple[int, int]:
        return 0, parents

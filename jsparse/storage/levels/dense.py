"""`dense`: no buffers. The children of `p` are `p * size + c` for every coordinate `c`."""

import functools

from jsparse.core.arrays import Array, arange, namespace, ravel, where
from jsparse.encoding import Level
from jsparse.storage.levels.base import Nodes, Packed, Packing, Reach, StoredLevel


class Dense(StoredLevel):
    """A level that stores every coordinate."""

    has_coordinates = False
    has_fill = True

    @property
    def fan_out(self) -> int:
        """How many children each parent has."""
        return self.size

    @functools.cached_property
    def reach(self) -> Reach:
        slots, extent, gaps = self.above
        if gaps is not None:
            gaps = namespace(gaps).repeat(gaps, self.fan_out)
        return Reach(slots * self.fan_out, extent * self.fan_out, gaps)

    def _listed(self, position: Array) -> Array:
        return arange(self.reach.slots, self.coordinates) if position is None else position

    def parent(self, position: Array) -> Array:
        return self._listed(position) // max(self.fan_out, 1)

    def descend(self, bounds: Array) -> Array:
        return (arange(self.above.slots + 1) if bounds is None else bounds) * self.fan_out

    def coordinate(self, position: Array) -> Array:
        position = self._listed(position)
        return position if self.above.slots == 1 else position % max(self.size, 1)

    @staticmethod
    def pack(level: Level, size: int, packing: Packing) -> Packed:
        parents = packing.parents
        child = ravel([parents.owner, packing.key], [parents.count, size])
        owner = where((parents.owner >= 0) & (parents.owner < parents.count), child, -1)
        return Packed(None, None, Nodes(parents.count * size, parents.slots, owner=owner))

    @staticmethod
    def lengths(level: Level, size: int, parents: int, room: int) -> tuple[int, int]:
        return 0, parents * size

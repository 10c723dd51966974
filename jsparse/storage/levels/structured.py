"""`structured[n, m]`: the children of `p` are `p * n .. (p + 1) * n`, with coordinates below `m`.

A group with fewer than `n` entries is filled with zeros at its first free coordinates.

    2:4  [0, 1, 0, 2,  0, 0, 3, 0]      coordinates [1, 3, 0, 2]      values [1, 2, 0, 3]
"""

from jsparse.core.arrays import arange, namespace, scatter, take, where
from jsparse.encoding import Level
from jsparse.storage.levels.base import Nodes, Packed, Packing, StoredLevel
from jsparse.storage.levels.dense import Dense


class Structured(Dense):
    """A level with `n` children under every parent."""

    has_coordinates = True
    coordinate = StoredLevel.coordinate

    @property
    def fan_out(self) -> int:
        return self.level.n or 0

    @staticmethod
    def pack(level: Level, size: int, packing: Packing) -> Packed:
        parents, key, faults = packing.parents, packing.key, packing.faults
        n, m, groups, group = level.n or 0, level.m or 0, parents.count, parents.owner
        xp, live = namespace(group, key), group >= 0
        if size > m:
            faults.check_range(key, m, live, f"the level ({level})")
        taken = scatter((groups, m), (group, key), live, fill=False)
        counts = taken.sum(axis=1, dtype="int32")
        most = counts.max(initial=0)
        faults.check(
            most > n,
            f"a group of {m} holds {{0}} entries, but the format {n}:{m} has room for {n}. "
            "Prune it first with js.top_k; stored zeros count until js.eliminate_zeros drops them.",
            most,
        )
        chosen = taken | (xp.cumsum(~taken, axis=1, dtype="int32") <= (n - counts)[:, None])
        rank = xp.cumsum(chosen, axis=1, dtype="int32") - 1
        slot = where(chosen & (rank < n), arange(groups, rank)[:, None] * n + rank, -1).reshape(-1)
        coordinates = scatter(groups * n, slot, xp.tile(arange(m, rank), groups))
        owner = where(live, take(slot, group * m + key), -1)
        return Packed(None, coordinates, Nodes(groups * n, parents.slots, owner=owner))

    @staticmethod
    def lengths(level: Level, size: int, parents: int, room: int) -> tuple[int, int]:
        return 0, parents * (level.n or 0)

"""The form that structure primitives work on: segments of slots, each slot with a tuple of keys.

CSR is a stream with a segment per row and one key. COO is one segment with a key per dimension.
"""

from typing import NamedTuple

from jsparse.core.arrays import Array, arange, changes, scatter


class Stream(NamedTuple):
    """Segment `s` holds the slots `positions[s] .. positions[s + 1]`; later slots are padding."""

    positions: Array
    keys: tuple[Array, ...]
    values: Array

    @property
    def live(self) -> Array:
        """Which slots are not padding."""
        return arange(len(self.values), self.positions) < self.positions[-1]


def run_starts(positions: Array, keys: tuple[Array, ...], slots: int) -> Array:
    """Marks the live slots that begin a segment or a run of equal keys."""
    live = arange(slots, positions) < positions[-1]
    first = scatter(slots, positions[:-1], positions[:-1] >= 0, fill=False)
    return (first | changes(keys, slots)) & live

"""What CPU kernels can prepare once for a pattern that never changes."""

from __future__ import annotations

import functools

import numpy as np

from jsparse.primitives.arrays import where
from jsparse.primitives.order import order
from jsparse.primitives.positions import bounds, expand, prefix_sums

WINDOW = 256  # Segments are reordered only so far, to keep what they read and write in the cache.


class Plan:
    """Concrete segments with one key, and their other layouts, each made when first needed.

    Every key that lies in a segment is in range. Plans compare by identity.
    """

    def __init__(self, positions: np.ndarray, key: np.ndarray, loose: bool, columns: int) -> None:
        self.positions, self.key, self.loose, self.columns = positions, key, loose, columns

    @functools.cached_property
    def transposed(self) -> tuple[Plan, np.ndarray]:
        """The pattern with a segment for each key, and the slot here of each of its slots.

        A sum by key then stays in registers, like a sum by segment.
        """
        ids = expand(self.positions, len(self.key), loose=self.loose)
        slots = np.arange(len(ids), dtype=np.int32)
        positions, (key,), slots = order(
            where(ids >= 0, self.key, -1), [ids], slots, segments=self.columns
        )
        return Plan(positions, key, False, len(bounds(self.positions, self.loose)[0])), slots

    @functools.cached_property
    def longest(self) -> int:
        """The most slots in one segment."""
        begin, end = bounds(self.positions, self.loose)
        return int((end - begin).max(initial=0))

    @functools.cached_property
    def by_length(self) -> tuple[np.ndarray, ...]:
        """The segments ordered by length, so that a loop over each ends where it was predicted to.

        Returns:
            Their positions in the new order; each one's number and first slot here, interleaved;
            and the keys in the new order, which must fit 16 bits.
        """
        begin, end = bounds(self.positions, self.loose)
        lengths = end - begin
        segments = np.argsort(
            np.arange(len(lengths)) // WINDOW * 256 + lengths.clip(max=255), kind="stable"
        )
        positions = prefix_sums(lengths[segments])
        slots = np.repeat(begin[segments] - positions[:-1], lengths[segments]) + np.arange(
            positions[-1], dtype=np.int32
        )
        key = self.key[slots].astype(np.uint16)
        return positions, np.stack([segments.astype(np.int32), begin[segments]], 1), key

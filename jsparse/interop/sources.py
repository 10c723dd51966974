"""Another library's array as plain buffers, and the way from those to one of ours."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jsparse import ops
from jsparse.core.arrays import Array, arange, is_traced, to_host
from jsparse.core.settings import error_setting
from jsparse.encoding import Encoding
from jsparse.interop.host import stored_elements
from jsparse.ops.inputs import check_sums, sums_may_overflow
from jsparse.storage import SparseArray, convert, layout_of
from jsparse.storage.layout import Shape


class Listed(NamedTuple):
    """Entries in any order, as `from_coords` takes them. `encoding` is their library's format."""

    encoding: Encoding
    shape: Shape
    coords: Sequence[Array]
    values: Array
    mask: Array = None

    def store(self, target: Encoding, capacity: int | None) -> SparseArray:
        """The array under `target`."""
        if self.encoding.n_batch not in (0, target.n_batch):
            return convert(self.store(self.encoding, None), target, capacity, name="asarray")
        return ops.from_coords(
            self.coords, self.values, self.shape, target, mask=self.mask, capacity=capacity
        )


class Segmented(NamedTuple):
    """The buffers of a dense level and a compressed one, whose segments may be out of order."""

    encoding: Encoding
    shape: Shape
    positions: Array
    coordinates: Array
    values: Array

    @property
    def mask(self) -> Array:
        """Which slots lie in a segment."""
        ends = to_host(self.positions)[..., -1:]
        return arange(self.coordinates.shape[-1], ends)[(None,) * (ends.ndim - 1)] < ends

    def store(self, target: Encoding, capacity: int | None) -> SparseArray:
        """The array under `target`."""
        a = self.as_it_is()
        if a is None:
            levels, k = list(self.encoding.levels), self.encoding.n_batch + 1
            levels[k] = dataclasses.replace(levels[k], unique=False, ordered=False)
            a = self._assemble(self.encoding.replace(levels=levels))
            if not is_traced(self.positions, self.coordinates) and sums_may_overflow(self.values):
                check_sums(*stored_elements(a), name="asarray")
        return convert(a, target, capacity, name="asarray")

    def as_it_is(self) -> SparseArray | None:
        """The buffers unchanged, if they are seen to be sorted, distinct and in range.

        Flags such as SciPy's `has_canonical_format` are not asked: they go stale.
        """
        if is_traced(self.positions, self.coordinates):
            return None
        try:
            with error_setting("raise"):
                return self._assemble(self.encoding)
        except ValueError:
            return None

    def _assemble(self, encoding: Encoding) -> SparseArray:
        n, values = encoding.n_batch, self.values
        entry_shape = layout_of(encoding.member(), self.shape[n:]).entry_shape
        if values.shape[n + 1 :] != entry_shape:  # A block's side of 1 has no level.
            values = to_host(values).reshape(values.shape[: n + 1] + entry_shape)
        return ops.assemble(
            encoding, self.shape, {n + 1: self.positions}, {n + 1: self.coordinates}, values
        )


Source = Listed | Segmented

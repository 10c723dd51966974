"""The entries that a file lists, and the array that they make."""

from typing import NamedTuple

import numpy as np

from jsparse.core.arrays import INT32_MAX, accumulator, to_device
from jsparse.encoding import Encoding, resolve_format
from jsparse.interop.host import stored_elements
from jsparse.ops import from_coords
from jsparse.ops.inputs import check_sums
from jsparse.storage import Pattern, SparseArray, layout_of, without_duplicates
from jsparse.storage.layout import Shape


class Contents(NamedTuple):
    """A shape, and a coordinate on every axis for each value. Duplicates add."""

    shape: Shape
    coords: list[np.ndarray]
    values: np.ndarray

    @classmethod
    def of(cls, a: SparseArray) -> "Contents":
        """What a text file holds of `a`: no duplicates, and 16-bit floats as float32."""
        coords, values = stored_elements(a if a.layout.distinct else without_duplicates(a))
        return cls(a.shape, coords, values.astype(accumulator(values.dtype), copy=False))

    def store(self, encoding: Encoding, capacity: int | None) -> SparseArray:
        """The array under `encoding`. The coordinates must be in range."""
        a = self._through_scipy(encoding) if capacity is None else None
        if a is None:
            a = from_coords(self.coords, self.values, self.shape, encoding, capacity=capacity)
        slot_each = capacity is None and a.layout.is_stream and a.buffer.shape == self.values.shape
        if not (slot_each and a.layout.distinct):  # Otherwise there were no duplicates.
            check_sums(self.coords, self.values)
        return a

    def _through_scipy(self, encoding: Encoding) -> SparseArray | None:
        """CSR or CSC by SciPy's conversion, which is quick and does not wait for numba."""
        import scipy.sparse

        name = next((n for n in ("csr", "csc") if encoding == resolve_format(n, 2)), None)
        narrow = accumulator(self.values.dtype) != self.values.dtype
        if name is None or narrow or max(len(self.values), *self.shape) >= INT32_MAX:
            return None
        coords = tuple(c.astype(np.int32, copy=False) for c in self.coords)
        m = scipy.sparse.coo_array((self.values, coords), shape=self.shape).asformat(name)
        indptr, indices = (x.astype(np.int32, copy=False) for x in (m.indptr, m.indices))
        pattern = Pattern((None, indptr), (None, indices))
        return to_device(SparseArray(layout_of(encoding, self.shape), pattern, m.data))

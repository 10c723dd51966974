"""From and to `scipy.sparse`."""

from typing import Any

import numpy as np

from jsparse.core.arrays import accumulator
from jsparse.encoding import bsr, format_name, resolve_format
from jsparse.interop.host import checked_on_host, stored_elements
from jsparse.interop.sources import Listed, Segmented, Source
from jsparse.storage import SparseArray


def read_scipy(x: Any) -> Source:
    """The buffers of a SciPy array or matrix, which is left as it is."""
    if x.ndim == 2 and x.format in ("csr", "csc", "bsr"):
        encoding = bsr(*x.blocksize) if x.format == "bsr" else resolve_format(x.format, 2)
        used = slice(x.indptr[-1])
        return Segmented(encoding, x.shape, x.indptr, x.indices[used], x.data[used])
    encoding = resolve_format("coo" if x.format == "coo" else None, x.ndim)
    x = x.tocoo()
    return Listed(encoding, x.shape, x.coords, x.data)


def to_scipy(a: SparseArray) -> Any:
    """See `SparseArray.to_scipy`. The result owns its buffers; 16-bit floats become float32."""
    import scipy.sparse

    a = checked_on_host(a, "to_scipy")
    layout, dtype = a.layout, accumulator(a.dtype)
    block = layout.blocks.get(0, 1), layout.blocks.get(1, 1)
    classes = {"csr": "csr_array", "csc": "csc_array", f"bsr{block}": "bsr_array"}
    kind = classes.get(format_name(a.encoding) or "")
    if kind is None or a.ndim != 2 or layout.is_view or layout.overhang:
        coords, values = stored_elements(a)
        return scipy.sparse.coo_array((values.astype(dtype), tuple(coords)), shape=a.shape)
    positions, coordinates = a.pattern.positions[1], a.pattern.coordinates[1]
    used = slice(int(positions[-1]))
    values = a.buffer[used].astype(dtype).reshape(-1, *(block if layout.blocks else ()))
    index = scipy.sparse.get_index_dtype(maxval=max(used.stop, *a.shape))
    buffers = values, np.array(coordinates[used], index), np.array(positions, index)
    return getattr(scipy.sparse, kind)(buffers, shape=a.shape)

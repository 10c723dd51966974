"""From pydata/sparse."""

from typing import Any

from jsparse.encoding import resolve_format
from jsparse.interop.sources import Listed, Segmented, Source


def read_pydata(x: Any) -> Source:
    """The buffers of a COO, GCXS or DOK array whose fill value is 0."""
    if x.fill_value != 0:
        raise ValueError(
            f"asarray: what a sparse array does not store is 0, but this one has the fill value "
            f"{x.fill_value}. Subtract it first, or pass x.todense()."
        )
    if x.ndim == 2 and x.format in ("gcxs", "csr", "csc"):
        encoding = resolve_format("csr" if x.compressed_axes[0] == 0 else "csc", 2)
        return Segmented(encoding, x.shape, x.indptr, x.indices, x.data)
    encoding = resolve_format("coo" if x.format == "coo" else None, x.ndim)
    x = x.asformat("coo")
    return Listed(encoding, x.shape, list(x.coords), x.data)

"""From pydata/sparse."""

from typing import Any

from jsparse.encoding import resolve_format
from jsparse.interop.sources import Listed, Segmented, Source


def check_fill_value(value: Any, prefix: str = "") -> None:
    """Refuses an array whose unstored elements are not 0."""
    if value != 0:
        raise ValueError(
            f"{prefix}what a sparse array does not store is 0, but this one has the fill value "
            f"{value}. Subtract it first, or pass x.todense() to js.asarray."
        )


def read_pydata(x: Any) -> Source:
    """The buffers of a COO, GCXS or DOK array whose fill value is 0."""
    check_fill_value(x.fill_value, "asarray: ")
    if x.ndim == 2 and x.format in ("gcxs", "csr", "csc"):
        encoding = resolve_format("csr" if x.compressed_axes[0] == 0 else "csc", 2)
        return Segmented(encoding, x.shape, x.indptr, x.indices, x.data)
    encoding = resolve_format("coo" if x.format == "coo" else None, x.ndim)
    x = x.asformat("coo")
    return Listed(encoding, x.shape, list(x.coords), x.data)

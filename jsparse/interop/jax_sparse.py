"""From and to `jax.experimental.sparse`, concrete or traced."""

from typing import Any

import numpy as np

from jsparse.core.arrays import Array, both, cast, index_dtype, namespace, to_host, where
from jsparse.core.placement import placed
from jsparse.encoding import Encoding, resolve_format
from jsparse.interop.sources import Listed, Segmented, Source
from jsparse.storage import Pattern, SparseArray, layout_of, walk
from jsparse.storage.batch import map_to_arrays


def read_jax(x: Any) -> Source:
    """The buffers of a BCOO or BCSR."""
    from jax.experimental import sparse

    if not isinstance(x, sparse.BCOO | sparse.BCSR):
        raise ValueError(
            f"asarray takes BCOO and BCSR from jax.experimental.sparse, but got "
            f"{type(x).__name__}. Pass its buffers to js.assemble or js.from_coords."
        )
    if not x.n_sparse:
        return _every_element(x)
    name = "coo" if isinstance(x, sparse.BCOO) else "csr"
    encoding = resolve_format(name, x.ndim, n_batch=x.n_batch, n_dense=x.n_dense)
    batch = x.shape[: x.n_batch]
    indices, values = _with_batch(x.indices, batch), _with_batch(x.data, batch)
    if isinstance(x, sparse.BCOO):
        coords = [to_host(indices)[..., k] for k in range(x.n_sparse)]
        return _without_padding(encoding, x.shape, coords, values, None)
    source = Segmented(encoding, x.shape, _with_batch(x.indptr, batch), indices, values)
    if source.as_it_is() is not None:
        return source
    # Padding may lie inside a row, which no encoding allows, so the rows are only walked.
    layout = layout_of(encoding.member(), x.shape[x.n_batch :])
    pattern = Pattern((None, source.positions), (None, indices))
    coords, mask = map_to_arrays(
        _rows_and_columns, SparseArray(layout, pattern, values), inherit=False
    )
    return _without_padding(encoding, x.shape, coords, values, to_host(mask))


def _every_element(x: Any) -> Listed:
    """A BCOO without a sparse axis stores each element once in each of its slots."""
    encoding, n = resolve_format(None, x.ndim), x.n_batch
    encoding.check_tensor(x.shape, x.dtype)
    values = to_host(_with_batch(x.data, x.shape[:n]))
    coords = list(np.indices(values.shape, index_dtype(*x.shape)).reshape(values.ndim, values.size))
    return Listed(encoding, x.shape, coords[:n] + coords[n + 1 :], values.reshape(values.size))


def _with_batch(buffer: Array, batch: tuple[int, ...]) -> Array:
    """A buffer whose batch axes of size 1 are repeated."""
    shape = batch + buffer.shape[len(batch) :]
    if buffer.shape == shape:
        return buffer
    buffer = to_host(buffer)
    return namespace(buffer).broadcast_to(buffer, shape)


def _rows_and_columns(a: SparseArray) -> tuple[tuple[Array, ...], Array]:
    entries = walk(a)
    return entries.coords[:2], entries.mask


def _without_padding(
    encoding: Encoding, shape: tuple[int, ...], coords: Any, values: Array, mask: Array
) -> Listed:
    """As JAX reads coordinates: those past the end are padding, and negative ones wrap."""
    wrapped = []
    for c, size in zip(map(to_host, coords), shape[encoding.n_batch :]):
        mask = both(mask, c <= min(size - 1, np.iinfo(c.dtype).max) if size else c != c)
        if c.dtype.kind == "i":
            c = cast(c, np.promote_types(c.dtype, index_dtype(size)))
            c = where((c >= 0) | (c < -size), c, c + size)
        wrapped.append(c)
    return Listed(encoding, shape, wrapped, values, mask)


@placed
def to_bcoo(a: SparseArray) -> Any:
    """See `SparseArray.to_bcoo`. Unused slots get BCOO's padding: zeros at the end of each axis."""
    from jax.experimental import sparse

    shape, features = a.layout.shape, a.layout.features
    n_sparse = max((dim + 1 for dim in range(len(shape)) if dim not in features), default=0)
    flags: dict[str, bool] = {}

    def member(a: SparseArray) -> tuple[Array, Array]:
        entries = walk(a).explode(range(n_sparse))
        flags["indices_sorted"] = entries.packed and entries.sorted_by == tuple(range(n_sparse))
        flags["unique_indices"] = entries.distinct
        coords = [
            where(entries.mask, cast(c, index_dtype(*shape)), size)
            for c, size in zip(entries.coords[:n_sparse], shape)
        ]
        indices = namespace(*coords).stack(coords, -1) if coords else np.zeros((1, 0), np.int32)
        return where(entries.mask, entries.values), indices

    buffers = map_to_arrays(member, a)
    return sparse.BCOO(buffers, shape=a.shape, **flags)

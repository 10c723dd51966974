"""`asarray`: one of our arrays from anything that is an array."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import (
    accumulator,
    cast,
    has_x64,
    index_dtype,
    is_traced,
    on_host,
    to_device,
    to_host,
    where,
)
from jsparse.core.placement import placed_from_host
from jsparse.encoding import Encoding, FormatLike, resolve_format
from jsparse.interop.jax_sparse import read_jax
from jsparse.interop.pydata_sparse import read_pydata
from jsparse.interop.scipy_sparse import read_scipy
from jsparse.interop.sources import Source
from jsparse.interop.torch_sparse import read_torch
from jsparse.ops import map_linear
from jsparse.ops.inputs import as_values, dtype_for, widened
from jsparse.storage import SparseArray, convert, layout_of, without_duplicates
from jsparse.storage.dense import from_dense
from jsparse.storage.encodings import target_encoding
from jsparse.storage.layout import Shape
from jsparse.storage.seal import as_capacity

# A library that has not been imported has made no array, so none is imported to ask.
_READERS = (
    ("scipy.sparse", "sparray", read_scipy),
    ("scipy.sparse", "spmatrix", read_scipy),
    ("jax.experimental.sparse", "JAXSparse", read_jax),
    ("torch", "Tensor", read_torch),
    ("sparse", "SparseArray", read_pydata),
)


@placed_from_host
def asarray(
    x: Any,
    format: FormatLike = None,
    *,
    n_batch: int | None = None,
    n_dense: int | None = None,
    dtype: Any = None,
    capacity: int | None = None,
) -> SparseArray:
    """A sparse array with the elements of `x`, which is never changed.

    A dense array gives its non-zero elements, and a sparse one all that it stores. Duplicates
    add. Buffers that their owner can still write to are copied.

    Args:
        x: A dense array or nested list; one of ours; or a sparse array of SciPy, torch,
            pydata/sparse or `jax.experimental.sparse` (BCOO or BCSR, traced or not).
        format: By default that of `x`; if it has none of ours, CSR for a matrix, else COO.
        n_batch: How many leading axes become batch levels.
        n_dense: How many trailing axes become feature levels.
        dtype: The dtype of the values. A concrete value outside its range is an error, and so is
            such a sum of duplicates.
        capacity: The slots of each batch member. A traced dense array needs it.

    Example:
        >>> import scipy.sparse
        >>> a = js.asarray(scipy.sparse.csc_array([[0.0, 2.0], [3.0, 0.0]]))
        >>> print(a.encoding.levels, a.values)
        (Level('dense', 1), Level('compressed', 0)) [3. 2.]
    """
    capacity = as_capacity(capacity)
    for module, name, read in _READERS:
        if isinstance(x, getattr(sys.modules.get(module), name, ())):
            x = read(x)
            break
    if isinstance(x, SparseArray) and dtype is not None:
        x = _cast(x, dtype_for(x.dtype, dtype))
    if isinstance(x, SparseArray | Source):
        target = encoding_for(x.encoding, x.shape, format, n_batch, n_dense, capacity)
        if isinstance(x, SparseArray):
            return convert(x, target, capacity, name="asarray")
        return _stored(x, target, dtype, capacity)
    x = as_values(x, dtype, name="asarray")
    return from_dense(x, resolve_format(format, x.ndim, n_batch=n_batch, n_dense=n_dense), capacity)


def _cast(a: SparseArray, dtype: np.dtype) -> SparseArray:
    """`astype`, but duplicates add in the wider dtype, and concrete values must fit."""
    if a.dtype == dtype:
        return a
    if a.dtype != bool and np.can_cast(a.dtype, dtype):
        return map_linear(lambda values: to_device(cast(to_host(values), dtype)), a)
    if not is_traced(*jax.tree.leaves(a)):
        as_values(without_duplicates(a).entries()[1], dtype, name="asarray")
    return a.astype(dtype)


def encoding_for(
    own: Encoding,
    shape: Shape,
    format: FormatLike,
    n_batch: int | None,
    n_dense: int | None,
    capacity: int | None,
) -> Encoding:
    """What `asarray`'s arguments mean for an array that has the encoding `own`."""
    features = layout_of(own.member(), shape[own.n_batch :]).features
    if format is None and n_batch in (None, own.n_batch) and n_dense in (None, len(features)):
        return own if capacity is None else own.replace(slices=None)
    if n_batch is None and n_dense is None:
        return target_encoding(format, len(shape), own.n_batch, features)
    return resolve_format(format, len(shape), n_batch=n_batch, n_dense=n_dense)


def _stored(source: Source, target: Encoding, dtype: Any, capacity: int | None) -> SparseArray:
    values, have = source.values, source.values.dtype
    dtype, is_host = dtype_for(have, dtype), on_host(values)
    if dtype == have and not is_host:
        return source.store(target, capacity)
    if not is_host:
        values = where(source.mask, to_host(values))  # Padding need not fit.
    whole = jnp.issubdtype(have, jnp.integer) and jnp.issubdtype(dtype, jnp.integer)
    if (
        dtype == dtype_for(have, None)
        or (jnp.issubdtype(dtype, jnp.inexact) and have.kind != "b")
        or (whole and not is_host)
    ):
        values = as_values(values, dtype, name="asarray")
        return source._replace(values=values).store(target, capacity)
    # Such a cast is not linear, or may not hold every term, so duplicates add first.
    index_dtype(*source.shape)
    if is_host and have.kind != "b":
        values = widened(values)
    elif have.kind in "iu" and have.itemsize < 4:
        values = cast(values, np.int32)
    with jax.enable_x64(has_x64() or is_host):
        summed = source._replace(values=cast(values, accumulator(values.dtype)))
        a = summed.store(source.encoding, None)
    values = np.asarray(a.buffer) if is_host else a.buffer
    values = to_device(as_values(values, dtype, name="asarray"))
    return convert(a._reusing_pattern(values), target, capacity, name="asarray")

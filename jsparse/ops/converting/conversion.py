"""The same array in another form: dense, another format, another dtype, or tidied."""

import math
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import Array, cast, is_traced, scatter, to_device, to_host, where
from jsparse.core.placement import placed_from_host, split_as
from jsparse.core.settings import error_setting
from jsparse.encoding import FormatLike, resolve_format
from jsparse.ops.inputs import is_readable, require_sparse
from jsparse.primitives.guard import Faults
from jsparse.primitives.summing import can_drift
from jsparse.storage import SparseArray, convert, walk, without_duplicates
from jsparse.storage.batch import map_to_arrays, one_by_one
from jsparse.storage.convert import repack
from jsparse.storage.encodings import target_encoding
from jsparse.storage.marks import inheriting
from jsparse.storage.members import members
from jsparse.storage.pattern import TREE_MAP
from jsparse.storage.seal import as_capacity
from jsparse.storage.shapes import check_shapes
from jsparse.storage.validate import check_member


@placed_from_host
def todense(a: SparseArray) -> jax.Array:
    """See `SparseArray.todense`."""
    if not a.layout.distinct and can_drift(a.dtype, a.capacity):
        a = without_duplicates(a)
    return map_to_arrays(inheriting(_member_todense, values=True), a, inherit=False)


def _member_todense(a: SparseArray) -> Array:
    entries = walk(a)
    dims = [dim for dim, c in enumerate(entries.coords) if c is not None]
    if not dims:
        return entries.values[0]
    coords = [entries.coords[dim] for dim in dims]
    coords[0] = where(entries.mask, coords[0], -1)
    dense = scatter([entries.shape[dim] for dim in dims], coords, entries.values, "add")
    return dense.transpose(np.argsort([*dims, *entries.features]).tolist())


@placed_from_host
def asformat(
    a: SparseArray,
    format: FormatLike,
    *,
    capacity: int | None = None,
    n_batch: int | None = None,
    n_dense: int | None = None,
) -> SparseArray:
    """See `SparseArray.asformat`."""
    if n_batch is not None or n_dense is not None:
        encoding = resolve_format(format, a.ndim, n_batch=n_batch, n_dense=n_dense)
    elif format is not None:
        encoding = target_encoding(format, a.ndim, a.n_batch, a.layout.features)
    elif capacity is not None:
        encoding = a.encoding.replace(slices=None)
    else:
        return a
    return convert(a, encoding, as_capacity(capacity))


@placed_from_host
def astype(a: SparseArray, dtype: Any) -> SparseArray:
    """See `SparseArray.astype`."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if dtype == a.dtype:
        return a
    if a.dtype.kind != "f" or not jax.numpy.issubdtype(dtype, np.inexact):
        a = without_duplicates(a) if not a.layout.distinct else a  # Rounding is not linear.
    with np.errstate(invalid="ignore"):  # Padding may hold NaN.
        values = cast(to_host(a.buffer), dtype)
    return a._reusing_pattern(to_device(values), a.layout.for_new_values)


@placed_from_host
def sum_duplicates(
    a: SparseArray, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The array with each set of entries at one place replaced by their sum, in order.

    Example:
        >>> repeats = "(i) -> (i : compressed(nonunique))"
        >>> a = js.from_coords([[2, 0, 2]], [1.0, 2.0, 3.0], (3,), repeats)
        >>> print(a.nse, js.sum_duplicates(a).values)
        3 [2. 4.]
    """
    summed = without_duplicates(require_sparse(a, "sum_duplicates"))
    return asformat(summed, format, capacity=capacity)


@placed_from_host
def compact(
    a: SparseArray, *, format: FormatLike = None, capacity: int | None = None
) -> SparseArray:
    """The array without padding, gaps or a parent: its capacity is its largest member's count.

    Counting needs a concrete pattern; under `jit`, pass `capacity=`.

    Example:
        >>> js.compact(js.eye(3, capacity=8)).capacity
        3
    """
    a = require_sparse(a, "compact")
    if capacity is not None:
        return asformat(a, format, capacity=capacity)
    a = asformat(a, format)
    if is_traced(*a.pattern.buffers()):
        raise ValueError(
            "compact: the count of a traced pattern is not known while tracing. Pass capacity=."
        )
    if not math.prod(a.batch_shape):
        return a
    host, encoding = a, a.layout.encoding.replace(slices=None)
    if is_readable(*(x for x in jax.tree.leaves(a) if not is_traced(x))):
        host = jax.tree.map(lambda x: x if is_traced(x) else np.asarray(x), a)  # Sharded ones too.
    repacked = inheriting(lambda member: repack(member, encoding, name="compact"))
    result = one_by_one(repacked, (host,), a.batch_shape)
    if a.frozen and result.capacity == a.capacity:
        return a
    return to_device(split_as(a.buffer, result, a.n_batch))


@placed_from_host
def validate(a: SparseArray) -> None:
    """See `SparseArray.validate`."""
    if is_traced(*a.pattern.buffers()):
        raise ValueError("validate needs a concrete pattern; call it outside jit and vmap.")
    check_shapes(a, "validate")
    if is_traced(a.buffer):  # Only the pattern can be checked.
        a = a._reusing_pattern(np.empty(a.buffer.shape, a.dtype), a.layout.for_new_values)
    a = jax.tree.map(np.asarray, a)
    with error_setting("raise"):
        for index, member in zip(np.ndindex(a.batch_shape), members(a, a.batch_shape)):
            label = f" (batch member {', '.join(map(str, index))})" if index else ""
            try:
                check_member(member, Faults(f"validate{label}"), a.n_batch)
            except ValueError as error:
                raise ValueError(f"{error} {TREE_MAP}") from None

"""NumPy's reductions, which see implicit zeros, and the general one over stored entries.

All take `keepdims=`, and `format=` and `capacity=` for a sparse result. NumPy's also take
`stored=True`, which leaves implicit zeros out and gives 0 where nothing is stored.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import accumulator, has_x64
from jsparse.core.jaxprs import Snapshot
from jsparse.encoding import FormatLike
from jsparse.ops.inputs import (
    as_axes,
    as_operand,
    require_jax_function,
    require_sparse,
    result_dtype,
)
from jsparse.ops.reducing.reducers import Reducer
from jsparse.ops.reducing.results import apply_reducer
from jsparse.storage import SparseArray

Axis = int | Sequence[int] | None


def reduce(
    a: SparseArray,
    op: Callable[[Any, Any], Any],
    identity: Any,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """Combines `identity` and the stored entries along `axis` with `op`, differentiably.

    The result is dense if at most one axis survives, batch and feature axes not counted. Where
    nothing is stored, a dense result holds `identity` and a sparse one stores nothing.

    Args:
        a: A sparse array. Its duplicates are summed first.
        op: An associative and commutative elementwise function of two JAX arrays.
        identity: A scalar for which `op(identity, x)` is `x`. It promotes with the dtype of `a`.
        axis: The axes to reduce; None is all.
        keepdims: Whether they stay, with size 1.
        format: Makes the result sparse, in this format.
        capacity: The slots of a sparse result.

    Example:
        >>> a = js.asarray(np.array([[-3.0, 0.0, -1.0], [0.0, 0.0, 0.0]]))
        >>> print(js.reduce(a, jnp.maximum, -np.inf, axis=1))
        [ -1. -inf]
    """
    a, identity = require_sparse(a, "reduce"), as_operand(identity, name="reduce: identity")
    require_jax_function(op, "reduce: op")
    if np.ndim(identity):
        raise ValueError(f"reduce: identity must be a scalar, but has shape {identity.shape}.")
    dtype = result_dtype(a, identity)
    identity = identity if isinstance(identity, jax.Array) else np.asarray(identity, dtype)
    row = jax.ShapeDtypeStruct((1,), accumulator(dtype))
    return apply_reducer(
        Reducer("reduce", dtype, True, Snapshot(op, row, row), identity),
        a,
        tuple(sorted(as_axes(axis, a.ndim))),
        keepdims=keepdims,
        format=format,
        capacity=capacity,
    )


def sum(a: SparseArray, axis: Axis = None, dtype: Any = None, **options: Any) -> Any:
    """See `SparseArray.sum`."""
    return _named("sum", a, axis, dtype, **options)


def mean(a: SparseArray, axis: Axis = None, dtype: Any = None, **options: Any) -> Any:
    """See `SparseArray.mean`."""
    if dtype is not None and not jnp.issubdtype(dtype, jnp.inexact):
        raise ValueError(f"mean: dtype must be a float or complex type, but is {np.dtype(dtype)}.")
    return _named("mean", a, axis, dtype, **options)


def prod(a: SparseArray, axis: Axis = None, dtype: Any = None, **options: Any) -> Any:
    """See `SparseArray.prod`."""
    return _named("prod", a, axis, dtype, **options)


def max(a: SparseArray, axis: Axis = None, **options: Any) -> Any:
    """See `SparseArray.max`."""
    return _named("max", a, axis, None, **options)


def min(a: SparseArray, axis: Axis = None, **options: Any) -> Any:
    """See `SparseArray.min`."""
    return _named("min", a, axis, None, **options)


def any(a: SparseArray, axis: Axis = None, **options: Any) -> Any:
    """See `SparseArray.any`."""
    return _named("any", a, axis, None, **options)


def all(a: SparseArray, axis: Axis = None, **options: Any) -> Any:
    """See `SparseArray.all`."""
    return _named("all", a, axis, None, **options)


def argmax(a: SparseArray, axis: int | None = None, **options: Any) -> Any:
    """See `SparseArray.argmax`."""
    return _named("argmax", a, None if axis is None else operator.index(axis), None, **options)


def argmin(a: SparseArray, axis: int | None = None, **options: Any) -> Any:
    """See `SparseArray.argmin`."""
    return _named("argmin", a, None if axis is None else operator.index(axis), None, **options)


def _named(
    name: str,
    a: SparseArray,
    axis: Axis,
    dtype: Any,
    /,
    *,
    out: None = None,
    keepdims: bool = False,
    stored: bool = False,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """`out` is there because `np.sum(a)` and its kin pass it."""
    a = require_sparse(a, name)
    if out is not None:
        raise ValueError(f"{name}: JAX arrays are immutable, so out must be None.")
    axes = tuple(sorted(as_axes(axis, a.ndim)))
    empty = [axis for axis in axes if not a.shape[axis]]
    if empty and not stored and name.endswith(("max", "min")):
        raise ValueError(
            f"{name}: axis {empty[0]} of the shape {a.shape} is empty, so there is no "
            f"{name[-3:]}imum. With stored=True the result is 0."
        )
    dtype = (
        _dtype_of(name, a.dtype, has_x64())
        if dtype is None
        else jax.dtypes.canonicalize_dtype(dtype)
    )
    reducer = Reducer(name, dtype, bool(stored))
    return apply_reducer(reducer, a, axes, keepdims=keepdims, format=format, capacity=capacity)


@functools.cache
def _dtype_of(name: str, dtype: np.dtype, x64: bool) -> np.dtype:
    """The dtype that `jax.numpy` gives the reduction, which depends on `x64`."""
    return jax.eval_shape(getattr(jnp, name), jax.ShapeDtypeStruct((1,), dtype)).dtype

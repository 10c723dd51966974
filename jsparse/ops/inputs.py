"""Users' arguments as arrays, shapes and axes, with nothing lost on the way."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.primitives.arrays import Array, cast, to_host
from jsparse.storage import SparseArray


def as_values(x: Any, dtype: Any = None, *, name: str) -> Array:
    """A JAX array as it is; host data as a NumPy copy of a dtype that JAX has now."""
    if isinstance(x, SparseArray):
        raise ValueError(
            f"{name}: expected a dense array here, but got a sparse one. Call todense()."
        )
    if isinstance(x, jax.Array):
        return x if dtype is None else cast(to_host(x), jax.dtypes.canonicalize_dtype(dtype))
    refuse_foreign(x, name)
    try:
        host = np.asarray(x)
    except jax.errors.TracerArrayConversionError:  # A list with tracers in it.
        return jnp.asarray(x, dtype)
    if not (jnp.issubdtype(host.dtype, np.number) or host.dtype == bool):
        raise ValueError(
            f"{name}: expected an array of numbers that fit 64 bits, but got {type(x).__name__} "
            f"of dtype {host.dtype}."
        )
    target = jax.dtypes.canonicalize_dtype(host.dtype.newbyteorder("=") if dtype is None else dtype)
    if host.dtype.kind in "iu" and target.kind in "iu" and host.size and target != host.dtype:
        limits = np.iinfo(target)
        for value in int(host.min()), int(host.max()):
            if not limits.min <= value <= limits.max:
                raise ValueError(
                    f"{name}: the value {value} does not fit {target}. Pass a wider dtype=; for "
                    "64 bits, call jax.config.update('jax_enable_x64', True) first."
                )
    return np.array(host, target, order="C")


def refuse_foreign(x: Any, name: str) -> None:
    """Refuses another library's sparse array."""
    if not isinstance(x, SparseArray) and (hasattr(x, "nnz") or hasattr(x, "nse")):
        raise ValueError(f"{name}: convert the {type(x).__name__} with js.asarray first.")


def as_operand(x: Any, *, name: str) -> Any:
    """An operand of arithmetic: Python scalars stay weakly typed, and sparse arrays sparse."""
    if isinstance(x, SparseArray | jax.Array) or type(x) in (bool, int, float, complex):
        return x
    return as_values(x, name=name)


def as_indices(x: Any, *, name: str) -> Array:
    """Integers of whatever width they came in, so that they can be checked before they narrow."""
    if not isinstance(x, jax.Array):
        try:
            x = np.array(x)
        except jax.errors.TracerArrayConversionError:
            x = jnp.asarray(x)
    x = to_host(x)
    if not x.size:
        return cast(x, x.dtype if x.dtype.kind in "iu" else np.int32)
    if x.dtype.kind not in "iu":
        raise ValueError(f"{name} must be integers of 64 bits at most, but have dtype {x.dtype}.")
    return cast(x, x.dtype.newbyteorder("="))


def as_shape(shape: Any, *, name: str) -> tuple[int, ...]:
    """A shape as a tuple of Python ints."""
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes):
        raise ValueError(f"{name}: a shape takes static integers, 0 or more, but got {shape!r}.")
    return sizes


def as_axes(axis: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """Axes counted from 0, in the order given; None is all."""
    if axis is None:
        return tuple(range(ndim))
    return np.lib.array_utils.normalize_axis_tuple(axis, ndim)


def require_sparse(a: Any, name: str) -> SparseArray:
    """`a`, if it is one of ours."""
    if not isinstance(a, SparseArray):
        raise ValueError(
            f"{name} needs a sparse array, but got {type(a).__name__}. Convert it with js.asarray."
        )
    return a


def result_dtype(*operands: Any) -> np.dtype:
    """The dtype that `jax.numpy` promotes the operands to."""
    return jnp.result_type(*(x.buffer if isinstance(x, SparseArray) else x for x in operands))

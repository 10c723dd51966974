"""Users' arguments as arrays, shapes and axes, with nothing lost on the way."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import (
    Array,
    accumulator,
    cast,
    changes,
    is_traced,
    on_host,
    scatter,
    to_host,
    where,
)
from jsparse.storage import SparseArray

_LONG_DOUBLES: dict[type, type] = {np.longdouble: np.float64, np.clongdouble: np.complex128}
_SCRAMBLE = np.uint64(0x9E3779B1)


def as_values(x: Any, dtype: Any = None, *, name: str, mask: Array = None) -> Array:
    """A JAX array as it is; host data as a NumPy copy of a dtype that JAX has now.

    Concrete values must lie in the dtype's range, but for those that `mask` leaves out.
    """
    if isinstance(x, SparseArray):
        raise ValueError(
            f"{name}: expected a dense array here, but got a sparse one. Call todense()."
        )
    if isinstance(x, jax.Array):
        if dtype is None:
            return x
        x, dtype = to_host(x), dtype_for(x.dtype, dtype)
        result = rounded(x, dtype) if on_host(x) else cast(x, dtype)
    else:
        refuse_foreign(x, name)
        try:
            host = np.asarray(x)
        except jax.errors.TracerArrayConversionError:  # A list with tracers in it.
            return jnp.asarray(x, dtype)
        if not _is_number(host.dtype):
            raise ValueError(
                f"{name}: expected an array of numbers that fit 64 bits, but got "
                f"{type(x).__name__} of dtype {host.dtype}."
            )
        x, result = host, rounded(host, dtype_for(host.dtype, dtype), copy=True)
    if result.dtype not in (x.dtype, bool) and is_readable(x):
        _check_cast(np.asarray(x), np.asarray(result), mask, name)
    return result


def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind == "b" or (dtype.kind != "m" and jnp.issubdtype(dtype, np.number))


def is_readable(*arrays: Array) -> bool:
    """Whether NumPy can read them: none is traced, or has a part in another process."""
    return not is_traced(*arrays) and all(getattr(x, "is_fully_addressable", True) for x in arrays)


def _check_cast(values: np.ndarray, result: np.ndarray, mask: Array, name: str) -> None:
    """As in NumPy, a cast to integers drops fractions. It must lose nothing else."""
    dtype = result.dtype
    if jnp.issubdtype(dtype, jnp.inexact):
        if (values.dtype.kind != "c" or dtype.kind == "c") and np.isfinite(result).all():
            return
    elif jnp.issubdtype(values.dtype, jnp.inexact):
        values = np.where(values.imag == 0, np.trunc(values.real), values)
    elif not values.size or not misfits(np.array([values.min(), values.max()]), dtype).any():
        return
    wrong = misfits(values, dtype)
    if mask is not None and is_readable(mask) and values.shape[: mask.ndim] == mask.shape:
        wrong = where(np.asarray(mask), wrong, False)
    if wrong.any():
        raise misfit(f"{name}: the value", values[wrong][0], dtype)


def dtype_for(own: Any, asked: Any) -> np.dtype:
    """The dtype asked for, else the data's own, as JAX has it now."""
    if asked is None:
        own = np.dtype(own).newbyteorder("=")
        return np.dtype(jax.dtypes.canonicalize_dtype(_LONG_DOUBLES.get(own.type, own)))
    if (dtype := np.dtype(asked)).type in _LONG_DOUBLES or not _is_number(dtype):
        raise ValueError(
            f"dtype= takes booleans or numbers that JAX has, such as float32, but is {dtype}."
        )
    return dtype_for(dtype, None)


def rounded(values: np.ndarray, dtype: np.dtype, *, copy: bool = False) -> np.ndarray:
    """`values` as `dtype`, unchecked."""
    kept = values if dtype.kind in "bc" else values.real
    with np.errstate(all="ignore"):
        return kept.astype(dtype, order="C" if copy else "K", copy=copy)


def widened(values: Array) -> Array:
    """`values` in a dtype of their kind that has 64 bits or more."""
    kind = "i" if jnp.issubdtype(values.dtype, jnp.signedinteger) else values.dtype.kind
    wide = {"b": np.int64, "i": np.int64, "u": np.uint64, "c": np.complex128}.get(kind, np.float64)
    return values if values.dtype.type in _LONG_DOUBLES else cast(values, wide)


def misfits(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Marks the values that `dtype` cannot hold, even rounded."""
    if values.dtype.kind == "c":
        part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        imaginary = misfits(values.imag, part) if dtype.kind == "c" else values.imag != 0
        return misfits(values.real, part) | imaginary
    if jnp.issubdtype(dtype, jnp.inexact):
        result = rounded(values, dtype)  # Some 8-bit floats have NaN, but no infinity.
        return (np.isfinite(values) & ~np.isfinite(result)) | (np.isinf(values) & ~np.isinf(result))
    low, high = integer_range(dtype)
    values = widened(values)  # A float64 holds `high + 1`, a power of 2, but not `high`.
    if values.dtype.kind in "iu":
        return (values < low) | (values > high)
    return ~((values >= low) & (values < float(high + 1)) & (values == np.trunc(values)))


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    return (0, 1) if dtype.kind == "b" else (int(jnp.iinfo(dtype).min), int(jnp.iinfo(dtype).max))


def misfit(what: str, value: Any, dtype: np.dtype) -> ValueError:
    """The error for a value that `dtype` cannot hold."""
    is_fraction = not jnp.issubdtype(dtype, jnp.inexact) and abs(value) < 2**64 and value.real % 1
    return ValueError(
        f"{what} {value!s:.60} {'is not an integer, so it ' * bool(is_fraction)}does not fit "
        f"{dtype}. Pass a dtype= that holds it; for 64 bits, call "
        "jax.config.update('jax_enable_x64', True) first."
    )


def narrowed(values: np.ndarray, dtype: np.dtype, what: str = "the value") -> np.ndarray:
    """`values` as `dtype`, if nothing is lost but by rounding to a float."""
    if values.dtype != dtype and (wrong := misfits(values, dtype)).any():
        raise misfit(what, values[wrong][0], dtype)
    return rounded(values, dtype)


def sums_may_overflow(values: Array) -> bool:
    """Whether concrete values are so large that a sum of some of them might leave their dtype."""
    if values.dtype == bool or values.size < 2 or not is_readable(values):
        return False
    values = np.asarray(values)
    parts = (values.real, values.imag) if values.dtype.kind == "c" else (values,)
    with np.errstate(invalid="ignore"):
        ends = [float(end) for part in parts for end in (part.min(), part.max())]
    return not all(abs(end) * values.size < _safe_sum(values.dtype) for end in ends)


def _safe_sum(dtype: np.dtype) -> float:
    """Half of the largest value, which leaves room for rounding."""
    limits: Any = jnp.finfo if jnp.issubdtype(dtype, jnp.inexact) else jnp.iinfo
    return float(limits(dtype).max) / 2


def check_sums(coords: Sequence[Array], values: Array, mask: Array = None, name: str = "") -> None:
    """Refuses concrete duplicates whose sum does not fit their dtype. As for `from_coords`."""
    if not (is_readable(*coords, mask) and sums_may_overflow(values)):
        return
    used = np.nonzero(np.ones(coords[0].shape, bool) if mask is None else np.asarray(mask))
    keys = [*used[:-1], *(np.asarray(c)[used] for c in coords)]
    width, dtype = values.size // coords[0].size, values.dtype
    values = np.asarray(values)[used].reshape(-1, width)
    values = np.where(np.isfinite(values), values, np.zeros((), dtype))
    exact = widened(values)
    inexact = jnp.issubdtype(dtype, jnp.inexact)
    rough = values.astype(accumulator(dtype) if inexact else np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        order = _crowded(keys, np.abs(rough).max(1), _safe_sum(dtype))
        run = np.cumsum(changes([key[order] for key in keys], len(order))) - 1
        exact, rough = (scatter(len(run), run, x[order], "add") for x in (exact, rough))
    what = f"{name}{': ' * bool(name)}the sum of duplicate entries"
    narrowed(exact, dtype, what)
    # The 64-bit sum may itself have overflowed, and a float's may have on the way.
    wrong = ~np.isfinite(rough) if inexact else np.abs(rough - exact) > 2.0**62
    if wrong.any():
        raise misfit(what, rough[wrong][0], dtype)


def _crowded(keys: list[np.ndarray], sizes: np.ndarray, limit: float) -> np.ndarray:
    """The entries whose duplicates may add up to `limit`, sorted. A hash rules out the others."""
    bucket = np.zeros(len(sizes), np.uint64)
    for key in keys:
        bucket = bucket * _SCRAMBLE + key.astype(np.uint64)
    bucket = (bucket % np.uint64(4 * len(sizes) + 1)).astype(np.intp)
    shared = np.bincount(bucket)[bucket] > 1
    found = np.flatnonzero(shared & (np.bincount(bucket, sizes)[bucket] >= limit))
    return found[np.lexsort([key[found] for key in keys])]


def refuse_foreign(x: Any, name: str) -> None:
    """Refuses another library's sparse array."""
    if not isinstance(x, SparseArray) and (hasattr(x, "nnz") or hasattr(x, "nse")):
        raise ValueError(f"{name}: convert the {type(x).__name__} with js.asarray first.")


def as_operand(x: Any, *, name: str, saturate: bool = False) -> Any:
    """An operand of arithmetic: Python scalars stay weakly typed, and sparse arrays sparse.

    With `saturate`, as for a bound, a float that is too large for JAX becomes infinite.
    """
    if isinstance(x, SparseArray | jax.Array) or type(x) in (bool, int, float, complex):
        return x
    if saturate and isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f":
        x = rounded(np.asarray(x), dtype_for(x.dtype, None))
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


def require_jax_function(f: Any, name: str) -> None:
    """Refuses what is no function, and NumPy's own, which cannot be traced."""
    if not callable(f) or isinstance(f, np.ufunc):
        raise ValueError(f"{name} must be a function of JAX arrays, such as jnp.add, but is {f!r}.")


def result_dtype(*operands: Any) -> np.dtype:
    """The dtype that `jax.numpy` promotes the operands to."""
    return jnp.result_type(*(x.buffer if isinstance(x, SparseArray) else x for x in operands))

"""A file's values in the dtype asked for, with nothing lost but rounding."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def misfits(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Marks the values that `dtype` cannot hold, even rounded."""
    if values.dtype.kind == "c":
        part = np.finfo(dtype).dtype if dtype.kind == "c" else dtype
        imaginary = misfits(values.imag, part) if dtype.kind == "c" else values.imag != 0
        return misfits(values.real, part) | imaginary
    if jnp.issubdtype(dtype, jnp.inexact):
        return np.isfinite(values) & ~np.isfinite(rounded(values, dtype))
    low, high = (0, 1) if dtype.kind == "b" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if values.dtype.kind in "iu":
        return (values < low) | (values > high)
    values = values.astype(np.float64)  # Which holds `high + 1`, a power of 2, but not `high`.
    return ~((values >= low) & (values < float(high + 1)) & (values == np.trunc(values)))


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` as `dtype`, unchecked."""
    with np.errstate(all="ignore"):
        return (values if dtype.kind == "c" else values.real).astype(dtype, copy=False)


def narrowed(values: np.ndarray, dtype: np.dtype, what: str = "the value") -> np.ndarray:
    """`values` as `dtype`, if it holds them all."""
    result = rounded(values, dtype)
    if result is values:
        return result
    wrong = misfits(values, dtype)
    if wrong.any():
        raise ValueError(
            f"{what} {values[wrong][0]} does not fit {dtype}. Pass a dtype= that holds it; for 64 "
            "bits, call jax.config.update('jax_enable_x64', True) first."
        )
    return result


def widened(values: np.ndarray) -> np.ndarray:
    """`values` in the 64-bit dtype of their kind."""
    kinds = {"b": np.int64, "i": np.int64, "u": np.uint64, "c": np.complex128}
    return values.astype(kinds.get(values.dtype.kind, np.float64), copy=False)


def dtype_for(own: Any, asked: Any) -> np.dtype:
    """The dtype asked for, else the file's own, as JAX has it now."""
    own = {"g": np.float64, "G": np.complex128}.get(np.dtype(own).char, own)  # No long doubles.
    return np.dtype(jax.dtypes.canonicalize_dtype(own if asked is None else asked))

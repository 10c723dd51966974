"""NumPy's vector and matrix norms."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import Array, accumulator
from jsparse.core.placement import placed
from jsparse.linalg.loops import redone_if
from jsparse.ops.inputs import as_axes, require_sparse
from jsparse.ops.pointwise.mapping import map_arithmetic, map_linear
from jsparse.storage import SparseArray, without_duplicates


@placed
def norm(
    a: SparseArray,
    ord: float | str | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Any:
    """A vector or matrix norm, as `numpy.linalg.norm`. Where a norm is 0, so is its gradient.

    Like any reduction, it is dense if at most one axis survives, batch and feature axes aside.

    Args:
        a: A sparse array.
        ord: For vectors, any number. For matrices `"fro"`, 1, -1, `inf` or `-inf`. By default the
            root of the sum of squares.
        axis: One axis for vector norms, two for matrix norms; by default all.
        keepdims: Whether those axes stay, with size 1.

    Example:
        >>> a = js.asarray(np.array([[3.0, 0.0], [0.0, -4.0]]))
        >>> print(js.linalg.norm(a), js.linalg.norm(a, 1, axis=1))
        5.0 [3. 4.]
    """
    axes = as_axes(axis, require_sparse(a, "norm").ndim)
    dtype = jnp.result_type(a.dtype, float)
    a = without_duplicates(a.astype(accumulator(dtype)))
    if ord is None and (axis is None or len(axes) in (1, 2)):
        result = _p_norm(a, 2, axes, keepdims)
    elif len(axes) == 1:
        result = _vector_norm(abs(a), ord, axes, keepdims)
    elif len(axes) == 2:
        result = _matrix_norm(a, ord, axes, keepdims)
    else:
        raise ValueError(
            f"norm: pass one axis for a vector norm or two for a matrix's, not {axes}."
        )
    return result.astype(jnp.finfo(dtype).dtype)


def _vector_norm(a: SparseArray, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if not isinstance(ord, Real):
        raise ValueError(f"norm: the ord of a vector norm must be a number, but is {ord!r}.")
    if abs(ord) == np.inf:
        return _extreme(a, ord, axes, keepdims)
    if ord == 0:
        return (a != 0).astype(a.dtype).sum(axes, keepdims=keepdims)  # Only floats can be NaN.
    result = _p_norm(a, float(ord), axes, keepdims)
    # To a negative power, one zero outweighs everything else.
    return result * (a.min(axes, keepdims=keepdims) > 0) if ord < 0 else result


def _matrix_norm(a: SparseArray, ord: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if ord in ("fro", "f"):
        return _p_norm(a, 2, axes, keepdims)
    if ord not in (1, -1, np.inf, -np.inf):
        raise ValueError(
            f"norm: the ord of a sparse matrix norm is 'fro', 1, -1, inf or -inf, but got {ord!r}. "
            "For singular values, pass a.to_scipy() to scipy.sparse.linalg.svds."
        )
    summed = axes[0] if abs(ord) == 1 else axes[1]
    return _extreme(abs(a).sum(summed, keepdims=True), ord, axes, keepdims)


def _extreme(x: Any, sign: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if sign > 0 and not all(x.shape[axis] for axis in axes):  # The largest of no sizes is 0.
        return x.sum(axes, keepdims=keepdims)
    return (x.max if sign > 0 else x.min)(axes, keepdims=keepdims)


def _p_norm(a: SparseArray, p: float, axes: tuple[int, ...], keepdims: bool) -> Any:
    if p == 1:
        return a.sum(axes, keepdims=keepdims)
    if p != 2:
        return _scaled_p_norm(a, p, axes, keepdims)
    total = map_arithmetic(_power(2), a, name="norm").sum(axes, keepdims=keepdims)
    if isinstance(total, SparseArray):
        return _scaled_p_norm(a, p, axes, keepdims)
    # Scaling takes more passes, so it waits until a square has overflowed or may have vanished.
    safe, root = _root(total, math.prod(a.buffer.shape[a.n_batch :]))
    return redone_if(~safe, lambda: _scaled_p_norm(a, p, axes, keepdims), root)


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _root(total: Array, terms: int) -> tuple[Array, Array]:
    """Whether these sums of so many squares can all be trusted, and their roots."""
    info = jnp.finfo(total.dtype)
    safe = (total >= terms * float(info.tiny / info.eps)) & (total < np.inf)
    return safe.all(), jnp.sqrt(jnp.where(safe, total, 1)) * safe.astype(total.dtype)


def _scaled_p_norm(a: SparseArray, p: float, axes: tuple[int, ...], keepdims: bool) -> Any:
    """The norm in units of each sum's leading element, so that no power leaves the dtype."""
    a = abs(a)
    if not math.prod(a.shape):
        return a.sum(axes, keepdims=keepdims)
    fixed = map_linear(lax.stop_gradient, a)
    unit = _mapped(_usable, (fixed.max if p > 0 else fixed.min)(axes, keepdims=True))
    powers = map_arithmetic(_power(p), a, unit, name="norm")
    result = _mapped(_power(1 / p), powers.sum(axes, keepdims=True))
    result = result.map(jnp.multiply, unit) if isinstance(result, SparseArray) else result * unit
    return result if keepdims else result.sum(axes)


def _mapped(f: Callable[[Array], Array], x: Any) -> Any:
    return x.map(f) if isinstance(x, SparseArray) else f(x)


def _usable(unit: Array) -> Array:
    """A divisor whose reciprocal is a normal number too, since XLA may multiply by that."""
    most = 1 / jnp.finfo(unit.dtype).tiny
    return jnp.where(unit > 0, jnp.minimum(unit, most), 1)


@functools.lru_cache(maxsize=64)
def _power(p: float) -> Callable[..., Array]:
    """`(abs(x) / unit) ** p`, which is 0 with slope 0 at 0."""

    def power(x: Array, unit: Array = 1) -> Array:
        x = abs(x) / unit
        safe = jnp.where(x == 0, 1, x)
        return jnp.where(x == 0, 0, jnp.sqrt(safe) if p == 0.5 else safe ** (2 if p == 2 else p))

    return jax.jit(power, inline=True)

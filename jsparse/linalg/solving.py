"""Linear systems, differentiated by solving the transposed system."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.linalg import direct, krylov
from jsparse.ops.inputs import as_operand, require_sparse, result_dtype
from jsparse.primitives import sharding
from jsparse.primitives.arrays import Array, accumulator, is_traced
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray, per_member, unview

METHODS = (*krylov.METHODS, "direct")


def solve(
    a: SparseArray,
    b: Any,
    *,
    method: str = "gmres",
    rtol: float = 1e-5,
    maxiter: int | None = None,
    preconditioner: Any = None,
    x0: Any = None,
    restart: int = 30,
) -> jax.Array:
    """The `x` for which `a @ x` is `b`, differentiable in `b` and in `a`'s values.

    An iterative method has converged when `|b - a @ x| <= rtol * |b|`, or when the residual is
    small and within the rounding error of computing it.

    Args:
        a: A square sparse matrix, or a batch of them.
        b: A vector; or, as in NumPy, `[..., n, k]` for `k` right-hand sides.
        method: `"cg"` for a Hermitian positive definite matrix; `"bicgstab"` or `"gmres"` for any;
            `"direct"` for SciPy's sparse LU on the CPU, which needs none of the options below.
        rtol: The largest relative residual.
        maxiter: The most steps of a run; by default `10 * n`, and 1,000 at least.
        preconditioner: `"jacobi"`; or an approximate inverse of `a`, as a sparse or dense matrix
            or as a linear JAX function of one vector.
        x0: A first guess, which broadcasts to the result.
        restart: The steps between restarts of `"gmres"`.

    Raises:
        ValueError: If this solve, or one for a derivative, does not converge or meets a singular
            matrix. Under `jit` it is a run-time error, and under `js.on_error("nan")` NaN.

    Example:
        >>> a = js.asarray(np.array([[2.0, 0.0], [1.0, 4.0]]))
        >>> print(js.linalg.solve(a, jnp.array([2.0, 9.0]), method="direct"))
        [1. 2.]
    """
    a, b = unview(require_sparse(a, "solve")), _dense(b, "b")
    if method not in METHODS:
        raise ValueError(f"solve: method is {method!r}; choose one of {', '.join(METHODS)}.")
    shape, vector = _result_shape(a, b), b.ndim == 1
    dtype = jnp.result_type(result_dtype(a, b), float)
    working, n_batch = accumulator(dtype), len(shape) - 2 + vector
    if 0 in shape:
        return jnp.zeros(shape, dtype)
    if method == "direct" and not (preconditioner is None and x0 is None and maxiter is None):
        raise ValueError("solve: method='direct' takes no preconditioner, x0 or maxiter.")
    if (maxiter is not None and operator.index(maxiter) < 1) or operator.index(restart) < 1:
        raise ValueError(f"solve: maxiter and restart must be 1 or more: got {maxiter}, {restart}.")
    settings = krylov.Settings(method, maxiter, restart)
    inverse = _preconditioner(preconditioner, a, n_batch)
    shared = inverse if callable(inverse) or isinstance(inverse, str) else None

    def columns(x: Array) -> Array:
        x = jnp.broadcast_to(x.astype(working), shape)
        return x[..., None] if vector else x

    x0 = None if x0 is None else columns(_dense(x0, "x0"))
    a, b, matrix = a.astype(working), columns(b), inverse if shared is None else None

    def checked(transposed: bool, _: Any, b: Array) -> Array:
        def member(b: Array, a: SparseArray, x0: Array, matrix: Any) -> Array:
            faults = Faults("solve (backward pass)" if transposed else "solve")
            if method == "direct":
                return faults.poison(direct.attempt(a, b, transposed, faults))
            inverse = shared if matrix is None else matrix
            return faults.poison(
                krylov.attempt(settings, rtol, inverse, x0, a, b, transposed, faults)
            )

        # vmap cannot map a callback or a solver's loop over an explicit mesh axis.
        members = functools.partial(per_member, member, n_batch=n_batch)
        return sharding.call_automatically(members, b, a, x0, matrix)

    leaves = jax.tree.leaves((b, a, x0, matrix))
    b = sharding.like_operand(b, jax.make_jaxpr(operator.matmul)(a, b).out_avals[0])
    if is_traced(*leaves):
        b = sharding.vary_alike([b, *leaves])[0]
        forward, backward = (functools.partial(checked, transposed) for transposed in (False, True))
        x = lax.custom_linear_solve(lambda x: a @ x, b, forward, backward)
    else:  # A failure is then a ValueError at once.
        x = checked(False, None, b)
    return (x[..., 0] if vector else x).astype(dtype)


def _dense(x: Any, what: str) -> jax.Array:
    if isinstance(x, SparseArray):
        raise ValueError(f"solve: {what} must be dense, as the solution is. Call {what}.todense().")
    return jnp.asarray(as_operand(x, name="solve"))


def _result_shape(a: SparseArray, b: Array) -> tuple[int, ...]:
    if len(a.layout.shape) != 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(
            f"solve needs a square matrix or a batch of them, but got members of shape "
            f"{a.layout.shape}. If the leading axes are a batch, call asformat('csr')."
        )
    n = a.shape[-1]
    if not b.ndim or b.shape[-min(b.ndim, 2)] != n:
        raise ValueError(
            f"solve: b must have the shape ({n},) or (..., {n}, k), but has {b.shape}. For a batch "
            "of vectors, pass b[..., None] or use vmap."
        )
    return np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]


def _preconditioner(m: Any, a: SparseArray, n_batch: int) -> Any:
    """The user's preconditioner, checked; a matrix is made ready for `per_member`."""
    if isinstance(m, str) and m != "jacobi":
        raise ValueError(f"solve: preconditioner is {m!r}; pass 'jacobi', a matrix or a function.")
    if m is None or callable(m) or isinstance(m, str):
        return m
    m = as_operand(m, name="solve")
    if np.shape(m)[-2:] != a.shape[-2:] or m.ndim > n_batch + 2:
        raise ValueError(
            f"solve: a preconditioner needs the matrix's shape {a.shape}, but has {np.shape(m)}."
        )
    return m if isinstance(m, SparseArray) else jnp.expand_dims(m, range(n_batch + 2 - m.ndim))

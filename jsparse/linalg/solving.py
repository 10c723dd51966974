"""Linear systems, differentiated by solving the transposed system."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core import sharding
from jsparse.core.arrays import Array, accumulator, is_traced
from jsparse.core.placement import placed
from jsparse.linalg import automatic, direct, iterative, krylov
from jsparse.ops.inputs import as_operand, require_sparse, result_dtype
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray, per_member, unview
from jsparse.storage.marks import inherited

METHODS = (*krylov.METHODS, "direct", "auto")
BROKEN = (
    "the matrix's pattern is broken. Either an earlier operation failed where it could not raise, "
    "or jax.tree.map changed the index buffers: freeze the matrix first, or use a.map."
)


@placed
def solve(
    a: SparseArray,
    b: Any,
    *,
    method: str = "auto",
    rtol: float | None = None,
    maxiter: int | None = None,
    preconditioner: Any = None,
    x0: Any = None,
    restart: int | None = None,
) -> jax.Array:
    """The `x` for which `a @ x` is `b`, differentiable in `b` and in `a`'s values.

    A solution is judged by its residual, each row's against the size of that row's own terms.

    Args:
        a: A square sparse matrix, or a batch of them.
        b: A vector; or, as in NumPy, `[..., n, k]` for `k` right-hand sides.
        method: `"direct"` for SciPy's sparse LU on the CPU, which needs none of the options below;
            `"cg"` for a Hermitian positive definite matrix; `"bicgstab"` or `"gmres"` for any.
            `"auto"` is direct on one CPU, and iterates if an option below is passed, if the factors
            would be too large, or on other devices.
        rtol: The relative residual at which to stop; by default, as small as the dtype allows.
        maxiter: The most steps of a run; by default it goes on while the residual falls.
        preconditioner: `"jacobi"`; or an approximate inverse of `a`, as a sparse or dense matrix
            or as a linear JAX function of one vector.
        x0: A first guess, which broadcasts to the result.
        restart: The steps between restarts of `"gmres"`; by default 30.

    Raises:
        ValueError: If this solve, or one for a derivative, does not converge or meets a singular
            matrix. Under `jit` it is a run-time error, and under `js.on_error("nan")` NaN.

    Example:
        >>> a = js.asarray(np.array([[2.0, 0.0], [1.0, 4.0]]))
        >>> print(js.linalg.solve(a, jnp.array([2.0, 9.0])))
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
    if any(x is not None and operator.index(x) < 1 for x in (maxiter, restart)):
        raise ValueError(f"solve: maxiter and restart must be 1 or more: got {maxiter}, {restart}.")
    if rtol is not None and not is_traced(rtol) and not 0 <= rtol < np.inf:
        raise ValueError(f"solve: rtol must be a finite number, 0 or more, but is {rtol}.")
    has_options = any(x is not None for x in (rtol, maxiter, preconditioner, x0, restart))
    settings = iterative.Settings(method, maxiter, restart)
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
            if (broken := inherited(faults.name, a).flag) is not None:
                faults.check(broken, BROKEN)
            if method == "direct":
                x, status = direct.attempt(transposed, a, b)
                direct.check(status, b.dtype, faults)
            elif method == "auto" and not has_options:
                x = automatic.solve(transposed, a, b, faults)
            else:
                inverse = shared if matrix is None else matrix
                x, missed = iterative.attempt(settings, transposed, a, b, rtol, inverse, x0)
                iterative.check(method, missed, faults)
            return faults.poison(x)

        # vmap cannot map a callback or a solver's loop over an explicit mesh axis.
        members = functools.partial(per_member, member, n_batch=n_batch)
        with jax.default_matmul_precision("highest"):
            return sharding.call_automatically(members, b, a, x0, matrix)

    def product(x: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return a @ x

    leaves = jax.tree.leaves((b, a, x0, matrix, rtol))
    b = sharding.like_operand(b, jax.make_jaxpr(operator.matmul)(a, b).out_avals[0])
    if is_traced(*leaves):
        b = sharding.vary_alike([b, *leaves])[0]
        forward, backward = (functools.partial(checked, transposed) for transposed in (False, True))
        x = lax.custom_linear_solve(product, b, forward, backward)
    else:  # A failure is then a ValueError at once.
        x = checked(False, None, b)
    return (x[..., 0] if vector else x).astype(dtype)


def _dense(x: Any, what: str) -> jax.Array:
    if isinstance(x, SparseArray):
        raise ValueError(f"solve: {what} must be dense, as the solution is. Call {what}.todense().")
    return jnp.asarray(as_operand(x, name="solve"))


def _result_shape(a: SparseArray, b: Array) -> tuple[int, ...]:
    if len(a.layout.shape) != 2:
        raise ValueError(
            f"solve needs a square matrix or a batch of them, but got members of shape "
            f"{a.layout.shape}. If the leading axes are a batch, call asformat('csr')."
        )
    rows, n = a.shape[-2:]
    if rows != n:
        adjoint = "a.mT.conj()" if jnp.issubdtype(a.dtype, jnp.complexfloating) else "a.mT"
        advice = (
            f"For least squares, write solve({adjoint} @ a, {adjoint} @ b)"
            if rows > n
            else f"For the x of least norm, write {adjoint} @ solve(a @ {adjoint}, b)"
        )
        raise ValueError(
            f"solve needs a square matrix, but got a rectangular one of shape {a.shape}. {advice}, "
            "which squares the condition number; or pass a.to_scipy() to scipy.sparse.linalg.lsqr."
        )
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

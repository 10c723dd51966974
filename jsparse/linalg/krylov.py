"""The iterative methods of `jax.scipy`, judged by the true residual, which they do not report."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jsparse.linalg import shards
from jsparse.ops import diagonal
from jsparse.primitives import sharding
from jsparse.primitives.arrays import Array
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray

Linear: TypeAlias = Callable[[Array], Array]

METHODS: tuple[str, ...] = ("cg", "bicgstab", "gmres")
# A method updates its residual by a recurrence, which drifts. A further run on the true residual
# mends that; under a user's `maxiter`, only for a run that ended within NEAR times the tolerance.
RUNS, NEAR = 3, 100


class Settings(NamedTuple):
    """The static options of a solve."""

    method: str
    maxiter: int | None
    restart: int


def attempt(
    settings: Settings,
    rtol: Array,
    inverse: Any,
    x0: Array,
    a: SparseArray,
    b: Array,
    transposed: bool,
    faults: Faults,
) -> Array:
    """Solves for each column of `b`, with `a` or its transpose, and checks that all converged."""
    if isinstance(inverse, str):
        pivots = diagonal(a)
        inverse = jax.tree_util.Partial(_divided, jnp.where(pivots == 0, 1, pivots))
    elif not (inverse is None or callable(inverse)):
        inverse = jax.tree_util.Partial(_multiplied, inverse)
    elif inverse is not None:
        inverse = shards.with_open_closure(inverse, b[:, 0])
    operands = (jnp.asarray(rtol), inverse, x0, a, b)
    if sharding.varying_axes(b):
        x, missed = shards.on_own_shard(
            functools.partial(_columns, settings, transposed), *operands
        )
    else:
        # A user's function may change between calls, so it is no key for jit's cache.
        ours = inverse is None or inverse.func in (_divided, _multiplied)
        x, missed = (_compiled if ours else _columns)(settings, transposed, *operands)
    advice = "The matrix may be singular"
    if settings.method == "cg":
        advice += ", or not Hermitian and positive definite as cg needs"
    faults.check(
        ~jnp.isfinite(missed),
        f"{settings.method} did not converge: the residual is not finite. {advice}, or an "
        "operand holds NaN or inf.",
    )
    faults.check(
        missed > 0,
        f"{settings.method} did not converge: the relative residual is about 1e{{0}}. {advice}. "
        "Otherwise raise maxiter or rtol, pass a preconditioner, or use method='direct'.",
        jnp.round(jnp.log10(missed)).astype(jnp.int32),
    )
    return x


def _divided(pivots: Array, x: Array) -> Array:
    return x / pivots


def _multiplied(matrix: Any, x: Array) -> Array:
    return matrix @ x


def _columns(
    settings: Settings,
    transposed: bool,
    rtol: Array,
    inverse: Linear | None,
    x0: Array,
    a: SparseArray,
    b: Array,
) -> tuple[Array, Array]:
    """The solutions, and the largest relative residual of those that did not converge, or 0."""
    matrix = a.T if transposed else a

    def precondition(x: Array) -> Array:
        return x if inverse is None else inverse(x).astype(x.dtype)

    def precondition_transposed(x: Array) -> Array:
        if settings.method == "cg":
            return precondition(x.conj()).conj()
        return jax.linear_transpose(precondition, x)(x)[0]

    m = precondition_transposed if transposed else precondition
    column = functools.partial(_column, settings, rtol, matrix, m)
    x0 = None if transposed else x0
    if b.shape[1] == 1:
        x, missed = column(b[:, 0], None if x0 is None else x0[:, 0])
        return x[:, None], missed
    x, missed = jax.vmap(column, 1, (1, 0))(b, x0)
    return x, missed.max()


_compiled = jax.jit(_columns, static_argnums=(0, 1))


def _column(
    settings: Settings, rtol: Array, a: SparseArray, m: Linear, b: Array, x0: Array
) -> tuple[Array, Array]:
    size, eps, magnitudes = _length(b), float(jnp.finfo(b.dtype).eps), abs(a)

    def judged(x: Array) -> tuple[Array, Array, Array]:
        """`x`, its residual, and how long that may be."""
        rounding = 4 * eps * _length(magnitudes @ jnp.abs(x))
        # The cap tells a solution from the huge x that a singular matrix leads to.
        allowed = jnp.maximum(rtol * size, jnp.minimum(rounding, eps ** (1 / 3) * size))
        return x, b - a @ x, allowed.astype(size.dtype)

    def unfinished(state: tuple) -> Array:
        runs, (_, residual, allowed) = state
        error = _length(residual)
        hopeful = (runs == 0) | (error <= NEAR * allowed) | (settings.maxiter is None)
        return (error > allowed) & hopeful & (runs < RUNS)

    def run(state: tuple) -> tuple:
        runs, (x, residual, allowed) = state
        # jax.scipy has absolute thresholds, and a cotangent can have any scale.
        error = _length(residual)
        tolerance = jnp.maximum(allowed / error / 2, eps)
        step = _run(settings, lambda v: a @ v, m, residual / error, tolerance)
        return runs + 1, judged(x + error * step)

    start = jnp.zeros_like(b)
    if x0 is not None:  # Tangents are solved for here too, and for them the guess may be bad.
        start = jnp.where(_length(b - a @ x0) < size, x0, start)
    _, (x, residual, allowed) = lax.while_loop(unfinished, run, (0, judged(start)))
    error = _length(residual)
    return x, jnp.where(error <= allowed, 0, error / size)


def _run(settings: Settings, a: Linear, m: Linear, b: Array, tolerance: Array) -> Array:
    """One run of the method from 0, for a `b` of length 1."""
    from jax.scipy.sparse import linalg

    steps = settings.maxiter or max(10 * len(b), 1000)
    if settings.method != "gmres":
        return getattr(linalg, settings.method)(a, b, tol=tolerance, maxiter=steps, M=m)[0]
    # Preconditioned from the right, gmres minimises the true residual. It wants a norm near 1.
    rough = jnp.sin(jnp.arange(1, len(b) + 1, dtype=jnp.float32) ** 2).astype(b.dtype)
    scale = _length(a(m(rough))) / _length(rough)
    scale = jnp.where(scale > 0, scale, 1)
    restart = min(settings.restart, steps, len(b))
    y, _ = linalg.gmres(
        lambda v: a(m(v)) / scale,
        b,
        tol=tolerance,
        restart=restart,
        maxiter=-(-steps // restart),
        solve_method="incremental",
    )
    return m(y) / scale


def _length(x: Array) -> Array:
    """The 2-norm, scaled so that the squares neither overflow nor vanish."""
    largest = jnp.abs(x).max()
    return largest * jnp.linalg.norm(x / jnp.where(largest > 0, largest, 1))

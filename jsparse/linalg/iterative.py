"""Krylov runs on a scaled system, repeated on the true residual and judged row by row."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jsparse.core.arrays import INT32_MAX, Array
from jsparse.linalg import krylov
from jsparse.linalg.krylov import Linear
from jsparse.linalg.loops import chosen, repeat
from jsparse.linalg.scaling import Scales, balance, length, phase, rough, row_sizes
from jsparse.ops import diagonal
from jsparse.ops.pointwise.mapping import map_linear
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray

RESTART = 30
UNRESTARTED = 128  # Up to this size, "auto" can afford a gmres that never restarts.
MOST_RUNS = 8
# Under a user's `maxiter`: the tolerance by default, how near to it a run must come for another to
# follow, and how many runs' worth of steps there are in all.
CAPPED_RTOL, NEAR, CAPPED_RUNS = 1e-5, 100, 3
EVEN = 64  # Scales that differ by less are left alone where the user has set a method or steps.


class Settings(NamedTuple):
    """The static options of a solve. The method `"auto"` is each in turn, until one succeeds."""

    method: str = "auto"
    maxiter: int | None = None
    restart: int | None = None


class _System(NamedTuple):
    """What all right-hand sides share. `rounding` is each row's relative error in a product."""

    a: SparseArray
    magnitudes: SparseArray
    scales: Scales
    rounding: Array


class _Iterate(NamedTuple):
    """`x` with its true residual, `row_sizes`, and the method's own scaled residual's length.

    The last goes on falling where the true residual is lost in rounding, and `x` still improves.
    """

    x: Array
    residual: Array
    sizes: tuple[Array, Array]
    estimate: Array


def attempt(
    settings: Settings,
    transposed: bool,
    a: SparseArray,
    b: Array,
    rtol: Array = None,
    inverse: Any = None,
    x0: Array = None,
) -> tuple[Array, Array]:
    """Solves for each column of `b`, with `a` or its transpose.

    Returns:
        The solutions, and the largest relative residual of those that did not converge, or 0.
    """
    if callable(inverse):
        # What a user's function closes over may change between calls, so it is traced each time.
        fresh = functools.partial(_columns, settings, transposed, inverse=lambda x: inverse(x))
        return jax.jit(fresh)(a, b, rtol, x0)
    if isinstance(inverse, str):
        return _compiled(settings, transposed, a, b, rtol, x0, jacobi=True)
    return _compiled(settings, transposed, a, b, rtol, x0, inverse)


def check(method: str, missed: Array, faults: Faults) -> None:
    """Refuses an attempt that did not converge."""
    name = "the iteration" if method == "auto" else method
    advice = "The matrix may be singular or too ill-conditioned"
    if method == "cg":
        advice += ", or not Hermitian and positive definite as cg needs"
    faults.check(
        ~jnp.isfinite(missed),
        f"{name} did not converge: the residual is not finite. {advice}, or an operand holds NaN "
        "or inf.",
    )
    faults.check(
        missed > 0,
        f"{name} did not converge: the relative residual is about 1e{{0}}. {advice}. Otherwise "
        "raise maxiter or rtol, pass a preconditioner, enable x64, or use method='direct'.",
        jnp.round(jnp.log10(missed)).astype(jnp.int32),
    )


def _columns(
    settings: Settings,
    transposed: bool,
    a: SparseArray,
    b: Array,
    rtol: Array,
    x0: Array,
    inverse: Any = None,
    jacobi: bool = False,
) -> tuple[Array, Array]:
    a, x0 = (a.T, None) if transposed else (a, x0)
    magnitudes, ones = abs(a), jnp.ones_like(b[:, 0].real)
    terms = map_linear(jnp.sign, magnitudes) @ ones
    scales, rounding = balance(magnitudes, ones), jnp.finfo(b.dtype).eps * (2 + jnp.sqrt(terms))
    pivots = diagonal(a)
    pivots = jnp.where(pivots == 0, 1, pivots)
    even = (settings != Settings()) & (jnp.maximum(*map(_spread, scales)) < EVEN)
    scales = chosen(even, Scales(ones * scales.rows.min(), ones), scales)
    system = _System(a, magnitudes, scales, rounding)
    rows, columns = (x.astype(b.dtype) for x in scales)

    def preconditioner(method: str) -> Linear:
        """An approximate inverse of the matrix with its rows scaled."""
        if inverse is not None:
            given = _given(inverse, transposed, hermitian=method == "cg")
            return lambda x: given(x / rows)
        factors = 1 / (pivots * rows) if jacobi or method == "cg" else columns / phase(pivots)
        factors = factors if jacobi else jnp.where(even, 1, factors)
        return lambda x: factors * x

    suitable: dict[str, Array] = {settings.method: True}
    if settings.method == "auto" and (settings.maxiter or settings.restart):
        suitable = {"gmres": True}  # The steps are not to be spent thrice.
    elif settings.method == "auto":
        suitable = {"cg": _seems_definite(system, pivots)} if inverse is None else {}
        suitable |= {"bicgstab": True, "gmres": True}

    def column(b: Array, x0: Array) -> tuple[Array, Array]:
        # A power of two that puts both b and x well inside the dtype's range.
        unit = jnp.sqrt(abs(b).max()) * jnp.sqrt(abs(rows * b).max())
        unit = jnp.ldexp(jnp.ones_like(unit), jnp.frexp(unit)[1] - 1).astype(b.dtype)
        b, x0 = b / unit, None if x0 is None else x0 / unit
        x, missed = jnp.zeros_like(b), jnp.ones((), ones.dtype)
        for method, suits in suitable.items():
            wanted, m = suits & (missed != 0), preconditioner(method)
            found = _refined(settings, method, system, m, rtol, b, x0, wanted)
            x, missed = chosen(wanted, found, (x, missed))
        return x * unit, jnp.where(jnp.isfinite(x * unit).all() & (missed >= 0), missed, jnp.inf)

    if b.shape[1] == 1:
        x, missed = column(b[:, 0], None if x0 is None else x0[:, 0])
        return x[:, None], missed
    x, missed = jax.vmap(column, 1, (1, 0))(b, x0)
    return x, missed.max()


_compiled = jax.jit(_columns, static_argnums=(0, 1), static_argnames="jacobi")


def _spread(x: Array) -> Array:
    return x.max() / x.min()


def _given(inverse: Any, transposed: bool, *, hermitian: bool) -> Linear:
    """The user's matrix or function, or its transpose."""

    def apply(x: Array) -> Array:
        return (inverse(x) if callable(inverse) else inverse @ x).astype(x.dtype)

    if not transposed:
        return apply
    if hermitian:
        return lambda x: apply(x.conj()).conj()
    return lambda x: jax.linear_transpose(apply, x)(x)[0]


def _seems_definite(system: _System, pivots: Array) -> Array:
    """Whether the matrix acts on one vector as its adjoint does, and its diagonal has one sign."""
    probe = rough(len(pivots), pivots) / jnp.sqrt(abs(pivots)).astype(pivots.dtype)
    difference = abs(system.a @ probe - (system.a.T @ probe).conj())
    hermitian = (difference <= 4 * system.rounding * (system.magnitudes @ abs(probe))).all()
    return hermitian & ((pivots.real > 0).all() | (pivots.real < 0).all())


def _refined(
    settings: Settings,
    method: str,
    system: _System,
    m: Linear,
    rtol: Array,
    b: Array,
    x0: Array,
    wanted: Array,
) -> tuple[Array, Array]:
    """One solution by runs of one method, and its relative residual if that is too large, or 0."""
    a, rows, n, eps = system.a, system.scales.rows, len(b), float(jnp.finfo(b.dtype).eps)
    weights, size = rows.astype(b.dtype), length(rows * abs(b))
    goal = jnp.asarray(eps if rtol is None else jnp.maximum(rtol, eps), rows.dtype)
    steps = min(settings.maxiter or 100 * max(n, 100), INT32_MAX // (2 * MOST_RUNS))
    task = functools.partial(
        krylov.Task,
        lambda x: weights * (a @ x),
        m,
        (jnp.sqrt(rows.max()) * jnp.sqrt(rows.min()) / rows).astype(b.dtype),
        steps=steps,
        patience=steps if settings.maxiter else min(max(4 * n, 1000), steps),
        restart=settings.restart
        or (n if settings.method == "auto" and n <= UNRESTARTED else RESTART),
    )

    def iterate(x: Array, estimate: Array = None) -> _Iterate:
        residual, sizes = b - a @ x, row_sizes(system.magnitudes, system.scales.columns, x, b)
        estimate = length(weights * residual) if estimate is None else estimate
        return _Iterate(x, residual, sizes, estimate)

    def excess(now: _Iterate) -> Array:
        """Each row's residual, as a multiple of what is aimed for."""
        own, full = now.sizes
        scale = own + full * jnp.where(b == 0, goal, goal**2)
        return _ratio(abs(now.residual), jnp.maximum(goal, system.rounding) * scale)

    def shortfall(now: _Iterate) -> Array:
        """The length of the scaled residual, in so far as it is not yet small enough."""
        in_rows = length(jnp.where(excess(now) <= 1, 0, weights * now.residual))
        return jnp.maximum(in_rows, jnp.where(now.estimate <= goal * size, 0, now.estimate))

    def run(state: tuple) -> tuple:
        runs, spent, _, now, short = state
        residual, over, settled = weights * now.residual, excess(now), now.estimate <= goal * size
        # The rounding errors of large rows would drown what is left to do in small ones.
        drowned = settled & (short < length(residual) / NEAR)
        residual = jnp.where(drowned & (over <= 1), 0, residual)
        error = length(residual)
        # A recurrence that has drifted far hides errors below the rounding too, so go well beyond.
        fall, in_all = 1 / over.max(), goal * size / error
        fall = jnp.minimum(fall, jnp.where(settled, jnp.maximum(in_all, fall**3), in_all))
        tolerance = jnp.clip(fall / 2, eps / 2, 0.1)
        unit = error.astype(b.dtype)
        result = krylov.METHODS[method](task(residual / unit, tolerance))
        estimate = error * result.error
        estimate = jnp.where(settled, jnp.minimum(estimate, now.estimate), estimate)
        new = iterate(now.x + unit * result.x, estimate)
        left, spent = shortfall(new), spent + result.steps
        more = (left < short / 2) | (~settled & (estimate <= goal * size))
        better = jnp.isfinite(left) & (more | (left < short) | (runs == 0))
        if settings.maxiter:
            near = (result.error <= tolerance) | (estimate <= NEAR * enough(True) * size)
            more &= near & (spent < CAPPED_RUNS * steps)
        return runs + 1, spent, more & better, *chosen(better, (new, left), (now, short))

    def enough(out_of_steps: Array) -> Array:
        if rtol is None:
            return jnp.where(out_of_steps, CAPPED_RTOL, eps**0.75).astype(rows.dtype)
        return jnp.maximum(goal, 16 * eps)

    def unfinished(state: tuple) -> Array:
        runs, _, more, _, short = state
        return more & (short > 0) & (runs < MOST_RUNS)

    start = jnp.zeros_like(b)
    if x0 is not None:  # Tangents are solved for here too, and for them the guess may be bad.
        start = jnp.where(length(weights * (b - a @ x0)) < size, x0, start)
    first = iterate(start)
    state = jnp.int32(0), jnp.int32(0), wanted, first, shortfall(first)
    _, spent, _, last, _ = repeat(unfinished, run, state)
    return last.x, _missed(system, b, last, enough(bool(settings.maxiter) & (spent >= steps)))


def _missed(system: _System, b: Array, last: _Iterate, tolerance: Array) -> Array:
    """0 if `last` is a solution, else the largest of its relative residuals."""
    rows, (own, full), residual = system.scales.rows, last.sizes, abs(last.residual)
    size, eps = length(rows * abs(b)), float(jnp.finfo(b.dtype).eps)
    by_row = _ratio(residual, own + full * jnp.where(b == 0, 1, tolerance))
    scaled, estimate = _ratio(length(rows * residual), size), _ratio(last.estimate, size)
    solved = (
        (by_row <= jnp.maximum(tolerance, 4 * system.rounding)).all()
        & (estimate <= tolerance)
        & (length(residual) <= tolerance * length(b) + 4 * length(system.rounding * own))
        # The huge x that a singular matrix leads to is within the rounding of every row.
        & (scaled <= jnp.maximum(tolerance, eps ** (1 / 3)))
    )
    worst = jnp.stack([by_row.max(), scaled, estimate, tolerance]).max()
    return jnp.where(solved, 0, worst)


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, where an `x` that is too small for the dtype to hold in full counts as 0."""
    return jnp.where(x <= 16 * jnp.finfo(x.dtype).tiny, 0, x / y)

"""One run of a Krylov method from 0, which trusts its own recurrence for the residual."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jsparse.core.arrays import Array
from jsparse.linalg.loops import chosen, repeat
from jsparse.linalg.scaling import phase, rough

Linear: TypeAlias = Callable[[Array], Array]


class Task(NamedTuple):
    """A system whose rows have been scaled, and when to leave it.

    Attributes:
        a: The scaled matrix.
        m: An approximate inverse of it.
        units: Weights of the inner product in which `a` is Hermitian, if it was before scaling.
        b: The right-hand side, of length 1.
        tolerance: The length of a residual that is small enough.
        steps: The most steps.
        patience: The most steps in which the residual does not halve.
        restart: The steps of a cycle of `gmres`.
    """

    a: Linear
    m: Linear
    units: Array
    b: Array
    tolerance: Array
    steps: int
    patience: int
    restart: int


class Run(NamedTuple):
    """An approximate solution, its residual's length by the recurrence, and the steps taken."""

    x: Array
    error: Array
    steps: Array


def cg(task: Task) -> Run:
    """Conjugate gradients, for a Hermitian definite matrix."""

    def step(x: Array, r: Array, memory: tuple) -> tuple:
        p, before = memory
        z = task.m(r)
        energy = jnp.vdot(task.units * r, z).real
        p = z + (energy / before).astype(p.dtype) * p
        q = task.a(p)
        alpha = (energy / jnp.vdot(task.units * p, q).real).astype(p.dtype)
        return x + alpha * p, r - alpha * q, (p, energy)

    return _iterate(task, step, (jnp.zeros_like(task.b), jnp.ones_like(task.tolerance)))


def bicgstab(task: Task) -> Run:
    """BiCGSTAB. Where it would divide by nothing, it starts anew with another shadow residual."""
    eps, zero = jnp.finfo(task.b.dtype).eps, jnp.zeros_like(task.b)

    def orthogonal(product: Array, u: Array, v: Array) -> Array:
        return abs(product) <= eps * jnp.vdot(abs(u), abs(v))

    def anew(shadow: Array, starts: Array) -> tuple:
        return shadow, zero, jnp.ones((), zero.dtype), starts

    def step(x: Array, r: Array, memory: tuple) -> tuple:
        shadow, p, before, starts = memory
        rho = jnp.vdot(shadow, r)
        p = r + rho / before * p
        y = task.m(p)
        v = task.a(y)
        sigma = jnp.vdot(shadow, v)
        alpha = rho / sigma
        s = r - alpha * v
        z = task.m(s)
        t = task.a(z)
        omega = _damping(s, t)
        ahead = x + alpha * y + omega * z, s - omega * t
        broken = orthogonal(rho, shadow, r) | ~(abs(sigma) > eps * _norm(shadow) * _norm(v))
        return chosen(
            broken,
            (x, r, anew(other_shadow(r, starts), starts + 1)),
            (*ahead, (shadow, p - omega * v, sigma * omega, starts)),
        )

    def other_shadow(r: Array, starts: Array) -> Array:
        return r / _norm(r).astype(r.dtype) + jnp.roll(noise, starts)

    noise = rough(len(zero), zero) / len(zero) ** 0.5
    return _iterate(task, step, anew(task.b, jnp.int32(0)))


def _damping(s: Array, t: Array) -> Array:
    """The multiple of `t` that is nearest to `s`; more where it is so small as to stall."""
    product, s_norm, t_norm = jnp.vdot(t, s), _norm(s), _norm(t)
    size = abs(product) / t_norm
    size = jnp.where(size > 0.02 * s_norm, size, 0.2 * s_norm) / t_norm
    return phase(product) * jnp.where(t_norm > 0, size, 1).astype(s.dtype)


def gmres(task: Task) -> Run:
    """Restarted GMRES, preconditioned from the right.

    Each cycle also searches along the last one's correction, which restarting would forget.
    """
    size = min(task.restart, task.steps, len(task.b))

    def cycle(x: Array, r: Array, last: Array) -> tuple:
        correction = _least_residual(task, size, r, last)
        scale = abs(correction).max().astype(r.dtype)
        return x + correction, r - task.a(correction), correction / jnp.where(scale == 0, 1, scale)

    return _iterate(task, cycle, jnp.zeros_like(task.b), size)


def _least_residual(task: Task, size: int, r: Array, extra: Array) -> Array:
    """The best correction among `size` Krylov vectors and `extra`, by Arnoldi's process."""
    dtype, eps, start = r.dtype, jnp.finfo(r.dtype).eps, _norm(r)

    def unfinished(state: tuple) -> Array:
        k, independent, _, rotation, _ = state
        return (k <= size) & independent & (start * abs(rotation[k, 0]) > task.tolerance)

    def step(state: tuple) -> tuple:
        # `rotation` is unitary, and turns the Hessenberg matrix into `triangle`.
        k, _, basis, rotation, triangle = state
        w = task.a(jnp.where(k < size, task.m(basis[k]), extra))
        column, whole = jnp.zeros(size + 2, dtype), _norm(w)
        for _ in range(2):  # One pass of Gram-Schmidt leaves too much behind.
            parts = (basis @ w.conj()).conj()
            w, column = w - parts @ basis, column + parts
        rest = _norm(w).astype(dtype)
        column = rotation @ column
        pivot = jnp.hypot(abs(column[k]), abs(rest))
        independent = pivot > eps * whole
        pivot = jnp.where(independent, pivot, 1).astype(dtype)
        cos, sin = jnp.where(independent, column[k] / pivot, 1), rest / pivot
        upper, lower = rotation[k], rotation[k + 1]
        rotation = rotation.at[k].set(cos.conj() * upper + sin * lower)
        rotation = rotation.at[k + 1].set(cos * lower - sin * upper)
        triangle = triangle.at[:, k].set(column[:-1].at[k].set(pivot))
        basis = basis.at[k + 1].set(w / jnp.where(rest == 0, 1, rest))
        return k + independent.astype(k.dtype), independent, basis, rotation, triangle

    basis = jnp.zeros((size + 2, len(r)), dtype).at[0].set(r / start.astype(dtype))
    state: tuple = (jnp.int32(0), True, basis, *(jnp.eye(size + j, dtype=dtype) for j in (2, 1)))
    k, _, basis, rotation, triangle = repeat(unfinished, step, state)
    wanted = jnp.where(jnp.arange(size + 1, dtype=k.dtype) < k, rotation[:-1, 0], 0)
    y = start.astype(dtype) * solve_triangular(triangle, wanted)
    return task.m(y[:size] @ basis[:size]) + y[size] * extra


def _iterate(task: Task, step: Callable[..., tuple], memory: Any, stride: int = 1) -> Run:
    """Repeats `step`, which takes and returns `x`, the residual and its own `memory`.

    A run that goes astray ends with the last `x` that halved the residual.
    """
    diverged = jnp.finfo(task.b.dtype).eps ** -2

    def unfinished(state: tuple) -> Array:
        run, _, _, record = state
        hopeful = (run.error < diverged) & (run.steps - record.steps < task.patience)
        return (run.error > task.tolerance) & (run.steps < task.steps) & hopeful

    def advance(state: tuple) -> tuple:
        run, r, memory, record = state
        x, r, memory = step(run.x, r, memory)
        run = Run(x, _norm(r), run.steps + stride)
        return run, r, memory, chosen(run.error < record.error / 2, run, record)

    run = Run(jnp.zeros_like(task.b), _norm(task.b), jnp.int32(0))
    run, _, _, record = repeat(unfinished, advance, (run, task.b, memory, run))
    return chosen(run.error <= record.error, run, record._replace(steps=run.steps))


def _norm(x: Array) -> Array:
    return jnp.sqrt(jnp.vdot(x, x).real)


METHODS: dict[str, Callable[[Task], Run]] = {"cg": cg, "bicgstab": bicgstab, "gmres": gmres}

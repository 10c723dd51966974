"""Loops and branches, whose sparse results need one type on every path.

A rule takes `run`, which interprets an inner jaxpr, the equation's parameters and its operands.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from jsparse import ops
from jsparse.storage import SparseArray, convert
from jsparse.transform.deferred import Deferred, Value, densify, force, is_constant, is_zero

Run: TypeAlias = Callable[[Any, Sequence[Value]], list[Value]]
# A value's type: an array of `ShapeDtypeStruct`, sparse or dense; or None for zeros, which fit any.
Type: TypeAlias = Any


def scan(run: Run, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """`lax.scan`."""
    params = eqn.params
    body = params["jaxpr"].jaxpr
    n_xs, n_ys = (
        sum(x.aval.ndim != y.aval.ndim for x, y in zip(outer, inner, strict=True))  # type: ignore[attr-defined]
        for outer, inner in ((eqn.invars, body.invars), (eqn.outvars, body.outvars))
    )
    n_carry, end = len(eqn.outvars) - n_ys, len(operands) - n_xs
    consts, init = operands[: end - n_carry], operands[end - n_carry : end]
    xs = [force(x) for x in operands[end:]]

    def step(carry: Sequence[Value], index: jax.Array) -> list[Value]:
        return run(params["jaxpr"], [*consts, *carry, *(x[index] for x in xs)])

    types = _carry_types(lambda carry: step(carry, jnp.zeros((), int))[:n_carry], init)

    def typed_step(carry: list[Any], index: jax.Array) -> tuple[list[Any], list[Any]]:
        results = step(carry, index)
        return _conform(results[:n_carry], types), [force(y) for y in results[n_carry:]]

    options = {name: params[name] for name in ("reverse", "unroll")}
    carry, ys = lax.scan(typed_step, _conform(init, types), jnp.arange(params["length"]), **options)
    return [*carry, *ys]


def while_loop(run: Run, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """`lax.while_loop`."""
    params = eqn.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def step(carry: Sequence[Value]) -> list[Value]:
        return run(params["body_jaxpr"], [*operands[first:second], *carry])

    def goes_on(carry: Sequence[Value]) -> jax.Array:
        (flag,) = run(params["cond_jaxpr"], [*operands[:first], *carry])
        if getattr(flag, "shape", ()):
            raise ValueError(
                "sparsify: while: a loop under vmap whose members stop at different times is not "
                "covered. Write vmap(sparsify(f)) in place of sparsify(vmap(f))."
            )
        return force(flag)

    types = _carry_types(step, operands[second:])
    return lax.while_loop(
        goes_on, lambda carry: _conform(step(carry), types), _conform(operands[second:], types)
    )


def cond(run: Run, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """`lax.cond` and `lax.switch`."""
    branches = [functools.partial(run, jaxpr, operands[1:]) for jaxpr in eqn.params["branches"]]
    types = [functools.reduce(_common, own) for own in zip(*map(_types, branches))]
    return lax.switch(operands[0], [lambda f=f: _conform(f(), types) for f in branches])


def _types(function: Callable[[], Sequence[Value]]) -> list[Type]:
    def real(x: Value) -> Any:
        return None if isinstance(x, Deferred) and is_constant(x) and is_zero(x.fill) else force(x)

    return jax.eval_shape(lambda: [real(x) for x in function()])


def _carry_types(step: Callable[[Sequence[Value]], list[Value]], init: list[Value]) -> list[Type]:
    """Types only widen, from zeros to frozen, sparse and dense, so a few rounds settle them."""

    def first_step(types: list[Type]) -> list[Value]:
        return step([x if t is None else _as_type(x, t) for x, t in zip(init, types)])

    types = _types(lambda: init)
    while True:
        before: Any = jax.tree.structure(types)
        types = list(map(_common, types, _types(functools.partial(first_step, types))))
        if before == jax.tree.structure(types):
            return types


def _common(a: Type, b: Type) -> Type:
    """Dense if either is; else the first's format, with the larger capacity."""
    if a is None or b is None:
        return b if a is None else a
    if not (isinstance(a, SparseArray) and isinstance(b, SparseArray)):
        return b if isinstance(a, SparseArray) else a
    if _same_type(a, b):
        return a
    encoding: Any = a.layout.for_new_values.encoding.batched(a.n_batch)
    capacity = max(a.capacity, b.capacity)
    if a.layout.has_fixed_capacity and not (b.layout.has_fixed_capacity and a.layout == b.layout):
        encoding = None  # Only some patterns fit such a format.
    return jax.eval_shape(lambda: ops.zeros(a.shape, a.dtype, format=encoding, capacity=capacity))


def _same_type(a: SparseArray, b: SparseArray) -> bool:
    return (a.layout, a.frozen) == (b.layout, b.frozen) and all(
        (x.shape, x.dtype) == (y.shape, y.dtype) for x, y in zip(*map(jax.tree.leaves, (a, b)))
    )


def _conform(values: Sequence[Value], types: Sequence[Type]) -> list[Any]:
    return list(map(_as_type, values, types))


def _as_type(x: Value, target: Type) -> Any:
    if not isinstance(target, SparseArray):
        return densify(force(x))
    if isinstance(x, SparseArray):
        if _same_type(x, target):
            return x
        name = "sparsify: a loop's carry or a branch's result"
        return convert(ops.unfreeze(x), target.encoding, target.capacity, name=name)
    if target.frozen:
        return target._reusing_pattern(jnp.zeros_like(target.buffer))
    return ops.zeros(target.shape, target.dtype, format=target.encoding, capacity=target.capacity)

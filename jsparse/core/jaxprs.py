"""Running a jaxpr one equation at a time, and telling functions apart by theirs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

Step = Callable[[JaxprEqn, list[Any]], Sequence[Any]]


class Snapshot:
    """A user's function as a static argument of `jit`, equal to those that compute the same.

    The function itself would not do: it stays equal when a value that it closes over changes.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self.function = function
        traced = jax.make_jaxpr(lambda *operands: function(*operands))(*examples)
        jaxpr = traced.jaxpr
        variables = (*jaxpr.constvars, *jaxpr.invars, *(x for e in jaxpr.eqns for x in e.outvars))
        numbers = {x: k for k, x in enumerate(variables)}

        def described(atoms: Sequence[Any]) -> tuple:
            return tuple(
                (x.aval, _contents(x.val) if isinstance(x, Literal) else numbers[x]) for x in atoms
            )

        steps = tuple((e.primitive, *e.params.items(), described(e.invars)) for e in jaxpr.eqns)
        self._key = steps, described(jaxpr.outvars), tuple(map(_contents, traced.consts))

    def __call__(self, *operands: Any) -> Any:
        return self.function(*operands)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def _contents(x: Any) -> Any:
    """An array's bytes; or, where they cannot be read, something that equals nothing else."""
    if isinstance(x, jax.core.Tracer) or jax.dtypes.issubdtype(
        jax.typeof(x).dtype, jax.dtypes.extended
    ):
        return object()
    return np.asarray(x).tobytes()


def evaluate(
    jaxpr: Any, operands: Sequence[Any], step: Step, consts: Sequence[Any] | None = None
) -> list[Any]:
    """The results of a jaxpr, closed or not, whose equations are computed by `step`."""
    values = [*(getattr(jaxpr, "consts", ()) if consts is None else consts), *operands]
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), values, strict=True))
    last_use = {id(x): eqn for eqn in jaxpr.eqns for x in eqn.invars}
    last_use.update(dict.fromkeys(map(id, jaxpr.outvars)))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [x.val if isinstance(x, Literal) else known[x] for x in atoms]

    for eqn in jaxpr.eqns:
        known.update(zip(eqn.outvars, step(eqn, read(eqn.invars)), strict=True))
        for x in eqn.invars:
            if not isinstance(x, Literal) and last_use[id(x)] is eqn:
                known.pop(x, None)
    return read(jaxpr.outvars)

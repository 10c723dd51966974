"""Running a jaxpr one equation at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

Step = Callable[[JaxprEqn, list[Any]], Sequence[Any]]


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The equation's own primitive, applied to these operands."""
    primitive, source = eqn.primitive, eqn.source_info
    names = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=names), eqn.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(eqn.params))
    return list(results) if primitive.multiple_results else [results]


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

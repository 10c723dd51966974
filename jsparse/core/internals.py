"""What we need of JAX that it does not document. Tests pin each on every supported version.

`ctx` is the context that a lowering rule is given. What even that does not tell is read off the
functions of JAX that are calling us; where none is found, callers take the careful course.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from types import FrameType
from typing import Any

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Primitive, set_current_trace
from jax.interpreters import partial_eval

COMPILED = "/jax/core/compile/backend_compile_duration"  # An event of `jax.monitoring`.


def is_exported(ctx: Any) -> bool:
    """Whether the code being lowered is for `jax.export`."""
    return bool(ctx.module_context.lowering_parameters.for_export)


def client_for(ctx: Any, platform: str) -> Any:
    """XLA's client that will run the code being lowered, or None if this process has none."""
    client = ctx.module_context.get_backend(optional=True)
    is_other = client is None or (client.platform == "cpu") != (platform == "cpu")
    return None if is_exported(ctx) or is_other else client


def runs_here_alone(ctx: Any) -> bool:
    """Whether the code being lowered runs in this process with its operands on one device.

    Otherwise a custom call would not load (export), or XLA would gather its operands.
    """
    if is_exported(ctx):
        return False
    axes = ctx.module_context.axis_context
    if hasattr(axes, "num_devices"):
        return bool(axes.num_devices == 1)
    return all(n == 1 or name in axes.manual_axes for name, n in axes.mesh.shape.items())


def manual_axes(ctx: Any) -> tuple:
    """The axes of the `shard_map`s around the code that is being lowered."""
    axes = ctx.module_context.axis_context
    return tuple(sorted(getattr(axes, "manual_axes", ()), key=str))


def device_count(ctx: Any) -> int:
    """How many devices the whole program runs on."""
    axes = ctx.module_context.axis_context
    return int(axes.num_devices if hasattr(axes, "num_devices") else axes.mesh.size)


def on_plain_types(ctx: Any) -> Any:
    """The context, with types that say nothing of sharding."""
    given, made = (
        [jax.core.ShapedArray(x.shape, x.dtype) for x in avals]
        for avals in (ctx.avals_in, ctx.avals_out)
    )
    return ctx.replace(avals_in=given, avals_out=made)


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The equation's own primitive, applied to these operands."""
    primitive, source = eqn.primitive, eqn.source_info
    names = source_info_util.current_name_stack() + source.name_stack
    with source_info_util.user_context(source.traceback, name_stack=names), eqn.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(eqn.params))
    return list(results) if primitive.multiple_results else [results]


def split_when_partly_known(primitive: Primitive, definition: Callable[..., Any]) -> None:
    """Has partial evaluation run `definition` in the primitive's place, if some operands are known.

    Results that need only those are then known too. `jax.linear_transpose` rests on that.
    """

    def rule(trace: Any, *operands: Any, **params: Any) -> Any:
        if len({x.is_known() for x in operands}) == 1:
            return trace.default_process_primitive(primitive, operands, params)
        with set_current_trace(trace):
            return definition(*operands, **params)

    partial_eval.custom_partial_eval_rules[primitive] = rule


def program_being_lowered() -> Any:
    """The whole jaxpr that a lowering rule is called for, or None."""
    lowering = (x for x in _frames() if x.f_code.co_name == "lower_jaxpr_to_module")
    program = next((frame.f_locals.get("jaxpr") for frame in lowering), None)
    return getattr(program, "jaxpr", program)


def is_mapped_by_jacfwd() -> bool:
    """Whether a pytree's flattening function is called by a `tree_map` in `jax.jacfwd` itself."""
    names = [frame.f_code.co_qualname for frame in islice(_frames(), 8)]
    return ("tree_map", "jacfwd.<locals>.jacfun") in pairwise(names)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back

"""Stopping a program that runs on several devices, so that none is left waiting for another.

Every device must learn of a failed check, and stop between the same two collectives. That takes a
collective of its own, which in turn needs every device to come to the check.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn, jaxprs_in_params
from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jsparse.core import internals
from jsparse.core.arrays import Array


def is_reached_by_all(is_sought: Callable[[JaxprEqn], bool]) -> bool:
    """Whether the program being lowered has such equations, and none that a shard may skip.

    JAX reuses a lowering wherever the equation recurs, and does not tell a rule what surrounds it.
    So the whole program is looked at.
    """
    program = internals.program_being_lowered()
    equations = () if program is None else _equations(program, False, True, set())
    skipped = [may_skip for eqn, may_skip in equations if is_sought(eqn)]
    return bool(skipped) and not any(skipped)


def _equations(
    jaxpr: Any, may_skip: bool, is_typed: bool, seen: set
) -> Iterator[tuple[JaxprEqn, bool]]:
    """Each equation, and whether shards may differ in how often they run it.

    With `is_typed`, a value's type tells whether it can differ between shards.
    """
    if (id(jaxpr), may_skip, is_typed) in seen:
        return
    seen.add((id(jaxpr), may_skip, is_typed))
    for eqn in jaxpr.eqns:
        yield eqn, may_skip
        name, condition = eqn.primitive.name, None
        if name in ("cond", "while"):
            condition = eqn.invars[0] if name == "cond" else eqn.params["cond_jaxpr"].out_avals[0]
        differs = condition is not None and not (
            is_typed and not getattr(condition, "aval", condition).manual_axis_type.varying
        )
        typed = is_typed and (name != "shard_map" or eqn.params.get("check_vma", False))
        for inner in jaxprs_in_params(eqn.params):
            yield from _equations(inner, may_skip or differs, typed, seen)


def on_every_device(ctx: Any, stop: Callable[..., Array], *numbers: Array) -> Array:
    """`stop(True, *numbers)` on each device, once all have come this far. All have these scalars.

    XLA keeps collectives in order. So with one just before `stop`, each device has finished the
    earlier ones and begun no later one.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        count = internals.device_count(ctx)
        mesh = AbstractMesh((count,), ("devices",), (AxisType.Auto,))

    def after_meeting(*numbers: Array) -> Array:
        zero = lax.pmin(lax.axis_index(mesh.axis_names), mesh.axis_names)
        return stop(zero == 0, *numbers)

    others = set(mesh.axis_names) - set(internals.manual_axes(ctx))
    if not others:
        return after_meeting(*numbers)
    whole = PartitionSpec()
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.shard_map(
            after_meeting, in_specs=whole, out_specs=whole, axis_names=others, check_vma=False
        )(*numbers)


def first_failure(failed: Array, numbers: tuple[Array, ...], axes: tuple = ()) -> list[Array]:
    """The numbers of the first member that failed, among all shards along the manual `axes`.

    It takes reductions alone, so no sharded operand is gathered.
    """
    rank = jnp.arange(failed.size).reshape(failed.shape)
    first = failed & (rank == jnp.where(failed, rank, failed.size).min())
    if axes:
        shard = lax.axis_index(axes)
        first &= shard == lax.pmin(jnp.where(failed.any(), shard, jnp.iinfo(shard.dtype).max), axes)
    own = [jnp.where(first, n, jnp.zeros((), n.dtype)).sum(dtype=n.dtype) for n in numbers]
    return lax.psum(own, axes) if axes else own

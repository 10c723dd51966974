"""How a primitive's types and lowering follow JAX's meshes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir
from jax.sharding import AxisType, PartitionSpec

from jsparse.core import internals, jaxprs
from jsparse.core.arrays import Array


def varying_axes(x: Array) -> frozenset:
    """The `shard_map` axes along which `x` may differ from shard to shard."""
    return jax.typeof(x).manual_axis_type.varying


def vary_alike(operands: Sequence[Array]) -> Sequence[Array]:
    """Makes every operand vary over the same `shard_map` axes.

    Without the cast, the gradient of a replicated operand would lack its sum over the shards.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return operands
    union = frozenset().union(*map(varying_axes, operands))
    return [vary_over(x, union) for x in operands]


def vary_over(x: Array, axes: frozenset) -> Array:
    """`x` with a type that varies over these `shard_map` axes too."""
    missing = tuple(sorted(axes - varying_axes(x), key=str))
    return lax.pcast(x, missing, to="varying") if missing else x


def differentiable_if(live: Array, traced: Any, *operands: Array) -> Array:
    """A closed jaxpr of the operands, whose closure gets no gradient where `live` is false.

    A `cond` would keep XLA from fusing. Under `shard_map` it would hang, too: a replicated weight's
    gradient is summed over the shards where the weight begins to vary, which would be inside a
    branch that only some shards take.
    """

    def gated(x: Array) -> Array:
        if not jnp.issubdtype(x.dtype, jnp.inexact) or not varying_axes(live) <= varying_axes(x):
            return x
        return jnp.where(live, x, lax.stop_gradient(x))

    def step(eqn: Any, inputs: list[Array]) -> list[Array]:
        if eqn.primitive.name == "jit":
            return jaxprs.evaluate(eqn.params["jaxpr"], inputs, step)
        if eqn.primitive.name == "pvary":
            return [gated(x) for x in internals.bind(eqn, inputs)]
        return internals.bind(eqn, [gated(x) if id(x) in closure else x for x in inputs])

    closure = set(map(id, traced.consts))
    return jaxprs.evaluate(traced, operands, step)[0]


@jax.custom_batching.custom_vmap
def in_every_member(holds: Array) -> Array:
    """A scalar condition; under `vmap`, whether it holds in all members.

    A `cond` on it stays a branch, where one on each member's own would run both sides.
    """
    return holds


@in_every_member.def_vmap
def _in_every_member(_: int, __: Any, holds: Array) -> tuple[Array, bool]:
    return in_every_member(holds.all()), False


def spec_of(aval: Any) -> tuple:
    """The explicit mesh axes of each array axis."""
    spec = tuple(aval.sharding.spec)
    return spec + (None,) * (aval.ndim - len(spec))


def call_on_mesh(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)` on the mesh of explicitly sharded operands, if the user has set none.

    Only then can `vmap` broadcast a constant along a sharded axis. A type names no devices, so
    the call is compiled as a whole, and finds them by its operands.
    """
    if jax.sharding.get_abstract_mesh().empty:
        for leaf in jax.tree.leaves(operands):
            if isinstance(leaf, jax.Array) and jax.typeof(leaf).sharding.mesh.explicit_axes:
                with jax.sharding.use_abstract_mesh(jax.typeof(leaf).sharding.mesh):
                    return jax.jit(function, inline=True)(*operands)
    return function(*operands)


def call_automatically(function: Callable[..., Array], like: Array, *operands: Any) -> Array:
    """`function(like, *operands)`, partitioned by XLA, with a result that is sharded as `like`."""

    def call(like: Array, *operands: Any) -> Array:
        axes, spec = jax.sharding.get_abstract_mesh().explicit_axes, jax.typeof(like).sharding.spec
        wrapped = (
            jax.sharding.auto_axes(function, axes=axes, out_sharding=spec) if axes else function
        )
        return wrapped(like, *operands)

    return call_on_mesh(call, like, *operands)


def split_alike(trees: Sequence[Any]) -> Sequence[Any]:
    """The pytrees, every leaf's first axis sharded as the first sharded one is, as `vmap` needs."""
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return trees
    leading = (spec_of(jax.typeof(leaf))[0] for leaf in jax.tree.leaves(trees))
    axis = next(filter(None, leading), None)

    def split(leaf: Array) -> Array:
        own, *rest = spec_of(jax.typeof(leaf))
        return leaf if own == axis else jax.sharding.reshard(leaf, _once(axis, *rest))

    return jax.tree.map(split, trees)


def _once(*spec: Any) -> PartitionSpec:
    """A mesh axis can shard one array axis only: the first that asks for it."""
    names = [set(axes if isinstance(axes, tuple) else (axes,)) - {None} for axes in spec]
    taken = [any(own & earlier for earlier in names[:k]) for k, own in enumerate(names)]
    return PartitionSpec(*(None if lost else axes for axes, lost in zip(spec, taken)))


def result_aval(operands: Sequence[Any], shape: tuple, dtype: Any, spec: tuple) -> Any:
    """A result's type, derived from an operand's so that it varies and lies on the same mesh."""
    model = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    placed = model.sharding.update(spec=_once(*spec, *[None] * (len(shape) - len(spec))))
    return model.update(shape=shape, dtype=dtype, weak_type=False, sharding=placed)


def automatic() -> AbstractContextManager[Any]:
    """A context in which XLA partitions over the current mesh's explicit axes by itself."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.explicit_axes:
        return nullcontext()
    types = dict.fromkeys(mesh.explicit_axes, AxisType.Auto)
    return jax.sharding.use_abstract_mesh(mesh.update_axis_types(types))


def lower(function: Callable[..., Any], ctx: Any, values: Sequence[Any]) -> Any:
    """Lowers `function` on plain types: the primitive's own type has settled the sharding."""
    with automatic():
        return mlir.lower_fun(function, multiple_results=True)(
            internals.on_plain_types(ctx), *values
        )


def like_operand(cotangent: Array, aval: Any) -> Array:
    """A cotangent laid out over the explicit mesh axes as its operand, of type `aval`, is."""
    if spec_of(jax.typeof(cotangent)) == spec_of(aval):
        return cotangent
    return jax.sharding.reshard(cotangent, aval.sharding)

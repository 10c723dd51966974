"""How a primitive's types and lowering follow JAX's meshes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
from jax import lax
from jax.interpreters import mlir
from jax.sharding import AxisType, PartitionSpec

from jsparse.primitives.arrays import Array


def vary_alike(operands: Sequence[Array]) -> Sequence[Array]:
    """Makes every operand vary over the same `shard_map` axes.

    Without the cast, the gradient of a replicated operand would lack its sum over the shards.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return operands
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    union = frozenset().union(*varying)
    return [
        x if own == union else lax.pcast(x, tuple(sorted(union - own, key=str)), to="varying")
        for x, own in zip(operands, varying)
    ]


def spec_of(aval: Any) -> tuple:
    """The explicit mesh axes of each array axis."""
    spec = tuple(aval.sharding.spec)
    return spec + (None,) * (aval.ndim - len(spec))


def result_aval(operands: Sequence[Any], shape: tuple, dtype: Any, spec: tuple) -> Any:
    """A result's type, derived from an operand's so that it varies and lies on the same mesh."""
    model = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    spec = tuple(None if axis in spec[:i] else axis for i, axis in enumerate(spec))
    placed = model.sharding.update(spec=PartitionSpec(*spec, *[None] * (len(shape) - len(spec))))
    return model.update(shape=shape, dtype=dtype, weak_type=False, sharding=placed)


def runs_here_alone(ctx: Any) -> bool:
    """Whether the code being lowered runs in this process with its operands on one device.

    Otherwise a custom call would not load (export), or XLA would gather its operands.
    """
    if ctx.module_context.lowering_parameters.for_export:
        return False
    axes = ctx.module_context.axis_context
    if hasattr(axes, "num_devices"):
        return bool(axes.num_devices == 1)
    return all(n == 1 or name in axes.manual_axes for name, n in axes.mesh.shape.items())


def has_one_device(ctx: Any) -> bool:
    """Whether the whole program runs on one device, so that an error cannot hang the others."""
    axes = ctx.module_context.axis_context
    return bool((axes.num_devices if hasattr(axes, "num_devices") else axes.mesh.size) == 1)


def automatic() -> AbstractContextManager[Any]:
    """A context in which XLA partitions over the current mesh's explicit axes by itself."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.explicit_axes:
        return nullcontext()
    types = dict.fromkeys(mesh.explicit_axes, AxisType.Auto)
    return jax.sharding.use_abstract_mesh(mesh.update_axis_types(types))


def lower(function: Callable[..., Any], ctx: Any, values: Sequence[Any]) -> Any:
    """Lowers `function` on plain types: the primitive's own type has settled the sharding."""

    def plain(avals: Sequence[Any]) -> list[Any]:
        return [jax.core.ShapedArray(x.shape, x.dtype) for x in avals]

    with automatic():
        bare = ctx.replace(avals_in=plain(ctx.avals_in), avals_out=plain(ctx.avals_out))
        return mlir.lower_fun(function, multiple_results=True)(bare, *values)


def like_operand(cotangent: Array, aval: Any) -> Array:
    """A cotangent laid out over the explicit mesh axes as its operand is."""
    if spec_of(jax.typeof(cotangent)) == spec_of(aval):
        return cotangent
    return jax.sharding.reshard(cotangent, aval.sharding)

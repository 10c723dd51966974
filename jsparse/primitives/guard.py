"""Checks on data that raise at once when it is concrete, and at run time when it is traced.

The primitive passes a flag through. Values are then multiplied by 1 or NaN according to that
flag, which keeps the check alive in any program that uses them or only their gradient.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jsparse import cpu
from jsparse.primitives import sharding
from jsparse.primitives.arrays import Array, both, in_range, is_traced, namespace
from jsparse.primitives.marks import poisoned
from jsparse.primitives.settings import error_setting, kernel_setting


class Faults:
    """The checks made on the way to one result.

    Attributes:
        flag: Whether any check failed without raising; None while none can have.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.flag: Array = None

    def check(self, failed: Array, message: str, *numbers: Array) -> None:
        """Refuses if the scalar `failed` is true. `message` is a format string for `numbers`."""
        message = f"{self.name}: {message}"
        raises = error_setting.value == "raise"
        if not is_traced(failed, *numbers):
            if not failed:
                return
            if raises:
                raise ValueError(message.format(*map(int, numbers)))
            failed = np.asarray(True)
        elif raises:
            operands = sharding.vary_alike([jnp.asarray(x) for x in (failed, *numbers)])
            failed = guard_p.bind(*operands, message=message, kernels=kernel_setting.value)
        self.flag = failed if self.flag is None else self.flag | failed

    def check_range(self, x: Array, size: int, mask: Array, what: str) -> Array:
        """Refuses indices outside `0 .. size - 1` where `mask` holds; returns where they lie."""
        xp = namespace(x, mask)
        outside = both(~in_range(x, size), mask)
        if x.size and (is_traced(outside) or outside.any()):
            low = xp.min(xp.where(outside, x, 0))
            value = xp.where(low < 0, low, xp.max(xp.where(outside, x, 0)))
            message = f"coordinate {{0}} is out of range for {what} of size {size}."
            self.check(outside.any(), message, value)
        return outside

    def poison(self, values: Array) -> Array:
        """`values`, made NaN with their gradients if a check failed."""
        return values if self.flag is None else poisoned(self.flag, values)


def _raise_first(message: str, failed: Any, *numbers: Any) -> Any:
    if not getattr(failed, "is_fully_addressable", True):  # The other processes would wait.
        return failed
    flags = np.asarray(failed).ravel()
    if flags.any():
        raise ValueError(message.format(*(int(np.ravel(n)[flags.argmax()]) for n in numbers)))
    return failed


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    return guard_p.bind(*sharding.vary_alike(jnp.broadcast_arrays(*moved)), **params), 0


def _lower(ctx: Any, *values: Any, message: str, kernels: str, on_cpu: bool) -> Any:
    backend = ctx.module_context.get_backend(optional=True)
    if not (
        sharding.runs_here_alone(ctx)
        and sharding.has_one_device(ctx)
        and backend is not None
        and (backend.platform == "cpu") == on_cpu
        and ctx.avals_in[0].size
    ):
        return values[:1]

    def fail(failed: Array, *numbers: Array) -> Array:
        if on_cpu and kernels != "portable":  # Unlike a callback, this keeps a program cacheable.
            first = jnp.argmax(failed)
            return cpu.fail(message, failed, [n.ravel()[first] for n in numbers])
        result = jax.ShapeDtypeStruct(failed.shape, failed.dtype)
        return jax.pure_callback(functools.partial(_raise_first, message), result, failed, *numbers)

    def lowered(failed: Array, *numbers: Array) -> list[Array]:
        return [lax.cond(failed.any(), fail, lambda flag, *_: flag, failed, *numbers)]

    return sharding.lower(lowered, ctx, values)


guard_p = Primitive("jsparse_guard")
guard_p.def_impl(lambda *operands, message, kernels: _raise_first(message, *operands))
guard_p.def_abstract_eval(lambda failed, *_, **__: failed)
batching.primitive_batchers[guard_p] = _batch
mlir.register_lowering(guard_p, functools.partial(_lower, on_cpu=False))
mlir.register_lowering(guard_p, functools.partial(_lower, on_cpu=True), platform="cpu")

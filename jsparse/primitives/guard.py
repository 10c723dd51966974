"""Checks on data that raise at once when it is concrete, and at run time when it is traced.

The primitive passes a flag through. Values are then multiplied by 1 or NaN according to that
flag, which keeps the check alive in any program that uses them or only their gradient.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jsparse.core import internals, sharding, stopping
from jsparse.core.arrays import Array, both, in_range, is_traced, namespace, to_host
from jsparse.core.settings import acting_platform, error_setting, kernel_setting
from jsparse.primitives.marks import poisoned

# By platform, a back end's way to stop a program without Python, so that it can still be saved.
# It takes a message, a flag and the message's numbers, and returns that flag, or None if it cannot.
STOPS: dict[str, Callable[[str, Array, Sequence[Array]], Array | None]] = {}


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
                _raise(message, *numbers)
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


def _raise(message: str, *numbers: Any) -> None:
    raise ValueError(message.format(*map(int, numbers)))


def _at_once(failed: Array, *numbers: Array, message: str, kernels: str) -> Array:
    # Reduced on the devices first, a sharded flag can be read by every process.
    if to_host(failed).any():
        _raise(message, *sharding.call_on_mesh(stopping.first_failure, failed, numbers))
    return failed


def _batch(operands: Any, axes: Any, **params: Any) -> tuple[Array, int]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes)]
    return guard_p.bind(*sharding.vary_alike(jnp.broadcast_arrays(*moved)), **params), 0


def _lower(ctx: Any, *values: Any, message: str, kernels: str, platform: str) -> Any:
    if not (ctx.avals_in[0].size and _can_raise(ctx, message, platform)):
        return values[:1]
    is_alone = internals.device_count(ctx) == 1
    axes = () if is_alone else internals.manual_axes(ctx)

    def stop(ready: Array, *numbers: Array) -> Array:
        own = None if kernels == "portable" else STOPS.get(acting_platform(platform))
        if own and (stopped := own(message, ready, numbers)) is not None:
            return stopped
        # A platform may swallow the error and go on, so nothing depends on the callback.
        io_callback(lambda _, *numbers: _raise(message, *numbers), None, ready, *numbers)
        return jnp.zeros((), bool)

    def fail(failed: Array, *numbers: Array) -> Array:
        first = stopping.first_failure(failed, numbers, axes)
        if is_alone:
            return failed | stop(jnp.ones((), bool), *first)
        return failed | stopping.on_every_device(ctx, stop, *first)

    def lowered(failed: Array, *numbers: Array) -> list[Array]:
        anywhere = lax.pmax(failed.any().astype(np.int32), axes) > 0
        return [lax.cond(anywhere, fail, lambda flag, *_: flag, failed, *numbers)]

    return sharding.lower(lowered, ctx, values)


def _can_raise(ctx: Any, message: str, platform: str) -> bool:
    """Whether the program will run in this process, and can be stopped on all its devices."""
    if internals.client_for(ctx, platform) is None:
        return False
    return (
        internals.device_count(ctx) == 1
        or not internals.manual_axes(ctx)
        or stopping.is_reached_by_all(
            lambda eqn: eqn.primitive is guard_p and eqn.params["message"] == message
        )
    )


guard_p = Primitive("jsparse_guard")
guard_p.def_impl(_at_once)
guard_p.def_abstract_eval(lambda failed, *_, **__: failed)
batching.primitive_batchers[guard_p] = _batch
mlir.register_lowering(guard_p, functools.partial(_lower, platform="other"))
mlir.register_lowering(guard_p, functools.partial(_lower, platform="cpu"), platform="cpu")

"""What a failed check does to buffers: values become NaN, and the first index gets all bits set.

Primitives that loop over segments look for that mark themselves, which costs no pass of its own.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse import cpu
from jsparse.primitives.arrays import Array, arange, cast, is_traced, namespace, where
from jsparse.primitives.operation import Fused, Mapped


def poisoned(flag: Array, values: Array) -> Array:
    """`values`, made NaN with their gradients if the scalar `flag` holds.

    Integers have no NaN and take the extreme value, as in JAX's out-of-range gathers.
    """
    xp, dtype = namespace(values, flag), values.dtype
    if not jnp.issubdtype(dtype, jnp.inexact):
        if dtype == jnp.bool_:
            return values | flag
        info = jnp.iinfo(dtype)
        return where(~flag, values, np.array(info.min or info.max, dtype))
    factor = cast(xp.where(flag, np.float32("nan"), np.float32(1)), values.real.dtype)
    if xp is jnp and jnp.iscomplexobj(values):  # (inf + 0j) * (1 + 0j) has a NaN part.
        return lax.complex(values.real * factor, values.imag * factor)
    return values * factor


def nan_if_marked(positions: Array, result: Array) -> Array:
    """A floating `result`, poisoned if the first position is -1. Any other stays."""
    is_floating = jnp.issubdtype(result.dtype, jnp.inexact)
    return poisoned((positions[:1] == -1).any(), result) if is_floating else result


def with_mark(positions: Array, marked: Array) -> Array:
    """Positions that begin with -1 if, and only if, `marked`."""
    return _marked(marked, namespace(positions).maximum(positions, 0))


def spoiled(flag: Array, buffer: Array, *, is_index: bool) -> Array:
    """A new array's index buffer marked, or its values poisoned, if `flag` holds.

    On the CPU this is done in place, so that a sound result is not read again.
    """
    if not (is_traced(flag) and is_traced(buffer)):
        return _spoil.portable(cpu.Site(), flag, buffer, is_index=is_index)[0]
    return _spoil(flag, buffer, is_index=is_index)[0]


def _marked(flag: Array, buffer: Array) -> Array:
    first = arange(len(buffer), buffer, flag) == 0
    return where(~(flag & first), buffer, ~np.zeros((), buffer.dtype))


class _Spoil(Fused):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        return [(_marked if params["is_index"] else poisoned)(*operands)]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        kernel = cpu.Kernel("marks.spoil", dtype=operands[1].dtype.name)
        return cpu.launch(kernel, operands, operands[1:], in_place=True)

    def work(self, *operands: Any, **params: Any) -> int:
        dtypes = [np.int32] if params["is_index"] else cpu.FLOATS
        return operands[1].size if operands[1].dtype in dtypes else 0

    def result_spec(self, specs: Sequence[tuple], **params: Any) -> tuple:
        return specs[1]

    def batch(self, operands: Any, axes: Any, *, mapped: Mapped, **params: Any) -> tuple[Any, Any]:
        flag, buffer = operands
        if axes[1] is None:  # Each member changes a copy of its own.
            buffer = jnp.broadcast_to(buffer, (flag.shape[axes[0]], *buffer.shape))
        return super().batch([flag, buffer], [axes[0], axes[1] or 0], mapped=mapped, **params)


_spoil = _Spoil("spoil")

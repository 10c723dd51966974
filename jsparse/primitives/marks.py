"""What a failed check does to buffers: values become NaN, and the first index gets all bits set.

That makes the pattern *broken*, as does any index that does not fit. Primitives that loop over
segments find that out on their way, which costs no pass of its own.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    in_range,
    index_dtype,
    is_traced,
    namespace,
    where,
)
from jsparse.primitives.folding import WORTH_COMPILING
from jsparse.primitives.operation import Fused, Mapped, Operation, Results
from jsparse.primitives.site import Site

SHARES = 8  # Of the keys, each of which a thread can search alone.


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


def nan_if(flag: Array, result: Array) -> Array:
    """A floating `result`, poisoned if `flag` holds. Any other stays."""
    return poisoned(flag, result) if jnp.issubdtype(result.dtype, jnp.inexact) else result


def has_bad_ends(
    positions: Array, slots: int, *, loose: bool = False, from_zero: bool = True
) -> Array:
    """Whether the first position is a mark, or the positions do not fit so many slots."""
    if loose:
        return (positions[:1] < 0).any()
    first = positions[0] != 0 if from_zero else positions[0] < 0
    return first | ~in_range(positions[-1], slots + 1)


def any_outside(keys: Array, count: Array, size: int) -> Array:
    """Whether any of the first `count` keys lies outside `0 .. size - 1`."""
    count = namespace(count).asarray(count, index_dtype(len(keys)))
    return any_outside_op(keys, count, size=size)[0].any()


def with_mark(positions: Array, marked: Array) -> Array:
    """Positions that begin with -1 if, and only if, `marked`."""
    return _marked(marked, namespace(positions).maximum(positions, 0))


def spoiled(flag: Array, buffer: Array, *, is_index: bool) -> Array:
    """A new array's index buffer marked, or its values poisoned, if `flag` holds.

    On the CPU this is done in place, so that a sound result is not read again.
    """
    if not (is_traced(flag) and is_traced(buffer)):
        return spoil_op.portable(Site(), flag, buffer, is_index=is_index)[0]
    return spoil_op(flag, buffer, is_index=is_index)[0]


def _marked(flag: Array, buffer: Array) -> Array:
    first = arange(len(buffer), buffer, flag) == 0
    return where(~(flag & first), buffer, ~np.zeros((), buffer.dtype))


class _AnyOutside(Operation):
    """Returns an integer for each share, which is not 0 if it has such a key."""

    def portable(self, site: Site, keys: Array, count: Array, *, size: int) -> Results:
        xp = namespace(keys, count)
        if xp is np:
            keys = keys[: max(count, 0)]
            found = len(keys) and not in_range(np.array([keys.min(), keys.max()]), size).all()
        else:
            outside = ~in_range(keys, size) & (arange(len(keys), count) < count)
            if site.on_cpu and len(keys) >= WORTH_COMPILING:  # As in `folding.total`.
                length = -(-len(keys) // 16)
                starts = (min(k * length, len(keys) - length) for k in range(16))
                outside = functools.reduce(
                    jnp.logical_or, (outside[k : k + length] for k in starts)
                )
            found = outside.any()
        return [xp.full(SHARES, found, np.int32)]


class _Spoil(Fused):
    def portable(self, site: Site, flag: Array, buffer: Array, *, is_index: bool) -> Results:
        return [(_marked if is_index else poisoned)(flag, buffer)]

    def result_spec(self, specs: Sequence[tuple], **params: Any) -> tuple:
        return specs[1]

    def batch(self, operands: Any, axes: Any, *, mapped: Mapped, **params: Any) -> tuple[Any, Any]:
        flag, buffer = operands
        if axes[1] is None:  # Each member changes a copy of its own.
            buffer = jnp.broadcast_to(buffer, (flag.shape[axes[0]], *buffer.shape))
        return super().batch([flag, buffer], [axes[0], axes[1] or 0], mapped=mapped, **params)


any_outside_op = _AnyOutside("any_outside")
spoil_op = _Spoil("spoil")

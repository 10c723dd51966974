"""New values on the same pattern. These hand the very same index buffers on."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core import sharding
from jsparse.core.arrays import Array, is_traced, to_device, where
from jsparse.core.placement import placed
from jsparse.ops.inputs import as_operand, as_values
from jsparse.ops.pointwise.sampling import align, sample
from jsparse.ops.pointwise.slotwise import mixes_slots
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray, per_member, spread, unview, without_duplicates
from jsparse.storage.pattern import Pattern
from jsparse.storage.walk import cleared, stored_mask


@placed
def with_values(a: SparseArray, values: Any) -> SparseArray:
    """See `SparseArray.with_values`."""
    values = to_device(as_values(values, name="with_values"))
    slots = a.buffer.shape[: a.n_batch + 1]
    if values.shape[: len(slots)] != slots:
        raise ValueError(
            f"with_values: the values need the leading shape {slots}, one for each slot, but have "
            f"shape {values.shape}. For a batch of values on one pattern, use vmap."
        )
    entry_shape, layout = values.shape[len(slots) :], a.layout
    try:
        layout = layout.with_entry_shape(entry_shape)
    except ValueError as error:
        raise ValueError(f"with_values: {error}") from None
    if layout.split != a.layout.split:  # No level is sparse, so features are slots too.
        values = values.reshape(*slots[:-1], int(np.prod(layout.sizes)))
        nothing = (None,) * layout.split
        return SparseArray(layout, Pattern(nothing, nothing), values)
    return cleared(a._reusing_pattern(values, layout))


@placed
def map_linear(f: Callable[[Array], Array], a: SparseArray) -> SparseArray:
    """An additive function of each value, for which duplicates and padding need no care."""
    return a._reusing_pattern(f(a.buffer), a.layout.for_new_values)


@placed
def map_values(a: SparseArray, f: Callable[..., Any], *others: Any) -> SparseArray:
    """See `SparseArray.map`."""
    if not callable(f):
        raise ValueError(f"map needs a function first, but got {type(f).__name__}.")
    a = without_duplicates(a)
    a, operands, shared = _prepared(a, others, "map")
    return with_values(a, _new_values(f, None, shared, a, *operands))


def map_arithmetic(
    f: Callable[..., Any], a: SparseArray, *others: Any, name: str, linear: bool = False
) -> SparseArray:
    """`map` for one of our own functions, which is compiled once and is harmless at 1.

    With `linear`, `f` is additive in `a`'s values, so duplicates can stay.
    """
    a = unview(a) if linear else without_duplicates(a)
    a, operands, shared = _prepared(a, others, name)
    compute = _new_values if is_traced(*jax.tree.leaves((a, operands))) else _compiled_values
    return a._reusing_pattern(compute(f, 1, shared, a, *operands), a.layout.for_new_values)


def _prepared(
    a: SparseArray, others: Sequence[Any], name: str
) -> tuple[SparseArray, list[Any], tuple[bool, ...]]:
    """`a` with the whole batch shape, the others with its rank, and which share its slots."""
    others = [as_operand(x, name=name) for x in others]
    shared = tuple(
        isinstance(x, SparseArray)
        and a.layout.distinct
        and a._shares_pattern(x)
        and a.shape == x.shape
        for x in others
    )
    return a, [x.buffer if same else align(x, a, name) for x, same in zip(others, shared)], shared


def _new_values(
    f: Callable[..., Any],
    fill: int | None,
    shared: tuple[bool, ...],
    a: SparseArray,
    *operands: Any,
) -> Array:
    scalars = {
        k: x for k, x in enumerate(operands) if not isinstance(x, SparseArray) and not np.ndim(x)
    }

    samples = any(not (same or k in scalars) for k, same in enumerate(shared))

    def member(a: SparseArray, *operands: Any) -> Array:
        coords, values, mask = spread(a) if samples else ([], a.buffer, stored_mask(a))
        arrays = [values]
        for k, (x, same) in enumerate(zip(operands, shared)):
            if k not in scalars:
                arrays.append(x if same else sample(x, a.layout, coords, values.shape))

        def call(values: Array, *rest: Array) -> Array:
            sampled = iter(rest)
            result = jnp.asarray(
                f(
                    values,
                    *(scalars[k] if k in scalars else next(sampled) for k in range(len(operands))),
                )
            )
            if not result.ndim:
                result = jnp.broadcast_to(result, values.shape)
            if len(result) != len(values):
                raise ValueError(
                    f"map: f must return one item for each of the {len(values)} slots, but "
                    f"returned shape {result.shape}. To reduce, use sum or js.reduce."
                )
            return result

        return on_stored(call, mask, to_device(arrays), fill, packed=a.layout.is_packed)

    mapped = (None if k in scalars else x for k, x in enumerate(operands))
    return per_member(member, a, *mapped, values=True, reads=None if samples else ())


_compiled_values = jax.jit(_new_values, static_argnums=(0, 1, 2))


def on_stored(
    f: Callable[..., Array],
    mask: Array,
    arrays: Sequence[Array],
    fill: int | None,
    *,
    packed: bool = False,
) -> Array:
    """`f(*arrays)` where `mask` holds and 0 elsewhere, with no trace of the padding in gradients.

    A zero cotangent times an infinite slope is NaN, and no constant is harmless to every `f`. So
    unless the caller knows one, `fill`, the padding shows `f` a copy of the first entry. With
    `packed`, that is known to be in the first slot.
    """
    if mask is None or (not is_traced(mask) and mask.all()):
        return f(*arrays)
    while mask.ndim > 1 and mask.shape[-1] == 1:
        mask = mask[..., 0]
    if fill is not None:
        return where(mask, f(*(where(mask, x, fill) for x in arrays)))

    def nothing(*arrays: Array) -> Array:
        result = jax.eval_shape(f, *arrays)
        return jnp.zeros_like(result)

    def something(*arrays: Array) -> Array:
        first = 0 if packed else jnp.unravel_index(jnp.argmax(mask), mask.shape)
        return where(mask, f(*(where(mask, x, lax.stop_gradient(x[first])) for x in arrays)))

    if not mask.size:
        return f(*arrays)
    if not is_traced(mask):
        return something(*arrays) if mask.any() else nothing(*arrays)
    traced, faults = jax.make_jaxpr(something)(*arrays), Faults("an elementwise function")
    if mixes_slots(traced.jaxpr):
        faults.check(
            ~mask.all(),
            "it sums, multiplies or sorts all slots together, padding included. Compute that "
            "beforehand, as with a.sum() or a.mean(stored=True).",
        )
    live = mask[0] if packed else mask.any()
    return faults.poison(sharding.differentiable_if(live, traced, *arrays))

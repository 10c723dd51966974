"""Catching a user's function that adds up or sorts the slots, and so would count the padding.

`a.map(lambda v: v / v.sum())` is right at an exact capacity, and would be wrong at any other.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from jsparse.primitives.arrays import Array, is_traced
from jsparse.primitives.guard import Faults

_MAY_MOVE_AXES = {"dot_general", "gather", "reshape", "transpose"}


def check_slotwise(
    faults: Faults, f: Callable[..., Any], arrays: Sequence[Array], mask: Array
) -> None:
    """Refuses `f` if there is padding, and it is seen to mix the first axis of its arguments."""
    mixes = False
    if mask is None or (not is_traced(mask) and mask.all()):
        return
    with contextlib.suppress(
        Exception
    ):  # Called on the arrays, `f` may work, or say what is wrong.
        jaxpr = jax.make_jaxpr(lambda *arrays: f(*arrays))(*arrays).jaxpr
        mixes = _mixes(jaxpr, [True] * len(arrays), len(arrays[0]))
    if mixes:
        faults.check(
            ~mask.all(),
            "the function sums, multiplies or sorts all slots together, padding included. Compute "
            "that beforehand, as with a.sum() or a.mean(stored=True).",
        )


def _mixes(jaxpr: Any, given: Sequence[bool], slots: int) -> bool:
    """Whether a step mixes slots, which lie along the first axis of the `given` operands."""
    by_slot = {id(x) for x, has_slots in zip(jaxpr.invars, given) if has_slots}
    for eqn in jaxpr.eqns:
        operands, name = [id(x) in by_slot for x in eqn.invars], eqn.primitive.name
        if any(has and 0 in axes for has, axes in zip(operands, _mixed_axes(eqn))):
            return True
        if name in ("jit", "custom_jvp_call", "custom_vjp_call") and any(operands):
            if any(_mixes(inner, operands, slots) for inner in jaxprs_in_params(eqn.params)):
                return True
            if all(x.aval.ndim == 1 for x, has in zip(eqn.invars, operands) if has):
                by_slot |= {id(x) for x in eqn.outvars if x.aval.shape == (slots,)}
        elif any(operands) and name not in _MAY_MOVE_AXES:
            stays = eqn.params.get("broadcast_dimensions", (0,))[:1] == (0,)
            by_slot |= {id(x) for x in eqn.outvars if stays and x.aval.shape[:1] == (slots,)}
    return False


def _mixed_axes(eqn: JaxprEqn) -> Sequence[Sequence[int]]:
    """For each operand, the axes along which one more copy of an item changes the result."""
    name, params = eqn.primitive.name, eqn.params
    if name in ("reduce_sum", "reduce_prod"):
        return [params["axes"]]
    if name == "sort":
        return [[params["dimension"]]] * len(eqn.invars)
    return params["dimension_numbers"][0] if name == "dot_general" else []

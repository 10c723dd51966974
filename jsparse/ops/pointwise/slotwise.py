"""Seeing, in a traced function, that it adds up or sorts the slots, and so would count the padding.

`a.map(lambda v: v / v.sum())` is right at an exact capacity, and would be wrong at any other.
"""

import enum
from collections.abc import Sequence
from typing import Any

from jax.extend.core import JaxprEqn, jaxprs_in_params

_CALLS = ("jit", "remat2", "custom_jvp_call", "custom_vjp_call")
_MAY_MOVE_AXES = ("dot_general", "gather", "reshape", "transpose")


class _Holds(enum.IntEnum):
    """What is known of a value."""

    NOTHING = 0
    SLOTS = 1  # It has an item for each slot, along its first axis.
    MIXTURE = 2  # It depends on a sum, a product or a sort of all slots.


def mixes_slots(jaxpr: Any) -> bool:
    """Whether a result is seen to mix the first axis of the operands. False may be a miss."""
    slots = jaxpr.invars[0].aval.shape[0]
    return _Holds.MIXTURE in _follow(jaxpr, [_Holds.SLOTS] * len(jaxpr.invars), slots)


def _follow(jaxpr: Any, given: Sequence[_Holds], slots: int) -> list[_Holds]:
    known = dict(zip(map(id, jaxpr.invars), given))
    for eqn in jaxpr.eqns:
        operands = [known.get(id(x), _Holds.NOTHING) for x in eqn.invars]
        if eqn.primitive.name in _CALLS:
            results = _follow(next(jaxprs_in_params(eqn.params)), operands, slots)
        else:
            results = [_result(eqn, operands, x.aval.shape[:1] == (slots,)) for x in eqn.outvars]
        known.update(zip(map(id, eqn.outvars), results))
    return [known.get(id(x), _Holds.NOTHING) for x in jaxpr.outvars]


def _result(eqn: JaxprEqn, operands: Sequence[_Holds], is_as_long: bool) -> _Holds:
    mixed = (0 in axes for x, axes in zip(operands, _mixed_axes(eqn)) if x is _Holds.SLOTS)
    if _Holds.MIXTURE in operands or any(mixed):
        return _Holds.MIXTURE
    stays = eqn.params.get("broadcast_dimensions", (0,))[:1] == (0,)
    if is_as_long and stays and eqn.primitive.name not in _MAY_MOVE_AXES:
        return max(operands, default=_Holds.NOTHING)
    return _Holds.NOTHING


def _mixed_axes(eqn: JaxprEqn) -> Sequence[Sequence[int]]:
    """For each operand, the axes along which one more copy of an item changes the result."""
    name, params = eqn.primitive.name, eqn.params
    if name in ("reduce_sum", "reduce_prod"):
        return [params["axes"]]
    if name == "sort":
        return [[params["dimension"]]] * len(eqn.invars)
    return params["dimension_numbers"][0] if name == "dot_general" else []

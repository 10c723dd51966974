"""Elementwise primitives: the result is sparse if it is known to be 0 where nothing is stored."""

from collections.abc import Sequence

import jax
import numpy as np

from jsparse import ops
from jsparse.core import internals
from jsparse.core.arrays import Array
from jsparse.storage import SparseArray
from jsparse.transform.deferred import (
    DEEPEST,
    Deferred,
    Value,
    fill_of,
    force,
    is_pending,
    is_zero,
    read,
    shape_of,
    sources_of,
    union,
)
from jsparse.transform.equation import Equation

PRIMITIVES = frozenset(
    """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj
    convert_element_type copy cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt imag
    integer_pow is_finite le log log1p logistic lt max min mul ne neg not or population_count pow
    real reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor
    """.split()  # noqa: SIM905
)
# Of two sparse arrays, these walk both patterns once, and a product keeps their intersection.
_MERGES = {
    "add": ops.add,
    "add_any": ops.add,
    "sub": ops.subtract,
    "mul": ops.multiply,
    "and": ops.bitwise_and,
    "max": ops.maximum,
    "min": ops.minimum,
}


def apply(equation: Equation, operands: Sequence[Value]) -> Value:
    """One elementwise equation's result."""
    aval = equation.result
    shape, dtype = aval.shape, aval.dtype
    if equation.name in _MERGES and all(isinstance(x, SparseArray) for x in operands):
        return _MERGES[equation.name](*(x.astype(dtype) for x in operands))
    fill, sources = _implicit(equation, operands)
    result = Deferred(equation, operands, fill, sources or sources_of(*operands))
    if sources and is_zero(fill):
        return read(result, union(sources, shape))
    if fill is not None and not result.sources:
        return result if shape or aval.manual_axis_type.varying else fill
    spreads = all(shape_of(x) != shape for x in operands)
    waits = result.sources or spreads or any(map(is_pending, operands))
    return result if waits and result.depth < DEEPEST else force(result)


def _implicit(equation: Equation, operands: Sequence[Value]) -> tuple[Array, list[SparseArray]]:
    """A scalar, and the arrays outside whose entries the result is that scalar; or None."""
    fills, zero = [fill_of(x) for x in operands], np.zeros((), equation.result.dtype)
    # Unstored entries annihilate, whatever they are multiplied by.
    factors = operands if equation.name in ("mul", "and") else ()
    if equation.name == "div" and not is_zero(fills[1]):
        factors = operands[:1]
    if factor := [x for x in factors if isinstance(x, SparseArray)]:
        return zero, factor[:1]
    if equation.name == "select_n" and sources_of(*operands):
        if all(map(is_zero, fills[1:])) and (sources := sources_of(*operands[1:])):
            return zero, sources
        if fills[0] is not None and fills[chosen := 1 + int(fills[0])] is not None:
            return fills[chosen], sources_of(operands[0], operands[chosen]) or sources_of(*operands)
    if any(fill is None for fill in fills):
        return None, []
    with jax.ensure_compile_time_eval(), jax.debug_nans(False), jax.debug_infs(False):
        return internals.bind(equation.eqn, fills)[0], sources_of(*operands)

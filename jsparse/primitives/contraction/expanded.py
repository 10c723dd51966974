"""Products with an n:m matrix in `jax.lax`, as dense products.

Such a matrix is only a few times smaller than the dense one, and a matrix unit multiplies that far
faster than rows can be gathered.
"""

import functools
import math
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax

from jsparse.core.arrays import Array
from jsparse.core.sharding import in_every_member
from jsparse.primitives.contraction.spec import ENTRY, SEGMENT, Spec, aligned

MOST_GROWTH, LEAST_WIDTH = 8, 8
LONGEST = 1 << 18  # Over more terms, a dense product may drift.


def suits(spec: Spec, operands: Sequence[Array]) -> bool:
    """Whether scalar entries meet two real terms of one width, by row and by column."""
    terms = (*spec.operands, spec.out)
    sides = [term for term in terms if term.access != ENTRY]
    width = math.prod(spec.feature_sizes([x.shape for x in operands]).values())
    return (
        spec.groups is not None
        and spec.groups[1] <= MOST_GROWTH * spec.groups[0]
        and sorted(term.access for term in sides) == [SEGMENT, 0]
        and set(sides[0].labels) == set(sides[1].labels)
        and not any(term.labels for term in terms if term.access == ENTRY)
        and all(len(x) <= LONGEST for x, term in zip(operands, terms) if term.access != ENTRY)
        and not jnp.iscomplexobj(operands[0])
        and (not isinstance(width, int) or width >= LEAST_WIDTH)
    )


def contract(spec: Spec, rows: int, places: Array, operands: Sequence[Array]) -> Array:
    """One member's result, for a spec that `suits`."""
    assert spec.groups is not None
    (n, m), pairs = spec.groups, list(zip(operands, spec.operands))
    labels = next(term.labels for term in (spec.out, *spec.operands) if term.access != ENTRY)
    sides = {
        term.access: aligned(x, term.labels, labels).reshape(len(x), -1)
        for x, term in pairs
        if term.access != ENTRY
    }
    factors = [x for x, term in pairs if term.access == ENTRY]
    weights = functools.reduce(operator.mul, factors, jnp.ones(spec.slots, operands[0].dtype))
    places, weights = places.reshape(rows, -1, n), weights.reshape(rows, -1, n)
    if spec.out.access == ENTRY:
        products = (sides[SEGMENT] @ sides[0].T).reshape(rows, -1, m)
        return (weights * jnp.take_along_axis(products, places, 2, mode="clip")).reshape(-1)

    def dense(values: Array) -> Array:
        column = jnp.arange(m, dtype=places.dtype)[None, None]
        each = (
            jnp.where(places[..., k, None] == column, values[..., k, None], 0) for k in range(n)
        )
        matrix = functools.reduce(operator.add, each).reshape(rows, -1)
        return matrix if spec.out.access == SEGMENT else matrix.T

    (x,) = sides.values()
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return (dense(weights) @ x).reshape(spec.out_shape)

    def with_infinities() -> Array:
        """What is not stored must not meet an infinity or a NaN. So those are counted apart."""
        signs = jnp.where(jnp.isinf(x), jnp.sign(x), 0)
        finite = dense(weights) @ jnp.where(jnp.isfinite(x), x, signs)
        met = dense(jnp.ones_like(weights)) @ (~jnp.isfinite(x)).astype(x.dtype)
        balance = dense(jnp.sign(weights)) @ signs
        return finite + jnp.where(
            met == 0, 0, jnp.where(abs(balance) == met, balance * jnp.inf, jnp.nan)
        )

    is_finite = in_every_member(jnp.isfinite(x).all())
    result = lax.cond(is_finite, lambda: dense(weights) @ x, with_infinities)
    return result.reshape(spec.out_shape)

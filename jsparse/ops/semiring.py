"""The product of two sparse matrices under another reduction or another combining function."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.ops.aggregation import as_rows
from jsparse.ops.mapping import on_stored, with_values
from jsparse.primitives.arrays import Array, accumulator, add_at, take, where
from jsparse.primitives.pairs import Pairs, Rows, fold_pairs
from jsparse.primitives.search import find
from jsparse.primitives.winners import NONE, Combine, worst
from jsparse.storage import SparseArray, per_member
from jsparse.storage.lookup import stream_of

Patterns = tuple[Rows, Rows, Rows]


def ones_on(a: SparseArray) -> SparseArray:
    """CSR ones at `a`'s entries. Their plain product is the result's pattern, and counts its terms."""
    a = as_rows(a)
    return with_values(a, np.ones(a.buffer.shape, np.float32))


def semiring_product(
    a: SparseArray, b: SparseArray, counts: SparseArray, reduce: str, combine: Combine
) -> SparseArray:
    """The values of the product on the pattern of `counts`, which is CSR."""

    def member(*matrices: SparseArray) -> Array:
        streams = [jax.tree.map(jnp.asarray, stream_of(m)) for m in matrices]
        patterns: Any = tuple(Rows(s.positions, *s.keys) for s in streams)
        left, right, count = (s.values for s in streams)
        if reduce in ("max", "min"):
            slots = _best_pairs(patterns, left, right, combine, reduce)
            result = on_stored(
                combine, slots[0] != NONE, [take(left, slots[0]), take(right, slots[1])], None
            )
        else:
            result = _sum(combine, patterns, left, right)
        if reduce == "mean":
            dtype = jnp.result_type(result, float)
            return (result / jnp.maximum(count, 1)).astype(dtype)
        if jnp.issubdtype(result.dtype, jnp.inexact):  # Counts are NaN if the capacity overflowed.
            result = result * (count * 0 + 1).astype(result.dtype)
        return result

    return with_values(counts, per_member(member, as_rows(a), as_rows(b), counts))


def _over_terms(patterns: Patterns, step: Any, state: Any) -> Any:
    """`fold_pairs`, where `step` also gets each pair's slot in the result, or -1."""
    a, b, c = patterns

    def located(state: Any, pairs: Pairs) -> Any:
        slot, found = find(c.positions, [c.columns], pairs.row, [pairs.column])
        return step(state, pairs, where(found, slot, -1))

    return fold_pairs(a, b, located, state)


def _best_pairs(
    patterns: Patterns, left: Array, right: Array, combine: Combine, mode: str
) -> list[Array]:
    """For each slot of the result, the slots of the first pair that is best."""
    left, right = lax.stop_gradient((left, right))
    size, dtype = len(patterns[2].columns), jax.eval_shape(combine, left[:0], right[:0]).dtype
    drop: Any = {"mode": "drop", "wrap_negative_indices": False}

    def terms(pairs: Pairs) -> Array:
        return lax.stop_gradient(combine(take(left, pairs.left), take(right, pairs.right)))

    def improve(best: Array, pairs: Pairs, slot: Array) -> Array:
        return getattr(best.at[slot], mode)(terms(pairs), **drop)

    def claim(first: list[Array], pairs: Pairs, slot: Array) -> list[Array]:
        found = terms(pairs)
        slot = where((found == take(best, slot)) | (found != found), slot, -1)
        # Both slots grow with the inner index, so the least of each belong to one pair.
        return [x.at[slot].min(own, **drop) for x, own in zip(first, (pairs.left, pairs.right))]

    nobody = [jnp.full(size, NONE, jnp.int32)] * 2
    if not size:
        return nobody
    best = _over_terms(patterns, improve, jnp.full(size, worst(dtype, mode), dtype))
    return _over_terms(patterns, claim, nobody)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum(combine: Combine, patterns: Patterns, left: Array, right: Array) -> Array:
    dtype = jax.eval_shape(combine, left[:0], right[:0]).dtype

    def step(total: Array, pairs: Pairs, slot: Array) -> Array:
        terms = combine(take(left, pairs.left), take(right, pairs.right))
        return add_at(total, slot, terms.astype(total.dtype))

    return _over_terms(
        patterns, step, jnp.zeros(len(patterns[2].columns), accumulator(dtype))
    ).astype(dtype)


def _sum_backward(combine: Combine, operands: Any, cotangent: Array) -> tuple[None, Array, Array]:
    patterns, left, right = operands

    def step(totals: list[Array], pairs: Pairs, slot: Array) -> list[Array]:
        _, pull_back = jax.vjp(combine, take(left, pairs.left), take(right, pairs.right))
        return [
            total
            if term.dtype == jax.dtypes.float0
            else add_at(total, where(slot >= 0, own, -1), term)
            for total, own, term in zip(
                totals, (pairs.left, pairs.right), pull_back(take(cotangent, slot))
            )
        ]

    return None, *_over_terms(patterns, step, [jnp.zeros_like(left), jnp.zeros_like(right)])


_sum.defvjp(lambda combine, *operands: (_sum(combine, *operands), operands), _sum_backward)

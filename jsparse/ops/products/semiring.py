"""The product of two sparse matrices under another reduction or another combining function."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import INT32_MAX, Array, accumulator, take, where
from jsparse.encoding import FormatLike
from jsparse.ops.einsums.contraction import Labels
from jsparse.ops.einsums.labelled import labelled_einsum
from jsparse.ops.pointwise.mapping import on_stored, with_values
from jsparse.ops.products.aggregation import Semiring, as_rows
from jsparse.primitives.contraction.primitive import take_often
from jsparse.primitives.pairs import Pairs, Rows, fold_pairs
from jsparse.primitives.search import find
from jsparse.primitives.segment_argmax import Combine, worst
from jsparse.primitives.summing import add_by_id
from jsparse.storage import SparseArray, build, per_member, walk
from jsparse.storage.lookup import stream_of

Patterns = tuple[Rows, Rows, Rows]


def semiring_product(
    a: SparseArray,
    b: SparseArray,
    labels: Sequence[Labels],
    semiring: Semiring,
    mask: SparseArray | None,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """`matmul` of two sparse matrices, or batches of them, given its three sets of labels."""
    # The plain product of ones has the result's pattern, and the count of terms at each place.
    terms = [(_ones_on(a), labels[0]), (_ones_on(b), labels[1])]
    counts = labelled_einsum(
        terms, labels[2], name="matmul", mask=mask, format="csr", capacity=capacity
    )
    store = functools.partial(
        build, "matmul", walk, like=a if mask is None else mask, format=format
    )
    has_gaps = mask is not None
    if not semiring.is_zero_when_empty:
        stored = store(counts, capacity=capacity)
        if stored.layout.entry_shape or stored.layout.has_fixed_capacity:  # Fill has no terms.
            counts, capacity, has_gaps = as_rows(stored), stored.capacity, True
    return store(_on_pattern(a, b, counts, semiring, has_gaps), capacity=capacity)


def _ones_on(a: SparseArray) -> SparseArray:
    a = as_rows(a)
    return with_values(a, np.ones(a.buffer.shape, np.float32))


def _on_pattern(
    a: SparseArray, b: SparseArray, counts: SparseArray, semiring: Semiring, has_gaps: bool
) -> SparseArray:
    """The product on the pattern of the CSR `counts`. With `has_gaps`, some of those may be 0."""
    reduce, combine, _ = semiring

    def member(*matrices: SparseArray) -> Array:
        streams = [jax.tree.map(jnp.asarray, stream_of(m)) for m in matrices]
        patterns: Any = tuple(Rows(s.positions, *s.keys) for s in streams)
        left, right, count = (s.values for s in streams)
        if reduce in ("max", "min"):
            slots = _best_pairs(patterns, left, right, combine, reduce)
            result = on_stored(
                combine, slots[0] != INT32_MAX, list(map(take_often, (left, right), slots)), None
            )
        else:
            result = _sum(combine, patterns, left, right)
        if reduce == "mean":
            dtype = jnp.result_type(result, float)
            wide = accumulator(dtype)
            result = (result.astype(wide) / jnp.maximum(count, 1).astype(wide)).astype(dtype)
        return semiring.filled(result, count > 0) if has_gaps else result

    return with_values(counts, per_member(member, as_rows(a), as_rows(b), counts, values=True))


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

    nobody = [jnp.full(size, INT32_MAX, jnp.int32)] * 2
    if not size:
        return nobody
    best = _over_terms(patterns, improve, jnp.full(size, worst(dtype, mode), dtype))
    return _over_terms(patterns, claim, nobody)


def _plain_sum(combine: Combine, patterns: Patterns, left: Array, right: Array) -> Array:
    dtype = jax.eval_shape(combine, left[:0], right[:0]).dtype

    def step(total: Array, pairs: Pairs, slot: Array) -> Array:
        terms = combine(take(left, pairs.left), take(right, pairs.right))
        return add_by_id(total, slot, terms.astype(total.dtype))

    return _over_terms(
        patterns, step, jnp.zeros(len(patterns[2].columns), accumulator(dtype))
    ).astype(dtype)


_sum = jax.custom_jvp(_plain_sum, nondiff_argnums=(0,))


@_sum.defjvp
def _sum_jvp(combine: Combine, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """JAX cannot transpose a loop whose length depends on the data, but takes a solver's transpose.

    With `L (t, s) = (t, s + J t)`, the slope `J t` is part of the solution of the symmetric system
    whose inverse is `[[0, L], [L^T, 0]]`. The half that goes unused is never computed.
    """
    patterns, *values = primals
    total = _sum(combine, patterns, *values)
    if not jnp.issubdtype(total.dtype, jnp.inexact):
        return total, np.zeros(total.shape, jax.dtypes.float0)
    moving = {k: x for k, x in enumerate(values) if jnp.issubdtype(x.dtype, jnp.inexact)}

    def slope(t: dict[int, Array]) -> Array:
        def summed(moved: dict[int, Array]) -> Array:
            return _plain_sum(combine, patterns, *(moved.get(k, x) for k, x in enumerate(values)))

        return jax.jvp(summed, (moving,), (t,))[1]

    def pulled_back(start: dict[int, Array], s: Array) -> dict[int, Array]:
        def step(totals: dict[int, Array], pairs: Pairs, slot: Array) -> dict[int, Array]:
            own = pairs.left, pairs.right
            terms = jax.vjp(combine, *map(take, values, own))[1](take(s, slot))
            return {
                k: add_by_id(x, where(slot >= 0, own[k], -1), terms[k]) for k, x in totals.items()
            }

        return _over_terms(patterns, step, start)

    def system(x: Any) -> Any:
        (t, s), (u, r) = x
        return (pulled_back(u, -r), r), (t, s - slope(t))

    def solve(_: Any, b: Any) -> Any:
        (u, r), (t, s) = b
        return (t, s + slope(t)), (pulled_back(u, r), r)

    zeros = jax.tree.map(jnp.zeros_like, (moving, total))
    given = zeros, ({k: tangents[1 + k] for k in moving}, zeros[1])
    # Transposition needs every part of the right-hand side to depend on the tangents.
    nothing = sum(tangents[1 + k][:0].real.sum() for k in moving)
    given = jax.tree.map(lambda x: x + jnp.astype(nothing, x.dtype), given)
    return total, lax.custom_linear_solve(system, given, solve, symmetric=True)[0][1]

"""Matrix products with another reduction or another combining function, over stored entries."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import Array, accumulator, add_at, fit, take, where
from jsparse.encoding import resolve_format
from jsparse.ops.einsums.contraction import contract
from jsparse.ops.inputs import as_values
from jsparse.ops.pointwise.mapping import on_stored
from jsparse.ops.shapes.reshaping import matrix_transpose
from jsparse.primitives.contraction.primitive import take_often
from jsparse.primitives.folding import in_chunks
from jsparse.primitives.positions import expand
from jsparse.primitives.segment_argmax import (
    KERNELS,
    Combine,
    best_product,
    places_in,
    winners,
    worst,
)
from jsparse.primitives.summing import LONG, add_by_id
from jsparse.storage import SparseArray, convert, per_member
from jsparse.storage.lookup import stream_of

REDUCTIONS = ("sum", "mean", "max", "min")


class Semiring(NamedTuple):
    """How a product makes its terms and reduces them, and the user's result for no term at all."""

    reduce: str
    combine: Combine
    empty: Any = None

    @property
    def is_zero_when_empty(self) -> bool:
        """Whether no term at all is known to give 0."""
        plain = self.combine is jnp.multiply or self.reduce in ("sum", "mean")
        return plain and self.empty is None

    def filled(self, result: Array, has_terms: Array) -> Array:
        """`result`, which is 0 where it has no terms, with the right value there."""
        if self.is_zero_when_empty:
            return result
        empty, dtype = self.empty, result.dtype
        if empty is None and jnp.issubdtype(dtype, jnp.integer):  # An extreme one would wrap.
            raise ValueError(
                f"matmul: with combine=, the {self.reduce} of no terms is infinite, and {dtype} "
                "has no such value. Pass empty=, a number beyond every result that leaves room to "
                "add to it; or use floats."
            )
        empty = worst(dtype, self.reduce) if empty is None else empty
        loses = jnp.issubdtype(jnp.result_type(empty), jnp.inexact) and not (
            jnp.issubdtype(dtype, jnp.inexact) or (isinstance(empty, float) and empty.is_integer())
        )
        if np.ndim(empty) or loses:
            raise ValueError(
                f"matmul: empty must be one number that a result of dtype {dtype} can hold, but "
                f"is {empty!r}. For infinity, convert an operand with astype(float)."
            )
        return where(has_terms, result, as_values(empty, dtype, name="matmul: empty"))


def as_rows(a: SparseArray) -> SparseArray:
    """A matrix, or a batch of them, as CSR without duplicates."""
    return convert(a, resolve_format("csr", a.ndim), name="matmul")


def aggregate(a: Any, b: Any, semiring: Semiring) -> jax.Array:
    """`matmul` of one sparse and one dense operand, both matrices or batches of them."""
    combine = semiring.combine
    compiled = _compiled if combine in KERNELS and semiring.empty is None else _aggregate
    if isinstance(a, SparseArray):
        return compiled(a, b, semiring)
    if combine not in KERNELS:
        semiring = semiring._replace(combine=lambda x, y: combine(y, x))
    return compiled(matrix_transpose(b), jnp.matrix_transpose(a), semiring).mT


def _aggregate(a: SparseArray, x: Array, semiring: Semiring) -> Array:
    n_batch = max(a.ndim, x.ndim) - 2
    x = jnp.reshape(x, (1,) * (n_batch + 2 - x.ndim) + x.shape)

    def member(a: SparseArray, x: Array) -> Array:
        result = _member(semiring.reduce, semiring.combine, a, x)
        return semiring.filled(result, jnp.diff(stream_of(a).positions) > 0)

    # The primitives of a floating product hand a mark on by themselves.
    is_floating = jnp.issubdtype(jnp.result_type(a.dtype, x), jnp.inexact)
    spoils = is_floating and semiring.combine is jnp.multiply and semiring.empty is None
    return per_member(member, as_rows(a), x, n_batch=n_batch, values=True, inherit=not spoils)


_compiled = jax.jit(_aggregate, static_argnums=2, inline=True)


def _member(reduce: str, combine: Combine, a: SparseArray, x: Array) -> Array:
    positions, (columns,), values = stream_of(a)
    if combine in KERNELS:
        dtype = jnp.result_type(values, x)
        values, x = (jnp.asarray(y).astype(accumulator(dtype)) for y in (values, x))
    else:
        dtype = jax.eval_shape(combine, values[:0, None], x[:0]).dtype
    if reduce in ("max", "min"):
        best, slots = winners(positions, columns, values, x, combine, reduce)
        if combine is jnp.multiply and jnp.issubdtype(dtype, jnp.inexact):
            best = best_product(best, positions, slots, columns, values, x)
        elif jnp.issubdtype(dtype, jnp.inexact):  # Computed again, for the sake of its derivative.
            operands = [
                take(values, slots),
                take_often(x.reshape(-1), places_in(x.shape, slots, columns)),
            ]
            best = on_stored(combine, slots >= 0, operands, 1 if combine in KERNELS else None)
        return best.astype(dtype)
    if combine is jnp.multiply:
        total = contract(a.with_values(values), (0, 1), [(x, (1, 2))], (0, 2))
    else:
        total = _sum_in_chunks(combine, positions, columns, values, x, dtype)
    if reduce == "sum":
        return total.astype(dtype)
    dtype = jnp.result_type(dtype, float)
    counts = jnp.maximum(jnp.diff(positions), 1)[:, None].astype(accumulator(dtype))
    return (total.astype(counts.dtype) / counts).astype(dtype)


def _sum_in_chunks(
    combine: Combine, positions: Array, columns: Array, values: Array, x: Array, dtype: np.dtype
) -> Array:
    """Chunks are at least as large as the dense operands, and computed again for the gradient."""
    rows, slots = len(positions) - 1, len(columns)
    if not slots:
        return jnp.zeros((rows, x.shape[1]), accumulator(dtype))
    summed = functools.partial(_sum_of_chunks, combine, positions, columns, values, x, dtype)
    return in_chunks(summed, slots, x.shape[1], least=(rows + len(x)) // 2 + 64)


def _sum_of_chunks(
    combine: Combine,
    positions: Array,
    columns: Array,
    values: Array,
    x: Array,
    dtype: np.dtype,
    chunk: int,
) -> Array:
    rows, slots = len(positions) - 1, len(columns)
    size = -(-slots // chunk) * chunk
    listed = (fit(expand(positions, slots), size, -1), fit(columns, size), fit(values, size))

    @jax.checkpoint
    def step(total: Array, entries: tuple[Array, ...]) -> tuple[Array, None]:
        row, column, value = entries
        terms = on_stored(combine, row >= 0, [value[:, None], take_often(x, column)], None)
        terms = jnp.broadcast_to(terms, (chunk, x.shape[1])).astype(total.dtype)
        if slots > LONG * rows:
            return add_by_id(total, row, terms, adjacent=True), None
        return add_at(total, row, terms), None

    chunks = [jnp.reshape(y, (-1, chunk)) for y in listed]
    total = jnp.zeros((rows, x.shape[1]), accumulator(dtype))
    total, _ = step(total, tuple(y[0] for y in chunks))  # Gives the carry its type under shard_map.
    return lax.scan(step, total, tuple(y[1:] for y in chunks))[0] if size > chunk else total

"""Matrix products with another reduction or another combining function, over stored entries."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.encoding import resolve_format
from jsparse.ops.pointwise.mapping import on_stored
from jsparse.ops.products.contraction import contract
from jsparse.ops.shapes.reshaping import matrix_transpose
from jsparse.primitives.arrays import Array, accumulator, add_at, fit, take
from jsparse.primitives.positions import expand
from jsparse.primitives.winners import KERNELS, Combine, best_product, places_in, winners
from jsparse.storage import SparseArray, convert, per_member
from jsparse.storage.lookup import stream_of

REDUCTIONS = ("sum", "mean", "max", "min")


def as_rows(a: SparseArray) -> SparseArray:
    """A matrix, or a batch of them, as CSR without duplicates."""
    return convert(a, resolve_format("csr", a.ndim), name="matmul")


def aggregate(a: Any, b: Any, reduce: str, combine: Combine) -> jax.Array:
    """`matmul` of one sparse and one dense operand, both matrices or batches of them."""
    compiled = _compiled if combine in KERNELS else _aggregate
    if isinstance(a, SparseArray):
        return compiled(a, b, reduce, combine)
    flipped = combine if combine in KERNELS else lambda x, y: combine(y, x)
    return compiled(matrix_transpose(b), jnp.matrix_transpose(a), reduce, flipped).mT


def _aggregate(a: SparseArray, x: Array, reduce: str, combine: Combine) -> Array:
    n_batch = max(a.ndim, x.ndim) - 2
    x = jnp.reshape(x, (1,) * (n_batch + 2 - x.ndim) + x.shape)
    member = functools.partial(_member, reduce, combine)
    # The primitives of a floating product hand a mark on by themselves.
    spoils = combine is jnp.multiply and jnp.issubdtype(jnp.result_type(a.dtype, x), jnp.inexact)
    return per_member(member, as_rows(a), x, n_batch=n_batch, inherit=not spoils)


_compiled = jax.jit(_aggregate, static_argnums=(2, 3), inline=True)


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
                take(x.reshape(-1), places_in(x.shape, slots, columns)),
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
    """Chunks are as large as the dense operands, and are computed again for the gradient."""
    rows, slots = len(positions) - 1, len(columns)
    chunk = max(min((rows + len(x)) // 2 + 64, slots), 1)
    size = -(-slots // chunk) * chunk
    listed = (fit(expand(positions, slots), size, -1), fit(columns, size), fit(values, size))

    @jax.checkpoint
    def step(total: Array, entries: tuple[Array, ...]) -> tuple[Array, None]:
        row, column, value = entries
        terms = on_stored(combine, row >= 0, [value[:, None], take(x, column)], None)
        return add_at(
            total, row, jnp.broadcast_to(terms, (chunk, x.shape[1])).astype(total.dtype)
        ), None

    chunks = [jnp.reshape(y, (-1, chunk)) for y in listed]
    total = jnp.zeros((rows, x.shape[1]), accumulator(dtype))
    if not slots:
        return total
    total, _ = step(total, tuple(y[0] for y in chunks))  # Gives the carry its type under shard_map.
    return lax.scan(step, total, tuple(y[1:] for y in chunks))[0] if size > chunk else total

"""Attention over a sparse pattern."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.ops.inputs import as_operand, as_values, require_sparse
from jsparse.ops.pointwise.mapping import map_arithmetic
from jsparse.ops.products.contraction import contract, contract_onto
from jsparse.ops.reducing.softmaxes import softmax
from jsparse.primitives.arrays import Array, accumulator
from jsparse.storage import SparseArray, per_member, spread, unview, without_duplicates

QUERY, KEY, DEPTH = range(3)


def attention(
    q: Any,
    k: Any,
    v: Any,
    mask: SparseArray,
    *,
    scale: Any = None,
    bias: Any = None,
    is_causal: bool = False,
) -> jax.Array:
    """`softmax(scale * q @ k.T + bias) @ v`, over the non-zero entries of `mask`.

    Memory stays proportional to the entries plus the dense operands, backward too. Leading axes,
    such as heads, broadcast, and share one pattern without copying it. A query without keys gets 0.

    Args:
        q: Queries, `[..., n, d]`.
        k: Keys, `[..., m, d]`.
        v: Values, `[..., m, width]`.
        mask: Sparse, `[..., n, m]`. Its stored zeros, block fill included, are masked out too.
        scale: By default `d ** -0.5`.
        bias: One number per entry, shaped like `mask.values` after any leading axes; or a dense or
            sparse array that broadcasts to the scores.
        is_causal: Whether query `i` sees only the keys up to `i`.

    Example:
        >>> x = jnp.array([[1.0, 0.0], [0.0, 1.0]])
        >>> print(js.attention(x, x, 5 * x, js.eye(2)))
        [[5. 0.]
         [0. 5.]]
    """
    q, k, v = (jnp.asarray(as_values(x, name="attention")) for x in (q, k, v))
    mask = require_sparse(mask, "attention: mask")
    if (
        min(q.ndim, k.ndim, v.ndim) < 2
        or mask.ndim < 2
        or (q.shape[-2], k.shape[-2], q.shape[-1], k.shape[-2])
        != (*mask.shape[-2:], k.shape[-1], v.shape[-2])
    ):
        raise ValueError(
            "attention needs q [..., n, d], k [..., m, d], v [..., m, width] and mask [..., n, m], "
            f"but got {q.shape}, {k.shape}, {v.shape} and {mask.shape}. Heads go before n and m."
        )
    bias = None if bias is None else as_operand(bias, name="attention")
    mask, bias = _as_matrices(mask), _as_matrices(bias)
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    return _attention(q, k, v, mask, scale, bias, bool(is_causal))


def _as_matrices(x: Any) -> Any:
    """A sparse operand with its last two axes as the members and the others as the batch."""
    if not isinstance(x, SparseArray) or len(x.layout.shape) == min(x.ndim, 2):
        return x
    return x.asformat("csr", n_batch=x.ndim - 2)


@functools.partial(jax.jit, static_argnums=6, inline=True)
def _attention(
    q: Array, k: Array, v: Array, mask: SparseArray, scale: Any, bias: Any, is_causal: bool
) -> Array:
    dtype, slots = jnp.result_type(q, k, v, float), mask.buffer.shape[mask.n_batch :]
    sparse_bias = isinstance(bias, SparseArray)
    per_entry = (
        not sparse_bias
        and jnp.ndim(bias if bias is not None else 0) > 0
        and bias.shape[-len(slots) :] == slots
    )
    leading = [x.shape[:-2] for x in (q, k, v, mask)]
    if bias is not None:
        bias = bias if sparse_bias else jnp.asarray(bias)
        leading.append(bias.shape[: -len(slots) if per_entry else -2])
    n_batch = len(np.broadcast_shapes(*leading))

    def lifted(x: Any, rank: int) -> Any:
        return x.reshape((1,) * (n_batch + rank - x.ndim) + x.shape)

    def member(mask: SparseArray, q: Array, k: Array, v: Array, bias: Any) -> Array:
        pattern = without_duplicates(mask)
        scores = contract_onto(
            pattern, (QUERY, KEY), [(q, (QUERY, DEPTH)), (k, (KEY, DEPTH))], weighted=False
        )
        scores = scores.with_values(scores.values * scale)
        if per_entry and pattern is mask:
            scores = scores.with_values(scores.values + bias)
        elif bias is not None:
            scores = map_arithmetic(
                jnp.add,
                scores,
                unview(mask.with_values(bias)) if per_entry else bias,
                name="attention",
            )
        (row, column), weights, _ = spread(pattern)
        keep = (weights != 0) & (row >= column) if is_causal else weights != 0
        weights = softmax(scores.with_values(jnp.where(keep, scores.values, -np.inf)))
        return contract(weights, (QUERY, KEY), [(v, (KEY, DEPTH))], (QUERY, DEPTH))

    if jnp.ndim(scale):
        raise ValueError(f"attention: scale must be a scalar, but has shape {jnp.shape(scale)}.")
    q, k, v = (lifted(x.astype(accumulator(dtype)), 2) for x in (q, k, v))
    if bias is not None and not sparse_bias:
        bias = lifted(bias, len(slots) if per_entry else 2)
    # The last product hands on a mark of the mask's.
    result = per_member(member, mask, q, k, v, bias, n_batch=n_batch, inherit=sparse_bias)
    return result.astype(dtype)

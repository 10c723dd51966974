"""Attention over a sparse pattern."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array, accumulator
from jsparse.core.placement import placed
from jsparse.ops.einsums.contraction import contract, contract_onto
from jsparse.ops.inputs import as_operand, as_values, require_sparse
from jsparse.ops.pointwise.mapping import map_arithmetic
from jsparse.ops.reducing.softmaxes import softmax
from jsparse.storage import SparseArray, per_member, spread, without_duplicates

QUERY, KEY, DEPTH = range(3)


@placed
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
        bias: A dense or sparse array that broadcasts to the scores, `[..., n, m]`. For one number
            for each entry, pass `mask.with_values(b)`.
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
    bias = None if bias is None else as_operand(bias, name="attention", saturate=True)
    _check_leading_axes(q, k, v, mask, bias)
    mask, bias = _as_matrices(mask), _as_matrices(bias)
    by_slot = isinstance(bias, SparseArray) and _has_slots_of(mask, bias)
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    return _attention(q, k, v, mask, scale, bias, by_slot, bool(is_causal))


def _check_leading_axes(q: Array, k: Array, v: Array, mask: SparseArray, bias: Any) -> None:
    shapes = [x.shape for x in (q, k, v, mask)]
    try:
        scores = np.broadcast_shapes(*(shape[:-2] for shape in shapes)) + mask.shape[-2:]
    except ValueError:
        raise ValueError(
            "attention: the axes before the last two must broadcast, but q, k, v and mask have "
            f"the shapes {', '.join(map(str, shapes))}. Give a shared axis the size 1."
        ) from None
    found = getattr(bias, "shape", ())
    if getattr(bias, "dtype", None) == np.bool_:
        raise ValueError(
            "attention: a bias is added to the scores, so booleans would mask nothing. Pass "
            "jnp.where(keep, 0, -jnp.inf), or multiply the mask by them."
        )
    leading = zip(found[-3::-1], scores[-3::-1])
    if any(1 != n != size != 1 for n, size in leading) or any(
        n not in (1, size) for n, size in zip(found[::-1], scores[:-3:-1])
    ):
        raise ValueError(
            f"attention: a bias must broadcast to the scores' shape {scores}, but has shape "
            f"{found}. For one number for each head, pass bias[:, None, None]; for each head and "
            "key, bias[:, None, :]; for each entry, mask.with_values(bias); and for each head and "
            "entry, jax.vmap(mask.with_values)(bias)."
        )


def _has_slots_of(mask: SparseArray, bias: SparseArray) -> bool:
    """Whether the bias is known to lie in the mask's slots, so that it needs no search."""
    return mask.layout.distinct and not mask.layout.is_view and mask._shares_pattern(bias)


def _as_matrices(x: Any) -> Any:
    """A sparse operand with its last two axes as the members and the others as the batch."""
    if not isinstance(x, SparseArray) or len(x.layout.shape) == min(x.ndim, 2):
        return x
    return x.asformat("csr", n_batch=x.ndim - 2)


@functools.partial(jax.jit, static_argnums=(6, 7), inline=True)
def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: SparseArray,
    scale: Any,
    bias: Any,
    by_slot: bool,
    is_causal: bool,
) -> Array:
    dtype, sparse_bias = jnp.result_type(q, k, v, float), isinstance(bias, SparseArray)
    n_batch = max(x.ndim for x in (q, k, v, mask, *[bias] * (bias is not None))) - 2

    def lifted(x: Array) -> Array:
        return x.reshape((1,) * (n_batch + 2 - x.ndim) + x.shape)

    def member(mask: SparseArray, q: Array, k: Array, v: Array, bias: Any) -> Array:
        pattern = without_duplicates(mask)
        scores = contract_onto(
            pattern, (QUERY, KEY), [(q, (QUERY, DEPTH)), (k, (KEY, DEPTH))], weighted=False
        )
        scores = scores.with_values(scores.values * scale)
        if by_slot:
            scores = scores.with_values(scores.values + bias.values.astype(scores.dtype))
        elif bias is not None:
            scores = map_arithmetic(jnp.add, scores, bias.astype(scores.dtype), name="attention")
        (row, column), weights, _ = spread(pattern)
        keep = (weights != 0) & (row >= column) if is_causal else weights != 0
        weights = softmax(scores.with_values(jnp.where(keep, scores.values, -np.inf)))
        return contract(weights, (QUERY, KEY), [(v, (KEY, DEPTH))], (QUERY, DEPTH))

    if jnp.ndim(scale):
        raise ValueError(f"attention: scale must be a scalar, but has shape {jnp.shape(scale)}.")
    q, k, v = (lifted(x.astype(accumulator(dtype))) for x in (q, k, v))
    if bias is not None and not sparse_bias:
        bias = lifted(jnp.asarray(bias))
    # The last product hands on a mark of the mask's.
    result = per_member(member, mask, q, k, v, bias, n_batch=n_batch, inherit=sparse_bias)
    return result.astype(dtype)

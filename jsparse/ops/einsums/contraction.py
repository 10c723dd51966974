"""An einsum of one sparse array with dense ones, as one call of the contraction primitive.

Labels are integers. Within an operand they are distinct, and a label has one size, except that the
sparse array's batch axes broadcast.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse.core.arrays import Array, accumulator, where
from jsparse.ops.pointwise.mapping import with_values
from jsparse.primitives.contraction import primitive
from jsparse.primitives.contraction.spec import ENTRY, SEGMENT, Term, aligned
from jsparse.storage import SparseArray, per_member, spread, unview
from jsparse.storage.blocks import same_blocks
from jsparse.storage.marks import inherited
from jsparse.storage.segments import access_to
from jsparse.storage.walk import unwalk, walk_values

Labels = tuple[int, ...]
Labelled = tuple[Any, Labels]


def contract(
    a: SparseArray, labels: Labels, operands: Sequence[Labelled], out: Labels
) -> jax.Array:
    """The dense result, with an axis for each label of `out`."""
    arrays, own = [x for x, _ in operands], tuple(tuple(own) for _, own in operands)
    return _batched(a, arrays, tuple(labels), own, tuple(out), onto=False, weighted=True)


def contract_onto(
    a: SparseArray,
    labels: Labels,
    operands: Sequence[Labelled],
    features: Labels = (),
    *,
    weighted: bool = True,
) -> SparseArray:
    """The result on `a`'s own pattern: all of `labels` survive, then any new `features`.

    Without `weighted`, `a` gives the pattern alone and its values take no part.
    """
    a = unview(a)
    arrays, own = [x for x, _ in operands], tuple(tuple(own) for _, own in operands)
    values = _batched(
        a, arrays, tuple(labels), own, (*labels, *features), onto=True, weighted=weighted
    )
    batch = values.shape[: a.n_batch]
    if batch != a.batch_shape:
        a = jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape[len(batch) :]), a)
    return with_values(a, values)


@functools.partial(
    jax.jit, static_argnames=("labels", "own", "out", "onto", "weighted"), inline=True
)
def _batched(
    a: SparseArray,
    arrays: list[Array],
    labels: Labels,
    own: tuple[Labels, ...],
    out: Labels,
    onto: bool,
    weighted: bool,
) -> Array:
    """`_member` over the batch, whose labels that are not in `out` are then summed.

    `own` has the labels of each of `arrays`. With `onto`, the result is values for `a`'s slots.
    """
    batch, inner = labels[: a.n_batch], labels[a.n_batch :]
    dtype = jnp.result_type(*arrays, *[a.buffer] * weighted)
    working = accumulator(dtype)
    rests = [tuple(label for label in x if label not in batch) for x in own]
    arrays = [
        aligned(x, x_labels, batch + rest).astype(working)
        for x, x_labels, rest in zip(arrays, own, rests)
    ]
    rest = tuple(label for label in out if label not in batch)

    def member(m: SparseArray, *arrays: Array) -> Array:
        values = m.buffer.astype(working) if weighted else m.buffer
        return _member(
            m._reusing_pattern(values), inner, list(zip(arrays, rests)), rest, onto, weighted
        )

    # The primitive itself turns a marked pattern's floating results into NaN.
    spoils = a.capacity and jnp.issubdtype(dtype, jnp.inexact)
    result = per_member(member, a, *arrays, values=True, inherit=not spoils)
    if not onto:
        summed = [axis for axis, label in enumerate(batch) if label not in out]
        if summed:
            result = result.sum(summed, dtype=result.dtype)
        if summed and not jnp.issubdtype(dtype, jnp.inexact):  # Integers' marks do not add up.
            result = inherited("", a).poison(result)
        result = aligned(result, tuple(label for label in batch if label in out) + rest, out)
    return result.astype(dtype)


def _member(
    a: SparseArray,
    labels: Labels,
    operands: list[Labelled],
    out: Labels,
    onto: bool,
    weighted: bool,
) -> Array:
    """One member's result. Where it pays, blocks are multiplied whole.

    For 2 x 2 blocks, "ij,jk->ik" becomes "IJab,Jbk->Iak" on the grid of blocks: the dense operand
    is split to `[J, b, k]`, and the result joined again from `[I, a, k]`.
    """
    layout = a.layout
    # The zeros that fill an overhang are harmless unless they can meet an inf and reach the result.
    harmless = all(
        sum(labels[dim] not in own for own in (out, *(own for _, own in operands))) <= 1
        for dim in layout.overhang
    )
    # Whole blocks are faster where at most two of the operands and the result are dense, as in SpMM
    # and SDDMM. A sum of all elements gains nothing from them.
    pays = len(operands) + (not onto) <= 2 and (operands or out)
    if not (same_blocks(layout, layout) and harmless and pays):
        return _unblocked(a, labels, operands, out, onto, weighted)

    # A place inside a block is a feature, with a label of its own.
    fresh = 1 + max(label for own in (labels, out, *(own for _, own in operands)) for label in own)
    blocks = {
        labels[dim]: (fresh + k, layout.blocks[dim]) for k, dim in enumerate(sorted(layout.blocks))
    }

    def split_labels(own: Labels) -> Labels:
        return tuple(
            x for label in own for x in ((label, blocks[label][0]) if label in blocks else (label,))
        )

    def split(x: Array, own: Labels) -> Labelled:
        sizes = [blocks[label][1] if label in blocks else None for label in own]
        x = jnp.pad(x, [(0, -n % (size or 1)) for n, size in zip(x.shape, sizes)] or 0)
        shape = [
            k for n, size in zip(x.shape, sizes) for k in ((n // size, size) if size else (n,))
        ]
        return x.reshape(shape), split_labels(own)

    inside = spread(a)[2] if layout.overhang else None
    grid = a._reusing_pattern(where(inside, a.buffer), layout.grid)
    grid_labels = labels + tuple(label for label, _ in blocks.values())
    grid_out = grid_labels + out[len(labels) :] if onto else split_labels(out)
    result = _unblocked(grid, grid_labels, [split(*x) for x in operands], grid_out, onto, weighted)
    if onto:
        return where(inside, result)
    sizes = dict(zip(grid_out, result.shape))
    result = result.reshape([sizes[label] * blocks.get(label, (0, 1))[1] for label in out])
    return result[tuple(slice(layout.shape[labels.index(x)] if x in blocks else None) for x in out)]


def _unblocked(
    a: SparseArray,
    labels: Labels,
    operands: list[Labelled],
    out: Labels,
    onto: bool,
    weighted: bool,
) -> Array:
    """Binds the primitive, with each dense array reshaped to `[rows, *features]`.

    An array's axes that are sparse in `a` become its rows. In "ij,jk->ik" with CSR, an entry finds
    its row of the result by its segment, `i`, and its row of the operand by a key, `j`.
    """
    values = walk_values(a)
    slots, features = len(values), tuple(labels[dim] for dim in sorted(a.layout.features))
    sizes = dict(zip(labels, a.shape)) | {k: n for x, own in operands for k, n in zip(own, x.shape)}

    def sparse_dims(own: Labels) -> frozenset[int]:
        return frozenset(labels.index(k) for k in own if k in labels and k not in features)

    # With nothing sparse left, a plain sum over the entries is more exact than a scatter.
    one_segment = a.layout.is_packed and not (operands or features)
    by_entry = onto or not (sparse_dims(out) or set(out) - set(features) or one_segment)
    used = [sparse_dims(own) for own in [own for _, own in operands] + [out] * (not by_entry)]
    segments, keyed, keys, plan, groups = access_to(a, tuple(used))
    if keyed and not used:  # A term is needed for the key that leaves entries out.
        operands = [(jnp.ones((), values.dtype), ())]

    def row_dims(dims: frozenset[int]) -> Sequence[int]:
        return sorted(dims) if dims in keyed else segments.dims

    def described(own: Labels) -> tuple[Term, Labels, tuple[int, ...]]:
        """How a dense array is read, the order that its axes need, and its shape then."""
        dims = sparse_dims(own)
        rows = tuple(labels[dim] for dim in row_dims(dims))
        rest = tuple(label for label in own if label not in rows)
        shape = (math.prod(sizes[k] for k in rows), *(sizes[k] for k in rest))
        return Term(keyed.index(dims) if dims in keyed else SEGMENT, rest), rows + rest, shape

    terms = [(values, Term(ENTRY, features))] * weighted
    for x, own in operands:
        term, order, shape = described(own)
        terms.append((aligned(x, own, order).reshape(shape), term))
    if by_entry:
        order = features + out[len(labels) :] if onto else out
        term, shape = Term(ENTRY, order), (slots, *(sizes[k] for k in order))
    else:
        term, order, shape = described(out)
    result = primitive.contract(
        segments.positions,
        keys,
        terms,
        term,
        shape,
        slots=slots,
        loose=segments.loose,
        plan=plan,
        groups=groups,
        exact=segments.exact and not a.frozen,
        from_zero=segments.from_zero,
    )
    if onto:
        return unwalk(result, a.layout, a.capacity)
    if by_entry:
        return result.sum(0, dtype=result.dtype)
    return aligned(result.reshape([sizes[k] for k in order]), order, out)

"""Einsum on integer labels: from any operands to members with distinct labels of one size each."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jsparse.core.arrays import accumulator, is_traced, to_device
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import astype
from jsparse.ops.einsums.chaining import Target, arranged, contract_members, labels_of
from jsparse.ops.einsums.contraction import Labelled, Labels, contract, contract_onto
from jsparse.ops.einsums.fibers import contract_keeping, sparse_labels
from jsparse.ops.einsums.normal_form import label_sizes, normal_form
from jsparse.ops.einsums.sparse_products import UnknownCount
from jsparse.ops.inputs import as_operand, require_sparse, result_dtype
from jsparse.ops.pointwise.mapping import map_arithmetic
from jsparse.ops.pointwise.merging import reformatted
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.storage import SparseArray, convert, layout_of, per_member, without_duplicates
from jsparse.storage.batch import one_by_one
from jsparse.storage.build import dense_result, fold_batch
from jsparse.storage.encodings import target_encoding
from jsparse.storage.layout import Shape
from jsparse.storage.members import with_batch_shape
from jsparse.storage.seal import as_capacity


def labelled_einsum(
    operands: Sequence[tuple[Any, Sequence[int]]],
    out: Sequence[int],
    *,
    name: str,
    mask: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """`einsum` with an integer label for each axis of each operand and of the result."""
    terms = [(as_operand(x, name=name), tuple(labels)) for x, labels in operands]
    out, capacity, sizes = tuple(out), as_capacity(capacity), label_sizes(terms, name)
    if mask is not None:
        mask = _as_mask(mask, tuple(sizes[label] for label in out), name)
        return reformatted(_on_mask(terms, out, mask, name, capacity), format, capacity)
    sparse = _sparse(terms)
    surviving = {label for x in sparse for label in sparse_labels(*x) if label in out}
    if len(surviving) > (format is None):
        return _to_sparse(terms, out, Target(name, sparse[0][0].layout, None, capacity), format)
    arrays, labels = zip(*terms)
    counts = len(sparse) > 2  # A product on the way may need a concrete pattern to count.
    compute = _to_dense if counts or is_traced(*jax.tree.leaves(arrays)) else _compiled_to_dense
    result = compute(arrays, labels, out, Target(name, None, None, capacity))
    return dense_result(result, name, format, capacity, arrays)


def _sparse(terms: Sequence[Labelled]) -> list[Labelled]:
    return [x for x in terms if isinstance(x[0], SparseArray)]


def _dense(terms: Sequence[Labelled]) -> list[Labelled]:
    return [x for x in terms if not isinstance(x[0], SparseArray)]


def _to_dense(arrays: Sequence[Any], labels: Sequence[Labels], out: Labels, target: Target) -> Any:
    dtype = result_dtype(*arrays)
    terms = normal_form(list(zip(arrays, labels)), out, dtype, target.name)
    sparse = _sparse(terms)
    if not sparse:
        result = jnp.einsum(*itertools.chain.from_iterable(terms), out)
    elif len(sparse) == 1:
        result = contract(*sparse[0], _dense(terms), out)
    else:
        result = _over_batch(terms, out, target)
    return result.astype(dtype)


_compiled_to_dense = jax.jit(_to_dense, static_argnums=(1, 2, 3))


def _to_sparse(terms: list[Labelled], out: Labels, target: Target, format: FormatLike) -> Any:
    dtype, capacity = result_dtype(*(x for x, _ in terms)), target.capacity
    terms = normal_form(terms, out, dtype, target.name)
    (a, labels), *others = _sparse(terms)
    if not others and set(labels) <= set(out):
        result, labels = contract_keeping(target.name, a, labels, _dense(terms), out)
        result = astype(arranged(result, labels, out), dtype)
        return result if target.masked else reformatted(result, format, capacity)
    if format is None:
        return astype(_over_batch(terms, out, target), dtype)

    n, sizes = len(_batch_labels(terms, out)), label_sizes(terms, target.name)
    shape = tuple(sizes[label] for label in out)
    sparse = [label for x in _sparse(terms) for label in sparse_labels(*x)]
    features = tuple(dim for dim, label in enumerate(out[n:]) if label not in sparse)
    encoding = target_encoding(format, len(out), n, features)
    encoding.check_tensor(shape, dtype)
    if encoding.n_batch == n and encoding.explicit_val is None:
        target = dataclasses.replace(target, encoding=encoding.member())
        return astype(_over_batch(terms, out, target), dtype)
    if capacity is not None:  # One of our members holds this many of the result's elements.
        entry = layout_of(encoding.member(), shape[encoding.n_batch :]).entry_shape
        room = capacity * math.prod(shape[n : encoding.n_batch] + entry)
        target = dataclasses.replace(target, capacity=room)
    result = astype(_over_batch(terms, out, target), dtype)
    return convert(result, encoding, capacity, name=target.name)


def _as_mask(mask: Any, shape: Shape, name: str) -> SparseArray:
    own = require_sparse(mask, f"{name}: mask").shape
    if len(own) > len(shape) or any(n not in (1, m) for n, m in zip(own[::-1], shape[::-1])):
        raise ValueError(f"{name}: a mask of shape {own} does not fit a result of shape {shape}.")
    return broadcast_to(without_duplicates(mask), shape)


def _on_mask(
    terms: list[Labelled], out: Labels, mask: SparseArray, name: str, capacity: int | None
) -> SparseArray:
    dtype = result_dtype(*(x for x, _ in terms))
    ones = mask._reusing_pattern(jnp.ones(mask.buffer.shape, dtype), mask.layout.for_new_values)
    if not _sparse(terms):
        dense = _dense(normal_form([(ones, out), *terms], out, dtype, name))
        return astype(contract_onto(ones, out, dense, weighted=False), dtype)
    target = Target(name, mask.layout, None, capacity, masked=True)
    result = _to_sparse([(ones, out), *terms], out, target, None)
    if result.shape == mask.shape and result._shares_pattern(mask):
        return result
    return map_arithmetic(_second, ones, result, name=name)


def _second(x: jax.Array, y: jax.Array) -> jax.Array:
    return y


def _batch_labels(terms: Sequence[Labelled], out: Labels) -> Labels:
    """The result's leading labels that are batch axes of every sparse operand that has them."""
    sparse = _sparse(terms)
    inner = {label for x, labels in sparse for label in labels[x.n_batch :]}
    return tuple(itertools.takewhile((set(labels_of(sparse)) - inner).__contains__, out))


def _over_batch(terms: Sequence[Labelled], out: Labels, target: Target) -> Any:
    """`contract_members` for each member. An operand that lacks a batch axis is not copied."""
    batch, sizes = _batch_labels(terms, out), label_sizes(terms, target.name)
    arrays, rests = zip(*(_batch_first(x, labels, batch) for x, labels in terms))
    if len(_sparse(terms)) > 1:
        arrays = tuple(
            astype(x, accumulator(x.dtype)) if isinstance(x, SparseArray) else x for x in arrays
        )

    def member(*arrays: Any, target: Target = target) -> Any:
        return contract_members(list(zip(arrays, rests)), out[len(batch) :], target)

    try:
        return per_member(member, *arrays, n_batch=len(batch))
    except UnknownCount:
        if not batch or any(is_traced(*x.pattern.buffers()) for x, _ in _sparse(terms)):
            raise
    shape = tuple(sizes[label] for label in batch)
    if math.prod(shape):
        return to_device(one_by_one(member, arrays, shape))
    empty = functools.partial(member, target=dataclasses.replace(target, capacity=0))
    return per_member(empty, *arrays, n_batch=len(batch))


def _batch_first(x: Any, labels: Labels, batch: Labels) -> tuple[Any, Labels]:
    """`x` as `per_member` takes it, and the labels of a member."""
    own = tuple(label for label in batch if label in labels)
    rest = tuple(label for label in labels if label not in batch)
    shape = tuple(x.shape[labels.index(label)] if label in own else 1 for label in batch)
    if not isinstance(x, SparseArray):
        x = jnp.transpose(x, [labels.index(label) for label in own + rest])
        return x.reshape(shape + x.shape[len(own) :]), rest
    x = fold_batch(arranged(x, labels, own + rest), len(own))
    return with_batch_shape(x, shape if own else ()), rest

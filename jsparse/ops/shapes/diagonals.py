"""Matrices from their diagonals, and diagonals from arrays."""

import dataclasses
import math
import operator
from typing import Any

import numpy as np

from jsparse.core.arrays import Array, arange, cast, index_dtype, namespace, to_host
from jsparse.core.placement import placed, placed_from_host
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import astype, todense
from jsparse.ops.inputs import as_axes, as_shape, as_values, require_sparse, result_dtype
from jsparse.ops.shapes.concatenate import joined
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.storage import Entries, SparseArray, coo_encoding, walk_all
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.build import rebuild
from jsparse.storage.dense import stored_whole
from jsparse.storage.entries import at_most, permuted
from jsparse.storage.lookup import element_at
from jsparse.storage.marks import inheriting


@placed_from_host
def diags(
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: FormatLike = None,
    dtype: Any = None,
    *,
    capacity: int | None = None,
) -> SparseArray:
    """A matrix from its diagonals, as in SciPy. Zeros in a dense diagonal are stored.

    Args:
        diagonals: One diagonal for each offset: a vector, dense or sparse, of exactly that
            diagonal's length, or one value for all of it. Leading axes give a batch.
        offsets: A static integer or a sequence of them; positive ones lie above the main diagonal.
        shape: By default the square that the first diagonal fills.
        format: By default CSR.
        dtype: The dtype of the values.
        capacity: The slots of the result.

    Example:
        >>> print(js.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(3, 3)).todense())
        [[ 2. -1.  0.]
         [-1.  2. -1.]
         [ 0. -1.  2.]]
    """
    name, several = "diags", np.iterable(offsets)
    try:
        ks = [operator.index(k) for k in (offsets if several else [offsets])]
    except TypeError:
        raise ValueError(f"{name}: offsets takes static integers, but is {offsets!r}.") from None
    given = [
        x if isinstance(x, SparseArray) else to_host(as_values(x, dtype, name=name))
        for x in (diagonals if several else [diagonals])
    ]
    if len(given) != len(ks) or not ks:
        raise ValueError(
            f"{name} needs one diagonal for each offset, and at least one, but got {len(given)} "
            f"for the offsets {ks}."
        )
    if shape is None:
        if not given[0].ndim:
            raise ValueError(f"{name}: a scalar diagonal does not give the size. Pass shape=.")
        shape = (given[0].shape[-1] + abs(ks[0]),) * 2
    if len(shape := as_shape(shape, name=name)) != 2:
        raise ValueError(f"{name}: shape must be that of one matrix, but is {shape}.")
    index_dtype(*shape)
    batch = np.broadcast_shapes(*(x.shape[:-1] for x in given))
    dtype = result_dtype(*{x.dtype for x in given}) if dtype is None else dtype
    vectors = []
    for x, k in zip(given, ks):
        length = min(shape[0] + min(k, 0), shape[1] - max(k, 0))
        if length < 0:
            raise ValueError(f"{name}: the offset {k} lies outside a matrix of shape {shape}.")
        if x.shape[-1:] not in ((), (1,), (length,)):
            raise ValueError(
                f"{name}: diagonal {k} of a matrix of shape {shape} has {length} elements, but "
                f"{x.shape[-1]} were given."
            )
        vectors.append(astype(_vectors(x, (*batch, length)), dtype))

    def make(*vectors: SparseArray) -> Entries:
        parts = [
            e.moved(e.coords * 2, e.sorted_by and (0, 1), shape=e.shape * 2)
            for e in map(walk_all, vectors)
        ]
        entries = joined(parts, [(max(-k, 0), max(k, 0)) for k in ks], shape)
        distinct = len(set(ks)) == len(ks) and all(part.distinct for part in parts)
        return dataclasses.replace(entries, distinct=distinct)

    return rebuild(name, make, *vectors, format=format or "csr", capacity=capacity)


def _vectors(x: Any, shape: tuple[int, ...]) -> SparseArray:
    """`x` broadcast to a batch of sparse vectors."""
    n = len(shape) - 1
    if not isinstance(x, SparseArray):
        return stored_whole(namespace(x).broadcast_to(x, shape), n)
    x = broadcast_to(x, shape)
    return x if x.n_batch == n else x.asformat(coo_encoding(1).batched(n))


def _looked_up(a: SparseArray, offset: int, length: int) -> Array:
    steps = cast(arange(length, *map(to_host, a.pattern.buffers())), index_dtype(*a.shape))
    return element_at(a, [steps + max(-offset, 0), steps + max(offset, 0)])


@placed
def diagonal(
    a: SparseArray,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """The elements `a[i, i + offset]` along two axes, as a new last axis.

    As for a reduction, the result is dense when it has one sparse axis at most, not counting batch
    and feature axes, unless `format` is given. For a batch of matrices, pass `axis1=-2, axis2=-1`.

    Example:
        >>> print(js.diagonal(js.asarray(np.array([[1.0, 2.0], [0.0, 0.0]]))))
        [1. 0.]
    """
    ndim, offset = require_sparse(a, "diagonal").ndim, operator.index(offset)
    if ndim < 2:
        raise ValueError(f"diagonal needs at least two axes, but the shape is {a.shape}.")
    axes = as_axes((axis1, axis2), ndim)
    rows, columns = (a.shape[axis] for axis in axes)
    offset = max(min(offset, columns), -rows)
    length, n = min(rows + min(offset, 0), columns - max(offset, 0)), min(a.n_batch, *axes)
    rest = [axis - n for axis in range(n, ndim) if axis not in axes]
    sparse = {axis for axis in range(a.n_batch, ndim) if axis - a.n_batch not in a.layout.features}
    is_dense = format is None and len(sparse - set(axes)) + bool(sparse & set(axes)) <= 1

    layout, elements = a.layout, math.prod(a.buffer.shape[a.n_batch :])
    is_matrix = is_dense and set(axes) == sparse and not layout.features
    steps = length if layout.lead else 32 * length  # Without rows to go to, a search is long.
    if is_matrix and layout.is_searchable and layout.distinct and 0 < steps <= elements:
        offset = offset if axes[0] < axes[1] else -offset
        return map_to_arrays(
            inheriting(lambda x: _looked_up(x, offset, length), values=True), a, inherit=False
        )

    def make(a: SparseArray) -> Entries:
        dims = [axis - n for axis in axes]
        entries = permuted(walk_all(a).explode(dims), (*rest, *dims))
        *others, i, j = entries.coords
        entries = entries.keep(j - i == offset)
        # On a diagonal, either coordinate gives the order of both.
        known = dict.fromkeys(min(dim, len(rest)) for dim in entries.sorted_by)
        shape, coords = (*entries.shape[:-2], length), (*others, i if offset > 0 else j)
        entries = entries.moved(coords, known, shape=shape)
        places = math.prod(size for size, c in zip(shape, coords) if c is not None)
        return at_most(entries, places) if entries.distinct else entries

    result = rebuild("diagonal", make, a, n_batch=n, format=format, capacity=capacity)
    return todense(result) if is_dense else result

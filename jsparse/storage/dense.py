"""Dense arrays as sparse ones: with every element stored, or only those that are not zero."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    index_dtype,
    is_traced,
    namespace,
    on_host,
    take,
    to_host,
    unravel,
)
from jsparse.encoding import Encoding
from jsparse.primitives.guard import Faults
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.blocks import from_grid
from jsparse.storage.encodings import coo_encoding
from jsparse.storage.entries import Entries
from jsparse.storage.layout import Layout, layout_of, new_layout
from jsparse.storage.pack import pack
from jsparse.storage.pattern import FrozenPattern, Pattern


def stored_whole(x: Array, n_batch: int = 0, features: tuple[int, ...] = ()) -> SparseArray:
    """A dense array with every element stored: CSR, for a matrix. `features` are a member's."""
    x, shape = to_host(x), x.shape[n_batch:]
    lead = len(shape) - len(features) - 1
    layout = layout_of(coo_encoding(len(shape), features, lead=lead), shape)
    rows, width, above = layout.segments, layout.sizes[lead], (None,) * lead
    pattern = Pattern(
        (*above, np.arange(rows + 1, dtype=index_dtype(rows * width)) * width),
        (*above, np.tile(arange(width), rows)),
    )
    x = x.transpose(*range(n_batch), *(n_batch + level.dim for level in layout.levels))
    values = x.reshape(*x.shape[:n_batch], rows * width, *layout.entry_shape)
    return SparseArray(layout, FrozenPattern(pattern) if n_batch else pattern, values)


def from_dense(x: Array, encoding: Encoding, capacity: int | None = None) -> SparseArray:
    """The non-zero entries of a dense array, under an encoding of its rank."""
    encoding.check_tensor(x.shape, x.dtype)
    batch = x.shape[: encoding.n_batch]
    layout = new_layout(encoding.member(), x.shape[encoding.n_batch :])
    if capacity is None and not layout.has_fixed_capacity and is_traced(x):
        nonzero = x != 0  # Under grad alone, this is concrete.
        if is_traced(nonzero):
            raise ValueError(
                "asarray: how many entries a traced dense array has is not known while tracing. "
                "Pass capacity=, or convert outside jit and vmap."
            )
    if capacity is None and batch and not layout.has_fixed_capacity and not on_host(to_host(x)):
        counts = (
            jax.vmap(lambda m: _nonzero(by_level(m, layout), layout).sum())(
                x.reshape(-1, *layout.shape)
            )
            if x.size
            else jnp.zeros(0, int)
        )
        capacity = int(counts.max(initial=0))
    return map_to_arrays(
        lambda m: _member_from_dense(to_host(m), layout, capacity), x, batch, capacity
    )


def by_level(x: Array, layout: Layout) -> Array:
    """`[every possible entry, *entry_shape]`, the entries in level order."""
    xp, blocks, rank = namespace(x), layout.blocks, x.ndim
    if layout.overhang:
        x = xp.pad(x, [(0, -n % blocks.get(dim, 1)) for dim, n in enumerate(x.shape)])
    cut = [(n // blocks.get(dim, 1), blocks.get(dim, 1)) for dim, n in enumerate(x.shape)]
    axes = [2 * level.dim + bool(level.mod) for level in layout.levels]
    axes += [axis for axis in range(2 * rank) if axis not in axes]
    x = x.reshape([n for pair in cut for n in pair]).transpose(axes)
    return x.reshape(math.prod(layout.sizes[: layout.split]), *layout.entry_shape)


def _nonzero(candidates: Array, layout: Layout) -> Array:
    return to_host((candidates != 0).any(axis=tuple(range(1, candidates.ndim))))


def _member_from_dense(x: Array, layout: Layout, capacity: int | None) -> SparseArray:
    values, grid = by_level(x, layout), layout.grid
    index_dtype(len(values))
    mask = _nonzero(values, layout) if any(t.has_coordinates for t in layout.types) else None
    if mask is not None and on_host(mask):
        index, mask = np.flatnonzero(mask).astype(index_dtype(len(values))), None
        values = take(values, index)
    else:
        index = arange(len(values), x)
    dims = [level.dim for level in grid.levels]
    found = dict(zip(dims, unravel(index, layout.sizes[: layout.split])))
    entries = Entries(
        grid.shape,
        tuple(found.get(dim) for dim in range(len(dims))),
        values.transpose(0, *(1 + np.argsort(dims[layout.split :])).tolist()),
        mask,
        sorted_by=tuple(dims[: layout.split]),
        distinct=True,
    )
    return from_grid(pack(entries, grid.encoding, capacity, faults=Faults("asarray")), layout)

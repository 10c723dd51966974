"""What an array holds and where: counts, entries and slots."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import Array, cast, index_dtype, namespace, on_host, where
from jsparse.core.placement import placed, placed_from_host
from jsparse.ops.inputs import as_indices
from jsparse.storage import SparseArray, per_member, spread
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.lookup import locate_in_member


@placed_from_host
def count_entries(a: SparseArray) -> jax.Array:
    """See `SparseArray.nse`."""

    def member(a: SparseArray) -> Array:
        levels = [lv for lv in a.pattern.open(a.layout) if not lv.is_branchless]
        mask = spread(a)[2] if a.layout.is_view else None
        count = mask.sum() if mask is not None else levels[-1].count() if levels else 1
        return namespace(count).asarray(count, index_dtype(a.capacity))

    return map_to_arrays(member, a, inherit=False)


@placed_from_host
def entries(a: SparseArray) -> tuple[tuple[jax.Array, ...], jax.Array, jax.Array]:
    """See `SparseArray.entries`."""

    def member(a: SparseArray) -> tuple[tuple[Array, ...], Array, Array]:
        coords, values, mask = spread(a)
        if mask is None:
            return tuple(coords), values, np.ones(values.shape[:1] + (1,) * (values.ndim - 1), bool)
        features = a.layout.features
        safe = (c if dim in features else where(mask, c) for dim, c in enumerate(coords))
        return tuple(safe), where(mask, values), mask

    return map_to_arrays(member, a)


@placed
def locate(a: SparseArray, coords: Sequence[Any]) -> tuple[jax.Array, jax.Array]:
    """See `SparseArray.locate`. For a batch, coordinates `[Q]` are looked up in every member."""
    layout, n_batch = a.layout, a.n_batch
    dims = [dim for dim in range(len(layout.shape)) if dim not in layout.features]
    arrays = [as_indices(c, name="locate: coordinates") for c in coords]
    if len(arrays) == len(layout.shape):
        dims = list(range(len(arrays)))
    if len(arrays) != len(dims):
        raise ValueError(
            f"locate needs a coordinate array for each of the {len(dims)} sparse axes after the "
            f"batch axes, but got {len(arrays)}."
        )
    arrays = [_narrowed(c, layout.shape[dim]) for c, dim in zip(arrays, dims)]
    arrays = list(namespace(*arrays).broadcast_arrays(*arrays))
    if arrays[0].ndim <= 1:
        arrays = [c.reshape((1,) * n_batch + c.shape) for c in arrays]
    elif arrays[0].ndim < n_batch:
        raise ValueError(f"locate: coordinates of shape {arrays[0].shape} lack a batch axis.")

    def member(a: SparseArray, arrays: list[Array]) -> tuple[Array, Array]:
        given = dict(zip(dims, arrays))
        slot, found = locate_in_member(a, [given.get(dim) for dim in range(len(layout.shape))])
        for dim in given.keys() & set(layout.features):
            found = found & (given[dim] >= 0) & (given[dim] < layout.shape[dim])
        return where(found, slot, a.capacity), found

    return per_member(member, a, arrays, inherit=False)


def _narrowed(coordinate: Array, size: int) -> Array:
    """Host integers at JAX's width; those out of range stay so."""
    if not on_host(coordinate):
        return coordinate
    return np.where(
        (coordinate >= 0) & (coordinate < size), cast(coordinate, index_dtype(size)), -1
    )

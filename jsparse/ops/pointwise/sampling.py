"""Reading another array, dense or sparse, at the entries of a pattern."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array
from jsparse.primitives.contraction.primitive import take_often
from jsparse.storage import Layout, SparseArray, convert, coo_encoding, without_duplicates
from jsparse.storage.lookup import element_at


def align(x: Any, a: SparseArray, name: str) -> Any:
    """`x` made ready for `per_member` beside `a`, to whose shape it must broadcast.

    A dense `x` may differ in the features, or have more axes at the end, which are features.
    """
    given = getattr(x, "shape", ())
    if not isinstance(x, SparseArray):
        if not np.ndim(x):
            return x
        x = x.reshape((1,) * (a.ndim - x.ndim) + x.shape)
    free = {a.n_batch + dim for dim in a.layout.features}
    shape = (1,) * (a.ndim - x.ndim) + x.shape
    too_many = isinstance(x, SparseArray) and x.ndim > a.ndim
    if too_many or any(
        n not in (1, size) and axis not in free
        for axis, (n, size) in enumerate(zip(shape, a.shape))
    ):
        raise ValueError(
            f"{name}: shape {given} does not broadcast to the sparse shape {a.shape}. For one item "
            "for each entry, pass a.with_values(items); for one for each row, items[:, None]."
        )
    if not isinstance(x, SparseArray):
        return x
    n_batch = max(x.ndim - len(a.layout.shape), 0)
    if x.n_batch != n_batch:
        x = convert(x, coo_encoding(x.ndim - n_batch).batched(n_batch), name=name)
    return without_duplicates(x) if not x.layout.distinct else x


def sample(x: Any, layout: Layout, coords: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """One aligned member's elements at coordinates from `spread`, shaped like values of `shape`."""
    if isinstance(x, SparseArray):
        return jnp.broadcast_to(
            element_at(x, coords[len(coords) - x.ndim :], broadcast=True), shape
        )
    rank, inner = len(layout.shape), layout.levels[layout.split :]
    dims = [dim for dim in range(rank) if dim not in layout.features]
    is_block = [True] + [level.dim not in layout.features for level in inner]
    outer = tuple(n for n, block in zip(shape, is_block) if block)
    x = jnp.transpose(x, (*dims, *layout.features, *range(rank, x.ndim)))
    index = tuple(
        coords[dim].reshape([n for n, block in zip(coords[dim].shape, is_block) if block])
        if size > 1
        else 0
        for dim, size in zip(dims, x.shape)
    )
    widths = x.shape[len(dims) :]
    read = [(c, n) for c, n in zip(index, x.shape) if n > 1]
    if x.size and len(read) == 1:  # Many entries read each item, as those of a row do a vector's.
        x = take_often(x.reshape(read[0][1], *widths), read[0][0])
    elif x.size:
        x = x.at[index].get(mode="clip", wrap_negative_indices=False)
    else:
        x = jnp.zeros(widths, x.dtype)
    own = [n for n, block in zip(shape, is_block) if not block] + [1] * len(widths)
    x = jnp.broadcast_to(x, outer + tuple(full if n == 1 else n for n, full in zip(widths, own)))
    places = sorted(range(len(shape)), key=lambda axis: not is_block[axis])
    return jnp.transpose(x, (*np.argsort(places).tolist(), *range(len(shape), x.ndim)))

"""Reading another array, dense or sparse, at the entries of a pattern."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse.primitives.arrays import Array, namespace, to_host, where
from jsparse.primitives.contraction.primitive import take_often
from jsparse.storage import Layout, SparseArray, convert, without_duplicates
from jsparse.storage.convert import coo_encoding
from jsparse.storage.entries import visible_values
from jsparse.storage.lookup import locate_in_member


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


def element_at(a: SparseArray, coords: Sequence[Array], *, broadcast: bool = False) -> Array:
    """The elements of one member without duplicates at coordinates that broadcast together.

    Out of range or not stored gives 0. With `broadcast`, an axis of size 1 takes any coordinate.
    """
    layout = a.layout
    coords = [c * 0 if broadcast and n == 1 else c for c, n in zip(coords, layout.shape)]
    sparse = [dim for dim in range(len(coords)) if dim not in layout.features]
    together = dict(zip(sparse, namespace(*coords).broadcast_arrays(*(coords[d] for d in sparse))))
    slot, found = locate_in_member(a, [to_host(together.get(dim)) for dim in range(len(coords))])
    values = visible_values(a)
    if not layout.entry_shape:
        return where(found, take_often(values, slot))
    inner = [
        coords[lv.dim] % lv.mod if lv.mod else coords[lv.dim] // (lv.floordiv or 1)
        for lv in layout.levels[layout.split :]
    ]
    xp = namespace(values, slot, *inner)
    if not values.size:
        return xp.zeros(np.broadcast_shapes(*(c.shape for c in coords)), values.dtype)
    index = tuple(c.clip(0, n - 1) for c, n in zip((slot, *inner), values.shape))
    return xp.where(found, xp.asarray(values)[index], np.zeros((), values.dtype))

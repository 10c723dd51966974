"""Arrays with entries at random places."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    changes,
    index_dtype,
    ravel,
    scatter,
    unravel,
)
from jsparse.core.jaxprs import Snapshot
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike, resolve_format
from jsparse.ops.inputs import as_shape
from jsparse.ops.patterns.pruning import top_k
from jsparse.primitives.guard import Faults
from jsparse.primitives.sort import order
from jsparse.storage import Entries, Layout, SparseArray, pack
from jsparse.storage.blocks import off_grid, same_blocks
from jsparse.storage.entries import at_most
from jsparse.storage.layout import Shape, new_layout
from jsparse.storage.seal import as_capacity, check_capacity

Generator = Callable[[jax.Array, Shape, Any], jax.Array]


@placed
def random(
    key: jax.Array,
    shape: Any,
    nse: int,
    dtype: Any = float,
    *,
    generator: Generator | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
    n_batch: int | None = None,
    n_dense: int | None = None,
) -> SparseArray:
    """An array with exactly `nse` entries at distinct places, every choice equally likely.

    Time and memory follow `nse`, however large the shape.

    Args:
        key: A JAX random key.
        shape: The shape, batch and feature axes included.
        nse: The static count of entries in each batch member. In a blocked format it counts
            blocks. In an n:m format it must be the number of slots.
        dtype: The dtype of the values.
        generator: Draws the values, given `(key, shape, dtype)`, as `jax.random.normal` does. By
            default they are uniform on (0, 1], integers on 1 to 100, and booleans true.
        format: By default CSR for a matrix and COO otherwise.
        capacity: The slots of each member, by default `nse`.
        n_batch: How many leading axes are batch levels.
        n_dense: How many trailing axes are features.

    Example:
        >>> print(js.random(jax.random.key(0), (10**6, 10**9), 5, format="coo").nse)
        5
    """
    if isinstance(key, int | np.integer):
        raise ValueError(f"random needs a JAX key first, but got {key}. Pass jax.random.key(seed).")
    shape, dtype = as_shape(shape, name="random"), jax.dtypes.canonicalize_dtype(dtype)
    encoding = resolve_format(format, len(shape), n_batch=n_batch, n_dense=n_dense)
    encoding.check_tensor(shape, dtype)
    batch = shape[: encoding.n_batch]
    layout = new_layout(encoding.member(), shape[encoding.n_batch :])
    if not isinstance(nse, int | np.integer) or nse < 0:
        raise ValueError(
            f"random: nse must be a static count of entries, 0 or more, but is {nse!r}. For a "
            "density, multiply it by the size and round."
        )
    if (capacity := as_capacity(capacity)) is not None:
        check_capacity(Faults("random"), np.int64(nse), capacity)
    grid, generator = _grid(layout), generator or _uniform
    values = (int(nse), *(grid.shape[dim] for dim in sorted(grid.features)))
    draw = Snapshot(lambda key: cast(jnp.asarray(generator(key, values, dtype)), dtype), key)
    return _random(key, batch, layout, int(nse), draw, capacity)


def _grid(layout: Layout) -> Layout:
    """The layout whose entries are drawn: that of whole blocks, if they are dense."""
    return layout.grid if same_blocks(layout, layout) else layout


@functools.partial(jax.jit, static_argnums=range(1, 6))
def _random(
    key: jax.Array,
    batch: Shape,
    layout: Layout,
    nse: int,
    draw: Snapshot,
    capacity: int | None,
) -> SparseArray:
    if batch:
        options = (batch[1:], layout, nse, draw, capacity)
        return jax.vmap(lambda key: _random(key, *options))(jax.random.split(key, batch[0]))
    for_places, for_values = jax.random.split(key)
    if layout.grouped:
        return _structured(for_places, draw(for_values), layout, nse, capacity)
    grid = _grid(layout)
    dims = list(dict.fromkeys(lv.dim for lv in grid.levels if lv.dim not in grid.features))
    sizes = tuple(grid.shape[dim] for dim in dims)
    if nse > math.prod(sizes):
        raise ValueError(
            f"random: nse={nse:,} is more than the {math.prod(sizes):,} entries that a member of "
            f"shape {layout.shape} can have in this format."
        )
    coords = dict(zip(dims, distinct_places(for_places, sizes, nse)))
    entries = Entries(
        grid.shape,
        tuple(map(coords.get, range(len(grid.shape)))),
        draw(for_values),
        sorted_by=tuple(dims),
        distinct=True,
    )
    result = pack(entries, grid.encoding, capacity, faults=Faults("random"))
    return result if grid is layout else off_grid(result, layout, layout.shape)


def _structured(
    for_places: jax.Array, values: jax.Array, layout: Layout, nse: int, capacity: int | None
) -> SparseArray:
    """Every group is full, so a score for each element costs only `m / n` times the result."""
    assert layout.grouped
    scores = jax.random.uniform(for_places, layout.shape)
    encoding = layout.for_new_values.encoding
    chosen = top_k(scores, format=encoding, axis=layout.grouped.dim, capacity=capacity)
    if nse != chosen.capacity:
        raise ValueError(
            f"random: a member of shape {layout.shape} always has {chosen.capacity:,} entries in "
            f"this format, but nse={nse:,}. Pass nse={chosen.capacity}."
        )
    return chosen._reusing_pattern(values)


def _uniform(key: jax.Array, shape: Shape, dtype: Any) -> jax.Array:
    if jnp.issubdtype(dtype, jnp.bool):
        return jnp.ones(shape, bool)
    if jnp.issubdtype(dtype, jnp.integer):
        return jax.random.randint(key, shape, 1, 101, dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return lax.complex(*_uniform(key, (2, *shape), jnp.finfo(dtype).dtype))
    return 1 - jax.random.uniform(key, shape, dtype)


def distinct_places(key: jax.Array, sizes: Shape, count: int) -> list[Array]:
    """The coordinates of `count` distinct places, drawn uniformly, in row-major order."""
    total = math.prod(sizes)
    if not count:
        return [jnp.zeros(0, index_dtype(size)) for size in sizes]
    if 2 * count > total:  # It is quicker to draw the places that stay empty.
        holes = ravel(distinct_places(key, sizes, total - count), sizes)
        chosen = scatter(total, holes, jnp.zeros(len(holes), bool), fill=True)
        return _packed(unravel(arange(total, chosen), sizes), sizes, chosen, count)
    # The first `count` distinct ones of independent draws are uniform. So many draws fall short
    # less than once in a million times, and are then repeated.
    expected = count if total > 2**64 else -total * math.log1p(-count / total)
    draws = math.ceil(expected + 8 * math.sqrt(count) + 16)
    index = jnp.arange(draws, dtype=index_dtype(draws))

    def attempt(state: tuple) -> tuple:
        key, *keys = jax.random.split(state[0], 1 + len(sizes))
        coords = [
            jax.random.randint(k, (draws,), 0, n, index_dtype(n)) for k, n in zip(keys, sizes)
        ]
        stream = order(jnp.zeros_like(index), coords, index, segments=1, sizes=sizes)
        first = changes(stream.keys, draws)
        rank = jnp.cumsum(scatter(draws, stream.values, first), dtype=index.dtype)
        return key, stream.keys, first & (rank[stream.values] <= count)

    _, coords, chosen = lax.while_loop(lambda s: s[2].sum() < count, attempt, attempt((key,)))
    return _packed(coords, sizes, chosen, count)


def _packed(coords: list[Array], sizes: Shape, chosen: Array, count: int) -> list[Array]:
    entries = Entries(sizes, tuple(coords), jnp.zeros(len(chosen), np.int32), chosen)
    return list(at_most(entries, count).coords)

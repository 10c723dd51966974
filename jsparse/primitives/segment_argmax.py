"""Max and min aggregation: for each row and feature, the entry that wins.

Finding the winners has no derivative; the result's is that of the winners' operands alone.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import (
    INT32_MAX,
    Array,
    arange,
    index_dtype,
    ravel,
    scatter,
    take,
    where,
)
from jsparse.primitives.folding import chunk_size, in_chunks
from jsparse.primitives.marks import any_outside, has_bad_ends, nan_if
from jsparse.primitives.multilinear import Trilinear
from jsparse.primitives.operation import Operation, Results
from jsparse.primitives.positions import expand
from jsparse.primitives.site import Site
from jsparse.primitives.summing import LONG, sum_by_id

Combine = Callable[[Array, Array], Array]
KERNELS: dict[Combine, str] = {jnp.multiply: "multiply", jnp.add: "add"}
VALUES, DENSE, RESULT = range(3)


def winners(
    positions: Array, columns: Array, values: Array, x: Array, combine: Combine, mode: str
) -> Sequence[Array]:
    """The best `combine(values[e], x[columns[e]])` of each row, and the first slot that gives it.

    Both are `[rows, width]`. `mode` is "max" or "min". A NaN wins; an empty row gives 0 and -1.
    A broken pattern makes floating values NaN, and the slots anything.
    """
    operands = (positions, columns, *lax.stop_gradient((jnp.asarray(values), jnp.asarray(x))))
    if combine in KERNELS:
        return winners_op(*operands, combine=combine, mode=mode)
    # Any other function may close over traced arrays, which a primitive's parameter cannot.
    search = functools.partial(_search, *operands, combine, mode)
    return in_chunks(search, len(columns), x.shape[1])


@jax.custom_jvp
def best_product(
    best: Array, positions: Array, slots: Array, columns: Array, values: Array, x: Array
) -> Array:
    """`best`, from `winners` of a product, with its derivative to `values` and `x`."""
    return best


@best_product.defjvp
def _best_product_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    _, *pattern, values, x = primals
    picked = functools.partial(picked_op, *pattern, x_rows=len(x), roles=(VALUES, DENSE, RESULT))
    return best_product(*primals), picked(tangents[-2], x)[0] + picked(values, tangents[-1])[0]


def places_in(x_shape: tuple[int, ...], slots: Array, columns: Array) -> Array:
    """For each winner, its place in `x` flattened."""
    return ravel(
        [take(columns, slots), jnp.broadcast_to(arange(x_shape[1], slots), slots.shape)], x_shape
    )


def worst(dtype: np.dtype, mode: str) -> Any:
    """The identity of "max" or "min"."""
    if dtype == jnp.bool_:
        return mode == "min"
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).max if mode == "min" else jnp.iinfo(dtype).min
    far = np.inf if mode == "min" else -np.inf
    return complex(far, far) if dtype.kind == "c" else far


def _search(
    positions: Array,
    columns: Array,
    values: Array,
    x: Array,
    combine: Combine,
    mode: str,
    chunk: int,
) -> Sequence[Array]:
    """One pass over chunks of entries finds the best values, and a second who has them."""
    slots, shape = len(columns), (len(positions) - 1, x.shape[1])
    broken = has_bad_ends(positions, slots) | any_outside(columns, positions[-1], len(x))
    if not (slots and x.size and shape[0]):
        dtype = jax.eval_shape(combine, values[:0, None], x[:0]).dtype
        return [
            nan_if(broken, jnp.zeros(shape, dtype)),
            jnp.full(shape, -1, jnp.int32),
        ]
    rows = jnp.asarray(expand(positions, slots))

    def candidates(number: Array) -> tuple[Array, Array, Array]:
        number = jnp.asarray(number, index_dtype(slots))
        start = jnp.minimum(number * chunk, slots - chunk)  # Seeing an entry twice is harmless.
        row, column, value = (
            lax.dynamic_slice_in_dim(y, start, chunk) for y in (rows, columns, values)
        )
        found = jnp.broadcast_to(combine(value[:, None], take(x, column)), (chunk, shape[1]))
        return row, (start + arange(chunk, start)).astype(jnp.int32), lax.stop_gradient(found)

    def improve(number: Array, best: Array) -> Array:
        row, _, found = candidates(number)
        return getattr(best.at[row], mode)(found, mode="drop", wrap_negative_indices=False)

    def claim(number: Array, first: Array) -> Array:
        row, slot, found = candidates(number)
        claims = jnp.where((found == take(best, row)) | (found != found), slot[:, None], INT32_MAX)
        return first.at[row].min(claims, mode="drop", wrap_negative_indices=False)

    # Derived from the data, so that under shard_map the loops' carries vary as it does.
    seed, steps = candidates(jnp.int32(0))[2][0], -(-slots // chunk)
    best = lax.fori_loop(
        0, steps, improve, jnp.full_like(seed, worst(seed.dtype, mode), shape=shape)
    )
    first = lax.fori_loop(0, steps, claim, jnp.full_like(best, INT32_MAX, jnp.int32))
    return [
        nan_if(broken, where(first != INT32_MAX, best)),
        where(first != INT32_MAX, first, -1),
    ]


class _Winners(Operation):
    def portable(
        self,
        site: Site,
        positions: Array,
        columns: Array,
        values: Array,
        x: Array,
        *,
        combine: Combine,
        mode: str,
    ) -> Results:
        chunk = chunk_size(site, len(columns), x.shape[1])
        return _search(positions, columns, values, x, combine, mode, chunk)


class _Picked(Trilinear):
    """Over each winner's places in the values, in `x` and in the result."""

    def results(self, *operands: Any, **params: Any) -> Sequence[Any]:
        slots, columns = operands[1:3]
        shapes = (columns.shape, (params["x_rows"], slots.shape[1]), slots.shape)
        return [jax.ShapeDtypeStruct(shapes[params["roles"][2]], operands[-1].dtype)]

    def portable(
        self,
        site: Site,
        positions: Array,
        slots: Array,
        columns: Array,
        *factors: Array,
        x_rows: int,
        roles: tuple[int, ...],
    ) -> Results:
        out = roles[2]
        places = (slots, places_in((x_rows, slots.shape[1]), slots, columns))
        a, b = (
            x if role == RESULT else take(x.reshape(-1), places[role])
            for x, role in zip(factors, roles[:2])
        )
        (result,) = self.results(positions, slots, columns, *factors, x_rows=x_rows, roles=roles)
        broken = has_bad_ends(positions, len(columns))
        if out == RESULT:
            return [nan_if(broken, where(slots >= 0, a * b))]
        ids, terms = where(slots >= 0, places[out], -1).reshape(-1), (a * b).reshape(-1)
        if is_long(slots, x_rows, roles):
            sums = sum_by_id(result.size, ids, terms)
        else:
            sums = scatter(result.size, ids, terms, "add")
        return [nan_if(broken, sums.reshape(result.shape))]


def is_long(slots: Any, x_rows: int, roles: tuple[int, ...]) -> bool:
    """Whether the result is `x`'s gradient, and each place sums thousands of winners on average."""
    return roles[2] == DENSE and slots.shape[0] > LONG * x_rows


winners_op = _Winners("winners")
picked_op = _Picked("picked")

"""Max and min aggregation: for each row and feature, the entry that wins.

Finding the winners has no derivative. The result is a function of the winners' operands alone.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse import cpu
from jsparse.primitives.arrays import Array, arange, take, where
from jsparse.primitives.contract_lax import chunk_size
from jsparse.primitives.operation import Operation
from jsparse.primitives.positions import expand

Combine = Callable[[Array, Array], Array]
KERNELS = {jnp.multiply: "multiply", jnp.add: "add"}
NONE = np.iinfo(np.int32).max


def winners(
    positions: Array, columns: Array, values: Array, x: Array, combine: Combine, mode: str
) -> Array:
    """`[rows, width]`: the first slot `e` of the row with the best `combine(values[e], x[columns[e]])`.

    `mode` is "max" or "min". A NaN wins, and an empty row gives -1.
    """
    operands = (positions, columns, *lax.stop_gradient((jnp.asarray(values), jnp.asarray(x))))
    if combine in KERNELS:
        return _winners(*operands, combine=combine, mode=mode)[0]
    # Any other function may close over traced arrays, which a primitive's parameter cannot.
    return _winners.portable(
        cpu.Site(jax.default_backend() == "cpu"), *operands, combine=combine, mode=mode
    )[0]


def worst(dtype: np.dtype, mode: str) -> Any:
    """The identity of "max" or "min"."""
    if dtype == jnp.bool_:
        return mode == "min"
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.iinfo(dtype).max if mode == "min" else jnp.iinfo(dtype).min
    far = np.inf if mode == "min" else -np.inf
    return complex(far, far) if dtype.kind == "c" else far


class _Winners(Operation):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        """One pass over chunks of entries finds the best values, and a second who has them."""
        (positions, columns, values, x), combine, mode = operands, params["combine"], params["mode"]
        slots, shape = len(columns), (len(positions) - 1, x.shape[1])
        if not (slots and x.size and shape[0]):
            return [jnp.full(shape, -1, jnp.int32)]
        rows, chunk = jnp.asarray(expand(positions, slots)), chunk_size(site, slots, x.shape[1])

        def candidates(number: Array) -> tuple[Array, Array, Array]:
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
            claims = jnp.where((found == take(best, row)) | (found != found), slot[:, None], NONE)
            return first.at[row].min(claims, mode="drop", wrap_negative_indices=False)

        # Derived from the data, so that under shard_map the loops' carries vary as it does.
        seed, steps = candidates(jnp.int32(0))[2][0], -(-slots // chunk)
        best = lax.fori_loop(
            0, steps, improve, jnp.full_like(seed, worst(seed.dtype, mode), shape=shape)
        )
        first = lax.fori_loop(0, steps, claim, jnp.full_like(best, NONE, jnp.int32))
        return [where(first != NONE, first, -1)]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        positions, columns, _, x = operands
        width = x.shape[1]
        tile, tiles = cpu.tiling(width, x.dtype, copies=2)
        kernel = cpu.Kernel(
            "segment.winners",
            **tile,
            combine=KERNELS[params["combine"]],
            maximum=params["mode"] == "max",
        )
        result = jax.ShapeDtypeStruct((len(positions) - 1, width), np.int32)
        parts = site.parts((len(columns) + len(positions)) * (1 + width // 8))
        return cpu.launch(kernel, operands, [result], parts=parts, sizes=[width, tiles])

    def work(self, *operands: Any, **params: Any) -> int:
        _, columns, values, x = operands
        suits = (
            super().work(*operands) and values.dtype == x.dtype and x.dtype in cpu.FLOATS and x.size
        )
        return columns.size * x.shape[1] if suits else 0


_winners = _Winners("winners")

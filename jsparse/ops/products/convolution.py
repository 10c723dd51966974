"""Cross-correlation with a sparse image or a sparse filter."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    accumulator,
    arange,
    both,
    cast,
    index_dtype,
    namespace,
    ravel,
    take,
    to_host,
    unravel,
    where,
)
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import astype, todense
from jsparse.ops.inputs import as_shape, as_values, result_dtype
from jsparse.primitives.summing import add_by_id, add_in_turn, can_drift
from jsparse.storage import Entries, SparseArray, per_member, walk_all
from jsparse.storage.blocks import entry_extents
from jsparse.storage.build import dense_result, fold_batch, rebuild
from jsparse.storage.layout import Shape
from jsparse.storage.marks import failed, inherited


@placed
def conv(
    x: Any, kernel: Any, *, strides: Any = 1, format: FormatLike = None, capacity: int | None = None
) -> Any:
    """Valid cross-correlation: `out[i] = sum(x[i * strides + t] * kernel[t] for t)` over all axes.

    Only stored entries take part. The result is sparse if the image is, with two sparse axes or
    more, and otherwise dense. For other borders, `js.pad` the image first.

    Args:
        x: The image, sparse or dense.
        kernel: The filter, sparse or dense, of the same rank and along no axis larger. Give it the
            size 1 along a batch axis to filter each member alone.
        strides: One step for all axes, or one for each.
        format: Makes the result sparse, in this format.
        capacity: The slots of a sparse result. When traced, by default the image's capacity times
            the outputs that one entry can reach.

    Example:
        >>> print(js.conv(js.eye(3), np.array([[1.0, 0.0], [0.0, 2.0]])).todense())
        [[3. 0.]
         [0. 3.]]
    """
    x, kernel = (
        v if isinstance(v, SparseArray) else as_values(v, name="conv") for v in (x, kernel)
    )
    steps = as_shape(strides if np.iterable(strides) else [strides] * x.ndim, name="conv: strides")
    if len(steps) != x.ndim or 0 in steps:
        raise ValueError(
            f"conv needs {x.ndim} strides of 1 or more, or one for all, but got {strides}."
        )
    if kernel.ndim != x.ndim or not all(0 < k <= n for k, n in zip(kernel.shape, x.shape) if n):
        raise ValueError(
            f"conv: the kernel needs the rank of the image, shape {x.shape}, and along each axis "
            f"from 1 element to as many as the image has, but has shape {kernel.shape}."
        )
    dtype = result_dtype(x, kernel)
    if isinstance(x, SparseArray):
        out = _of_sparse_image(astype(x, dtype), kernel, steps, format, capacity)
        faults = inherited("conv", kernel)
        return failed(out, faults) if isinstance(out, SparseArray) else faults.poison(out)
    if not isinstance(kernel, SparseArray):
        raise ValueError("conv needs a sparse image or kernel. For dense ones, use jax.lax.conv.")
    out = _of_dense_image(cast(x, dtype), astype(kernel, dtype), steps)
    return dense_result(out, "conv", format, capacity, kernel, drop_zeros=True)


def _output_shape(image: Shape, kernel: Shape, steps: Shape) -> Shape:
    return tuple(
        max((n - k) // step + 1, 0) if n else 0 for n, k, step in zip(image, kernel, steps)
    )


@functools.partial(jax.jit, static_argnums=2)
def _of_dense_image(x: Array, kernel: SparseArray, steps: Shape) -> Array:
    """Adds up one shifted copy of the image for each entry of the filter."""
    shape, taps = _output_shape(x.shape, kernel.shape, steps), walk_all(kernel).explode()
    wide = accumulator(x.dtype)
    if not (math.prod(shape) and len(taps.values)):
        return inherited("conv", kernel).poison(jnp.zeros(shape, x.dtype))
    spans = [(n - 1) * step + 1 for n, step in zip(shape, steps)]

    @jax.checkpoint  # The backward pass reads the image again, and keeps no window per tap.
    def term(corner: tuple[Array, ...], weight: Array, stored: Array) -> Array:
        window = lax.slice(lax.dynamic_slice(x, corner, spans), [0] * x.ndim, spans, steps)
        return cast(where(stored, window), wide) * cast(where(stored, weight), wide)

    listed = (taps.coords, taps.values, taps.mask)
    total = add_in_turn(lambda total, tap: total + term(*tap), jnp.zeros(shape, wide), listed)
    return inherited("conv", kernel).poison(cast(total, x.dtype))


def _of_sparse_image(
    x: SparseArray, kernel: Any, steps: Shape, format: FormatLike, capacity: int | None
) -> Any:
    n = next((k for k in range(x.n_batch) if (kernel.shape[k], steps[k]) != (1, 1)), x.n_batch)
    taps, steps, layout = kernel.shape[n:], steps[n:], x.layout
    stored = None
    if isinstance(kernel, SparseArray):
        marked = kernel._reusing_pattern(
            np.ones(kernel.buffer.shape, bool), kernel.layout.for_new_values
        )
        stored, kernel = to_host(todense(marked)).reshape(-1), todense(kernel)
    weights = cast(to_host(kernel), x.dtype).reshape(-1)
    shape = _output_shape(x.shape[n:], taps, steps)
    reach = _Reach(weights, stored, taps, steps, shape)
    if len(layout.shape) - len(layout.features) <= 1 and format is None:
        if n:
            return per_member(reach.summed, fold_batch(x, n), values=True)
        return inherited("conv", x).poison(reach.summed(x))
    bound = None
    if n == x.n_batch and (layout.distinct or layout.has_blocks) and not layout.features:
        touched = (
            ((block + k - 2) // step + block - 1) // block + 1
            for block, k, step in zip(entry_extents(layout), taps, steps)
        )
        bound = min(x.capacity * math.prod(touched), layout.possible_entries(shape))
    out = rebuild("conv", reach.listed, x, n_batch=n, format=format, capacity=capacity, bound=bound)
    return astype(out, x.dtype)


class _Reach:
    """The outputs that an element of the image reaches, numbered back from the last of them."""

    def __init__(self, weights: Array, stored: Array, taps: Shape, steps: Shape, shape: Shape):
        self.weights, self.stored, self.taps, self.steps, self.shape = (
            weights,
            stored,
            taps,
            steps,
            shape,
        )
        self.counts = [min(-(-k // step), n) for k, step, n in zip(taps, steps, shape)]

    def terms(self, entries: Entries, numbers: Array) -> tuple[list[Array], Array, Array]:
        """Coordinates, products and mask, each `[slots, len(numbers)]`."""
        coords, taps = [], []
        mask: Array = None if entries.mask is None else entries.mask[:, None]
        backs = unravel(numbers, self.counts)
        for c, back, k, step, n in zip(entries.coords, backs, self.taps, self.steps, self.shape):
            out = namespace(c).minimum(c // step, n - 1)[:, None] - back[None, :]
            coords.append(out)
            taps.append(c[:, None] - out * step)
            mask = both(mask, (out >= 0) & (taps[-1] < k))
        tap = ravel(taps, self.taps)
        if self.stored is not None:
            mask = mask & take(self.stored, tap)
        values = namespace(entries.values).broadcast_to(entries.values[:, None], mask.shape)
        wide = accumulator(values.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            products = cast(where(mask, values), wide) * cast(
                where(mask, take(self.weights, tap)), wide
            )
        return coords, products, mask

    def listed(self, x: SparseArray) -> Entries:
        """Every product as an entry of the output."""
        entries, count = walk_all(x).explode(), math.prod(self.counts)
        index_dtype(len(entries.values) * count)
        coords, products, mask = self.terms(entries, arange(count, *entries.coords))
        flat = tuple(c.reshape(-1) for c in coords)
        return Entries(self.shape, flat, products.reshape(-1), mask.reshape(-1))

    def summed(self, x: SparseArray) -> Array:
        """The dense output, with no more products at a time than the image has entries."""
        entries = walk_all(x).explode()
        total = jnp.zeros(self.shape, accumulator(x.dtype))
        terms = jax.checkpoint(lambda number: self.terms(entries, number[None]))

        def add(total: Array, number: Array) -> Array:
            coords, products, mask = terms(number)
            if can_drift(total.dtype, len(self.weights)):  # One output may take all the taps.
                ids = where(mask, ravel(coords, self.shape), -1).reshape(-1)
                return add_by_id(total.reshape(-1), ids, products.reshape(-1)).reshape(self.shape)
            at = total.at[tuple(coords)]
            update = at.max if jnp.issubdtype(total.dtype, jnp.bool) else at.add
            return update(products, mode="drop", wrap_negative_indices=False)

        if total.size:
            total = add_in_turn(add, total, jnp.arange(math.prod(self.counts), dtype=np.int32))
        return cast(total, x.dtype)

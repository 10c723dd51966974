"""Array steps that run on NumPy for host data and on `jax.numpy` for anything else.

Structure code is written once over these. On concrete data it then compiles nothing and knows
its counts; on tracers it is data-parallel `jax.lax`. No index can leave an array: gathers clip
and scatters drop.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.placement import to_device as to_device
from jsparse.core.placement import to_host as to_host

Array: TypeAlias = Any  # A NumPy array, a JAX array or a tracer.

INT32_MAX = 2**31 - 1


def on_host(*arrays: Array) -> bool:
    """Whether none of the arrays belongs to JAX."""
    return not any(isinstance(x, jax.Array) for x in arrays)


def is_traced(*arrays: Array) -> bool:
    """Whether any of the arrays has no value yet."""
    return any(isinstance(x, jax.core.Tracer) for x in arrays)


def namespace(*arrays: Array) -> Any:
    """The module to compute with: NumPy if every array is NumPy's, else `jax.numpy`."""
    return np if on_host(*arrays) else jnp


def has_x64() -> bool:
    """Whether JAX has 64-bit types now."""
    return jax.dtypes.canonicalize_dtype(np.int64) == np.int64


def index_dtype(*sizes: int) -> np.dtype:
    """int32, or int64 where one of the sizes needs it."""
    largest = max(sizes, default=0)
    if largest <= INT32_MAX:
        return np.dtype(np.int32)
    if largest >= 2**63:
        raise ValueError(f"a size of {largest:,} is more than 64-bit indices can address.")
    if not has_x64():
        raise ValueError(
            f"a size of {largest:,} needs 64-bit indices, which are off. "
            "Call jax.config.update('jax_enable_x64', True) first."
        )
    return np.dtype(np.int64)


def accumulator(dtype: Any) -> np.dtype:
    """The dtype that sums of `dtype` are kept in: float32 for narrower floats."""
    dtype = np.dtype(dtype)
    narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4
    return np.dtype(np.float32) if narrow else dtype


def cast(x: Array, dtype: Any) -> Array:
    """`x` as `dtype`: the very same array if it already is."""
    return x if x.dtype == dtype else x.astype(dtype)


def arange(size: int, *like: Array) -> Array:
    """`0 .. size - 1` in the namespace of `like`."""
    return namespace(*like).arange(size, dtype=index_dtype(size))


def where(mask: Array, x: Array, other: Array = 0) -> Array:
    """`x` where `mask` holds, else `other`. The mask lies along the leading axes; None is all."""
    if mask is None:
        return x
    if isinstance(other, int | float):
        other = np.array(other, x.dtype)
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
    return namespace(mask, x, other).where(mask, x, other)


def both(a: Array, b: Array) -> Array:
    """The conjunction of two masks, where None is all."""
    return b if a is None else a if b is None else a & b


def in_range(x: Array, size: int) -> Array:
    """Where integers of any dtype lie in `0 .. size - 1`."""
    return (x >= 0) & (x <= min(size - 1, np.iinfo(x.dtype).max)) if size else x != x


def take(x: Array, index: Array) -> Array:
    """`x[index]` along the first axis, with indices clipped. None is all: an index or a mask."""
    if index is None or x is None:
        return x
    xp = namespace(x, index)
    if not x.shape[0]:
        return xp.zeros(np.shape(index) + x.shape[1:], x.dtype)
    if xp is np:  # NumPy clips with a branch, which a sprinkling of -1 would defeat.
        index = np.maximum(index, 0)
    return xp.take(x, index, axis=0, mode="clip")


def scatter(
    size: int | Sequence[int], index: Any, values: Array, mode: str = "set", fill: Any = 0
) -> Array:
    """A new array of `fill` with `values` put at `index` by `mode`: set, add, max or min.

    Several leading axes take a tuple of sizes and one of indices. An index that is negative or
    too large is dropped.
    """
    sizes, indices = (size, tuple(index)) if isinstance(size, Sequence) else ([size], (index,))
    dtype = accumulator(values.dtype) if mode == "add" else values.dtype
    out = namespace(*indices, values).full((*sizes, *values.shape[indices[0].ndim :]), fill, dtype)
    return cast(_update(out, indices, cast(values, dtype), mode), values.dtype)


def add_at(out: Array, index: Array, values: Array) -> Array:
    """`out` with `values` added at `index`, as in `scatter`. A NumPy `out` is changed in place."""
    return _update(out, (index,), values, "add")


def _update(out: Array, indices: tuple[Array, ...], values: Array, mode: str) -> Array:
    if not (out.size and values.size):
        return out
    if not on_host(out, *indices, values):
        mode = "max" if mode == "add" and out.dtype == bool else mode  # Booleans add as `or`.
        update = getattr(jnp.asarray(out).at[indices], mode)
        return update(values, mode="drop", wrap_negative_indices=False)
    keep = np.logical_and.reduce([(i >= 0) & (i < n) for i, n in zip(indices, out.shape)])
    if not keep.all():
        indices, values = tuple(i[keep] for i in indices), values[keep]
    rows = out.reshape(-1, *out.shape[len(indices) :])  # NumPy is fast with one index only.
    index = np.ravel_multi_index(indices, out.shape[: len(indices)]) if indices[1:] else indices
    if mode == "set":
        rows[index] = values
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            {"add": np.add, "max": np.maximum, "min": np.minimum}[mode].at(rows, index, values)
    return out


def fit(x: Array, size: int, fill: Array = 0) -> Array:
    """`x` cut or padded to `size` along its first axis."""
    if size <= len(x):
        return x if size == len(x) else x[:size]
    xp = namespace(x, fill)
    return xp.concatenate([x, xp.full((size - len(x), *x.shape[1:]), fill, x.dtype)])


def changes(keys: Sequence[Array], size: int) -> Array:
    """Marks each place where the tuple of keys differs from the one before, and the first."""
    xp = namespace(*keys)
    differs = xp.zeros(max(size - 1, 0), bool)
    for key in keys:
        differs = differs | (key[1:] != key[:-1])
    return xp.concatenate([xp.ones(min(size, 1), bool), differs])


def ravel(coords: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The row-major offset of coordinates. Only for shapes that some buffer holds densely."""
    dtype = index_dtype(int(np.prod(sizes, dtype=object)))
    flat = cast(coords[0], dtype)
    for coordinate, size in zip(coords[1:], sizes[1:]):
        flat = flat * size + cast(coordinate, dtype)
    return flat


def unravel(flat: Array, sizes: Sequence[int]) -> list[Array]:
    """The inverse of `ravel`, for offsets that are not negative."""
    coords = []
    for size in reversed(sizes[1:]):
        coords.append(flat % max(size, 1))
        flat = flat // max(size, 1)
    return [flat, *reversed(coords)] if sizes else []

"""The array type: a pytree of index buffers and values under a static layout."""

from __future__ import annotations

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import GetAttrKey

from jsparse.core.arrays import Array
from jsparse.core.internals import is_mapped_by_jacfwd
from jsparse.core.placement import placed
from jsparse.encoding import Encoding
from jsparse.storage.flax_moments import mend_nnx_optimizer
from jsparse.storage.layout import Layout, Shape
from jsparse.storage.methods import Methods
from jsparse.storage.pattern import FrozenPattern, Pattern


class SparseArray(Methods):
    """A sparse tensor in any format. Make one with `asarray`, `from_coords` or `assemble`.

    It is a plain pytree. The encoding and shape of one batch member are static; batch levels are
    the leading axes of every leaf, so `vmap`, `scan` and `shard_map` map over them.

    Example:
        >>> a = js.asarray(np.array([[1.0, 0.0, 2.0], [0.0, 3.0, 0.0]]))
        >>> print(a.positions[1], a.coordinates[1], a.values)
        [0 2 3] [0 2 1] [1. 2. 3.]
    """

    __slots__ = ("__weakref__", "_is_sound", "buffer", "frozen", "layout", "pattern")

    def __init__(self, layout: Layout, pattern: Pattern | FrozenPattern, buffer: Array) -> None:
        self.layout = layout
        self.frozen = pattern if isinstance(pattern, FrozenPattern) else None
        self.pattern = pattern.pattern if isinstance(pattern, FrozenPattern) else pattern
        self.buffer = buffer  # The values; for a view, the parent's.
        self._is_sound = False  # Set once a concrete pattern has been found not to be broken.

    def _reusing_pattern(self, buffer: Array, layout: Layout | None = None) -> SparseArray:
        """The very same index buffers with this value buffer, unchecked."""
        return SparseArray(layout or self.layout, self.frozen or self.pattern, buffer)

    def _shares_pattern(self, other: SparseArray, *, any_features: bool = False) -> bool:
        """Whether both are known, without reading the data, to have entries in the same slots.

        With `any_features`, the features may differ in size, unless the arrays are views.
        """
        mine, theirs = self.layout.for_new_values, other.layout.for_new_values
        if mine != theirs and not (
            any_features
            and mine.encoding == theirs.encoding
            and not mine.is_view
            and all(n == theirs.shape[d] or d in mine.features for d, n in enumerate(mine.shape))
        ):
            return False
        if self.frozen or other.frozen:
            return self.frozen == other.frozen
        return all(x is y for x, y in zip(self.pattern.buffers(), other.pattern.buffers()))

    @property
    def n_batch(self) -> int:
        """How many leading axes are batch levels."""
        n = self.buffer.ndim - 1 - len(self.layout.entry_shape)
        if n < 0:
            raise ValueError(
                f"A sparse array of shape {self.layout.shape} was mapped over its slots. vmap, "
                "scan and shard_map map only over batch levels: build a batch with js.stack, or "
                "pass n_batch= to js.asarray; to share one array, give it in_axes=None."
            )
        return int(n)

    @property
    def batch_shape(self) -> Shape:
        """The sizes of the batch levels."""
        return tuple(self.buffer.shape[: self.n_batch])

    @property
    def shape(self) -> Shape:
        """The sizes of all axes, batch axes first."""
        return self.batch_shape + self.layout.shape

    @property
    def ndim(self) -> int:
        """The number of axes, batch axes included."""
        return self.n_batch + len(self.layout.shape)

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the values."""
        return self.buffer.dtype

    @property
    def encoding(self) -> Encoding:
        """The format, batch levels included."""
        return self.layout.encoding.batched(self.n_batch)

    @property
    def capacity(self) -> int:
        """The slots of each batch member."""
        return self.buffer.shape[self.n_batch]

    @property
    def nbytes(self) -> int:
        """The bytes of all buffers. A view counts its parent's."""
        return sum(x.size * x.dtype.itemsize for x in (*self.pattern.buffers(), self.buffer))

    @property
    def values(self) -> jax.Array:
        """The values, of shape `batch_shape + (capacity,) + entry_shape`, padding included."""
        if self.layout.is_view:
            raise ValueError(
                "A view shares its parent's buffers, which hold more than the window. Use "
                "entries() for the values with their mask, or js.compact(view) for a copy."
            )
        return self.buffer

    @property
    def positions(self) -> tuple[jax.Array | None, ...]:
        """The positions of each level, None where a level has none."""
        return self._by_level(_placed_pattern(self).positions)

    @property
    def coordinates(self) -> tuple[jax.Array | None, ...]:
        """The coordinates of each level, None where a level has none."""
        return self._by_level(_placed_pattern(self).coordinates)

    def _device_pattern(self) -> Pattern:
        """The index buffers as JAX arrays with the batch axes, frozen or not."""
        if not self.frozen:
            return self.pattern
        pattern, batch = self.frozen.on_device, self.batch_shape
        return (
            jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape), pattern)
            if batch
            else pattern
        )

    def _by_level(self, buffers: tuple[Array, ...]) -> tuple[Array, ...]:
        return (None,) * self.n_batch + buffers + (None,) * len(self.layout.entry_shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple:
        return SparseArray, (self.layout, self.frozen or self.pattern, self.buffer)

    def block_until_ready(self) -> SparseArray:
        """Waits until every buffer has been computed."""
        return jax.block_until_ready(self)


_placed_pattern = placed(SparseArray._device_pattern)
_KEYS = tuple(map(GetAttrKey, ("positions", "coordinates", "window", "values")))


def _flatten(a: SparseArray) -> tuple[tuple, Any]:
    if a.frozen:
        return (a.buffer,), (a.layout, a.frozen)
    if not a._is_sound and _has_no_indices(a.pattern) and is_mapped_by_jacfwd():
        raise ValueError(  # JAX is about to turn these tangents into index buffers of zeros.
            "jax.jacfwd of a function that returns an unfrozen sparse array would lose its "
            "pattern. Return its .values or todense(), or js.freeze the array that it is made from."
        )
    return (*a.pattern, a.buffer), a.layout


def _has_no_indices(pattern: Pattern) -> bool:
    """Whether it is a tangent's. Leaves, and what holds them, may have become anything."""
    last = pattern.coordinates[-1:] if type(pattern.coordinates) is tuple else ()
    return bool(last) and getattr(last[0], "dtype", None) == jax.dtypes.float0


def _flatten_with_keys(a: SparseArray) -> tuple[list, Any]:
    children, static = _flatten(a)
    if not a.frozen:
        return list(zip(_KEYS, children)), static
    mend_nnx_optimizer()
    # The fingerprint makes a checkpoint of these values refuse to load onto another pattern.
    described = f"{a.layout.for_new_values}{a.frozen.digest}".encode()
    return [(GetAttrKey(f"values_{hashlib.sha256(described).hexdigest()[:16]}"), a.buffer)], static


def _unflatten(static: Any, children: Any) -> SparseArray:
    *pattern, buffer = children
    if isinstance(static, Layout):
        return SparseArray(static, Pattern(*pattern), buffer)
    return SparseArray(static[0], static[1], buffer)


jax.tree_util.register_pytree_with_keys(SparseArray, _flatten_with_keys, _unflatten, _flatten)

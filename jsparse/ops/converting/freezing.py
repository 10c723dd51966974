"""Moving a pattern into the pytree's metadata and back."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import is_traced, to_device, where
from jsparse.core.placement import placed_from_host
from jsparse.ops.converting.conversion import validate
from jsparse.ops.inputs import refuse_foreign
from jsparse.storage import FrozenPattern, Pattern, SparseArray, unview
from jsparse.storage.levels import Compressed
from jsparse.storage.members import members
from jsparse.storage.walk import cleared


@placed_from_host
def freeze(tree: Any) -> Any:
    """Moves the pattern of every sparse array in `tree` into its static metadata.

    The values are then the only leaf, so plain `jax.grad` and optax work. A frozen batch has one
    pattern for all members. A new pattern means a new compilation. Padding is set to 0, since
    an optimiser sees it.

    Example:
        >>> w = js.freeze(js.asarray(np.array([[0.0, 2.0]])))
        >>> print(jax.grad(lambda w: (w @ jnp.array([3.0, 5.0])).sum())(w).values)
        [5.]
    """
    for leaf in jax.tree.leaves(tree):
        refuse_foreign(leaf, "freeze")
    return _map_sparse(_freeze, tree)


@placed_from_host
def unfreeze(tree: Any) -> Any:
    """Makes the index buffers of every frozen array in `tree` leaves again, as for a checkpoint.

    Example:
        >>> len(jax.tree.leaves(js.unfreeze(js.freeze(js.eye(2)))))
        3
    """
    return _map_sparse(_unfreeze, tree)


def _unfreeze(a: SparseArray) -> SparseArray:
    # Buffers of its own: donating the result must not delete those that the frozen pattern keeps.
    copied = a.frozen and not a.n_batch
    pattern = to_device(jax.tree.map(np.array, a.pattern)) if copied else a._device_pattern()
    return SparseArray(a.layout, pattern, a.buffer)


def _map_sparse(function: Callable[[SparseArray], SparseArray], tree: Any) -> Any:
    def is_sparse(x: Any) -> bool:
        return isinstance(x, SparseArray)

    return jax.tree.map(lambda x: function(x) if is_sparse(x) else x, tree, is_leaf=is_sparse)


def _freeze(a: SparseArray) -> SparseArray:
    if a.frozen:
        return cleared(a)
    if is_traced(*a.pattern.buffers()):
        raise ValueError(
            "freeze needs a concrete pattern, but this one is traced. Freeze outside jit and vmap, "
            "or differentiate lambda v: f(a.with_values(v))."
        )
    a = unview(a)
    validate(a)
    on_host = jax.tree.map(np.asarray, a.pattern)
    patterns = {FrozenPattern(_tidy(a, p)) for p in members(on_host, a.batch_shape)}
    if len(patterns) != 1:
        raise ValueError(
            f"freeze: a frozen batch has one pattern for all members, but these have "
            f"{len(patterns)}. Leave the batch unfrozen, and differentiate "
            "lambda v: f(a.with_values(v))."
        )
    return cleared(SparseArray(a.layout, patterns.pop(), a.buffer))


def _tidy(a: SparseArray, pattern: Pattern) -> Pattern:
    """The pattern with plain padding, so that only its entries decide what it equals."""
    levels = pattern.open(a.layout)
    return Pattern(
        tuple(
            lv.segments.astype(lv.positions.dtype) if isinstance(lv, Compressed) else None
            for lv in levels
        ),
        tuple(
            None if lv.coordinates is None else where(lv.reach.mask, lv.coordinates)
            for lv in levels
        ),
    )

"""An array's entries as NumPy arrays, for code that leaves JAX."""

import jax
import numpy as np

from jsparse.core.arrays import is_traced
from jsparse.ops.inputs import require_sparse
from jsparse.storage import SparseArray, walk_all


def checked_on_host(a: SparseArray, name: str) -> SparseArray:
    """`a` with NumPy buffers, which may be read-only views, if it is concrete and valid."""
    if is_traced(*jax.tree.leaves(require_sparse(a, name))):
        raise ValueError(
            f"{name} needs a concrete array, but this one is traced. Call it outside jit, vmap "
            "and grad."
        )
    a = jax.tree.map(np.asarray, a)
    try:
        a.validate()
    except ValueError as error:
        raise ValueError(f"{name}: the array is not valid. {error}") from None
    return a


def stored_elements(a: SparseArray) -> tuple[list[np.ndarray], np.ndarray]:
    """Copies of the coordinates, on every axis, and the values of all stored elements."""
    entries = walk_all(a).explode()
    kept = slice(None) if entries.mask is None else np.asarray(entries.mask)
    *coords, values = (np.array(np.asarray(x)[kept]) for x in (*entries.coords, entries.values))
    return coords, values

"""The mark that a failed check leaves where it cannot raise, and how later results inherit it.

The mark is a first position with all bits set, in the outermost level that has positions; in a
format without any, it is the first coordinate. NaN values alone would not do: an operation may
drop them, or ask for just the entries that were lost.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.primitives.arrays import Array, is_traced, to_host
from jsparse.primitives.guard import Faults
from jsparse.primitives.marks import spoiled
from jsparse.storage.array import SparseArray


def spoil(a: SparseArray, faults: Faults) -> SparseArray:
    """One member with NaN values and the mark, if a check failed. A frozen one takes no mark."""
    if faults.flag is None:
        return a
    values, (field, k) = spoiled(faults.flag, to_host(a.buffer), is_index=False), _place(a)
    if k is None:
        return a.reusing_pattern(values)
    buffers = list(getattr(a.pattern, field))
    buffers[k] = spoiled(faults.flag, to_host(buffers[k]), is_index=True)
    return SparseArray(a.layout, a.pattern._replace(**{field: tuple(buffers)}), values)


def inherited(name: str, *operands: Any) -> Faults:
    """Checks for a new result, which have failed already if any member of an operand is marked."""
    faults = Faults(name)
    for a in filter(_is_sparse, jax.tree.leaves(operands, is_leaf=_is_sparse)):
        marked = _is_marked(a)
        if is_traced(marked) or marked:
            faults.flag = marked if faults.flag is None else faults.flag | marked
    return faults


def inheriting(function: Callable[..., Any], *, values: bool = False) -> Callable[..., Any]:
    """A function of members whose results are spoiled if an operand is marked.

    Dense integers and booleans are taken for counts, slots and masks, unless they are `values`.
    """

    def wrapped(*operands: Any) -> Any:
        result, faults = function(*operands), inherited("", operands)
        if faults.flag is None:
            return result
        given = [x for x in jax.tree.leaves(operands, is_leaf=_is_sparse) if _is_sparse(x)]

        def heir(x: Any) -> Any:
            if not _is_sparse(x):
                inexact = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
                return faults.poison(x) if values or inexact else x
            # A traced mark would end the sharing of buffers, or make a concrete pattern traced.
            kept = not is_traced(*x.pattern.buffers()) or any(map(x.shares_pattern, given))
            if x.n_batch or (kept and is_traced(faults.flag)):
                return x.reusing_pattern(faults.poison(x.buffer))
            return spoil(x, faults)

        return jax.tree.map(heir, result, is_leaf=_is_sparse)

    return wrapped


def _is_sparse(x: Any) -> bool:
    return isinstance(x, SparseArray)


def _place(a: SparseArray) -> tuple[str, int | None]:
    """The pattern's field and the level that hold the mark."""
    for field in () if a.frozen else ("positions", "coordinates"):
        for k, buffer in enumerate(getattr(a.pattern, field)):
            if buffer is not None:
                return field, k
    return "", None


def _is_marked(a: SparseArray) -> Array:
    field, k = _place(a)
    if k is None:
        return False
    a.pattern.require_integers()
    buffer = to_host(getattr(a.pattern, field)[k])
    marked = buffer[..., :1] == ~np.zeros((), buffer.dtype)
    if a.layout.levels[k].kind == "loose_compressed":  # An empty segment may lie anywhere.
        marked = marked & (buffer[..., :1] != buffer[..., 1:2])
    return np.asarray(marked.any()) if not is_traced(marked) else marked.any()

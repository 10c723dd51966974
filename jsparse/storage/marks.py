"""Broken patterns, and how later results inherit them.

A pattern is broken if its positions or coordinates do not fit its buffers and shape. A failed check
that cannot raise breaks its result on purpose, with a *mark*: a first position with all bits set,
in the outermost level that has positions; in a format without any, the first coordinate. NaN values
alone would not do: an operation may drop them, or ask for just the entries that were lost.
"""

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core import sharding
from jsparse.core.arrays import Array, is_traced, on_host, to_host
from jsparse.core.settings import error_setting
from jsparse.primitives.guard import Faults
from jsparse.primitives.marks import spoiled
from jsparse.storage.array import SparseArray
from jsparse.storage.members import members, vmap_members
from jsparse.storage.pattern import TREE_MAP, Pattern
from jsparse.storage.shapes import require_fitting

Dimensions: TypeAlias = Collection[int] | None


def spoil(a: SparseArray, faults: Faults) -> SparseArray:
    """One member with NaN values and the mark, if a check failed. A frozen one takes no mark."""
    if faults.flag is None:
        return a
    values, (field, k) = spoiled(faults.flag, to_host(a.buffer), is_index=False), _place(a)
    if k is None:
        return a._reusing_pattern(values)
    buffers = list(getattr(a.pattern, field))
    buffers[k] = spoiled(faults.flag, to_host(buffers[k]), is_index=True)
    return SparseArray(a.layout, a.pattern._replace(**{field: tuple(buffers)}), values)


def failed(a: SparseArray, faults: Faults) -> SparseArray:
    """`spoil` for a whole array, batched or not."""
    if faults.flag is None:
        return a
    if a.frozen:
        return a._reusing_pattern(faults.poison(a.buffer))
    return vmap_members(lambda member: spoil(member, faults), (a,), a.n_batch)


def inherited(name: str, *operands: Any, reads: Dimensions = None) -> Faults:
    """Checks for a new result, which have failed already if any member of an operand is broken.

    Coordinates are looked at in the dimensions that the operation `reads` in full, by default all.
    A concrete operand that is broken by anything but a mark is refused.
    """
    faults = Faults(name)
    for a in filter(_is_sparse, jax.tree.leaves(operands, is_leaf=_is_sparse)):
        broken = _is_broken(a, reads)
        if not is_traced(broken):
            if not broken:
                continue
            if error_setting.value == "raise" and not _is_marked(a):
                raise ValueError(f"A sparse array's indices do not fit its shape. {TREE_MAP}")
            broken = np.asarray(True)
        faults.flag = broken if faults.flag is None else faults.flag | broken
    return faults


def refuse_broken(a: SparseArray) -> None:
    """`inherited`'s refusal alone, where it is quick: for a compiled call, which would give NaN."""
    if not (a._is_sound or a.frozen or a.n_batch) and on_host(*map(to_host, a.pattern.buffers())):
        inherited("", a)


def inheriting(
    function: Callable[..., Any], *, values: bool = False, reads: Dimensions = None
) -> Callable[..., Any]:
    """A function of members whose results are spoiled if an operand is broken.

    Dense integers and booleans are taken for counts, slots and masks, unless they are `values`.
    `reads` is as for `inherited`.
    """

    def wrapped(*operands: Any) -> Any:
        faults, result = inherited("", operands, reads=reads), function(*operands)
        if faults.flag is None:
            return result
        given = [x for x in jax.tree.leaves(operands, is_leaf=_is_sparse) if _is_sparse(x)]

        def heir(x: Any) -> Any:
            if not _is_sparse(x):
                inexact = jnp.issubdtype(jnp.result_type(x), jnp.inexact)
                return faults.poison(x) if values or inexact else x
            # A traced mark would end the sharing of buffers, or make a concrete pattern traced.
            kept = not is_traced(*x.pattern.buffers()) or any(map(x._shares_pattern, given))
            if x.n_batch or (kept and is_traced(faults.flag)):
                return x._reusing_pattern(faults.poison(x.buffer))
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


def _is_broken(a: SparseArray, reads: Dimensions) -> Array:
    if a._is_sound:
        return np.False_
    require_fitting(a)
    if a.frozen:  # Its pattern was validated.
        return np.False_
    if _place(a)[0] == "coordinates":  # One of them may be the mark.
        reads = None

    def member(pattern: Pattern) -> Array:
        levels = pattern.open(a.layout)
        found = [level.has_bad_positions() for level in levels]
        found += [
            lv.has_bad_coordinates() for lv in levels if reads is None or lv.level.dim in reads
        ]
        return functools.reduce(operator.or_, found, np.False_)

    pattern = jax.tree.map(to_host, a.pattern._replace(window=None))
    if on_host(*pattern.buffers()):
        broken = any(map(member, members(pattern, a.batch_shape)))
    else:
        mapped = functools.reduce(lambda f, _: jax.vmap(f), range(a.n_batch), member)
        broken = sharding.call_on_mesh(lambda pattern: mapped(pattern).any(), pattern)
    if reads is None and not (is_traced(broken) or broken):
        a._is_sound = True
    return broken


def _is_marked(a: SparseArray) -> bool:
    """Whether any member of a concrete array has the mark."""
    field, k = _place(a)
    buffer = to_host(getattr(a.pattern, field)[k])
    return bool((buffer[..., :1] == ~np.zeros((), buffer.dtype)).any())

"""Batch levels: running one member's code on all members, and joining members into a batch."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import Array, arange, fit, to_device, to_host, unravel
from jsparse.storage.array import SparseArray
from jsparse.storage.entries import Entries
from jsparse.storage.layout import Layout, Shape
from jsparse.storage.marks import Dimensions, inheriting
from jsparse.storage.members import is_host_data, members, stack_leaves, vmap_members
from jsparse.storage.pack import level_room
from jsparse.storage.pattern import Pattern
from jsparse.storage.walk import walk


def per_member(
    function: Callable[..., Any],
    *operands: Any,
    n_batch: int | None = None,
    values: bool = False,
    inherit: bool = True,
    reads: Dimensions = None,
) -> Any:
    """Maps a function of single members over the batch axes, which broadcast as in NumPy.

    Args:
        function: Takes the operands without batch axes; returns any pytree.
        operands: Sparse arrays; None; or pytrees of dense arrays that have all the batch axes.
        n_batch: The number of batch axes, by default that of the sparse operands.
        values: Whether dense results are elements, which a marked operand spoils in any dtype.
        inherit: Whether a marked operand spoils the results at all.
        reads: As for `inherited`: `()` where the function leaves most coordinates unread.

    Returns:
        The results with batch axes, their NumPy leaves turned into JAX arrays.
    """
    function = inheriting(function, values=values, reads=reads) if inherit else function
    if n_batch is None:
        n_batch = max(x.n_batch for x in operands if isinstance(x, SparseArray))
    return vmap_members(function, operands, n_batch)


def inherited_by_elements(a: SparseArray, x: Array) -> Array:
    """A dense result that `a` broadcasts to, spoiled wherever it comes from a broken member."""
    lead = x.ndim - len(a.layout.shape)
    return per_member(lambda _, x: x, a, x, n_batch=lead, values=True)


def map_to_arrays(
    function: Callable[..., Any],
    tree: Any,
    batch_shape: Shape | None = None,
    capacity: int | None = None,
    *,
    inherit: bool = True,
) -> Any:
    """`per_member` of one operand, which for host data goes `one_by_one` and compiles nothing.

    `batch_shape` may be left out for a sparse array.
    """
    batch = tree.batch_shape if batch_shape is None else batch_shape
    if not (math.prod(batch) and is_host_data(tree)):
        return per_member(function, tree, n_batch=len(batch), inherit=inherit)
    function = inheriting(function) if inherit else function
    return to_device(one_by_one(function, (tree,), batch, capacity))


def one_by_one(
    function: Callable[..., Any], operands: Sequence[Any], batch: Shape, capacity: int | None = None
) -> Any:
    """`function` of each member of a batch that is not empty, in a Python loop, and joined.

    Concrete members can so be counted exactly. Sparse results are then padded to `capacity`, or
    else to the largest. The leaves of the result may be NumPy's.
    """
    results = [function(*member) for member in zip(*(members(x, batch) for x in operands))]
    if not (batch and isinstance(results[0], SparseArray)):
        return stack_leaves(results, batch)
    largest = max(results, key=lambda a: a.capacity)  # Its integers may have been widened.
    return join(results, batch, largest.layout, capacity)


def join(
    arrays: Sequence[SparseArray], batch_shape: Shape, layout: Layout, capacity: int | None = None
) -> SparseArray:
    """Stacks unbatched arrays, padded to one capacity: by default the largest.

    `layout` must differ from theirs in nothing that moves an entry to another slot.
    """
    capacity = max(capacity or 0, *(a.capacity for a in arrays))
    if not layout.has_fixed_capacity:
        lengths = _lengths(layout, capacity, arrays)
        arrays = [_padded(a, layout, lengths) for a in arrays]
    pattern, values = stack_leaves([(a.pattern, a.buffer) for a in arrays], batch_shape)
    return SparseArray(layout, pattern, values)


def _lengths(layout: Layout, capacity: int, arrays: Sequence[SparseArray]) -> list[tuple[int, int]]:
    """The length of each level's positions, and its slots."""
    lengths, slots = [], 1
    for k, level in enumerate(layout.levels[: layout.split]):
        kind, room = layout.types[k], 0
        if kind.has_positions:
            longest = max(len(a.pattern.coordinates[k]) for a in arrays)
            room = max(level_room(layout, k, slots, capacity), longest)
        length, slots = kind.lengths(level, layout.sizes[k], slots, room)
        lengths.append((length, slots))
    return lengths


def _padded(a: SparseArray, layout: Layout, lengths: Sequence[tuple[int, int]]) -> SparseArray:
    levels = a.pattern.open(a.layout)
    pattern = Pattern(
        tuple(level.padded_positions(n) for level, (n, _) in zip(levels, lengths)),
        tuple(
            None if level.coordinates is None else fit(level.coordinates, slots)
            for level, (_, slots) in zip(levels, lengths)
        ),
    )
    return SparseArray(layout, pattern, fit(to_host(a.buffer), lengths[-1][1]))


def walk_all(a: SparseArray) -> Entries:
    """The entries of a whole batch, whose batch axes are dimensions like the others."""
    if not a.n_batch:
        return walk(a)
    batch, count = a.batch_shape, math.prod(a.batch_shape)
    seen: list[Entries] = []

    def arrays(member: SparseArray) -> tuple[Any, ...]:
        entries = walk(member)
        seen.append(entries.moved((), entries.sorted_by, values=None, mask=None))  # No tracers.
        every = np.ones(len(entries.values), bool)  # Members must agree on having a mask.
        return entries.coords, entries.values, every if entries.mask is None else entries.mask

    def flat(x: Array) -> Array:
        slots, *rest = x.shape[len(batch) :]
        return to_host(x).reshape(count * slots, *rest)

    coords, values, mask = jax.tree.map(flat, map_to_arrays(arrays, a))
    owner = arange(len(values), *coords, mask) // max(len(values) // max(count, 1), 1)
    coords, n = (*unravel(owner, batch), *coords), len(batch)
    sorted_by = (*range(n), *(n + dim for dim in seen[0].sorted_by))
    return Entries(a.shape, coords, values, mask, sorted_by, seen[0].distinct)

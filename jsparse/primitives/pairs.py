"""The pairs of entries that a product of two CSR patterns multiplies, a bounded chunk at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jsparse.core.arrays import (
    Array,
    arange,
    fit,
    namespace,
    on_host,
    take,
    where,
)
from jsparse.primitives.positions import expand, prefix_sums


class Rows(NamedTuple):
    """The pattern of a CSR matrix."""

    positions: Array
    columns: Array


class Pairs(NamedTuple):
    """One chunk of pairs, in the order of the left matrix's slots.

    Attributes:
        row: The row of the result that each pair adds to; -1 for the chunk's unused places.
        column: Its column.
        left: The pair's slot in the left matrix.
        right: Its slot in the right matrix.
        next_row: The row of the next chunk's first pair. Earlier rows are complete after this one.
    """

    row: Array
    column: Array
    left: Array
    right: Array
    next_row: Array


def fold_pairs(
    a: Rows, b: Rows, step: Callable[[Any, Pairs], Any], state: Any, *, chunk: int = 0
) -> Any:
    """Runs `state = step(state, pairs)` over all pairs `a[i, k], b[k, j]`.

    A chunk is as long as the longer operand, or `chunk`. The loop's length depends on the data, so
    `jax.grad` cannot pass through it.
    """
    slots, rows = len(a.columns), len(a.positions) - 1
    if not (slots and len(b.columns)):
        return state
    xp = namespace(*a, *b)
    chunk = min(max(chunk, slots, len(b.columns)), slots * len(b.columns), 2**30)
    row_of = expand(a.positions, slots)
    begin = xp.clip(take(b.positions, a.columns), 0, len(b.columns))
    end = xp.clip(take(b.positions, a.columns + 1), begin, len(b.columns))
    # The total may wrap around, but differences that a chunk can hold are exact.
    before = prefix_sums(where(row_of >= 0, end - begin).astype(np.uint32))
    boundary, place = arange(slots + 1, *a, *b), arange(chunk, *a, *b)
    next_row = fit(where(row_of >= 0, row_of, rows), slots + 1, rows)
    stop = xp.clip(a.positions[-1], 0, slots)

    def advance(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        first, state = carry
        ahead = before - before[first]
        last = xp.min(xp.where((boundary > first) & (ahead > chunk), boundary - 1, slots))
        last = xp.maximum(last, first + 1).astype(first.dtype)
        starts = xp.where(boundary < first, 0, ahead[xp.minimum(boundary, last)]).astype(np.int32)
        left = expand(starts, chunk)
        right = take(begin, left) + place - take(starts, left)
        row = where(left >= 0, take(row_of, left), -1)
        return last, step(state, Pairs(row, take(b.columns, right), left, right, next_row[last]))

    carry = (xp.zeros_like(stop), state)
    if not on_host(*a, *b):
        return lax.while_loop(lambda carry: carry[0] < stop, advance, carry)[1]
    while carry[0] < stop:
        carry = advance(carry)
    return carry[1]

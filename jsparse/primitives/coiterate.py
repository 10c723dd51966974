"""Union and intersection of two sorted streams with the same segments and no duplicates."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    cast,
    index_dtype,
    namespace,
    scatter,
    take,
    where,
)
from jsparse.primitives.operation import Fused, Operation, Results
from jsparse.primitives.positions import expand, prefix_sums
from jsparse.primitives.search import find
from jsparse.primitives.site import Site
from jsparse.primitives.stream import Stream


def coiterate(
    a: Stream, b: Stream, *, union: bool
) -> tuple[Array, tuple[Array, ...], Array, Array]:
    """Merges two patterns; the streams' values are not read.

    Returns:
        Positions, keys, and for each slot of the result its slot in `a` and in `b`, or -1. There
        are as many slots as both have together for a union, and as the smaller has otherwise.
    """
    positions, *keys, left, right = coiterate_op(
        a.positions, *a.keys, b.positions, *b.keys, union=union
    )
    return positions, tuple(keys), left, right


def merge_values(a: Stream, b: Stream, operation: str) -> Stream:
    """`"add"` or `"subtract"` over the union, or `"multiply"` over the intersection.

    The values have one dtype, and entry shapes that broadcast at equal rank.
    """
    structure = (a.positions, *a.keys, b.positions, *b.keys)
    positions, *keys, values = merge_values_op(*structure, a.values, b.values, operation=operation)
    return Stream(positions, tuple(keys), values)


def _halves(structure: Sequence[Array]) -> tuple[Sequence[Array], Sequence[Array]]:
    return structure[: len(structure) // 2], structure[len(structure) // 2 :]


def merged_slots(structure: Sequence[Any], union: bool) -> int:
    """The slots of the result, given each stream's positions and keys."""
    sizes = [half[1].shape[0] for half in _halves(structure)]
    return int(sum(sizes) if union else min(sizes))


class _Coiterate(Operation):
    def portable(self, site: Site, *operands: Array, union: bool) -> Results:
        """Searches the smaller stream's entries in the larger; counting matches places all."""
        small, large = _halves(operands)
        swap = len(small[1]) > len(large[1])
        (positions, *keys), (other_positions, *other_keys) = (
            (large, small) if swap else (small, large)
        )
        slots, own = merged_slots(operands, union), arange(len(keys[0]), *operands)
        dtype, ids = index_dtype(slots), expand(positions, len(own))
        at, found = find(other_positions, other_keys, ids, keys)
        matches = prefix_sums(found, dtype)
        if union:
            place = where(ids >= 0, cast(own, dtype) + at - matches[:-1], -1)
            new_positions = _held(positions, len(own)) + _held(other_positions, len(other_keys[0]))
            new_positions = cast(new_positions, dtype) - take(matches, positions)
            mine = scatter(slots, place, own, fill=-1)
            live = arange(slots, *operands) < new_positions[-1]
            has_other = live & scatter(slots, place, found, fill=True)
            theirs = where(has_other, prefix_sums(has_other)[:-1], -1)
        else:
            place, new_positions = where(found, matches[:-1], -1), take(matches, positions)
            mine, theirs = (scatter(slots, place, x, fill=-1) for x in (own, at))
        new_keys = [
            where(mine >= 0, take(key, mine), where(theirs >= 0, take(other, theirs)))
            for key, other in zip(keys, other_keys)
        ]
        return [new_positions, *new_keys, *((theirs, mine) if swap else (mine, theirs))]


class _MergeValues(Fused):
    n_values = 2

    def portable(self, site: Site, *operands: Array, operation: str) -> Results:
        *structure, a, b = operands
        *pattern, left, right = coiterate_op(*structure, union=operation != "multiply")
        a, b = where(left >= 0, take(a, left)), where(right >= 0, take(b, right))
        with np.errstate(invalid="ignore", over="ignore"):
            return [*pattern, getattr(namespace(a, b), operation)(a, b)]


def _held(positions: Array, slots: int) -> Array:
    """Positions that count no more than the slots hold, as those of an overflowed array do."""
    return namespace(positions).clip(positions, 0, slots)


coiterate_op = _Coiterate("coiterate")
merge_values_op = _MergeValues("merge_values")

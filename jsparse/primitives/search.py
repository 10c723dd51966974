"""Binary search for tuples of keys, every query at once."""

from collections.abc import Sequence

import numpy as np
from jax import lax

from jsparse.core.arrays import Array, cast, namespace, take, where
from jsparse.primitives.operation import Operation, Results
from jsparse.primitives.site import Site


def lower_bound(keys: Sequence[Array], begin: Array, end: Array, queries: Sequence[Array]) -> Array:
    """For each query, the first slot of its `begin .. end` whose keys are not less than it."""
    dtype = np.result_type(*(x.dtype for x in (*keys, *queries)))
    return search_op(begin, end, *(cast(x, dtype) for x in (*queries, *keys)))[0]


def find(
    positions: Array, keys: Sequence[Array], ids: Array, queries: Sequence[Array]
) -> tuple[Array, Array]:
    """Looks queries up in segments `ids` of a sorted stream; an id of -1 finds nothing.

    Returns:
        The slot where each query is or would be inserted, and whether it is there.
    """
    return find_between(
        keys, take(positions, ids), where(ids >= 0, take(positions, ids + 1)), queries
    )


def find_between(
    keys: Sequence[Array], begin: Array, end: Array, queries: Sequence[Array]
) -> tuple[Array, Array]:
    """`find`, for each query among its slots `begin .. end`."""
    slot = lower_bound(keys, begin, end, queries)
    found = (slot < end) & (slot < len(keys[0]))
    for key, query in zip(keys, queries):
        found = found & (take(key, slot) == query)
    return slot, found


class _Search(Operation):
    def portable(self, site: Site, begin: Array, end: Array, *rest: Array) -> Results:
        """The rest are the queries' arrays, and then as many of keys."""
        queries, keys = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        xp = namespace(begin, end, *rest)

        def unsettled(window: tuple[Array, Array]) -> Array:
            return xp.any(window[0] < window[1])

        def halve(window: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = window
            middle = low + ((high - low) >> 1)
            less = xp.zeros(len(low), bool)
            for key, query in zip(reversed(keys), reversed(queries)):
                probe = take(key, middle)
                less = (probe < query) | ((probe == query) & less)
            return xp.where(less & (low < high), middle + 1, low), xp.where(less, high, middle)

        low = xp.clip(begin, 0, len(keys[0]))
        window = (low, xp.clip(end, low, len(keys[0])))
        if xp is not np:
            return [lax.while_loop(unsettled, halve, window)[0]]
        while unsettled(window):
            window = halve(window)
        return [window[0]]


search_op = _Search("search")

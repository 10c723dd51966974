"""The product of two CSR matrices, in memory proportional to operands plus result.

Its pattern is one primitive. Its values on a given pattern are another, which also gives both
gradients. Rows need be sorted and free of duplicates only in a pattern given for the result.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import (
    INT32_MAX,
    Array,
    accumulator,
    add_at,
    arange,
    cast,
    is_traced,
    namespace,
    on_host,
    take,
    where,
)
from jsparse.primitives.multilinear import Trilinear
from jsparse.primitives.operation import Fused, Operation, Results
from jsparse.primitives.pairs import Pairs, Rows, fold_pairs
from jsparse.primitives.positions import prefix_sums
from jsparse.primitives.search import find
from jsparse.primitives.site import Site
from jsparse.primitives.sort import order
from jsparse.primitives.stream import Stream, run_starts
from jsparse.primitives.summing import add_by_id

LEFT, RIGHT, RESULT = range(3)


def product_pattern(a: Rows, b: Rows, *, columns: int, capacity: int | None) -> Rows:
    """The sorted pattern of `a @ b`. Its positions count all entries, even past `capacity`.

    Workspace grows with `columns`, so renumber the columns of a hypersparse `b` first. A capacity
    of None is exact, and needs concrete patterns.
    """
    return Rows(*pattern_op(*a, *b, columns=columns, capacity=_exact(a, b, columns, capacity)))


def product(a: Stream, b: Stream, *, columns: int, capacity: int | None) -> Stream:
    """`a @ b` for streams with one key and scalar values of one dtype; see `product_pattern`."""
    left, right = Rows(a.positions, *a.keys), Rows(b.positions, *b.keys)
    capacity = _exact(left, right, columns, capacity)
    positions, found, values = product_op(
        *left, *right, *_working(a.values, b.values), columns=columns, capacity=capacity
    )
    return Stream(positions, (found,), cast(values, a.values.dtype))


def masked_product(a: Stream, b: Stream, mask: Rows, *, columns: int) -> Array:
    """The values of `a @ b` at the entries of a sorted pattern."""
    patterns = (a.positions, *a.keys, b.positions, *b.keys, *mask)
    (values,) = masked_op(
        *patterns, *_working(a.values, b.values), columns=columns, roles=(LEFT, RIGHT, RESULT)
    )
    return cast(values, a.values.dtype)


def _working(*values: Array) -> list[Array]:
    return [cast(x, accumulator(x.dtype)) for x in values]


def _exact(a: Rows, b: Rows, columns: int, capacity: int | None) -> int:
    if capacity is not None:
        return capacity
    if is_traced(*a, *b):
        raise ValueError(
            "How many entries a product of traced sparse arrays has is not known while tracing. "
            "Pass capacity=, as in js.matmul(a, b, capacity=...), or a mask=."
        )
    with jax.ensure_compile_time_eval():
        count = int(pattern_op(*a, *b, columns=columns, capacity=0)[0][-1])
    if count == INT32_MAX:
        raise ValueError(f"A product of sparse arrays holds {INT32_MAX - 1:,} entries at most.")
    return count


class _Pattern(Operation):
    def portable(self, site: Site, *operands: Array, columns: int, capacity: int) -> Results:
        """Sorts each chunk of pairs with the open row's so far, and emits the finished rows."""
        a, b = Rows(*operands[:2]), Rows(*operands[2:])
        xp, rows = namespace(*operands), len(a.positions) - 1
        kept = min(columns, len(b.columns))

        def step(state: tuple[Array, ...], pairs: Pairs) -> tuple[Array, ...]:
            counts, found, total, open_row, open_columns = state
            row = xp.concatenate([open_row, pairs.row])
            column = xp.concatenate([open_columns, pairs.column])
            positions, (row, column), _ = order(
                xp.minimum(row, 0), [row, column], row, segments=1, sizes=(rows, columns)
            )
            starts = run_starts(positions, (row, column), len(row))
            done, still_open = starts & (row < pairs.next_row), starts & (row >= pairs.next_row)
            before = prefix_sums(done)
            place = where(done & (before[:-1] < capacity - total), total + before[:-1], -1)
            waiting = where(still_open, prefix_sums(still_open)[:-1], -1)
            return (
                add_at(counts, where(done, row, -1), cast(done, np.int32)),
                add_at(found, place, column),
                total + xp.minimum(before[-1], INT32_MAX - total),
                where(
                    arange(kept, row) < still_open.sum(dtype=np.int32),
                    xp.full(kept, pairs.next_row),
                    -1,
                ),
                add_at(xp.zeros(kept, np.int32), waiting, column),
            )

        state = [xp.zeros(shape, np.int32) for shape in (rows, capacity, (), kept, kept)]
        state[3] = state[3] - 1
        counts, found, total, *_ = fold_pairs(a, b, step, tuple(state), chunk=capacity)
        positions = prefix_sums(counts)
        return [where((positions >= 0) & (arange(rows + 1, total) < rows), positions, total), found]


class _Product(Fused):
    n_values = 2

    def portable(self, site: Site, *operands: Array, columns: int, capacity: int) -> Results:
        pattern = pattern_op(*operands[:4], columns=columns, capacity=capacity)
        roles = (LEFT, RIGHT, RESULT)
        return [
            *pattern,
            *masked_op(*operands[:4], *pattern, *operands[4:], columns=columns, roles=roles),
        ]


class _Masked(Trilinear):
    """Over the triples of slots `a[i, k], b[k, j], c[i, j]`."""

    def portable(
        self, site: Site, *operands: Array, columns: int, roles: tuple[int, ...]
    ) -> Results:
        a, b, c = (Rows(*operands[k : k + 2]) for k in (0, 2, 4))
        (x, y), (first, second, out) = operands[6:], roles

        def step(sums: Array, pairs: Pairs) -> Array:
            slot, found = find(c.positions, [c.columns], pairs.row, [pairs.column])
            slots = (pairs.left, pairs.right, slot)
            with np.errstate(invalid="ignore", over="ignore"):
                return add_by_id(
                    sums,
                    where(found, slots[out], -1),
                    take(x, slots[first]) * take(y, slots[second]),
                )

        if not on_host(*operands):
            a = Rows(*map(jnp.asarray, a))
        sums = namespace(*operands).zeros(len((a, b, c)[out].columns), x.dtype)
        return [fold_pairs(a, b, step, sums)]


pattern_op = _Pattern("product_pattern")
product_op = _Product("product")
masked_op = _Masked("masked_product")

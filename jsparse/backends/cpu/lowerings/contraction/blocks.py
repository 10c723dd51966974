"""Contractions of two small matrices for each entry: BSR products and their gradients."""

import functools
import math
import operator
from collections.abc import Sequence

import jax

from jsparse.backends.cpu import runtime
from jsparse.core.arrays import Array, arange, where
from jsparse.primitives.contraction.spec import (
    ENTRY,
    SEGMENT,
    Spec,
    Term,
    aligned,
    row_of_entries,
)
from jsparse.primitives.marks import with_mark
from jsparse.primitives.site import Site
from jsparse.primitives.sort import order
from jsparse.primitives.summing import can_drift


def suits(spec: Spec) -> bool:
    """Whether one term, apart from elementwise factors, is a block per entry and two are not."""
    terms = (*spec.operands, spec.out)
    blocks = {frozenset(term.labels) for term in terms if term.access == ENTRY}
    others = [frozenset(term.labels) for term in terms if term.access != ENTRY]
    return len(blocks) == 1 and len(others) == 2 and others[0] ^ others[1] == min(blocks)


def contract(
    site: Site, spec: Spec, positions: Array, keys: Sequence[Array], operands: Sequence[Array]
) -> Array:
    """One member's result, for a spec that `suits`."""
    sizes = spec.feature_sizes([x.shape for x in operands])
    labels = next(term.labels for term in (spec.out, *spec.operands) if term.access == ENTRY)
    factors = [
        aligned(x, t.labels, labels) for x, t in zip(operands, spec.operands) if t.access == ENTRY
    ]
    pair = [(x, term) for x, term in zip(operands, spec.operands) if term.access != ENTRY]
    index = functools.partial(row_of_entries, spec=spec, positions=positions, keys=keys)
    if spec.out.access != ENTRY:
        pair.insert(0, (functools.reduce(operator.mul, factors), Term(ENTRY, labels)))
    elif labels[-1] in pair[0][1].labels:
        pair.reverse()
    (a, a_term), (b, b_term) = pair
    left, right, loose = index(a_term.access), index(b_term.access), spec.loose

    if spec.out.access == ENTRY:
        live = (index(SEGMENT) >= 0) & (left >= 0) & (right >= 0)
        segments, left, loose = arange(spec.slots + 1, positions), where(live, left, -1), False
    elif spec.out.access == SEGMENT:
        segments = positions
    else:
        targets = where(index(SEGMENT) >= 0, index(spec.out.access), -1)
        (segments, (left,), right), loose = (
            order(targets, [left], right, segments=spec.out_shape[0]),
            False,
        )

    checks = spec.exact, spec.from_zero
    if segments is not positions:
        broken = spec.is_broken(positions, keys, [x.shape for x in operands])
        segments, checks = with_mark(segments, broken), (False, True)
    inner = [label for label in a_term.labels if label in b_term.labels]
    rows, columns = ([x for x in term.labels if x not in inner] for term in (a_term, b_term))
    n_rows, n_inner, width = (
        math.prod(sizes[x] for x in group) for group in (rows, inner, columns)
    )
    transposed = list(a_term.labels) == inner + rows
    a, b = (
        a if transposed else aligned(a, a_term.labels, rows + inner),
        aligned(b, b_term.labels, inner + columns),
    )
    is_long = can_drift(a.dtype, spec.slots * n_inner // spec.out_shape[0])
    strides = (1, n_rows) if transposed else (n_inner, 1)
    tile, tiles = runtime.tiling(width, a.dtype, rows=n_rows)
    (result,) = runtime.launch(
        runtime.Kernel("blocks.multiply", **tile, step=1 + loose, long=is_long),
        [segments, left, right, a, b],
        [jax.ShapeDtypeStruct((spec.out_shape[0], *(sizes[x] for x in rows + columns)), a.dtype)],
        parts=runtime.parts_for(site, spec.slots * n_rows * n_inner * (1 + width // 16)),
        sizes=(n_rows, n_inner, width, tiles, *strides, *checks),
    )
    result = aligned(result, rows + columns, spec.out.labels)
    if spec.out.access == ENTRY and factors:
        return where(live, functools.reduce(operator.mul, factors, result))
    return result

"""A contraction as most kernels take it: scalars and rows of one width, for each of some heads.

Feature labels that every term has are heads. The other labels are columns, if the same terms have
them all. Those terms are rows and the rest are scalars. In "eh,jhd->ihd", `h` is a head, `d` is a
column, and the first operand is a scalar.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax import lax

from jsparse.core.arrays import Array
from jsparse.primitives.contraction.spec import ENTRY, Spec, Term, aligned


class Widths(NamedTuple):
    """A spec's labels, sorted into heads and columns.

    Attributes:
        sizes: By label, the heads first.
        is_row: By term, the result last.
    """

    sizes: dict[int, int]
    heads: int
    width: int
    is_row: tuple[bool, ...]

    def arranged(self, x: Array, term: Term) -> Array:
        """An operand as `[n, heads, width or 1]`."""
        return aligned(x, term.labels, list(self.sizes)).reshape(len(x), self.heads, -1)

    def restored(self, result: Array, term: Term) -> Array:
        """The inverse of `arranged`."""
        order = [label for label in self.sizes if label in term.labels]
        shape = (len(result), *(self.sizes[label] for label in order))
        return aligned(result.reshape(shape), order, term.labels)


def widths_of(spec: Spec, shapes: list[tuple[int, ...]]) -> Widths | None:
    """None if the terms have no such form, as in a product of blocks."""
    terms, sizes = (*spec.operands, spec.out), spec.feature_sizes(shapes)
    owners = {label: tuple(label in term.labels for term in terms) for label in sizes}
    heads = [label for label in sizes if all(owners[label])]
    columns = [label for label in sizes if label not in heads]
    if not columns:
        heads, columns = [], heads
    is_row = owners[columns[0]] if columns else tuple(term.access != ENTRY for term in terms)
    if any(owners[label] != is_row for label in columns):
        return None
    n_heads, width = (math.prod(sizes[label] for label in group) for group in (heads, columns))
    return Widths({label: sizes[label] for label in heads + columns}, n_heads, width, is_row)


def by_parts(real: Callable[[list[Array]], Array], operands: Sequence[Array]) -> Array:
    """A complex product as the real products of the operands' parts."""
    sums: list[list[Array]] = [[], []]
    for parts in itertools.product((0, 1), repeat=len(operands)):
        term = real([x.imag if part else x.real for x, part in zip(operands, parts)])
        sums[sum(parts) % 2].append(-term if sum(parts) % 4 > 1 else term)
    return lax.complex(*(functools.reduce(operator.add, terms) for terms in sums))

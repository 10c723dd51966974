"""What a contraction over stored entries computes."""

from __future__ import annotations

from typing import NamedTuple

ENTRY, SEGMENT = -2, -1  # Any other access is the number of a key.


class Term(NamedTuple):
    """An operand or the result: `[rows, *features]`, with the row that each entry uses.

    Attributes:
        access: The entry's own slot, its segment, or the value of one of its keys.
        labels: An einsum label for each feature axis.
    """

    access: int
    labels: tuple[int, ...] = ()


class Spec(NamedTuple):
    """`out[row, features] += the product of the operands' rows`, for every live entry.

    An entry is live if it lies in a segment and each of its keys is in range for the terms that
    use it. Every key is used.
    """

    operands: tuple[Term, ...]
    out: Term
    out_shape: tuple[int, ...]
    slots: int
    n_keys: int
    loose: bool

    def feature_sizes(self, shapes: list[tuple[int, ...]]) -> dict[int, int]:
        """The size of each label, given the operands' shapes."""
        terms = zip((*self.operands, self.out), (*shapes, self.out_shape))
        return {label: n for term, shape in terms for label, n in zip(term.labels, shape[1:])}

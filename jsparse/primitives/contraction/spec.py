"""What a contraction over stored entries computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from jsparse.core.arrays import Array, arange, in_range, where
from jsparse.primitives.contraction.plan import Plan
from jsparse.primitives.marks import any_outside, has_bad_ends
from jsparse.primitives.positions import expand
from jsparse.primitives.summing import LONG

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
    use it. Every key is used. A floating result is NaN if the pattern `is_broken`.
    """

    operands: tuple[Term, ...]
    out: Term
    out_shape: tuple[int, ...]
    slots: int
    n_keys: int
    loose: bool
    plan: Plan | None = None  # For a frozen pattern with one key.
    # For n:m, whose segments are all alike: the one key is then a place inside each group of `m`.
    groups: tuple[int, int] | None = None
    exact: bool = False  # Whether a key out of range is broken, rather than leaving its entry out.
    from_zero: bool = False  # Whether the first position must be 0.
    precision: Any = None  # JAX's default for matrix products, when the contraction was bound.

    def is_long(self, width: int) -> bool:
        """Whether its sums are kept from drifting, given how many elements an entry works on.

        That costs time, so wide products pay only if their results average thousands of terms.
        """
        is_reduction = all(term.access == ENTRY for term in self.operands)
        is_many = self.slots > LONG * self.out_shape[0]
        return self.out.access != ENTRY and (is_reduction or width == 1 or is_many)

    def is_broken(
        self, positions: Array, keys: Sequence[Array], shapes: list[tuple[int, ...]]
    ) -> Array:
        """Whether the indices are marked or do not fit, given the operands' shapes."""
        broken = has_bad_ends(positions, self.slots, loose=self.loose, from_zero=self.from_zero)
        terms = zip((*self.operands, self.out), (*shapes, self.out_shape))
        rows = {term.access: shape[0] for term, shape in terms}
        for k, key in enumerate(keys if self.exact else ()):
            size = self.groups[1] if self.groups else rows[k]
            if self.from_zero:
                broken |= any_outside(key, positions[-1], size)
            else:
                live = row_of_entries(SEGMENT, self, positions, keys) >= 0
                broken |= (live & ~in_range(key, size)).any()
        return broken

    def feature_sizes(self, shapes: list[tuple[int, ...]]) -> dict[int, int]:
        """The size of each label, given the operands' shapes."""
        terms = zip((*self.operands, self.out), (*shapes, self.out_shape))
        return {label: n for term, shape in terms for label, n in zip(term.labels, shape[1:])}


def row_of_entries(access: int, spec: Spec, positions: Array, keys: Sequence[Array]) -> Array:
    """For each slot, the row that a term with this access uses."""
    if access == ENTRY:
        return arange(spec.slots, positions)
    return expand(positions, spec.slots, loose=spec.loose) if access == SEGMENT else keys[access]


def without_groups(
    spec: Spec, positions: Array, keys: Sequence[Array]
) -> tuple[Spec, Sequence[Array]]:
    """The same contraction with keys that count from the beginning of their segment."""
    if spec.groups is None:
        return spec, keys
    (n, m), places = spec.groups, keys[0].reshape(len(positions) - 1, -1)
    starts = arange(places.shape[1], positions, places) // n * m
    return spec._replace(groups=None), [
        where(in_range(places, m), places + starts[None], -1).reshape(-1)
    ]


def aligned(x: Array, own: Sequence[int], order: Sequence[int]) -> Array:
    """`x[..., *own]` with an axis for each label of `order`, of size 1 where it has none."""
    lead = x.ndim - len(own)
    x = jnp.transpose(
        x, (*range(lead), *(lead + own.index(label) for label in order if label in own))
    )
    return jnp.expand_dims(x, [lead + k for k, label in enumerate(order) if label not in own])

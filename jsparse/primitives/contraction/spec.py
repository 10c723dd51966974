"""What a contraction over stored entries computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from jsparse.primitives.arrays import Array, arange
from jsparse.primitives.contraction.plan import Plan
from jsparse.primitives.positions import expand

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
    use it. Every key is used. If the first position is -1, the pattern is known to have lost
    entries, and a floating result is NaN.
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
    return spec._replace(groups=None), [(places + starts[None]).reshape(-1)]


def aligned(x: Array, own: Sequence[int], order: Sequence[int]) -> Array:
    """`x[..., *own]` with an axis for each label of `order`, of size 1 where it has none."""
    lead = x.ndim - len(own)
    x = jnp.transpose(
        x, (*range(lead), *(lead + own.index(label) for label in order if label in own))
    )
    return jnp.expand_dims(x, [lead + k for k, label in enumerate(order) if label not in own])

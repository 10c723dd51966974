"""The order in which the operands of an einsum meet, for one batch member.

What needs no new pattern goes first. A product of two sparse operands comes last, and lies on a
third operand's pattern if that one has its labels.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from jsparse.encoding import Encoding
from jsparse.ops.einsums.contraction import Labelled, Labels, contract
from jsparse.ops.einsums.fibers import contract_keeping, looked_up, sparse_labels
from jsparse.ops.einsums.sparse_products import UnknownCount, product_onto, sparse_product
from jsparse.ops.pointwise.arithmetic import multiply
from jsparse.ops.shapes.reshaping import transpose
from jsparse.storage import Layout, SparseArray, coo_encoding, without_duplicates
from jsparse.storage.convert import repack
from jsparse.storage.dense import stored_whole
from jsparse.storage.encodings import result_encoding


@dataclasses.dataclass(frozen=True)
class Target:
    """What an einsum is to give.

    Attributes:
        name: The operation's, for errors.
        like: The layout that a sparse result takes where it fits; None for a dense result.
        encoding: The user's choice for one member, if any.
        capacity: The slots of the result, and of any product on the way that cannot be counted.
        masked: Whether the first operand is all ones, and only there for its pattern.
    """

    name: str
    like: Layout | None
    encoding: Encoding | None = None
    capacity: int | None = None
    masked: bool = False

    def encoding_for(self, ndim: int, features: Iterable[int]) -> Encoding:
        """The encoding of a sparse result that has these features."""
        like, features = self.like, tuple(sorted(features))
        assert like is not None
        if self.encoding:
            return self.encoding
        # New features stay whole; and without a dense level, the shape may be too large for one.
        fits = set(features) <= set(like.features) if ndim == len(like.shape) else like.lead
        return result_encoding(like, ndim, features) if fits else coo_encoding(ndim, features)


def labels_of(operands: Iterable[Labelled]) -> Labels:
    """Every label of the operands, once."""
    return tuple(dict.fromkeys(label for _, labels in operands for label in labels))


def arranged(a: SparseArray, labels: Labels, out: Labels) -> SparseArray:
    """`a` with its axes in the order of `out`."""
    return a if labels == out else transpose(a, [labels.index(label) for label in out])


def contract_members(operands: Sequence[Labelled], out: Labels, target: Target) -> Any:
    """The einsum of operands without batch levels or repeated labels, of which one is sparse."""
    chain = _Chain(operands, out, target)
    several = len(chain.sparse) > 1
    while len(chain.sparse) > 1:
        if chain.match() or chain.sum_out() or chain.multiply_onto():
            continue
        if len(chain.sparse) == 2 and not chain.dense and target.like is not None:
            return chain.last_product()
        chain.multiply()
    (a, labels), name = chain.sparse[0], target.name
    if target.like is None:
        return contract(a, labels, chain.dense, out)
    result, own = contract_keeping(name, a, labels, chain.dense, out)
    result = arranged(result if isinstance(result, SparseArray) else stored_whole(result), own, out)
    capacity, encoding = None if target.masked else target.capacity, result.layout.encoding
    if target.encoding or several or not set(sparse_labels(a, labels)) <= set(out):
        wanted = target.encoding_for(len(out), result.layout.features)
        encoding = wanted if target.encoding or wanted.levels != encoding.levels else encoding
    if encoding == result.layout.encoding and capacity in (None, result.capacity):
        return result
    return repack(result, encoding, capacity, name=name, widen=target.encoding is None)


class _Chain:
    """The operands that are left. Each step replaces some by fewer, and says whether it applied."""

    def __init__(self, operands: Sequence[Labelled], out: Labels, target: Target) -> None:
        self.sparse = [x for x in operands if isinstance(x[0], SparseArray)]
        self.dense = [x for x in operands if not isinstance(x[0], SparseArray)]
        self.out, self.target = out, target
        self.mask = self.sparse[0] if target.masked else None
        self.fresh = itertools.count(1 + max(labels_of(operands)))

    def _replace(self, old: Sequence[Labelled], *new: Labelled) -> None:
        """A new sparse operand takes the place of the first that goes."""
        at = next((k for k, x in enumerate(self.sparse) if _among(x, old)), len(self.sparse))
        self.sparse, self.dense = (
            [x for x in operands if not _among(x, old)] for operands in (self.sparse, self.dense)
        )
        self.sparse[at:at] = [x for x in new if isinstance(x[0], SparseArray)]
        self.dense += [x for x in new if not isinstance(x[0], SparseArray)]

    def _needed(self, group: Sequence[Labelled]) -> Labels:
        """The labels of the group that the result or another operand has."""
        others = labels_of(x for x in self.sparse + self.dense if not _among(x, group))
        return tuple(label for label in labels_of(group) if label in self.out + others)

    def _cover(self, group: Sequence[Labelled]) -> Labelled | None:
        """Another sparse operand that has just the labels that the group leaves."""
        needed = set(self._needed(group))
        return next((x for x in self.sparse if not _among(x, group) and set(x[1]) == needed), None)

    def match(self) -> bool:
        """Intersects two operands of which one has all the other's sparse labels."""
        for a, b in itertools.permutations(self.sparse, 2):
            if set(a[1]) == set(b[1]):
                self._replace([a, b], (multiply(a[0], arranged(*b, a[1])), a[1]))
                return True
            if set(sparse_labels(*b)) <= set(a[1]):
                self._replace([a, b], *looked_up(self.target.name, a, b, next(self.fresh)))
                return True
        return False

    def sum_out(self) -> bool:
        """Contracts an operand with its dense ones, and sums over the labels it has alone."""
        for a in self.sparse:
            elsewhere = set(labels_of(x for x in self.sparse if x is not a))
            alone, foreign = set(a[1]) - elsewhere - set(self.out), elsewhere - set(a[1])
            dense = [x for x in self.dense if self._belongs(set(x[1]), a, alone, foreign)]
            if a is self.mask or not (dense or alone):
                continue
            group = [a, *dense]
            keep = self._needed(group)
            widens = foreign & set(keep) and set(sparse_labels(*a)) & set(keep)
            if widens and len(dense) == 1 and self._cover(group):
                # As features, the labels of another pattern would make a dense intermediate.
                self._replace(dense, (stored_whole(dense[0][0]), dense[0][1]))
            else:
                self._replace(group, contract_keeping(self.target.name, *a, dense, keep))
            return True
        return False

    def _belongs(self, labels: set[int], a: Labelled, alone: set[int], foreign: set[int]) -> bool:
        summed = (labels & set(a[1])) - set(self.out)
        return bool(labels <= set(a[1]) or labels & alone or (summed and not labels & foreign))

    def multiply_onto(self) -> bool:
        """Computes the product of two operands only where a third stores something."""
        for pair in itertools.combinations(self.sparse, 2):
            if cover := self._cover(pair):
                pattern, labels = without_duplicates(cover[0]), cover[1]
                result = product_onto(*pair, (pattern, labels))
                if cover is not self.mask:
                    result = multiply(pattern, result)
                self._replace([*pair, cover], (result, labels))
                return True
        return False

    def multiply(self) -> None:
        """Multiplies the first two operands that have a label in common, or else any two."""
        pairs = itertools.combinations(self.sparse, 2)
        a, b = min(pairs, key=lambda p: (not set(p[0][1]) & set(p[1][1]), p[0] is self.mask))
        keep = self._needed([a, b])
        name, encoding = self.target.name, coo_encoding(len(keep))
        try:
            result = sparse_product(name, a, b, keep, encoding, None, widen=True)
        except UnknownCount:
            if (capacity := self.target.capacity) is None:
                raise
            result = sparse_product(name, a, b, keep, encoding, capacity, widen=True)
        self._replace([a, b], (result, keep))

    def last_product(self) -> SparseArray:
        """The product of the last two operands, straight into the result's format."""
        (a, b), out, target = self.sparse, self.out, self.target
        sparse = sparse_labels(*a) + sparse_labels(*b)
        features = (dim for dim, label in enumerate(out) if label not in sparse)
        encoding = target.encoding_for(len(out), features)
        widen = target.encoding is None
        return sparse_product(target.name, a, b, out, encoding, target.capacity, widen=widen)


def _among(x: Labelled, operands: Iterable[Labelled]) -> bool:
    return any(x is other for other in operands)

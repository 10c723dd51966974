"""An einsum's operands, rewritten so that each label has one size and no operand repeats it."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp

from jsparse.core.arrays import accumulator
from jsparse.ops.converting.conversion import astype
from jsparse.ops.einsums.chaining import labels_of
from jsparse.ops.einsums.contraction import Labelled, Labels
from jsparse.ops.einsums.fibers import sparse_labels
from jsparse.ops.pointwise.matching import summed
from jsparse.storage import SparseArray, per_member, walk
from jsparse.storage.build import fold_batch
from jsparse.storage.members import with_batch_shape


def label_sizes(terms: Sequence[Labelled], name: str) -> dict[int, int]:
    """The size of each label. Between operands, a size of 1 broadcasts."""
    sizes: dict[int, int] = {}
    for k, (x, labels) in enumerate(terms):
        shape = getattr(x, "shape", ())
        for axis, (label, n) in enumerate(zip(labels, shape, strict=True)):
            first, known = shape[labels.index(label)], sizes.get(label, 1)
            if n != first or 1 != n != known != 1:
                raise ValueError(
                    f"{name}: axis {axis} of operand {k}, of shape {shape}, has size {n}, but its "
                    f"index has size {first if n != first else known} elsewhere."
                )
            sizes[label] = known if n == 1 else n
    return sizes


def normal_form(terms: Sequence[Labelled], out: Labels, dtype: Any, name: str) -> list[Labelled]:
    """The sparse operands as `dtype`, then the dense ones, in which no work is left to share."""
    sizes, fresh = label_sizes(terms, name), itertools.count(1 + max(labels_of(terms), default=0))
    sparse = [
        _plain_sparse(astype(x, dtype), labels, sizes, fresh, name)
        for x, labels in terms
        if isinstance(x, SparseArray)
    ]
    dense = [
        _plain_dense(x, labels, sizes, dtype)
        for x, labels in terms
        if not isinstance(x, SparseArray)
    ]
    return sparse + (_precontracted(dense, sparse, out) if sparse else dense)


def _plain_dense(x: Any, labels: Labels, sizes: dict[int, int], dtype: Any) -> Labelled:
    x = jnp.asarray(x, dtype).astype(accumulator(dtype))
    kept = tuple(label for label, n in zip(labels, x.shape) if n == sizes[label])
    return (x.reshape([sizes[label] for label in kept]) if kept != labels else x), kept


def _plain_sparse(
    a: SparseArray, labels: Labels, sizes: dict[int, int], fresh: Iterator[int], name: str
) -> Labelled:
    """A batch axis that broadcasts is dropped. Any other is summed over, under a new label."""
    spans = [n == sizes[label] for label, n in zip(labels, a.shape)]
    batch = list(itertools.compress(labels[: a.n_batch], spans))
    member = (label if ok else next(fresh) for label, ok in list(zip(labels, spans))[a.n_batch :])
    a, labels = with_batch_shape(a, tuple(sizes[label] for label in batch)), (*batch, *member)
    if len(set(labels)) == len(labels):
        return a, labels
    n = min(a.n_batch, *(axis for axis, label in enumerate(labels) if labels.count(label) > 1))
    diagonal = functools.partial(_diagonal, labels=labels[n:], name=name)
    return per_member(diagonal, fold_batch(a, n)), tuple(dict.fromkeys(labels))


def _diagonal(a: SparseArray, labels: Labels, name: str) -> SparseArray:
    """The entries whose coordinates agree wherever labels do, with each label once."""
    repeated = [dim for dim, label in enumerate(labels) if labels.count(label) > 1]
    entries, own = walk(a).explode(repeated), list(dict.fromkeys(labels))
    for dim in repeated:
        entries = entries.keep(entries.coords[dim] == entries.coords[labels.index(labels[dim])])
    dims = [labels.index(label) for label in own]
    shape, coords = (tuple(x[dim] for dim in dims) for x in (entries.shape, entries.coords))
    sorted_by = dict.fromkeys(own.index(labels[dim]) for dim in entries.sorted_by)
    return summed(entries.moved(coords, sorted_by, shape=shape), name)


def _precontracted(dense: list[Labelled], sparse: list[Labelled], out: Labels) -> list[Labelled]:
    """Sums over what only dense operands have, unless that would pair up sparse axes densely."""
    outside = out + labels_of(sparse)
    indexed = {label for x in sparse for label in sparse_labels(*x)}

    def left_by(group: Sequence[int]) -> Labels:
        rest = outside + labels_of(x for k, x in enumerate(dense) if k not in group)
        return tuple(label for label in labels_of(dense[k] for k in group) if label in rest)

    for size in (1, 2):
        for group in itertools.combinations(range(len(dense)), size):
            terms, kept = [dense[k] for k in group], left_by(group)
            shrinks = kept != (terms[0][1] if size == 1 else labels_of(terms))
            if shrinks and any(indexed & set(kept) <= set(labels) for _, labels in terms):
                joined = jnp.einsum(*itertools.chain.from_iterable(terms), kept)
                rest = [x for k, x in enumerate(dense) if k not in group]
                return _precontracted([*rest, (joined, kept)], sparse, out)
    return dense

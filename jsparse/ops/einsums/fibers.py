"""An einsum of one sparse array with dense ones whose result is sparse: one contraction still."""

import dataclasses
from collections.abc import Sequence

from jsparse.core.arrays import Array, arange
from jsparse.ops.einsums.contraction import Labelled, Labels, contract, contract_onto
from jsparse.ops.einsums.numbering import ascends, ranked, with_dimension
from jsparse.ops.pointwise.matching import look_up, summed
from jsparse.primitives.guard import Faults
from jsparse.storage import Entries, SparseArray, build, coo_encoding, pack, unview, walk


def sparse_labels(a: SparseArray, labels: Labels) -> Labels:
    """The labels of the axes that are neither batch axes nor features."""
    own = labels[a.n_batch :]
    return tuple(label for dim, label in enumerate(own) if dim not in a.layout.features)


def contract_keeping(
    name: str, a: SparseArray, labels: Labels, dense: Sequence[Labelled], keep: Labels
) -> Labelled:
    """Sums over all labels but `keep`. The result is sparse if a sparse axis is left.

    Its axes come in whatever order is cheapest. Only if all are kept may `a` have batch axes.
    """
    own = sparse_labels(a, labels)
    features = tuple(label for label in keep if label not in own)
    if set(labels) <= set(keep):
        new = tuple(label for label in keep if label not in labels)
        if new and a.layout.grouped:
            a = build(name, walk, a)  # Nothing can lie under a structured level.
        return (contract_onto(a, labels, dense, new) if dense else unview(a)), labels + new
    if len(features) == len(keep):
        return contract(a, labels, dense, keep), keep
    if set(own) <= set(keep) and not a.layout.has_blocks:
        a = unview(a)
        entries = walk(a)
        ids = arange(a.capacity, *entries.coords)
        values = _by_fiber(name, entries, labels, dense, features, ids, a.capacity, True)
        layout = a.layout.with_entry_shape(()).with_entry_shape(values.shape[1:])
        return a._reusing_pattern(values, layout), own + features

    entries = walk(a)
    dims = [labels.index(label) for label in keep if label in own]
    if set(entries.sorted_by[: len(dims)]) == set(dims):
        dims = list(entries.sorted_by[: len(dims)])
    fibers = ranked([(entries, dims)])
    in_order = ascends(entries, dims)
    values = _by_fiber(name, entries, labels, dense, features, fibers.ids[0], fibers.size, in_order)
    result = Entries(
        fibers.sizes + values.shape[1:],
        (*(fibers.table or ()), *(None for _ in features)),
        values,
        arange(fibers.size, fibers.used) < fibers.used,
        sorted_by=tuple(range(len(dims))),
        distinct=True,
        packed=True,
    )
    return summed(result, name), tuple(labels[dim] for dim in dims) + features


def _by_fiber(
    name: str,
    entries: Entries,
    labels: Labels,
    dense: Sequence[Labelled],
    features: Labels,
    ids: Array,
    count: int,
    in_order: bool,
) -> Array:
    """`[count, *features]`: the contraction over each set of entries with one id."""
    fiber = len(labels)
    entries = with_dimension(entries, ids, count)
    entries = dataclasses.replace(entries, sorted_by=(fiber,) * in_order)
    rows = _listed(entries, name, lead=(fiber,))
    label = 1 + max(label for own in (labels, *(own for _, own in dense)) for label in own)
    return contract(rows, (*labels, label), dense, (label, *features))


def looked_up(name: str, a: Labelled, b: Labelled, slot_label: int) -> tuple[Labelled, Labelled]:
    """Two sparse members as one sparse and one dense, where `a` has all of `b`'s sparse labels.

    The entries of `a` that `b` stores too gain a dimension: their slot in the values of `b`.
    """
    (x, labels), (y, others) = a, b
    table, wanted = summed(walk(y), name), sparse_labels(y, others)
    entries = walk(x).explode(map(labels.index, wanted))
    coords = [entries.coords[labels.index(label)] if label in wanted else None for label in others]
    slot, found = look_up(table, coords, entries.mask)
    entries = with_dimension(entries.keep(found), slot, table.capacity)
    if entries.distinct and len(entries.sorted_by) == len(labels) - len(entries.features):
        sorted_by = (*entries.sorted_by, len(labels))
        matched = summed(dataclasses.replace(entries, sorted_by=sorted_by), name)
    else:
        matched = _listed(entries, name)
    features = tuple(label for label in others if label not in wanted)
    return (matched, (*labels, slot_label)), (table.buffer, (slot_label, *features))


def _listed(entries: Entries, name: str, lead: tuple[int, ...] = ()) -> SparseArray:
    """The entries in any order, duplicates and all, under dense levels for `lead`."""
    order = tuple(dict.fromkeys((*lead, *range(len(entries.shape)))))
    encoding = coo_encoding(len(order), entries.features, order, lead=len(lead), canonical=False)
    return pack(entries, encoding, faults=Faults(name))

"""The contraction of two sparse members of any rank, as one product of CSR matrices.

Labels that both have are the inner index; those of the first that survive are the rows, and the
other survivors the columns. Tuples are numbered so that memory follows operands plus result.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jsparse.core.arrays import Array, arange, is_traced, scatter, where
from jsparse.encoding import Encoding
from jsparse.ops.einsums.contraction import Labelled, Labels
from jsparse.ops.einsums.numbering import Numbering, ascends, numbered
from jsparse.ops.pointwise.streams import sealed
from jsparse.primitives.guard import Faults
from jsparse.primitives.pairs import Rows
from jsparse.primitives.positions import expand
from jsparse.primitives.sort import order
from jsparse.primitives.spgemm import masked_product, product
from jsparse.primitives.stream import Stream
from jsparse.storage import Entries, Layout, SparseArray, pack, walk
from jsparse.storage.layout import new_layout
from jsparse.storage.lookup import stream_of
from jsparse.storage.seal import check_capacity, recounted
from jsparse.storage.walk import unwalk


class UnknownCount(ValueError):
    """The count of a product's entries is needed, but its operands' patterns are traced."""


class _Roles(NamedTuple):
    rows: Labels
    inner: Labels
    columns: Labels


def sparse_product(
    name: str,
    a: Labelled,
    b: Labelled,
    out: Labels,
    encoding: Encoding,
    capacity: int | None,
    *,
    widen: bool,
) -> SparseArray:
    """The result under a member's encoding. The operands have one dtype."""
    sizes = dict(zip(a[1] + b[1], a[0].shape + b[0].shape))
    layout, faults = new_layout(encoding, tuple(sizes[label] for label in out)), Faults(name)
    a, b, roles = _oriented(a, b, out, layout)
    (left, right), rows, columns = _matrices([a, b], roles)
    most = len(left.values) * len(right.values)
    slots = None if capacity is None else capacity * math.prod(layout.entry_shape)
    if layout.has_fixed_capacity:
        slots = min(most, math.prod(layout.shape))
    if slots is None and is_traced(left.positions, *left.keys, right.positions, *right.keys):
        if roles.inner:
            raise UnknownCount(
                f"{name}: how many entries a product of traced sparse arrays has is not known "
                "while tracing. Pass capacity=, as in js.matmul(a, b, capacity=...), or a mask=; "
                "outside jit, (a @ b).capacity is the exact count."
            )
        slots = most
    stream = product(left, right, columns=columns.size, capacity=slots)
    if capacity is not None and len(stream.values) < min(most, math.prod(layout.shape)):
        _check_count(faults, stream, capacity)
    if rows.table is columns.table is None and _is_csr(layout, out, roles.rows, roles.columns):
        return sealed(stream, layout, faults, widen=widen)

    row = expand(stream.positions, len(stream.values))
    labels = roles.rows + roles.columns
    coords = dict(zip(labels, rows.coordinates(row) + columns.coordinates(stream.keys[0])))
    entries = Entries(
        layout.shape,
        tuple(coords[label] for label in out),
        stream.values,
        row >= 0,
        sorted_by=tuple(map(out.index, labels)),
        distinct=True,
        packed=True,
    )
    result = pack(entries, encoding, capacity, faults=faults, widen=widen)
    if faults.flag is None or slots != capacity:
        return result
    return recounted(result, stream.positions[-1])


def _check_count(faults: Faults, stream: Stream, capacity: int) -> None:
    count, slots = stream.positions[-1], len(stream.values)
    if slots == capacity:
        check_capacity(faults, count, capacity)
    else:
        message = f"{{0:,}} elements do not fit the {slots:,} that capacity={capacity:,} holds."
        faults.check(count > slots, f"{message} Pass a larger capacity.", count)


def product_onto(a: Labelled, b: Labelled, mask: Labelled) -> SparseArray:
    """The result on the pattern of `mask`, which has the result's labels and no duplicates."""
    pattern, out = mask
    a, b, roles = _oriented(a, b, out, pattern.layout)
    (left, right, places), _, columns = _matrices([a, b, mask], roles)
    values = masked_product(left, right, Rows(places.positions, *places.keys), columns=columns.size)
    if places.values is not None:
        values = scatter(len(values), where(places.live, places.values, -1), values)
        widths = (pattern.shape[dim] for dim in sorted(pattern.layout.features))
        slots = len(walk(pattern).values)
        values = unwalk(values.reshape(slots, *widths), pattern.layout, pattern.capacity)
    return pattern._reusing_pattern(values, pattern.layout.for_new_values)


def _oriented(
    a: Labelled, b: Labelled, out: Labels, layout: Layout
) -> tuple[Labelled, Labelled, _Roles]:
    """The operands and their roles, such that the product comes in the order that `layout` has."""
    wanted = tuple(dict.fromkeys(out[level.dim] for level in layout.levels))
    if next(label for label in wanted if (label in a[1]) != (label in b[1])) in b[1]:
        a, b = b, a
    own = dict.fromkeys(b[1][level.dim] for level in b[0].layout.levels)
    rows = tuple(label for label in wanted if label in a[1])
    columns = tuple(label for label in wanted if label not in a[1])
    return a, b, _Roles(rows, tuple(label for label in own if label in a[1]), columns)


def _is_csr(layout: Layout, labels: Labels, rows: Labels, columns: Labels) -> bool:
    return (
        layout.is_stream
        and (layout.lead, len(rows), len(columns)) == (1, 1, 1)
        and tuple(labels[level.dim] for level in layout.levels) == rows + columns
    )


def _matrices(
    operands: Sequence[Labelled], roles: _Roles
) -> tuple[list[Stream], Numbering, Numbering]:
    """Both operands, and any mask, as CSR; and the numbering of the result's rows and columns.

    The mask's rows are sorted. Its values are the slots that they came from, or None if none moved.
    """
    axes = [(roles.rows, roles.inner), (roles.inner, roles.columns), (roles.rows, roles.columns)]
    limit = 1024 + 2 * sum(x.buffer.size + x.layout.segments for x, _ in operands)
    sizes = {label: n for x, labels in operands for label, n in zip(labels, x.shape)}
    as_it_is = [
        _is_csr(x.layout, labels, *own)
        and all(sizes[label] <= limit for label in labels)
        and (k < 2 or (x.layout.ordered and x.layout.distinct))
        for k, ((x, labels), own) in enumerate(zip(operands, axes))
    ]
    walked = {k: walk(x).explode() for k, (x, _) in enumerate(operands) if not as_it_is[k]}
    ids: dict[tuple[int, int], Array] = {}

    def number(labels: Labels, *users: tuple[int, int]) -> Numbering:
        users = tuple((k, axis) for k, axis in users if k in walked)
        if not users:
            size = sizes[labels[0]]
            return Numbering([], size, size, (size,), None)
        lists = [(walked[k], [operands[k][1].index(label) for label in labels]) for k, _ in users]
        numbering = numbered(lists, limit)
        ids.update(zip(users, numbering.ids))
        return numbering

    rows = number(roles.rows, (0, 0), (2, 0))
    inner = number(roles.inner, (0, 1), (1, 0))
    columns = number(roles.columns, (1, 1), (2, 1))

    def matrix(k: int) -> Stream:
        x, labels = operands[k]
        if as_it_is[k]:
            return stream_of(x) if k < 2 else stream_of(x)._replace(values=None)
        entries, (first, second) = walked[k], ([labels.index(n) for n in own] for own in axes[k])
        in_order = k < 2 or ascends(entries, first + [dim for dim in second if dim not in first])
        return order(
            ids[k, 0],
            [ids[k, 1]],
            entries.values if k < 2 else arange(len(entries.values), ids[k, 0], ids[k, 1]),
            segments=(inner if k == 1 else rows).size,
            sizes=() if in_order else (columns.size,),
            ids_ascend=in_order and ascends(entries, first),
        )

    return [matrix(k) for k in range(len(operands))], rows, columns

"""Batches from members of unequal counts and sizes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import Array, cast, namespace, to_device, to_host
from jsparse.core.placement import placed_from_host
from jsparse.encoding import FormatLike
from jsparse.ops.building.construct import zeros
from jsparse.ops.inputs import as_shape, as_values, result_dtype
from jsparse.storage import Layout, SparseArray, layout_of, pack, walk
from jsparse.storage.batch import join
from jsparse.storage.convert import convert
from jsparse.storage.encodings import target_encoding
from jsparse.storage.layout import check_positions
from jsparse.storage.marks import inherited
from jsparse.storage.members import members, stack_leaves
from jsparse.storage.seal import as_capacity


@placed_from_host
def stack(
    arrays: Sequence[Any],
    axis: int = 0,
    *,
    shape: Any = None,
    format: FormatLike = None,
    capacity: int | None = None,
) -> Any:
    """Joins arrays along a new batch level. Members with fewer entries are padded.

    Args:
        arrays: Sparse arrays; or dense ones, such as features and node masks, which are padded
            alike into a dense array.
        axis: Where the new axis goes, among the batch axes.
        shape: One member's shape, to which smaller ones are padded with zeros. Trailing axes
            that need no padding may be left out.
        format: By default the first member's.
        capacity: The slots of each member; by default the largest capacity.

    Example:
        >>> batch = js.stack([js.eye(2), js.eye(3)], shape=(3, 3))
        >>> print(batch.shape, batch.nse, batch.capacity)
        (2, 3, 3) [2 3] 3
    """
    arrays, capacity = list(arrays), as_capacity(capacity)
    if not arrays:
        raise ValueError("stack needs at least one array.")
    sparse = [isinstance(a, SparseArray) for a in arrays]
    if not any(sparse):
        dense = [to_host(as_values(x, name="stack")) for x in arrays]
        size = _common_shape([x.shape for x in dense], shape)
        dtype = result_dtype(*{x.dtype for x in dense})
        return to_device(namespace(*dense).stack([_pad(cast(x, dtype), size) for x in dense], axis))
    if not all(sparse):
        raise ValueError(
            f"stack: member {sparse.index(False)} is dense and member {sparse.index(True)} sparse. "
            "Convert one with js.asarray or todense()."
        )
    first = arrays[0]
    size, batch = _common_shape([a.shape for a in arrays], shape), first.batch_shape
    axis = np.lib.array_utils.normalize_axis_index(axis, first.ndim + 1)
    if axis > len(batch) or any(a.batch_shape != size[: len(batch)] for a in arrays):
        raise ValueError(
            "stack: the new axis is a batch level, so it goes before the sparse axes, and members "
            "that are batches need equal batch shapes. Transpose the result to move the axis."
        )
    dtype = result_dtype(*{a.dtype for a in arrays})
    own = first.layout.encoding.replace(slices=None)
    if any(a.layout.encoding != first.layout.encoding or a.dtype != dtype for a in arrays):
        own = own.replace(explicit_val=None, implicit_val=None)
    whole = own.batched(len(batch) + 1)
    if format is not None:
        whole = target_encoding(format, first.ndim + 1, len(batch) + 1, first.layout.features)
    direct = whole.n_batch == len(batch) + 1
    layout = layout_of(whole.member() if direct else own, size[len(batch) :])

    count = len(arrays) * math.prod(batch)
    check_positions("stack", layout, count * (capacity or max(a.capacity for a in arrays)), count)
    if (
        first.frozen
        and capacity is None
        and layout == first.layout
        and all(map(first._shares_pattern, arrays))
    ):
        result = first._reusing_pattern(
            stack_leaves([cast(to_host(a.buffer), dtype) for a in arrays], (len(arrays),))
        )
    elif not math.prod(batch):
        most = max(a.capacity for a in arrays) if capacity is None or not direct else capacity
        result = zeros(
            (len(arrays), *size),
            dtype,
            format=layout.encoding.batched(len(batch) + 1),
            capacity=None if layout.has_fixed_capacity else most,
        )
    else:
        fitted = [
            _fitted(member, layout, dtype, capacity if direct else None)
            for a in arrays
            for member in (members(a, batch) if batch else [a])
        ]
        result = join(fitted, (len(arrays), *batch), layout, capacity if direct else None)
    if axis:
        result = jax.tree.map(lambda x: namespace(x).moveaxis(x, 0, axis), result)
    return convert(to_device(result), whole, None if direct else capacity, name="stack")


def _common_shape(shapes: list[tuple[int, ...]], shape: Any) -> tuple[int, ...]:
    given = () if shape is None else as_shape(shape, name="stack")
    size = given + shapes[0][len(given) :]
    for i, own in enumerate(shapes):
        if len(own) != len(size) or own[len(given) :] != size[len(given) :]:
            raise ValueError(
                f"stack: member {i} has shape {own}, but the batch's members have {size}. "
                "Members need one rank; pass shape= to pad unequal sizes."
            )
        if any(n > limit for n, limit in zip(own, given)):
            raise ValueError(f"stack: member {i} has shape {own}, which exceeds shape={given}.")
    return size


def _pad(x: Array, shape: tuple[int, ...]) -> Array:
    return (
        x
        if x.shape == shape
        else namespace(x).pad(x, [(0, n - own) for n, own in zip(shape, x.shape)])
    )


def _fitted(a: SparseArray, layout: Layout, dtype: np.dtype, capacity: int | None) -> SparseArray:
    """A member that `join` can pad into `layout`: itself where no entry has to move."""
    a, own = a._reusing_pattern(cast(to_host(a.buffer), dtype)), a.layout
    in_place = own == layout or (
        own.encoding == layout.encoding
        and not (own.overhang or own.has_fixed_capacity)
        and all(
            kind.has_coordinates or old == new
            for kind, old, new in list(zip(own.types, own.sizes, layout.sizes))[1:]
        )
        and all(n <= np.iinfo(np.int32).max for n in layout.shape)
    )
    if in_place and (capacity is None or a.capacity <= capacity):
        return a
    entries = walk(a)
    features = tuple(layout.shape[dim] for dim in entries.features)
    values = _pad(entries.values, (len(entries.values), *features))
    entries = dataclasses.replace(entries, shape=layout.shape, values=values)
    return pack(entries, layout.encoding, capacity, faults=inherited("stack", a))

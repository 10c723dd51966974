"""The last step in making an array: buffer widths, and what a failed check does to the result."""

import operator
from collections.abc import Sequence

import numpy as np

from jsparse.core.arrays import Array, cast, namespace, where
from jsparse.primitives.guard import Faults
from jsparse.storage.array import SparseArray
from jsparse.storage.layout import Layout, buffer_dtype
from jsparse.storage.marks import spoil
from jsparse.storage.pattern import Pattern
from jsparse.storage.walk import spread


def as_capacity(capacity: int | None) -> int | None:
    """A user's `capacity=` as a Python int."""
    if capacity is None:
        return None
    try:
        slots = operator.index(capacity)
    except TypeError:
        slots = -1
    if slots < 0:
        raise ValueError(
            f"capacity must be a static integer, 0 or more, but is {capacity!r}. "
            "It sets the length of the buffers, so it cannot be traced."
        )
    return slots


def check_capacity(faults: Faults, needed: Array, capacity: int) -> None:
    """Refuses more entries than slots."""
    message = f"{{0:,}} entries do not fit capacity={capacity:,}. Pass capacity={{0}} or more."
    faults.check(needed > capacity, message, needed)


def recounted(a: SparseArray, needed: Array) -> SparseArray:
    """A member just packed, whose `nse` is to be `needed` if that did not fit. None is unknown.

    The last segment that has entries is stretched: positions [0, 2, 3, 3] become [0, 2, 7, 7].
    """
    if needed is None or a.layout.has_fixed_capacity:
        return a
    positions = list(a.pattern.positions)
    k, old = [(k, buffer) for k, buffer in enumerate(positions) if buffer is not None][-1]
    most = min(np.iinfo(old.dtype).max, np.iinfo(needed.dtype).max)
    stays = (old != old[-1:]) | (needed <= a.capacity)
    positions[k] = where(stays, old, cast(needed.clip(max=most), old.dtype))
    return SparseArray(a.layout, a.pattern._replace(positions=tuple(positions)), a.buffer)


def seal(
    layout: Layout,
    positions: Sequence[Array],
    coordinates: Sequence[Array],
    values: Array,
    faults: Faults,
    *,
    widen: bool = False,
) -> SparseArray:
    """One member from buffers of any integer dtype.

    Integers that overflow the encoding's widths are refused, or with `widen` get wider ones.
    """
    slots = [0 if c is None else len(c) for c in coordinates]
    bounds = [level.m or size for level, size in zip(layout.levels, layout.sizes)]
    encoding = layout.encoding
    if widen and (encoding.pos_width or encoding.crd_width):
        largest = max((n - 1 for n, c in zip(bounds, coordinates) if c is not None), default=0)
        encoding = encoding.replace(
            pos_width=_wide_enough(encoding.pos_width, max(slots, default=0)),
            crd_width=_wide_enough(encoding.crd_width, largest),
        )
        layout = layout.with_encoding(encoding)
    wide = SparseArray(layout, Pattern(tuple(positions), tuple(coordinates)), values)
    if encoding.explicit_val is not None:
        check_explicit_value(wide, faults)
    pattern = Pattern(
        tuple(
            _narrow(p, encoding.pos_width, n, "posWidth", faults) for p, n in zip(positions, slots)
        ),
        tuple(
            _narrow(c, encoding.crd_width, n - 1, "crdWidth", faults)
            for c, n in zip(_without_padding(wide) if encoding.crd_width else coordinates, bounds)
        ),
    )
    return spoil(SparseArray(layout, pattern, values), faults)


def check_explicit_value(a: SparseArray, faults: Faults) -> None:
    """Refuses stored values other than the encoding's `explicitVal`. Fill may be zero."""
    expected = a.layout.encoding.explicit_val
    assert expected is not None
    _, values, mask = spread(a)
    wrong = values != np.array(expected.value).astype(values.dtype)
    if a.layout.entry_shape or a.layout.has_fixed_capacity:
        wrong = wrong & (values != 0)
    faults.check(
        where(mask, wrong, False).any(),
        f"the encoding has explicitVal = {expected}, but a stored value differs from it.",
    )


def _without_padding(a: SparseArray) -> list[Array]:
    return [
        None if level.coordinates is None else where(level.reach.mask, level.coordinates)
        for level in a.pattern.open(a.layout)
    ]


def _wide_enough(width: int, largest: int) -> int:
    return width and next(w for w in (8, 16, 32, 64) if w >= width and largest < 2**w)


def _narrow(buffer: Array, width: int, bound: int, key: str, faults: Faults) -> Array:
    if buffer is None:
        return None
    dtype = buffer_dtype(width, bound)
    limit = np.iinfo(dtype).max
    if bound > limit and np.iinfo(buffer.dtype).max > limit:
        largest = buffer.max(initial=0)
        message = f"{{0:,}} does not fit {key} = {width}, which holds {limit:,} at most. Widen it."
        faults.check(largest > limit, message, largest)
        buffer = namespace(buffer).where(largest > limit, buffer.clip(max=limit - 1), buffer)
    return cast(buffer, dtype)

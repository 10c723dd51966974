"""What an array's buffers mean, read by MLIR's rules in plain Python."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jsparse as js


class Known(NamedTuple):
    """An operand's elements, and where it stores them. A dense one stores all."""

    x: np.ndarray
    stored: np.ndarray


def widened(x):
    """`x` as float64, complex128 or int64; booleans stay."""
    x = np.asarray(x)
    if x.dtype == bool:
        return x
    floating = np.float64 if jnp.issubdtype(x.dtype, jnp.floating) else np.int64
    return x.astype(np.complex128 if x.dtype.kind == "c" else floating)


def children(level, size, parent, positions):
    """The positions under one parent."""
    if level.kind == "singleton":
        return [parent]
    if level.kind in ("dense", "structured"):
        width = size if level.kind == "dense" else level.n
        return range(parent * width, (parent + 1) * width)
    first = 2 * parent if level.kind == "loose_compressed" else parent
    return range(int(positions[first]), int(positions[first + 1]))


def place(levels, coordinates, rank):
    """The coordinates of the dimensions, from those of some first levels."""
    found = [0] * rank
    for level, c in zip(levels, coordinates):
        found[level.dim] += c * (level.floordiv or 1)
    return tuple(found)


def elements(a):
    """Pairs of an index into the array and one into its flattened value buffer."""
    layout, encoding = a.layout, a.layout.encoding
    positions, coordinates = (
        [None if x is None else np.asarray(x) for x in buffers[a.n_batch :]]
        for buffers in (a.positions, a.coordinates)
    )
    for number, member in enumerate(np.ndindex(a.batch_shape)):
        nodes = [(0, ())]
        for level, pos, crd in zip(encoding.levels, positions, coordinates):
            size = level.size(layout.stored_shape)
            nodes = [
                (child, (*above, child % size if crd is None else int(crd[member][child])))
                for parent, above in nodes
                for child in children(level, size, parent, None if pos is None else pos[member])
            ]
        for position, above in nodes:
            index = _in_window(a, member, place(encoding.levels, above, len(layout.shape)))
            if all(i == int(i) and 0 <= i < n for i, n in zip(index, layout.shape)):
                start = number * int(np.prod(a.buffer.shape[a.n_batch :]))
                yield (*member, *map(int, index)), start + position


def _in_window(a, member, index):
    slices = a.layout.encoding.slices
    if slices is None:
        return index
    window = a._device_pattern().window
    given = itertools.repeat((0, 1)) if window is None else np.asarray(window)[member].T.tolist()
    return [
        (i - (offset if s.offset is None else s.offset)) / (s.stride or stride)
        for i, s, (offset, stride) in zip(index, slices, given)
    ]


def read(a, values=None):
    """A dense or sparse array's `Known`, optionally with other, wide values in its slots."""
    if not isinstance(a, js.SparseArray):
        return Known(widened(a) if values is None else values, np.ones(np.shape(a), bool))
    with np.errstate(all="ignore"):
        flat = (widened(a.buffer) if values is None else values).ravel()
        x, stored = np.zeros(a.shape, flat.dtype), np.zeros(a.shape, bool)
        for index, slot in elements(a):
            x[index] += flat[slot]
            stored[index] = True
    return Known(widened(x.astype(a.dtype)) if x.dtype == np.int64 else x, stored)

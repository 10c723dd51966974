"""Moving dense blocks whole, on their *grid*: the same buffers, with blocks read as features.

A 4 x 6 matrix of 2 x 3 blocks has a grid of shape (2, 2, 2, 3), whose last two axes are features.
"""

from collections.abc import Sequence

from jsparse.core.arrays import Array, where
from jsparse.encoding import FormatLike
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.encodings import result_encoding
from jsparse.storage.layout import Layout, Shape, layout_of
from jsparse.storage.walk import spread


def same_blocks(a: Layout, b: Layout) -> bool:
    """Whether both store the same dense blocks, so that entries can move whole."""
    return (
        bool(a.blocks)
        and a.blocks == b.blocks
        and not any(level.mod for x in (a, b) for level in x.levels[: x.split])
    )


def keeps_blocks(arrays: Sequence[SparseArray], format: FormatLike) -> bool:
    """Whether all have the same dense blocks, and a result in `format` has them too."""
    like = arrays[0].layout
    return (
        all(same_blocks(like, a.layout) and like.features == a.layout.features for a in arrays)
        and format in (None, like.encoding)
        and result_encoding(like, len(like.shape), like.features).levels == like.levels
    )


def on_grid(a: SparseArray) -> SparseArray:
    """`a` with its blocks as features. Their overhang is zeroed, since it may come into view."""

    def inside(a: SparseArray) -> Array:
        _, values, mask = spread(a)
        return where(mask, values)

    values = map_to_arrays(inside, a) if a.layout.overhang else a.buffer
    return a._reusing_pattern(values, a.layout.for_new_values.grid)


def grid_shape(like: Layout, shape: Shape) -> Shape:
    """The shape that `on_grid` gives to an array of `shape`, batch axes included."""
    n_batch = len(shape) - len(like.shape)
    counts = (-(-n // like.blocks.get(axis - n_batch, 1)) for axis, n in enumerate(shape))
    return (*counts, *(like.blocks[dim] for dim in sorted(like.blocks)))


def from_grid(a: SparseArray, layout: Layout) -> SparseArray:
    """An array on `layout.grid` as one under `layout`, keeping its integer widths."""
    widths = {"pos_width": a.layout.encoding.pos_width, "crd_width": a.layout.encoding.crd_width}
    return a._reusing_pattern(a.buffer, layout.with_encoding(layout.encoding.replace(**widths)))


def off_grid(a: SparseArray, like: Layout, shape: Shape) -> SparseArray:
    """A result made on the grid, as an array of `shape` with the blocks of `like`."""
    return from_grid(a, layout_of(like.for_new_values.encoding, shape[a.n_batch :]))


def entry_extents(layout: Layout) -> list[int]:
    """How many elements one entry's block spans along each dimension."""
    extents = [1] * len(layout.shape)
    for level, size in zip(layout.levels[layout.split :], layout.entry_shape):
        extents[level.dim] *= 1 if level.is_whole else max(size, 1)
    return extents

"""A member's pattern as a small grid of shades, in time linear in its entries."""

import numpy as np

from jsparse.storage import SparseArray, walk
from jsparse.storage.layout import Layout

COLOUR = "#2f86e0"  # Shows on white and on black.

_FAINTEST = 0.3


def plane(layout: Layout) -> tuple[int | None, int | None]:
    """The dimensions drawn down and across: the first two, and features only if need be."""
    dims = sorted(range(len(layout.shape)), key=lambda dim: dim in layout.features)
    *_, down, across = None, None, *sorted(dims[:2])
    return down, across


def plane_shape(layout: Layout) -> tuple[int, int]:
    """The sizes of those dimensions. A vector is one row."""
    rows, columns = (1 if dim is None else layout.shape[dim] for dim in plane(layout))
    return rows, columns


def count_cells(member: SparseArray, most: int) -> np.ndarray:
    """How many entries lie in each cell of a grid with up to `most` cells a side."""
    dims, sizes = plane(member.layout), plane_shape(member.layout)
    entries = walk(member).explode(dim for dim in dims if dim is not None)
    grid = [min(max(size, 1), most) for size in sizes]
    cell = np.zeros(len(entries.values), np.int32)
    for dim, size, cells in zip(dims, sizes, grid):
        if dim is not None and size:
            c = entries.coords[dim] if size == cells else entries.coords[dim] * (cells / size)
            cell = cell * cells + c.clip(0, cells - 1).astype(np.int32)
    cell = cell if entries.mask is None else cell[entries.mask]
    return np.bincount(cell, minlength=grid[0] * grid[1]).reshape(grid)


def shades(counts: np.ndarray) -> np.ndarray:
    """0 for an empty cell and 1 for the fullest, on a log scale on which one entry still shows."""
    if counts.max() <= 1:
        return counts.astype(float)
    fullness = np.log(np.maximum(counts, 1)) / np.log(counts.max())
    return np.where(counts > 0, _FAINTEST + (1 - _FAINTEST) * fullness, 0)

"""The `.npz` files of SciPy and pydata/sparse. Their buffers are checked before they are used."""

import math
from typing import Any

import numpy as np

from jsparse.core.arrays import unravel
from jsparse.encoding import Encoding, bsr, resolve_format
from jsparse.interop.pydata_sparse import check_fill_value
from jsparse.io.archive import Archive
from jsparse.io.contents import Contents
from jsparse.io.limits import check_sizes
from jsparse.ops.inputs import dtype_for, narrowed
from jsparse.primitives.guard import Faults

_NUMBERS = "biufc"


def read_foreign_npz(archive: Archive, dtype: Any) -> tuple[Contents, Encoding]:
    """The entries, and the encoding nearest to the file's format."""
    name = _format(archive)
    shape = tuple(archive.of_kind("shape", "iu", 1)[:99].tolist())
    check_sizes(shape)
    if len(shape) != 2 and name not in ("coo", "gcxs") and (name, len(shape)) != ("csr", 1):
        raise ValueError(f"a {name} array cannot have the shape {shape}.")
    data = archive.of_kind("data", _NUMBERS, {"bsr": 3, "dia": 2}.get(name, 1))
    encoding = resolve_format(name if name in ("coo", "csc") else None, len(shape))
    if name == "coo" or (name, len(shape)) == ("gcxs", 1):
        coords, values = _listed(archive, len(shape), len(data)), data
    elif name == "gcxs":
        coords, values, axes = _grouped(archive, data, shape)
        encoding = resolve_format("csc", 2) if axes == [1, 0] else encoding
    elif name == "dia":
        coords, values = _diagonals(archive.of_kind("offsets", "i", 1), data, shape)
    else:
        encoding = bsr(*data.shape[1:]) if name == "bsr" else encoding
        coords, values = _segments(archive, data, shape, by_column=name == "csc")
    faults = Faults("its buffers")
    for axis, (c, size) in enumerate(zip(coords, shape)):
        faults.check_range(c, size, None, f"axis {axis}")
    return Contents(shape, coords, narrowed(values, dtype_for(data.dtype, dtype))), encoding


def _format(archive: Archive) -> str:
    if "fill_value" in archive:  # pydata's, whose older releases do not name the format.
        check_fill_value(archive.of_kind("fill_value", _NUMBERS, 0))
        return "coo" if "coords" in archive else "gcxs"
    name = archive.text("format")
    if name not in ("coo", "csr", "csc", "bsr", "dia"):
        raise ValueError(
            f"SciPy saves coo, csr, csc, bsr and dia, but the format is {name[:20]!r}."
        )
    return name


def _listed(archive: Archive, rank: int, count: int) -> list[np.ndarray]:
    if "coords" in archive:
        coords = list(archive.of_kind("coords", "iu", 2)[: rank + 1])
    else:
        names = ("indices",) if "indices" in archive else ("row", "col")[-rank:]
        coords = [archive.of_kind(name, "iu", 1) for name in names]
    if [len(c) for c in coords] != [count] * rank:
        raise ValueError(f"each of the {count:,} values needs {rank} coordinates.")
    return coords


def _grouped(
    archive: Archive, data: np.ndarray, shape: tuple[int, ...]
) -> tuple[list[np.ndarray], np.ndarray, list[int]]:
    """GCXS is CSR whose rows number some axes, and its columns the rest. Also gives their order."""
    first = archive.of_kind("compressed_axes", "iu", 1)[:99].tolist()
    rest = [axis for axis in range(len(shape)) if axis not in first]
    if not (first and rest) or len(first + rest) != len(shape):
        raise ValueError(f"an array of shape {shape} cannot have the compressed axes {first}.")
    groups = [[shape[axis] for axis in axes] for axes in (first, rest)]
    matrix = tuple(map(math.prod, groups))
    check_sizes(matrix)
    flat, values = _segments(archive, data, matrix, by_column=False)
    coords = [c for index, sizes in zip(flat, groups) for c in unravel(index, sizes)]
    return [coords[k] for k in np.argsort(first + rest)], values, first + rest


def _diagonals(
    offsets: np.ndarray, data: np.ndarray, shape: tuple[int, ...]
) -> tuple[list[np.ndarray], np.ndarray]:
    """As in SciPy's conversions, the zeros on a diagonal are not entries."""
    if len(offsets) != len(data):
        raise ValueError(f"there are {len(data):,} diagonals, but {len(offsets):,} offsets.")
    diagonal, columns = np.nonzero(data)
    rows = columns - offsets[diagonal]
    inside = (rows >= 0) & (rows < shape[0]) & (columns < shape[1])
    return [rows[inside], columns[inside]], data[diagonal, columns][inside]


def _segments(
    archive: Archive, data: np.ndarray, shape: tuple[int, ...], *, by_column: bool
) -> tuple[list[np.ndarray], np.ndarray]:
    indptr, indices = (
        archive.of_kind(name, "iu", 1).astype(np.int64) for name in ("indptr", "indices")
    )
    major, minor = (1, *shape)[-2:][:: -1 if by_column else 1]
    r, c = data.shape[1:] or (1, 1)
    counts = np.diff(indptr)
    if (
        len(counts) * r != major
        or indptr[:1].tolist() != [0]
        or (indptr < 0).any()
        or (counts < 0).any()
        or not indptr[-1] <= len(indices) == len(data)
    ):
        raise ValueError(f"indptr does not divide {len(data):,} entries among {major:,} segments.")
    indices, data = indices[: indptr[-1]], data[: indptr[-1]]
    Faults("its buffers").check_range(indices, minor // c, None, "the compressed axis")
    coords = [np.repeat(np.arange(len(counts)), counts), indices]
    if data.ndim > 1:
        block, i, j = (
            np.unravel_index(np.arange(data.size), data.shape) if data.size else [indices] * 3
        )
        coords = [coords[0][block] * r + i, indices[block] * c + j]
    return coords[:: -1 if by_column else 1][-len(shape) :], data.reshape(-1)

"""Arrays from coordinates and from nothing."""

import itertools
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import Array, arange, cast, index_dtype, namespace, to_host, where
from jsparse.core.placement import placed_from_host
from jsparse.encoding import Encoding, FormatLike, resolve_format
from jsparse.ops.inputs import as_indices, as_shape, as_values, check_sums
from jsparse.primitives.guard import Faults
from jsparse.storage import Entries, SparseArray, pack
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.convert import store
from jsparse.storage.layout import new_layout
from jsparse.storage.seal import as_capacity


@placed_from_host
def from_coords(
    coords: Any,
    values: Any,
    shape: Any,
    format: FormatLike = None,
    *,
    mask: Any = None,
    capacity: int | None = None,
    n_batch: int | None = None,
    dtype: Any = None,
) -> SparseArray:
    """An array from coordinates in any order. Duplicates add, unless the format keeps them.

    Args:
        coords: One integer array `[E]` for each sparse axis. With leading axes, `[..., E]`, they
            give a batch.
        values: A scalar, `[E]`, or `[E, F]` for a trailing dense level of features.
        shape: The shape, with or without the axes of the features and of a batch.
        format: By default CSR for two sparse axes and COO otherwise.
        mask: Which of the `E` to use; the others may hold anything.
        capacity: The slots of the result. By default exact when concrete, and `E` when traced.
        n_batch: How many leading axes become batch levels.
        dtype: The dtype of the values.

    Example:
        >>> a = js.from_coords(([1, 0, 1], [0, 2, 0]), [1.0, 2.0, 3.0], (2, 3))
        >>> print(a.todense())
        [[0. 0. 2.]
         [4. 0. 0.]]
    """
    name, capacity = "from_coords", as_capacity(capacity)
    coords = [as_indices(c, name=f"{name}: coordinates") for c in to_host(coords)]
    if mask is not None:
        mask = to_host(as_values(mask, bool, name=name))
    values = to_host(as_values(values, dtype, name=name, mask=mask))
    shape = as_shape(shape, name=name)
    shapes = sorted({c.shape for c in coords})
    if len(shapes) != 1 or not shapes[0]:
        raise ValueError(
            f"{name}: coords needs one array per sparse axis, all of one length, as in "
            f"(rows, columns), but has shapes {[c.shape for c in coords][:8]}."
        )
    listed = shapes[0]
    if not values.ndim:
        values = namespace(values).broadcast_to(values, listed)
    for label, found in (
        ("values", values.shape[: len(listed)]),
        ("mask", listed if mask is None else mask.shape),
    ):
        if found != listed:
            raise ValueError(
                f"{name}: the coordinates have shape {listed}, but the {label} {found}. coords "
                "holds one array per sparse axis; transpose an [E, ndim] array first."
            )
    batch, features = listed[:-1], values.shape[len(listed) :]
    sparse = _sparse_shape(shape, batch, len(coords), features)
    whole = batch + sparse + features
    if batch and n_batch is None:
        n_batch = len(batch)
    encoding = _with_features(format, len(whole), n_batch, len(features))
    if batch and encoding.n_batch != len(batch):
        raise ValueError(f"{name}: coordinates of shape {listed} give n_batch={len(batch)}.")
    encoding.check_tensor(whole, values.dtype)
    if new_layout(encoding.member(), whole[encoding.n_batch :]).distinct:
        check_sums(coords, values, mask, name)

    def checked(coords: list[Array], values: Array, mask: Array) -> tuple[Entries, Faults]:
        faults, narrow = Faults(name), []
        for axis, (c, size) in enumerate(zip(coords, sparse), len(batch)):
            outside = faults.check_range(c, size, mask, f"axis {axis}")
            c = c if faults.flag is None else where(~outside, c)
            narrow.append(cast(c, index_dtype(size)))
        return Entries(sparse + features, (*narrow, *[None] * len(features)), values, mask), faults

    if not batch:
        entries, faults = checked(coords, values, mask)
        return store(entries, encoding, capacity, faults=faults)

    def member(arrays: tuple) -> SparseArray:
        entries, faults = checked(*arrays)
        return pack(entries, encoding.member(), capacity, faults=faults)

    blocked = new_layout(encoding.member(), sparse + features).has_blocks
    return map_to_arrays(
        member,
        (coords, values, mask),
        batch,
        capacity if blocked or capacity is not None else listed[-1],
    )


def _sparse_shape(shape: tuple, batch: tuple, rank: int, features: tuple) -> tuple[int, ...]:
    readings = set()
    for before, after in itertools.product((batch, ()), (features, ())):
        middle = shape[len(before) : len(before) + rank]
        if len(middle) == rank and before + middle + after == shape:
            readings.add(middle)
    if len(readings) == 1:
        return readings.pop()
    if readings:
        raise ValueError(
            f"from_coords: the shape {shape} may leave out the batch axes {batch} or the features "
            f"{features}. Give it with both, or with neither."
        )
    raise ValueError(
        f"from_coords: {rank} coordinate arrays and features of shape {features} do not make the "
        f"shape {shape}. Give one array per sparse axis; transpose an [E, ndim] array first."
    )


def _with_features(format: FormatLike, ndim: int, n_batch: int | None, n_dense: int) -> Encoding:
    """The format with feature levels; or as it is, if it covers those axes itself."""
    try:
        return resolve_format(format, ndim, n_batch=n_batch, n_dense=n_dense)
    except ValueError:
        return resolve_format(format, ndim, n_batch=n_batch)


@placed_from_host
def ell(
    indices: Any, values: Any, shape: Any, format: FormatLike = None, *, capacity: int | None = None
) -> SparseArray:
    """A matrix from `[rows, k]` neighbour lists, in which -1 is an empty slot.

    Leading axes give a batch, and further axes of `values` features.

    Example:
        >>> print(js.ell([[2, 0], [1, -1]], [[1.0, 2.0], [3.0, 9.0]], (2, 3)).todense())
        [[2. 0. 1.]
         [0. 3. 0.]]
    """
    indices = as_indices(indices, name="ell: indices")
    values, shape = to_host(as_values(values, name="ell")), as_shape(shape, name="ell")
    if indices.ndim < 2 or (values.ndim and values.shape[: indices.ndim] != indices.shape):
        raise ValueError(
            f"ell: indices and values need the shape [rows, k], but have {indices.shape} and "
            f"{values.shape}."
        )
    *batch, rows, k = indices.shape
    features, listed = values.shape[indices.ndim :], (*batch, rows * k)
    if _sparse_shape(shape, tuple(batch), 2, features)[0] != rows:
        raise ValueError(f"ell: there are {rows} neighbour lists, but the shape is {shape}.")
    xp, columns = namespace(indices), indices.reshape(listed)
    row = xp.broadcast_to(xp.repeat(arange(rows, indices), k), listed)
    values = values.reshape(listed + features) if values.ndim else values
    mask = columns != -1 if columns.dtype.kind == "i" else None
    return from_coords((row, columns), values, shape, format, mask=mask, capacity=capacity)


def zeros(
    shape: Any,
    dtype: Any = float,
    *,
    format: FormatLike = None,
    capacity: int | None = None,
    n_batch: int | None = None,
    n_dense: int | None = None,
) -> SparseArray:
    """An array with no entries. Give `capacity=` to start a loop carry.

    Example:
        >>> a = js.zeros((3, 4), capacity=8)
        >>> print(a.nse, a.capacity)
        0 8
    """
    shape = as_shape(shape, name="zeros")
    encoding = resolve_format(format, len(shape), n_batch=n_batch, n_dense=n_dense)
    n = encoding.n_batch
    features = sorted(n + dim for dim in new_layout(encoding.member(), shape[n:]).features)
    coords = tuple(None if dim in features else np.zeros(0, np.int32) for dim in range(len(shape)))
    values = np.zeros((0, *(shape[dim] for dim in features)), jax.dtypes.canonicalize_dtype(dtype))
    entries = Entries(shape, coords, values, distinct=True)
    return store(entries, encoding, as_capacity(capacity), faults=Faults("zeros"))


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    *,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """An `N` by `M` matrix with ones on diagonal `k`.

    Example:
        >>> print(js.eye(2, 3, k=1).todense())
        [[0. 1. 0.]
         [0. 0. 1.]]
    """
    N, M = as_shape((N, N if M is None else M), name="eye")
    rows = np.arange(max(-k, 0), max(min(N, M - k), -k, 0))
    return from_coords((rows, rows + k), 1, (N, M), format, capacity=capacity, dtype=dtype)

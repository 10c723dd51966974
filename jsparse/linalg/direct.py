"""Direct solves: the way to the host and back, for batches of matrices and right-hand sides."""

import enum
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core import sharding
from jsparse.core.arrays import Array, is_traced, where
from jsparse.linalg import fill, lu
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray, walk


class Status(enum.IntEnum):
    """How a direct solve ended."""

    SOLVED = 0
    SINGULAR = 1
    NOT_FINITE = 2
    DECLINED = 3  # The factors would cost too much, and were not computed.


def attempt(
    transposed: bool, a: SparseArray, b: Array, budget: Array = math.inf
) -> tuple[Array, Array]:
    """Solves for each column of `b`, with `a` or its transpose; returns that and a `Status`.

    Under a finite `budget`, a matrix that `fill.affordable` rejects is declined.
    """
    entries = walk(a.T if transposed else a).explode()
    matrix = [where(entries.mask, x) for x in (*entries.coords, entries.values)]
    budget = budget if is_traced(budget) else np.float32(budget)
    if not is_traced(*matrix, b, budget):
        return _solve_batch(*matrix, b, budget)
    *coords, values = matrix
    values, words = _as_words(values), _as_words(b)
    types = jax.ShapeDtypeStruct(words.shape, words.dtype), jax.ShapeDtypeStruct((), np.int32)
    callback = functools.partial(_solve_words, b.dtype)
    results = jax.pure_callback(
        callback, types, *coords, values, words, budget, vmap_method="expand_dims"
    )
    words, status, _ = sharding.vary_alike([*results, b])
    return _from_words(words, b.dtype), status


def check(status: Array, dtype: np.dtype, faults: Faults) -> None:
    """Refuses an attempt that found the matrix at fault."""
    faults.check(
        status == Status.NOT_FINITE.value,
        "the matrix holds NaN or inf, so it counts as singular. Look at a.values.",
    )
    faults.check(
        status == Status.SINGULAR.value,
        f"the matrix is singular to the precision of {dtype}. Look for empty rows and columns, or "
        "add a multiple of js.eye. If it is only ill-conditioned, build it in float64, with x64. "
        "If there are many solutions and any will do, pass method='gmres'.",
    )


def _as_words(x: Array) -> Array:
    """The bits of `x` along a new last axis.

    A callback may run on a thread outside the caller's `jax.enable_x64`, where JAX narrows floats.
    """
    parts = jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x
    return lax.bitcast_convert_type(parts, np.uint32).reshape(*x.shape, x.dtype.itemsize // 4)


def _from_words(words: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "c":
        return lax.complex(
            *(_from_words(x, np.finfo(dtype).dtype) for x in jnp.split(words, 2, -1))
        )
    return lax.bitcast_convert_type(words, dtype).reshape(words.shape[:-1])


def _solve_words(dtype: np.dtype, *operands: Array) -> tuple[np.ndarray, np.ndarray]:
    *coords, values, b, budget = map(np.asarray, operands)
    values, b = (np.ascontiguousarray(x).view(dtype)[..., 0] for x in (values, b))
    x, status = _solve_batch(*coords, values, b, budget)
    return np.ascontiguousarray(x)[..., None].view(np.uint32), status


def _solve_batch(*operands: Array) -> tuple[np.ndarray, np.ndarray]:
    """Leading axes are `vmap`'s, and broadcast. Right-hand sides of one matrix share its LU."""
    *matrix, b, budget = map(np.asarray, operands)
    matrix = list(np.broadcast_arrays(*matrix))
    matrices = matrix[0].shape[:-1]
    batch = np.broadcast_shapes(matrices, b.shape[:-2], budget.shape)
    x, status = np.array(np.broadcast_to(b, batch + b.shape[-2:])), np.zeros(batch, np.int32)
    budget = np.broadcast_to(budget, batch)
    for index in np.ndindex(matrices):
        sharing = tuple(slice(None) if n == 1 else i for i, n in zip(index, matrices))
        columns = np.moveaxis(x[sharing], -2, 0)
        rows, cols, values = (part[index] for part in matrix)
        with np.errstate(all="ignore"):
            flat = columns.reshape(len(columns), -1)
            result = _solve(rows, cols, values, flat, budget[sharing].max(initial=0))
            failed = isinstance(result, Status)
            status[sharing] = result if failed else Status.SOLVED
            columns[...] = np.nan if failed else np.reshape(result, columns.shape)
    return x, status


def _solve(
    rows: Array, columns: Array, values: Array, b: np.ndarray, budget: float
) -> np.ndarray | Status:
    from scipy import sparse

    n, wide = len(b), np.result_type(b.dtype, np.float64)
    if not budget:
        return Status.DECLINED
    # The caller refuses a broken pattern, but only afterwards.
    coords = tuple(np.clip(x, 0, n - 1) for x in (rows, columns))
    matrix = sparse.csr_array((values.astype(wide), coords), shape=(n, n))
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        return Status.NOT_FINITE
    if budget < math.inf and not fill.affordable(matrix, budget):
        return Status.DECLINED
    x = lu.solve(matrix, b)
    return Status.SINGULAR if x is None else x

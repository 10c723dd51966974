"""SciPy's sparse LU, run on the host in double precision."""

import jax
import numpy as np

from jsparse.primitives import sharding
from jsparse.primitives.arrays import Array, is_traced, where
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray, walk


def attempt(a: SparseArray, b: Array, transposed: bool, faults: Faults) -> Array:
    """Solves for each column of `b`, with `a` or its transpose, and checks that it is regular."""
    entries = walk(a.T if transposed else a).explode()
    operands = [*(where(entries.mask, x) for x in (*entries.coords, entries.values)), b]
    if is_traced(*operands):
        types = jax.ShapeDtypeStruct(b.shape, b.dtype), jax.ShapeDtypeStruct((), bool)
        results = jax.pure_callback(_solve_batch, types, *operands, vmap_method="expand_dims")
        x, singular, _ = sharding.vary_alike([*results, b])
    else:
        x, singular = _solve_batch(*operands)
    faults.check(
        singular,
        f"the matrix is singular to the precision of {b.dtype}, or holds NaN or inf. Look for "
        "empty rows and columns, or add a multiple of js.eye.",
    )
    return x


def _solve_batch(*operands: Array) -> tuple[np.ndarray, np.ndarray]:
    """Leading axes are `vmap`'s, and broadcast. Right-hand sides of one matrix share its LU."""
    *matrix, b = map(np.asarray, operands)
    matrix = list(np.broadcast_arrays(*matrix))
    matrices = matrix[0].shape[:-1]
    batch = np.broadcast_shapes(matrices, b.shape[:-2])
    x, singular = np.array(np.broadcast_to(b, batch + b.shape[-2:])), np.zeros(batch, bool)
    for index in np.ndindex(matrices):
        sharing = tuple(slice(None) if n == 1 else i for i, n in zip(index, matrices))
        columns = np.moveaxis(x[sharing], -2, 0)
        rows, cols, values = (part[index] for part in matrix)
        solution = _solve(rows, cols, values, columns.reshape(len(columns), -1))
        singular[sharing] = solution is None
        columns[...] = np.nan if solution is None else solution.reshape(columns.shape)
    return x, singular


def _solve(rows: Array, columns: Array, values: Array, b: np.ndarray) -> np.ndarray | None:
    """The solution, or None if the matrix is singular."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    n, wide = len(b), np.result_type(b.dtype, np.float64)
    matrix = sparse.csc_array((values.astype(wide), (rows, columns)), shape=(n, n))
    matrix.eliminate_zeros()
    # With every row and column scaled to 1, a small pivot means dependence, not a choice of units.
    scales = []
    for axis in 1, 0:
        largest = abs(matrix).max(axis=axis).toarray().ravel()
        if not (np.isfinite(largest).all() and largest.all()):
            return None
        scales.append(scale := sparse.diags_array(1 / largest))
        matrix = scale @ matrix if axis else matrix @ scale
    try:
        factors = splu(matrix.tocsc())
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None
    if np.abs(factors.U.diagonal()).min() <= max(np.finfo(b.dtype).eps, n * np.finfo(wide).eps):
        return None
    return scales[1] @ factors.solve(scales[0] @ b.astype(wide))

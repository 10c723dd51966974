"""SciPy's sparse LU of a balanced matrix in double precision, with iterative refinement."""

from typing import Any

import numpy as np

from jsparse.linalg.scaling import balance, length, rough, row_sizes

MOST_REFINEMENTS = 10
EPS = float(np.finfo(np.float64).eps)


def solve(matrix: Any, b: np.ndarray) -> np.ndarray | None:
    """The solution for each column of `b`, or None if the matrix is singular.

    `matrix` is SciPy's, finite, and in double precision. Its entries were rounded to `b`'s dtype.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    eps = float(np.finfo(b.dtype).eps)
    # Powers of two scale without rounding.
    rows, columns = (np.exp2(np.round(np.log2(x))) for x in balance(abs(matrix), np.ones(len(b))))
    matrix = (sparse.diags_array(rows) @ matrix @ sparse.diags_array(columns)).tocsc()
    magnitudes, b = abs(matrix), rows[:, None] * b.astype(matrix.dtype)
    if not (magnitudes.sum(0).all() and magnitudes.sum(1).all()):
        return None
    try:
        factors = splu(matrix)
    except RuntimeError as error:
        if "singular" not in str(error) and "failed to factorize" not in str(error):
            raise
        return None
    sensitivity = _sensitivity(factors, magnitudes, matrix.data)
    if not sensitivity * EPS < 0.1:
        return None
    x = _refined(factors, matrix, b, eps)
    own, full = row_sizes(magnitudes, 1 / columns[:, None], x, b)
    if (abs(b - matrix @ x) > eps**0.75 * (own + eps**0.25 * full)).any():
        return None
    # Rounding to float32 makes a singular matrix regular, with a tiny pivot. Regular ones come as
    # near, so this one is refused only if its solution is so large that `b` is lost in rounding.
    lost = eps * np.linalg.norm(own, axis=0) > 1e-3 * np.linalg.norm(b, axis=0)
    doubtful = sensitivity * eps > 0.5 and lost.any()
    if doubtful and abs(factors.U.diagonal()).min() < len(b) ** 0.5 * eps:
        return None
    return columns[:, None] * x


def _sensitivity(factors: Any, magnitudes: Any, like: np.ndarray) -> float:
    """About 1 over the relative change of the entries that makes the matrix singular.

    One step of inverse iteration on each side gives the vectors that the matrix shrinks most.
    Unlike a pivot or a condition number, the result does not grow with a bad choice of units.
    """
    right = factors.solve(rough(factors.shape[0], like))
    right /= length(right)
    return float(abs(factors.solve(right, "H")) @ (magnitudes @ abs(right)))


def _refined(factors: Any, matrix: Any, b: np.ndarray, eps: float) -> np.ndarray:
    """Corrects the solution while that helps, by residuals that are more precise than it."""
    precise = matrix.astype(np.result_type(matrix.dtype, np.longdouble)) if eps == EPS else matrix
    x, before = factors.solve(b), np.full(b.shape[1], np.inf)
    for _ in range(MOST_REFINEMENTS):
        correction = factors.solve((b - precise @ x).astype(b.dtype))
        change = abs(correction).max(0) / abs(x).max(0)
        x += correction
        if not ((change > eps) & (change < before / 2)).any():
            break
        before = change
    return x

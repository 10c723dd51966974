"""Expected values, from NumPy and SciPy."""

import numpy as np
import scipy.sparse as sp


def rows_of(a: sp.csr_array) -> np.ndarray:
    return np.arange(a.shape[0], dtype=np.int32).repeat(np.diff(a.indptr))


def with_values(a: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, a.indices, a.indptr), a.shape)


def buffers(a: sp.csr_array | sp.csc_array) -> tuple[np.ndarray, ...]:
    """The form in which sparse results are compared, so that their order counts."""
    return a.indptr, a.indices, a.data


def sample(a: sp.csr_array, u: np.ndarray, vt: np.ndarray) -> np.ndarray:
    """`u @ vt.T` at the entries of `a`."""
    rows, out = rows_of(a), np.empty(a.nnz, u.dtype)
    for start in range(0, a.nnz, 1024):
        part = slice(start, start + 1024)
        out[part] = np.einsum("ek,ek->e", u.take(rows[part], 0), vt.take(a.indices[part], 0))
    return out


def row_totals(a: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """For each entry, the sum of `values` over its row."""
    rows = rows_of(a)
    return np.bincount(rows, values)[rows].astype(values.dtype)


def softmax(a: sp.csr_array, scores: np.ndarray) -> np.ndarray:
    """Over each row. The benchmarks' scores are small, so they need no shift."""
    return np.exp(scores) / row_totals(a, np.exp(scores))


def softmax_vjp(a: sp.csr_array, p: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
    return p * (cotangent - row_totals(a, p * cotangent))

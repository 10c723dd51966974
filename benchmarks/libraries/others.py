"""SciPy, GraphBLAS and CuPy."""

from collections.abc import Callable
from typing import Any

import scipy.sparse as sp

from ..case import Call
from ..reference import buffers


def scipy(f: Callable[[], Any]) -> Call:
    """For a sparse result, which must be sorted: that costs nothing where SciPy knows it is."""

    def run() -> Any:
        result = f()
        result.sort_indices()
        return result

    return Call(run, buffers)


def graphblas(f: Callable, *args: Any) -> Call:
    """`f(graphblas, *operands)`, with the sorting that GraphBLAS defers finished."""
    import graphblas as gb

    operands = [gb.io.from_scipy_sparse(x) if sp.issparse(x) else x for x in args]

    def run() -> Any:
        result = f(gb, *operands)
        result.wait()
        return result

    return Call(run, lambda result: result.to_csr())


def cupy(a: sp.csr_array, x: Any, steps: int = 1) -> Call:
    """`a @ x` by cuSPARSE, with `x` in the column-major order that CuPy hands to it."""
    import cupy as cp
    from cupyx.scipy.sparse import csr_matrix

    a, x = csr_matrix(sp.csr_matrix(a)), cp.asfortranarray(cp.asarray(x))

    def run() -> Any:
        for _ in range(steps):
            y = a @ x
        return y

    return Call(run, cp.asnumpy, steps, lambda _: cp.cuda.Device().synchronize())

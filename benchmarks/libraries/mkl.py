"""MKL's inspector-executor interface, from the `mkl` wheel, with 32-bit indices."""

import ctypes as c
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..case import Call
from ..data import empty

PLAIN, ROW_MAJOR, GNU_THREADS, EXPECTED_CALLS = 10, 101, 3, 100_000
ONE, ZERO = c.c_float(1), c.c_float(0)


class Description(c.Structure):
    _fields_ = (("type", c.c_int), ("mode", c.c_int), ("diag", c.c_int))


GENERAL = Description(20, 42, 50)


@cache
def _library() -> c.CDLL:
    files = metadata.files("mkl") or []
    path = next(f.locate() for f in files if f.name.startswith("libmkl_rt.so"))
    # torch holds another MKL, whose symbols must be bound before this one's become visible.
    # It also brings GNU OpenMP, and Intel's runtime is not safe beside that in one process.
    with suppress(ImportError):
        import torch  # noqa: F401
    library = c.CDLL(str(path))
    library.MKL_Set_Threading_Layer(GNU_THREADS)
    return library


def _sparse(name: str, *args: Any) -> None:
    if status := getattr(_library(), f"mkl_sparse_{name}")(*args):
        raise RuntimeError(f"mkl_sparse_{name} returned status {status}")


def _pointer(x: np.ndarray) -> c.c_void_p:
    return c.c_void_p(x.ctypes.data)


class Matrix:
    """Owns a handle: to a copy of a CSR or BSR array, or for MKL to fill."""

    def __init__(self, a: sp.csr_array | sp.bsr_array | None = None) -> None:
        self.handle = c.c_void_p()
        if a is None:
            return
        self.source = a = a.copy()  # MKL keeps these pointers and may reorder what they hold.
        sizes = a.shape
        if a.format == "bsr":
            block = a.blocksize[0]
            sizes = (ROW_MAJOR, a.shape[0] // block, a.shape[1] // block, block)
        pointers = map(_pointer, (a.indptr, a.indptr[1:], a.indices, a.data))
        _sparse(f"s_create_{a.format}", c.byref(self.handle), 0, *sizes, *pointers)

    def __del__(self) -> None:
        if self.handle:
            _sparse("destroy", self.handle)

    def buffers(self) -> tuple[np.ndarray, ...]:
        base, rows, columns = c.c_int(), c.c_int(), c.c_int()
        starts, ends, indices, values = (c.POINTER(t)() for t in [c.c_int] * 3 + [c.c_float])
        outputs = base, rows, columns, starts, ends, indices, values
        _sparse("s_export_csr", self.handle, *map(c.byref, outputs))
        positions = np.append(0, np.ctypeslib.as_array(ends, (rows.value,)))
        stored = (np.ctypeslib.as_array(p, (positions[-1],)).copy() for p in (indices, values))
        return positions, *stored


def spmm(a: sp.csr_array | sp.bsr_array, x: np.ndarray) -> Call:
    m, k, operand, product = Matrix(a), x.shape[1], _pointer(x), _library().mkl_sparse_s_mm
    _sparse("set_mm_hint", m.handle, PLAIN, GENERAL, ROW_MAJOR, k, EXPECTED_CALLS)
    _sparse("optimize", m.handle)

    def run() -> np.ndarray:
        y = empty(a.shape[0], k)
        product(PLAIN, ONE, m.handle, GENERAL, ROW_MAJOR, operand, k, k, ZERO, _pointer(y), k)
        return y

    return Call(run)


def spmv(a: sp.csr_array, x: np.ndarray, steps: int) -> Call:
    m, product = Matrix(a), _library().mkl_sparse_s_mv
    _sparse("set_mv_hint", m.handle, PLAIN, GENERAL, EXPECTED_CALLS)
    _sparse("optimize", m.handle)

    def run() -> np.ndarray:
        y = empty(a.shape[0])
        args = PLAIN, ONE, m.handle, GENERAL, _pointer(x), ZERO, _pointer(y)
        for _ in range(steps):
            product(*args)
        return y

    return Call(run, operations=steps)


def spgemm(a: sp.csr_array, b: sp.csr_array) -> Call:
    left, right = Matrix(a), Matrix(b)

    def run() -> Matrix:
        result = Matrix()
        _sparse("spmm", PLAIN, left.handle, right.handle, c.byref(result.handle))
        _sparse("order", result.handle)
        return result

    return Call(run, Matrix.buffers)

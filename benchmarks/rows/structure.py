"""Operations that make a new pattern. Every result must come out sorted, without duplicates."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO

import jsparse as js

from ..case import Call, Case, Row, Skip
from ..data import Inputs, weighted
from ..libraries import mkl, others, xla
from ..reference import buffers, rows_of, with_values

MAX_PRODUCTS = 10_000_000  # Scalar products in one sparse @ sparse, which also bound its result.

ours = partial(xla.jitted, read=xla.our_buffers)
bcoo = partial(xla.jitted, read=xla.bcoo_buffers)


def bcoo_pair(op: Callable, a: sp.csr_array, b: sp.csr_array, count: int) -> Call:
    if op is not operator.add and a.nnz * b.nnz > 2e8:
        raise Skip(f"visits all {a.nnz * b.nnz:.0e} pairs of entries")
    return bcoo(lambda a, b: op(a, b).sum_duplicates(nse=count), xla.bcoo(a), xla.bcoo(b))


def overlapping(a: sp.csr_array) -> sp.csr_array:
    """`a` with a random half of its entries moved along their rows."""
    rng = np.random.default_rng(0)
    shifts = rng.integers(1, 100, a.nnz) * rng.integers(2, size=a.nnz)
    return weighted(
        sp.coo_array((a.data, (rows_of(a), (a.indices + shifts) % a.shape[1])), a.shape)
    )


def elementwise(op: Callable, graphblas: Callable, inputs: Inputs) -> Iterator[Case]:
    for name, a in inputs.matrices.items():
        b = overlapping(a)
        expected = op(a, b)

        def scipy() -> Any:
            result = op(a, b)
            result.has_sorted_indices = True  # True of canonical operands; spares SciPy a scan.
            return result

        contestants = {
            "ours": lambda: ours(op, xla.ours(a), xla.ours(b)),
            "scipy": lambda: Call(scipy, buffers),
            "graphblas": lambda: others.graphblas(graphblas, a, b),
            "bcoo": lambda: bcoo_pair(op, a, b, expected.nnz),
        }
        yield Case(name, lambda: buffers(expected), contestants)


add = partial(elementwise, operator.add, lambda gb, a, b: a.ewise_add(b, gb.binary.plus).new())
multiply = partial(
    elementwise, operator.mul, lambda gb, a, b: a.ewise_mult(b, gb.binary.times).new()
)


def to_csc(inputs: Inputs) -> Iterator[Case]:
    for name, a in inputs.matrices.items():
        contestants = {
            "ours": lambda: ours(lambda a: a.asformat("csc"), xla.ours(a)),
            "scipy": lambda: Call(a.tocsc, buffers),
            "graphblas": lambda: others.graphblas(lambda _, a: a.T.new(), a),
            "bcoo": lambda: bcoo(lambda a: a.T.sort_indices(), xla.bcoo(a)),
        }
        yield Case(name, lambda: buffers(a.tocsc()), contestants)


def from_coords(inputs: Inputs) -> Iterator[Case]:
    for name, a in inputs.matrices.items():
        order = np.random.default_rng(0).permutation(a.nnz)
        i, j, v = rows_of(a)[order], a.indices[order], a.data[order]

        def build(gb: Any, i: np.ndarray, j: np.ndarray) -> Any:
            m, n = a.shape
            return gb.Matrix.from_coo(i, j, v, nrows=m, ncols=n, dup_op=gb.binary.plus)

        contestants = {
            "ours": lambda: ours(lambda c, v: js.from_coords(c, v, a.shape, "csr"), (i, j), v),
            "scipy": lambda: Call(sp.coo_array((v, (i, j)), a.shape).tocsr, buffers),
            "graphblas": lambda: others.graphblas(build, i.astype(np.uint64), j.astype(np.uint64)),
            "bcoo": lambda: bcoo(
                lambda *parts: BCOO(parts, shape=a.shape).sum_duplicates(nse=a.nnz),
                v,
                np.stack([i, j], 1),
            ),
        }
        yield Case(name, lambda: buffers(a), contestants)


def spgemm(inputs: Inputs) -> Iterator[Case]:
    """`a @ a`, or `a @ a.T` where `a` is not square, cut to the leading rows within the bound."""
    for name, whole in inputs.matrices.items():
        square = whole.shape[0] == whole.shape[1]
        b = whole if square else whole.T.tocsr()
        products = with_values(whole, np.diff(b.indptr)[whole.indices].astype(np.int64)).sum(1)
        rows = max(1, int(np.searchsorted(products.cumsum(), MAX_PRODUCTS, "right")))
        a = whole[:rows]
        expected = (a @ b).sorted_indices()
        left = "a" if rows == whole.shape[0] else f"a[:{rows}]"
        contestants = {
            "ours": lambda: ours(
                lambda a, b: js.matmul(a, b, capacity=expected.nnz), xla.ours(a), xla.ours(b)
            ),
            "mkl": lambda: mkl.spgemm(a, b),
            "graphblas": lambda: others.graphblas(lambda _, a, b: a.mxm(b).new(), a, b),
            "scipy": lambda: others.scipy(lambda: a @ b),
            "bcoo": lambda: bcoo_pair(operator.matmul, a, b, expected.nnz),
        }
        label = f"{name}, {left} @ {'a' if square else 'a.T'}"
        yield Case(label, lambda: buffers(expected), contestants)


ROWS = [
    Row("add", add, ("scipy", "graphblas"), 2),
    Row("multiply", multiply, ("scipy", "graphblas"), 1.5),
    Row("to_csc", to_csc, ("scipy", "graphblas"), 1.5),
    Row("from_coords", from_coords, ("scipy", "graphblas"), 2),
    Row("spgemm", spgemm, ("mkl", "graphblas", "scipy"), 1.5),
]

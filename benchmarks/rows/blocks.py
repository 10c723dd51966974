"""Structured weights times a dense matrix. The peers get the blocked form and CSR."""

from collections.abc import Iterator
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse as sp

import jsparse as js

from .. import generate
from ..case import Case, Row
from ..data import Inputs, dense, weighted
from ..libraries import mkl, pytorch, xla
from .products import spmm_peers

WIDTHS = (64, 256)


def case(label: str, a: sp.csr_array, x: np.ndarray, encoding: Any) -> Case:
    ours = {
        "ours": lambda: xla.jitted(matmul, js.asarray(a, encoding()), x),
        "ours/csr": lambda: xla.jitted(matmul, xla.ours(a), x),
    }
    return Case(f"{label}, width {x.shape[1]}", lambda: a @ x, ours | spmm_peers(a, x))


def bsr(inputs: Inputs) -> Iterator[Case]:
    size = 32 * round(64 * inputs.scale**0.5)
    for block in (4, 16, 32):
        a = weighted(generate.blocks(size, block, density=0.1))
        blocked = a.tobsr((block, block))
        blocked.sort_indices()
        for width in inputs.widths or WIDTHS:
            x = dense(size, width)
            label = f"{size} x {size}, 10% of {block} x {block} blocks"
            result = case(label, a, x, lambda: js.bsr(block, block))
            result.contestants["mkl/bsr"] = lambda: mkl.spmm(blocked, x)
            result.contestants["torch/bsr"] = lambda: pytorch.call(pytorch.matmul, blocked, x)
            yield result


def two_of_four(inputs: Inputs) -> Iterator[Case]:
    size = 4 * round(128 * inputs.scale**0.5)
    for rows, columns in [(size, 4 * size), (4 * size, size)]:
        a = weighted(generate.two_of_four(rows, columns))
        for width in inputs.widths or WIDTHS:
            yield case(f"{rows} x {columns}", a, dense(columns, width), lambda: js.n_m(2, 4))


ROWS = [Row("bsr", bsr, ("mkl", "torch"), 2), Row("2:4", two_of_four, ("mkl", "torch"), 2)]

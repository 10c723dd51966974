"""SpMM, SDDMM, and SpMM with both gradients."""

from collections.abc import Callable, Iterator
from itertools import product
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import bcoo_dot_general_sampled

import jsparse as js

from .. import reference
from ..case import Call, Case, Row
from ..data import Inputs, dense
from ..libraries import mkl, others, pytorch, xla

WIDTHS = (8, 33, 64, 256)


def spmm_peers(a: sp.csr_array, x: np.ndarray) -> dict[str, Callable[[], Call]]:
    return {
        "mkl": lambda: mkl.spmm(a, x),
        "torch": lambda: pytorch.call(pytorch.matmul, a, x),
        "torch/reduce": lambda: pytorch.call(lambda t, a, x: t.sparse.mm(a, x, "sum"), a, x),
        "bcsr": lambda: xla.jitted(matmul, xla.bcsr(a), x),
        "bcoo": lambda: xla.jitted(matmul, xla.bcoo(a), x),
        "scipy": lambda: Call(lambda: a @ x),
        "cupy": lambda: others.cupy(a, x),
    }


def spmm(inputs: Inputs) -> Iterator[Case]:
    for name, a in inputs.matrices.items():
        for width in inputs.widths or WIDTHS:
            x = dense(a.shape[1], width)
            ours = {"ours": lambda: xla.jitted(matmul, xla.ours(a), x)}
            yield Case(f"{name}, width {width}", lambda: a @ x, ours | spmm_peers(a, x))


def sddmm(inputs: Inputs) -> Iterator[Case]:
    def ours(a: Any, u: Any, vt: Any) -> Any:
        return js.sddmm(a, u, vt.T)

    def torch(t: Any, a: Any, u: Any, vt: Any) -> Any:
        return t.sparse.sampled_addmm(a, u, vt.T, beta=0)

    def bcoo(a: Any, u: Any, vt: Any) -> Any:
        return bcoo_dot_general_sampled(u, vt, a.indices, dimension_numbers=(([1], [1]), ([], [])))

    for name, a in inputs.matrices.items():
        # The peers only sample the product. Values of 1 spare them a pass to multiply by `a`.
        a = reference.with_values(a, np.ones_like(a.data))
        for width in inputs.widths or WIDTHS:
            u, vt = dense(a.shape[0], width), dense(a.shape[1], width, seed=1)
            contestants = {
                "ours": lambda: xla.jitted(ours, xla.ours(a), u, vt, read=lambda r: r.values),
                "torch": lambda: pytorch.call(torch, a, u, vt),
                "bcoo": lambda: xla.jitted(bcoo, xla.bcoo(a), u, vt),
            }
            yield Case(f"{name}, width {width}", lambda: reference.sample(a, u, vt), contestants)


def spmm_grad(inputs: Inputs) -> Iterator[Case]:
    """The product, and its pullback of a dense cotangent to the values and to `x`."""

    def ours(a: Any, x: Any, g: Any) -> tuple:
        return xla.with_gradients(lambda v, x: a.with_values(v) @ x, g, a.values, x)

    def jax_sparse(a: Any, x: Any, g: Any) -> tuple:
        return xla.with_gradients(lambda v, x: xla.with_data(a, v) @ x, g, a.data, x)

    def autograd(t: Any, a: Any, x: Any, g: Any) -> tuple:
        return pytorch.with_gradients(lambda a, x: t.sparse.mm(a, x, "sum"), g, a, x)

    def by_hand(_: Any, p: pytorch.Pattern, v: Any, x: Any, g: Any) -> tuple:
        return p.matmul(v, x), p.sample(g, x), p.transposed_matmul(v, g)

    for (name, a), width in product(inputs.matrices.items(), inputs.widths or (64,)):
        x, g = dense(a.shape[1], width), dense(a.shape[0], width, seed=1)
        yield Case(
            f"{name}, width {width}",
            lambda: (a @ x, reference.sample(a, g, x), a.T @ g),
            {
                "ours": lambda: xla.jitted(ours, xla.ours(a), x, g),
                "torch": lambda: pytorch.call(autograd, pytorch.wide(a), x, g),
                "torch/by hand": lambda: pytorch.call(by_hand, pytorch.Pattern(a), a.data, x, g),
                "bcsr": lambda: xla.jitted(jax_sparse, xla.bcsr(a), x, g),
                "bcoo": lambda: xla.jitted(jax_sparse, xla.bcoo(a), x, g),
            },
        )


ROWS = [
    Row("spmm", spmm, ("mkl", "torch", "bcsr"), 2.5, gpu_target=1.2),
    Row("sddmm", sddmm, ("torch",), 2.5, gpu_target=1.2),
    Row("spmm_grad", spmm_grad, ("torch", "bcoo", "bcsr"), 3),
]

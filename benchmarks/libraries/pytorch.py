"""torch, on the device that JAX uses."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from ..case import Call
from ..reference import rows_of, with_values


def device() -> str:
    return "cpu" if jax.default_backend() == "cpu" else "cuda"


def tensor(x: Any) -> Any:
    """A NumPy array, or a SciPy CSR or BSR array with its own indices, as a tensor."""
    import torch

    if sp.issparse(x):
        make = torch.sparse_bsr_tensor if x.format == "bsr" else torch.sparse_csr_tensor
        return make(tensor(x.indptr), tensor(x.indices), tensor(x.data), x.shape)
    return torch.from_numpy(x).to(device()) if isinstance(x, np.ndarray) else x


def wide(a: sp.csr_array) -> sp.csr_array:
    """With int32 indices, torch 2.13 gives large `sparse.mm(a, x, "sum")` a wrong gradient."""
    return sp.csr_array((a.data, a.indices.astype(np.int64), a.indptr.astype(np.int64)), a.shape)


def to_numpy(x: Any) -> np.ndarray:
    import torch

    return (x if x.layout == torch.strided else x.values()).detach().cpu().numpy()


def call(f: Callable, *args: Any, operations: int = 1) -> Call:
    """`f(torch, *tensors)`. Of a sparse result, the values are checked."""
    import torch

    tensors, on_gpu = [tensor(x) for x in args], device() == "cuda"
    return Call(
        lambda: f(torch, *tensors),
        lambda result: jax.tree.map(to_numpy, result),
        operations,
        lambda _: on_gpu and torch.cuda.synchronize(),
    )


def replayed(call: Call) -> Call:
    """A call on the GPU as a CUDA graph, which spares it all work on the host."""
    import torch

    call.finish()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call.run()
    # The graph does not keep its operands alive, but `call` does.
    return replace(call, run=lambda _=call: graph.replay() or result)


def with_gradients(f: Callable, cotangent: Any, *args: Any) -> tuple:
    import torch

    leaves = [x.detach().requires_grad_() for x in args]
    result = f(*leaves)
    return result, *torch.autograd.grad(result, leaves, cotangent)


class Pattern:
    """torch's sparse kernels on one pattern whose transpose is prepared, for gradients by hand.

    Autograd through a CSR tensor's values can make a dense matrix, which this avoids.
    """

    def __init__(self, a: sp.csr_array) -> None:
        import torch

        self.torch, transposed = torch, with_values(a, np.arange(a.nnz)).T.tocsr()
        self.a, self.order = tensor(a), tensor(transposed.data.astype(np.int32))
        self.t = tensor(with_values(transposed, a.data[transposed.data]))
        self.rows, self.offsets = tensor(rows_of(a)), tensor(a.indptr)

    def _product(self, a: Any, values: Any, x: Any) -> Any:
        a = self.torch.sparse_csr_tensor(a.crow_indices(), a.col_indices(), values, a.shape)
        return matmul(self.torch, a, x)

    def matmul(self, values: Any, x: Any) -> Any:
        return self._product(self.a, values, x)

    def transposed_matmul(self, values: Any, x: Any) -> Any:
        return self._product(self.t, values.index_select(0, self.order), x)

    def sample(self, u: Any, vt: Any) -> Any:
        return self.torch.sparse.sampled_addmm(self.a, u, vt.T, beta=0).values()

    def _over_rows(self, values: Any, reduce: str) -> Any:
        totals = self.torch.segment_reduce(values, reduce, offsets=self.offsets, unsafe=True)
        return totals.index_select(0, self.rows)

    def softmax(self, scores: Any) -> Any:
        weights = (scores - self._over_rows(scores, "max")).exp_()
        return weights.div_(self._over_rows(weights, "sum"))

    def softmax_vjp(self, p: Any, cotangent: Any) -> Any:
        return (cotangent - self._over_rows(p * cotangent, "sum")).mul_(p)


def matmul(torch: Any, a: Any, x: Any) -> Any:
    """`a @ x` without the pass that fills the result with zeros first."""
    out = x.new_empty(a.shape[0], x.shape[1])
    return torch.addmm(out, a, x, beta=0, out=out)

"""The operations of the survey. A peer's does the same work: its result is sorted and summed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental import sparse

import jsparse as js

from .inputs import Operands

Function = Callable[..., Any]


class Operation(NamedTuple):
    ours: Function
    scipy: Function | None = None
    bcoo: Function | None = None
    has_width: bool = False
    is_real: bool = False  # Complex numbers have no order.
    is_counted: bool = False  # Ours takes the `capacity=` that an eager call finds.
    multiplies_entries: bool = False  # Too large a result for hubs, or ten million entries.


def _alike(f: Function, *, bcoo: bool = False, **options: bool) -> Operation:
    """An operation that SciPy, and perhaps BCOO, spell as we do."""
    return Operation(f, f, f if bcoo else None, **options)


def _indexing(ours: Function, scipy: Function) -> Operation:
    """SciPy indexes CSR and CSC, so it converts the others."""
    return Operation(
        ours, lambda o: scipy(o._replace(a=o.a if o.a.format == "csc" else o.a.tocsr()))
    )


def _bcoo_sddmm(o: Operands) -> Any:
    numbers = (([1], [1]), ([], []))
    return o.a.data * sparse.bcoo_dot_general_sampled(
        o.u, o.x, o.a.indices, dimension_numbers=numbers
    )


def _row_gather(o: Operands, **count: int) -> Any:
    rows = o.rows[: o.a.shape[-2] // 8 + 1]
    return o.a.at[..., rows, :].get(**count)


def _scipy_update(o: Operands) -> Any:
    ones = np.ones(len(o.rows), o.a.dtype)
    return o.a + sp.coo_array((ones, (o.rows, o.columns)), o.a.shape).asformat(o.a.format)


def _scipy_padded(o: Operands) -> Any:
    m = o.a.tocoo()
    coords = (m.row + 4, m.col + 4)
    return _like(o, sp.coo_array((m.data, coords), (m.shape[0] + 8, m.shape[1] + 8)))


def _like(o: Operands, result: Any) -> Any:
    """SciPy's result in the format of its operand, and in order, as ours is."""
    if o.a.format == "bsr":
        return result.tobsr(o.a.blocksize)
    result = result.asformat(o.a.format)
    result.sum_duplicates()
    return result


def _halved(o: Operands) -> Any:
    return o.a.reshape((*o.a.shape[:-2], o.a.shape[-2] // 2, 2 * o.a.shape[-1]))


SMALL = np.arange(1, 5, dtype=np.float32).reshape(2, 2)
WIDE, REAL = {"has_width": True}, {"is_real": True}

OPERATIONS: dict[str, Operation] = {
    "matvec": _alike(lambda o: o.a @ o.x[:, 0], bcoo=True),
    "matmul": _alike(lambda o: o.a @ o.x, bcoo=True, **WIDE),
    "rmatmul": _alike(lambda o: o.u.mT @ o.a, bcoo=True, **WIDE),
    "sddmm": Operation(lambda o: js.sddmm(o.a, o.u, o.x.T), None, _bcoo_sddmm, **WIDE),
    "max product": Operation(lambda o: js.matmul(o.a, o.x, reduce="max"), **WIDE, **REAL),
    "einsum": Operation(lambda o: js.einsum("...ij,...ik,jk->...k", o.a, o.u, o.x), **WIDE),
    "attention": Operation(lambda o: js.attention(o.u, o.x, o.x, o.a), **WIDE, **REAL),
    "sparse product": Operation(
        lambda o, **count: js.matmul(o.a, o.b.mT, **count),
        lambda o: _like(o, o.a @ o.b.T),
        is_counted=True,
        multiplies_entries=True,
    ),
    "kron": Operation(
        lambda o: js.kron(o.a, SMALL.astype(o.a.dtype)),
        lambda o: _like(o, sp.kron(o.a, SMALL)),
        multiplies_entries=True,
    ),
    "softmax": Operation(lambda o: js.softmax(o.a), **REAL),
    "logsumexp": Operation(lambda o: js.logsumexp(o.a, -1), **REAL),
    "add": Operation(
        lambda o: o.a + o.b,
        lambda o: _like(o, o.a + o.b),
        lambda o: (o.a + o.b).sum_duplicates(nse=o.a.nse + o.b.nse),
    ),
    "multiply": Operation(lambda o: o.a * o.b, lambda o: _like(o, o.a * o.b)),
    "maximum": Operation(
        lambda o: js.maximum(o.a, o.b), lambda o: _like(o, o.a.maximum(o.b)), **REAL
    ),
    "scale": _alike(lambda o: o.a * o.u[..., :1], bcoo=True),
    "map": Operation(
        lambda o: o.a.map(jnp.tanh), lambda o: o.a.tanh(), lambda o: sparse.sparsify(jnp.tanh)(o.a)
    ),
    "sum": _alike(lambda o: o.a.sum(), bcoo=True),
    "sum rows": Operation(
        lambda o: o.a.sum(-1), lambda o: o.a.sum(1), lambda o: o.a.sum(1).todense()
    ),
    "sum columns": Operation(
        lambda o: o.a.sum(-2), lambda o: o.a.sum(0), lambda o: o.a.sum(0).todense()
    ),
    "max": _alike(lambda o: o.a.max(-1), **REAL),
    "argmax": _alike(lambda o: o.a.argmax(-1), **REAL),
    "prod": Operation(lambda o: o.a.prod(-1, stored=True)),
    "norm": Operation(lambda o: js.linalg.norm(o.a, axis=(-2, -1)), lambda o: sp.linalg.norm(o.a)),
    "to csr": _alike(lambda o: o.a.asformat("csr")),
    "to csc": Operation(
        lambda o: o.a.asformat("csc"), lambda o: o.a.tocsc(), lambda o: o.a.T.sort_indices()
    ),
    "to coo": Operation(lambda o: o.a.asformat("coo"), lambda o: o.a.tocsr().tocoo()),
    "to bsr": Operation(lambda o: o.a.asformat(js.bsr(2, 2)), lambda o: o.a.tobsr((2, 2))),
    "from_coords": Operation(
        lambda o: js.from_coords((o.rows, o.columns), o.x[o.columns, 0], o.a.shape[-2:]),
        lambda o: sp.csr_array((o.x[o.columns, 0], (o.rows, o.columns)), o.a.shape),
    ),
    "reshape": Operation(_halved, lambda o: _like(o, _halved(o))),
    "pad": Operation(
        lambda o: js.pad(o.a, [(0, 0)] * (o.a.ndim - 2) + [(4, 4)] * 2), _scipy_padded
    ),
    "vstack": Operation(
        lambda o: js.concatenate([o.a, o.b], -2), lambda o: _like(o, sp.vstack([o.a, o.b]))
    ),
    "hstack": Operation(
        lambda o: js.concatenate([o.a, o.b], -1), lambda o: _like(o, sp.hstack([o.a, o.b]))
    ),
    "block_diag": Operation(
        lambda o: js.block_diag(o.a, o.b), lambda o: _like(o, sp.block_diag([o.a, o.b]))
    ),
    "row gather": _indexing(_row_gather, lambda o: o.a[o.rows[: o.a.shape[0] // 8 + 1]])._replace(
        is_counted=True
    ),
    "window": _indexing(lambda o: o.a[..., 4:-4, 4:-4], lambda o: o.a[4:-4, 4:-4]),
    "look-up": _indexing(lambda o: o.a[..., o.rows, o.columns], lambda o: o.a[o.rows, o.columns]),
    "update": Operation(lambda o: o.a.at[..., o.rows, o.columns].add(1), _scipy_update),
    "diagonal": Operation(lambda o: o.a.diagonal(0, -2, -1), lambda o: o.a.diagonal()),
    "tril": Operation(lambda o: js.tril(o.a), lambda o: _like(o, sp.tril(o.a))),
    "select": Operation(
        lambda o: js.select(o.a, lambda v: abs(v) > 0.5),
        lambda o: _like(o, o.a * (abs(o.a) > 0.5)),
    ),
    "top_k": Operation(lambda o: js.top_k(o.a, 3)),
}

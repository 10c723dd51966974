"""Message passing: each case is the result and its pullback of a given cotangent."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

import jsparse as js

from .. import reference
from ..case import Call, Case, Row
from ..data import Inputs, dense
from ..libraries import pytorch, require_memory, xla

WIDTHS = (32,)


def pyg_softmax(scores: Any, rows: Any, size: int) -> Any:
    from torch_geometric.utils import softmax

    return softmax(scores, rows, num_nodes=size)


def softmax(inputs: Inputs) -> Iterator[Case]:
    def ours(a: Any, g: Any) -> tuple:
        return xla.with_gradients(lambda v: js.softmax(a.with_values(v)).values, g, a.values)

    def segment(edges: xla.Edges, v: Any, g: Any) -> tuple:
        return xla.with_gradients(edges.softmax, g, v)

    def torch(_: Any, pattern: pytorch.Pattern, v: Any, g: Any) -> tuple:
        p = pattern.softmax(v)
        return p, pattern.softmax_vjp(p, g)

    def pyg(_: Any, rows: Any, size: int, v: Any, g: Any) -> tuple:
        return pytorch.with_gradients(lambda v: pyg_softmax(v, rows, size), g, v)

    for name, a in inputs.matrices.items():
        g, p = dense(a.nnz), reference.softmax(a, a.data)
        rows = reference.rows_of(a).astype(np.int64)
        contestants = {
            "ours": lambda: xla.jitted(ours, xla.ours(a), g),
            "torch": lambda: pytorch.call(torch, pytorch.Pattern(a), a.data, g),
            "pyg": lambda: pytorch.call(pyg, rows, a.shape[0], a.data, g),
            "segment": lambda: xla.jitted(segment, xla.edges(a), a.data, g),
        }
        yield Case(name, lambda: (p, reference.softmax_vjp(a, p, g)), contestants)


def max_reference(a: sp.csr_array, x: np.ndarray, g: np.ndarray) -> tuple:
    """Also zeroes `g` where two messages tie, since libraries differ on a tie's gradient."""
    rows, lengths = reference.rows_of(a), np.diff(a.indptr)
    filled = np.flatnonzero(lengths)
    y, dv, dx = np.zeros_like(g.T, order="C"), np.zeros(a.nnz), np.zeros(x.T.shape)
    for k, column in enumerate(x.T.copy()):
        messages = a.data * column.take(a.indices)
        y[k, filled] = np.maximum.reduceat(messages, a.indptr[filled])
        winners = np.flatnonzero(messages == y[k].take(rows))
        i, j = rows[winners], a.indices[winners]
        g[i[1:][i[1:] == i[:-1]], k] = 0
        share = g[i, k]
        dv[winners] += share * column[j]
        dx[k] = np.bincount(j, share * a.data[winners], len(column))
    return y.T.copy(), dv, dx.T.astype(np.float32, order="C")


def max_aggregation(inputs: Inputs) -> Iterator[Case]:
    def ours(a: Any, x: Any, g: Any) -> tuple:
        return xla.with_gradients(
            lambda v, x: js.matmul(a.with_values(v), x, reduce="max"), g, a.values, x
        )

    def segment(edges: xla.Edges, v: Any, x: Any, g: Any) -> tuple:
        def f(v: Any, x: Any) -> Any:
            y = edges.max(v[:, None] * x[edges.columns])
            return jnp.where(jnp.isneginf(y), 0, y)

        return xla.with_gradients(f, g, v, x)

    def torch(t: Any, a: Any, x: Any, g: Any) -> tuple:
        return pytorch.with_gradients(lambda a, x: t.sparse.mm(a, x, "amax"), g, a, x)

    for (name, a), width in product(inputs.matrices.items(), inputs.widths or WIDTHS):
        x, g = dense(a.shape[1], width), dense(a.shape[0], width, seed=1)
        expected = max_reference(a, x, g)
        contestants = {
            "ours": lambda: xla.jitted(ours, xla.ours(a), x, g),
            "torch": lambda: pytorch.call(torch, a, x, g),
            "segment": lambda: xla.jitted(segment, xla.edges(a), a.data, x, g),
        }
        yield Case(f"{name}, width {width}", lambda: expected, contestants)


def attention_reference(a: sp.csr_array, g: Any, q: Any, k: Any, v: Any) -> tuple:
    scale = q.shape[1] ** -0.5
    p = reference.with_values(a, reference.softmax(a, scale * reference.sample(a, q, k)))
    ds = scale * reference.softmax_vjp(a, p.data, reference.sample(a, g, v))
    ds = reference.with_values(a, ds)
    return p @ v, ds @ k, ds.T @ q, p.T @ g


def pyg_attention(a: sp.csr_array, g: np.ndarray, *qkv: np.ndarray) -> Call:
    """The gathers, softmax and scatter that PyG's TransformerConv runs."""

    def step(t: Any, i: Any, j: Any, g: Any, *qkv: Any) -> tuple:
        def f(q: Any, k: Any, v: Any) -> Any:
            scores = (q.index_select(0, i) * k.index_select(0, j)).sum(1) * q.shape[1] ** -0.5
            messages = pyg_softmax(scores, i, len(q))[:, None] * v.index_select(0, j)
            return t.zeros_like(q).scatter_add_(0, i[:, None].expand_as(messages), messages)

        return pytorch.with_gradients(f, g, *qkv)

    require_memory(7 * 4 * a.nnz * g.shape[1])
    i, j = (c.astype(np.int64) for c in a.tocoo().coords)
    return pytorch.call(step, i, j, g, *qkv)


def attention(inputs: Inputs) -> Iterator[Case]:
    def ours(mask: Any, g: Any, *qkv: Any) -> tuple:
        return xla.with_gradients(lambda q, k, v: js.attention(q, k, v, mask), g, *qkv)

    def segment(edges: xla.Edges, g: Any, *qkv: Any) -> tuple:
        def f(q: Any, k: Any, v: Any) -> Any:
            scores = (q[edges.rows] * k[edges.columns]).sum(1) * q.shape[1] ** -0.5
            return edges.matmul(edges.softmax(scores), v)

        return xla.with_gradients(f, g, *qkv)

    def torch(_: Any, a: pytorch.Pattern, g: Any, q: Any, k: Any, v: Any) -> tuple:
        scale = q.shape[1] ** -0.5
        p = a.softmax(a.sample(q, k).mul_(scale))
        ds = a.softmax_vjp(p, a.sample(g, v)).mul_(scale)
        dk, dv = a.transposed_matmul(ds, q), a.transposed_matmul(p, g)
        return a.matmul(p, v), a.matmul(ds, k), dk, dv

    for (name, a), width in product(inputs.matrices.items(), inputs.widths or WIDTHS):
        m, n = a.shape
        operands = [dense(size, width, seed=seed) for seed, size in enumerate((m, m, n, n))]
        yield Case(
            f"{name}, width {width}",
            lambda: attention_reference(a, *operands),
            {
                "ours": lambda: xla.jitted(ours, xla.ours(a), *operands),
                "torch": lambda: pytorch.call(torch, pytorch.Pattern(a), *operands),
                "pyg": lambda: pyg_attention(a, *operands),
                "segment": lambda: xla.jitted(segment, xla.edges(a), *operands),
            },
        )


ROWS = [
    Row("softmax", softmax, ("torch", "pyg", "segment"), 4),
    Row("max", max_aggregation, ("torch", "segment"), 4),
    Row("attention", attention, ("torch", "segment"), 4, gpu_target=2),
]

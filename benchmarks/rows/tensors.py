"""MTTKRP along the first axis: the step that dominates a CP decomposition."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import bcoo_dot_general

import jsparse as js

from ..case import Call, Case, Row
from ..data import Inputs, dense
from ..libraries import require_memory, xla


def subscripts(rank: int) -> str:
    axes = "ijklmnop"[:rank]
    return ",".join([axes, *(f"{axis}r" for axis in axes[1:])]) + "->ir"


def entry_products(coords: Any, values: Any, factors: list) -> Any:
    return math.prod((f[c] for f, c in zip(factors, coords[1:])), start=values[:, None])


def reference(t: sp.coo_array, factors: list) -> np.ndarray:
    out = np.zeros((t.shape[0], factors[0].shape[1]))
    np.add.at(out, t.coords[0], entry_products(t.coords, t.data.astype(float), factors))
    return out


def ours(t: sp.coo_array, factors: list, format: str) -> Call:
    tensor = js.from_coords(t.coords, t.data, t.shape, format)
    return xla.jitted(lambda t, f: js.einsum(subscripts(t.ndim), t, *f), tensor, factors)


def segment(t: sp.coo_array, factors: list) -> Call:
    def f(coords: tuple, values: jax.Array, factors: list) -> jax.Array:
        products = entry_products(coords, values, factors)
        return jax.ops.segment_sum(products, coords[0], t.shape[0], indices_are_sorted=True)

    return xla.jitted(f, t.coords, t.data, factors)


def bcoo(t: sp.coo_array, factors: list) -> Call:
    """BCOO contracts one operand into a dense result, so the longest axis goes first."""
    axis = 1 + int(np.argmax(t.shape[1:]))

    def f(t: Any, factors: list) -> jax.Array:
        rest = [a for a in range(1, t.ndim) if a != axis]
        part = bcoo_dot_general(t, factors[axis - 1], dimension_numbers=(([axis], [0]), ([], [])))
        operands = [x for a in rest for x in (factors[a - 1], [a, t.ndim])]
        return jnp.einsum(part, [0, *rest, t.ndim], *operands, [0, t.ndim])

    return xla.jitted(f, xla.bcoo(t), factors)


def pydata(t: sp.coo_array, factors: list) -> Call:
    """The form in pydata/sparse's own example: broadcast, multiply, sum."""
    import sparse

    require_memory(100 * t.nnz * factors[0].shape[1])
    tensor = sparse.COO(np.stack(t.coords), t.data, t.shape)[..., None]
    spread = [
        np.expand_dims(f, [a for a in range(t.ndim) if a != axis])
        for axis, f in enumerate(factors, 1)
    ]
    axes = tuple(range(1, t.ndim))
    return Call(lambda: math.prod(spread, start=tensor).sum(axes), lambda r: r.todense())


def mttkrp(inputs: Inputs) -> Iterator[Case]:
    for name, t in inputs.tensors():
        t.sum_duplicates()
        order = np.lexsort(t.coords[::-1])
        t = sp.coo_array((t.data[order], tuple(c[order] for c in t.coords)), t.shape)
        for rank in inputs.widths or (32,):
            factors = [dense(size, rank, seed=axis) for axis, size in enumerate(t.shape[1:])]
            contestants = {
                "ours": lambda: ours(t, factors, "coo"),
                "ours/csf": lambda: ours(t, factors, "csf"),
                "segment": lambda: segment(t, factors),
                "bcoo": lambda: bcoo(t, factors),
                "pydata": lambda: pydata(t, factors),
            }
            yield Case(f"{name}, rank {rank}", lambda: reference(t, factors), contestants)


ROWS = [Row("mttkrp", mttkrp, ("pydata", "bcoo", "segment"), 3)]

"""The settings of the survey, and the operands that each gives to us and to the peers."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

import jsparse as js

from ..libraries import xla


class Setting(NamedTuple):
    """The defaults are the base, from which the survey changes one thing at a time."""

    format: str = "csr"
    interface: str = "jit"
    kernels: str = "auto"
    dtype: str = "float32"
    entries: int = 100_000
    pattern: str = "uniform"
    width: int = 50

    @property
    def members(self) -> int:
        return int(self.interface.split()[-1]) if self.interface.startswith("vmap") else 1


VARIATIONS: dict[str, list[Any]] = {
    "format": ["csc", "coo", "bsr", "dcsr", "csf", "loose", "view", "batched", "frozen"],
    "interface": ["eager", "grad", "vmap over 2", "vmap over 2000"],
    "kernels": ["portable"],
    "dtype": ["float64", "bfloat16", "complex64"],
    "entries": [100, 10_000_000],
    "pattern": ["hubs", "wide", "tall", "hypersparse"],
    "width": [3, 300],
}
SCIPY_FORMATS = ("csr", "csc", "coo", "bsr")
STACKED = ("csf", "batched")  # The matrix's halves lie along a third axis.
BLOCK = (4, 2)


class Operands(NamedTuple):
    a: Any
    b: Any
    x: Any  # A row for each column of `a`.
    u: Any  # A row for each row.
    rows: Any  # Places in `a`, a tenth as many as its entries.
    columns: Any


@functools.lru_cache(maxsize=32)
def _matrix(entries: int, pattern: str, blocked: bool, seed: int) -> sp.csr_array:
    rng, n = np.random.default_rng(seed), 8 * max(entries // 128, 2)
    shapes = {
        "wide": (n // 100 * 4, 25 * n),
        "tall": (25 * n, n // 100 * 4),
        "hypersparse": (50 * n,) * 2,
    }
    shape = shapes.get(pattern, (n, n))
    if blocked:  # As many elements, in full blocks.
        shape, entries = np.floor_divide(shape, BLOCK), entries // np.prod(BLOCK)
    skew = 4 if pattern == "hubs" else 1
    coords = [(rng.random(entries) ** skew * size).astype(np.int32) for size in shape]
    m = sp.csr_array((rng.random(entries), coords), tuple(shape))
    return sp.kron(m, np.ones(BLOCK), "csr") if blocked else m


def on_host(s: Setting, width: int) -> Operands:
    """SciPy's CSR and NumPy's arrays, for one member."""
    dtype = "float32" if s.dtype == "bfloat16" else s.dtype
    a, b = (
        _matrix(s.entries // s.members, s.pattern, s.format == "bsr", seed).astype(dtype)
        for seed in (0, 1)
    )
    rng = np.random.default_rng(2)
    x, u = (rng.random((n, width), np.float32).astype(dtype) for n in reversed(a.shape))
    places = (rng.integers(n, size=max(a.nnz // 10, 1), dtype=np.int32) for n in a.shape)
    return Operands(a, b, x, u, *places)


def for_us(o: Operands, s: Setting) -> Operands:
    if s.format in STACKED:
        o = o._replace(u=o.u.reshape(2, -1, o.u.shape[1]), rows=o.rows // 2)
    dense = (jnp.asarray(x, s.dtype) for x in (o.x, o.u))
    return Operands(_ours(o.a, s), _ours(o.b, s), *dense, *map(jnp.asarray, o[4:]))


def _ours(m: sp.csr_array, s: Setting) -> js.SparseArray:
    a = js.asarray(m, dtype=s.dtype)
    if s.format == "view":
        return js.slice(js.concatenate([a[:3], a]), (3, 0), m.shape)
    if s.format == "frozen":
        return js.freeze(a)
    if s.format in STACKED:
        a = a.reshape(2, -1, m.shape[1])
    loose = "(i, j) -> (i : dense, j : loose_compressed)"
    formats = {"bsr": js.bsr(*BLOCK), "loose": loose, "batched": "csr"}
    return a.asformat(formats.get(s.format, s.format))


def for_scipy(o: Operands, s: Setting) -> Operands:
    a, b = (m.tobsr(BLOCK) if s.format == "bsr" else m.asformat(s.format) for m in o[:2])
    return o._replace(a=a, b=b)


def for_bcoo(o: Operands, s: Setting) -> Operands:
    a, b = (xla.bcoo(m).astype(s.dtype) for m in o[:2])
    dense = (jnp.asarray(x, s.dtype) for x in (o.x, o.u))
    return Operands(a, b, *dense, *map(jnp.asarray, o[4:]))

"""Contestants under `jax.jit`: ours, BCOO, BCSR and `segment_*` by hand."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR

import jsparse as js

from ..case import Call
from ..reference import rows_of
from . import require_memory

CANONICAL = {"indices_sorted": True, "unique_indices": True}


def jitted(f: Callable, *args: Any, **options: Any) -> Call:
    """`f` with every operand as an argument, already on the device."""
    f, args = jax.jit(f), jax.device_put(args)
    if memory := f.lower(*args).compile().memory_analysis():
        require_memory(memory.temp_size_in_bytes)
    return Call(lambda: f(*args), wait=jax.block_until_ready, **options)


def with_gradients(f: Callable, cotangent: Any, *args: Any) -> tuple:
    result, pullback = jax.vjp(f, *args)
    return result, *pullback(cotangent)


def ours(a: sp.csr_array) -> Any:
    return js.asarray(a, "csr")


def our_buffers(a: Any) -> tuple[np.ndarray, ...]:
    """Positions, coordinates and values of a CSR or CSC result, without its padding."""
    count = int(a.nse)
    return a.positions[1], np.asarray(a.coordinates[1])[:count], np.asarray(a.values)[:count]


def bcoo(a: sp.csr_array | sp.coo_array) -> BCOO:
    indices = np.stack(a.tocoo().coords, 1).astype(np.int32)
    return BCOO(jax.device_put((a.data, indices)), shape=a.shape, **CANONICAL)


def bcsr(a: sp.csr_array) -> BCSR:
    return BCSR(jax.device_put((a.data, a.indices, a.indptr)), shape=a.shape, **CANONICAL)


def with_data(a: Any, values: jax.Array) -> BCOO | BCSR:
    pattern = (a.indices, a.indptr) if isinstance(a, BCSR) else (a.indices,)
    return type(a)((values, *pattern), shape=a.shape, **CANONICAL)


def bcoo_buffers(a: BCOO) -> tuple[np.ndarray, ...]:
    rows, columns = np.asarray(a.indices).T
    stored = rows < a.shape[0]
    positions = np.searchsorted(rows[stored], np.arange(a.shape[0] + 1))
    return positions, columns[stored], np.asarray(a.data)[stored]


@jax.tree_util.register_dataclass
@dataclass
class Edges:
    """A sorted edge list, as people write message passing by hand."""

    rows: Any
    columns: Any
    size: int = field(metadata={"static": True})

    def sum(self, messages: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(messages, self.rows, self.size, indices_are_sorted=True)

    def max(self, messages: jax.Array) -> jax.Array:
        return jax.ops.segment_max(messages, self.rows, self.size, indices_are_sorted=True)

    def softmax(self, scores: jax.Array) -> jax.Array:
        weights = jnp.exp(scores - self.max(jax.lax.stop_gradient(scores))[self.rows])
        return weights / self.sum(weights)[self.rows]

    def matmul(self, values: jax.Array, x: jax.Array) -> jax.Array:
        return self.sum(values[:, None] * x[self.columns])


def edges(a: sp.csr_array) -> Edges:
    return Edges(rows_of(a), a.indices, a.shape[0])

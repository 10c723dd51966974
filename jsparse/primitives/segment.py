"""Reductions within segments that contractions cannot express, for softmax and max aggregation."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse import cpu
from jsparse.primitives.arrays import Array, scatter, take, where
from jsparse.primitives.multilinear import Multilinear
from jsparse.primitives.operation import Operation
from jsparse.primitives.positions import expand, segment_count


def segment_sums(positions: Array, values: Array, *, loose: bool = False) -> jax.Array:
    """For each slot of float `values[slots, ...]`, the sum over its segment; 0 outside segments."""
    return _sums(positions, jnp.asarray(values), loose=loose, mode="add")[0]


def segment_maxima(positions: Array, values: Array, *, loose: bool = False) -> jax.Array:
    """Likewise the maximum, which has no derivative. It is of no use for a segment with a NaN."""
    return _maxima(positions, jnp.asarray(lax.stop_gradient(values)), loose=loose, mode="max")[0]


class _Spread(Operation):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        (positions, values), loose, mode = operands, params["loose"], params["mode"]
        ids, identity = expand(positions, len(values), loose=loose), -np.inf if mode == "max" else 0
        reduced = scatter(segment_count(positions, loose), ids, values, mode, identity)
        return [where(ids >= 0, take(reduced, ids))]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        values, loose = operands[1], params["loose"]
        width = math.prod(values.shape[1:])
        kernel = cpu.Kernel(
            "segment.spread",
            dtype=values.dtype.name,
            step=1 + loose,
            maximum=params["mode"] == "max",
            scalar=width == 1,
        )
        return cpu.launch(
            kernel,
            operands,
            [values],
            parts=site.parts(2 * values.size),
            phases=1 + loose,
            sizes=[width],
        )

    def work(self, *operands: Any, **params: Any) -> int:
        return (
            operands[1].size if super().work(*operands) and operands[1].dtype in cpu.FLOATS else 0
        )


class _Sums(_Spread, Multilinear):
    """The map is symmetric, so it is its own transpose."""


_maxima = _Spread("segment_maxima")
_sums = _Sums("segment_sums")

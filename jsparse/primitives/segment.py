"""Reductions within segments handed back to every slot, as softmax needs them."""

import functools
import math
from collections.abc import Callable, Sequence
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


def segment_softmax(positions: Array, values: Array, *, loose: bool = False) -> jax.Array:
    """Likewise the softmax of scalars, with no derivative. A segment of `-inf` alone gives 0."""
    return _softmax(positions, jnp.asarray(lax.stop_gradient(values)), loose=loose, mode="softmax")[
        0
    ]


def softmax_by(maxima: Callable[[Array], Array], sums: Callable[[Array], Array], x: Array) -> Array:
    """The softmax, given the functions that hand each element its group's maximum and sum."""
    weights = jnp.exp(shifted_by(maxima, x))
    total = sums(weights)
    return weights / jnp.where(total == 0, 1, total)


def shifted_by(maxima: Callable[[Array], Array], x: Array) -> Array:
    """Each element less the maximum of its group, unless that is `-inf`."""
    peak = maxima(lax.stop_gradient(x))
    return x - jnp.where(peak == -np.inf, 0, peak)


def by_ids(ids: Array, count: int, mode: str, values: Array) -> Array:
    """For each slot, the "add" or "max" over the slots with its id."""
    return take(scatter(count, ids, values, mode, -np.inf if mode == "max" else 0), ids)


class _Spread(Operation):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        (positions, values), loose, mode = operands, params["loose"], params["mode"]
        ids = expand(positions, len(values), loose=loose)
        maxima, sums = (
            functools.partial(by_ids, ids, segment_count(positions, loose), m)
            for m in ("max", "add")
        )
        result = (
            softmax_by(maxima, sums, values)
            if mode == "softmax"
            else (sums if mode == "add" else maxima)(values)
        )
        return [where(ids >= 0, result)]

    def native(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        (positions, values), loose, mode = operands, params["loose"], params["mode"]
        width = math.prod(values.shape[1:])
        tile, tiles = cpu.tiling(width, values.dtype)
        if width > 1:
            kernel = cpu.Kernel("segment.spread_rows", **tile, step=1 + loose, mode=mode)
        else:
            lanes = cpu.segment_tile(
                len(values) / max(segment_count(positions, loose), 1), values.dtype
            )["lanes"]
            kernel = cpu.Kernel(
                "segment.spread", dtype=tile["dtype"], lanes=lanes, step=1 + loose, mode=mode
            )
        parts = site.parts(values.size + 4 * len(positions))
        return cpu.launch(
            kernel, operands, [values], parts=parts, phases=1 + loose, sizes=[width, tiles]
        )

    def work(self, *operands: Any, **params: Any) -> int:
        return (
            operands[1].size if super().work(*operands) and operands[1].dtype in cpu.FLOATS else 0
        )


class _Sums(_Spread, Multilinear):
    """The map is symmetric, so it is its own transpose."""


_maxima = _Spread("segment_maxima")
_softmax = _Spread("segment_softmax")
_sums = _Sums("segment_sums")

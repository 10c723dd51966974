"""Reductions within segments handed back to every slot. Broken positions give NaN."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import Array, scatter, take, where
from jsparse.primitives.contraction.primitive import sum_by_key, take_by_key
from jsparse.primitives.folding import fold_values
from jsparse.primitives.marks import has_bad_ends, nan_if
from jsparse.primitives.multilinear import Multilinear
from jsparse.primitives.operation import Composite, Operation, Results
from jsparse.primitives.positions import expand
from jsparse.primitives.site import Site


def segment_sums(positions: Array, values: Array, *, loose: bool = False) -> jax.Array:
    """For each slot of float `values[slots, ...]`, the sum over its segment; 0 outside segments."""
    return _sums(positions, jnp.asarray(values), loose=loose, mode="add")[0]


def largest_of_segments(positions: Array, values: Array) -> jax.Array:
    """For each segment of float scalars, its maximum or NaN; `-inf` if empty. No derivative."""
    return largest_op(positions, jnp.asarray(lax.stop_gradient(values)))[0]


def segment_maxima(positions: Array, values: Array, *, loose: bool = False) -> jax.Array:
    """As `segment_sums`, the maximum, with no derivative. Of no use for a segment with a NaN."""
    return _maxima(positions, jnp.asarray(lax.stop_gradient(values)), loose=loose, mode="max")[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def segment_softmax(positions: Array, values: Array, loose: bool) -> jax.Array:
    """As `segment_sums`, the softmax of scalars. A segment of `-inf` alone gives 0."""
    return _softmax(positions, jnp.asarray(values), loose=loose, mode="softmax")[0]


@segment_softmax.defjvp
def _segment_softmax_jvp(loose: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    y = segment_softmax(*primals, loose)
    return y, _slope(primals[0], y, tangents[1], loose=loose, mode="slope")[0]


def softmax_slope(sums: Callable[[Array], Array], y: Array, change: Array) -> Array:
    """How a softmax `y` changes with its logits."""
    return y * (change - sums(y * change))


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
    if mode == "add":
        return take_by_key(sum_by_key(count, ids, values), ids)
    return take(scatter(count, ids, values, mode, -np.inf), ids)


def spread_by(
    fold: Callable[[Array, str], Array], positions: Array, *values: Array, loose: bool, mode: str
) -> Array:
    """Each of the `SPREAD_OPS`, given a function for each segment's "add" or "max" of values."""
    ids = expand(positions, len(values[0]), loose=loose)

    def spread(mode: str, x: Array) -> Array:
        return take(fold(x, mode), ids)

    maxima, sums = (functools.partial(spread, m) for m in ("max", "add"))
    function = {
        "add": sums,
        "max": maxima,
        "softmax": functools.partial(softmax_by, maxima, sums),
        "slope": functools.partial(softmax_slope, sums),
    }[mode]
    result = where(ids >= 0, function(*(where(ids >= 0, x) for x in values)))
    return nan_if(has_bad_ends(positions, len(ids), loose=loose), result)


class _Spread(Operation):
    def portable(
        self, site: Site, positions: Array, *values: Array, loose: bool, mode: str
    ) -> Results:
        fold = functools.partial(fold_values, site, positions, loose=loose)
        return [spread_by(fold, positions, *values, loose=loose, mode=mode)]


class _Sums(_Spread, Multilinear):
    """The map is symmetric, so it is its own transpose."""


class _Slope(_Spread, Composite, Multilinear):
    """Symmetric in the change too, but not linear in the softmax."""

    n_values = 2


class _Largest(Operation):
    def portable(self, site: Site, positions: Array, values: Array) -> Results:
        return [fold_values(site, positions, values, "max", False)]


largest_op = _Largest("largest")
_slope = _Slope("softmax_slope")
_maxima = _Spread("segment_maxima")
_softmax = _Spread("segment_softmax")
_sums = _Sums("segment_sums")
SPREAD_OPS = (_slope, _maxima, _softmax, _sums)

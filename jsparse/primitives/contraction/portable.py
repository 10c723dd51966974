"""The contraction in `jax.lax`: gather, multiply and scatter, a bounded chunk at a time."""

import functools
import math
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jsparse.core.arrays import Array, arange, both, in_range, index_dtype, take, where
from jsparse.core.sharding import in_every_member
from jsparse.primitives import folding, summing
from jsparse.primitives.contraction import expanded
from jsparse.primitives.contraction.spec import ENTRY, SEGMENT, Spec, aligned, without_groups
from jsparse.primitives.marks import nan_if
from jsparse.primitives.positions import bounds, expand
from jsparse.primitives.site import Site

BIN = ENTRY - 1  # Beside the accesses: where each slot adds to in a long sum.


def contract(
    site: Site, spec: Spec, positions: Array, keys: Sequence[Array], operands: Sequence[Array]
) -> Array:
    """One member's result."""
    terms, shapes = (*spec.operands, spec.out), [x.shape for x in operands] + [spec.out_shape]
    slots, dtype = spec.slots, operands[0].dtype
    blank = nan_if(spec.is_broken(positions, keys, shapes[:-1]), jnp.zeros((), dtype))
    result = jnp.full(spec.out_shape, blank)
    if not (slots and all(map(math.prod, shapes))):
        return result
    if expanded.suits(spec, operands):
        with jax.default_matmul_precision(spec.precision):
            return expanded.contract(spec, len(positions) - 1, keys[0], operands) + blank
    spec, keys = without_groups(spec, positions, keys)
    footprint = functools.reduce(jax.core.max_dim, (math.prod(shape[1:]) for shape in shapes))
    is_long = summing.can_drift(dtype, slots) and spec.is_long(footprint)
    elementwise = all(set(term.labels) <= set(spec.out.labels) for term in terms)
    if (
        spec.out.access == SEGMENT
        and elementwise
        and folding.pays(site, positions, slots, footprint, spec.loose)
    ):
        return _by_segment(site, spec, positions, keys, operands, blank, is_long)
    run = functools.partial(_in_chunks, site, spec, positions, keys, operands, blank, footprint)
    if is_long and spec.out.access != SEGMENT and slots <= summing.LONG * len(result):
        # Finding bins would double the time, and few such matrices have a crowded column.
        used = jnp.asarray(slots, positions.dtype) if spec.loose else positions[-1]
        is_even = ~summing.is_crowded(keys[spec.out.access], len(result), used)
        return lax.cond(in_every_member(is_even), lambda: run(False), lambda: run(True))
    return run(is_long)


def _in_chunks(
    site: Site,
    spec: Spec,
    positions: Array,
    keys: Sequence[Array],
    operands: Sequence[Array],
    blank: Array,
    footprint: int,
    is_long: bool,
) -> Array:
    terms, slots, result = (*spec.operands, spec.out), spec.slots, jnp.full(spec.out_shape, blank)
    rows = {term.access: len(x) for term, x in zip(terms, (*operands, result))}
    index = dict(enumerate(keys))
    if SEGMENT in rows or spec.loose:
        index[SEGMENT] = expand(positions, slots, loose=spec.loose)
    chunk = folding.chunk_size(site, slots, footprint)
    is_plain_sum = len(result) == 1 and not (is_long and slots > 64 * chunk)
    owners = None
    if is_long and not is_plain_sum:
        index[BIN], owners = summing.bins_for(
            index[spec.out.access], len(result), spec.out.access == SEGMENT
        )
        result = jnp.full((len(result) + len(owners), *result.shape[1:]), blank)

    def step(number: Array, result: Array) -> Array:
        number = jnp.asarray(number, index_dtype(slots))
        start = jnp.minimum(number * chunk, slots - chunk)
        slot = start + arange(chunk, start)
        here = {access: lax.dynamic_slice_in_dim(x, start, chunk) for access, x in index.items()}
        if SEGMENT in here:
            live = here[SEGMENT] >= 0
        else:
            begin, end = bounds(positions, loose=False)
            live = (slot >= begin[0]) & (slot < end[-1])
        for k in range(len(keys)):
            live &= in_range(here[k], rows[k])
        read = [
            lax.dynamic_slice_in_dim(x, start, chunk)
            if term.access == ENTRY
            else take(x, here[term.access])
            for x, term in zip(operands, terms)
        ]
        products = _products(site, read, spec)
        if spec.out.access == ENTRY:
            return lax.dynamic_update_slice_in_dim(result, where(live, products) + blank, start, 0)
        live &= slot >= number * chunk  # The last chunk overlaps the one before.
        if is_plain_sum:  # More exact than a scatter, too.
            products = where(live & (here[spec.out.access] == 0), products)
            return result + products.sum(0, keepdims=True, dtype=result.dtype)
        target = where(live, here.get(BIN, here[spec.out.access]), -1)
        return result.at[target].add(products, mode="drop", wrap_negative_indices=False)

    if chunk == slots:
        result = step(jnp.zeros((), jnp.int32), result)
    else:
        result = lax.fori_loop(0, -(-slots // chunk), step, result)
    return result if owners is None else summing.without_bins(result, owners)


def _by_segment(
    site: Site,
    spec: Spec,
    positions: Array,
    keys: Sequence[Array],
    operands: Sequence[Array],
    blank: Array,
    is_long: bool,
) -> Array:
    def terms(slot: Array, segment: Array) -> Array:
        here = {ENTRY: slot, SEGMENT: segment} | {k: take(key, slot) for k, key in enumerate(keys)}
        read, live = [], None
        for x, (access, _) in zip(operands, spec.operands):
            read.append(take(x, here[access]))
            live = both(live, in_range(here[access], len(x))) if access >= 0 else live
        return where(live, _products(site, read, spec))

    if spec.out.labels or any(term.access == SEGMENT for term in spec.operands):
        return folding.fold(site, positions, spec.slots, terms, "add", blank, is_long=is_long)
    return folding.fold_values(site, positions, terms(None, None), "add", False) + blank


def _products(site: Site, read: Sequence[Array], spec: Spec) -> Array:
    """Each entry's contribution, `[chunk, *features of the result]`."""
    labels = [term.labels for term in spec.operands]
    present = [label for label in spec.out.labels if any(label in own for own in labels)]
    order = present + sorted({label for own in labels for label in own} - set(present))
    if all(len(own) < len(order) for own in labels) and len(order) > len(present):
        # A product of small matrices, which would be larger than any of them if spelled out.
        number = {label: k for k, label in enumerate(order, 1)}
        pairs = [item for x, own in zip(read, labels) for item in (x, [0, *map(number.get, own)])]
        with jax.default_matmul_precision(spec.precision):
            products = jnp.einsum(*pairs, [0, *map(number.get, present)])
    else:
        factors = (aligned(x, own, order) for x, own in zip(read, labels))
        products = functools.reduce(operator.mul, factors)
        products = folding.total(site, products, 1 + len(present))
    shape = (len(products), *spec.out_shape[1:])
    return jnp.broadcast_to(aligned(products, present, spec.out.labels), shape)

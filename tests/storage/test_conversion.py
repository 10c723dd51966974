"""Between formats, and what an array says about itself."""

import copy
import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import (
    ENCODINGS,
    FILLED,
    FORMATS,
    assert_equal,
    batch_of,
    check,
    dense,
    stored,
    table,
)


@pytest.mark.parametrize("source", FORMATS)
def test_between_any_two_formats(source, lowering):
    a = FORMATS[source](dense())
    for target in ENCODINGS.values():
        b = a.asformat(target)
        assert b.encoding == js.zeros((5, 7), format=target).encoding
        assert_equal(b, dense())


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param(s, t, marks=pytest.mark.sweep if k > 5 else ())
        for k, (s, t) in enumerate(
            zip(
                ["duplicates", "view", "csr", "bsr", "loose", "csc", *FORMATS],
                itertools.cycle(["csr", "dcsc", "bsr", "coo", "n_m", *ENCODINGS]),
            )
        )
    ],
)
def test_conversion_under_transformations(source, target, lowering):
    check(lambda a: a.asformat(ENCODINGS[target]), lambda x: x, FORMATS[source](dense()))


def test_large_conversions(lowering):
    rng = np.random.default_rng(0)
    for shape in (300, 500), (40_000, 3), (2**31 - 1, 2**30):
        coords = [rng.integers(n, size=80_000) for n in shape]
        unique, inverse = np.unique(np.stack(coords, 1), axis=0, return_inverse=True)
        for run in (lambda f: f), jax.jit:
            format = "csr" if shape[0] < 2**20 else "coo"
            a = run(lambda c, s=shape, f=format: js.from_coords(c, 1.0, s, f))(
                [c.astype("i4") for c in coords]
            )
            a.validate()
            found, values, mask = map(np.asarray, a.entries())
            np.testing.assert_array_equal(found.T[mask], unique)
            np.testing.assert_array_equal(values[mask], np.bincount(inverse))


@pytest.mark.parametrize("name", FORMATS)
def test_entries_locate_and_counts(name):
    x = dense()
    a = FORMATS[name](x)
    a.validate()
    coords, values, mask = a.entries()
    rebuilt = np.zeros_like(x)
    np.add.at(
        rebuilt, tuple(np.broadcast_to(c, values.shape) for c in coords), np.where(mask, values, 0)
    )
    assert_equal(rebuilt, x)
    slots, found = a.locate(np.indices(x.shape))
    assert_equal(found, stored(a))
    if name not in FILLED:
        assert_equal(found, x != 0)
        assert a.nse == np.count_nonzero(x) * (2 if name == "duplicates" else 1)
        assert_equal([c[slots[found]] for c in coords], np.nonzero(x))
    assert not a.locate(([-1, 5, 0, 2**40], [0, 0, 7, 0]))[1].any()


@pytest.mark.parametrize("name", table(["csr", "bsr", "duplicates"]))
def test_map(name):
    a, s = FORMATS[name](dense()), np.arange(1.0, 6.0, dtype="f4")
    mask = stored(a)
    check(
        lambda a, s, b: a.map(lambda v, s, b: jnp.sqrt(v * v + s) + b, s[:, None], b),
        lambda x, s, b: jnp.where(mask, jnp.sqrt(x * x + s[:, None]) + b, 0),
        a,
        s,
        FORMATS["dcsc"](dense(seed=1)),
    )


def test_map_of_an_empty_member_leaves_gradients_finite():
    batch = batch_of("csr", [np.zeros((5, 7), "f4"), np.abs(dense())])
    slope = jax.jit(jax.grad(lambda s, a: a.map(lambda v: jnp.sqrt(v * s)).sum()))(4.0, batch)
    assert_equal(slope, np.sqrt(np.abs(dense())).sum() / 4)


def test_with_values_adds_resizes_and_removes_features():
    a = js.asarray(dense())
    wide = a.with_values(jnp.outer(a.values, jnp.arange(3.0)))
    assert wide.positions[1] is a.positions[1]
    assert_equal(wide, dense()[..., None] * np.arange(3))
    assert_equal(wide.map(lambda v: v[:, 1:]), dense()[..., None] * [1, 2])
    assert_equal(wide.map(lambda v: v.sum(-1)), 3 * dense())
    assert_equal(wide.asformat("csc"), wide.todense())
    with pytest.raises(ValueError, match="leading shape"):
        a.with_values(np.ones(3))
    with pytest.raises(ValueError, match="keep the shape"):
        js.eye(4, format=js.bsr(2, 2)).with_values(np.ones((2, 3, 3)))


@pytest.mark.parametrize("name", FORMATS)
def test_batches(name):
    xs = np.stack([dense(seed=k, density=k / 4) for k in range(3)])
    batch = batch_of(name, xs)
    assert (batch.n_batch, batch.nse.shape) == (1, (3,))
    assert_equal(batch, xs)
    assert_equal(batch.asformat("dcsc"), xs)
    assert_equal(js.compact(batch), xs)
    flat = batch.asformat("csf", n_batch=0)
    assert flat.n_batch == 0
    assert_equal(flat.asformat("csr"), xs)
    assert_equal(
        js.stack([FORMATS[name](dense((3, 4))), FORMATS[name](dense())], shape=(6, 7)),
        [np.pad(dense((3, 4)), [(0, 3), (0, 3)]), np.pad(dense(), [(0, 1), (0, 0)])],
    )


def test_batch_levels_come_and_go_under_jit():
    xs = dense((3, 5, 7))
    flat = js.asarray(xs)
    for capacity in None, 20:
        batch = jax.jit(lambda a, c=capacity: a.asformat("csr", c))(flat)
        assert batch.capacity == (capacity or flat.capacity)
        assert_equal(batch, xs)
    assert_equal(jax.jit(lambda a: a.asformat("coo", n_batch=0))(batch), xs)
    assert_equal(js.asarray(xs[0], "(b, x) -> (b : batch, x : batch)"), xs[0])


def test_a_given_capacity_fixes_every_buffer():
    types = {
        str(
            jax.tree.map(
                jnp.shape, jax.tree.leaves(js.asarray(dense(density=d), "dcsr", capacity=30))
            )
        )
        for d in (0, 0.2, 0.6)
    }
    assert len(types) == 1


def test_compact_and_sum_duplicates():
    a = FORMATS["duplicates"](dense())
    summed = js.sum_duplicates(a)
    assert summed.encoding == a.encoding
    assert summed.capacity == np.count_nonzero(dense())
    assert js.compact(a).capacity == 2 * summed.capacity
    assert_equal(jax.jit(js.sum_duplicates)(a), dense())
    halves = js.from_coords([[1, 1]], [0.5, 0.5], (2,), "(i) -> (i : compressed(nonunique))")
    assert_equal(halves.astype(int), [0, 1])


def test_freezing():
    a = FORMATS["csr"](dense())
    frozen = js.freeze({"a": a, "b": 1})["a"]
    assert jax.tree.leaves(frozen) == [frozen.values]
    assert jax.tree.structure(frozen) == jax.tree.structure(
        js.freeze(js.asarray(dense(), capacity=a.capacity))
    )
    assert jax.tree.structure(frozen) != jax.tree.structure(
        js.freeze(FORMATS["csr"](dense(seed=1)))
    )
    assert all(
        x.frozen
        for x in (
            frozen.T,
            -frozen,
            frozen.map(jnp.exp),
            frozen.astype(int),
            js.stack([frozen] * 2),
        )
    )
    assert_equal(js.unfreeze(js.stack([frozen] * 2)), [dense()] * 2)
    for same in pickle.loads(pickle.dumps(frozen)), copy.deepcopy(frozen):
        assert same._shares_pattern(frozen)
    with pytest.raises(ValueError, match="one pattern for all members"):
        js.freeze(js.stack([js.eye(2), js.eye(2, k=1)]))
    with pytest.raises(ValueError, match="concrete pattern"):
        jax.jit(js.freeze)(a)

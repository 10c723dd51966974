"""Softmax, aggregation and attention against dense references."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, batch_of, check, dense, stored, table

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def dense_softmax(x, mask, axis=-1):
    weights = jnp.where(mask, jnp.exp(jnp.where(mask, x, 0)), 0)
    return weights / (weights.sum(axis, keepdims=True) + ~np.any(mask, axis, keepdims=True))


@pytest.mark.parametrize("name", table(["csr", "csc", "bsr"]))
def test_softmax(name, lowering):
    a = FORMATS[name](dense())
    check(js.softmax, functools.partial(dense_softmax, mask=stored(a)), a)


@pytest.mark.parametrize("axis", [0, 1, 2, (1, 2), (0, 2), None], ids=str)
@pytest.mark.parametrize("name", ["csr", "block_coo", "loose"])
def test_softmax_along_any_axis(name, axis):
    xs = np.stack([dense(seed=k, density=k / 4) for k in range(3)])
    a = batch_of(name, xs)
    assert_equal(js.softmax(a, axis), dense_softmax(xs, stored(a), axis))


def test_softmax_with_features_and_hypersparse(lowering):
    x = dense((4, 5, 3), density=0.2)
    a = js.asarray(x, n_dense=1)
    for axis in 1, 2:
        assert_equal(js.softmax(a, axis), dense_softmax(x, stored(a), axis))
    huge = js.from_coords(([5, 9, 9**8], [7, 7, 1]), [0.0, np.log(3), 4.0], (9**9, 9**9), "coo")
    assert_equal(js.softmax(huge, 0).values, [0.25, 0.75, 1])


def test_softmax_is_stable_and_survives_minus_infinity(lowering):
    a = js.from_coords(
        ([0, 0, 1, 1, 2, 2], [0, 1] * 3), [1e4, 1e4, -np.inf, -np.inf, -np.inf, 3], (4, 2)
    )
    assert_equal(js.softmax(a).values, [0.5, 0.5, 0, 0, 0, 1])
    assert_equal(js.log_softmax(a).values, [-np.log(2)] * 2 + [-np.inf] * 3 + [0])
    assert_equal(js.logsumexp(a, 1), [1e4 + np.log(2), -np.inf, 3, -np.inf])
    for f in (
        (lambda b: js.softmax(b).values),
        (lambda b: js.log_softmax(b).values),
        (lambda b: js.logsumexp(b, 1)),
    ):
        assert np.isfinite(jax.jacrev(lambda v, f=f: f(a.with_values(v)))(a.values)).all()


def test_where_and_logarithms():
    x, keep = dense(), dense(seed=1, density=0.7) != 0
    a, mask = FORMATS["duplicates"](x), (dense() != 0) & keep
    for where in keep, js.asarray(keep, "csc"):
        assert_equal(js.softmax(a, where=where), dense_softmax(x, mask))
    assert_equal(
        js.log_softmax(a, 0), np.log(np.where(x != 0, dense_softmax(x, x != 0, 0), 1)), atol=1e-5
    )
    check(js.logsumexp, lambda y: jax.nn.logsumexp(y, where=x != 0), a)
    t = dense((3, 4, 5))
    expected = np.where(t.any(2), jax.nn.logsumexp(t, 2, where=t != 0), 0)
    assert_equal(js.logsumexp(js.asarray(t), 2), expected)


def dense_aggregate(a, b, mask, reduce, combine):
    terms, count = combine(a[:, :, None], b[None]), mask.sum(1)
    if reduce in ("sum", "mean"):
        return jnp.where(mask, terms, 0).sum(1) / (np.maximum(count, 1) if reduce == "mean" else 1)
    far = -np.inf if reduce == "max" else np.inf
    best = getattr(jnp, reduce)(jnp.where(mask, terms, far), axis=1)
    return jnp.where(count > 0, best, 0 if combine is jnp.multiply else far)


SEMIRINGS = {
    "max": ("max", jnp.multiply),
    "min-plus": ("min", jnp.add),
    "mean": ("mean", jnp.multiply),
    "sum-other": ("sum", lambda a, b: jnp.sqrt(jnp.abs(a)) * b - b * b),
    "max-other": ("max", lambda a, b: jnp.sqrt(jnp.abs(a)) * b),
}


@pytest.mark.parametrize("semiring", SEMIRINGS)
@pytest.mark.parametrize(
    "name",
    [
        "csr",
        *(
            pytest.param(n, marks=pytest.mark.sweep)
            for n in ("duplicates", "view", "loose", "frozen")
        ),
    ],
)
def test_aggregation(name, semiring, lowering):
    x, (reduce, combine) = dense(), SEMIRINGS[semiring]
    mask = np.broadcast_to((x != 0)[:, :, None], (5, 7, 3))
    check(
        functools.partial(js.matmul, reduce=reduce, combine=combine),
        lambda a, b: dense_aggregate(jnp.where(x != 0, a, 1), b, mask, reduce, combine),
        FORMATS[name](x),
        normal(7, 3),
        atol=1e-5,
    )


@pytest.mark.parametrize("semiring", ["min-plus", "mean", "sum-other"])
def test_aggregation_of_two_sparse_matrices(semiring):
    (reduce, combine), x = SEMIRINGS[semiring], dense() * normal(5, 7)
    y = dense((7, 4), 1) * normal(7, 4)
    mask = (x != 0)[:, :, None] & (y != 0)[None]
    check(
        functools.partial(js.matmul, reduce=reduce, combine=combine, capacity=20),
        lambda a, b: jnp.where(
            mask.any(1), dense_aggregate(jnp.where(x != 0, a, 1), b, mask, reduce, combine), 0
        ),
        FORMATS["csc"](x),
        FORMATS["csr"](y),
        atol=1e-5,
    )


def test_aggregation_shapes_booleans_and_nan(lowering):
    x, y = dense(), normal(2, 4, 5)
    a, mask = js.asarray(x), np.broadcast_to((x != 0)[None], (4, 5, 7))
    expected = [dense_aggregate(m, x, mask, "min", jnp.subtract) for m in y]
    assert_equal(js.matmul(y, a, reduce="min", combine=jnp.subtract), expected)
    reached = np.arange(7) < 2
    assert_equal(
        js.matmul(a.astype(bool), reached, reduce="max", combine=jnp.logical_and),
        (x != 0) @ reached,
    )
    assert_equal(
        js.matmul(js.asarray(np.ones((1, 3))), np.array([1, np.nan, 2]), reduce="max"), [np.nan]
    )
    with pytest.raises(ValueError, match="choose one of"):
        js.matmul(a, reached, reduce="prod")


def dense_attention(q, k, v, mask, bias=0):
    return dense_softmax(q @ k.mT / np.sqrt(q.shape[-1]) + bias, mask) @ v


@pytest.mark.parametrize("name", table(["csr", "bsr"]))
def test_attention(name, lowering):
    x = dense()
    mask = FORMATS[name](x)
    check(
        lambda q, k, v: js.attention(q, k, v, mask, is_causal=True),
        functools.partial(dense_attention, mask=np.tril(x) != 0),
        normal(2, 5, 3),
        normal(2, 7, 3),
        normal(7, 3),
        atol=1e-5,
    )


@pytest.mark.parametrize("name", ["csr", "duplicates"])
def test_attention_bias(name):
    x, (q, k, v) = dense(), (normal(2, 5, 3), normal(7, 3), normal(7, 4))
    mask = FORMATS[name](x)
    per_entry = normal(2, mask.capacity)
    bias = jax.vmap(lambda b: mask.with_values(b).todense())(per_entry)
    for given in jax.vmap(mask.with_values)(per_entry), bias, js.asarray(bias, "csr"):
        assert_equal(
            js.attention(q, k, v, mask, bias=given),
            dense_attention(q, k, v, x != 0, bias),
            atol=1e-5,
        )


def test_an_edge_mlp_and_a_sum_onto_the_nodes():
    x, w, h = dense((5, 5, 2), density=0.3), normal(6, 3), normal(5, 4)
    edges = js.asarray(x, n_dense=1, capacity=30)
    messages = edges.map(lambda e, s: jnp.tanh(jnp.concatenate([e, s], -1) @ w), h[None])
    inputs = np.concatenate([x, np.broadcast_to(h, (5, 5, 4))], -1)
    assert_equal(
        messages.sum(1), (np.tanh(inputs @ w) * x.any(-1, keepdims=True)).sum(1), atol=1e-5
    )

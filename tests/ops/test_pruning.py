import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, check, dense, table
from tests.ops.rearranged import agrees, batch, no_compilation, with_features


def largest(x, k, axis=-1, xp=np):
    """`x` with all but the `k` largest magnitudes along `axis` zeroed; the first of equals wins."""
    if axis is None:
        return largest(x.ravel(), k, 0, xp).reshape(x.shape)
    rank = xp.argsort(xp.argsort(-abs(x), axis=axis, stable=True), axis=axis, stable=True)
    return xp.where(rank < k, x, 0)


def two_of_four(x):
    wide = np.pad(x, ((0, 0), (0, -x.shape[1] % 4)))
    return largest(wide.reshape(len(x), -1, 4), 2).reshape(wide.shape)[:, : x.shape[1]]


@pytest.mark.parametrize("name", [*FORMATS, None])
def test_top_k(name):
    x = dense((5, 9), density=0.8)
    a = FORMATS[name](x) if name else x
    for k, axis in (2, -1), (0, 1), (1, 0), (99, 1), (7, None):
        assert_equal(js.top_k(a, k, axis=axis), largest(x, k, axis))
    assert_equal(js.top_k(a, format=js.n_m(2, 4)), two_of_four(x))


@pytest.mark.parametrize("name", table(["csc"]))
def test_transformed(name):
    full = np.random.default_rng(0).standard_normal((5, 7)).astype(np.float32)
    check(lambda a: js.top_k(a, 2), lambda x: largest(x, 2, xp=jnp), FORMATS[name](full))


def test_dense_input_transformed():
    x = dense((3, 9), density=0.9)
    check(lambda x: js.top_k(x, 2), lambda x: largest(x, 2, xp=jnp), x)
    agrees(lambda x: js.top_k(x, format=js.n_m(2, 4)), two_of_four(x), x)


def test_the_traced_capacity_is_k_for_each_row(lowering):
    x = dense(density=1)
    assert agrees(lambda a: js.top_k(a, 2), largest(x, 2), js.asarray(x)).capacity == 10


def test_batches_and_features():
    for x, a in batch("csr"), with_features():
        for axis in 0, 1, 2, None:
            assert_equal(js.top_k(a, 2, axis=axis), largest(x, 2, axis))
            assert_equal(js.top_k(x, 2, axis=axis), largest(x, 2, axis))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float16, jnp.bfloat16, np.float32])
def test_scores(dtype):
    x = np.array([[-128, 3, -1, 127, 2]]).astype(dtype)
    for a in x, js.asarray(x):
        assert_equal(js.top_k(a, 1), [[-128, 0, 0, 0, 0]])
        assert_equal(js.top_k(a, 4, by=lambda v: v), [[0, 3, -1, 127, 2]])


def test_nan_is_kept_and_complex_values_rank_by_magnitude():
    x = np.array([[np.inf, -np.nan, 1]], np.float32)
    for a in x, js.asarray(x):
        agrees(lambda a: js.top_k(a, 1, by=lambda v: v), [[0, np.nan, 0]], a)
    assert_equal(js.top_k(js.asarray(np.array([2, 3j, 1])), 1), [0, 3j, 0])


def test_empty():
    for shape in (0, 3), (3, 0):
        agrees(lambda x: js.top_k(x, 2), np.zeros(shape), np.zeros(shape))
        assert_equal(js.top_k(js.zeros(shape), 2), np.zeros(shape))


@pytest.mark.cpu_only
def test_host_data_compiles_nothing():
    x, a = batch("csr", (3, 8, 17))
    with no_compilation():
        js.top_k(a, 2), js.top_k(x, 2), js.top_k(x, format=js.n_m(2, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs k"),
        ({"k": -1}, "0 or more"),
        ({"k": 3, "format": js.n_m(2, 4)}, "keeps 2 of every 4"),
        ({"k": 1, "by": np.sum}, "real scores"),
        ({"k": 1, "capacity": 1}, "do not fit"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        js.top_k(np.ones((2, 4)), **options)

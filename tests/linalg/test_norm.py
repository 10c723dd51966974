import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, batch_of, check, dense, table
from tests.linalg.test_accuracy import spoiled

MATRIX = dense()
MATRIX[3] = np.arange(1, 8)  # A full row, for the negative orders.


def swept(rows):
    return [pytest.param(*row, marks=pytest.mark.sweep) for row in rows]


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    "ord, axis",
    [(ord, None) for ord in (None, "fro", 1, -1, np.inf, -np.inf)]
    + [(1, (1, 0))]
    + [(ord, 1) for ord in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)],
)
def test_orders(ord, axis):
    a = FORMATS["duplicates"](MATRIX)
    for keepdims in False, True:
        wanted = np.linalg.norm(MATRIX, ord, axis, keepdims)
        assert_equal(js.linalg.norm(a, ord, axis, keepdims), wanted)


@pytest.mark.parametrize("name", table(["csr"]))
def test_transformations(name):
    check(js.linalg.norm, jnp.linalg.norm, FORMATS[name](MATRIX))


def test_batches_and_higher_ranks():
    xs = dense((2, 5, 7))
    assert_equal(js.linalg.norm(batch_of("csr", xs), 1, (1, 2)), np.linalg.norm(xs, 1, (1, 2)))
    assert_equal(js.linalg.norm(js.asarray(xs), axis=2), np.linalg.norm(xs, axis=2))
    assert_equal(js.linalg.norm(js.asarray(xs)), np.linalg.norm(xs))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.complex64])
def test_dtypes(dtype):
    x = np.array([[-128, 0, 127], [120, 120, 120], [120, 120, 0]]).astype(dtype)
    x = x * 1j if dtype == np.complex64 else x
    result = js.linalg.norm(js.asarray(x))
    assert result.dtype == jnp.linalg.norm(x).dtype
    assert_equal(result, np.linalg.norm(x.astype(complex)), rtol=1e-3)


def test_the_gradient_at_zero_is_zero():
    zero = js.freeze(js.eye(3).with_values(np.zeros(3, np.float32)))
    assert_equal(jax.grad(js.linalg.norm)(zero).values, np.zeros(3))


@pytest.mark.parametrize(
    "shape, ord, axis, message",
    [((2, 2), 2, None, "svds"), ((2, 2), "fro", 0, "a number"), ((2, 2, 2), 1, None, "one axis")],
)
def test_refusals(shape, ord, axis, message):
    with pytest.raises(ValueError, match=message):
        js.linalg.norm(js.zeros(shape), ord, axis)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    "ord, axis", [(None, None), (2, 1), (10, 1), *swept([(0.5, 1), (-3, 1), (3, 0)])]
)
def test_powers_neither_overflow_nor_vanish(ord, axis):
    function = functools.partial(js.linalg.norm, ord=ord, axis=axis)
    compiled = jax.jit(function)
    for scale in 1e-20, 1e-30, 1e28, 10.0 ** np.linspace(-25, 25, 5)[:, None]:
        x = (MATRIX * scale).astype(np.float32)
        a, wanted = js.asarray(x), np.linalg.norm(x.astype(float), ord, axis)
        assert_equal(function(a), wanted, atol=0)
        assert_equal(compiled(a), wanted, atol=0)


def test_large_integers_and_sparse_results_do_not_overflow():
    x = np.array([[2 * 10**9, 10**9]], np.int32)
    assert_equal(js.linalg.norm(js.asarray(x), 5, 1), np.linalg.norm(x, 5, 1))
    xs = dense((2, 5, 7))
    assert_equal(js.linalg.norm(js.asarray(xs * 1e30), axis=2), np.linalg.norm(xs, axis=2) * 1e30)


def test_gradients_at_extreme_scales():
    a = js.freeze(js.asarray(MATRIX))
    scaled = jax.vmap(lambda s: a * s)(np.float32([1e-30, 1, 1e30]))
    slopes = jax.jit(jax.vmap(jax.grad(js.linalg.norm)))(scaled)
    assert_equal(slopes, [MATRIX / np.linalg.norm(MATRIX)] * 3)


@pytest.mark.parametrize("fault", ["mark", "tree.map"])
@pytest.mark.parametrize("ord, axis", [(None, None), (0, 1), *swept([(1, None), (np.inf, 0)])])
def test_a_spoiled_matrix_has_no_norm(fault, ord, axis):
    function = functools.partial(js.linalg.norm, ord=ord, axis=axis)
    with js.on_error("nan"):
        assert np.isnan(function(spoiled(fault))).all()
        assert np.isnan(jax.jit(function)(spoiled(fault))).all()

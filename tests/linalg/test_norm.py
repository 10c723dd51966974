import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, batch_of, check, dense, table

MATRIX = dense()
MATRIX[3] = np.arange(1, 8)  # A full row, for the negative orders.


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

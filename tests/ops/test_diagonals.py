import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jsparse as js
from tests.formats import ENCODINGS, FORMATS, assert_equal, check, dense, table
from tests.ops.rearranged import agrees, batch, every_format, no_compilation, with_features


@pytest.mark.parametrize("format", ENCODINGS.values(), ids=ENCODINGS)
def test_diags(format):
    diagonals, offsets = [[1.0, 0.0, 3.0, 4.0], 5.0, [6.0, 7.0]], [1, 0, -2]
    expected = scipy.sparse.diags(diagonals, offsets, (4, 6)).toarray()
    assert_equal(js.diags(diagonals, offsets, (4, 6), format), expected)


def test_diags_of_every_kind_of_diagonal():
    x = dense((3, 4))
    assert js.diags(x[0]).nse == 4
    assert_equal(js.diags(x[0], -2), np.diag(x[0], -2))
    agrees(lambda v: js.diags(v, 1), np.diag(x[0], 1), js.asarray(x[0], capacity=5))
    for rows in x, js.asarray(x):
        assert_equal(js.diags([rows, 2], [0, 1]), [np.diag(v) + 2 * np.eye(4, k=1) for v in x])
    assert_equal(js.diags([1, 2], [0, 0], (2, 2)), 3 * np.eye(2))
    assert_equal(js.diags([]), np.zeros((0, 0)))
    check(
        lambda v: js.diags([v, 2 * v[1:]], [0, -1]),
        lambda v: jnp.diag(v) + jnp.diag(2 * v[1:], -1),
        x[0],
    )


@every_format
def test_diagonal(name):
    x = dense(density=0.8)
    a = FORMATS[name](x)
    for offset, axes in itertools.product([0, 2, -1, 7, -(2**40)], [(0, 1), (1, 0)]):
        expected = x.diagonal(max(offset, -99), *axes)
        assert isinstance(a.diagonal(offset, *axes), jax.Array)
        assert_equal(a.diagonal(offset, *axes), expected)
        assert_equal(a.diagonal(offset, *axes, format="coo"), expected)


@pytest.mark.parametrize("name", table(["csr"]))
def test_transformed(name):
    check(lambda a: a.diagonal(1), lambda x: x.diagonal(1), FORMATS[name](dense(density=0.8)))


def test_any_two_axes():
    y = dense((3, 4, 5))
    for x, a in batch("csc"), with_features(), (y, js.asarray(y, "csf")):
        for axes in itertools.permutations(range(3), 2):
            assert_equal(a.diagonal(-1, *axes), x.diagonal(-1, *axes))
    assert isinstance(agrees(js.diagonal, y.diagonal(), js.asarray(y)), js.SparseArray)


@pytest.mark.cpu_only
def test_host_data_compiles_nothing():
    x, a = batch("csr", (3, 8, 14))
    with no_compilation():
        js.diags([x[0, 0], 1.0], [0, 3]), js.diags(x[0]), a.diagonal(0, 1, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: js.diags([1, 2, 3], 0, (2, 2)), "has 2 elements, but 3"),
        (lambda: js.diags([1, 2], [0], (2, 2)), "one diagonal for each offset"),
        (lambda: js.diags(1.0), "Pass shape="),
        (lambda: js.diags(1.0, 3, (2, 2)), "outside"),
        (lambda: js.eye(2).diagonal(0, 1, 1), "repeated axis"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import jsparse as js
from tests.formats import FORMATS, assert_equal, check, dense
from tests.ops.rearranged import agrees, batch, every_format, few_formats, listed, with_features


def correlate(x, kernel, strides=1):
    steps = np.broadcast_to(strides, x.ndim)
    return scipy.signal.correlate(x, kernel, "valid", "direct")[
        tuple(slice(None, None, s) for s in steps)
    ]


def reference(x, kernel):
    return jax.scipy.signal.correlate(x, kernel, "valid")[::2]


@every_format
def test_sparse_image(name):
    x, kernel = dense((7, 9)), dense((3, 2), 1, 0.9)
    for strides in 1, (2, 3), 4:
        for k in kernel, FORMATS[name](kernel):
            out = js.conv(FORMATS[name](x), k, strides=strides)
            assert isinstance(out, js.SparseArray) == (name != "rows")  # Which has one sparse axis.
            assert_equal(out, correlate(x, kernel, strides))


@few_formats("csr")
def test_transformed(name):
    x, kernel = dense((7, 9)), dense((3, 2), 1, 0.9)

    def conv(x, kernel):
        return js.conv(x, kernel, strides=(2, 1))

    check(conv, reference, FORMATS[name](x), kernel)
    check(conv, reference, x, FORMATS[name](kernel))


def test_a_sparse_signal_gives_a_dense_one():
    x, kernel = dense((20,)), dense((5,), 1, 1)
    a = js.asarray(x, capacity=20)
    assert isinstance(js.conv(a, kernel), jax.Array)
    check(lambda a, k: js.conv(a, k, strides=2), reference, a, kernel)
    assert_equal(js.conv(a, kernel, format="coo"), correlate(x, kernel))
    assert_equal(js.conv(a.astype(bool), kernel != 0), correlate(abs(x), abs(kernel)) != 0)


def test_batches_and_features():
    for x, a in batch("csr"), with_features():
        for shape in (1, 2, 3), (2, 2, 2):
            kernel = dense(shape, 1, 1)
            assert_equal(js.conv(a, kernel), correlate(x, kernel))
    x, kernel = dense((3, 9)), dense((1, 2), 1, 1)
    assert_equal(js.conv(js.asarray(x, n_batch=1), kernel), correlate(x, kernel))


def test_unstored_entries_annihilate():
    x, kernel = np.array([[1, np.inf, 0, 0]], np.float32), np.array([[2, 0]], np.float32)
    sparse_kernel = js.asarray(kernel, capacity=3)
    assert_equal(js.conv(x, sparse_kernel), [[2, np.inf, 0]])
    assert_equal(js.conv(js.asarray(x), sparse_kernel), [[2, np.inf, 0]])
    agrees(js.conv, [[np.inf, 0, 0]], js.eye(1, 4, capacity=3), np.array([[np.inf, np.inf]]))


def test_low_precision_sums():
    ones = np.ones((1, 1000), jnp.bfloat16)
    for x, kernel in (js.asarray(ones), ones), (ones, js.asarray(ones)):
        out = js.conv(x, kernel)
        assert out.dtype == jnp.bfloat16
        assert_equal(out, [[1000]])


def test_cost_follows_the_entries():
    a = js.from_coords(([99999], [99999]), [2.0], (100000, 100000), "coo")
    out = jax.jit(js.conv)(a, np.array([[1.0, 2.0], [3.0, 4.0]]))
    assert (listed(out), out.capacity) == ({(99998, 99998): 8}, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: js.conv(a, np.ones(2)), "rank of the image"),
        (lambda a: js.conv(a, np.ones((3, 1))), "as many as the image"),
        (lambda a: js.conv(a, a, strides=0), "1 or more"),
        (lambda a: js.conv(np.ones(2), np.ones(2)), "sparse image or kernel"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.eye(2))

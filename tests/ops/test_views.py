import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FEW, FORMATS, assert_equal, batch_of, check, dense
from tests.ops.test_indexing import rows_of

X = dense()


@pytest.mark.parametrize("name", FORMATS)
def test_windows_static_dynamic_and_nested(name):
    a = FORMATS[name](X)
    assert_equal(js.slice(a, (0, 1), (3, 3), (2, 2)), X[::2, 1::2])
    assert_equal(js.slice(a, (np.array(2), 1), (3, 2), (1, np.array(3))), X[2:, 1::3])
    assert_equal(js.slice(a, (5, 0), (0, 7)), X[5:])
    outer = js.slice(a, (0, 1), (3, 6), (2, 1))
    assert_equal(js.slice(outer, (1, np.array(1)), (2, 3), (1, 2)), X[2::2, 2::2])


@pytest.mark.parametrize("name", rows_of(["frozen"], ["bsr", "dynamic_view"]))
def test_transformations(name):
    check(lambda a: js.slice(a, (2, 1), (3, 3), (1, 2)), lambda x: x[2:, 1::2], FORMATS[name](X))


@pytest.mark.parametrize("name", rows_of(["csr", "view"], FEW))
def test_a_traced_window_is_empty_outside_the_array(name):
    a, padded = FORMATS[name](X), np.pad(X, 9)
    window = jax.jit(lambda a, i, j, step: js.slice(a, (i, j), (3, 4), (1, step)))
    for i, j, step in (1, 2, 1), (-2, 5, 2), (4, -3, 3):
        assert_equal(window(a, i, j, step), padded[9 + i :, 9 + j :: step][:3, :4])
    assert_equal(window(a, -(2**31), 2**31 - 1, 1), np.zeros((3, 4)))


def test_a_view_shares_buffers_and_names_its_window():
    a = js.asarray(X)
    view = js.slice(js.slice(a, (1, 1), (2, 6), (2, 1)), (1, np.array(2)), (1, 2), (1, 2))
    assert view.buffer is a.buffer and view.coordinates[1] is a.coordinates[1]
    assert "slice(3, 1, 2)" in str(view.encoding) and "slice(?, 2, 2)" in str(view.encoding)
    assert js.slice(js.freeze(a), (1, 1), (2, 2)).frozen


@pytest.mark.parametrize("name", rows_of(["csr"], ["n_m"]))
def test_batches(name):
    xs = dense((3, 5, 7))
    batch = batch_of(name, xs)
    assert_equal(js.slice(batch, (np.array(2), 1), (2, 3)), xs[:, 2:4, 1:4])
    assert_equal(js.slice(batch, (0, 2, 0), (2, 3, 7), (2, 1, 1)), xs[::2, 2:])
    past_the_end = jax.jit(lambda a, i: js.slice(a, (i, 0, 0), (2, 5, 7)))(batch, 2)
    assert_equal(past_the_end, np.stack([xs[2], 0 * X]))


@pytest.mark.parametrize("format", ["csr", js.bsr(2, 2)])
def test_features(format):
    x = dense((5, 7, 4))
    a = js.asarray(x, format, n_dense=1)
    assert_equal(js.slice(a, (2, 0, 1), (3, 7, 2), (1, 1, 2)), x[2:, :, 1::2])


def test_mapping_over_offsets():
    a = js.asarray(X)
    views = jax.jit(jax.vmap(lambda i: js.slice(a, (i, 0), (2, 7))))(jnp.arange(4))
    assert_equal(views, np.stack([X[i : i + 2] for i in range(4)]))


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (((4, 0), (2, 7), (1, 1)), "leaves axis 0, of size 5"),
        (((0, np.array(2)), (2, 3), (1, 3)), "leaves axis 1"),
        (((-1, 0), (2, 2), (1, 1)), "leaves axis 0"),
        (((0, 0), (2, 2), (1, 0)), "stride of axis 1"),
        (((0,), (2,), (1,)), "for each axis"),
        (((0.5, 0), (2, 2), (1, 1)), "must be integers"),
        (((0, 0), (-2, 2), (1, 1)), "static integers"),
    ],
)
def test_bad_windows(window, message):
    with pytest.raises(ValueError, match=message):
        js.slice(js.asarray(X), *window)


def test_a_traced_stride_must_be_positive():
    window = jax.jit(lambda a, step: js.slice(a, (0, 0), (2, 2), (step, 1)).todense())
    with js.kernels("portable"), pytest.raises(Exception, match="stride of axis 0"):
        window(js.asarray(X), 0).block_until_ready()

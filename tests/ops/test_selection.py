import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import DUPLICATES, FORMATS, assert_equal, check, dense, table
from tests.ops.rearranged import agrees, batch, every_format, no_compilation, with_features


@every_format
def test_selections(name):
    x = dense()
    a = FORMATS[name](x)
    for k in -9, -1, 0, 2, 9:
        assert_equal(js.tril(a, k), np.tril(x, k))
        assert_equal(js.triu(a, k), np.triu(x, k))
    assert_equal(js.select(a, lambda v: v > 1), x * (x > 1))
    assert_equal(js.eliminate_zeros(a), x)
    assert js.eliminate_zeros(a, format="coo").nse == np.count_nonzero(x)


@pytest.mark.parametrize("name", table(["bsr", "duplicates"]))
def test_transformed(name):
    check(
        lambda a: js.tril(js.select(a, lambda v: v > 1), 2),
        lambda x: jnp.tril(jnp.where(x > 1, x, 0), 2),
        FORMATS[name](dense()),
    )


def test_stored_zeros_stay_in_a_triangle_and_cancelled_terms_go():
    a = js.from_coords(([0, 0, 1, 1], [0, 0, 0, 1]), [1, -1, 0, np.nan], (2, 2), DUPLICATES)
    assert js.tril(a).nse == 4
    assert js.eliminate_zeros(a).nse == jax.jit(js.eliminate_zeros)(a).nse == 1


def test_predicates_see_other_arrays():
    x, y, rows = dense(), dense(seed=1), np.arange(5)[:, None]
    agrees(
        lambda a, b: js.select(a, lambda v, w, i, t: v + w + i > t, b, rows, 2),
        x * (x + y + rows > 2),
        js.asarray(x),
        js.asarray(y, "coo"),
    )
    x, a = batch("csr")
    limits = np.arange(3).reshape(3, 1, 1)
    assert_equal(js.select(a, lambda v, t: v > t, limits), x * (x > limits))


def test_blocks_and_features_go_whole():
    x = np.kron(np.array([[1, 2], [3, 0]], np.float32), np.ones((2, 2), np.float32))
    a = js.asarray(x, js.bsr(2, 2))
    lower = agrees(js.tril, np.tril(x), a)
    assert (lower.encoding, lower.nse, lower.capacity) == (a.encoding, 2, 3)
    assert_equal(js.select(a, lambda blocks: blocks.sum((1, 2)) > 5), x * (x > 1))
    x, a = with_features()
    chosen = js.select(a, lambda v: v[:, 0] > 0)
    assert_equal(chosen, x * (x[..., :1] > 0))
    assert (chosen.encoding, chosen.nse) == (a.encoding, (x[..., 0] > 0).sum())
    assert_equal(js.triu(a), np.triu(x))


def test_batches_and_a_traced_diagonal():
    x, a = batch("csr")
    assert agrees(js.triu, np.triu(x, 1), a, 1).capacity == js.triu(a, 1).capacity == a.capacity
    assert_equal(js.tril(js.asarray(x[0], n_batch=1)), np.tril(x[0]))


@pytest.mark.cpu_only
def test_host_data_compiles_nothing():
    _, a = batch("bsr", (3, 8, 15))
    with no_compilation():
        js.tril(a), js.eliminate_zeros(a), js.select(a, lambda v: v > 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: js.select(a, lambda v: v), "must return booleans"),
        (lambda a: js.select(a, True), "needs a function"),
        (lambda a: js.tril(a, 0.5), "one integer"),
        (lambda a: js.triu(a.reshape(-1)), "two axes"),
        (lambda a: js.triu(a, capacity=1), "2 entries do not fit"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.eye(2))

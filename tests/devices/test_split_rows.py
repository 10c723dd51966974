import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, dense, table

MATRIX, X = dense((11, 7)), dense((7, 2), 1, density=1)


def rows_in_order(split):
    rows, blocks = np.asarray(split.rows), np.asarray(split.blocks.todense())
    assert sorted(rows[rows >= 0]) == list(range(split.n_rows))
    assert not blocks[rows < 0].any()
    return blocks[rows >= 0][np.argsort(rows[rows >= 0])]


@pytest.mark.parametrize("parts", [3, *(pytest.param(n, marks=pytest.mark.sweep) for n in (1, 16))])
@pytest.mark.parametrize("name", FORMATS)
def test_every_row_is_in_one_block(name, parts):
    split = js.split_rows(FORMATS[name](MATRIX), parts)
    split.blocks.validate()
    assert split.blocks.batch_shape == (parts,)
    assert_equal(rows_in_order(split), MATRIX)


@pytest.mark.parametrize("name", table(["csr"]))
def test_product_and_gradient_under_jit(name):
    a = FORMATS[name](MATRIX)

    def loss(scale, a):
        y = js.split_rows(a * scale, 3) @ X
        return (y**2).sum() / 2, y

    slope, y = jax.jit(jax.grad(loss, has_aux=True))(1.0, a)
    assert_equal(y, MATRIX @ X)
    assert_equal(slope, ((MATRIX @ X) ** 2).sum())


def test_counts_are_balanced_where_rows_follow_a_power_law():
    lengths = 200 // np.arange(1, 1002) ** 0.7
    blocks = js.split_rows(js.asarray(np.arange(200) < lengths[:, None]), 4).blocks
    counts = np.asarray(blocks.nse)
    assert counts.sum() == lengths.sum() and np.ptp(counts) <= lengths.max()
    assert blocks.shape == (4, 251, 200) and blocks.capacity == counts.max()


def test_blocks_stay_whole():
    a = js.asarray(MATRIX, js.bsr(2, 3))
    blocks = js.split_rows(a, 2).blocks
    assert blocks.encoding == a.encoding.batched(1) and blocks.nse.sum() == a.nse


def test_format_capacity_and_no_rows():
    blocks = js.split_rows(js.asarray(MATRIX), 2, format="csc", capacity=30).blocks
    assert blocks.encoding == js.asarray(MATRIX, "csc").encoding.batched(1)
    assert blocks.capacity == 30
    assert (js.split_rows(js.zeros((0, 7)), 2) @ X).shape == (0, 2)


def test_refusals():
    a = js.asarray(MATRIX)
    split = js.split_rows(a, 2)
    for call, message in [
        (lambda: js.split_rows(a, 0), "1 or more"),
        (lambda: js.split_rows(MATRIX, 2), "needs a sparse array"),
        (lambda: js.split_rows(split.blocks, 2), "is a batch"),
        (lambda: js.split_rows(a, 2, capacity=3), "do not fit capacity=3"),
        (lambda: split.join(jnp.ones((11, 2))), r"leading shape \(2, 6\)"),
        (lambda: split @ jnp.ones((2, 7, 2)), "vector or matrix"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jsparse as js
from tests.formats import CSR, FORMATS, assert_equal, check, dense
from tests.ops.rearranged import (
    agrees,
    batch,
    every_format,
    few_formats,
    listed,
    no_compilation,
    with_features,
)


@every_format
def test_joins(name):
    x, y = dense(), dense(seed=1)
    a = FORMATS[name](x)
    for b in FORMATS[name](y), js.asarray(y, "csc"), y:
        for axis in 0, -1, None:
            assert_equal(js.concatenate([a, b, a], axis), np.concatenate([x, y, x], axis))
        assert_equal(js.block_diag(b, a), scipy.linalg.block_diag(y, x))
        assert_equal(js.kron(a, b), np.kron(x, y))
        assert_equal(js.kron(b, a), np.kron(y, x))


@few_formats("csr")
def test_transformed(name):
    def joined(xp, block_diag, a, y):
        return block_diag(xp.concatenate([a, y], 1), xp.kron(a, a))

    check(
        lambda a, y: joined(js, js.block_diag, a, y),
        lambda x, y: joined(jnp, jax.scipy.linalg.block_diag, x, y),
        FORMATS[name](dense((3, 4), density=0.7)),
        dense((3, 2)),
    )


def test_dense_members_are_stored_whole_and_dtypes_promote():
    c = js.concatenate([np.zeros((2, 3), np.float32), js.eye(3, dtype=int, format="csc")])
    assert (c.nse, c.dtype, c.encoding) == (9, np.float32, js.eye(1, format="csc").encoding)
    assert js.concatenate([js.eye(2)] * 2, dtype=np.int8).dtype == np.int8
    assert_equal(js.block_diag([[1, 2], 3]), [[1, 2, 0], [0, 0, 3]])


@pytest.mark.parametrize("name", ["csr", "dcsr", "bsr", "n_m", "duplicates"])
def test_batches(name):
    (x, a), (y, b) = batch(name), batch(name, seed=1)
    for other in b, y, batch("coo", seed=1)[1], js.asarray(y, "coo"):
        for axis in range(3):
            assert_equal(js.concatenate([a, other], axis), np.concatenate([x, y], axis))
    assert js.concatenate([a, b]).encoding == a.encoding
    assert_equal(js.block_diag(a), scipy.linalg.block_diag(*x))
    assert_equal(js.block_diag(a, b), [scipy.linalg.block_diag(*pair) for pair in zip(x, y)])
    assert_equal(js.kron(a, b), np.kron(x, y))
    assert_equal(js.kron(js.asarray(y[0]), a), np.kron(y[0], x))


def test_batches_under_jit():
    (x, a), (y, b) = batch("csr"), batch("csr", (2, 4, 6), seed=1)
    both = agrees(lambda a, b: js.concatenate([a, b]), np.concatenate([x, y]), a, b)
    assert both.capacity == max(a.capacity, b.capacity)
    assert agrees(js.block_diag, scipy.linalg.block_diag(*x), a).capacity == 3 * a.capacity
    assert_equal(js.block_diag(x), scipy.linalg.block_diag(*x))


def test_frozen_batches():
    x, y = dense(), dense(seed=1)
    a, b = (js.stack([js.freeze(js.asarray(v))] * 2) for v in (x, y))
    assert js.concatenate([a, a]).frozen == a.frozen
    assert_equal(js.concatenate([a, b]), [x, x, y, y])


def test_features():
    (x, a), (y, b) = with_features(), with_features(seed=1)
    for other in b, y:
        for axis in range(3):
            c = js.concatenate([a, other], axis)
            assert_equal(c, np.concatenate([x, y], axis))
            assert c.encoding == a.encoding
    wide = js.concatenate([a, a.with_values(np.asarray(a.values)[:, :1])], -1)
    assert_equal(wide, np.concatenate([x, x[..., :1]], -1))
    assert wide.coordinates[1] is a.coordinates[1]
    expected = np.stack([scipy.linalg.block_diag(x[..., f], y[..., f]) for f in range(3)], -1)
    assert_equal(js.block_diag(a, b), expected)
    assert_equal(js.block_diag(js.stack([a, b])), expected)
    assert_equal(js.kron(a, b), np.kron(x, y))


def test_blocks_keep_a_small_capacity_under_jit():
    x = np.kron(np.eye(20, dtype=np.float32), dense((2, 3), density=1))
    a = js.asarray(x, js.bsr(2, 3))
    aligned = agrees(js.block_diag, scipy.linalg.block_diag(x, x), a, a)
    assert (aligned.encoding, aligned.capacity) == (a.encoding, 40)
    assert jax.eval_shape(js.block_diag, js.stack([a, a])).capacity == 40
    assert (
        agrees(lambda a: js.pad(a, ((1, 0), (3, 0))), np.pad(x, ((1, 0), (3, 0))), a).capacity == 40
    )


def test_narrow_integers_widen():
    narrow = f"#sparse_tensor.encoding<{{ map = {CSR}, posWidth = 8, crdWidth = 8 }}>"
    assert_equal(js.block_diag([js.eye(200, format=narrow)] * 2), np.eye(400))


def test_huge_shapes():
    a = js.from_coords(([39999], [39999]), [2.0], (40000, 40000), "coo")
    assert listed(jax.jit(js.kron)(a, a)) == {(40000**2 - 1,) * 2: 4}
    with pytest.raises(ValueError, match="64-bit"):
        js.concatenate([js.kron(a, a)] * 2)


def test_unstored_entries_annihilate_in_kron():
    a, b = js.eye(1, 2, capacity=3), js.asarray(np.array([[np.inf, 0]]), capacity=2)
    agrees(js.kron, [[np.inf, 0, 0, 0]], a, b)


def test_empty_members():
    x = dense()
    agrees(lambda a: js.concatenate([js.zeros((0, 7)), a, np.zeros((0, 7))]), x, js.asarray(x))
    assert_equal(js.kron(js.zeros((0, 2)), js.asarray(x)), np.zeros((0, 14)))
    assert_equal(js.block_diag(js.zeros((0, 2, 3), format="csr")), np.zeros((0, 0)))


@pytest.mark.cpu_only
def test_host_data_compiles_nothing():
    x, a = batch("csr", (3, 8, 13))
    with no_compilation():
        js.concatenate([a, x]), js.concatenate([a, x], 2), js.block_diag(a), js.kron(a, x[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: js.concatenate([]), "at least one"),
        (lambda a: js.concatenate([a, a.T]), "only along axis 0"),
        (lambda a: js.concatenate([a, np.ones(3)]), "one number of axes"),
        (lambda a: js.concatenate([a, a], capacity=3), "4 entries do not fit"),
        (lambda a: js.block_diag(js.stack([a]), js.stack([a, a])), "must be equal"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.eye(2, 3))

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse.ops.shapes.radix import change_radix
from tests.formats import FORMATS, assert_equal, check, dense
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
def test_transposing_moves_nothing(name):
    x = dense()
    a = FORMATS[name](x)
    for t in a.T, a.mT, a.transpose(1, 0), js.transpose(a, (-1, 0)):
        assert_equal(t, x.T)
        assert t.buffer is a.buffer and t.frozen is a.frozen
        assert t.layout.is_view == a.layout.is_view
    assert a.T.T.encoding == a.encoding


@every_format
def test_reshape(name):
    x = dense((4, 6))
    a = FORMATS[name](x)
    for shape, order in itertools.product(
        [(6, 4), (-1,), (2, 2, 6), (1, 4, 6), (4, 1, 3, 2)], "CF"
    ):
        assert_equal(a.reshape(shape, order=order), x.reshape(shape, order=order))


@few_formats("duplicates")
def test_transformed(name):
    def moved(xp, a):
        return xp.broadcast_to(a.T.reshape(3, 1, 8), (2, 3, 2, 8)).transpose(2, 0, 3, 1)

    check(lambda a: moved(js, a), lambda x: moved(jnp, x), FORMATS[name](dense((4, 6))))


@pytest.mark.parametrize("name", ["csr", "csc", "bsr", "duplicates"])
def test_batch_axes(name):
    x, a = batch(name, (2, 3, 4, 6))
    for axes in (1, 0, 3, 2), (2, 0, 1, 3), (3, 2, 1, 0):
        assert_equal(a.transpose(axes), x.transpose(axes))
    for shape, n_batch in ((6, 4, 6), 1), ((3, 2, 24), 2), ((24, 6), 0), ((9, 16), 0):
        assert_equal(a.reshape(shape), x.reshape(shape))
        assert a.reshape(shape).n_batch == n_batch


@pytest.mark.sweep
def test_some_batch_axes_stay():
    x, a = batch("csr", (2, 3, 4, 6))
    assert agrees(lambda a: a.reshape(2, 12, 6), x.reshape(2, 12, 6), a).n_batch == 1
    moved = agrees(lambda a: a.transpose(1, 2, 0, 3), x.transpose(1, 2, 0, 3), a)
    assert (moved.n_batch, moved.capacity) == (1, 2 * a.capacity)


def test_batch_only_changes_keep_a_frozen_pattern():
    x = dense()
    a = js.freeze(js.asarray(x))
    b = js.broadcast_to(a, (2, 3, 5, 7)).reshape(3, 2, 5, 7).transpose(1, 0, 3, 2)
    assert b.frozen is a.frozen
    assert_equal(b, np.broadcast_to(x.T, (2, 3, 7, 5)))


def test_features_stay_features():
    x, a = with_features((4, 5, 6))
    for shape, entry in ((20, 6), (6,)), ((4, 5, 2, 3), (2, 3)), ((2, 10, 6), (6,)), ((4, 30), ()):
        assert_equal(a.reshape(shape), x.reshape(shape))
        assert a.reshape(shape).values.shape[1:] == entry
    assert_equal(a.transpose(2, 0, 1).reshape(3, 2, 20), x.transpose(2, 0, 1).reshape(3, 2, 20))
    x, a = with_features((4, 1, 1))
    assert_equal(js.broadcast_to(a, (4, 2, 3)), np.broadcast_to(x, (4, 2, 3)))


def test_aligned_blocks_stay_whole():
    x, a = batch("bsr")
    stacked = agrees(lambda a: a.reshape(12, 6), x.reshape(12, 6), a)
    assert (stacked.encoding, stacked.capacity) == (js.bsr(2, 3), 3 * a.capacity)


@every_format
def test_broadcast_to(name):
    for shape in (1, 6), (4, 1), (1, 1):
        x = dense(shape, density=0.8)
        for target in (4, 6), (2, 4, 6), (0, 4, 6):
            assert_equal(js.broadcast_to(FORMATS[name](x), target), np.broadcast_to(x, target))


def test_a_vector_becomes_a_matrix():
    x = dense((6,))
    assert_equal(js.asarray(x).reshape(1, 6).T, x[:, None])
    assert_equal(js.broadcast_to(js.asarray(x), (2, 6)).T, np.stack([x, x], 1))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((70000, 70000), (35000, 140000)),
        ((70001, 99991), (99991, 70001)),
        ((2**31 - 1, 2**31 - 2, 2**31 - 3), (2**31 - 3, 2**31 - 1, 2**31 - 2)),
    ],
)
def test_no_flat_index_overflows(old, new):
    rng = np.random.default_rng(0)
    coords = [np.append(rng.integers(n - 1, size=50), n - 1) for n in old]
    expected = {}
    for k, place in enumerate(zip(*coords)):
        flat = sum(int(c) * math.prod(old[d + 1 :]) for d, c in enumerate(place))
        expected[tuple(flat // math.prod(new[d + 1 :]) % n for d, n in enumerate(new))] = k
    a = js.from_coords(coords, np.arange(51.0), old, "coo")
    assert listed(a.reshape(new)) == expected
    assert listed(jax.jit(lambda a: a.reshape(new))(a)) == expected


def test_radix_change_beyond_128_bits():
    old, new = (2**62 + 1, 2**61 + 3, 2**40 + 5), (2**40 + 5, 2**62 + 1, 2**61 + 3)
    coords = [np.random.default_rng(0).integers(n, size=200) for n in old]
    with jax.enable_x64():
        moved = change_radix(coords, old, new)
    for (i, j, k), (p, q, r) in zip(
        zip(*(c.tolist() for c in coords)), zip(*(c.tolist() for c in moved))
    ):
        assert (i * old[1] + j) * old[2] + k == (p * new[1] + q) * new[2] + r
        assert q < new[1] and r < new[2]


def test_empty_and_scalar_shapes():
    assert_equal(js.zeros((0, 3)).reshape(3, 0, 5), np.zeros((3, 0, 5)))
    assert_equal(js.zeros((2, 0, 3), n_batch=1).reshape(2, -1), np.zeros((2, 0)))
    agrees(lambda a: a.reshape(6), np.zeros(6), js.zeros((2, 3)))
    assert js.eye(1).reshape(()) == 1


def test_format_and_capacity():
    x = dense((4, 6))
    b = js.reshape(js.asarray(x), (6, 4), format="csc", capacity=30)
    assert_equal(b, x.reshape(6, 4))
    assert (b.encoding, b.capacity) == (js.asarray(x, "csc").encoding, 30)
    with pytest.raises(ValueError, match="do not fit capacity=1"):
        js.transpose(js.asarray(x), capacity=1)


@pytest.mark.cpu_only
def test_host_data_compiles_nothing():
    _, a = batch("csr", (3, 8, 11))
    with no_compilation():
        a.mT, a.reshape(3, 88), a.reshape(24, 11), a.transpose(), js.broadcast_to(a, (2, 3, 8, 11))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.reshape(4, -1), "6 elements"),
        (lambda a: a.reshape(-1, -1), "static integers"),
        (lambda a: a.reshape(6, order="K"), "order"),
        (lambda a: a.transpose((0,)), "each of the 2 axes"),
        (lambda a: js.stack([a]).T, "Use mT"),
        (lambda a: a.reshape(6).mT, "two axes"),
        (lambda a: js.broadcast_to(a, (4, 3)), "does not broadcast"),
        (lambda _: js.zeros((70000, 70000)).reshape(-1), "64-bit"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.eye(2, 3))

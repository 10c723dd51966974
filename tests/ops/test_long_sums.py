"""Float32 sums of millions of like terms stay within 1e-4, where adding them in turn is 3% off."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import DUPLICATES

N, TENTH = 300_000, np.float32(0.1)


def column(n=N, width=3, format="csr"):
    """`n` rows, each with a tenth in column 0."""
    return js.from_coords((np.arange(n), np.zeros(n, int)), TENTH, (n, width), format)


def ones(a, *width):
    return jnp.ones((a.shape[0], *width))


ROW = js.asarray(np.ones((1, 3), np.float32))


def firsts(a):
    return np.zeros(a.shape[0], np.int32)


def mean_slope(f, a):
    return jax.grad(lambda w: f(w).sum())(jnp.ones(3))[0] / a.shape[0]


def slope_of_softmax(a):
    """Of entries other than the first, the slope of their total to the first logit, times -n."""
    others = jnp.arange(a.capacity) > 0
    total = lambda v: (js.softmax(a.with_values(v), 0).values * (1 + others)).sum()  # noqa: E731
    return -jax.grad(total)(a.values)[0] * a.shape[0]


# Each is the mean of column 0, a tenth, by way of one long sum; or else 1.
REDUCTIONS = {
    "sum": lambda a: a.sum(0)[0] / a.shape[0],
    "total": lambda a: a.sum() / a.shape[0],
    "mean": lambda a: a.mean(0, stored=True)[0],
    "softmax": lambda a: js.softmax(a, 0).max() * a.shape[0] / 10,
    "large logits": lambda a: js.softmax(a.map(lambda v: v + 90), 0).max() * a.shape[0] / 10,
    "logsumexp": lambda a: js.logsumexp(a, 0)[0] - np.log(a.shape[0]),
    "norm": lambda a: js.linalg.norm(a, axis=0)[0] / a.shape[0] ** 0.5,
    "sparse sum": lambda a: a.sum(0, format="coo").values[0] / a.shape[0],
    "vector": lambda a: (a.T @ ones(a))[0] / a.shape[0],
}
PRODUCTS = {
    "matrix": lambda a: (a.T @ ones(a, 20))[0, 19] / a.shape[0],
    "gradient": lambda a: jax.grad(lambda x: (a @ x).mean(0).sum())(jnp.ones((3, 4)))[0, 0],
    "complex": lambda a: (a.T @ (ones(a, 2) * 1j))[0, 0].imag / a.shape[0],
    "mean product": lambda a: js.matmul(a.T, ones(a, 2), reduce="mean")[0, 0],
    "combine": lambda a: js.matmul(a.T, 0 * ones(a, 2), reduce="mean", combine=jnp.add)[0, 0],
    "sparse": lambda a: js.matmul(a.T, a, capacity=9).values[0] * 10 / a.shape[0],
    "masked": lambda a: js.matmul(a.T, a, mask=js.eye(3)).values[0] * 10 / a.shape[0],
    "semiring": lambda a: js.matmul(a.T, a, reduce="mean", capacity=9).values[0] * 10,
    "winners": lambda a: jax.grad(lambda x: js.matmul(a, x, reduce="max").mean())(ones(a.T))[0],
    "scaling": lambda a: mean_slope(lambda w: a * w, a),
    "sparse scaling": lambda a: mean_slope(lambda w: a * ROW.with_values(w), a),
    "look-ups": lambda a: mean_slope(lambda w: ROW.with_values(w)[firsts(a), firsts(a)] * TENTH, a),
    "rows": lambda a: mean_slope(lambda w: ROW.with_values(w)[firsts(a)] * TENTH, a),
    "own product": lambda a: mean_slope(lambda w: js.matmul(a, w, combine=lambda x, y: x * y), a),
    "own maximum": lambda a: mean_slope(
        lambda w: js.matmul(a, w, reduce="max", combine=lambda x, y: x * y), a
    ),
    "features": lambda a: a.with_values(jnp.stack([a.values] * 5, 1)).sum(0)[0, 4] / a.shape[0],
}
ALL = REDUCTIONS | PRODUCTS
QUICK = {"csr": ["sum", "mean", "softmax", "vector", "matrix"], "csc": ["softmax", "matrix"]}


def assert_tenth(result):
    np.testing.assert_allclose(result, 0.1, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "format"),
    [
        pytest.param(name, format, marks=() if name in QUICK.get(format, ()) else pytest.mark.sweep)
        for name in ALL
        for format in ("csr", "csc")
    ],
)
def test_a_long_column(name, format, lowering):
    assert_tenth(jax.jit(ALL[name])(column(format=format)))


@pytest.mark.parametrize("period", [2, 32, 33])
def test_one_crowded_column_among_many(period, lowering):
    rows = np.arange(4 * N)
    a = js.from_coords((rows, np.where(rows % period == 1, 0, rows)), TENTH, (4 * N, 4 * N))
    assert_tenth((ones(a) @ a)[0] / (1 + len(rows[1::period])))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["sum", "mean", "softmax", "vector"])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_twenty_million_terms_in_one_of_many_columns(name, format, lowering):
    a = column(20_000_000, 100_000, format)
    np.testing.assert_allclose(jax.jit(REDUCTIONS[name])(a), 0.1, rtol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["sum", "softmax", "vector", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_eager_and_frozen(name, format, lowering):
    assert_tenth(ALL[name](js.freeze(column(format=format))))


@pytest.mark.sweep
@pytest.mark.parametrize("format", [js.bsr(2, 4), js.n_m(2, 4)])
def test_blocks_and_groups(format, lowering):
    x = np.tile(np.float32([0.1, 0, 0.1, 0]), (2, N // 2))
    a = js.asarray(x, format)
    assert_tenth((a @ jnp.ones((2 * N, 16)))[0, 0] / N)
    assert_tenth(a.sum(1)[0] / N)
    tall = js.asarray(x.reshape(-1, 4), format)
    assert_tenth((tall.T @ jnp.ones((N, 16)))[0, 0] / N)


@pytest.mark.sweep
def test_a_long_inner_axis_of_a_sampled_product(lowering):
    u = jnp.full((2, 10 * N), TENTH)
    assert_tenth(js.sddmm(js.eye(2), u, jnp.ones_like(u).T).values / (10 * N))


@pytest.mark.sweep
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_the_slope_of_a_long_softmax(format, lowering):
    np.testing.assert_allclose(jax.jit(slope_of_softmax)(column(format=format)), 1, rtol=1e-4)


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("format", ["csr", "dense", js.bsr(2, 2), DUPLICATES])
def test_duplicates(format, traced, lowering):
    def summed(index):
        return js.from_coords((index, index), TENTH, (2, 2), format).todense()[0, 0] / N

    assert_tenth((jax.jit(summed) if traced else summed)(np.zeros(N, np.int32)))


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_an_infinite_term_of_a_long_sum_stays_infinite(format, lowering):
    a = column(5000, format=format)
    a = a.with_values(a.values.at[7].set(np.inf))
    assert (a.T @ ones(a, 16))[0].tolist() == [np.inf] * 16
    assert a.sum(0).tolist() == [np.inf, 0, 0]


@pytest.mark.sweep
def test_a_convolution_with_many_taps():
    tenths, ones = np.full(100_000, TENTH), np.ones(100_000, np.float32)
    assert_tenth(js.conv(ones, js.asarray(tenths)) / len(ones))
    assert_tenth(js.conv(js.asarray(tenths[:20_000]), ones[:20_000]) / 20_000)

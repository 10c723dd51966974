"""Both lowerings choose their loops by the length of rows and by size: every choice is right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import jsparse as js

COLUMNS = 3000
LENGTHS = {
    "short": lambda rng: rng.integers(0, 5, 18_000),
    "mixed": lambda rng: np.minimum(rng.zipf(1.7, 5000) - 1, COLUMNS),
    "long": lambda rng: np.r_[0, 16, 32, 0, 0, 2048, rng.integers(10, 150, 500), 16, 0],
}


@pytest.fixture(scope="module", params=LENGTHS)
def m(request):
    rng = np.random.default_rng(0)
    lengths = LENGTHS[request.param](rng)
    columns = np.concatenate([np.sort(rng.choice(COLUMNS, n, replace=False)) for n in lengths])
    values = rng.standard_normal(len(columns)).astype(np.float32)
    return sp.csr_array((values, columns, np.r_[0, lengths.cumsum()]), (len(lengths), COLUMNS))


def padded(m):
    a = js.asarray(m, capacity=m.nnz + 37)
    return a.with_values(np.r_[m.data, np.full(37, np.nan, np.float32)])


def rows_of(m, values=None):
    return np.split(m.data if values is None else values, m.indptr[1:-1])


def dense(*shape):
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4)


def test_products(m, lowering):
    def f(a, x, u):
        return a @ x[:, 0], a @ x, js.sddmm(a, u, x.T).values, a.sum()

    x, u, coo = dense(COLUMNS, 19), dense(m.shape[0], 19), m.tocoo()
    vector, matrix, sampled, total = jax.jit(f)(padded(m), x, u)
    close(vector, m @ x[:, 0])
    close(matrix, m @ x)
    close(sampled[: m.nnz], m.data * (u[coo.row] * x[coo.col]).sum(1))
    close(total, m.data.sum(dtype=float))


def test_an_infinity_or_nan_stays_in_its_row(m, lowering):
    m = m.copy()
    m.data[::997], m.data[5::1013] = np.nan, np.inf
    sums, largest, least = jax.jit(lambda a: (a.sum(1), a.max(1), a.min(1, stored=True)))(padded(m))
    close(sums, [row.sum() for row in rows_of(m)])
    close(largest, [row.max(initial=0 if len(row) < COLUMNS else -np.inf) for row in rows_of(m)])
    close(least, [row.min() if len(row) else 0 for row in rows_of(m)])


def test_softmax_with_logits_of_any_size(m, lowering):
    rng, m, g = np.random.default_rng(2), m.copy(), dense(m.nnz + 37)
    shifts = rng.choice([0, -55, 55, -300, 300], m.shape[0], p=[0.94, 0.02, 0.02, 0.01, 0.01])
    m.data += shifts.repeat(np.diff(m.indptr))
    m.data[::11] = -np.inf

    def f(a, g):
        y, pullback = jax.vjp(lambda v: js.softmax(a.with_values(v)).values, a.values)
        return y, *pullback(g)

    y, slope = jax.jit(f)(padded(m), g)
    p = [
        scipy.special.softmax(x.astype(float)) if np.isfinite(x).any() else np.zeros(len(x))
        for x in rows_of(m)
    ]
    np.testing.assert_allclose(y, np.r_[*p, np.zeros(37)], rtol=1e-5)
    slopes = [q * (t - q @ t) for q, t in zip(p, rows_of(m, g[: m.nnz]))]
    close(slope, np.r_[*slopes, np.zeros(37)])


def test_max_product_and_its_gradients(m, lowering):
    x, g = dense(COLUMNS, 19), dense(m.shape[0], 19)
    y, dv, dx = np.zeros_like(g), np.zeros(m.nnz + 37), np.zeros(x.shape)
    for i in np.flatnonzero(np.diff(m.indptr)):
        slots = np.arange(m.indptr[i], m.indptr[i + 1])
        won, k = slots[(m.data[slots, None] * x[m.indices[slots]]).argmax(0)], np.arange(19)
        y[i] = m.data[won] * x[m.indices[won], k]
        np.add.at(dv, won, g[i] * x[m.indices[won], k])
        dx[m.indices[won], k] += g[i] * m.data[won]

    def f(a, x):
        y, pullback = jax.vjp(
            lambda v, x: js.matmul(a.with_values(v), x, reduce="max"), a.values, x
        )
        return y, *pullback(jnp.asarray(g))

    for found, expected in zip(jax.jit(f)(padded(m), x), (y, dv, dx)):
        close(found, expected)


def test_new_patterns(m, lowering):
    b = sp.random_array((COLUMNS, 40), density=0.06, dtype=np.float32, rng=0).tocsr()
    product, coo = m @ b, m.tocoo()

    def f(a, b, coords, values):
        return (
            js.matmul(a, b, capacity=product.nnz + 3),
            js.concatenate([a, a], 1),
            js.tril(a, 1000),
            a.asformat("dcsc"),
            js.from_coords(coords, values, (m.shape[0], 100), "csr"),
        )

    coords = coo.row.astype(np.int32), (coo.col % 100).astype(np.int32)
    folded = sp.csr_array((coo.data, coords), (m.shape[0], 100))
    expected = product, sp.hstack([m, m]), sp.tril(m, 1000), m, folded
    for found, other in zip(jax.jit(f)(padded(m), js.asarray(b), coords, coo.data), expected):
        found.validate()
        assert found.nse == other.nnz
        assert abs(found.to_scipy() - other).max() < 1e-4


def test_shuffled_coordinates_in_very_wide_rows(m, lowering):
    rng, coo = np.random.default_rng(3), m.tocoo()
    rows, columns = coo.row % (m.nnz // 20), coo.col // 2 * 100
    shuffled, shape = rng.permutation(m.nnz), (m.nnz // 20, 100 * COLUMNS)
    found = js.from_coords((rows[shuffled], columns[shuffled]), m.data[shuffled], shape)
    expected = sp.csr_array((m.data, (rows, columns)), shape)
    np.testing.assert_array_equal(found.coordinates[1], expected.indices)
    close(found.values, expected.data)


@pytest.mark.parametrize(("n", "size", "width"), [(2, 4, 3), (1, 4, 70), (3, 6, 33), (2, 2400, 64)])
def test_structured_product_over_several_bands(n, size, width, lowering):
    a, x = js.top_k(dense(130, 2400), format=js.n_m(n, size)), dense(2400, width)
    np.testing.assert_allclose(jax.jit(js.matmul)(a, x), np.asarray(a.todense()) @ x, atol=1e-3)


def test_a_mark_reaches_results_and_gradients(lowering):
    def f(a, b):
        def gradient(g):
            return jax.grad(lambda v: g(a.with_values(v)).sum())(a.values)

        x = jnp.ones((300, 20))
        return (b + a, a.asformat("csc")), (
            js.attention(x, x, x, a),
            js.matmul(a, x, reduce="max"),
            gradient(lambda a: js.softmax(a).values),
            gradient(lambda a: js.matmul(a, x, reduce="max")),
        )

    b = js.asarray(sp.random_array((300, 300), density=0.1, dtype=np.float32, rng=0).tocsr())
    with js.on_error("nan"):
        sparse, arrays = jax.jit(f)(b.asformat(None, capacity=8000), b)
    for result in sparse:
        with pytest.raises(ValueError, match="validate"):
            result.validate()
    assert all(np.isnan(x).all() for x in (*arrays, *(result.values for result in sparse)))
    assert np.isfinite(b.values).all()


def test_a_mark_reaches_the_mean_of_integers(lowering):
    with js.on_error("nan"):
        a = js.asarray(np.arange(1, 7).reshape(2, 3), capacity=2)
    assert np.isnan(js.matmul(a, jnp.ones((3, 1), int), reduce="mean")).all()


def test_a_group_larger_than_the_stack():
    x = np.zeros((8, 65536), np.float32)
    x[:, 3] = 1
    close(js.asarray(x, js.n_m(2, 65536)) @ jnp.ones((65536, 64)), np.ones((8, 64)))


def test_a_large_product_exports_with_a_symbolic_width():
    a, x = js.asarray(np.ones((200, 200), np.float32)), dense(200, 3)
    any_width = jax.ShapeDtypeStruct(jax.export.symbolic_shape("200, k"), np.float32)
    exported = jax.export.export(jax.jit(lambda x: a @ x))(any_width)
    close(exported.call(x), np.ones((200, 200)) @ x)


def test_a_sum_of_millions_stays_exact(lowering):
    a = js.asarray(np.full((2048, 2048), 0.1, np.float32))
    np.testing.assert_allclose(a.sum(), 0.1 * 2048**2, rtol=1e-5)

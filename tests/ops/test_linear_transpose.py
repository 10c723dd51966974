"""Every operation that is linear in an array's values transposes, on a traced pattern too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, dense

N = 6
X, INDEX = dense((N, N), 2, 1), np.array([4, 0, 4])
# Each is linear in `a`. The other array, `b`, is traced but fixed.
LINEAR = {
    "todense": lambda a, b: a.todense(),
    "asformat": lambda a, b: (a.asformat("csc"), a.asformat("coo"), a.asformat(js.bsr(2, 2))),
    "from_coords": lambda a, b: js.from_coords(
        b.entries()[0], jnp.resize(a.sum(1), b.capacity), a.shape
    ),
    "scaling": lambda a, b: (-a, a * 2, a / 4, a * X, a / X[:, :1], a.astype("f2").astype("f4")),
    "add": lambda a, b: (a + a.T, a - js.tril(a), js.add(a, a.T, capacity=N * N)),
    "add_dense": lambda a, b: a + a.T.todense(),
    "multiply": lambda a, b: (a * b, b.T * a),
    "triangles": lambda a, b: (js.tril(a), js.triu(a, 1), a.diagonal(), a.diagonal(1).sum()),
    "select": lambda a, b: js.select(a, lambda _, keep: keep, X > 1),
    "sums": lambda a, b: (a.sum(), a.sum(0), a.sum(1), a.mean(1), a.mean(0, stored=True)),
    "products": lambda a, b: (a @ X, X @ a, a @ X[0], js.sddmm(a, X, X), js.sddmm(b, a @ X, X)),
    "mean_aggregation": lambda a, b: js.matmul(a, X, reduce="mean"),
    "sparse_products": lambda a, b: (
        js.matmul(a, b, capacity=N * N),
        js.matmul(b, a, capacity=N * N),
    ),
    "masked_product": lambda a, b: js.matmul(a, b, mask=b),
    "einsum": lambda a, b: (js.einsum("ij,ik,jk->k", a, X, X), js.einsum("ij,ij->i", a, b)),
    "kron": lambda a, b: (js.kron(a, b), js.kron(X[:2, :2], a)),
    "conv": lambda a, b: js.conv(a, X[:2, :2]),
    "attention": lambda a, b: js.attention(X, X, a @ X, b),
    "reshaping": lambda a, b: (a.reshape(4, 9), a.reshape(2, 3, N).sum(1), a.T, js.pad(a, 1)),
    "joining": lambda a, b: (js.concatenate([a, a.T], 1), js.block_diag(a, a), js.stack([a, a.T])),
    "broadcast": lambda a, b: js.broadcast_to(a[:1], (3, N)),
    "indexing": lambda a, b: (a[1::2, ::-1], a[INDEX], a[:, INDEX], a[INDEX, INDEX], a[2]),
    "updating": lambda a, b: a.at[INDEX, INDEX].add(a.sum(1)[:3]),
    "solve": lambda a, b: js.linalg.solve(b + 30 * js.eye(N), a.sum(1)),
    "checkpoint": lambda a, b: jax.checkpoint(lambda a: js.tril(a + a.T) @ X)(a),
    "scan": lambda a, b: jax.lax.map(lambda x: js.tril(a * b) @ x, X),
    "cond": lambda a, b: jax.lax.cond(b.nse > 0, lambda: js.tril(a) @ X, lambda: (a * b) @ X),
    "vmap": lambda a, b: jax.vmap(lambda s: (js.tril(a * s) * b).todense())(X[0]),
}


def assert_transposes(function, a, b):
    @jax.jit
    def both(a, b):
        def f(values):
            results = function(a._reusing_pattern(values), b)
            return [
                x.todense() if isinstance(x, js.SparseArray) else x
                for x in (results if isinstance(results, tuple) else [results])
            ]

        results, pullback = jax.vjp(f, a.buffer)
        cotangents = [jnp.cos(jnp.arange(x.size, dtype=x.dtype)).reshape(x.shape) for x in results]
        return *jax.linear_transpose(f, a.buffer)(cotangents), *pullback(cotangents)

    found, expected = both(a, b)
    assert np.isfinite(expected).all() and np.any(expected)
    assert_equal(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", LINEAR)
def test_operations(name):
    assert_transposes(LINEAR[name], FORMATS["csr"](dense((N, N))), js.asarray(dense((N, N), 1)))


@pytest.mark.sweep
@pytest.mark.parametrize("format", FORMATS)
def test_formats(format):
    def several(a, b):
        return a @ X, a.sum(0), a + a.T, a * b, js.tril(a), a[INDEX], LINEAR["masked_product"](a, b)

    assert_transposes(several, FORMATS[format](dense((N, N))), js.asarray(dense((N, N), 1)))


@pytest.mark.parametrize("product", [js.multiply, lambda a, b: js.matmul(a, b, capacity=4)])
def test_a_stored_infinity_does_not_meet_the_zero_change_of_the_other_factor(product, lowering):
    a, b = js.asarray(np.diag([np.inf, 2])), js.asarray(np.diag([3.0, 5]))

    @jax.jit
    def change(a, b):
        return jax.jvp(lambda v: product(a.with_values(v), b).todense(), [a.values], [jnp.ones(2)])[
            1
        ]

    assert_equal(change(a, b), np.diag([3, 5]))

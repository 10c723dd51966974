import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jsparse as js
from tests.formats import FEW, FORMATS, assert_equal, batch_of, check, dense, stored, table
from tests.ops.rearranged import large_steps

X, Y, M = dense(), dense((7, 6), seed=1), dense((5, 6), seed=2)


@pytest.mark.parametrize("first", FORMATS)
def test_every_pair_of_formats(first):
    a = FORMATS[first](X)
    for make in FORMATS.values():
        assert_equal(js.matmul(a, make(Y), format="csr"), X @ Y)
    assert_equal(a @ FORMATS[first](Y), X @ Y)


@pytest.mark.sweep
@pytest.mark.parametrize("name", FEW)
def test_transformations(name):
    a, b = FORMATS[name](X), FORMATS[name](Y)
    check(lambda a, b: js.matmul(a, b, capacity=30), jnp.matmul, a, b)


@pytest.mark.parametrize("name", table())
def test_a_mask_gives_the_pattern(name):
    mask = FORMATS[name](M)
    result = js.matmul(FORMATS[name](X), js.asarray(Y), mask=mask)
    assert_equal(result, X @ Y * stored(mask))
    assert (stored(result) == stored(mask)).all()
    assert result._shares_pattern(mask) or mask.layout.is_view or not mask.layout.distinct


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["csr", "bsr", "loose"])
def test_a_mask_under_transformations(name):
    a, b, mask = (FORMATS[name](x) for x in (X, Y, M))
    kept = stored(mask)
    check(lambda a, b, m: js.matmul(a, b, mask=m), lambda a, b, m: a @ b * kept, a, b, mask)


@pytest.mark.parametrize("sparse", [(False, False), (True, False), (False, True)])
def test_a_mask_with_dense_operands(sparse):
    a, b = (js.asarray(x) if is_sparse else x for x, is_sparse in zip((X, Y), sparse))
    mask = js.freeze(js.asarray(M))
    result = js.matmul(a, b, mask=mask)
    assert_equal(result, X @ Y * (M != 0))
    assert result.frozen == mask.frozen


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_rows_or_columns_are_one_kernel_call(format):
    def f(a, b):
        return js.matmul(a, b, capacity=30)

    a, b = js.asarray(X, format), js.asarray(Y, format)
    with js.kernels("native"):
        names = large_steps(f, a, b)
        assert_equal(jax.jit(f)(a, b), X @ Y)
    assert names == ["jsparse_product"]


def test_against_scipy(lowering):
    x = scipy.sparse.random_array((300, 300), density=0.02, dtype=np.float32, rng=0).tocsr()
    a = js.asarray(x.toarray())
    result = a @ a.T
    assert_equal(result, (x @ x.T).toarray())
    assert result.capacity == (x @ x.T).nnz


def test_capacity_is_exact_for_concrete_input():
    assert (js.eye(400) @ js.eye(400)).capacity == (js.eye(400) * js.eye(400)).capacity == 400
    xs = np.stack([X, 0 * X, dense(seed=5)])
    result = batch_of("csr", xs) @ js.asarray(Y)
    assert_equal(result, xs @ Y)
    assert result.capacity == (abs(xs) @ abs(Y) != 0).sum((1, 2)).max()


def test_batches_broadcast():
    xs, ys = dense((2, 1, 3, 4)), dense((3, 4, 5), seed=1)
    assert_equal(js.asarray(xs, "csr") @ js.asarray(ys, "csc"), xs @ ys)
    assert_equal(js.asarray(xs, "coo") @ js.asarray(ys, "csr"), xs @ ys)
    assert_equal(js.asarray(xs[:0], "csr") @ js.asarray(ys, "csr"), xs[:0] @ ys)


def test_traced_input_is_asked_for_a_capacity():
    with pytest.raises(ValueError, match="matmul: .* Pass capacity="):
        jax.eval_shape(js.matmul, js.asarray(X), js.asarray(Y))
    frozen = js.freeze((js.asarray(X), js.asarray(Y)))
    assert jax.eval_shape(js.matmul, *frozen).capacity == (abs(X) @ abs(Y) != 0).sum()


@pytest.mark.parametrize("name", ["csr", "coo", "dcsr", "loose"])
def test_too_small_a_capacity(name):
    a, b, count = FORMATS[name](X), js.asarray(Y), (abs(X) @ abs(Y) != 0).sum()
    with pytest.raises(ValueError, match=f"matmul: {count} entries do not fit capacity=3"):
        js.matmul(a, b, capacity=3)
    with js.on_error("nan"):
        result = js.matmul(a, b, capacity=3)
    assert np.isnan(result.values).all() and result.nse == count
    with pytest.raises(ValueError):
        result.validate()


def test_gradients_pass_through_merged_entries():
    a, b = js.freeze([js.from_coords([[0, 1], [1, 0]], v, (2, 2)) for v in ([2.0, 3], [5.0, 7])])
    total, (da, db) = jax.value_and_grad(lambda a, b: (a @ b).todense().sum(), (0, 1))(a, b)
    assert (total, da.values.tolist(), db.values.tolist()) == (29, [7, 5], [3, 2])


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_hypersparse_tensors(traced):
    n = 2**31 - 1
    a = js.from_coords([[0, n - 1], [n - 1, 7], [3, n - 2]], [2.0, 3.0], (n, n, n))
    b = js.from_coords([[7, 7, 9], [n - 2, n - 2, 3], [1, n - 1, 4]], [5.0, 7.0, 1.0], (n, n, n))

    def f(a, b):
        return js.tensordot(a, b, format="coo", capacity=2)

    result = (jax.jit(f) if traced else f)(a, b)
    result.validate()
    assert [c.tolist() for c in result.coordinates] == [[n - 1, n - 1], [1, n - 1]]
    assert result.values.tolist() == [15, 21]


def test_an_outer_product_needs_no_capacity():
    a, b = js.asarray(X[0]), js.asarray(Y)
    result = jax.jit(lambda a, b: js.tensordot(a, b, 0))(a, b)
    assert_equal(result, np.tensordot(X[0], Y, 0))
    assert result.capacity == a.capacity * b.capacity


@pytest.mark.parametrize("sizes", [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1)], ids=str)
def test_degenerate_shapes(sizes, lowering):
    x, y = dense(sizes[:2], density=1), dense(sizes[1:], density=1)
    assert_equal(js.asarray(x) @ js.asarray(y), x @ y)
    assert_equal(js.asarray(x, "coo") @ js.asarray(y, "csc"), x @ y)


@pytest.mark.parametrize("dtypes", [(bool, bool), ("int8", "int32"), ("float16", "complex64")])
def test_dtypes_promote(dtypes):
    x, y = (jnp.asarray(x, dtype) for x, dtype in zip((X, Y), dtypes))
    result = js.asarray(x) @ js.asarray(y)
    assert result.dtype == (x @ y).dtype
    assert_equal(result, x @ y)


def test_narrow_floats_accumulate_in_float32():
    row = js.asarray(np.ones((1, 1000), jnp.bfloat16))
    for result in (row @ row.T).values, js.einsum("ij,ij->i", row, row):
        assert result.dtype == jnp.bfloat16 and result[0] == 1000

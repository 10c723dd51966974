import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental import sparse

import jsparse as js
from tests.formats import FORMATS, assert_equal, dense, table

X = dense((2, 4, 5, 3), density=0.15)


@pytest.mark.parametrize(
    "cls, n_batch, n_dense",
    [(sparse.BCOO, 0, 0), (sparse.BCOO, 1, 1), (sparse.BCOO, 2, 2), (sparse.BCSR, 1, 1)],
)
def test_batch_and_dense_axes_and_padding(cls, n_batch, n_dense):
    m = jax.jit(lambda: cls.fromdense(X, nse=30, n_batch=n_batch, n_dense=n_dense))()
    a = js.asarray(m)
    assert_equal(a, X)
    assert_equal(js.asarray(m, "csf", n_batch=0), X)
    if m.n_sparse:
        assert_equal(jax.jit(js.asarray)(m), X)
        back = a.to_bcoo()
        assert (a.n_batch, back.n_batch, back.n_dense) == (n_batch, n_batch, n_dense)
        assert_equal(back.todense(), X)


def test_bcoo_is_read_as_jax_reads_it():
    indices = np.array([[[1, 2], [2, 0], [-1, -3], [1, 2], [0, 9]]], np.int32)
    data = np.arange(10, dtype=np.float32).reshape(2, 5)
    m = sparse.BCOO((jnp.asarray(data), jnp.asarray(indices)), shape=(2, 2, 3))
    assert_equal(js.asarray(m), m.todense())
    assert js.asarray(m).nse.tolist() == [2, 2]


def test_bcsr_unsorted_with_padding_inside_a_row():
    buffers = [1.0, np.nan, 2.0, 3.0, 4.0, np.nan], [2, 3, 0, 2, 1, 0], [0, 4, 5]
    m = sparse.BCSR(tuple(map(jnp.array, buffers)), shape=(2, 3))
    for convert in js.asarray, jax.jit(js.asarray):
        assert_equal(convert(m), [[2, 0, 4], [0, 4, 0]])


def test_canonical_bcsr_shares_its_buffers():
    m = sparse.BCSR.from_scipy_sparse(sp.csr_array(dense()))
    a = js.asarray(m)
    assert a.values is m.data and a.coordinates[1] is m.indices and a.positions[1] is m.indptr


def test_gradients_pass_both_ways():
    m = sparse.BCOO.from_scipy_sparse(sp.coo_array(dense()))
    weights = dense(seed=1, density=1)

    def loss(data):
        a = js.asarray(sparse.BCOO((data, m.indices), shape=m.shape), "csc")
        return (a.to_bcoo().todense() * weights).sum()

    assert_equal(jax.jit(jax.grad(loss))(m.data), weights[np.nonzero(dense())])


@pytest.mark.parametrize("name", table())
def test_to_bcoo(name):
    a = FORMATS[name](dense())
    for m in a.to_bcoo(), jax.jit(lambda a: a.to_bcoo())(a):
        data, indices = np.asarray(m.data), np.asarray(m.indices)
        inside = (indices < m.shape[: m.n_sparse]).all(axis=1)
        result = np.zeros(m.shape)
        np.add.at(result, tuple(indices[inside].T), data[inside])
        assert_equal(result, dense())
        assert not data[~inside].any()
        places = list(map(tuple, indices))
        assert not m.indices_sorted or places == sorted(places)
        assert not m.unique_indices or len(np.unique(indices[inside], axis=0)) == inside.sum()


def test_the_older_classes_are_named_in_the_error():
    m = sparse.COO((jnp.ones(1), jnp.zeros(1, int), jnp.zeros(1, int)), shape=(2, 2))
    with pytest.raises(ValueError, match="takes BCOO and BCSR .* got COO"):
        js.asarray(m)

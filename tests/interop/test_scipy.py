import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse.encoding import format_name
from tests.formats import ENCODINGS, FORMATS, assert_equal, dense

X = dense((4, 6))
OWN = {"csr": "csr", "csc": "csc", "coo": "coo", "lil": "csr", "dok": "csr", "dia": "csr"}


def messy(cls):
    """[[0, 5, 2], [0, 0, 0], [7, 0, 0]] by rows: unsorted, with a duplicate and a stored zero."""
    m = cls(([2.0, 1.0, 4.0, 0.0, 7.0], [2, 1, 1, 2, 0], [0, 3, 3, 5]), shape=(3, 3))
    m.indices, m.indptr = m.indices.astype(np.int64), m.indptr.astype(np.int64)
    return m


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("name", OWN)
def test_every_format_is_read(cls, name):
    m = cls(X).asformat(name)
    a = js.asarray(m)
    assert (format_name(a.encoding), a.capacity) == (OWN[name], np.count_nonzero(X))
    assert_equal(a, X)


@pytest.mark.parametrize("block", [(2, 3), (1, 2), (2, 1), (1, 1)])
def test_blocks_are_kept(block):
    a = js.asarray(sp.bsr_array(X, blocksize=block))
    assert a.encoding == js.bsr(*block)
    assert_equal(a, X)
    back = a.to_scipy()
    assert getattr(back, "blocksize", (1, 1)) == block
    assert_equal(back.toarray(), X)


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("source", [sp.csr_array, sp.coo_array])
def test_into_every_format(source, name):
    a = js.asarray(source(X), ENCODINGS[name])
    assert a.encoding == js.asarray(X, ENCODINGS[name]).encoding
    assert_equal(a, X)


def test_other_ranks_and_options():
    assert_equal(js.asarray(sp.csr_array(X[0])), X[0])
    x = dense((2, 4, 6))
    a = js.asarray(sp.coo_array(x), n_batch=1, capacity=20, dtype=jnp.bfloat16)
    assert (a.n_batch, a.capacity, a.dtype) == (1, 20, jnp.bfloat16)
    assert_equal(a, x)
    assert_equal(a.to_scipy().toarray(), x)
    assert js.asarray(sp.coo_array(x), n_dense=1).values.shape[1:] == (6,)
    assert js.asarray(sp.csr_array((0, 3))).shape == (0, 3)
    with pytest.raises(ValueError, match="do not fit capacity=2"):
        js.asarray(sp.csr_array(X), capacity=2)


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("mode", ["raise", "nan"])
def test_unsorted_input_is_summed_and_left_alone(cls, mode):
    m = messy(cls)
    m.has_canonical_format = True  # As after a change made behind SciPy's back.
    with js.on_error(mode):
        a = js.asarray(m)
    assert a.capacity == 4
    assert_equal(a, m.toarray())
    assert m.indices.tolist() == [2, 1, 1, 2, 0] and m.data.tolist() == [2, 1, 4, 0, 7]


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr"])
def test_no_memory_is_shared_with_scipy(name):
    m = sp.csr_array(dense((64, 64))).asformat(name)
    for attribute in "data", "indices", "indptr":
        if (x := getattr(m, attribute, None)) is not None:  # JAX adopts buffers aligned to 64.
            room = np.empty(x.nbytes + 64, np.uint8)
            aligned = room[-room.ctypes.data % 64 :][: x.nbytes].view(x.dtype).reshape(x.shape)
            aligned[...] = x
            setattr(m, attribute, aligned)
    a = js.asarray(m)
    for other in m, a.to_scipy():
        for x in other.data, *(other.coords if name == "coo" else (other.indices, other.indptr)):
            x[...] = 0
    assert_equal(a, dense((64, 64)))


def test_duplicates_add_before_a_cast():
    def cast(values, dtype):
        return js.asarray(
            sp.coo_array((np.array(values), ([0, 0], [0, 0]))), dtype=dtype
        ).values.tolist()

    assert cast([0.5, 0.5], int) == [1]
    assert cast([2.0**24, 1.0], int) == [2**24 + 1]
    assert cast([1, -1], bool) == [False]
    assert cast([True, True], float) == [1]
    with pytest.raises(ValueError, match="200 does not fit int8"):
        cast([100, 100], np.int8)


def test_bad_input_is_refused():
    m = sp.csr_array(X)
    m.indices = m.indices.astype(np.int64)
    m.indices[0] += 2**32
    with pytest.raises(ValueError, match="out of range"):
        js.asarray(m)
    with pytest.raises(ValueError, match="does not fit int32"):
        js.asarray(sp.csr_array(np.array([[2**40]])))


@pytest.mark.parametrize("name", FORMATS)
def test_to_scipy(name):
    m = FORMATS[name](X).to_scipy()
    kept = {
        "narrow": "csr",
        "exact": "csr",
        "frozen": "csr",
        "csr": "csr",
        "csc": "csc",
        "bsr": "bsr",
    }
    assert (m.format, m.dtype) == (kept.get(name, "coo"), np.float32)
    assert_equal(m.toarray(), X)


def test_to_scipy_with_overhang_features_and_no_entries():
    assert_equal(js.asarray(dense(), js.bsr(2, 3)).to_scipy().toarray(), dense())
    assert_equal(js.asarray(X, n_dense=1).to_scipy().toarray(), X)
    assert js.zeros((4, 6), format=js.bsr(2, 3)).to_scipy().nnz == 0


def test_to_scipy_refuses_invalid_and_traced_arrays():
    with js.on_error("nan"):
        spoiled = js.asarray(X, capacity=2)
    with pytest.raises(ValueError, match="to_scipy: the array is not valid"):
        spoiled.to_scipy()
    with pytest.raises(ValueError, match="traced"):
        jax.jit(lambda a: a.to_scipy())(js.asarray(X))


def test_optional_libraries_are_not_imported():
    program = (
        "import sys, jsparse as js; repr(js.asarray([[1.0, 0.0]]));"
        "print([m for m in ('scipy.sparse', 'scipy.io', 'torch', 'sparse', 'matplotlib', 'flax',"
        " 'jax.experimental.sparse') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"

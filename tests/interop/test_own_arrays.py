import copy
import io
import pickle

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental import sparse

import jsparse as js
from tests.formats import CSR, FORMATS, assert_equal, dense


def assert_identical(actual, expected):
    """The same metadata, and the same bits in every leaf."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        assert isinstance(x, jax.Array)
        assert (x.dtype, x.shape, x.tobytes()) == (y.dtype, y.shape, y.tobytes())


@pytest.mark.parametrize("name", FORMATS)
def test_pickle_and_copy(name):
    a = FORMATS[name](dense())
    for twin in pickle.loads(pickle.dumps(a)), copy.copy(a), copy.deepcopy(a):
        assert_identical(twin, a)


@pytest.mark.parametrize("name", FORMATS)
def test_asarray_changes_only_what_is_asked(name):
    a = FORMATS[name](dense())
    assert js.asarray(a) is a and js.asarray(a, n_batch=0) is a
    for options in {"dtype": np.int8}, {"format": "csc"}, {"capacity": 99}, {"n_batch": 1}:
        assert_equal(js.asarray(a, **options), dense())
    assert js.asarray(a, dtype=np.int8).encoding == a.encoding


def test_a_cast_drops_explicit_val():
    ones = f"#sparse_tensor.encoding<{{ map = {CSR}, explicitVal = 1.0 : f32 }}>"
    assert_equal(js.asarray(js.asarray(np.eye(2), ones), dtype=int), np.eye(2))


def test_dense_input_is_copied():
    x = dense()
    a = js.asarray(x, "dense")
    x[...] = 0
    assert_equal(a, dense())


def test_host_data_compiles_nothing(caplog):
    with jax.log_compiles():
        for n in 31, 32:
            x = dense((n, n + 2))
            m = sp.coo_array(x)
            bcoo = sparse.BCOO(jax.device_put((m.data, np.stack(m.coords, 1))), shape=m.shape)
            for source in x, m, m.tocsr(), m.todia(), bcoo:
                a = js.asarray(source, "csc", dtype=int)
            a.to_scipy(), a.to_bcoo(), repr(a), a._repr_html_()
            for extension in ".mtx", ".tns", ".npz":
                js.save(file := io.BytesIO(), a, extension=extension)
                js.load(io.BytesIO(file.getvalue()), "coo", extension=extension)
    assert "Compiling" not in caplog.text

"""Numbers from every source are checked before they narrow, and so are the sums of duplicates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental import sparse

import jsparse as js
from tests.formats import assert_equal, dense

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:overflow")


def scipy_coo(values):
    return sp.coo_array((values, np.zeros((2, len(values)), int)), shape=(1, 2))


def scipy_csr(values):
    return sp.csr_array((values, np.zeros(len(values), int), [0, len(values)]), shape=(1, 2))


def torch_coo(values):
    torch = pytest.importorskip("torch")
    return torch.sparse_coo_tensor(np.zeros((2, len(values)), int), torch.tensor(values), (1, 2))


def pydata_coo(values):
    coo = pytest.importorskip("sparse").COO
    return coo(np.zeros((2, len(values)), int), values, (1, 2), has_duplicates=False, sorted=True)


def bcoo(values):
    return sparse.BCOO((jnp.asarray(values), jnp.zeros((len(values), 2), int)), shape=(1, 2))


def bcsr(values):
    buffers = values, np.zeros(len(values), int), np.array([0, len(values)])
    return sparse.BCSR(tuple(map(jnp.asarray, buffers)), shape=(1, 2))


sources = pytest.mark.parametrize("make", [scipy_coo, scipy_csr, torch_coo, pydata_coo, bcoo, bcsr])


@sources
def test_duplicates_add_in_the_dtype_asked_for(make):
    for dtype in np.uint16, np.int32, np.float16:
        assert_equal(js.asarray(make(np.uint8([200, 100])), dtype=dtype), [[300, 0]])
    assert_equal(js.asarray(make(np.uint8([128, 128])), dtype=bool), [[1, 0]])
    assert_equal(js.asarray(make(np.int8([100, 100, -100]))), [[100, 0]])


@pytest.mark.parametrize("make", [bcoo, bcsr])
def test_traced_duplicates_add_in_the_dtype_asked_for(make):
    convert = jax.jit(lambda m: js.asarray(m, dtype=np.uint16))
    assert_equal(convert(make(np.uint8([200, 100]))), [[300, 0]])


@sources
@pytest.mark.parametrize(
    "values, dtype",
    [
        (np.uint8([200, 100]), None),
        (np.int32([2**31 - 1, 1]), None),
        (np.int32([100, 100]), np.int8),
        (np.float32([3e38, 3e38]), None),
        (np.float32([3e38, 3e38, -3e38]), None),
        (np.float32([6e4, 6e4]), np.float16),
        (np.float32([7e4]), np.float16),
        (np.float32([3e9]), np.int32),
        (np.float32([np.nan]), np.int32),
        (np.int32([-1]), np.uint8),
        (np.complex64([1j]), np.float32),
    ],
    ids=str,
)
def test_what_does_not_fit_is_refused(make, values, dtype):
    with pytest.raises(ValueError, match="the .* does not fit"):
        js.asarray(make(values), dtype=dtype)


@pytest.mark.parametrize("make", [scipy_coo, scipy_csr, torch_coo, pydata_coo])
def test_64_bits_are_checked(make):
    with pytest.raises(ValueError, match=r"1e\+300 does not fit float32.*jax_enable_x64"):
        js.asarray(make(np.array([1e300])))
    with jax.enable_x64(), pytest.raises(ValueError, match="sum of duplicate entries"):
        js.asarray(make(np.array([2**63 - 1, 1])))


@pytest.mark.parametrize(
    "call",
    [
        lambda v: js.asarray([v]),
        lambda v: js.asarray(np.array(v) * 1j),
        lambda v: js.from_coords([[0]], v, (1,)),
        lambda v: js.diags(v),
        lambda v: js.ell([[0]], [v], (1, 1)),
        lambda v: js.assemble("csr", (1, 1), [[0, 1]], [[0]], v),
        lambda v: js.eye(1).with_values(v),
        lambda v: js.eye(1).at[0, 0].set(v[0]),
        lambda v: js.eye(1) @ np.array(v),
        lambda v: js.eye(1) * np.array(v),
    ],
)
def test_every_way_in_is_checked(call):
    with pytest.raises(ValueError, match=r"1e\+300j? does not fit"):
        call([1e300])


def test_a_cast_still_rounds():
    assert js.asarray([1.7, -0.5, 255.9], dtype=np.uint8).values.tolist() == [1, 255]
    assert js.asarray([0.5, 1e300, 2j], dtype=bool).nse == 3
    assert_equal(js.asarray([np.inf, np.nan, 1e-300]), [np.inf, np.nan, 0])
    for x in 1000.0, np.inf:
        with pytest.raises(ValueError, match="does not fit float8_e4m3fn"):
            js.asarray([x], dtype=jnp.float8_e4m3fn)


def test_padding_need_not_fit():
    values = jnp.array([2.0, 3e38, np.nan])
    listed = sparse.BCOO((values, jnp.array([[0, 0], [1, 2], [1, 2]])), shape=(1, 2))
    by_row = sparse.BCSR((values, jnp.array([0, 2, 2]), jnp.array([0, 1])), shape=(1, 2))
    for m in listed, by_row:
        for dtype in None, np.int8, np.float16:
            assert_equal(js.asarray(m, dtype=dtype), [[2, 0]])


def test_large_values_in_other_places_and_members_do_not_add():
    x = np.full((2, 3, 4, 2), 200, np.uint8)
    assert_equal(js.asarray(sparse.BCOO.fromdense(x, n_batch=1, n_dense=1)), x)
    repeats = "(i, j) -> (i : compressed(nonunique), j : singleton(nonunique))"
    assert js.asarray(scipy_coo(np.uint8([200, 100])), repeats).values.tolist() == [200, 100]


@pytest.mark.parametrize("n_batch", [0, 1, 2])
def test_a_bcoo_without_a_sparse_axis(n_batch):
    x = dense((3, 4))
    data = np.stack([x, 2 * x], n_batch)
    indices = jnp.zeros((*x.shape[:n_batch], 2, 0), int)
    m = sparse.BCOO((jnp.asarray(data), indices), shape=x.shape)
    for convert in js.asarray, jax.jit(js.asarray):
        assert_equal(convert(m), 3 * x)
        assert convert(m).nse == x.size


@pytest.mark.parametrize("name", ["csr", "coo", "lil"])
@pytest.mark.parametrize("long, short", [(np.longdouble, "f4"), (np.clongdouble, "c8")])
def test_long_doubles(name, long, short):
    m = sp.csr_array(dense().astype(long)).asformat(name)
    for x in m, m.toarray():
        assert js.asarray(x).dtype == short
        assert_equal(js.asarray(x, dtype=int), dense())
    if np.dtype(long).char in "gG":
        with pytest.raises(ValueError, match="numbers that JAX has"):
            js.asarray(m, dtype=long)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_torchs_8_bit_floats(name):
    torch = pytest.importorskip("torch")
    x, dtype = torch.tensor(dense()), getattr(torch, name)
    for t in x.to(dtype), x.to_sparse().to(dtype), x.to_sparse_csr().to(dtype):
        a = js.asarray(t)
        assert a.dtype == getattr(jnp, name)
        assert_equal(a, dense())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torchs_other_dtypes():
    torch = pytest.importorskip("torch")
    assert_equal(js.asarray(torch.tensor([0, 2j]).to(torch.complex32)), [0, 2j])
    for t in (
        torch.quantize_per_tensor(torch.eye(2), 0.1, 0, torch.qint8),
        torch.empty(2, dtype=torch.bits8),
    ):
        with pytest.raises(ValueError, match="JAX has no dtype like"):
            js.asarray(t)


def test_from_coords_checks_sums_and_skips_what_is_masked():
    with pytest.raises(ValueError, match="sum of duplicate entries 300 does not fit uint8"):
        js.from_coords([[0, 0]], np.uint8([200, 100]), (1,))
    for dtype in None, np.uint8:
        a = js.from_coords([[0, 0, 9]], [200, 200, 1e300], (1,), mask=[1, 0, 0], dtype=dtype)
        assert_equal(a, [200])

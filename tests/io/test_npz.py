import io
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.formats import CSR, FORMATS, assert_equal, batch_of, dense
from tests.interop.test_own_arrays import assert_identical
from tests.io.helpers import archived, members_of, read, written


def round_trip(a, **options):
    return read(written(a, ".npz"), ".npz", **options)


@pytest.mark.parametrize("name", FORMATS)
def test_every_buffer_is_kept(name):
    a = FORMATS[name](dense())
    pair = jax.tree.map(lambda x: jax.device_put(np.stack([x, x])), a)
    for x in a, pair, a.T, batch_of(name, [dense(), dense(seed=1)]):
        assert_identical(round_trip(x), x)


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.int64, np.float16, jnp.bfloat16, jnp.float8_e5m2, np.complex128]
)
def test_every_dtype_is_kept(dtype):
    with jax.enable_x64():
        a = js.asarray(abs(dense((2, 3, 4, 2))).astype(dtype), n_batch=1, n_dense=1)
        assert_identical(round_trip(a), a)


def test_odd_shapes_are_kept():
    for a in (
        js.zeros((0, 3)),
        js.zeros((0, 3, 3), n_batch=1),
        js.asarray(np.ones(3), "dense", n_batch=1),
        js.from_coords(([5], [7]), [1.0], (2**31 - 1,) * 2, "coo"),
    ):
        assert_identical(round_trip(a), a)


def test_version_1_keeps_opening():
    """The files in data/ are never to be written again."""
    folder = Path(__file__).parent / "data"
    a = js.load(folder / "version_1_batch.npz")
    assert (a.encoding, a.dtype, a.capacity) == (js.bsr(1, 2).batched(1), jnp.bfloat16, 3)
    assert a.frozen
    assert_equal(a, [[[1, 0, 0], [0, 0, 2.5]], [[2, 0, 0], [0, 0, 5]]])
    view = js.load(folder / "version_1_view.npz")
    assert view.encoding.slices == (js.Slice(None, 2, 1), js.Slice(0, 2, 2))
    assert_equal(view, [[4, 6], [8, 10]])


def test_options_convert():
    a = round_trip(FORMATS["duplicates"](dense()), format="csc", dtype=np.int8, capacity=20)
    assert (a.encoding, a.dtype, a.capacity) == (js.asarray(dense(), "csc").encoding, np.int8, 20)
    assert_equal(a, dense())


def test_64_bits_with_x64_off():
    wide = f"#sparse_tensor.encoding<{{ map = {CSR}, crdWidth = 64 }}>"
    with jax.enable_x64():
        fits = written(js.asarray(np.array([0.1, 0])), ".npz")
        refused = [
            written(a, ".npz")
            for a in (
                js.asarray(np.array([1e300])),
                js.asarray(np.array([2**40])),
                js.asarray(np.eye(2), wide),
                js.from_coords([[2**40]], 1.0, (2**41,)),
            )
        ]
    assert_equal(read(fits, ".npz"), [0.1, 0])
    for data in refused:
        with pytest.raises(ValueError, match="jax_enable_x64"):
            read(data, ".npz")


@pytest.mark.parametrize(
    "header, members, cause",
    [
        ({"version": 2}, {}, "format version 2, but no tree"),
        ({"version": 3}, {}, "format version 3.*Upgrade"),
        ({"shape": [5, -7]}, {}, "sizes must be"),
        ({"shape": [5, 8]}, {}, "do not suit"),
        ({"dtype": "load"}, {}, "not one of JAX's"),
        ({"dtype": "int32"}, {}, "header says int32"),
        ({"frozen": None}, {}, "damaged"),
        ({}, {"jsparse": np.array(b"[" * 10**5)}, "damaged"),
        ({}, {"coordinates_1": np.full(12, 7)}, "out of range"),
        ({}, {"positions_1": np.array([0, 3, 3, 5, 9, 12 + 2**32])}, "does not fit"),
        ({}, {"positions_1": np.array([0, 12])}, "needs positions of shape"),
        ({}, {"values": np.array([print], object)}, "never pickles"),
    ],
)
def test_what_is_loaded_is_checked(header, members, cause):
    saved = members_of(written(js.asarray(dense()), ".npz"))
    saved["jsparse"] = np.array(json.dumps(json.loads(saved["jsparse"].item()) | header))
    with js.on_error("nan"), pytest.raises(ValueError, match=cause):
        read(archived(saved | members), ".npz")


def test_other_byte_order():
    saved = members_of(written(js.asarray(dense()), ".npz"))
    swapped = {name: x.astype(x.dtype.newbyteorder()) for name, x in saved.items()}
    assert_equal(read(archived(swapped), ".npz"), dense())


def scipy_npz(m):
    sp.save_npz(file := io.BytesIO(), m)
    return file.getvalue()


@pytest.mark.parametrize(
    "m",
    [
        *(sp.csr_array(dense((4, 6))).asformat(name) for name in ("csr", "csc", "coo", "dia")),
        sp.bsr_array(dense((4, 6)), blocksize=(2, 3)),
        sp.bsr_array((4, 6), blocksize=(2, 3)),
        sp.csr_matrix(([1, 2, 3], [1, 0, 1], [0, 3]), shape=(1, 2)),
        sp.csr_array(dense((9,))),
        sp.coo_array(dense((2, 3, 4))),
    ],
)
def test_scipys_files(m):
    a = read(scipy_npz(m), ".npz")
    assert a.encoding == js.asarray(m).encoding
    assert_equal(a, m.toarray())


@pytest.mark.parametrize(
    "members, cause",
    [
        ({"indptr": np.array([0, 10**9, 3, 5, 9, 12])}, "indptr"),
        ({"indices": np.full(12, -1)}, "out of range"),
        ({"format": np.array("lil")}, "the format is 'lil'"),
        ({"data": np.full(12, 1e300)}, "does not fit float32"),
    ],
)
def test_scipys_files_are_checked(members, cause):
    with pytest.raises(ValueError, match=cause):
        read(archived(members_of(scipy_npz(sp.csr_array(dense()))) | members), ".npz")


def test_another_archive_is_named_as_such():
    with pytest.raises(ValueError, match=r"'format' is missing; there are \['weights'\]"):
        read(archived({"weights": np.ones(3)}), ".npz")


def pydata_npz(x, compressed_axes=None, named=True, fill_value=0.0):
    """The members that pydata/sparse writes. Its older releases do not name the format."""
    members = {"shape": x.shape, "fill_value": fill_value}
    if compressed_axes is None:
        members |= {"format": "coo", "coords": np.nonzero(x), "data": x[x != 0]}
    else:
        grouped = np.moveaxis(x, compressed_axes, range(len(compressed_axes)))
        m = sp.csr_array(grouped.reshape(int(np.prod(grouped.shape[: len(compressed_axes)])), -1))
        members |= {"format": "gcxs", "compressed_axes": compressed_axes, "data": m.data}
        members |= {"indices": m.indices.astype(np.uint8), "indptr": m.indptr}
    return archived({k: v for k, v in members.items() if named or k != "format"})


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    "shape, axes",
    [((9,), None), ((9,), ()), ((4, 6), (0,)), ((4, 6), (1,)), ((2, 3, 4), None)]
    + [((2, 3, 4, 5), axes) for axes in [(0,), (2,), (1, 3), (0, 1, 2)]],
)
def test_pydatas_layouts(shape, axes, named):
    x = dense(shape)
    assert_equal(read(pydata_npz(x, axes, named), ".npz"), x)
    for fill_value in 1.0, np.nan:
        with pytest.raises(ValueError, match=f"has the fill value {fill_value}"):
            read(pydata_npz(x, axes, named, fill_value), ".npz")


@pytest.mark.parametrize("axes", [[0, 0], [2], [0, 1], [-1]])
def test_pydatas_axes_are_checked(axes):
    members = members_of(pydata_npz(dense(), (0,))) | {"compressed_axes": axes}
    with pytest.raises(ValueError, match="compressed axes"):
        read(archived(members), ".npz")


@pytest.mark.sweep
def test_what_pydata_writes(tmp_path):
    sparse, path = pytest.importorskip("sparse"), tmp_path / "a.npz"
    matrix, tensor = (sparse.COO.from_numpy(dense(shape)) for shape in [(4, 6), (2, 3, 4)])
    arrays = [matrix, tensor, matrix.asformat("csr"), matrix.asformat("csc"), sparse.zeros((2, 3))]
    arrays += [tensor.asformat("gcxs", compressed_axes=axes) for axes in [(1,), (0, 2)]]
    for x in arrays:
        sparse.save_npz(path, x)
        assert js.load(path).encoding == js.asarray(x).encoding
        assert_equal(js.load(path), x.todense())
    sparse.save_npz(path, sparse.COO.from_numpy(np.array([[1.0, 1, 5]]), fill_value=1.0))
    with pytest.raises(ValueError, match="has the fill value 1.0"):
        js.load(path)

import io

import jax
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, dense

X = np.float32([[1, 0, 2], [0, 0, 0], [0, 3, 0]])


def test_repr():
    assert repr(js.asarray(X, capacity=4)).splitlines() == [
        "SparseArray(float32[3, 3], csr, nse=3 (33.3% full), capacity=4)",
        "  [0, 0]  1.0",
        "  [0, 2]  2.0",
        "  [2, 1]  3.0",
    ]


def test_repr_of_a_batch_with_features():
    x = np.zeros((2, 3, 9), np.int32)
    x[1, 2] = np.arange(9)
    assert repr(js.asarray(x, n_batch=1, n_dense=1)).splitlines() == [
        "SparseArray(int32[2, 3, 9], coo, n_batch=1, n_dense=1, nse=1 (16.7% full), capacity=1)",
        "  [1, 2, :]  [0, 1, 2, 3, 4, 5, ...]",
    ]


def test_repr_of_a_large_batch_and_of_nothing():
    assert "nse=600 (100% full)" in repr(js.asarray(np.ones((300, 2)), n_batch=1))
    assert repr(js.zeros((0, 3))) == "SparseArray(float32[0, 3], csr, nse=0, capacity=0)"
    assert "nse=0" in repr(js.zeros((0, 3, 3), n_batch=1))


@pytest.mark.parametrize("name", FORMATS)
def test_repr_shows_entries_and_no_padding(name):
    text = repr(FORMATS[name](dense()))
    assert text.startswith("SparseArray(float32[5, 7], ")
    assert "nan" not in text and len(text.splitlines()) == (5 if name == "rows" else 8)


@pytest.mark.parametrize("name", ["csr", "bsr", "frozen", "dynamic_view"])
def test_repr_takes_any_leaves(name):
    a, seen = FORMATS[name](X), []
    jax.eval_shape(lambda traced: seen.extend([repr(traced), repr(a)]), a)
    assert seen[0].endswith("traced)") and seen[1] == repr(a)
    assert repr(jax.eval_shape(lambda a: a, a)).endswith("abstract)")
    for junk in (
        lambda x: None,
        lambda x: 0,
        lambda x: "text",
        lambda x: object(),
        lambda x: x.shape,
        lambda x: x.sharding,
        lambda x: np.float32(1),
        lambda x: np.zeros(()),
        lambda x: np.zeros((2, 2, 2, 2, 2)),
        lambda x: np.zeros(x.shape, object),
        lambda x: np.zeros(x.shape, jax.dtypes.float0),
        lambda x: np.full(x.shape, -(2**31), x.dtype),
        lambda x: np.full(x.shape, 2**31 - 1, x.dtype),
    ):
        b = jax.tree.map(junk, a)
        assert repr(b).startswith("SparseArray(")
        assert isinstance(b._repr_html_(), str | None)


def test_repr_of_cotangents_and_deleted_and_invalid_arrays():
    cotangent = jax.grad(lambda a: 2 * a.values.sum(), allow_int=True)(js.asarray(X))
    assert repr(cotangent).endswith("cotangent)\n  values: [2.0, 2.0, 2.0]")
    (a := js.asarray(X)).values.delete()
    assert repr(a).endswith("deleted)")
    with js.on_error("nan"):
        text = repr(js.asarray(X, capacity=2))
    assert "invalid" in text and "counts 3 entries but has a capacity of 2" in text


def test_dump(capsys):
    js.dump(js.asarray(X.astype(int), "dcsr", capacity=5))
    assert capsys.readouterr().out.splitlines() == [
        "---- Sparse Tensor ----",
        "nse = 3",
        "dim = ( 3, 3 )",
        "lvl = ( 3, 3 )",
        "pos[0] : ( 0, 2 )",
        "crd[0] : ( 0, 2 )",
        "pos[1] : ( 0, 2, 3 )",
        "crd[1] : ( 0, 2, 1 )",
        "values : ( 1, 2, 3 )",
        "----",
    ]


def test_dump_of_a_batch_of_blocks():
    js.dump(
        js.asarray(np.array([[[0, 0, 0, 0]], [[0, 0, 0, 5]]]), js.bsr(1, 2)),
        file=(file := io.StringIO()),
    )
    second = file.getvalue().split("---- Sparse Tensor [1] ----\n")[1]
    assert second.splitlines()[:-1] == [
        "nse = 2",
        "dim = ( 2, 1, 4 )",
        "lvl = ( 2, 1, 2, 2 )",
        "pos[2] : ( 0, 1 )",
        "crd[2] : ( 1 )",
        "values : ( 0, 5 )",
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_dump_of_every_format(name, capsys):
    a = FORMATS[name](X)
    js.dump(a)
    text = capsys.readouterr().out
    assert text.count("pos[") == sum(x is not None for x in a.positions)
    assert text.count("crd[") == sum(x is not None for x in a.coordinates)


def test_dump_of_invalid_and_traced_arrays(capsys):
    js.dump(jax.tree.map(lambda x: np.asarray(x) * 5, js.asarray(X)))
    assert "pos[1] : ( 0, 10, 10, 15 )" in capsys.readouterr().out
    with pytest.raises(ValueError, match="jax.debug.callback"):
        jax.eval_shape(js.dump, js.asarray(X))

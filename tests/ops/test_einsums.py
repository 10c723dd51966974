import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, check, dense, table

SIZES = {"b": 2, "h": 2, "i": 4, "j": 5, "k": 3, "l": 4, "r": 2}
# Each operand is dense (None), or a format with its numbers of batch levels and features.
COO, CSF, CSR, BATCH, EDGES = (
    ("coo", 0, 0),
    ("csf", 0, 0),
    ("csr", 0, 0),
    ("csr", 1, 0),
    ("csr", 0, 1),
)
CASES = [
    ("ijk,jr,kr->ir", [CSF, None, None], False),
    ("ijk,kr->ijr", [COO, None], True),
    ("ijk,ir->rkj", [CSF, None], True),
    ("ij,ik,kj->ij", [CSR, None, None], True),
    ("ij,hik,hjk->hij", [CSR, None, None], True),
    ("ijh,jhk->ihk", [EDGES, None], False),
    ("ijh,hk->ijk", [EDGES, None], True),
    ("ij,jk,kl->il", [CSR, None, None], False),
    ("bij,b->ij", [BATCH, None], True),
    ("bij,bjk->ikb", [BATCH, BATCH], True),
    ("ii->i", [CSR], False),
    ("iji,j->ji", [COO, None], True),
    ("ij->ji", [CSR], True),
    ("ij,ij->", [CSR, COO], False),
    ("ij,j->i", [CSR, COO], False),
    ("ij,jk->i", [CSR, CSR], False),
    ("i,j->ij", [COO, COO], True),
    ("ijk,ijl->ikl", [CSF, COO], True),
    ("ijh,jkh->ikh", [EDGES, EDGES], True),
    ("ij,jk,kr->ir", [CSR, CSR, None], False),
    ("ij,j,jk->ik", [CSR, None, CSR], True),
    ("ij,jk,ki->", [CSR, CSR, CSR], False),
    ("ij,jk,kl->il", [CSR, COO, CSR], True),
    ("ij,ik,kj->ij", [CSR, CSR, None], True),
]


def operands(subscripts, kinds):
    terms = subscripts.split("->")[0].split(",")
    xs = [dense([SIZES[c] for c in term], seed, 0.6) for seed, term in enumerate(terms)]
    return xs, [
        x if kind is None else js.asarray(x, kind[0], n_batch=kind[1], n_dense=kind[2])
        for x, kind in zip(xs, kinds)
    ]


@pytest.mark.parametrize(("subscripts", "kinds", "sparse"), CASES, ids=[c[0] for c in CASES])
def test_against_numpy(subscripts, kinds, sparse):
    xs, arrays = operands(subscripts, kinds)
    result = js.einsum(subscripts, *arrays)
    assert isinstance(result, js.SparseArray) == sparse
    assert_equal(result, np.einsum(subscripts, *xs))


@pytest.mark.sweep
@pytest.mark.parametrize(("subscripts", "kinds", "sparse"), CASES, ids=[c[0] for c in CASES])
def test_transformations(subscripts, kinds, sparse):
    f = functools.partial(js.einsum, subscripts, capacity=60)
    check(f, functools.partial(jnp.einsum, subscripts), *operands(subscripts, kinds)[1])


@pytest.mark.parametrize("name", table([]))
def test_formats(name):
    x, u = dense(), dense((7, 2), density=1)
    a, v = FORMATS[name](x), js.asarray(dense((7,), density=0.7))
    assert_equal(js.einsum("ij,jr->ijr", a, u), x[..., None] * u)
    assert_equal(js.einsum("ij,jr->ir", a, u, format="coo"), x @ u)
    assert_equal(js.einsum("ij,ij,j", a, a, v), x * x * v.todense() @ np.ones(7) @ np.ones(5))


@pytest.mark.parametrize("subscripts", ["ijk,jr,kr->ir", "ijk,kr->ijr", "ijk,ir,jr,kr->ijk"])
def test_one_sparse_operand_is_one_contraction(subscripts):
    arrays = operands(subscripts, [COO] + [None] * 3)[1]
    program = str(jax.make_jaxpr(functools.partial(js.einsum, subscripts))(*arrays))
    assert program.count("jsparse_contract") == 1


def test_tensor_times_matrix_has_features():
    (x, u), (a, _) = operands("ijk,kr->ijr", [COO, None])
    result = js.einsum("ijk,kr->ijr", a, u)
    assert result.values.shape == ((x != 0).any(-1).sum(), 2)


def test_new_features_keep_a_frozen_pattern():
    (x, w), (a, _) = operands("ijh,hk->ijk", [EDGES, None])
    a = js.freeze(a)
    result = jax.jit(functools.partial(js.einsum, "ijh,hk->ijk"))(a, w)
    assert result.frozen == a.frozen
    assert_equal(result, x @ w)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,jk", [(4, 5), (5, 3)]),
        ("...ij,...jk->...ik", [(2, 1, 4, 5), (3, 5, 2)]),
        ("B a, ->", [(4, 5), ()]),
        ("ij,ij->ij", [(1, 5), (4, 5)]),
        ("ij,jj->i", [(4, 5), (5, 5)]),
        ("ij,jk->ik", [(4, 5), (1, 3)]),
    ],
    ids=str,
)
def test_subscripts(subscripts, shapes):
    x, y = dense(shapes[0], density=0.7), np.asarray(dense(shapes[1], density=1))
    assert_equal(js.einsum(subscripts, js.asarray(x), y), np.einsum(subscripts, x, y))


def test_a_scalar_meets_blocks():
    x = dense()
    assert_equal(js.einsum("ij,->i", FORMATS["bsr"](x), 2.0), 2 * x.sum(1))


def test_lists_of_integers():
    x, y = dense(), dense((7, 2))
    assert_equal(js.einsum(js.asarray(x), [0, 1], y, [1, ...], [..., 0]), (x @ y).T)


def test_unstored_entries_annihilate():
    a = js.asarray(np.array([[np.inf, 2.0], [0.0, 3.0]]))
    assert_equal(js.einsum("ij,j->i", a, js.asarray(np.array([0.0, 5.0]))), [10, 15])


@pytest.mark.parametrize("axes", [0, 1, 2, ([0, 2], [2, 1]), (1, 0)], ids=str)
def test_tensordot(axes):
    x, y = dense((3, 3, 3)), dense((3, 3, 3), seed=1)
    assert_equal(js.tensordot(js.asarray(x), js.asarray(y), axes), np.tensordot(x, y, axes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: js.einsum("ij,jk", a), "name 2 operands, but there are 1"),
        (lambda a: js.einsum("ijk", a), "operand 0 has 2 axes, but subscripts for 3"),
        (lambda a: js.einsum("i1", a), "has '1'"),
        (lambda a: js.einsum("ij->k", a), "'k' is in the output but in no operand"),
        (lambda a: js.einsum("ij->ii", a), "more than once"),
        (lambda a: js.einsum("i...->i", a), "output needs '...' too"),
        (lambda a: js.einsum("ij,jk", a, a), "axis 0 of operand 1.* has size 5.* size 7"),
        (lambda a: js.einsum("ij->", a, format="coo"), "scalar"),
        (lambda a: js.einsum("ij->ji", a, mask=a), r"mask of shape \(5, 7\)"),
        (lambda a: js.tensordot(a, a, 1), "do not match"),
        (lambda a: js.tensordot(a, a, 3), "do not both have 3 axes"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.asarray(dense()))

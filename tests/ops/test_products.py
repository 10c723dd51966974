"""Products with dense operands, in every format and under every transformation."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from jax.test_util import check_grads

import jsparse as js
from jsparse.ops.einsums.contraction import contract
from tests.formats import FORMATS, LOOSE, assert_equal, batch_of, check, dense, table

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def products(a, x, y, u):
    results = a @ x, a @ x[:, 0], y @ a, y[0] @ a, a.T @ u
    return jnp.concatenate([r.ravel() for r in results])


@pytest.mark.parametrize("name", FORMATS)
def test_every_format(name, lowering):
    m, operands = dense(), (normal(7, 3), normal(3, 5), normal(5, 3))
    assert_equal(jax.jit(products)(FORMATS[name](m), *operands), products(m, *operands), atol=1e-5)


@pytest.mark.parametrize("name", table(["csr", "bsr", "duplicates", "view"]))
def test_transformations(name, lowering):
    check(lambda a, x: a @ x, jnp.matmul, FORMATS[name](dense()), normal(7, 3), atol=1e-5)


@pytest.mark.parametrize("name", table(["csc", "loose", "block_coo"]))
def test_sddmm(name, lowering):
    a = FORMATS[name](dense())
    check(js.sddmm, lambda a, u, v: a * (u @ v), a, normal(5, 3), normal(3, 7), atol=1e-5)


def large(seed=0, shape=(700, 900)):
    """Enough entries for several parts, with empty rows and one row that parts must share."""
    rng = np.random.default_rng(seed)
    m = rng.standard_normal(shape) * (rng.random(shape) < 0.12)
    m[100:140], m[300] = 0, rng.standard_normal(shape[1])
    return m


@pytest.mark.parametrize(
    "width",
    [1, 5, 16, 33, *(pytest.param(w, marks=pytest.mark.sweep) for w in (2, 3, 8, 100, 257, 600))],
)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.sweep)])
def test_widths_and_threads(width, dtype, lowering):
    m, x, g = (
        large().astype(dtype),
        normal(900, width, dtype=dtype),
        normal(700, width, dtype=dtype),
    )
    with jax.enable_x64(dtype == "float64"):
        a = js.asarray(m)
        y, pull_back = jax.vjp(jax.jit(lambda v, x: a.with_values(v) @ x), a.values, x)
        dv, dx = pull_back(g)
    tolerance = {"atol": 1e-3 if dtype == "float32" else 1e-10, "rtol": 0}
    assert y.dtype == dtype
    assert_equal(y, m @ x, **tolerance)
    assert_equal(dx, m.T @ g, **tolerance)
    assert_equal(dv, (g @ x.T)[m != 0], **tolerance)


@pytest.mark.parametrize(
    "format",
    [
        "csc",
        "coo",
        "dcsr",
        "(i, j) -> (i : dense, j : loose_compressed)",
        js.bsr(4, 8),
        js.bsr(3, 5),
    ],
    ids=str,
)
def test_large_formats_repeat_bit_for_bit(format, lowering):
    m, x = large().astype("float32"), normal(900, 16)
    a = js.asarray(m, format)
    assert_equal(a @ x, m @ x, atol=1e-3)
    assert all(np.array_equal(a @ x, a @ x) for _ in range(5))


@pytest.mark.parametrize(
    "axes", [x for x in itertools.product((0, None), repeat=3) if 0 in x], ids=str
)
def test_vmap_over_any_subset(axes, lowering):
    ms, xs = [dense(seed=k) for k in range(3)], normal(3, 7, 3)
    batch = js.stack([js.asarray(m) for m in ms])
    operands = [
        x if axis == 0 else x[0] for x, axis in zip((batch, normal(*batch.values.shape), xs), axes)
    ]

    def gradients(product):
        loss = lambda a, v, x: jnp.sum(jax.vmap(product, axes)(a, v, x) ** 2)  # noqa: E731
        return jax.jit(jax.value_and_grad(loss, (1, 2)))(*operands)

    ours = gradients(lambda a, v, x: a.with_values(v) @ x)
    theirs = gradients(lambda a, v, x: a.with_values(v).todense() @ x)
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert_equal(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["csr", "bsr"])
def test_batches_broadcast(name, lowering):
    ms = np.stack([dense(seed=k, density=k / 4) for k in range(3)])
    a, one = batch_of(name, ms), FORMATS[name](ms[2])
    for x in normal(7, 3), normal(2, 1, 7, 3), normal(7):
        assert_equal(a @ x, ms @ x, atol=1e-5)
    x, y = normal(2, 4, 7, 3), normal(3, 3, 5)
    assert_equal(one @ x, ms[2] @ x, atol=1e-5)
    assert_equal(y @ a, y @ ms, atol=1e-5)
    assert_equal(js.sddmm(one, y.mT, x[0, 0].T), ms[2] * (y.mT @ x[0, 0].T), atol=1e-5)


def test_derivatives_of_any_order(lowering):
    a = js.asarray(dense())

    def f(v, x):
        return jnp.tanh(js.sddmm(a.with_values(v), a.with_values(v) @ x / 9, x.T) @ x / 9)

    check_grads(jax.jit(f), (a.values / 3, normal(7, 3)), order=2, atol=2e-2, rtol=2e-2, eps=1e-3)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("bool", "bool"),
        ("int8", "int32"),
        ("int32", "float32"),
        ("bfloat16", "bfloat16"),
        ("float16", "float32"),
        ("complex64", "complex64"),
        ("float32", "complex64"),
    ],
)
def test_dtypes_promote(left, right, lowering):
    m, x = (
        jnp.asarray(y * (1 + 2j if "complex" in t else 1)).astype(t)
        for y, t in ((dense(), left), (dense((7, 3), 1, 0.7), right))
    )
    result = js.asarray(m) @ x
    assert result.dtype == (m @ x).dtype
    assert_equal(result, m @ x)


@pytest.mark.parametrize(
    "subscripts",
    [
        "ijk,jr,kr->ir",
        "ijk,ir,jr->kr",
        "ijk,ik->j",
        "ijk,i,j,k->",
        "ijk,jr->r",
        "ijk,jkd->ikd",
        "ijk,ijr->kr",
        "ijk->j",
        "ijk,r->ir",
    ],
)
@pytest.mark.parametrize(
    "format",
    [
        {"format": "csf"},
        {"format": "coo", "n_dense": 1},
        pytest.param({"format": "csc"}, marks=pytest.mark.sweep),
    ],
    ids=str,
)
def test_contractions(subscripts, format, lowering):
    sizes, (inputs, out) = {"i": 3, "j": 4, "k": 5, "r": 3, "d": 3}, subscripts.split("->")
    t, (own, *rest) = dense((3, 4, 5)), inputs.split(",")
    arrays = [normal(*map(sizes.get, x)) for x in rest]
    labels = lambda text: tuple(map(ord, text))  # noqa: E731
    result = contract(
        js.asarray(t, **format), labels(own), list(zip(arrays, map(labels, rest))), labels(out)
    )
    assert_equal(result, np.einsum(subscripts, t, *arrays), atol=1e-5)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", js.bsr(2, 2)], ids=str)
@pytest.mark.cpu_only
def test_no_entries_by_width_temporary(format, lowering):
    m = scipy.sparse.random_array((2000, 2000), density=0.03, dtype="float32", rng=0)
    a, x = js.asarray(m, format), jax.ShapeDtypeStruct((2000, 128), "float32")

    def loss(v, a, x):
        return jnp.sum(jax.vmap(lambda row: js.sddmm(a.with_values(v), x, x.T) @ row)(x.T))

    compiled = jax.jit(jax.grad(loss, (0, 2))).lower(a.values, a, x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * a.capacity * 128 / 4


@pytest.mark.cpu_only
def test_kernels_choose_the_lowering():
    def calls(a, choice):
        with js.kernels(choice):
            return (
                "jsparse_contract"
                in jax.jit(js.matmul).lower(a, np.ones((a.shape[1], 8), "f4")).as_text()
            )

    small, big = js.eye(4), js.eye(10_000)
    assert [calls(a, c) for c in ("portable", "auto", "native") for a in (small, big)] == [
        False,
        False,
        False,
        True,
        True,
        True,
    ]
    with pytest.raises(ValueError, match="choose one of"):
        js.kernels("fast")


def test_a_frozen_weight_trains_with_plain_grad_and_adamw():
    target, x = dense(), normal(64, 5)
    w = js.freeze(js.asarray(target).map(jnp.zeros_like))
    optimiser = optax.adamw(0.1)

    def step(carry, _):
        loss, grads = jax.value_and_grad(lambda w: jnp.mean((x @ w - x @ target) ** 2))(carry[0])
        updates, state = optimiser.update(grads, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), loss

    (trained, _), _ = jax.lax.scan(step, (w, optimiser.init(w)), length=300)
    assert trained._shares_pattern(w)
    assert_equal(trained, target, atol=1e-2)


@pytest.mark.parametrize(
    "shapes", [((0, 3), (3, 2)), ((3, 0), (0, 2)), ((3, 2), (2, 0)), ((1, 1), (1,))], ids=str
)
def test_empty_shapes(shapes, lowering):
    m, x = np.ones(shapes[0], "f4"), np.ones(shapes[1], "f4")
    for format in "csr", "dcsc", js.bsr(2, 2):
        assert_equal(js.asarray(m, format) @ x, m @ x)


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(2, 2\) and \(3,\).*2 columns.*3 rows"):
        js.eye(2) @ jnp.ones(3)
    with pytest.raises(ValueError, match="but a has shape"):
        js.sddmm(js.eye(2), jnp.ones((3, 1)), jnp.ones((1, 2)))


@pytest.mark.parametrize("format", ["csr", "csc", "coo", LOOSE, js.bsr(2, 2)], ids=str)
def test_only_the_member_that_lost_entries_gives_nan(format, lowering):
    ms, x = np.stack([np.ones((4, 6), "f4"), np.eye(4, 6, dtype="f4")]), normal(6, 3)
    with js.on_error("nan"):
        batch = js.asarray(ms, format, n_batch=1, capacity=4)

    @jax.jit
    def results(a, v, x):
        y, pull_back = jax.vjp(lambda v, x: a.with_values(v) @ x, v, x)
        return y, a.with_values(v) @ x[:, 0], *pull_back(jnp.ones_like(y))

    found = jax.vmap(results, (0, 0, None))(batch, np.ones(batch.values.shape, "f4"), x)
    assert all(np.isnan(r[0]).all() and np.isfinite(r[1]).all() for r in found)

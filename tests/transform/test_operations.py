import re
from pathlib import Path

import jax
import jax.ad_checkpoint
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jsparse as js
from tests.formats import FORMATS, assert_equal, batch_of, dense, spoil_padding, table
from tests.transform.compare import compare, equations, largest_array

A, B = dense(), dense(seed=1)
U, V, FULL = (dense(shape, 2, density=1) / 4 for shape in ((5, 3), (3, 7), (5, 7)))
ROWS = np.array([3, 0, 3, -1])

# Functions of two sparse matrices, and whether the result is sparse.
CASES = {
    "relu": (lambda a, b: jax.nn.relu(a), True),
    "gelu": (lambda a, b: jax.nn.gelu(a), True),
    "silu": (lambda a, b: jax.nn.silu(a), True),
    "elu": (lambda a, b: jax.nn.elu(jax.nn.leaky_relu(a)), True),
    "two_patterns": (lambda a, b: jnp.exp(a / 2) - jnp.cos(b), True),
    "merges": (lambda a, b: jnp.maximum(a + b, a * b) - jnp.minimum(a, b), True),
    "safe_inverse": (lambda a, b: jnp.where(a == 0, 0, 1 / a), True),
    "traced_threshold": (lambda a, b: jnp.where(abs(a) > abs(b).mean() * 2, a, 0), True),
    "masked_product": (lambda a, b: jnp.where(a != 0, jnp.exp(U @ jnp.asarray(V)), 0), True),
    "outer_sum": (lambda a, b: a * (b.sum(1)[:, None] + b.sum(0)), True),
    "transposed_product": (lambda a, b: a * jnp.einsum("ki,jk->ji", V, U), True),
    "normalised": (lambda a, b: a / (1 + abs(a).sum(1, keepdims=True)), True),
    "clip": (lambda a, b: jnp.clip(a, -1, 2) ** 3, True),
    "casts": (lambda a, b: (a / 2).astype(int) & (b > 0).astype(int), True),
    "complex": (lambda a, b: (lax.complex(a, b).conj() * 1j).real, True),
    "triangle": (lambda a, b: jnp.tril(a, 1), True),
    "trace": (lambda a, b: jnp.trace(a), False),
    "plus_dense": (lambda a, b: (a - FULL) ** 2 + jnp.exp(b), False),
    "products": (lambda a, b: U.T @ a @ V.T, False),
    "sparse_product": (lambda a, b: a @ b.T, True),
    "inner_product": (lambda a, b: jnp.vdot(a, b), False),
    "sums": (lambda a, b: a.sum(0) + b.mean(0) + jnp.linalg.norm(a), False),
    "extremes": (lambda a, b: a.max(1) + b.min(1) + a.prod(1), False),
    "places": (lambda a, b: a.argmax(1) + b.argmin(1), False),
    "truths": (lambda a, b: (a > 0).any(1) | (b != 0).all(1), False),
    "shapes": (lambda a, b: a.T.reshape(7, 1, 5).squeeze(1), True),
    "broadcast": (lambda a, b: jnp.broadcast_to(a[2][:, None], (2, 7, 3)), True),
    "stretched": (lambda a, b: a[2:3] * FULL, True),
    "slices": (lambda a, b: a[1:, ::2][::-1], True),
    "dynamic_slice": (lambda a, b: lax.dynamic_slice(a, (b.argmax(), 1), (2, 3)), True),
    "rows": (lambda a, b: a[ROWS], True),
    "columns": (lambda a, b: jnp.take(a, ROWS.reshape(2, 2), axis=1), True),
    "vmapped_rows": (lambda a, b: jax.vmap(lambda i: a[i], out_axes=1)(ROWS), True),
    "elements": (lambda a, b: a[ROWS, ROWS + 1], False),
    "joins": (lambda a, b: jnp.concatenate([*jnp.split(a, [2]), b]), True),
    "stack": (lambda a, b: jnp.stack(jnp.unstack(jnp.stack([a, b], 1), axis=1)), True),
    "pad": (lambda a, b: jnp.pad(a, ((1, 0), (2, 1))), True),
    "markers": (
        lambda a, b: lax.optimization_barrier(jax.ad_checkpoint.checkpoint_name(a, "a")),
        True,
    ),
}
DEFAULT = {"gelu", "two_patterns", "traced_threshold", "outer_sum", "triangle", "plus_dense"}
DEFAULT |= {"sparse_product", "sums", "shapes", "rows"}


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in DEFAULT else pytest.mark.sweep) for c in CASES]
)
def test_against_dense(case):
    f, sparse = CASES[case]
    compare(f, FORMATS["csr"](A), FORMATS["csr"](B), sparse=sparse, capacity=35)


@pytest.mark.parametrize("case", CASES)
def test_types(case):
    f, sparse = CASES[case]
    y = jax.eval_shape(js.sparsify(f, capacity=35), js.asarray(A), js.asarray(B))
    wanted = jax.eval_shape(f, A, B)
    assert (y.shape, y.dtype, isinstance(y, js.SparseArray)) == (wanted.shape, wanted.dtype, sparse)


def layer(a, u, v, scale):
    return jax.nn.relu(a * jnp.tanh(u @ v / scale)) @ v.T


@pytest.mark.parametrize("name", table(["csr"]))
def test_formats_and_gradients(name):
    compare(layer, FORMATS[name](A), U + 0.1, V + 0.03, np.float32(2), sparse=False, grad=True)


@pytest.mark.sweep
@pytest.mark.parametrize("format", ["csr", js.bsr(2, 3)])
def test_padding_reaches_no_gradient(format):
    def f(a, u, v, scale):
        return a * jnp.log(scale * (u @ v)) / jnp.sqrt(u[:, :1])

    a = spoil_padding(js.asarray(A, format, capacity=30))
    compare(f, a, abs(U) + 1, abs(V) + 1, np.float32(2), sparse=True, grad=True)


@pytest.mark.sweep
def test_features():
    def f(a, w):
        return jax.nn.gelu(jnp.tanh(a * U[:, None]) @ w).sum(1)

    edges = js.asarray(A[..., None] * U[:, None], "csr", n_dense=1)
    compare(f, edges, V, sparse=False, grad=True)


def test_batches_outside_and_inside():
    xs, a = np.stack([A, B]), batch_of("csr", [A, B])
    wanted = layer(xs, U, V, 2.0)
    for function in (
        js.sparsify(layer),
        js.sparsify(jax.vmap(layer, (0, None, None, None))),
        jax.vmap(js.sparsify(layer), (0, None, None, None)),
    ):
        assert_equal(jax.jit(function)(a, U, V, 2.0), wanted, atol=1e-5)


def test_a_masked_product_is_one_sddmm():
    a, u = js.eye(1000), jnp.ones((1000, 4))
    function = js.sparsify(lambda a, u, v: a * (u @ v))
    names = [eqn.primitive.name for eqn in equations(jax.make_jaxpr(function)(a, u, u.T).jaxpr)]
    assert names.count("jsparse_contract") == 1 and "dot_general" not in names
    assert largest_array(jax.grad(lambda u: function(a, u, u.T).sum()), u) <= u.size


def test_nothing_is_dense_without_jit_either():
    n = 10**6
    a, u = js.from_coords([[5], [7]], [2.0], (n, n), "coo"), jnp.ones((n, 1))
    y = js.sparsify(lambda a, u: jnp.triu(jax.nn.gelu(a * (u @ u.T + u))))(a, u)
    assert_equal(y.values, jax.nn.gelu(np.float32([4])))


def test_the_pattern_is_handed_on():
    function = js.sparsify(lambda a: jax.checkpoint(jnp.sin)(jax.nn.relu(a)) + a)
    a = js.asarray(A)
    assert jax.eval_shape(function, a).capacity == a.capacity
    assert jax.eval_shape(function, js.freeze(a)).frozen == js.freeze(a).frozen


def test_pytrees_keywords_and_static_leaves():
    def f(tree, *, axis):
        return {"sum": tree["act"](tree["a"]).sum(axis), "label": tree["label"], "one": 1}

    result = js.sparsify(f)({"a": js.asarray(A), "act": jnp.abs, "label": "x"}, axis=0)
    assert (result["label"], result["one"]) == ("x", 1)
    assert_equal(result["sum"], abs(A).sum(0))


@pytest.mark.sweep
def test_dense_code_is_unchanged():
    def f(x, key):
        y = x @ x.T
        for _ in range(400):
            y = y * 0.999 + jnp.ones(5)
        return jnp.where(jax.random.bernoulli(key, 0.5, y.shape), y, 0)

    assert_equal(js.sparsify(f)(FULL, jax.random.key(0)), f(FULL, jax.random.key(0)), rtol=1e-4)


@pytest.mark.parametrize(
    "f, message",
    [
        (lambda a: jnp.exp(a) * 2, r"exp at .*: the result is 1.0 .* shape \(5, 7\).*todense"),
        (lambda a: (a + 1).sum(), "add at .*is 1.0"),
        (lambda a: a + a.sum(0), "add at .*not known to be 0"),
        (lambda a: a / a, "div at .*nan"),
        (lambda a: jax.nn.softplus(a), r"\(in softplus\) at "),
        (lambda a: jnp.cumsum(a, 0), r"cumsum.* at .*does not take a sparse array"),
        (lambda a: jax.jit(lambda a: jnp.sort(a))(a), "sort.* at "),
        (lambda a: a @ a.T, "dot_general at .*capacity="),
        (lambda a: jnp.pad(a, 1, constant_values=2), "pad .*dense"),
    ],
)
def test_errors_name_the_operation_and_the_line(f, message):
    jax.eval_shape(lambda a: (jnp.cumsum(a, 0), jnp.sort(a), jax.nn.softplus(a)), A)
    with pytest.raises(ValueError, match=message) as error:
        jax.eval_shape(js.sparsify(f), js.asarray(A))
    assert f"{__file__}:{f.__code__.co_firstlineno}:" in str(error.value)


def test_the_docs_list_the_covered_primitives():
    page = (Path(__file__).parents[2] / "docs" / "sparsify.md").read_text()
    section = page.split("## Covered primitives")[1].split("\n## ")[0]
    cells = [line.split("|")[2] for line in section.splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == js.transform.covered_primitives()

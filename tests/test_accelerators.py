"""What GPUs and TPUs would run, read from the lowered programs. None of it needs a device."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse.core import placement
from jsparse.primitives import guard
from tests.formats import assert_equal, dense
from tests.ops.rearranged import no_compilation

# Of a matrix, another, a dense operand, and indices. These can never lose an entry.
INFALLIBLE = {
    "matmul": lambda a, b, x, i: (a @ x, x.T @ a, a @ x[:, 0]),
    "gradients": lambda a, b, x, i: jax.grad(
        lambda v, x: (js.sddmm(a.with_values(v), x, x.T) @ x).sum(), (0, 1)
    )(a.values, x),
    "aggregation": lambda a, b, x, i: [
        js.matmul(a, x, reduce=r, combine=jnp.add) for r in ("min", "mean")
    ],
    "attention": lambda a, b, x, i: jax.grad(lambda x: js.attention(x, x, x, a).sum())(x),
    "softmax": lambda a, b, x, i: (js.softmax(a, 0), js.log_softmax(a), js.logsumexp(a, 1)),
    "coiteration": lambda a, b, x, i: (a + b.T, a * b, js.maximum(a, b), a != b),
    "values": lambda a, b, x, i: (a.map(jnp.exp), a * x[:, :1], abs(a), a.astype(int)),
    "conversion": lambda a, b, x, i: (
        a.asformat("dcsc"),
        a.asformat(js.bsr(2, 2)),
        a.todense(),
        a.locate((i, i)),
    ),
    "shapes": lambda a, b, x, i: (
        a.reshape(-1, 4),
        js.concatenate([a, b], 1),
        js.pad(a, 1),
        js.block_diag(a, b),
        js.kron(a, x[:2, :2]),
        a.diagonal(),
    ),
    "windows": lambda a, b, x, i: (a[1::2, ::-1], js.slice(a, (i[0], 0), (2, a.shape[1])) @ x),
    "patterns": lambda a, b, x, i: (js.tril(a), js.eliminate_zeros(a), js.top_k(a, 2)),
    "reductions": lambda a, b, x, i: (
        a.sum(0),
        a.max(1),
        a.argmin(1),
        a.prod(),
        js.reduce(a, jnp.hypot, 0, 1),
    ),
    "einsum": lambda a, b, x, i: (
        js.einsum("ij,ik,jk->k", a, x, x),
        js.matmul(a, b, mask=a),
        js.conv(a, x[:2, :2]),
    ),
}
FALLIBLE = {
    "from_coords": lambda a, b, x, i: js.from_coords((i, i[::-1]), 1.0, a.shape),
    "product": lambda a, b, x, i: js.matmul(a, b, capacity=63),
    "indexing": lambda a, b, x, i: (a[i], a[i, i], a.at[i, i].add(1.0)),
    "solve": lambda a, b, x, i: js.linalg.solve(a + js.eye(len(x)) * 99, x[:, 0]),
}
QUICK = ("matmul", "coiteration", "product")
CASES = [
    pytest.param(n, marks=() if n in QUICK else pytest.mark.sweep) for n in INFALLIBLE | FALLIBLE
]


def operands():
    return (
        js.asarray(dense((8, 8))),
        js.asarray(dense((8, 8), 1)),
        dense((8, 3), 2, 1),
        np.array([1, 5, 5], "i4"),
    )


@pytest.mark.parametrize("name", CASES)
def test_exported_programs_hold_no_kernel_and_no_callback(name):
    f = (INFALLIBLE | FALLIBLE)[name]
    with js.kernels("native"):
        exported = jax.export.export(jax.jit(f), platforms=("cpu", "cuda", "tpu"))(*operands())
    assert not re.search(r"custom_call @\S*(jsparse|callback|ptx)", exported.mlir_module())
    for actual, expected in zip(
        jax.tree.leaves(exported.call(*operands())), jax.tree.leaves(jax.jit(f)(*operands()))
    ):
        assert_equal(actual, expected, atol=1e-4)
    checks = set(re.findall(r"jsparse_guard|\w+_callback", str(jax.make_jaxpr(f)(*operands()))))
    assert checks == ({"jsparse_guard"} if name in FALLIBLE else set())


def test_accelerators_take_products_in_few_large_steps():
    """The CPU wants chunks that fit its cache. A GPU would pay a launch for each."""
    n, entries = 10**5, 10**6
    a = jax.eval_shape(lambda: js.zeros((n, n), capacity=entries))
    x = jax.ShapeDtypeStruct((n, 64), "float32")
    products = jax.jit(
        lambda a, x: (a @ x, a.T @ x, js.sddmm(a, x, x.T), js.softmax(a), a.asformat("csc"))
    )

    def loops(platform):
        text = jax.export.export(products, platforms=[platform])(a, x).mlir_module()
        # JAX spells out its own composite operations, such as cumsum, which compilers replace.
        ours = [f for f in text.split("func.func") if not f.startswith(" private @chlo.")]
        return "".join(ours).count("stablehlo.while")

    assert [loops(platform) for platform in ("cpu", "cuda", "tpu")] == [3, 0, 0]


def exported(function, *operands, platform="cuda"):
    return jax.export.export(jax.jit(function), platforms=[platform])(*operands).mlir_module()


def loop_lengths(text):
    """The constants that loops compare their counters with."""
    lengths = []
    for loop in re.finditer(r"cond \{\s*%\S+ = stablehlo.compare +LT, %\w+, (%\w+)", text):
        constants = re.findall(
            rf"{loop[1]} = stablehlo.constant dense<(\d+)>", text[: loop.start()]
        )
        lengths += map(int, constants[-1:])  # JAX's own composite operations compute their bounds.
    return lengths


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("combine", [jnp.add, lambda a, x: a - x])
def test_a_semiring_takes_its_steps_from_the_platform(reduce, combine):
    a = jax.eval_shape(lambda: js.zeros((10**4, 10**4), capacity=10**7))
    x = jax.ShapeDtypeStruct((10**4, 64), "float32")

    def product(a, x):
        return js.matmul(a, x, reduce=reduce, combine=combine)

    assert max(loop_lengths(exported(product, a, x, platform="cpu"))) > 900
    for function in product, jax.grad(lambda a, x: product(a, x).sum(), 1):
        assert max(loop_lengths(exported(function, a, x))) <= 10


def test_an_n_m_product_and_its_gradients_are_dense_products():
    w = jax.eval_shape(lambda x: js.top_k(x, format=js.n_m(2, 4)), jnp.ones((4096, 4096)))
    x = jax.ShapeDtypeStruct((4096, 4096), "float32")
    loss = jax.value_and_grad(lambda v, x, w: (w.with_values(v) @ x).sum(), (0, 1))
    text = exported(loss, w.values, x, w)
    assert "dot_general" in text and "stablehlo.while" not in text


@pytest.mark.parametrize("transposed", [False, True])
def test_what_an_n_m_matrix_leaves_out_meets_no_infinity(transposed):
    rng = np.random.default_rng(0)
    w = js.top_k(dense((8, 8), density=0.7), format=js.n_m(2, 4))
    w = w.with_values(w.values.at[3].set(np.inf))
    w = w.T if transposed else w
    x = rng.choice([1, -2, np.inf, -np.inf, np.nan], (3, 8, 16), p=[0.4, 0.45, 0.05, 0.05, 0.05])
    x[0] = 1
    stored = np.asarray(w.map(jnp.ones_like).todense())[..., None] != 0
    with np.errstate(invalid="ignore"):
        expected = np.where(stored, np.asarray(w.todense())[..., None] * x[:, None], 0).sum(2)
    with js.kernels("portable"):
        assert_equal(w @ x, expected)
        assert_equal(jax.vmap(lambda w, x: w @ x)(js.stack([w] * 3), x), expected)


def highest(function):
    def wrapped(a, x):
        with jax.default_matmul_precision("highest"):
            return function(a, x)

    return wrapped


@pytest.mark.parametrize("format", [js.bsr(4, 4), js.n_m(2, 4)])
@pytest.mark.parametrize(
    "function",
    [
        highest(lambda a, x: a @ x),
        lambda a, x: jax.grad(lambda v, x: highest(js.matmul)(a.with_values(v), x).sum(), (0, 1))(
            a.values, x
        ),
        js.sparsify(lambda a, x: jnp.dot(a, x, precision="highest")),
        js.sparsify(lambda a, x: a * jnp.dot(x, x.T, precision="highest")),
    ],
)
def test_precision_reaches_the_products(function, format):
    a, x = js.asarray(np.eye(16), format), np.ones((16, 32), np.float32)
    products = re.findall("stablehlo.dot_general.*", exported(function, a, x))
    assert products and all("HIGHEST" in line for line in products)
    assert "HIGHEST" not in exported(lambda a, x: a @ x, a, x)


@pytest.mark.parametrize("dummy", [np.zeros, np.ones])
def test_a_check_whose_error_is_swallowed_still_leaves_its_mark(accelerator, monkeypatch, dummy):
    def swallowed(_, result, *operands, **options):
        return jax.tree.map(lambda x: dummy(x.shape, x.dtype), result)

    monkeypatch.setattr(jax, "pure_callback", swallowed)
    monkeypatch.setattr(guard, "io_callback", swallowed, raising=False)
    rows = np.array([[1, 1, 1], [1, 0, 0]], np.float32)
    with js.kernels("portable"):
        totals = jax.jit(jax.vmap(lambda row: js.asarray(row, capacity=2).sum()))(rows)
    assert_equal(totals, [np.nan, 1])


def test_a_check_raises_through_a_callback(accelerator):
    with pytest.raises(jax.errors.JaxRuntimeError, match="3 entries do not fit"):
        jax.jit(lambda x: js.asarray(x, capacity=2))(np.ones(3)).block_until_ready()


def test_a_pattern_on_the_device_is_concrete_under_jit(accelerator):
    a = js.asarray(dense((8, 8)), capacity=64)

    @jax.jit
    def capacities():
        results = js.freeze(js.tril(a)), js.compact(a), a + a.T, a @ a, a[1:5], js.top_k(a, 1)
        return [x.capacity for x in results]

    x = dense((8, 8)) != 0
    assert capacities() == [y.sum() for y in (np.tril(x), x, x | x.T, x @ x, x[1:5], x.any(axis=1))]


def test_data_on_the_device_is_loaded_without_compiling(accelerator):
    with no_compilation():
        for n in 11, 12, 13:
            x = jax.device_put(dense((n, n), n))
            a = js.asarray(x)
            b = js.from_coords(a.entries()[0], a.values, a.shape, "coo").asformat("csc")
            batch = js.stack([a, b], shape=(16, 16))
            assert int(js.block_diag(js.compact(batch)).nse) == 2 * np.count_nonzero(np.asarray(x))


def test_eager_arithmetic_stays_on_the_device(accelerator, monkeypatch):
    a, x = js.asarray(dense((8, 8))), dense((8, 8))
    monkeypatch.setattr(placement, "np", None)
    monkeypatch.setattr(placement, "_put", lambda tree, *_: tree)
    result = js.tril(a + a.T) * a
    monkeypatch.undo()
    assert_equal(result, np.tril(x + x.T) * x)


@pytest.mark.parametrize("x64", [False, pytest.param(True, id="x64")])
@pytest.mark.parametrize("name", CASES)
def test_strict_promotion(name, x64, lowering):
    with jax.enable_x64(x64):
        f, given = (INFALLIBLE | FALLIBLE)[name], operands()
        if name == "solve":
            f = lambda a, b, x, i: js.linalg.solve(a + js.eye(8, dtype="f4") * 99, x)  # noqa: E731
        expected = jax.tree.leaves(jax.jit(f)(*given))
        with jax.numpy_dtype_promotion("strict"):
            for actual, wanted in zip(jax.tree.leaves(jax.jit(f)(*given)), expected):
                assert_equal(actual, wanted)

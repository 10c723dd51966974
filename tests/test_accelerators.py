"""What GPUs and TPUs would run, read from the lowered programs. None of it needs a device."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import assert_equal, dense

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
def test_exported_programs_hold_no_cpu_kernel_and_no_callback(name):
    f = (INFALLIBLE | FALLIBLE)[name]
    with js.kernels("native"):
        exported = jax.export.export(jax.jit(f), platforms=("cpu", "cuda", "tpu"))(*operands())
    assert not re.search(r"custom_call @\w*(jsparse|callback)", exported.mlir_module())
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

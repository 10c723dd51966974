"""Both lowerings equal NumPy at sizes that fill the kernels' vectors and leave remainders."""

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from tests.properties import arrays
from tests.properties.cases import assert_matches, describe
from tests.properties.profiles import for_all, sizes
from tests.properties.reference import read
from tests.properties.steps import dense


def largest_term(a, x):
    terms = np.where(a.stored[..., None], a.x[..., None] * x, -np.inf)
    return np.where(a.stored.any(-1, keepdims=True), terms.max(-2), 0)


def softmax(a):
    weights = np.where(a.stored, np.exp(a.x), 0)
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


# Of two sparse `[n, m]` matrices, `x [m, width]` and `y [n, width]`: ours, then NumPy's.
CALLS = {
    "a @ x": (lambda a, b, x, y: a @ x, lambda a, b, x, y: a.x @ x),
    "a @ vector": (lambda a, b, x, y: a @ x[:, 0], lambda a, b, x, y: a.x @ x[:, 0]),
    "y.T @ a": (lambda a, b, x, y: y.T @ a, lambda a, b, x, y: y.T @ a.x),
    "sddmm": (lambda a, b, x, y: js.sddmm(a, y, x.T), lambda a, b, x, y: a.x * (y @ x.T)),
    "max": (
        lambda a, b, x, y: js.matmul(a, x, reduce="max"),
        lambda a, b, x, y: largest_term(a, x),
    ),
    "softmax": (lambda a, b, x, y: js.softmax(a), lambda a, b, x, y: softmax(a)),
    "a + b": (lambda a, b, x, y: a + b, lambda a, b, x, y: a.x + b.x),
    "a * b": (lambda a, b, x, y: a * b, lambda a, b, x, y: a.x * b.x),
    "a @ b.T": (
        lambda a, b, x, y: js.matmul(a, b.mT, capacity=len(y) ** 2),
        lambda a, b, x, y: a.x @ b.x.T,
    ),
    "outer": (
        lambda a, b, x, y: js.einsum("ij,k->jk", a, b[0], capacity=len(x) ** 2),
        lambda a, b, x, y: np.einsum("ij,k->jk", a.x, b.x[0]),
    ),
}


@sizes(1, 8)
def test_both_lowerings(examples):
    def holds(r):
        name, width = r.choice(list(CALLS)), r.choice([1, 2, 3, 7, 8, 16, 19, 33, 64, 70])
        n, m = r.randint(1, 40), r.randint(1, 70)
        domain = arrays.Domain(r.choice(["float32"] * 4 + ["bfloat16"]))
        a, b = (arrays.array(r, domain, (n, m)) for _ in range(2))
        if r.random() < 0.5:
            a = a.asformat(r.choice(["csr", "csc", "coo", js.bsr(4, 4), js.bsr(2, 16)]))
            a = r.choice([a, js.freeze(a)])
        x, y = dense(r, (m, width), domain), dense(r, (n, width), domain)
        hypothesis.note(f"{name}, width {width}\n    {describe(a)}\n    {describe(b)}")
        ours, numpys = CALLS[name]
        expected = numpys(read(a), read(b), read(x).x, read(y).x)
        for lowering in ("portable", "native"):
            with js.kernels(lowering):
                assert_matches(jax.jit(ours)(a, b, x, y), expected)
        if name in ("a @ x", "a @ vector") and domain.dtype == "float32":
            with js.kernels("native"):
                gradient = jax.jit(jax.grad(lambda x, a: jnp.vdot(a @ x, y)))(x, a)
            assert_matches(gradient, read(a).x.T @ read(y).x)

    for_all(examples, holds)

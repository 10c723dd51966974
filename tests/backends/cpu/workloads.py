"""A call of every CPU kernel, to be run in a process with special settings.

python -m tests.backends.cpu.workloads agree      # each result equals the jax.lax lowering's
python -m tests.backends.cpu.workloads garbage    # with arbitrary integers in every index buffer
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings import sort
from jsparse.backends.cpu.runtime import bridge, machine

N = 48
LOOSE = "(i, j) -> (i : dense, j : loose_compressed)"
UNORDERED = (
    "(i, j) -> (i : compressed(nonunique, nonordered), j : singleton(nonunique, nonordered))"
)


def with_gradients(f, width):
    """`f` of two arrays and a dense one, and its gradients to all values."""

    def run(a, b):
        def loss(u, v, x):
            result = f(a.with_values(u), b.with_values(v), x)
            values = result.values if isinstance(result, js.SparseArray) else result
            return jnp.sin(values).sum(), values

        x = jnp.cos(jnp.arange(N * width, dtype=a.dtype)).reshape(N, width)
        return jax.grad(loss, (0, 1, 2), has_aux=True)(a.values, b.values, x)

    return run


def spmm(a, b, x):
    return a @ x


FROZEN = js.freeze(js.asarray(np.tri(N, k=-8)))
# A format, a function of two such arrays, and perhaps how kernels are to use the cache.
WORKLOADS = [
    ("csr", with_gradients(spmm, 1)),
    ("csr", with_gradients(spmm, 300), "sweep", 11),
    ("csr", with_gradients(spmm, 16), "prefetch", N),
    ("csr", lambda a, b: FROZEN.with_values(a.values[: FROZEN.capacity]) @ b.values[:N]),
    (
        "csr",
        lambda a, b: with_gradients(spmm, 16)(*(js.tril(x, -30, capacity=150) for x in (a, b))),
        "prefetch",
        N,
    ),
    ("csr", with_gradients(lambda a, b, x: js.matmul(a, x, reduce="min"), 5), "prefetch", N),
    ("dcsr", with_gradients(spmm, 5)),
    (LOOSE, with_gradients(lambda a, b, x: js.softmax(a) @ x, 21)),
    (UNORDERED, with_gradients(spmm, 5)),
    (js.bsr(4, 2), with_gradients(lambda a, b, x: js.softmax(a) @ x, 5)),
    ("csr", with_gradients(lambda a, b, x: js.softmax(a), 1)),
    ("csr", with_gradients(lambda a, b, x: js.matmul(a, x, reduce="max"), 37)),
    ("csr", with_gradients(lambda a, b, x: js.matmul(a, b, capacity=N * N), 1)),
    ("csr", lambda a, b: js.matmul(a, b, capacity=100).positions),
    ("csr", lambda a, b: js.matmul(a, b, capacity=N * N)),
    ("csr", lambda a, b: (a - b, a * b, js.maximum(a, b), a.asformat("csc"))),
    ("coo", lambda a, b: (a + b, a * b, a.locate(b.entries()[0]))),
    (UNORDERED, lambda a, b: (a.asformat("csr"), a.argmax(1), a[:, 1:].asformat("csr"))),
    (js.n_m(2, 4), with_gradients(spmm, 300)),
    ("csr", lambda a, b: js.matmul(a[:, :6], js.tril(b[:6], 2), capacity=N * N)),
    ("csr", lambda a, b: (a.min(1), a.sum(), js.tril(a), a.diagonal())),
    ("csr", with_gradients(lambda a, b, x: js.softmax(100 * a), 1)),
]


def operands(format, rng):
    dense = rng.standard_normal((2, N, N)) * (rng.random((2, N, N)) < rng.random((N, 1)) ** 2)
    with js.kernels("portable"):
        if format == js.n_m(2, 4):
            return [js.top_k(x, format=format) for x in dense]
        return [js.asarray(x, format, capacity=N * N // 2 + 5) for x in dense]


def garbled(x, rng):
    if x.dtype.kind != "i":
        return x
    limit = rng.choice([3, N + 3, N * N, 2**31])
    wild = rng.integers(-limit // 4, limit, x.shape)
    wild = np.sort(wild) if rng.random() < 0.3 else wild
    return np.where(rng.random(x.shape) < rng.choice([0, 0.05, 1]), wild, x).astype(x.dtype)


def main(mode):
    rng, raised = np.random.default_rng(0), []
    sys.unraisablehook = raised.append  # Where numba reports an index out of bounds.
    machine.GRAIN, machine.cores = 64, lambda: 3  # Many parts, even at this size.
    sort.CACHED_BUCKETS, sort.CACHED_SLOTS = N - 1, N * N // 2
    for format, workload, *caching in WORKLOADS:
        runtime.caching = lambda rows, *sizes, c=caching: (
            c if c and (sizes[-1] or "prefetch" in c) else ("none", rows)
        )
        pair, compiled = operands(format, rng), jax.jit(workload)
        with js.on_error("nan"), js.kernels("native"):
            result = jax.block_until_ready(compiled(*pair))
            for _ in range(150 if mode == "garbage" else 0):
                jax.block_until_ready(compiled(*jax.tree.map(lambda x: garbled(x, rng), pair)))
        assert not raised, (format, raised[0].exc_value, raised[0].object)
        if mode == "agree":
            with js.on_error("nan"), js.kernels("portable"):
                for x, y in zip(jax.tree.leaves(result), jax.tree.leaves(compiled(*pair))):
                    np.testing.assert_allclose(x, y, rtol=1e-3, atol=1e-3, err_msg=str(format))
    print(*sorted({"_".join(name.split("_")[1:3]) for name in bridge._registered}))


if __name__ == "__main__":
    main(sys.argv[1])

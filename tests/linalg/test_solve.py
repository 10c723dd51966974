import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jsparse as js
from jsparse.linalg import solve
from tests.formats import FORMATS, assert_equal, batch_of, check, dense, table

ITERATIVE = ["cg", "bicgstab", "gmres"]
METHODS = [*ITERATIVE, "direct", "auto"]
RUN_TIME_ERROR = (jax.errors.JaxRuntimeError, ValueError)
N = 6
B = np.arange(1, N + 1, dtype=np.float32)
GENERAL = dense((N, N)) + 12 * np.eye(N, dtype=np.float32)
SYMMETRIC = GENERAL + GENERAL.T
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def swept(names, *default):
    return [pytest.param(n, marks=() if n in default else pytest.mark.sweep) for n in names]


def matrix_for(method):
    return SYMMETRIC if method == "cg" else GENERAL


def poisson(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line).tocsr()


def weighted(x):
    return (x * jnp.cos(jnp.arange(len(x)))).sum().real


@pytest.mark.parametrize("method", METHODS)
def test_solution_and_gradients(method):
    matrix = matrix_for(method)
    a = FORMATS["frozen"](matrix)
    assert_equal(solve(a, B, method=method), np.linalg.solve(matrix, B), **CLOSE)
    slopes = jax.jit(jax.grad(lambda a, b: weighted(solve(a, b, method=method)), (0, 1)))(a, B)
    adjoint = np.linalg.solve(matrix.T, np.cos(np.arange(N)))
    assert_equal(slopes[0], -np.outer(adjoint, np.linalg.solve(matrix, B)) * (matrix != 0), **CLOSE)
    assert_equal(slopes[1], adjoint, **CLOSE)


@pytest.mark.parametrize("name", table(["duplicates"]))
def test_formats_directly(name):
    check(functools.partial(solve, method="direct"), jnp.linalg.solve, FORMATS[name](GENERAL), B)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["coo", "bsr", "duplicates", "view"])
@pytest.mark.parametrize("method", ITERATIVE)
def test_formats_iteratively(method, name):
    function = functools.partial(solve, method=method, preconditioner="jacobi")
    check(function, jnp.linalg.solve, FORMATS[name](matrix_for(method)), B, **CLOSE)


@pytest.mark.sweep
def test_with_kernels():
    with js.kernels("native"):
        slope = jax.jit(jax.grad(lambda b: solve(js.asarray(SYMMETRIC), b, method="cg").sum()))(B)
    assert_equal(slope, np.linalg.solve(SYMMETRIC, np.ones(N)), **CLOSE)


@pytest.mark.parametrize("method", swept(METHODS, "direct"))
def test_second_derivatives(method):
    matrix = matrix_for(method)
    a = js.asarray(matrix)

    def curvature(solution):
        return jax.jit(jax.hessian(lambda s: (solution(s) ** 2).sum()))(1.0)

    wanted = curvature(lambda s: jnp.linalg.solve(matrix * s, B + s))
    assert_equal(curvature(lambda s: solve(a * s, B + s, method=method)), wanted, **CLOSE)


@pytest.mark.parametrize("method", swept(METHODS, "cg", "direct"))
def test_batches_broadcast(method):
    matrices = np.stack([matrix_for(method) + k * np.eye(N, dtype=np.float32) for k in range(3)])
    b = dense((2, 1, N, 2), density=1)
    x = jax.jit(functools.partial(solve, method=method))(batch_of("csr", matrices), b)
    assert_equal(x, np.linalg.solve(matrices, b), **CLOSE)


@pytest.mark.parametrize("method", swept(METHODS, "direct"))
def test_complex_gradient(method):
    skew = 1j * (GENERAL - GENERAL.T)
    matrix = (SYMMETRIC + skew if method == "cg" else GENERAL + 1j * SYMMETRIC).astype(np.complex64)
    b = (B + 1j).astype(np.complex64)
    options = {} if method == "direct" else {"preconditioner": np.linalg.inv(matrix)}
    slope = jax.jit(jax.grad(lambda a: weighted(solve(a, b, method=method, **options))))
    wanted = jax.grad(lambda m: weighted(jnp.linalg.solve(m, b)))(matrix) * (matrix != 0)
    assert_equal(slope(js.freeze(js.asarray(matrix))), wanted, **CLOSE)


@pytest.mark.parametrize("dtype", [np.int32, jnp.bfloat16])
def test_other_dtypes(dtype):
    x = solve(js.asarray(GENERAL.astype(dtype)), B.astype(dtype), method="direct")
    assert x.dtype == (np.float32 if dtype == np.int32 else dtype)
    assert_equal(x, np.linalg.solve(GENERAL, B), rtol=1e-2)


@pytest.mark.parametrize("method", swept(METHODS, "direct"))
def test_double_precision(method):
    matrix = matrix_for(method).astype(float)
    with jax.enable_x64():
        x = solve(js.asarray(matrix), B.astype(float), method=method, rtol=1e-13)
    assert_equal(x, np.linalg.solve(matrix, B), rtol=1e-11, atol=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("of_a, of_b", [(1, 0), (1, 1e-25), (1, 1e25), (1e-9, 1), (1e9, 1)])
def test_scales(method, of_a, of_b):
    matrix = matrix_for(method)
    x = solve(js.asarray(matrix * np.float32(of_a)), B * np.float32(of_b), method=method)
    assert_equal(x, np.linalg.solve(matrix, B) * of_b / of_a, rtol=1e-3, atol=0)


@pytest.mark.parametrize("method", swept(METHODS, "cg"))
def test_poisson_converges_as_far_as_single_precision_allows(method):
    matrix = poisson(100)
    b = np.ones(matrix.shape[0])
    wanted = scipy.sparse.linalg.spsolve(matrix, b)
    assert_equal(solve(js.asarray(matrix), b, method=method), wanted, rtol=1e-3)


@pytest.mark.parametrize(
    "method, kind",
    [
        pytest.param(method, kind, marks=() if k == j else pytest.mark.sweep)
        for k, method in enumerate(ITERATIVE)
        for j, kind in enumerate(["jacobi", "sparse", "function", "dense"])
    ],
)
def test_a_preconditioner_serves_both_passes(method, kind):
    scales = np.logspace(0, 1.5, N, dtype=np.float32)
    matrix = (
        np.diag(scales**2) if kind == "jacobi" else matrix_for(method) * np.outer(scales, scales)
    )
    inverse = np.linalg.inv(matrix)
    m = {"jacobi": kind, "sparse": js.asarray(inverse), "function": lambda v: inverse @ v}

    def total(b):
        options = {"maxiter": 1, "preconditioner": m.get(kind, inverse)}
        return solve(js.asarray(matrix), b, method=method, **options).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(B)
    assert_equal(value, (inverse @ B).sum(), **CLOSE)
    assert_equal(slope, inverse.sum(0), **CLOSE)


def test_a_first_guess_is_used_and_has_no_gradient():
    a, exact = js.asarray(SYMMETRIC), np.linalg.solve(SYMMETRIC, B)
    assert_equal(solve(a, B, method="cg", maxiter=1, x0=exact), exact)
    slopes = jax.jit(jax.grad(lambda b, x0: solve(a, b, method="cg", x0=x0).sum(), (0, 1)))(
        B, exact
    )
    assert_equal(slopes[0], np.linalg.solve(SYMMETRIC, np.ones(N)), **CLOSE)
    assert_equal(slopes[1], np.zeros(N))


@pytest.mark.parametrize("method", swept(ITERATIVE, "cg"))
def test_too_few_steps_raise(method):
    a, b = js.asarray(poisson(6)), np.arange(36, dtype=np.float32)
    short = functools.partial(solve, method=method, maxiter=2)
    with pytest.raises(ValueError, match=f"{method} did not converge.*about 1e-?[01]"):
        short(a, b)
    with pytest.raises(RUN_TIME_ERROR, match="did not converge"):
        jax.jit(short)(a, b).block_until_ready()
    with js.on_error("nan"):
        assert np.isnan(short(a, b)).all()


def test_the_backward_solve_raises_by_itself():
    """An eigenvector takes one step, and the cotangent more."""
    a, b = js.diags([B], [0]), np.eye(N, dtype=np.float32)[0]

    def total(b):
        return solve(a, b, method="cg", maxiter=1).sum()

    assert_equal(total(b), 1)
    with pytest.raises(RUN_TIME_ERROR, match="backward pass.*did not converge"):
        jax.jit(jax.grad(total))(b).block_until_ready()
    with js.on_error("nan"):
        assert np.isnan(jax.jit(jax.grad(total))(b)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["empty row", "laplacian", "nan"])
def test_singular_matrices_raise(method, kind):
    matrix = SYMMETRIC.copy()
    if kind == "laplacian":
        matrix = np.diag(abs(matrix).sum(1)) - abs(matrix)
    else:
        matrix[2] = matrix[:, 2] = np.nan if kind == "nan" else 0
    with pytest.raises(ValueError, match="singular"):
        solve(js.asarray(matrix, capacity=N * N), B, method=method)


def test_one_singular_member_spoils_itself_alone():
    a = batch_of("csr", [GENERAL, np.ones_like(GENERAL)])
    direct = jax.jit(functools.partial(solve, method="direct"))
    with pytest.raises(RUN_TIME_ERROR, match="singular"):
        direct(a, B).block_until_ready()
    with js.on_error("nan"):
        assert_equal(direct(a, B), [np.linalg.solve(GENERAL, B), np.full(N, np.nan)])


def test_bad_scaling_is_not_singularity():
    matrix = np.diag(np.float32([1e-20, 1, 1e10]))
    assert_equal(solve(js.asarray(matrix), np.diag(matrix), method="direct"), np.ones(3))


def test_an_empty_system():
    assert solve(js.zeros((0, 0)), np.zeros((0, 2))).shape == (0, 2)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"a": GENERAL}, "needs a sparse array"),
        ({"a": js.zeros((N, 2))}, r"square.*shape \(6, 2\).*solve\(a.mT @ a, a.mT @ b\)"),
        ({"a": js.zeros((N, 9))}, r"square.*shape \(6, 9\).*a.mT @ solve\(a @ a.mT, b\)"),
        ({"rtol": -1.0}, "0 or more"),
        ({"b": np.ones((2, N))}, r"b\[..., None\]"),
        ({"b": js.eye(N)}, "todense"),
        ({"method": "lu"}, "choose one of cg"),
        ({"maxiter": 0}, "1 or more"),
        ({"preconditioner": "ilu"}, "'jacobi'"),
        ({"preconditioner": B}, "matrix's shape"),
        ({"method": "direct", "x0": B}, "takes no"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        solve(**{"a": js.asarray(GENERAL), "b": B, **change})

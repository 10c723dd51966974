"""`solve` is right, or an error: on badly scaled, ill-conditioned and singular systems."""

import functools
import os
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

import jsparse as js
from jsparse.linalg import solve
from tests.formats import FORMATS, assert_equal, batch_of, table
from tests.linalg.test_solve import GENERAL, ITERATIVE, RUN_TIME_ERROR, SYMMETRIC, B, poisson, swept

sweep = pytest.mark.sweep
# The default, the route that it takes where it cannot factor, and the named methods.
ROUTES = {"default": {}, "iterating": {"x0": 0}, **{m: {"method": m} for m in ITERATIVE}}


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


def band(n, values=(-1.0, 2.0, -1.0)):
    return sp.diags_array(values, offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def penalised(penalty, n=100):
    """A rod whose ends are held at 1 by a penalty, so that all of it is at 1."""
    p = np.zeros(n)
    p[[0, -1]] = penalty
    return band(n) + sp.diags_array(p), p


def laplacian(n, dtype, seed=0):
    rng = np.random.default_rng(seed)
    weights = sp.random_array((n, n), density=3 / n, rng=rng) + 0.3 * sp.eye_array(n, k=1)
    weights = (weights + weights.T).astype(dtype)
    return sp.diags_array(weights.sum(1)) - weights


def error(x, wanted):
    return abs(np.asarray(x) - wanted).max() / abs(wanted).max()


def backward_error(matrix, x, b):
    x = np.asarray(x, np.result_type(x.dtype, float))
    return (abs(b - matrix @ x) / (abs(matrix) @ abs(x) + abs(b))).max()


@pytest.mark.parametrize("route", swept(ROUTES, "default", "gmres"))
@pytest.mark.parametrize("dtype", swept([np.float32, np.float64], np.float64))
def test_a_penalty_does_not_hide_the_other_rows(route, dtype, x64):
    for penalty in 1e8, 1e4, 1e16, 1e30:
        matrix, b = (x.astype(dtype) for x in penalised(penalty))
        x = solve(js.asarray(matrix), b, **ROUTES[route])
        assert error(x, spsolve(matrix.astype(float), b)) < 3000 * np.finfo(dtype).eps


@pytest.mark.parametrize("route", swept(ROUTES, "default"))
def test_a_penalty_in_both_passes_of_a_batch(route, x64):
    matrices, b = zip(*(penalised(p, 40) for p in (1e8, 1e14)))
    matrices, b = np.stack([m.toarray() for m in matrices]), np.stack(b)[..., None] * [1, -2.0]

    def solution_and_slope(function, a):
        x, pull = jax.vjp(lambda b: function(a, b), b)
        return x, pull(b)[0]

    ours = functools.partial(solution_and_slope, functools.partial(solve, **ROUTES[route]))
    for x in jax.jit(ours)(batch_of("csr", matrices)):
        assert error(x, np.linalg.solve(matrices, b)) < 1e-11


@sweep
@pytest.mark.parametrize("name", table([]))
def test_a_penalty_in_every_format(name, x64):
    matrix, b = penalised(1e8, 12)
    a, wanted = FORMATS[name](matrix.toarray()), spsolve(matrix, b)
    assert error(solve(a, b), wanted) < 1e-13
    assert error(jax.jit(solve)(a, b), wanted) < 1e-13


@pytest.mark.parametrize("method", swept(ITERATIVE, "cg"))
def test_rtol_is_asked_of_every_row(method, x64):
    matrix, b = penalised(1e8)
    x = solve(js.asarray(matrix), b, method=method, rtol=1e-6)
    assert backward_error(matrix, x, b) <= 1e-6
    assert error(x, np.ones(100)) < 1e-3


@pytest.mark.parametrize("route", swept(ROUTES, "cg"))
def test_a_small_part_is_solved_beside_a_large_one(route, x64):
    matrix = sp.block_diag([band(30), band(40, (-1.0, 2.1, -1.0))]).tocsr()
    b = np.r_[np.full(30, 1e12), np.ones(40)]
    assert_equal(solve(js.asarray(matrix), b, **ROUTES[route]), spsolve(matrix, b), rtol=1e-10)


@pytest.mark.parametrize("route", swept(ROUTES, "default", "iterating"))
@pytest.mark.parametrize("dtype", swept([np.float32, np.float64, np.complex64], np.float32))
def test_units_of_rows_and_columns_do_not_matter(route, dtype, x64):
    rng, matrix = np.random.default_rng(0), poisson(12)
    if dtype == np.complex64:
        matrix = matrix + 0.02j * band(144, (-1.0, 0.0, 1.0))
    wanted = rng.uniform(1, 2, 144)
    for of_rows, of_columns in (1, 1), (1, 0), (0, 1):
        rows, columns = (10 ** rng.uniform(-6 * on, 6 * on, 144) for on in (of_rows, of_columns))
        columns = rows if route == "cg" else columns
        scaled = (sp.diags_array(rows) @ matrix @ sp.diags_array(columns)).astype(dtype)
        x = solve(js.asarray(scaled), (rows * (matrix @ wanted)).astype(dtype), **ROUTES[route])
        assert error(x * columns, wanted) < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("method", swept(ITERATIVE, "gmres"))
def test_iteration_goes_on_below_the_rounding_of_the_residual(method):
    matrix, b = band(300), np.ones(300)
    assert error(solve(js.asarray(matrix), b, method=method), spsolve(matrix, b)) < 1e-4


@pytest.mark.parametrize("route", swept(ROUTES, "default", "cg"))
@pytest.mark.parametrize("dtype", swept([np.float32, np.float64], np.float32))
def test_a_solution_may_decay_to_nothing(route, dtype, x64):
    matrix, places = band(600, (-1.0, 4.0, -1.0)), np.arange(600.0)
    b = np.stack([places == 0, np.exp(-((places - 300) ** 2) / 9), 0 * places], 1).astype(dtype)
    a, wanted = js.asarray(matrix.astype(dtype)), spsolve(matrix, b)
    assert error(solve(a, b, **ROUTES[route]), wanted) < 20 * np.finfo(dtype).eps
    assert error(solve(a, b, rtol=1e-4, maxiter=30, **ROUTES[route]), wanted) < 1e-4


def test_bicgstab_survives_a_breakdown():
    a = js.diags([-1.0, 2.0], [-1, 0], shape=(12, 12))
    x = solve(a, np.eye(12, dtype=np.float32)[0], method="bicgstab")
    assert_equal(x, 0.5 ** np.arange(1, 13), atol=0)


@pytest.mark.parametrize("kind", swept(["skew", "swap", "cycle"], "skew"))
def test_bicgstab_survives_a_residual_orthogonal_to_its_image(kind):
    matrix = {
        "skew": band(12, (-1.0, 0.0, 1.0)).toarray(),
        "swap": np.eye(12)[::-1],
        "cycle": np.roll(np.eye(12), 1, 0),
    }[kind]
    b = np.eye(12)[0]
    x = solve(js.asarray(matrix), b, method="bicgstab")
    assert_equal(x, np.linalg.solve(matrix, b), atol=1e-5)


def test_a_tiny_pivot_is_not_singularity():
    matrix = np.float32([[1, 1, 0], [1, 1 + 2**-23, 0], [0, 1, 3]])
    b = np.float32([2, 2, 3])
    assert_equal(solve(js.asarray(matrix), b, method="direct"), [2, 0, 1])


def test_ill_conditioning_is_not_singularity():
    matrix, b = band(20_000), np.ones(20_000)
    assert error(solve(js.asarray(matrix), b, method="direct"), spsolve(matrix, b)) < 1e-6
    growing = band(100, (-2.0, 1.0, 0.0))
    assert_equal(solve(js.asarray(growing), growing @ b[:100], method="direct"), b[:100])


@pytest.mark.parametrize("route", swept([*ROUTES, "direct"], "default", "direct"))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rounded_laplacian_is_singular(route, dtype, x64):
    for n in 10, 300:
        a = js.asarray(laplacian(n, dtype))
        for b in np.ones(n), np.eye(1, n)[0], np.random.default_rng(0).standard_normal(n):
            with pytest.raises(ValueError, match="singular"):
                solve(a, b.astype(dtype), **ROUTES.get(route, {"method": route}))


@pytest.mark.parametrize("method", swept(ITERATIVE, "gmres"))
def test_a_named_iteration_solves_a_consistent_singular_system(method):
    matrix = laplacian(50, np.float32)
    b = matrix @ np.cos(np.arange(50, dtype=np.float32))
    assert_equal(matrix @ np.asarray(solve(js.asarray(matrix), b, method=method)), b, atol=1e-4)


def real_matrix(name):
    if not (folder := os.environ.get("JSPARSE_DATA")):
        pytest.skip("JSPARSE_DATA is not set")
    with jax.enable_x64():
        return js.load(Path(folder, "matrices", f"{name}.npz")).to_scipy().astype(float).tocsr()


@pytest.mark.parametrize("name", ["bcsstk13", "bcsstk16", "adder_dcop_05", "cryg2500"])
def test_real_matrices_are_solved_as_well_as_by_scipy(name, x64, cpu):
    matrix = real_matrix(name)
    wanted = np.random.default_rng(0).standard_normal(matrix.shape[0])
    b = matrix @ wanted
    peer = spsolve(matrix, b)
    for function in solve, jax.jit(solve):
        x = function(js.asarray(matrix), b)
        assert error(x, wanted) <= 2 * error(peer, wanted)
        assert backward_error(matrix, x, b) <= backward_error(matrix, peer, b)


def test_a_real_matrix_is_regular_in_single_precision():
    matrix = real_matrix("adder_dcop_05").astype(np.float32)
    ones = np.ones(matrix.shape[0], np.float32)
    for b in ones, matrix @ ones:
        assert backward_error(matrix, solve(js.asarray(matrix), b, method="direct"), b) < 1e-6


def test_a_real_singular_matrix_is_refused(x64, cpu):
    matrix = real_matrix("rajat01")
    for function in solve, jax.jit(solve):
        with pytest.raises(RUN_TIME_ERROR, match="the matrix is singular"):
            function(js.asarray(matrix), matrix @ np.ones(matrix.shape[0])).block_until_ready()


def test_a_preconditioner_is_traced_afresh():
    a, state = js.asarray(GENERAL), {}

    def preconditioner(x):
        return state["inverse"] @ x

    for factors in np.ones(len(B), np.float32), B:
        matrix = GENERAL * factors
        state["inverse"] = jnp.asarray(np.linalg.inv(matrix))
        x = solve(a * factors, B, maxiter=1, preconditioner=preconditioner)
        assert_equal(x, np.linalg.solve(matrix, B), rtol=1e-4)


@pytest.mark.parametrize("method", swept(["direct", *ITERATIVE], "direct"))
@pytest.mark.parametrize("fault", ["mark", "tree.map", "coordinate"])
def test_a_spoiled_matrix_is_refused(method, fault):
    a = spoiled(fault)
    for function in solve, jax.jit(solve, static_argnames="method"):
        with pytest.raises(RUN_TIME_ERROR, match="tree.map"):
            function(a, B, method=method).block_until_ready()
        with js.on_error("nan"):
            assert np.isnan(function(a, B, method=method)).all()


def spoiled(fault):
    """A matrix with plausible values on a pattern that cannot be trusted."""
    a = js.asarray(SYMMETRIC)
    if fault == "tree.map":
        return jax.tree.map(jnp.add, a, a)
    if fault == "mark":
        with js.on_error("nan"):
            return js.asarray(SYMMETRIC, capacity=a.capacity - 1).with_values(a.values[:-1])
    columns = a.pattern.coordinates[1].at[-1].set(99)
    return js.SparseArray(a.layout, a.pattern._replace(coordinates=(None, columns)), a.values)


@pytest.mark.parametrize("method", swept(["auto", "direct", *ITERATIVE], "gmres"))
def test_products_have_the_highest_precision(method, accelerator):
    a = js.freeze(js.asarray(SYMMETRIC, js.bsr(2, 2)))
    options = {"preconditioner": np.linalg.inv(SYMMETRIC)} if method in ITERATIVE else {}

    def total(a, b):
        return solve(a, b, method=method, **options).sum()

    with jax.default_matmul_precision("bfloat16"):
        text = jax.jit(jax.value_and_grad(total, (0, 1))).lower(a, np.c_[B, B]).as_text()
    products = re.findall(r"dot_general.*", text)
    assert products and all("HIGHEST" in line for line in products)

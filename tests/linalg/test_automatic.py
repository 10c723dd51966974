"""Which route the default method takes."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import jsparse as js
from jsparse.linalg import fill, solve
from tests.formats import assert_equal, batch_of
from tests.linalg.test_accuracy import band, error, penalised
from tests.linalg.test_solve import GENERAL, RUN_TIME_ERROR, B, poisson


@pytest.fixture
def factored(monkeypatch):
    """The sizes of the matrices that have been factored."""
    sizes, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: sizes.append(a.shape[0]) or splu(a))
    return sizes


def cube(side):
    return sp.kronsum(poisson(side), band(side)).tocsr()


def test_one_cpu_factors_once_for_all_right_hand_sides(cpu, factored):
    a, b = js.asarray(GENERAL), np.stack([B, -B])
    with js.kernels("portable"):
        assert_equal(jax.jit(jax.vmap(solve, (None, 0)))(a, b).T, np.linalg.solve(GENERAL, b.T))
    assert_equal(solve(a, b.T), np.linalg.solve(GENERAL, b.T))
    assert factored == [len(B)] * 2


@pytest.mark.sweep
@pytest.mark.parametrize(
    "option",
    [{"rtol": 1e-6}, {"maxiter": 50}, {"preconditioner": "jacobi"}, {"x0": B}, {"restart": 9}],
)
def test_an_iterative_option_iterates(option, factored):
    assert_equal(solve(js.asarray(GENERAL), B, **option), np.linalg.solve(GENERAL, B))
    assert not factored


def test_an_accelerator_iterates(accelerator, factored):
    matrix, b = penalised(1e8)
    assert error(solve(js.asarray(matrix), b), np.ones(100)) < 1e-4
    assert not factored


def test_an_exported_program_iterates(factored):
    matrix, b = penalised(1e8)
    a, b = js.asarray(matrix), b.astype(np.float32)
    exported = jax.export.export(jax.jit(solve), platforms=("cpu", "cuda", "tpu"))(a, b)
    assert error(exported.call(a, b), np.ones(100)) < 1e-4
    assert np.isnan(exported.call(a * 0, b)).all()
    assert not factored


def test_a_large_cube_is_not_factored(factored):
    matrix = cube(36)
    wanted = np.cos(np.arange(36**3))
    assert error(solve(js.asarray(matrix), matrix @ wanted), wanted) < 1e-4
    assert not factored


@pytest.mark.sweep
def test_each_member_takes_its_own_route(cpu, factored, monkeypatch):
    """One is cheap to factor, one is iterated, and one is factored when iteration has failed."""
    for name, value in {"ALWAYS_AFFORDABLE": 0, "QUICK": 2000, "WORK_OF_ITERATING": 0}.items():
        monkeypatch.setattr(fill, name, value)
    rng, n = np.random.default_rng(0), 7**3
    wild = cube(7)
    wild.data = rng.standard_normal(wild.nnz)
    matrices = np.stack([m.toarray() for m in (band(n), cube(7), wild)]).astype(np.float32)
    b = rng.standard_normal((n, 1)).astype(np.float32)
    wanted = np.linalg.solve(matrices.astype(float), b)
    for x, y in zip(jax.jit(solve)(batch_of("csr", matrices), b), wanted):
        assert error(x, y) < 1e-5
    assert len(factored) == 2
    assert error(solve(js.asarray(matrices[2]), b), wanted[2]) < 1e-5


def test_costs_are_told_from_the_pattern(monkeypatch):
    n = 50_000
    children = np.arange(1, n)
    tree = sp.csr_array((np.ones(n - 1), (children, (children - 1) // 2)), (n, n))
    hub = sp.csr_array((np.ones(n - 1), (children, 0 * children)), (n, n))
    for matrix in band(n), band(n) + hub, tree + sp.eye_array(n), poisson(200):
        assert fill.affordable(matrix, fill.QUICK)
    assert not fill.affordable(sp.block_diag([band(n), cube(36)], "csr"), fill.QUICK)
    monkeypatch.setattr(fill, "memory", lambda: 2**24)
    assert not fill.affordable(poisson(200), fill.BEARABLE)


def test_a_right_hand_side_that_is_not_finite_is_refused():
    with pytest.raises(RUN_TIME_ERROR, match="NaN or inf"):
        solve(js.asarray(GENERAL), B * np.nan)


@pytest.mark.parametrize("factor", [1, 1 + 1j])
def test_double_precision_reaches_a_callback_on_another_thread(factor):
    matrix, wanted = poisson(30) * factor, np.cos(np.arange(900.0))
    with jax.enable_x64():
        a, function = js.asarray(matrix), jax.jit(lambda a, b, z: solve(a, b + (z @ z)[0, 0]))
        for _ in range(3):  # JAX runs a program in the background once it is warm, if it is long.
            assert error(function(a, matrix @ wanted, np.zeros((500, 500))), wanted) < 1e-12

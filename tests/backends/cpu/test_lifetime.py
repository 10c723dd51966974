"""The kernel cache, threads, processes and exit."""

import concurrent.futures
import gc
import shutil
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.backends.cpu.processes import PRODUCT, ROOT, finish, run, start
from tests.formats import assert_equal, dense

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process controls")


def test_two_processes_fill_one_cache_and_a_damaged_one_is_rebuilt(tmp_path):
    for process in [start(PRODUCT, JSPARSE_CACHE_DIR=tmp_path) for _ in range(2)]:
        finish(process)
    assert run(PRODUCT, JSPARSE_CACHE_DIR=tmp_path) == "False"  # numba was not even imported.
    first, second, third = sorted(tmp_path.iterdir())
    third.write_bytes(second.read_bytes())
    first.write_bytes(first.read_bytes()[:100])
    second.write_bytes(second.read_bytes()[:-50] + bytes(range(50)))
    assert run(PRODUCT, JSPARSE_CACHE_DIR=tmp_path) == "True"


@pytest.mark.sweep
def test_another_cpu_or_version_does_not_use_the_cache(tmp_path):
    cache = {"JSPARSE_CACHE_DIR": tmp_path / "cache"}
    run(PRODUCT, **cache)
    assert run(PRODUCT, NUMBA_CPU_NAME="generic", **cache) == "True"
    shutil.copytree(ROOT / "jsparse", tmp_path / "jsparse")
    from_copy = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{PRODUCT}"
    assert run(from_copy, **cache) == "False"
    with (tmp_path / "jsparse/backends/cpu/intrinsics/tiles.py").open("a") as source:
        source.write("# A later version.\n")
    assert run(from_copy, **cache) == "True"


@pytest.mark.sweep
def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    before = set((ROOT / "jsparse").rglob("*.*"))
    assert (
        run(PRODUCT, JSPARSE_CACHE_DIR=tmp_path / "file/cache", PYTHONDONTWRITEBYTECODE=1) == "True"
    )
    assert {p for p in set((ROOT / "jsparse").rglob("*.*")) - before if p.suffix != ".pyc"} == set()


def test_without_numba_lax_takes_over_and_says_so_once(tmp_path):
    script = f"import sys; sys.modules['numba'] = None\n{PRODUCT}\nassert (a.T @ x == x).all()"
    _, errors = finish(start(script, JSPARSE_CACHE_DIR=tmp_path))
    assert errors.count("cannot compile its CPU kernels") == 1


def test_small_problems_never_wait_for_numba(tmp_path):
    script = """
import sys, jax, jsparse as js
a = jax.jit(lambda a: js.add(a, a.T, capacity=30))(js.eye(10, k=1))
assert (a @ jax.numpy.ones((10, 4))).sum() == 72
print({"numba", "llvmlite", "scipy", "matplotlib"} & set(sys.modules))
"""
    assert run(script, JSPARSE_CACHE_DIR=tmp_path) == "set()"


def test_a_check_never_waits_for_numba(tmp_path):
    script = """
import sys, jax, jsparse as js
jax.jit(lambda x: js.asarray(x, capacity=3))(jax.numpy.ones(3))
print("numba" in sys.modules)
"""
    assert run(script, JSPARSE_CACHE_DIR=tmp_path) == "False"


def test_threads_call_and_compile_at_once():
    m = dense((400, 400))
    a = js.asarray(m)

    def work(k):
        x = dense((400, 7 + k % 4 * 16), k, 1)
        with js.kernels("native"):
            for _ in range(20):
                assert_equal(a.T @ (a @ x), m.T @ (m @ x))
            assert_equal(a + a.T, m + m.T)
        return k

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))


def test_a_busy_pool():
    """Independent products in one program occupy the pool's threads while each asks for them."""
    m, xs = dense((400, 400)), [dense((400, 16), k, 1) for k in range(12)]
    compiled = jax.jit(lambda a, xs: [(a @ x, a.T @ x, x @ x.T) for x in xs])
    with js.kernels("native"):
        results = [compiled(js.asarray(m), xs) for _ in range(10)]
    for result in results:
        assert_equal([r[:2] for r in result], [(m @ x, m.T @ x) for x in xs])


@linux
def test_one_core_and_exit_with_calls_in_flight():
    in_flight = "x = jax.device_put(x)\nresults = [a @ (a @ x) for _ in range(100)]"
    one_core = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})"
    for prelude in "", one_core:
        assert run(f"{prelude}\n{PRODUCT}\n{in_flight}") in ("True", "False")


def load_graph(n):
    return js.from_coords(np.random.default_rng(n).integers(n, size=(2, 100_000)), 1.0, (n, n))


@pytest.mark.sweep
def test_data_loader_workers():
    """JAX cannot be forked once it runs, so workers are spawned, or forked before it does."""
    for method in ["spawn", "fork"][: 1 + (sys.platform == "linux")]:
        script = f"""
import multiprocessing
from tests.backends.cpu.test_lifetime import load_graph
with multiprocessing.get_context({method!r}).Pool(2) as pool:
    print([int(a.sum()) for a in pool.map(load_graph, [300, 400, 500])])
"""
        assert run(script) == str([100_000] * 3)


@linux
@pytest.mark.sweep
def test_no_growth_over_many_calls():
    script = """
import os, jax, numpy as np, jsparse as js
from jsparse.backends.cpu.runtime import machine
machine.GRAIN = 16
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
a, x = js.eye(300), jax.numpy.ones((300, 8))
with js.kernels("native"):
    for calls in 20_000, 100_000:
        before = resident()
        for _ in range(calls):
            (a @ x).block_until_ready()
print(resident() - before)
"""
    assert int(run(script)) < 4e6  # The least job, never freed, would make 50 MB.


def test_dropped_frozen_patterns_are_freed(lowering):
    patterns = []
    for seed in range(5):
        w = js.freeze(js.asarray(dense(seed=seed)))
        jax.grad(lambda w: (jnp.ones(5) @ w).sum())(w)
        patterns.append(weakref.ref(w.frozen))
    del w
    jax.clear_caches()
    gc.collect()
    assert [pattern() for pattern in patterns] == [None] * 5

"""Programs that outlive their process: saved executables, and JAX's persistent cache."""

import shutil

import jax
import pytest
from jax.experimental.serialize_executable import serialize

import jsparse as js
from tests.backends.cpu.processes import ROOT, run

PROGRAM = """
import pickle, sys, jax, numpy as np, jsparse as js
from jax.experimental.serialize_executable import deserialize_and_load, serialize
with js.kernels("portable"):
    a = 2 * js.eye(5000)
x = np.arange(5000 * 24, dtype="f4").reshape(-1, 24)

@jax.jit
def f(a, x):
    return a @ x, js.asarray(x[0, :4], capacity=3)
"""
SAVE = f"""{PROGRAM}
with open(sys.argv[1], "wb") as file:
    pickle.dump(serialize(f.lower(a, x).compile()), file)
"""
READ = f"""{PROGRAM}
with open(sys.argv[1], "rb") as file:
    saved = pickle.load(file)
"""
LOAD = f"""{READ}
js.load_kernels(saved[0])
loaded = deserialize_and_load(*saved)
product, row = loaded(a, x)
assert (product == 2 * x).all() and (row.todense() == x[0, :4]).all()
try:
    jax.block_until_ready(loaded(a, x + 1))
except (ValueError, jax.errors.JaxRuntimeError) as error:
    assert "4 entries do not fit capacity=3" in str(error)
    print("numba" in sys.modules)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "executable"
    run(SAVE, path)
    return path


@pytest.fixture
def later_version(tmp_path):
    """The start of a script that imports a jsparse whose kernels' source is another."""
    shutil.copytree(ROOT / "jsparse", tmp_path / "jsparse")
    with (tmp_path / "jsparse/backends/cpu/kernels/contract.py").open("a") as source:
        source.write("# A later version.\n")
    return f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"


def test_a_saved_executable_loads(saved):
    assert run(LOAD, saved) == "False"


@pytest.mark.sweep
@pytest.mark.parametrize("settings", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["same", "narrower"])
def test_a_saved_executable_loads_with_an_empty_cache(saved, tmp_path, settings):
    assert run(LOAD, saved, JSPARSE_CACHE_DIR=tmp_path, **settings) == "True"


@pytest.mark.sweep
def test_an_executable_of_other_kernels_is_refused(saved, later_version, tmp_path):
    script = f"""{later_version}{READ}
import pytest
f(a, x)  # Kernels of the same names are now loaded.
with pytest.raises(jax.errors.JaxRuntimeError, match="jsparse_"):
    jax.block_until_ready(deserialize_and_load(*saved)(a, x))
with pytest.raises(ValueError, match="another version of jsparse's kernels"):
    js.load_kernels(saved[0])
"""
    run(script, saved, JSPARSE_CACHE_DIR=tmp_path / "cache")


@pytest.mark.sweep
def test_the_persistent_cache_serves_only_the_same_kernels(later_version, tmp_path):
    def programs(prelude="", **environment):
        run(
            f"{prelude}{PROGRAM}\nassert (f(a, x)[0] == 2 * x).all()",
            JAX_COMPILATION_CACHE_DIR=tmp_path / "jax",
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0,
            JSPARSE_CACHE_DIR=tmp_path / "cache",
            **environment,
        )
        return len(list((tmp_path / "jax").glob("jit_f-*cache")))

    assert [programs(), programs(), programs(later_version)] == [1, 1, 2]
    programs(NUMBA_CPU_NAME="generic")


@pytest.mark.sweep
def test_kernels_that_change_under_a_running_process_are_not_used(later_version, tmp_path):
    script = f"""{later_version}{PROGRAM}
import pytest
with open(js.backends.cpu.__path__[0] + "/kernels/contract.py", "a") as source:
    source.write("# An upgrade.")
with pytest.warns(RuntimeWarning, match="Restart Python"):
    assert (f(a, x)[0] == 2 * x).all()
"""
    run(script, JSPARSE_CACHE_DIR=tmp_path / "cache")


def test_load_kernels_takes_the_bytes():
    saved = serialize(jax.jit(lambda x: x + 1).lower(1.0).compile())
    js.load_kernels(saved[0])
    with pytest.raises(TypeError, match=r"serialize\(compiled\)\[0\]"):
        js.load_kernels(saved)

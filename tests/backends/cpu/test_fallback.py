"""Where kernels cannot be had, "auto" warns once and uses jax.lax, and "native" raises."""

import importlib.metadata
from pathlib import Path

import jax
import pytest

import jsparse as js
from tests.backends.cpu.processes import PRODUCT, finish, run, start

WITHOUT_KERNELS = f"""
import warnings
warnings.simplefilter("always")
{PRODUCT}
assert (jax.jit(lambda a, x: a.T @ x)(a, x) == x).all()
try:
    jax.jit(lambda x: js.asarray(x, capacity=2))(jax.numpy.ones(3)).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error)
try:
    with js.kernels("native"):
        a @ jax.numpy.asarray(x)
except RuntimeError as error:
    print("native:", error)
"""
BROKEN_LLVM = """
import sys
class Broken:
    def find_spec(self, name, *_):
        if name == "llvmlite.binding":
            raise OSError("no libllvmlite")
sys.meta_path.insert(0, Broken())
"""
sweep = pytest.mark.sweep


def assert_falls_back(prelude, cause, **environment):
    output, errors = finish(start(prelude + WITHOUT_KERNELS, **environment))
    assert errors.count("cannot compile its CPU kernels") == 1
    assert "3 entries do not fit capacity=2" in output
    assert cause in errors and cause in output.split("native:")[1]


def in_folder(folder):
    return f"import os, sys; sys.path.insert(0, os.getcwd()); os.chdir({str(folder)!r})\n"


@pytest.mark.parametrize(
    "setting",
    [
        "NUMBA_DISABLE_JIT=1",
        pytest.param("NUMBA_OPT=0", marks=sweep),
        pytest.param("NUMBA_DEBUGINFO=1", marks=sweep),
        pytest.param("NUMBA_ENABLE_PROFILING=1", marks=sweep),
    ],
)
def test_a_setting_of_numba(setting, tmp_path):
    assert_falls_back("", setting, JSPARSE_CACHE_DIR=tmp_path, **dict([setting.split("=")]))


@sweep
def test_a_settings_file_of_numba(tmp_path):
    pytest.importorskip("yaml")
    (tmp_path / ".numba_config.yaml").write_text("disable_jit: 1")
    assert_falls_back(in_folder(tmp_path), "cannot be compiled", JSPARSE_CACHE_DIR=tmp_path)


@sweep
def test_a_cpu_name_that_llvm_does_not_know(tmp_path):
    assert run(PRODUCT, JSPARSE_CACHE_DIR=tmp_path, NUMBA_CPU_NAME="host") == "True"


def test_a_broken_llvmlite():
    assert_falls_back(BROKEN_LLVM, "no libllvmlite")


def test_a_jaxlib_with_another_ffi(tmp_path):
    header = tmp_path / "xla/ffi/api/c_api.h"
    header.parent.mkdir(parents=True)
    text = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    header.write_text(text.replace("XLA_FFI_API_MAJOR 0", "XLA_FFI_API_MAJOR 1"))
    prelude = f"""
import jax
jax.ffi.include_dir = lambda: {str(tmp_path)!r}
jax.ffi.register_ffi_target = lambda *_, **__: exit("A handler was registered.")
"""
    assert_falls_back(prelude, "XLA_FFI_API_MAJOR is 1")


def test_other_errors_are_not_taken_for_a_failure_to_compile(monkeypatch):
    def launch(*_, **__):
        raise ImportError("not the compiler's")

    monkeypatch.setattr(js.backends.cpu.runtime, "launch", launch)
    monkeypatch.setattr(js.primitives.operation, "is_cpu", lambda platform: True)
    with js.kernels("portable"):
        a = js.eye(5003)
    with js.kernels("auto"), pytest.raises(ImportError, match="not the compiler's"):
        jax.jit(js.matmul)(a, jax.numpy.ones((5003, 3)))


@sweep
def test_the_cache_is_keyed_by_numbas_version_and_settings(tmp_path):
    def compiles(prelude="", **environment):
        return run(prelude + PRODUCT, JSPARSE_CACHE_DIR=tmp_path / "cache", **environment) == "True"

    assert compiles()
    assert not compiles(NUMBA_NUM_THREADS=1, NUMBA_CACHE_DIR=tmp_path)
    assert compiles(NUMBA_LOOP_VECTORIZE=0)
    assert not compiles(NUMBA_LOOP_VECTORIZE=0)
    (tmp_path / ".numba_config.yaml").write_text("loop_vectorize: 0")
    assert compiles(in_folder(tmp_path))
    later = f"{importlib.metadata.version('numba')}.1"
    (tmp_path / f"numba-{later}.dist-info").mkdir()
    (tmp_path / f"numba-{later}.dist-info/METADATA").write_text(f"Name: numba\nVersion: {later}\n")
    assert compiles(f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n")

"""Kernels stay inside their buffers, on any CPU and at any size."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.backends.cpu.processes import ROOT, run


def every_kernel():
    found = set()
    for path in (ROOT / "jsparse/backends/cpu/kernels").glob("*.py"):
        names = re.findall(r"^def ([a-z]+)\w*\([^)]*\) -> Body", path.read_text(), re.MULTILINE)
        found |= {f"{path.stem}_{name}" for name in names}
    return found


def test_arbitrary_indices_with_bounds_checking():
    assert (
        set(run("tests.backends.cpu.workloads", "garbage", NUMBA_BOUNDSCHECK=1).split())
        == every_kernel()
    )


def test_bounds_checking_notices_a_stray_index():
    script = """
import sys, jax, numpy as np
from jsparse.backends.cpu import runtime
sys.unraisablehook = lambda report: print(report.exc_type.__name__)
index = np.zeros(4, "i4")
kernel = runtime.Kernel("search.lower_bound", n_keys=1)
runtime.launch(kernel, [index[:1], index, index, index], [index])
"""
    assert run(script, NUMBA_BOUNDSCHECK=1) == "IndexError"


def test_kernels_agree_with_lax_in_many_parts():
    assert set(run("tests.backends.cpu.workloads", "agree").split()) == every_kernel()


@pytest.mark.sweep
@pytest.mark.parametrize(
    "settings",
    [
        {"NUMBA_CPU_NAME": "generic"},
        {"JAX_ENABLE_X64": 1},
        {"NUMBA_CPU_NAME": "generic", "JAX_ENABLE_X64": 1},
    ],
    ids=["generic", "float64", "generic-float64"],
)
def test_kernels_agree_with_lax_for_other_machines_and_dtypes(settings):
    assert set(run("tests.backends.cpu.workloads", "agree", **settings).split()) == every_kernel()


@pytest.mark.sweep
def test_arbitrary_indices_without_bounds_checking():
    assert set(run("tests.backends.cpu.workloads", "garbage").split()) == every_kernel()


@pytest.mark.sweep
@pytest.mark.parametrize("x64", [False, True])
def test_offsets_past_32_bits(x64, lowering):
    """The operand has over 2**31 elements, but only the pages that are touched take memory."""
    rows, width = 2**23 + 3, 256
    storage = np.zeros(rows * width + 16, "f4")
    x = storage[-storage.ctypes.data % 64 // 4 :][: rows * width].reshape(rows, width)
    x[[2**21 + 1, -1]] = np.arange(2 * width).reshape(2, width)
    with jax.enable_x64(x64):
        a = js.from_coords(([0, 1], [2**21 + 1, rows - 1]), np.float32(2), (2, rows))
        big = jax.device_put(x)
        np.testing.assert_array_equal(a @ big, 2 * x[[2**21 + 1, -1]])
        sampled = jax.jit(lambda a, x: js.sddmm(a, jnp.ones((2, width), "f4"), x.T))(a, big)
        np.testing.assert_array_equal(sampled.values, 2 * x[[2**21 + 1, -1]].sum(1))
        np.testing.assert_array_equal(js.matmul(a, big, reduce="max"), 2 * x[[2**21 + 1, -1]])

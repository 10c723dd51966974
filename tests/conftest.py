import itertools
import os
from pathlib import Path

import jax
import pytest

import jsparse as js
from jsparse.core.settings import accelerator_setting

MAPS, MOST_MAPS = Path("/proc/self/maps"), 25_000
_finished = itertools.count()

# On a GPU, workers share the memory, and dense float32 products would keep only ten bits.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ON_CPU = jax.default_backend() == "cpu"
if not ON_CPU:
    jax.config.update("jax_default_matmul_precision", "float32")


def pytest_runtest_logfinish():
    """Each compiled program takes some of Linux's 65,530 memory maps, and XLA dies without them."""
    if next(_finished) % 5 == 0 and MAPS.exists() and MAPS.read_bytes().count(b"\n") > MOST_MAPS:
        jax.clear_caches()


def pytest_addoption(parser):
    parser.addoption(
        "--accelerator",
        action="store_true",
        help="make the CPU take the paths that a GPU would: no host views, no CPU-only lowering",
    )


@pytest.fixture(autouse=True)
def _platform(request):
    as_accelerator = request.config.getoption("accelerator")
    if (as_accelerator or not ON_CPU) and request.node.get_closest_marker("cpu_only"):
        pytest.skip("only the CPU does this")
    with accelerator_setting(as_accelerator):
        yield


@pytest.fixture
def accelerator():
    """Runs the test on the paths that a GPU would take."""
    with accelerator_setting(True):
        yield


@pytest.fixture(params=["portable", "native"])
def lowering(request):
    """Runs the test once on each lowering."""
    with js.kernels(request.param):
        yield request.param

import jax
import pytest


@pytest.fixture(autouse=True, scope="package")
def _needs_the_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("these are tests of the CPU's kernels: run them with JAX_PLATFORMS=cpu")

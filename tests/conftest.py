import pytest

import jsparse as js
from jsparse.primitives.settings import accelerator_setting


def pytest_addoption(parser):
    parser.addoption(
        "--accelerator",
        action="store_true",
        help="make the CPU take the paths that a GPU would: no host views, no CPU-only lowering",
    )


@pytest.fixture(autouse=True)
def _platform(request):
    with accelerator_setting(request.config.getoption("accelerator")):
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

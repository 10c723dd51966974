import pytest

import jsparse as js


@pytest.fixture(params=["portable", "native"])
def lowering(request):
    """Runs the test once on each lowering."""
    with js.kernels(request.param):
        yield request.param

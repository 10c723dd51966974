import pytest


@pytest.fixture
def cpu(request):
    """Skips a test of what the default method does by factoring."""
    if request.config.getoption("accelerator"):
        pytest.skip("an accelerator does not factor")

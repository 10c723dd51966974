"""The examples of `solve` and of many devices learn."""

import data_parallel
import poisson
import pytest

from tests.devices.launch import run_together


def test_poisson():
    before, after = poisson.main(side=8, steps=80)
    assert after < before / 5


def test_data_parallel():
    first, last = data_parallel.main(graphs=16, steps=60)
    assert last < first / 10


@pytest.mark.sweep
def test_four_devices_learn_what_one_does():
    (output,) = run_together(["-m", "examples.data_parallel"], devices=4)
    assert "4 device(s)" in output
    assert float(output.split()[-1]) == pytest.approx(data_parallel.main()[1], abs=1e-3)

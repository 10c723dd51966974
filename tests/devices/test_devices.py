import socket

import pytest

from tests.devices.launch import run_together


@pytest.mark.parametrize("marks", ["not sweep", pytest.param("sweep", marks=pytest.mark.sweep)])
def test_four_devices(marks):
    command = ["-m", "pytest", "-q", "-m", marks, "tests/devices/on_four_devices.py"]
    assert " passed" in run_together(command, devices=4)[0]


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    commands = [["-m", "tests.devices.on_two_processes", port, rank] for rank in range(2)]
    for rank, output in enumerate(run_together(*commands, devices=2)):
        assert f"process {rank} agrees" in output

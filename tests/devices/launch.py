"""JAX fixes its devices when it starts, so programs for several run in processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEADLINE = 900  # A program that hangs fails after this many seconds.


def run_together(*commands, devices):
    """Runs Python once for each list of arguments, all at once, and checks that all succeed."""
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    running = [
        subprocess.Popen([sys.executable, *map(str, command)], cwd=ROOT, env=env, **options)
        for command in commands
    ]
    try:
        outputs = [process.communicate(timeout=DEADLINE)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert not any(process.returncode for process in running), "\n".join(outputs)
    return outputs

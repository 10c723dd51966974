"""Running a script in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]

PRODUCT = """
import sys
import jax, numpy as np, jsparse as js
with js.kernels("portable"):
    a = js.eye(100_000)
x = np.arange(800_000, dtype="f4").reshape(-1, 8)
assert (a @ x == x).all()
print("numba" in sys.modules)
"""


def start(script, *arguments, **environment):
    """`script` is code, or a module under `tests.backends.cpu`."""
    source = ["-m", script] if script.startswith("tests.") else ["-c", script]
    variables = (
        os.environ | {"JSPARSE_KERNELS": "auto"} | {k: str(v) for k, v in environment.items()}
    )
    return subprocess.Popen(
        [sys.executable, *source, *arguments],
        cwd=ROOT,
        env=variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=900):
    """Its output and its errors, once it has ended well."""
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, output[-3000:] + errors[-3000:]
    return output.strip(), errors


def run(script, *arguments, **environment):
    return finish(start(script, *arguments, **environment))[0]

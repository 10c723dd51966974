"""What it costs the product kernels to check every coordinate: `python -m benchmarks.guards`.

The kernels are compiled a second time, in a process and a cache of their own, without the check.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

import jsparse as js


def remove_checks() -> None:
    from llvmlite import ir

    from jsparse.backends.cpu.intrinsics import lanes

    lanes._reaching = lambda context, builder, count, *_: ir.IntType(count)(0)


def microseconds() -> dict[str, float]:
    a = js.asarray(sp.random_array((5000, 2000), density=0.03, dtype="float32", rng=0), "csr")
    cases: dict[str, tuple[Any, int]] = {
        "SpMV": (lambda a, u, x: a @ x, 1),
        "SpMM, width 8": (lambda a, u, x: a @ x, 8),
        "SpMM, width 64": (lambda a, u, x: a @ x, 64),
        "SDDMM, width 64": (lambda a, u, x: js.sddmm(a, u, x.T).values, 64),
    }

    def least(f: Any, width: int) -> float:
        f, operands = jax.jit(f), jax.device_put([np.ones((n, width), "f4") for n in a.shape])
        return min(
            timeit.repeat(lambda: f(a, *operands).block_until_ready(), number=1, repeat=2000)
        )

    return {name: 1e6 * least(*case) for name, case in cases.items()}


def main() -> None:
    if sys.argv[1:] == ["unchecked"]:
        remove_checks()
        print(json.dumps(microseconds()))
        return
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.guards", "unchecked"]
        output = subprocess.check_output(command, env=os.environ | {"JSPARSE_CACHE_DIR": cache})
    unchecked = json.loads(output)
    for name, checked in microseconds().items():
        print(f"{name}: {checked:.0f} µs, {checked / unchecked[name] - 1:+.0%} over unchecked")


if __name__ == "__main__":
    main()

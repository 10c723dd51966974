"""numba kernels for the primitives, and the one bridge to XLA's FFI.

Importing this package imports neither numba nor LLVM. `kernels/`, `intrinsics/` and `runtime`
do, and are imported only to compile a kernel that the disk cache lacks. `failure_code`
imports llvmlite, and is imported for the first traced check.
"""

import numpy as np

from jsparse.cpu.bridge import launch
from jsparse.cpu.compiler import Kernel, KernelError, require_llvm
from jsparse.cpu.failure import can_fail, fail
from jsparse.cpu.machine import Site, caching, lane_count, segment_tile, tiling, whole_vectors
from jsparse.cpu.saved import load_kernels
from jsparse.cpu.shutdown import wait_at_exit

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

wait_at_exit()

__all__ = [
    "FLOATS",
    "Kernel",
    "KernelError",
    "Site",
    "caching",
    "can_fail",
    "fail",
    "lane_count",
    "launch",
    "load_kernels",
    "require_llvm",
    "segment_tile",
    "tiling",
    "whole_vectors",
]

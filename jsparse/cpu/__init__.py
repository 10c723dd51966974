"""numba kernels for the primitives, and the one bridge to XLA's FFI.

Importing this package imports neither numba nor LLVM. `kernels/`, `intrinsics/` and `runtime`
do, and are imported only to compile a kernel that the disk cache lacks.
"""

import numpy as np

from jsparse.cpu.bridge import launch
from jsparse.cpu.compiler import Kernel
from jsparse.cpu.failure import fail
from jsparse.cpu.machine import Site, caching, lane_count, segment_tile, tiling, whole_vectors

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

__all__ = [
    "FLOATS",
    "Kernel",
    "Site",
    "caching",
    "fail",
    "lane_count",
    "launch",
    "segment_tile",
    "tiling",
    "whole_vectors",
]

"""Compiling and caching kernels, and the one bridge to XLA's FFI."""

import numpy as np

from jsparse.backends.cpu.runtime.bridge import launch
from jsparse.backends.cpu.runtime.compiler import Kernel, KernelError, require_llvm
from jsparse.backends.cpu.runtime.failure import can_fail, fail
from jsparse.backends.cpu.runtime.machine import (
    caching,
    lane_count,
    parts_for,
    segment_tile,
    threads_for,
    tiling,
    whole_vectors,
)
from jsparse.backends.cpu.runtime.saved import load_kernels
from jsparse.backends.cpu.runtime.shutdown import wait_at_exit

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))

wait_at_exit()

__all__ = [
    "FLOATS",
    "Kernel",
    "KernelError",
    "caching",
    "can_fail",
    "fail",
    "lane_count",
    "launch",
    "load_kernels",
    "parts_for",
    "require_llvm",
    "segment_tile",
    "threads_for",
    "tiling",
    "whole_vectors",
]

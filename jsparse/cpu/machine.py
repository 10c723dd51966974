"""What kernels are compiled for, and how a call is divided among its cores."""

import functools
import os
from typing import NamedTuple

# Steps that are worth a task of their own: about ten microseconds.
GRAIN = 16384
PARTS_PER_THREAD = 8


@functools.cache
def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def processor() -> tuple[str, str]:
    """LLVM's name and features of the CPU to compile for. `NUMBA_CPU_NAME` overrides the host's."""
    import llvmlite.binding as llvm

    if name := os.environ.get("NUMBA_CPU_NAME"):
        return name, os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every system.
        return llvm.get_host_cpu_name(), ""


def vector_registers() -> tuple[int, int]:
    """The bytes of a vector register, and how many registers a kernel may keep its sums in."""
    features = processor()[1].split(",")
    return (64, 16) if "+avx512f" in features else (32, 8) if "+avx" in features else (16, 8)


class Site(NamedTuple):
    """Where an operation runs, and on how many batch members at once."""

    on_cpu: bool = True
    members: int = 1

    def parts(self, steps: int) -> int:
        """Parts for each member, enough to even out the load between threads."""
        wanted = -(-PARTS_PER_THREAD * cores() // max(self.members, 1)) if cores() > 1 else 1
        return max(min(wanted, steps // GRAIN), 1) if steps >= 4 * GRAIN else 1

    def threads(self, steps: int) -> int:
        """Parts for each member when each has a cost of its own: one for each thread at most."""
        return min(self.parts(steps), -(-cores() // max(self.members, 1)))

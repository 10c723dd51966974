"""What kernels are compiled for, and how a call is divided among its cores."""

import functools
import os
from typing import Any

import numpy as np

from jsparse.primitives.site import Site

# Steps that are worth a task of their own: about ten microseconds.
GRAIN = 16384
PARTS_PER_THREAD = 8

NEAR, FAR = 1 << 20, 4 << 20  # Bytes that a core's own cache holds, and that are worth prefetching.
NEAREST = 24 << 10  # Bytes of the first-level cache that a kernel may count on.
IN_FLIGHT = 12 << 10  # Bytes that are prefetched and not yet used.
VISIT = 64  # Keys that a sweep looks at together, and about as many as it takes from a segment.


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


def _vector_registers(dtype: Any) -> tuple[int, int]:
    """The lanes of a vector register, and how many registers there are."""
    features = processor()[1].split(",")
    size, count = (
        (64, 32) if "+avx512f" in features else (32, 16) if "+avx" in features else (16, 16)
    )
    return size // np.dtype(dtype).itemsize, count


def lane_count(dtype: Any) -> int:
    """How many numbers a vector register holds."""
    return _vector_registers(dtype)[0]


def whole_vectors(width: int, dtype: Any) -> int:
    """The next width whose rows are made of aligned vectors."""
    vector = min(lane_count(dtype), 1 << (width - 1).bit_length())
    return -(-width // vector) * vector


def tiling(
    width: int, dtype: Any, *, copies: int = 1, rows: int | None = None
) -> tuple[dict[str, Any], int]:
    """A kernel's options for rows of this width, and into how many tiles a row is cut.

    Args:
        width: The elements of a row.
        dtype: Theirs.
        copies: How many tiles the kernel keeps in registers.
        rows: For a product of blocks, their rows; a tile's `height` divides them.
    """
    lanes, registers = _vector_registers(dtype)
    lanes, most = min(lanes, 1 << (width.bit_length() - 1)), registers // 2 // copies
    options: dict[str, Any] = {"dtype": np.dtype(dtype).name, "lanes": lanes}
    if rows is not None:
        tallest = 8 if width <= 2 * lanes and registers > 16 else 6
        options["height"] = height = next(n for n in range(tallest, 0, -1) if rows % n == 0)
        most = max(min(most, 5 * registers // 8 // height), 1)
    tiles = -(-width // (lanes * most))
    return options | {"count": -(-width // (tiles * lanes))}, tiles


def entries_ahead(dtype: str, lanes: int, count: int) -> int:
    """How many entries lie between asking for a tile and using it: enough to keep memory busy."""
    return min(IN_FLIGHT // (np.dtype(dtype).itemsize * lanes * count), 128)


def segment_tile(mean_length: float, dtype: Any) -> dict[str, Any]:
    """A kernel's options for a tile that most segments of scalars fit, so that few loop."""
    width = 8 if mean_length <= 4 else 16 if mean_length <= 12 else 32 if mean_length <= 32 else 64
    return tiling(min(width, 4 * _vector_registers(dtype)[0]), dtype)[0]


def caching(rows: int, row_bytes: int, uses: float, sharers: int) -> tuple[str, int]:
    """How a kernel keeps a table's rows at hand, and how many of them a sweep's band has.

    Each row is used `uses` times, by `sharers` segments that could be swept (or 0). Sweeps pay if a
    band that gives each segment a few dozen entries fits the cache, and the table does not.
    Prefetching pays only if many uses are a row's first.
    """
    if row_bytes >= 256 and rows * row_bytes > NEAR and 0 < uses <= sharers:
        band = int(0.7 * VISIT * sharers / uses)
        if band * row_bytes <= NEAR / 4:
            return "sweep", band
    far = rows * row_bytes > (FAR if row_bytes >= 128 else 4 * FAR) and uses < 32
    return "prefetch" if far else "none", rows


def parts_for(site: Site, steps: int) -> int:
    """Parts for each member, enough to even out the load between threads."""
    wanted = -(-PARTS_PER_THREAD * cores() // max(site.members, 1)) if cores() > 1 else 1
    return max(min(wanted, steps // GRAIN), 1) if steps >= 4 * GRAIN else 1


def threads_for(site: Site, steps: int) -> int:
    """Parts for each member when each has a cost of its own: one for each thread at most."""
    return min(parts_for(site, steps), -(-cores() // max(site.members, 1)))

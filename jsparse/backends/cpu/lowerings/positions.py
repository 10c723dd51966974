"""Kernels on indices alone: segment ids, prefix sums and binary search."""

from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import lowers
from jsparse.core.arrays import Array
from jsparse.primitives.operation import Results
from jsparse.primitives.positions import expand_op, prefix_sums_op, segment_count
from jsparse.primitives.search import search_op
from jsparse.primitives.site import Site


def _expand_work(positions: Any, *, slots: int, loose: bool) -> int:
    return slots if segment_count(positions, loose) > 1 else 0


@lowers(expand_op, work=_expand_work)
def _expand(site: Site, positions: Array, *, slots: int, loose: bool) -> Results:
    return runtime.launch(
        runtime.Kernel("positions.expand", loose=loose, lanes=runtime.lane_count(np.int32)),
        [positions],
        [jax.ShapeDtypeStruct((slots,), np.int32)],
        parts=1 if loose else runtime.parts_for(site, slots),
    )


def _prefix_sums_work(counts: Any, *, dtype: np.dtype) -> int:
    return counts.size if dtype.itemsize == 4 and counts.dtype in (bool, dtype) else 0


@lowers(prefix_sums_op, work=_prefix_sums_work)
def _prefix_sums(site: Site, counts: Array, *, dtype: np.dtype) -> Results:
    kernel = runtime.Kernel("positions.add_up", dtype="uint8" if counts.dtype == bool else "int32")
    return runtime.launch(kernel, [counts], [jax.ShapeDtypeStruct((len(counts) + 1,), dtype)])


@lowers(search_op, work=lambda begin, *_: 8 * begin.size)
def _search(site: Site, begin: Array, end: Array, *rest: Array) -> Results:
    kernel = runtime.Kernel("search.lower_bound", n_keys=len(rest) // 2)
    return runtime.launch(
        kernel, [begin, end, *rest], [begin], parts=runtime.parts_for(site, 8 * len(begin))
    )

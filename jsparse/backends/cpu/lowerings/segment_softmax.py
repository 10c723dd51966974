"""Kernels for the softmax, sums and maxima of segments."""

import math
from typing import Any

import jax

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import lowers
from jsparse.core.arrays import Array
from jsparse.primitives.operation import Results
from jsparse.primitives.segment_softmax import SPREAD_OPS, largest_op
from jsparse.primitives.site import Site


def _work(positions: Any, values: Any, *_: Any, **__: Any) -> int:
    return values.size if positions.size and values.dtype in runtime.FLOATS else 0


@lowers(*SPREAD_OPS, work=_work)
def _spread(
    site: Site, positions: Array, values: Array, *change: Array, loose: bool, mode: str
) -> Results:
    width = math.prod(values.shape[1:])
    (tile, tiles), name = runtime.tiling(width, values.dtype), "softmax.spread_rows"
    if width == 1:
        tile = {"dtype": tile["dtype"], "lanes": runtime.lane_count(values.dtype)}
        name = "softmax.spread"
    return runtime.launch(
        runtime.Kernel(name, **tile, step=1 + loose, mode=mode),
        [positions, values, *change],
        [values],
        parts=runtime.parts_for(site, values.size + len(positions)),
        phases=1 + loose,
        sizes=[width, tiles],
    )


@lowers(largest_op, work=_work)
def _largest(site: Site, positions: Array, values: Array) -> Results:
    kernel = runtime.Kernel(
        "spmv.maxima", dtype=values.dtype.name, lanes=runtime.lane_count(values.dtype)
    )
    result = jax.ShapeDtypeStruct((len(positions) - 1,), values.dtype)
    parts = runtime.parts_for(site, len(values) + len(positions))
    return runtime.launch(kernel, [positions, values], [result], parts=parts)

"""Kernels for max and min aggregation and their derivatives."""

from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import largest_if_float, lowers
from jsparse.core.arrays import Array
from jsparse.primitives.operation import Results
from jsparse.primitives.segment_argmax import (
    DENSE,
    KERNELS,
    Combine,
    is_long,
    picked_op,
    winners_op,
)
from jsparse.primitives.site import Site


def _winners_work(positions: Any, columns: Any, values: Any, x: Any, **_: Any) -> int:
    suits = values.dtype == x.dtype and x.dtype in runtime.FLOATS and x.size
    return columns.size * x.shape[1] if suits else 0


@lowers(winners_op, work=_winners_work)
def _winners(site: Site, *operands: Array, combine: Combine, mode: str) -> Results:
    positions, columns, _, x = operands
    width = x.shape[1]
    tile, tiles = runtime.tiling(width, x.dtype, copies=2)
    kernel = runtime.Kernel(
        "argmax.search",
        **tile,
        combine=KERNELS[combine],
        maximum=mode == "max",
        far=runtime.caching(len(x), width * x.dtype.itemsize, len(columns) / len(x), 0)[0]
        != "none",
    )
    results = [jax.ShapeDtypeStruct((len(positions) - 1, width), t) for t in (x.dtype, np.int32)]
    parts = runtime.parts_for(site, (len(columns) + len(positions)) * (1 + width // 8))
    return runtime.launch(kernel, operands, results, parts=parts, sizes=[width, tiles])


def _picked_work(*operands: Any, x_rows: int, roles: tuple[int, ...]) -> int:
    slots = operands[1]
    return largest_if_float(*operands) if slots.size and not is_long(slots, x_rows, roles) else 0


@lowers(picked_op, work=_picked_work)
def _picked(site: Site, *operands: Array, x_rows: int, roles: tuple[int, ...]) -> Results:
    slots, (first, second, out) = operands[1], roles
    tile, tiles = runtime.tiling(slots.shape[1], operands[-1].dtype, copies=2)
    parts = runtime.parts_for(site, slots.size)
    if out == DENSE:  # Every stripe would go through all the winners of a long segment.
        parts = runtime.threads_for(site, slots.size) if 2 * len(operands[2]) < slots.size else 1
    return runtime.launch(
        runtime.Kernel("argmax.picked", **tile, first=first, second=second),
        operands,
        picked_op.results(*operands, x_rows=x_rows, roles=roles),
        parts=parts,
        phases=1 + (out != DENSE),
        sizes=[slots.shape[1], x_rows, tiles],
    )

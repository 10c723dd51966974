"""The product of an n:m matrix with a dense one. Its regular rows need no search for a band."""

from typing import Any

from jsparse.backends.cpu.intrinsics.scalars import clamp, share
from jsparse.backends.cpu.intrinsics.tiles import filler, load, prefetch, store
from jsparse.backends.cpu.intrinsics.views import give_up, place, scratch, size, starting, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body
from jsparse.backends.cpu.kernels.marks import reaches
from jsparse.backends.cpu.runtime.machine import NEAREST

WIDTH, TILES, EXACT = range(3)  # The run-time sizes.


def multiply(dtype: str, lanes: int, count: int, n: int, m: int) -> Body:
    """`out[row] = sum of weights[e] * x[m * the group of e in its row + places[e]]`.

    One band of `x` at a time is copied to where the nearest cache holds it for a part's rows.
    """
    buffers, full = unpacker(INDEX, INDEX, dtype, dtype, dtype), filler(dtype, lanes, count)
    pitch, line = lanes * count, filler(INDEX, 16, 4)
    groups_per_band = max(NEAREST // (m * pitch * (4 if dtype == "float32" else 8)), 1)
    new_band = scratch(dtype, groups_per_band * m * pitch)

    def kernel(task: Any) -> None:
        _, places, weights, x, out = buffers(task)
        _, part, parts = place(task)
        width, tiles, band = size(task, WIDTH), size(task, TILES), new_band()
        groups = len(x) // width // m
        top, bottom = share(len(out) // width, part, parts)
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            checks = tile == 0 and size(task, EXACT) != 0
            for first in range(0, groups, groups_per_band):
                held = clamp(groups - first, 0, groups_per_band)
                for k in range(held * m):
                    row = load(full(0), x, (first * m + k) * width + offset, stop - offset)
                    store(band, k * pitch, pitch, row)
                for i in range(top, bottom):
                    e = (i * groups + first) * n
                    prefetch(line(0), places, e + groups * n)
                    prefetch(line(0), weights, e + groups * n)
                    if checks and reaches(places, e, e + held * n, m):
                        give_up(task)
                    sums = full(0)
                    for group in range(held):
                        rows = starting(band, group * m * pitch)

                        def term(e: int) -> Any:
                            at = (
                                places[e] & (m - 1)
                                if m & (m - 1) == 0
                                else clamp(places[e], 0, m - 1)
                            )
                            return full(weights[e]) * load(sums, rows, at * pitch, pitch)

                        partial = term(e)
                        for k in range(1, n):
                            partial += term(e + k)
                        sums, e = sums + partial, e + n
                    if first:
                        sums += load(sums, out, i * width + offset, stop - offset)
                    store(out, i * width + offset, stop - offset, sums)

    return kernel

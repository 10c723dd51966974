"""Sums of products of small dense blocks, several rows of the result in registers at once."""

from typing import Any

from jsparse.backends.cpu.intrinsics.scalars import clamp, share, within
from jsparse.backends.cpu.intrinsics.tiles import add_outer, filler, load, settle, store_rows
from jsparse.backends.cpu.intrinsics.views import give_up, place, size, starting, unpacker
from jsparse.backends.cpu.kernels import INDEX, STRETCH, Body
from jsparse.backends.cpu.kernels.segments import check_ends, span

ROWS, INNER, WIDTH, TILES, ROW_STRIDE, INNER_STRIDE, EXACT, FROM_ZERO = range(8)  # Run-time sizes.


def multiply(dtype: str, lanes: int, count: int, height: int, step: int, long: bool) -> Body:
    """`out[segment] = sum over its slots e of a[left[e]] @ b[right[e]]`.

    The blocks of `a` may be transposed, as the strides say. `height` divides their rows. Only
    `long` sums are kept from drifting.
    """
    buffers = unpacker(INDEX, INDEX, INDEX, dtype, dtype, dtype)
    full = filler(dtype, lanes, count, height)

    def kernel(task: Any) -> None:
        positions, left, right, a, b, out = buffers(task)
        _, part, parts = place(task)
        rows, inner, width, tiles = (
            size(task, ROWS),
            size(task, INNER),
            size(task, WIDTH),
            size(task, TILES),
        )
        row_stride, inner_stride = size(task, ROW_STRIDE), size(task, INNER_STRIDE)
        a_blocks, b_blocks = len(a) // (rows * inner), len(b) // (inner * width)
        first, last, _, _ = span(positions, step, len(left), part, parts)
        check_ends(task, positions, step, len(left), size(task, FROM_ZERO))
        for tile in range(tiles):
            offset, stop = share(width, tile, tiles)
            for segment in range(first, last):
                begin = clamp(positions[step * segment], 0, len(left))
                end = clamp(positions[step * segment + 1], begin, len(left))
                for strip in range(rows // height):
                    sums, earlier, terms = full(0), full(0), 0
                    for e in range(begin, end):
                        if within(left[e], a_blocks) and within(right[e], b_blocks):
                            x = starting(a, left[e] * rows * inner + strip * height * row_stride)
                            y = starting(b, right[e] * inner * width + offset)
                            for k in range(inner):
                                sums = add_outer(
                                    sums,
                                    x,
                                    k * inner_stride,
                                    row_stride,
                                    load(sums, y, k * width, stop - offset),
                                )
                                terms += 1
                                if long and terms % STRETCH == 0:
                                    earlier, sums = settle(earlier, sums)
                        elif size(task, EXACT):
                            give_up(task)
                    if long:
                        sums += earlier
                    store_rows(
                        out,
                        (segment * rows + strip * height) * width + offset,
                        width,
                        stop - offset,
                        sums,
                    )

    return kernel

"""Kernels for sparse @ sparse."""

from collections.abc import Sequence

import jax
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import largest_if_float, lowers
from jsparse.core.arrays import Array
from jsparse.primitives.operation import Results
from jsparse.primitives.pairs import Rows
from jsparse.primitives.site import Site
from jsparse.primitives.spgemm import RIGHT, masked_op, pattern_op, product_op


@lowers(pattern_op)
@lowers(product_op, work=largest_if_float)
def _product(site: Site, *operands: Array, columns: int, capacity: int) -> Results:
    """Takes two patterns, and perhaps their values."""
    values = operands[4:]
    dtype = values[0].dtype if values else np.dtype(np.float32)
    parts, words, b = _parts(site, operands), columns // 32 + 1, Rows(*operands[2:4])
    # After the result's columns: `b` in words, and each part's bitmaps and list of words.
    shapes = [
        (capacity,),
        (len(b.positions),),
        (len(b.columns), 2),
        (parts, 2 * words + words // 32 + 64),
    ]
    results = [operands[0], *(jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes)]
    if values:
        results += [
            jax.ShapeDtypeStruct((capacity,), dtype),
            _doubles((parts, 32 * words + 16), dtype),
        ]
    kernel = runtime.Kernel("spgemm.multiply", dtype=dtype.name, valued=bool(values))
    positions, found, _, _, _, *rest = runtime.launch(
        kernel, operands, results, parts=parts, phases=3 + bool(capacity), sizes=[columns]
    )
    return [positions, found, *rest[:1]]


@lowers(masked_op, work=largest_if_float)
def _masked(site: Site, *operands: Array, columns: int, roles: tuple[int, ...]) -> Results:
    first, second, out = roles
    parts = 1 if out == RIGHT else _parts(site, operands)  # Any row may add to any of `b`'s.
    results = [
        jax.ShapeDtypeStruct(operands[2 * out + 1].shape, operands[-1].dtype),
        jax.ShapeDtypeStruct((parts, columns), np.int32),
        _doubles(operands[2 * out + 1].shape, operands[-1].dtype),
    ]
    kernel = runtime.Kernel(
        "spgemm.masked", dtype=operands[-1].dtype.name, first=first, second=second
    )
    return runtime.launch(kernel, operands, results, parts=parts, phases=3)[:1]


def _doubles(shape: tuple[int, ...], dtype: np.dtype) -> jax.ShapeDtypeStruct:
    """Room for float64 of this shape, in a buffer of `dtype`."""
    return jax.ShapeDtypeStruct((*shape, 8 // dtype.itemsize), dtype)


def _parts(site: Site, operands: Sequence[Array]) -> int:
    """Each part has a workspace of its own."""
    return runtime.threads_for(
        site, len(operands[1]) * (1 + 4 * len(operands[3]) // len(operands[2]))
    )

"""The product of an n:m matrix with dense rows, on the places in groups as they are stored."""

import math
from collections.abc import Sequence

import jax

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.contraction.rows import LONGEST, SHARERS
from jsparse.core.arrays import Array
from jsparse.primitives.contraction.spec import ENTRY, SEGMENT, Spec, Term
from jsparse.primitives.site import Site

LARGEST_GROUP = 32  # The kernel keeps the rows of one group at least on its stack.


def suits(spec: Spec) -> bool:
    """Whether each segment sums its values times the rows that their keys pick."""
    is_wide = math.prod(spec.out_shape[1:]) > 1 and spec.out.access == SEGMENT
    return (
        spec.groups is not None
        and spec.groups[1] <= LARGEST_GROUP
        and is_wide
        and spec.slots <= LONGEST * spec.out_shape[0]
        and sorted(spec.operands) == [Term(ENTRY), Term(0, spec.out.labels)]
    )


def contract(
    site: Site, spec: Spec, positions: Array, places: Array, operands: Sequence[Array]
) -> Array:
    """One member's result, for a spec that `suits`."""
    assert spec.groups is not None
    weights, x = operands if spec.operands[0].access == ENTRY else reversed(operands)
    width = math.prod(spec.out_shape[1:])
    tile, tiles = runtime.tiling(width, x.dtype, copies=4)
    return runtime.launch(
        runtime.Kernel("structured.multiply", **tile, n=spec.groups[0], m=spec.groups[1]),
        [positions, places, weights, x],
        [jax.ShapeDtypeStruct(spec.out_shape, x.dtype)],
        parts=min(
            runtime.parts_for(site, spec.slots * (1 + width // 16)),
            -(-spec.out_shape[0] // SHARERS),
        ),
        sizes=(width, tiles, spec.exact),
    )[0]

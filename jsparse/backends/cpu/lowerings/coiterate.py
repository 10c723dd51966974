"""The kernel that merges two sorted streams."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import lowers
from jsparse.core.arrays import Array, index_dtype
from jsparse.primitives.coiterate import coiterate_op, merge_values_op, merged_slots
from jsparse.primitives.operation import Results
from jsparse.primitives.site import Site


@lowers(coiterate_op, work=lambda *structure, union: merged_slots(structure, True))
def _coiterate(site: Site, *structure: Array, union: bool) -> Results:
    return _launch(site, structure, [], "slots", union)


def _merge_values_work(*operands: Any, operation: str) -> int:
    *structure, _, values = operands
    return (
        merged_slots(structure, True) if values.ndim == 1 and values.dtype in runtime.FLOATS else 0
    )


@lowers(merge_values_op, work=_merge_values_work)
def _merge_values(site: Site, *operands: Array, operation: str) -> Results:
    return _launch(site, operands[:-2], operands[-2:], operation, operation != "multiply")


def _launch(
    site: Site, structure: Sequence[Array], values: Sequence[Array], operation: str, union: bool
) -> Sequence[Array]:
    slots, n_keys = merged_slots(structure, union), len(structure) // 2 - 1
    index_dtype(slots)
    parts = runtime.threads_for(site, 4 * merged_slots(structure, True))
    index = jax.ShapeDtypeStruct((slots,), np.int32)
    cargo = [jax.ShapeDtypeStruct((slots,), values[0].dtype)] if values else [index, index]
    results = [structure[0], *[index] * n_keys, *cargo, jax.ShapeDtypeStruct((parts, 3), np.int32)]
    kernel = runtime.Kernel(
        "coiterate.merge",
        operation=operation,
        union=union,
        n_keys=n_keys,
        dtype=cargo[0].dtype.name,
    )
    return runtime.launch(kernel, [*structure, *values], results, parts=parts, phases=2)[:-1]

"""Kernels that find a broken pattern, mark a result, and stop a program."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.registry import lowers
from jsparse.core.arrays import Array
from jsparse.primitives import guard
from jsparse.primitives.marks import SHARES, any_outside_op, spoil_op
from jsparse.primitives.operation import Results
from jsparse.primitives.site import Site


def _any_outside_work(keys: Any, count: Any, *, size: int) -> int:
    return keys.size if keys.dtype == np.int32 and not isinstance(keys, np.ndarray) else 0


@lowers(any_outside_op, work=_any_outside_work)
def _any_outside(site: Site, keys: Array, count: Array, *, size: int) -> Results:
    parts = min(runtime.threads_for(site, len(keys) // 2), SHARES)
    kernel, found = runtime.Kernel("marks.any_outside"), jax.ShapeDtypeStruct((SHARES,), np.int32)
    return runtime.launch(kernel, [keys, count], [found], parts=parts, sizes=[size])


def _spoil_work(flag: Any, buffer: Any, *, is_index: bool) -> int:
    return buffer.size if buffer.dtype in ([np.int32] if is_index else runtime.FLOATS) else 0


@lowers(spoil_op, work=_spoil_work)
def _spoil(site: Site, flag: Array, buffer: Array, *, is_index: bool) -> Results:
    kernel = runtime.Kernel("marks.spoil", dtype=buffer.dtype.name)
    return runtime.launch(kernel, [flag, buffer], [buffer], in_place=True)


def _stop(message: str, flag: Array, numbers: Sequence[Array]) -> Array | None:
    return runtime.fail(message, flag, numbers) if runtime.can_fail() else None


guard.STOPS["cpu"] = _stop

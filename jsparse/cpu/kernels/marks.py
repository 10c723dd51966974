"""What a failed check does to a buffer."""

import math
from typing import Any

from jsparse.cpu.intrinsics.views import unpacker
from jsparse.cpu.kernels import INDEX, Body


def spoil(dtype: str) -> Body:
    """If the flag is set: in place, -1 as the first index, or NaN as every value."""
    buffers, is_index = unpacker("uint8", dtype, dtype), dtype == INDEX

    def kernel(task: Any) -> None:
        flag, _, buffer = buffers(task)
        if flag[0]:
            for k in range(1 if is_index else len(buffer)):
                buffer[k] = -1 if is_index else math.nan

    return kernel

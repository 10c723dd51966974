"""Binary search for tuples of keys."""

from typing import Any

from jsparse.cpu.intrinsics import choose, clamp, place, share, unpacker
from jsparse.cpu.kernels import INDEX, Body


def lower_bound(n_keys: int) -> Body:
    """For each query, the first slot of its window whose keys are not less than it."""
    buffers = unpacker(INDEX, INDEX, [INDEX] * n_keys, [INDEX] * n_keys, INDEX)

    def kernel(task: Any) -> None:
        begins, ends, queries, keys, found = buffers(task)
        _, part, parts = place(task)
        first, last = share(len(found), part, parts)
        for query in range(first, last):
            low = clamp(begins[query], 0, len(keys[0]))
            high = clamp(ends[query], low, len(keys[0]))
            while low < high:
                middle = (low + high) >> 1
                less, tied = False, True
                for k in range(n_keys):
                    less |= tied & (keys[k][middle] < queries[k][query])
                    tied &= keys[k][middle] == queries[k][query]
                low, high = choose(less, middle + 1, low), choose(less, high, middle)
            found[query] = low

    return kernel

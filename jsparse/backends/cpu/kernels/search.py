"""Binary search for tuples of keys."""

from typing import Any

from jsparse.backends.cpu.intrinsics.scalars import choose, clamp, share
from jsparse.backends.cpu.intrinsics.views import place, scratch, unpacker
from jsparse.backends.cpu.kernels import INDEX, Body

TOGETHER = 16  # Searches that take their steps in turn, so that their loads overlap.


def lower_bound(n_keys: int) -> Body:
    """For each query, the first slot of its window whose keys are not less than it."""
    buffers = unpacker(INDEX, INDEX, [INDEX] * n_keys, [INDEX] * n_keys, INDEX)
    new_lengths = scratch(INDEX, TOGETHER)

    def kernel(task: Any) -> None:
        begins, ends, queries, keys, found = buffers(task)
        _, part, parts = place(task)
        first, last = share(len(found), part, parts)
        lengths, slots = new_lengths(), len(keys[0])
        while first < last:
            n, longest = clamp(last - first, 0, TOGETHER), 0
            for j in range(n):
                found[first + j] = low = clamp(begins[first + j], 0, slots)
                lengths[j] = clamp(ends[first + j], low, slots) - low
                longest |= lengths[j]
            while longest:
                for j in range(n):
                    low, length = found[first + j], lengths[j]
                    probe, less, tied = clamp(low + (length >> 1), 0, slots - 1), False, length > 0
                    for k in range(n_keys):
                        less |= tied & (keys[k][probe] < queries[k][first + j])
                        tied &= keys[k][probe] == queries[k][first + j]
                    found[first + j], lengths[j] = (
                        choose(less, probe + 1, low),
                        (length - less) >> 1,
                    )
                longest >>= 1
            first += n

    return kernel

"""Coordinates under one shape as coordinates under another, with no flat index to overflow.

Coordinates are the digits of their row-major offset. They change radix by long multiplication,
one machine word at a time.
"""

import math
from collections.abc import Sequence

import numpy as np

from jsparse.core.arrays import (
    INT32_MAX,
    Array,
    cast,
    has_x64,
    index_dtype,
    on_host,
    ravel,
    unravel,
)


def change_radix(coords: Sequence[Array], old: Sequence[int], new: Sequence[int]) -> list[Array]:
    """`np.unravel_index(np.ravel_multi_index(coords, old), new)`, for sizes that are not 0."""
    if math.prod(old) <= INT32_MAX:
        return unravel(ravel(coords, old), new)
    word = np.uint64 if on_host(*coords) or has_x64() else np.uint32
    digits = [cast(coords[0], word) * word(0)] * len(new)
    for coordinate, factor in zip(coords, old):
        carry = cast(coordinate, word)
        for k in reversed(range(len(new))):
            carry, digits[k] = _multiply_add(digits[k], factor, carry, new[k])
    return [cast(digit, index_dtype(size)) for digit, size in zip(digits, new)]


def _multiply_add(digit: Array, factor: int, carry: Array, size: int) -> tuple[Array, Array]:
    """`divmod(digit * factor + carry, size)`, where `digit < size` and `carry < factor`."""
    word, bits = digit.dtype.type, 8 * digit.dtype.itemsize
    modulus = word(size)
    if factor * size <= 2**bits:
        total = digit * word(factor) + carry
        return total // modulus, total % modulus
    # A fixed-point reciprocal gives a quotient that is short by 1 at most. The remainder is then
    # below 2 * size, so it comes out right although both of its products wrap.
    whole, part = divmod(factor, size)
    quotient = _high_word(digit, (part << bits) // size)
    rest = digit * word(part) - quotient * modulus
    quotient = quotient + rest // modulus + digit * word(whole) + carry // modulus
    rest = rest % modulus + carry % modulus
    return quotient + rest // modulus, rest % modulus


def _high_word(x: Array, constant: int) -> Array:
    """The upper word of the double-word product `x * constant`."""
    word, bits = x.dtype.type, 4 * x.dtype.itemsize
    half, ones = word(bits), word(2**bits - 1)
    high, low = map(word, divmod(constant, 2**bits))
    middle = (x >> half) * low + (((x & ones) * low) >> half)
    cross = (x & ones) * high + (middle & ones)
    return (x >> half) * high + (middle >> half) + (cross >> half)

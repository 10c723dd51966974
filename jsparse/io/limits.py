"""How much memory a file may ask for, beyond the bytes that it holds."""

import math
from typing import NamedTuple

import numpy as np

from jsparse.encoding import Encoding
from jsparse.storage import layout_of
from jsparse.storage.layout import Shape
from jsparse.storage.levels import LEVEL_TYPES

MAX_RANK = 32
MAX_LINE = 2**20
MAX_DEPTH = 100
MAX_HEADER = 2**24
MAX_STREAMED = 256  # The members of a compressed `.npz` that count as its buffers.
RATIO = 100
UNPACKED_FLOOR = 64 * 2**20
BUFFERS_FLOOR = 512 * 2**20
MEMBER_BYTES = 4096  # Of Python objects, while a batch is being packed member by member.

_ADVICE = "If you trust the file, pass a larger max_bytes=."


class Limits(NamedTuple):
    """The bytes that a compressed file may unpack to, and that a shape alone may take."""

    unpacked: int
    buffers: int

    @classmethod
    def for_file(cls, size: int, max_bytes: int | None) -> "Limits":
        """The limits for a file of `size` bytes."""
        if max_bytes is not None:
            return cls(max(max_bytes, size), max_bytes)
        return cls(max(UNPACKED_FLOOR, RATIO * size), max(BUFFERS_FLOOR, RATIO * size))

    def with_room_for(self, size: int) -> "Limits":
        """These limits for a file in which `size` of the unpacked bytes are buffers."""
        room = min(self.unpacked + size, self.buffers)
        return self._replace(unpacked=max(room, self.unpacked))

    def check_unpacked(self, size: int) -> None:
        """Refuses a decompression bomb."""
        if size > self.unpacked:
            raise ValueError(f"it unpacks to more than {self.unpacked:,} bytes. {_ADVICE}")

    def check_shape(self, shape: Shape, encoding: Encoding, dtype: np.dtype) -> None:
        """Refuses a shape that is too large in this format even with a single entry."""
        batch = shape[: encoding.n_batch]
        layout = layout_of(encoding.member(), shape[len(batch) :])
        size, slots = MEMBER_BYTES if batch else 0, 1
        for level, level_size in zip(layout.levels, layout.sizes):
            length, slots = LEVEL_TYPES[level.kind].lengths(level, level_size, slots, 1)
            size += 4 * length
        size = math.prod(batch) * (size + slots * dtype.itemsize)
        if size > self.buffers:
            raise ValueError(
                f"in this format the shape {shape} alone takes {size:,} bytes, over the limit of "
                f"{self.buffers:,}. Pass format='coo', whose size follows the entries. {_ADVICE}"
            )


def least_packed_size(size: int, members: int) -> int:
    """How large a compressed `.npz` must be to pass the limits, if its members take `size`."""
    size += 128 * members + 1024  # The archive's directory.
    floor = BUFFERS_FLOOR if members <= MAX_STREAMED else UNPACKED_FLOOR
    return 0 if size <= floor else size // (RATIO - 1) + 1


def check_sizes(shape: Shape) -> None:
    """Refuses a shape that no array can have."""
    if not 1 <= len(shape) <= MAX_RANK:
        raise ValueError(f"an array has 1 to {MAX_RANK} axes here, but this has {len(shape):,}.")
    if not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise ValueError(f"the sizes must be integers from 0 to 2**63 - 1, but are {shape}.")

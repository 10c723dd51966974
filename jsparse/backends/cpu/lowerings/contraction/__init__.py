"""The contraction's kernels: for rows of one width, for blocks, and for n:m matrices."""

from jsparse.backends.cpu.lowerings.contraction import choice  # noqa: F401

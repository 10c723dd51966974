"""Units for a system's equations and unknowns, and each equation's own scale."""

from typing import Any, NamedTuple

import numpy as np

from jsparse.core.arrays import Array, namespace
from jsparse.linalg.loops import repeat

MOST_SWEEPS = 100


class Scales(NamedTuple):
    """Factors for a matrix's rows and columns, after which each sums to about 1 in magnitude."""

    rows: Array
    columns: Array


def balance(magnitudes: Any, ones: Array) -> Scales:
    """Scales for the absolute values of a matrix, ours or SciPy's, by Sinkhorn's iteration.

    Rows go first, so that a large factor on one equation, such as a penalty, stays with that row.
    """
    xp, transposed = namespace(ones), magnitudes.T

    def inverse(sums: Array) -> Array:
        return 1 / xp.where(sums > 0, sums, 1)

    def with_rows_scaled(sweeps: Array, columns: Array) -> tuple:
        rows = inverse(magnitudes @ columns)
        return sweeps + 1, Scales(rows, columns), inverse(transposed @ rows * columns)

    def unbalanced(state: tuple) -> Array:
        sweeps, _, change = state
        return (sweeps < MOST_SWEEPS) & (xp.maximum(change, 1 / change).max() > 1.25)

    def sweep(state: tuple) -> tuple:
        sweeps, scales, change = state
        return with_rows_scaled(sweeps, scales.columns * change)

    return repeat(unbalanced, sweep, with_rows_scaled(np.int32(0), ones))[1]


def row_sizes(magnitudes: Any, columns: Array, x: Array, b: Array) -> tuple[Array, Array]:
    """The sum of each equation's terms in magnitude, and that sum if no unknown were small.

    The first is what a residual is compared with. Where a solution decays to nothing, only a share
    of the second can be asked for. An unknown counts as small only if it is so both in the user's
    units and in the balanced ones, `columns`.
    """
    xp, x = namespace(x, b), abs(x)
    largest = xp.minimum(x.max(0), columns * (x / columns).max(0))
    return magnitudes @ x + abs(b), magnitudes @ largest


def length(x: Array) -> Array:
    """The 2-norm, scaled so that the squares neither overflow nor vanish."""
    xp, largest = namespace(x), abs(x).max()
    return largest * xp.sqrt(((abs(x) / xp.where(largest > 0, largest, 1)) ** 2).sum())


def rough(n: int, like: Array) -> Array:
    """A fixed vector of `like`'s dtype that, as a random one, is orthogonal to nothing in sight."""
    xp = namespace(like)
    return xp.sin(xp.arange(1, n + 1, dtype=np.float32) ** 2).astype(like.dtype)


def phase(x: Array) -> Array:
    """`x / abs(x)`, and 1 at 0."""
    xp = namespace(x)
    return xp.where(x == 0, 1, xp.sign(x))

"""Other layouts of a frozen pattern, which make kernels faster."""

import numpy as np

from jsparse.core.arrays import where
from jsparse.primitives.contraction.plan import Plan
from jsparse.primitives.positions import bounds, expand, prefix_sums
from jsparse.primitives.sort import order

WINDOW = 256  # Segments are reordered only so far, to keep what they read and write in the cache.


def transposed(plan: Plan) -> tuple[Plan, np.ndarray]:
    """The pattern with a segment for each key, and the slot in `plan` of each of its slots.

    A sum by key then stays in registers, like a sum by segment.
    """
    ids = expand(plan.positions, len(plan.key), loose=plan.loose)
    slots = np.arange(len(ids), dtype=np.int32)
    positions, (key,), slots = order(
        where(ids >= 0, plan.key, -1), [ids], slots, segments=plan.columns
    )
    return Plan(positions, key, False, len(bounds(plan.positions, plan.loose)[0])), slots


def by_length(plan: Plan) -> tuple[np.ndarray, ...]:
    """The segments ordered by length, so that a loop over each ends where it was predicted to.

    Returns:
        Their positions in the new order; each one's number and first slot in `plan`, interleaved;
        and the keys in the new order, which must fit 16 bits.
    """
    begin, end = bounds(plan.positions, plan.loose)
    lengths = end - begin
    segments = np.argsort(
        np.arange(len(lengths)) // WINDOW * 256 + lengths.clip(max=255), kind="stable"
    )
    positions = prefix_sums(lengths[segments])
    slots = np.repeat(begin[segments] - positions[:-1], lengths[segments]) + np.arange(
        positions[-1], dtype=np.int32
    )
    key = plan.key[slots].astype(np.uint16)
    return positions, np.stack([segments.astype(np.int32), begin[segments]], 1), key

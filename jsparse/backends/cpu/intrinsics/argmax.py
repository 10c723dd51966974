"""A contest in each lane of a tile: the best value so far, and the slot that gave it."""

import math
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jsparse.backends.cpu.intrinsics.scalars import I32, INT32_MAX, WORD
from jsparse.backends.cpu.intrinsics.tiles import splat


@intrinsic
def compete(_: Any, state: Any, candidate: Any, slot: Any, maximum: Any) -> Any:
    """The tiles `(best, owners, first NaNs)` after meeting a candidate. Earlier slots win ties.

    NaNs are followed apart, so that a step waits only for the maximum before it.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        number, rows = splat(b, b.trunc(args[2], I32), candidate.lanes), []
        tiles = [*cgutils.unpack_tuple(b, args[0]), args[1]]
        for old, owner, nan, new in zip(*(candidate.split(b, x) for x in tiles)):
            wins = b.select(args[3], b.fcmp_ordered(">", new, old), b.fcmp_ordered("<", new, old))
            earlier = b.select(b.icmp_signed("<", nan, number), nan, number)
            is_nan = b.fcmp_unordered("uno", new, new)
            rows.append(
                (
                    b.select(wins, new, old),
                    b.select(wins, number, owner),
                    b.select(is_nan, earlier, nan),
                )
            )
        return context.make_tuple(b, state, [cgutils.pack_array(b, x) for x in zip(*rows)])

    return state(state, candidate, WORD, types.boolean), emit


@intrinsic
def outcome(_: Any, state: Any) -> Any:
    """`(best, owners)` at the end, where the first NaN beats every number."""
    kind, result = state[0], types.Tuple(state.types[:2])

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        rows = []
        for best, owner, nan in zip(*(kind.split(b, x) for x in cgutils.unpack_tuple(b, args[0]))):
            found = b.icmp_signed("!=", nan, nan.type([INT32_MAX] * kind.lanes))
            rows.append(
                (
                    b.select(found, kind.vector([math.nan] * kind.lanes), best),
                    b.select(found, nan, owner),
                )
            )
        return context.make_tuple(b, result, [cgutils.pack_array(b, x) for x in zip(*rows)])

    return result(state), emit


@intrinsic
def won_by(_: Any, slot: Any, owners: Any, tile: Any) -> Any:
    """`tile` where `owners` holds `slot`, and 0 elsewhere."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        number = splat(b, b.trunc(args[0], I32), tile.lanes)
        pairs = zip(tile.split(b, args[1]), tile.split(b, args[2]))
        return cgutils.pack_array(
            b,
            [b.select(b.icmp_signed("==", own, number), x, tile.vector(None)) for own, x in pairs],
        )

    return tile(WORD, owners, tile), emit

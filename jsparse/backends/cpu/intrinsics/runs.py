"""A vector of segments beside a vector of slots, so that short segments cost no branch.

Lane `k` of `ends` holds the slot at which the `k`-th of some adjacent segments ends. A segment's
*run* in a vector of slots is the stretch of lanes that belongs to it, which may be empty.
"""

import contextlib
import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jsparse.backends.cpu.intrinsics.lanes import lane_numbers, masked, shuffle
from jsparse.backends.cpu.intrinsics.scalars import I32, I64, WORD
from jsparse.backends.cpu.intrinsics.tiles import Tile, splat

SHORT = 8  # Windows of this length and more are made only if some run needs one.


def _permuted(b: Any, vector: Any, index: Any) -> Any:
    """`vector[index[k] % lanes]` in lane `k`. LLVM makes it one instruction if it can."""
    lanes = vector.type.count
    index, result = b.and_(index, index.type([lanes - 1] * lanes)), vector.type(None)
    for lane in map(I32, range(lanes)):
        item = b.extract_element(vector, b.extract_element(index, lane))
        result = b.insert_element(result, item, lane)
    return result


def _between(b: Any, x: Any, low: Any, high: Any) -> Any:
    x = b.select(b.icmp_signed(">", x, high), high, x)
    return b.select(b.icmp_signed("<", x, low), low, x)


def _spread(b: Any, word: Any, lanes: int) -> Any:
    return splat(b, b.trunc(word, I32), lanes)


@intrinsic
def lanes_of(_: Any, tile: Any) -> Any:
    """How many lanes a vector of the tile has."""
    return WORD(tile), lambda c, b, s, a: I64(tile.lanes)


@intrinsic
def ends_of(_: Any, like: Any, positions: Any, first: Any, count: Any, low: Any, high: Any) -> Any:
    """The `ends` of `count` segments that span `low .. high`, from `low`. Later lanes are empty."""
    kind = Tile(types.int32, like.lanes, 1)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        count, low, high = (_spread(b, x, like.lanes) for x in args[3:])
        one = args[2].type(1)
        ends = masked(context, b, kind.vector, args[1], b.add(args[2], one), b.sub(args[3], one))
        inner = b.icmp_signed("<", lane_numbers(like.lanes, 1), count)
        return cgutils.pack_array(
            b, [b.sub(b.select(inner, _between(b, ends, low, high), high), low)]
        )

    return kind(like, positions, WORD, WORD, WORD, WORD), emit


def _over_runs(combine: Any, identity: float) -> Any:
    """A run is cut into windows whose lengths are the powers of 2 in its own length."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        total, windows, ends = (b.extract_value(x, 0) for x in args[:3])
        lanes, zero = windows.type.count, ends.type(None)
        begins = shuffle(b, zero, ends, list(range(lanes - 1, 2 * lanes - 1)))
        begins, ends = (
            _between(b, b.sub(x, _spread(b, args[3], lanes)), zero, zero.type([lanes] * lanes))
            for x in (begins, ends)
        )
        lengths = b.sub(ends, begins)
        pieces = cgutils.alloca_once_value(b, windows.type([identity] * lanes))
        with contextlib.ExitStack() as stack:
            for size in (1 << k for k in range(lanes.bit_length())):
                if size == SHORT:
                    long = b.icmp_signed(">=", lengths, zero.type([size] * lanes))
                    stack.enter_context(
                        b.if_then(cgutils.is_not_null(b, b.bitcast(long, ir.IntType(lanes))))
                    )
                if size > 1:
                    later = [min(lane + size // 2, lanes - 1) for lane in range(lanes)]
                    windows = combine(b, windows, shuffle(b, windows, windows, later))
                used, before = b.and_(lengths, zero.type([size] * lanes)), b.load(pieces)
                piece = _permuted(b, windows, begins if size < lanes else zero)
                piece = combine(b, before, piece) if size > 1 else piece
                b.store(b.select(b.icmp_signed("!=", used, zero), piece, before), pieces)
                begins = b.add(begins, used)
        return cgutils.pack_array(b, [combine(b, total, b.load(pieces))])

    return intrinsic(lambda _, total, tile, ends, offset: (total(total, tile, ends, WORD), emit))


def _larger_or_nan(b: Any, x: Any, y: Any) -> Any:
    return b.select(b.or_(b.fcmp_ordered(">", x, y), b.fcmp_unordered("uno", x, x)), x, y)


# `(totals, tile, ends, offset)`: each segment's total, with its run of the tile at `offset` added.
add_runs = _over_runs(ir.IRBuilder.fadd, 0.0)
max_runs = _over_runs(_larger_or_nan, -math.inf)


@intrinsic
def owners(_: Any, ends: Any, offset: Any) -> Any:
    """For each of a vector of slots from `offset` on, the lane of its segment: a binary search."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        lanes, vector = ends.lanes, b.extract_value(args[0], 0)
        slots, found = b.add(lane_numbers(lanes), _spread(b, args[1], lanes)), ends.vector(None)
        for step in (lanes >> k for k in range(1, lanes.bit_length())):
            later = shuffle(b, vector, vector, [min(k + step - 1, lanes - 1) for k in range(lanes)])
            past = b.icmp_signed("<=", _permuted(b, later, found), slots)
            found = b.select(past, b.add(found, ends.vector([step] * lanes)), found)
        return cgutils.pack_array(b, [found])

    return ends(ends, WORD), emit


@intrinsic
def pick(_: Any, tile: Any, index: Any) -> Any:
    """`tile[index[k]]` in lane `k`."""
    return tile(tile, index), lambda c, b, s, a: cgutils.pack_array(
        b, [_permuted(b, *(b.extract_value(x, 0) for x in a))]
    )

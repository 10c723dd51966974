"""Work across the lanes of tiles: sums, masks and gathers."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jsparse.backends.cpu.intrinsics.scalars import I32, I64, INT32_MAX, WORD
from jsparse.backends.cpu.intrinsics.tiles import FLAGS, Tile, larger, splat
from jsparse.backends.cpu.intrinsics.views import address_in
from jsparse.backends.cpu.runtime.machine import VISIT


def shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    """The given lanes of `a` followed by `b`."""
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def lane_numbers(lanes: int, first: int = 0) -> Any:
    """The vector `first, first + 1, ...`."""
    return ir.Constant(ir.VectorType(I32, lanes), list(range(first, first + lanes)))


def _by_halves(builder: Any, tile: Any, combine: Any) -> Any:
    vector = builder.extract_value(tile, 0)
    lanes = vector.type.count
    while lanes > 1:
        lanes //= 2
        vector = combine(
            *(shuffle(builder, vector, vector, list(range(k, k + lanes))) for k in (0, lanes))
        )
    return builder.extract_element(vector, I32(0))


@intrinsic
def fold(_: Any, tile: Any, width: Any) -> Any:
    """A tile of one vector whose lanes sum to the same, each element counted once."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        *vectors, last = tile.split(b, args[0])
        if vectors:
            overlap = b.trunc(b.sub(I64(tile.count * tile.lanes), args[1]), I32)
            fresh = b.icmp_signed(">=", lane_numbers(tile.lanes), splat(b, overlap, tile.lanes))
            last = b.select(fresh, last, ir.Constant(tile.vector, None))
        return cgutils.pack_array(
            b, [functools.reduce(lambda x, y: b.fadd(x, y, flags=FLAGS), vectors, last)]
        )

    return Tile(tile.dtype, tile.lanes, 1)(tile, WORD), emit


@intrinsic
def total(_: Any, folded: Any) -> Any:
    """The sum of a folded tile's lanes."""
    return folded.dtype(folded), lambda c, b, s, a: _by_halves(b, a[0], b.fadd)


@intrinsic
def largest(_: Any, tile: Any) -> Any:
    """The largest lane of a tile of one vector."""
    return tile.dtype(tile), lambda c, b, s, a: _by_halves(b, a[0], functools.partial(larger, b))


@intrinsic
def first_of(_: Any, tile: Any, count: Any, other: Any) -> Any:
    """The first `count` elements of a tile without overlap, and then those of `other`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        limit, vectors = splat(b, b.trunc(args[1], I32), tile.lanes), []
        for k, pair in enumerate(zip(tile.split(b, args[0]), tile.split(b, args[2]))):
            vectors.append(
                b.select(b.icmp_signed("<", lane_numbers(tile.lanes, k * tile.lanes), limit), *pair)
            )
        return cgutils.pack_array(b, vectors)

    return tile(tile, WORD, tile), emit


def _reaching(context: Any, b: Any, lanes: int, keys: Any, start: Any, limit: Any) -> Any:
    """A bit for each of `lanes` keys from `start` on: whether it lies outside `0 .. limit - 1`."""
    place = address_in(context, b, keys, start, lanes)
    # Hiding the address keeps LLVM from taking single keys out of this vector: loads are faster.
    place = b.asm(ir.FunctionType(place.type, [place.type]), "", "=r,0", [place], False)
    index = b.load(b.bitcast(place, ir.VectorType(I32, lanes).as_pointer()), align=4)
    outside = b.icmp_unsigned(">=", index, splat(b, b.trunc(limit, I32), lanes))
    return b.bitcast(outside, ir.IntType(lanes))


@intrinsic
def gathered(_: Any, like: Any, table: Any, keys: Any, start: Any) -> Any:
    """`table[keys[start + k]]` in lane `k` of a tile of one vector."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        # Loads are the limit, so keys come a word at a time.
        place = b.bitcast(address_in(context, b, args[2], args[3], like.lanes), I64.as_pointer())
        vector, bits = ir.Constant(like.vector, None), keys.dtype.bitwidth
        for lane in range(like.lanes):
            word = b.load(b.gep(place, [I64(lane * bits // 64)]), align=2)
            key = b.and_(b.lshr(word, I64(lane * bits % 64)), I64(2**bits - 1))
            vector = b.insert_element(
                vector, b.load(address_in(context, b, args[1], key)), I32(lane)
            )
        return cgutils.pack_array(b, [vector])

    return like(like, table, keys, WORD), emit


@intrinsic
def push(_: Any, group: Any, folded: Any) -> Any:
    """A tile of one vector in each row, less its first row and with `folded` as its last."""
    return group(group, folded), lambda c, b, s, a: cgutils.pack_array(
        b, group.split(b, a[0])[1:] + folded.split(b, a[1])
    )


@intrinsic
def totals(_: Any, group: Any) -> Any:
    """A vector with the sum of each row's lanes. Summing rows together shares their shuffles."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        def halved(x: Any, y: Any, lanes: int, run: int) -> Any:
            lower = [k for k in range(lanes) if k % run < run // 2]
            return b.fadd(shuffle(b, x, y, lower), shuffle(b, x, y, [k + run // 2 for k in lower]))

        vectors, run = group.split(b, args[0]), group.lanes  # Each row's terms are `run` lanes.
        while len(vectors) > 1 or run > 1:
            lanes = vectors[0].type.count
            if len(vectors) == 1:
                vectors = [halved(vectors[0], vectors[0], lanes, run)]
            elif run > 1:
                vectors = [
                    halved(x, y, 2 * lanes, run) for x, y in zip(vectors[::2], vectors[1::2])
                ]
            else:
                vectors = [
                    shuffle(b, x, y, list(range(2 * lanes)))
                    for x, y in zip(vectors[::2], vectors[1::2])
                ]
            run = max(run // 2, 1)
        return cgutils.pack_array(b, vectors)

    return Tile(group.dtype, group.rows, 1)(group), emit


def masked(
    context: Any, b: Any, vector: Any, view: Any, start: Any, count: Any, value: Any = None
) -> Any:
    """Loads, or stores `value` to, the first `count` lanes of a vector."""
    with b.if_then(b.icmp_signed(">", count, I64(0))):  # Only for the bounds check.
        address_in(context, b, view, start)
        address_in(context, b, view, b.add(start, b.sub(count, I64(1))))
    place = b.bitcast(b.gep(b.extract_value(view, 0), [start]), vector.as_pointer())
    mask = b.icmp_signed(
        "<", lane_numbers(vector.count), splat(b, b.trunc(count, I32), vector.count)
    )
    suffix = f"v{vector.count}{vector.element.intrinsic_name}.p0"
    if value is None:
        name, result, args = (
            f"llvm.masked.load.{suffix}",
            vector,
            [place, I32(4), mask, vector(None)],
        )
    else:
        name, result, args = (
            f"llvm.masked.store.{suffix}",
            ir.VoidType(),
            [value, place, I32(4), mask],
        )
    kind = ir.FunctionType(result, [x.type for x in args])
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), args)


@intrinsic
def load_first(_: Any, like: Any, view: Any, start: Any, count: Any) -> Any:
    """`view[start : start + count]` and then zeros, as a tile of one vector."""
    return like(like, view, WORD, WORD), lambda c, b, s, a: cgutils.pack_array(
        b, [masked(c, b, like.vector, *a[1:])]
    )


@intrinsic
def store_first(_: Any, view: Any, start: Any, count: Any, tile: Any) -> Any:
    """`view[start : start + count]` from the first lanes of a tile of one vector."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        masked(context, b, tile.vector, args[0], args[1], args[2], b.extract_value(args[3], 0))

    return types.void(view, WORD, WORD, tile), emit


@intrinsic(prefer_literal=True)
def are_live(_: Any, keys: Any, bounds: Any, start: Any, count: Any) -> Any:
    """Whether a constant `count` of slots from `start` on have each key within its bound."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        live = cgutils.true_bit
        for k in range(len(keys)):
            key, bound = (b.extract_value(x, k) for x in args[:2])
            outside = _reaching(context, b, count.literal_value, key, args[2], bound)
            live = b.and_(live, cgutils.is_null(b, outside))
        return live

    return types.boolean(keys, bounds, WORD, count), emit


@intrinsic
def count_below(_: Any, keys: Any, start: Any, limit: Any) -> Any:
    """How many of the `VISIT` keys from `start` on come before the first that reaches `limit`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        reached = _reaching(context, b, VISIT, *args)
        return b.zext(b.cttz(reached, cgutils.false_bit), I64)

    return WORD(keys, WORD, WORD), emit


@intrinsic
def ranks(_: Any, tile: Any) -> Any:
    """For each lane of one vector of integers, how many distinct ones are smaller."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        x, lanes = b.extract_value(args[0], 0), tile.lanes
        never = tile.vector([INT32_MAX] * lanes)
        firsts, result = x, tile.vector(None)
        for k in range(1, lanes):
            earlier = shuffle(b, never, x, list(range(lanes - k, 2 * lanes - k)))
            firsts = b.select(b.icmp_signed("==", earlier, x), never, firsts)
        for k in range(lanes):
            other = shuffle(b, firsts, firsts, [(lane + k) % lanes for lane in range(lanes)])
            result = b.add(result, b.zext(b.icmp_signed("<", other, x), tile.vector))
        return cgutils.pack_array(b, [result])

    return tile(tile), emit


@intrinsic
def precedes(_: Any, key: Any, lane: Any, tile: Any) -> Any:
    """1 in each lane of a vector of integers that a stable sort puts after `key` from `lane`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        key, lane = (splat(b, b.trunc(x, I32), tile.lanes) for x in args[:2])
        own, later = b.extract_value(args[2], 0), b.icmp_signed("<", lane, lane_numbers(tile.lanes))
        after = b.or_(b.icmp_signed("<", key, own), b.and_(b.icmp_signed("==", key, own), later))
        return cgutils.pack_array(b, [b.zext(after, tile.vector)])

    return tile(WORD, WORD, tile), emit


@intrinsic
def if_below(_: Any, index: Any, count: Any, tile: Any, other: Any) -> Any:
    """`tile if index < count else other`, by a mask. Both numbers are small."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        # Given one condition for all lanes, LLVM would branch. So each lane has its own.
        index, count = (splat(b, b.mul(b.trunc(x, I32), I32(64)), tile.lanes) for x in args[:2])
        mask = b.icmp_signed("<", b.add(index, lane_numbers(tile.lanes)), count)
        pairs = zip(tile.split(b, args[2]), tile.split(b, args[3]))
        return cgutils.pack_array(b, [b.select(mask, *pair) for pair in pairs])

    return tile(WORD, WORD, tile, tile), emit

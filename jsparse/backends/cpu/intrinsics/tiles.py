"""A tile: a stretch of a row, held in vector registers.

A tile of `count` vectors covers any width from `(count - 1) * lanes` to `count * lanes`, because
its last vector is laid against the end and may overlap the one before. So a few compiled tiles
serve every width, with no masks and no remainder loop.
"""

import math
import operator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from jsparse.backends.cpu.intrinsics.scalars import I32, I64, WORD
from jsparse.backends.cpu.intrinsics.views import address_in

FLAGS = ("contract",)


class Tile(types.Type):
    """`rows` times `count` vectors of `lanes` numbers."""

    def __init__(self, dtype: Any, lanes: int, count: int, rows: int = 1) -> None:
        self.dtype, self.lanes, self.count, self.rows = dtype, lanes, count, rows
        self.element = {
            types.float32: ir.FloatType(),
            types.float64: ir.DoubleType(),
            types.int32: I32,
        }[dtype]
        self.vector = ir.VectorType(self.element, lanes)
        super().__init__(f"tile({dtype}, {lanes}, {count}, {rows})")

    def split(self, builder: Any, value: Any) -> list[Any]:
        """The vectors of a tile."""
        return [builder.extract_value(value, k) for k in range(self.rows * self.count)]

    def offsets(self, builder: Any, width: Any) -> list[Any]:
        """Where each vector of a row begins."""
        last = builder.sub(width, I64(self.lanes)) if self.count > 1 else I64(0)
        return [I64(k * self.lanes) for k in range(self.count - 1)] + [last]

    def pointers(self, context: Any, builder: Any, view: Any, start: Any, width: Any) -> list[Any]:
        """Pointers to the vectors of a row that begins at `start`."""
        places = (builder.add(start, offset) for offset in self.offsets(builder, width))
        return [
            builder.bitcast(
                address_in(context, builder, view, place, self.lanes), self.vector.as_pointer()
            )
            for place in places
        ]


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Tile) -> None:
        super().__init__(manager, kind, ir.ArrayType(kind.vector, kind.rows * kind.count))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """A vector with `scalar` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, lanes), None))


def filler(dtype: str, lanes: int, count: int, rows: int = 1) -> Any:
    """A function from a number to the tile of this shape that is full of it."""
    kind = Tile(getattr(numba, dtype), lanes, count, rows)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [splat(builder, args[0], lanes)] * (rows * count))

    return intrinsic(lambda _, value: (kind(kind.dtype), emit))


@intrinsic
def load(_: Any, like: Any, view: Any, start: Any, width: Any) -> Any:
    """`view[start : start + width]`, as one row of a tile like `like`."""
    kind = Tile(like.dtype, like.lanes, like.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = kind.pointers(context, builder, *args[1:])
        return cgutils.pack_array(builder, [builder.load(p, align=4) for p in places])

    return kind(like, view, WORD, WORD), emit


@intrinsic
def store(_: Any, view: Any, start: Any, width: Any, tile: Any) -> Any:
    """`view[start : start + width] = tile`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for vector, place in zip(
            tile.split(builder, args[3]), tile.pointers(context, builder, *args[:3])
        ):
            builder.store(vector, place, align=4)

    return types.void(view, WORD, WORD, tile), emit


@intrinsic
def prefetch(_: Any, like: Any, view: Any, start: Any) -> Any:
    """Asks for the cache lines of a tile. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        base = builder.bitcast(builder.gep(builder.extract_value(args[1], 0), [args[2]]), byte)
        for line in range(0, like.count * like.lanes * like.dtype.bitwidth // 8, 64):
            builder.call(function, [builder.gep(base, [I64(line)]), I32(0), I32(3), I32(1)])

    return types.void(like, view, WORD), emit


def _arithmetic(instruction: str, *operators: Any) -> None:
    def typer(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Tile) and a == b else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.return_type
        name, flags = (instruction, ()) if kind.element == I32 else (f"f{instruction}", FLAGS)
        pairs = zip(*(kind.split(builder, x) for x in args))
        return cgutils.pack_array(builder, [getattr(builder, name)(*p, flags=flags) for p in pairs])

    for function in operators:
        type_callable(function)(typer)
        lower_builtin(function, Tile, Tile)(emit)


_arithmetic("add", operator.add, operator.iadd)
_arithmetic("sub", operator.sub)
_arithmetic("mul", operator.mul, operator.imul)
_arithmetic("div", operator.truediv)


@intrinsic
def settle(_: Any, earlier: Any, recent: Any) -> Any:
    """The sum of two tiles, and what rounding left out of it, as in Kahan's summation."""
    result = types.UniTuple(earlier, 2)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        sums, rests, zero = [], [], earlier.vector(None)
        for x, y in zip(*(earlier.split(b, tile) for tile in args)):
            sums.append(both := b.fadd(x, y, flags=FLAGS))
            rest = b.fsub(y, b.fsub(both, x, flags=FLAGS), flags=FLAGS)
            is_finite = b.fcmp_ordered("==", b.fsub(both, both, flags=FLAGS), zero)
            rests.append(b.select(is_finite, rest, zero))
        return context.make_tuple(b, result, [cgutils.pack_array(b, x) for x in (sums, rests)])

    return result(earlier, earlier), emit


@intrinsic
def doubled(_: Any, tile: Any) -> Any:
    """A tile of float32 as one of float64."""
    kind = Tile(types.float64, tile.lanes, tile.count)
    return kind(tile), lambda c, b, s, a: cgutils.pack_array(
        b, [b.fpext(vector, kind.vector) for vector in tile.split(b, a[0])]
    )


@intrinsic
def add_outer(_: Any, sums: Any, view: Any, start: Any, stride: Any, row: Any) -> Any:
    """Adds `view[start + i * stride] * row` to each row `i` of a tile."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        vectors, result = iter(sums.split(b, args[0])), []
        for i in range(sums.rows):
            place = address_in(context, b, args[1], b.add(args[2], b.mul(args[3], I64(i))))
            scale = splat(b, b.load(place), sums.lanes)
            for vector in row.split(b, args[4]):
                result.append(
                    b.fadd(next(vectors), b.fmul(scale, vector, flags=FLAGS), flags=FLAGS)
                )
        return cgutils.pack_array(b, result)

    return sums(sums, view, WORD, WORD, row), emit


@intrinsic
def store_rows(_: Any, view: Any, start: Any, stride: Any, width: Any, tile: Any) -> Any:
    """`store` for each row of a tile, `stride` apart."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        starts = (b.add(args[1], b.mul(args[2], I64(i))) for i in range(tile.rows))
        places = [p for start in starts for p in tile.pointers(context, b, args[0], start, args[3])]
        for vector, place in zip(tile.split(b, args[4]), places):
            b.store(vector, place, align=4)

    return types.void(view, WORD, WORD, WORD, tile), emit


def larger(builder: Any, a: Any, b: Any) -> Any:
    """The larger of two vectors, lane by lane. A NaN may or may not come through."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """`larger` for tiles."""
    return a(a, a), lambda c, builder, s, args: cgutils.pack_array(
        builder, [larger(builder, *pair) for pair in zip(*(a.split(builder, x) for x in args))]
    )


@intrinsic
def magnitudes(_: Any, tile: Any) -> Any:
    """`abs` of a tile of one vector, but 0 for `-inf`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        x = b.extract_value(args[0], 0)
        finite = b.fcmp_ordered(">", x, tile.vector([-math.inf] * tile.lanes))
        return cgutils.pack_array(b, [b.select(finite, larger(b, x, b.fneg(x)), tile.vector(None))])

    return tile(tile), emit


@intrinsic
def exp(_: Any, tile: Any) -> Any:
    """`e ** x` for a tile of one vector, short of overflow; 0 where that is not a normal number.

    It is `2 ** n * e ** r`, with `r = x - n * ln 2` small enough for a Taylor series.
    """
    info = np.finfo(tile.dtype.name)
    integers = ir.VectorType(ir.IntType(info.bits), tile.lanes)
    ln2_high, ln2_low = 0.693145751953125, 1.42860682030941723212e-6  # The first has few bits.

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        def number(value: float) -> Any:
            return tile.vector([float(info.dtype.type(value))] * tile.lanes)

        def times_plus(x: Any, y: Any, z: Any) -> Any:
            return b.fadd(b.fmul(x, y, flags=FLAGS), z, flags=FLAGS)

        x = b.extract_value(args[0], 0)
        # Adding this rounds to an integer, and leaves the exponent of 2 ** n in the low bits.
        rounder = number(1.5 * 2**info.nmant + info.maxexp - 1)
        rounded = times_plus(x, number(1 / math.log(2)), rounder)
        n = b.fsub(rounded, rounder)
        r = times_plus(n, number(-ln2_low), times_plus(n, number(-ln2_high), x))
        series = number(0)
        for k in reversed(range(8 if info.bits == 32 else 14)):
            series = times_plus(series, r, number(1 / math.factorial(k)))
        power = b.shl(b.bitcast(rounded, integers), integers([info.nmant] * tile.lanes))
        result = b.fmul(series, b.bitcast(power, tile.vector))
        tiny = b.fcmp_ordered("<", x, number(math.log(info.tiny)))
        return cgutils.pack_array(b, [b.select(tiny, number(0), result)])

    return tile(tile), emit

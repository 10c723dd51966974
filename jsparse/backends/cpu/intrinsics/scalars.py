"""Arithmetic on 64-bit words that takes no branch."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I32, I64 = ir.IntType(32), ir.IntType(64)
WORD = types.int64
INT32_MAX = 2**31 - 1


@intrinsic
def clamp(_: Any, x: Any, low: Any, high: Any) -> Any:
    """`x` brought into `low .. high`; `low` if that is empty."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        x, low, high = args
        x = b.select(b.icmp_signed(">", x, high), high, x)
        return b.select(b.icmp_signed("<", x, low), low, x)

    return WORD(WORD, WORD, WORD), emit


@intrinsic
def within(_: Any, index: Any, count: Any) -> Any:
    """`0 <= index < count`, in one comparison."""
    return types.boolean(WORD, WORD), lambda c, b, s, a: b.icmp_unsigned("<", *a)


def _select(builder: Any, condition: Any, a: Any, b: Any) -> Any:
    if isinstance(a.type, ir.Aggregate):  # LLVM would split it and forget the hint.
        for k in range(len(a.type)):
            item = _select(builder, condition, *(builder.extract_value(x, k) for x in (a, b)))
            a = builder.insert_value(a, item, k)
        return a
    chosen = builder.select(condition, a, b)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@intrinsic
def choose(_: Any, condition: Any, a: Any, b: Any) -> Any:
    """`a if condition else b`, with no branch to mispredict."""
    kind = b if isinstance(a, types.Literal) else a
    kind = types.unliteral(kind)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _select(builder, *args)

    return kind(types.boolean, kind, kind), emit


@intrinsic
def share(_: Any, count: Any, part: Any, parts: Any) -> Any:
    """The range of `count` things that falls to one of `parts` equal parts."""
    result = types.UniTuple(WORD, 2)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        count, part, parts = args
        ends = [b.udiv(b.mul(count, p), parts) for p in (part, b.add(part, I64(1)))]
        return context.make_tuple(b, result, ends)

    return result(WORD, WORD, WORD), emit


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""
    return WORD(WORD), lambda c, b, s, a: b.cttz(a[0], cgutils.true_bit)


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """How many bits are set."""
    return WORD(WORD), lambda c, b, s, a: b.ctpop(a[0])

"""What numba lacks for the bridge: raw memory, atomics, calls by address, and views of buffers."""

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from jsparse.cpu import abi

I32, I64 = ir.IntType(32), ir.IntType(64)
WORD = types.int64


def _word(builder: Any, address: Any, index: Any) -> Any:
    base = builder.inttoptr(address, I64.as_pointer())
    return builder.gep(base, [I64(index) if isinstance(index, int) else index])


@intrinsic
def peek(_: Any, address: Any, index: Any) -> Any:
    """The word `index` words past an address."""
    return WORD(WORD, WORD), lambda c, b, s, a: b.load(_word(b, *a))


@intrinsic
def poke(_: Any, address: Any, index: Any, value: Any) -> Any:
    """Stores the word `index` words past an address."""
    return types.void(WORD, WORD, WORD), lambda c, b, s, a: b.store(a[2], _word(b, *a[:2])) and None


@intrinsic
def fetch_add(_: Any, address: Any, index: Any, amount: Any) -> Any:
    """Atomically adds to a word, and returns what it held."""
    return WORD(WORD, WORD, WORD), lambda c, b, s, a: b.atomic_rmw(
        "add", _word(b, *a[:2]), a[2], "acq_rel"
    )


@intrinsic
def observe(_: Any, address: Any, index: Any) -> Any:
    """Reads a word that another thread writes."""
    return WORD(WORD, WORD), lambda c, b, s, a: b.load_atomic(_word(b, *a), "acquire", 8)


@intrinsic
def call(_: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Calls a C function of up to three word-sized arguments."""
    kind = ir.FunctionType(I64, [I64] * 3).as_pointer()
    return WORD(*[WORD] * 4), lambda c, b, s, a: b.call(b.inttoptr(a[0], kind), a[1:])


@intrinsic
def all_bits_set(_: Any, address: Any) -> Any:
    """Whether the 32 bits at an address are all 1."""
    return types.boolean(WORD), lambda c, b, s, a: b.icmp_signed(
        "==", b.load(b.inttoptr(a[0], I32.as_pointer())), I32(-1)
    )


@intrinsic
def set_all_bits(_: Any, address: Any, count: Any) -> Any:
    """Sets every bit of `count` bytes, which makes floats of any width NaN."""
    byte = ir.IntType(8)
    return types.void(WORD, WORD), lambda c, b, s, a: cgutils.memset(
        b, b.inttoptr(a[0], byte.as_pointer()), a[1], byte(-1)
    )


@intrinsic
def services(_: Any) -> Any:
    """The address of the process's table of addresses."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [])
        return builder.ptrtoint(
            cgutils.get_or_insert_function(builder.module, kind, abi.SERVICES), I64
        )

    return WORD(), emit


@intrinsic
def stack_words(_: Any, count: Any) -> Any:
    """The address of `count` words that last until the function returns."""
    return WORD(WORD), lambda c, b, s, a: b.ptrtoint(b.alloca(I64, a[0]), I64)


class View(types.Type):
    """A flat buffer. Negative indices do not wrap; numba's bounds checking applies if it is on."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"view({dtype})")


@register_model(View)
class _ViewModel(models.StructModel):
    def __init__(self, manager: Any, kind: View) -> None:
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), ("size", WORD)])


def address_in(context: Any, builder: Any, view: Any, index: Any, count: int = 1) -> Any:
    """A pointer to `count` elements of a view. Emits the bounds check, if checking is on."""
    if context.enable_boundscheck:
        size = builder.extract_value(view, 1)
        for end in (index, builder.add(index, I64(count - 1))):
            cgutils.do_boundscheck(context, builder, end, size)
    return builder.gep(builder.extract_value(view, 0), [index])


def _element_type(dtype: Any) -> Any:
    """Indices are read as 64-bit integers, so that arithmetic on them cannot overflow."""
    return WORD if isinstance(dtype, types.Integer) else dtype


@type_callable(operator.getitem)
def _type_getitem(_: Any) -> Any:
    return lambda view, index: _element_type(view.dtype) if isinstance(view, View) else None


@type_callable(operator.setitem)
def _type_setitem(_: Any) -> Any:
    return lambda view, index, value: types.none if isinstance(view, View) else None


@type_callable(len)
def _type_len(_: Any) -> Any:
    return lambda view: WORD if isinstance(view, View) else None


@lower_builtin(operator.getitem, View, types.Integer)
def _getitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    index = context.cast(builder, args[1], signature.args[1], WORD)
    value = builder.load(address_in(context, builder, args[0], index))
    return context.cast(builder, value, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.setitem, View, types.Integer, types.Any)
def _setitem(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    view, index, value = signature.args
    place = address_in(context, builder, args[0], context.cast(builder, args[1], index, WORD))
    builder.store(context.cast(builder, args[2], value, view.dtype), place)
    return context.get_dummy_value()


@lower_builtin(len, View)
def _len(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@intrinsic
def starting(_: Any, view: Any, start: Any) -> Any:
    """`view[start:]`. Any start is harmless until the result is read."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        data, length = (b.extract_value(args[0], k) for k in range(2))
        length = b.select(b.icmp_signed("<", args[1], I64(0)), I64(0), b.sub(length, args[1]))
        return b.insert_value(b.insert_value(args[0], b.gep(data, [args[1]]), 0), length, 1)

    return view(view, WORD), emit


def unpacker(*dtypes: Any) -> Any:
    """A function from a task to views of its member's operands and results, in that order.

    Each dtype is a name; a list of names gives a tuple of views.
    """

    def kind_of(dtype: Any) -> Any:
        if isinstance(dtype, list):
            return types.BaseTuple.from_types([kind_of(item) for item in dtype])
        return View(getattr(numba, dtype))

    result = kind_of(list(dtypes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = (
            builder.load(_word(builder, args[0], abi.TASK_BUFFERS + k)) for k in range(1 << 20)
        )

        def make(kind: Any) -> Any:
            if not isinstance(kind, View):
                return context.make_tuple(builder, kind, [make(item) for item in kind])
            view = cgutils.create_struct_proxy(kind)(context, builder)
            base = builder.inttoptr(next(words), context.get_value_type(kind.dtype).as_pointer())
            view.data, view.size = builder.gep(base, [next(words)]), next(words)
            return view._getvalue()

        return make(result)

    return intrinsic(lambda _, task: (result(WORD), emit))


def scratch(dtype: str, length: int) -> Any:
    """A function that gives a view of `length` uninitialised elements on the stack."""
    kind = View(getattr(numba, dtype))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = cgutils.create_struct_proxy(kind)(context, builder)
        with builder.goto_entry_block():
            data = builder.alloca(context.get_value_type(kind.dtype), I64(length))
        data.align = 64
        view.data, view.size = data, I64(length)
        return view._getvalue()

    return intrinsic(lambda _: (kind(), emit))


@intrinsic
def place(_: Any, task: Any) -> Any:
    """`(phase, part, parts)`: which share of which pass a task is."""
    result = types.UniTuple(WORD, 3)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        phase, part, config = (
            b.load(_word(b, args[0], k)) for k in (abi.TASK_PHASE, abi.TASK_PART, abi.TASK_CONFIG)
        )
        return context.make_tuple(b, result, [phase, part, b.load(_word(b, config, abi.PARTS))])

    return result(WORD), emit


@intrinsic
def size(_: Any, task: Any, index: Any) -> Any:
    """One of the run-time sizes that the kernel was launched with."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        config = b.load(_word(b, args[0], abi.TASK_CONFIG))
        return b.load(_word(b, config, b.add(args[1], I64(abi.SIZES))))

    return WORD(WORD, WORD), emit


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
def row_counts(_: Any, views: Any, stride: Any) -> Any:
    """How many rows of `stride` elements each view of a tuple holds."""
    result = types.BaseTuple.from_types([WORD] * len(views))

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        counts = [b.udiv(b.extract_value(args[0], [k, 1]), args[1]) for k in range(len(views))]
        return context.make_tuple(b, result, counts)

    return result(views, WORD), emit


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


@intrinsic
def move(_: Any, view: Any, target: Any, source: Any, count: Any) -> Any:
    """`view[target : target + count] = view[source : source + count]`, for a positive count."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        data, *starts, count = args
        for start in starts:
            address_in(context, b, data, b.add(start, b.sub(count, I64(1))))
        places = [address_in(context, b, data, start) for start in starts]
        cgutils.raw_memmove(b, *places, count, view.dtype.bitwidth // 8)

    return types.void(view, WORD, WORD, WORD), emit

"""What a kernel sees of its task: views of flat buffers, its share, and its sizes."""

import operator
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from jsparse.backends.cpu.intrinsics.memory import word_at
from jsparse.backends.cpu.intrinsics.scalars import I64, WORD
from jsparse.backends.cpu.runtime import abi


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
            builder.load(word_at(builder, args[0], abi.TASK_BUFFERS + k)) for k in range(1 << 20)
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
            b.load(word_at(b, args[0], k)) for k in (abi.TASK_PHASE, abi.TASK_PART, abi.TASK_CONFIG)
        )
        return context.make_tuple(b, result, [phase, part, b.load(word_at(b, config, abi.PARTS))])

    return result(WORD), emit


@intrinsic
def size(_: Any, task: Any, index: Any) -> Any:
    """One of the run-time sizes that the kernel was launched with."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        config = b.load(word_at(b, args[0], abi.TASK_CONFIG))
        return b.load(word_at(b, config, b.add(args[1], I64(abi.SIZES))))

    return WORD(WORD, WORD), emit


@intrinsic
def give_up(_: Any, task: Any) -> Any:
    """Has the member's first result filled with NaN, once all tasks are done."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        b.store(I64(1), word_at(b, args[0], abi.TASK_GAVE_UP))

    return types.void(WORD), emit


@intrinsic
def as_doubles(_: Any, view: Any) -> Any:
    """The same bytes as float64, which XLA has no buffers of unless x64 is on."""
    kind = View(types.float64)

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        doubles = cgutils.create_struct_proxy(kind)(context, b)
        doubles.data = b.bitcast(b.extract_value(args[0], 0), doubles.data.type)
        doubles.size = b.udiv(b.extract_value(args[0], 1), I64(64 // view.dtype.bitwidth))
        return doubles._getvalue()

    return kind(view), emit


@intrinsic
def row_counts(_: Any, views: Any, stride: Any) -> Any:
    """How many rows of `stride` elements each view of a tuple holds."""
    result = types.BaseTuple.from_types([WORD] * len(views))

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        counts = [b.udiv(b.extract_value(args[0], [k, 1]), args[1]) for k in range(len(views))]
        return context.make_tuple(b, result, counts)

    return result(views, WORD), emit


@intrinsic
def items(_: Any, views: Any, index: Any) -> Any:
    """`view[index]` for each of a tuple of views of indices."""
    result = types.UniTuple(WORD, len(views))

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        places = (address_in(context, b, x, args[1]) for x in cgutils.unpack_tuple(b, args[0]))
        return context.make_tuple(b, result, [b.sext(b.load(place), I64) for place in places])

    return result(views, WORD), emit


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

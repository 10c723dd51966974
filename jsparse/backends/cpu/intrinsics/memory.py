"""What the runtime needs: raw words, atomics and calls by address. Kernels use none of it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from jsparse.backends.cpu.intrinsics.scalars import I64, WORD
from jsparse.backends.cpu.runtime import abi


def word_at(builder: Any, address: Any, index: Any) -> Any:
    """A pointer to the word `index` words past an address."""
    base = builder.inttoptr(address, I64.as_pointer())
    return builder.gep(base, [I64(index) if isinstance(index, int) else index])


@intrinsic
def peek(_: Any, address: Any, index: Any) -> Any:
    """The word `index` words past an address."""
    return WORD(WORD, WORD), lambda c, b, s, a: b.load(word_at(b, *a))


@intrinsic
def poke(_: Any, address: Any, index: Any, value: Any) -> Any:
    """Stores the word `index` words past an address."""
    return types.void(
        WORD, WORD, WORD
    ), lambda c, b, s, a: b.store(a[2], word_at(b, *a[:2])) and None


@intrinsic
def fetch_add(_: Any, address: Any, index: Any, amount: Any) -> Any:
    """Atomically adds to a word, and returns what it held."""
    return WORD(WORD, WORD, WORD), lambda c, b, s, a: b.atomic_rmw(
        "add", word_at(b, *a[:2]), a[2], "acq_rel"
    )


@intrinsic
def observe(_: Any, address: Any, index: Any) -> Any:
    """Reads a word that another thread writes."""
    return WORD(WORD, WORD), lambda c, b, s, a: b.load_atomic(word_at(b, *a), "acquire", 8)


@intrinsic
def call(_: Any, function: Any, first: Any, second: Any, third: Any) -> Any:
    """Calls a C function of up to three word-sized arguments."""
    kind = ir.FunctionType(I64, [I64] * 3).as_pointer()
    return WORD(*[WORD] * 4), lambda c, b, s, a: b.call(b.inttoptr(a[0], kind), a[1:])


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

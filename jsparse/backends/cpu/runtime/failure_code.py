"""The LLVM IR of the handler in `failure`.

It writes the message from its end to its start, which is the order in which division gives a
number's digits, and hands it to XLA as an error.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir

from jsparse.backends.cpu.runtime import abi

I8, I32, I64 = (ir.IntType(bits) for bits in (8, 32, 64))
LONGEST_NUMBER = len(f"{-(2**64):,}")


class _Builder(ir.IRBuilder):
    """Adds loops, variables, and fields of XLA's structs. Addresses are 64-bit integers."""

    def pointer(self, address: Any, offset: int = 0, kind: Any = I64) -> Any:
        return self.inttoptr(self.add(address, I64(offset)), kind.as_pointer())

    def get(self, struct: Any, path: str, kind: Any = I64) -> Any:
        return self.load(self.pointer(struct, abi.offset(path), kind))

    def set(self, struct: Any, path: str, value: Any) -> None:
        self.store(value, self.pointer(struct, abi.offset(path), value.type))

    def word(self, address: Any, index: Any) -> Any:
        return self.load(self.pointer(self.add(address, self.mul(index, I64(8)))), align=4)

    def variable(self, value: Any) -> Any:
        with self.goto_entry_block():
            slot = self.alloca(value.type)
        self.store(value, slot)
        return slot

    def advance(self, variable: Any, amount: int) -> Any:
        value = self.add(self.load(variable), I64(amount))
        self.store(value, variable)
        return value

    def nonzero(self, value: Any) -> Any:
        return self.icmp_unsigned("!=", value, I64(0))

    @contextlib.contextmanager
    def while_nonzero(self, value: Callable[[], Any]) -> Iterator[None]:
        test, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        self.cbranch(self.nonzero(value()), body, end)
        self.position_at_end(body)
        yield
        self.branch(test)
        self.position_at_end(end)


def build(name: str) -> str:
    """A module with the handler, a C function of the call frame's address."""
    module, signature = ir.Module(), ir.FunctionType(I64, [I64])
    function = ir.Function(module, signature, name)
    b, (frame,) = _Builder(function.append_basic_block()), function.args
    _answer_version_query(b, frame)
    message = _write_message(b, frame)
    size = abi.STRUCTS["Error_Create_Args"].itemsize
    request = b.ptrtoint(b.alloca(I64, size // 8), I64)
    b.set(request, "Error_Create_Args.struct_size", I64(size))
    b.set(request, "Error_Create_Args.extension_start", I64(0))
    b.set(request, "Error_Create_Args.message", message)
    b.set(request, "Error_Create_Args.errc", I32(abi.INVALID_ARGUMENT))
    create = b.get(b.get(frame, "CallFrame.api"), "Api.XLA_FFI_Error_Create")
    b.ret(b.call(b.inttoptr(create, signature.as_pointer()), [request]))
    return str(module)


def _answer_version_query(b: _Builder, frame: Any) -> None:
    """Returns from the handler if the call only asks which FFI version it speaks."""
    link = b.variable(b.get(frame, "CallFrame.extension_start"))
    with b.while_nonzero(lambda: b.load(link)):
        extension = b.load(link)
        kind = b.get(extension, "Extension_Base.type", I32)
        with b.if_then(b.icmp_signed("==", kind, I32(abi.METADATA_EXTENSION))):
            metadata = b.get(extension, "Metadata_Extension.metadata")
            b.set(metadata, "Metadata.api_version.major_version", I32(abi.API_MAJOR))
            b.set(metadata, "Metadata.api_version.minor_version", I32(abi.API_MINOR))
            b.ret(I64(0))
        b.store(b.get(extension, "Extension_Base.next"), link)


def _write_message(b: _Builder, frame: Any) -> Any:
    """The address of the message, as a C string on the stack."""
    attribute = b.word(b.get(frame, "CallFrame.attrs.attrs"), I64(0))
    steps, count = b.get(attribute, "Array.data"), b.get(attribute, "Array.size")
    numbers = b.get(b.word(b.get(frame, "CallFrame.args.args"), I64(0)), "Buffer.data")
    room = b.add(b.mul(count, I64(LONGEST_NUMBER)), I64(1))
    start, left = b.variable(b.add(b.ptrtoint(b.alloca(I8, room), I64), room)), b.variable(count)

    def prepend(byte: Any) -> None:
        b.store(b.trunc(byte, I8), b.pointer(b.advance(start, -1), kind=I8))

    prepend(I64(0))
    with b.while_nonzero(lambda: b.load(left)):
        step = b.word(steps, b.advance(left, -1))
        field, byte = b.udiv(step, I64(256)), b.urem(step, I64(256))
        with b.if_else(b.nonzero(field)) as (number, text):
            with number:
                first = b.mul(b.sub(field, I64(1)), I64(2))
                _write_digits(b, prepend, b.word(numbers, b.add(first, I64(1))), byte)
                with b.if_then(b.nonzero(b.word(numbers, first))):
                    prepend(I64(ord("-")))
            with text:
                prepend(byte)
    return b.load(start)


def _write_digits(b: _Builder, prepend: Callable[[Any], None], value: Any, separator: Any) -> None:
    rest, written = b.variable(value), b.variable(I64(0))

    def write_digit() -> Any:
        prepend(b.add(b.urem(b.load(rest), I64(10)), I64(ord("0"))))
        b.store(b.udiv(b.load(rest), I64(10)), rest)
        return b.load(rest)

    with b.while_nonzero(write_digit):
        ends_group = b.not_(b.nonzero(b.urem(b.advance(written, 1), I64(3))))
        with b.if_then(b.and_(ends_group, b.nonzero(separator))):
            prepend(separator)

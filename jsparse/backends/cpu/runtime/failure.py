"""An FFI target that only fails, with a message.

Its handler is machine code, since a call may fail while Python is exiting. It is built with
llvmlite alone, so that a small program with a check never waits for numba.
"""

import functools
import string
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.backends.cpu.runtime import compiler, targets
from jsparse.backends.cpu.runtime.compiler import Kernel, KernelError

KERNEL = Kernel("fail")


@functools.cache
def can_fail() -> bool:
    """Whether `fail` can be used: this jaxlib's FFI is known, and the handler loads."""
    try:
        register()
    except KernelError:
        return False
    return True


def fail(message: str, like: Any, numbers: Sequence[Any]) -> Any:
    """Stops the program with `message` formatted by the scalar `numbers`; typed as `like`.

    A field is written as an integer: `{0}`, or with a separator of thousands, `{0:,}`.
    """
    steps = _steps(message, len(numbers))
    register()
    words = jnp.array([word for x in numbers for word in _sign_and_magnitude(x)], jnp.uint32)
    result = jax.ShapeDtypeStruct(like.shape, like.dtype)
    return targets.call(KERNEL, result, [words, like], steps)


def register() -> None:
    """Makes the handler an FFI target, once."""
    with compiler.lock:
        _register()


@functools.cache
def _register() -> None:
    targets.require_known_ffi()
    with compiler.reporting("the handler of failed checks cannot be compiled"):
        from jsparse.backends.cpu.runtime.failure_code import build

        handler = compiler.load_module(build(KERNEL.name), KERNEL.name)
    targets.register(KERNEL, handler)


def _steps(message: str, count: int) -> np.ndarray:
    """The message as `failure_code` reads it.

    A step is a byte of text, or for a field `256 * (1 + its index) + its separator's byte`:
    `"n={0:,}"` is `[110, 61, 256 + 44]`.
    """
    steps: list[int] = []
    unnumbered = 0
    for text, field, spec, _ in string.Formatter().parse(message):
        steps += text.encode()
        if field is None:
            continue
        index, separator = field or str(unnumbered), (spec or "").removesuffix("d")
        if not (index.isdecimal() and int(index) < count and separator in ("", ",", "_")):
            raise ValueError(
                f"{message!r} has the field {field!r} with the format {spec!r}. A check's message "
                f"can show its {count} numbers only as {{0}} or {{0:,}}."
            )
        steps.append(256 * (1 + int(index)) + ord(separator or "\0"))
        unnumbered += not field
    return np.array(steps, np.int64)


def _sign_and_magnitude(number: Any) -> list[Any]:
    """Whether a number is negative, and its magnitude, each as the halves of a 64-bit word."""
    x = jnp.asarray(number).reshape(())
    if x.dtype.kind != "u":
        x = x.astype(x.dtype if x.dtype == np.int64 else int)
    magnitude = abs(x).astype(np.uint64 if x.dtype.itemsize == 8 else np.uint32)
    high = magnitude >> np.uint64(32) if x.dtype.itemsize == 8 else 0
    halves = x < np.zeros((), x.dtype), 0, magnitude, high
    return [jnp.asarray(half).astype(np.uint32) for half in halves]

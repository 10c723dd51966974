"""Registering the CPU's lowerings, and doing without them where kernels cannot be compiled."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from jsparse.backends.cpu import runtime
from jsparse.core.settings import kernel_setting
from jsparse.primitives.operation import Lowering, Operation, Results

Function = TypeVar("Function", bound=Callable[..., Results])

_errors: list[str] = []


def largest(*operands: Any, **_: Any) -> int:
    """The work of a kernel that passes over its operands."""
    return int(max(x.size for x in operands))


def largest_if_float(*operands: Any, **_: Any) -> int:
    """`largest`, for a kernel whose last operand is float32 or float64."""
    return largest(*operands) if operands[-1].dtype in runtime.FLOATS else 0


def lowers(
    *operations: Operation, work: Callable[..., int] = largest
) -> Callable[[Function], Function]:
    """Decorates the CPU's lowering of these operations. `work` is as in `Lowering`."""

    def register(function: Function) -> Function:
        def run(*operands: Any, **params: Any) -> Results | None:
            insists = kernel_setting.value == "native"
            if _errors and not insists:
                return None
            try:
                runtime.require_llvm()
                return function(*operands, **params)
            except runtime.KernelError as error:
                if insists:
                    raise
                _do_without_kernels(error)
                return None

        for operation in operations:
            operation.register("cpu", Lowering(run, work))
        return function

    return register


def _do_without_kernels(error: runtime.KernelError) -> None:
    """Makes "auto" stop trying kernels, and warns the first time."""
    message = f"jsparse cannot compile its CPU kernels, and uses jax.lax, which is slower: {error}"
    _errors.append(message)
    if _errors[0] is message:  # Several threads can fail at once.
        warnings.warn(message, RuntimeWarning, stacklevel=2)

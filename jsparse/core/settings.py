"""The run-time choices. All are part of jit's cache key."""

import os
from contextlib import AbstractContextManager
from typing import Any

import jax

_KERNELS = ("auto", "portable", "native")
_ON_ERROR = ("raise", "nan")


def _checked(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise ValueError(f"{name}: got {value!r}; choose one of {', '.join(map(repr, choices))}.")
    return value


kernel_setting = jax.make_user_context(
    _checked("JSPARSE_KERNELS", os.environ.get("JSPARSE_KERNELS") or "auto", _KERNELS)
)
error_setting = jax.make_user_context("raise")
# For tests: while it is set, the CPU takes the paths that a GPU would.
accelerator_setting = jax.make_user_context(False)


def acting_platform(platform: str) -> str:
    """The platform whose paths this one takes."""
    return "cuda" if platform == "cpu" and accelerator_setting.value else platform


def is_cpu(platform: str) -> bool:
    """Whether a platform gets the CPU's own lowerings, and NumPy views of its arrays."""
    return acting_platform(platform) == "cpu"


def kernels(choice: str) -> AbstractContextManager[Any]:
    """Chooses how operations traced inside the `with` block are lowered.

    Args:
        choice: `"auto"` uses a CPU kernel where a problem is large enough to gain from it,
            `"native"` wherever the dtype has one, and `"portable"` uses `jax.lax` alone.
            The default comes from the environment variable `JSPARSE_KERNELS`.

    Example:
        >>> with js.kernels("portable"):
        ...     print(js.eye(2) @ jnp.array([3.0, 4.0]))
        [3. 4.]
    """
    return kernel_setting(_checked("kernels", choice, _KERNELS))


def on_error(choice: str) -> AbstractContextManager[Any]:
    """Chooses what happens when an operation would lose entries, as by too small a capacity.

    Args:
        choice: `"raise"` (the default), or `"nan"`: values and gradients become NaN, `nse` keeps
            the true count, and `validate`, `save` and `to_scipy` raise.

    Example:
        >>> with js.on_error("nan"):
        ...     a = js.asarray(jnp.ones(3), capacity=2)
        >>> print(a.nse, a.values)
        3 [nan nan]
    """
    return error_setting(_checked("on_error", choice, _ON_ERROR))

"""Where an equation comes from, for errors."""

from __future__ import annotations

import os
import sysconfig
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import jax
from jax.extend.core import JaxprEqn

_JAX = os.path.dirname(jax.__file__) + os.sep
_LIBRARIES = (
    _JAX,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib")),
)


class Equation(NamedTuple):
    """An equation, and the call of one of JAX's own jitted functions that it is part of, if any.

    JAX traces such a function once, so the equations inside remember some earlier caller.
    """

    eqn: JaxprEqn
    call: JaxprEqn | None

    @property
    def name(self) -> str:
        """The primitive's."""
        return self.eqn.primitive.name

    @property
    def result(self) -> Any:
        """The type of the first result."""
        return self.eqn.outvars[0].aval

    @property
    def inner_call(self) -> JaxprEqn | None:
        """The `call` of the equations that this one holds."""
        if self.call is None and self.name == "jit":
            source = self.eqn.params["jaxpr"].jaxpr.debug_info.func_src_info
            return self.eqn if _JAX in source else None
        return self.call

    def precision(self) -> AbstractContextManager[Any]:
        """Makes the precision of a `dot_general` the default, which sparse products take."""
        given = self.eqn.params["precision"]
        if given is None:
            return nullcontext()
        if isinstance(given, tuple):  # One for each operand.
            return jax.default_matmul_precision(max(given, key=lambda p: p.value).name.lower())
        is_named = isinstance(given, jax.lax.DotAlgorithmPreset) and given.name != "DEFAULT"
        return jax.default_matmul_precision(given.name if is_named else "highest")

    def error(self, reason: str) -> ValueError:
        """An error that names the operation and the user's line."""
        traceback = (self.call or self.eqn).source_info.traceback
        frames = [f for f in getattr(traceback, "frames", ()) if not f.file_name.startswith(_JAX)]
        frame = min(frames, key=lambda f: f.file_name.startswith(_LIBRARIES), default=None)
        within = f" (in {self.call.params['name']})" if self.call else ""
        line = f" at {frame.file_name}:{frame.line_num}" if frame else ""
        return ValueError(f"sparsify: {self.name}{within}{line}: {reason}")

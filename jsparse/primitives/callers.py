"""What JAX does not tell its extensions, read off the functions of JAX that are calling us.

This rests on their names, so tests pin it. Where none is found, callers take the careful course.
"""

import inspect
from collections.abc import Iterator
from itertools import islice, pairwise
from types import FrameType
from typing import Any


def program_being_lowered() -> Any:
    """The whole jaxpr that a lowering rule is called for, or None."""
    lowering = (x for x in _frames() if x.f_code.co_name == "lower_jaxpr_to_module")
    program = next((frame.f_locals.get("jaxpr") for frame in lowering), None)
    return getattr(program, "jaxpr", program)


def is_mapped_by_jacfwd() -> bool:
    """Whether a pytree's flattening function is called by a `tree_map` in `jax.jacfwd` itself."""
    names = [frame.f_code.co_qualname for frame in islice(_frames(), 8)]
    return ("tree_map", "jacfwd.<locals>.jacfun") in pairwise(names)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame:
        yield frame
        frame = frame.f_back

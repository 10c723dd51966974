"""The check that a matrix's index buffers describe a matrix at all."""

from jsparse.primitives.guard import Faults
from jsparse.primitives.settings import on_error
from jsparse.storage import SparseArray


def check_pattern(a: SparseArray, faults: Faults) -> None:
    """Refuses one member whose positions or coordinates are broken, or carry a mark."""
    if a.frozen:
        return
    found = Faults(faults.name)
    with on_error("nan"):
        for level in a.pattern.open(a.layout):
            level.check(found, "")
    if found.flag is not None:
        faults.check(
            found.flag,
            "the matrix's pattern is broken. Either an earlier operation failed where it could not "
            "raise, or jax.tree.map changed the index buffers: freeze the matrix first, or use "
            "a.map. a.validate() says more.",
        )

"""What can be said about an array, whatever its leaves are."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import is_traced
from jsparse.encoding import format_name
from jsparse.storage import SparseArray, per_member
from jsparse.storage.layout import Shape

_FEW_MEMBERS = 256  # A loop over more takes longer than compiling one vmap.


def is_shaped(a: SparseArray) -> bool:
    """Whether the values are enough like an array to give a shape, a dtype and a capacity."""
    try:
        return a.ndim == len(a.shape) and a.capacity is not None and bool(a.dtype.name)
    except Exception:  # Leaves can be any objects.
        return False


def why_unreadable(a: SparseArray) -> str | None:
    """A few words on why there are no entries to show, or None if the buffers can be read."""
    leaves = [*a.pattern.buffers(), a.buffer] if is_shaped(a) else [a.buffer]
    for leaf in leaves:
        if isinstance(leaf, jax.ShapeDtypeStruct):
            return "abstract"
        if not isinstance(leaf, jax.Array | np.ndarray):
            return f"leaves of type {type(leaf).__name__}"
    if not is_shaped(a):
        return f"values of shape {a.buffer.shape}"
    if is_traced(*leaves):
        return "traced"
    if any(leaf.dtype == jax.dtypes.float0 for leaf in leaves):
        return "cotangent"
    on_devices = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    if any(leaf.is_deleted() for leaf in on_devices):
        return "deleted"
    return None if all(leaf.is_fully_addressable for leaf in on_devices) else "on several hosts"


def fault_of(a: SparseArray) -> str | None:
    """What `validate` finds; in a large batch, in its first members."""
    try:
        if math.prod(a.batch_shape) <= _FEW_MEMBERS:
            a.validate()
        else:
            for _, member in first_members(a, _FEW_MEMBERS):
                member.validate()
    except Exception as error:  # Arrays of any shape and dtype can be put in as leaves.
        return str(error).removeprefix("validate").lstrip(": ")
    return None


def first_members(a: SparseArray, count: int | None) -> Iterator[tuple[Shape, SparseArray]]:
    """The index and the NumPy buffers of the first `count` members, or of all."""
    a = jax.tree.map(np.asarray, a)
    for index in itertools.islice(np.ndindex(a.batch_shape), count):
        yield index, jax.tree.map(lambda leaf: leaf[index], a)  # noqa: B023


def type_text(a: SparseArray) -> list[str]:
    """The static facts: dtype and shape, then the format."""
    encoding, n_batch = a.layout.encoding, a.n_batch if is_shaped(a) else 0
    levels = ", ".join(map(str, encoding.batched(n_batch).levels))
    name = format_name(encoding) or f"({levels})"
    notes = [f"n_batch={n_batch}"] * bool(n_batch)
    notes += [f"n_dense={len(a.layout.features)}"] * bool(a.layout.features)
    notes += ["view"] * a.layout.is_view + ["frozen"] * bool(a.frozen)
    if not is_shaped(a):
        return [str(list(a.layout.shape)), name, *notes]
    return [f"{a.dtype.name}[{', '.join(map(str, a.shape))}]", name, *notes]


def count_stored(a: SparseArray) -> int:
    """The entries of all members."""
    many = math.prod(a.batch_shape) > _FEW_MEMBERS
    with jax.ensure_compile_time_eval():
        counts: Any = per_member(lambda member: member.nse, a) if many else a.nse
    return int(np.asarray(counts).sum(dtype=np.int64))


def fill_text(a: SparseArray, count: int) -> list[str]:
    """How many entries there are, what share of the elements they cover, and the capacity."""
    layout = a.layout
    places = math.prod(n for dim, n in enumerate(layout.shape) if dim not in layout.features)
    places *= math.prod(a.batch_shape)
    inner = zip(layout.levels[layout.split :], layout.entry_shape)
    covered = count * math.prod(n for level, n in inner if not level.is_whole)
    share = f" ({min(100 * covered / places, 100):.3g}% full)" if places else ""
    return [f"nse={count}{share}", f"capacity={a.capacity}"]

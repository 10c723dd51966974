"""One node of a pytree: what kind it is, what its children are called, and where it lies."""

import dataclasses
import itertools
import numbers
from collections import deque
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.io.limits import MAX_DEPTH
from jsparse.ops.converting.partition import RowBlocks
from jsparse.storage import SparseArray
from jsparse.storage.shapes import check_shapes

NUMBERS = bool | int | float | complex


class Place(NamedTuple):
    """Where a node lies, as in `tree['layers'][0]['w']`."""

    text: str = "tree"
    depth: int = 0

    def __str__(self) -> str:
        return self.text

    def at(self, key: Any) -> "Place":
        """The place of a child."""
        if self.depth == MAX_DEPTH:
            raise ValueError(
                f"{self.text:.200}... is over {MAX_DEPTH} containers deep. Does one hold itself?"
            )
        return Place(f"{self.text}[{key!r:.60}]", self.depth + 1)


class Branch(NamedTuple):
    """A container's children by key, and how to make the same container of others."""

    children: dict[Any, Any]
    structure: Any

    def holding(self, children: list[Any]) -> Any:
        """The container with these children, in the order of the keys."""
        if self.structure is None:
            return dict(zip(self.children, children))
        return self.structure.unflatten(children)


def branch_of(x: Any) -> Branch | None:
    """None for a leaf, which our own arrays are here."""
    if x is None or isinstance(x, SparseArray) or is_split(x):
        return None
    if type(x) is dict:  # JAX would sort the keys, which need not be comparable.
        return Branch(x, None)
    visited = itertools.count()  # Only `x` is opened, even if it is its own child.
    children, structure = jax.tree.flatten_with_path(x, is_leaf=lambda _: next(visited) > 0)
    if children and not children[0][0]:
        return None
    keys = [_key(path[0]) for path, _ in children]
    if len(set(keys)) < len(keys):
        keys = list(range(len(keys)))
    return Branch({key: child for key, (_, child) in zip(keys, children)}, structure)


def _key(entry: Any) -> Any:
    return next((getattr(entry, f) for f in ("key", "name", "idx") if hasattr(entry, f)), entry)


def plain(x: Any) -> Any:
    """A key or a Python scalar in the types that a file has. Any other object becomes its repr."""
    if isinstance(x, np.generic):
        x = x.item()
    if isinstance(x, tuple):
        return tuple(map(plain, x))
    if isinstance(x, str):
        return str.__str__(x)  # Of an enum, the value.
    kind: Any
    for kind in bool, int, float, complex, bytes:
        if isinstance(x, kind):
            return kind(x)
    return None if x is None else repr(x)


def to_json(x: Any) -> Any:
    """What `plain` gave, in JSON's types."""
    if isinstance(x, tuple):
        return list(map(to_json, x))
    if isinstance(x, complex):
        return {"complex": [x.real, x.imag]}
    return {"bytes": x.hex()} if isinstance(x, bytes) else x


def from_json(x: Any) -> Any:
    """The inverse of `to_json`."""
    match x:
        case list():
            return tuple(map(from_json, x))
        case {"complex": [float(real), float(imag)]}:
            return complex(real, imag)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case dict():
            raise ValueError("its header is damaged.")
    return x


def is_key(x: Any) -> bool:
    """Whether an array, real or abstract, holds typed random keys."""
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def is_array(x: Any) -> bool:
    """Whether `x` is an array of any library, or stands for one."""
    return not isinstance(x, type) and hasattr(x, "shape") and hasattr(x, "dtype")


def is_hollow(a: SparseArray) -> bool:
    """Whether `a` only lends its structure to other leaves, as in some optimisers' states.

    `equinox.filter` puts None for the index buffers, and optax a mask or a norm for the values.
    """
    if not all(map(is_array, (*a.pattern.buffers(), a.buffer))):
        return True
    try:
        check_shapes(a, "")
    except ValueError:
        return True
    return False


def is_split(x: Any) -> bool:
    """Whether `x` is what `split_rows` gives, with nothing filtered out."""
    return isinstance(x, RowBlocks) and is_array(x.rows) and not is_hollow(x.blocks)


def hides_arrays(x: Any) -> bool:
    """Whether an object that is no pytree has numeric arrays among its attributes or items."""
    pending, seen = [x], {}
    while pending:
        x = pending.pop()
        # Functions, classes and modules have names, and are code.
        if id(x) in seen or isinstance(x, str | numbers.Number) or hasattr(x, "__name__"):
            continue
        seen[id(x)] = x
        if is_array(x):
            if x.dtype != object:
                return True
        elif isinstance(x, dict | list | tuple | deque):
            pending += x.values() if isinstance(x, dict) else x
        elif dataclasses.is_dataclass(x):
            pending += [getattr(x, field.name, None) for field in dataclasses.fields(x)]
        else:
            pending += getattr(x, "__dict__", {}).values()
    return False

"""Version 2 of our `.npz` files: a whole pytree. Its header is `{"version": 2, "tree": node}`.

    {"kind": "dict", "keys": [...], "children": [...]}      Any container but the next three.
    {"kind": "list", "children": [...]}                     "tuple" likewise.
    {"kind": "namedtuple", "name", "keys", "children"}
    {"kind": "row_blocks", "n_rows", "children"}            What `split_rows` gives.
    {"kind": "sparse", ...}                                 The fields of version 1.
    {"kind": "hollow", ..., "capacity", "values": node}     Likewise, for `nodes.is_hollow`.
    {"kind": "jax", "dtype", "weak"}, {"kind": "numpy", "dtype", "scalar"}, {"kind": "key", "impl"}
    {"kind": "python", "value"}                             A number, a string, bytes or None.
    {"kind": "object"}                                      A leaf that only `like` can give.

The arrays are numbered from 0 in the header's order, and the buffers of each lie in the folder of
that number. So no key is ever part of a member's name, and no member is read twice.
"""

import collections
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import is_traced, to_device
from jsparse.interop.host import checked_on_host
from jsparse.io import nodes
from jsparse.io.archive import KINDS, Archive
from jsparse.io.native_npz import (
    Budget,
    Members,
    describe_pattern,
    describe_sparse,
    on_disk,
    read_layout,
    read_pattern,
    read_sparse,
    read_values,
)
from jsparse.io.nodes import Place
from jsparse.ops.converting.partition import RowBlocks
from jsparse.ops.inputs import dtype_for, narrowed
from jsparse.storage import FrozenPattern, Pattern, SparseArray

Node = dict[str, Any]


def describe_tree(tree: Any) -> tuple[Node, Members]:
    """The header's root node and the arrays of the file. Refuses what could not be read back."""
    arrays: list[Members] = []
    root = _describe(tree, Place(), arrays)
    if root["kind"] == "object":
        raise ValueError(
            f"save takes an array or a pytree, but got {type(tree).__name__}, which is neither."
        )
    return root, {f"{i}/{name}": x for i, array in enumerate(arrays) for name, x in array.items()}


def _describe(x: Any, place: Place, arrays: list[Members]) -> Node:
    if isinstance(x, SparseArray) and nodes.is_hollow(x):
        return _describe_hollow(x, place, arrays)
    if nodes.is_split(x):
        parts = [_describe(getattr(x, f), place.at(f), arrays) for f in ("blocks", "rows")]
        return {"kind": "row_blocks", "n_rows": x.n_rows, "children": parts}
    if (branch := nodes.branch_of(x)) is None:
        node, members = _describe_leaf(x, f"save: {place}")
        arrays += [members] if members else []
        return node
    keys = list(map(nodes.plain, branch.children))
    if len(set(keys)) < len(keys):
        raise ValueError(f"save: {place} has two keys that print alike. Use strings or numbers.")
    children = [
        _describe(child, place.at(key), arrays)
        for key, child in zip(keys, branch.children.values())
    ]
    if type(x) in (list, tuple):
        return {"kind": type(x).__name__, "children": children}
    node = {"kind": "dict", "keys": list(map(nodes.to_json, keys)), "children": children}
    if isinstance(x, tuple) and tuple(keys) == getattr(x, "_fields", None):
        node |= {"kind": "namedtuple", "name": type(x).__name__}
    return node


def _describe_hollow(a: SparseArray, place: Place, arrays: list[Members]) -> Node:
    if not a.frozen and a.pattern.buffers():
        raise ValueError(
            f"save: {place} is not a valid sparse array: its index buffers do not suit its values. "
            "Combine a partitioned model before saving it."
        )
    fields, members = describe_pattern(a, ())
    arrays.append(members)
    levels = a.pattern.open(a.layout) if a.frozen else []
    capacity = levels[-1].reach.slots if levels else 1
    values = _describe(a.buffer, place.at("values"), arrays)
    return {"kind": "hollow", **fields, "capacity": capacity, "values": values}


def _describe_leaf(x: Any, name: str) -> tuple[Node, Members]:
    if isinstance(x, SparseArray):
        fields, members = describe_sparse(checked_on_host(x, name))
        return {"kind": "sparse", **fields}, members
    if is_traced(x):
        raise ValueError(f"{name} is traced. Call save outside jit, vmap and grad.")
    if isinstance(x, jax.Array) and nodes.is_key(x):
        data = np.asarray(jax.random.key_data(x))
        return {"kind": "key", "impl": str(jax.random.key_impl(x))}, {"values": data}
    if isinstance(x, jax.Array):
        return _describe_dense({"kind": "jax", "weak": jax.typeof(x).weak_type}, x, name)
    if isinstance(x, np.ndarray | np.generic) and not isinstance(
        x, str | bytes | np.ma.MaskedArray
    ):
        return _describe_dense({"kind": "numpy", "scalar": isinstance(x, np.generic)}, x, name)
    if x is None or isinstance(x, nodes.NUMBERS | str | bytes):
        return {"kind": "python", "value": nodes.to_json(nodes.plain(x))}, {}
    if nodes.is_array(x):
        raise ValueError(
            f"{name} is a {type(x).__name__}, but a file holds arrays of jsparse, JAX and NumPy. "
            "Convert it with js.asarray or np.asarray."
        )
    if nodes.hides_arrays(x):
        raise ValueError(
            f"{name} is a {type(x).__name__}, which holds arrays but is no pytree, so they would "
            "be lost. Register its class with jax.tree_util, or save its arrays in a dict."
        )
    return {"kind": "object"}, {}


def _describe_dense(node: Node, x: Any, name: str) -> tuple[Node, Members]:
    x = np.asarray(x)
    if not x.dtype.isnative:
        x = x.astype(x.dtype.newbyteorder("="))
    if on_disk(x.dtype).kind not in KINDS:
        raise ValueError(
            f"{name} has dtype {x.dtype}, but a file holds only numbers and strings, and never "
            "pickles. Convert it with astype."
        )
    dtype = (
        None
        if x.dtype.kind in "SU" or x.dtype.type in (np.longdouble, np.clongdouble)
        else x.dtype.name
    )
    return node | {"dtype": dtype}, {"values": x.view(on_disk(x.dtype))}


class TreeReader:
    """Reads the nodes of a file of `size` bytes, in order."""

    def __init__(self, archive: Archive, size: int) -> None:
        self._archive, self._budget, self._count = archive, Budget(size), 0
        self._patterns: dict[FrozenPattern, FrozenPattern] = {}

    def read(self, node: Any, place: Place) -> Any:
        """The tree under a node, in Python's own containers."""
        match node:
            case {"kind": "list" | "tuple" as kind, "children": list(children)}:
                items = self._children(range(len(children)), children, place)
                return items if kind == "list" else tuple(items)
            case {"kind": "dict" | "namedtuple", "keys": list(keys), "children": list(children)}:
                keys = list(map(nodes.from_json, keys))
                if len(set(keys)) == len(keys) == len(children):
                    items = self._children(keys, children, place)
                    if node["kind"] == "dict":
                        return dict(zip(keys, items))
                    return _namedtuple(str(node.get("name")), tuple(keys))(*items)
            case {"kind": "row_blocks", "n_rows": int(n_rows), "children": [_, _] as children}:
                blocks, rows = self._children(("blocks", "rows"), children, place)
                return _row_blocks(blocks, rows, n_rows, place)
        try:
            return self._leaf(node, place)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error.__cause__

    def _children(self, keys: Any, children: list[Any], place: Place) -> list[Any]:
        return [self.read(child, place.at(key)) for key, child in zip(keys, children)]

    def _leaf(self, node: Any, place: Place) -> Any:
        match node:
            case {"kind": "python", "value": value} if not isinstance(value, list):
                return nodes.from_json(value)
            case {"kind": "object"}:
                return None
            case {"kind": "sparse"}:
                return self._shared(read_sparse(node, self._next(), None, self._budget))
            case {"kind": "hollow", "capacity": int(capacity), "values": values}:
                a = _hollow(node, self._next(), capacity)
                return self._shared(a._reusing_pattern(self.read(values, place.at("values"))))
            case {"kind": "key", "impl": str(impl)}:
                return _keys(self._next().read("values"), impl)
            case {"kind": "numpy", "dtype": None | str() as dtype, "scalar": bool(scalar)}:
                folder = self._next()
                x = folder.read("values") if dtype is None else read_values(folder, dtype)
                return x[()] if scalar else x
            case {"kind": "jax", "dtype": str(dtype), "weak": bool(weak)}:
                x = read_values(self._next(), dtype)
                x = to_device(narrowed(x, dtype_for(x.dtype, None)))
                return _weakly_typed(x) if weak else x
        raise ValueError("its header is damaged.")

    def _shared(self, a: SparseArray) -> SparseArray:
        """Equal frozen patterns, as of a weight and its moments, share their plans."""
        frozen = a.frozen and self._patterns.setdefault(a.frozen, a.frozen)
        return SparseArray(a.layout, frozen, a.buffer) if frozen else a

    def _next(self) -> Archive:
        self._count += 1
        return self._archive.within(str(self._count - 1))


@functools.lru_cache(maxsize=256)  # Trees from two files then have one structure.
def _namedtuple(name: str, fields: tuple[Any, ...]) -> Any:
    return collections.namedtuple(name if name.isidentifier() else "Fields", fields, rename=True)


def _hollow(node: Node, folder: Archive, capacity: int) -> SparseArray:
    """A layout without values, and its pattern if that is frozen."""
    layout, _ = read_layout(node)
    if not node["frozen"]:
        return SparseArray(layout, Pattern((None,) * layout.split, (None,) * layout.split), None)
    frozen = FrozenPattern(read_pattern(folder, layout, ()))
    nothing = np.broadcast_to(False, (int(capacity), *layout.entry_shape))
    SparseArray(layout.for_new_values, frozen, nothing).validate()
    return SparseArray(layout, frozen, None)


def _keys(data: np.ndarray, impl: str) -> jax.Array:
    if data.dtype != np.uint32:
        raise ValueError(f"random keys are made of uint32, but these of {data.dtype}.")
    try:
        return jax.random.wrap_key_data(to_device(data), impl=impl)
    except TypeError as error:
        raise ValueError(str(error)) from None


def _weakly_typed(x: jax.Array) -> jax.Array:
    """As if made of a Python number, so that it goes on promoting as one."""
    weak = jnp.full(x.shape, np.zeros((), x.dtype).item())
    return weak.at[...].set(x) if weak.dtype == x.dtype else x


def _row_blocks(blocks: Any, rows: Any, n_rows: int, place: Place) -> RowBlocks:
    if isinstance(blocks, SparseArray) and nodes.is_split(RowBlocks(blocks, rows, n_rows)):
        suits = rows.shape == blocks.shape[:2] and jnp.issubdtype(rows.dtype, jnp.signedinteger)
        used = np.sort(np.extract(np.asarray(rows) != -1, np.asarray(rows))) if suits else None
        if used is not None and len(used) == n_rows and (used == np.arange(n_rows)).all():
            return RowBlocks(blocks, to_device(rows), n_rows)
    raise ValueError(f"{place}: the row blocks do not hold each of {n_rows:,} rows once.")

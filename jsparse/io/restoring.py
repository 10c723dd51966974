"""What a file held, put into the containers of a tree like it."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jsparse.core.arrays import is_traced, to_device
from jsparse.io import nodes
from jsparse.io.nodes import Place
from jsparse.ops.converting.partition import RowBlocks
from jsparse.ops.inputs import dtype_for
from jsparse.storage import SparseArray

_NO_DATA = "a leaf without data, such as None"


def restored(saved: Any, like: Any, place: Place) -> Any:
    """`like` with the arrays and numbers of `saved`. Containers match by their keys alone."""
    found, wanted = nodes.branch_of(saved), nodes.branch_of(like)
    if found and wanted:
        given = dict(zip(map(nodes.plain, wanted.children), wanted.children.values()))
        for key, child in given.items():
            if key not in found.children:
                raise _mismatch(place.at(key), "nothing", _kind(child))
        for key, child in found.children.items():
            if key not in given:
                raise _mismatch(place.at(key), _kind(child), "nothing")
        return wanted.holding(
            [restored(found.children[k], x, place.at(k)) for k, x in given.items()]
        )
    both = [x for x in (saved, like) if isinstance(x, SparseArray)]
    if len(both) == 2 and any(map(nodes.is_hollow, both)):
        return _hollow(saved, like, place)
    if _kind(saved) != _kind(like):
        raise _mismatch(place, _kind(saved), _kind(like))
    return like if _kind(like) == _NO_DATA else _placed(saved, like)


def _hollow(saved: SparseArray, like: SparseArray, place: Place) -> SparseArray:
    """Their values may differ in shape, as their capacities may."""
    if saved.layout.shape != like.layout.shape:
        raise _mismatch(place, _kind(saved), _kind(like))
    if nodes.is_array(saved.buffer) and nodes.is_array(like.buffer):
        return saved
    return saved._reusing_pattern(restored(saved.buffer, like.buffer, place.at("values")))


def _kind(x: Any) -> str:
    """What must be equal in the file and in `like`, in words."""
    if isinstance(x, SparseArray):
        return f"a sparse array of shape {x.layout.shape if nodes.is_hollow(x) else x.shape}"
    if nodes.is_split(x):
        return f"{x.blocks.shape[0]} row blocks of the shape {(x.n_rows, *x.blocks.shape[2:])}"
    if branch := nodes.branch_of(x):
        return "a container" if branch.children else _NO_DATA
    if isinstance(x, str | bytes) or not (isinstance(x, nodes.NUMBERS) or nodes.is_array(x)):
        return _NO_DATA
    shape = tuple(getattr(x, "shape", ()))
    if nodes.is_key(x):
        return f"random keys of shape {shape}"
    return f"a dense array of shape {shape}" if shape else "a number"


def _mismatch(place: Place, found: str, wanted: str) -> ValueError:
    return ValueError(
        f"at {place} the file has {found}, but like= has {wanted}. Pass a tree like the saved "
        "one; load the file without like= to see what that was."
    )


def _placed(saved: Any, like: Any) -> Any:
    """An array on the devices of its counterpart, if that one is committed to any."""
    if isinstance(saved, RowBlocks):
        blocks, rows = _placed(saved.blocks, like.blocks), _placed(saved.rows, like.rows)
        return RowBlocks(blocks, rows, saved.n_rows)
    model = like.buffer if isinstance(like, SparseArray) else like
    if not isinstance(model, jax.Array | jax.ShapeDtypeStruct) or isinstance(saved, nodes.NUMBERS):
        return saved
    if isinstance(saved, np.ndarray | np.generic):
        if saved.dtype.kind in "SU" or saved.dtype != dtype_for(saved.dtype, None):
            return saved  # JAX would narrow it.
        saved = to_device(saved)
    if is_traced(model) or not getattr(model, "committed", True) or model.sharding is None:
        return saved
    sharding = model.sharding
    if isinstance(sharding, NamedSharding):
        if not isinstance(sharding.mesh, Mesh):  # An abstract mesh has no devices.
            return saved
        if isinstance(saved, SparseArray):  # Its buffers have only the batch axes in common.
            batch = tuple(sharding.spec)[: min(saved.n_batch, like.n_batch)]
            sharding = sharding.update(spec=PartitionSpec(*batch))
    return jax.device_put(saved, sharding)

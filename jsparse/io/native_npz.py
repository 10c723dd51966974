"""Our `.npz` files of one array: its buffers as they are, and a JSON header that describes them.

jsparse         {"version", "encoding", "shape", "stored_shape", "dtype", "frozen"}
positions_k     For each level `k` of a batch member that has them; coordinates_k likewise.
window          The `?` offsets and strides of a view.
values          A dtype that NumPy lacks, such as bfloat16, as unsigned integers of its size.

The encoding is a batch member's, and "" if all levels are batch levels. Shapes have the batch axes.
"""

import dataclasses
import json
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import index_dtype, to_device
from jsparse.encoding import Encoding
from jsparse.interop.host import stored_elements
from jsparse.io.archive import Archive
from jsparse.io.limits import MAX_HEADER, check_sizes
from jsparse.ops.inputs import check_sums, dtype_for, misfits, narrowed, rounded
from jsparse.storage import FrozenPattern, Layout, Pattern, SparseArray, layout_of
from jsparse.storage.layout import Shape, buffer_dtype

HEADER = "jsparse"
ONE_ARRAY, TREE = 1, 2  # The versions of the format.

Members = dict[str, np.ndarray]

_FIELDS = {"encoding": str, "shape": list, "stored_shape": list, "frozen": bool}
_MAX_ENCODING = 2**16


@dataclasses.dataclass
class Budget:
    """How many more batch members a file may have: each is validated, even if it takes no bytes."""

    members: int


def describe_sparse(a: SparseArray) -> tuple[dict[str, Any], Members]:
    """The header's fields and the members for an array whose buffers are NumPy's."""
    fields, members = describe_pattern(a, a.batch_shape)
    return fields | {"dtype": a.dtype.name}, members | {"values": a.buffer.view(on_disk(a.dtype))}


def describe_pattern(a: SparseArray, batch: Shape) -> tuple[dict[str, Any], Members]:
    """The same for all but the values."""
    check_sizes(batch + a.layout.shape)
    fields = {
        "encoding": str(a.layout.encoding) if a.layout.levels else "",
        "shape": batch + a.layout.shape,
        "stored_shape": batch + a.layout.stored_shape,
        "frozen": a.frozen is not None,
    }
    members = {
        **{f"positions_{k}": x for k, x in enumerate(a.pattern.positions)},
        **{f"coordinates_{k}": x for k, x in enumerate(a.pattern.coordinates)},
        "window": a.pattern.window,
    }
    return fields, {name: x for name, x in members.items() if x is not None}


def with_header(header: dict[str, Any], members: Members) -> Members:
    """All members of a file."""
    text = json.dumps(header).encode()
    if len(text) > MAX_HEADER:
        raise ValueError(
            f"save: the tree takes {len(text):,} bytes to describe, over the limit of "
            f"{MAX_HEADER:,}. Put long lists of numbers in arrays."
        )
    return {HEADER: np.array(text), **members}


def on_disk(dtype: np.dtype) -> np.dtype:
    """The dtype that a file stores this one as."""
    is_numpys = dtype.type.__module__ in ("numpy", "builtins")
    return dtype if is_numpys else np.dtype(f"u{dtype.itemsize}")


def read_values(archive: Archive, dtype: Any) -> np.ndarray:
    """The member `values`, which the header says has this dtype."""
    own, values = _dtype(str(dtype)), archive.read("values")
    if values.dtype != on_disk(own):
        raise ValueError(f"the header says {own}, but the values are {values.dtype}.")
    return values.view(own)


def read_sparse(
    header: dict[str, Any], archive: Archive, dtype: Any, budget: Budget
) -> SparseArray:
    """The array that a header describes, validated, with values of `dtype`."""
    layout, batch = read_layout(header)
    values, shape, n = read_values(archive, header.get("dtype")), batch + layout.shape, len(batch)
    layout.encoding.batched(n).check_tensor(shape, values.dtype)
    if values.shape[:n] != batch or values.ndim != n + 1 + len(layout.entry_shape):
        raise ValueError(f"values of shape {values.shape} do not suit the shape {shape}.")
    budget.members -= math.prod(m or 1 for m in batch)
    if budget.members < 0:
        raise ValueError(f"a batch of shape {batch} has more members than the file has bytes.")
    pattern = read_pattern(archive, layout, () if header["frozen"] else batch)
    a = SparseArray(layout, FrozenPattern(pattern) if header["frozen"] else pattern, values)
    a.validate()
    return to_device(_with_dtype(a, dtype_for(a.dtype, dtype)))


def read_layout(header: dict[str, Any]) -> tuple[Layout, Shape]:
    """A member's layout, and the shape of the batch."""
    for name, kind in _FIELDS.items():
        if not isinstance(header.get(name), kind):
            raise ValueError(f"its header is damaged: {name!r} must be a {kind.__name__}.")
    text = header["encoding"][:_MAX_ENCODING]
    member = Encoding.parse(text) if text else Encoding([])
    shape, stored = tuple(header["shape"]), tuple(header["stored_shape"])
    check_sizes(shape)
    check_sizes(stored)
    encoding = member.batched(max(len(shape) - member.dim_rank, 0))
    encoding.check_no_symbols()
    n = encoding.n_batch
    viewed = [s.size if s.size is not None else m for s, m in zip(encoding.slices or (), shape)]
    ranks = {len(shape), len(stored), encoding.dim_rank}
    if len(ranks) > 1 or stored[:n] != shape[:n] or shape != tuple(viewed or stored):
        raise ValueError(f"the shapes {shape} and {stored} do not suit {encoding}.")
    index_dtype(*shape, *stored)
    return layout_of(encoding.member(), shape[n:], stored[n:]), shape[:n]


def read_header(archive: Archive) -> dict[str, Any]:
    """The header of a file whose version is known."""
    try:
        header = json.loads(archive.text(HEADER)[:MAX_HEADER])
    except json.JSONDecodeError:
        header = None
    if not isinstance(header, dict):
        raise ValueError("its header is damaged.")
    if header.get("version") not in (ONE_ARRAY, TREE):
        raise ValueError(
            f"it has format version {header.get('version')!r:.20}, but this jsparse reads versions "
            f"{ONE_ARRAY} and {TREE}. Upgrade jsparse."
        )
    if header["version"] == TREE and "tree" not in header:
        raise ValueError(
            f"it has format version {TREE}, but no tree. Upgrade jsparse if a later release wrote "
            "it; otherwise it is damaged."
        )
    return header


def _dtype(name: str) -> np.dtype:
    scalar = getattr(jnp, name, None)
    if not isinstance(scalar, type(jnp.float32)):
        raise ValueError(f"its dtype, {name[:40]!r}, is not one of JAX's.")
    return np.dtype(scalar)


def read_pattern(archive: Archive, layout: Layout, batch: tuple[int, ...]) -> Pattern:
    """The index buffers in the dtypes that the encoding gives them. `validate` checks the rest."""
    encoding, levels = layout.encoding, range(layout.split)

    def buffer(name: str, width: int, bound: int) -> np.ndarray | None:
        if name not in archive:
            return None
        x = archive.of_kind(name, "iu", len(batch) + 1)
        return narrowed(x, buffer_dtype(width, bound), f"in {name}, the index")

    bounds = [(level.m or size) - 1 for level, size in zip(layout.levels, layout.sizes)]
    coordinates = [buffer(f"coordinates_{k}", encoding.crd_width, bounds[k]) for k in levels]
    slots = [0 if c is None else c.shape[-1] for c in coordinates]
    positions = [buffer(f"positions_{k}", encoding.pos_width, slots[k]) for k in levels]
    return Pattern(tuple(positions), tuple(coordinates), _window(archive, layout, batch))


def _window(archive: Archive, layout: Layout, batch: tuple[int, ...]) -> np.ndarray | None:
    if not any(None in (s.offset, s.stride) for s in layout.encoding.slices or ()):
        return None
    window = archive.of_kind("window", "i", len(batch) + 2)
    if window.shape != (*batch, 2, len(layout.shape)) or (window[..., 1, :] < 1).any():
        raise ValueError("the view needs an offset and a positive stride for each axis.")
    return narrowed(window, jax.dtypes.canonicalize_dtype(window.dtype), "in the window, the index")


def _with_dtype(a: SparseArray, dtype: np.dtype) -> SparseArray:
    """The same buffers with other values. Padding need not fit."""
    if dtype == a.dtype:
        return a
    if misfits(a.buffer, dtype).any() or not a.layout.distinct:
        with jax.enable_x64(True):
            coords, values = stored_elements(a)
        check_sums(coords, narrowed(values, dtype))
    return a._reusing_pattern(rounded(a.buffer, dtype), a.layout.for_new_values)

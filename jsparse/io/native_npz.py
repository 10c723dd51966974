"""Our `.npz` files: an array's buffers as they are, and a JSON header that says what they are.

jsparse         {"version", "encoding", "shape", "stored_shape", "dtype", "frozen"}
positions_k     For each level `k` of a batch member that has them; coordinates_k likewise.
window          The `?` offsets and strides of a view.
values          A dtype that NumPy lacks, such as bfloat16, as unsigned integers of its size.

The encoding is a batch member's, and "" if all levels are batch levels. Shapes have the batch axes.
"""

import json
import math
from typing import IO, Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.encoding import Encoding
from jsparse.interop.host import stored_elements
from jsparse.io.archive import Archive
from jsparse.io.limits import check_sizes
from jsparse.ops.inputs import check_sums, dtype_for, misfits, narrowed, rounded
from jsparse.primitives.arrays import index_dtype, to_device
from jsparse.storage import FrozenPattern, Layout, Pattern, SparseArray, layout_of
from jsparse.storage.layout import buffer_dtype

HEADER = "jsparse"
VERSION = 1

_FIELDS = {"encoding": str, "shape": list, "stored_shape": list, "dtype": str, "frozen": bool}
_MAX_HEADER = 2**16


def write_npz(file: IO[bytes], a: SparseArray) -> None:
    """Writes an array whose buffers are NumPy's."""
    header = {
        "version": VERSION,
        "encoding": str(a.layout.encoding) if a.layout.levels else "",
        "shape": a.shape,
        "stored_shape": a.batch_shape + a.layout.stored_shape,
        "dtype": a.dtype.name,
        "frozen": a.frozen is not None,
    }
    members: dict[str, Any] = {
        HEADER: np.array(json.dumps(header).encode()),
        **{f"positions_{k}": x for k, x in enumerate(a.pattern.positions)},
        **{f"coordinates_{k}": x for k, x in enumerate(a.pattern.coordinates)},
        "window": a.pattern.window,
        "values": a.buffer.view(_on_disk(a.dtype)),
    }
    np.savez(file, **{name: x for name, x in members.items() if x is not None})


def _on_disk(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"u{dtype.itemsize}")


def read_npz(archive: Archive, dtype: Any, size: int) -> SparseArray:
    """The array that was saved in a file of `size` bytes, validated, with values of `dtype`."""
    header = _header(archive.text(HEADER))
    member = Encoding.parse(header["encoding"]) if header["encoding"] else Encoding([])
    own = _dtype(header["dtype"])
    shape, stored = tuple(header["shape"]), tuple(header["stored_shape"])
    check_sizes(shape)
    check_sizes(stored)
    encoding = member.batched(max(len(shape) - member.dim_rank, 0))
    encoding.check_tensor(shape, own)
    n, values = encoding.n_batch, archive["values"]
    viewed = [s.size if s.size is not None else m for s, m in zip(encoding.slices or (), shape)]
    if len(stored) != len(shape) or stored[:n] != shape[:n] or shape != tuple(viewed or stored):
        raise ValueError(f"the shapes {shape} and {stored} do not suit {encoding}.")
    index_dtype(*shape, *stored)
    layout = layout_of(encoding.member(), shape[n:], stored[n:])
    if values.dtype != _on_disk(own):
        raise ValueError(f"the header says {own}, but the values are {values.dtype}.")
    if values.shape[:n] != shape[:n] or values.ndim != n + 1 + len(layout.entry_shape):
        raise ValueError(f"values of shape {values.shape} do not suit the shape {shape}.")
    if math.prod(m or 1 for m in shape[:n]) > size:
        raise ValueError(f"a batch of shape {shape[:n]} has more members than the file has bytes.")

    pattern = _pattern(archive, layout, () if header["frozen"] else shape[:n])
    a = SparseArray(
        layout, FrozenPattern(pattern) if header["frozen"] else pattern, values.view(own)
    )
    a.validate()
    return to_device(_with_dtype(a, dtype_for(own, dtype)))


def _header(text: str) -> dict[str, Any]:
    try:
        header = json.loads(text[:_MAX_HEADER])
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise ValueError("its header is damaged.")
    if header.get("version") != VERSION:
        raise ValueError(
            f"it has format version {header.get('version')!r:.20}, but this jsparse reads version "
            f"{VERSION}. Upgrade jsparse."
        )
    for name, kind in _FIELDS.items():
        if not isinstance(header.get(name), kind):
            raise ValueError(f"its header is damaged: {name!r} must be a {kind.__name__}.")
    return header


def _dtype(name: str) -> np.dtype:
    scalar = getattr(jnp, name, None)
    if not isinstance(scalar, type(jnp.float32)):
        raise ValueError(f"its dtype, {name[:40]!r}, is not one of JAX's.")
    return np.dtype(scalar)


def _pattern(archive: Archive, layout: Layout, batch: tuple[int, ...]) -> Pattern:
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
    return a.reusing_pattern(rounded(a.buffer, dtype), a.layout.for_new_values)

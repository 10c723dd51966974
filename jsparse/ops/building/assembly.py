"""An array from the buffers of its levels."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jsparse.core.arrays import Array, cast, index_dtype, is_traced, to_device, to_host
from jsparse.core.placement import placed_from_host
from jsparse.core.settings import error_setting
from jsparse.encoding import FormatLike, resolve_format
from jsparse.ops.inputs import as_indices, as_shape, as_values
from jsparse.primitives.guard import Faults
from jsparse.storage import Layout, Pattern, SparseArray
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.layout import new_layout
from jsparse.storage.seal import seal
from jsparse.storage.shapes import check_shapes
from jsparse.storage.validate import check_member


@placed_from_host
def assemble(
    format: FormatLike,
    shape: Any,
    positions: Any,
    coordinates: Any,
    values: Any,
    *,
    n_batch: int | None = None,
    n_dense: int | None = None,
) -> SparseArray:
    """An array from buffers in MLIR's layout. They are checked; JAX arrays are not copied.

    Args:
        format: The format that the buffers are in.
        shape: The whole shape, batch axes included.
        positions: One buffer for each level, with None where a level has none; or only those
            there are; or a dict by level.
        coordinates: Likewise. A COO run may come interleaved, as one `[nse, k]` buffer.
        values: Flat as in MLIR, or `[capacity, *entry_shape]`, after any batch axes.
        n_batch: As for `asarray`.
        n_dense: As for `asarray`.

    Example:
        >>> a = js.assemble("csr", (2, 3), [None, [0, 2, 3]], [None, [0, 2, 1]], [1.0, 2.0, 3.0])
        >>> print(a.todense())
        [[1. 0. 2.]
         [0. 3. 0.]]
    """
    shape, values = as_shape(shape, name="assemble"), as_values(values, name="assemble")
    encoding = resolve_format(format, len(shape), n_batch=n_batch, n_dense=n_dense)
    encoding.check_tensor(shape, values.dtype)
    batch = shape[: encoding.n_batch]
    layout = new_layout(encoding.member(), shape[len(batch) :])
    given = _pattern(layout, len(batch), positions, coordinates)
    raw = SparseArray(layout, given, _shaped_values(values, layout, batch))
    check_shapes(raw, "assemble")

    def member(a: SparseArray) -> SparseArray:
        faults, dtype = Faults("assemble"), index_dtype(a.capacity, *layout.shape)
        signed = jax.tree.map(lambda x: _saturated(to_host(x), dtype), a.pattern)
        check_member(SparseArray(layout, signed, a.buffer), faults, len(batch))
        return seal(layout, signed.positions, signed.coordinates, a.buffer, faults)

    result = map_to_arrays(member, raw, batch, inherit=False)
    if is_traced(*given.buffers()) or error_setting.value != "raise":
        return result

    def original(new: Array, old: Array) -> Array:
        return old if (old.dtype, old.shape) == (new.dtype, new.shape) else new

    same_shapes = [x.shape for x in jax.tree.leaves(result)] == [
        x.shape for x in jax.tree.leaves(raw)
    ]
    return to_device(jax.tree.map(original, result, raw)) if same_shapes else result


def _saturated(x: Array, dtype: np.dtype) -> Array:
    """`x` as `dtype`; what does not fit stays out of range instead of wrapping into it."""
    have, limit = np.iinfo(x.dtype), np.iinfo(dtype).max
    return cast(x.clip(max(have.min, -limit), limit) if have.max > limit else x, dtype)


def _pattern(layout: Layout, n_batch: int, positions: Any, coordinates: Any) -> Pattern:
    kinds = layout.types[: layout.split]
    heads = [k for k, kind in enumerate(kinds) if kind.has_positions]
    listed = [k for k, kind in enumerate(kinds) if kind.has_coordinates]
    runs = [k for k in listed if not kinds[k].is_branchless]
    by_level = _by_level(positions, "positions", layout, n_batch, heads)
    found = _by_level(coordinates, "coordinates", layout, n_batch, listed, runs)
    for k in runs:
        end = layout.run_end(k)
        if end > k + 1 and k in found and not any(j in found for j in range(k + 1, end)):
            interleaved = found[k]
            count = math.prod(interleaved.shape[n_batch:])
            if count % (end - k) == 0 and interleaved.shape[n_batch + 1 :] in ((), (end - k,)):
                shape = (*interleaved.shape[:n_batch], count // (end - k), end - k)
                table = to_host(interleaved).reshape(shape)
                found.update({j: table[..., j - k].copy() for j in range(k, end)})
    for k, buffer in by_level.items():  # MLIR keeps one more loose position than it uses.
        if kinds[k].has_gaps and buffer.ndim and buffer.shape[-1] % 2:
            by_level[k] = to_host(buffer)[..., :-1]
    return Pattern(*(tuple(map(buffers.get, range(len(kinds)))) for buffers in (by_level, found)))


def _by_level(
    buffers: Any, what: str, layout: Layout, n_batch: int, *choices: list[int]
) -> dict[int, Array]:
    """The buffers by a member's level. A short list goes to the first choice of its length."""
    if isinstance(buffers, Mapping):
        pairs = [(int(k) - n_batch, buffer) for k, buffer in buffers.items()]
    else:
        buffers, rank = list(buffers), len(layout.levels)
        options = [range(-n_batch, rank), *choices, range(rank)]
        if any(buffer is None for buffer in buffers):
            options = [range(-n_batch, rank), range(rank)]
        levels = next((option for option in options if len(option) == len(buffers)), None)
        if levels is None:
            raise ValueError(
                f"assemble: {what} needs one item for each of the {n_batch + rank} levels, with "
                f"None where a level has none, but has {len(buffers)}."
            )
        pairs = list(zip(levels, buffers))
    found = {}
    for k, buffer in pairs:
        if buffer is not None:
            if k not in choices[0]:
                raise ValueError(f"assemble: level {n_batch + k} has no {what}; pass None for it.")
            checked = as_indices(buffer, name=f"assemble: {what}")
            found[k] = buffer if isinstance(buffer, jax.Array) and buffer.size else checked
    return found


def _shaped_values(values: Array, layout: Layout, batch: tuple[int, ...]) -> Array:
    entry, inner = layout.entry_shape, values.shape[len(batch) :]
    if values.shape[: len(batch)] == batch and inner and inner[1:] == entry:
        return values
    size = math.prod(entry)
    flat = len(inner) == 1 or (layout.has_fixed_capacity and inner)
    if values.shape[: len(batch)] != batch or not flat or not size or math.prod(inner) % size:
        raise ValueError(
            f"assemble: the values need the batch axes {batch}, then entries of shape {entry}, "
            f"flat or not, but have shape {values.shape}."
        )
    return to_host(values).reshape(*batch, math.prod(inner) // size, *entry)

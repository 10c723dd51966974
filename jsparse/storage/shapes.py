"""The shapes that an encoding needs of its buffers."""

from jsparse.storage.array import SparseArray


def check_shapes(a: SparseArray, name: str) -> None:
    """Refuses buffers whose shapes or dtypes do not suit the encoding."""
    layout, slots = a.layout, 1
    batch = () if a.frozen else a.batch_shape
    for k, level in enumerate(layout.levels[: layout.split]):
        kind, what = layout.types[k], f"{name}: level {a.n_batch + k} ({level.kind})"
        positions, coordinates = a.pattern.positions[k], a.pattern.coordinates[k]
        room = coordinates.shape[-1] if coordinates is not None and coordinates.ndim else 0
        length, slots = kind.lengths(level, layout.sizes[k], slots, room)
        for label, buffer, shape in (
            ("positions", positions, (*batch, length) if kind.has_positions else None),
            ("coordinates", coordinates, (*batch, slots) if kind.has_coordinates else None),
        ):
            found = None if buffer is None else buffer.shape
            if found != shape:
                needs = f"no {label}" if shape is None else f"{label} of shape {shape}"
                raise ValueError(f"{what} needs {needs}, but has {found or 'none'}.")
            if buffer is not None and buffer.dtype.kind not in "iu":
                raise ValueError(f"{what} needs integer {label}, but they are {buffer.dtype}.")
    expected = (*a.batch_shape, slots, *layout.entry_shape)
    if a.buffer.shape != expected:
        raise ValueError(f"{name}: the values need shape {expected}, but have {a.buffer.shape}.")


def require_fitting(a: SparseArray) -> None:
    """Refuses an operand whose leaves were replaced by those of other types."""
    a.pattern.require_integers()
    try:
        check_shapes(a, "A sparse array's buffers do not fit together")
    except ValueError as error:
        raise ValueError(
            f"{error} jax.tree.map and out_axes may only change the leading, batch axes. The "
            "result of jax.jacfwd has the input's axes last: read its .values."
        ) from None

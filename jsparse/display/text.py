"""Arrays as text: a summary with the first entries, and the level buffers in full."""

import math
from typing import IO

import numpy as np

from jsparse.display import facts
from jsparse.ops.inputs import require_sparse
from jsparse.storage import SparseArray, walk

_ENTRIES = 6


def summary(a: SparseArray) -> str:
    """The `repr`: type, format, fill and first entries, or as much of it as the leaves tell."""
    parts, lines = facts.type_text(a), []
    if reason := facts.why_unreadable(a):
        parts += [f"capacity={a.capacity}", reason] if facts.is_shaped(a) else [reason]
        if reason == "cotangent" and a.dtype.itemsize:
            lines = [f"values: {_short(np.asarray(a.buffer))}"]
    elif fault := facts.fault_of(a):
        parts += [f"capacity={a.capacity}", "invalid"]
        lines = [fault]
    else:
        parts += facts.fill_text(a, facts.count_stored(a))
        lines = entry_lines(a)
    return "\n  ".join([f"SparseArray({', '.join(parts)})", *lines])


def entry_lines(a: SparseArray) -> list[str]:
    """The first entries in storage order, one to a line, and `...` if there may be more."""
    shown: list[tuple[str, str]] = []
    for index, member in facts.first_members(a, 4 * _ENTRIES):
        entries, wanted = walk(member), _ENTRIES + 1 - len(shown)
        slots = range(len(entries.values)) if entries.mask is None else np.flatnonzero(entries.mask)
        for slot in slots[:wanted]:
            place = [
                *map(str, index),
                *(":" if c is None else str(c[slot]) for c in entries.coords),
            ]
            shown.append((f"[{', '.join(place)}]", _short(entries.values[slot])))
        if len(shown) > _ENTRIES:
            break
    more = len(shown) > _ENTRIES or math.prod(a.batch_shape) > 4 * _ENTRIES
    width = max((len(place) for place, _ in shown[:_ENTRIES]), default=0)
    return [f"{place:<{width}}  {value}" for place, value in shown[:_ENTRIES]] + ["..."] * more


def _short(x: np.ndarray) -> str:
    """A number, or the first few of an array."""
    return f"[{listing(x, 6)}]" if np.ndim(x) else str(x)


def listing(x: np.ndarray, most: int | None = None) -> str:
    """The elements with commas between them, `most` at most."""
    first = x.flat[:most]
    return ", ".join([*map(str, first), *["..."] * (len(first) < x.size)])


def dump(a: SparseArray, *, file: IO[str] | None = None) -> None:
    """Prints the level buffers, laid out as MLIR's `sparse_tensor.print` does.

    Each level has its own `crd` line, a batch is printed member by member, and a view prints its
    parent's buffers. Padding at the end of a buffer is left out, unless the array is invalid.

    Args:
        a: A concrete array.
        file: Where to print; by default, standard output.

    Example:
        >>> js.dump(js.asarray(np.array([[1, 0, 2], [0, 3, 0]])))
        ---- Sparse Tensor ----
        nse = 3
        dim = ( 2, 3 )
        lvl = ( 2, 3 )
        pos[1] : ( 0, 2, 3 )
        crd[1] : ( 0, 2, 1 )
        values : ( 1, 2, 3 )
        ----
    """
    if reason := facts.why_unreadable(require_sparse(a, "dump")):
        raise ValueError(
            f"dump needs concrete buffers, which this array lacks ({reason}). Under jit, call "
            "jax.debug.callback(js.dump, a)."
        )
    valid = facts.fault_of(a) is None
    for index, member in facts.first_members(a, None):
        title = f"Sparse Tensor{f' {list(index)}' if index else ''}"
        print(f"---- {title} ----", *_buffer_lines(member, a, valid), "----", sep="\n", file=file)


def _buffer_lines(member: SparseArray, whole: SparseArray, valid: bool) -> list[str]:
    def row(x: object) -> str:
        return f"( {listing(np.asarray(x))} )"

    lines, used = [], None if not valid else 1
    levels = member.pattern.open(member.layout)
    for k, level in enumerate(levels, whole.n_batch):
        parents, used = used, int(level.reach.extent) if valid else None
        if level.positions is not None:
            length = (
                None if parents is None else level.lengths(level.level, level.size, parents, 0)[0]
            )
            lines.append(f"pos[{k}] : {row(level.positions[:length])}")
        if level.coordinates is not None:
            lines.append(f"crd[{k}] : {row(level.coordinates[:used])}")
    values = member.buffer[:used]
    return [
        f"nse = {values.size}",
        f"dim = {row(whole.shape)}",
        f"lvl = {row(whole.batch_shape + member.layout.sizes)}",
        *lines,
        f"values : {row(values)}",
    ]

"""The invariants of stored buffers, checked the same way on concrete and on traced data."""

from collections.abc import Sequence

from jsparse.core.arrays import Array, changes, where
from jsparse.primitives.guard import Faults
from jsparse.primitives.sort import order
from jsparse.primitives.stream import run_starts
from jsparse.storage.array import SparseArray
from jsparse.storage.levels import StoredLevel
from jsparse.storage.seal import check_explicit_value
from jsparse.storage.walk import level_coordinates


def check_member(a: SparseArray, faults: Faults, n_batch: int = 0) -> None:
    """Checks one member's buffers against everything that its encoding claims."""
    levels = a.pattern.open(a.layout)
    for k, level in enumerate(levels):
        level.check(faults, f"level {n_batch + k} ({level.level.kind})")
    for k, level in enumerate(levels):
        if level.has_coordinates and not level.is_branchless:
            _check_run(levels[k : a.layout.run_end(k)], faults, n_batch + k)
    _check_overhang(a, levels, faults, n_batch)
    if a.layout.encoding.explicit_val is not None:
        check_explicit_value(a, faults)


def _check_run(run: Sequence[StoredLevel], faults: Faults, first: int) -> None:
    """Order and uniqueness in a level and the singletons under it."""
    ids = where(run[0].reach.mask, run[0].parent(None), -1)
    keys: list[Array] = [level.coordinate(None) for level in run]
    slots, ordered, unique = len(ids), True, False
    for k, level in enumerate(run):
        what = f"the coordinates of level {first + k}"
        ties = (~changes([ids, *keys[:k]], slots) & (ids >= 0))[1:]
        if level.level.ordered:
            faults.check(
                (ties & (keys[k][1:] < keys[k][:-1])).any(),
                f"{what} are not in order. Sort them, mark the level nonordered, or use "
                "from_coords.",
            )
        ordered = ordered and level.level.ordered
        if level.level.unique and not unique:
            if ordered:
                repeats = (ties & (keys[k][1:] == keys[k][:-1])).any()
            else:
                sizes = [level.size for level in run[: k + 1]]
                stream = order(ids, keys[: k + 1], ids, segments=run[0].above.slots, sizes=sizes)
                repeats = (
                    run_starts(stream.positions, stream.keys, slots).sum() < stream.positions[-1]
                )
            faults.check(
                repeats, f"{what} are not unique. Mark the level nonunique, or use from_coords."
            )
            unique = True


def _check_overhang(
    a: SparseArray, levels: Sequence[StoredLevel], faults: Faults, n_batch: int
) -> None:
    """Fill may reach past the shape; a coordinate that was stored on purpose may not."""
    for k, level in enumerate(levels):
        dim, block = level.level.dim, level.level.mod
        if block and dim in a.layout.overhang and not level.has_fill:
            coords = level_coordinates(levels[: k + 1])
            outer = next(c for c, other in zip(coords, levels) if other.level.dim == dim)
            size, mask = a.layout.stored_shape[dim], level.reach.mask
            faults.check_range(outer * block + coords[k], size, mask, f"axis {n_batch + dim}")

"""From an operation's entries to its result."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

from jsparse.core.arrays import Array, to_device
from jsparse.core.placement import placed
from jsparse.encoding import Encoding, FormatLike, resolve_format
from jsparse.primitives.guard import Faults
from jsparse.storage.array import SparseArray
from jsparse.storage.batch import per_member, walk_all
from jsparse.storage.convert import convert, store
from jsparse.storage.dense import from_dense, stored_whole
from jsparse.storage.encodings import (
    chosen_encoding,
    coo_encoding,
    result_encoding,
    target_encoding,
)
from jsparse.storage.entries import Entries
from jsparse.storage.marks import failed, inherited
from jsparse.storage.members import is_host_data, members, stack_leaves
from jsparse.storage.pack import pack
from jsparse.storage.seal import as_capacity


@placed
def build(
    name: str,
    make: Callable[..., Entries],
    *operands: Any,
    like: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
    bound: int | None = None,
) -> SparseArray:
    """The sparse result of an operation that is written for one member.

    Args:
        name: The operation's, for errors.
        make: Takes the operands' members, as `per_member` gives them, and returns the entries.
        operands: Sparse arrays, and dense ones that have the batch axes.
        like: The array whose format the result takes where it fits; by default the first operand.
        format: The user's format for the whole result, if any.
        capacity: The user's capacity, if any.
        bound: As for `pack`, valid for the format of `like`.
    """
    like, capacity = operands[0] if like is None else like, as_capacity(capacity)
    n_batch = max(x.n_batch for x in operands if isinstance(x, SparseArray))
    rebatched: list[Encoding] = []

    def member(*operands: Any) -> SparseArray:
        entries, faults = make(*operands), Faults(name)
        ndim = len(entries.shape)
        if format is None:
            encoding = result_encoding(like.layout, ndim, entries.features)
            same = encoding.levels == like.layout.levels
            return pack(
                entries,
                encoding,
                capacity,
                faults=faults,
                widen=True,
                bound=bound if same else None,
            )
        target = target_encoding(format, n_batch + ndim, n_batch, entries.features)
        target.check_tensor((0,) * (n_batch + ndim), entries.values.dtype)
        if target.n_batch == n_batch:
            return pack(entries, target.member(), capacity, faults=faults)
        rebatched.append(target)
        return pack(entries, coo_encoding(ndim, entries.features), faults=faults)

    result = per_member(member, *operands)
    return convert(result, rebatched[0], capacity, name=name) if rebatched else result


def build_whole(
    name: str,
    entries: Entries,
    *operands: Any,
    like: SparseArray,
    n_batch: int = 0,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """As `build`, from entries over all axes, of which the first `n_batch` become batch levels.

    The result inherits a mark from `like` and from the `operands` that the entries come from.
    """
    ndim = len(entries.shape)
    features = tuple(dim - n_batch for dim in entries.features if dim >= n_batch)
    encoding = chosen_encoding(format, like.layout, ndim, n_batch, features)
    faults = inherited(name, like, operands)
    return store(entries, encoding, as_capacity(capacity), faults=faults, widen=format is None)


def rebuild(
    name: str,
    make: Callable[..., Entries],
    *operands: Any,
    n_batch: int | None = None,
    like: SparseArray | None = None,
    format: FormatLike = None,
    capacity: int | None = None,
    bound: int | None = None,
) -> SparseArray:
    """`build`, mapped over the first `n_batch` axes only, and on NumPy for a batch of host data.

    `make` may get operands that still have batch axes, which `walk_all` reads as dimensions.
    """
    like = operands[0] if like is None else like
    most = max(x.n_batch for x in operands if isinstance(x, SparseArray))
    n_batch = most if n_batch is None else n_batch
    if most and not n_batch:
        return build_whole(
            name, make(*operands), *operands, like=like, format=format, capacity=capacity
        )
    if n_batch < most:
        operands = tuple(fold_batch(x, n_batch) for x in operands)
    run = functools.partial(build, name, make, like=like, format=format, capacity=capacity)
    batch = operands[0].shape[:n_batch]
    alike = all(x.shape[:n_batch] == batch for x in jax.tree.leaves(operands))
    if not (n_batch and alike and math.prod(batch) and is_host_data(operands)):
        return run(*operands, bound=bound)
    result = jax.eval_shape(functools.partial(run, bound=bound), *operands)
    if result.n_batch != n_batch:
        return run(*operands, bound=bound)
    options = {"format": result.layout.encoding, "capacity": result.capacity}
    parts = [run(*member, **options) for member in members(operands, batch)]
    return to_device(stack_leaves(parts, batch))


def fold_batch(a: SparseArray, n_batch: int) -> SparseArray:
    """`a` with at most `n_batch` batch levels. The others become sparse levels."""
    if a.n_batch <= n_batch:
        return a

    def folded(a: SparseArray) -> SparseArray:
        entries = walk_all(a)
        return build_whole(
            "asformat", entries, like=a, format=coo_encoding(a.ndim, entries.features)
        )

    function: Callable[[SparseArray], SparseArray] = folded
    for _ in range(n_batch):
        function = jax.vmap(function)
    return function(a)


def dense_result(
    x: Array,
    name: str,
    format: FormatLike,
    capacity: int | None,
    *operands: Any,
    drop_zeros: bool = False,
) -> Any:
    """A result that is dense unless the user gives a format. It then inherits from `operands`.

    All its elements are stored; with `drop_zeros`, only the others, as `asarray` does.
    """
    if format is None:
        return x
    if drop_zeros:
        stored = from_dense(x, resolve_format(format, x.ndim), capacity)
    elif x.ndim:
        encoding = target_encoding(format, x.ndim, 0, ())
        stored = convert(stored_whole(x), encoding, as_capacity(capacity))
    else:
        raise ValueError(f"{name}: the result is a scalar, so it takes no format=.")
    return failed(stored, inherited(name, operands))

"""The largest elements of each row, of each n:m group, or of a whole array."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jsparse.core.arrays import (
    Array,
    arange,
    index_dtype,
    namespace,
    scatter,
    take,
    to_host,
    unravel,
    where,
)
from jsparse.core.placement import placed
from jsparse.encoding import Encoding, FormatLike, resolve_format
from jsparse.ops.inputs import as_shape, as_values
from jsparse.ops.patterns.ranking import as_scores, best_first, best_of_rows, magnitude
from jsparse.primitives.guard import Faults
from jsparse.storage import Entries, SparseArray, pack, walk_all, without_duplicates
from jsparse.storage.batch import map_to_arrays
from jsparse.storage.build import rebuild
from jsparse.storage.convert import store
from jsparse.storage.encodings import target_encoding
from jsparse.storage.entries import at_most, permuted
from jsparse.storage.seal import as_capacity


@placed
def top_k(
    a: Any,
    k: int | None = None,
    format: FormatLike = None,
    *,
    axis: int | None = -1,
    by: Callable[[Array], Array] = magnitude,
    capacity: int | None = None,
) -> SparseArray:
    """Keeps the `k` elements of largest magnitude in each row, or in each group of an n:m format.

    Of equal scores the lower coordinate wins, and NaN beats every number. Gradients reach the
    elements that are kept. When traced, the capacity is `k` for each row at most.

    Args:
        a: A dense array, or a sparse one, of which only stored elements compete.
        k: A static count; for an n:m format, by default `n`.
        format: By default a sparse `a`'s own, and CSR for a dense one.
        axis: The axis along which elements compete; None for all axes at once.
        by: Gives the score of each value. `lambda v: v` keeps the highest values.
        capacity: The slots of the result.

    Example:
        >>> w = np.array([[1.0, -4.0, 3.0, 2.0]])
        >>> print(js.top_k(w, 1).todense(), js.top_k(w, format=js.n_m(2, 4)).todense())
        [[ 0. -4.  0.  0.]] [[ 0. -4.  3.  0.]]
    """
    encoding: Encoding | None = None
    if not isinstance(a, SparseArray):
        a = to_host(as_values(a, name="top_k"))
        encoding = resolve_format(format or ("csr" if a.ndim > 1 else None), a.ndim)
    elif format is not None:
        encoding = target_encoding(format, a.ndim, a.n_batch, a.layout.features)
    axis = None if axis is None else np.lib.array_utils.normalize_axis_index(axis, a.ndim)
    count, group = _count_and_group(k, axis, encoding)

    def rule(n_batch: int) -> _Rule:
        return _Rule(count, None if axis is None else axis - n_batch, group, by)

    if isinstance(a, SparseArray):
        a, n = a if a.layout.distinct else without_duplicates(a), min(a.n_batch, axis or 0)
        bound = min(a.capacity, a.layout.possible_entries(a.layout.shape))
        return rebuild(
            "top_k",
            lambda a: rule(n).of_entries(walk_all(a).explode()),
            a,
            n_batch=n,
            format=format,
            capacity=capacity,
            bound=bound if a.layout.has_blocks and n == a.n_batch else None,
        )
    assert encoding is not None
    encoding.check_tensor(a.shape, a.dtype)
    n, capacity = encoding.n_batch, as_capacity(capacity)
    if n > (axis or 0):
        return store(rule(0).of_dense(a), encoding, capacity, faults=Faults("top_k"))

    def member(x: Array) -> SparseArray:
        return pack(rule(n).of_dense(x), encoding.member(), capacity, faults=Faults("top_k"))

    return map_to_arrays(member, a, a.shape[:n], capacity)


def _count_and_group(
    k: int | None, axis: int | None, encoding: Encoding | None
) -> tuple[int, int | None]:
    level = next((lv for lv in (encoding.levels if encoding else ()) if lv.n is not None), None)
    if k is None and level is None:
        raise ValueError("top_k needs k, or an n:m format such as format=js.n_m(2, 4).")
    try:
        (count,) = as_shape((level.n if level and k is None else k,), name="top_k")
    except ValueError:
        raise ValueError(f"top_k: k must be a static integer, 0 or more, but is {k!r}.") from None
    if level is None:
        return count, None
    if axis != level.dim or count > (level.n or 0):
        raise ValueError(
            f"top_k: the format keeps {level.n} of every {level.m} along axis {level.dim}, but "
            f"k={count} and axis={axis} were asked for. Leave k out and pass axis={level.dim}."
        )
    return count, level.mod


@dataclasses.dataclass(frozen=True)
class _Rule:
    """Keep `k` along `dim`, or along all dimensions; if there is a `group`, of every so many."""

    k: int
    dim: int | None
    group: int | None
    by: Callable[[Array], Array]

    def scores(self, values: Array) -> Array:
        return as_scores(to_host(self.by(values)), values.shape, "top_k: by")

    def of_dense(self, x: Array) -> Entries:
        dims = range(x.ndim)
        along = list(dims) if self.dim is None else [self.dim]
        across = [dim for dim in dims if dim not in along]
        outer, inner = ([x.shape[dim] for dim in side] for side in (across, along))
        rows, length = math.prod(outer), math.prod(inner)
        index_dtype(rows * length)
        x = x.transpose(*across, *along).reshape(rows, length)
        scores, size = self.scores(x), self.group or length
        xp, k, groups = namespace(scores), min(self.k, size), -(-length // max(size, 1))
        if groups * size > length:  # The overhang of the last group loses every tie.
            lowest = -np.inf if scores.dtype.kind == "f" else np.iinfo(scores.dtype).min
            margin = xp.full((rows, groups * size - length), lowest, scores.dtype)
            scores = xp.concatenate([scores, margin], axis=1)
        places = to_host(best_of_rows(scores.reshape(rows, groups, size), k))
        places = (places + arange(groups, places)[None, :, None] * size).reshape(rows * groups * k)
        row = arange(len(places), places) // max(groups * k, 1)
        entries = Entries(
            (*outer, *inner),
            (*unravel(row, outer), *unravel(places, inner)),
            take(x.reshape(rows * length), row * length + places),
            places < length if groups * size > length else None,
            sorted_by=tuple(dims),
            distinct=True,
        )
        return permuted(entries, np.argsort(across + along).tolist())

    def of_entries(self, entries: Entries) -> Entries:
        keys = list(zip(entries.coords, entries.shape))
        along = tuple(range(len(keys))) if self.dim is None else (self.dim,)
        rows = [key for dim, key in enumerate(keys) if dim not in along]
        if self.group and self.dim is not None:
            coordinate, size = keys[self.dim]
            rows.append((coordinate // self.group, -(-size // self.group)))
        in_order = tuple(dim for dim in entries.sorted_by if dim in along) == along
        ties = [] if in_order else [keys[dim] for dim in along]
        scores = self.scores(where(entries.mask, entries.values))
        stream, slots = best_first(scores, entries.mask, rows, ties), len(scores)
        # A slot is among the first `k` of its row if the slot `k` before it is in another row.
        earlier = arange(slots, stream.values) - min(self.k, slots)
        chosen = earlier < 0
        for key in stream.keys[: len(rows)]:
            chosen = chosen | (key != take(key, earlier))
        chosen = chosen & stream.live
        keep = scatter(slots, where(chosen, stream.values, -1), chosen, fill=False)
        return at_most(entries.keep(keep), self.k * math.prod(size for _, size in rows))

"""One step of prune-and-regrow training, at a fixed capacity.

The work is done on a *skeleton*: the same index buffers, with a dimension for each level above the
entries and one number for each entry. Blocks and features then need no cases of their own.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import (
    Array,
    accumulator,
    arange,
    fit,
    is_traced,
    ravel,
    scatter,
    take,
    unravel,
    where,
)
from jsparse.core.placement import placed
from jsparse.ops.inputs import as_values, require_sparse
from jsparse.ops.patterns.randomness import distinct_places
from jsparse.ops.patterns.ranking import as_scores, best_first, magnitude
from jsparse.primitives.guard import Faults
from jsparse.storage import (
    Entries,
    Layout,
    SparseArray,
    convert,
    coo_encoding,
    layout_of,
    pack,
    per_member,
    spread,
    unview,
    walk,
    without_duplicates,
)
from jsparse.storage.dense import by_level
from jsparse.storage.lookup import locate_in_member
from jsparse.storage.pack import level_coordinate
from jsparse.storage.walk import stored_mask

_ALONE = "Give it the state of these weights alone, such as follow(state.mu['w'])."


@placed
def regrow(
    w: SparseArray, count: Any, grow: Any, *, importance: Any = None
) -> tuple[SparseArray, Callable[[Any], Any]]:
    """Moves the `count` weakest entries of `w` to places where it stores nothing.

    The moved entries start at 0. Format, capacity and `nse` stay the same, so the step can run
    inside `jit` and `scan`. Blocks and feature vectors move whole, ranked by the sum of their
    magnitudes. In an n:m format an entry moves within its group, and a group gives up one at most.
    A frozen `w` comes back unfrozen.

    Args:
        w: The weights. Each member of a batch is treated alone.
        count: How many entries to move; it may be traced. Fewer move if places run out.
        grow: Where they go. A key from `jax.random.key` draws places uniformly. An array of
            `w`'s shape, such as the dense gradient, gives those of its largest magnitudes; if it is
            sparse, only its entries are candidates.
        importance: An array like `w.values` whose magnitudes rank the entries, in their stead.

    Returns:
        The new weights, and a function `follow`. It takes a pytree of arrays that are laid out like
        `w.values`, such as an optimiser's state for these weights alone, and moves their items to
        the new slots. Moved entries get 0; scalars, such as a step count, pass through.

    Example:
        >>> w = js.asarray(np.array([[0.0, 0.1, 0.0, 5.0]]))
        >>> w, follow = js.regrow(w, 1, np.array([[0.0, 9.0, 2.0, 9.0]]))
        >>> print(w.coordinates[1], w.values, follow(np.array([7.0, 8.0])))
        [2 3] [0. 5.] [0. 8.]
    """
    w = unview(require_sparse(w, "regrow"))
    if np.ndim(count) or not jnp.issubdtype(jnp.result_type(count), np.integer):
        raise ValueError(f"regrow: count must be one integer, but is {count!r}. Round it first.")
    if not is_traced(count) and count < 0:
        raise ValueError(f"regrow: count must be 0 or more, but is {count}.")
    most = w.capacity if is_traced(count) else min(int(count), w.capacity)
    importance = w.buffer if importance is None else as_values(importance, name="regrow")
    if importance.shape != w.buffer.shape:
        raise ValueError(
            f"regrow: importance needs the shape of w.values, {w.buffer.shape}, but has "
            f"{importance.shape}."
        )
    count = (
        count.clip(max=min(most, np.iinfo(count.dtype).max)).astype(np.int32)
        if is_traced(count)
        else np.int32(most)
    )
    new, source = _regrow(w, importance, _as_candidates(grow, w), count, most)
    return new, jax.tree_util.Partial(_follow, w, new, source)


def _is_key(x: Any) -> bool:
    return isinstance(x, jax.Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _as_candidates(grow: Any, w: SparseArray) -> Any:
    if _is_key(grow) and not grow.ndim:
        return jax.random.split(grow, w.batch_shape) if w.n_batch else grow
    if not (isinstance(grow, SparseArray) or _is_key(grow)):
        grow = as_values(grow, name="regrow")
    if _is_key(grow) or grow.shape != w.shape:
        raise ValueError(
            f"regrow: grow must be one key from jax.random.key, or an array of shape {w.shape}, "
            f"but has shape {grow.shape}. Wrap a raw key with jax.random.wrap_key_data."
        )
    if not isinstance(grow, SparseArray):
        return grow
    if grow.n_batch != w.n_batch:
        grow = convert(grow, coo_encoding(len(w.layout.shape)).batched(w.n_batch), name="regrow")
    return without_duplicates(grow)


@functools.partial(jax.jit, static_argnums=4)
def _regrow(
    w: SparseArray, importance: Array, grow: Any, count: Array, most: int
) -> tuple[SparseArray, Array]:
    def member(w: SparseArray, importance: Array, grow: Any) -> tuple[SparseArray, Array]:
        layout, capacity = w.layout.for_new_values, w.capacity
        w = SparseArray(layout, w._device_pattern(), w.buffer)
        summed, ranked = (without_duplicates(w._reusing_pattern(x)) for x in (w.buffer, importance))
        _, values, mask = spread(ranked)
        old = SparseArray(_skeleton(layout), summed.pattern, _strength(where(mask, values)))
        entries = walk(old)
        entries = entries.keep(_inside(layout, entries.coords))
        candidates = _candidates(grow, old, layout, most)
        choose = _within_groups if layout.levels[layout.split - 1].n else _anywhere
        slots, places = choose(old, entries, candidates, count, most)
        coords = tuple(
            c.at[slots].set(p, mode="drop")
            for c, p in zip(map(jnp.asarray, entries.coords), places)
        )
        # Slots are numbered from 1 here, so that what packing fills with 0 comes from nowhere.
        numbers = jnp.arange(1, old.capacity + 1, dtype=np.int32).at[slots].set(0, mode="drop")
        moved = Entries(entries.shape, coords, numbers, entries.mask, distinct=True)
        new = pack(moved, old.layout.encoding, capacity, faults=Faults("regrow"))
        source = where(stored_mask(new), new.buffer) - 1
        result = SparseArray(layout, new.pattern, _gathered(summed.buffer, source))
        if not layout.distinct:
            first, _ = locate_in_member(
                w._reusing_pattern(old.buffer, old.layout), walk(new).coords
            )
            source = where(source >= 0, first, -1)
        return result, source

    return per_member(member, w, importance, grow)


def _skeleton(layout: Layout) -> Layout:
    levels = [
        dataclasses.replace(level, dim=k, floordiv=None, mod=None)
        for k, level in enumerate(layout.levels[: layout.split])
    ]
    return layout_of(layout.encoding.replace(levels=levels), layout.sizes[: layout.split])


def _strength(values: Array) -> Array:
    """One score for each entry."""
    sizes = magnitude(values)
    if values.ndim > 1:
        wide = jnp.promote_types(accumulator(sizes.dtype), np.float32)
        sizes = sizes.sum(axis=tuple(range(1, values.ndim)), dtype=wide)
    return as_scores(sizes, values.shape[:1], "regrow")


def _inside(layout: Layout, places: Any) -> Array:
    """Which places of the skeleton do not lie in the overhang of a block or a group."""
    inside = jnp.ones(len(places[0]), bool)
    for dim in layout.overhang:
        parts = zip(layout.levels, places)
        corner = sum(c * (level.floordiv or 1) for level, c in parts if level.dim == dim)
        inside = inside & (corner < layout.shape[dim])
    return inside


def _candidates(grow: Any, old: SparseArray, layout: Layout, most: int) -> Entries:
    """Free places of the skeleton, with their scores as values."""
    sizes, total = old.shape, math.prod(old.shape)
    if not (isinstance(grow, SparseArray) or _is_key(grow)):
        own = walk(old)
        taken = where(own.mask, ravel(own.coords, sizes), -1)
        free = scatter(total, taken, jnp.zeros(len(taken), bool), fill=True)
        places = tuple(unravel(jnp.arange(total, dtype=taken.dtype), sizes))
        scores = _strength(by_level(grow, layout))
        return Entries(sizes, places, scores, free & _inside(layout, places))
    if isinstance(grow, SparseArray):
        given = walk(grow).explode()
        places = tuple(map(level_coordinate, layout.levels, [given.coords] * len(sizes), sizes))
        scores = _strength(where(given.mask, given.values)[:, None])
        listed = Entries(sizes, places, scores, given.mask)
        found = walk(pack(listed, coo_encoding(len(sizes)), faults=Faults("regrow")))
    else:
        for_places, for_scores = jax.random.split(grow)
        # However the draw falls, `most` of these are not taken, if so many are free at all.
        enough = total if layout.has_fixed_capacity else min(old.capacity + most, total)
        places = tuple(distinct_places(for_places, sizes, enough))
        found = Entries(sizes, places, jax.random.bits(for_scores, (enough,), np.uint32))
    return found.keep(~locate_in_member(old, found.coords)[1] & _inside(layout, found.coords))


def _anywhere(
    old: SparseArray, entries: Entries, candidates: Entries, count: Array, most: int
) -> tuple[Array, list[Array]]:
    """The slots to move, or the capacity where none does, and the places that they go to."""
    weakest, best = (
        _weakest(entries.values, entries.mask),
        best_first(candidates.values, candidates.mask),
    )
    count = jnp.minimum(count, jnp.minimum(entries.mask.sum(dtype=np.int32), best.positions[-1]))
    slots = where(arange(most, count) < count, fit(weakest, most), old.capacity)
    return slots, [take(c, fit(best.values, most)) for c in candidates.coords]


def _within_groups(
    old: SparseArray, entries: Entries, candidates: Entries, count: Array, most: int
) -> tuple[Array, list[Array]]:
    """The same, where the weakest entry of a group may go to that group's best free place."""
    *outer, _ = old.shape
    groups = math.prod(outer)

    def firsts(order: Array, mask: Array, group: Array) -> Array:
        """For each group, how early its first item comes in `order`."""
        listed = jnp.arange(len(order), dtype=np.int32)
        owner = where(listed < mask.sum(dtype=np.int32), take(group, order), -1)
        return scatter(groups, owner, listed, "min", fill=len(order))

    best = best_first(candidates.values, candidates.mask).values
    weakest, homes = _weakest(entries.values, entries.mask), ravel(entries.coords[:-1], outer)
    offer = firsts(best, candidates.mask, ravel(candidates.coords[:-1], outer))
    group = take(homes, weakest)
    moves = (take(firsts(weakest, entries.mask, homes), group) == arange(len(weakest), group)) & (
        take(offer, group) < len(best)
    )
    slots = where(moves & (jnp.cumsum(moves, dtype=np.int32) <= count), weakest, old.capacity)
    return slots, [take(c, take(best, take(offer, group))) for c in candidates.coords]


def _weakest(scores: Array, mask: Array) -> Array:
    """The slots under `mask`, by rising score. NaN comes last."""
    reverse = where(~jnp.isnan(scores), -scores, -math.inf) if scores.dtype.kind == "f" else ~scores
    return best_first(reverse, mask).values


def _gathered(x: Array, source: Array) -> Array:
    return where(source >= 0, take(x, source))


def _follow(old: SparseArray, new: SparseArray, source: Array, tree: Any) -> Any:
    def moved(x: Any) -> Any:
        if isinstance(x, SparseArray):
            if x.layout.shape != old.layout.shape or (
                old.frozen and x.frozen not in (None, old.frozen)
            ):
                raise ValueError(
                    f"regrow: follow met a sparse array of shape {x.shape} that does not have the "
                    f"pattern of these weights. {_ALONE}"
                )
            # Equinox's filters leave None in place of the index buffers.
            has_pattern = x.frozen or x.pattern.buffers()
            return (new if has_pattern else x)._reusing_pattern(moved(x.values))
        if not np.ndim(x):
            return x
        if x.shape[: source.ndim] != source.shape:
            raise ValueError(
                f"regrow: follow takes arrays with the leading shape {source.shape}, an item for "
                f"each slot, but got shape {x.shape}. {_ALONE}"
            )
        return per_member(_gathered, x, source, n_batch=new.n_batch)

    return jax.tree.map(moved, tree, is_leaf=lambda x: isinstance(x, SparseArray))

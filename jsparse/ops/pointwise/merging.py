"""Co-iteration of two sparse arrays: the pattern is their union, intersection or difference."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core import sharding
from jsparse.core.arrays import Array, cast, is_traced, take, to_device, where
from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import asformat
from jsparse.ops.inputs import require_sparse, result_dtype
from jsparse.ops.pointwise.mapping import on_stored
from jsparse.ops.pointwise.matching import broadcast_intersection, growth
from jsparse.ops.pointwise.streams import (
    build_from_streams,
    has_form,
    in_form,
    resized,
    stream_layout,
)
from jsparse.primitives.coiterate import coiterate, merge_values
from jsparse.primitives.positions import expand
from jsparse.primitives.sort import order
from jsparse.primitives.stream import Stream
from jsparse.storage import Layout, SparseArray, build, per_member, without_duplicates
from jsparse.storage.blocks import keeps_blocks, off_grid, on_grid
from jsparse.storage.build import fold_batch
from jsparse.storage.layout import Shape
from jsparse.storage.seal import as_capacity
from jsparse.storage.walk import stored_mask

Function = Callable[..., Any]
_FUSED: dict[Any, str] = {jnp.add: "add", jnp.subtract: "subtract", jnp.multiply: "multiply"}


class Rule(NamedTuple):
    """What a merge stores where both operands have an entry, or only one. None stores nothing.

    With `zero_filled`, the cases are one function of ours, which gets 0 for a missing entry.
    """

    both: Function | None
    left: Function | None
    right: Function | None
    zero_filled: bool = False


@placed
def merge(
    a: SparseArray,
    b: SparseArray,
    both: Function | None,
    left: Function | None = None,
    right: Function | None = None,
    *,
    format: FormatLike = None,
    capacity: int | None = None,
) -> SparseArray:
    """`both(x, y)` where both arrays store an entry, `left(x)` or `right(y)` where only one does.

    A case that is None stores nothing, as in MLIR's `sparse_tensor.binary`. The functions work
    element by element, see the sum of any duplicates, and never see padding or another's case.

    Args:
        a: A sparse array.
        b: A sparse array that broadcasts with `a`.
        both: The function for the intersection.
        left: The function for what only `a` stores.
        right: The function for what only `b` stores.
        format: By default `a`'s where it fits.
        capacity: The slots of the result. By default exact for concrete, unbatched patterns, else
            as many as the cases can need.

    Example:
        >>> a, b = js.asarray(np.array([6.0, 0.0, 4.0])), js.asarray(np.array([2.0, 5.0, 0.0]))
        >>> print(js.merge(a, b, jnp.divide, left=jnp.negative).todense())
        [ 3.  0. -4.]
    """
    a, b = require_sparse(a, "merge"), require_sparse(b, "merge")
    cases = {"both": both, "left": left, "right": right}
    for case, f in cases.items():
        if f is not None and not callable(f):
            raise ValueError(f"merge: {case} must be a function or None, but is {f!r}.")
    if all(f is None for f in cases.values()):
        raise ValueError("merge needs a function for at least one of both, left and right.")
    return merge_by(Rule(both, left, right), a, b, "merge", format, capacity)


def broadcast_shape(a: Any, b: Any, name: str) -> Shape:
    """The shape that two operands broadcast to. Its size may exceed any integer type."""
    shapes = [getattr(x, "shape", ()) for x in (a, b)]
    rank = max(map(len, shapes))
    sizes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    if any(1 != m != n != 1 for m, n in sizes):
        raise ValueError(f"{name}: shapes {shapes[0]} and {shapes[1]} do not broadcast.")
    return tuple(n if m == 1 else m for m, n in sizes)


def reformatted(a: SparseArray, format: FormatLike, capacity: int | None) -> SparseArray:
    """`a` in the format and capacity asked for; `a` itself if it has them."""
    same = (format is None or format == a.encoding) and as_capacity(capacity) in (None, a.capacity)
    return a if same else asformat(a, format, capacity=capacity)


def merge_by(
    rule: Rule, a: SparseArray, b: SparseArray, name: str, format: FormatLike, capacity: int | None
) -> SparseArray:
    """`merge` under any rule, by the first of four routes that fits.

    Operands with one pattern combine their values. Those with like blocks merge their grids of
    blocks. An intersection that broadcasts looks one operand up in the other. All else is merged as
    two sorted streams.
    """
    whole, capacity = broadcast_shape(a, b, name), as_capacity(capacity)
    # Summing duplicates or copying a view keeps the slots alike only if the batches are alike.
    alike = (a.layout.distinct and not a.layout.is_view) or a.batch_shape == b.batch_shape
    if rule.both is not None and alike and a._shares_pattern(b, any_features=True):
        return reformatted(_on_shared_pattern(rule, a, b), format, capacity)
    like = max(a, b, key=lambda x: len(x.layout.shape))
    shape = whole[len(whole) - len(like.layout.shape) :]
    if (
        a.layout.shape == b.layout.shape
        and keeps_blocks([a, b], None)
        and (rule.zero_filled or not a.layout.overhang)
    ):
        own = format in (None, a.encoding)
        grid = merge_by(rule, on_grid(a), on_grid(b), name, None, capacity if own else None)
        return reformatted(off_grid(grid, a.layout, whole), None if own else format, capacity)

    a, b = (fold_batch(x, max(x.ndim - len(shape), 0)) for x in (a, b))
    options: dict[str, Any] = {"like": like, "format": format, "capacity": capacity}
    options["bound"] = _block_bound(rule, a, b, like, shape)
    if rule.left is rule.right is None and (growth(a, shape), growth(b, shape)) != (1, 1):
        combine = functools.partial(_where_both, rule)
        return build(
            name, lambda a, b: broadcast_intersection(a, b, shape, combine, name), a, b, **options
        )
    features = set.intersection(
        *({dim + len(shape) - len(x.layout.shape) for dim in x.layout.features} for x in (a, b))
    )
    form = stream_layout(like.layout, shape, features)

    # A sum that is to fit the operands' own capacity probably has equal patterns.
    keeps_slots = (
        rule.zero_filled
        and rule.both in (jnp.add, jnp.subtract)
        and format is None
        and a.layout == b.layout
        and a.capacity == b.capacity == capacity
        and has_form(a.layout, form)
    )
    options["most"] = 2 * a.capacity * keeps_slots

    def merged(a: SparseArray, b: SparseArray) -> Stream:
        streams = in_form(a, form, name), in_form(b, form, name)
        return (_merged_if_unlike if keeps_slots else _merged)(rule, *streams)

    return build_from_streams(name, merged, a, b, form=form, **options)


def _slots(rule: Rule, a: int, b: int) -> int:
    """The most entries that a result can have, given the operands'."""
    if rule.left is rule.right is None:
        return min(a, b)
    return a * (rule.left is not None) + b * (rule.right is not None)


def _block_bound(
    rule: Rule, a: SparseArray, b: SparseArray, like: SparseArray, shape: Shape
) -> int | None:
    """The most blocks that a result with the blocks of `like` can have."""
    if not like.layout.has_blocks or like.layout.shape != shape:
        return None
    counts = [
        x.capacity * (1 if x is like else _elements(x.layout, shape) * growth(x, shape))
        for x in (a, b)
    ]
    return min(_slots(rule, *counts), like.layout.possible_entries(shape))


def _elements(layout: Layout, shape: Shape) -> int:
    """How many elements an entry holds once its features are broadcast to `shape`."""
    inner = zip(layout.levels[layout.split :], layout.entry_shape)
    own = shape[len(shape) - len(layout.shape) :]
    return int(np.prod([own[level.dim] if level.is_whole else n for level, n in inner]))


def _merged(rule: Rule, a: Stream, b: Stream) -> Stream:
    if rule.zero_filled and rule.both in _FUSED:
        dtype = result_dtype(a.values, b.values)
        a, b = (x._replace(values=cast(x.values, dtype)) for x in (a, b))
        return merge_values(a, b, _FUSED[rule.both])
    union = not (rule.left is rule.right is None)
    positions, keys, left, right = coiterate(a, b, union=union)
    if rule.both is None or (rule.left is None) != (rule.right is None):
        cases = zip(rule, _cases(left >= 0, right >= 0))
        kept = functools.reduce(lambda x, y: x | y, (mask for f, mask in cases if f is not None))
        ids = where(kept, expand(positions, len(left)), -1)
        stream = order(ids, [*keys, left], right, segments=len(positions) - 1, ids_ascend=True)
        stream = resized(stream, _slots(rule, len(a.values), len(b.values)))
        positions, keys = stream.positions, stream.keys[:-1]
        left, right = (where(stream.live, x, -1) for x in (stream.keys[-1], stream.values))
    x, y = take(a.values, left), take(b.values, right)
    return Stream(positions, keys, _combined(rule, x, y, left >= 0, right >= 0))


def _merged_if_unlike(rule: Rule, a: Stream, b: Stream) -> Stream:
    """A sum in as many slots as each operand has, which is asked for where the patterns are equal.

    They may be so without sharing buffers, as after `jax.checkpoint`. That is seen at run time.
    """
    pairs = list(zip((a.positions, *a.keys), (b.positions, *b.keys)))
    if not is_traced(*jax.tree.leaves(pairs)):
        return _merged(rule, a, b)

    def on_one_pattern(a: Stream, b: Stream) -> Stream:
        return a._replace(values=_where_both(rule, a.values, b.values, a.live))

    def on_union(a: Stream, b: Stream) -> Stream:
        return resized(_merged(rule, a, b), len(a.values))

    leaves, structure = jax.tree.flatten((a, b))
    is_equal = functools.reduce(jnp.logical_and, (jnp.array_equal(*pair) for pair in pairs))
    is_equal, *leaves = sharding.vary_alike([sharding.in_every_member(is_equal), *leaves])
    return lax.cond(is_equal, on_one_pattern, on_union, *jax.tree.unflatten(structure, leaves))


def _cases(in_a: Array, in_b: Array) -> tuple[Array, Array, Array]:
    if in_a is in_b:
        return in_a, np.zeros(1, bool), np.zeros(1, bool)
    return in_a & in_b, in_a & ~in_b, ~in_a & in_b


def _where_both(rule: Rule, x: Array, y: Array, mask: Array) -> Array:
    return _combined(rule, x, y, mask, mask)


def _combined(rule: Rule, x: Array, y: Array, in_a: Array, in_b: Array) -> Array:
    """The result's values, given both operands' in its slots and which of those are entries."""
    if rule.zero_filled:
        return _zero_filled(rule.both, x, y, in_a, in_b)
    x, y = jnp.broadcast_arrays(*to_device((x, y)))
    result = None
    for f, mask, arrays in zip(rule, _cases(in_a, in_b), ((x, y), (x,), (y,))):
        if f is not None:
            values = on_stored(functools.partial(_elementwise, f), mask, arrays, None)
            result = values if result is None else where(mask, values, result)
    return result


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _zero_filled(f: Function, x: Array, y: Array, in_a: Array, in_b: Array) -> Array:
    return f(where(in_a, x), where(in_b, y))


def _elementwise(f: Any, *arrays: Array) -> Array:
    result, shape = jnp.asarray(f(*arrays)), arrays[0].shape
    if result.shape not in ((), shape):
        raise ValueError(
            f"merge: a function must return one value for each that it gets, but returned shape "
            f"{result.shape} for {shape}. To change the features, use map on the result."
        )
    return jnp.broadcast_to(result, shape)


def _on_shared_pattern(rule: Rule, a: SparseArray, b: SparseArray) -> SparseArray:
    assert rule.both is not None
    additive = rule.zero_filled and rule.both in (jnp.add, jnp.subtract)
    if additive and a.n_batch == b.n_batch and (a.layout.distinct or a.dtype == b.dtype):
        values = rule.both(a.buffer, b.buffer)  # Padding and duplicates need no care.
    else:
        a, b = without_duplicates(a), without_duplicates(b)
        eager = rule.zero_filled and not is_traced(*jax.tree.leaves((a, b)))
        values = (_compiled_shared_values if eager else _shared_values)(rule, a, b)
    entry_shape = values.shape[values.ndim - len(a.layout.entry_shape) :]
    return a._reusing_pattern(values, a.layout.with_entry_shape(entry_shape))


def _shared_values(rule: Rule, a: SparseArray, b: SparseArray) -> Array:
    def member(a: SparseArray, b: SparseArray) -> Array:
        return _where_both(rule, a.buffer, b.buffer, stored_mask(a))

    return per_member(member, a, b, reads=())


_compiled_shared_values = jax.jit(_shared_values, static_argnums=0)

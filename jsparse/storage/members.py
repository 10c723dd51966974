"""The members of a batch: mapped over by `vmap`, taken one by one, or rearranged."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jsparse.core import sharding
from jsparse.core.arrays import Array, is_traced, namespace, on_host, to_device, to_host
from jsparse.storage.array import SparseArray
from jsparse.storage.layout import Shape


def vmap_members(function: Callable[..., Any], operands: Sequence[Any], n_batch: int) -> Any:
    """`per_member` with no regard for marks."""
    if not (n_batch or is_traced(*jax.tree.leaves(operands))):
        return to_device(function(*operands))
    return to_device(sharding.call_on_mesh(lambda x: _mapped(function, x, n_batch), operands))


def _mapped(function: Callable[..., Any], operands: Sequence[Any], depth: int) -> Any:
    if not depth:
        return function(*operands)
    sizes = [_leading_size(x, depth) for x in operands]
    distinct = {n for n in sizes if n is not None}
    if len(distinct - {1}) > 1:
        raise ValueError(f"batch axes of sizes {sorted(distinct - {1})} do not broadcast.")
    size = next(iter(distinct - {1}), 1)
    axes = tuple(0 if n == size else None for n in sizes)
    operands = [
        x if n in (None, size) else jax.tree.map(lambda leaf: leaf[0], x)
        for x, n in zip(operands, sizes)
    ]
    split = sharding.split_alike([x if n == size else None for x, n in zip(operands, sizes)])
    operands = [new if n == size else x for new, x, n in zip(split, operands, sizes)]
    return jax.vmap(lambda *members: _mapped(function, members, depth - 1), axes)(*operands)


def _leading_size(x: Any, depth: int) -> int | None:
    if isinstance(x, SparseArray):
        return x.buffer.shape[0] if x.n_batch == depth else None
    return next((leaf.shape[0] for leaf in jax.tree.leaves(x)), None)


def is_host_data(*trees: Any) -> bool:
    """Whether every leaf is concrete and on one CPU, so that NumPy can work on it."""
    return on_host(*map(to_host, jax.tree.leaves(trees)))


def members(tree: Any, batch_shape: Shape) -> Iterator[Any]:
    """The members of a pytree whose leading axes broadcast to these, in row-major order.

    An unbatched sparse array is every member.
    """
    leaves, structure = jax.tree.flatten(tree)
    leaves = [to_host(leaf) for leaf in leaves]
    n = 0 if isinstance(tree, SparseArray) and not tree.n_batch else len(batch_shape)
    sizes = leaves[0].shape[:n] if leaves else ()
    for index in np.ndindex(batch_shape):
        index = tuple(k % size for k, size in zip(index, sizes))
        yield jax.tree.unflatten(structure, [leaf[index] for leaf in leaves])


def stack_leaves(trees: Sequence[Any], batch_shape: Shape) -> Any:
    """Pytrees of equal structure as one, with `batch_shape` before every leaf's axes."""

    def stacked(*leaves: Array) -> Array:
        leaves = tuple(map(to_host, leaves))
        return namespace(*leaves).stack(leaves).reshape(batch_shape + leaves[0].shape)

    return jax.tree.map(stacked, *trees) if batch_shape else trees[0]


def map_leaves(function: Callable[..., Array], *arrays: SparseArray) -> SparseArray:
    """Rearranges the batch axes of every leaf alike, on NumPy for host data."""
    return to_device(jax.tree.map(lambda *leaves: function(*map(to_host, leaves)), *arrays))


def with_batch_shape(a: SparseArray, batch: Shape, *, broadcast: bool = False) -> SparseArray:
    """The same members with their batch axes reshaped, or broadcast."""
    if batch == a.batch_shape:
        return a

    def leaf(x: Array) -> Array:
        shape = batch + x.shape[a.n_batch :]
        return namespace(x).broadcast_to(x, shape) if broadcast else x.reshape(shape)

    return map_leaves(leaf, a)

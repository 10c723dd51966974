"""A matrix as a batch of row blocks, one for each device."""

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from jsparse.core import sharding
from jsparse.core.arrays import (
    Array,
    arange,
    fit,
    namespace,
    scatter,
    take,
    to_device,
    where,
)
from jsparse.core.placement import placed_from_host
from jsparse.encoding import FormatLike
from jsparse.ops.inputs import require_sparse
from jsparse.storage import Entries, SparseArray, build_whole, walk


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RowBlocks:
    """What `split_rows` returns: a pytree whose leaves all lead with the axis of the blocks.

    Attributes:
        blocks: The batch, of shape `(parts, height, columns)`.
        rows: `[parts, height]`, the matrix's row that each row of a block is; -1 for padding.
        n_rows: The number of rows of the matrix.
    """

    blocks: SparseArray
    rows: jax.Array
    n_rows: int = dataclasses.field(metadata={"static": True})

    def join(self, y: jax.Array) -> jax.Array:
        """A dense result by block and row, `[parts, height, ...]`, in the matrix's row order.

        Inside `shard_map`, the rows of other shards are zero: add them with `lax.psum`.
        """
        if y.shape[:2] != self.rows.shape:
            raise ValueError(
                f"join needs one item for each row of each block, so the leading shape "
                f"{self.rows.shape}, but got shape {y.shape}."
            )
        return sharding.call_on_mesh(RowBlocks._scattered, self, y)

    def _scattered(self, y: jax.Array) -> jax.Array:
        spec = PartitionSpec(None, *sharding.spec_of(jax.typeof(y))[2:])
        explicit = jax.sharding.get_abstract_mesh().explicit_axes
        places: Any = jnp.zeros((self.n_rows, *y.shape[2:]), y.dtype).at[self.rows]
        return (places.max if y.dtype == bool else places.add)(
            y, mode="drop", wrap_negative_indices=False, out_sharding=spec if explicit else None
        )

    def __matmul__(self, x: Any) -> jax.Array:
        if isinstance(x, SparseArray) or jnp.ndim(x) > 2:
            raise ValueError(
                "Row blocks multiply a dense vector or matrix. For anything else, compute with "
                ".blocks, and put a dense result in order with .join."
            )
        return self.join(self.blocks @ x)


jax.export.register_pytree_node_serialization(
    RowBlocks,
    serialized_name="jsparse.RowBlocks",
    serialize_auxdata=lambda static: str(*static).encode(),
    deserialize_auxdata=lambda data: (int(data),),
)


@placed_from_host
def split_rows(
    a: SparseArray, parts: int, *, format: FormatLike = None, capacity: int | None = None
) -> RowBlocks:
    """Splits a matrix into a batch of row blocks of equal height and balanced entry counts.

    Rows are dealt out by length, so two blocks' counts differ by the longest row at most. Rows
    keep their order within a block, and those that share a format's blocks stay together.

    Args:
        a: A sparse array without batch levels. Its first axis is split.
        parts: The number of blocks, usually that of the devices.
        format: The blocks' format; by default `a`'s.
        capacity: The slots of each block; by default the largest count, or `a`'s if it is traced.

    Returns:
        `split`, for which `split @ x` equals `a @ x`. Shard it along its first axis.
        `split.blocks` is the batch, and `split.join(y)` puts its results in `a`'s row order.

    Example:
        >>> split = js.split_rows(js.asarray(np.tril(np.ones((4, 4)))), 2)
        >>> print(split.blocks.shape, split.blocks.nse, split @ jnp.ones(4))
        (2, 2, 4) [5 5] [1. 2. 3. 4.]
    """
    if require_sparse(a, "split_rows").n_batch:
        raise ValueError(
            f"split_rows splits one matrix, but this is a batch of shape {a.shape}. A batch can "
            "be sharded as it is."
        )
    if operator.index(parts) < 1:
        raise ValueError(f"split_rows: parts must be 1 or more, but is {parts}.")
    n_rows, unit = a.shape[0], a.layout.blocks.get(0, 1)
    entries = walk(a).explode([0])
    row, n_units = entries.coords[0], -(-n_rows // unit)
    ones = namespace(row).ones_like(row)
    units = _deal(scatter(n_units, where(entries.mask, row // unit, -1), ones, "add"), parts)
    height = units.shape[1] * unit
    rows = (units[..., None] * unit + arange(unit, units)[None, None]).reshape(parts * height)
    rows = where(rows < n_rows, rows, -1)
    place = take(scatter(n_rows, rows, arange(len(rows), rows)), row)
    moved = Entries(
        (parts, height, *a.shape[1:]),
        (*divmod(place, max(height, 1)), *entries.coords[1:]),
        entries.values,
        entries.mask,
        distinct=entries.distinct,
    )
    blocks = build_whole("split_rows", moved, like=a, n_batch=1, format=format, capacity=capacity)
    return RowBlocks(blocks, to_device(rows.reshape(parts, height)), n_rows)


def _deal(counts: Array, parts: int) -> Array:
    """Each part's items, ascending, padded with `len(counts)`: dealt forth and back by count."""
    xp, rounds = namespace(counts), -(-len(counts) // parts)
    by_count = xp.argsort(-counts, stable=True).astype(counts.dtype)
    hands = fit(by_count, rounds * parts, len(counts)).reshape(rounds, parts)
    return xp.sort(where(arange(rounds, counts) % 2 == 0, hands, hands[:, ::-1]).T, axis=1)

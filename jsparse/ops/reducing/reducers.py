"""What each reduction does to groups of entries, and to elements that lie side by side."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse.core.arrays import Array, accumulator, cast, take, where
from jsparse.ops.reducing.grouping import Groups, along_rows, extreme, first_extreme, fold


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["identity"],
    meta_fields=["name", "dtype", "stored", "op"],
)
@dataclasses.dataclass(frozen=True)
class Reducer:
    """One of NumPy's reductions by name, or "reduce" with its `op` and `identity`.

    Attributes:
        dtype: The result's.
        stored: Whether implicit zeros are left out.
    """

    name: str
    dtype: np.dtype
    stored: bool
    op: Callable[[Array, Array], Array] | None = None
    identity: Any = None

    @property
    def is_linear(self) -> bool:
        """Whether it is a multiple of the sum, to which duplicates make no difference."""
        return self.dtype != bool and (
            self.name == "sum" or (self.name == "mean" and not self.stored)
        )

    @property
    def finds_place(self) -> bool:
        """Whether the result is an index."""
        return self.name in ("argmax", "argmin")

    @property
    def of_nothing(self) -> Any:
        """The result over an axis of size 0."""
        return 0 if self.stored else {"prod": 1, "all": True, "mean": np.nan}.get(self.name, 0)

    def from_sum(self, total: Array, size: int) -> Array:
        """The result of a linear reduction, given the sum of `size` elements."""
        return cast(total / float(size) if self.name == "mean" else total, self.dtype)

    @jax.jit
    def over_groups(self, groups: Groups) -> Array:
        """One result for each group."""
        groups = dataclasses.replace(groups, values=_widened(groups.values))
        return cast(self._over_groups(groups), self.dtype)

    def _over_groups(self, groups: Groups) -> Array:
        name, values = self.name, groups.values
        if self.op is not None:
            return fold(groups, self.op, self.identity)
        if self.finds_place:
            return first_extreme(groups, name.removeprefix("arg"), self.stored)
        if name == "any" or (name == "sum" and self.dtype == bool):
            return groups.combine(values, "max", False)
        if name in ("max", "min", "all"):
            return extreme(groups, "max" if name == "max" else "min", self.stored)
        if name == "prod":
            if not self.stored:  # Before multiplying, so that no overflow meets the zero.
                zeroed = where(
                    take(groups.has_gaps, groups.ids), values * np.zeros((), values.dtype), values
                )
                groups = dataclasses.replace(groups, values=zeroed)
            return where(groups.counts > 0, fold(groups, jnp.multiply, 1))
        total = groups.combine(values, "add")
        if name == "mean" and self.stored:
            counts = jnp.maximum(groups.counts, 1).astype(jnp.result_type(total, float))
            return total.astype(counts.dtype) / along_rows(counts, total)
        return self.from_sum(total, groups.size)

    def over_last_axis(self, x: Array) -> Array:
        """The reduction of a dense array's last axis, which is not empty."""
        x = _widened(x)
        if self.op is None:
            return cast(getattr(jnp, self.name)(x, axis=-1), self.dtype)
        op = self.op
        total = lax.associative_scan(lambda p, q: op(p, q).astype(x.dtype), x, axis=-1)[..., -1]
        return cast(op(jnp.full_like(total, self.identity), total), self.dtype)


def _widened(x: Array) -> Array:
    return cast(x, accumulator(x.dtype))

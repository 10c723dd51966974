"""Calls of the kernels whose dense operands are rows of one width."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse import cpu
from jsparse.primitives.arrays import Array
from jsparse.primitives.contraction_spec import ENTRY, SEGMENT, Spec, row_of_entries
from jsparse.primitives.plan import Plan

CACHE_BYTES = 4 << 20  # Above this, a table's rows are worth prefetching.

Operands = list[tuple[Array, int]]  # Each `[n, heads, width]`, with its access.


class Rows(NamedTuple):
    """One pattern and one shape of rows. Weights are `[heads, slots]`, or None for ones."""

    site: cpu.Site
    spec: Spec
    positions: Array
    keys: Sequence[Array]
    dtype: np.dtype
    heads: int
    width: int

    def weights(self, scalars: Operands) -> Array:
        """The product, for each entry, of operands of width 1."""
        own, others = _by_access(scalars, ENTRY)
        weights = None if own is None else own[..., 0].T
        return self._replace(width=1).sample(weights, others) if others else weights

    def sample(self, weights: Array, rows: Operands) -> Array:
        """New weights: each entry's product, summed over the width."""
        row, rows = _by_access(rows, SEGMENT)
        return self._launch(
            self._kernel("sample", weights, rows, rowed=row is not None, far=self._far(rows)),
            [*self._term(weights, rows), row],
            [(self.heads, self.spec.slots)],
            parts=self.site.parts(self._steps),
            phases=1 + self.spec.loose,
        )

    def add_up(self, weights: Array, rows: Operands, access: int, n: int) -> Array:
        """`[n, heads, width]`: the entries' products, summed by segment or by a key."""
        shape, plan = (n, self.heads, self.width), self.spec.plan
        if plan and all(how != access and how != ENTRY for _, how in rows):
            if access != SEGMENT and self._transposing_pays(n):
                return self._transposed(plan, weights, rows, n)
            if (
                access == SEGMENT
                and self.heads == self.width == len(rows) == 1
                and weights is not None
            ):
                *pattern, key = plan.by_length
                kernel = cpu.Kernel(
                    "vector.planned", dtype=self.dtype.name, key_dtype=key.dtype.name
                )
                return self._launch(
                    kernel,
                    [*pattern, key, weights, rows[0][0]],
                    [shape],
                    parts=self.site.parts(self._steps),
                )
        return (
            self._gather(weights, rows, shape)
            if access == SEGMENT
            else self._scatter(weights, rows, access, shape)
        )

    def _transposing_pays(self, n: int) -> bool:
        """It costs a gather of the weights, and reads at random what a scatter reads in order."""
        stride = self.heads * self.width
        short_scalars = stride == 1 and self.spec.slots < 16 * n
        return 2 * n >= len(self.positions) and (stride >= 32 or short_scalars)

    def _transposed(self, plan: Plan, weights: Array, rows: Operands, n: int) -> Array:
        plan, slots = plan.transposed
        spec = self.spec._replace(loose=False, plan=plan)
        weights = None if weights is None else jnp.take(weights, slots, axis=1, mode="clip")
        other = self._replace(spec=spec, positions=plan.positions, keys=[plan.key])
        return other.add_up(weights, [(x, 0) for x, _ in rows], SEGMENT, n)

    def _gather(self, weights: Array, rows: Operands, shape: tuple[int, ...]) -> Array:
        if (
            self.heads == self.width == 1
            and len(rows) <= 1
            and weights is not None
            and not self.spec.loose
        ):
            tile = cpu.segment_tile(self.spec.slots / shape[0], self.dtype)
            kernel = cpu.Kernel("vector.dot", **tile, keyed=len(rows))
        else:
            kernel = self._kernel("gather", weights, rows, far=self._far(rows))
        parts = self.site.parts(self._steps)
        results = [shape, (parts, *shape[1:]), (parts,)]
        return self._launch(
            kernel, self._term(weights, rows), results, parts=parts, phases=1 + (parts > 1)
        )

    def _scatter(self, weights: Array, rows: Operands, key: int, shape: tuple[int, ...]) -> Array:
        row, rows = _by_access(rows, SEGMENT)
        far = self._far([(jax.ShapeDtypeStruct(shape, self.dtype), key)])
        threads = self.site.threads(self._steps)
        # A private copy of the result must be cleared and added: worth it if it is written often.
        copies = min(threads, 1 + self.spec.slots // (4 * shape[0]))
        return self._launch(
            self._kernel("scatter", weights, rows, rowed=row is not None, far=far),
            [*self._term(weights, rows), row, self.keys[key]],
            [shape, (copies - 1, *shape)],
            parts=threads // copies * copies,
            phases=1 + (copies > 1),
            copies=copies,
        )

    @property
    def _steps(self) -> int:
        return (self.spec.slots + len(self.positions)) * self.heads * (1 + self.width // 16)

    def _far(self, rows: Operands) -> bool:
        sizes = [x.size * self.dtype.itemsize for x, access in rows if access != ENTRY]
        return self.width >= 16 and max(sizes, default=0) > CACHE_BYTES

    def _kernel(self, name: str, weights: Array, rows: Operands, **options: Any) -> cpu.Kernel:
        term = {"step": 1 + self.spec.loose, "weighted": weights is not None, "keyed": len(rows)}
        return cpu.Kernel(
            f"contract.{name}", **cpu.tiling(self.width, self.dtype)[0], **term, **options
        )

    def _term(self, weights: Array, rows: Operands) -> list[Array]:
        keys = [row_of_entries(access, self.spec, self.positions, self.keys) for _, access in rows]
        return [self.positions, *keys, weights, *(x for x, _ in rows)]

    def _launch(
        self,
        kernel: cpu.Kernel,
        operands: list[Array],
        results: list[tuple],
        *,
        copies: int = 0,
        **tasks: int,
    ) -> Array:
        operands = [self.positions if x is None else x for x in operands]  # Never read.
        types = [
            jax.ShapeDtypeStruct(shape, self.dtype if len(shape) > 1 else np.int32)
            for shape in results
        ]
        sizes = (
            self.spec.slots,
            self.heads,
            self.width,
            cpu.tiling(self.width, self.dtype)[1],
            copies,
        )
        return cpu.launch(kernel, operands, types, sizes=sizes, **tasks)[0]


def _by_access(operands: Operands, access: int) -> tuple[Array, Operands]:
    """The product of the operands with this access, or None; and the others."""
    own = [x for x, how in operands if how == access]
    others = [(x, how) for x, how in operands if how != access]
    return functools.reduce(operator.mul, own) if own else None, others

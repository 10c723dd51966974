"""Calls of the kernels whose dense operands are rows of one width."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.backends.cpu import runtime
from jsparse.backends.cpu.lowerings.contraction import plans
from jsparse.core.arrays import Array
from jsparse.primitives.contraction.plan import Plan
from jsparse.primitives.contraction.spec import ENTRY, SEGMENT, Spec, row_of_entries
from jsparse.primitives.positions import segment_count
from jsparse.primitives.site import Site
from jsparse.primitives.summing import can_drift

SMALL_RESULT = 4 << 20  # Bytes.
# Terms of a sum that a kernel can add in dozens at a time, with no further care against drift.
LONGEST = 1 << 16
SHARERS = 64  # Segments that should share a band while it is in the cache.

Operands = list[tuple[Array, int]]  # Each `[n, heads, width]`, with its access.


class RowKernels(NamedTuple):
    """One pattern and one shape of rows. Weights are `[heads, slots]`, or None for ones."""

    site: Site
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
        row, rows = self._own_row(rows)
        results = [(self.heads, self.spec.slots)]
        return self._launch(
            "contract.sample",
            weights,
            rows,
            [row],
            results,
            self._keyed_rows(rows),
            phases=1 + self.spec.loose,
            rowed=row is not None,
            group=self._group(8 if row is None or self._mean_length >= 32 else 4, least=4),
        )

    def add_up(self, weights: Array, rows: Operands, access: int, n: int) -> Array:
        """`[n, heads, width]`: the entries' products, summed by segment or by a key."""
        shape, plan = (n, self.heads, self.width), self.spec.plan
        if any(how in (access, ENTRY) for _, how in rows):
            plan = None
        if access != SEGMENT:
            if plan and self._transposing_pays(n):
                return self._transposed(plan, weights, rows, n)
            return self._scatter(weights, rows, access, shape)
        if (
            self.heads == self.width == 1
            and len(rows) <= 1
            and weights is not None
            and not self.spec.loose
        ):
            return self._dot(plan, weights, rows, shape)
        group = self._group(2 if self._mean_length < 2.4 else 4 if self._mean_length < 8 else 8)
        return self._launch(
            "contract.gather", weights, rows, [], [shape], self._keyed_rows(rows), group=group
        )

    def _transposing_pays(self, n: int) -> bool:
        """It costs a gather of the weights, and reads at random what a scatter reads in order."""
        stride = self.heads * self.width
        short_scalars = stride == 1 and self.spec.slots < 16 * n
        return 2 * n >= len(self.positions) and (stride >= 32 or short_scalars)

    def _transposed(self, plan: Plan, weights: Array, rows: Operands, n: int) -> Array:
        plan, slots = plan.made_by(plans.transposed)
        spec = self.spec._replace(loose=False, plan=plan)
        weights = None if weights is None else jnp.take(weights, slots, axis=1, mode="clip")
        other = self._replace(spec=spec, positions=plan.positions, keys=[plan.key])
        return other.add_up(weights, [(x, 0) for x, _ in rows], SEGMENT, n)

    def _dot(
        self, plan: Plan | None, weights: Array, rows: Operands, shape: tuple[int, ...]
    ) -> Array:
        parts = runtime.parts_for(self.site, self._steps)
        if plan and rows and plan.columns <= 1 << 16 and plan.longest <= LONGEST:
            kernel = runtime.Kernel("spmv.planned", dtype=self.dtype.name)
            return runtime.launch(
                kernel,
                [*plan.made_by(plans.by_length), weights, rows[0][0]],
                self._types([shape]),
                parts=parts,
            )[0]
        tile = runtime.segment_tile(self._mean_length, self.dtype)
        kernel, results = (
            runtime.Kernel(
                "spmv.dot", **tile, keyed=len(rows), vector=runtime.lane_count(self.dtype)
            ),
            self._types([shape, (parts, 1), (parts,)]),
        )
        return runtime.launch(
            kernel,
            self._term(weights, rows),
            results,
            parts=parts,
            phases=1 + (parts > 1),
            sizes=self._sizes(),
        )[0]

    def _scatter(self, weights: Array, rows: Operands, key: int, shape: tuple[int, ...]) -> Array:
        row, rows = self._own_row(rows)
        # A private copy of the result must be cleared and added: worth it if it is written often.
        small = math.prod(shape) * self.dtype.itemsize <= SMALL_RESULT
        copies = min(
            runtime.threads_for(self.site, self._steps),
            1 + self.spec.slots // ((2 if small else 12) * shape[0]),
        )
        is_long = self.spec.is_long(self.heads * self.width)
        wide = is_long and can_drift(self.dtype, self.spec.slots)
        results = [shape, (2 * copies if wide else copies - 1, *shape)]
        return self._launch(
            "contract.scatter",
            weights,
            rows,
            [row, self.keys[key]],
            results,
            shape[0],
            phases=1 + (copies > 1 or wide),
            wide=wide,
            copies=copies,
            rowed=row is not None,
        )

    def _own_row(self, rows: Operands) -> tuple[Array, Operands]:
        """The row that a segment keeps in registers, and the rows that are read for each entry.

        Short segments keep none: the loop over entries then needs no end for each.
        """
        row, rows = _by_access(rows, SEGMENT)
        is_short = self._mean_length < (6 if self.width >= 32 else 4) and not self.spec.loose
        return (None, [*rows, (row, SEGMENT)]) if is_short and row is not None else (row, rows)

    def _group(self, wanted: int, least: int = 1) -> int:
        """How many entries a kernel takes together: few if one alone keeps the pipeline full."""
        return wanted if runtime.tiling(self.width, self.dtype)[0]["count"] <= 4 else least

    @property
    def _mean_length(self) -> float:
        return self.spec.slots / max(segment_count(self.positions, self.spec.loose), 1)

    @property
    def _steps(self) -> int:
        return (self.spec.slots + len(self.positions)) * self.heads * (1 + self.width // 16)

    def _sizes(self, tiles: int = 1, sweeps: int = 1, band: int = 0, copies: int = 0) -> tuple:
        """The run-time sizes, in the order of `kernels/passes.py`."""
        spec, shape = self.spec, (self.heads, self.width)
        return (spec.slots, *shape, tiles, sweeps, band, copies, spec.exact, spec.from_zero)

    def _keyed_rows(self, rows: Operands) -> int:
        return max((len(x) for x, access in rows if access >= 0), default=0)

    def _term(self, weights: Array, rows: Operands) -> list[Array]:
        keys = [row_of_entries(access, self.spec, self.positions, self.keys) for _, access in rows]
        return [self.positions, *keys, weights, *(x for x, _ in rows)]

    def _types(self, shapes: list[tuple]) -> list[jax.ShapeDtypeStruct]:
        """A kernel's results with one axis are its integer scratch."""
        return [jax.ShapeDtypeStruct(s, self.dtype if len(s) > 1 else np.int32) for s in shapes]

    def _launch(
        self,
        name: str,
        weights: Array,
        rows: Operands,
        more: list[Array],
        results: list[tuple],
        keyed_rows: int,
        *,
        phases: int = 1,
        copies: int = 0,
        **options: Any,
    ) -> Array:
        """Runs a kernel of `contract`, which finds one of `keyed_rows` rows for each entry."""
        spec, (tile, tiles) = self.spec, runtime.tiling(self.width, self.dtype)
        segments, threads = (
            segment_count(self.positions, spec.loose),
            runtime.threads_for(self.site, self._steps),
        )
        parts = threads // copies * copies if copies else runtime.parts_for(self.site, self._steps)
        # Sweeps need one key, and segments enough to share each band.
        can_sweep = len(rows) + bool(copies) == 1 and copies in (0, parts) and self.heads == 1
        can_sweep = can_sweep and self._mean_length <= LONGEST
        sharers = segments if can_sweep and segments >= 4 * threads else 0
        uses = spec.slots / max(keyed_rows, 1)
        cache, band = runtime.caching(keyed_rows, self.width * self.dtype.itemsize, uses, sharers)
        if cache == "sweep" and not copies:
            parts = min(parts, max(segments // (SHARERS * threads), 1) * threads)
        if name == "contract.gather":
            results, phases = [*results, (parts, *results[0][1:]), (parts,)], 1 + (parts > 1)
        options |= {"step": 1 + spec.loose, "weighted": weights is not None, "keyed": len(rows)}
        # An operand that is absent is never read, so any array can stand in for it.
        operands = [self.positions if x is None else x for x in self._term(weights, rows) + more]
        types = self._types([*results, ((segments + parts) * (cache == "sweep"),)])
        sizes = self._sizes(tiles, max(-(-keyed_rows // max(band, 1)), 1), band, copies)
        kernel = runtime.Kernel(name, **tile, **options, cache=cache)
        return runtime.launch(kernel, operands, types, parts=parts, phases=phases, sizes=sizes)[0]


def _by_access(operands: Operands, access: int) -> tuple[Array, Operands]:
    """The product of the operands with this access, or None; and the others."""
    own = [x for x, how in operands if how == access]
    others = [(x, how) for x, how in operands if how != access]
    return functools.reduce(operator.mul, own) if own else None, others

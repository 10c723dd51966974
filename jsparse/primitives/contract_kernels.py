"""The contraction through CPU kernels: which kernel a spec needs, and its operands laid out for it.

Feature labels that every term has are heads. If the same terms have all the other labels, those
terms are rows of one width and the rest are scalars.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse import cpu
from jsparse.primitives import contract_lax
from jsparse.primitives.arrays import Array, arange
from jsparse.primitives.contraction_spec import ENTRY, SEGMENT, Spec
from jsparse.primitives.positions import expand

CACHE_BYTES = 4 << 20  # Above this, a table's rows are worth prefetching.


def contract(
    site: cpu.Site, spec: Spec, positions: Array, keys: Sequence[Array], operands: Sequence[Array]
) -> Array:
    """One member's result; by `jax.lax` where no kernel fits."""
    if jnp.iscomplexobj(operands[0]):
        return _by_parts(functools.partial(contract, site, spec, positions, keys), operands)
    terms = (*spec.operands, spec.out)
    sizes = spec.feature_sizes([x.shape for x in operands])
    owners = {label: tuple(label in term.labels for term in terms) for label in sizes}
    heads = [label for label in sizes if all(owners[label])]
    width = [label for label in sizes if label not in heads]
    if not width:
        heads, width = [], heads
    rowed = owners[width[0]] if width else (True,) * len(terms)
    if any(owners[label] != rowed for label in width) or (
        spec.out.access == ENTRY and width and rowed[-1]
    ):
        return contract_lax.contract(site, spec, positions, keys, operands)

    call = _Rows(
        site, spec, positions, keys, *(math.prod(map(sizes.__getitem__, x)) for x in (heads, width))
    )
    laid = [
        (
            _laid_out(x, term.labels, heads + width),
            term.access,
            is_row and (bool(width) or term.access != ENTRY),
        )
        for x, term, is_row in zip(operands, terms, rowed)
    ]
    rows = [(x, access) for x, access, is_row in laid if is_row]
    weights = call.weights([(x, access) for x, access, is_row in laid if not is_row])
    if rowed[-1] and spec.out.access != ENTRY:
        result = call.add_up(weights, rows, spec.out.access, spec.out_shape[0])
    else:
        result = call.sample(weights, rows)
        if spec.out.access != ENTRY:
            scalars = _Rows(site, spec, positions, keys, call.heads, 1)
            result = scalars.add_up(result, [], spec.out.access, spec.out_shape[0])
    order = [label for label in heads + width if label in spec.out.labels]
    result = result.reshape(len(result), *(sizes[label] for label in order))
    return result.transpose(0, *(1 + order.index(label) for label in spec.out.labels))


def _by_parts(real: Any, operands: Sequence[Array]) -> Array:
    """A complex product as the real products of the operands' parts."""
    sums: list[list[Array]] = [[], []]
    for parts in itertools.product((0, 1), repeat=len(operands)):
        term = real([x.imag if part else x.real for x, part in zip(operands, parts)])
        sums[sum(parts) % 2].append(-term if sum(parts) % 4 > 1 else term)
    return lax.complex(*(functools.reduce(operator.add, terms) for terms in sums))


def _laid_out(x: Array, labels: Sequence[int], order: Sequence[int]) -> Array:
    x = x.transpose(0, *(1 + labels.index(label) for label in order if label in labels))
    return x.reshape(len(x), -1)


def tiling(width: int, dtype: Any, registers: int | None = None) -> tuple[dict[str, Any], int]:
    """A kernel's options for rows of this width, and into how many tiles a row is cut."""
    size, most = cpu.vector_registers()
    lanes = min(size // np.dtype(dtype).itemsize, 1 << (width.bit_length() - 1))
    tiles = -(-width // (lanes * (registers or most)))
    count = -(-width // (tiles * lanes))
    return {"dtype": np.dtype(dtype).name, "lanes": lanes, "count": count}, tiles


class _Rows:
    """Calls of the kernels for rows `[n, heads * width]` on one pattern."""

    def __init__(
        self,
        site: cpu.Site,
        spec: Spec,
        positions: Array,
        keys: Sequence[Array],
        heads: int,
        width: int,
    ) -> None:
        self.site, self.spec, self.positions, self.keys = site, spec, positions, keys
        self.heads, self.width = heads, width
        self.steps = (spec.slots + len(positions)) * heads * (1 + width // 16)

    def weights(self, scalars: list[tuple[Array, int]]) -> Array:
        """The product of operands `[n, heads]`, by entry; None if there are none."""
        own = [x for x, access in scalars if access == ENTRY]
        weights = functools.reduce(operator.mul, own) if own else None
        others = [(x, access) for x, access in scalars if access != ENTRY]
        if not others:
            return weights
        return _Rows(self.site, self.spec, self.positions, self.keys, self.heads, 1).sample(
            weights, others
        )

    def _index(self, access: int) -> Array:
        if access == ENTRY:
            return arange(self.spec.slots, self.positions)
        if access == SEGMENT:
            return expand(self.positions, self.spec.slots, loose=self.spec.loose)
        return self.keys[access]

    def _launch(
        self,
        name: str,
        weights: Array,
        rows: list[tuple[Array, int]],
        more: list[Array],
        results: list[tuple],
        *,
        extra: int = 0,
        parts: int,
        phases: int,
        **options: Any,
    ) -> Array:
        dtype = (rows[0][0] if rows else more[0] if weights is None else weights).dtype
        tile, tiles = tiling(self.width, dtype)
        kernel = cpu.Kernel(
            f"contract.{name}",
            **tile,
            step=1 + self.spec.loose,
            weighted=weights is not None,
            keyed=len(rows),
            **options,
        )
        operands = [
            self.positions,
            *(self._index(access) for _, access in rows),
            self.positions if weights is None else weights,
            *(x for x, _ in rows),
            *more,
        ]
        types = [jax.ShapeDtypeStruct(shape, dtype) for shape in results]
        sizes = (self.spec.slots, self.heads, self.width, tiles, extra)
        return cpu.launch(kernel, operands, types, parts=parts, phases=phases, sizes=sizes)[0]

    def _far(self, rows: list[tuple[Array, int]]) -> bool:
        return self.width >= 8 and any(
            access != ENTRY and x.size * x.dtype.itemsize > CACHE_BYTES for x, access in rows
        )

    def _by_segment(self, rows: list[tuple[Array, int]]) -> tuple[Array, list[tuple[Array, int]]]:
        """The product of the rows read by segment, if any, and the other rows."""
        own = [x for x, access in rows if access == SEGMENT]
        return functools.reduce(operator.mul, own) if own else None, [
            r for r in rows if r[1] != SEGMENT
        ]

    def sample(self, weights: Array, rows: list[tuple[Array, int]]) -> Array:
        """`[slots, heads]`: each entry's product, summed over the width."""
        row, rows = self._by_segment(rows)
        return self._launch(
            "sample",
            weights,
            rows,
            [self.positions if row is None else row],
            [(self.spec.slots, self.heads)],
            parts=self.site.parts(self.steps),
            phases=1 + self.spec.loose,
            rowed=row is not None,
            far=self._far(rows),
        )

    def add_up(self, weights: Array, rows: list[tuple[Array, int]], access: int, n: int) -> Array:
        """`[n, heads * width]`: the entries' products, summed by segment or by key."""
        stride = self.heads * self.width
        if access == SEGMENT:
            parts = self.site.parts(self.steps)
            results = [(n, stride), (parts, stride), (parts,)]
            return self._launch(
                "gather",
                weights,
                rows,
                [],
                results,
                parts=parts,
                phases=1 + (parts > 1),
                far=self._far(rows),
            )
        row, rows = self._by_segment(rows)
        threads = self.site.threads(self.steps)
        # A private copy of the result must be cleared and added: worth it if it is written often.
        copies = min(threads, 1 + self.spec.slots // (4 * n))
        return self._launch(
            "scatter",
            weights,
            rows,
            [self.positions if row is None else row, self.keys[access]],
            [(n, stride), (copies - 1, n, stride)],
            extra=copies,
            parts=threads // copies * copies,
            phases=1 + (copies > 1),
            rowed=row is not None,
        )

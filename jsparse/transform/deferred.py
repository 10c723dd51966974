"""Arrays that are not computed until it is known whether all their elements are needed.

`u @ v` is needed only at `a`'s entries if `a * (u @ v)` follows, and `1 + tanh(a)` is dense
unless a product with `a` follows. So both wait, to be either `force`d or `read` at a pattern.
"""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsparse import ops
from jsparse.core import internals, sharding
from jsparse.core.arrays import Array, is_traced
from jsparse.ops.einsums.contraction import Labels, contract_onto
from jsparse.ops.pointwise.mapping import map_arithmetic
from jsparse.storage import SparseArray
from jsparse.storage.layout import Shape
from jsparse.transform.equation import Equation

Value: TypeAlias = Any  # A dense array, a sparse one or a `Deferred`.
Axes: TypeAlias = tuple[int | None, ...]  # For each axis, the pattern's; None where the size is 1.

DEEPEST = 64  # A longer chain is computed, which bounds the recursion and the operands kept alive.


class Deferred:
    """The result of an elementwise step, a broadcast, a transpose, an iota or a dense product.

    Attributes:
        sources: The sparse arrays that it depends on.
        fill: Its value wherever they store nothing, if that is one known scalar.
        extent: Its shape, with 1 along the axes where no dense data varies.
        value: The dense array, once that has been computed.
    """

    def __init__(
        self,
        equation: Equation,
        operands: Sequence[Value],
        fill: Array = None,
        sources: Sequence[SparseArray] = (),
    ) -> None:
        self.equation, self.operands, self.fill, self.sources = equation, operands, fill, sources
        self.aval = equation.result
        self.shape: Shape = self.aval.shape
        self.value: Array = None
        self.depth: int = 1 + max((x.depth for x in operands if is_pending(x)), default=0)
        self.extent: Shape = self._extent()

    def _extent(self) -> Shape:
        if self.equation.name == "dot_general":
            return self.shape
        if self.equation.name == "iota":
            sizes = {self.equation.eqn.params["dimension"]: max(self.shape)}
        elif (places := self.places) is not None:
            sizes = dict(zip(places, _extent_of(self.operands[0])))
        else:
            sizes = dict(enumerate(np.broadcast_shapes(*map(_extent_of, self.operands))))
        return tuple(min(n, sizes.get(axis, 1)) for axis, n in enumerate(self.shape))

    @property
    def places(self) -> Sequence[int] | None:
        """For a broadcast or a transpose, the axis that each of the operand's becomes."""
        params = self.equation.eqn.params
        if self.equation.name == "transpose":
            return np.argsort(params["permutation"]).tolist()
        return params.get("broadcast_dimensions")

    @property
    def densifies(self) -> bool:
        """Whether computing it would make a dense array larger than any that went into it."""
        return any(
            self.extent[-k] < self.shape[-k]
            for a in self.sources
            for k in range(1, len(a.layout.shape) + 1)
        )


def is_pending(x: Value) -> bool:
    """Whether `x` is deferred and has not been computed."""
    return isinstance(x, Deferred) and x.value is None


def shape_of(x: Value) -> Shape:
    """The shape, of a Python scalar too."""
    return getattr(x, "shape", ())


def fill_of(x: Value) -> Array:
    """`x`'s value wherever its sources store nothing, if that is one known scalar; else None."""
    if isinstance(x, SparseArray):
        return np.zeros((), x.dtype)
    if isinstance(x, Deferred):
        return x.fill
    return None if is_traced(x) or shape_of(x) else x


def sources_of(*values: Value) -> list[SparseArray]:
    """The sparse arrays that the values are, or depend on."""
    found = (a for x in values for a in getattr(x, "sources", [x]) if isinstance(a, SparseArray))
    return list({id(a): a for a in found}.values())


def is_constant(x: Value) -> bool:
    """Whether all elements are one known scalar."""
    return fill_of(x) is not None and not sources_of(x)


def is_zero(fill: Array) -> bool:
    """Whether a fill is known, and is 0."""
    return fill is not None and not np.asarray(fill)


def _extent_of(x: Value) -> Shape:
    if isinstance(x, SparseArray):
        return (1,) * x.ndim
    return x.extent if isinstance(x, Deferred) else shape_of(x)


def force(x: Value) -> Any:
    """`x` as a real array, sparse or dense. Refuses to densify."""
    if not isinstance(x, Deferred):
        return x
    if x.value is None and x.densifies:
        while cause := next((y for y in x.operands if isinstance(y, Deferred) and y.sources), None):
            x = cause
        found = "not known to be 0" if x.fill is None else f"{np.asarray(x.fill)}"
        raise x.equation.error(
            f"the result is {found} where the sparse operand stores nothing, so it would be a "
            f"dense array of shape {x.shape}. Pass a.todense() if that is meant, or use a.map(f) "
            "outside sparsify to change only the stored values."
        )
    return densify(x)


def densify(x: Value) -> Array:
    """`x` as a dense array."""
    if not isinstance(x, Deferred):
        return ops.todense(x) if isinstance(x, SparseArray) else x
    if is_constant(x):  # Never kept, so that a constant can be used inside any inner trace.
        return sharding.vary_over(_filled(x.fill, x.aval), x.aval.manual_axis_type.varying)
    if x.value is None:
        (x.value,) = internals.bind(x.equation.eqn, [densify(y) for y in x.operands])
        x.operands, x.sources, x.fill, x.extent = (), (), None, x.shape
    return x.value


def _filled(fill: Array, aval: Any) -> Array:
    placed = aval.sharding if any(sharding.spec_of(aval)) else None
    return lax.broadcast_in_dim(fill, aval.shape, (), out_sharding=placed)


def product_labels(equation: Equation) -> tuple[Labels, Labels, Labels]:
    """A `dot_general` as an einsum whose result has the labels 0, 1, ..."""
    summed, batch = equation.eqn.params["dimension_numbers"]
    ranks = [x.aval.ndim for x in (*equation.eqn.invars, *equation.eqn.outvars)]  # type: ignore[attr-defined]
    free = iter(range(len(batch[0]), ranks[2]))
    labels = []
    for side in 0, 1:
        met = {axis: k for k, axis in enumerate(batch[side])}
        met |= {axis: ranks[2] + k for k, axis in enumerate(summed[side])}
        labels.append(
            tuple(met[axis] if axis in met else next(free) for axis in range(ranks[side]))
        )
    return labels[0], labels[1], tuple(range(ranks[2]))


def read(x: Value, on: SparseArray) -> SparseArray:
    """`x`'s elements at the entries of `on`, which has `x`'s shape and no duplicates."""

    def masked(y: Value) -> SparseArray:
        """Zero in the padding, whose gradient therefore stops here."""
        return map_arithmetic(_second, on, y, name="sparsify")

    def leaf(y: Value, axes: Axes) -> Array:
        order = sorted(range(len(axes)), key=lambda k: axes[k] or 0)
        sizes = dict(zip(axes, shape_of(y)))
        if not isinstance(y, SparseArray):
            y = jnp.transpose(y, order).reshape([sizes.get(k, 1) for k in range(on.ndim)])
        return masked(y).buffer

    def product(y: Deferred, axes: Axes) -> Array:
        def label(k: int) -> int:
            axis = axes[k] if k < len(axes) else None
            return on.ndim + k if axis is None else axis

        operands = [
            (z.astype(y.aval.dtype), tuple(map(label, own)))
            for z, own in zip(y.operands, product_labels(y.equation))
        ]
        with y.equation.precision():
            return contract_onto(on, tuple(range(on.ndim)), operands, weighted=False).buffer

    seen: dict[tuple[int, Axes], Array] = {}

    def values(y: Value, axes: Axes) -> Array:
        axes = tuple(None if n == 1 else axis for axis, n in zip(axes, shape_of(y)))
        if (id(y), axes) not in seen:
            seen[id(y), axes] = computed(y, axes)
        return seen[id(y), axes]

    def computed(y: Value, axes: Axes) -> Array:
        if is_constant(y):
            return _filled(fill_of(y), jax.typeof(on.buffer))
        if not is_pending(y):
            return leaf(force(y), axes)
        if y.equation.name == "dot_general":
            return product(y, axes)
        if y.equation.name == "iota":
            dim = y.equation.eqn.params["dimension"]
            return leaf(lax.iota(y.aval.dtype, y.shape[dim]), (axes[dim],))
        if y.places is not None:
            return values(y.operands[0], tuple(axes[place] for place in y.places))
        operands = sharding.vary_alike([values(z, axes) for z in y.operands])
        return (
            operands[0]
            if y.equation.name == "pvary"
            else internals.bind(y.equation.eqn, operands)[0]
        )

    result = values(x, tuple(range(on.ndim)))
    return masked(on._reusing_pattern(result, on.layout.for_new_values))


def _second(_: Array, x: Array) -> Array:
    return x


def union(arrays: Sequence[SparseArray], shape: Shape) -> SparseArray:
    """An array of this shape, without duplicates, that has an entry wherever one of these has."""

    def joined(a: SparseArray, b: SparseArray) -> SparseArray:
        return a if a._shares_pattern(b) else ops.add(*map(lax.stop_gradient, (a, b)))

    stretched = (a if a.shape == shape else ops.broadcast_to(a, shape) for a in arrays)
    return ops.sum_duplicates(functools.reduce(joined, stretched))

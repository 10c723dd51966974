"""The contraction primitive: SpMV, SpMM, SDDMM, MTTKRP, sums, blocks and heads."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.arrays import Array, accumulator, cast, index_dtype, is_traced, take
from jsparse.primitives.contraction import portable
from jsparse.primitives.contraction.plan import Plan
from jsparse.primitives.contraction.spec import ENTRY, Spec, Term
from jsparse.primitives.multilinear import Multilinear
from jsparse.primitives.operation import Mapped, Results
from jsparse.primitives.site import Site
from jsparse.primitives.summing import can_drift


def contract(
    positions: Array,
    keys: Sequence[Array],
    operands: Sequence[tuple[Array, Term]],
    out: Term,
    out_shape: tuple[int, ...],
    *,
    slots: int,
    loose: bool = False,
    plan: Plan | None = None,
    groups: tuple[int, int] | None = None,
    exact: bool = False,
    from_zero: bool = False,
) -> jax.Array:
    """Sums products over the entries of a stream, as `Spec` describes. Operands are promoted."""
    dtype = jnp.result_type(*(x for x, _ in operands))
    working = np.dtype(np.int32) if dtype == jnp.bool_ else accumulator(dtype)
    terms, precision = tuple(term for _, term in operands), jax.default_matmul_precision.value
    spec = Spec(
        terms, out, out_shape, slots, len(keys), loose, plan, groups, exact, from_zero, precision
    )
    dense = (jnp.asarray(x).astype(working) for x, _ in operands)
    return contract_op(positions, *keys, *dense, spec=spec)[0].astype(dtype)


def sum_by_key(count: int, ids: Array, values: Array) -> jax.Array:
    """`[count, ...]`: the accurate sum of the slots with each id. Other ids are left out."""
    labels, everything = tuple(range(values.ndim - 1)), np.array([0, len(ids)], ids.dtype)
    terms, shape = [(values, Term(ENTRY, labels))], (count, *values.shape[1:])
    return contract(everything, [ids], terms, Term(0, labels), shape, slots=len(ids))


def take_by_key(table: Array, ids: Array) -> jax.Array:
    """The transpose of `sum_by_key`: each slot's row of `table`, or 0."""
    labels, everything = tuple(range(table.ndim - 1)), np.array([0, len(ids)], ids.dtype)
    terms, shape = [(table, Term(0, labels))], (len(ids), *table.shape[1:])
    return contract(everything, [ids], terms, Term(ENTRY, labels), shape, slots=len(ids))


def take_often(table: Array, index: Array) -> Array:
    """`take`, where an index may repeat so often that a plain scatter of gradients would drift."""
    if is_traced(table) and len(table) and can_drift(table.dtype, index.size):
        return _take_often(table, jnp.asarray(index))
    return take(table, index)


@jax.custom_jvp
def _take_often(table: Array, index: Array) -> Array:
    return take(table, index)


@_take_often.defjvp
def _take_often_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (table, index), result = primals, _take_often(*primals)
    ids = cast(index.reshape(-1), index_dtype(len(table), index.size)).clip(0, len(table) - 1)
    return result, take_by_key(tangents[0], ids).reshape(result.shape)


class _Contract(Multilinear):
    def portable(self, site: Site, *operands: Array, spec: Spec) -> Results:
        return [portable.contract(site, spec, *parted(operands, spec))]

    def results(self, *operands: Any, **params: Any) -> Sequence[Any]:
        return [jax.ShapeDtypeStruct(params["spec"].out_shape, operands[-1].dtype)]

    def result_spec(self, specs: Sequence[tuple], **params: Any) -> tuple:
        spec = params["spec"]
        pairs = zip(spec.operands, parted(specs, spec)[2])
        axes = {
            label: axis for term, own in pairs for label, axis in zip(term.labels, own[1:]) if axis
        }
        return (None, *map(axes.get, spec.out.labels))

    def swapped(self, k: int, shape: tuple[int, ...], **params: Any) -> dict[str, Any]:
        spec = params["spec"]
        terms = list(spec.operands)
        out, terms[k] = terms[k], spec.out
        return {"spec": spec._replace(operands=tuple(terms), out=out, out_shape=shape)}

    def batch(self, operands: Any, axes: Any, *, mapped: Mapped, **params: Any) -> tuple[Any, Any]:
        """Where pattern and values are shared, the batch becomes one more feature axis.

        Many vectors are then one matrix, and the values' gradient is summed as it is computed.
        """
        spec, first = params["spec"], 1 + params["spec"].n_keys
        shared_values = any(
            t.access == ENTRY and a is None for t, a in zip(spec.operands, axes[first:])
        )
        if (
            spec.out.access == ENTRY
            or not shared_values
            or any(a is not None for a in axes[:first])
        ):
            return super().batch(operands, axes, mapped=mapped, **params)
        label = 1 + max((x for term in (*spec.operands, spec.out) for x in term.labels), default=0)
        operands, terms = list(operands), list(spec.operands)
        for k, axis in enumerate(axes):
            if axis is not None:
                size = operands[k].shape[axis]
                operands[k] = jnp.moveaxis(operands[k], axis, 1 + sum(level[k] for level in mapped))
                terms[k - first] = Term(terms[k - first].access, (label, *terms[k - first].labels))
        params["spec"] = spec._replace(
            operands=tuple(terms),
            out=Term(spec.out.access, (label, *spec.out.labels)),
            out_shape=(spec.out_shape[0], size, *spec.out_shape[1:]),
        )
        return self.bind(*operands, mapped=mapped, **params), [1 + len(mapped)]


def float_work(*operands: Any, spec: Spec) -> int:
    """The products that a floating contraction takes; 0 for any other, or if a term is empty."""
    dense = parted(operands, spec)[2]
    sizes = spec.feature_sizes([x.shape for x in dense])
    suits = dense[0].dtype.kind in "fc" and all(x.size for x in dense) and spec.out_shape[0]
    return spec.slots * math.prod(sizes.values()) if suits else 0


def parted(operands: Sequence[Any], spec: Spec) -> tuple[Any, Sequence[Any], Sequence[Any]]:
    """Positions, keys and dense operands."""
    return operands[0], operands[1 : 1 + spec.n_keys], operands[1 + spec.n_keys :]


contract_op = _Contract("contract")

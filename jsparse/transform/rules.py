"""The primitives that are one call of a sparse operation.

A rule takes the equation's equation, `sparsify`'s capacity, and real arrays of which one is sparse.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse import ops
from jsparse.core import internals
from jsparse.ops.einsums.labelled import labelled_einsum
from jsparse.storage import SparseArray, unview
from jsparse.storage.layout import Shape
from jsparse.transform.deferred import product_labels
from jsparse.transform.equation import Equation

Capacity = int | None


def _dot_general(equation: Equation, capacity: Capacity, *operands: Any) -> Any:
    *labels, out = product_labels(equation)
    grows = all(
        isinstance(x, SparseArray) and set(own) - set(other)
        for x, own, other in zip(operands, labels, labels[::-1])
    )
    pairs = [(x.astype(equation.result.dtype), own) for x, own in zip(operands, labels)]
    with equation.precision():
        return labelled_einsum(pairs, out, name="product", capacity=capacity if grows else None)


def _reduction(name: str) -> Callable[..., Any]:
    def rule(equation: Equation, _: Capacity, a: SparseArray) -> Any:
        axes = tuple(equation.eqn.params["axes"])
        return getattr(a, name)(axes[0] if name.startswith("arg") else axes)

    return rule


def _reshaped(a: Any, shape: Shape) -> Any:
    return a if a.shape == shape else a.reshape(shape)


def _reshape(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    order = equation.eqn.params.get("dimensions") if equation.name == "reshape" else None
    return _reshaped(a if order is None else ops.transpose(a, order), equation.result.shape)


def _broadcast_in_dim(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    shape, sizes = (
        equation.result.shape,
        dict(zip(equation.eqn.params["broadcast_dimensions"], a.shape)),
    )
    return ops.broadcast_to(_reshaped(a, tuple(sizes.get(k, 1) for k in range(len(shape)))), shape)


def _transpose(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    return ops.transpose(a, equation.eqn.params["permutation"])


def _slice(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    params = equation.eqn.params
    strides = params["strides"] or (1,) * a.ndim
    return a[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]


def _rev(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    flipped = equation.eqn.params["dimensions"]
    return a[tuple(slice(None, None, -1 if k in flipped else 1) for k in range(a.ndim))]


def _split(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    ends = [0, *np.cumsum(equation.eqn.params["sizes"]).tolist()]
    before = (slice(None),) * equation.eqn.params["axis"]
    return [a[(*before, slice(*span))] for span in itertools.pairwise(ends)]


def _unstack(equation: Equation, _: Capacity, a: SparseArray) -> Any:
    before = (slice(None),) * equation.eqn.params["axis"]
    return [a[(*before, k)] for k in range(len(equation.eqn.outvars))]


def _dynamic_slice(equation: Equation, _: Capacity, a: SparseArray, *starts: Any) -> Any:
    sizes = equation.eqn.params["slice_sizes"]
    offsets = [
        jnp.clip(start, 0, n - size) if size < n else 0
        for start, n, size in zip(starts, a.shape, sizes)
    ]
    return unview(ops.slice(a, offsets, sizes))


def _gather(equation: Equation, capacity: Capacity, a: Any, indices: Any) -> Any:
    params = equation.eqn.params
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    whole = [
        k for k, n in enumerate(a.shape) if sizes[k] == n and k not in numbers.collapsed_slice_dims
    ]
    picked = [k for k in range(a.ndim) if k not in whole]
    if (
        isinstance(indices, SparseArray)
        or numbers.operand_batching_dims
        or not picked
        or any(sizes[k] != 1 or k not in numbers.start_index_map for k in picked)
    ):
        raise ValueError("only dense index arrays that pick elements or whole slices are covered.")
    index = [indices[..., numbers.start_index_map.index(k)] for k in picked]
    if params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        index = [jnp.clip(i, 0, a.shape[k] - 1) for i, k in zip(index, picked)]
    by_axis = dict(zip(picked, index))
    sparse_rest = any(k - a.n_batch not in a.layout.features for k in whole if k >= a.n_batch)
    result = a.at[tuple(by_axis.get(k, slice(None)) for k in range(a.ndim))].get(
        capacity=capacity if sparse_rest and picked[-1] >= a.n_batch else None
    )
    # NumPy puts the indices' axes where adjacent picked axes were, and otherwise first.
    first = picked[0] if picked[-1] - picked[0] < len(picked) else 0
    kept = [k for k in range(a.ndim) if k not in numbers.collapsed_slice_dims]
    places = [place for k, place in zip(kept, numbers.offset_dims) if k in whole]
    places[first:first] = [k for k in range(equation.result.ndim) if k not in numbers.offset_dims]
    if places != sorted(places):
        result = result.transpose(np.argsort(places).tolist())
    return _reshaped(result, equation.result.shape)


def _concatenate(equation: Equation, _: Capacity, *parts: Any) -> Any:
    return ops.concatenate(parts, equation.eqn.params["dimension"])


def _stack(equation: Equation, _: Capacity, *parts: Any) -> Any:
    axis, shape = equation.eqn.params["axis"], parts[0].shape
    return ops.concatenate([x.reshape((*shape[:axis], 1, *shape[axis:])) for x in parts], axis)


def _pad(equation: Equation, _: Capacity, a: SparseArray, value: Any) -> Any:
    config = equation.eqn.params["padding_config"]
    if any(min(low, high) < 0 or between for low, high, between in config):
        raise ValueError("negative and interior padding are not covered.")
    return ops.pad(a, [(low, high) for low, high, _ in config], constant_values=value)


def _on_values(equation: Equation, _: Capacity, *operands: Any) -> Any:
    """For a primitive that hands its operands back."""
    buffers = internals.bind(equation.eqn, [getattr(x, "buffer", x) for x in operands])
    return [
        x._reusing_pattern(buffer) if isinstance(x, SparseArray) else buffer
        for x, buffer in zip(operands, buffers)
    ]


RULES: dict[str, Callable[..., Any]] = {
    "argmax": _reduction("argmax"),
    "argmin": _reduction("argmin"),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "dot_general": _dot_general,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "name": _on_values,
    "optimization_barrier": _on_values,
    "pad": _pad,
    "pvary": _on_values,
    "reduce_and": _reduction("all"),
    "reduce_max": _reduction("max"),
    "reduce_min": _reduction("min"),
    "reduce_or": _reduction("any"),
    "reduce_prod": _reduction("prod"),
    "reduce_sum": _reduction("sum"),
    "reshape": _reshape,
    "rev": _rev,
    "slice": _slice,
    "split": _split,
    "squeeze": _reshape,
    "stack": _stack,
    "transpose": _transpose,
    "unstack": _unstack,
}

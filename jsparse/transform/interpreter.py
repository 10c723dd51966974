"""`sparsify`: trace a function on dense types, then run its equations on sparse arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from jsparse.core import internals, jaxprs, sharding
from jsparse.storage import SparseArray, unview
from jsparse.storage.seal import as_capacity
from jsparse.transform import control, derivatives, elementwise
from jsparse.transform.deferred import (
    DEEPEST,
    Deferred,
    Value,
    fill_of,
    force,
    is_constant,
    is_pending,
    sources_of,
)
from jsparse.transform.equation import Equation
from jsparse.transform.rules import RULES

_CALLS = {
    "cond": control.cond,
    "custom_jvp_call": derivatives.custom_jvp,
    "custom_vjp_call": derivatives.custom_vjp,
    "remat2": derivatives.remat,
    "scan": control.scan,
    "while": control.while_loop,
}
_INLINED = {"jit": "jaxpr", "closed_call": "call_jaxpr"}


def covered_primitives() -> list[str]:
    """The names of the JAX primitives that take a sparse operand under `sparsify`.

    Example:
        >>> "dot_general" in js.transform.covered_primitives()
        True
    """
    return sorted({*elementwise.PRIMITIVES, *RULES, *_CALLS, *_INLINED})


def sparsify(f: Callable[..., Any], *, capacity: int | None = None) -> Callable[..., Any]:
    """Makes a function that is written for dense arrays take sparse ones, and densify nothing.

    Sparse arrays may be anywhere in the arguments' pytrees, as among a model's weights. Each
    result is sparse or dense as that of the same operation in this library. `f` is traced on
    every call, so put `jit` and `grad` around the result.

    Args:
        f: A function of `jax.numpy` operations.
        capacity: The slots of each product of two sparse matrices, and of rows picked by index
            arrays. Their sizes are not known under `jit`.

    Raises:
        ValueError: From the returned function, if a step is not covered or would densify. The
            message names the operation and its line.

    Example:
        >>> def f(a, u):
        ...     return jax.nn.relu(a * (u @ u.T) - 2 * a)
        >>> print(js.sparsify(f)(js.eye(2), jnp.array([[1.0], [3.0]])).values)
        [0. 7.]
    """
    capacity = as_capacity(capacity)

    @functools.wraps(f, updated=())
    def sparsified(*args: Any, **kwargs: Any) -> Any:
        arrays, rebuild_arguments = _parted((args, kwargs))
        rebuilders = []

        def flat(*arrays: Any) -> list[Any]:
            args, kwargs = rebuild_arguments(arrays)
            results, rebuild = _parted(f(*args, **kwargs), whole=False)
            rebuilders.append(rebuild)
            return results

        jaxpr = jax.make_jaxpr(flat)(*map(_dense_type, arrays))
        operands = [unview(x) if isinstance(x, SparseArray) else x for x in arrays]
        results = map(force, _run(capacity, None, jaxpr, operands))
        return rebuilders[0]([x if _is_sparse(x) else jax.numpy.asarray(x) for x in results])

    return sparsified


def _is_sparse(x: Any) -> bool:
    return isinstance(x, SparseArray)


def _parted(tree: Any, whole: bool = True) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """A pytree's arrays, sparse ones `whole` or by buffer, and a function that puts others back."""
    leaves, structure = jax.tree.flatten(tree, _is_sparse if whole else None)
    is_array = [isinstance(x, SparseArray | jax.Array | np.ndarray) for x in leaves]

    def rebuild(arrays: Sequence[Any]) -> Any:
        others = iter(arrays)
        filled = [next(others) if new else x for x, new in zip(leaves, is_array)]
        return jax.tree.unflatten(structure, filled)

    return [x for x, wanted in zip(leaves, is_array) if wanted], rebuild


def _dense_type(x: Any) -> Any:
    if not isinstance(x, SparseArray):
        return x
    aval = jax.typeof(x.buffer)
    return sharding.result_aval([aval], x.shape, x.dtype, sharding.spec_of(aval)[: x.n_batch])


def _run(
    capacity: int | None, call: JaxprEqn | None, jaxpr: Any, operands: Sequence[Value]
) -> list[Value]:
    return jaxprs.evaluate(jaxpr, operands, lambda eqn, x: _step(capacity, Equation(eqn, call), x))


def _step(capacity: int | None, equation: Equation, operands: list[Value]) -> Sequence[Value]:
    eqn, name = equation.eqn, equation.name
    run = functools.partial(_run, capacity, equation.inner_call)
    if name in _INLINED:
        return run(eqn.params[_INLINED[name]], operands)
    if name == "pvary" and (is_pending(operands[0]) or is_constant(operands[0])):
        return [Deferred(equation, operands, fill_of(operands[0]), sources_of(*operands))]
    if name in elementwise.PRIMITIVES:
        return [elementwise.apply(equation, operands)]
    if not sources_of(*operands):
        if name in ("broadcast_in_dim", "transpose"):
            result = Deferred(equation, operands, fill_of(operands[0]))
            return [result if result.depth < DEEPEST else force(result)]
        if name in ("dot_general", "iota"):
            return [Deferred(equation, [jax.numpy.asarray(force(x)) for x in operands])]
    real = [x if name in _CALLS and is_constant(x) else force(x) for x in operands]
    if not any(map(_is_sparse, real)):
        return internals.bind(eqn, [force(x) for x in real])
    if name in _CALLS:
        return _CALLS[name](run, eqn, real)
    if name not in RULES:
        raise equation.error(
            "this operation does not take a sparse array. Pass a.todense(), or do this step "
            "outside sparsify; js.transform.covered_primitives() lists what is covered."
        )
    try:
        results = RULES[name](equation, capacity, *real)
    except ValueError as error:
        raise equation.error(str(error)) from error
    results = results if isinstance(results, list) else [results]
    return [x.astype(var.aval.dtype) for x, var in zip(results, eqn.outvars)]  # type: ignore[attr-defined]

"""Calls that change how they are differentiated: remat, and custom JVPs and VJPs.

A custom rule is traced on dense types like the function itself, and interpreted like it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from jsparse.core import internals
from jsparse.storage import SparseArray, without_duplicates
from jsparse.transform.control import Run
from jsparse.transform.deferred import Value, densify, force, is_constant, read


class _Call:
    """A call as a function of its operands that are not constants, which stay known inside."""

    def __init__(self, run: Run, eqn: JaxprEqn, operands: list[Value]) -> None:
        self.run, self.eqn, self.operands = run, eqn, operands
        self.places = [k for k, x in enumerate(operands) if not is_constant(x)]
        self.avals: list[Any] = [x.aval for x in eqn.invars]
        # The operands and results that have derivatives; a closure's values have none.
        closure = eqn.params.get("num_consts", 0)
        self.inputs = [k for k in self.places if k >= closure and _is_inexact(self.avals[k])]
        self.outputs = [k for k, x in enumerate(eqn.outvars) if _is_inexact(x.aval)]
        self.donors: list[int | None] = []

    def filled(self, arguments: Sequence[Any]) -> list[Value]:
        """All operands, given the function's arguments."""
        return _replaced(self.operands, self.places, arguments)

    def function(self, *arguments: Any) -> list[Any]:
        """The results, with no custom derivative."""
        jaxpr = self.eqn.params["call_jaxpr" if "call_jaxpr" in self.eqn.params else "jaxpr"]
        results = [_plain(force(y)) for y in self.run(jaxpr, self.filled(arguments))]
        self.donors = [
            next((k for k, x in enumerate(arguments) if _same_slots(x, y)), None) for y in results
        ]
        return results

    def through(self, wrapped: Callable[..., list[Any]]) -> list[Any]:
        """Calls a transformed `function`, and gives back the index buffers that it handed on."""
        arguments = [_plain(self.operands[k]) for k in self.places]
        results = wrapped(*arguments)
        return [
            y if k is None else arguments[k]._reusing_pattern(y.buffer, y.layout)
            for y, k in zip(results, self.donors, strict=True)
        ]

    def linearized(
        self, apply: Callable[..., Any], primals: list[Value], seeds: list[Value]
    ) -> Any:
        """Interprets `apply(f, inputs, seeds)`, where `f` is the dense call with its own rule."""

        def dense(operands: list[Any], seeds: list[Any]) -> Any:
            def f(*inputs: Any) -> list[Any]:
                results = internals.bind(self.eqn, _replaced(operands, self.inputs, inputs))
                return [results[k] for k in self.outputs]

            return apply(f, [operands[k] for k in self.inputs], seeds)

        forward = self.eqn.primitive.name == "custom_jvp_call"
        like = (self.eqn.invars, self.inputs) if forward else (self.eqn.outvars, self.outputs)
        jaxpr = jax.make_jaxpr(dense)(self.avals, [like[0][k].aval for k in like[1]])
        return self.run(jaxpr, [*primals, *seeds])


def remat(run: Run, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """`jax.checkpoint`."""
    call, prevent_cse = _Call(run, eqn, operands), bool(np.any(eqn.params["prevent_cse"]))
    return call.through(
        jax.checkpoint(call.function, prevent_cse=prevent_cse, policy=eqn.params["policy"])
    )


def custom_jvp(run: Run, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """`jax.custom_jvp`. A sparse result's tangent is read at its pattern."""
    call = _Call(run, eqn, operands)
    function = jax.custom_jvp(call.function)

    @function.defjvp
    def rule(arguments: Any, tangents: Any) -> tuple[list[Any], list[Any]]:
        results, primals = function(*arguments), call.filled(arguments)

        def linear(*buffers: Any) -> list[Any]:
            seeds = [_with_buffer(primals[k], x) for k, x in zip(call.inputs, buffers)]
            slopes = call.linearized(lambda *args: jax.jvp(*args)[1], primals, seeds)
            return [_buffer_like(results[k], x) for k, x in zip(call.outputs, slopes)]

        # A linear map is its own derivative, in which index work no longer touches the tangents.
        # Only in that form can JAX transpose it.
        at, along = ([_buffer(x[k]) for k in call.inputs] for x in (primals, call.filled(tangents)))
        return results, _tangents(results, dict(zip(call.outputs, jax.jvp(linear, at, along)[1])))

    return call.through(function)


def custom_vjp(run: Run, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
    """`jax.custom_vjp`. A sparse operand's cotangent is read at its pattern."""
    call = _Call(run, eqn, operands)
    function = jax.custom_vjp(call.function)

    def forward(*arguments: Any) -> tuple[list[Any], Any]:
        results = function(*arguments)
        return results, (arguments, results)

    def backward(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        primals = call.filled(saved[0])
        seeds = [_with_buffer(saved[1][k], _buffer(cotangents[k])) for k in call.outputs]
        slopes = call.linearized(lambda f, x, seeds: jax.vjp(f, *x)[1](seeds), primals, seeds)
        buffers = {
            call.places.index(k): _buffer_like(primals[k], x) for k, x in zip(call.inputs, slopes)
        }
        return tuple(_tangents(saved[0], buffers))

    function.defvjp(forward, backward)
    return call.through(function)


def _replaced(items: Sequence[Any], places: Sequence[int], others: Sequence[Any]) -> list[Any]:
    new = dict(zip(places, others))
    return [new.get(k, x) for k, x in enumerate(items)]


def _is_inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _plain(x: Any) -> Any:
    """With one slot for each element, so that a derivative can be read at its pattern."""
    return without_duplicates(x) if isinstance(x, SparseArray) else x


def _same_slots(a: Any, b: Any) -> bool:
    both = isinstance(a, SparseArray) and isinstance(b, SparseArray)
    return both and a.shape == b.shape and a._shares_pattern(b)


def _buffer(x: Any) -> Any:
    return x.buffer if isinstance(x, SparseArray) else x


def _with_buffer(x: Any, buffer: Any) -> Any:
    if isinstance(x, SparseArray):
        return x._reusing_pattern(buffer, x.layout.for_new_values)
    return buffer


def _buffer_like(primal: Any, slope: Value) -> Any:
    return read(slope, primal).buffer if isinstance(primal, SparseArray) else densify(slope)


def _tangents(primals: Sequence[Any], buffers: dict[int, Any]) -> list[Any]:
    """Tangents of the primals' own types: with these values, and zero for the rest."""
    tangents = jax.tree.map(jax.custom_derivatives.zero_from_primal, list(primals))
    for k, buffer in buffers.items():
        sparse = isinstance(tangents[k], SparseArray)
        tangents[k] = tangents[k]._reusing_pattern(buffer) if sparse else buffer
    return tangents

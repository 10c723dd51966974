"""Running `jax.scipy`'s loops inside `shard_map`, whose types their carries do not satisfy.

They start from constants, which are the same on every shard, and go on with values that vary. So
they are traced on types that do not vary, and called as one primitive whose results do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from jsparse import cpu
from jsparse.primitives import jaxprs
from jsparse.primitives.arrays import Array
from jsparse.primitives.operation import Operation


def on_own_shard(function: Callable[..., Sequence[Array]], *operands: Any) -> Sequence[Array]:
    """`function(*operands)`, for a function with no collectives that closes over no tracer."""
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), operands)
    jaxpr = jax.make_jaxpr(function)(*types)
    return _call(*jax.tree.leaves(operands), jaxpr=jaxpr)


def with_open_closure(function: Callable[[Array], Array], x: Array) -> Callable[[Array], Array]:
    """`function` of arrays like `x` as a pytree, whose leaves are what it closes over."""
    jaxpr = jax.make_jaxpr(function)(x)

    def step(eqn: Any, operands: list[Array]) -> list[Array]:
        if eqn.primitive.name == "jit":
            return jaxprs.evaluate(eqn.params["jaxpr"], operands, step)
        return operands if eqn.primitive.name == "pvary" else jaxprs.bind(eqn, operands)

    def call(closure: list[Array], x: Array) -> Array:
        return jaxprs.evaluate(jaxpr, [x], step, closure)[0]

    return jax.tree_util.Partial(call, jaxpr.consts)


class _Call(Operation):
    def portable(self, site: cpu.Site, *operands: Array, **params: Any) -> Sequence[Array]:
        return jaxprs.evaluate(params["jaxpr"], operands, jaxprs.bind)

    def work(self, *operands: Any, **params: Any) -> int:
        return 0


_call = _Call("on_own_shard")

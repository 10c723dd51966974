"""Loops and branches that suit `shard_map`'s types, and that compile nothing for NumPy data."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jsparse.core import sharding
from jsparse.core.arrays import Array, is_traced, on_host

State = TypeVar("State")


def repeat(
    unfinished: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    """`lax.while_loop`. Constants in `state` may come to vary over the shards as the rest does."""
    if on_host(*jax.tree.leaves(state)):
        while unfinished(state):
            state = step(state)
        return state
    return lax.while_loop(unfinished, lambda state: _alike(step(state)), _alike(state))


def chosen(condition: Array, new: State, old: State) -> State:
    """`new` if the scalar `condition` holds, else `old`, for any pytrees."""
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), new, old)


def redone_if(needed: Array, compute: Callable[[], State], old: State) -> State:
    """`compute()` if the scalar `needed` holds, else `old`. Under `vmap` it may run regardless."""
    if not is_traced(needed):
        return compute() if needed else old
    return lax.cond(needed, compute, lambda: old)


def _alike(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, sharding.vary_alike([jnp.asarray(x) for x in leaves]))

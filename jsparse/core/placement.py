"""Where concrete data is worked on, and on which device results end up.

NumPy works on a view of what lies on one CPU. An array on an accelerator stays there, with two
exceptions, for which it is copied to the host:

- Building, converting and stacking, which would otherwise compile for every new size.
- Under a transformation, where any JAX operation on it would be traced and its count be lost.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import NamedSharding, PartitionSpec

from jsparse.core.settings import is_cpu

Function = TypeVar("Function", bound=Callable[..., Any])

# Whether the public function that is running copies to the host; None outside any.
_copies: contextvars.ContextVar[bool | None] = contextvars.ContextVar("copies", default=None)

with jax.ensure_compile_time_eval():
    _UNTRANSFORMED = get_opaque_trace_state()


def to_host(x: Any) -> Any:
    """A concrete array as NumPy's, where that is the way to work on it; anything else as it is."""
    if not _is_concrete(x):
        return x
    devices: Any = x.sharding.device_set
    if len(devices) == 1 and is_cpu(next(iter(devices)).platform):
        return np.asarray(x)
    if _is_whole(x) and (_copies.get() or _is_transforming()):
        return np.asarray(x)
    return x


def _is_transforming() -> bool:
    """Whether this is called under a transformation, such as `jit`."""
    return bool(get_opaque_trace_state() != _UNTRANSFORMED)


def to_device(tree: Any) -> Any:
    """Turns the NumPy leaves into JAX arrays, which stay concrete even under `jit`."""
    return _put(tree, lambda leaf: isinstance(leaf, np.ndarray | np.generic), None)


def split_as(x: Any, tree: Any, n_batch: int) -> Any:
    """A batch's NumPy leaves split over devices as the leading axes of `x` are, if they are."""
    if not (_is_concrete(x) and isinstance(x.sharding, NamedSharding)) or _is_whole(x):
        return tree
    home = x.sharding.update(spec=PartitionSpec(*x.sharding.spec[:n_batch]))
    return _put(tree, lambda leaf: isinstance(leaf, np.ndarray), home)


def placed(function: Function) -> Function:
    """Decorates a public function: its results lie on the device that its operands are put on."""
    return _placed(function, copies=False)


def placed_from_host(function: Function) -> Function:
    """`placed`, for a function that works on the host wherever concrete operands lie."""
    return _placed(function, copies=True)


def _placed(function: Function, copies: bool) -> Function:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_cpu(_only_platform()) or _copies.get() is not None:
            return function(*args, **kwargs)
        operands = list(filter(_is_concrete, jax.tree.leaves((args, kwargs))))
        token = _copies.set(copies)
        try:
            home = _home(operands)
            if home is None or len(home.device_set) > 1:
                result = function(*args, **kwargs)
            else:
                with jax.default_device(*home.device_set):
                    result = function(*args, **kwargs)
        finally:
            _copies.reset(token)
        if home is None:
            return result
        given = set(map(id, operands))  # Index buffers that are handed on must stay the same ones.
        return _put(
            result, lambda x: _is_concrete(x) and not x.committed and id(x) not in given, home
        )

    return cast(Function, wrapper)


@functools.cache
def _only_platform() -> str:
    """The platform of the process's device, if it has just one."""
    return jax.default_backend() if jax.device_count() == 1 else ""


def _home(operands: list[jax.Array]) -> jax.sharding.Sharding | None:
    """Where the committed operands lie, unless one is split: JAX places what is made of that."""
    committed = [x for x in operands if x.committed]
    if not (committed and all(map(_is_whole, committed))):
        return None
    home = committed[0].sharding
    return home.update(spec=PartitionSpec()) if isinstance(home, NamedSharding) else home


def _is_concrete(x: Any) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)


def _is_whole(x: jax.Array) -> bool:
    """Whether each of its devices holds all of it, and they are all this process's."""
    return x.sharding.is_fully_replicated and x.sharding.is_fully_addressable


def _put(tree: Any, moves: Callable[[Any], bool], home: jax.sharding.Sharding | None) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    moved = [i for i, leaf in enumerate(leaves) if moves(leaf)]
    if not moved:
        return tree
    with jax.ensure_compile_time_eval():
        for i, leaf in zip(moved, jax.device_put([leaves[i] for i in moved], home)):
            leaves[i] = leaf
    return jax.tree.unflatten(structure, leaves)

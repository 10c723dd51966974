"""Arithmetic and comparisons, element by element. Nothing here densifies by accident."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsparse.core.placement import placed
from jsparse.encoding import FormatLike
from jsparse.ops.converting.conversion import todense
from jsparse.ops.inputs import as_operand, result_dtype
from jsparse.ops.pointwise.mapping import map_arithmetic, map_linear
from jsparse.ops.pointwise.merging import Rule, broadcast_shape, merge_by, reformatted
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.primitives.guard import Faults
from jsparse.storage import SparseArray, unview
from jsparse.storage.batch import inherited_by_elements
from jsparse.storage.build import dense_result
from jsparse.storage.layout import Shape

Function = Callable[[Any, Any], Any]

_ADVICE = "Call todense() first for a dense result, or use map to change only the stored values."
_INTERSECTIONS = (jnp.multiply, jnp.bitwise_and)
_ADDITIONS = (jnp.add, jnp.subtract, jnp.bitwise_or, jnp.bitwise_xor)


@placed
def add(a: Any, b: Any, *, format: FormatLike = None, capacity: int | None = None) -> Any:
    """`a + b`, broadcast as in NumPy. Of two sparse arrays it is sparse, on their union.

    With a dense operand, which must span all of the other's non-batch axes, it is dense. The only
    scalar that can be added is Python's 0, so that `sum([a, b])` works.

    Args:
        a: A sparse or dense array.
        b: Likewise.
        format: By default the first sparse operand's where it fits.
        capacity: The slots of the result. By default exact for concrete, unbatched patterns, else
            the sum of the operands'. Operands that share a pattern hand it on.

    Example:
        >>> print(js.add(js.eye(2), js.eye(2, k=1)).todense())
        [[1. 1.]
         [0. 1.]]
    """
    return _apply("add", jnp.add, a, b, format, capacity)


@placed
def subtract(a: Any, b: Any, *, format: FormatLike = None, capacity: int | None = None) -> Any:
    """`a - b`, under the rules of `add`. Entries that cancel stay stored.

    Example:
        >>> print(js.subtract(js.eye(2), js.eye(2)).values)
        [0. 0.]
    """
    return _apply("subtract", jnp.subtract, a, b, format, capacity)


@placed
def multiply(a: Any, b: Any, *, format: FormatLike = None, capacity: int | None = None) -> Any:
    """`a * b`, broadcast as in NumPy. It is sparse, and 0 wherever either stores nothing.

    With a scalar or a dense array the result has the sparse operand's pattern. Of two sparse
    arrays it lies on their intersection, and has the smaller capacity where it cannot be counted.

    Example:
        >>> print(js.multiply(js.eye(2), jnp.array([3.0, jnp.inf])).todense())
        [[ 3.  0.]
         [ 0. inf]]
    """
    return _apply("multiply", jnp.multiply, a, b, format, capacity)


@placed
def maximum(a: Any, b: Any, *, format: FormatLike = None, capacity: int | None = None) -> Any:
    """The larger of `a` and `b`, implicit zeros included, under the rules of `add`.

    A scalar, or a dense array that does not span the sparse one, must be 0 or less.

    Example:
        >>> print(js.maximum(js.asarray(np.array([-1.0, 0.0, 2.0])), 0).todense())
        [0. 0. 2.]
    """
    return _apply("maximum", jnp.maximum, a, b, format, capacity)


@placed
def minimum(a: Any, b: Any, *, format: FormatLike = None, capacity: int | None = None) -> Any:
    """The smaller of `a` and `b`, implicit zeros included, under the rules of `add`.

    A scalar, or a dense array that does not span the sparse one, must be 0 or more.

    Example:
        >>> print(js.minimum(js.asarray(np.array([-1.0, 0.0, 2.0])), 1).todense())
        [-1.  0.  1.]
    """
    return _apply("minimum", jnp.minimum, a, b, format, capacity)


@placed
def divide(a: Any, b: Any) -> Any:
    """`a / b`. Over a scalar or dense divisor, a sparse array keeps its pattern."""
    return _apply("divide", jnp.divide, a, b)


@placed
def power(a: Any, b: Any) -> Any:
    """`a ** b`. Under positive exponents, a sparse array keeps its pattern."""
    if type(b) is int and b > 0 and isinstance(a, SparseArray):
        return map_arithmetic(_integer_power(b), a, name="power")
    return _apply("power", jnp.power, a, b)


@placed
def absolute(a: SparseArray) -> SparseArray:
    """`abs(a)`, on `a`'s pattern."""
    return map_arithmetic(jnp.abs, a, name="abs")


@placed
def bitwise_and(a: Any, b: Any) -> Any:
    """`a & b`, under the rules of `multiply`."""
    return _apply("bitwise_and", jnp.bitwise_and, a, b)


@placed
def bitwise_or(a: Any, b: Any) -> Any:
    """`a | b`, under the rules of `add`."""
    return _apply("bitwise_or", jnp.bitwise_or, a, b)


@placed
def bitwise_xor(a: Any, b: Any) -> Any:
    """`a ^ b`, under the rules of `add`."""
    return _apply("bitwise_xor", jnp.bitwise_xor, a, b)


@placed
def compare(op: Function, a: Any, b: Any) -> Any:
    """One of `operator`'s comparisons. It must be false at implicit zeros, unless `b` spans `a`."""
    if b is None or isinstance(b, str):
        return NotImplemented
    return _apply(f"comparison ({op.__name__})", op, a, b)


def _apply(
    name: str, f: Function, a: Any, b: Any, format: FormatLike = None, capacity: int | None = None
) -> Any:
    is_bound = name.startswith(("max", "min", "comparison"))
    a, b = as_operand(a, name=name, saturate=is_bound), as_operand(b, name=name, saturate=is_bound)
    if isinstance(a, SparseArray) and isinstance(b, SparseArray):
        if not _keeps_zero(f, a.dtype, b.dtype):
            raise ValueError(
                f"{name} of two sparse arrays is not 0 where both store nothing. Call todense() "
                "first for a dense result, or use a.map(f, b) or js.merge for the stored values."
            )
        alone = None if f in _INTERSECTIONS else f
        return merge_by(Rule(f, alone, alone, zero_filled=True), a, b, name, format, capacity)
    shape, g = broadcast_shape(a, b, name), f
    if isinstance(b, SparseArray):
        a, b, g = b, a, _flipped(f)
    elif not isinstance(a, SparseArray):
        return dense_result(f(a, b), name, format, capacity)

    if f is jnp.multiply and type(b) in (int, float) and a.dtype.kind in "fc":
        result = map_linear(lambda values: values * b, unview(a))  # No gradient reaches `b`.
    elif f in _INTERSECTIONS or g is jnp.divide:
        # Promoting terms one by one is not promoting their sum, unless they are floats already.
        exact = jnp.issubdtype(a.dtype, jnp.inexact) or result_dtype(a, b) == a.dtype
        linear = exact and (f is jnp.multiply or jnp.issubdtype(a.dtype, jnp.inexact))
        result = map_arithmetic(g, _stretched(a, shape), b, name=name, linear=linear)
    elif _spans(b, a, shape):
        return dense_result(_with_dense(g, a, b), name, format, capacity, a)
    elif f in _ADDITIONS and not (type(b) in (bool, int, float, complex) and b == 0):
        what = f"an array of shape {b.shape}" if np.ndim(b) else "a scalar"
        raise ValueError(
            f"{name}: {what} would fill the implicit zeros of a sparse array of shape {a.shape}; "
            f"a dense operand must span all its non-batch axes. {_ADVICE}"
        )
    else:
        result = _if_zero_stays(name, g, _stretched(a, shape), b)
    return reformatted(result, format, capacity)


@functools.cache
def _flipped(f: Function) -> Function:
    return lambda x, y: f(y, x)


@functools.lru_cache(maxsize=256)
def _integer_power(exponent: int) -> Callable[[Any], Any]:
    return lambda x: x**exponent


@functools.cache
def _keeps_zero(f: Function, first: np.dtype, second: np.dtype) -> bool:
    if f in (*_INTERSECTIONS, *_ADDITIONS):
        return True
    with jax.ensure_compile_time_eval(), jax.debug_nans(False):
        return not f(jnp.zeros((), first), jnp.zeros((), second))


def _spans(x: Any, a: SparseArray, shape: Shape) -> bool:
    """Whether dense `x` is as large as the result along all of `a`'s non-batch axes."""
    own = (1,) * len(shape) + np.shape(x)
    return np.ndim(x) > 0 and all(own[-k] >= shape[-k] for k in range(1, len(a.layout.shape) + 1))


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _with_dense(f: Function, a: SparseArray, x: Any) -> jax.Array:
    result = f(*_same_rank(todense(a), x))
    if jnp.issubdtype(a.dtype, jnp.inexact) and jnp.issubdtype(result.dtype, jnp.inexact):
        return result
    return inherited_by_elements(a, result)


def _same_rank(*arrays: jax.Array) -> list[jax.Array]:
    rank = max(x.ndim for x in arrays)
    return [x.reshape((1,) * (rank - x.ndim) + x.shape) for x in arrays]


def _stretched(a: SparseArray, shape: Shape) -> SparseArray:
    """`a` broadcast to `shape`. Features grow on the same pattern."""
    if shape == a.shape:
        return a
    member = shape[len(shape) - len(a.layout.shape) :]
    if any(member[dim] != a.layout.shape[dim] for dim in a.layout.features):
        a = unview(a)
        inner = zip(a.layout.levels[a.layout.split :], a.layout.entry_shape)
        widths = tuple(member[level.dim] if level.is_whole else n for level, n in inner)
        a = a.with_values(jnp.broadcast_to(a.buffer, a.buffer.shape[: a.n_batch + 1] + widths))
    return broadcast_to(a, shape)


def _if_zero_stays(name: str, f: Function, a: SparseArray, x: Any) -> SparseArray:
    """`f` on `a`'s pattern, refused (at run time, for a traced `x`) if `f(0, x)` is not 0."""
    faults = Faults(name)
    with jax.ensure_compile_time_eval():
        fills = jnp.any(f(jnp.zeros((), a.dtype), x) != 0)
    faults.check(fills, f"the result is not 0 where the sparse array stores nothing. {_ADVICE}")
    result = map_arithmetic(f, a, x, name=name)
    return result._reusing_pattern(faults.poison(result.buffer))

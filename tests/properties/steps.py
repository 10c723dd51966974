"""The table of operations. Each draws its arguments, and says what NumPy makes of them."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from tests.properties import arrays

OPERATIONS = {}


@dataclasses.dataclass
class Step:
    """One call.

    Attributes:
        run: Takes the array and `others`.
        expected: Takes their `Known`s.
        described: The arguments drawn, for the report of a failure.
        exact: Whether the result has a new pattern, so no spare slots if it can be counted.
    """

    run: Callable
    expected: Callable
    others: tuple = ()
    described: object = ""
    exact: bool = False


def operation(ranks=(1, 2, 3, 4), kinds="bifc", *, smooth=True, host=False):
    """Registers a function of `(r, a, domain)` that returns a `Step`, or None if it has none.

    Args:
        ranks: The ranks that it takes.
        kinds: The dtypes: booleans, integers, floats, complex.
        smooth: Whether it has a derivative.
        host: Whether it compiles little or nothing for concrete data.
    """

    def register(draw):
        draw.ranks, draw.kinds, draw.smooth, draw.host = ranks, kinds, smooth, host
        OPERATIONS[draw.__name__] = draw
        return draw

    return register


def kind_of(dtype):
    """The dtype's letter in `kinds`."""
    dtype = jnp.dtype(dtype)
    return "f" if jnp.issubdtype(dtype, jnp.floating) else dtype.kind.replace("u", "i")


def dense(r, shape, domain):
    """A dense operand."""
    return jax.device_put(arrays.values(r, tuple(shape), domain))


def either(r, shape, domain):
    """A dense or a sparse operand."""
    sparse = len(shape) and r.random() < 0.5
    return arrays.array(r, domain, tuple(shape)) if sparse else dense(r, shape, domain)


def broadcastable(r, shape):
    """Mostly `shape`; else with axes of size 1, or without its first."""
    if r.random() < 0.7:
        return shape
    return tuple(r.choice([n, n, 1]) for n in shape)[r.randrange(len(shape)) :]


def some_axes(r, ndim):
    """None, an axis or a tuple of them."""
    several = tuple(r.sample(range(ndim), r.randint(1, ndim)))
    return r.choice([None, r.randrange(-ndim, ndim), r.randrange(-ndim, ndim), several])


def options(r, ndim):
    """Now and then a `format=` for a result of this rank."""
    if not ndim or r.random() < 0.75:
        return {}
    return {"format": arrays.encoding(r, r.choice([ndim, r.randint(1, ndim)]), general=True)}

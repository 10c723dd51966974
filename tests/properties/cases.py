"""Drawing a call, and checking its result."""

import dataclasses

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from tests.properties import arithmetic, arrays, products, rearranging  # noqa: F401
from tests.properties.reference import read, widened
from tests.properties.steps import OPERATIONS, kind_of


def is_sparse(x):
    return isinstance(x, js.SparseArray)


def describe(x):
    """An operand's type, on one line."""
    if not is_sparse(x):
        return f"dense {x.dtype}{x.shape}"
    frozen = " frozen" if x.frozen else ""
    return f"{x.dtype}{x.shape}{frozen} capacity={x.capacity} {x.encoding}"


def step_for(r, name, a, domain):
    """A call of this operation on `a`, or None if it takes no such array."""
    draw = OPERATIONS[name]
    if a.ndim not in draw.ranks or kind_of(a.dtype) not in draw.kinds:
        return None
    promotes = kind_of(a.dtype) in "bi" and name not in ("update", "compare") and r.random() < 0.4
    return draw(r, a, dataclasses.replace(domain, dtype="float32" if promotes else a.dtype.name))


def case(r, name, domain=None):
    """An array, its domain, and a call of this operation on it."""
    while True:
        values = domain or arrays.domain(r)
        a = arrays.array(r, values, rank=r.choice(OPERATIONS[name].ranks * 2 + (2,) * 4))
        if step := step_for(r, name, a, values):
            return a, values, step


def note(name, a, step):
    """Puts the call in the report of a failure."""
    operands = "".join(f"\n    {describe(x)}" for x in (a, *step.others))
    hypothesis.note(f"{name} {step.described}{operands}")


def expected_of(step, *known):
    with np.errstate(all="ignore"):
        return np.asarray(step.expected(*known))


def assert_matches(result, expected, tolerance=None):
    """Checks a result's invariants, and its buffers against NumPy's elements."""
    if is_sparse(result):
        result.validate()
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(result))
    assert result.shape == expected.shape
    actual = read(result).x
    with np.errstate(all="ignore"):
        if kind_of(result.dtype) in "bi":
            return np.testing.assert_array_equal(
                actual, widened(widened(expected).astype(result.dtype))
            )
        tolerance = tolerance or max(8 * float(jnp.finfo(result.dtype).eps), 2e-5)
        size = np.max(abs(expected * 1.0), where=np.isfinite(expected), initial=1)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * size)


def checked(name, a, step):
    """The eager result, once it is known to equal NumPy's."""
    note(name, a, step)
    operands = (a, *step.others)
    result = step.run(*operands)
    assert_matches(result, expected_of(step, *map(read, operands)))
    return result


def chain(r, a, domain, names, length):
    """Up to `length` checked calls, each on the result of the last: `(array, step)` pairs."""
    calls = []
    for name in (r.choice(names) for _ in range(4 * length)):
        if len(calls) == length or not is_sparse(a) or np.prod(a.shape) > 600 or a.capacity > 2000:
            break
        if step := step_for(r, name, a, domain):
            calls.append((a, step))
            a = checked(name, a, step)
    return calls, a

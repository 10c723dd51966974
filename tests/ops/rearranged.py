"""Checks shared by the tests of the operations that move or drop entries."""

import contextlib

import jax
import numpy as np
import pytest

import jsparse as js
from tests.formats import FEW, FORMATS, assert_equal, batch_of, dense

every_format = pytest.mark.parametrize("name", FORMATS)


def few_formats(default):
    """For checks that compile much: one format in every run, and one of each kind in the sweep."""
    names = [pytest.param(n, marks=() if n == default else pytest.mark.sweep) for n in FEW]
    return pytest.mark.parametrize("name", names)


def batch(name, shape=(3, 4, 6), seed=0):
    """A dense array, and the batch of its matrices in a format."""
    x = dense(shape, seed)
    a = batch_of(name, x.reshape(-1, *shape[-2:]))
    return x, jax.tree.map(lambda leaf: np.reshape(leaf, shape[:-2] + leaf.shape[1:]), a)


def with_features(shape=(4, 5, 3), seed=0):
    """A dense array, and a padded CSR matrix of its feature vectors."""
    x = dense(shape, seed, 1) * (dense(shape[:2], seed) != 0).reshape(
        shape[:2] + (1,) * (len(shape) - 2)
    )
    return x, js.asarray(x, "csr", n_dense=len(shape) - 2, capacity=shape[0] * shape[1])


def agrees(function, expected, *operands):
    """Checks the eager and the compiled result, and returns the latter."""
    assert_equal(function(*operands), expected)
    result = jax.jit(function)(*operands)
    assert_equal(result, expected)
    return result


def listed(a):
    """The stored entries of an unbatched array too large to densify, as a dictionary."""
    a.validate()
    coords, values, mask = jax.tree.map(np.asarray, a.entries())
    return dict(zip(zip(*(c[mask].tolist() for c in coords)), values[mask].tolist()))


@contextlib.contextmanager
def no_compilation():
    """Fails if XLA compiles anything inside."""
    compiled = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled


def large_steps(f, *operands):
    """The primitives of `f` that make an array, but for checks, and marks set in place."""
    equations = jax.make_jaxpr(f)(*operands).eqns
    found = {id(e.outvars[0]) for e in equations if e.primitive.name == "jsparse_any_outside"}
    return [
        e.primitive.name
        for e in equations
        if e.outvars[0].aval.size > 1
        and e.primitive.name not in ("jsparse_any_outside", "jsparse_spoil")
        and id(e.invars[0]) not in found
    ]

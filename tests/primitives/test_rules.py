"""Every primitive's results, batching, derivative and transpose, on every lowering."""

import importlib
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jsparse import primitives
from jsparse.core.settings import accelerator_setting
from jsparse.primitives.operation import Operation
from tests.formats import assert_equal
from tests.primitives.examples import EXAMPLES

LINEAR = [name for name, example in EXAMPLES.items() if example.linear]


@pytest.fixture(params=[False, True], ids=["here", "accelerator"])
def platform(request, lowering):
    with accelerator_setting(request.param):
        yield


def assert_results(found, expected, batch=()):
    for actual, wanted in zip(found, expected, strict=True):
        assert_equal(actual, np.broadcast_to(wanted, batch + np.shape(wanted)))


def test_every_primitive_has_an_example():
    modules = pkgutil.walk_packages(primitives.__path__, "jsparse.primitives.")
    things = [x for module in modules for x in vars(importlib.import_module(module.name)).values()]
    assert {x for x in things if isinstance(x, Operation)} == {x[0] for x in EXAMPLES.values()}


@pytest.mark.parametrize("name", ["expand", "search", "order_values", "merge_values", "product"])
def test_on_numpy(name, lowering):
    operation, operands, params, expected, _ = EXAMPLES[name]
    found = operation(*operands, **params)
    assert all(isinstance(x, np.ndarray) for x in found)
    assert_results(found, expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_results_and_batching(name, platform):
    """The outer batch has its own last operand, and the inner one its own first."""
    operation, operands, params, expected, _ = EXAMPLES[name]

    def member(*operands):
        return list(operation(*operands, **params))

    def batches(*operands):
        def with_own(k, size, function):
            def mapped(*operands):
                operands, axes = list(operands), [None] * len(operands)
                operands[k], axes[k] = jnp.stack([operands[k]] * size, -1), -1
                return jax.vmap(function, axes)(*operands)

            return mapped

        return member(*operands), with_own(-1, 3, with_own(0, 2, member))(*operands)

    alone, batched = jax.jit(batches)(*operands)
    assert_results(alone, expected)
    assert_results(batched, expected, (3, 2))


@pytest.mark.parametrize("name", LINEAR)
def test_derivatives_and_transposes(name, platform):
    """A linear map `f` is its own derivative, and `<f(x), y>` is `<x, transpose(y)>`."""
    operation, operands, params, expected, groups = EXAMPLES[name]
    y = np.sin(np.arange(np.size(expected[-1]), dtype="f4")).reshape(np.shape(expected[-1]))

    def of_group(group, operands):
        def f(*values):
            changed = list(operands)
            for k, value in zip(group, values):
                changed[k] = value
            return operation(*changed, **params)[-1]

        x = [operands[k] for k in group]
        transposes = jax.linear_transpose(f, *x)(y), jax.vjp(f, *x)[1](y)
        products = [sum(map(jnp.vdot, x, cotangents)) for cotangents in transposes]
        return jax.jvp(f, [2 * value for value in x], x)[1], products

    for change, products in jax.jit(lambda *x: [of_group(g, x) for g in groups])(*operands):
        assert_equal(change, expected[-1], atol=1e-5)
        assert_equal(products, [np.vdot(expected[-1], y)] * 2, atol=1e-4)

"""Sparse arrays through jit, loops, branches, remat and custom derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jsparse as js
from tests.formats import FORMATS, assert_equal, batch_of, dense
from tests.transform.compare import compare, largest_array

A, B, X = dense((6, 6)) / 4, dense((6, 6), 1) / 4, dense((6,), 2, density=1)


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda x, t: (straight_through(x[0]), 3 * t[0]))


@jax.custom_jvp
def lopsided_sum(a, b):
    return a + b


lopsided_sum.defjvp(lambda x, t: (lopsided_sum(*x), t[0] + 2 * t[1]))


@jax.custom_vjp
def doubled_backward(a, x):
    return a @ x


doubled_backward.defvjp(
    lambda a, x: (a @ x, (a, x)), lambda saved, g: (2 * jnp.outer(g, saved[1]), g @ saved[0])
)


@jax.custom_vjp
def clipped_backward(a):
    return a


clipped_backward.defvjp(lambda a: (a, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))


def power_iteration(a, b, x):
    return lax.scan(lambda x, s: (jnp.tanh(s * a @ x), x), x, x[:3], reverse=True)[1]


def accumulate(a, b, x):
    return lax.scan(lambda total, s: (total + s * a, None), jnp.zeros_like(a), x)[0]


def shrink(a, b, x):
    return lax.while_loop(lambda a: abs(a).max() > 0.3, lambda a: a / 2, a)


# Functions of two sparse matrices and a vector; whether the result is sparse; reverse mode.
CASES = {
    "nested_jit": (lambda a, b, x: jax.jit(lambda a: a * jax.jit(jnp.outer)(x, x))(a), True, True),
    "scan": (power_iteration, False, True),
    "zero_carry": (accumulate, True, True),
    "growing_carry": (lambda a, b, x: lax.fori_loop(0, 3, lambda _, c: c / 2 + b, a), True, True),
    "dense_carry": (
        lambda a, b, x: lax.fori_loop(0, 2, lambda _, c: c + x * x[:, None], a),
        False,
        True,
    ),
    "over_rows": (lambda a, b, x: lax.map(lambda row: row * (row @ x), a), True, True),
    "while": (shrink, True, False),
    "cond": (lambda a, b, x: lax.cond(x[0] > 0, lambda: a + b, lambda: b.T * x), True, True),
    "cond_zeros": (lambda a, b, x: lax.cond(x[0] > 9, jnp.sin, jnp.zeros_like, a), True, True),
    "switch": (
        lambda a, b, x: lax.switch(x.argmax(), [lambda: x * x[:, None], lambda: a]),
        False,
        True,
    ),
    "remat": (lambda a, b, x: jax.checkpoint(lambda a: jnp.sin(a * x))(a) @ x, False, True),
    "custom_jvp": (lambda a, b, x: straight_through(a * x), True, True),
    "custom_jvp_of_two": (lambda a, b, x: lopsided_sum(a, b), True, True),
    "custom_vjp": (lambda a, b, x: doubled_backward(a, x), False, True),
    "custom_vjp_sparse": (lambda a, b, x: clipped_backward(a) * x, True, True),
    "stop_gradient": (lambda a, b, x: a * lax.stop_gradient(a), True, True),
    "inner_grad": (lambda a, b, x: jax.grad(lambda x: jnp.sum((a @ x) ** 2))(x), False, True),
}
DEFAULT = {"scan", "zero_carry", "while", "cond", "remat", "custom_jvp", "custom_vjp"}


@pytest.mark.parametrize(
    "case, name",
    [
        pytest.param(
            case, name, marks=() if name == "csr" and case in DEFAULT else pytest.mark.sweep
        )
        for case in CASES
        for name in ("csr", "frozen")
    ],
)
def test_against_dense(case, name):
    f, sparse, grad = CASES[case]
    compare(f, FORMATS[name](A), FORMATS[name](B), X, sparse=sparse, grad=grad)


def test_a_frozen_carry_stays_frozen():
    a = js.freeze(js.asarray(A))
    for f in accumulate, shrink:
        assert jax.eval_shape(js.sparsify(f), a, a, X).frozen == a.frozen


def test_a_carry_that_outgrows_its_capacity_raises():
    def gather_members(batch):
        return lax.scan(lambda total, a: (total + a, None), jnp.zeros(batch.shape[1:]), batch)[0]

    xs = np.stack([np.eye(6, k=k, dtype=np.float32) for k in range(-2, 3)])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="carry.*do not fit"):
        jax.jit(js.sparsify(gather_members))(batch_of("csr", xs)).block_until_ready()


def test_custom_derivatives_make_nothing_dense():
    a, x = js.freeze(js.eye(1000)), jnp.ones(1000)
    loss = js.sparsify(lambda a, x: doubled_backward(jax.nn.relu(a), x).sum())
    assert largest_array(jax.grad(loss, (0, 1)), a, x) <= 2000


def test_second_derivative_through_a_custom_rule():
    def loss(s, a):
        return jnp.sum(jax.nn.relu(s * a) ** 3)

    curvature = jax.jit(jax.hessian(js.sparsify(loss)))(2.0, js.asarray(A))
    assert_equal(curvature, 12 * (np.maximum(A, 0) ** 3).sum())

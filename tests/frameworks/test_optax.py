import jax
import numpy as np
import optax
import pytest

from tests.formats import assert_equal
from tests.frameworks.problem import (
    SHIFTED,
    W,
    X,
    adam_step,
    after_adam,
    before_adam,
    loss,
    through_a_file,
    weight,
)
from tests.interop.test_own_arrays import assert_identical

OPTIMISERS = {
    "adamw": optax.adamw(0.1, weight_decay=0.5),
    "clipped": optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(0.1, momentum=0.9)),
    "accumulating": optax.MultiSteps(optax.lamb(0.1), 2),
    "partitioned": optax.partition({"w": optax.adam(0.1)}, {"w": "w"}),
    "masked": optax.adamw(0.1, mask=lambda p: jax.tree.map(lambda x: x.ndim > 0, p)),
}


@pytest.mark.parametrize(
    "name", ["adamw", *(pytest.param(n, marks=pytest.mark.sweep) for n in list(OPTIMISERS)[1:])]
)
def test_training_equals_that_of_a_masked_dense_weight(name):
    optimiser = OPTIMISERS[name]

    def train(parameters, mask):
        def step(carry, _):
            parameters, state = carry
            gradients = jax.grad(lambda p: loss(X @ (p["w"] * mask)))(parameters)
            updates, state = optimiser.update(gradients, state, parameters)
            return (optax.apply_updates(parameters, updates), state), None

        return jax.lax.scan(step, (parameters, optimiser.init(parameters)), length=4)[0][0]["w"]

    trained = jax.jit(train)({"w": weight()}, 1.0)
    assert trained.frozen == weight().frozen and not np.allclose(trained.todense(), W)
    assert_equal(trained, jax.jit(train)({"w": W}, W != 0), atol=1e-5)


def test_training_goes_on_from_a_file():
    run = adam_step(adam_step(adam_step(before_adam(W))))
    w, _ = adam_step(through_a_file(run, jax.eval_shape(lambda: before_adam(SHIFTED))))
    assert_equal(w, after_adam(4), atol=1e-4)


STATES = {
    "a norm for each leaf": optax.novograd(0.1),
    "factored moments": optax.adafactor(0.1),
    "a history": optax.scale_by_lbfgs(),
    "masked leaves": optax.masked(optax.adam(0.1), lambda p: jax.tree.map(lambda _: False, p)),
}


@pytest.mark.parametrize("name", STATES)
def test_a_state_with_other_leaves_than_values_is_saved(name):
    optimiser, w = STATES[name], weight()
    state = optimiser.update(w, optimiser.init(w), w)[1]
    back = through_a_file(state, jax.eval_shape(optimiser.init, weight(np.eye(5, 7))))
    assert_identical(back, state)

import jax
import numpy as np
import optax
import pytest

from tests.formats import assert_equal
from tests.frameworks.problem import W, X, loss, weight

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

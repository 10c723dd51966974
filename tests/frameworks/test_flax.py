import jax
import numpy as np
import optax
import pytest

import jsparse as js
from tests.formats import assert_equal, batch_of
from tests.frameworks.problem import GRADIENT, SHIFTED, W, X, loss, weight

# flax lags behind the newest JAX.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
linen = pytest.importorskip("flax.linen", exc_type=ImportError)


class Layer(nnx.Module):
    def __init__(self, w):
        self.w = nnx.Param(w)

    def __call__(self, x):
        return x @ self.w.get_value()


def test_param_and_optimizer():
    model = Layer(weight())
    optimiser = nnx.Optimizer(model, optax.sgd(0.5, momentum=0.9), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimiser):
        optimiser.update(model, nnx.grad(lambda model: loss(model(X)))(model))

    step(model, optimiser)
    assert_equal(model.w.get_value(), W - 0.5 * GRADIENT)
    assert "Layer" in repr(model)


def test_vmap():
    ensemble = Layer(batch_of("csr", [W, SHIFTED]))
    assert_equal(nnx.vmap(lambda model: model(X))(ensemble), [X @ W, X @ SHIFTED])
    scaled = nnx.vmap(lambda s: Layer(weight() * s))(np.float32([1, 2]))
    assert_equal(scaled.w.get_value(), [W, 2 * W])


def test_sparsify_runs_a_linear_layer_on_sparse_inputs_and_weights():
    model = nnx.Linear(5, 7, bias_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
    objective = js.sparsify(lambda model, x: loss(model(x)))
    assert_equal(objective(model, js.asarray(X)), loss(model(X)))
    model.kernel = nnx.Param(weight())
    assert_equal(nnx.jit(nnx.grad(objective))(model, X).kernel.get_value(), GRADIENT)


def test_sparsify_runs_linen_with_dropout_on_a_sparse_input():
    model = linen.Sequential([linen.Dropout(0.3, deterministic=False), linen.Dense(7), linen.gelu])
    variables = {"params": {"layers_1": {"kernel": W, "bias": np.ones(7, np.float32)}}}
    rngs = {"dropout": jax.random.key(0)}
    result = jax.jit(js.sparsify(model.apply))(variables, js.asarray(X), rngs=rngs)
    assert_equal(result, jax.jit(model.apply)(variables, X, rngs=rngs))

import jax
import numpy as np
import optax
import pytest

import jsparse as js
from tests.formats import assert_equal, batch_of
from tests.frameworks.problem import (
    GRADIENT,
    SHIFTED,
    W,
    X,
    after_adam,
    loss,
    through_a_file,
    weight,
)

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


def start(w, tx=None):
    model = Layer(w)
    return model, nnx.Optimizer(model, tx or optax.adam(0.1), wrt=nnx.Param)


def step(model, optimiser):
    optimiser.update(model, nnx.grad(lambda model: loss(model(X)))(model))


@pytest.mark.parametrize("transform", [nnx.jit, lambda f: f], ids=["jit", "eager"])
def test_adam_takes_several_steps(transform):
    run = start(weight())
    for _ in range(3):
        transform(step)(*run)
    assert_equal(run[0].w.get_value(), after_adam(3), atol=1e-4)


def test_training_goes_on_from_a_file():
    run, jitted = start(weight()), nnx.jit(step)
    for _ in range(3):
        jitted(*run)
    updated = start(weight(SHIFTED))
    nnx.update(updated, through_a_file(nnx.state(run), nnx.state(updated)))
    whole = through_a_file(run, nnx.eval_shape(lambda: start(weight(SHIFTED))))
    for model, optimiser in updated, whole:
        jitted(model, optimiser)
        assert optimiser.step[...] == 4
        assert_equal(model.w.get_value(), after_adam(4), atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "tx", [optax.sgd(0.1, momentum=0.9), optax.MultiSteps(optax.adamw(0.1), 2), optax.adagrad(0.1)]
)
def test_other_optimisers_equal_plain_optax(tx):
    run, w = start(weight(), tx), weight()
    state = tx.init(w)
    for _ in range(4):
        nnx.jit(step)(*run)
        updates, state = tx.update(jax.grad(lambda w: loss(X @ w))(w), state, w)
        w = optax.apply_updates(w, updates)
    assert_equal(run[0].w.get_value(), w.todense(), atol=1e-5)


def test_a_modules_random_state_is_saved():
    saved, like = (nnx.Dropout(0.5, rngs=nnx.Rngs(seed)) for seed in (1, 2))
    saved(X)
    assert_equal(through_a_file(saved, like)(X), saved(X))


def test_a_linen_train_state_goes_on_from_a_file():
    from flax.training.train_state import TrainState

    def create(w):
        parameters = linen.FrozenDict({"params": {"kernel": w}})
        return TrainState.create(apply_fn=None, params=parameters, tx=optax.adam(0.1))

    @jax.jit
    def step(state):
        gradients = jax.grad(lambda p: loss(X @ p["params"]["kernel"]))(state.params)
        return state.apply_gradients(grads=gradients)

    state = step(through_a_file(step(step(step(create(weight())))), create(weight(SHIFTED))))
    assert state.step == 4
    assert_equal(state.params["params"]["kernel"], after_adam(4), atol=1e-4)

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

import jsparse as js
from tests.formats import assert_equal, batch_of
from tests.frameworks.problem import (
    GRADIENT,
    RELEASED,
    SAVED,
    SHIFTED,
    W,
    X,
    after_adam,
    loss,
    released_like,
    through_a_file,
    weight,
)


class Layer(eqx.Module):
    w: js.SparseArray

    def __call__(self, x):
        return x @ self.w


@pytest.mark.parametrize("make", [weight, js.asarray])
def test_filter_grad(make):
    """Of an unfrozen array, equinox leaves the integer buffers out."""
    model = Layer(make(W))
    gradients = eqx.filter_jit(eqx.filter_grad(lambda model: loss(model(X))))(model)
    assert_equal(eqx.apply_updates(model, gradients).w, W + GRADIENT)
    assert "Layer" in repr(gradients)


def test_filter_vmap():
    ensemble = Layer(batch_of("csr", [W, SHIFTED]))
    assert_equal(eqx.filter_vmap(lambda model: model(X))(ensemble), [X @ W, X @ SHIFTED])


def test_an_unfrozen_checkpoint_brings_its_pattern(tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "model", js.unfreeze(Layer(weight())))
    restored = eqx.tree_deserialise_leaves(tmp_path / "model", js.unfreeze(Layer(weight(SHIFTED))))
    assert eqx.tree_equal(js.freeze(restored), Layer(weight()))


def test_a_frozen_checkpoint_holds_the_values(tmp_path):
    eqx.tree_serialise_leaves(tmp_path / "model", Layer(weight()))
    assert_equal(eqx.tree_deserialise_leaves(tmp_path / "model", Layer(weight(2 * W))).w, W)


def test_sparsify_runs_an_mlp_on_sparse_inputs_and_weights():
    model = eqx.nn.MLP(5, 2, 7, 1, key=jax.random.key(0))

    def with_first(w):
        return eqx.tree_at(lambda model: model.layers[0].weight, model, w)

    def objective(model, x):
        return loss(jax.vmap(model)(x))

    sparse = eqx.filter_jit(eqx.filter_value_and_grad(js.sparsify(objective)))
    wanted, slopes = eqx.filter_jit(eqx.filter_value_and_grad(objective))(with_first(W.T), X)
    assert_equal(sparse(with_first(W.T), js.asarray(X))[0], wanted)
    value, gradients = sparse(with_first(weight(W.T)), X)
    assert_equal(value, wanted)
    assert_equal(gradients.layers[0].weight, np.where(W.T != 0, slopes.layers[0].weight, 0))
    assert_equal(gradients.layers[1].weight, slopes.layers[1].weight)


@pytest.mark.parametrize("make", [weight, js.asarray])
def test_training_goes_on_from_a_file(make):
    optimiser = optax.adam(0.1)

    def start(w):
        model = eqx.nn.Sequential([eqx.nn.Lambda(Layer(w)), eqx.nn.Lambda(jax.nn.identity)])
        return model, optimiser.init(eqx.filter(model, eqx.is_inexact_array))

    @eqx.filter_jit
    def step(model, state):
        updates, state = optimiser.update(eqx.filter_grad(lambda m: loss(m(X)))(model), state)
        return eqx.apply_updates(model, updates), state

    run = start(make(W))
    for _ in range(3):
        run = step(*run)
    for like in (
        start(weight(SHIFTED)),
        eqx.filter_eval_shape(start, js.zeros(W.shape, format="coo")),
    ):
        model, _ = step(*through_a_file(run, like))
        assert_equal(model[0].fn.w, after_adam(4), atol=1e-4)


def test_a_released_checkpoint_opens():
    for a in eqx.tree_deserialise_leaves(RELEASED / "released.eqx", released_like()).values():
        assert_equal(a, SAVED)

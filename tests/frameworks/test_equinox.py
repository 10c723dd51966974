import equinox as eqx
import jax
import numpy as np
import pytest

import jsparse as js
from tests.formats import assert_equal, batch_of
from tests.frameworks.problem import GRADIENT, SHIFTED, W, X, loss, weight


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

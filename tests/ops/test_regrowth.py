import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jsparse as js
from tests.formats import FILLED, FORMATS, assert_equal, table
from tests.ops.rearranged import with_features

KEY = jax.random.key(0)


def weights(shape=(5, 7), seed=0):
    """Weights, and scores for growth, with no two magnitudes equal."""
    rng = np.random.default_rng(seed)
    x, scores = (rng.permutation(np.prod(shape)).reshape(shape) + 2.0 for _ in range(2))
    x = x * rng.choice([-1, 0, 0, 0, 1], shape)
    return x.astype(np.float32), (scores * rng.choice([-1, 1], shape)).astype(np.float32)


def stored(a):
    return np.asarray(a.with_values(np.ones(a.values.shape)).todense()) != 0


def expected(x, scores, count):
    """The weights that stay, and the new pattern."""
    stays = abs(x) > np.sort(abs(x[x != 0]))[count - 1]
    grown = (x == 0) & (abs(scores) >= np.sort(abs(scores[x == 0]))[-count])
    return x * stays, stays | grown


@pytest.mark.parametrize("name", table(["csr", "duplicates"]))
def test_every_format(name):
    x, scores = weights()
    w = js.compact(FORMATS[name](x)) if "view" in name else FORMATS[name](x)
    new, follow = js.regrow(w, 3, scores)
    new.validate()
    assert (new.encoding, new.capacity) == (w.encoding, w.capacity)
    if name not in FILLED:
        values, pattern = expected(x, scores, 3)
        assert_equal(new, values)
        assert_equal(stored(new), pattern)
    if name == "duplicates":
        assert_equal(new.with_values(follow(np.ones(w.capacity))), values != 0)
    else:
        assert new.nse == w.nse
        assert_equal(new.with_values(follow(w.values)), new.todense())


def test_sparse_candidates_and_importance():
    w = js.asarray(np.array([[1.0, 0, 2, 0, 0, 3]]))
    candidates = js.asarray(np.array([[9.0, 0, 0, 0, -1, 0]]))
    new, _ = js.regrow(w, 2, candidates, importance=np.array([5.0, 1, 3]))
    assert_equal(new.coordinates[1], [0, 4, 5])
    assert_equal(new.values, [1, 0, 3])


def test_blocks_and_features_move_whole():
    x, scores = weights((3, 4))
    block = np.ones((2, 3), np.float32)
    new, _ = js.regrow(js.asarray(np.kron(x, block), js.bsr(2, 3)), 2, np.kron(scores, block))
    values, pattern = expected(x, scores, 2)
    assert_equal(new, np.kron(values, block))
    assert_equal(stored(new), np.kron(pattern, block))
    x, w = with_features()
    new, _ = js.regrow(w, 2, KEY)
    assert (stored(new) & ~stored(w)).sum() == 2 * 3 and new.nse == w.nse


def test_n_m_entries_move_within_their_group():
    w = js.asarray(np.array([[1.0, 0, 2, 0, 0, 7, 8, 0, 3, 0, 9]]), js.n_m(2, 4))
    new, _ = js.regrow(w, 2, np.array([[9.0, 1, 9, 2, 5, 9, 9, 6, 9, 1, 9]]))
    new.validate()
    assert_equal(new, [[0, 0, 2, 0, 0, 7, 8, 0, 0, 0, 9]])
    assert_equal(new.coordinates[2], [2, 3, 1, 2, 1, 2])


def test_random_growth_in_a_batch_stops_when_places_run_out():
    w = js.stack([js.asarray(np.array(x, float)) for x in ([[1, 2, 3, 0]], [[0, 0, 5, 6]])])
    new, follow = js.regrow(w, 9, KEY)
    assert_equal(stored(new), [[[0, 1, 1, 1]], [[1, 1, 0, 0]]])
    assert_equal(follow(w.values), [[2, 3, 0], [0, 0, 0]])


def test_moments_follow_their_entries_inside_one_compiled_loop():
    x, target = weights()
    w, optimiser = js.asarray(x, capacity=20), optax.adam(0.1)

    def step(carry, count):
        w, state = carry
        gradient = jax.grad(lambda v: (w.with_values(v).todense() * target).sum())(w.values)
        updates, state = optimiser.update(gradient, state)
        w, follow = js.regrow(w.with_values(w.values + updates), count, target)
        return (w, follow(state)), None

    (new, state), _ = jax.lax.scan(step, (w, optimiser.init(w.values)), jnp.array([0, 3, 0]))
    values, pattern = expected(x, target, 3)
    steps = np.where(values != 0, 3, 1)
    assert state[0].count == 3
    assert_equal(new.with_values(state[0].mu), pattern * target * (1 - 0.9**steps))


def test_gradients_reach_the_entries_that_stay():
    w, scores = js.asarray(np.array([[1.0, 0, 2]])), np.ones((1, 3))
    gradient = jax.grad(lambda v: js.regrow(w.with_values(v), 1, scores)[0].values.sum())(w.values)
    assert_equal(gradient, [0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: js.regrow(w, 0.5, KEY), "one integer"),
        (lambda w: js.regrow(w, -1, KEY), "0 or more"),
        (lambda w: js.regrow(w, 1, np.ones(2)), "array of shape"),
        (lambda w: js.regrow(w, 1, KEY, importance=np.ones(3)), "shape of w.values"),
        (lambda w: js.regrow(w, 1, np.ones((2, 2)))[1](np.ones(3)), "these weights alone"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.eye(2))


def test_follow_refuses_the_moments_of_other_weights():
    a, b = (js.freeze(js.eye(2, 3, k)) for k in range(2))
    moved, follow = js.regrow(a, 1, np.array([[0, 0, 9], [0, 0, 0]]))
    assert follow(a)._shares_pattern(moved)
    with pytest.raises(ValueError, match="not have the pattern of these weights.*alone"):
        follow({"a": a, "b": b})


def test_follow_keeps_index_buffers_filtered_out():
    a = js.asarray(np.array([[1.0, 0, 2], [0, 3, 0]]))
    moments = jax.tree.map(lambda x: x if x.dtype == np.float32 else None, a)
    followed = js.regrow(a, 1, np.array([[0, 0, 0], [9, 0, 0]]))[1](moments)
    assert jax.tree.structure(followed) == jax.tree.structure(moments)
    assert followed.values.tolist() == [2, 0, 3]

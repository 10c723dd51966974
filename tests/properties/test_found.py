"""Fixed cases of what the properties are about, each with its expected value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import assert_equal, dense

X = np.array([[1, 2, 0], [0, 3, 0], [4, 0, 5]], np.float32)
LOOSE = "#sparse_tensor.encoding<{ map = (i, j) -> (i : %s, j : loose_compressed), posWidth = 8 }>"


def overflowed(format="csr", capacity=2, x=X):
    """An array that has lost its last rows."""
    with js.on_error("nan"):
        return js.asarray(x, format, capacity=capacity)


SPARSE_RESULTS = {
    "lost row": lambda a: a[2],
    "select": lambda a: js.select(a, lambda v: v > 0),
    "triangle": lambda a: js.tril(a, -1),
    "intersection": lambda a: js.eye(3, k=-2) * a,
    "product": lambda a: js.matmul(js.eye(3, k=2), a, capacity=9),
    "conversion": lambda a: a.asformat("coo"),
    "ones": lambda a: a.map(jnp.ones_like),
    "update": lambda a: a.at[0].set(1.0),
    "filter": lambda a: js.conv(js.eye(4), a),
}
DENSE_RESULTS = {
    "lost element": lambda a: a[2, 2],
    "todense": lambda a: a.todense()[2],
    "maximum": lambda a: a.max(1)[2],
    "attention": lambda a: js.attention(X, X, X, a),
    "selected product": lambda a: js.select(a, lambda v: v > 0, capacity=0) @ X,
    "filter": lambda a: js.conv(X, a),
}


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("name", SPARSE_RESULTS)
def test_a_sparse_result_inherits_the_mark(name, wrap):
    result = wrap(SPARSE_RESULTS[name])(overflowed())
    assert np.isnan(result.todense()).all()
    with pytest.raises(ValueError, match="validate"):
        result.validate()


@pytest.mark.parametrize("name", DENSE_RESULTS)
def test_a_dense_result_of_a_marked_array_is_nan(name):
    assert np.isnan(DENSE_RESULTS[name](overflowed())).all()


def test_the_gradient_through_a_lost_row_is_nan():
    a = overflowed()
    with js.on_error("nan"):
        assert np.isnan(jax.grad(lambda x: (a.with_values(np.ones(2)) @ x)[2])(X[0])).any()


def test_a_marked_member_spoils_no_other():
    batch = overflowed(x=np.stack([X, np.triu(X, 1)]))
    result = js.triu(batch) * 2
    assert np.isnan(result.todense()[0]).all()
    assert_equal(result[1], 2 * np.triu(X, 1))


@pytest.mark.parametrize("above", ["dense", "compressed"])
def test_the_mark_shows_in_an_empty_loose_segment(above):
    with js.on_error("nan"):
        a = js.from_coords(([1, 1], [0, 7]), 1.0, (3, 3), LOOSE % above)
        empty = a[2:]
    for marked in (a, empty):
        with pytest.raises(ValueError, match="validate"):
            marked.validate()


def test_attention_takes_a_bias_that_is_a_batch_of_rows():
    bias, mask = js.asarray(X, "coo", n_batch=1), js.asarray(np.ones((2, 3, 3), np.float32))
    assert_equal(js.attention(0 * X, X, X, mask, bias=bias)[1], jax.nn.softmax(X) @ X)


def test_a_nonunique_level_repeats_to_make_room_for_a_singleton():
    format = "(i, j, k) -> (i : compressed(nonunique), j : compressed, k : singleton)"
    x = dense((2, 3, 4), density=0.8)
    assert_equal(js.asarray(x, format), x)


def test_a_batch_becomes_sparse_without_leaking_tracers():
    with jax.checking_leaks():
        result = jax.jit(js.transpose)(js.asarray(np.stack([X, X])[:, :2], "csr"))
    assert_equal(result, np.stack([X, X])[:, :2].T)


def test_split_rows_promotes_no_rank():
    with jax.numpy_rank_promotion("raise"):
        split = jax.jit(lambda a: js.split_rows(a, 2))(js.asarray(X))
    assert_equal(split @ X, X @ X)


def test_a_sum_under_another_combination_has_both_derivatives():
    a = js.asarray(X)

    def ours(v):
        return js.matmul(a.with_values(v), a, combine=lambda x, y: x * x * y, capacity=9).todense()

    expected = jax.jacfwd(lambda v: a.with_values(v).todense() ** 2 @ X)(a.values)
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_equal(jax.jit(jacobian(ours))(a.values), expected)


WHOLE_ROWS = "(i, j) -> (i : compressed, j floordiv 2 : dense, j mod 2 : dense)"


def test_rows_are_picked_when_an_entry_holds_several_blocks():
    assert_equal(js.asarray(X, WHOLE_ROWS)[np.array([2, 0])], X[[2, 0]])


def test_joining_leaves_room_for_an_entry_of_several_blocks():
    row = np.arange(1, 13, dtype=np.float32)[None]
    parts = js.asarray(0 * row, js.bsr(1, 2)), js.asarray(row, WHOLE_ROWS)
    assert_equal(jax.jit(js.concatenate)(parts), np.concatenate([0 * row, row]))


def test_batches_without_members_stack():
    empty = js.asarray(np.zeros((0, 2, 3), np.float32), "csr")
    assert_equal(js.stack([empty, empty]), np.zeros((2, 0, 2, 3)))


def test_split_rows_joins_booleans():
    split = js.split_rows(js.asarray(X > 0), 2)
    assert_equal(split.join(split.blocks.todense()), X > 0)


def test_the_true_count_is_kept_under_a_loose_level():
    assert overflowed("(i, j) -> (i : loose_compressed, j : compressed)").nse == 5


def test_loops_without_steps_run_with_jit_disabled():
    with jax.disable_jit():
        assert_equal(js.conv(X, js.zeros((2, 2))), np.zeros((2, 2)))
        assert_equal(js.matmul(js.eye(3), X, combine=jnp.add), X + 1)


def test_random_draws_the_same_with_jit_disabled():
    key = jax.random.key(0)
    with jax.disable_jit():
        a = js.random(key, (3,), 2)
    assert_equal(a, js.random(key, (3,), 2).todense())


@pytest.mark.parametrize(
    "finite", [lambda a: (a > 0).astype(float), lambda a: a.with_values(X[0, :2])]
)
def test_a_product_shows_the_mark_without_nan_values(finite):
    assert np.isnan(finite(overflowed()) @ X).all()


def test_marked_integers_are_dense_as_the_extreme_value():
    assert (overflowed(x=X.astype(np.int32)).todense() == np.iinfo(np.int32).min).all()


def test_a_product_that_can_be_spoiled_is_still_linear():
    transposed = jax.jit(lambda a: jax.linear_transpose(lambda x: a @ x, X[0])(X[1])[0])
    assert_equal(transposed(js.asarray(X)), X.T @ X[1])

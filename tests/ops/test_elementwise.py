import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, check, dense, spoil_padding, table

X, Y = dense(), dense(seed=1)
FULL = dense(seed=2, density=1) + 5
TERMS = "(i) -> (i : compressed(nonunique, nonordered))"


@pytest.mark.parametrize("name", table(["csr"]))
def test_arithmetic_with_dense_operands(name):
    def f(a, row, scale):
        return abs(scale * a * row / 2) ** 2

    check(f, f, FORMATS[name](X), FULL[0], np.float32(3))


@pytest.mark.parametrize("name", table(["coo", "duplicates"]))
def test_a_spanning_dense_operand_gives_a_dense_result(name):
    a = FORMATS[name](X)
    for f in operator.add, operator.sub, operator.gt:
        result = f(FULL, a)
        assert isinstance(result, jax.Array)
        assert_equal(result, f(FULL, X))
    assert_equal(js.minimum(a, np.stack([Y, FULL])), np.minimum(X, np.stack([Y, FULL])))


def test_scaling_hands_the_pattern_on():
    a = js.asarray(X)
    for result in a * 2, FULL * a, a / FULL[:, :1], a**2, abs(a), a + 0, js.maximum(a, 0), a > 1:
        assert result.coordinates[1] is a.coordinates[1]
    frozen = js.freeze(a)
    assert jax.jit(lambda a: 2 * a * FULL)(frozen).frozen == frozen.frozen


@pytest.mark.parametrize("shapes", [((7,), (5, 7)), ((5, 1), (7,)), ((5, 7), (2, 1, 7))])
def test_a_dense_factor_broadcasts_the_sparse_one(shapes):
    x, y = dense(shapes[0], density=0.7), dense(shapes[1], density=1)
    result = js.asarray(x) * y
    assert isinstance(result, js.SparseArray)
    assert_equal(result, x * y)


def test_features_broadcast_on_the_same_pattern():
    a = js.asarray(X[..., None], "csr", n_dense=1)
    result = a * np.array([1.0, 2.0, 3.0])
    assert_equal(result, X[..., None] * [1, 2, 3])
    assert result.coordinates[1] is a.coordinates[1]


def test_sum_starts_from_zero():
    a, b = js.asarray(X), js.asarray(Y)
    assert_equal(sum([a, b]), X + Y)
    assert_equal(0 - a, -X)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a + 1,
        lambda a: 1 - a,
        lambda a: a + FULL[0],
        lambda a: jax.jit(operator.add)(a, 1.0),
        lambda a: jax.jit(lambda a: a + 1)(a),
        lambda a: 1 / a,
        lambda a: a / a,
        lambda a: a**0,
        lambda a: a**-0.5,
        lambda a: 2**a,
        lambda a: a == 0,
        lambda a: a <= a,
        lambda a: a < 1,
        lambda a: js.maximum(a, 1),
    ],
)
def test_nothing_densifies_by_accident(f):
    with pytest.raises(ValueError, match=r"todense\(\).*map"):
        f(js.asarray(X))


def test_a_traced_threshold_is_checked_at_run_time():
    a, above = js.asarray(X), jax.jit(operator.gt)
    assert_equal(above(a, 2.0), X > 2)
    with pytest.raises(Exception, match="not 0 where the sparse array stores nothing"):
        jax.block_until_ready(above(a, -1.0))


def test_comparisons_and_logic():
    a, b = js.asarray(X), js.asarray(Y, "coo")
    for f in operator.lt, operator.gt, operator.ne:
        assert_equal(f(a, b), f(X, Y))
    assert_equal(a >= FULL[:, :1] / 4, FULL[:, :1] / 4 <= X)
    for f in operator.and_, operator.or_, operator.xor:
        result = f(a > 0, b != 0)
        assert result.dtype == bool
        assert_equal(result, f(X > 0, Y != 0))
    assert operator.ne(a, None) is True


def test_what_is_not_linear_sees_the_sum_of_duplicates():
    a = js.from_coords([[2, 2, 0]], [2.0, 3.0, 4.0], (3,), TERMS)
    b = js.from_coords([[2, 2]], [1.0, 6.0], (3,), TERMS)
    assert_equal(a * b, [0, 0, 35])
    assert_equal(a**2, [16, 0, 25])
    assert_equal(a * a, [16, 0, 25])
    flags = js.from_coords([[1, 1]], [True, True], (2,), TERMS)
    assert_equal(flags * 3.0, [0, 3])


def test_padding_takes_no_part():
    a = spoil_padding(js.asarray(np.array([[0.0, 0, 5], [0, 6, 7]]), "coo", n_batch=1))
    nines = jnp.full((2, 3), 9.0)
    assert_equal(a * nines, [[0, 0, 45], [0, 54, 63]])
    assert_equal(jax.grad(lambda x: (a * x).todense().sum())(nines), a.todense())


def test_unstored_entries_annihilate():
    a = js.asarray(np.array([2.0, 0.0]))
    assert_equal(a * np.array([3, np.inf]), [6, 0])
    assert_equal(a / np.array([4.0, 0.0]), [0.5, 0])
    assert_equal(a * js.asarray(np.array([3, np.nan])), [6, 0])


def test_scalars_are_weakly_typed():
    a = js.asarray(X).astype(jnp.bfloat16)
    assert (a * 2.5).dtype == (a**2).dtype == jnp.bfloat16
    assert (js.asarray(X.astype(np.int8)) / 2).dtype == np.float32


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"add: shapes \(5, 7\) and \(7, 5\) do not broadcast"):
        js.asarray(X) + js.asarray(X.T)

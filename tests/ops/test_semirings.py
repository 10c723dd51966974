"""What a product under another reduction or combining function gives where it has no term."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FILLED, FORMATS, assert_equal, table

INF = np.inf
MIN_PLUS = {"reduce": "min", "combine": jnp.add}
ROADS = np.array([[0, 0, 0, 0], [5, 0, 0, 0], [9, 2, 0, 0], [0, 0, 0, 0]], np.float32)


@pytest.mark.parametrize("name", table())
def test_shortest_paths_leave_what_is_unreachable_infinite(name, lowering):
    if name in FILLED | {"sparse_blocks"}:
        pytest.skip("its fill is roads of length 0")
    a, distances = FORMATS[name](ROADS), jnp.array([0, INF, INF, INF])
    assert js.matmul(a, distances, **MIN_PLUS).tolist() == [INF, 5, 9, INF]
    relax = jax.jit(lambda d: jnp.minimum(d, js.matmul(d, a.T, **MIN_PLUS)))
    assert relax(relax(distances)).tolist() == [0, 5, 7, INF]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"reduce": "max"}, 0),
        ({"reduce": "min"}, 0),
        ({"reduce": "max", "combine": jnp.minimum}, -INF),
        ({"reduce": "min", "combine": lambda a, x: a * x}, INF),
        ({"reduce": "sum", "combine": jnp.add}, 0),
        ({"reduce": "mean", "combine": jnp.add}, 0),
        ({"reduce": "max", "empty": -INF}, -INF),
        ({"empty": 7}, 7),
        (MIN_PLUS | {"empty": 0}, 0),
    ],
)
@pytest.mark.parametrize("other", [np.ones((4, 2)), np.ones(4), js.asarray(np.ones(4))])
def test_an_empty_row(options, expected, other):
    result = np.asarray(js.matmul(js.asarray(ROADS), other, **options))
    assert (result[[0, 3]] == expected).all() and (result[1:3] > 0).all()
    assert np.isfinite(result[1:3]).all()


def test_an_empty_row_has_no_gradient(lowering):
    def nearest(x):
        return jnp.exp(-js.matmul(js.asarray(ROADS), x, **MIN_PLUS)).sum()

    assert_equal(jax.jit(jax.grad(nearest))(jnp.zeros(4)), [-np.exp(-5), -np.exp(-2), 0, 0])


def test_integers_need_a_value_for_no_term():
    a, x = js.asarray(ROADS, dtype=np.int16), np.array([0, 999, 999, 999], np.int16)
    with pytest.raises(ValueError, match="int16 has no such value. Pass empty="):
        js.matmul(a, x, **MIN_PLUS)
    assert js.matmul(a, x, **MIN_PLUS, empty=999.0).tolist() == [999, 5, 9, 999]
    assert js.matmul(a, x, reduce="max").tolist() == [0, 0, 1998, 0]
    for empty in INF, 100_000:
        with pytest.raises(ValueError, match="matmul: empty.*int16"):
            js.matmul(a, x, **MIN_PLUS, empty=empty)


def test_booleans_have_an_identity():
    a, x = js.asarray(ROADS != 0), np.zeros(4, bool)
    assert js.matmul(a, x, reduce="min", combine=jnp.logical_and).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("compiled", [lambda f: f, jax.jit])
def test_stored_places_without_terms_in_a_sparse_result(compiled):
    a, expected = js.asarray(ROADS), np.full((4, 4), INF)
    expected[2, 0] = 7
    everywhere = js.asarray(np.ones((4, 4)))
    assert_equal(compiled(lambda a: js.matmul(a, a, **MIN_PLUS, mask=everywhere))(a), expected)
    blocked = compiled(lambda a: js.matmul(a, a, **MIN_PLUS, format=js.bsr(2, 2), capacity=2))(a)
    assert blocked.values[0].tolist() == [[7, INF], [INF, INF]] and blocked.nse == 1
    whole = js.asarray(ROADS, dtype=int)
    assert js.matmul(whole, whole, **MIN_PLUS).values.tolist() == [7]

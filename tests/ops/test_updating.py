import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, check, dense, stored, table
from tests.ops.test_indexing import DENSE, OF_TENSORS, ROWS, SPARSE, TENSORS, X, rows_of, tensors


def updated(x, mode, index, values):
    x = x.copy()
    if mode == "add":
        np.add.at(x, index, values)
    else:
        x[index] = values
    return x


def assert_updates(a, x, indices):
    for k, index in enumerate(indices):
        values = dense(x[index].shape, seed=k, density=0.6)
        given = [values, js.asarray(values, "coo")] if values.ndim else [values]
        for mode in "set", "add":
            for v in given:
                assert_equal(getattr(a.at[index], mode)(v), updated(x, mode, index, values))


@pytest.mark.parametrize("name", table(["csr", "bsr", "duplicates", "view"]))
def test_matrices(name):
    assert_updates(FORMATS[name](X), X, SPARSE + DENSE)


@pytest.mark.parametrize("name", tensors())
def test_tensors(name):
    x = dense((3, 5, 4))
    a = TENSORS[name](x)
    if not a.n_batch:
        assert_updates(a, x, OF_TENSORS)
        return
    first = list(TENSORS).index(name) % 5  # Each compiles, so the batches share the indices out.
    for k, index in enumerate(OF_TENSORS[first::5]):
        mode, values = ("set", "add")[k % 2], dense(x[index].shape, seed=k, density=0.6)
        assert_equal(getattr(a.at[index], mode)(values), updated(x, mode, index, values))


@pytest.mark.parametrize("name", rows_of(["csr"], ["bsr", "view"]))
def test_transformations(name):
    def update(a, row, terms):
        return a.at[[3, 1], ::2].set(row).at[ROWS, 2].add(terms)

    check(
        update, lambda x, *rest: update(jnp.asarray(x), *rest), FORMATS[name](X), X[0, :4], X[2, :6]
    )


def test_traced_indices(lowering):
    values = np.arange(1, 7, dtype=np.float32)
    put = jax.jit(lambda a, rows, j: a.at[rows, j].set(values))
    result = put(a := js.asarray(X), ROWS, -1)
    assert_equal(result, updated(X, "set", (ROWS, -1), values))
    assert result.capacity == a.capacity + len(ROWS)
    with js.on_error("nan"):
        assert np.isnan(put(a, ROWS, 7).values).all()


def test_the_pattern_does_not_depend_on_values():
    a = js.asarray(X)
    expected = X != 0
    expected[1, 2:4] = True
    np.testing.assert_array_equal(stored(a.at[1, 2:4].set(0)), expected)
    assert a.at[0].set(js.zeros((7,))).nse == np.count_nonzero(X[1:])


def test_a_capacity_makes_a_loop_carry():
    def step(a, i):
        return a.at[i, 2 - i].add(1.0, capacity=5), None

    result, _ = jax.lax.scan(step, js.eye(3, capacity=5), jnp.arange(3))
    assert_equal(result, np.eye(3) + np.eye(3)[::-1])
    with pytest.raises(ValueError, match="4 entries do not fit capacity=3"):
        js.eye(3).at[0, 1].set(1.0, capacity=3)
    assert js.eye(3).at[0, 1].set(1.0, format="coo").encoding == js.eye(3, format="coo").encoding


def test_replacing_a_member_keeps_the_type_of_a_batch():
    xs = dense((3, 5, 7))
    batch = js.asarray(xs, "csr")
    result = batch.at[0].set(batch[2])
    assert_equal(result, xs[[2, 1, 2]])
    assert (result.capacity, result.encoding) == (batch.capacity, batch.encoding)


def test_a_frozen_array_stays_frozen_unless_it_grows():
    a = js.freeze(js.eye(3))
    result = a.at[[0, 2, 0], [0, 2, 0]].set(np.array([4.0, 5.0, 6.0]))
    assert result.frozen is a.frozen
    assert_equal(result, np.diag([6, 1, 5]))
    assert_equal(a.at[0, 1].add(2), np.eye(3) + 2 * np.eye(3, k=1) * [0, 1, 0])


def test_sparse_values_broadcast():
    assert_equal(js.asarray(X).at[1:3].set(js.asarray(X[4])), X[[0, 4, 4, 3, 4]])


@pytest.mark.parametrize(
    ("values", "message"),
    [(0.5, "would lose data"), (np.ones(3, int), "do not broadcast"), (300, "does not fit int8")],
)
def test_bad_values(values, message):
    with pytest.raises(ValueError, match=message):
        js.asarray(X.astype(np.int8)).at[0].set(values)

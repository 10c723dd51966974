import itertools
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import DUPLICATES, FEW, FORMATS, assert_equal, check, dense, stored
from tests.ops.test_indexing import TENSORS, rows_of, tensors

NAMES = ["sum", "mean", "prod", "max", "min", "any", "all", "argmax", "argmin"]
X = dense()
X[3], X[4, :3] = [-1, -2, -1, -3, -2, -2, -3], [-2, -1, 0]  # A full row, and a first gap at 2.


def everything(a, axis, **options):
    names = NAMES[:-2] if isinstance(axis, tuple) else NAMES
    return {name: getattr(a, name)(axis, **options) for name in names}


def of_stored(x, mask, axis, **options):
    results = everything(np.ma.array(x, mask=~mask), axis, **options)
    return {name: np.ma.filled(result, 0) for name, result in results.items()}


def assert_all_equal(actual, expected):
    for name, result in actual.items():
        assert_equal(result, expected[name])


@pytest.mark.parametrize("name", rows_of(["csr", "duplicates"], [*FEW, "n_m", "rows"]))
def test_matrices(name):
    a = FORMATS[name](X)
    axis = list(FORMATS).index(name) % 2  # Each compiles, so the formats share the axes out.
    seen, own = jax.jit(lambda a: (everything(a, 1 - axis), everything(a, axis, stored=True)))(a)
    assert_all_equal(seen, everything(X, 1 - axis))
    assert_all_equal(own, of_stored(X, stored(a), axis))


def test_all_axes(lowering):
    found = jax.jit(lambda a: everything(a, None, keepdims=True))(FORMATS["bsr"](X))
    assert_all_equal(found, everything(X, None, keepdims=True))


@pytest.mark.parametrize("name", tensors(()))
def test_tensors(name):
    x = dense((3, 5, 4), density=0.7)
    a = TENSORS[name](x)
    axes = [0, 1, 2, (0, 1), (0, 2), (1, 2), None, ()]
    names = itertools.islice(itertools.cycle(NAMES), list(TENSORS).index(name), None)
    for k, (axis, method) in enumerate(zip(axes, names)):
        method = method.removeprefix("arg") if isinstance(axis, tuple) else method
        options = {"axis": axis, "keepdims": k % 3 == len(name) % 3}
        assert_equal(getattr(a, method)(**options), getattr(x, method)(**options))


def test_two_surviving_axes_make_a_sparse_result():
    x = dense((3, 4, 2), density=0.6)
    found = everything(js.asarray(x, "csf"), 1)
    assert_all_equal(found, everything(x, 1))
    assert {a.capacity for a in found.values()} == {np.count_nonzero(x.any(1))}
    assert_equal(js.asarray(X).sum(0, format="coo", capacity=9), X.sum(0))
    with pytest.raises(ValueError, match="do not fit capacity=1"):
        js.asarray(x, "csf").sum(1, capacity=1)


def test_over_a_batch_the_capacity_follows_from_the_type():
    xs = np.stack([np.eye(8, dtype=np.float32)] * 2)
    batch = js.asarray(xs, js.bsr(2, 2))
    total = batch.sum(0)
    assert_equal(total, xs.sum(0))
    assert (total.layout, total.capacity) == (batch.layout, 2 * batch.capacity)


def test_features_and_frozen_batches_keep_the_pattern():
    x = dense((5, 7, 3))
    a = js.freeze(js.asarray(x, "csr", n_dense=1, capacity=40))
    assert a.max(-1).frozen is a.frozen
    assert_equal(a.max(-1), x.max(-1))
    assert_equal(js.reduce(a, jnp.add, 0, -1, keepdims=True), x.sum(-1, keepdims=True))
    mean = jax.vmap(lambda k: a.with_values(k * a.values))(jnp.arange(3.0)).mean(0)
    assert mean.frozen == a.frozen
    assert_equal(mean, x)


@pytest.mark.parametrize("name", rows_of(["csr"], ["bsr", "duplicates"]))
def test_transformations(name):
    """Rows tie among stored entries, and with implicit zeros; products have one zero or more."""

    def some(a):
        return a.max(1) + a.prod(1) + a.min(1) + a.mean(1)

    check(some, some, FORMATS[name](X))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "method", "axis"), [("coo", "max", 1), ("features", "prod", 2), ("batch", "sum", 0)]
)
def test_transformations_with_sparse_results(name, method, axis):
    function = operator.methodcaller(method, axis)
    check(lambda a: function(a), function, TENSORS[name](dense((3, 5, 4), density=0.8)))


def test_gradients_at_stored_zeros_and_beside_infinities():
    coords = [0, 0, 0, 1, 1, 2, 2, 2], [0, 1, 2, 0, 1, 0, 1, 2]
    values = jnp.array([2, 0, 5, 0, -1, np.inf, 1, 1])
    a = js.from_coords(coords, values, (3, 3))
    of_prod = jax.jit(jax.jacrev(lambda v: a.with_values(v).prod(1)))(values)
    of_max = jax.jit(jax.jacrev(lambda v: a.with_values(v).max(1)))(values)
    assert_equal(of_prod[0, :5], [0, 10, 0, 0, 0])
    assert_equal(of_max[1:], [[0, 0, 0, 0.5, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1, 0, 0]])


def test_nan_spreads_as_in_numpy():
    x = np.array([[1, np.nan, 0, np.nan], [0, -np.inf, 2, 1], [-np.inf] * 4], np.float32)
    with np.errstate(invalid="ignore"):
        assert_all_equal(jax.jit(lambda a: everything(a, 1))(js.asarray(x)), everything(x, 1))


@pytest.mark.parametrize(
    "dtype",
    [bool, *(pytest.param(t, marks=pytest.mark.sweep) for t in (np.int8, np.uint8, jnp.bfloat16))],
)
def test_dtypes(dtype):
    x = np.abs(X).astype(dtype)
    found = jax.jit(lambda a: everything(a, 0))(FORMATS["duplicates"](x))
    for name, expected in jax.jit(lambda x: everything(x, 0))(x).items():
        assert found[name].dtype == expected.dtype
        assert_equal(found[name], expected)


def test_the_dtype_argument_and_narrow_floats():
    halves = js.from_coords(([0, 0], [0, 0]), [0.5, 0.5], (1, 2), DUPLICATES)
    assert halves.sum(dtype=np.int32) == 1
    ones = js.asarray(np.ones((1, 1, 1000), jnp.bfloat16), "coo")
    assert ones.sum() == 1000 and ones.sum(2).todense() == 1000 and ones.mean(stored=True) == 1
    z = (X + 2j * X).astype(np.complex64)
    assert_equal(js.asarray(z).prod(1), z.prod(1))
    assert_equal(np.mean(js.asarray(z), 0), z.mean(0))


@pytest.mark.sweep
def test_general_reduce_has_gradients_beside_padding_and_empty_rows():
    def norms(x):
        empty = (X == 0).all(1)
        return jnp.sqrt(jnp.sum(x * x, 1) + empty) - empty

    check(lambda a: js.reduce(a, jnp.hypot, 0, 1), norms, FORMATS["duplicates"](X))


def test_general_reduce():
    a = FORMATS["duplicates"](X)

    assert_equal(js.reduce(a, jnp.minimum, np.inf, 1), X.min(1, where=X != 0, initial=np.inf))
    with pytest.raises(ValueError, match=r"such as jnp\.add"):
        js.reduce(a, np.add, 0)


def test_empty_arrays_and_axes():
    nothing = js.zeros((2, 3), capacity=0)
    assert_all_equal(jax.jit(lambda a: everything(a, 1))(nothing), everything(np.zeros((2, 3)), 1))
    flat = js.zeros((2, 0, 3), format="coo")
    assert_equal(flat.prod(1), np.ones((2, 3)))
    assert_equal(flat.max(1, stored=True), np.zeros((2, 3)))
    assert_equal(flat.max(0), np.zeros((0, 3)))
    assert flat.all() and np.isnan(flat.mean())
    with pytest.raises(ValueError, match=r"axis 1 of the shape \(2, 0, 3\) is empty"):
        flat.argmax(1)


def test_shapes_whose_size_overflows():
    a = js.from_coords(([69_999], [69_999]), [-4.9e9], (70_000, 70_000), "coo")
    assert_equal(jax.jit(lambda a: jnp.stack([a.mean(), a.max(), a.all()]))(a), [-1, 0, 0])
    with pytest.raises(ValueError, match="64-bit"):
        a.argmin()

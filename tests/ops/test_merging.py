import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FEW, FORMATS, assert_equal, batch_of, check, dense, stored, table
from tests.ops.rearranged import large_steps

X, Y = dense(), dense(seed=1)
PAIRS = [(js.add, np.add), (js.subtract, np.subtract), (js.multiply, np.multiply)]


@pytest.mark.parametrize("first", FORMATS)
def test_every_pair_of_formats(first):
    a = FORMATS[first](X)
    for make in FORMATS.values():
        b = make(Y)
        for f, reference in PAIRS:
            assert_equal(f(a, b), reference(X, Y))


@pytest.mark.sweep
@pytest.mark.parametrize("name", FEW)
def test_transformations(name):
    def f(a, b, maximum):
        return maximum(a - b, a * b * 0.25)

    a, b = FORMATS[name](X), FORMATS[name](Y + 0.125 * (Y != 0))
    check(lambda a, b: f(a, b, js.maximum), lambda a, b: f(a, b, jnp.maximum), a, b)


def test_gradients_reach_both_operands():
    a, b = js.freeze((js.asarray(X), js.asarray(Y, "coo")))
    da, db = jax.jit(jax.grad(lambda a, b: (a * b - b).todense().sum(), (0, 1)))(a, b)
    assert_equal(da, Y * (X != 0))
    assert_equal(db, (X - 1) * (Y != 0))


@pytest.mark.parametrize("f", [operator.add, operator.mul])
def test_csr_is_one_kernel_call(f):
    a, b = js.asarray(X), js.asarray(Y)
    with js.kernels("native"):
        names = large_steps(f, a, b)
        assert_equal(jax.jit(f)(a, b), f(X, Y))
    assert names == ["jsparse_merge_values"]


@pytest.mark.parametrize("name", ["csr", "dcsr", "bsr"])
def test_capacity(name):
    a, b = FORMATS[name](X), FORMATS[name](Y)
    for f, traced in (operator.add, operator.add), (operator.mul, min):
        result = f(a, b)
        assert (result.capacity, result.encoding) == (result.nse, a.encoding)
        assert jax.eval_shape(f, a, b).capacity == traced(a.capacity, b.capacity)
    assert js.add(a, b, capacity=50).capacity == 50
    with pytest.raises(ValueError, match=f"add: {(a + b).nse} entries do not fit capacity=2"):
        js.add(a, b, capacity=2)


def test_too_small_a_capacity_under_jit():
    a, b, add = js.asarray(X), js.asarray(Y), jax.jit(lambda a, b: js.add(a, b, capacity=3))
    with pytest.raises(Exception, match="do not fit capacity=3"):
        jax.block_until_ready(add(a, b))
    with js.on_error("nan"):
        result = add(a, b)
    assert np.isnan(result.values).all() and result.nse == ((X != 0) | (Y != 0)).sum()


def test_narrow_positions_widen():
    x = np.arange(400).reshape(20, 20) % 2
    result = FORMATS["narrow"](x) + FORMATS["narrow"](1 - x)
    assert_equal(result, np.ones((20, 20)))
    assert result.positions[1].dtype == np.uint16


@pytest.mark.parametrize("name", table(["frozen", "loose"]))
def test_a_shared_pattern_is_handed_on(name):
    a = FORMATS[name](X)
    b = a._reusing_pattern(a.buffer * 2)
    for f, reference in [*PAIRS, (js.maximum, np.maximum)]:
        result = f(a, b)
        assert_equal(result, reference(X, 2 * X))
        if f is js.add or (a.layout.distinct and not a.layout.is_view):
            assert result._shares_pattern(a)
    gradient = jax.grad(lambda v: (a._reusing_pattern(v) * b).todense().sum())(a.buffer)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("cases", ["b", "l", "r", "bl", "br", "lr", "blr"])
def test_merge_stores_only_the_cases_given(cases):
    a, b = FORMATS["coo"](X), FORMATS["duplicates"](Y)
    functions = {"b": jnp.divide, "l": jnp.negative, "r": lambda y: 7.0}
    places = {"b": (X != 0) & (Y != 0), "l": (X != 0) & (Y == 0), "r": (X == 0) & (Y != 0)}
    values = {"b": X / np.where(Y == 0, 1, Y), "l": -X, "r": 7.0}

    def f(a, b):
        return js.merge(a, b, *(functions[case] if case in cases else None for case in "blr"))

    assert_equal(f(a, b), sum(places[case] * values[case] for case in cases))
    assert f(a, b).capacity == sum(places[case].sum() for case in cases)
    bound = a.capacity * ("l" in cases) + b.capacity * ("r" in cases)
    assert jax.eval_shape(f, a, b).capacity == (bound or min(a.capacity, b.capacity))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["csc", "bsr", "duplicates"])
def test_merge_shows_a_function_its_own_case_alone(name):
    a, b = (FORMATS[name](abs(x) + (name == "bsr")) for x in (X, Y))
    in_a, in_b = stored(a), stored(b)

    def sparse(a, b, s):
        return js.merge(
            a, b, lambda x, y: x * y, lambda x: jnp.sqrt(x * x * s + 1), lambda y: y * s
        )

    def reference(a, b, s):
        return jnp.where(in_a & in_b, a * b, jnp.where(in_a, jnp.sqrt(a * a * s + 1), b * s))

    check(sparse, reference, a, b, np.float32(2))


def test_merge_has_finite_gradients_beside_padding():
    a, b = FORMATS["csr"](abs(X)), FORMATS["csr"](abs(Y))
    total = jax.grad(lambda s: js.merge(a, b, lambda x, y: jnp.sqrt(x * y * s)).todense().sum())
    assert_equal(total(1.0), np.sqrt(abs(X * Y)).sum() / 2)


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 7), (7,)),
        ((5, 1), (5, 7)),
        ((5, 1), (1, 7)),
        ((3, 1, 4), (1, 5, 4)),
        ((4, 5), (3, 4, 5)),
        ((0, 3), (1, 3)),
        ((1, 1), (1,)),
    ],
    ids=str,
)
def test_broadcasting(shapes):
    x, y = (dense(shape, seed, density=0.6) for seed, shape in enumerate(shapes))
    for f, reference in PAIRS:
        assert_equal(f(js.asarray(x), js.asarray(y)), reference(x, y))


@pytest.mark.sweep
@pytest.mark.parametrize("shapes", [((5, 7), (7,)), ((5, 1), (1, 7)), ((3, 1, 4), (1, 5, 4))])
@pytest.mark.parametrize("f", [operator.sub, operator.mul])
def test_broadcasting_under_transformations(shapes, f):
    check(f, f, *(js.asarray(dense(shape, seed, 0.6)) for seed, shape in enumerate(shapes)))


def test_a_broadcast_factor_is_not_expanded():
    n = 2**30
    a = js.from_coords([[0, n - 1], [5, n - 1]], [2.0, 3.0], (n, n), "coo")
    row = js.from_coords([[n - 1]], [10.0], (n,))
    for result in row * a, jax.jit(operator.mul)(a, row):
        assert result.nse == 1 and result.values[0] == 30
    outer = row.reshape(n, 1, format="coo") * row
    assert outer.values.tolist() == [100] and outer.shape == (n, n)


def test_an_unbatched_operand_meets_a_batch():
    xs = np.stack([X, 0 * X, Y])
    a, b = batch_of("csr", xs), FORMATS["csc"](Y)
    result = b + a
    assert_equal(result, xs + Y)
    assert result.n_batch == 1 and result.capacity <= a.capacity + b.capacity
    assert_equal(a * js.asarray(xs, "coo"), xs * xs)


def test_a_frozen_batch_shares_its_pattern_with_one_member():
    a = js.freeze(js.asarray(X))
    with jax.numpy_rank_promotion("raise"):
        result = a + js.freeze(js.stack([a, 2 * a]))
    assert result.frozen == a.frozen
    assert_equal(result, [2 * X, 3 * X])


def test_features_stay_whole():
    x, y = X[..., None] * [1, 2, 3], Y[..., None]
    a, b = js.asarray(x, "csr", n_dense=1), js.asarray(y, "coo", n_dense=1)
    for f, reference in PAIRS:
        assert_equal(f(a, b), reference(x, y))
        assert f(a, b).encoding == a.encoding
    assert_equal(js.asarray(y, "coo") * a, x * y)


@pytest.mark.parametrize("dtypes", [(bool, bool), ("int8", "uint8"), (jnp.bfloat16, "complex64")])
def test_dtypes_promote(dtypes):
    x, y = (jnp.asarray(abs(x), dtype) for x, dtype in zip((X, Y), dtypes))
    for f in operator.add, operator.mul:
        result = f(js.asarray(x), js.asarray(y))
        assert result.dtype == f(x, y).dtype
        assert_equal(result, f(x, y))


@pytest.mark.parametrize("format", ["csc", "dcsr", "dense", js.bsr(2, 2)], ids=str)
def test_format(format):
    result = js.add(js.asarray(X), js.asarray(Y), format=format)
    assert result.encoding == js.asarray(X, format).encoding
    assert_equal(result, X + Y)

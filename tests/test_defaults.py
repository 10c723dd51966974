"""Calls that an unwary user makes: each gives the right result, or says what to write."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jsparse as js
from tests.formats import DUPLICATES, FORMATS, assert_equal, dense, spoil_padding, table

Q, K, V = (np.random.default_rng(k).standard_normal((2, 4, 3)).astype("f4") for k in range(3))
MASK = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]], np.float32)


def attended(bias):
    scores = np.where(MASK, Q @ K.mT / 3**0.5 + bias, -np.inf)
    return np.nan_to_num(jax.nn.softmax(scores)) @ V


@pytest.mark.parametrize("capacity", [4, 5])
@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 4), (4, 4), (2, 1, 4), (2, 1, 1)])
def test_a_dense_bias_broadcasts_to_the_scores_at_any_capacity(capacity, shape):
    bias = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    result = js.attention(Q, K, V, js.asarray(MASK, capacity=capacity), bias=bias)
    assert_equal(result, attended(bias), atol=1e-5)


@pytest.mark.parametrize("name", table())
def test_a_bias_for_each_entry(name):
    mask = js.compact(FORMATS[name](MASK)) if "view" in name else FORMATS[name](MASK)
    bias = jnp.sin(jnp.arange(2.0 * mask.values.size)).reshape(2, *mask.values.shape)
    for given in mask.with_values(bias[0]), jax.vmap(mask.with_values)(bias):
        assert_equal(js.attention(Q, K, V, mask, bias=given), attended(given.todense()), atol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda a: js.attention(Q, K, V, a, bias=np.ones(2)),
            r"scores' shape \(2, 4, 4\).*shape \(2,\).*bias\[:, None, None\].*with_values",
        ),
        (lambda a: js.attention(Q, K, V, a, bias=np.ones((2, 5))), r"vmap\(mask.with_values\)"),
        (lambda a: js.attention(Q, K, V, a, bias=np.ones((3, 1, 1))), r"shape \(3, 1, 1\)"),
        (lambda a: js.attention(Q, np.ones((3, 4, 3)), V, a), r"must broadcast.*\(3, 4, 3\)"),
        (lambda a: js.attention(Q, K, V, a, bias=np.ones(4, bool)), "booleans would mask nothing"),
        (lambda a: js.matmul(a, V[0], combine=np.add), "such as jnp.add"),
        (lambda a: js.select(a, a.values > 0), r"function second.*a.with_values\(mask\)"),
        (
            lambda a: js.select(a, lambda _, keep: keep, a.values > 0),
            r"shape \(5,\) does not broadcast.*\(4, 4\).*a.with_values",
        ),
        (
            lambda a: js.from_coords([np.zeros((3, 1), int)] * 2, np.ones((3, 1, 3)), (3, 5, 3)),
            "may leave out the batch axes.*or the features",
        ),
    ],
)
def test_the_message_says_what_to_write(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(js.asarray(MASK, capacity=5))


def test_the_advised_selection_by_a_mask_for_each_entry():
    a = js.asarray(MASK * np.arange(4), capacity=5)
    assert js.select(a, lambda _, keep: keep, a.with_values(a.values < 3)).values.tolist() == [1]


CLOSURES = {
    "reduce": lambda a, c: js.reduce(a, c.op, 0.0, 1),
    "sparse reduce": lambda a, c: js.reduce(js.stack([a, a]), c.op, 0.0, 0).values,
    "random": lambda a, c: js.random(jax.random.key(0), (3, 3), 2, generator=c.generator).values,
    "map": lambda a, c: a.map(c.op, a).values,
    "merge": lambda a, c: js.merge(a, a.T, c.op).values,
    "combine": lambda a, c: js.matmul(a, np.ones(4), combine=c.op),
    "max of combine": lambda a, c: js.matmul(a, np.ones(4), reduce="max", combine=c.op),
    "sparse combine": lambda a, c: js.matmul(a, a.T, combine=c.op).values,
    "sparsify": lambda a, c: js.sparsify(c.op)(a, a).values,
}


class Clipped:
    def __init__(self, limit):
        self.limit = limit
        self.op = lambda x, y: jnp.minimum(x + y, self.limit)
        self.generator = lambda key, shape, dtype: jnp.full(shape, self.limit, dtype)


@pytest.mark.parametrize("kind", [float, np.float32, jnp.asarray])
@pytest.mark.parametrize("name", CLOSURES)
def test_a_function_sees_what_it_closes_over_now(name, kind):
    a, closure = js.asarray(MASK + MASK.T), Clipped(kind(1.5))
    assert np.max(CLOSURES[name](a, closure)) >= 1.5
    closure.limit = kind(0.25)
    assert 0.25 <= np.max(CLOSURES[name](a, closure)) <= 0.5


def test_a_function_may_close_over_one_tracer_after_another():
    closure = Clipped(None)

    def total(limit):
        closure.limit = limit
        return js.reduce(js.asarray(MASK), closure.op, 0.0)

    assert [jax.value_and_grad(total)(limit) for limit in (1.5, 9.0)] == [(1.5, 1), (4, 0)]


@pytest.mark.parametrize("format", ["csr", "coo", js.bsr(2, 3)])
@pytest.mark.parametrize("copies", [(), (2,)])
def test_an_optimiser_sees_no_padding(format, copies):
    x = np.broadcast_to(dense(), (*copies, 5, 7))
    frozen = js.freeze(spoil_padding(js.asarray(x, format, n_batch=len(copies), capacity=30)))
    assert_equal(optax.tree_utils.tree_norm(frozen), np.linalg.norm(x))
    ones = frozen.with_values(np.ones(frozen.values.shape))
    assert ones.values.sum() == ones.sum()
    assert np.isfinite(js.freeze(jax.tree.map(lambda v: v / ones.values, ones)).values).all()


def tall(n=2**16):
    return js.from_coords(([1], [0]), [2.0], (n, 1))


TOO_MANY_ROWS = {
    "kron": lambda **o: js.kron(tall(), tall(2**14), **o),
    "kron under jit": lambda **o: jax.jit(lambda a, b: js.kron(a, b, **o))(tall(), tall(2**14)),
    "reshape": lambda **o: js.eye(2**15).reshape(2**30, 1, **o),
    "pad": lambda **o: js.pad(tall(), ((0, 2**30), (0, 0)), **o),
    "from_coords": lambda **o: js.from_coords(([1], [0]), [2.0], (2**30, 1), **o),
    "zeros": lambda **o: js.zeros((2**30, 1), **o),
    "stack": lambda **o: js.stack([tall()] * 4, shape=(2**28, 1), **o),
    "batch": lambda format="csr": js.zeros((2**10, 2**20, 1), format=format, n_batch=1),
    "random": lambda **o: js.random(jax.random.key(0), (2**30, 1), 1, **o),
}


@pytest.mark.parametrize("name", TOO_MANY_ROWS)
def test_gigabytes_of_positions_for_a_few_entries_are_refused(name):
    with pytest.raises(ValueError, match=r'1,073,\d+,\d+ rows.*4 GiB.*format="coo"'):
        TOO_MANY_ROWS[name]()
    assert TOO_MANY_ROWS[name](format="coo").nbytes < 2**20


def test_rows_beyond_32_bits_are_refused():
    with jax.enable_x64(), pytest.raises(ValueError, match='16 GiB.*format="coo"'):
        js.kron(tall(), tall())


MIXING = {
    "sum": lambda a: a.map(lambda v: v / v.sum()),
    "softmax": lambda a: a.map(jax.nn.softmax),
    "norm": lambda a: a.map(lambda v: v / jnp.linalg.norm(jax.nn.relu(v))),
    "merge": lambda a: js.merge(a, a, lambda x, y: x / y.sum()),
    "median": lambda a: a.map(jax.checkpoint(lambda v: v - jnp.median(v))),
}


@pytest.mark.parametrize("name", MIXING)
def test_a_function_of_all_slots_is_refused_where_it_would_count_padding(name):
    x, f = MASK * np.arange(1, 5, dtype="f4"), jax.jit(MIXING[name])
    assert np.isfinite(f(js.asarray(x)).todense()).all()
    with pytest.raises(jax.errors.JaxRuntimeError, match="padding included.*beforehand"):
        f(js.asarray(x, capacity=9)).block_until_ready()
    with js.on_error("nan"):
        assert np.isnan(f(js.asarray(x, capacity=9)).sum())


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda v: v / v.max(), 20),
        (lambda v: jax.nn.softmax(v @ np.eye(5)) * v.T.sum(0)[:, None], 20),
        (jax.grad(jax.jit(lambda v: (v**2).sum())), 40),
    ],
)
def test_a_function_may_take_extremes_mix_features_and_sum_in_passing(f, expected):
    a = js.asarray(MASK, capacity=5).with_values(np.ones((5, 5)))
    assert_equal(jax.jit(lambda a: a.map(f))(a).sum(), expected)


def test_bounds_and_biases_may_lie_beyond_float32():
    a, far = js.asarray(MASK), np.finfo(np.float64).max
    assert_equal(js.minimum(a, far), MASK)
    assert not (a < -far).any()
    bias = np.array([0, 0, 0, -far])
    assert_equal(js.attention(Q, K, V, a, bias=bias), attended(bias.clip(-1e9)), atol=1e-5)


def test_one_of_ours_narrows_as_any_other_array():
    for value, dtype in (300, np.uint8), (3e5, np.float16):
        with pytest.raises(ValueError, match="asarray: the value.*does not fit"):
            js.asarray(js.asarray(np.array([[value, 0]])), dtype=dtype)
    padded = js.eye(2, dtype=int, capacity=3).with_values(np.array([1, 1, 300]))
    assert_equal(js.asarray(padded, dtype=np.uint8), np.eye(2))
    terms = js.from_coords(([0, 0], [0, 0]), np.uint8([200, 100]), (1, 1), DUPLICATES)
    assert js.asarray(terms, dtype=np.uint16).sum() == 300


@pytest.mark.parametrize("format", ["csr", "coo", js.bsr(2, 2)])
def test_a_sum_that_keeps_its_capacity(format, lowering):
    x = dense((6, 6))
    a = js.asarray(x, format, capacity=20)

    def layer(a):
        return js.add(a, jax.checkpoint(lambda a: a.map(jnp.sin))(a), capacity=a.capacity)

    assert jax.jit(layer)(a).capacity == 20
    assert_equal(jax.jit(layer)(spoil_padding(a)), x + np.sin(x))
    assert_equal(jax.jit(jax.vmap(layer))(js.stack([a, a.T], format=format))[1], (x + np.sin(x)).T)
    slope = jax.jit(jax.grad(lambda v: layer(a.with_values(v)).sum()))(a.values)
    assert_equal(a.with_values(slope).todense() * (x != 0), (1 + np.cos(x)) * (x != 0), atol=1e-5)
    unlike = jax.jit(lambda a, b: js.subtract(a, b, capacity=a.capacity))
    assert_equal(unlike(a, js.tril(a, capacity=20)), np.triu(x, 1))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="do not fit"):
        unlike(*(js.eye(8, k=k, format=format) for k in (2, -2))).block_until_ready()

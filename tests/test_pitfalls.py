"""Small inputs on which sparse libraries have been known to go wrong, in several formats."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jsparse as js
from tests.formats import DUPLICATES, LOOSE, assert_equal, spoil_padding

pytestmark = pytest.mark.usefixtures("lowering")
OTHERS = [pytest.param(f, marks=pytest.mark.sweep) for f in ("csc", "dcsr", LOOSE)]
matrix_formats = pytest.mark.parametrize(
    "format", ["csr", DUPLICATES, *OTHERS], ids=["csr", "duplicates", "csc", "dcsr", "loose"]
)
vector_formats = pytest.mark.parametrize(
    "level", ["compressed(nonunique)", "loose_compressed(nonunique, nonordered)"]
)


def matrix(entries, shape, format, **options):
    return js.from_coords(
        np.array(list(entries), int).reshape(-1, 2).T,
        list(entries.values()),
        shape,
        format,
        **options,
    )


@vector_formats
def test_a_nonlinear_operation_sees_the_sum_of_duplicates(level):
    format = f"(i) -> (i : {level})"
    a = js.from_coords([[2, 2, 0]], [2.0, 3.0, 4.0], (3,), format)
    b = js.from_coords([[2, 2]], [1.0, 6.0], (3,), format)
    assert a.nse == 3
    assert_equal(a * b, [0, 0, 35])
    assert_equal(a**2, [16, 0, 25])


@vector_formats
def test_padding_takes_no_part(level):
    a = spoil_padding(js.asarray(np.array([[0.0, 0, 5], [0, 6, 7]]), f"(i) -> (i : {level})"))
    nines = jnp.full((2, 3), 9.0)
    assert_equal(a * nines, [[0, 0, 45], [0, 54, 63]])
    assert_equal(jax.grad(lambda x: (a * x).sum())(nines), [[0, 0, 5], [0, 6, 7]])


@matrix_formats
def test_padding_poisons_no_gradient(format):
    def gradients(capacity):
        a = spoil_padding(matrix({(1, 2): 4.0, (2, 1): 9.0}, (3, 3), format, capacity=capacity))

        def normalised(v, a):
            scale = a.with_values(v).sum(1) ** -0.5
            return (a.with_values(v) * scale[:, None] * scale[None]).sum()

        def on_entries(a):
            return a.with_values(jax.grad(lambda v: normalised(v, a))(a.values)).todense()

        rooted = jax.jit(jax.grad(lambda s, a: a.map(lambda v: jnp.sqrt(v * s)).sum()))(4.0, a)
        return rooted, jax.jit(on_entries)(a)

    padded, exact = gradients(5), gradients(2)
    assert_equal(padded[0], 1.25)
    assert np.isfinite(padded[1]).all()
    assert_equal(padded[1], exact[1])


def test_capacity_is_not_taken_for_the_count():
    row = js.asarray(np.array([[1, 2, 3], [0, 4, 0]]), "coo", n_batch=1)[1]
    (coordinates,), _, mask = row.entries()
    assert (row.nse, coordinates[mask].tolist()) == (1, [1])


@matrix_formats
@pytest.mark.parametrize("capacity", [3, 5])
def test_the_exactly_full_case(format, capacity):
    a = js.eye(3, format=format, capacity=capacity)
    assert a.nse == 3
    assert a.entries()[2].tolist() == [True] * 3 + [False] * (capacity - 3)


@matrix_formats
def test_the_pattern_does_not_depend_on_values(format):
    a = matrix({(0, 0): 0.0, (0, 2): np.log(3)}, (1, 3), "coo")
    assert_equal(js.softmax(a.asformat(format)), [[0.25, 0, 0.75]])
    assert_equal(jax.grad(lambda v: a.with_values(v).asformat(format).sum())(a.values), [1, 1])


@matrix_formats
@pytest.mark.parametrize("capacity", [2, 6])
def test_unstored_entries_annihilate(format, capacity):
    a = matrix({(0, 0): 2.0, (1, 1): 3.0}, (2, 2), format, capacity=capacity)
    assert_equal(a @ jnp.array([1, np.inf]), [2, np.inf])


@matrix_formats
def test_no_flat_index_overflows(format):
    a = matrix({(69999, 69999): 1.0}, (70000, 70000), format).reshape(35000, 140000)
    assert [c.tolist() for c in a.entries()[0]] == [[34999], [139999]]


@matrix_formats
def test_bad_input_does_not_look_like_padding(format):
    with pytest.raises(ValueError, match="coordinate 3 is out of range for axis 1"):
        matrix({(0, 3): 4.0}, (2, 3), format)
    with pytest.raises(ValueError, match="coordinate -1 is out of range for axis 0"):
        matrix({(-1, -1): 4.0}, (2, 3), format)


@matrix_formats
@pytest.mark.parametrize(("shape", "capacity"), [((2, 3), 0), ((2, 3), 4), ((0, 3), None)])
def test_empty_things(format, shape, capacity):
    a = js.from_coords(([], []), [], shape, format, capacity=capacity)
    assert a.nse == 0
    assert_equal(a, np.zeros(shape))
    gradients = jax.grad(lambda v, x: (js.softmax(a.with_values(v)) @ x).sum(), (0, 1))(
        a.values, jnp.ones(3)
    )
    assert not any(g.any() for g in gradients)


@matrix_formats
def test_optimisers_never_meet_integer_leaves(format):
    w = js.freeze(matrix({(0, 1): 2.0}, (1, 2), format))
    gradient = jax.grad(lambda w: (w @ jnp.array([3.0, 5.0])).sum())
    assert_equal(gradient(w).values, [5])
    assert_equal(
        optax.apply_updates(w, optax.sgd(0.1).update(gradient(w), optax.sgd(0.1).init(w))[0]),
        [[0, 1.5]],
    )
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.1))

    def step(carry, _):
        updates, state = optimiser.update(gradient(carry[0]), carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    (trained, _), _ = jax.lax.scan(step, (w, optimiser.init(w)), length=5)
    assert_equal(trained, [[0, 1.5]], atol=1e-3)


@matrix_formats
def test_gradients_pass_through_merged_entries(format):
    a, b = (matrix({(0, 1): x, (1, 0): y}, (2, 2), format) for x, y in ((2.0, 3.0), (5.0, 7.0)))
    value, (da, db) = jax.value_and_grad(lambda a, b: (a @ b).sum(), (0, 1))(*js.freeze((a, b)))
    assert value == 29
    assert_equal(da, [[0, 7], [5, 0]])
    assert_equal(db, [[0, 3], [2, 0]])


@matrix_formats
def test_the_transpose_is_not_taken_for_the_adjoint(format):
    a = js.freeze(matrix({(0, 1): 1 + 2j}, (1, 2), format))
    value, gradient = jax.value_and_grad(lambda a: jnp.sum(abs(a @ jnp.array([0.0, 3.0])) ** 2))(a)
    assert_equal(value, 45)
    assert_equal(gradient.values, [18 - 36j])


@matrix_formats
def test_metadata_does_not_go_stale(format):
    batch = js.stack([js.eye(2, format=format), 2 * js.eye(2, format=format)])

    def f(a):
        return a @ jnp.array([1.0, 3.0])

    scanned = jax.lax.scan(lambda _, a: (None, f(a)), None, batch)[1]
    for result in jax.vmap(f)(batch), jax.lax.map(f, batch), scanned, eqx.filter_vmap(f)(batch):
        assert_equal(result, [[1, 3], [2, 6]])


@matrix_formats
def test_ragged_batches(format):
    batch = js.stack(
        [js.asarray(x, format) for x in (np.zeros((2, 2)), np.eye(2), np.ones((2, 2)))]
    )
    assert batch.nse.tolist() == [0, 2, 4]
    assert_equal(batch @ jnp.array([1.0, 3.0]), [[0, 0], [1, 3], [4, 4]])


@matrix_formats
def test_one_trace_serves_every_count(format):
    traces = []
    f = jax.jit(lambda a: traces.append(1) or a.sum())
    edges = [(np.arange(n), np.zeros(n, int)) for n in (5, 6, 7)]
    assert [f(js.from_coords(e, 1.0, (8, 8), format, capacity=8)) for e in edges] == [5, 6, 7]
    assert len(traces) == 1


@matrix_formats
def test_capacity_is_not_quadratic(format):
    a, b = js.eye(400, format=format), js.eye(400, format=format)
    assert (a @ b).capacity == (a * b).capacity == 400


@matrix_formats
def test_no_hidden_dense_intermediate(format):
    a = matrix({(0, 5): 1.0, (7, 99999): 1.0, (99999, 3): 1.0}, (100000, 100000), format)
    gradient = jax.jit(jax.grad(lambda v, a: (a.with_values(v) @ jnp.ones((100000, 2))).sum()))
    compiled = gradient.lower(a.values, a).compile()
    assert_equal(compiled(a.values, a), [2, 2, 2])
    assert compiled.memory_analysis().temp_size_in_bytes < 4e6


@matrix_formats
def test_low_precision_sums(format):
    ones = jnp.ones(1000, jnp.bfloat16)
    a = js.asarray(ones[None], format)
    assert (a @ ones)[0] == a.sum() == a.sum(1)[0] == 1000


@matrix_formats
def test_numpy_makes_no_object_arrays(format):
    a = js.eye(2, format=format)
    assert_equal(np.ones((2, 2)) @ a, np.ones((2, 2)))
    assert_equal(np.ones((2, 2)) * a, np.eye(2))
    with pytest.raises(TypeError, match="todense"):
        np.asarray(a)

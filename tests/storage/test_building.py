"""Making arrays, and refusing to lose anything on the way."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import CSR, LOOSE, assert_equal, dense

RUN_TIME_ERRORS = (ValueError, jax.errors.JaxRuntimeError)


def widths(text):
    return f"#sparse_tensor.encoding<{{ map = {CSR}, {text} }}>"


def test_from_coords_with_features_masks_and_batches():
    rows, columns, values = (
        np.array([1, 0, 9, 1]),
        np.array([2, 0, -4, 2]),
        np.arange(8.0).reshape(4, 2),
    )
    expected = np.zeros((2, 3, 2))
    expected[0, 0], expected[1, 2] = values[1], values[0] + values[3]
    for shape in (2, 3), (2, 3, 2):
        a = js.from_coords((rows, columns), values, shape, mask=rows < 2)
        assert a.values.shape == (2, 2)
        assert_equal(a, expected)
    two = jax.tree.map(lambda x: np.stack([x, x]), ((rows, columns), values, rows < 2))
    for run in (lambda f: f), jax.jit:
        batch = run(lambda c, v, m: js.from_coords(c, v, (2, 3), mask=m))(*two)
        assert (batch.n_batch, batch.capacity) == (1, 4)
        assert_equal(batch, [expected] * 2)


def test_ell_zeros_and_eye():
    indices, values = np.array([[2, -1, 0], [-1, -1, -1], [1, 1, -1]]), np.full((3, 3), 2.0)
    for run in (lambda f: f), jax.jit:
        assert_equal(
            run(lambda i, v: js.ell(i, v, (3, 4)))(indices, values),
            [[2, 0, 2, 0], [0] * 4, [0, 4, 0, 0]],
        )
    with pytest.raises(ValueError, match="-2 is out of range"):
        js.ell([[-2]], [[1.0]], (1, 1))
    for k in range(-4, 6):
        assert_equal(js.eye(3, 4, k), np.eye(3, 4, k))
    assert_equal(js.zeros((2, 3, 4), format="dcsr", capacity=2), np.zeros((2, 3, 4)))
    assert_equal(js.zeros((0, 3, 4), format="csr"), np.zeros((0, 3, 4)))


def test_assemble_copies_nothing_and_takes_interleaved_coordinates():
    a = js.asarray(dense(), "coo")
    b = js.assemble("coo", a.shape, a.positions, a.coordinates, a.values)
    assert all(x is y for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b)))
    pairs = np.stack(a.coordinates, 1)
    assert_equal(js.assemble("coo", a.shape, a.positions, [pairs, None], a.values), dense())
    assert_equal(
        jax.jit(lambda *x: js.assemble("coo", (5, 7), *x))(a.positions, a.coordinates, a.values),
        dense(),
    )


def test_host_arrays_are_not_aliased():
    storage = np.zeros(80, "f4")
    values = storage[-storage.ctypes.data % 64 // 4 :][:32]  # JAX would share an aligned array.
    a = js.assemble("coo", (32,), [[0, 32]], [np.arange(32)], values)
    values += 1
    assert not a.values.any()


@pytest.mark.parametrize(
    ("format", "positions", "coordinates", "message"),
    [
        ("csr", [0, 2, 3], [0, 3, 1], "coordinate 3 is out of range"),
        ("csr", [0, 2, 3], [0, 2**32 + 1, 1], "out of range"),
        ("csr", [0, 2, 3], [2, 0, 1], "not in order"),
        ("csr", [0, 2, 3], [1, 1, 1], "not unique"),
        ("(i, j) -> (i : dense, j : compressed(nonordered))", [0, 3, 3], [1, 0, 1], "not unique"),
        ("csr", [0, 3, 2], [0, 1, 2], "decrease"),
        ("csr", [1, 2, 3], [0, 1, 2], "begin with 0"),
        ("csr", [0, 2, 4], [0, 1, 2], "capacity of 3"),
        ("csr", [0, 3], [0, 1, 2], r"positions of shape \(3,\)"),
        ("csr", [0, 2, 3], [0.0, 1.0, 2.0], "must be integers"),
        (LOOSE, [0, 2, 1, 3], [0, 1, 2], "overlap"),
        (LOOSE, [2, 1, 0, 1], [0, 1, 2], "after its end"),
    ],
)
def test_assemble_names_the_broken_invariant(format, positions, coordinates, message):
    with pytest.raises(ValueError, match=message):
        js.assemble(format, (2, 3), [None, positions], [None, coordinates], [1.0, 2.0, 3.0])


ROWS, COLUMNS = np.arange(300) // 3 % 4, np.arange(300)
LOSSES = {
    "capacity": ({"capacity": 5}, COLUMNS, "300 entries do not fit capacity=5"),
    "upper_capacity": (
        {"capacity": 2, "format": "dcsr"},
        COLUMNS,
        "300 entries do not fit capacity=2",
    ),
    "loose_capacity": ({"capacity": 5, "format": LOOSE}, COLUMNS, "300 entries do not fit"),
    "range": ({}, COLUMNS + 1, "coordinate 300 is out of range for axis 1"),
    "negative": ({"format": "coo"}, COLUMNS - 1, "coordinate -1 is out of range for axis 1"),
    "positions": ({"format": widths("posWidth = 8")}, COLUMNS, "300 does not fit posWidth = 8"),
    "coordinates": ({"format": widths("crdWidth = 8")}, COLUMNS, "299 does not fit crdWidth = 8"),
    "group": ({"format": js.n_m(2, 4)}, COLUMNS, "a group of 4 holds 3 entries"),
    "singleton": ({"format": "(i, j) -> (i : compressed, j : singleton)"}, COLUMNS, "nonunique"),
}


def losing(name):
    options, columns, message = LOSSES[name]
    return (
        (lambda v, c: js.from_coords((ROWS, c), v, (4, 300), **options)),
        (np.ones(300, "f4"), columns),
        message,
    )


@pytest.mark.parametrize("name", LOSSES)
def test_losses_raise_when_concrete_and_when_traced(name, lowering):
    make, operands, message = losing(name)
    with pytest.raises(ValueError, match=message):
        make(*operands)
    with pytest.raises(RUN_TIME_ERRORS, match=message):
        jax.block_until_ready(jax.jit(make)(*operands))


def test_losses_raise_under_vmap_and_when_only_the_gradient_or_count_is_used(lowering):
    make, operands, message = losing("capacity")
    gradient = jax.grad(lambda v, c: make(v, c).todense().sum())
    pair = [np.stack([x, x]) for x in operands]
    for f, arguments in (
        (jax.jit(gradient), operands),
        (jax.vmap(make), pair),
        (jax.jit(jax.vmap(gradient)), pair),
        (jax.jit(lambda *x: make(*x).positions), operands),
    ):
        with pytest.raises(RUN_TIME_ERRORS, match=message):
            jax.block_until_ready(f(*arguments))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_losses_become_nan_where_they_cannot_raise(name, run):
    make, operands, _ = losing(name)
    with js.on_error("nan"):
        a = run(make)(*operands)
        gradient = (
            run(jax.grad(lambda v, c: make(v, c).todense().sum()))(*operands)
            if name == "capacity"
            else np.nan
        )
    assert np.isnan(a @ jnp.ones(300)).any()
    assert np.isnan(gradient).any()
    assert a.nse == 300 or name in ("negative", "positions", "group", "singleton")
    with pytest.raises(ValueError, match="validate"):
        a.validate()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: js.from_coords([[0]], [2**40], (1,)), "does not fit int32"),
        (lambda: js.from_coords([[2**32]], [1.0], (1,)), "4294967296 is out of range"),
        (lambda: js.from_coords([[0]], [1.0], (2**31,)), "jax_enable_x64"),
        (lambda: js.from_coords(([0], [0, 1]), [1.0], (2, 2)), "all of one length"),
        (lambda: js.from_coords([[0, 0]] * 3, [1.0] * 2, (2, 2)), "transpose"),
        (lambda: js.eye(2, format=widths("posWidth = 64")), "jax_enable_x64"),
        (lambda: js.eye(2, format=widths("explicitVal = 2.0 : f32")), "explicitVal"),
        (
            lambda: js.eye(2, format="[k](i, j) -> (k * i : dense, i : dense, j : compressed)"),
            "js.ell",
        ),
        (lambda: js.eye(2, capacity=-1), "0 or more"),
        (lambda: jax.jit(js.asarray)(jnp.ones(3)), "capacity="),
        (lambda: js.stack([js.eye(2), js.eye(3)]), "shape="),
        (lambda: js.stack([js.eye(3)], shape=(2, 2)), "exceeds"),
        (lambda: js.stack([js.eye(3)], capacity=2), "do not fit"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_sizes_past_32_bits_with_x64():
    with jax.enable_x64():
        a = js.from_coords(([2**40, 3], [1, 2**35]), [1.0, 2.0], (2**41, 2**36), "coo")
        b = jax.jit(lambda a: a.asformat("dcsc"))(a)
        b.validate()
        assert [c.tolist() for c in b.entries()[0]] == [[2**40, 3], [1, 2**35]]


def test_operations_that_change_values_drop_explicit_values():
    a = js.eye(2, format=widths("explicitVal = 1.0 : f32"))
    assert a.T.encoding.explicit_val is not None
    assert all(
        x.encoding.explicit_val is None for x in (-a, a * 2, a + a, a.map(jnp.exp), a.astype(int))
    )


@contextlib.contextmanager
def counting_compilations():
    events = []

    def listen(event, duration, **_):
        events.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_data_loading_compiles_nothing():
    with counting_compilations() as events:
        jnp.ones(12345).block_until_ready()
    assert events
    with counting_compilations() as events:
        graphs = []
        for n in range(11, 19):
            x = dense((n, n), n)
            graphs += [
                js.from_coords(np.nonzero(x), 1.0, x.shape),
                js.asarray(x, js.bsr(2, 2)).asformat("coo").astype("f2"),
            ]
            js.ell(np.zeros((n, 2), int), 1.0, (n, n)).todense()
        batch = js.stack(graphs, shape=(20, 20))
        js.stack([np.ones((n, 3)) for n in range(4)], shape=(5,))
        assert np.asarray(js.freeze(js.compact(batch.asformat("dcsc"))[3]).nse) > 0
    assert not events

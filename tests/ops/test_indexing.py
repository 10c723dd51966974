import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import DUPLICATES, FEW, FORMATS, assert_equal, batch_of, check, dense

X = dense()
ROWS = np.array([4, 0, -1, 1, 2, 0])
s = np.s_
SPARSE = [
    s[...],
    s[2],
    s[-1, ::-2],
    s[:, 3],
    s[2:, 1:6],
    s[::-1, ::3],
    s[4:0:-2],
    s[3:3],
    s[None],
    s[:, None, 2:],
    s[..., None],
    s[0, None],
    s[ROWS],
    s[ROWS, 5:0:-1],
    s[1:, ROWS],
    s[[]],
    s[ROWS.reshape(2, 3)],
    s[np.ix_(ROWS, [6, 6, 0])],
    s[X[:, 0] >= 0],
    s[..., X[0] != 0],
]
DENSE = [
    s[2, -2],
    s[ROWS, ROWS],
    s[3, ROWS],
    s[X > 1],
    s[None, ROWS[:, None], dense((6, 2), dtype=int)],
]
OF_TENSORS = [
    s[1],
    s[-1, 2],
    s[::-1, 1:],
    s[[2, 0, 2]],
    s[..., 1],
    s[..., [3, 0, 3]],
    s[..., ::-2],
    s[:, ROWS],
    s[1, ROWS],
    s[1, :, [0, 3]],
    s[[1, 0], :, 2],
    s[[1, 0], [4, 2]],
    s[:, [4, 2], [0, 1]],
    s[:, [4, 2], ..., [0, 1]],
    s[[2, 0], :, [3, 1]],
    s[[2, 0], [4, 0], [3, 1]],
    s[np.ix_([2, 0], [4, 0, 3], [3, 1])],
    s[2, 3, 1],
    s[:, None, 2],
    s[None, 1, None, :, None],
    s[dense((3, 5)) > 0],
]
TENSORS = {
    "coo": lambda x: js.asarray(x, "coo"),
    "csf": lambda x: js.asarray(x, "csf"),
    "features": lambda x: js.asarray(x, "csr", n_dense=1),
    "batch": lambda x: js.asarray(x, "csr"),
    "blocked_features": lambda x: js.asarray(x, js.bsr(2, 2), n_dense=1),
    "two_features": lambda x: js.asarray(x, "coo", n_dense=2),
    "permuted": lambda x: js.asarray(x, "(i, j, k) -> (k : compressed, i : dense, j : compressed)"),
    "inner_first": lambda x: js.asarray(x, "(i, j, k) -> (k : dense, j : compressed, i : dense)"),
    "batch_of_blocks": lambda x: js.asarray(x, js.bsr(2, 3)),
    "batch_of_vectors": lambda x: js.asarray(x, "coo", n_batch=2),
    "batch_with_features": lambda x: js.asarray(x, "coo", n_batch=1, n_dense=1),
    "batch_of_duplicates": lambda x: batch_of("duplicates", x),
    "frozen_batch": lambda x: js.freeze(js.asarray(np.ones_like(x), "csr")).map(lambda _, v: v, x),
    "view": lambda x: js.slice(
        js.asarray(np.pad(x, 1, constant_values=9), "csr", n_dense=1), (1, 1, 1), x.shape
    ),
}


def rows_of(always, swept):
    """Parameters for a test that compiles: some for every run, the others for the sweep."""
    return [*always, *(pytest.param(n, marks=pytest.mark.sweep) for n in swept if n not in always)]


def tensors(names=("coo", "features")):
    return rows_of(names, TENSORS)


@pytest.mark.parametrize("name", FORMATS)
def test_sparse_parts(name):
    a = FORMATS[name](X)
    for index in SPARSE:
        part = a[index]
        assert_equal(part, X[index])
        assert name == "rows" or not part.layout.is_view


@pytest.mark.parametrize("name", rows_of(["csr"], FEW))
def test_elements_are_dense(name):
    a = FORMATS[name](X)
    for index in DENSE:
        found = a[index]
        assert isinstance(found, jax.Array)
        assert_equal(found, X[index])


@pytest.mark.parametrize("name", tensors())
def test_tensors(name):
    x = dense((3, 5, 4))
    a = TENSORS[name](x)
    for index in OF_TENSORS:
        assert_equal(a[index], x[index])


def test_gradients_add_up_over_repeated_rows():
    a = FORMATS["csr"](X)
    slopes = jax.jit(jax.grad(lambda v, rows: a.with_values(v)[rows].sum()))(a.values, ROWS)
    assert_equal(a.with_values(slopes), np.bincount(ROWS % 5)[:, None] * (X != 0))


def mixed(a):
    return a[ROWS][::-2, [5, 0, 0, 2]]


@pytest.mark.parametrize("name", rows_of([], ["csr", "bsr", "duplicates"]))
def test_transformations(name):
    check(mixed, mixed, FORMATS[name](X))


@pytest.mark.parametrize("name", rows_of(["coo"], ["dcsr", "loose", "n_m", "view"]))
def test_traced_indices(name, lowering):
    def parts(a, i, rows):
        return a[i], a[rows], a[1:3], a[rows, i], a[rows[:, None], rows]

    found = jax.jit(parts)(FORMATS[name](X), -2, ROWS)
    for actual, expected in zip(found, parts(X, -2, ROWS)):
        assert_equal(actual, expected)


@pytest.mark.parametrize("name", rows_of(["csr"], FEW))
def test_a_capacity_need_only_hold_the_result(name):
    a = FORMATS[name](X)
    for index in lambda rows: rows, lambda rows: (rows, s[2:5]):
        exact = a[index(ROWS)]
        if isinstance(exact, js.SparseArray):
            get = jax.jit(lambda a, rows, i=index, n=exact.capacity: a.at[i(rows)].get(capacity=n))
            part = get(a, ROWS)
            assert part.capacity == exact.capacity
            assert_equal(part, X[index(ROWS)])


def test_formats_and_capacities():
    a = js.asarray(X)
    assert a[ROWS].encoding == a.encoding and a[ROWS].capacity == np.count_nonzero(X[ROWS])
    assert jax.eval_shape(lambda a, rows: a[rows], a, ROWS).capacity == len(ROWS) * 7
    assert jax.eval_shape(lambda a: a[1:, ::2], a).capacity <= a.capacity
    blocks = js.asarray(np.eye(40), js.bsr(4, 4))
    assert jax.eval_shape(lambda a: a[4:], blocks).capacity == blocks.capacity
    as_blocks = jax.jit(lambda a, rows: a.at[rows].get(format=js.bsr(6, 7), capacity=1))(a, ROWS)
    assert_equal(as_blocks, X[ROWS])
    assert_equal(a.at[ROWS, 2].get(format="coo"), X[ROWS, 2])


def test_a_vast_safe_bound_asks_for_a_capacity():
    a, rows = js.eye(100_000), np.arange(1000) * 3
    with pytest.raises(ValueError, match=r"get\(capacity="):
        jax.eval_shape(lambda a, rows: a[rows], a, rows)
    assert jax.eval_shape(lambda a: a[rows], a).capacity == a.capacity


def test_a_row_gather_computes_nothing_as_long_as_the_array():
    a = js.eye(100_000)
    program = jax.jit(lambda a, rows: a.at[rows].get(capacity=8)).lower(a, ROWS)
    assert program.compile().memory_analysis().temp_size_in_bytes < 10_000


def test_too_small_a_capacity():
    a, needed = js.asarray(X), np.count_nonzero(X[ROWS])
    get = jax.jit(lambda a, rows: a.at[rows].get(capacity=3))
    with pytest.raises(ValueError, match=f"{needed} entries do not fit"):
        a.at[ROWS].get(capacity=3)
    with js.kernels("portable"), pytest.raises(Exception, match=f"{needed} entries do not fit"):
        get(a, ROWS).block_until_ready()
    with js.on_error("nan"):
        spoiled = get(a, ROWS)
    assert spoiled.nse == needed and np.isnan(spoiled.values).all()
    with pytest.raises(ValueError):
        spoiled.validate()


def test_a_gather_cut_short_counts_its_entries_under_a_level_with_padding():
    a = js.asarray(np.ones((3, 4), np.float32), "dcsr")
    with js.on_error("nan"):
        spoiled = jax.jit(lambda a, rows: a.at[rows].get(capacity=5))(a, np.array([2, 0, 2]))
    assert spoiled.nse == 12


@pytest.mark.cpu_only
def test_members_of_a_batch_keep_their_type_and_compile_nothing(caplog):
    xs = dense((4, 5, 7))
    batch = js.asarray(xs, "csr")
    with jax.log_compiles():
        parts = [(batch[index], xs[index]) for index in (2, [3, 0, 3], s[::-2], s[None, 1:])]
    assert not caplog.records
    for part, expected in parts:
        assert_equal(part, expected)
        assert (part.capacity, part.layout) == (batch.capacity, batch.layout)
    assert_equal(jax.jit(lambda a, i: a[i])(batch, -1), xs[-1])
    assert js.asarray(np.array([[1, 2, 3], [0, 4, 0]]), "coo", n_batch=1)[1].nse == 1


def test_a_pattern_that_is_left_alone_stays_frozen():
    x = dense((5, 7, 3))
    a = js.freeze(js.asarray(x, "csr", n_dense=1))
    assert a[..., 1].frozen is a.frozen and a[None][0].frozen is a.frozen
    assert jax.jit(lambda a, i: a[None][i])(a, 0).frozen == a.frozen


def test_huge_shapes():
    n = 2**31 - 1
    a = js.from_coords(([n - 1, 5], [n - 1, 7]), [2.0, 3.0], (n, n), "coo")
    assert a[-1, -1] == 2
    assert a[::-1, 1:].entries()[0][0].tolist() == [0, n - 6]
    assert a[:, [7, -1]].entries()[0][0].tolist() == [5, n - 1]
    assert a[[-1, 5]].entries()[0][1].tolist() == [n - 1, 7]


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3, 0)])
@pytest.mark.parametrize("format", ["csr", DUPLICATES])
def test_small_shapes(shape, format):
    x = np.ones(shape, np.float32)
    a = js.asarray(x, format)
    for index in s[::-1], s[[]], s[:, []], s[[], []], s[np.ones(shape[0], bool)]:
        assert_equal(a[index], x[index])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (5, "index 5 is out of range for axis 0 of size 5"),
        (s[:, [0, -8]], "index -8 is out of range for axis 1"),
        (np.array([2**32]), "index 4294967296"),
        (s[0, 0, 0], "too many"),
        (s[..., ...], "one ellipsis"),
        (s[[0, 1], [0, 1, 2]], "do not broadcast"),
        (np.ones(4, bool), r"needs the shape \(5,\)"),
        (1.0, "float"),
        (s[::0], "zero"),
    ],
)
def test_bad_indices(index, message):
    with pytest.raises(IndexError, match=message) as caught:
        js.asarray(X)[index]
    assert isinstance(caught.value, ValueError)


def test_bad_traced_indices():
    a = js.asarray(X)
    with pytest.raises(IndexError, match=r"js\.slice"):
        jax.jit(lambda i: a[i:])(1)
    with pytest.raises(IndexError, match="cannot be traced"):
        jax.jit(lambda mask: a[mask])(jnp.ones(5, bool))
    slope = jax.jit(jax.grad(lambda v, i: a.with_values(v)[i, 0]))
    with js.kernels("portable"), pytest.raises(Exception, match="index 9 is out of range"):
        slope(a.values, 9).block_until_ready()
    with js.on_error("nan"):
        row, element = jax.jit(lambda i: (a[i], a[i, 0]))(9)
    assert np.isnan(element) and np.isnan(row.values).all()
    with pytest.raises(ValueError):
        row.validate()

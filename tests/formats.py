"""The table of formats that operations are tested in, and the checks that tests share."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js

CSR = "(i, j) -> (i : dense, j : compressed)"
LOOSE = "(i, j) -> (i : dense, j : loose_compressed)"
DUPLICATES = (
    "(i, j) -> (i : compressed(nonunique, nonordered), j : singleton(nonunique, nonordered))"
)
ENCODINGS = {
    "csr": "csr",
    "csc": "csc",
    "coo": "coo",
    "dcsr": "dcsr",
    "dcsc": "dcsc",
    "dense": "dense",
    "bsr": js.bsr(2, 3),
    "n_m": js.n_m(4, 4),
    "narrow": f"#sparse_tensor.encoding<{{ map = {CSR}, posWidth = 8, crdWidth = 8 }}>",
    "rows": "(i, j) -> (i : compressed, j : dense)",
    "column_coo": "(i, j) -> (j : compressed(nonunique), i : singleton)",
    "block_coo": (
        "(i, j) -> (i floordiv 2 : compressed(nonunique), j floordiv 2 : singleton, "
        "j mod 2 : dense, i mod 2 : dense)"
    ),
    "sparse_blocks": (
        "(i, j) -> (i floordiv 2 : dense, j floordiv 3 : compressed, i mod 2 : dense, "
        "j mod 3 : compressed)"
    ),
    "loose_loose": "(i, j) -> (i : loose_compressed, j : loose_compressed)",
}


def dense(shape=(5, 7), seed=0, density=0.4, dtype=np.float32):
    """Small non-zero integers, so that sums are exact. Row 1 is empty."""
    rng = np.random.default_rng(seed)
    x = rng.choice([-3, -2, -1, 1, 2, 3, 4], shape) * (rng.random(shape) < density)
    if len(shape) > 1 and shape[-2] > 2:
        x[..., 1, :] = 0
    return x.astype(dtype)


def spoil_padding(a):
    """The array with NaN and wild coordinates wherever it stores nothing."""
    mask = np.broadcast_to(a.entries()[2], a.values.shape)
    bad = np.nan if jnp.issubdtype(a.dtype, jnp.inexact) else 77
    a = a.with_values(np.where(mask, a.values, np.array(bad).astype(a.dtype)))
    if a.layout.has_fixed_capacity:
        return a
    used = mask.reshape(*mask.shape[: a.n_batch + 1], -1).any(-1) if mask.size else None
    *upper, last = a.pattern.coordinates
    if used is not None:
        last = jax.device_put(np.where(used, last, np.array(113, last.dtype)))
    return js.SparseArray(a.layout, a.pattern._replace(coordinates=(*upper, last)), a.values)


def _padded(x, format):
    exact = js.asarray(x, format)
    return spoil_padding(js.asarray(x, format, capacity=exact.capacity + 3))


def _loose(x):
    """Rows in reverse order, with a gap after each."""
    positions, columns, values = np.zeros((len(x), 2), int), [], []
    for i in reversed(range(len(x))):
        (found,) = np.nonzero(x[i])
        positions[i] = len(columns), len(columns) + len(found)
        columns += [*found, 0]
        values += [*x[i, found], 0]
    a = js.assemble(
        LOOSE, x.shape, [None, positions.ravel()], [None, columns], np.array(values, x.dtype)
    )
    return spoil_padding(a)


def _duplicates(x):
    """Shuffled, each value split into two terms."""
    rows, columns = np.nonzero(x)
    values = x[rows, columns]
    terms = (values, values) if x.dtype == bool else (values - 1, np.ones_like(values))
    shuffle = np.random.default_rng(0).permutation(2 * len(rows))
    coords = [np.tile(c, 2)[shuffle] for c in (rows, columns)]
    a = js.from_coords(
        coords, np.concatenate(terms)[shuffle], x.shape, DUPLICATES, capacity=len(shuffle) + 2
    )
    return spoil_padding(a)


def _view(x, traced):
    """A window of a larger matrix that is full everywhere else."""
    parent = np.full((2 * x.shape[0] + 2, x.shape[1] + 3), 9, x.dtype)
    parent[1 : 1 + 2 * len(x) : 2, 2 : 2 + x.shape[1]] = x
    offsets, strides = ((jnp.array(1), 2), (jnp.array(2), 1)) if traced else ((1, 2), (2, 1))
    return js.slice(js.asarray(parent), offsets, x.shape, strides)


def _row_view(x):
    parent = np.concatenate(
        [np.full((2, x.shape[1]), 9, x.dtype), x, np.full((1, x.shape[1]), 9, x.dtype)]
    )
    return js.slice(js.asarray(parent), (2, 0), x.shape, (1, 1))


# Each takes a dense NumPy matrix and gives a sparse array that equals it.
FORMATS = {
    **{name: functools.partial(_padded, format=format) for name, format in ENCODINGS.items()},
    "exact": js.asarray,
    "loose": _loose,
    "duplicates": _duplicates,
    "frozen": lambda x: js.freeze(_padded(x, "csr")),
    "view": functools.partial(_view, traced=False),
    "dynamic_view": functools.partial(_view, traced=True),
    "row_view": _row_view,
}
# One of each kind, for the tests that compile for every row.
FEW = ["csr", "csc", "coo", "bsr", "loose", "duplicates", "frozen", "view"]
# Formats whose entries include zeros that fill a block, a row or a group.
FILLED = {"dense", "bsr", "n_m", "rows", "block_coo"}


def table(names=FEW):
    """Parameters: `names` for every run, the other formats for the sweep."""
    import pytest

    return [pytest.param(n, marks=() if n in names else pytest.mark.sweep) for n in FORMATS]


def batch_of(name, xs):
    """A batch of dense matrices in a format; frozen members differ, so they are left unfrozen."""
    return js.stack([js.unfreeze(FORMATS[name](x)) for x in xs])


def stored(a):
    """Where `a` stores something, as a dense mask."""
    return np.asarray(a.map(jnp.ones_like).todense()) != 0


def assert_equal(actual, expected, *, rtol=1e-5, atol=1e-6):
    """Checks shape and elements and, of a sparse result, every invariant."""
    if isinstance(actual, js.SparseArray):
        actual.validate()
        actual = actual.todense()
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    wide = np.complex128 if np.iscomplexobj(expected) else np.float64
    np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol=rtol, atol=atol)


def check(sparse_function, dense_function, *operands, grad=True, **tolerances):
    """Compares with a `jax.numpy` reference: eagerly, under jit, under vmap, and in gradients."""

    def densify(x):
        return x.todense() if isinstance(x, js.SparseArray) else x

    expected = dense_function(*map(densify, operands))
    assert_equal(sparse_function(*operands), expected, **tolerances)
    assert_equal(jax.jit(sparse_function)(*operands), expected, **tolerances)
    pair = jax.tree.map(lambda x: np.stack([x, x]), operands)
    assert_equal(jax.jit(jax.vmap(sparse_function))(*pair), np.stack([expected] * 2), **tolerances)
    if not grad:
        return
    weights = np.random.default_rng(1).standard_normal(np.shape(expected)).astype(np.float32)

    def gradients(function, prepare):
        def loss(values, operands):
            rebuilt = [
                x._reusing_pattern(v) if isinstance(x, js.SparseArray) else v
                for x, v in zip(operands, values)
            ]
            return jnp.sum(densify(function(*map(prepare, rebuilt))) * weights).real

        values = [x.buffer if isinstance(x, js.SparseArray) else x for x in operands]
        return jax.jit(jax.grad(loss))(values, operands)

    for actual, wanted in zip(
        gradients(sparse_function, lambda x: x), gradients(dense_function, densify)
    ):
        assert_equal(actual, wanted, **{"rtol": 1e-4, "atol": 1e-5, **tolerances})

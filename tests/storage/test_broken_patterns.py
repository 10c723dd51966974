"""Indices that do not fit, and the marks of failed checks, never give plausible numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import ENCODINGS, LOOSE, dense

X = dense((8, 8), density=0.5)
V = np.ones((8, 16), np.float32)
# Each reads the coordinates of both axes.
USES = {
    "vector": lambda a: a @ V[:, 0],
    "matrix": lambda a: a @ V,
    "transposed": lambda a: V.T @ a,
    "transposed vector": lambda a: V[:, 0] @ a,
    "gradient": lambda a: jax.grad(lambda x: (a @ x).sum())(V),
    "sddmm": lambda a: js.sddmm(a, V, V.T).values.sum(),
    "max": lambda a: js.matmul(a, V, reduce="max"),
    "min-plus": lambda a: js.matmul(a, V, reduce="min", combine=jnp.add),
    "attention": lambda a: js.attention(V, V, V, a),
    "dense": lambda a: a.todense(),
    "sums": lambda a: a.sum(0) + a.sum(1),
    "maxima": lambda a: a.max(0),
    "softmax": lambda a: js.softmax(a, 0).values[0] + js.softmax(a, 1).values[0],
    "union": lambda a: (a + js.eye(8)).values,
    "intersection": lambda a: (a * js.asarray(X)).sum(),
    "conversion": lambda a: a.asformat("dcsc").values,
    "product": lambda a: js.matmul(a, js.eye(8), capacity=64).values,
    "scaling": lambda a: (a * V[:, :8]).values,
}
FORMATS = {name: ENCODINGS[name] for name in ("csr", "csc", "coo", "dcsr", "bsr", "narrow")}
FORMATS |= {"loose": LOOSE, "n_m": js.n_m(4, 4)}


def changed(a, field, change):
    """`a` with the last buffer of this kind changed."""
    buffers = list(getattr(a.pattern, field))
    k = max(k for k, x in enumerate(buffers) if x is not None)
    buffers[k] = change(buffers[k])
    return js.SparseArray(a.layout, a.pattern._replace(**{field: tuple(buffers)}), a.values)


BREAKS = {
    "added": lambda a: jax.tree.map(jnp.add, a, a),
    "added with room": lambda a: jax.tree.map(jnp.add, *[a.asformat(None, capacity=100)] * 2),
    "shifted": lambda a: jax.tree.map(lambda x: x + 1, a),
    "one beyond": lambda a: changed(a, "coordinates", lambda c: c.at[2].set(8)),
    "one below": lambda a: changed(a, "coordinates", lambda c: c.at[2].set(~(c[0] * 0))),
}
QUICK = {"csr": ["vector", "matrix", "transposed", "sddmm", "max", "union"], "coo": ["matrix"]}


@pytest.mark.parametrize(
    ("use", "format"),
    [
        pytest.param(use, format, marks=() if use in QUICK.get(format, ()) else pytest.mark.sweep)
        for use in USES
        for format in FORMATS
    ],
)
def test_a_broken_pattern_gives_nan_under_jit(use, format, lowering):
    a, compiled = js.asarray(X, FORMATS[format]), jax.jit(USES[use])
    assert not np.isnan(compiled(a)).any()
    for name, broken in BREAKS.items():
        assert np.isnan(compiled(broken(a))).all(), name


@pytest.mark.parametrize("use", ["vector", "dense", "union", "conversion", "product"])
@pytest.mark.parametrize("name", BREAKS)
def test_a_concrete_one_is_refused(use, name):
    broken = BREAKS[name](js.asarray(X))
    with pytest.raises(ValueError, match=r"jax\.tree\.map.*js\.freeze"):
        USES[use](broken)
    with pytest.raises(ValueError, match=r"jax\.tree\.map"):
        broken.validate()
    assert "invalid" in repr(broken)


def test_only_the_broken_member_of_a_batch_is_nan(lowering):
    a = js.asarray(X)
    batch = jax.tree.map(lambda *x: jnp.stack(x), a, BREAKS["one beyond"](a), a)
    for result in batch @ V, batch.mT @ V:
        assert np.isnan(result).all((1, 2)).tolist() == np.isnan(result).any((1, 2)).tolist()
        assert np.isnan(result).all((1, 2)).tolist() == [False, True, False]


def test_the_largest_narrow_coordinate_is_no_mark():
    a = js.from_coords(([0], [255]), [3.0], (1, 256), js.n_m(1, 256).replace(crd_width=8))
    assert (a @ jnp.ones(256)).tolist() == [3]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("point", [1.0, np.ones(3, np.float32)])
def test_jacfwd_of_an_unfrozen_result_is_refused(format, point):
    a = js.asarray(X, FORMATS[format])
    slope = jax.jacfwd(lambda p: jnp.sum(p) * a)
    for call in slope, jax.jit(slope):
        with pytest.raises(ValueError, match=r"jacfwd.*js\.freeze"):
            call(point)


def test_jacfwd_is_told_from_a_batch_of_tangents_of_the_same_shapes():
    v = js.asarray([1.0, 0, 2])
    with pytest.raises(ValueError, match="jacfwd"):
        jax.jacfwd(lambda p: p.sum() * v)(jnp.ones(2))
    slopes = jax.jacfwd(lambda p: jax.jit(lambda p: p.sum() * v)(p).todense())(jnp.ones(2))
    assert slopes.tolist() == [[1, 1], [0, 0], [2, 2]]


def test_jacfwd_of_a_frozen_result():
    a = js.freeze(js.asarray(X))
    np.testing.assert_array_equal(jax.jacfwd(lambda p: p * a)(1.0).todense(), X)
    slopes = jax.jacfwd(lambda p: p.sum() * a)(jnp.ones(3))
    np.testing.assert_array_equal(slopes.values, np.stack([a.values] * 3, 1))
    for use in USES["dense"], USES["matrix"]:
        with pytest.raises(ValueError, match=r"jacfwd.*\.values"):
            use(slopes)


INTEGERS = np.array([[[1, 0, 0]], [[1, 1, 1]], [[1, 1, 1]]], np.int32)
W, LOWEST = np.ones((3, 2), np.int32), np.iinfo(np.int32).min
FROM_INTEGERS = {
    "sum": lambda a: a.sum(),
    "sum of members": lambda a: a.sum(0, format="coo").sum(),
    "einsum": lambda a: js.einsum("bij,jk->ik", a, W),
    "max": lambda a: js.matmul(a, W, reduce="max")[1],
    "min-plus": lambda a: js.matmul(a, W, reduce="min", combine=jnp.add, empty=99)[1],
    "stored": lambda a: js.matmul(a, W, reduce="max", format="coo").sum(),
    "plus dense": lambda a: (a + W.T[:1])[1],
    "stored sum": lambda a: js.add(a, W.T[:1], format="coo").sum(),
    "dense minus": lambda a: (W.T[:1] - a)[1],
    "fibers": lambda a: js.einsum("bij,bij->", a, a),
    "convolution": lambda a: js.conv(W.T[None, :1], a[1:2]),
    "stored convolution": lambda a: js.conv(
        np.ones((1, 2, 3), np.int32), a[1:2], format="coo"
    ).sum(),
    "stored product": lambda a: js.matmul(a, W[:, 0], format="coo").sum(),
}


@pytest.mark.parametrize("name", FROM_INTEGERS)
def test_the_marks_of_integers_neither_cancel_nor_vanish(name):
    with js.on_error("nan"):
        a = js.asarray(INTEGERS, "csr", capacity=2)
        assert (np.asarray(FROM_INTEGERS[name](a)) == LOWEST).all()

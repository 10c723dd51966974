import jax
import numpy as np
import pytest
import scipy.stats

import jsparse as js
from tests.formats import ENCODINGS
from tests.ops.rearranged import listed

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "bsr" else pytest.mark.sweep)
        for name in ENCODINGS
        if name not in ("dense", "n_m")
    ],
)
def test_formats(name):
    a = js.random(KEY, (5, 7), 3, format=ENCODINGS[name], capacity=4)
    a.validate()
    assert (a.shape, a.nse, a.capacity) == ((5, 7), 3, 4)
    assert np.all(np.asarray(a.values)[:3] > 0)


@pytest.mark.parametrize("nse", [pytest.param(2, marks=pytest.mark.sweep), 4])
def test_every_pattern_is_equally_likely(nse):
    a = jax.vmap(lambda key: js.random(key, (2, 3), nse))(jax.random.split(KEY, 1500))
    masks, counts = np.unique(np.asarray(a.todense()) != 0, axis=0, return_counts=True)
    assert (masks.sum((1, 2)) == nse).all() and len(counts) == 15
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_any_shape():
    a = jax.jit(lambda key: js.random(key, (2**31 - 1,) * 3, 100))(KEY)
    assert len(listed(a)) == 100
    assert np.min(np.max(list(listed(a)), axis=0)) > 2**30


@pytest.mark.parametrize(
    ("shape", "nse", "dtype"), [((0, 3), 0, np.complex64), ((2, 3), 6, np.int8)]
)
def test_empty_and_full(shape, nse, dtype):
    a = js.random(KEY, shape, nse, dtype)
    assert (np.count_nonzero(a.todense()), a.dtype) == (nse, dtype)


def test_batches_features_and_generators():
    a = js.random(KEY, (2, 9, 9, 3), 20, format="csr", n_dense=1, generator=jax.random.normal)
    a.validate()
    assert a.values.shape == (2, 20, 3) and np.min(a.values) < 0
    assert not np.array_equal(*a.coordinates[2])


def test_n_m():
    a = js.random(KEY, (3, 8), 12, bool, format=js.n_m(2, 4))
    a.validate()
    assert (np.asarray(a.todense()).reshape(6, 4).sum(1) == 2).all()


@pytest.mark.parametrize(
    ("nse", "options", "message"),
    [
        (9, {}, "more than the 8"),
        (0.5, {}, "static count"),
        (3, {"capacity": 2}, "do not fit"),
        (3, {"format": js.n_m(2, 4)}, "Pass nse=4"),
    ],
)
def test_errors(nse, options, message):
    with pytest.raises(ValueError, match=message):
        js.random(KEY, (2, 4), nse, **options)

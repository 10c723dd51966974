"""An operation written with `walk` and `build` cannot hand on facts that it has made false."""

import dataclasses

import jax
import numpy as np
import pytest

import jsparse as js
from jsparse.storage import build, walk

X = np.array([[1.0, 2.0, 0.0], [0.0, 3.0, 4.0], [5.0, 0.0, 6.0]], np.float32)


def flipped(entries):
    rows, columns = entries.coords
    return dataclasses.replace(entries, coords=(rows, 2 - columns))


def piled_up(entries):
    rows, columns = entries.coords
    return dataclasses.replace(entries, coords=(rows, 0 * columns))


def masked(entries):
    return dataclasses.replace(entries, mask=entries.coords[1] > 0)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (flipped, X[:, ::-1]),
        (piled_up, X.sum(1, keepdims=True) * [1, 0, 0]),
        (masked, X * [0, 1, 1]),
    ],
    ids=["order", "duplicates", "padding"],
)
def test_new_coordinates_or_a_new_mask_forget_what_was_known(change, expected, format, transform):
    a = js.asarray(X, format)
    result = transform(lambda a: build("change", lambda member: change(walk(member)), a))(a)
    np.testing.assert_array_equal((result * a).todense(), expected * X)
    result.validate()


def test_new_values_keep_what_was_known():
    entries = walk(js.asarray(X))
    entries = dataclasses.replace(entries, values=2 * entries.values)
    assert (entries.sorted_by, entries.distinct, entries.packed) == ((0, 1), True, True)

"""Our buffers against those that MLIR builds."""

import json
import math
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jsparse as js
from tests.formats import assert_equal

CASES = json.loads((Path(__file__).parents[1] / "conformance/storage.json").read_text())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64():
        yield


def dense_of(case):
    return np.array(case["dense"], float).reshape(case["shape"])


def assert_buffers(a, case):
    a.validate()
    assert a.encoding == js.Encoding.parse(case["encoding"])
    chex.assert_shape(a.nse, a.batch_shape)
    entry = math.prod(a.values.shape[a.n_batch + 1 :])
    np.testing.assert_array_equal(
        a.nse.ravel() * entry, np.ravel(case.get("batch_nse", case["nse"]))
    )
    for ours, theirs in (a.positions, case["positions"]), (a.coordinates, case["coordinates"]):
        assert [str(k) for k, x in enumerate(ours) if x is not None] == list(theirs)
        for level, buffer in theirs.items():
            np.testing.assert_array_equal(ours[int(level)][..., : np.shape(buffer)[-1]], buffer)
    np.testing.assert_array_equal(np.reshape(a.values, np.shape(case["values"])), case["values"])


@each_case
def test_from_dense(case):
    a = js.asarray(dense_of(case), case["encoding"])
    assert_buffers(a, case)
    assert_equal(a, dense_of(case))


@each_case
def test_from_shuffled_coordinates(case, lowering):
    x = dense_of(case)
    coords = np.argwhere(x)
    if "nonordered" not in case["encoding"]:
        coords = np.random.default_rng(0).permutation(coords)
    assert_buffers(js.from_coords(coords.T, x[tuple(coords.T)], x.shape, case["encoding"]), case)


@each_case
def test_assemble(case):
    positions = case.get("untrimmed_positions", {})
    a = js.assemble(
        case["encoding"],
        case["shape"],
        case["positions"] | positions,
        case["coordinates"],
        case["values"],
    )
    assert_buffers(a, case)
    assert_equal(a, dense_of(case))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(c, id=c["name"], marks=pytest.mark.sweep if i % 3 else ())
        for i, c in enumerate(CASES)
    ],
)
def test_traced(case):
    x = dense_of(case)
    capacity = js.asarray(x, case["encoding"]).capacity

    @jax.jit
    def build(x):
        a = js.asarray(x, case["encoding"], capacity=capacity)
        return a, a.todense()

    a, back = build(x)
    assert_buffers(a, case)
    np.testing.assert_array_equal(back, x)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_round_trip_through_another_format(self):
        case = next(c for c in CASES if c["name"] == "csf_jki")
        convert = self.variant(lambda a: a.asformat("coo").asformat(case["encoding"]))
        result = convert(js.asarray(dense_of(case), case["encoding"]))
        chex.assert_shape(result.values, (case["nse"],))
        assert_buffers(result, case)

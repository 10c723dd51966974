"""Kernels whose expected values and counts come from MLIR's sparsifier."""

import json
import operator
from pathlib import Path

import numpy as np
import pytest

import jsparse as js
from tests.formats import assert_equal

CASES = json.loads((Path(__file__).parents[1] / "conformance" / "kernels.json").read_text())


def reshape_matmul(*operands, shapes, out_shape):
    a, b = (x if shape is None else x.reshape(shape) for x, shape in zip(operands, shapes))
    return (a @ b).reshape(out_shape)


def slice_matmul(a, b, slices):
    return js.slice(a, **slices[0]) @ js.slice(b, **slices[1])


OPERATIONS = {
    "dot": operator.matmul,
    "matvec": operator.matmul,
    "matmul": operator.matmul,
    "einsum": lambda *operands, subscripts: js.einsum(subscripts, *operands),
    "sddmm": js.sddmm,
    "mttkrp": lambda *operands: js.einsum("ijk,jr,kr->ir", *operands),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "reduce_sum": lambda a, axes: a.sum(tuple(axes)),
    "reduce_max": lambda a, axes: a.max(tuple(axes)),
    "reduce_prod": lambda a, axes: a.prod(tuple(axes)),
    "transpose": lambda a, permutation: js.transpose(a, permutation),
    "concatenate": lambda *arrays, axis: js.concatenate(arrays, axis),
    "reshape_matmul": reshape_matmul,
    "slice": js.slice,
    "slice_matmul": slice_matmul,
    "conv2d": js.conv,
    "pad": lambda a, low, high: js.pad(a, list(zip(low, high))),
}


def operand(description):
    x = np.array(description["dense"], np.float32).reshape(description["shape"])
    return x if description["encoding"] is None else js.asarray(x, description["encoding"])


@pytest.mark.parametrize("case", CASES, ids=operator.itemgetter("name"))
def test_kernel(case, lowering):
    result = OPERATIONS[case["op"]](*map(operand, case["operands"]), **case["attrs"])
    expected = np.reshape(case["expected"], case["expected_shape"])
    assert_equal(result, expected, rtol=0, atol=0)
    if case["out_encoding"]:
        result = result.asformat(case["out_encoding"])
        assert_equal(result, expected, rtol=0, atol=0)
        assert result.nse == case["expected_nse"]
        assert js.eliminate_zeros(result).nse == case["expected_nnz"]


@pytest.mark.parametrize("stored_shape", [(6, 2, 3), (2, 3, 6)])
def test_a_reshaped_coo_tensor_co_iterates(stored_shape, lowering):
    a = js.from_coords([[0, 1, 2], [0, 1, 2]], [1.0, 2.0, 3.0], (5, 6), "coo")
    tensor = np.zeros((6, 2, 3), np.float32)
    tensor[0, 0, 0], tensor[1, 1, 1], tensor[2, 1, 1] = 6, 7, 8
    b = js.asarray(tensor.reshape(stored_shape), "coo")
    result = (a @ b.reshape(6, 6)).reshape(5, 2, 3)
    expected = np.zeros((5, 2, 3))
    expected[0, 0, 0], expected[1, 1, 1], expected[2, 1, 1] = 6, 14, 24
    assert_equal(result, expected)
    assert result.nse == 3

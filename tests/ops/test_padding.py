import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.formats import FORMATS, assert_equal, check, dense, table
from tests.ops.rearranged import batch, every_format, with_features

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


@every_format
def test_pad(name):
    x = dense()
    for width in 0, 1, ((2, 1), (3, 4)), (0, 2):
        assert_equal(js.pad(FORMATS[name](x), width), np.pad(x, width))


@pytest.mark.parametrize("mode", MODES)
def test_modes(mode):
    for shape in (4, 5), (1, 2):
        x, width = dense(shape, density=0.8), ((9, 1), (2, 12))
        assert_equal(js.pad(js.asarray(x), width, mode), np.pad(x, width, mode))
    for x, a in batch("csr"), with_features():
        width = ((1, 2), (0, 1), (2, 0))
        padded = js.pad(a, width, mode)
        assert_equal(padded, np.pad(x, width, mode))
        assert padded.encoding == a.encoding


@pytest.mark.parametrize("name", table(["coo"]))
def test_transformed(name):
    def padded(xp, a):
        return xp.pad(xp.pad(a, (1, 2), "reflect"), ((2, 0), (3, 1)))

    check(lambda a: padded(js, a), lambda x: padded(jnp, x), FORMATS[name](dense()))


def test_widths_by_axis():
    assert_equal(js.pad(js.eye(2), {-1: (1, 2)}), np.pad(np.eye(2), ((0, 0), (1, 2))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: js.pad(a, -1), "0 or more"),
        (lambda a: js.pad(a, 1.5), "static integers"),
        (lambda a: js.pad(a, 1, constant_values=1), "todense"),
        (lambda a: js.pad(a, 1, "mean"), "mode must be"),
        (lambda a: js.pad(js.zeros((0, 2)), 1, "edge"), "axis 0 is empty"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(js.eye(2))

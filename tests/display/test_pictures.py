import base64
import io
import re

import jax
import numpy as np
import pytest

import jsparse as js
from tests.formats import FILLED, FORMATS, dense

matplotlib = pytest.importorskip("matplotlib")
matplotlib.use("agg")
pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def opacities(html):
    found = re.findall(r'base64,([^"]*)"', html)
    return [pyplot.imread(io.BytesIO(base64.b64decode(text)))[..., 3] for text in found]


@pytest.mark.parametrize("name", FORMATS)
def test_both_pictures_show_the_pattern(name):
    a = FORMATS[name](dense())
    for picture in opacities(a._repr_html_())[0], js.spy(a).images[0].get_array():
        assert (picture > 0)[dense() != 0].all()
        assert name in FILLED or not picture[dense() == 0].any()


def test_html_escapes_and_lists_buffers():
    html = js.asarray(dense())._repr_html_()
    assert "encoding&lt;{ map = (d0, d1) -&gt;" in html
    cells = re.findall(r"<td[^>]*>([^<]*)</td>", html)
    assert cells[6:9] == ["positions", "int32[6]", "24 B"]
    assert not re.search(r"color:(?!inherit)|background:(?!none)", html)


def test_html_stays_small_and_keeps_a_lone_entry():
    coords = np.random.default_rng(0).integers(0, 5 * 10**8, (2, 30_000))
    coords[:, 0] = 10**9 - 1
    html = js.from_coords(coords, 1.0, (10**9, 10**9), "coo")._repr_html_()
    (picture,) = opacities(html)
    assert len(html) < 20_000 and picture[-1, -1] > 0.25 and not picture[-1, :-1].any()


def test_html_of_other_ranks():
    x = dense((9, 3, 4))
    pictures = opacities(js.asarray(x, "csr")._repr_html_())
    np.testing.assert_array_equal(pictures, x[:4] != 0)
    np.testing.assert_array_equal(opacities(js.asarray(x)._repr_html_())[0] > 0, x.any(-1))
    np.testing.assert_array_equal(opacities(js.asarray(x[0, 0])._repr_html_())[0], x[0, :1] != 0)
    assert not opacities(js.zeros((0, 3))._repr_html_())[0].any()
    assert jax.eval_shape(lambda: js.eye(2))._repr_html_() is None


def test_spy_of_a_batch():
    x = dense((5, 3, 4))
    a = js.asarray(x, "csr")
    axes = js.spy(a, max_members=3)
    np.testing.assert_array_equal([ax.images[0].get_array() for ax in axes], x[:3] != 0)
    axes[0].figure.savefig(io.BytesIO(), dpi=30)
    assert len(js.spy(a, pyplot.subplots(2, 3)[1])) == 5
    overlaid = js.spy(a, ax := pyplot.figure().add_subplot())
    assert overlaid is ax and ax.get_xlim() == (-0.5, 3.5) and ax.get_ylim() == (2.5, -0.5)
    np.testing.assert_array_equal(ax.images[0].get_array() > 0, x.any(0))

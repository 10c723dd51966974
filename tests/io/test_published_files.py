"""Files from other projects, in the folder `formats` under JSPARSE_DATA."""

import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

import jsparse as js

FOLDER = Path(os.environ["JSPARSE_DATA"], "formats") if os.environ.get("JSPARSE_DATA") else None
pytestmark = pytest.mark.skipif(FOLDER is None, reason="JSPARSE_DATA is not set")


def listed(name):
    return json.loads((FOLDER / name).read_text()) if FOLDER else {"none": None}


@pytest.mark.filterwarnings("ignore:load", "ignore:invalid value")
@pytest.mark.parametrize("name", listed("expected.json"))
def test_valid(name):
    expected = listed("expected.json")[name]
    with jax.enable_x64():
        a = js.load(FOLDER / name)
        m = a.to_scipy().tocoo()
    assert list(a.shape) == expected["shape"]
    assert a.dtype.kind == expected["dtype_kind"].replace("pattern", "f")
    assert (m.nnz, np.count_nonzero(m.data)) == (expected["stored"], expected["nonzero"])
    values = m.data.astype(object)
    weights = np.prod([c.astype(object) + 1 for c in m.coords], axis=0)
    for key, total in ("sum", values.sum()), ("checksum", (values * weights).sum()):
        found, wanted = [float(total.real), float(total.imag)], list(map(float, expected[key]))
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", listed("invalid/reasons.json"))
def test_invalid(name):
    with pytest.raises(ValueError, match=f"{name}: (line|the file ends)"):
        js.load(FOLDER / "invalid" / name)

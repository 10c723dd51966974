import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from jsparse.encoding import format_name
from tests.formats import assert_equal, dense

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
X = dense((4, 6))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    "layout, block, name",
    [
        ("coo", None, "coo"),
        ("csr", None, "csr"),
        ("csc", None, "csc"),
        ("bsr", (2, 3), "bsr(2, 3)"),
        ("bsr", (1, 2), "bsr(1, 2)"),
        ("bsc", (2, 3), None),
        ("bsc", (2, 1), None),
    ],
)
def test_torch_layouts(torch, layout, block, name):
    options = {"layout": getattr(torch, f"sparse_{layout}"), "blocksize": block}
    a = js.asarray(torch.tensor(X).to_sparse(**options))
    assert format_name(a.encoding) == name
    assert_equal(a, X)
    x = np.stack([X, 2 * X])[..., None] * np.float32([1, 2, 3])
    a = js.asarray(torch.tensor(x).to_sparse(**options, dense_dim=1))
    assert (a.n_batch, a.values.shape[-1]) == (layout != "coo", 3)
    assert_equal(a, x)


def test_torch_uncoalesced_bfloat16_with_gradient(torch):
    values = torch.tensor([1.0, 2.0, 3.0], dtype=torch.bfloat16)
    t = torch.sparse_coo_tensor([[1, 0, 1]], values, (3,), requires_grad=True)
    a = js.asarray(t)
    assert a.dtype == jnp.bfloat16 and not t.is_coalesced()
    assert_equal(a, [2, 4, 0])


def test_torch_memory_is_not_shared(torch):
    for t in torch.tensor(X), torch.tensor(X).to_sparse_csr():
        arrays = js.asarray(t), js.asarray(t, "dense")
        t.mul_(0)
        for a in arrays:
            assert_equal(a, X)


def test_pydata_sparse():
    sparse = pytest.importorskip("sparse")
    m = sparse.COO(np.array(np.nonzero(X)), X[X != 0], X.shape, sorted=True, has_duplicates=False)
    rows, columns = js.asarray(X), js.asarray(X, "csc")

    def gcxs(a, axis):
        buffers = tuple(np.array(x) for x in (a.values, a.coordinates[1], a.positions[1]))
        return sparse.GCXS(buffers, shape=X.shape, compressed_axes=(axis,))

    for x, name in (m, "coo"), (gcxs(rows, 0), "csr"), (gcxs(columns, 1), "csc"):
        assert format_name(js.asarray(x).encoding) == name
        assert_equal(js.asarray(x), X)
    assert_equal(js.asarray(sparse.DOK((2, 2), {(0, 1): 3.0})), [[0, 3], [0, 0]])
    with pytest.raises(ValueError, match="fill value 1"):
        js.asarray(sparse.DOK((2, 2), fill_value=1))


@pytest.mark.sweep
def test_pydata_gcxs_of_other_ranks():
    sparse = pytest.importorskip("sparse")
    for x in X[0], dense((2, 4, 6)):
        assert_equal(js.asarray(sparse.GCXS.from_numpy(x)), x)

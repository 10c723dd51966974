"""The examples learn. With `JSPARSE_DATA` set, the sweep checks them on real data too."""

import os
from pathlib import Path

import batched_graphs
import block_sparse_attention
import cp_decomposition
import gat
import gcn
import pruned_mlp
import pytest


@pytest.fixture
def data():
    if "JSPARSE_DATA" not in os.environ:
        pytest.skip("JSPARSE_DATA is not set")
    return Path(os.environ["JSPARSE_DATA"])


def test_digits_train_with_one_compilation():
    accuracy, compilations = batched_graphs.main(epochs=4)
    assert accuracy > 0.7
    assert compilations == 1


@pytest.mark.parametrize("model", [gcn, gat])
def test_node_classification(model):
    assert model.main(seeds=1, epochs=40) > 0.8


def test_cp_decomposition():
    assert cp_decomposition.main(rank=8, sweeps=10) > 0.95


def test_pruned_mlp():
    assert pruned_mlp.main(rounds=4) > 0.9


def test_block_sparse_attention():
    assert block_sparse_attention.main(n=256) < 1e-5


@pytest.mark.sweep
@pytest.mark.parametrize(("model", "target"), [(gcn, 0.805), (gat, 0.815)])
def test_cora(model, target, data):
    assert model.main(data / "graphs/cora.npz") >= target


@pytest.mark.sweep
def test_proteins(data):
    accuracy, compilations = batched_graphs.main(data / "graphs/PROTEINS")
    assert accuracy >= 0.7
    assert compilations == 1

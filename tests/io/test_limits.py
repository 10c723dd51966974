import bz2
import gzip
import io
import tracemalloc
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import jsparse as js
from tests.io.helpers import REAL, archived, members_of, read, written


def refused_within(most, cause, *arguments, **options):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=cause):
            read(*arguments, **options)
        assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text, extension, format, cause",
    [
        (REAL + "9 9 2000000000\n1 1 1\n", ".mtx", None, "more than the file's"),
        (REAL.replace("coordinate", "array") + "99999 99999\n1\n", ".mtx", None, "more than"),
        (REAL + "2000000000 9 1\n1 1 1\n", ".mtx", None, "format='coo'"),
        (REAL + "99999 99999 1\n1 1 1\n", ".mtx", "dense", "format='coo'"),
        (REAL + "9 9000000000 0\n", ".mtx", None, "64-bit"),
        (REAL + f"9 {2**63} 0\n", ".mtx", "coo", "sizes must be"),
        (REAL + "9 " + "9" * 5000 + " 0\n", ".mtx", None, "line 2"),
        (REAL + "%" * 2**21, ".mtx", None, "line 2 is longer"),
        ("2000000000 1 1\n", ".tns", None, "format='coo'"),
        ("9000000 1 1 1\n", ".tns", "csr", "format='coo'"),
        ("1 " * 5000, ".tns", None, "axes"),
        ("2 2000000000\n9 9\n1 1 1\n", ".tns", None, "more than the file's"),
    ],
    ids=lambda x: str(x)[-24:],
)
def test_absurd_headers(text, extension, format, cause):
    refused_within(2**24, cause, text, extension, format=format)


def test_a_huge_shape_loads_where_it_costs_nothing():
    assert read(REAL + "2000000000 9 1\n2000000000 1 1\n", format="coo").nbytes < 100


@pytest.mark.parametrize("module", [gzip, bz2])
def test_bombs(module):
    bomb = module.compress(REAL.encode()) + module.compress(b"\n" * 2**20) * 1000
    refused_within(2**27, "unpacks to more than .* max_bytes", bomb)


def test_max_bytes_moves_both_limits():
    data = gzip.compress((REAL + "100 1 0" + "\n" * 5000).encode())
    assert read(data, max_bytes=6000).shape == (100, 1)
    refused_within(2**24, "unpacks", data, max_bytes=4000)
    refused_within(2**24, "alone takes", REAL + "100 1 0", max_bytes=300)


def test_npz_bomb():
    members = members_of(written(js.eye(2), ".npz")) | {"values": np.zeros(2**26 + 1, np.int8)}
    refused_within(2**20, "unpacks", archived(members, np.savez_compressed), ".npz")


def test_npy_header_that_promises_too_much():
    with (
        zipfile.ZipFile(file := io.BytesIO(), "w") as archive,
        archive.open("data.npy", "w") as npy,
    ):
        header = {"descr": "<f8", "fortran_order": False, "shape": (2**40,)}
        np.lib.format.write_array_header_1_0(npy, header)
    refused_within(2**20, "declares the shape", file.getvalue(), ".npz")


def test_a_padded_file_of_version_1_loads():
    a = js.load(Path(__file__).parent / "data" / "version_1_padded.npz.bz2")
    assert a.capacity == 9_000_000 and a.values[:4].tolist() == [1, 2, 3, 0]


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr("jsparse.io.limits.UNPACKED_FLOOR", 2**20)
    monkeypatch.setattr("jsparse.io.limits.BUFFERS_FLOOR", 2**22)


@pytest.mark.parametrize("extension", [".npz.gz", ".npz.bz2"])
@pytest.mark.parametrize("capacity, count", [(2**18, 1), (2**20, 1), (2**12, 90)])
def test_whatever_save_compresses_loads(small_limits, extension, capacity, count):
    a = js.eye(2, capacity=capacity)
    for tree in a, [a] * count:
        for leaf in jax.tree.leaves([read(written(tree, extension), extension)])[2::3]:
            assert leaf.shape == (capacity,) and leaf[:3].tolist() == [1, 1, 0]


@pytest.mark.parametrize("module", [gzip, bz2])
def test_a_bomb_that_starts_like_a_file_of_ours(small_limits, module):
    zeros, small = module.compress(bytes(2**22)), written(js.eye(2), ".npz")
    refused_within(2**23, "unpacks", module.compress(small) + zeros * 10, ".npz")
    large = written(js.eye(2, capacity=2**21), ".npz")
    refused_within(2**23, "unpacks", module.compress(large), ".npz")
    padded = module.compress(written(js.eye(2, capacity=2**18), ".npz"))
    refused_within(2**23, "unpacks", padded, ".npz", max_bytes=2**21)

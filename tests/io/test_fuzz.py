"""Damaged files give a valid array or a ValueError, and the two parsers never disagree."""

import io
import json
import random

import numpy as np
import pytest
import scipy.sparse as sp

import jsparse as js
from jsparse.io.bulk import read_bulk
from jsparse.io.lines import Block
from jsparse.io.table import Columns, read_table
from tests.formats import FORMATS, dense
from tests.io.helpers import REAL, archived, members_of, read, written
from tests.io.test_npz import scipy_npz

rounds = pytest.mark.parametrize("rounds", [200, pytest.param(5000, marks=pytest.mark.sweep)])
PIECES = [
    *(bytes([c]) for c in b"0123456789  \t\n\n\r..--++eEdD,%#;\0\xff"),
    *(b"", b"", b"inf", b"nan", b"e99", b"0" * 70, b"9" * 25, b"2147483647", b"4294967297"),
]
TEXTS = [
    (".mtx", REAL + "3 3 3\n1 1 1.5\n3 2 -2e-3\n1 1 4\n"),
    (".mtx", "%%MatrixMarket matrix coordinate integer skew-symmetric\n3 3 2\n2 1 5\n3 1 -7\n"),
    (".mtx", "%%MatrixMarket matrix array complex hermitian\n2 2\n1 0\n2 3\n4 0\n"),
    (".mtx", "%%MatrixMarket tensor coordinate pattern general\n2 2 2 1\n1 2 1\n"),
    (".tns", "1 2 3 1.5\n2 2 1 -4\n"),
    (".tns", "# c\n2 2\n3 4\n1 2 1.5\n3 4 2\n"),
]


def damaged(data, rng, start=0):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(start, len(data)), len(data) + 1)
        data = data[:at] + rng.choice(PIECES) + data[at + rng.randint(0, 1) :]
    return data


def loads(data, extension, **options):
    try:
        a = read(data, extension, max_bytes=2**20, **options)
    except ValueError as error:
        assert str(error).startswith("load: ") and len(str(error)) < 1000
        return False
    a.validate()
    return True


@rounds
@pytest.mark.filterwarnings("ignore:load")
@pytest.mark.parametrize("extension, text", TEXTS, ids=range(len(TEXTS)))
def test_text(extension, text, rounds):
    rng, dtypes = random.Random(0), [None, None, np.int8, bool, np.float16, np.complex64]
    outcomes = {
        loads(
            damaged(text.encode(), rng, rng.choice([0, text.index("\n")])), extension, dtype=dtype
        )
        for dtype in rng.choices(dtypes, k=rounds)
    }
    assert outcomes == {True, False}


@rounds
@pytest.mark.parametrize("extension", [".npz", ".mtx.gz", ".tns.bz2"])
def test_bytes(extension, rounds):
    rng, data, refused = random.Random(0), written(js.asarray(dense()), extension), 0
    for _ in range(rounds):
        changed = bytearray(data[: rng.choice([None, None, None, rng.randrange(1, len(data))])])
        changed[rng.randrange(len(changed))] = rng.randrange(256)
        refused += not loads(bytes(changed), extension)
    assert refused > rounds / 4


def changed_array(x, rng):
    flat = x.ravel().copy()
    if flat.size and x.dtype.kind in "iu":
        flat = flat.astype(rng.choice([x.dtype, np.int64]))
        flat[rng.randrange(flat.size)] = np.array(
            rng.choice([-1, 0, 1, 9, 2**31 - 1, 2**62])
        ).astype(flat.dtype)
    others = [
        x[None],
        flat[1:],
        flat[:0],
        np.array("csr"),
        np.array(1),
        np.zeros(x.shape, rng.choice("?BQfDeg")),
    ]
    return rng.choice([flat.reshape(x.shape)] * 6 + others)


@rounds
def test_members_of_archives(rounds):
    x, rng = dense((4, 6)), random.Random(0)
    files = [written(make(x), ".npz") for make in FORMATS.values()]
    files += [written(js.asarray(x, n_batch=1), ".npz")]
    headers = [json.loads(members_of(data)["jsparse"].item()) for data in files]
    files += [
        scipy_npz(sp.csr_array(x).asformat(f)) for f in ("csr", "csc", "coo", "dia", "bsr") * 3
    ]
    originals, outcomes = [members_of(data) for data in files], set()
    for _ in range(3 * rounds):
        members = dict(rng.choice(originals))
        name = rng.choice(list(members))
        if name == "jsparse":
            header = json.loads(members[name].item())
            key, sizes = rng.choice(list(header)), rng.choices([0, 1, 4, 6, 2**31 - 1, 2**62], k=2)
            header[key] = rng.choice(
                [rng.choice(headers)[key], rng.choice(headers)[key], None, [[]]]
            )
            if rng.random() < 0.3:
                header["shape"] = header["stored_shape"] = sizes
            members[name] = np.array(json.dumps(header))
        elif rng.random() < 0.1:
            del members[name]
        else:
            members[name] = changed_array(members[name], rng)
        outcomes.add(loads(archived(members), ".npz", dtype=rng.choice([None, np.int16])))
    assert outcomes == {True, False}


@rounds
@pytest.mark.parametrize(
    "field, value",
    [
        ("real", "-1.25e-3"),
        ("real", "7"),
        ("integer", "-12"),
        ("complex", "1.5 -2E+1"),
        ("pattern", ""),
    ],
)
def test_scipy_is_trusted_only_where_numpy_agrees(field, value, rounds):
    dtype = {"integer": np.int64, "complex": np.complex128}.get(field, np.float64)
    rng, columns, trusted = random.Random(0), Columns((999, 999), field, np.dtype(dtype)), 0
    for _ in range(3 * rounds):
        count = rng.randint(1, 9)
        body = damaged(f"12 34 {value}\n".encode() * count, rng)
        if (fast := read_bulk(io.BytesIO(body), 0, columns, count)) is not None:
            trusted += 1
            text = io.TextIOWrapper(io.BytesIO(body), "ascii").read()
            slow = read_table([Block(1, text)], columns, count)
            np.testing.assert_array_equal(fast.coords, slow.coords)
            np.testing.assert_array_equal(fast.values, slow.values)
    assert trusted > rounds / 10

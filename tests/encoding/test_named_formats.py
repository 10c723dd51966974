"""What a `format=` argument means."""

import pytest

from jsparse.encoding import Encoding, bsr, format_name, n_m, resolve_format

CSR = "(i, j) -> (i : dense, j : compressed)"
CSR_FEATURES = "(i, j, f) -> (i : dense, j : compressed, f : dense)"
BATCH = "(b, i, j) -> (b : batch, i : dense, j : compressed)"
BATCH_FEATURES = "(b, i, j, f) -> (b : batch, i : dense, j : compressed, f : dense)"
COO3 = "(i, j, k) -> (i : compressed(nonunique), j : singleton(nonunique), k : singleton)"


@pytest.mark.parametrize(
    ("format", "options", "text", "name"),
    [
        (None, {}, CSR, "csr"),
        (None, {}, COO3, "coo"),
        (None, {}, "(i) -> (i : compressed)", "coo"),
        (None, {"n_batch": 1, "n_dense": 1}, BATCH_FEATURES, "csr"),
        ("CSR", {}, BATCH, "csr"),
        ("csr", {"n_dense": 1}, BATCH_FEATURES, "csr"),
        ("csc", {}, "(i, j) -> (j : dense, i : compressed)", "csc"),
        ("dcsr", {}, "(i, j) -> (i : compressed, j : compressed)", "dcsr"),
        ("dcsc", {}, "(i, j) -> (j : compressed, i : compressed)", "dcsc"),
        ("csf", {}, "(i, j, k) -> (i : compressed, j : compressed, k : compressed)", "csf"),
        ("dense", {"n_batch": 1}, "(b, i) -> (b : batch, i : dense)", "dense"),
        ("coo", {"n_dense": 1}, "(i, f) -> (i : compressed, f : dense)", "coo"),
        (CSR, {"n_batch": 1}, BATCH, "csr"),
        (CSR, {"n_dense": 1}, CSR_FEATURES, "csr"),
        (BATCH, {"n_batch": 1, "n_dense": 1}, BATCH_FEATURES, "csr"),
        (CSR_FEATURES, {"n_dense": 1}, CSR_FEATURES, "csr"),
        (CSR_FEATURES, {"n_batch": 1, "n_dense": 1}, BATCH_FEATURES, "csr"),
        (bsr(1, 1), {}, CSR, "csr"),
        (
            bsr(2, 1),
            {},
            "(i, j) -> (i floordiv 2 : dense, j : compressed, i mod 2 : dense)",
            "bsr(2, 1)",
        ),
        (
            n_m(2, 4),
            {},
            "(i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])",
            "2:4",
        ),
        ("map = (i) -> (i : loose_compressed)", {}, "(i) -> (i : loose_compressed)", None),
    ],
)
def test_resolve_and_name(format, options, text, name):
    expected = Encoding.parse(text)
    assert resolve_format(format, expected.dim_rank, **options) == expected
    assert format_name(expected) == name


@pytest.mark.parametrize(
    ("format", "ndim", "options", "cause"),
    [
        ("cooo", 2, {}, "Did you mean 'coo'"),
        ("bsr", 2, {}, "js.bsr"),
        (3, 2, {}, "type int"),
        ("coo", 0, {}, "scalar"),
        ("csr", 1, {}, "csr has rank 2, but the array has rank 1"),
        ("csr", 2, {"n_dense": 1}, "n_dense=1 adds"),
        ("csr", 3, {"n_batch": 0}, "contradicts"),
        ("csr", 2, {"n_batch": 1}, "contradicts"),
        (BATCH, 3, {"n_batch": 0}, "contradicts"),
        ("coo", 2, {"n_batch": 1, "n_dense": 1}, "no sparse dimension"),
        ("coo", 2, {"n_batch": -1}, "at least 0"),
        ("[k](i) -> (i * k : dense)", 1, {}, "js.ell"),
    ],
)
def test_mistakes(format, ndim, options, cause):
    with pytest.raises(ValueError, match=cause):
        resolve_format(format, ndim, **options)

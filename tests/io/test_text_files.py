import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import jsparse as js
from tests.formats import ENCODINGS, FORMATS, assert_equal, dense
from tests.io.helpers import REAL, read, written

SAMPLE = REAL + "% A comment\n2 3 3\n1 3 1.5e2\n2 1 -.25\n1 1 4\n"
EXPECTED = [[4, 0, 150], [-0.25, 0, 0]]
INTEGER = REAL.replace("real", "integer")


@pytest.mark.parametrize("form", [np.asarray, sp.coo_array])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex64])
def test_what_scipy_writes(form, symmetry, dtype):
    x = dense((4, 4), density=0.6, dtype=dtype) + (
        1j * dense((4, 4), 1) if dtype == np.complex64 else 0
    )
    mirror = {"general": 0, "symmetric": x.T, "skew-symmetric": -x.T, "hermitian": x.conj().T}
    x = x + mirror[symmetry]
    scipy.io.mmwrite(file := io.BytesIO(), form(x), symmetry=symmetry)
    a = read(file.getvalue())
    assert a.dtype == dtype
    assert_equal(a, x)


@pytest.mark.parametrize("name", ENCODINGS)
def test_into_every_format(name):
    a = read(SAMPLE, format=ENCODINGS[name])
    assert a.encoding == js.asarray(EXPECTED, ENCODINGS[name]).encoding
    assert_equal(a, EXPECTED)


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        "\ufeff" + SAMPLE,
        "\n" + SAMPLE.replace("\n", " \n\n  "),
        SAMPLE.replace(" ", "\t"),
        SAMPLE.upper(),
        SAMPLE.rstrip(),
        SAMPLE.replace("A comment", "Größe, à peu près").encode("latin-1"),
        SAMPLE.replace("1.5e2", "+1.5D+02"),
        SAMPLE.replace("2 1 -", "% Between entries\n2 1 -"),
    ],
)
def test_other_spellings(text):
    assert_equal(read(text), EXPECTED)


def test_vectors_tensors_and_patterns():
    assert_equal(read("%%MatrixMarket vector coordinate real general\n3 2\n3 1\n3 4"), [0, 0, 5])
    tensor = read("%%MatrixMarket tensor array real general\n1 2 2\n1\n2\n0\n4")
    assert tensor.nse == 4
    assert_equal(tensor, [[[1, 0], [2, 4]]])
    pattern = REAL.replace("real", "pattern")
    assert_equal(read(pattern + "1 2 1\n1 2\n"), [[0, 1]])
    with pytest.warns(UserWarning, match="change the banner"):
        assert_equal(read(pattern + "1 2 1\n1 2 7\n"), [[0, 1]])


@pytest.mark.parametrize(
    "line, cause",
    [
        ("1 1 1,5", "never a comma"),
        ("1 1 1 5", "found 4 fields"),
        ("1 1.5", "found 2 fields"),
        ("1 1.5 2", "index is not an integer"),
        *(
            (f"1 1 {x}", "not a number")
            for x in ("1.5-3", "1e", "1.2.3", "50%", "1_0", "0x1", "1\0")
        ),
        ("0 1 1", "start at 1"),
        ("1 4 1", "index 4 is past axis 1, of size 3"),
        ("4294967297 1 1", "past axis 0"),
        ("1 1 1e39", "does not fit float32"),
        ("1 1 1e999", "too large"),
    ],
)
@pytest.mark.parametrize("before", [1, 50_000])
def test_a_bad_line_is_named(line, cause, before):
    text = f"{REAL}%\n3 3 {before + 2}\n" + "1 1 1.5\n" * before + f"{line}\n2 2 2\n"
    with pytest.raises(ValueError, match=f"line {before + 4} .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "banner"),
        (REAL, "ends before"),
        (REAL.replace("real", "quaternion"), "field is 'quaternion'"),
        (REAL + "2 -2 0", "line 2 .* rows, columns and entries"),
        (REAL + "2 2 2\n1 1 1\n", "ends after 1"),
        (REAL + "2 2 1\n1 1 1\n\n2 2 2", "line 5 .* only 1 entries"),
        (INTEGER + "1 1 1\n1 1 1.5", "not an integer"),
        (REAL.replace("general", "symmetric") + "2 3 0", "square"),
        (REAL.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1", r"both \(2, 1\) and"),
        (REAL.replace("general", "skew-symmetric") + "2 2 1\n1 1 1", "on the diagonal"),
        (INTEGER.replace("general", "skew-symmetric") + "2 2 1\n2 1 -2147483648", "mirror image"),
    ],
)
def test_a_bad_file_is_named(tmp_path, text, cause):
    (path := tmp_path / "bad.mtx").write_text(text)
    with pytest.raises(ValueError, match=f"bad.mtx: .*{cause}"):
        js.load(path)


def test_values_must_fit_the_dtype():
    def value(banner, *texts, **options):
        body = "".join(f"1 1 {text}\n" for text in texts)
        return read(f"{banner}1 1 {len(texts)}\n{body}", **options).values.item()

    assert value(REAL, "1e-300") == 0 and value(REAL, "-Inf") == -np.inf
    assert value(REAL, "3.0", dtype=np.uint8) == 3
    assert value(INTEGER, 2**31 - 1, 1, -1) == 2**31 - 1
    complex_banner = REAL.replace("real", "complex")
    for banner, texts, dtype in [
        (INTEGER, [2**31], None),
        (INTEGER, [2**31 - 1, 1], None),
        (INTEGER, [2], bool),
        (INTEGER, [-1], np.uint8),
        (REAL, [0.5], int),
        (REAL, ["nan"], int),
        (REAL, [3e38, 3e38], None),
        (REAL, [70000], np.float16),
        (complex_banner, ["1 1"], float),
        (complex_banner, ["1 1e39"], None),
    ]:
        with pytest.raises(ValueError, match="does not fit"):
            value(banner, *texts, dtype=dtype)
    with jax.enable_x64():
        assert value(REAL, 2**63 - 1, dtype=np.int64) == 2**63 - 1
        for banner, texts in (INTEGER, [2**63 - 1, 1]), (REAL, [1e308, 1e308]):
            with pytest.raises(ValueError, match="sum of duplicate entries"):
                value(banner, *texts)


@pytest.mark.parametrize(
    "text, expected",
    [
        ("# Plain\n1 2 1 3.5\n2 1 1 -1\n", [[[0], [3.5]], [[-1], [0]]]),
        ("2 5\n", [0, 5]),
        ("2 5\n1 4\n3 3\n", [4, 5, 3]),
        ("1 1\n3\n2 7\n", [0, 7, 0]),
        ("2 1\n2 3\n1 2 7\n", [[0, 7, 0], [0, 0, 0]]),
        ("; extended FROSTT format\n2 0\n1 2\n", [[0, 0]]),
        ("1 1\n2\n2 1.5 -2\n", [0, 1.5 - 2j]),
    ],
)
def test_frostt(text, expected):
    assert_equal(read(text, ".tns"), expected)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("# Nothing\n", "no shape"),
        ("1,1,2\n", "white space"),
        ("1 1 2\n1 2\n", "line 2 .* found 2 fields"),
        ("1 0 2\n", "start at 1"),
        ("2 5\n3 4\n", "may be the header"),
        ("# extended FROSTT format\n2 5\n3 4\n", "ends after 0"),
        ("3 1\n2 2\n1 1 1 1\n", "sizes of the 3 axes"),
        (SAMPLE, "line 1"),
    ],
)
def test_bad_frostt(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text, ".tns")


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_is_written(name):
    a = FORMATS[name](dense())
    assert_equal(scipy.io.mmread(io.BytesIO(written(a, ".mtx")), spmatrix=False).toarray(), dense())
    assert_equal(read(written(a, ".tns"), ".tns"), dense())


@pytest.mark.parametrize("extension", [".mtx", ".tns"])
@pytest.mark.parametrize("shape", [(12,), (3, 4), (2, 3, 2)])
@pytest.mark.parametrize(
    "dtype",
    [bool, np.int8, np.int64, np.uint64, jnp.bfloat16, np.float32, np.float64, np.complex128],
)
def test_text_keeps_every_bit(extension, shape, dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(12 * np.dtype(dtype).itemsize), dtype).copy()
    if jnp.issubdtype(dtype, jnp.floating):
        x[:3] = np.inf, np.nan, jnp.finfo(dtype).max
    x = (x.view(np.uint8) > 99 if dtype is bool else x).reshape(shape)
    with jax.enable_x64():
        for y in x, np.zeros_like(x):
            a = read(written(js.asarray(y), extension), extension, dtype=dtype)
            assert a.dtype == dtype
            wide = np.float32 if dtype is jnp.bfloat16 else dtype
            np.testing.assert_array_equal(np.asarray(a.todense(), wide), y.astype(wide))


def test_batches_and_features_come_back_when_asked_for():
    x = dense((2, 3, 4, 2))
    data = written(js.asarray(x, n_batch=1, n_dense=1), ".tns")
    a = read(data, ".tns", n_batch=1, n_dense=1, capacity=12)
    assert a.values.shape == (2, 12, 2)
    assert_equal(a, x)


@pytest.mark.parametrize("field", ["real", "integer", "complex", "pattern"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n"])
def test_large_files_take_scipys_parser(monkeypatch, field, ending):
    x = dense((300, 400), density=0.6, dtype=int)
    x = {"real": x / 7e5, "integer": x, "complex": x * (0.1 - 3e20j), "pattern": x != 0}[field]
    scipy.io.mmwrite(file := io.BytesIO(), sp.coo_array(x), field=field)
    monkeypatch.delattr("jsparse.io.matrix_market.read_table")
    text = file.getvalue().decode().replace("\n", ending)
    for data in text, text[:-1], text + "\n\n":
        assert_equal(read(data), x, atol=0)


@pytest.mark.parametrize("field", ["float", "double", "integer", "unsigned-integer"])
@pytest.mark.parametrize("before", [0, 3000])
def test_a_number_is_judged_by_its_value(field, before):
    body = "2 2 1\n" * before + "1 1 2e+05\n1.0 2e0 3.0\n2 1 1.5D+01\n"
    a = read(f"{REAL.replace('real', field)}2 2.0e+00 {before + 3}\n{body}")
    assert a.dtype.kind == {"integer": "i", "unsigned-integer": "u"}.get(field, "f")
    assert_equal(a, [[200_000, 3], [15, before]])


@pytest.mark.parametrize("banner", [INTEGER, REAL])
def test_the_dtype_decides_what_fits(banner):
    def values(*texts, dtype):
        body = "".join(f"1 {k} {text}\n" for k, text in enumerate(texts, 1))
        return read(f"{banner}1 9 {len(texts)}\n{body}", dtype=dtype).values.tolist()

    with jax.enable_x64():
        assert values("1.5", 10**30, dtype=float) == [1.5, 1e30]
        large = "3.0", 2**63 - 1, "-9007199254740993.0", "9.007199254740993e15"
        assert values(*large, dtype=np.int64) == [3, 2**63 - 1, -(2**53) - 1, 2**53 + 1]
        assert values("1e0", f"{2**64 - 1}.0", dtype=np.uint64) == [1, 2**64 - 1]
        for text in "1.5", "9007199254740992.5", 2**63, "1e19", "inf", "nan":
            with pytest.raises(ValueError, match="line 4 .* does not fit int64"):
                values("3.0", text, dtype=np.int64)


def test_frostt_as_numpy_writes_it():
    np.savetxt(file := io.BytesIO(), [[1, 2, 0.5], [2, 1, 4]])
    assert_equal(read(file.getvalue(), ".tns"), [[0, 0.5], [4, 0]])

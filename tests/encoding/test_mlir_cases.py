"""Encodings against what mlir-opt accepts, refuses and prints."""

import json
from pathlib import Path

import pytest

from jsparse.encoding import Encoding

CASES = json.loads((Path(__file__).parents[1] / "conformance" / "encodings.json").read_text())
DTYPES = {"f32": "float32", "f64": "float64", "i32": "int32"}


def attribute(body):
    return f"#sparse_tensor.encoding<{{ {body} }}>"


def with_value(value):
    return attribute(f"map = (d0) -> (d0 : compressed), explicitVal = {value}")


@pytest.mark.parametrize("case", CASES["valid"])
def test_valid(case):
    encoding = Encoding.parse(case["text"])
    assert str(encoding) == case["printed"]
    assert (encoding.dim_rank, encoding.lvl_rank) == (case["dim_rank"], case["lvl_rank"])
    assert Encoding.parse(case["printed"]) == encoding


@pytest.mark.parametrize("case", CASES["invalid"], ids=lambda case: case["why"])
def test_invalid(case):
    with pytest.raises(ValueError, match=r"line 1, column \d+"):
        Encoding.parse(case["text"])


@pytest.mark.parametrize("case", CASES["legacy"])
def test_legacy(case):
    assert str(Encoding.parse(case["text"])) == case["same_as"]
    assert str(Encoding.parse(case.get("legacy_printed", case["text"]))) == case["same_as"]


@pytest.mark.parametrize("case", CASES["invalid_on_tensor"], ids=lambda case: case["why"])
def test_invalid_on_tensor(case):
    encoding = Encoding.parse(case["text"])
    with pytest.raises(ValueError, match="rank|scalar|type|zero"):
        encoding.check_tensor(case["shape"], DTYPES[case["element_type"]])


# In the tables below, the second column is what mlir-opt 21.1.8 prints.
VALUES = [
    ("true", "true"),
    ("-1 : i1", "true"),
    ("255 : i8", "-1 : i8"),
    ("255 : ui8", "255 : ui8"),
    ("-0x1 : si8", "-1 : si8"),
    ("18446744073709551615", "-1 : i64"),
    ("-1 : index", "-1 : index"),
    ("1.", "1.000000e+00 : f64"),
    ("-0.0", "-0.000000e+00 : f64"),
    ("0.1 : f32", "1.000000e-01 : f32"),
    ("0.1 : f16", "9.997550e-02 : f16"),
    ("0.1 : f8E4M3FN", "1.015630e-01 : f8E4M3FN"),
    ("1000.0 : f8E4M3FN", "0x7F : f8E4M3FN"),
    ("-0.0 : f8E5M2FNUZ", "0.000000e+00 : f8E5M2FNUZ"),
    ("100.0 : f4E2M1FN", "6.000000e+00 : f4E2M1FN"),
    ("3.14159265 : f32", "3.14159274 : f32"),
    ("0.00123456789", "0.0012345678899999999 : f64"),
    ("0.0000123456789", "1.23456789E-5 : f64"),
    ("123456789.0 : f32", "0x4CEB79A3 : f32"),
    ("123456789000.0", "0x423CBE991A080000 : f64"),
    ("1.23456789e30", "1.23456789E+30 : f64"),
    ("4.9e-324", "4.940660e-324 : f64"),
    ("1.0e39 : f32", "0x7F800000 : f32"),
    ("0x3F800000 : f32", "1.000000e+00 : f32"),
    ("0x7FC00001 : f32", "0x7FC00001 : f32"),
    (
        "#complex<number<:f16 0.1, 1.0e10>>",
        "#complex.number<:f16 9.997550e-02, 0x7C00> : complex<f16>",
    ),
    (
        "#complex.number<:f32 0x3FF0000000000000, -0.0>",
        "#complex.number<:f32 1.000000e+00, -0.000000e+00> : complex<f32>",
    ),
]
EXPRESSIONS = [
    ("2 + i", "d0 + 2"),
    ("s + i", "d0 + s0"),
    ("j + i", "d0 + d1"),
    ("t * s", "s0 * s1"),
    ("(i + 2) + 3", "d0 + 5"),
    ("i + 2 + j", "d0 + d1 + 2"),
    ("i * 2 + i", "d0 * 3"),
    ("i - i", "0"),
    ("i - j * 3", "d0 - d1 * 3"),
    ("i - (j + s)", "d0 - (d1 + s0)"),
    ("i - 4", "d0 - 4"),
    ("-(i + j)", "-(d0 + d1)"),
    ("s * 2 * i", "d0 * (s0 * 2)"),
    ("(i * 2) * s", "(d0 * s0) * 2"),
    ("(i * 8) floordiv 4", "d0 * 2"),
    ("(i * 4 + j) floordiv 4", "d0 + d1 floordiv 4"),
    ("(i * 8) ceildiv 2", "d0 * 4"),
    ("-7 floordiv 2", "-4"),
    ("7 ceildiv 2", "4"),
    ("-7 mod 4", "1"),
    ("(i * 4 + j) mod 2", "d1 mod 2"),
    ("i mod 8 mod 4", "d0 mod 4"),
    ("i * 6 mod 3", "0"),
    ("i - (i floordiv 4) * 4", "d0 mod 4"),
    ("i - (i floordiv s) * s", "d0 mod s0"),
    ("i + j - (j floordiv 2) * 2", "d0 + d1 mod 2"),
    ("i floordiv 0", "d0 floordiv 0"),
    ("i mod (s + 1)", "d0 mod (s0 + 1)"),
]


@pytest.mark.parametrize(("text", "printed"), VALUES)
def test_values_print_as_in_mlir(text, printed):
    encoding = Encoding.parse(with_value(text))
    assert str(encoding) == with_value(printed)
    assert Encoding.parse(str(encoding)) == encoding


@pytest.mark.parametrize(("text", "printed"), EXPRESSIONS)
def test_expressions_print_as_in_mlir(text, printed):
    encoding = Encoding.parse(f"[s, t](i, j) -> ({text} : dense, j : dense)")
    assert str(encoding.levels[0]) == f"{printed} : dense"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 : f32", "decimal point"),
        ("1.0 : i32", "no point"),
        ("256 : i8", "out of range"),
        ("-129 : i8", "out of range"),
        ("128 : si8", "out of range"),
        ("-1 : ui8", "out of range"),
        ("2 : i1", "out of range"),
        ("18446744073709551616", "out of range"),
        ("-0", "-0"),
        ("-0x3F800000 : f32", "no minus"),
        ("0x1FFFFFFFF : f32", "32 bits"),
        ("1 : vector", "not an element type"),
        ("1e3", "'e3'"),
        ("true : i1", "':'"),
        ("#complex.number<:f32 1, 2>", "decimal point"),
        ("#complex.number<:i32 1.0, 2.0>", "floating-point type"),
    ],
)
def test_refused_values(text, cause):
    with pytest.raises(ValueError, match=cause):
        Encoding.parse(with_value(text))

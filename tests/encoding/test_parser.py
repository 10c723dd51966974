"""The parser's errors, its limits, and properties over generated text."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsparse.encoding import Encoding, Level, Scalar, Slice

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def attribute(body):
    return f"#sparse_tensor.encoding<{{ {body} }}>"


def test_an_error_points_at_its_place():
    with pytest.raises(ValueError) as error:
        Encoding.parse("(i, j) ->\n  (i : dense, j : compresed)")
    message, excerpt, caret = str(error.value).splitlines()
    assert "line 2, column 19" in message
    assert "Did you mean 'compressed'?" in message
    assert excerpt[caret.index("^") :] == "compresed)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "end of the text"),
        ("() -> ()", "at least one"),
        ("(i) -> (i : dense) x", "end of the encoding"),
        ("(i, j) -> (i : dense, j : singleton)", "column 23.*must follow a compressed"),
        ("(i) -> (i mod 2 : dense, i floordiv 2 : dense)", "no d0 floordiv 2"),
        ("(i) -> (i floordiv 2 : dense)", "no d0 mod 2"),
        ("(i) -> (i floordiv 1 : dense, i mod 1 : dense)", "k of at least 2"),
        ("(i, j) -> (i floordiv 2 : dense, i mod 2 : dense)", "dimension d1"),
        ("(i) -> (i : compressed(soa))", "only on a singleton"),
        ("(i, j) -> (i : compressed, j : structured[2, 4])", "only dense levels"),
        ("(i, j) -> (i : batch, j : structured[2, 4])", "only dense levels"),
        ("(i) -> (i : structured[2, 256])", "255"),
        ("(i : #sparse_tensor<slice(0, 0, 1)>) -> (i : dense)", "size must be at least 1"),
        (
            "(i : #sparse_tensor<slice(0, 4, 1)>) -> (i floordiv 2 : dense, i mod 2 : dense)",
            "block map",
        ),
        ("[s](i, j) -> (i * j : dense, j : dense)", "affine only if"),
        ("[s](i, j) -> (s mod j : dense, j : dense)", "right side of mod"),
        ("[s](i, j) -> (i : dense)", "as many levels"),
        ("[s](i) -> (i * 9223372036854775807 * 2 : dense)", "64-bit"),
        ("[s]{l}(i = l) -> (l = i : dense)", "cannot state an inverse"),
        ("(i = 0) -> (i : dense)", "needs level variables"),
        ("{l}(i) -> (l = l : dense)", "is a level variable"),
        ("{l}(i, j) -> (l = i : dense, j : dense)", "more levels"),
        ("{a, b}(i = a, j) -> (a = i : dense, b = j : dense)", "j = b"),
        (attribute("posWidth = 8"), "needs a map"),
        (attribute("map = (i) -> (i : dense), map = (i) -> (i : dense)"), "twice"),
        (attribute("map = (i) -> (i : dense), posWidth = 8.0"), "must be an integer"),
        (attribute("map = (i) -> (i : dense), pointerBitWidth = 8"), "older spelling"),
        (attribute('lvlTypes = ["dense-nu"]'), "no properties"),
        (attribute('lvlTypes = ["compressed-no-nu"]'), "in that order"),
        (attribute('lvlTypes = ["dense"], dimLevelType = ["dense"]'), "repeats"),
        (attribute('lvlTypes = ["dense"], slice = [(0, 1, 1), (0, 1, 1)]'), "one slice each"),
        (attribute('lvlTypes = ["dense"], dimToLvl = affine_map<(i, j) -> (j, i)>'), "2 results"),
    ],
)
def test_an_error_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        Encoding.parse(text)


def test_the_inverse_of_a_partly_blocked_map():
    text = "{a, b, c}(%s) -> (a = i floordiv 2 : dense, b = j : compressed, c = i mod 2 : dense)"
    assert Encoding.parse(text % "i = 2 * a + c, j = b") == Encoding.parse(text % "i, j")
    with pytest.raises(ValueError, match=re.escape("i = a * 2 + c")):
        Encoding.parse(text % "i = b, j = a * 2 + c")


def test_dim_ordering_permutes_the_results_of_higher_ordering():
    text = attribute(
        'dimLevelType = ["dense", "compressed", "dense"], dimOrdering = affine_map<%s>, '
        "higherOrdering = affine_map<(i, j) -> (i floordiv 2, i mod 2, j)>"
    )
    expected = Encoding.parse("(i, j) -> (j : dense, i floordiv 2 : compressed, i mod 2 : dense)")
    assert Encoding.parse(text % "(a, b, c) -> (c, a, b)") == expected
    with pytest.raises(ValueError, match="permutation"):
        Encoding.parse(text % "(a, b, c) -> (a, a, b)")


@pytest.mark.parametrize(
    ("template", "piece"),
    [
        ("(i) -> (%s", "("),
        ("(i) -> (%s i : dense)", "-"),
        ("[s](i) -> (i %s : dense)", "* s "),
        ("(i) -> (i mod %s : dense)", "9"),
        ("(i) -> (%s)", "i : dense, "),
        ("(i) -> (i : %s)", "x"),
        ("%s", "// \n"),
        ("%s", '"'),
        (attribute("map = (i) -> (i : dense), explicitVal = 0x%s : f32"), "F"),
        (attribute("map = (i) -> (i : dense), explicitVal = 1 : i%s"), "9"),
    ],
)
def test_megabytes_of_text_get_a_short_error(template, piece):
    with pytest.raises(ValueError, match="Invalid encoding") as error:
        Encoding.parse(template % (piece * 1_000_000))
    assert len(str(error.value)) < 600


SAMPLES = [
    "[s, t](i, j) -> (i - (i floordiv s) * 2 : dense, -j ceildiv 3 + t : compressed(nonordered))",
    "{a, b}(i = a * 4 + b) -> (a = i floordiv 4 : dense, b = i mod 4 : structured[2, 4])",
    attribute(
        "map = (i : #sparse_tensor<slice(1, ?, 0x2)>) -> (i : compressed), posWidth = 8 : i32, "
        "explicitVal = #complex.number<:f32 1.0e99, -2.0>, implicitVal = 0x7C00 : f16"
    ),
    attribute(
        'lvlTypes = ["compressed-nu", "singleton"], dimToLvl = affine_map<(i, j) -> (j, i)>, '
        "higherOrdering = affine_map<(i, j)[s] -> (j, i)>, dimSlices = [(0, 1, ?), (2, 3, 4)]"
    ),
]
PIECES = [re.findall(r'"[^"]*"|#[\w.]+<|->|[\w.]+|\S', sample) for sample in SAMPLES]
WORDS = sorted({word for pieces in PIECES for word in pieces} | {"", "0", "9" * 19, "f128", "//"})


@st.composite
def mutated_texts(draw):
    pieces = list(draw(st.sampled_from(PIECES)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(pieces)))
        word = draw(st.sampled_from(WORDS) | st.text(max_size=2))
        pieces[start : start + draw(st.integers(0, 2))] = [word]
    return " ".join(pieces)


@settings(SEEDED, max_examples=500)
@given(mutated_texts() | st.text())
def test_any_text_gives_an_encoding_or_a_placed_error(text):
    try:
        encoding = Encoding.parse(text)
    except ValueError as error:
        assert str(error).startswith("Invalid encoding at line")
    else:
        assert Encoding.parse(str(encoding)).lvl_rank == encoding.lvl_rank


SCALARS = st.one_of(
    st.builds(Scalar, st.floats(), st.sampled_from(["f16", "bf16", "f32", "f64", "f8E4M3FN"])),
    st.builds(Scalar, st.integers(-128, 255), st.sampled_from(["i8", "si16", "index"])),
    st.builds(Scalar, st.booleans(), st.just("i1")),
    st.builds(Scalar, st.complex_numbers(), st.sampled_from(["complex<f32>", "complex<f64>"])),
)


@st.composite
def encodings(draw):
    rank = draw(st.integers(1, 4))
    blocks = draw(st.dictionaries(st.integers(0, rank - 1), st.integers(2, 9), max_size=2))
    dims = draw(st.permutations([*range(rank), *blocks]))
    levels, soa = [], draw(st.booleans())
    for index, dim in enumerate(dims):
        above = levels[-1].kind if levels else "batch"
        kinds = {"batch": ["batch"], "dense": []}.get(above, ["singleton"])
        kind = draw(st.sampled_from(["dense", "compressed", "loose_compressed", *kinds]))
        fields = {"mod" if dim in dims[:index] else "floordiv": blocks.get(dim)}
        if kind not in ("dense", "batch"):
            fields |= {"unique": draw(st.booleans()), "ordered": draw(st.booleans())}
        levels.append(Level(kind, dim, soa=soa and kind == "singleton", **fields))
    part, widths = st.none() | st.integers(1, 2**63 - 1), st.sampled_from([0, 8, 16, 32, 64])
    slices = st.lists(st.builds(Slice, part, part, part), min_size=rank, max_size=rank)
    return Encoding(
        levels,
        pos_width=draw(widths),
        crd_width=draw(widths),
        explicit_val=draw(st.none() | SCALARS),
        implicit_val=draw(st.none() | SCALARS),
        slices=None if blocks else draw(st.none() | slices),
    )


@SEEDED
@given(encodings())
def test_printed_text_reads_back(encoding):
    parsed = Encoding.parse(str(encoding))
    assert vars(parsed) == vars(encoding)
    assert hash(parsed) == hash(encoding)


@SEEDED
@given(st.floats(), st.sampled_from([("f16", np.float16), ("f32", np.float32), ("f64", float)]))
def test_floats_round_as_in_numpy(value, types):
    with np.errstate(over="ignore"):
        np.testing.assert_equal(Scalar(value, types[0]).value, float(types[1](value)))

"""Encodings built from Python objects, and the encodings derived from them."""

import dataclasses
import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from jsparse.encoding import Encoding, Level, Scalar, Slice, bsr, n_m

parse = Encoding.parse
CSR = parse("(i, j) -> (i : dense, j : compressed)")
VIEW = CSR.replace(slices=[Slice(1, 2, 3), Slice(None, 4, None)], crd_width=16)
ELL = parse("[k](i, j) -> (k * i : dense, i : dense, j : compressed)")


def test_equal_by_meaning():
    built = Encoding([Level("dense", np.int64(0)), Level("compressed", 1)])
    assert {CSR: "found"}[built] == "found"
    assert built != CSR.replace(pos_width=32)
    assert built != str(CSR)
    assert str(CSR) in repr(CSR)


def test_immutable():
    with pytest.raises(dataclasses.FrozenInstanceError):
        CSR.pos_width = 8


def test_a_pickle_is_the_same_key_in_another_process():
    table = {VIEW.replace(explicit_val=Scalar(np.nan, "f32")): 1, ELL: 2}
    program = (
        "import pickle, sys; table = pickle.load(sys.stdin.buffer); "
        "print([table[key.parse(str(key))] for key in table])"
    )
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(table))
    assert output.strip() == b"[1, 2]"


def test_level_sizes_count_a_partial_block():
    assert [level.size((5, 6)) for level in bsr(2, 3).levels] == [3, 2, 2, 3]
    assert [level.size((0, 6)) for level in CSR.levels] == [0, 6]


@pytest.mark.parametrize("member", [CSR, VIEW, bsr(2, 3), n_m(2, 4), n_m(2, 4).with_features(1)])
@pytest.mark.parametrize("n", [0, 1, 3])
def test_member_undoes_batched(member, n):
    batch = member.batched(n)
    assert (batch.n_batch, batch.dim_rank) == (n, member.dim_rank + n)
    assert batch.member() == member


def test_derived_encodings():
    assert CSR.batched(1) == parse("(b, i, j) -> (b : batch, i : dense, j : compressed)")
    assert CSR.with_features(1) == parse("(i, j, f) -> (i : dense, j : compressed, f : dense)")
    assert VIEW.batched(1).with_features(1).slices == (
        Slice(0, None, 1),
        *VIEW.slices,
        Slice(0, None, 1),
    )
    assert parse("(b) -> (b : batch)").member().levels == ()
    assert ELL.replace(pos_width=8).levels == ELL.levels


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, -1, 0)])
def test_transposed_keeps_each_level_on_its_axis(axes):
    shape = (2, 3, 5)
    encoding = CSR.with_features(1).replace(slices=[Slice(0, size, 1) for size in shape])
    new_shape, transposed = np.empty(shape).transpose(axes).shape, encoding.transposed(axes)
    assert tuple(level.size(new_shape) for level in transposed.levels) == shape
    assert tuple(window.size for window in transposed.slices) == new_shape


@pytest.mark.parametrize(
    "encoding",
    [n_m(2, 4).batched(1), n_m(2, 4).with_features(1), CSR.replace(slices=[Slice(0, 0, 1)] * 2)],
)
def test_objects_reach_further_than_text(encoding):
    with pytest.raises(ValueError, match="Invalid encoding"):
        parse(str(encoding))


@pytest.mark.parametrize(
    ("type", "dtype"),
    [
        ("i1", bool),
        ("i8", np.int8),
        ("si32", np.int32),
        ("ui8", np.uint8),
        ("f16", np.float16),
        ("bf16", jnp.bfloat16),
        ("f32", jnp.float32),
        ("complex<f32>", np.complex64),
        ("complex<f64>", np.complex128),
    ],
)
def test_a_value_matches_its_dtype_alone(type, dtype):
    value = Scalar(1, type)
    assert value.value == 1
    assert value.matches(dtype)
    assert not value.matches(np.float64)
    CSR.replace(explicit_val=value, implicit_val=Scalar(0, type)).check_tensor((2, 2), dtype)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Level("compresed", 0), "Did you mean 'compressed'"),
        (lambda: Level("dense", -1), "at least 0"),
        (lambda: Level("dense", 0, mod=1), "at least 2"),
        (lambda: Level("dense", 0, floordiv=2, mod=2), "two levels"),
        (lambda: Level("dense", 0, n=1, m=2), "Only a structured"),
        (lambda: Level("structured", 0, n=1), "both n and m"),
        (lambda: Slice(0, 1.5, 1), "must be an integer"),
        (lambda: Scalar(1.5, "i32"), "must be an integer"),
        (lambda: Scalar(1j, "f32"), "real number"),
        (lambda: Encoding(["dense"]), "Level objects"),
        (lambda: Encoding([Level("dense", 1)]), "dimension d0"),
        (lambda: Encoding(ELL.levels), "s0, which is undeclared"),
        (lambda: Encoding([Level("structured", 0, n=1, m=2), Level("compressed", 1)]), "last"),
        (lambda: CSR.replace(pos_width=12), "8, 16, 32, 64"),
        (lambda: CSR.replace(explicit_val=1.0), "element type"),
        (lambda: CSR.transposed((0, 0)), "permutation"),
        (lambda: CSR.batched(1).transposed((1, 0, 2)).member(), "leading dimensions"),
        (lambda: CSR.batched(1).replace(slices=[Slice(1, 2, 1)] * 3).member(), "cannot be a view"),
        (lambda: ELL.check_tensor((2, 2), np.float32), "js.ell"),
        (lambda: ELL.levels[0].size((2, 2)), "does not follow"),
        (lambda: parse(b"(i) -> (i : dense)"), "needs a string"),
    ],
)
def test_mistakes(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()

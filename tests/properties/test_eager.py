"""Calls on concrete arrays equal NumPy's, keep every invariant, and follow the capacity rule."""

import functools

import hypothesis
import jax
import pytest
from hypothesis import strategies as st

import jsparse as js
from tests.properties import arrays
from tests.properties.cases import assert_matches, case, chain, checked, describe, is_sparse
from tests.properties.profiles import LONG, for_all, sizes
from tests.properties.reference import read
from tests.properties.steps import OPERATIONS

SETTINGS = {
    "x64": functools.partial(jax.enable_x64, True),
    "rank_promotion": functools.partial(jax.numpy_rank_promotion, "raise"),
    "disable_jit": jax.disable_jit,
    "checking_leaks": jax.checking_leaks,
}


@sizes(100, 500)
def test_every_encoding_holds_what_its_buffers_say(examples):
    @hypothesis.settings(max_examples=examples, derandomize=not LONG, deadline=None, database=None)
    @hypothesis.given(st.randoms())
    def holds(r):
        domain = arrays.domain(r)
        a = arrays.array(r, domain, plain=True)
        hypothesis.note(describe(a))
        a.validate()
        x = read(a).x
        assert_matches(a.todense(), x)
        assert_matches(js.compact(a), x)
        assert_matches(js.assemble(a.encoding, a.shape, a.positions, a.coordinates, a.values), x)
        format = arrays.encoding(r, a.ndim, general=True)
        assert_matches(js.asarray(x.astype(a.dtype), format), x)
        assert js.Encoding.parse(str(format)) == format
        assert "invalid" not in repr(a)

    holds()


def check_capacity(step, a, result):
    """A concrete matrix is counted; the capacity of a batch follows from the operands' types."""
    operands = [x for x in (a, *step.others) if is_sparse(x)]
    if not is_sparse(result) or any(x.frozen or x._shares_pattern(a) for x in operands[1:]):
        return
    if not any(x.n_batch for x in (*operands, result)):
        assert not step.exact or result.capacity == result.nse
    elif 0 < a.n_batch == result.n_batch and not a.frozen:
        typed = jax.eval_shape(lambda a: step.run(a, *step.others), a)
        # A new format may regroup the batch axes on the way, which counts concrete entries.
        regrouped = "format" in str(step.described)
        assert result.capacity == typed.capacity or (regrouped and result.capacity < typed.capacity)


@pytest.mark.parametrize("name", OPERATIONS)
@sizes(1, 3)
def test_operation(name, examples):
    def holds(r):
        a, _, step = case(r, name)
        with js.kernels("portable"):
            check_capacity(step, a, checked(name, a, step))

    for_all(examples * (3 if OPERATIONS[name].host and examples > 1 else 1), holds, name)


@sizes(3, 15)
def test_chains(examples):
    def holds(r):
        domain = arrays.domain(r)
        host = [name for name, draw in OPERATIONS.items() if draw.host]
        _, a = chain(r, arrays.array(r, domain), domain, host, 3)
        chain(r, a, domain, list(OPERATIONS), 1)

    for_all(examples, holds)


@pytest.mark.parametrize("setting", SETTINGS)
@sizes(1, 8)
def test_under_a_setting(setting, examples):
    def holds(r):
        name = r.choice(list(OPERATIONS))
        with SETTINGS[setting]():
            a, _, step = case(r, name)
            result = checked(name, a, step)
            if setting != "disable_jit":
                typed = jax.eval_shape(step.run, a, *step.others)
                assert (typed.shape, typed.dtype) == (result.shape, result.dtype)

    for_all(examples, holds, setting)

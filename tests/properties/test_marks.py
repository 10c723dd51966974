"""Whatever is made from an array that lost entries without an error does not look sound."""

import jax
import numpy as np
import pytest

import jsparse as js
from tests.properties import arrays
from tests.properties.cases import is_sparse, note, step_for
from tests.properties.profiles import for_all, sizes
from tests.properties.reference import read
from tests.properties.steps import OPERATIONS, kind_of


def overflowed(r, a):
    """`a` with too few slots in every member, or None if it cannot be."""
    if not is_sparse(a) or a.layout.has_fixed_capacity or a.layout.is_view or not all(a.shape):
        return None
    a = js.unfreeze(a)
    if not (fewest := int(np.asarray(js.compact(a).nse).min())):
        return None
    with js.on_error("nan"):
        return a.asformat(None, capacity=r.choice([0, fewest // 2, fewest - 1]))


def assert_spoiled(result, own_pattern=True):
    """Without `own_pattern`, the result may lie on a sound operand's, and show NaN there alone."""
    if not all(result.shape):
        return
    if is_sparse(result) and not own_pattern and "invalid" not in repr(result):
        known = read(result)
        assert kind_of(result.dtype) not in "fc" or np.isnan(known.x[known.stored]).all()
        return
    if is_sparse(result) and not (result.frozen or result.layout.has_fixed_capacity):
        with pytest.raises(ValueError, match="validate"):
            result.validate()
    elements = np.asarray(result.todense() if is_sparse(result) else result)
    if kind_of(result.dtype) in "fc":
        assert np.isnan(elements).any()
    else:
        limits = np.iinfo(elements.dtype) if elements.dtype != bool else None
        assert (elements == ((limits.min or limits.max) if limits else True)).any()


def check_spoiled(r, name):
    dtypes = ["float32", "int32"] if "i" in OPERATIONS[name].kinds else ["float32"]
    domain = arrays.Domain(dtype=r.choice(dtypes))
    while True:
        a = arrays.array(r, domain, rank=r.choice(OPERATIONS[name].ranks))
        first = overflowed(r, a) if r.random() < 0.6 else a
        if first is None or not (step := step_for(r, name, first, domain)):
            continue
        operands, k = [first, *step.others], r.randrange(1 + len(step.others))
        if first is a:
            operands[k] = overflowed(r, operands[k]) if k else None
        if all(x is not None for x in operands):
            break
    note(name, first, step)
    assert_spoiled(r.choice([step.run, step.run, jax.jit(step.run)])(*operands), first is not a)


@sizes(4, 0)
def test_some_operations(examples):
    for_all(examples, lambda r: check_spoiled(r, r.choice(list(OPERATIONS))))


@pytest.mark.parametrize("name", OPERATIONS)
@sizes(0, 1)
def test_operation(name, examples):
    for_all(examples, lambda r: check_spoiled(r, name), f"marked {name}")

"""Arrays built from coordinates equal NumPy's sums, and too small a capacity is never silent."""

import hypothesis
import jax
import numpy as np
import pytest

import jsparse as js
from tests.properties import arrays
from tests.properties.cases import assert_matches
from tests.properties.profiles import for_all, sizes
from tests.properties.reference import read, widened


@sizes(60, 300)
def test_from_coords(examples):
    def holds(r):
        shape, domain = arrays.shape_of(r, r.randint(1, 4)), arrays.domain(r)
        format = arrays.encoding(r, r.choice([len(shape), r.randint(1, len(shape))]), general=True)
        hypothesis.note(f"{shape} {domain} {format}")
        count = r.randint(0, 12)
        mask = np.array([all(shape) and r.random() < 0.8 for _ in range(count)], bool)
        coords = [
            np.where(mask, [r.randrange(n or 1) for _ in mask], -99).astype(int) for n in shape
        ]
        values = arrays.values(r, (count,), domain)
        expected = widened(np.zeros(shape, values.dtype))
        with np.errstate(invalid="ignore"):
            np.add.at(expected, tuple(c[mask] for c in coords), widened(values)[mask])

        def build(capacity=None):
            return js.from_coords(coords, values, shape, format, mask=mask, capacity=capacity)

        a = build()
        assert_matches(a, expected)
        if a.layout.has_fixed_capacity or not (needed := int(np.asarray(a.nse).max(initial=0))):
            return
        assert_matches(build(needed), expected)
        with pytest.raises(ValueError, match="do not fit capacity"):
            build(needed - 1)
        with js.on_error("nan"):
            lost = build(r.randrange(needed))
        if lost.capacity or not lost.layout.is_loose:  # Or no position is there to hold the count.
            np.testing.assert_array_equal(lost.nse, a.nse)
        with pytest.raises(ValueError, match="validate"):
            lost.validate()

    for_all(examples, holds)


@sizes(0, 4)
def test_random_entries_regrow_in_place(examples):
    def holds(r):
        shape = tuple(r.randint(2, 6) for _ in range(r.randint(1, 3)))
        format = arrays.encoding(r, len(shape), general=True)
        hypothesis.note(f"{shape} {format}")
        full = js.asarray(np.ones(shape, np.float32), format)
        fixed, key = full.layout.has_fixed_capacity, jax.random.key(r.randrange(99))
        if fixed or not full.layout.distinct or full.layout.overhang:
            return
        nse, count = r.randint(0, full.capacity), r.randint(0, 3)
        with jax.disable_jit(r.random() < 0.3):
            a = js.random(key, shape, nse, format=format)
            moved, _ = js.regrow(a, count, key)
        for x in (a, moved):
            x.validate()
            assert x.nse == x.capacity == nse
        old, new = read(a), read(moved)
        size = int(np.prod(a.values.shape[1:]))
        assert (new.stored & ~old.stored).sum() == min(count, nse, full.capacity - nse) * size
        np.testing.assert_array_equal(new.x, np.where(new.stored, old.x, 0))

    for_all(examples, holds)

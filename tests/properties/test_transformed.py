"""Under stacks of jit, vmap, grad and jvp, and on either lowering, results stay NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.properties import arrays
from tests.properties.cases import assert_matches, case, chain, expected_of, is_sparse, note
from tests.properties.profiles import for_all, sizes
from tests.properties.reference import Known, read, widened
from tests.properties.steps import OPERATIONS, kind_of

SMOOTH = arrays.Domain(smooth=True)
DIFFERENTIABLE = [name for name, draw in OPERATIONS.items() if draw.smooth]


def stacked(*members):
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *members))


def other_member(r, x, domain):
    """An array of the same type: of other values, and of a batch's other order."""
    if not is_sparse(x) or x.dtype != domain.dtype:
        return x
    x = jax.tree.map(lambda leaf: np.asarray(leaf)[::-1], x) if x.n_batch else x
    return x._reusing_pattern(arrays.values(r, x.buffer.shape, domain))


def check_traced(r, name):
    a, domain, step = case(r, name)
    note(name, a, step)
    first = (a, *step.others)
    if r.random() < 0.5:
        expected = expected_of(step, *map(read, first))
        for lowering in ("portable", "native"):
            with js.kernels(lowering):
                assert_matches(jax.jit(step.run)(*first), expected)
        return
    axes = [r.choice([0, 0, None]) for _ in first]
    axes[r.randrange(len(axes))] = 0
    second = [x if axis is None else other_member(r, x, domain) for x, axis in zip(first, axes)]
    operands = [x if axis is None else stacked(x, y) for x, y, axis in zip(first, second, axes)]
    expected = np.stack([expected_of(step, *map(read, member)) for member in (first, second)])
    with js.kernels(r.choice(["portable", "native"])):
        assert_matches(jax.jit(jax.vmap(step.run, tuple(axes)))(*operands), expected)


def check_derivatives(r, calls):
    """Compares derivatives along one direction with central differences of NumPy's chain."""
    inputs = [calls[0][0], *(x for _, step in calls for x in step.others)]
    moving = [k for k, x in enumerate(inputs) if kind_of(x.dtype) == "f"]
    point = [inputs[k].buffer if is_sparse(inputs[k]) else inputs[k] for k in moving]
    direction = [arrays.values(r, v.shape, SMOOTH) for v in point]

    def numpys(distance):
        moved = {k: widened(v) + distance * widened(d) for k, v, d in zip(moving, point, direction)}
        known = iter([read(x, moved.get(k)) for k, x in enumerate(inputs)])
        x = next(known).x
        for a, step in calls:
            x = expected_of(step, Known(x, read(a).stored), *(next(known) for _ in step.others))
        return x

    def ours(point, inputs):
        for k, v in zip(moving, point):
            x = inputs[k]._reusing_pattern(v) if is_sparse(inputs[k]) else v
            inputs = [*inputs[:k], x, *inputs[k + 1 :]]
        a, *rest = inputs
        for _, step in calls:
            a, rest = step.run(a, *rest[: len(step.others)]), rest[len(step.others) :]
        return a.todense() if is_sparse(a) else a

    slope = (numpys(1e-6) - numpys(-1e-6)) / 2e-6
    weights = arrays.values(r, slope.shape, SMOOTH)
    inner = r.choice([ours, jax.jit(ours), jax.checkpoint(ours)])

    def both(point, inputs):
        tangent = jax.jvp(lambda p: inner(p, inputs), (point,), (direction,))[1]
        return tangent, jax.grad(lambda p: jnp.sum(inner(p, inputs) * weights))(point)

    with js.kernels(r.choice(["portable", "native"])):
        if r.random() < 0.3:
            pair = jax.jit(jax.vmap(both, (0, None)))(stacked(point, point), inputs)
            tangent, gradient = jax.tree.map(lambda x: jax.device_put(np.asarray(x)[1]), pair)
        else:
            tangent, gradient = jax.jit(both)(point, inputs)
    assert_matches(tangent, slope, 1e-3)
    along = sum(np.vdot(widened(g), d) for g, d in zip(gradient, direction))
    assert along == pytest.approx(np.vdot(slope, weights), abs=1e-3 * (1 + abs(slope).sum()))


@sizes(4, 0)
def test_some_traced_operations(examples):
    for_all(examples, lambda r: check_traced(r, r.choice(list(OPERATIONS))))


@pytest.mark.parametrize("name", OPERATIONS)
@sizes(0, 1)
def test_traced(name, examples):
    for_all(examples, lambda r: check_traced(r, name), f"traced {name}")


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@sizes(0, 1)
def test_derivatives(name, examples):
    def holds(r):
        a, _, step = case(r, name, SMOOTH)
        note(name, a, step)
        check_derivatives(r, [(a, step)])

    for_all(examples, holds, f"derivative {name}")


@sizes(2, 4)
def test_derivatives_of_chains(examples):
    def holds(r):
        calls, _ = chain(r, arrays.array(r, SMOOTH), SMOOTH, DIFFERENTIABLE, 2)
        if calls:
            check_derivatives(r, calls)

    for_all(examples, holds)

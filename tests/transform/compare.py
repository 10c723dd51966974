"""A function under `sparsify` against the same function on dense arrays."""

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from tests.formats import assert_equal


def is_sparse(x):
    return isinstance(x, js.SparseArray)


def densified(tree):
    return jax.tree.map(lambda x: x.todense() if is_sparse(x) else x, tree, is_leaf=is_sparse)


def compare(f, *operands, sparse=None, grad=False, **options):
    """Checks the result under jit, its kind, and with `grad` the gradients in every operand."""
    function = js.sparsify(f, **options)
    values = [x.buffer if is_sparse(x) else x for x in operands]

    def outcome(function, prepare):
        def loss(values, operands):
            pairs = zip(operands, values)
            y = function(*prepare([x._reusing_pattern(v) if is_sparse(x) else v for x, v in pairs]))
            weights = np.cos(np.arange(np.prod(y.shape))).reshape(y.shape)
            return jnp.sum(densified(y) * weights).real, y

        if grad:
            return jax.jit(jax.grad(loss, has_aux=True))(values, operands)
        return [], jax.jit(function)(*prepare(list(operands)))

    (slopes, y), (wanted_slopes, wanted) = outcome(function, list), outcome(f, densified)
    assert y.dtype == wanted.dtype and sparse in (None, is_sparse(y))
    for actual, expected in zip([y, *slopes], [wanted, *wanted_slopes]):
        assert_equal(actual, expected, rtol=1e-4, atol=1e-4)
    return y


def equations(jaxpr):
    """All equations, at any depth."""
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jax.extend.core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def largest_array(f, *operands):
    jaxpr = jax.make_jaxpr(f)(*operands).jaxpr
    return max(x.aval.size for eqn in equations(jaxpr) for x in eqn.outvars)

"""A newcomer's mistakes: each message names the cause and the fix."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jsparse as js

X = np.eye(3, 4, dtype=np.float32)
V = np.ones(4, np.float32)
SCIPY = scipy.sparse.csr_array(X)


def cotangent(a):
    return jax.grad(lambda a: a.sum(), allow_int=True)(a)


# The mistake, made with a 3 by 4 CSR matrix, and what the message must say.
MISTAKES = {
    "shapes": (lambda a: a + js.eye(3), r"\(3, 4\) and \(3, 3\) do not broadcast"),
    "inner sizes": (lambda a: a @ V[:3], "4 columns and the second 3 rows"),
    "unequal members": (lambda a: js.stack([a, js.eye(3)]), "member 1 has shape.*pass shape="),
    "traced product": (jax.jit(lambda a: a @ a.T), "not known while tracing. Pass capacity="),
    "traced asarray": (lambda a: jax.jit(js.asarray)(X), "not known while tracing.*capacity="),
    "small capacity": (lambda a: a.asformat("coo", capacity=2), "3 entries.*Pass capacity=3"),
    "vmap over rows": (
        lambda a: jax.vmap(lambda row: row.sum())(js.freeze(a)),
        "only over batch levels.*js.stack",
    ),
    "a + 1": (lambda a: a + 1, r"fill the implicit zeros.*todense\(\).*map"),
    "a + 1 jitted": (jax.jit(lambda a: a + 1), r"fill the implicit zeros.*todense\(\).*map"),
    "a == 0": (lambda a: a == 0, r"not 0 where.*todense\(\).*map"),
    "~a": (operator.invert, r"~ is not defined.*todense\(\).*map"),
    "a // 2": (lambda a: a // 2, r"// is not defined.*todense\(\).*map"),
    "round": (round, r"round is not defined.*todense\(\).*map"),
    "jnp.exp": (jnp.exp, r"a.todense\(\), a.map\(f\) or js.sparsify"),
    "jnp.dot": (lambda a: jnp.dot(a, V), r"a.todense\(\), a.map\(f\) or js.sparsify"),
    "np.asarray": (np.asarray, r"not densified implicitly.*todense\(\).*map"),
    "cotangent @ x": (lambda a: cotangent(a) @ V, r"cotangent's.*with_values.*js.freeze"),
    "a - cotangent": (lambda a: a - cotangent(a), r"cotangent's.*with_values.*js.freeze"),
    "cotangent.todense": (lambda a: cotangent(a).todense(), r"cotangent's.*js.freeze"),
    "updated pattern": (
        lambda a: jax.tree.map(lambda leaf: leaf * 0.9, a) @ V,
        "float32, not integers.*js.freeze",
    ),
    "misspelt format": (lambda a: a.asformat("crs"), "Did you mean 'csr'"),
    "T of a batch": (lambda a: js.stack([a, a]).T, "batch axes.*Use mT"),
    "a[0] = 1": (lambda a: operator.setitem(a, 0, 1), r"immutable.*a.at\[index\].set"),
    "at.multiply": (lambda a: a.at[0].multiply(2), "has get, set and add"),
    "if a": (bool, r"ambiguous.*a.any\(\)"),
    "float": (float, "Python number.*Index one element"),
    "dim=": (lambda a: a.sum(dim=0), "sum takes axis.*but got dim="),
    "edge list": (
        lambda a: js.from_coords(np.zeros((5, 2), int), np.ones(5), (3, 3)),
        r"transpose an \[E, ndim\] array",
    ),
    "seed for key": (lambda a: js.random(0, (3, 3), 2), r"jax.random.key\(seed\)"),
    "sparse query": (lambda a: js.attention(a, X, X, js.eye(3)), r"attention: .*todense\(\)"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_the_message_names_the_cause_and_the_fix(name):
    mistake, message = MISTAKES[name]
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        mistake(js.asarray(X))


@pytest.mark.parametrize(
    "call",
    [
        lambda a: a @ SCIPY.T,
        lambda a: a + SCIPY,
        lambda a: js.softmax(SCIPY),
        lambda a: js.concatenate([a, SCIPY]),
        lambda a: js.stack([SCIPY, SCIPY]),
        lambda a: js.kron(SCIPY, a),
        lambda a: js.conv(SCIPY, X),
        lambda a: js.top_k(SCIPY, 1),
        lambda a: js.freeze({"w": SCIPY}),
    ],
)
def test_a_scipy_operand_is_sent_to_asarray(call):
    with pytest.raises(ValueError, match=r"cs[rc]_array.*js.asarray"):
        call(js.asarray(X))


@pytest.mark.parametrize(
    ("name", "instead"),
    [
        ("nnz", "a.nse"),
        ("size", "math.prod"),
        ("toarray", "a.todense"),
        ("data", "a.values"),
        ("indices", "a.coordinates"),
        ("indptr", "a.positions"),
        ("tocsr", "a.asformat"),
        ("dot", "a @ b"),
        ("no_such_thing", "has no attribute 'no_such_thing'"),
    ],
)
def test_another_librarys_attribute_names_ours(name, instead):
    with pytest.raises(AttributeError, match=instead):
        getattr(js.asarray(X), name)


def test_the_advised_use_of_a_cotangent_gives_the_gradient():
    a = js.asarray(5 * X)
    np.testing.assert_array_equal(a.with_values(cotangent(a).values).todense(), X)

"""Operations element by element, and reductions."""

import operator

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from tests.properties import arrays
from tests.properties.steps import (
    Step,
    broadcastable,
    dense,
    either,
    kind_of,
    operation,
    options,
    some_axes,
)


def _partner(r, a, domain):
    if r.random() < 0.2:  # On the very same index buffers.
        return a._reusing_pattern(dense(r, a.buffer.shape, domain))
    return arrays.array(r, domain, broadcastable(r, a.shape))


def _co_iterated(r, a, domain, ours, expected):
    b, chosen, flip = _partner(r, a, domain), options(r, a.ndim), r.choice([1, -1])
    return Step(
        lambda *both: ours(*both[::flip], **chosen),
        lambda *both: expected(*both[::flip]),
        (b,),
        (ours.__name__, flip, chosen),
        exact=b.pattern is not a.pattern and not (a.frozen and b.frozen),
    )


def _product(a, b):
    return np.where(a.stored & b.stored, a.x * b.x, False)


@operation()
def add(r, a, domain):
    name = r.choice(["add"] + ["subtract"] * (a.dtype != bool))
    return _co_iterated(r, a, domain, getattr(js, name), lambda a, b: getattr(np, name)(a.x, b.x))


@operation()
def multiply(r, a, domain):
    return _co_iterated(r, a, domain, js.multiply, _product)


@operation(kinds="bif")
def extremum(r, a, domain):
    name = r.choice(["maximum", "minimum"])
    return _co_iterated(r, a, domain, getattr(js, name), lambda a, b: getattr(np, name)(a.x, b.x))


@operation(kinds="bif", smooth=False)
def compare(r, a, domain):
    bitwise = [operator.and_, operator.or_, operator.xor] * (kind_of(a.dtype) != "f")
    op = r.choice([operator.lt, operator.gt, operator.ne, *bitwise])
    return Step(op, lambda a, b: op(a.x, b.x), (_partner(r, a, domain),), op)


@operation(kinds="ifc")
def merge(r, a, domain):
    cases = [lambda x, y: x * y + 1, lambda x: x * x + 1, lambda y: y + 2]
    for k in r.sample(range(3), r.randint(0, 2)):
        cases[k] = None

    def expected(a, b):
        masks = a.stored & b.stored, a.stored & ~b.stored, ~a.stored & b.stored
        terms = zip(cases, masks, [(a.x, b.x), (a.x,), (b.x,)])
        return sum(np.where(mask, f(*x), 0) for f, mask, x in terms if f)

    b = _partner(r, a, domain)
    return Step(lambda a, b: js.merge(a, b, *cases), expected, (b,), list(map(bool, cases)))


@operation()
def with_dense(r, a, domain):
    if r.random() < 0.3:
        return Step(operator.add, lambda a, b: a.x + b.x, (dense(r, a.shape, domain),), "+")
    b = dense(r, r.choice([(), broadcastable(r, a.shape), (2, *a.shape)]), domain)
    if kind_of(a.dtype) == "f" and domain.smooth and r.random() < 0.3:
        return Step(operator.truediv, lambda a, b: a.x / b.x, (b,), "/")
    if domain.special and not a.layout.distinct:  # Terms of opposite sign times inf give NaN.
        return None
    return Step(lambda a, b: b * a, _product, (b,), "*")


@operation(kinds="ifc")
def unary(r, a, domain):
    functions = [operator.neg, abs, lambda a: a**2, lambda a: a.conj(), lambda a: a.real]
    k = r.randrange(len(functions))
    return Step(functions[k], lambda a: functions[k](a.x), described=k)


@operation(smooth=False, host=True)
def astype(r, a, domain):
    real = ["float32"] * (a.dtype.kind != "c")
    dtype = r.choice(["bool", *real] + ["complex64"] * (not domain.special))
    return Step(lambda a: a.astype(dtype), lambda a: a.x.astype(dtype), described=dtype)


@operation(kinds="ifc")
def map_values(r, a, domain):
    b = either(r, broadcastable(r, a.shape), domain)
    return Step(
        lambda a, b: a.map(lambda v, w: v * v + w + 1, b),
        lambda a, b: np.where(a.stored, a.x * a.x + b.x + 1, 0),
        (b,),
    )


@operation(kinds="if")
def select(r, a, domain):
    b, chosen = either(r, broadcastable(r, a.shape), domain), options(r, a.ndim)
    return Step(
        lambda a, b: js.select(a, lambda v, w: v > w, b, **chosen),
        lambda a, b: np.where(a.x > b.x, a.x, 0),
        (b,),
        chosen,
        exact=True,
    )


@operation(kinds="if")
def top_k(r, a, domain):
    k, axis = r.randint(0, 3), r.randrange(a.ndim)

    def expected(a):
        score = np.where(a.stored, np.nan_to_num(abs(a.x), nan=np.inf, posinf=1e300), -1)
        rank = np.argsort(np.argsort(-score, axis, kind="stable"), axis)
        return np.where(rank < k, a.x, 0)

    return Step(lambda a: js.top_k(a, k, axis=axis), expected, described=(k, axis))


def _reduction(r, a, name, axis):
    stored, keepdims = r.random() < 0.4, r.random() < 0.3
    if not all(a.shape) and name.endswith(("max", "min", "mean")):
        return None
    ndim = np.zeros(a.shape).sum(axis, keepdims=keepdims).ndim
    chosen = {"stored": stored, "keepdims": keepdims, **options(r, ndim)}

    def expected(a):
        x, seen = a.x, a.stored | (not stored)
        if name.endswith(("max", "min")):
            # Between the stored infinities and the largest number.
            x = np.where(np.isinf(x), np.sign(x * 1.0) * 1e300, x) if "arg" in name else x
            x = np.where(seen, x, -np.inf if name.endswith("max") else np.inf)
            found = getattr(np, name)(x, axis, keepdims=keepdims)
        elif name == "mean":
            found = x.sum(axis, keepdims=keepdims) / seen.sum(axis, keepdims=keepdims)
        else:
            found = getattr(np, name)(x, axis, where=seen, keepdims=keepdims)
        return np.where(seen.any(axis, keepdims=keepdims) | (not stored), found, False)

    return Step(lambda a: getattr(a, name)(axis, **chosen), expected, (), (name, axis, chosen))


@operation()
def total(r, a, domain):
    return _reduction(r, a, r.choice(["sum", "sum", "mean"]), some_axes(r, a.ndim))


@operation(kinds="bif")
def largest(r, a, domain):
    return _reduction(r, a, r.choice(["max", "min"]), some_axes(r, a.ndim))


@operation()
def prod(r, a, domain):
    return _reduction(r, a, "prod", r.randrange(a.ndim))


@operation(kinds="bif", smooth=False)
def search(r, a, domain):
    name = r.choice(["any", "all", "argmax", "argmin"])
    return _reduction(r, a, name, r.choice([None, *range(a.ndim)]))


@operation(kinds="ifc")
def reduce(r, a, domain):
    axis = some_axes(r, a.ndim)
    return Step(lambda a: js.reduce(a, jnp.add, 0, axis), lambda a: a.x.sum(axis), (), axis)


def _normalised(x, seen, axis):
    """The softmax of finite logits, over those seen."""
    top = np.max(x, axis, where=seen, initial=-np.inf, keepdims=True)
    weights = np.where(seen, np.exp(x - top), 0)
    return np.where(seen, weights / weights.sum(axis, keepdims=True), 0)


@operation(kinds="f")
def softmax(r, a, domain):
    axis, name = some_axes(r, a.ndim), r.choice(["softmax", "where", "log_softmax", "logsumexp"])
    if domain.special:
        return None
    if name == "where":
        mask = either(r, broadcastable(r, a.shape), arrays.Domain("bool"))
        return Step(
            lambda a, mask: js.softmax(a, axis, where=mask),
            lambda a, mask: _normalised(a.x, a.stored & mask.x, axis),
            (mask,),
            axis,
        )

    def expected(a):
        if name == "logsumexp":
            return np.log(np.exp(a.x).sum(axis, where=a.stored))
        weights = _normalised(a.x, a.stored, axis)
        return weights if name == "softmax" else np.where(a.stored, np.log(weights), 0)

    if name == "logsumexp" and (domain.smooth or np.zeros(a.shape).sum(axis).ndim > 1):
        return None
    return Step(lambda a: getattr(js, name)(a, axis), expected, described=(name, axis))


@operation(ranks=(2, 3, 4), kinds="f")
def attention(r, a, domain):
    if domain.special:
        return None
    *lead, n, m = a.shape
    lead, causal = r.choice([lead, [], [2, *lead]]), r.random() < 0.3
    q, k, v = (dense(r, (*lead, *shape), domain) for shape in ((n, 2), (m, 2), (m, 3)))

    def expected(mask, q, k, v, bias):
        seen = (mask.x != 0) & (np.tri(n, m, dtype=bool) | (not causal))
        scores = q.x @ np.swapaxes(k.x, -1, -2) / 2 + bias.x
        return _normalised(*np.broadcast_arrays(scores, seen), -1) @ v.x

    def run(mask, q, k, v, bias):
        return js.attention(q, k, v, mask, scale=0.5, bias=bias, is_causal=causal)

    bias = r.choice([dense(r, (), domain), arrays.array(r, domain, (n, m))])
    return Step(run, expected, (q, k, v, bias), causal)


@operation(kinds="f", smooth=False)
def regrow(r, a, domain):
    if a.layout.is_view or not a.layout.distinct or domain.special:
        return None
    key = jax.random.key(r.randrange(99))
    return Step(lambda a: js.regrow(a, 0, key)[0], lambda a: a.x)

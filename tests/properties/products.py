"""Products, in which what is not stored annihilates."""

import jax.numpy as jnp
import numpy as np

import jsparse as js
from tests.properties import arrays
from tests.properties.steps import Step, dense, either, operation, options

ROOM = 700  # For products of traced sparse operands, which have no bound.


def _einsum(inputs, output, *operands):
    letters = "".join(dict.fromkeys(output + "".join(inputs)))
    terms, stored = (
        np.einsum(f"{','.join(inputs)}->{letters}", *parts) for parts in zip(*operands)
    )
    terms = np.where(stored, terms, False)
    summed = tuple(range(len(output), len(letters)))
    return terms.any(summed) if all(x.x.dtype == bool for x in operands) else terms.sum(summed)


def _room(*operands):
    return {"capacity": ROOM} if sum(isinstance(x, js.SparseArray) for x in operands) > 1 else {}


def _splits_infinity(domain, *operands):
    """Whether terms of opposite sign may each meet inf: their sum is NaN, which IEEE allows."""
    return domain.special and not all(
        x.layout.distinct for x in operands if isinstance(x, js.SparseArray)
    )


def _partner(r, a, domain, flip):
    inner = a.shape[-1] if flip == 1 or a.ndim == 1 else a.shape[-2]
    lead = r.choice([(), a.shape[:-2], (1,) * len(a.shape[:-2]), a.shape[:-2] or (2,)])
    matrix = (*lead, *(inner, *arrays.shape_of(r, 1))[::flip])
    return either(r, r.choice([matrix, matrix, (inner,)]), domain)


def _terms(a, b, combine):
    """`[..., i, k, j]`, which of them are stored, and the axes that vectors lack."""
    vectors = tuple(axis for axis, x in ((-2, a), (-1, b)) if x.x.ndim == 1)
    x, in_a = (np.atleast_2d(x)[..., None] for x in a)
    y, in_b = ((y if y.ndim > 1 else y[:, None])[..., None, :, :] for y in b)
    return combine(x, y), in_a & in_b, vectors


@operation()
def matmul(r, a, domain):
    flip = r.choice([1, 1, -1])
    b = _partner(r, a, domain, flip)
    if _splits_infinity(domain, a, b):
        return None
    room = _room(a, b) if min(a.ndim, b.ndim) > 1 else {}

    def expected(*both):
        terms, stored, vectors = _terms(*both[::flip], np.multiply)
        return terms.sum(-2, where=stored).squeeze(vectors)

    return Step(lambda *both: js.matmul(*both[::flip], **room), expected, (b,), flip)


@operation(ranks=(1, 2, 3), kinds="if")
def semiring(r, a, domain):
    flip, reduce = r.choice([1, 1, -1]), r.choice(["sum", "mean", "max", "min"])
    b, name = _partner(r, a, domain, flip), r.choice(["multiply", "add", "maximum"])
    if _splits_infinity(domain, a, b):
        return None
    chosen = {"reduce": reduce, "combine": getattr(jnp, name)}
    chosen |= {} if name == "multiply" else {"empty": False}
    chosen |= _room(a, b) if min(a.ndim, b.ndim) > 1 else {}

    def expected(*both):
        terms, stored, vectors = _terms(*both[::flip], getattr(np, name))
        if reduce in ("max", "min"):
            worst = -np.inf if reduce == "max" else np.inf
            found = getattr(terms * 1.0, reduce)(-2, where=stored, initial=worst)
        else:
            found = terms.sum(-2, where=stored) / (stored.sum(-2) if reduce == "mean" else 1)
        return np.where(stored.any(-2), found, 0).squeeze(vectors)

    return Step(lambda *both: js.matmul(*both[::flip], **chosen), expected, (b,), (flip, chosen))


@operation(ranks=(2, 3))
def masked(r, a, domain):
    *lead, n, m = a.shape
    (k,), weighted = arrays.shape_of(r, 1), r.random() < 0.5
    u, v = (either(r, (*r.choice([lead, []]), *shape), domain) for shape in ((n, k), (k, m)))
    if domain.special:
        return None
    if weighted:
        return Step(js.sddmm, lambda a, u, v: a.x * (u.x @ v.x), (u, v), "sddmm")
    if max(u.ndim, v.ndim) < a.ndim:
        return None
    return Step(
        lambda a, u, v: js.matmul(u, v, mask=a), lambda a, u, v: a.stored * (u.x @ v.x), (u, v)
    )


@operation()
def einsum(r, a, domain):
    own = list("abcd"[: a.ndim])
    if a.ndim > 1 and a.shape[0] == a.shape[-1] and r.random() < 0.5:
        own[-1] = "a"
    sizes = dict(zip(own, a.shape)) | dict(zip("xy", arrays.shape_of(r, 2)))
    inputs = ["".join(own)]
    inputs += ["".join(r.sample(list(sizes), r.randint(1, 3))) for _ in range(r.randint(0, 2))]
    others = tuple(either(r, [sizes[c] for c in letters], domain) for letters in inputs[1:])
    used = sorted(set("".join(inputs)))
    output = "".join(r.sample(used, r.randint(0, min(len(used), 3))))
    if domain.special and (len(others) > 1 or set(used) - set(output)):
        return None  # Sums may be taken before products, which changes what inf gives.
    if _splits_infinity(domain, a, *others):
        return None
    subscripts, chosen = f"{','.join(inputs)}->{output}", options(r, len(output))
    chosen |= _room(a, *others)
    return Step(
        lambda *operands: js.einsum(subscripts, *operands, **chosen),
        lambda *operands: _einsum(inputs, output, *operands),
        others,
        (subscripts, chosen),
    )


@operation(ranks=(1, 2, 3))
def tensordot(r, a, domain):
    axes = r.sample(range(a.ndim), r.randint(1, a.ndim))
    b = either(r, [*(a.shape[k] for k in axes), *arrays.shape_of(r, 1)], domain)
    if domain.special:
        return None
    pairs, room = (axes, list(range(len(axes)))), _room(a, b)
    return Step(
        lambda a, b: js.tensordot(a, b, pairs, **room),
        lambda a, b: np.tensordot(a.x, b.x, pairs),
        (b,),
        pairs,
    )


@operation(ranks=(1, 2, 3))
def kron(r, a, domain):
    b, flip = either(r, arrays.shape_of(r, r.randint(1, 2)), domain), r.choice([1, -1])
    if _splits_infinity(domain, a, b):
        return None

    def expected(*both):
        values, stored = (np.kron(*parts) for parts in zip(*both[::flip]))
        return np.where(stored, values, False)

    return Step(lambda *both: js.kron(*both[::flip]), expected, (b,), flip)


@operation(ranks=(1, 2, 3))
def conv(r, a, domain):
    if domain.special or not all(a.shape):
        return None
    flip, strides = r.choice([1, 1, -1]), tuple(r.randint(1, 2) for _ in a.shape)
    if flip == 1:
        b = either(r, [r.randint(1, min(n, 3)) for n in a.shape], domain)
    else:
        b = dense(r, [n + r.randint(0, 2) for n in a.shape], domain)

    def expected(*both):
        image, kernel = (x.x for x in both[::flip])
        windows = np.lib.stride_tricks.sliding_window_view(image, kernel.shape)
        windows = windows[tuple(slice(None, None, s) for s in strides)]
        return np.tensordot(windows, kernel, kernel.ndim)

    return Step(lambda *both: js.conv(*both[::flip], strides=strides), expected, (b,), strides)

"""Operations that move, copy or drop entries."""

import jax
import numpy as np
import scipy.linalg

import jsparse as js
from jsparse.storage.layout import has_one_child
from tests.properties import arrays
from tests.properties.steps import Step, dense, either, operation, options


def _moved(r, ours, numpys, a, *arguments, exact=False):
    chosen = options(r, numpys(np.zeros(a.shape), *arguments).ndim)
    return Step(
        lambda a: ours(a, *arguments, **chosen),
        lambda a: numpys(a.x, *arguments),
        described=(arguments, chosen),
        exact=exact,
    )


@operation(host=True)
def asformat(r, a, domain):
    format = arrays.encoding(r, r.choice([a.ndim, r.randint(1, a.ndim)]), general=True)
    return Step(lambda a: a.asformat(format), lambda a: a.x, described=format)


@operation(host=True)
def tidy(r, a, domain):
    f = r.choice([js.sum_duplicates, js.eliminate_zeros, js.unfreeze, js.SparseArray.todense])
    return Step(f, lambda a: a.x, described=f.__name__, exact=f is js.eliminate_zeros)


@operation(host=True)
def compact(r, a, domain):
    if a.layout.has_fixed_capacity:
        return None
    capacity = a.capacity + r.randint(0, 2)
    return Step(lambda a: js.compact(a, capacity=capacity), lambda a: a.x, described=capacity)


@operation(host=True)
def transpose(r, a, domain):
    return _moved(r, js.transpose, np.transpose, a, r.sample(range(a.ndim), a.ndim))


@operation(host=True)
def reshape(r, a, domain):
    shape = [1] * r.randint(1, 4)
    for factor in (f for n in a.shape for f in ((2, 2) if n == 4 else (n,))):
        shape[r.randrange(len(shape))] *= factor
    keep = r.randrange(a.ndim)
    merged = (*a.shape[:keep], int(np.prod(a.shape[keep:])))
    shape = r.choice([tuple(shape), merged, (*a.shape[:keep], 1, *a.shape[keep:])])
    return _moved(r, js.reshape, lambda x, s, o: x.reshape(s, order=o), a, shape, r.choice("CCF"))


@operation(ranks=(1, 2, 3), host=True)
def broadcast_to(r, a, domain):
    shape = arrays.shape_of(r, r.randint(0, 1)) + tuple(3 if n == 1 else n for n in a.shape)
    return _moved(r, js.broadcast_to, np.broadcast_to, a, shape)


@operation(host=True)
def pad(r, a, domain):
    modes = ["constant"] + ["constant", "edge", "reflect", "symmetric", "wrap"] * all(a.shape)
    widths = [(r.choice([0, 0, 1, 3]), r.choice([0, 0, 2])) for _ in a.shape]
    return _moved(r, js.pad, np.pad, a, widths, r.choice(modes))


@operation(ranks=(2, 3, 4), host=True)
def triangle(r, a, domain):
    ours, numpys = r.choice([(js.tril, np.tril), (js.triu, np.triu)])
    return _moved(r, ours, numpys, a, r.randint(-2, 2), exact=True)


@operation(ranks=(2, 3, 4))
def diagonal(r, a, domain):
    return _moved(r, js.diagonal, np.diagonal, a, r.randint(-2, 2), *r.sample(range(a.ndim), 2))


@operation(ranks=(1,), host=True)
def diags(r, a, domain):
    k = r.randint(-2, 2)
    return Step(lambda a: js.diags([a], [k]), lambda a: np.diag(a.x, k), described=k)


@operation(host=True)
def view(r, a, domain):
    offsets, strides = [r.randint(0, n // 2) for n in a.shape], [r.randint(1, 2) for _ in a.shape]
    index = tuple(slice(o, None, s) for o, s in zip(offsets, strides))
    sizes = np.zeros(a.shape)[index].shape
    if r.random() < 0.3:
        given = tuple(jax.device_put(np.int32(o)) for o in offsets)
        return Step(lambda a, *o: js.slice(a, o, sizes, strides), lambda a, *_: a.x[index], given)
    return Step(lambda a: js.slice(a, offsets, sizes, strides), lambda a: a.x[index], (), index)


@operation(host=True)
def concatenate(r, a, domain):
    axis, chosen = r.randrange(a.ndim), options(r, a.ndim)
    shape = (*a.shape[:axis], *arrays.shape_of(r, 1), *a.shape[axis + 1 :])
    return Step(
        lambda a, b: js.concatenate([b, a, a], axis, **chosen),
        lambda a, b: np.concatenate([b.x, a.x, a.x], axis),
        (either(r, shape, domain),),
        (axis, chosen),
    )


@operation(ranks=(1, 2, 3), host=True)
def stack(r, a, domain):
    b = arrays.array(r, domain, a.shape)
    b, chosen = b if a.n_batch == b.n_batch else a, {}
    if r.random() < 0.5 or a.layout.has_fixed_capacity or has_one_child(a.layout.levels):
        chosen = {"format": arrays.encoding(r, len(a.layout.shape), general=True)}
    return Step(
        lambda *both: js.stack(both, **chosen), lambda a, b: np.stack([a.x, b.x]), (b,), chosen
    )


@operation(ranks=(2,), host=True)
def block_diag(r, a, domain):
    b = either(r, arrays.shape_of(r, 2), domain)
    if any(x.n_batch or x.layout.features for x in (a, b) if isinstance(x, js.SparseArray)):
        return None
    return Step(js.block_diag, lambda a, b: scipy.linalg.block_diag(a.x, b.x), (b,))


@operation(ranks=(2, 3), host=True)
def split_rows(r, a, domain):
    if a.n_batch:
        return None
    parts = r.randint(1, 3)

    def there_and_back(a):
        split = js.split_rows(a, parts)
        return split.join(split.blocks.todense())

    return Step(there_and_back, lambda a: a.x, described=parts)


def _index(r, shape):
    length, items = r.choice([1, 2, 3, 3, 0]), []
    for n in shape:
        bounds = [r.choice([None, r.randint(-6, 6)]) for _ in range(2)]
        choices = [slice(None), slice(*bounds, r.choice([1, 1, 2, -1, -2]))]
        if n:
            picks = np.array([r.randrange(-n, n) for _ in range(length)], np.int32)
            mask = np.isin(np.arange(n), r.sample(range(n), min(length, n)))
            choices += [r.randrange(-n, n), r.choice([picks, picks, picks[:, None]])]
            choices += [mask] * (length <= n and r.random() < 0.3)
        items.append(r.choice(choices))
    if r.random() < 0.3:
        begin = r.randrange(len(items))
        items[begin : r.randint(begin, len(items))] = [...]
    if r.random() < 0.15:
        items.insert(r.randint(0, len(items)), None)
    return tuple(items)


@operation(host=True)
def get(r, a, domain):
    index = _index(r, a.shape)
    chosen = options(r, np.zeros(a.shape)[index].ndim)
    return Step(lambda a: a.at[index].get(**chosen), lambda a: a.x[index], (), (index, chosen))


@operation()
def get_traced(r, a, domain):
    axis = r.randrange(a.ndim)
    if not (n := a.shape[axis]):
        return None
    picks = np.array([r.randrange(-n, n) for _ in range(3)], np.int32)
    picks, before = jax.device_put(r.choice([picks, picks[0]])), (slice(None),) * axis
    return Step(lambda a, i: a[(*before, i)], lambda a, i: a.x[(*before, i.x)], (picks,), axis)


@operation(host=True)
def update(r, a, domain):
    index, mode = _index(r, a.shape), r.choice(["set", "add"])
    shape = np.zeros(a.shape)[index].shape

    def expected(a, new):
        x = a.x.copy()
        np.add.at(x, index, new.x) if mode == "add" else x.__setitem__(index, new.x)
        return x

    new = either(r, shape, domain) if r.random() < 0.7 else dense(r, (), domain)
    return Step(lambda a, new: getattr(a.at[index], mode)(new), expected, (new,), (mode, index))

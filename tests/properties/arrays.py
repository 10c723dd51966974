"""Random encodings, and random arrays written straight into their buffers.

Every function takes a `random.Random`, so `st.randoms()` makes a strategy of it.
"""

import dataclasses
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np

import jsparse as js
from jsparse.storage.layout import layout_of
from jsparse.storage.pattern import Pattern
from tests.properties.reference import elements, place

NARROW = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "float16", "bfloat16"]
SPARSE = ["compressed"] * 3 + ["loose_compressed"]


@dataclasses.dataclass(frozen=True)
class Domain:
    """The values that a test's arrays hold.

    Attributes:
        smooth: Reals without ties or zeros, for derivatives; otherwise small integers.
        special: Whether some are NaN or infinite.
    """

    dtype: str = "float32"
    smooth: bool = False
    special: bool = False


def domain(r):
    """Values of any dtype."""
    wide = ["float64", "complex128", "int64"] * 3 if jax.config.jax_enable_x64 else []
    dtype = r.choice(["float32"] * 7 + ["complex64"] * 2 + NARROW + wide)
    return Domain(dtype, special="float" in dtype and r.random() < 0.3)


def shape_of(r, rank):
    """Small sizes, with 0 and 1 among them."""
    return tuple(r.choice([3, 2, 4, 5, 1] * 6 + [0]) for _ in range(rank))


def values(r, shape, domain):
    """A NumPy array of the domain."""
    rng, dtype = np.random.default_rng(r.getrandbits(32)), jnp.dtype(domain.dtype)
    if domain.smooth:
        return np.array(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape), dtype)
    x = np.array(rng.integers(0 if dtype.kind in "bu" else -3, 4, shape))
    if dtype.kind == "c":
        x = x + 1j * rng.integers(-2, 3, shape)
    if domain.special:
        x = np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf], shape), x)
    return np.array(x).astype(dtype)


def encoding(r, rank, *, general=False):
    """A member's encoding. A `general` one can hold any pattern."""
    dims = list(range(rank))
    if r.random() < 0.4:
        r.shuffle(dims)
    if r.random() < 0.07:
        m = r.choice([2, 4])
        levels = [js.Level("dense", d, floordiv=m if d == dims[-1] else None) for d in dims]
        n = m if general else r.randint(1, m)
        return js.Encoding([*levels, js.Level("structured", dims[-1], mod=m, n=n, m=m)])
    maps = [{"dim": dim} for dim in dims]
    if r.random() < 0.25:
        for outer in r.sample(maps, r.randint(1, min(rank, 2))):
            outer["floordiv"] = block = r.choice([2, 3])
            at = len(maps) if r.random() < 0.7 else r.randint(maps.index(outer) + 1, len(maps))
            maps.insert(at, {"dim": outer["dim"], "mod": block})
    kinds = []
    for k, fields in enumerate(maps):
        choices = SPARSE + ["dense"] * (12 if "mod" in fields else 4 if k or rank > 1 else 1)
        kinds.append(r.choice(choices + ["singleton"] * 4 * (k > 0 and kinds[-1] != "dense")))
    levels, soa = [], r.random() < 0.2
    for kind, following, fields in zip(kinds, [*kinds[1:], None], maps):
        if kind != "dense":
            heads_run = following == "singleton"
            repeats = r.random() < (0.25 if not heads_run else 1 if general else 0.9)
            fields |= {"unique": not repeats, "ordered": r.random() < 0.8}
        levels.append(js.Level(kind, **fields, soa=soa and kind == "singleton"))
    widths = [0, 0, 0, 16, 32] + [8] * (not general) + [64] * jax.config.jax_enable_x64
    return js.Encoding(levels, pos_width=r.choice(widths), crd_width=r.choice([*widths, 8]))


def array(r, domain, shape=None, *, rank=None, plain=False):
    """An array with garbage in all its padding; unless `plain`, maybe a view or frozen."""
    shape = shape_of(r, rank or r.choice([2, 2, 2, 1, 3, 3, 4])) if shape is None else shape
    n_batch = r.randrange(len(shape)) if r.random() < 0.3 else 0
    batch, member = shape[:n_batch], shape[n_batch:]
    format = encoding(r, len(member))
    frozen = not plain and r.random() < 0.15 and all(batch)
    if plain or format.lvl_rank > len(member) or r.random() < 0.85:
        a = _built(r, domain, format, batch, member, frozen)
        return js.freeze(a) if frozen else a
    offsets, strides = ([r.randint(low, 2) for _ in member] for low in (0, 1))
    parent = tuple(o + n * s for o, n, s in zip(offsets, member, strides))
    if r.random() < 0.4:
        offsets, strides = ([jax.device_put(np.int32(n)) for n in x] for x in (offsets, strides))
    a = _built(r, domain, format, batch, parent, frozen)
    return js.slice(js.freeze(a) if frozen else a, offsets, member, strides)


def _built(r, domain, format, batch, shape, one_pattern):
    layout = layout_of(format, shape)
    rng, count = np.random.default_rng(r.getrandbits(32)), 1 if one_pattern else math.prod(batch)
    buffers, slots = _levels(rng, layout, count, r.choice([0.6, 0.3, 0.6, 1.0] * 4 + [0.0]))
    if format.pos_width == 8 and any(c is not None and c.shape[1] > 255 for c in buffers[1]):
        layout = layout_of(format.replace(pos_width=16), shape)

    def batched(x, width):
        x = np.broadcast_to(x, (math.prod(batch), x.shape[1])).reshape(*batch, x.shape[1])
        return x.astype(f"uint{width}" if width else np.int32)

    widths = layout.encoding.pos_width, format.crd_width
    pattern = Pattern(
        *(tuple(x if x is None else batched(x, w) for x in xs) for xs, w in zip(buffers, widths))
    )
    filled = values(r, (*batch, slots, *layout.entry_shape), domain)
    garbage = np.nan if jnp.issubdtype(filled.dtype, jnp.inexact) else 77
    buffer = np.full(filled.shape, garbage).astype(filled.dtype)
    used = [slot for _, slot in elements(js.SparseArray(layout, pattern, buffer))]
    buffer.reshape(-1)[used] = filled.reshape(-1)[used]
    return jax.device_put(js.SparseArray(layout, pattern, buffer))


def _garbage(rng, shape):
    return rng.choice([0, 1, 2, 113, -1, -7, 2**31 - 1, -(2**31)], shape)


def _levels(rng, layout, count, density):
    """The buffers of `count` members, and their capacity."""
    members, slots = [[(0, ())] for _ in range(count)], 1
    positions, coordinates = [None] * layout.split, [None] * layout.split
    for k, (level, size) in enumerate(zip(layout.levels[: layout.split], layout.sizes)):
        if level.kind == "dense":
            members = [
                [(p * size + c, (*above, c)) for p, above in nodes for c in range(size)]
                for nodes in members
            ]
            slots *= size
        elif level.kind == "structured":
            chosen = rng.random((count, slots, level.m)).argsort()[..., : level.n]
            slots *= level.n
            coordinates[k] = np.sort(chosen).reshape(count, slots)
        elif level.kind != "singleton":
            below = layout.levels[k + 1 :]
            run = [level, *itertools.takewhile(lambda lv: lv.kind == "singleton", below)]
            laid = [_segments(rng, layout, run, nodes, slots, density) for nodes in members]
            length = 2 * slots if level.kind == "loose_compressed" else slots + 1
            positions[k] = np.array([p for p, _ in laid], np.int64).reshape(count, length)
            members = [nodes for _, nodes in laid]
            slots = max((p + 1 for nodes in members for p, _ in nodes), default=0)
            slots += int(rng.choice([0, 0, 1, 3]))
            table = _garbage(rng, (len(run), count, slots))
            for number, nodes in enumerate(members):
                for p, coords in nodes:
                    table[:, number, p] = coords[k:]
            coordinates[k : k + len(run)] = table
    return (positions, coordinates), slots


def _segments(rng, layout, run, parents, slots, density):
    """One member's positions for a level and its singletons, and the nodes under them."""
    loose, nodes, end = run[0].kind == "loose_compressed", [], 0
    positions = _garbage(rng, 2 * slots if loose else slots + 1)
    found = {p: (above, _coordinates(rng, layout, run, above, density)) for p, above in parents}
    if not loose:
        positions[0] = 0
    for p in rng.permutation(list(found)) if loose else range(max(found, default=-1) + 1):
        above, below = found.get(p, ((), []))
        begin = end + int(loose and bool(below) and rng.random() < 0.3)
        end = begin + len(below)
        positions[(2 * p if loose else p) + np.arange(2)] = begin, end
        nodes += [(begin + i, above + c) for i, c in enumerate(below)]
    return positions, nodes


def _coordinates(rng, layout, run, above, density):
    """Coordinates under one parent, as unique and as ordered as the levels claim."""
    levels, shape = layout.levels, layout.shape
    options = [
        c
        for c in np.ndindex(layout.sizes[len(above) : len(above) + len(run)])
        if all(i < n or not n for i, n in zip(place(levels, above + c, len(shape)), shape))
        or not any(level.mod for level in run)
    ]
    chosen = [c for c in options * 2 if rng.random() < density * 0.6]
    chosen = [chosen[i] for i in rng.permutation(len(chosen))]
    for k, level in enumerate(run):
        if level.unique:
            chosen = list({c[: k + 1]: c for c in chosen}.values())
        if level.ordered:
            ties = itertools.groupby(chosen, lambda c, k=k: c[:k])
            chosen = [c for _, tie in ties for c in sorted(tie, key=lambda c, k=k: c[k])]
    return chosen

"""Bringing arrays to the stream form that co-iteration needs, and making a result of a stream."""

import dataclasses
from collections.abc import Callable, Collection

from jsparse.core.arrays import fit, is_traced
from jsparse.encoding import FormatLike, Level
from jsparse.ops.shapes.reshaping import broadcast_to
from jsparse.primitives.guard import Faults
from jsparse.primitives.stream import Stream
from jsparse.storage import (
    Entries,
    Layout,
    Pattern,
    SparseArray,
    build,
    coo_encoding,
    layout_of,
    pack,
    per_member,
    unview,
    walk,
)
from jsparse.storage.encodings import chosen_encoding
from jsparse.storage.layout import Shape
from jsparse.storage.lookup import stream_of
from jsparse.storage.seal import check_capacity, seal


def stream_layout(like: Layout, shape: Shape, features: Collection[int]) -> Layout:
    """The sorted stream without duplicates that is nearest to `like`, and keeps these features."""
    order = tuple(dict.fromkeys(level.dim for level in like.levels))
    kept = tuple(dim for dim in order if dim in features)
    lead = min(len({level.dim for level in like.levels[: like.lead]}), len(order) - len(kept) - 1)
    return layout_of(coo_encoding(len(order), kept, order, lead=max(lead, 0)), shape)


def has_form(layout: Layout, form: Layout) -> bool:
    """Whether the buffers of `layout` are those of the stream `form`, up to widths and order."""
    return (
        layout.is_stream
        and (layout.lead, layout.split) == (form.lead, form.split)
        and [level.dim for level in layout.levels] == [level.dim for level in form.levels]
        and all(level.is_whole for level in layout.levels)
        and not any(level.unique for level in layout.levels[layout.lead : layout.split - 1])
    )


def lifted(a: SparseArray, rank: int) -> SparseArray:
    """One member with leading dimensions of size 1, on the same buffers."""
    extra = rank - a.ndim
    if not extra:
        return a
    a, above = unview(a), (None,) * extra
    levels = [Level("dense", dim) for dim in range(extra)]
    levels += [dataclasses.replace(level, dim=level.dim + extra) for level in a.layout.levels]
    layout = layout_of(a.layout.encoding.replace(levels=levels), (1,) * extra + a.shape)
    pattern = Pattern(above + a.pattern.positions, above + a.pattern.coordinates)
    return SparseArray(layout, pattern, a.buffer)


def in_form(a: SparseArray, form: Layout, name: str) -> Stream:
    """One member as a stream, broadcast to `form` but for its features.

    Buffers that have the form already are used as they are.
    """
    a = lifted(a, len(form.shape))
    shape = tuple(a.shape[d] if d in form.features else n for d, n in enumerate(form.shape))
    if shape != a.shape:
        a = broadcast_to(a, shape, format=form.encoding)
    if not (has_form(a.layout, form) and a.layout.ordered and a.layout.distinct):
        a = pack(walk(a), form.encoding, faults=Faults(name))
    return stream_of(a)


def resized(stream: Stream, slots: int) -> Stream:
    """The stream cut or padded to this many slots."""
    keys = tuple(fit(key, slots) for key in stream.keys)
    return Stream(stream.positions, keys, fit(stream.values, slots))


def _pattern(stream: Stream, form: Layout) -> Pattern:
    above, below = (None,) * form.lead, (None,) * (len(stream.keys) - 1)
    return Pattern((*above, stream.positions, *below), (*above, *stream.keys))


def sealed(stream: Stream, layout: Layout, faults: Faults, *, widen: bool) -> SparseArray:
    """A stream as one member, under a layout that has its form."""
    positions, coordinates, _ = _pattern(stream, layout)
    return seal(layout, positions, coordinates, stream.values, faults, widen=widen)


def build_from_streams(
    name: str,
    make: Callable[..., Stream],
    *operands: SparseArray,
    form: Layout,
    like: SparseArray,
    format: FormatLike,
    capacity: int | None,
    bound: int | None,
    most: int = 0,
) -> SparseArray:
    """As `build`, from streams in `form`. A result that has this form too takes their buffers.

    `most` is how many entries such a stream may count, if that is more than its slots.
    """
    n_batch, ndim = max(x.n_batch for x in operands), len(form.shape)
    target = chosen_encoding(format, like.layout, n_batch + ndim, n_batch, form.features)

    def entries(*members: SparseArray) -> Entries:
        stream = make(*members)
        return walk(SparseArray(form, _pattern(stream, form), stream.values))

    def member(*members: SparseArray) -> SparseArray:
        stream, faults = make(*members), Faults(name)
        target.check_tensor((0,) * (n_batch + ndim), stream.values.dtype)
        if capacity is not None:
            if capacity < max(len(stream.values), most):
                check_capacity(faults, stream.positions[-1], capacity)
            stream = resized(stream, capacity)
        elif not is_traced(stream.positions):
            stream = resized(stream, int(stream.positions[-1]))
        return sealed(stream, layout_of(target.member(), form.shape), faults, widen=format is None)

    if target.n_batch == n_batch and has_form(layout_of(target.member(), form.shape), form):
        return per_member(member, *operands)
    return build(name, entries, *operands, like=like, format=format, capacity=capacity, bound=bound)
